"""NCL's advantage over the independent ensemble, at each point of the sweeps that hold both."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pipeline.analysis.significance import paired_test
from pipeline.record.schema import Plan
from pipeline.report import style
from pipeline.report.blocks import Block, Figure, Section, Table, Text
from pipeline.report.formats import counted
from pipeline.report.reduction import Row
from pipeline.report.results import Results, is_number, spread_params
from pipeline.report.studies.marks import bars, dodge, ordered, series_looks
from pipeline.report.studies.units import Pair, based_on, pairs
from pipeline.report.studies.wording import described, estimate

if TYPE_CHECKING:
    from matplotlib.figure import Figure as Drawing

_METRICS = {"regression": "mse", "classification": "error_rate"}
_SERIES = ["sweep", "dataset", "method", "baseline"]


def sections(results: Results) -> list[Section]:
    plan = results.plan
    found = pairs(results, based_on(plan, "ncl"), based_on(plan, "independent"), _METRICS)
    frame = pd.DataFrame([_row(plan, pair) for pair in found if pair.units[0].point])
    if frame.empty:
        return []
    blocks: list[Block] = [Text(_finding(rows)) for _, rows in frame.groupby(_SERIES, sort=False)]
    caption = (
        "How much lower NCL's test error is, as a share of the independent ensemble's mean error. "
        "Bars are 95% intervals of the paired difference, corrected where splits share rows, and "
        "not for the number of points."
    )
    blocks.append(Figure("advantage", caption, partial(_draw, plan, frame)))
    caption = (
        "Advantage is the baseline's error less the method's, paired by split. Share is that "
        "difference over the baseline's error."
    )
    table = Table(spread_params(frame), caption, "advantage")
    blocks.append(Section("All points", [table], folded=True))
    return [Section("NCL's advantage over independent training", blocks)]


def _row(plan: Plan, pair: Pair) -> Row:
    unit, baseline = pair.units
    dataset = plan.datasets[unit.dataset]
    test = paired_test(pair.errors[1], pair.errors[0], overlap=dataset.overlap)
    error, baseline_error = pair.errors.mean(axis=1) if pair.splits else (np.nan, np.nan)
    scale = baseline_error or np.nan
    return {
        "sweep": unit.sweep,
        "dataset": unit.dataset,
        "method": unit.method,
        "baseline": baseline.method,
        "metric": _METRICS[dataset.task],
        "error": error,
        "baseline_error": baseline_error,
        "advantage": test.difference,
        "low": test.low,
        "high": test.high,
        "p": test.p,
        "share": test.difference / scale,
        "share_low": test.low / scale,
        "share_high": test.high / scale,
        "n_splits": test.n,
        "n_diverged": pair.n_diverged,
        "params": unit.point,
    }


def _finding(rows: pd.DataFrame) -> str:
    first = rows.iloc[0]
    ahead, behind = (rows["low"] > 0).sum(), (rows["high"] < 0).sum()
    text = (
        f"On {first['dataset']}, in the sweep {first['sweep']}, {first['method']} is clearly ahead "
        f"of {first['baseline']} at {ahead} of {counted(len(rows), 'point')}, and clearly behind "
        f"at {behind}."
    )
    if rows["n_splits"].max() < 2:
        text = (
            f"On {first['dataset']}, the sweep {first['sweep']} has too few splits to test "
            f"{first['method']} against {first['baseline']}."
        )
    known = rows.dropna(subset="share").sort_values("share", kind="stable").to_dict("records")
    ends = [
        f"{estimate(each['share'], each['share_low'], each['share_high'], '.0%')} "
        f"at {described(each['params'])}"
        for each in known[:1] + known[1:][-1:]
    ]
    if ends:
        verb = "runs from" if len(ends) > 1 else "is"
        text += f" The advantage in {style.label(first['metric'])} {verb} {' to '.join(ends)}."
    if lost := rows["n_diverged"].sum():
        text += f" Left out, because a fit diverged: {counted(lost, 'pair')}."
    return text


def _draw(plan: Plan, frame: pd.DataFrame) -> "Drawing":
    """Sweeps over one setting share a panel where their datasets have one source."""
    from matplotlib.lines import Line2D

    rivals = len(frame[["method", "baseline"]].drop_duplicates()) > 1
    groups: dict[tuple[str, str], dict[str, list[Row]]] = {}
    for _, rows in frame.groupby(_SERIES, sort=False):
        points = list(rows["params"])
        x = max(points[0], key=lambda name: len(ordered(each[name] for each in points)))
        for each in rows.to_dict("records"):
            source = plan.datasets[each["dataset"]].source
            alike = [name for name, data in plan.datasets.items() if data.source == source]
            shared = frame[(frame["sweep"] == each["sweep"]) & frame["dataset"].isin(alike)]
            parts = [
                each["sweep"],
                each["dataset"] if shared["dataset"].nunique() > 1 else "",
                f"{each['method']} over {each['baseline']}" if rivals else "",
                described({name: value for name, value in each["params"].items() if name != x}),
            ]
            lines = groups.setdefault((source, x), {})
            lines.setdefault(", ".join(filter(None, parts)), []).append(each)

    look = series_looks(sorted({name for lines in groups.values() for name in lines}))
    figure, panels = style.panels(len(groups), columns=2 if len(groups) <= 4 else 3)
    for axes, (source, x) in zip(panels, sorted(groups), strict=True):
        lines = groups[source, x]
        values = ordered(each["params"][x] for line in lines.values() for each in line)
        for position, (name, line) in enumerate(lines.items()):
            shift = dodge(position, len(lines), 0.25)
            at = [values.index(each["params"][x]) + shift for each in line]
            share, low, high = (
                100 * np.array([each[key] for each in line])
                for key in ("share", "share_low", "share_high")
            )
            marks = look[name]._asdict()
            axes.errorbar(at, share, yerr=bars(share, low, high), elinewidth=0.7, **marks)
        axes.axhline(0, color=style.GREY, linewidth=0.7)
        ticks = [f"{each:g}" if is_number(each) else style.short(str(each), 10) for each in values]
        axes.set_xticks(range(len(values)), ticks)
        metric = style.label(next(iter(lines.values()))[0]["metric"])
        axes.set(title=style.short(source), xlabel=style.label(x), ylabel=f"{metric} saved (%)")
        axes.grid(axis="y")
    style.legend(figure, {name: Line2D([], [], **each._asdict()) for name, each in look.items()})
    return figure
