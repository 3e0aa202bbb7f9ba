"""Check a GPU against the CPU for every head and option, and time a nested study on both.

It needs only torch, NumPy, Numba and pydantic, so it runs from a checkout that is not installed:

    PYTHONPATH=src python benchmarks/gpu.py

The exit status is 1 if a check fails. `--device cpu` tries the script itself without a GPU.
"""

import os

os.environ.setdefault("NUMBA_CACHE_DIR", os.path.expanduser("~/.cache/nclbench"))  # noqa: PTH111
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

import argparse
import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from pipeline.data.features import NUMBER, Features
from pipeline.models.fitting import fit_many
from pipeline.models.heads import HEADS
from pipeline.models.problem import Problem
from pipeline.models.settings import Settings

TOLERANCE = 1e-3
FOLDS, ROWS, INPUTS = 3, 600, 10
KEPT = torch.tensor([0.3])  # A user's code may keep a tensor on the CPU.


def loss(outputs: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    return (0.5 * (outputs - target) ** 2 - KEPT * (outputs - outputs.mean(0)) ** 2).sum((0, 2))


def network(n_inputs: int, n_outputs: int) -> torch.nn.Module:
    nn = torch.nn
    layers = nn.Linear(n_inputs, 8), nn.LayerNorm(8), nn.Tanh(), nn.Dropout(0.1)
    return nn.Sequential(*layers, nn.Linear(8, n_outputs))


OPTIONS: list[dict[str, Any]] = [
    *({"output": name} for name in HEADS),
    *({"activation": name} for name in ("sigmoid", "relu", "leaky_relu", "elu", "maxout")),
    *({"optimizer": name} for name in ("sgd", "momentum", "nesterov")),
    *({"penalty": name} for name in ("pairwise", "rosen")),
    *({"n_layers": count} for count in (0, 2)),
    *({name: True} for name in ("bootstrap", "early_stopping")),
    {"dropout": 0.1, "engine": "torch"},  # The kernel draws other masks.
    *({name: 0.1} for name in ("input_noise", "lam_start", "gradient_tolerance")),
    {"optimizer": "lbfgs", "steps": 3},
    {"batch_size": 32},
    {"bins": 8},
    {"bins": 8, "levels": 5},
    {"n_starts": 2},
    {"boosting": True, "lam": 0},
    {"bootstrap": True, "repeat_rows": True, "lam": 0},
    {"output": "softmax", "class_weight": "balanced"},
    {"engine": "autograd"},
    {"architecture": "tabm", "n_layers": 2},
    {"loss": loss, "lam": 0},
    {"loss": loss, "lam": 0, "n_layers": 2, "bootstrap": True, "batch_size": 32},
    {"augment": lambda x, y: (x + KEPT, y)},
    {"network": network},
]


def friedman(n_rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(seed)
    x = random.random((n_rows, INPUTS))
    y = 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + x[:, 3:5] @ [10, 5]
    return x, y + random.normal(size=n_rows)


def with_category(x: np.ndarray, levels: int) -> Features:
    """Cut the last input into a category."""
    codes, owners = (x[:, -1:] * levels).astype(np.int32), [NUMBER] * (INPUTS - 1) + [0] * levels
    return Features(x[:, :-1], codes, np.array(owners), np.zeros(levels), np.ones(levels))


def weights_after(options: dict[str, Any], device: str) -> np.ndarray:
    (x, y), head = friedman(100, 0), HEADS[options.get("output", "linear")]
    n_classes = 3 if head.task == "classification" else 0
    options = {"steps": 20, "learning_rate": 0.01} | options
    rows = with_category(x, options.pop("levels")) if "levels" in options else x
    settings = Settings(**options, device=device)
    y = np.digitize(y, [12, 17]) if n_classes else y
    fits = fit_many(Problem(settings, rows, y, seed, n_classes) for seed in range(3))
    return np.concatenate([fit.ensemble.weights.ravel() for fit in fits])


def check(device: str) -> bool:
    """Print how far each option's weights differ from the CPU's, and return whether all agree."""
    print("| Options | Largest difference in a weight |\n|---|---|")
    gaps = []
    for options in OPTIONS:
        shown = {name: getattr(value, "__name__", value) for name, value in options.items()}
        try:
            gaps.append(
                np.abs(weights_after(options, device) - weights_after(options, "cpu")).max()
            )
            print(f"| {shown} | {gaps[-1]:.1e} |", flush=True)
        except Exception as error:  # One run should show every fault.
            gaps.append(np.inf)
            print(f"| {shown} | {type(error).__name__}: {error} |", flush=True)
    return all(gap < TOLERANCE for gap in gaps)


def study(device: str, splits: int, trials: int, block: int) -> tuple[float, float]:
    """Time a nested search, and return its seconds and the splits' mean best validation RMSE.

    As in a job, all splits hand over a block of trials at once. The size is fixed, so they stack.
    """
    tables, fold_of = [friedman(ROWS, split) for split in range(splits)], np.arange(ROWS) % FOLDS
    places = [(split, fold) for split in range(splits) for fold in range(FOLDS)]
    size = {"n_members": 4, "n_hidden": 32, "activation": "relu", "batch_size": 128, "steps": 1500}

    def problems(numbers: range) -> Iterator[Problem]:
        for number in numbers:
            lam, rate, decay = np.random.default_rng(number).uniform([0, -2.2, -6], [1, -1.2, -1])
            drawn = {"lam": lam, "learning_rate": 10**rate, "weight_decay": 10**decay}
            settings = Settings(**size, **drawn, device=device)
            for split, fold in places:
                yield Problem(settings, *(part[fold_of != fold] for part in tables[split]), fold)

    errors, started = [], time.perf_counter()
    for first in range(0, trials, block):
        for at, fit in enumerate(fit_many(problems(range(first, min(first + block, trials))))):
            split, fold = places[at % len(places)]
            x, y = (part[fold_of == fold] for part in tables[split])
            errors.append(np.mean((fit.ensemble.predict_members(x).mean(axis=0) - y) ** 2))
    by_trial = np.reshape(errors, (trials, splits, FOLDS)).mean(axis=2)
    return time.perf_counter() - started, np.sqrt(np.nanmin(by_trial, axis=0)).mean()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    for name, default in (("splits", 20), ("trials", 16), ("block", 8)):
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    if options.device != "cpu" and not torch.cuda.is_available():
        parser.error(f"torch {torch.__version__} sees no GPU")
    agreed, sizes = check(options.device), (options.splits, options.trials, options.block)
    print("\n| Device | Seconds | Speed over one core | Best validation RMSE |\n|---|---|---|---|")
    times = []
    for device in ("cpu", options.device):
        study(device, 1, 1, 1)
        seconds, error = study(device, *sizes)
        times.append(seconds)
        print(f"| {device} | {seconds:.1f} | {times[0] / seconds:.1f}× | {error:.3f} |", flush=True)
    return 0 if agreed else 1


if __name__ == "__main__":
    sys.exit(main())
