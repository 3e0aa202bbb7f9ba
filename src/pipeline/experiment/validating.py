"""Fits a setting on folds of the training rows, and scores it on the rows that each left out."""

import math
from collections.abc import Callable, Iterator, Sequence, Sized
from contextlib import suppress
from itertools import islice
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
    first_score: float | None = None
    pruned: bool = False


class Candidate(NamedTuple):
    arm: Arm
    params: Params  # all of its settings
    folds: Sequence[tuple[Sample, Table]]
    prune: Callable[[float], bool] | None = None  # from its first fold's score


def validate(method: Method, candidates: Sequence[Candidate], threads: int) -> list[Validation]:
    """One result for each. All of their fits are handed to the method together."""
    try:
        return list(_together(method, candidates, threads))
    except FitError as error:  # It ended the whole batch, so each is tried alone.
        if not candidates[1:]:
            return [_failed(candidates[0].folds, [], error)]
        return [result for one in candidates for result in validate(method, [one], threads)]


def _together(
    method: Method, candidates: Sequence[Candidate], threads: int
) -> Iterator[Validation]:
    """Those that may be pruned get their first fold first."""
    probed = [candidate for candidate in candidates if candidate.prune]
    probes = method.train(((one.params, one.folds[0][0]) for one in probed), threads=threads)
    begun: list[tuple[list[Trained], Validation | None]] = []
    for candidate in candidates:
        fits = [next(probes)] if candidate.prune else []
        begun.append((fits, _first_fold(candidate, fits[0]) if fits else None))
    requests = (
        (candidate.params, sample)
        for candidate, (fits, first) in zip(candidates, begun, strict=True)
        for sample, _ in candidate.folds[len(fits) :]
        if not (first and first.pruned)
    )
    rest = method.train(requests, threads=threads)
    for candidate, (fits, first) in zip(candidates, begun, strict=True):
        if first and first.pruned:
            yield first
        else:
            count = len(candidate.folds) - len(fits)
            result = _scored(candidate, [*fits, *islice(rest, count)])
            yield result._replace(first_score=first.first_score) if first else result


def _first_fold(candidate: Candidate, fit: Trained) -> Validation | None:
    """None where that fold alone gives no score, so that the trial goes on."""
    assert candidate.prune
    with suppress(InputError):
        result = _scored(candidate, [fit])
        if (score := result.value) is not None:
            pruned = candidate.prune(score)
            return result._replace(value=None, calibration=None, first_score=score, pruned=pruned)
    return None


def _scored(candidate: Candidate, fits: list[Trained]) -> Validation:
    try:
        with np.errstate(over="ignore", invalid="ignore"):  # A fit may be about to diverge.
            return _judged(candidate.arm, fits, [rows for _, rows in candidate.folds[: len(fits)]])
    except FitError as error:
        return _failed(candidate.folds, fits[0].parts, error)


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
