"""How closely a steered method holds a variance or covariance target, found by resampling."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pipeline.analysis.significance import mean_interval
from pipeline.record.schema import Plan
from pipeline.report import style
from pipeline.report.blocks import Block, Figure, Section, Table, Text
from pipeline.report.formats import counted
from pipeline.report.reduction import Row
from pipeline.report.results import Results, is_number, spread_params
from pipeline.report.studies.marks import bars, diagonal, series_looks
from pipeline.report.studies.wording import described, span

if TYPE_CHECKING:
    from matplotlib.figure import Figure as Drawing

_TERMS = {"variance_target": "ensemble_variance", "covariance_target": "covariance"}


def sections(results: Results) -> list[Section]:
    rows = [
        _row(results, index, name)
        for index, unit in results.units.items()
        for name in _TERMS
        if is_number(unit.point.get(name)) and unit.resampling.repeats
    ]
    frame = pd.DataFrame(rows)
    if frame.empty or frame["resampled"].isna().all():
        return []
    known = frame.dropna(subset="resampled")
    blocks: list[Block] = [
        Text(_finding(each)) for _, each in known.groupby(["dataset", "term", "method", "sweep"])
    ]
    if lost := frame["n_diverged"].sum():
        blocks.append(Text(f"Left out, having diverged: {counted(lost, 'resampled fit')}.", True))
    caption = (
        "What resampling finds against what was asked for. A target that is held lies on the "
        "line. Bars are 95% intervals over splits, or over resamples where there is one split."
    )
    blocks.append(Figure("steering_targets", caption, partial(_draw, results.plan, known)))
    caption = "The resampled term as a mean over splits, and its ratio to the target."
    blocks.append(Table(spread_params(frame), caption, "steering_targets", n_keys=4))
    return [Section("Holding a target", blocks)]


def _row(results: Results, index: int, name: str) -> Row:
    unit, term = results.units[index], _TERMS[name]
    read = [results.reductions.get((index, split)) for split in range(unit.n_splits)]
    found = [each for each in read if each]
    terms = [each.decomposition for each in found]
    terms = [each for each in terms if np.isfinite(each.get(term, np.nan))]
    overlap = results.plan.datasets[unit.dataset].overlap
    mean, _, low, high, count = mean_interval([each[term] for each in terms], overlap=overlap)
    if count == 1:
        low, high = terms[0][f"{term}_low"], terms[0][f"{term}_high"]
    return {
        "dataset": unit.dataset,
        "method": unit.method,
        "term": term,
        "target": float(unit.point[name]),
        "resampled": mean,
        "low": low,
        "high": high,
        "ratio": mean / (unit.point[name] or np.nan),
        "n_splits": count,
        "n_diverged": sum(each.resamples.get("n_diverged", 0) for each in found),
        "scheme": unit.resampling.scheme,
        "sweep": unit.sweep,
        "params": {key: value for key, value in unit.point.items() if key != name},
    }


def _finding(rows: pd.DataFrame) -> str:
    first = rows.iloc[0]
    text = (
        f"On {first['dataset']}, asked for {style.label(first['term'])} of "
        f"{span(rows['target'], '.3g')}, {first['method']} gives {span(rows['resampled'], '.3g')}"
    )
    if rows["ratio"].notna().any():
        text += (
            f": {span(rows['ratio'], '.2f')} times the target, with a median of "
            f"{rows['ratio'].median():.2f}"
        )
    return f"{text}."


def _draw(plan: Plan, frame: pd.DataFrame) -> "Drawing":
    from matplotlib.lines import Line2D

    crowded = frame.groupby(["dataset", "term"])["sweep"].nunique().max() > 1
    lines = [
        ", ".join(
            filter(None, [each["method"], crowded and each["sweep"], described(each["params"])])
        )
        for each in frame.to_dict("records")
    ]
    look = series_looks(lines)
    groups = list(frame.assign(line=lines).groupby(["term", "dataset"]))
    figure, panels = style.panels(len(groups), columns=2 if len(groups) == 4 else 3)
    for axes, ((term, dataset), rows) in zip(panels, groups, strict=True):
        diagonal(axes, rows[["target", "resampled"]])
        for name, each in rows.groupby("line"):
            errors = bars(each["resampled"], each["low"], each["high"])
            marks = look[name]._asdict()
            axes.errorbar(each["target"], each["resampled"], errors, elinewidth=0.7, **marks)
        words = style.label(str(term), plan.datasets[str(dataset)])
        axes.set(title=style.short(str(dataset)), xlabel="target", ylabel=style.short(words, 30))
    style.legend(figure, {name: Line2D([], [], **each._asdict()) for name, each in look.items()})
    return figure
