"""A batch of ensembles stacked on a leading axis, and the protocol of an engine that trains it."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np

from pipeline.data.features import Features
from pipeline.models.penalties import PENALTIES
from pipeline.models.problem import Prepared, ScaledRows

Part = Literal["train", "validation"]

# These may differ between the ensembles of a batch.
FREE_SETTINGS = {"lam", "lam_start", "learning_rate", "weight_decay"}


def batch_key(item: Prepared, *, padded: bool) -> Hashable:
    """Return a key that is equal for fits that can share a batch.

    Unless `padded`, they must have equally many rows.
    """
    # The arguments of a user's code may be lists, which have no hash.
    settings = tuple(
        repr(value) if isinstance(value, tuple) else value
        for name, value in item.settings
        if name not in FREE_SETTINGS
    )
    rows = (len(item.train), len(item.validation or ()))
    size = item.settings.steps_per_epoch(len(item.train)) if padded else rows
    return (
        settings,
        item.architecture,
        item.start.output,
        item.start.bins.columns.tobytes(),
        Features.of(item.train.x).owners.tobytes(),
        size,
        len(item.train.weights),
        item.checkpoints,
    )


@dataclass(frozen=True)
class StackedRows:
    """The rows of a batch's fits. Each engine lays out the inputs in its own way."""

    x: Sequence[Features]
    y: np.ndarray  # (ensemble, row, target)
    weights: np.ndarray  # (ensemble, member or 1, row)

    def __len__(self) -> int:
        return self.y.shape[1]


class Batch:
    """Fits with one `batch_key`, stacked. Shorter ones are padded with rows of weight 0."""

    def __init__(self, items: Sequence[Prepared]) -> None:
        self.items = items
        self.settings = items[0].settings
        self.architecture, self.head = items[0].architecture, items[0].start.head
        self.bins = [item.start.bins for item in items]  # with equal `columns`
        self.start = np.stack([item.start.weights for item in items])
        self.n_rows = np.array([len(item.train) for item in items])
        self.rows: dict[Part, StackedRows] = {"train": _stack([item.train for item in items])}
        if self.settings.early_stopping:
            self.rows["validation"] = _stack([item.validation for item in items if item.validation])
        longest = len(self.rows["train"])
        self.batch_size = min(self.settings.batch_size or longest, longest)
        self.steps_per_epoch = self.settings.steps_per_epoch(longest)
        self.total_steps = self.settings.total_steps(longest)
        self.weight_decay = self.values("weight_decay").astype(np.float32)
        self.joint_scale = PENALTIES[self.settings.penalty].joint_scale(self.settings.n_members)

    def __len__(self) -> int:
        return len(self.items)

    def values(self, setting: str) -> np.ndarray:
        """Return one setting's value for each ensemble."""
        return np.array([getattr(item.settings, setting) for item in self.items])


def _stack(parts: Sequence[ScaledRows]) -> StackedRows:
    longest, first = max(map(len, parts)), parts[0]
    y = np.zeros((len(parts), longest, first.y.shape[1]), np.float32)
    weights = np.zeros((len(parts), len(first.weights), longest), np.float32)
    for index, part in enumerate(parts):
        y[index, : len(part)] = part.y
        weights[index, :, : len(part)] = part.weights
    return StackedRows([Features.of(part.x) for part in parts], y, weights)


@dataclass(frozen=True)
class Stretch:
    """A run of steps between two of the loop's checks. Its first step begins an epoch."""

    first_step: int
    rates: np.ndarray  # (ensemble, step), float32
    lams: np.ndarray  # (ensemble, step), float32
    order: np.ndarray | None  # (ensemble, epoch, row); None for full batches
    active: np.ndarray  # (ensemble,): an engine may skip the others


class Stepper(Protocol):
    """An engine's state for one batch: the weights and the optimiser."""

    def run(self, stretch: Stretch) -> None: ...

    def weights(self) -> np.ndarray:
        """Return a copy of the weights, `(ensemble, member, parameter)`."""

    def outputs(self, part: Part) -> np.ndarray:
        """Return the outputs `(ensemble, member, output, row)`, without dropout or noise."""

    def gradient_norms(self, lams: np.ndarray) -> np.ndarray:
        """Return the norm of each member's gradient on all rows, `(ensemble, member)`."""
