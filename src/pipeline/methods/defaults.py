"""The default search spaces: one table of values for each number that `defaults` may name.

A released table never changes, since folders keep theirs. docs/search.md says how they were set.
"""

import math
from dataclasses import dataclass, field
from typing import Any

from pipeline.methods.spaces import Space
from pipeline.record.schema import Dataset, Encoding, Params


@dataclass(frozen=True, kw_only=True)
class Defaults:
    space: Space
    for_classes: Space = field(default_factory=dict)  # laid over `space`
    fewest_batched_rows: int = 0  # Fewer rows train as one batch.
    most_binned_inputs: float = math.inf
    # The usual length at the default batch size: steps for each row, the least and the most. It
    # replaces `epochs`, and `steps` in the space and in the first trials are multiples of it.
    usual_steps: tuple[float, int, int] | None = None
    first_trials: dict[str, tuple[Params, ...]] = field(default_factory=dict)  # by task
    startup: int = 5  # the trials that come before the sampler's, unless the file says
    startup_share: float = math.inf  # the most of the trials that those may be
    search: int  # the procedure that proposes trials: see experiment/search.py
    scale_target: bool  # whether an estimator gets a standardised target
    encoding: Encoding = field(default_factory=Encoding)

    def space_for(self, dataset: Dataset, n_rows: int, *, searched: bool = True) -> Space:
        """Look up the values for a dataset with this many training rows.

        Without a search, training has the usual length.
        """
        space = self.space | (self.for_classes if dataset.n_classes else {})
        if n_rows < self.fewest_batched_rows:
            space["batch_size"] = None
        if dataset.n_features > self.most_binned_inputs:
            space["bins"] = 0
        if searched and (steps := space.get("steps")):
            space["steps"] = steps | {
                end: self.steps(steps[end], n_rows) for end in ("low", "high")
            }
        elif self.usual_steps:
            space["steps"] = self.steps(1, n_rows)
        return space

    def first_trials_for(self, task: str, n_rows: int) -> list[Params]:
        return [
            one | {"steps": self.steps(one["steps"], n_rows)} if "steps" in one else one
            for one in self.first_trials.get(task, ())
        ]

    def steps(self, multiple: float, n_rows: int) -> int:
        """Count the steps in a multiple of the usual length."""
        assert self.usual_steps
        a_row, least, most = self.usual_steps
        return round(multiple * min(max(round(a_row * n_rows / 500) * 500, least), most))


def _portfolio(n_members: int, *rows: tuple[Any, ...]) -> tuple[Params, ...]:
    """Name the columns of a portfolio that benchmarks/defaults.py printed."""
    names = "n_hidden", "n_layers", "activation", "bins", "learning_rate", "weight_decay", "steps"
    return tuple(
        {"lam": 0.5, "gamma": 0.25, "n_members": n_members} | dict(zip(names, row, strict=True))
        for row in rows
    )


_GOOD: Params = {
    **{"lam": 0.5, "gamma": 0.25, "n_members": 4, "n_hidden": 32},
    **{"activation": "relu", "learning_rate": 0.02},
}
TABLES = {
    1: Defaults(
        space={
            "lam": {"low": 0.0, "high": 1.0},
            "n_members": {"low": 2, "high": 16},
            "n_hidden": {"low": 2, "high": 16},
            "learning_rate": {"low": 3e-3, "high": 0.1, "log": True},
            "weight_decay": {"low": 1e-6, "high": 0.1, "log": True},
            "epochs": 1000,
        },
        search=1,
        scale_target=False,
    ),
    2: Defaults(
        space={
            "lam": {"low": 0.0, "high": 1.0},
            "n_members": {"low": 3, "high": 8},
            "n_hidden": {"low": 8, "high": 64, "log": True},
            "activation": ["relu", "tanh"],
            "bins": [0, 24],
            "learning_rate": {"low": 7e-3, "high": 0.07, "log": True},
            "weight_decay": {"low": 1e-6, "high": 0.1, "log": True},
            "batch_size": 128,
            "epochs": 1000,
        },
        for_classes={"weight_decay": {"low": 1e-4, "high": 0.1, "log": True}},
        fewest_batched_rows=257,
        most_binned_inputs=100,
        usual_steps=(1.5, 1500, 30_000),
        first_trials={
            "regression": (
                _GOOD | {"bins": 0, "weight_decay": 1e-3},
                _GOOD | {"bins": 24, "weight_decay": 1e-4},
            ),
            "classification": (
                _GOOD | {"bins": 0, "weight_decay": 1e-2},
                _GOOD | {"bins": 24, "weight_decay": 3e-2},
            ),
        },
        startup_share=0.5,
        search=2,
        scale_target=True,
    ),
    3: Defaults(
        space={
            "lam": {"low": 0.0, "high": 1.0},
            "n_members": {"low": 4, "high": 8},
            "n_hidden": {"low": 16, "high": 64, "log": True},
            "n_layers": [1, 2],
            "activation": ["relu", "tanh"],
            "bins": [0, 8, 24],
            "standardize": "robust",
            "learning_rate": {"low": 3e-3, "high": 0.04, "log": True},
            # At 0.999 and a high rate, one large gradient can switch off a layer of ReLU units:
            # on yacht 5 of 240 Gaussian members ended no better than a constant, and at 0.95 none.
            "beta2": 0.95,
            "weight_decay": {"low": 1e-5, "high": 0.1, "log": True},
            "batch_size": 128,
            "steps": {"low": 0.06, "high": 2, "log": True},
            "epochs": 1000,
        },
        for_classes={
            "weight_decay": {"low": 1e-4, "high": 0.1, "log": True},
            "steps": {"low": 0.03, "high": 1, "log": True},
        },
        fewest_batched_rows=257,
        most_binned_inputs=100,
        usual_steps=(1.5, 1500, 30_000),
        first_trials={
            "regression": _portfolio(
                8,
                (32, 2, "relu", 0, 0.035, 0.0002, 0.085),
                (64, 2, "relu", 24, 0.03, 0.0021, 0.062),
                (32, 2, "tanh", 0, 0.014, 0.00077, 1.9),
                (64, 1, "relu", 24, 0.012, 2.3e-5, 0.53),
                (64, 2, "tanh", 24, 0.0091, 0.013, 0.65),
                (32, 2, "relu", 0, 0.024, 1e-5, 0.24),
                (64, 2, "relu", 0, 0.0048, 5.6e-5, 0.082),
                (16, 2, "tanh", 8, 0.0044, 1.8e-5, 0.53),
                (32, 1, "relu", 0, 0.033, 6.5e-5, 0.62),
                (64, 2, "relu", 24, 0.0034, 1.1e-5, 0.28),
                (32, 1, "relu", 8, 0.036, 0.068, 0.093),
                (32, 2, "relu", 0, 0.012, 0.0018, 0.43),
            ),
            "classification": _portfolio(
                4,
                (32, 1, "relu", 8, 0.01, 0.017, 0.22),
                (64, 2, "relu", 8, 0.036, 0.0028, 0.049),
                (32, 1, "relu", 0, 0.0091, 0.0023, 0.57),
                (64, 2, "tanh", 24, 0.024, 0.022, 0.56),
                (64, 2, "relu", 0, 0.04, 0.00011, 0.8),
                (32, 1, "tanh", 0, 0.019, 0.016, 0.82),
                (32, 2, "tanh", 8, 0.029, 0.00021, 0.06),
                (16, 1, "relu", 0, 0.019, 0.00026, 0.6),
                (64, 1, "relu", 24, 0.0059, 0.0095, 0.041),
                (64, 2, "relu", 24, 0.011, 0.012, 0.46),
                (32, 2, "tanh", 8, 0.0035, 0.012, 0.29),
                (64, 2, "relu", 0, 0.0051, 0.00044, 0.16),
            ),
        },
        startup=12,
        startup_share=0.5,
        search=2,
        scale_target=True,
        encoding=Encoding(mark_gaps=True, fewest_rows=5),
    ),
}
NEWEST = max(TABLES)
