"""The scores of one fit. To add a metric, write its function and list it in METRICS."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist
from typing import Final

import numpy as np
from numpy.typing import ArrayLike

from pipeline.analysis.checks import Floats, Integers, as_codes, as_finite, as_logits, as_targets
from pipeline.analysis.prediction import Prediction
from pipeline.analysis.voting import plurality
from pipeline.record.schema import PredictionKind

N_BINS = 10
LEVEL = 0.9  # of the interval that `coverage` and `interval_width` describe, and of a prediction's


@dataclass(frozen=True)
class Metric:
    name: str
    label: str
    task: str
    accepts: tuple[PredictionKind, ...]
    score: Callable[[Prediction, ArrayLike], float]  # of a prediction with one repeat
    unit: str = ""  # "target", "target²", or the name of a unit
    higher_is_better: bool = False
    ranks: bool = True  # False where neither direction is better, so that it can name no winner
    bounds: tuple[float, float] = (0.0, np.inf)  # of the scores that are possible
    needs_probabilities: bool = False  # whether a classifier's bare labels would do it injustice

    @property
    def needs_more_than_points(self) -> bool:
        return "points" not in self.accepts

    @property
    def has_zero(self) -> bool:
        """Whether there is a perfect score. A log-likelihood has none, and moves with the units."""
        return bool(np.isfinite(self.bounds[self.higher_is_better]))

    def shortfall(self, score: float) -> float:
        """Return an error of which ratios can be taken, such as the RMSE, 1 − AUC or exp(NLL)."""
        if self.has_zero:
            return abs(score - self.bounds[self.higher_is_better])
        with np.errstate(over="ignore"):
            return float(np.exp(self.as_error(score)))

    def tolerance(self, score: float, margin: float) -> float:
        """Return the change in a score that raises its shortfall by the share `margin`."""
        return margin * self.shortfall(score) if self.has_zero else float(np.log1p(margin))

    def possible(self, low: float, high: float, score: float) -> tuple[float, float]:
        """Cut an interval of differences from `score` to those that lead to a possible score."""
        low, high = np.clip([low, high], *np.subtract(self.bounds, score))
        return float(low), float(high)

    def as_error(self, score: float) -> float:
        """Put a score on a scale where lower is better."""
        return -score if self.higher_is_better else score


def scores(fit: Prediction, y: ArrayLike) -> dict[str, float]:
    """Score a prediction with one repeat by every metric that accepts it."""
    suited = (metric for metric in METRICS.values() if fit.kind in metric.accepts)
    return {metric.name: metric.score(fit, y) for metric in suited}


def metrics_of(task: str) -> list[Metric]:
    """List a task's metrics. The first names the winner, unless the experiment chooses another."""
    return [metric for metric in METRICS.values() if metric.task == task]


def constant_scores(kind: PredictionKind, y: np.ndarray, n_classes: int) -> dict[str, float]:
    """Score a guess that ignores the inputs: y's class shares, or its mean or median."""
    if kind == "logits":
        logits = np.log(np.bincount(y, minlength=n_classes) + 1e-9)
        return scores(Prediction(kind, np.tile(logits, (1, 1, len(y), 1))), y)
    variances = np.full((1, len(y)), y.var() or 1.0)
    centres = (np.full((1, 1, len(y)), centre) for centre in (y.mean(), np.median(y)))
    by_mean, by_median = (scores(Prediction(kind, values, variances), y) for values in centres)
    return {name: min(score, by_median[name]) for name, score in by_mean.items()}


def half_width(level: float) -> float:
    """Return the half-width of a Gaussian's central interval, in standard deviations."""
    return NormalDist().inv_cdf((1 + level) / 2)


def reliability(fit: Prediction, y: ArrayLike) -> tuple[Floats, Floats, Integers]:
    """Return the mean confidence, the accuracy and the number of rows in each of 10 bins.

    Confidence is the ensemble's probability for the class it predicts. The bins are (0, 0.1], …,
    (0.9, 1]; an empty one has NaN, NaN and 0.
    """
    from scipy.special import softmax

    logits, codes = _logits(fit, y)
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


def _residuals(fit: Prediction, y: ArrayLike) -> Floats:
    """Return the ensemble's output less the target, `(row,)`."""
    (members,) = fit.unweighted
    members = as_finite(members, "outputs", ("member", "row"))
    return (members - as_targets(y, members.shape[1])).mean(axis=0)


def _logits(fit: Prediction, y: ArrayLike) -> tuple[Floats, Integers]:
    """Return the members' logits `(member, row, class)`, and the class codes."""
    (members,) = fit.unweighted
    logits = as_logits(members, "outputs", ("member", "row"))
    return logits, as_codes(y, *logits.shape[1:])


def _log_probabilities(fit: Prediction, y: ArrayLike) -> tuple[Floats, np.ndarray]:
    """Return the log-softmax of the mean logits and the one-hot targets, both `(row, class)`."""
    from scipy.special import log_softmax

    logits, codes = _logits(fit, y)
    return log_softmax(logits.mean(axis=0), axis=-1), codes[:, None] == np.arange(logits.shape[-1])


def mse(fit: Prediction, y: ArrayLike) -> float:
    return float(np.mean(_residuals(fit, y) ** 2))


def rmse(fit: Prediction, y: ArrayLike) -> float:
    return float(np.sqrt(mse(fit, y)))


def mae(fit: Prediction, y: ArrayLike) -> float:
    return float(np.mean(np.abs(_residuals(fit, y))))


def _standardised(fit: Prediction, y: ArrayLike) -> tuple[Floats, Floats]:
    """Return each row's error in predicted standard deviations, and those deviations."""
    assert fit.variances is not None
    (sds,) = np.sqrt(fit.variances)
    return _residuals(fit, y) / sds, sds


def nll(fit: Prediction, y: ArrayLike) -> float:
    """The negative log density of y, in the target's own units."""
    z, sds = _standardised(fit, y)
    return float(np.mean(np.log(sds) + z**2 / 2) + np.log(2 * np.pi) / 2)


def crps(fit: Prediction, y: ArrayLike) -> float:
    from scipy.special import erf

    z, sds = _standardised(fit, y)
    density = np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
    return float(np.mean(sds * (z * erf(z / np.sqrt(2)) + 2 * density - 1 / np.sqrt(np.pi))))


def coverage(fit: Prediction, y: ArrayLike, level: float = LEVEL) -> float:
    return float(np.mean(np.abs(_standardised(fit, y)[0]) <= half_width(level)))


def interval_width(fit: Prediction, y: ArrayLike) -> float:
    return float(2 * half_width(LEVEL) * _standardised(fit, y)[1].mean())


def error_rate(fit: Prediction, y: ArrayLike) -> float:
    """The share of rows where the largest mean logit is not y's. Ties go to the lowest code."""
    logits, codes = _logits(fit, y)
    return float(np.mean(logits.mean(axis=0).argmax(axis=-1) != codes))


def balanced_error_rate(fit: Prediction, y: ArrayLike) -> float:
    """The mean of the error rates of the classes that y holds."""
    logits, codes = _logits(fit, y)
    wrong = logits.mean(axis=0).argmax(axis=-1) != codes
    return float(np.mean([wrong[codes == code].mean() for code in np.unique(codes)]))


def auc(fit: Prediction, y: ArrayLike) -> float:
    """The mean area under the ROC curve of each class that y holds against the rest.

    It is NaN where y holds one class. Rows are ranked by log odds, which do not round to a tie.
    """
    from scipy.special import logsumexp

    logits, codes = _logits(fit, y)
    ensemble, present, areas = logits.mean(axis=0), np.unique(codes), []
    for code in present if len(present) > 1 else ():
        odds = ensemble[:, code] - logsumexp(np.delete(ensemble, code, axis=1), axis=1)
        others, own = np.sort(odds[codes != code]), odds[codes == code]
        beaten = others.searchsorted(own, "left") + others.searchsorted(own, "right")
        areas.append(beaten.mean() / 2 / len(others))
    return float(np.mean(areas)) if areas else np.nan


def vote_error_rate(fit: Prediction, y: ArrayLike) -> float:
    """The share of rows where the members' plurality vote, by their weights, is not y."""
    logits, codes = _logits(fit, y)
    weights = None
    if fit.weights is not None:
        (logits,), (weights,) = fit.values, fit.weights
    return float(np.mean(plurality(logits.argmax(axis=-1), logits.shape[-1], weights) != codes))


def log_loss(fit: Prediction, y: ArrayLike) -> float:
    """The mean negative log probability of y's class. It is never clipped, and stays finite."""
    log_probabilities, one_hot = _log_probabilities(fit, y)
    return float(np.abs(log_probabilities[one_hot]).mean())


def brier(fit: Prediction, y: ArrayLike) -> float:
    """Squared errors of the probabilities, summed over classes, so it runs from 0 to 2."""
    log_probabilities, one_hot = _log_probabilities(fit, y)
    return float(((np.exp(log_probabilities) - one_hot) ** 2).sum(axis=-1).mean())


def calibration_error(fit: Prediction, y: ArrayLike) -> float:
    """The mean gap between accuracy and confidence in the bins of `reliability`."""
    confidence, accuracy, count = reliability(fit, y)
    return float(np.nansum(count * np.abs(accuracy - confidence)) / count.sum())


_POINTS: Final = ("regression", ("points", "gaussians"))
_GAUSSIANS: Final = ("regression", ("gaussians",))
_LOGITS: Final = ("classification", ("logits",))
_SHARE = (0.0, 1.0)
METRICS = {
    metric.name: metric
    for metric in (
        Metric("rmse", "RMSE", *_POINTS, rmse, "target"),
        Metric("mse", "MSE", *_POINTS, mse, "target²"),
        Metric("mae", "MAE", *_POINTS, mae, "target"),
        Metric("nll", "NLL", *_GAUSSIANS, nll, "nats", bounds=(-np.inf, np.inf)),
        Metric("crps", "CRPS", *_GAUSSIANS, crps, "target"),
        Metric("coverage", "90% coverage", *_GAUSSIANS, coverage, ranks=False, bounds=_SHARE),
        Metric(
            "interval_width",
            "90% interval width",
            *_GAUSSIANS,
            interval_width,
            "target",
            ranks=False,
        ),
        Metric("error_rate", "error rate", *_LOGITS, error_rate, bounds=_SHARE),
        Metric("vote_error_rate", "vote error rate", *_LOGITS, vote_error_rate, bounds=_SHARE),
        Metric("log_loss", "log loss", *_LOGITS, log_loss, "nats", needs_probabilities=True),
        Metric("brier", "Brier score", *_LOGITS, brier, bounds=(0, 2), needs_probabilities=True),
        Metric(
            "calibration_error",
            "calibration error",
            *_LOGITS,
            calibration_error,
            bounds=_SHARE,
            needs_probabilities=True,
        ),
        Metric(
            "balanced_error_rate",
            "balanced error rate",
            *_LOGITS,
            balanced_error_rate,
            bounds=_SHARE,
        ),
        Metric(
            "auc",
            "AUC",
            *_LOGITS,
            auc,
            higher_is_better=True,
            bounds=_SHARE,
            needs_probabilities=True,
        ),
    )
}
