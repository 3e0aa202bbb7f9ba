"""Tuning, learning curves and calibration on one dataset."""

import numpy as np
import pandas as pd

from pipeline.display import figures
from pipeline.display.blocks import FigureBlock
from pipeline.display.text import label
from pipeline.record.files import slug
from pipeline.record.schema import Dataset
from pipeline.results.arms import ArmResult
from pipeline.results.searches import FEWEST_TRIALS


def tuning_figure(arms: list[ArmResult], looks: figures.Looks) -> list[FigureBlock]:
    """Draw the searches of one dataset's headline arms, leaving out those that are cut short."""
    dataset, searches, shares, metrics = arms[0].dataset, {}, {}, {}
    for result in arms:
        if longest := max(map(len, result.searches.values()), default=0):
            whole = [trials for trials in result.searches.values() if len(trials) == longest]
            searches[result.arm.method] = [[trial.value for trial in trials] for trials in whole]
            metrics[result.arm.method] = result.tuning_metric
            if result.importance:
                shares[result.arm.method] = result.importance
    if not searches:
        return []

    def draw() -> "figures.Figure":
        figure, panels = figures.panels(2 if shares else 1, height=2.0)
        # Methods share their first trials, so each line is thinner than those under it.
        widths = np.linspace(2.4, 0.9, len(searches) + 1)[1:]
        for width, (method, errors) in zip(widths, searches.items(), strict=True):
            better = np.fmax if metrics[method].higher_is_better else np.fmin
            best = better.accumulate(np.array(errors, dtype=float), axis=1).mean(axis=0)
            trials, look = np.arange(1, len(best) + 1), looks[method]._asdict()
            panels[0].plot(trials, best, drawstyle="steps-post", markevery=[-1], lw=width, **look)
        name = " or ".join(sorted({label(metric.name, dataset) for metric in metrics.values()}))
        panels[0].set(xlabel="trial", ylabel=f"validation {name}")
        panels[0].locator_params(axis="x", integer=True)
        _log_if_wide(panels[0])
        if shares:
            _importance(panels[1], shares, looks)
        figures.legend(figure, figures.handles(looks, searches))
        return figure

    caption = f"Tuning on {dataset.name}: the best validation score so far"
    caption += ", as a mean over splits." if max(map(len, searches.values())) > 1 else "."
    if shares:
        caption += (
            " Right: how much each setting sets the best quarter of trials apart (Optuna's "
            "PED-ANOVA), a rough guide in short searches."
        )
    else:
        caption += f" An importance of settings needs two settings and {FEWEST_TRIALS} trials."
    return [
        FigureBlock(f"tuning_{slug(dataset.name)}", caption, draw, dataset.name, sorted(searches))
    ]


def _importance(
    axes: "figures.Axes", shares: dict[str, dict[str, float]], looks: figures.Looks
) -> None:
    names = sorted({name for by_setting in shares.values() for name in by_setting})
    height = 0.8 / len(shares)
    for at, (method, by_setting) in enumerate(shares.items()):
        rows = np.array([names.index(name) for name in by_setting]) - 0.4 + height * (at + 0.5)
        axes.barh(rows, list(by_setting.values()), height, color=looks[method].color)
    figures.name_rows(axes, [label(name) for name in names])
    axes.set_xlabel("share of importance")


def learning_figure(arms: list[ArmResult], looks: figures.Looks) -> list[FigureBlock]:
    curves = {
        result.arm.method: first.history
        for result in arms
        if (first := result.splits.get(0)) and np.isfinite(first.history[:, 1]).any()
    }
    if not curves:
        return []
    dataset = arms[0].dataset
    validated = any(np.isfinite(history[:, 2]).any() for history in curves.values())

    def draw() -> "figures.Figure":
        figure, (axes,) = figures.panels(height=2.0)
        for method, history in curves.items():
            steps, training, validation = history.T
            axes.plot(steps, training, markevery=[-1], **looks[method]._asdict())
            axes.plot(steps, validation, ls="--", color=looks[method].color)
        loss = label("mse", dataset) if dataset.task == "regression" else "loss"
        axes.set(xlabel="step", ylabel=loss if validated else f"training {loss}")
        axes.locator_params(axis="x", nbins=5)
        _log_if_wide(axes)
        figures.legend(figure, figures.handles(looks, curves))
        return figure

    caption = f"Learning curves of the final fit on the first split of {dataset.name}."
    if validated:
        caption += " Solid lines are training rows, and dashed ones validation rows."
    return [
        FigureBlock(f"learning_{slug(dataset.name)}", caption, draw, dataset.name, sorted(curves))
    ]


def _pooled_bins(frame: pd.DataFrame) -> pd.DataFrame:
    """Pool `confidence`, `accuracy` and `rows` over the splits, by method and bin."""
    sums = frame[["confidence", "accuracy"]].mul(frame["rows"], axis=0).assign(rows=frame["rows"])
    sums = sums.groupby([frame["method"], frame["bin"]]).sum()
    return sums.div(sums["rows"], axis=0).assign(rows=sums["rows"])


def calibration_figure(dataset: Dataset, frame: pd.DataFrame, looks: figures.Looks) -> FigureBlock:
    bins, methods = _pooled_bins(frame), [name for name in looks if name in set(frame["method"])]

    def draw() -> "figures.Figure":
        figure, (axes,) = figures.panels(height=2.3)
        start = max(0.0, bins["confidence"].min() - 0.05)
        axes.plot([start, 1], [start, 1], color=figures.GREY, ls=":", lw=0.8)
        for method in methods:
            pooled, look = bins.loc[method], looks[method]
            axes.plot(pooled["confidence"], pooled["accuracy"], color=look.color, lw=0.6, alpha=0.6)
            sizes = 4 + 70 * pooled["rows"] / pooled["rows"].sum()
            axes.scatter(pooled["confidence"], pooled["accuracy"], sizes, lw=0, **look._asdict())
        axes.set(xlabel="confidence in the predicted class", ylabel="share predicted rightly")
        figures.legend(figure, figures.handles(looks, methods))
        return figure

    caption = (
        f"Calibration on {dataset.name}, over all splits' test rows. Below the diagonal a method "
        "is too sure. A point's area grows with its rows, and small points say little."
    )
    return FigureBlock(f"calibration_{slug(dataset.name)}", caption, draw, dataset.name, methods)


def coverage_figure(dataset: Dataset, frame: pd.DataFrame, looks: figures.Looks) -> FigureBlock:
    sums = frame.assign(inside=frame["coverage"] * frame["rows"]).groupby(["method", "level"])
    shares = sums["inside"].sum() / sums["rows"].sum()
    methods = [name for name in looks if name in set(frame["method"])]

    def draw() -> "figures.Figure":
        figure, (axes,) = figures.panels(height=2.3)
        axes.plot([0, 1], [0, 1], color=figures.GREY, ls=":", lw=0.8)
        for method in methods:
            axes.plot(shares[method].index, shares[method], **looks[method]._asdict())
        axes.set(xlabel="level of the central interval", ylabel="share of test rows inside it")
        figures.legend(figure, figures.handles(looks, methods))
        return figure

    caption = (
        f"Calibration on {dataset.name}, over all splits' test rows. Below the diagonal a method's "
        "intervals are too narrow, and above it they are too wide."
    )
    return FigureBlock(f"calibration_{slug(dataset.name)}", caption, draw, dataset.name, methods)


def _log_if_wide(axes: "figures.Axes") -> None:
    low, high = axes.dataLim.intervaly
    if 0 < 3 * low < high < np.inf:
        axes.set_yscale("log")
    axes.grid(axis="y")
