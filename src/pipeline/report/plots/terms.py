"""An error as the sum of its terms, in bars that reach left of zero for a negative share."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pipeline.display import style
from pipeline.display.blocks import FigureBlock
from pipeline.display.words import squared
from pipeline.record.files import slug
from pipeline.record.schema import Dataset
from pipeline.results.shares import squared_shares

# Paul Tol's light colours, which no method has.
_COLOURS = {
    "noise": "#DDDDDD",
    "bias": "#77AADD",
    "variance": "#EEDD88",
    "covariance": "#EE8866",
    "diversity": "#44BB99",
}
_LOSSES = {"squared": "MSE", "cross_entropy": "cross-entropy", "zero_one": "vote error rate"}


def _diversity_shares(frame: pd.DataFrame) -> pd.DataFrame:
    """Give each method's mean shares of one loss on one dataset. Diversity is negative."""
    frame = frame[frame["value"].notna()]
    terms = frame.assign(term=frame["term"].str.removesuffix("_effect"))
    wide = terms.pivot(index=["method", "split"], columns="term", values="value")
    wide = wide.reindex(columns=["noise", "bias", "variance", "diversity", "expected_loss"])
    shares = wide.fillna(0).groupby("method").mean().rename(columns={"expected_loss": "total"})
    return shares.assign(diversity=-shares["diversity"])


def decomposition_figure(
    dataset: Dataset, frame: pd.DataFrame, looks: style.Looks
) -> list[FigureBlock]:
    shares = squared_shares(frame).fillna(0).groupby(frame["method"]).mean()
    if shares.empty:
        return []
    names = {
        "noise": "noise",
        "bias": "bias² + noise" if dataset.noise is None else "bias²",
        "variance": "variance / M",
        "covariance": "(1 − 1/M) covariance",
    }
    caption = (
        f"Bias, variance and covariance on {dataset.name}, as means over splits "
        f"({', '.join(sorted(set(frame['scheme'])))} resampling)."
    )
    if (shares < 0).any(axis=None):
        caption += " A bar left of zero lowers the error."
    draw = partial(_bars, shares, names, looks, squared("contribution to MSE", dataset))
    stem = f"decomposition_{slug(dataset.name)}"
    return [FigureBlock(stem, caption, draw, dataset.name, tuple(shares.index))]


def diversity_figure(
    dataset: Dataset, loss: str, frame: pd.DataFrame, looks: style.Looks
) -> FigureBlock:
    shares = _diversity_shares(frame)
    effect = " effect" if loss == "zero_one" else ""
    bias = "bias" if loss != "squared" else "bias² + noise" if dataset.noise is None else "bias²"
    names = {
        "noise": "noise",
        "bias": f"members' {bias}",
        "variance": f"members' variance{effect}",
        "diversity": f"− diversity{effect}",
    }
    axis = f"contribution to {_LOSSES[loss]}" + (" (nats)" if loss == "cross_entropy" else "")
    caption = (
        f"Bias, variance and diversity of the {_LOSSES[loss]} on {dataset.name}, as means over "
        "splits. Diversity is what combining the members takes off their mean loss."
    )
    draw = partial(
        _bars, shares, names, looks, squared(axis, dataset) if loss == "squared" else axis
    )
    stem = f"diversity_{loss}_{slug(dataset.name)}"
    return FigureBlock(stem, caption, draw, dataset.name, tuple(shares.index))


def _bars(
    shares: pd.DataFrame, names: dict[str, str], looks: style.Looks, axis: str
) -> "style.Figure":
    shares = shares.loc[[method for method in looks if method in shares.index]]
    methods, rows = [looks[method].label for method in shares.index], np.arange(len(shares))
    figure, (axes,) = style.panels(height=0.6 + (0.04 + style.row_height(methods)) * len(rows))
    right, left = np.zeros(len(rows)), np.zeros(len(rows))
    handles: dict[str, Any] = {}
    for term, name in names.items():
        values = shares[term].to_numpy(float)
        if values.any():
            start = np.where(values < 0, left, right)
            handles[name] = axes.barh(rows, values, 0.65, left=start, color=_COLOURS[term])
            right, left = right + values.clip(min=0), left + values.clip(max=0)
    (handles["their sum"],) = axes.plot(shares["total"], rows, "d", color="black", ms=4)
    axes.axvline(0, color="black", lw=0.6)
    axes.use_sticky_edges = False
    style.name_rows(axes, methods)
    axes.set_xlabel(axis)
    axes.locator_params(axis="x", nbins=5)
    style.legend(figure, handles)
    return figure
