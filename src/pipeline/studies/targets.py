"""How closely a steered method holds a variance or covariance target, as measured by resampling."""

from functools import partial

import numpy as np
import pandas as pd

from pipeline.display import figures
from pipeline.display.blocks import Block, FigureBlock, Section, TableBlock, Text
from pipeline.display.text import counted, described, joined, label, span, with_labels
from pipeline.record.schema import Plan
from pipeline.results.arms import ArmResult, mean_of, overlap_among
from pipeline.results.frames import Results
from pipeline.results.reduction import Row
from pipeline.results.settings import is_number, point_columns, spread_params

_TERMS = {"variance_target": "ensemble_variance", "covariance_target": "covariance"}


def sections(results: Results) -> list[Section]:
    rows = [
        _row(result, name)
        for result in results.arms
        for name in _TERMS
        if is_number(result.arm.point.get(name)) and result.arm.resampling.repeats
    ]
    frame = pd.DataFrame(rows)
    if frame.empty or frame["resampled"].isna().all():
        return []
    known = with_labels(frame, results.plan).dropna(subset="resampled")
    groups = known.groupby(["dataset", "term", "method", "sweep"])
    blocks: list[Block] = [Text(_finding(group), finding=True) for _, group in groups]
    if lost := frame["n_diverged"].sum():
        blocks.append(Text(f"Left out, having diverged: {counted(lost, 'resampled fit')}.", True))
    caption = (
        "What resampling finds against what was asked for. A target that is held lies on the "
        "line. Bars are 95% intervals over splits, or over resamples where there is one split."
    )
    blocks.append(FigureBlock("steering_targets", caption, partial(_draw, results.plan, known)))
    caption = "The resampled term as a mean over splits, and its ratio to the target."
    keys = ["dataset", "method", "sweep", "term", "target", *point_columns(frame)]
    blocks.append(TableBlock(spread_params(frame), caption, "steering_targets", described_by=keys))
    return [Section("Holding a target", blocks)]


def _row(result: ArmResult, name: str) -> Row:
    arm, term = result.arm, _TERMS[name]
    terms = {split: reduction.term(term) for split, reduction in result.splits.items()}
    values = {split: value for split, (value, _, _) in terms.items() if np.isfinite(value)}
    mean, _, low, high, count = mean_of(values.values(), overlap_among(values, result.dataset))
    if count == 1:
        (split,) = values
        _, low, high = terms[split]
    return {
        "dataset": arm.dataset,
        "method": arm.method,
        "term": term,
        "target": float(arm.point[name]),
        "resampled": mean,
        "low": low,
        "high": high,
        "ratio": mean / (arm.point[name] or np.nan),
        "n_splits": count,
        "n_diverged": result.n_diverged_resamples,
        "scheme": arm.resampling.scheme,
        "sweep": arm.sweep,
        "params": {key: value for key, value in arm.point.items() if key != name},
    }


def _finding(rows: pd.DataFrame) -> str:
    first = rows.iloc[0]
    text = (
        f"On {first['dataset']}, asked for {label(first['term'])} of "
        f"{span(rows['target'])}, {first['method']} gives {span(rows['resampled'])}"
    )
    if rows["ratio"].notna().any():
        text += (
            f": {span(rows['ratio'], '.2f')} times the target, with a median of "
            f"{rows['ratio'].median():.2f}"
        )
    return f"{text}."


def _draw(plan: Plan, frame: pd.DataFrame) -> "figures.Figure":
    crowded = frame.groupby(["dataset", "term"])["sweep"].nunique().max() > 1
    lines = [
        joined(row.method, row.sweep if crowded else "", described(row.params))
        for row in frame.itertuples()
    ]
    look = figures.series_looks(lines)
    groups = list(frame.assign(line=lines).groupby(["term", "dataset"]))
    figure, panels = figures.panels(len(groups), columns=2 if len(groups) == 4 else 3)
    for axes, ((term, dataset), rows) in zip(panels, groups, strict=True):
        figures.diagonal(axes, rows[["target", "resampled"]])
        for name, line in rows.groupby("line"):
            errors = figures.bars(line["resampled"], line["low"], line["high"])
            marks = look[name]._asdict()
            axes.errorbar(line["target"], line["resampled"], errors, elinewidth=0.7, **marks)
        words = label(term, plan.datasets[dataset])
        axes.set(title=figures.short(dataset), xlabel="target", ylabel=figures.short(words, 30))
    figures.legend(figure, figures.handles(look))
    return figure
