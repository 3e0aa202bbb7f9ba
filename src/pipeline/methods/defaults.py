"""The default search spaces, by the number that an experiment's `defaults` names.

A released one never changes, since folders keep theirs. docs/experiments.md says how they were set.
"""

from pipeline.methods.method import Space
from pipeline.record.schema import Dataset, Params

NEWEST = 2

FIRST_SPACE: Space = {
    "lam": {"low": 0.0, "high": 1.0},
    "n_members": {"low": 2, "high": 16},
    "n_hidden": {"low": 2, "high": 16},
    "learning_rate": {"low": 3e-3, "high": 0.1, "log": True},
    "weight_decay": {"low": 1e-6, "high": 0.1, "log": True},
    "epochs": 1000,
}
# Where a search of `defaults: 2` starts, as far as its space allows.
_GOOD: Params = {
    **{"lam": 0.5, "gamma": 0.25, "n_members": 4, "n_hidden": 32},
    **{"activation": "relu", "learning_rate": 0.02},
}
FIRST_TRIALS: dict[str, tuple[Params, ...]] = {
    "regression": (
        _GOOD | {"bins": 0, "weight_decay": 1e-3},
        _GOOD | {"bins": 24, "weight_decay": 1e-4},
    ),
    "classification": (
        _GOOD | {"bins": 0, "weight_decay": 1e-2},
        _GOOD | {"bins": 24, "weight_decay": 3e-2},
    ),
}
BATCH_SIZE, BINS = 128, 24
LEAST_STEPS, MOST_STEPS, STEPS_A_ROW = 1500, 30_000, 1.5
MOST_BINNED_INPUTS = 100


def improvements(number: int, dataset: Dataset, n_rows: int) -> list[Space]:
    """What these defaults lay over the first space. Each part gives way whole, or not at all."""
    if number == 1:
        return []
    steps = min(max(round(STEPS_A_ROW * n_rows / 500) * 500, LEAST_STEPS), MOST_STEPS)
    return [
        {"batch_size": BATCH_SIZE if n_rows > 2 * BATCH_SIZE else None, "steps": steps},
        {"activation": ["relu", "tanh"]},
        {"n_members": {"low": 3, "high": 8}, "n_hidden": {"low": 8, "high": 64, "log": True}},
        {"learning_rate": {"low": 7e-3, "high": 0.07, "log": True}},
        {"weight_decay": {"low": 1e-4 if dataset.n_classes else 1e-6, "high": 0.1, "log": True}},
        {"bins": [0, BINS] if dataset.n_features <= MOST_BINNED_INPUTS else 0},
    ]
