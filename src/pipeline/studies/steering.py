"""A method that steers its own λ and weight decay, against NCL: its error and its cost."""

from functools import partial

import numpy as np
import pandas as pd

from pipeline.analysis.metrics import METRICS
from pipeline.analysis.significance import paired_test
from pipeline.display import figures
from pipeline.display.blocks import Block, FigureBlock, Section, TableBlock, Text
from pipeline.display.text import (
    counted,
    described,
    interval_note,
    joined,
    listed,
    span,
    with_labels,
)
from pipeline.record.schema import Metadata, Trial
from pipeline.results.arms import ArmResult, ArmScores, PairedErrors, paired_errors
from pipeline.results.comparisons import Comparison
from pipeline.results.frames import Results
from pipeline.results.reduction import Row
from pipeline.results.settings import point_columns, spread_params


def sections(results: Results) -> list[Section]:
    pairs = [*paired_errors(results.arms, {"regression": "rmse"})]
    pairs = [pair for pair in pairs if pair.result.method.chooses]
    frame = pd.DataFrame(map(_row, pairs))
    if frame.empty:
        return []
    places = zip(frame["dataset"], frame["sweep"], map(described, frame["params"]), strict=True)
    named = with_labels(frame, results.plan).assign(place=[joined(*parts) for parts in places])
    named["rivals"] = named["method"] + " against " + named["baseline"]
    named["verdict"] = [_verdict(pair, results.plan.margin) for pair in pairs]
    blocks: list[Block] = [
        Text(_finding(rows), finding=True) for _, rows in named.groupby("rivals")
    ]
    caption = (
        "The steered method over its baseline. Left: the geometric mean of the splits' RMSE "
        "ratios, whereas the verdicts test differences. Right: training work. "
    ) + interval_note(frame["low"], "Lines are 95% intervals, corrected where splits share rows.")
    blocks.append(FigureBlock("steering", caption, partial(_draw, named)))
    caption = (
        "Work counts the operations of gradient descent in the final fit and in every tuning "
        "trial, or the rows visited where a result has no such count, and nothing else that a "
        "method computes. size_ratio compares the numbers of parameters."
    )
    keys = ["dataset", "method", "baseline", "sweep", *point_columns(frame)]
    blocks.append(TableBlock(spread_params(frame), caption, "steering", described_by=keys))
    return [Section("Steering in place of tuning", blocks)]


def _row(pair: PairedErrors) -> Row:
    arm, sides, (rmse, baseline_rmse) = pair.result.arm, (pair.result, pair.baseline), pair.means
    with np.errstate(divide="ignore"):
        test = paired_test(*np.log(pair.errors), overlap=pair.overlap)
    # The first release stored no count of operations.
    known = all(part.operations for side in sides for part in _parts(side, pair.splits))
    unit = "operations" if known else "work"
    work, baseline_work = (_work(side, pair.splits, unit) for side in sides)
    size, baseline_size = (
        sum(side.splits[split].metadata.n_parameters or 0 for split in pair.splits)
        for side in sides
    )
    return {
        "dataset": arm.dataset,
        "method": arm.method,
        "baseline": pair.baseline.arm.method,
        "rmse": rmse,
        "baseline_rmse": baseline_rmse,
        "rmse_ratio": np.exp(test.difference),
        "low": np.exp(test.low),
        "high": np.exp(test.high),
        "work_ratio": work / (baseline_work or np.nan),
        "work_unit": "operations" if known else "rows",
        "size_ratio": size / (baseline_size or np.nan),
        "n_splits": test.n,
        "n_diverged": pair.n_diverged,
        "sweep": arm.sweep,
        "params": arm.point,
    }


def _verdict(pair: PairedErrors, margin: float) -> str:
    sides: dict[str, ArmScores] = {one.arm.method: one for one in (pair.result, pair.baseline)}
    comparison = Comparison(pair.result.dataset, METRICS[pair.metric], sides, margin)
    return comparison.against(*sides).verdict


def _parts(result: ArmResult, splits: list[int]) -> list[Metadata | Trial]:
    trials = (trial for split in splits for trial in result.searches.get(split, []))
    return [*(result.splits[split].metadata for split in splits), *trials]


def _work(result: ArmResult, splits: list[int], unit: str) -> float:
    """Sum the work of the searches and final fits, or return NaN if some trials cannot be read."""
    parts = _parts(result, splits)
    whole = len(parts) == len(splits) * (1 + result.arm.n_trials)
    return sum(getattr(part, unit) for part in parts) if whole else np.nan


def _finding(rows: pd.DataFrame) -> str:
    method, baseline = rows.iloc[0][["method", "baseline"]]
    known = rows.dropna(subset="rmse_ratio")
    if known.empty:
        return f"{method} and {baseline} share no split on which both have an error to compare."
    text = f"The RMSE of {method} is {span(known['rmse_ratio'], '.3f')} times that of {baseline}"
    if len(known) > 1:
        mean = np.exp(np.log(known["rmse_ratio"]).mean())
        text += f", with a geometric mean of {mean:.3f} over {len(known)} comparisons"
    if known["work_ratio"].notna().any():
        text += f", for {span(known['work_ratio'], '.2g')} times the training work"
    verdicts = (f"{word} on {listed(on['place'])}" for word, on in known.groupby("verdict"))
    text += f". Its verdict by RMSE is {'; '.join(verdicts)}."
    if lost := rows["n_diverged"].sum():
        text += f" Left out, because a fit diverged: {counted(lost, 'pair')}."
    return text


def _draw(frame: pd.DataFrame) -> "figures.Figure":
    places, looks = list(frame["place"].unique()), figures.series_looks(frame["rivals"])
    height = 0.8 + 0.14 * len(places) * (1 + len(looks))
    figure, (error, work) = figures.panels(2, height=height, sharey=True)
    for position, (name, look) in enumerate(looks.items()):
        rows = frame[frame["rivals"] == name]
        at = [places.index(place) + figures.dodge(position, len(looks)) for place in rows["place"]]
        errors = figures.bars(rows["rmse_ratio"], rows["low"], rows["high"])
        error.errorbar(rows["rmse_ratio"], at, xerr=errors, linestyle="", **look._asdict())
        work.barh(at, rows["work_ratio"], 0.5 / len(looks), color=look.color)
    for axes, words in ((error, "RMSE ratio"), (work, "training work ratio")):
        axes.axvline(1, color=figures.GREY, linewidth=0.7)
        figures.name_rows(axes, places, width=26, margin=0.6)
        axes.set_xlabel(words)
    figures.legend(figure, figures.handles(looks))
    return figure
