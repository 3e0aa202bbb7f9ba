"""Figures of published values and curves beside ours."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pipeline.analysis.metrics import METRICS
from pipeline.display import style
from pipeline.display.words import described, joined, label
from pipeline.record.schema import Plan, Published
from pipeline.results.frames import Results
from pipeline.results.settings import is_number, ordered

# The settings that place a published value in a sweep. The first that varies goes on x.
PLACED = ("gamma", "n_members", "n_hidden")
_Z = 1.96


class _Point(NamedTuple):
    dataset: str
    method: str
    settings: dict[str, Any]
    ours: bool
    value: float
    se: float
    diverged: bool = False


def draw_values(plan: Plan, table: pd.DataFrame) -> "style.Figure":
    """Draw a panel for each dataset and metric, with a row for each method and each source."""
    groups = list(table.groupby(["dataset", "metric"], sort=False))
    methods = list(table.dropna(subset="ours")["method"].unique())
    sources = list(table["source"].unique())
    places = [*range(len(methods)), *(len(methods) + 0.7 + 1.8 * np.arange(len(sources)))]
    height = 0.75 + 0.16 * len(methods) + 0.3 * len(sources)
    figure, panels = style.panels(len(groups), height=height, sharey=True)
    look = style.looks(plan.methods)
    for axes, ((dataset, metric), rows) in zip(panels, groups, strict=True):
        for row in rows.dropna(subset="ours").drop_duplicates("method").to_dict("records"):
            at, marks = methods.index(row["method"]), look[row["method"]]._asdict()
            axes.errorbar(row["ours"], at, xerr=row["se"], **marks)
        for row in rows.drop_duplicates(["source", "published"]).to_dict("records"):
            at = len(methods) + sources.index(row["source"])
            marks = {"color": style.GREY, "marker": "o", "markerfacecolor": "white"}
            axes.errorbar(row["published"], places[at], xerr=row["published_se"], **marks)
        best = min(rows["published"], key=METRICS[metric].as_error if metric in METRICS else None)
        axes.axvline(best, color=style.GREY, linestyle=":", linewidth=0.8)
        values = rows[["ours", "published"]]
        if 0 < 3 * values.min(axis=None) < values.max(axis=None):
            axes.set_xscale("log")
        axes.tick_params(axis="y", length=0)
        axes.grid(axis="x")
        axes.set_yticks(places, [style.short(name, 30) for name in methods + sources])
        axes.set_ylim(places[-1] + 0.9, -0.6)
        axes.set_title(style.short(dataset))
        axes.set_xlabel(label(metric, plan.datasets.get(dataset)))
    return figure


def draw_curves(results: Results, sweep: str, metric: str) -> "style.Figure":
    """Draw a panel for each dataset, with our line and theirs for each method and setting."""
    plan = results.plan
    theirs = [value for value in plan.published if (value.sweep, value.metric) == (sweep, metric)]
    points = [*map(_their_point, theirs), *_our_points(results, theirs)]
    names = list(dict.fromkeys(name for point in points for name in point.settings))
    varied = [name for name in names if len(_values(points, name)) > 1]
    given = [name for name in PLACED if any(getattr(value, name) is not None for value in theirs)]
    x = next((name for name in [*varied, *given] if name in given), PLACED[1])
    points = [point for point in points if is_number(point.settings.get(x))]
    others = [name for name in varied if name != x]
    several = len({point.method for point in points}) > 1 or not others

    def line(point: _Point) -> str:
        rest = {name: point.settings[name] for name in others if name in point.settings}
        method = (point.method or "any method") if several else ""
        return joined(method, described(rest))

    lines = list(dict.fromkeys(map(line, points)))
    look = style.series_looks(lines) if others else style.looks({*plan.methods, *lines})
    datasets = list(dict.fromkeys(value.dataset for value in theirs))
    figure, panels = style.panels(len(datasets), columns=2, height=2.7)
    for axes, dataset in zip(panels, datasets, strict=True):
        here = [point for point in points if point.dataset == dataset]
        for name, ours in dict.fromkeys((line(point), point.ours) for point in here):
            chosen = [point for point in here if (line(point), point.ours) == (name, ours)]
            _curve(axes, sorted(chosen, key=lambda point: point.settings[x]), x, look[name])
        _leave_out_runaways(axes, here)
        if x != "gamma":
            axes.set_xticks(_values(here, x))
        axes.set(title=style.short(dataset), xlabel=label(x))
        axes.set_ylabel(f"test {label(metric, plan.datasets.get(dataset))}")
        axes.grid(axis="y")
    handles = style.handles(look, lines, linestyle="") if lines else {}
    handles["ours"] = style.legend_line(color=style.GREY)
    handles["published"] = style.legend_line(color=style.GREY, linestyle="--", linewidth=0.8)
    style.legend(figure, handles)
    return figure


def _their_point(value: Published) -> _Point:
    se = np.nan if value.se is None else value.se
    return _Point(value.dataset, value.method, _placed(vars(value)), False, value.published, se)


def _our_points(results: Results, theirs: list[Published]) -> Iterator[_Point]:
    datasets, sweep, metric = {value.dataset for value in theirs}, theirs[0].sweep, theirs[0].metric
    for result in results.arms:
        arm, estimate = result.arm, result.estimates.get(metric)
        if arm.sweep == sweep and arm.dataset in datasets and estimate:
            settings, lost = _placed(result.settings) | arm.point, result.n_diverged > 0
            yield _Point(arm.dataset, arm.method, settings, True, estimate.mean, estimate.se, lost)


def _placed(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: settings[name] for name in PLACED if settings.get(name) is not None}


def _values(points: list[_Point], name: str) -> list[Any]:
    return ordered(point.settings[name] for point in points if name in point.settings)


def _curve(axes: "style.Axes", points: list[_Point], x: str, look: style.Look) -> None:
    at = np.array([point.settings[x] for point in points])
    value, se = np.array([(point.value, point.se) for point in points]).T
    marks: dict[str, Any] = {"zorder": 3}
    if not points[0].ours:
        marks = {"linestyle": "--", "linewidth": 0.8, "markerfacecolor": "white", "alpha": 0.75}
        marks |= {"markersize": 2.5, "markeredgewidth": 0.6}
    errors = style.bars(value, value - _Z * se, value + _Z * se)
    axes.errorbar(at, value, yerr=errors, elinewidth=0.5, **look._asdict(), **marks)
    if (lost := np.array([point.diverged for point in points])).any():
        axes.plot(at[lost], value[lost], "x", color="black", markersize=6, zorder=4)


def _leave_out_runaways(axes: "style.Axes", points: list[_Point]) -> None:
    """Let a curve of ours run off the plot where it exceeds twice the highest published value."""
    ceiling = 2 * max((point.value for point in points if not point.ours), default=np.inf)
    ours = [point.value for point in points if point.ours and np.isfinite(point.value)]
    if ours and np.median(ours) < ceiling < axes.get_ylim()[1]:
        kept = [point.value for point in points if point.value <= ceiling]
        axes.set_ylim(0.8 * min(kept), 1.15 * max(kept))
