"""Test scores of one ensemble."""

import numpy as np
from numpy.typing import ArrayLike

from pipeline.analysis.checks import (
    Floats,
    Integers,
    as_codes,
    as_finite,
    as_floats,
    as_logits,
    as_targets,
)
from pipeline.analysis.voting import plurality
from pipeline.errors import InputError

N_BINS = 10


def scores(outputs: ArrayLike, y: ArrayLike) -> dict[str, float]:
    """Score one ensemble, whose output is the mean of its members' outputs.

    Regression, `outputs` (member, row):

        mse  = mean (f̄ − y)²
        rmse = √mse

    Classification, logits (member, row, class) and integer codes `y`, with q̄ the softmax of the
    mean logits. Ties go to the lowest class code.

        error_rate        = share of rows where the largest mean logit is not y's
        vote_error_rate   = share of rows where the members' plurality vote is not y
        log_loss          = −mean ln q̄[y]
        brier             = mean Σ_c (q̄[c] − [c = y])², from 0 to 2 for any number of classes
        calibration_error = Σ_bins share of rows · |accuracy − confidence|; see `reliability`

    The log loss comes from the log-softmax and is never clipped. It stays finite on saturated
    logits: a row that is wrong by a margin of 2e4 costs 2e4.
    """
    values = as_floats(outputs, "outputs")
    if values.ndim == 2:
        return _regression_scores(values, y)
    if values.ndim == 3:
        return _classification_scores(values, y)
    raise InputError(
        "outputs: expected shape (member, row) or (member, row, class), "
        f"received shape {values.shape}"
    )


def reliability(outputs: ArrayLike, y: ArrayLike) -> tuple[Floats, Floats, Integers]:
    """Return the mean confidence, the accuracy and the number of rows in each of 10 bins.

    `outputs` are logits (member, row, class). Confidence is the ensemble's probability for the
    class it predicts. The bins are (0, 0.1], …, (0.9, 1]; an empty one has NaN, NaN and 0.
    """
    from scipy.special import softmax

    logits = as_logits(outputs, "outputs", ("member", "row"))
    codes = as_codes(y, *logits.shape[1:])
    ensemble = logits.mean(axis=0)
    confidence = softmax(ensemble, axis=-1).max(axis=-1)
    correct = ensemble.argmax(axis=-1) == codes

    bins = np.searchsorted(np.arange(1, N_BINS) / N_BINS, confidence)
    count = np.bincount(bins, minlength=N_BINS)
    divisor = np.where(count > 0, count, np.nan)
    return (
        np.bincount(bins, weights=confidence, minlength=N_BINS) / divisor,
        np.bincount(bins, weights=correct, minlength=N_BINS) / divisor,
        count,
    )


def _regression_scores(outputs: Floats, y: ArrayLike) -> dict[str, float]:
    outputs = as_finite(outputs, "outputs", ("member", "row"))
    residuals = outputs - as_targets(y, outputs.shape[1])
    mse = np.mean(residuals.mean(axis=0) ** 2)
    return {"rmse": float(np.sqrt(mse)), "mse": float(mse)}


def _classification_scores(outputs: Floats, y: ArrayLike) -> dict[str, float]:
    from scipy.special import log_softmax

    logits = as_logits(outputs, "outputs", ("member", "row"))
    _, n_rows, n_classes = logits.shape
    codes = as_codes(y, n_rows, n_classes)
    ensemble = logits.mean(axis=0)
    log_probabilities = log_softmax(ensemble, axis=-1)
    one_hot = codes[:, None] == np.arange(n_classes)
    confidence, accuracy, count = reliability(logits, codes)
    return {
        "error_rate": float(np.mean(ensemble.argmax(axis=-1) != codes)),
        "vote_error_rate": float(np.mean(plurality(logits.argmax(axis=-1), n_classes) != codes)),
        "log_loss": float(np.abs(log_probabilities[one_hot]).mean()),
        "brier": float(((np.exp(log_probabilities) - one_hot) ** 2).sum(axis=-1).mean()),
        "calibration_error": float(np.nansum(count * np.abs(accuracy - confidence)) / n_rows),
    }
