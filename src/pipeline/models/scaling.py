"""The scaling of inputs and targets, learnt from the training rows."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, Self

import numpy as np

from pipeline.data.features import NO_LEVEL, Features

_ROUNDING = 1e-13  # of a value: what a few hundred steps of float64 arithmetic may change
REACH = 0.9  # the quantile of the distances from the median that robust scaling takes as 1
LIMIT = 5.0  # that no robustly scaled value passes

Kind = bool | Literal["range", "robust"]


def varies(values: np.ndarray) -> np.ndarray:
    """Return whether each column of `(row, column)` varies by more than rounding error."""
    return np.ptp(values, axis=0) > _ROUNDING * np.abs(values).max(axis=0)


@dataclass(frozen=True)
class Scaling:
    """The map `(value − shift) / scale` for each column, which levels off towards `limit`."""

    shift: np.ndarray
    scale: np.ndarray
    limit: float = math.inf

    @classmethod
    def fit(cls, values: np.ndarray, weights: np.ndarray, kind: Kind, *, low: float = 0.0) -> Self:
        """Learn the scaling of values `(row, column)`. "range" maps them onto [low, 1]."""
        least, span = values.min(axis=0), np.ptp(values, axis=0)
        if not kind:
            return cls(np.zeros_like(least), np.ones_like(least))
        if kind == "range":
            scale = span / (1 - low)
            shift = least - low * scale
        elif kind == "robust":
            shift, scale = np.reshape([_robust(one, weights) for one in values.T], (-1, 2)).T
        else:
            shift = np.average(values, axis=0, weights=weights)
            scale = np.sqrt(np.average((values - shift) ** 2, axis=0, weights=weights))
        # A constant column's deviation is rounding error, so it is told by its span.
        return cls(
            shift, np.where(varies(values), scale, 1.0), LIMIT if kind == "robust" else math.inf
        )

    @classmethod
    def fit_features(cls, x: Features, weights: np.ndarray, kind: Kind) -> Self:
        """Learn what `fit` would from the full matrix, without writing out its indicators."""
        numbers, (shift, scale) = cls.fit(x.numbers, weights, kind), np.empty((2, x.shape[1]))
        shift[x.is_number], scale[x.is_number] = numbers.shift, numbers.scale
        shift[~x.is_number], scale[~x.is_number] = _indicators(x, weights, kind)
        return cls(shift, scale, numbers.limit)

    def apply_to_features(self, x: Features) -> Features:
        numbers, indicators = (
            Scaling(self.shift[chosen], self.scale[chosen], self.limit).apply
            for chosen in (x.is_number, ~x.is_number)
        )
        return replace(x, numbers=numbers(x.numbers), off=indicators(x.off), on=indicators(x.on))

    def apply(self, values: np.ndarray) -> np.ndarray:
        scaled = (values - self.shift) / self.scale
        if self.limit == math.inf:
            return scaled
        return scaled / np.hypot(1, scaled / self.limit)  # as in RealMLP (Holzmüller et al. 2024)


def _indicators(x: Features, weights: np.ndarray, kind: Kind) -> tuple[np.ndarray, np.ndarray]:
    """Return the shift and scale of unscaled indicators, from the share of rows that each marks."""
    rows, categories = np.nonzero(x.codes != NO_LEVEL)
    codes, count = x.codes[rows, categories], len(x.on)
    always = np.bincount(codes, minlength=count) == len(x)
    shares = np.where(always, 1.0, np.bincount(codes, weights[rows], count) / weights.sum())
    if not kind:
        return np.zeros(count), np.ones(count)
    if kind == "range":
        return always.astype(float), np.ones(count)
    if kind == "robust":
        return shares, np.ones(count)
    variances = shares * (1 - shares)
    return shares, np.sqrt(np.where(variances > 0, variances, 1.0))


def _robust(column: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """Find a centre and a scale that no few rows can move.

    Rows at the median are left out of the scale. A column of mostly zeros is then scaled by its
    other values, and an indicator keeps its size however rare it is.
    """
    quantile = partial(np.quantile, method="inverted_cdf")
    median = quantile(column, 0.5, weights=weights)
    distances = np.abs(column - median)
    if not (apart := distances > _ROUNDING * abs(median)).any():
        return median, 1.0
    scale = quantile(distances[apart], REACH, weights=weights[apart])
    return np.average(column.clip(median - scale, median + scale), weights=weights), scale
