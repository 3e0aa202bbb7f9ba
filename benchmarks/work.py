"""The work that is timed: ensembles on Friedman's task, at a constant learning rate."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pipeline.data.columns import Encoder
from pipeline.data.features import Matrix
from pipeline.data.sources.synthetic import SYNTHETIC
from pipeline.models.problem import Problem
from pipeline.models.settings import Settings

N_INPUTS = SYNTHETIC["friedman"].n_inputs
TEST_ROWS = 1000
LEARNING_RATE = 0.01
WEIGHT_DECAY = 1e-3


@dataclass(frozen=True, kw_only=True)
class Case:
    """One ensemble to time, with its training and test rows."""

    n_members: int
    n_hidden: int
    n_rows: int
    epochs: int
    batch: int | None = None  # rows a step, or all of them
    activation: str = "tanh"
    n_layers: int = 1
    bins: int = 0
    dropout: float = 0.0
    lam: float = 0.0
    architecture: str = "mlp"
    n_inputs: int = N_INPUTS  # Those beyond Friedman's are noise.
    levels: int = 0  # if each input is cut into a category

    def __str__(self) -> str:
        parts = [f"{self.n_members} × {self.n_hidden} {self.activation}"]
        if self.n_layers > 1:
            parts.append(f"{self.n_layers} layers")
        if self.bins:
            parts.append(f"{self.bins} bins")
        if self.dropout:
            parts.append(f"dropout {self.dropout}")
        if self.lam:
            parts.append(f"λ = {self.lam}")
        if self.architecture != "mlp":
            parts.append(self.architecture)
        kind = f"categories of {self.levels} levels" if self.levels else "numbers"
        parts.append(f"{self.n_inputs} {kind}")
        updates = f"Adam on {self.batch_size} of {self.n_rows} rows"
        return ", ".join([*parts, f"{self.epochs} epochs of {updates}"])

    @property
    def batch_size(self) -> int:
        return self.batch or self.n_rows

    @property
    def visits(self) -> int:
        """How often, in training one ensemble, a row passes through a hidden unit."""
        return self.n_members * self.n_hidden * self.n_rows * self.epochs

    @cached_property
    def _table(self) -> tuple[np.ndarray, np.ndarray, float]:
        random, count = np.random.default_rng(0), self.n_rows + TEST_ROWS
        table = SYNTHETIC["friedman"].draw(count, random)
        x = np.column_stack([table.x, random.random((count, self.n_inputs - N_INPUTS))])
        values = np.column_stack([x, table.y])
        mean, scale = values[: self.n_rows].mean(axis=0), values[: self.n_rows].std(axis=0)
        values = ((values - mean) / scale).astype(np.float32)
        if self.levels:
            values[:, :-1] = np.floor(x * self.levels)
        return values[:, :-1].copy(), values[:, -1].copy(), scale[-1]

    @property
    def train(self) -> tuple[np.ndarray, np.ndarray]:
        """Standardised float32 inputs, or the codes of categories, and the target."""
        return self._table[0][: self.n_rows], self._table[1][: self.n_rows]

    @property
    def test_inputs(self) -> np.ndarray:
        return self._table[0][self.n_rows :]

    def test_rmse(self, predictions: np.ndarray) -> float:
        """Return the test RMSE in the target's units, averaged over `(ensemble, row)`."""
        _, target, scale = self._table
        return np.sqrt(np.mean((predictions - target[self.n_rows :]) ** 2, axis=1)).mean() * scale

    def encoded(self, x: np.ndarray) -> Matrix:
        """Encode rows as an experiment does."""
        if not self.levels:
            return x
        levels = (tuple(range(self.levels)),) * self.n_inputs
        return Encoder((0.0,) * self.n_inputs, levels).features(x)

    def problem(self, seed: int, **options: Any) -> Problem:
        if "network" not in options:
            names = ("n_hidden", "n_layers", "activation", "architecture", "dropout")
            options |= {name: getattr(self, name) for name in names}
        settings = Settings(
            n_members=self.n_members,
            lam=self.lam,
            bins=self.bins,
            batch_size=self.batch,
            learning_rate=LEARNING_RATE,
            schedule="constant",
            weight_decay=WEIGHT_DECAY,
            epochs=self.epochs,
            **options,
        )
        x, y = self.train
        return Problem(settings, self.encoded(x), y, seed)


NARROW = Case(n_members=6, n_hidden=6, n_rows=256, epochs=500)
WIDE = Case(n_members=8, n_hidden=64, n_rows=1024, epochs=200)
PLAIN = Case(n_members=4, n_hidden=32, n_rows=1024, epochs=100, batch=128, activation="relu")
BINNED = replace(PLAIN, bins=24)
COUPLED = replace(PLAIN, lam=0.5)
DROPOUT = replace(PLAIN, dropout=0.1)
NUMBERS = replace(PLAIN, n_inputs=20)
CATEGORIES = replace(NUMBERS, levels=25)
TWO_LAYERS = replace(PLAIN, n_layers=2)
TABM = replace(TWO_LAYERS, n_members=8, n_hidden=64, architecture="tabm")
