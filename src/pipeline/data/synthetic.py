"""Regression tasks whose true function is known, so that bias and noise can be told apart."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pipeline.data.table import Column, Floats, Table
from pipeline.errors import InputError


@dataclass(frozen=True, kw_only=True)
class SyntheticTask:
    """Inputs from U(0, 1), and Gaussian noise of variance `noise` added to `function`."""

    function: Callable[[Floats], Floats]  # (row, input) -> (row,)
    n_inputs: int
    noise: float
    n_train: int
    n_test: int
    description: str
    credit: str = ""
    unit: str = ""

    def draw(self, n_rows: int, rng: np.random.Generator, *, noise: float | None = None) -> Table:
        """New rows. The same generator state gives the same inputs at every noise variance."""
        variance = self.noise if noise is None else noise
        if not variance >= 0:
            raise InputError(f"noise is a variance, so it must be 0 or more, not {variance}")
        x = rng.random((n_rows, self.n_inputs))
        truth = self.function(x)
        y = truth + np.sqrt(variance) * rng.standard_normal(n_rows)
        columns = tuple(Column(f"x{index + 1}", "number") for index in range(self.n_inputs))
        return Table(x, y, columns, "y", truth=truth)


def _friedman(x: Floats) -> Floats:
    x1, x2, x3, x4, x5 = x[:, :5].T
    return 10 * np.sin(np.pi * x1 * x2) + 20 * (x3 - 0.5) ** 2 + 10 * x4 + 5 * x5


SYNTHETIC: dict[str, SyntheticTask] = {
    "friedman": SyntheticTask(
        function=_friedman,
        n_inputs=10,
        noise=1.0,
        n_train=200,
        n_test=1000,
        description="10 sin(π x1 x2) + 20 (x3 − ½)² + 10 x4 + 5 x5, with five more inputs that "
        "play no part.",
        credit="Friedman (1991)",
    ),
    "jacobs": SyntheticTask(
        function=lambda x: _friedman(x) / 13 - 1,
        n_inputs=5,
        noise=0.1,
        n_train=500,
        n_test=1024,
        description="Friedman's function divided by 13, minus 1, on its five inputs alone. "
        "Usually run with noise variance 0, 0.1 or 0.2.",
        credit="Jacobs (1997); Liu and Yao (1999)",
    ),
    "sine": SyntheticTask(
        function=lambda x: np.sin(2 * np.pi * x[:, 0]),
        n_inputs=1,
        noise=0.09,
        n_train=100,
        n_test=1000,
        description="One period of a sine wave, for pictures of bias and variance.",
    ),
}
