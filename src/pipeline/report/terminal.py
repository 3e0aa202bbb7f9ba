"""What the commands print: a run's summary, `nclbench table` and `nclbench compare`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text as RichText

from pipeline.analysis.metrics import METRICS
from pipeline.analysis.significance import Paired
from pipeline.display.blocks import TableBlock, Text
from pipeline.display.tables import column_groups, grid, to_csv, to_latex, to_markdown
from pipeline.display.text import direction, listed, number
from pipeline.errors import InputError, at, unknown
from pipeline.record.files import slug
from pipeline.report.paper import difference_cells, difference_table, score_text, summary_table
from pipeline.report.tables import StoredTables, open_results
from pipeline.report.verdicts import lost_work, members_notes, verdicts, warnings
from pipeline.results.arms import ArmScores, one_of, paired
from pipeline.results.frames import Results, headline
from pipeline.results.leaderboard import Comparison, deciding_metric

_WRITERS = {
    "tex": lambda table: to_latex(table, one_column=True),
    "md": to_markdown,
    "csv": lambda table: to_csv(table.numbers),
}


def print_summary(results: Results) -> None:
    """Print each task's table and findings, and then what is missing, diverged or outdated."""
    for leaderboard in results.leaderboards:
        table = summary_table(leaderboard.comparisons, results.plan.method_order)
        print_blocks([table, *verdicts(leaderboard)])
    if not results.leaderboards:
        print_blocks([Text(f"This experiment has only sweeps: {listed(results.plan.sweeps)}.")])
    print_blocks(Text(f"Note: {line}") for line in members_notes(results))
    print_blocks(Text(f"Warning: {line}", warning=True) for line in warnings(results))


def print_blocks(blocks: Iterable[TableBlock | Text]) -> None:
    for block in blocks:
        if isinstance(block, TableBlock):
            _print_table(block)
        else:
            Console().print(_inert(block.text, "yellow" if block.warning else ""))


def _print_table(table: TableBlock) -> None:
    """Print a table, continuing below the columns that do not fit, so that no number is cut."""
    console, styles = Console(), {"best": "bold green", "tied": "italic", "": ""}
    header, *rows = grid(table)
    for columns in column_groups([header, *rows], table.n_keys, width=console.width, gap=3):
        shown = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for column in columns:
            justify = "left" if column < table.n_keys else "right"
            shown.add_column(_inert(header[column]), justify=justify, overflow="fold")  # type: ignore[arg-type]
        for row, texts in enumerate(rows):
            shown.add_row(
                *(
                    _inert(texts[column], styles[table.marks.get((row, column), "")])
                    for column in columns
                )
            )
        console.print()
        console.print(shown)
    console.print(_inert(table.caption, "dim"))


def _inert(text: str, style: str = "") -> RichText:
    """Show text as it is, without obeying Rich's markup or a terminal's control codes."""
    return RichText("".join(sign if sign.isprintable() else " " for sign in text), style)


def table_text(
    folder: Path,
    *,
    methods: str | None = None,
    datasets: str | None = None,
    metric: str | None = None,
    against: str | None = None,
    blends: bool = False,
    form: str = "tex",
) -> str:
    """Write the table of `nclbench table`. `methods` and `datasets` are comma-separated names."""
    if form not in _WRITERS:
        raise InputError(f"--format should be tex, md or csv, got {form!r}")
    results = open_results(folder)
    if blends:
        if metric or against:
            raise InputError("--blends lists picks, so it goes with neither --metric nor --against")
        return _WRITERS[form](_picks(results, methods, datasets))
    if not results.comparisons:
        raise InputError("this experiment has only sweeps. Their tables are in tables/sweep_*.csv")
    comparisons = _comparisons(results.comparisons, datasets, metric)
    known = results.plan.in_order(name for comparison in comparisons for name in comparison.results)
    with at("--methods"):
        shown = _named("method", methods, known) or known
    if against is None:
        table = summary_table([comparison.among(shown) for comparison in comparisons], shown)
    else:
        with at("--against"):
            one_of("method", against, known)
        if not (others := [method for method in shown if method != against]):
            raise InputError(f"--against {against} needs another method to compare with it")
        table = difference_table(comparisons, others, against)
    return _WRITERS[form](_with_stem(table, results.plan.name, comparisons[0].metric.name, against))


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
    return TableBlock(shown, caption, n_keys=4, stem=stem, unrounded=frame)


def _with_stem(table: TableBlock, name: str, metric: str, against: str | None) -> TableBlock:
    parts = [slug(name), metric, *([] if against is None else ["against", slug(against)])]
    return replace(table, stem="-".join(parts))


def _comparisons(
    everything: Sequence[Comparison], names: str | None, metric: str | None
) -> list[Comparison]:
    """Select the comparisons to show. The default is each dataset by its deciding metric.

    Given a metric and no names, it takes the datasets that have that metric.
    """
    if metric is not None and metric not in METRICS:
        raise unknown("metric", metric, METRICS, f"The metrics are {', '.join(METRICS)}")
    present = list(dict.fromkeys(comparison.dataset.name for comparison in everything))
    by_dataset = {
        comparison.dataset.name: comparison
        for comparison in everything
        if comparison.metric.name == (metric or deciding_metric(comparison.dataset).name)
    }
    with at("--datasets"):
        chosen = _named("dataset", names, present) or list(by_dataset) or present
    for name in chosen:
        if name not in by_dataset:
            scored = [other.metric.name for other in everything if other.dataset.name == name]
            raise InputError(f"--metric: {name} has no {metric}. It has {', '.join(scored)}")
    comparisons = [by_dataset[name] for name in chosen]
    if len(metrics := dict.fromkeys(comparison.metric.name for comparison in comparisons)) > 1:
        raise InputError(
            f"a table has one metric, and these datasets are decided by {listed(metrics)}. "
            "Choose one with --metric, or name the datasets with --datasets"
        )
    return comparisons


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


def compare(folders: Sequence[Path]) -> None:
    """Print each dataset's headline errors, and paired differences where test sets agree."""
    print_blocks(side_by_side(folders))


def side_by_side(folders: Sequence[Path]) -> list[TableBlock | Text]:
    paths = [folder.resolve() for folder in folders]
    if len(paths) < 2 or len(set(paths)) < len(paths):
        raise InputError("compare takes two or more different results folders")
    distinct = len({path.name for path in paths}) == len(paths)
    sides: dict[tuple[str, str], dict[str, Comparison]] = {}
    notes: list[Text] = []
    for folder, path in zip(folders, paths, strict=True):
        name, results = path.name if distinct else str(folder), open_results(folder)
        for leaderboard in results.leaderboards:
            for comparison in leaderboard.comparisons:
                sides.setdefault((comparison.dataset.name, leaderboard.metric.name), {})[name] = (
                    comparison
                )
        if not results.leaderboards:
            notes.append(Text(f"{name} has only sweeps, which are not compared."))
        # Without a record, the signs in the table still show each split that has no score.
        lost = lost_work(results) if isinstance(results, Results) else []
        notes += [Text(f"Warning: in {name}, {line}", warning=True) for line in lost]
    return [*(block for key in sorted(sides) for block in _dataset(sides[key])), *notes]


def _dataset(sides: dict[str, Comparison]) -> Iterator[TableBlock | Text]:
    """Compare one dataset's comparisons, which are given by the name of their experiment."""
    comparisons = list(sides.values())
    name, metric = comparisons[0].dataset.name, comparisons[0].metric
    methods = sorted({method for comparison in comparisons for method in comparison.results})
    scores = [[method, *(score_text(side, method) for side in comparisons)] for method in methods]
    caption = f"Test {metric.label} on {name}: mean ± standard error over each experiment's splits."
    for sign, meaning in ("†", "Not every split has a score."), ("‡", "Fewer tuning trials."):
        if any(sign in text for row in scores for text in row[1:]):
            caption += f" {sign} {meaning}"
    yield TableBlock(pd.DataFrame(scores, columns=[name, *sides]), caption)
    for (old, earlier), (new, later) in combinations(sides.items(), 2):
        rows = [
            (method, other, *difference_cells(test), test.n)
            for method, other in _rivals(later, earlier)
            if (test := _paired(later.results[method], earlier.results[other], metric.name)).n
        ]
        both = listed([old, new])
        if rows:
            columns = [new, old, "difference", "95% interval", "p", "splits"]
            caption = (
                f"{new} less {old} on {name}, paired on the test sets that they share. "
                f"{direction(metric).ahead.capitalize()} 0 favours the former. p does not allow "
                "for the number of pairs."
            )
            yield TableBlock(pd.DataFrame(rows, columns=columns), caption, n_keys=2)
        elif earlier.dataset.digest != later.dataset.digest:
            yield Text(f"Not paired: {name} is different data in {both}.", warning=True)
        else:
            yield Text(f"Not paired: {both} have scores on no common test set of {name}.")


def _rivals(later: Comparison, earlier: Comparison) -> list[tuple[str, str]]:
    """Pair each method with its earlier self, and a new method with all the earlier ones.

    A method that was dropped is paired with the later experiment's best.
    """
    return [
        (method, other)
        for method in later.results
        for other in earlier.results
        if method == other
        or method not in earlier.results
        or (other not in later.results and method in later.best)
    ]


def _paired(first: ArmScores, second: ArmScores, metric: str) -> Paired:
    same_rows = {
        split: score
        for split, score in first.scores.get(metric, {}).items()
        if split in second.splits and first.splits[split].test_set == second.splits[split].test_set
    }
    return paired(same_rows, second.scores.get(metric, {}), first.dataset, second.dataset)
