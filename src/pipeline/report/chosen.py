"""`nclbench table`: one table for a paper, of the methods and datasets that the user names."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pipeline.analysis.metrics import METRICS
from pipeline.display.blocks import TableBlock
from pipeline.display.formats import to_csv, to_markdown
from pipeline.display.latex import to_latex
from pipeline.display.words import listed
from pipeline.errors import InputError, at, unknown
from pipeline.record.files import slug
from pipeline.report.paper import difference_table, summary_table
from pipeline.report.stored import open_results
from pipeline.results.choosing import one_of
from pipeline.results.standings import Standing, deciding_metric

_WRITERS = {
    "tex": lambda table: to_latex(table, one_column=True),
    "md": to_markdown,
    "csv": lambda table: to_csv(table.numbers),
}


def table_text(
    folder: Path,
    *,
    methods: str | None = None,
    datasets: str | None = None,
    metric: str | None = None,
    against: str | None = None,
    form: str = "tex",
) -> str:
    """`methods` and `datasets` are names with commas between them."""
    if form not in _WRITERS:
        raise InputError(f"--format should be tex, md or csv, got {form!r}")
    results = open_results(folder)
    if not results.standings:
        raise InputError("this experiment has only sweeps. Their tables are in tables/sweep_*.csv")
    standings = _standings(results.standings, datasets, metric)
    known = results.plan.in_order(name for standing in standings for name in standing.results)
    with at("--methods"):
        shown = _named("method", methods, known) or known
    if against is None:
        table = summary_table([standing.among(shown) for standing in standings], shown)
    else:
        with at("--against"):
            one_of("method", against, known)
        if not (others := [method for method in shown if method != against]):
            raise InputError(f"--against {against} needs another method to compare with it")
        table = difference_table(standings, others, against)
    return _WRITERS[form](_with_stem(table, results.plan.name, standings[0].metric.name, against))


def _with_stem(table: TableBlock, name: str, metric: str, against: str | None) -> TableBlock:
    parts = [slug(name), metric, *([] if against is None else ["against", slug(against)])]
    return replace(table, stem="-".join(parts))


def _standings(
    everything: Sequence[Standing], names: str | None, metric: str | None
) -> list[Standing]:
    """Without names, the datasets that have the metric. Without a metric, the deciding one."""
    if metric is not None and metric not in METRICS:
        raise unknown("metric", metric, METRICS, f"The metrics are {', '.join(METRICS)}")
    present = list(dict.fromkeys(standing.dataset.name for standing in everything))
    by_dataset = {
        standing.dataset.name: standing
        for standing in everything
        if standing.metric.name == (metric or deciding_metric(standing.dataset).name)
    }
    with at("--datasets"):
        chosen = _named("dataset", names, present) or list(by_dataset) or present
    for name in chosen:
        if name not in by_dataset:
            scored = [other.metric.name for other in everything if other.dataset.name == name]
            raise InputError(f"--metric: {name} has no {metric}. It has {', '.join(scored)}")
    standings = [by_dataset[name] for name in chosen]
    if len(metrics := dict.fromkeys(standing.metric.name for standing in standings)) > 1:
        raise InputError(
            f"a table has one metric, and these datasets are decided by {listed(metrics)}. "
            "Choose one with --metric, or name the datasets with --datasets"
        )
    return standings


def _named(kind: str, text: str | None, known: list[str]) -> list[str]:
    """The names in the order given. A name may itself hold commas."""
    pieces, names = [] if text is None else text.split(","), []
    while pieces:
        ends = (end for end in range(len(pieces), 0, -1) if ",".join(pieces[:end]).strip() in known)
        end = next(ends, 1)
        name, pieces = one_of(kind, ",".join(pieces[:end]).strip(), known), pieces[end:]
        if name in names:
            raise InputError(f"{name!r} is given twice")
        names.append(name)
    return names
