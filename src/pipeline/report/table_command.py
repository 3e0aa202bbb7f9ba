"""`nclbench table`: one table for a paper, from one or more folders."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from pipeline.analysis.metrics import METRICS
from pipeline.display.blocks import TableBlock
from pipeline.display.tables import to_csv, to_latex, to_markdown
from pipeline.display.text import labels_of, listed, number
from pipeline.errors import InputError, at, unknown
from pipeline.record.files import slug
from pipeline.report.findings import leaderboard_table
from pipeline.report.scores import difference_table, specs_of, summary_table
from pipeline.results import joins
from pipeline.results.arms import one_of
from pipeline.results.comparisons import Comparison, deciding
from pipeline.results.frames import Results, headline
from pipeline.results.leaderboard import Leaderboard
from pipeline.results.stored import StoredTables, open_results

_WRITERS = {
    "tex": lambda table: to_latex(table, one_column=True),
    "md": to_markdown,
    "csv": lambda table: to_csv(table.numbers),
}


def table_text(
    *folders: Path,
    methods: str | None = None,
    datasets: str | None = None,
    metric: str | None = None,
    against: str | None = None,
    leaderboard: bool = False,
    beside: Path | None = None,
    blends: bool = False,
    form: str = "tex",
    tell: Callable[[str], object] = lambda note: None,
) -> str:
    """Write the table. `methods` and `datasets` are comma-separated names.

    What was left out is said in the caption, and through `tell`, since CSV has no caption.
    """
    if form not in _WRITERS:
        raise InputError(f"--format should be tex, md or csv, got {form!r}")
    opened = dict(zip(joins.folder_names(folders), map(open_results, folders), strict=True))
    first = next(iter(opened.values()))
    if blends:
        if metric or against or leaderboard or beside or folders[1:]:
            raise InputError(
                "--blends lists one folder's picks, and takes only --methods and --datasets"
            )
        return _WRITERS[form](_picks(first, methods, datasets))
    comparisons, notes = _joined(opened, datasets, metric)
    specs = specs_of(comparisons)
    order = (
        name for results in opened.values() for name in results.plan.in_order(results.plan.methods)
    )
    known = [name for name in dict.fromkeys([*order, *specs]) if name in specs]
    if beside:
        with at(beside):
            outside = joins.read_scores(beside)
        known += [name for name in outside["method"].unique() if name not in known]
    with at("--methods"):
        shown = _named("method", methods, known) or known
    with at("--against"):
        kept = set(shown) if against is None else {*shown, one_of("method", against, known)}
    if beside:
        with at(beside):
            comparisons, more = joins.beside(comparisons, outside, kept)
        notes += more
    shown = [name for name in shown if name in specs_of(comparisons)]
    if against is not None and not (set(shown) - {against} and against in specs_of(comparisons)):
        raise InputError(f"--against {against} needs another method to compare with it")
    among = [comparison.among(kept) for comparison in comparisons]
    metrics = list(dict.fromkeys(comparison.metric.name for comparison in comparisons))
    if leaderboard and not all(comparison.metric.ranks for comparison in comparisons):
        raise InputError(f"--leaderboard: {metric} ranks no method, as neither direction is better")
    if leaderboard:
        table = leaderboard_table(Leaderboard([one for one in among if one.results], against))
    elif metrics[1:]:
        raise InputError(
            f"a table has one metric, and these datasets are decided by {listed(metrics)}. Choose "
            "one with --metric, name the datasets with --datasets, or ask for the --leaderboard"
        )
    elif against is None:
        table = summary_table(among, shown)
    else:
        table = difference_table(comparisons, [name for name in shown if name != against], against)
    if folders[1:]:
        table = replace(table, unrounded=_with_budgets(table.numbers, among))
    for note in (notes := [*notes, *joins.copies_notes(among)]):
        tell(note)
    parts = [slug(first.plan.name), "leaderboard" if leaderboard else metrics[0]]
    stem = "-".join(parts if against is None else [*parts, "against", slug(against)])
    return _WRITERS[form](replace(table, caption=" ".join([table.caption, *notes]), stem=stem))


def _joined(
    folders: dict[str, Results | StoredTables], names: str | None, metric: str | None
) -> tuple[list[Comparison], list[str]]:
    """Select and join the folders' comparisons. The default is each dataset by its deciding metric.

    Given a metric and no names, it takes the datasets that have that metric.
    """
    if metric is not None and metric not in METRICS:
        raise unknown("metric", metric, METRICS, f"The metrics are {', '.join(METRICS)}")
    candidates = {}
    for folder, results in folders.items():
        if not (own := results.comparisons):
            raise InputError(f"{folder} has only sweeps. Its report writes their tables to tables/")
        candidates[folder] = (
            [c for c in own if c.metric.name == metric] if metric else deciding(own)
        )
    everything = [one for results in folders.values() for one in results.comparisons]
    present = list(dict.fromkeys(one.dataset.name for one in everything))
    scored = list(dict.fromkeys(one.dataset.name for own in candidates.values() for one in own))
    with at("--datasets"):
        chosen = _named("dataset", names, present) or scored or present
    if lacking := next((name for name in chosen if name not in scored), None):
        others = dict.fromkeys(one.metric.name for one in everything if one.dataset.name == lacking)
        raise InputError(f"--metric: {lacking} has no {metric}. It has {', '.join(others)}")
    comparisons, notes = joins.join(
        {folder: [c for c in own if c.dataset.name in chosen] for folder, own in candidates.items()}
    )
    for folder, results in folders.items():
        there = {one.dataset.name for one in results.comparisons} & set(chosen)
        if absent := there - {one.dataset.name for one in candidates[folder]}:
            notes.append(f"{folder} has no {metric} on {listed(sorted(absent))}.")
    return sorted(comparisons, key=lambda one: chosen.index(one.dataset.name)), notes


def _with_budgets(frame: pd.DataFrame, comparisons: Sequence[Comparison]) -> pd.DataFrame:
    """Add the column `fewer_trials`, which says in CSV what ‡ says in the other formats."""
    fewer = {
        (c.dataset.name, m) for c in comparisons for m in filter(c.had_fewer_trials, c.results)
    }
    if "dataset" not in frame:
        return frame.assign(fewer_trials=frame["method"].isin([method for _, method in fewer]))
    keys = zip(frame["dataset"], frame["method"], strict=True)
    return frame.assign(fewer_trials=[key in fewer for key in keys])


def _picks(
    results: Results | StoredTables, methods: str | None, datasets: str | None
) -> TableBlock:
    """Tabulate what these blends picked on these datasets."""
    if not (arms := [arm for arm in results.plan.arms if arm.sources]):
        raise InputError("--blends: this experiment has no blend")
    frame = headline(results.blends) if isinstance(results, Results) else results.read("blends")
    frame = frame.astype({"trial": "Int64"})
    for kind, text in ("method", methods), ("dataset", datasets):
        with at(f"--{kind}s"):
            if names := _named(kind, text, [getattr(arm, kind) for arm in arms]):
                frame = pd.concat(frame[frame[kind] == name] for name in names)
    caption = "The trials that each blend picked, and their weights."
    stem = f"{slug(results.plan.name)}-blends"
    shown = frame.astype(object).map(number)
    labels = labels_of(results.plan.methods.values())
    return TableBlock(shown, caption, n_keys=4, labels=labels, stem=stem, unrounded=frame)


def _named(kind: str, text: str | None, known: list[str]) -> list[str]:
    """Split and check comma-separated names, any of which may itself hold commas."""
    pieces, names = [] if text is None else text.split(","), []
    while pieces:
        ends = (end for end in range(len(pieces), 0, -1) if ",".join(pieces[:end]).strip() in known)
        end = next(ends, 1)
        name, pieces = one_of(kind, ",".join(pieces[:end]).strip(), known), pieces[end:]
        if name in names:
            raise InputError(f"{name!r} is given twice")
        names.append(name)
    return names
