"""Fit a setting on folds of the training rows, and score it on the rows that each left out."""

import math
from collections.abc import Callable, Iterator, Sequence, Sized
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import numpy as np

from pipeline.analysis.calibration import calibrated, fit_calibration
from pipeline.analysis.metrics import METRICS
from pipeline.errors import FitError, InputError
from pipeline.experiment.splits import Fold
from pipeline.methods.method import Method, Trained
from pipeline.record.schema import Arm, Calibration, HeldOut, Params


class _UndefinedError(InputError):
    """The metric has no value on the validation rows."""


class Validation(NamedTuple):
    folds: tuple[float | None, ...]  # scores; None where it diverged or the metric is undefined
    value: float | None  # their mean; None if a fit diverged
    calibration: Calibration | None
    work: int
    operations: int | None
    parts: Sequence[str]
    failure: str = ""  # of the first fit that had one
    first_score: float | None = None
    pruned: bool = False
    held_out: HeldOut | None = None


class Candidate(NamedTuple):
    arm: Arm
    params: Params  # all of its settings
    folds: Sequence[Fold]
    prune: Callable[[float], bool] | None = None  # from its first fold's score


def validate(method: Method, candidates: Sequence[Candidate], threads: int) -> list[Validation]:
    """Score each candidate. All of their fits are handed to the method together."""
    try:
        return list(_together(method, candidates, threads))
    except FitError as error:  # It ended the whole batch, so each is tried alone.
        if not candidates[1:]:
            return [_failed(candidates[0].folds, [], error)]
        return [result for one in candidates for result in validate(method, [one], threads)]


def _together(
    method: Method, candidates: Sequence[Candidate], threads: int
) -> Iterator[Validation]:
    """Fit the first fold of the candidates that may be pruned, and then all that is left."""
    probed = [candidate for candidate in candidates if candidate.prune]
    probes = method.train(((one.params, one.folds[0].sample) for one in probed), threads=threads)
    begun: list[tuple[list[Trained], Validation | None]] = []
    for candidate in candidates:
        fits = [next(probes)] if candidate.prune else []
        begun.append((fits, _first_fold(candidate, fits[0]) if fits else None))
    requests = (
        (candidate.params, fold.sample)
        for candidate, (fits, first) in zip(candidates, begun, strict=True)
        for fold in candidate.folds[len(fits) :]
        if not (first and first.pruned)
    )
    rest = method.train(requests, threads=threads)
    for candidate, (fits, first) in zip(candidates, begun, strict=True):
        if first and first.pruned:
            yield first
        else:
            count = len(candidate.folds) - len(fits)
            result = score(candidate.arm, candidate.folds, [*fits, *islice(rest, count)])
            yield result._replace(first_score=first.first_score) if first else result


def _first_fold(candidate: Candidate, fit: Trained) -> Validation | None:
    """Score the first fold. Return None where it alone gives no score, so the trial goes on."""
    assert candidate.prune
    with suppress(_UndefinedError):
        result = score(candidate.arm, candidate.folds, [fit])
        if (first := result.value) is not None:
            unfinished = result._replace(value=None, calibration=None, held_out=None)
            return unfinished._replace(first_score=first, pruned=candidate.prune(first))
    return None


def score(arm: Arm, folds: Sequence[Fold], fits: list[Trained]) -> Validation:
    """Score fits on the first of these folds, one for each."""
    try:
        with np.errstate(over="ignore", invalid="ignore"):  # A fit may be about to diverge.
            return _judged(arm, fits, folds[: len(fits)])
    except FitError as error:
        return _failed(folds, fits[0].parts, error)


def _failed(folds: Sized, parts: Sequence[str], error: FitError) -> Validation:
    return Validation((None,) * len(folds), None, None, 0, None, parts, str(error))


def _judged(arm: Arm, fits: list[Trained], folds: Sequence[Fold]) -> Validation:
    judges, rows = [fold.judge for fold in folds], [fold.rows for fold in folds]
    if arm.tuning.validation == "early_stopping" and arm.search:
        assert fits[0].stopping_rows is not None
        judges, rows = [judges[0].take(fits[0].stopping_rows)], [fits[0].stopping_rows]
    metric, parts = METRICS[arm.tuning.metric(judges[0].task)], list(fits[0].parts)
    predictions = [fit.predict(judge.x) for fit, judge in zip(fits, judges, strict=True)]
    outputs = np.concatenate([prediction.ensemble[0] for prediction in predictions])
    calibration = own = None
    if arm.calibrates and not any(prediction.diverged[0] for prediction in predictions):
        variances = [fit.variance(judge.x) for fit, judge in zip(fits, judges, strict=True)]
        own, y = np.concatenate(variances), np.concatenate([judge.y for judge in judges])
        fitted = fit_calibration(outputs, own, y)
        if math.isfinite(fitted.scale + fitted.floor):
            calibration, parts = fitted, [*parts, "calibration"]
            pairs = zip(predictions, variances, strict=True)
            predictions = [calibrated(points, variance[None], fitted) for points, variance in pairs]
    scores = [
        metric.score(prediction, judge.y)
        if prediction.kind in metric.accepts and not prediction.diverged[0]
        else math.inf
        for prediction, judge in zip(predictions, judges, strict=True)
    ]
    if np.isnan(scores).all():
        raise _UndefinedError(
            f"{metric.name} is undefined on the validation rows, which hold one class. "
            "Choose another metric, or more validation rows"
        )
    value = float(np.nanmean(scores))
    held_out = HeldOut(
        rows=np.concatenate(rows).astype(np.int32),
        fold_sizes=np.array([len(fold) for fold in rows]),
        values=outputs,
        variances=own if own is not None and own.any() else None,
    )
    return Validation(
        tuple(one if math.isfinite(one) else None for one in scores),
        value if math.isfinite(value) else None,
        calibration,
        sum(fit.work for fit in fits),
        sum(fit.operations or 0 for fit in fits) or None,
        parts,
        held_out=held_out if math.isfinite(value) else None,
    )
