"""A matrix of features that stores one code for each category, in place of its indicators."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

NUMBER = NO_LEVEL = -1


@dataclass(frozen=True, eq=False)
class Features:
    """A matrix `(row, feature)` of numbers and indicators. `np.asarray` writes it out in full."""

    numbers: np.ndarray  # (row, feature that is no indicator)
    codes: np.ndarray  # (row, category): the indicator that is on, by its place among indicators
    owners: np.ndarray  # (feature,): an indicator's category, or NUMBER
    off: np.ndarray  # (indicator,): its value in the other rows, which is 0 before scaling
    on: np.ndarray
    # What has been worked out from these rows, for the next fit on them. A copy starts without it.
    learnt: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(cls, x: "Matrix") -> "Features":
        """Return x as it is, or an array as features that are all numbers."""
        if isinstance(x, Features):
            return x
        x = np.asarray(x)
        none = np.zeros(0, x.dtype)
        return cls(x, np.zeros((len(x), 0), np.int32), np.full(x.shape[1], NUMBER), none, none)

    @property
    def simplest(self) -> "Matrix":
        """The same matrix, as a plain array if it has no indicators."""
        return self if len(self.on) else self.numbers

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self.owners)

    @property
    def n_stored(self) -> int:
        return self.numbers.size + self.codes.size

    @property
    def is_number(self) -> np.ndarray:
        return np.asarray(self.owners == NUMBER)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return replace(self, numbers=self.numbers[rows], codes=self.codes[rows])

    def astype(self, dtype: Any) -> Self:
        numbers, off, on = (np.asarray(part, dtype) for part in (self.numbers, self.off, self.on))
        return replace(self, numbers=numbers, off=off, on=on)

    def with_numbers(self, more: np.ndarray) -> Self:
        """Append features `(row, number)`."""
        owners = np.append(self.owners, np.full(more.shape[1], NUMBER))
        return replace(self, numbers=np.concatenate([self.numbers, more], axis=1), owners=owners)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if not len(self.on):
            return np.array(self.numbers, dtype, copy=copy)
        matrix = np.empty(self.shape, dtype or self.numbers.dtype)
        indicators = np.flatnonzero(~self.is_number)
        matrix[:, self.is_number], matrix[:, indicators] = self.numbers, self.off
        rows, categories = np.nonzero(self.codes != NO_LEVEL)
        codes = self.codes[rows, categories]
        matrix[rows, indicators[codes]] = self.on[codes]
        return matrix

    def departures(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Describe the indicators by their usual values, and how each row departs from those.

        Returns the usual values `(indicator,)`, then indicators and amounts, both `(row, place)`.
        A place with nothing to say has the amount 0. Centring brings an indicator's commoner value
        nearer to 0, so that one counts as usual, and a category's main level takes no place.
        """
        usually_on = np.abs(self.on) < np.abs(self.off)
        rises, main = self.on - self.off, np.flatnonzero(usually_on).astype(np.int32)
        own = np.append(rises * ~usually_on, rises.dtype.type(0))[self.codes]
        lacking = self.codes[:, self.owners[~self.is_number][main]] != main
        return (
            np.where(usually_on, self.on, self.off),
            np.hstack([np.maximum(self.codes, 0), np.broadcast_to(main, lacking.shape)]),
            np.hstack([own, lacking * -rises[main]]),
        )


Matrix = np.ndarray | Features


def weighted_sums(weights: np.ndarray, x: Matrix) -> np.ndarray:
    """Multiply weights `(..., feature)` by the transpose of x, which gives `(..., row)`."""
    x = Features.of(x)
    if not len(x.on):
        return np.asarray(weights @ x.numbers.T)
    from scipy.sparse import csr_array

    flat, (usual, indicators, amounts) = weights.reshape(-1, x.shape[1]), x.departures()
    looked_up, kept = flat.T[~x.is_number], amounts != 0
    starts = np.append(0, kept.sum(axis=1).cumsum())
    sparse = csr_array((amounts[kept], indicators[kept], starts), (len(x), len(usual)))
    sums = flat[:, x.is_number] @ x.numbers.T + (sparse @ looked_up + usual @ looked_up).T
    return np.asarray(sums.reshape(*weights.shape[:-1], len(x)))
