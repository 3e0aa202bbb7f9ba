"""Our test errors beside those that others have published."""

import math
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pipeline.record.files import slug
from pipeline.record.schema import Published, Unit
from pipeline.report.blocks import Block, Figure, Section, Table, Text
from pipeline.report.formats import counted, listed, plus_minus
from pipeline.report.reduction import Row
from pipeline.report.results import Results, is_number, spread_params
from pipeline.report.studies.published_figures import PLACED, draw_curves, draw_values
from pipeline.report.studies.units import based_on, setting
from pipeline.report.studies.wording import span
from pipeline.report.style import label

COLUMNS = (
    *("dataset", "method", "n_members", "n_hidden", "metric", "ours", "se", "published", "source"),
    *("sweep", "gamma", "published_se", "deviation", "n_splits", "n_diverged"),
)


def sections(results: Results) -> list[Section]:
    if not results.plan.published:
        return []
    table = published_table(results)
    compared = table.dropna(subset="ours")
    blocks: list[Block] = []
    if compared.empty:
        blocks.append(Text("None of the published points has a result of ours yet.", warning=True))
    if lost := int((table["n_diverged"] > 0).sum()):
        text = (
            f"A fit diverged at {counted(lost, 'published point')}. Our mean there is over the "
            "other splits, which flatters it; n_diverged counts them."
        )
        blocks.append(Text(text, warning=True))
    blocks += _headline(results, table[table["sweep"] == ""])
    blocks += _sweeps(results, table[table["sweep"] != ""])
    caption = (
        "Every published value. Deviation is ours / published − 1, and se is the standard "
        "deviation over √splits. Ours is empty where we have no result."
    )
    blocks.append(Section("All values", [Table(table, caption, "published")], folded=True))
    return [Section("Beside published results", blocks)]


def published_table(results: Results) -> pd.DataFrame:
    """One row a published value and unit that stands beside it, or one row if there is none."""
    summary = {(each["unit"], each["metric"]): each for each in results.summary.to_dict("records")}
    rows = []
    for each in results.plan.published:
        theirs: Row = each.model_dump(exclude={"se"}) | {"published_se": each.se, "params": {}}
        matches = [index for index, unit in results.units.items() if _beside(unit, each)]
        rows += [
            theirs | _ours(results, index, summary.get((index, each.metric))) for index in matches
        ] or [theirs]
    numbers = ("ours", "se", "published", "gamma", "published_se")
    counts = dict.fromkeys(("n_members", "n_hidden", "n_splits", "n_diverged"), "Int64")
    table = pd.DataFrame(rows, columns=[*COLUMNS, "params"])
    table = table.fillna({"n_splits": 0, "n_diverged": 0})
    table = table.astype(dict.fromkeys(numbers, float) | counts)
    table["deviation"] = table["ours"] / table["published"].replace(0, np.nan) - 1
    return spread_params(table)


def _beside(unit: Unit, published: Published) -> bool:
    if (unit.dataset, unit.sweep) != (published.dataset, published.sweep):
        return False
    if published.method not in ("", unit.method):
        return False
    given = {name: getattr(published, name) for name in PLACED if published.sweep}
    return all(value is None or _equal(setting(unit, name), value) for name, value in given.items())


def _equal(ours: Any, theirs: float) -> bool:
    return is_number(ours) and math.isclose(ours, theirs, abs_tol=1e-9)


def _ours(results: Results, index: int, summary: Row | None) -> Row:
    unit = results.units[index]
    network = results.plan.methods[unit.method].kind != "estimator"
    placed = {name: setting(unit, name) if network else None for name in PLACED}
    row = {name: value if is_number(value) else None for name, value in placed.items()}
    row["method"] = unit.method
    row["params"] = {name: value for name, value in unit.point.items() if name not in PLACED}
    if summary:
        row |= {name: summary[name] for name in ("se", "n_splits", "n_diverged")}
        row["ours"] = summary["mean"]
    return row


def _headline(results: Results, table: pd.DataFrame) -> list[Block]:
    if table.empty:
        return []
    compared = table.dropna(subset="ours")
    methods = [*based_on(results.plan, "ncl")] or [*results.plan.methods]
    blocks: list[Block] = [
        Text(_standing(str(method), str(metric), rows))
        for (method, metric), rows in compared.groupby(["method", "metric"], sort=False)
        if method in methods
    ]
    caption = (
        "Test error, with one standard error on each side. Filled marks are ours and hollow ones "
        "are published; the dotted line is the lowest published value."
    )
    blocks.append(Figure("published", caption, partial(draw_values, results.plan, table)))
    return [
        *blocks,
        *_sizes(results),
        Table(_side_by_side(table), "Mean ± standard error.", n_keys=2),
    ]


def _standing(method: str, metric: str, rows: pd.DataFrame) -> str:
    sentences = []
    for source, each in rows.groupby("source", sort=False):
        gap = each["ours"] - each["published"]
        far = each[gap > each["se"].fillna(0)]
        parts = [f"at or below it on {(gap <= 0).sum()} of {counted(len(each), 'dataset')}"]
        if close := (gap > 0).sum() - len(far):
            parts.append(f"above it by at most one of our standard errors on {close}")
        if len(far):
            parts.append(f"further above it on {listed(far['dataset'])}")
        sentences.append(f"Against {source}: {'; '.join(parts)}.")
    best = rows.groupby("dataset")[["ours", "published"]].min()
    return (
        f"The {label(metric)} of {method} is below every published value on "
        f"{(best['ours'] < best['published']).sum()} of {counted(len(best), 'dataset')}. "
        + " ".join(sentences)
    )


def _sizes(results: Results) -> list[Block]:
    """A larger model's win should be seen as such."""
    theirs = {
        (each.dataset, each.n_hidden * (each.n_members or 1))
        for each in results.plan.published
        if each.n_hidden and not each.sweep and each.dataset in results.plan.datasets
    }
    if not theirs:
        return []
    datasets, ours = {dataset for dataset, _ in theirs}, []
    for (index, _), each in results.reductions.items():
        unit = results.units[index]
        hidden = each.facts.params.get("n_hidden", setting(unit, "n_hidden"))
        layers = each.facts.params.get("n_layers", setting(unit, "n_layers"))
        network = results.plan.methods[unit.method].kind != "estimator"
        if network and not unit.sweep and unit.dataset in datasets and is_number(hidden):
            ours.append(each.facts.n_members * hidden * layers)
    sizes = [size for _, size in theirs]
    text = (
        f"The published models have {span(sizes)} hidden units. "
        f"Our ensembles may hold more than {min(sizes)} units in all"
    )
    if ours:
        text += f": those fitted here hold {span(ours)}, with a median of {np.median(ours):g}"
    return [Text(f"{text}.")]


def _side_by_side(table: pd.DataFrame) -> pd.DataFrame:
    ours: dict[tuple[str, str], Row] = {}
    for each in table.to_dict("records"):
        row = ours.setdefault((each["dataset"], each["metric"]), {})
        row[each["source"]] = plus_minus(each["published"], each["published_se"])
        if not np.isnan(each["ours"]):
            row[each["method"]] = plus_minus(each["ours"], each["se"])
    methods = table.dropna(subset="ours")["method"]
    columns = list(dict.fromkeys([*methods, *table["source"]]))
    rows = [[*key, *(row.get(name, "") for name in columns)] for key, row in ours.items()]
    return pd.DataFrame(rows, columns=["dataset", "metric", *columns])


def _sweeps(results: Results, table: pd.DataFrame) -> list[Block]:
    compared = table.dropna(subset="deviation")
    blocks: list[Block] = [
        Text(_agreement(str(dataset), rows))
        for dataset, rows in compared.groupby("dataset", sort=False)
    ]
    for (sweep, metric), rows in table.groupby(["sweep", "metric"], sort=False):
        caption = (
            f"The sweep {sweep}: our test {label(str(metric))} (solid) beside the published one "
            f"(dashed), from {'; '.join(rows['source'].unique())}. Bars are 1.96 standard errors. "
            "A cross marks a mean that leaves out splits that diverged."
        )
        draw = partial(draw_curves, results, str(sweep), str(metric))
        blocks.append(Figure(f"published_{slug(str(sweep))}_{slug(str(metric))}", caption, draw))
    if len(compared):
        deviations = compared.groupby(["dataset", "sweep", "method", "metric"])["deviation"].agg(
            n_points="size", median="median", median_absolute=lambda each: each.abs().median()
        )
        caption = "The deviation, ours / published − 1, over the points that both have."
        blocks.append(Table(deviations.reset_index(), caption, "published_deviation", n_keys=4))
    return blocks


def _agreement(dataset: str, rows: pd.DataFrame) -> str:
    parts = [
        f"{each.abs().median():.0%} for {method} (ours is lower at {(each < 0).sum()} of "
        f"{counted(len(each), 'point')})"
        for method, each in rows.groupby("method")["deviation"]
    ]
    return f"On {dataset}, the median absolute deviation from the published is {listed(parts)}."
