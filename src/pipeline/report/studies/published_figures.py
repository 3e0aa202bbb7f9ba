"""Figures of published values and curves beside ours."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from pipeline.record.schema import Plan, Published
from pipeline.report import style
from pipeline.report.results import Results, is_number
from pipeline.report.studies.marks import bars, ordered, series_looks
from pipeline.report.studies.units import setting
from pipeline.report.studies.wording import described

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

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


def draw_values(plan: Plan, table: pd.DataFrame) -> "Figure":
    """A panel a dataset and metric, with a row for each of our methods and each source."""
    groups = list(table.groupby(["dataset", "metric"], sort=False))
    methods = list(table.dropna(subset="ours")["method"].unique())
    sources = list(table["source"].unique())
    places = [*range(len(methods)), *(len(methods) + 0.7 + 1.8 * np.arange(len(sources)))]
    height = 0.75 + 0.16 * len(methods) + 0.3 * len(sources)
    figure, panels = style.panels(len(groups), height=height, sharey=True)
    look = style.looks(plan.methods)
    for axes, ((dataset, metric), rows) in zip(panels, groups, strict=True):
        for each in rows.dropna(subset="ours").drop_duplicates("method").to_dict("records"):
            at, marks = methods.index(each["method"]), look[each["method"]]._asdict()
            axes.errorbar(each["ours"], at, xerr=each["se"], **marks)
        for each in rows.drop_duplicates(["source", "published"]).to_dict("records"):
            at = len(methods) + sources.index(each["source"])
            marks = {"color": style.GREY, "marker": "o", "markerfacecolor": "white"}
            axes.errorbar(each["published"], places[at], xerr=each["published_se"], **marks)
        axes.axvline(rows["published"].min(), color=style.GREY, linestyle=":", linewidth=0.8)
        values = rows[["ours", "published"]]
        if 0 < 3 * values.min(axis=None) < values.max(axis=None):
            axes.set_xscale("log")
        axes.tick_params(axis="y", length=0)
        axes.grid(axis="x")
        axes.set_yticks(places, [style.short(name, 30) for name in methods + sources])
        axes.set_ylim(places[-1] + 0.9, -0.6)
        axes.set_title(style.short(str(dataset)))
        axes.set_xlabel(style.label(str(metric), plan.datasets.get(str(dataset))))
    return figure


def draw_curves(results: Results, sweep: str, metric: str) -> "Figure":
    """A panel a dataset, with a pair of lines for each method and value of the other settings."""
    from matplotlib.lines import Line2D

    plan = results.plan
    theirs = [each for each in plan.published if (each.sweep, each.metric) == (sweep, metric)]
    points = [*map(_their_point, theirs), *_our_points(results, theirs)]
    names = list(dict.fromkeys(name for each in points for name in each.settings))
    varied = [name for name in names if len(_values(points, name)) > 1]
    given = [name for name in PLACED if any(getattr(each, name) is not None for each in theirs)]
    x = next((name for name in [*varied, *given] if name in given), PLACED[1])
    points = [each for each in points if is_number(each.settings.get(x))]
    others = [name for name in varied if name != x]
    several = len({each.method for each in points}) > 1 or not others

    def line(point: _Point) -> str:
        rest = {name: point.settings[name] for name in others if name in point.settings}
        method = (point.method or "any method") if several else ""
        return ", ".join(filter(None, [method, described(rest)]))

    lines = list(dict.fromkeys(map(line, points)))
    look = series_looks(lines) if others else style.looks({*plan.methods, *lines})
    datasets = list(dict.fromkeys(each.dataset for each in theirs))
    figure, panels = style.panels(len(datasets), columns=2, height=2.7)
    for axes, dataset in zip(panels, datasets, strict=True):
        here = [each for each in points if each.dataset == dataset]
        for name, ours in dict.fromkeys((line(each), each.ours) for each in here):
            chosen = [each for each in here if (line(each), each.ours) == (name, ours)]
            _curve(axes, sorted(chosen, key=lambda each: each.settings[x]), x, look[name])
        _leave_out_runaways(axes, here)
        if x != "gamma":
            axes.set_xticks(_values(here, x))
        axes.set(title=style.short(dataset), xlabel=style.label(x))
        axes.set_ylabel(f"test {style.label(metric, plan.datasets.get(dataset))}")
        axes.grid(axis="y")
    handles = {name: Line2D([], [], linestyle="", **look[name]._asdict()) for name in lines}
    handles["ours"] = Line2D([], [], color=style.GREY)
    handles["published"] = Line2D([], [], color=style.GREY, linestyle="--", linewidth=0.8)
    style.legend(figure, handles)
    return figure


def _their_point(each: Published) -> _Point:
    settings = {name: getattr(each, name) for name in PLACED if getattr(each, name) is not None}
    se = np.nan if each.se is None else each.se
    return _Point(each.dataset, each.method, settings, False, each.published, se)


def _our_points(results: Results, theirs: list[Published]) -> list[_Point]:
    summary, first = results.summary, theirs[0]
    rows = summary[(summary["sweep"] == first.sweep) & (summary["metric"] == first.metric)]
    datasets = {each.dataset for each in theirs}
    points = []
    for each in rows[rows["dataset"].isin(datasets)].to_dict("records"):
        unit = results.units[each["unit"]]
        placed = {name: setting(unit, name) for name in PLACED}
        settings = {name: value for name, value in placed.items() if value is not None} | unit.point
        scores = each["mean"], each["se"], each["n_diverged"] > 0
        points.append(_Point(unit.dataset, unit.method, settings, True, *scores))
    return points


def _values(points: list[_Point], name: str) -> list[Any]:
    return ordered(each.settings[name] for each in points if name in each.settings)


def _curve(axes: "Axes", points: list[_Point], x: str, look: style.Look) -> None:
    at = np.array([each.settings[x] for each in points])
    value, se = np.array([(each.value, each.se) for each in points]).T
    marks: dict[str, Any] = {"zorder": 3}
    if not points[0].ours:
        marks = {"linestyle": "--", "linewidth": 0.8, "markerfacecolor": "white", "alpha": 0.75}
        marks |= {"markersize": 2.5, "markeredgewidth": 0.6}
    errors = bars(value, value - _Z * se, value + _Z * se)
    axes.errorbar(at, value, yerr=errors, elinewidth=0.5, **look._asdict(), **marks)
    if (lost := np.array([each.diverged for each in points])).any():
        axes.plot(at[lost], value[lost], "x", color="black", markersize=6, zorder=4)


def _leave_out_runaways(axes: "Axes", points: list[_Point]) -> None:
    """A curve of ours that passes twice the highest published value leaves the plot."""
    ceiling = 2 * max((each.value for each in points if not each.ours), default=np.inf)
    ours = [each.value for each in points if each.ours and np.isfinite(each.value)]
    if ours and np.median(ours) < ceiling < axes.get_ylim()[1]:
        kept = [each.value for each in points if each.value <= ceiling]
        axes.set_ylim(0.8 * min(kept), 1.15 * max(kept))
