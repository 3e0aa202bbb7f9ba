"""Calibrates one fit's variance on its own training rows, by refits that leave some of them out."""

import math

import numpy as np

from pipeline.analysis.calibration import fit_calibration
from pipeline.models.fitting import fit_many
from pipeline.models.problem import Problem, fold_masks, without_rows
from pipeline.record.schema import Calibration

FOLDS = 5
ENOUGH_ROWS = 500  # Only as many of the folds are fitted as it takes to hold out this many.


def calibrate(problem: Problem) -> Calibration:
    """It is NaN if a refit diverges. Sample weights act on the refits, and each row counts once."""
    masks = fold_masks(problem, FOLDS, "calibrating a variance")
    masks = masks[: math.ceil(FOLDS * ENOUGH_ROWS / len(problem.y))]
    columns = []
    for fit, held in zip(
        fit_many(without_rows(problem, held) for held in masks), masks, strict=True
    ):
        if fit.diverged:
            return Calibration(scale=math.nan, floor=math.nan)
        x, ensemble = problem.x[held], fit.ensemble
        means = ensemble.predict_averaged(x).mean(axis=0)
        columns.append((means, ensemble.predict_variance(x), problem.y[held]))
    return fit_calibration(*np.concatenate(columns, axis=1))
