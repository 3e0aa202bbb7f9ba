"""The options that an estimator works out from its data, where they are left at "auto".

benchmarks/defaults.py tests these values against their neighbours, and docs/python.md states them.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import log_softmax

from pipeline.api.inputs import merge_copies
from pipeline.models.fitting import fit_many
from pipeline.models.problem import Problem, fold_masks, without_rows
from pipeline.models.settings import DEFAULTS

OPTIONS = ("bins", "standardize", "batch_size", "weight_decay", "epochs")

BINS, MOST_BINNED_INPUTS = {"regression": 12, "classification": 6}, 100
BATCH, FEWEST_BATCHED_ROWS = 128, 257
STEPS_A_ROW, FEWEST_STEPS, MOST_STEPS = 0.25, 250, 20_000
# The weight decay at 1,000 rows, and the power of the rows by which it falls.
DECAY = {"regression": (0.001, 1.0), "classification": (0.01, 0.7)}
FEWEST_DECAYED_ROWS = 50  # Fewer count as this many.
# Of that decay, for cross-validation to choose among. The largest leaves little but a constant.
FACTORS = {"regression": (1, 0.1, 10, 100), "classification": (1, 0.1, 10)}
FOLDS, VALIDATION_ROWS = 3, 1000  # Only as many folds are fitted as it takes to hold out this many.
FEWEST_VALIDATED_ROWS = 10


def chosen_options(options: Mapping[str, Any]) -> set[str]:
    """Name the options whose "auto" goes by the data.

    The values here were chosen for built-in hidden layers and outputs under Adam. Any other model
    gets the plain defaults of the settings.
    """
    usual = options["optimizer"] == "adam" and options["output"] in ("auto", "linear", "softmax")
    return (
        _automatic(options) if usual and options["n_layers"] and not options["network"] else set()
    )


def settled(options: dict[str, Any], task: str, n_rows: int, n_inputs: int) -> dict[str, Any]:
    """Replace each "auto" among these options."""
    plain, left = {name: DEFAULTS[name] for name in _automatic(options)}, chosen_options(options)
    decay, power = DECAY[task]
    chosen = {
        "bins": BINS[task] if n_inputs <= MOST_BINNED_INPUTS else 0,
        "standardize": "robust",
        "batch_size": BATCH if n_rows >= FEWEST_BATCHED_ROWS else None,
        "weight_decay": decay * (1000 / max(n_rows, FEWEST_DECAYED_ROWS)) ** power,
    }
    if {"batch_size", "epochs"} <= left and options["steps"] is None:
        plain["steps"] = min(max(round(STEPS_A_ROW * n_rows), FEWEST_STEPS), MOST_STEPS)
    return options | plain | {name: chosen[name] for name in left & chosen.keys()}


def with_best_decay(problem: Problem) -> Problem:
    """Scale the weight decay by the factor that does best on rows that its fits leave out.

    How much noise a table has cannot be told from its size. Equal rows stay in one fold. A user's
    loss keeps the decay as it is, since it may aim at something else, such as a quantile.
    """
    if problem.settings.loss:
        return problem
    rows = merge_copies(problem) if problem.origin is None else problem  # Merging forgets groups.
    if rows.origin is None:
        copies = np.unique(np.column_stack([rows.x, rows.y]), axis=0, return_inverse=True)[1]
        rows = replace(rows, origin=copies)
    if len(np.unique(np.asarray(rows.origin))) < FEWEST_VALIDATED_ROWS:
        return problem
    masks = fold_masks(rows, FOLDS, "choosing a weight decay")
    masks = masks[: math.ceil(FOLDS * VALIDATION_ROWS / len(rows.y))]
    weights = np.ones(len(rows.y)) if rows.row_weights is None else rows.row_weights
    if rows.settings.class_weight:
        weights = weights / np.bincount(rows.y, weights)[rows.y]
    factors = FACTORS["classification" if rows.n_classes else "regression"]
    decays = (factor * problem.settings.weight_decay for factor in factors)
    candidates = [problem.settings.model_copy(update={"weight_decay": one}) for one in decays]
    trials = [(at, held) for at in range(len(candidates)) for held in masks]
    fits = fit_many(
        without_rows(replace(rows, settings=candidates[at]), held) for at, held in trials
    )
    totals = np.zeros(len(candidates))
    for (at, held), fit in zip(trials, fits, strict=True):
        if fit.diverged:
            totals[at] = np.inf
            continue
        outputs, y = fit.ensemble.predict_averaged(rows.x[held]).mean(axis=0), rows.y[held]
        if rows.n_classes:
            totals[at] -= weights[held] @ log_softmax(outputs, axis=-1)[np.arange(len(y)), y]
        else:
            totals[at] += weights[held] @ (outputs - y) ** 2
    return replace(problem, settings=candidates[totals.argmin()])


def _automatic(options: Mapping[str, Any]) -> set[str]:
    return {name for name in OPTIONS if isinstance(options[name], str) and options[name] == "auto"}
