"""The experiment's test errors beside those that others have published."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pipeline.analysis.metrics import METRICS, Metric
from pipeline.display import figures
from pipeline.display.blocks import Block, FigureBlock, Section, TableBlock, Text
from pipeline.display.text import (
    counted,
    described,
    direction,
    exact,
    joined,
    label,
    listed,
    plus_minus,
    shown,
    span,
    with_labels,
)
from pipeline.record.files import slug
from pipeline.record.schema import Plan, Published
from pipeline.results.arms import ArmResult, is_ncl
from pipeline.results.frames import Results
from pipeline.results.reduction import Row
from pipeline.results.settings import is_number, ordered, spread_params

COLUMNS = (
    *("dataset", "method", "n_members", "n_hidden", "metric", "ours", "se", "published", "source"),
    *("sweep", "gamma", "published_se", "deviation", "n_splits", "n_diverged"),
)
# The settings that place a published value in a sweep. The first that varies goes on x.
PLACED = ("gamma", "n_members", "n_hidden")
_Z = 1.96


def sections(results: Results) -> list[Section]:
    if not results.plan.published:
        return []
    table = _table(results)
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
    keys = ["dataset", "method", "sweep", "metric", *PLACED, *table.columns[len(COLUMNS) :]]
    block = TableBlock(table, caption, "published", described_by=keys)
    blocks.append(Section("All values", [block], folded=True))
    return [Section("Beside published results", blocks)]


def _table(results: Results) -> pd.DataFrame:
    """Give a row for each published value and matching arm, or one row if no arm matches."""
    rows = []
    for value in results.plan.published:
        row: Row = value.model_dump(exclude={"se"}) | {"published_se": value.se, "params": {}}
        arms = results.sweeps.get(value.sweep, {}).get(value.dataset, [])
        matches = [result for result in arms if _matches(result, value)]
        rows += [row | _measured(result, value.metric) for result in matches] or [row]
    numbers = ("ours", "se", "published", "gamma", "published_se")
    counts = dict.fromkeys(("n_members", "n_hidden", "n_splits", "n_diverged"), "Int64")
    table = pd.DataFrame(rows, columns=[*COLUMNS, "params"])
    table = table.fillna({"n_splits": 0, "n_diverged": 0})
    table = table.astype(dict.fromkeys(numbers, float) | counts)
    table["deviation"] = table["ours"] / table["published"].replace(0, np.nan) - 1
    return spread_params(table)


def _matches(result: ArmResult, published: Published) -> bool:
    places = [(result.settings.get(name, np.nan), getattr(published, name)) for name in PLACED]
    return published.method in ("", result.arm.method) and all(
        is_number(actual) and math.isclose(actual, wanted, abs_tol=1e-9)
        for actual, wanted in places
        if published.sweep and wanted is not None
    )


def _measured(result: ArmResult, metric: str) -> Row:
    # An estimator's parameters may have these names, with other meanings.
    settings = result.settings if result.arm.settings else {}
    row = {name: settings[name] if is_number(settings.get(name)) else None for name in PLACED}
    row["method"] = result.arm.method
    row["params"] = {name: value for name, value in result.arm.point.items() if name not in PLACED}
    if estimate := result.estimates.get(metric):
        row |= {"ours": estimate.mean, "se": estimate.se, "n_splits": estimate.n}
        row["n_diverged"] = result.n_diverged
    return row


def _headline(results: Results, table: pd.DataFrame) -> list[Block]:
    if table.empty:
        return []
    compared = table.dropna(subset="ours")
    methods = [name for name, method in results.plan.methods.items() if is_ncl(method)]
    blocks: list[Block] = [
        Text(_finding(shown(results.plan.methods[method]), METRICS[metric], rows))
        for (method, metric), rows in compared.groupby(["method", "metric"], sort=False)
        if method in methods or not methods
    ]
    caption = (
        "Test scores. Filled points are ours and hollow ones are published; the dotted line is the "
        "best published value."
    ) + _bars_note(table, "one standard error")
    blocks.append(FigureBlock("published", caption, partial(_draw_values, results.plan, table)))
    blocks += _sizes(results)
    caption = (
        "Our test scores and the published ones: the mean, ± its standard error if it has one."
    )
    beside = _side_by_side(table)
    return [
        *blocks,
        TableBlock(beside, caption, n_keys=2, by_method=True, stem="beside", unrounded=table),
    ]


def _bars_note(rows: pd.DataFrame, width: str) -> str:
    known = rows[["se", "published_se"]].notna().any(axis=None)
    return f" Bars are {width} on each side, where that is known." if known else ""


def _finding(method: str, metric: Metric, rows: pd.DataFrame) -> str:
    _, ahead, behind = direction(metric)
    rows = rows.assign(**{name: rows[name].map(metric.as_error) for name in ("ours", "published")})
    sentences = []
    for source, values in rows.groupby("source", sort=False):
        gap = values["ours"] - values["published"]
        far = values[gap > values["se"].fillna(0)]
        parts = [f"at or {ahead} it on {(gap <= 0).sum()} of {counted(len(values), 'dataset')}"]
        if close := (gap > 0).sum() - len(far):
            parts.append(f"{behind} it by at most one of our standard errors on {close}")
        if len(far):
            parts.append(f"further {behind} it on {listed(far['dataset'])}")
        sentences.append(f"Against {source}: {'; '.join(parts)}.")
    best = rows.groupby("dataset")[["ours", "published"]].min()
    return (
        f"The {metric.label} of {method} is {ahead} every published value on "
        f"{(best['ours'] < best['published']).sum()} of {counted(len(best), 'dataset')}. "
        + " ".join(sentences)
    )


def _sizes(results: Results) -> list[Block]:
    """Compare the numbers of hidden units, since a larger model may win by its size alone."""
    published = {
        (value.dataset, value.n_hidden * (value.n_members or 1))
        for value in results.plan.published
        if value.n_hidden and not value.sweep and value.dataset in results.plan.datasets
    }
    if not published:
        return []
    fitted = [
        metadata.n_members * metadata.settings["n_hidden"] * metadata.settings["n_layers"]
        for dataset in {dataset for dataset, _ in published}
        for result in results.sweeps[""].get(dataset, [])
        for metadata in (reduction.metadata for reduction in result.splits.values())
        if "n_layers" in result.arm.settings | result.arm.search and not result.method.network
        if is_number(metadata.settings.get("n_hidden"))
    ]
    sizes = [size for _, size in published]
    text = (
        f"The published models have {span(sizes)} hidden units. "
        f"Our ensembles may hold more than {min(sizes)} units in all"
    )
    if fitted:
        text += (
            f": those fitted here hold {span(fitted)}, with a median of {exact(np.median(fitted))}"
        )
    return [Text(f"{text}.")]


def _side_by_side(table: pd.DataFrame) -> pd.DataFrame:
    cells: dict[tuple[str, str], Row] = {}
    for value in table.to_dict("records"):
        row = cells.setdefault((value["dataset"], value["metric"]), {})
        row[value["source"]] = plus_minus(value["published"], value["published_se"])
        if not np.isnan(value["ours"]):
            row[value["method"]] = plus_minus(value["ours"], value["se"])
    methods = table.dropna(subset="ours")["method"]
    columns = list(dict.fromkeys([*methods, *table["source"]]))
    rows = [[*key, *(row.get(name, "") for name in columns)] for key, row in cells.items()]
    return pd.DataFrame(rows, columns=["dataset", "metric", *columns])


def _sweeps(results: Results, table: pd.DataFrame) -> list[Block]:
    compared = table.dropna(subset="deviation")
    by_dataset = with_labels(compared, results.plan).groupby("dataset", sort=False)
    blocks: list[Block] = [
        Text(_agreement(dataset, rows), finding=True) for dataset, rows in by_dataset
    ]
    for (sweep, metric), rows in table.groupby(["sweep", "metric"], sort=False):
        caption = (
            f"The sweep {sweep}: our test {label(metric)} (solid) beside the published one "
            f"(dashed), from {'; '.join(rows['source'].unique())}."
        ) + _bars_note(rows, "1.96 standard errors")
        swept = (result for arms in results.sweeps.get(sweep, {}).values() for result in arms)
        if any(result.n_diverged for result in swept):
            caption += " A mean that leaves out splits that diverged has a cross."
        draw = partial(_draw_curves, results, sweep, metric)
        blocks.append(FigureBlock(f"published_{slug(sweep)}_{slug(metric)}", caption, draw))
    if len(compared):
        deviations = compared.groupby(["dataset", "sweep", "method", "metric"])["deviation"].agg(
            n_points="size", median="median", median_absolute=lambda gaps: gaps.abs().median()
        )
        caption = "The deviation, ours / published − 1, over the points that both have."
        blocks.append(TableBlock(deviations.reset_index(), caption, "published_deviation", 4))
    return blocks


def _agreement(dataset: str, rows: pd.DataFrame) -> str:
    parts = [
        f"{gaps.abs().median():.0%} for {method} (ours is lower at {(gaps < 0).sum()} of "
        f"{counted(len(gaps), 'point')})"
        for method, gaps in rows.groupby("method")["deviation"]
    ]
    return f"On {dataset}, the median absolute deviation from the published is {listed(parts)}."


class _Point(NamedTuple):
    dataset: str
    method: str
    settings: dict[str, Any]
    measured: bool
    value: float
    se: float
    diverged: bool = False


def _draw_values(plan: Plan, table: pd.DataFrame) -> "figures.Figure":
    """Draw a panel for each dataset and metric, with a row for each method and each source."""
    groups = list(table.groupby(["dataset", "metric"], sort=False))
    methods = list(table.dropna(subset="ours")["method"].unique())
    sources = list(table["source"].unique())
    places = [*range(len(methods)), *(len(methods) + 0.7 + 1.8 * np.arange(len(sources)))]
    height = 0.75 + 0.16 * len(methods) + 0.3 * len(sources)
    figure, panels = figures.panels(len(groups), height=height, sharey=True)
    look = figures.method_looks(plan)
    for axes, ((dataset, metric), rows) in zip(panels, groups, strict=True):
        for row in rows.dropna(subset="ours").drop_duplicates("method").to_dict("records"):
            at, marks = methods.index(row["method"]), look[row["method"]]._asdict()
            axes.errorbar(row["ours"], at, xerr=row["se"], **marks)
        for row in rows.drop_duplicates(["source", "published"]).to_dict("records"):
            at = len(methods) + sources.index(row["source"])
            marks = {"color": figures.GREY, "marker": "o", "markerfacecolor": "white"}
            axes.errorbar(row["published"], places[at], xerr=row["published_se"], **marks)
        best = min(rows["published"], key=METRICS[metric].as_error if metric in METRICS else None)
        axes.axvline(best, color=figures.GREY, linestyle=":", linewidth=0.8)
        values = rows[["ours", "published"]]
        if 0 < 3 * values.min(axis=None) < values.max(axis=None):
            axes.set_xscale("log")
        axes.tick_params(axis="y", length=0)
        axes.grid(axis="x")
        axes.set_yticks(
            places,
            [figures.short(name, 30) for name in [*(look[one].label for one in methods), *sources]],
        )
        axes.set_ylim(places[-1] + 0.9, -0.6)
        axes.set_title(figures.short(dataset))
        axes.set_xlabel(label(metric, plan.datasets.get(dataset)))
    return figure


def _draw_curves(results: Results, sweep: str, metric: str) -> "figures.Figure":
    """Draw a panel for each dataset, with a measured and a published line for each series."""
    plan = results.plan
    values = [value for value in plan.published if (value.sweep, value.metric) == (sweep, metric)]
    points = [*map(_published_point, values), *_measured_points(results, values)]
    names = list(dict.fromkeys(name for point in points for name in point.settings))
    varied = [name for name in names if len(_values(points, name)) > 1]
    given = [name for name in PLACED if any(getattr(value, name) is not None for value in values)]
    x = next((name for name in [*varied, *given] if name in given), PLACED[1])
    points = [point for point in points if is_number(point.settings.get(x))]
    others = [name for name in varied if name != x]
    several = len({point.method for point in points}) > 1 or not others

    def line(point: _Point) -> str:
        rest = {name: point.settings[name] for name in others if name in point.settings}
        method = shown(plan.methods[point.method]) if point.method in plan.methods else point.method
        return joined((method or "any method") if several else "", described(rest))

    lines = list(dict.fromkeys(map(line, points)))
    own = {look.label: look for look in figures.method_looks(plan).values()}
    look = own if set(lines) <= set(own) else figures.series_looks(lines)
    datasets = list(dict.fromkeys(value.dataset for value in values))
    figure, panels = figures.panels(len(datasets), columns=2, height=2.7)
    for axes, dataset in zip(panels, datasets, strict=True):
        here = [point for point in points if point.dataset == dataset]
        for name, measured in dict.fromkeys((line(point), point.measured) for point in here):
            chosen = [point for point in here if (line(point), point.measured) == (name, measured)]
            _curve(axes, sorted(chosen, key=lambda point: point.settings[x]), x, look[name])
        _leave_out_runaways(axes, here)
        if x != "gamma":
            axes.set_xticks(_values(here, x))
        axes.set(title=figures.short(dataset), xlabel=label(x))
        axes.set_ylabel(f"test {label(metric, plan.datasets.get(dataset))}")
        axes.grid(axis="y")
    handles = figures.handles(look, lines, linestyle="") if lines else {}
    handles["ours"] = figures.legend_line(color=figures.GREY)
    handles["published"] = figures.legend_line(color=figures.GREY, linestyle="--", linewidth=0.8)
    figures.legend(figure, handles)
    return figure


def _published_point(value: Published) -> _Point:
    se = np.nan if value.se is None else value.se
    return _Point(value.dataset, value.method, _placed(vars(value)), False, value.published, se)


def _measured_points(results: Results, values: list[Published]) -> Iterator[_Point]:
    datasets, sweep, metric = {value.dataset for value in values}, values[0].sweep, values[0].metric
    for result in results.arms:
        arm, estimate = result.arm, result.estimates.get(metric)
        if arm.sweep == sweep and arm.dataset in datasets and estimate:
            settings, lost = _placed(result.settings) | arm.point, result.n_diverged > 0
            yield _Point(arm.dataset, arm.method, settings, True, estimate.mean, estimate.se, lost)


def _placed(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: settings[name] for name in PLACED if settings.get(name) is not None}


def _values(points: list[_Point], name: str) -> list[Any]:
    return ordered(point.settings[name] for point in points if name in point.settings)


def _curve(axes: "figures.Axes", points: list[_Point], x: str, look: figures.Look) -> None:
    at = np.array([point.settings[x] for point in points])
    value, se = np.array([(point.value, point.se) for point in points]).T
    marks: dict[str, Any] = {"zorder": 3}
    if not points[0].measured:
        marks = {"linestyle": "--", "linewidth": 0.8, "markerfacecolor": "white", "alpha": 0.75}
        marks |= {"markersize": 2.5, "markeredgewidth": 0.6}
    errors = figures.bars(value, value - _Z * se, value + _Z * se)
    axes.errorbar(at, value, yerr=errors, elinewidth=0.5, **look._asdict(), **marks)
    if (lost := np.array([point.diverged for point in points])).any():
        axes.plot(at[lost], value[lost], "x", color="black", markersize=6, zorder=4)


def _leave_out_runaways(axes: "figures.Axes", points: list[_Point]) -> None:
    """Let a measured curve run off the plot where it exceeds twice the highest published value."""
    ceiling = 2 * max((point.value for point in points if not point.measured), default=np.inf)
    values = [point.value for point in points if point.measured and np.isfinite(point.value)]
    if values and np.median(values) < ceiling < axes.get_ylim()[1]:
        kept = [point.value for point in points if point.value <= ceiling]
        axes.set_ylim(0.8 * min(kept), 1.15 * max(kept))
