"""Fits a setting on folds of the training rows, and scores it on the rows that each left out."""

import math
from collections.abc import Iterator, Sequence, Sized
from typing import NamedTuple

import numpy as np

from pipeline.analysis.calibration import calibrated, fit_calibration
from pipeline.analysis.metrics import METRICS
from pipeline.data.table import Table
from pipeline.errors import FitError, InputError
from pipeline.methods.method import Method, Sample, Trained
from pipeline.record.schema import Arm, Calibration, Params


class Validation(NamedTuple):
    scores: tuple[float | None, ...]  # by fold; None where it diverged or the metric is undefined
    value: float | None  # their mean; None if a fit diverged
    calibration: Calibration | None
    work: int
    operations: int | None
    parts: Sequence[str]
    failure: str = ""  # of the first fit that had one


class Candidate(NamedTuple):
    arm: Arm
    params: Params  # all of its settings
    folds: Sequence[tuple[Sample, Table]]


def validate(method: Method, candidates: Sequence[Candidate], threads: int) -> Iterator[Validation]:
    """One result for each. All of their fits are handed to the method together."""
    requests = ((params, sample) for _, params, folds in candidates for sample, _ in folds)
    fits = method.train(requests, threads=threads)
    for position, (arm, _, folds) in enumerate(candidates):
        try:
            trained = [next(fits) for _ in folds]
        except FitError as error:  # It ended the whole batch, so each is tried alone.
            if not candidates[1:]:
                yield _failed(folds, [], error)
            for candidate in candidates[position:] if candidates[1:] else []:
                yield from validate(method, [candidate], threads)
            return
        try:
            with np.errstate(over="ignore", invalid="ignore"):  # A fit may be about to diverge.
                result = _judged(arm, trained, [rows for _, rows in folds])
        except FitError as error:
            result = _failed(folds, trained[0].parts, error)
        del trained
        yield result


def _failed(folds: Sized, parts: Sequence[str], error: FitError) -> Validation:
    return Validation((None,) * len(folds), None, None, 0, None, parts, str(error))


def _judged(arm: Arm, fits: list[Trained], folds: list[Table]) -> Validation:
    if arm.tuning.validation == "early_stopping" and arm.search:
        assert fits[0].stopping_rows is not None
        folds = [folds[0].take(fits[0].stopping_rows)]
    metric, parts = METRICS[arm.tuning.metric(folds[0].task)], list(fits[0].parts)
    predictions = [fit.predict(rows.x) for fit, rows in zip(fits, folds, strict=True)]
    calibration = None
    if arm.calibrates and not any(prediction.diverged[0] for prediction in predictions):
        variances = [fit.variance(rows.x) for fit, rows in zip(fits, folds, strict=True)]
        means = [prediction.values[0].mean(axis=0) for prediction in predictions]
        fitted = fit_calibration(
            *map(np.concatenate, (means, variances, [rows.y for rows in folds]))
        )
        if math.isfinite(fitted.scale + fitted.floor):
            calibration, parts = fitted, [*parts, "calibration"]
            pairs = zip(predictions, variances, strict=True)
            predictions = [calibrated(points, variance[None], fitted) for points, variance in pairs]
    scores = [
        metric.score(prediction, rows.y)
        if prediction.kind in metric.accepts and not prediction.diverged[0]
        else math.inf
        for prediction, rows in zip(predictions, folds, strict=True)
    ]
    if np.isnan(scores).all():
        raise InputError(
            f"{metric.name} is undefined on the validation rows, which hold one class. "
            "Choose another metric, or more validation rows"
        )
    value = float(np.nanmean(scores))
    return Validation(
        tuple(score if math.isfinite(score) else None for score in scores),
        value if math.isfinite(value) else None,
        calibration,
        sum(fit.work for fit in fits),
        sum(fit.operations or 0 for fit in fits) or None,
        parts,
    )
