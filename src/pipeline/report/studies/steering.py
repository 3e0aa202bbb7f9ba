"""A method that steers its own λ and weight decay, against NCL: its error and its cost."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pipeline.analysis.significance import paired_test
from pipeline.report import style
from pipeline.report.blocks import Block, Figure, Section, Table, Text
from pipeline.report.formats import counted, listed
from pipeline.report.reduction import Row
from pipeline.report.results import Results, spread_params
from pipeline.report.studies.marks import bars, dodge, name_rows, series_looks
from pipeline.report.studies.units import Pair, based_on, pairs
from pipeline.report.studies.wording import described, span

if TYPE_CHECKING:
    from matplotlib.figure import Figure as Drawing


def sections(results: Results) -> list[Section]:
    plan = results.plan
    steered = [name for name, method in plan.methods.items() if method.kind == "steered"]
    rivals = [name for name in based_on(plan, "ncl") if name not in steered]
    found = pairs(results, steered, rivals, {"regression": "rmse"})
    frame = pd.DataFrame([_row(results, pair) for pair in found])
    if frame.empty:
        return []
    named = frame.assign(
        place=[
            ", ".join(filter(None, [each["dataset"], each["sweep"], described(each["params"])]))
            for each in frame.to_dict("records")
        ],
        rivals=frame["method"] + " against " + frame["baseline"],
    )
    blocks: list[Block] = [Text(_finding(rows)) for _, rows in named.groupby("rivals")]
    caption = (
        "The steered method over its baseline. Left: the geometric mean of the splits' RMSE "
        "ratios, with a 95% interval corrected where splits share rows. Right: training work."
    )
    blocks.append(Figure("steering", caption, partial(_draw, named)))
    caption = (
        "Work counts the training rows visited by the final fit and by every tuning trial, and "
        "nothing else that a method computes. size_ratio compares the numbers of parameters."
    )
    blocks.append(Table(spread_params(frame), caption, "steering", n_keys=3))
    return [Section("Steering in place of tuning", blocks)]


def _row(results: Results, pair: Pair) -> Row:
    unit, baseline = pair.units
    overlap = results.plan.datasets[unit.dataset].overlap
    with np.errstate(divide="ignore"):
        test = paired_test(*np.log(pair.errors), overlap=overlap)
    rmse, baseline_rmse = pair.errors.mean(axis=1) if pair.splits else (np.nan, np.nan)
    work, baseline_work = (_work(results, index, pair.splits) for index in pair.indices)
    size, baseline_size = (
        sum(results.reductions[index, split].facts.n_parameters or 0 for split in pair.splits)
        for index in pair.indices
    )
    return {
        "dataset": unit.dataset,
        "method": unit.method,
        "baseline": baseline.method,
        "rmse": rmse,
        "baseline_rmse": baseline_rmse,
        "rmse_ratio": np.exp(test.difference),
        "low": np.exp(test.low),
        "high": np.exp(test.high),
        "work_ratio": work / (baseline_work or np.nan),
        "size_ratio": size / (baseline_size or np.nan),
        "n_splits": test.n,
        "n_diverged": pair.n_diverged,
        "sweep": unit.sweep,
        "params": unit.point,
    }


def _work(results: Results, index: int, splits: list[int]) -> float:
    """NaN if some of the trials cannot be read."""
    total = 0
    for split in splits:
        trials = results.studies.get((index, split), [])
        if len(trials) < results.units[index].n_trials:
            return np.nan
        total += results.reductions[index, split].facts.work + sum(each.work for each in trials)
    return total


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
    clear = {"worse": known[known["low"] > 1], "better": known[known["high"] < 1]}
    verdicts = [f"clearly {word} on {listed(on['place'])}" for word, on in clear.items() if len(on)]
    unclear = "No difference is clear" if known["n_splits"].max() > 1 else "One split gives no test"
    text += f". It is {', and '.join(verdicts)}." if verdicts else f". {unclear}."
    if lost := rows["n_diverged"].sum():
        text += f" Left out, because a fit diverged: {counted(lost, 'pair')}."
    return text


def _draw(frame: pd.DataFrame) -> "Drawing":
    from matplotlib.lines import Line2D

    places, look = list(frame["place"].unique()), series_looks(frame["rivals"])
    height = 0.8 + 0.14 * len(places) * (1 + len(look))
    figure, (error, work) = style.panels(2, height=height, sharey=True)
    for position, (name, each) in enumerate(look.items()):
        rows = frame[frame["rivals"] == name]
        at = [places.index(place) + dodge(position, len(look)) for place in rows["place"]]
        errors = bars(rows["rmse_ratio"], rows["low"], rows["high"])
        error.errorbar(rows["rmse_ratio"], at, xerr=errors, linestyle="", **each._asdict())
        work.barh(at, rows["work_ratio"], 0.5 / len(look), color=each.color)
    for axes, words in ((error, "RMSE ratio"), (work, "training work ratio")):
        axes.axvline(1, color=style.GREY, linewidth=0.7)
        name_rows(axes, places)
        axes.set_xlabel(words)
    style.legend(figure, {name: Line2D([], [], **each._asdict()) for name, each in look.items()})
    return figure
