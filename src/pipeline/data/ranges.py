"""The values that a model's inputs may take before its prediction cannot be trusted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from pipeline.data.table import Floats, Table

REACH = 2  # times as far from a column's mean as its farthest training value on that side


@dataclass(frozen=True)
class Ranges:
    """What the training rows cover. Each field has one entry a column."""

    low: list[float]
    high: list[float]
    gaps: list[bool]  # whether a missing value or an unseen category is to be expected
    absent: list[list[int]]  # the codes of levels that the column lists and no training row has

    @classmethod
    def fit(cls, table: Table) -> Self:
        ranges = cls([], [], [], [])
        for column, values in zip(table.columns, table.x.T, strict=True):
            present = values[~np.isnan(values)]
            gaps, absent = len(present) < len(values), []
            if column.kind == "category":
                counts = np.bincount(present.astype(int), minlength=len(column.levels))
                # Where some level came only once, new rows will bring others.
                gaps, absent = gaps or 1 in counts, np.flatnonzero(counts == 0).tolist()
                low, high = 0.0, float(len(counts))
            else:
                low, high = _limits(present) if len(present) else (0.0, 0.0)
            ranges.low.append(low)
            ranges.high.append(high)
            ranges.gaps.append(gaps)
            ranges.absent.append(absent)
        return ranges

    def far(self, x: Floats) -> np.ndarray:
        """Tell which cells `(row, column)` lie beyond the limits."""
        return (x < self.low) | (x > self.high)

    def unknown(self, x: Floats) -> np.ndarray:
        """Tell which cells `(row, column)` are gaps or new levels, where none is expected."""
        cells = np.isnan(x)
        for at, codes in enumerate(self.absent):
            cells[:, at] |= np.isin(x[:, at], codes)
        return cells & np.logical_not(self.gaps)

    def flagged(self, x: Floats) -> np.ndarray:
        """Tell which rows `(row,)` have a cell of either kind."""
        return (self.far(x) | self.unknown(x)).any(axis=1)

    def with_levels(self, kept: Mapping[int, Sequence[int]]) -> Self:
        """Keep only the levels with these codes. One that is dropped will be read as a gap."""
        high, gaps, absent = list(self.high), list(self.gaps), list(self.absent)
        for at, codes in kept.items():
            lacked, n_levels = set(absent[at]), high[at]
            gaps[at] |= len(lacked.union(codes)) < n_levels
            absent[at] = [new for new, code in enumerate(codes) if code in lacked]
            high[at] = float(len(codes))
        return replace(self, high=high, gaps=gaps, absent=absent)

    def to_json(self) -> dict[str, Any]:
        return dict(vars(self))


def _limits(values: Floats) -> tuple[float, float]:
    """Find a column's limits, rounded outwards so that they give away no row's exact value."""
    mean, ends = values.mean(), np.array([values.min(), values.max()])
    # A constant column allows for rounding alone.
    if not (span := np.ptp(ends) or 1e-4 * abs(mean)):
        return 0.0, 0.0
    step = 10 ** np.floor(np.log10(span) - 1)
    low, high = (mean + REACH * (ends - mean)) / step
    return float((np.ceil(low) - 1) * step), float((np.floor(high) + 1) * step)
