"""The predictions that training hands to analysis."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pipeline.record.schema import Outcome, PredictionKind


@dataclass(frozen=True, eq=False)
class Prediction:
    """Several fits' outputs on the same rows. An ensemble's output is its members' weighted mean.

    "points" are `(repeat, member, row)` in the target's units, and "logits" are
    `(repeat, member, row, class)`. "gaussians" are points with the ensemble's calibrated variance.
    A fit that diverged is NaN throughout.
    """

    kind: PredictionKind
    values: np.ndarray
    variances: np.ndarray | None = None  # (repeat, row), of "gaussians"
    weights: np.ndarray | None = None  # (repeat, member), with a sum of 1; None if they are equal

    @classmethod
    def final(cls, outcome: Outcome) -> Self:
        """Return the predictions of a stored result's final fits."""
        kind = outcome.metadata.prediction
        return cls(kind, outcome.final, outcome.final_variances, outcome.final_weights)

    @classmethod
    def stack(cls, predictions: Iterable[Self]) -> Self:
        """Join points or logits. Where the number of members varies, each is one predictor."""
        parts = list(predictions)
        finite = [part for part in parts if not part.diverged.any()]
        count, *others = {part.values.shape[1] for part in finite or parts}
        if others:
            return cls(parts[0].kind, np.concatenate([part.ensemble[:, None] for part in parts]))
        for at, part in enumerate(parts):
            if part.values.shape[1] != count:  # A failed fit does not know its number of members.
                shape = len(part), count, *part.values.shape[2:]
                parts[at] = cls(part.kind, np.full(shape, np.nan))
        stacked = cls(parts[0].kind, np.concatenate([part.values for part in parts]))
        if all(part.weights is None for part in parts):
            return stacked
        return replace(stacked, weights=np.concatenate([part.member_weights for part in parts]))

    @classmethod
    def lost(cls, n_rows: int, n_classes: int) -> Self:
        """Return an all-NaN prediction for a failed fit."""
        if n_classes:
            return cls("logits", np.full((1, 1, n_rows, n_classes), np.nan))
        return cls("points", np.full((1, 1, n_rows), np.nan))

    def __len__(self) -> int:
        return len(self.values)

    def __iter__(self) -> Iterator[Self]:
        """Yield one repeat at a time."""
        return (self.take([repeat]) for repeat in range(len(self)))

    def take(self, repeats: list[int] | np.ndarray) -> Self:
        variances = None if self.variances is None else self.variances[repeats]
        weights = None if self.weights is None else self.weights[repeats]
        return replace(self, values=self.values[repeats], variances=variances, weights=weights)

    @property
    def member_weights(self) -> np.ndarray:
        """The weights `(repeat, member)`, equal ones included."""
        shape = self.values.shape[:2]
        return np.full(shape, 1 / shape[1]) if self.weights is None else self.weights

    @property
    def ensemble(self) -> np.ndarray:
        """The ensembles' outputs, `(repeat, row)` or `(repeat, row, class)`."""
        if self.weights is None:
            return self.values.mean(axis=1)
        return np.einsum("rm,rm...->r...", self.weights, self.values)

    @property
    def unweighted(self) -> np.ndarray:
        """Values whose plain mean over members is the ensemble. Weighted members become one."""
        return self.values if self.weights is None else self.ensemble[:, None]

    @property
    def diverged(self) -> np.ndarray:
        """Whether each repeat diverged."""
        return ~np.isfinite(self.values).all(axis=tuple(range(1, self.values.ndim)))

    def all_or_nothing(self) -> Self:
        """Make one fit's prediction NaN throughout, unless it is all finite."""
        return replace(self, values=self.values * np.nan) if self.diverged[0] else self

    def finite(self) -> Self:
        """Drop the fits that diverged."""
        return self.take(~self.diverged)
