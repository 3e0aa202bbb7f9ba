"""Tuning, learning curves and calibration on one dataset."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pipeline.record.files import slug
from pipeline.record.schema import Dataset, Trial
from pipeline.report import style
from pipeline.report.blocks import Figure
from pipeline.report.results import Results
from pipeline.report.tuning import FEWEST_TRIALS, importance

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure as Drawing

Looks = dict[str, style.Look]


def best_so_far(studies: Sequence[Sequence[Trial]]) -> np.ndarray:
    """(trial,): the mean over studies, or NaN while one of them has only diverged trials."""
    length = min(map(len, studies))
    values = np.array([[trial.value for trial in each[:length]] for each in studies], dtype=float)
    return np.fmin.accumulate(values, axis=1).mean(axis=0)


def tuning_figure(results: Results, indices: list[int], looks: Looks) -> list[Figure]:
    """From one dataset's headline units."""
    units, studies = {}, {}
    for index in indices:
        unit = results.units[index]
        own = [results.studies.get((index, split), []) for split in range(unit.n_splits)]
        longest = max(map(len, own))
        if longest:
            units[unit.method] = unit
            studies[unit.method] = [trials for trials in own if len(trials) == longest]
    if not studies:
        return []
    dataset = results.plan.datasets[results.units[indices[0]].dataset]
    shares = {method: importance(units[method], own) for method, own in studies.items()}
    shares = {method: own for method, own in shares.items() if own}
    regression = dataset.task == "regression"
    metrics = sorted({"mse" if regression else unit.tuning.class_metric for unit in units.values()})

    def draw() -> "Drawing":
        figure, panels = style.panels(2 if shares else 1, height=2.0)
        for method, own in studies.items():
            best = best_so_far(own)
            trials, look = np.arange(1, len(best) + 1), looks[method]._asdict()
            panels[0].plot(trials, best, drawstyle="steps-post", markevery=[-1], **look)
        name = " or ".join(style.label(metric, dataset) for metric in metrics)
        panels[0].set(xlabel="trial", ylabel=f"validation {name}")
        panels[0].locator_params(axis="x", integer=True)
        _log_if_wide(panels[0])
        if shares:
            _importance(panels[1], shares, looks)
        style.method_legend(figure, looks, studies)
        return figure

    caption = f"Tuning on {dataset.name}: the best validation error so far, as a mean over splits."
    if shares:
        caption += (
            " Right: how much each setting sets the best quarter of trials apart (Optuna's "
            "PED-ANOVA), a rough guide in short studies."
        )
    else:
        caption += f" An importance of settings needs two settings and {FEWEST_TRIALS} trials."
    return [Figure(f"tuning_{slug(dataset.name)}", caption, draw, dataset.name, tuple(studies))]


def _importance(axes: "Axes", shares: dict[str, dict[str, float]], looks: Looks) -> None:
    names = sorted({name for own in shares.values() for name in own})
    height = 0.8 / len(shares)
    for at, (method, own) in enumerate(shares.items()):
        rows = np.array([names.index(name) for name in own]) - 0.4 + height * (at + 0.5)
        axes.barh(rows, list(own.values()), height, color=looks[method].color)
    style.method_rows(axes, [style.label(name) for name in names])
    axes.set_xlabel("share of importance")
    axes.grid(axis="x")


def learning_figure(results: Results, indices: list[int], looks: Looks) -> list[Figure]:
    curves = {
        results.units[index].method: each.history
        for index in indices
        if (each := results.reductions.get((index, 0))) and np.isfinite(each.history[:, 1]).any()
    }
    if not curves:
        return []
    dataset = results.plan.datasets[results.units[indices[0]].dataset]
    validated = any(np.isfinite(history[:, 2]).any() for history in curves.values())

    def draw() -> "Drawing":
        figure, (axes,) = style.panels(height=2.0)
        for method, (steps, training, validation) in ((m, h.T) for m, h in curves.items()):
            axes.plot(steps, training, markevery=[-1], **looks[method]._asdict())
            axes.plot(steps, validation, ls="--", color=looks[method].color)
        loss = style.label("mse", dataset) if dataset.task == "regression" else "loss"
        axes.set(xlabel="step", ylabel=loss if validated else f"training {loss}")
        axes.locator_params(axis="x", nbins=5)
        _log_if_wide(axes)
        style.method_legend(figure, looks, curves)
        return figure

    caption = f"Learning curves of the final fit on the first split of {dataset.name}."
    caption += " Solid lines are training rows, and dashed ones validation rows." * validated
    return [Figure(f"learning_{slug(dataset.name)}", caption, draw, dataset.name, tuple(curves))]


def pooled_bins(frame: pd.DataFrame) -> pd.DataFrame:
    """By method and bin, over all splits' test rows: `confidence`, `accuracy` and `rows`."""
    sums = frame[["confidence", "accuracy"]].mul(frame["rows"], axis=0).assign(rows=frame["rows"])
    sums = sums.groupby([frame["method"], frame["bin"]]).sum()
    return sums.div(sums["rows"], axis=0).assign(rows=sums["rows"])


def calibration_figure(dataset: Dataset, frame: pd.DataFrame, looks: Looks) -> Figure:
    bins, methods = pooled_bins(frame), sorted(set(frame["method"]))

    def draw() -> "Drawing":
        figure, (axes,) = style.panels(height=2.3)
        start = max(0.0, bins["confidence"].min() - 0.05)
        axes.plot([start, 1], [start, 1], color=style.GREY, ls=":", lw=0.8)
        for method in methods:
            own, look = bins.loc[method], looks[method]
            axes.plot(own["confidence"], own["accuracy"], color=look.color, lw=0.6, alpha=0.6)
            sizes = 4 + 70 * own["rows"] / own["rows"].sum()
            axes.scatter(own["confidence"], own["accuracy"], sizes, lw=0, **look._asdict())
        axes.set(xlabel="confidence in the predicted class", ylabel="share predicted rightly")
        style.method_legend(figure, looks, methods)
        return figure

    caption = (
        f"Calibration on {dataset.name}, over all splits' test rows. Below the diagonal a method "
        "is too sure. A mark's area grows with its rows, and small marks say little."
    )
    return Figure(f"calibration_{slug(dataset.name)}", caption, draw, dataset.name, tuple(methods))


def _log_if_wide(axes: "Axes") -> None:
    low, high = axes.dataLim.intervaly
    if 0 < 3 * low < high < np.inf:
        axes.set_yscale("log")
    axes.grid(axis="y")
