"""Choose the newest table's portfolio of first trials, and test each of its other choices.

    python benchmarks/defaults.py portfolio   # about 45 CPU minutes
    python benchmarks/defaults.py ablations   # about 30

All of it is cross-validation on the training rows of design_tables.py. A stopped run goes on.
"""

import argparse
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from design_tables import DEFAULTS, DesignTable, design_tables
from scipy.special import softmax
from threadpoolctl import threadpool_limits

from pipeline.experiment.blending import greedy_weights
from pipeline.record.schema import Params
from pipeline.seeds import generator

TASKS = ("regression", "classification")
POOL = 120  # random settings for each task
# Wider members and ReLU are drawn more often, since they win more often.
CHOICES = {
    "n_members": [4],
    "n_hidden": [16, 32, 32, 64, 64],
    "n_layers": [1, 2, 2],
    "activation": ["relu", "relu", "relu", "tanh"],
    "bins": [0, 0, 8, 24],
}


def random_setting(task: str, number: int) -> Params:
    rng = generator("pool", task, number)
    space = DEFAULTS.space | (DEFAULTS.for_classes if task == "classification" else {})
    setting = {name: choices[rng.integers(len(choices))] for name, choices in CHOICES.items()}
    for name in ("learning_rate", "weight_decay", "steps"):
        value = np.exp(rng.uniform(*np.log([space[name]["low"], space[name]["high"]])))
        setting[name] = float(f"{value:.1e}")
    return setting


def validate_all(table: DesignTable, settings: Sequence[Params]) -> tuple[np.ndarray, np.ndarray]:
    """Return each setting's predictions `(setting, row)`, or logits, and its seconds."""
    with threadpool_limits(1):
        values, seconds = zip(*map(table.validate, settings), strict=True)
    return np.array(values), np.array(seconds)


def errors(table: DesignTable, values: np.ndarray) -> np.ndarray:
    """Return the log of the best setting's RMSE or log loss, and that of the blend's."""
    y, classes = table.split.train.y, table.task == "classification"
    terms = softmax(values, axis=-1)[:, np.arange(len(y)), y] if classes else values - y
    terms = np.vstack([terms, greedy_weights(values, y, classes) @ terms])
    losses = -np.log(terms).mean(axis=1) if classes else np.sqrt((terms**2).mean(axis=1))
    return np.log([losses[:-1].min(), losses[-1]])


def choose_portfolio(tables: Sequence[DesignTable], pool: Sequence[np.ndarray]) -> list[int]:
    """Add, one at a time, the setting that most helps the best trial and the blend (as TabRepo).

    A table's errors count in units of the gap between its median setting and its best, so that
    tables with little noise do not decide everything.
    """
    gaps = []
    for table, values in zip(tables, pool, strict=True):
        alone = [errors(table, one[None])[0] for one in values]
        gaps.append(np.median(alone) - min(alone))

    def loss(picks: list[int]) -> float:
        triples = zip(tables, pool, gaps, strict=True)
        return sum(errors(table, values[picks]).sum() / gap for table, values, gap in triples)

    chosen: list[int] = []
    while len(chosen) < DEFAULTS.startup:
        chosen = min(([*chosen, one] for one in range(POOL) if one not in chosen), key=loss)
    return chosen
