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
