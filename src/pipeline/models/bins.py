"""A piecewise-linear encoding of numeric inputs (Gorishniy, Rubachev and Babenko 2022).

An input is cut at its quantiles. Each bin adds a ramp, which is 0 below the bin, rises to 1 across
it and stays there. The ramps follow the inputs, and are centred but not rescaled.
"""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np

from pipeline.data.features import Features, Matrix


@dataclass(frozen=True, eq=False)
class Bins:
    """The ramps that encode the numeric inputs.

    Every array is `(ramp,)`, and one input's ramps lie together in rising order. Edges and inputs
    are rounded to float32, as in training. Otherwise a very narrow bin would put a row on one side
    in training and on the other in prediction.
    """

    columns: np.ndarray  # the input that each ramp reads
    lows: np.ndarray  # in scaled units
    highs: np.ndarray
    centres: np.ndarray  # each ramp's mean over the training rows

    @classmethod
    def fit(cls, x: np.ndarray, weights: np.ndarray, count: int, *, cap_ties: bool = False) -> Self:
        """Cut scaled x `(row, input)` at its quantiles. A two-valued input gets no ramp.

        With `cap_ties`, no one value counts for more than a bin, so that the other values of a
        column of mostly zeros get bins too.
        """
        x = x.astype(np.float32, order="F")
        inner = ((x > x.min(axis=0)) & (x < x.max(axis=0))).any(axis=0)
        columns = np.flatnonzero(inner)
        levels = np.linspace(0, 1, count + 1)
        quantiles = (
            [_capped_quantiles(x[:, column], levels, weights) for column in columns]
            if cap_ties
            else np.quantile(np.sort(x.T[columns]), levels, axis=1).T  # Sorted is faster.
        )
        edges = np.array(quantiles, np.float32).reshape(-1, count + 1)  # (input, edge)
        wide = edges[:, 1:] > edges[:, :-1]
        lows, highs = edges[:, :-1][wide], edges[:, 1:][wide]
        bins = cls(np.repeat(columns, wide.sum(axis=1)), lows, highs, np.zeros_like(lows))
        return replace(bins, centres=bins._means(x, weights / weights.sum()))

    def __len__(self) -> int:
        return len(self.columns)

    @property
    def starts(self) -> np.ndarray:
        """The index of the first ramp of each binned input, and then the number of ramps."""
        return np.append(np.unique(self.columns, return_index=True)[1], len(self))

    def among_numbers(self, x: Features) -> np.ndarray:
        """Return the column of `x.numbers` that each ramp reads."""
        return np.searchsorted(np.flatnonzero(x.is_number), self.columns)

    def expand(self, x: Matrix) -> Matrix:
        """Append the ramps to scaled x `(row, input)`, giving `(row, input + ramp)`."""
        if not len(self):
            return x
        x = Features.of(x)
        values = x.numbers.astype(np.float32)[:, self.among_numbers(x)]
        rises = (values - self.lows) / (self.highs - self.lows)
        return x.with_numbers(rises.clip(0, 1) - self.centres).simplest

    def _locate(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Find the ramp that float32 x lies on and its value, both `(row, binned input)`."""
        starts = self.starts
        ramps = np.empty((len(x), len(starts) - 1), dtype=np.intp)
        for at, (first, end) in enumerate(pairwise(starts)):
            values = x[:, self.columns[first]]
            ramps[:, at] = first + np.searchsorted(self.lows[first + 1 : end], values)
        lows, inputs = self.lows[ramps], x[:, self.columns[starts[:-1]]]
        return ramps, ((inputs - lows) / (self.highs[ramps] - lows)).clip(0, 1)

    def _means(self, x: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """Return each ramp's weighted mean. A ramp is 1 in all higher bins, so none is expanded."""
        ramps, fractions = self._locate(x)
        weights = np.broadcast_to(shares[:, None], ramps.shape)
        within, rising = (
            np.bincount(ramps.ravel(), values.ravel(), len(self))
            for values in (weights, weights * fractions)
        )
        # The shares of each input add up to 1.
        inputs_so_far = np.searchsorted(self.starts, np.arange(len(self)), side="right")
        return (inputs_so_far - within.cumsum() + rising).astype(np.float32)


def _capped_quantiles(column: np.ndarray, levels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    values, which = np.unique(column, return_inverse=True)
    capped = np.minimum(np.bincount(which, weights), weights.sum() / (len(levels) - 1))
    return np.quantile(values, levels, weights=capped, method="inverted_cdf")


NO_BINS = Bins(np.zeros(0, dtype=np.intp), *np.zeros((3, 0), dtype=np.float32))
