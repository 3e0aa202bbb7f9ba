"""One outcome's predictions, reduced to the few numbers that the report needs."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline.analysis.diversity import Loss, decompose_diversity
from pipeline.analysis.measures import vote_terms
from pipeline.analysis.metrics import reliability, scores
from pipeline.analysis.squared import decompose
from pipeline.record.files import digest
from pipeline.record.schema import Dataset, Facts, Outcome, diverged

Row = dict[str, Any]

# The first metric of a task is the one that methods are judged by.
METRICS = {
    "regression": ("rmse", "mse"),
    "classification": ("error_rate", "vote_error_rate", "log_loss", "brier", "calibration_error"),
}
TERMS = ("mse", "bias2", "variance", "covariance", "ambiguity", "ensemble_variance", "member_error")
_ABOUT_MEMBERS = ("covariance", "ambiguity", "member_error", "diversity", "diversity_effect")


@dataclass(frozen=True, eq=False)
class Reduction:
    facts: Facts  # without the model
    test_set: str  # a digest of the test rows and their targets
    scores: dict[str, float]  # means over initialisations; NaN if one diverged
    n_diverged: int  # among the final fits
    variance_estimate: float
    resamples: Row  # repeats (those that did not diverge) and n_diverged; empty without resampling
    decomposition: Row  # empty without resampling, and for classification
    diversity: list[Row]
    checkpoints: list[Row]
    reliability: list[Row]
    history: np.ndarray  # (check, 3)


def reduce_outcome(outcome: Outcome, dataset: Dataset) -> Reduction:
    # A fit on its way to diverging can be finite and still overflow when squared.
    with np.errstate(over="ignore", invalid="ignore"):
        fit_scores, n_diverged = _scores(outcome, METRICS[dataset.task])
        resampled = outcome.resampled
        kept, resamples = _kept(resampled) if resampled is not None else (None, {})
        regression = dataset.task == "regression"
        estimates = outcome.variance_estimates
        rows = {"y": outcome.y} | ({} if outcome.test_rows is None else {"rows": outcome.test_rows})
        return Reduction(
            facts=outcome.facts.model_copy(update={"model": None}),
            test_set=digest(dataset.digest, rows),
            scores=fit_scores,
            n_diverged=n_diverged,
            variance_estimate=np.nan if estimates is None else float(estimates.mean()),
            resamples=resamples,
            decomposition=_squared(kept, outcome, dataset) if regression and resamples else {},
            diversity=_diversity(kept, outcome, dataset),
            checkpoints=_checkpoints(outcome, dataset),
            reliability=[] if regression else _reliability(outcome),
            history=outcome.history,
        )


def _scores(outcome: Outcome, metrics: tuple[str, ...]) -> tuple[dict[str, float], int]:
    each = [scores(fit, outcome.y) for fit in outcome.final[~diverged(outcome.final)]]
    n_diverged = len(outcome.final) - sum(bool(np.isfinite([*one.values()]).all()) for one in each)
    if n_diverged:
        return dict.fromkeys(metrics, np.nan), n_diverged
    return {name: float(np.mean([one[name] for one in each])) for name in metrics}, 0


def _kept(predictions: np.ndarray) -> tuple[np.ndarray | None, Row]:
    """The repeats that did not diverge, or None if too few remain for a variance; and counts."""
    kept = predictions[~diverged(predictions)]
    counts = {"repeats": len(kept), "n_diverged": len(predictions) - len(kept)}
    return kept if len(kept) > 1 else None, counts


def _target(outcome: Outcome, dataset: Dataset) -> tuple[np.ndarray, float | None]:
    """What to decompose against, and the noise that this leaves out."""
    if outcome.truth is None or dataset.noise is None:
        return outcome.y, None
    return outcome.truth, dataset.noise


def _hidden_terms(outcome: Outcome) -> tuple[str, ...]:
    """An ensemble that is no mean is stored as one predictor, and says nothing of its members."""
    return _ABOUT_MEMBERS if outcome.final.shape[1] < outcome.facts.n_members else ()


def _squared(kept: np.ndarray | None, outcome: Outcome, dataset: Dataset) -> Row:
    target, noise = _target(outcome, dataset)
    row: Row = {"noise": np.nan if noise is None else float(noise)}
    if kept is not None:
        terms = decompose(kept, target, noise=noise)
        for name in TERMS:
            if name not in _hidden_terms(outcome):
                row[name] = getattr(terms, name)
                row[f"{name}_low"], row[f"{name}_high"] = terms.intervals[name]
    return row


def _loss_terms(kept: np.ndarray, outcome: Outcome, dataset: Dataset, loss: Loss) -> list[Row]:
    target, noise = _target(outcome, dataset) if loss == "squared" else (outcome.y, None)
    result = decompose_diversity(kept, target, loss=loss, noise=noise)
    rows = [
        _term(loss, name, value, *result.intervals[name])
        for name, value in result.terms.items()
        if name not in _hidden_terms(outcome)
    ]
    return rows if noise is None else [*rows, _term(loss, "noise", float(noise))]


def _diversity(kept: np.ndarray | None, outcome: Outcome, dataset: Dataset) -> list[Row]:
    if kept is None:
        return []
    if dataset.task == "regression":
        return _loss_terms(kept, outcome, dataset, "squared")
    rows = _loss_terms(kept, outcome, dataset, "cross_entropy")
    rows += _loss_terms(kept, outcome, dataset, "zero_one")
    if not _hidden_terms(outcome):
        rows += [
            _term("zero_one", name, *each) for name, each in vote_terms(kept, outcome.y).items()
        ]
    return rows


def _checkpoints(outcome: Outcome, dataset: Dataset) -> list[Row]:
    if outcome.checkpoint_steps is None:
        return []
    loss: Loss = "squared" if dataset.task == "regression" else "cross_entropy"
    rows = []
    for index, step in enumerate(outcome.checkpoint_steps.tolist()):
        terms: list[Row] = []
        kept, counts = None, {"repeats": 0, "n_diverged": 0}
        if outcome.checkpoints is not None:
            kept, counts = _kept(outcome.checkpoints[index])
            if loss == "squared":
                row = _squared(kept, outcome, dataset)
                terms = [
                    _term(
                        loss, name, *(row.get(name + end, np.nan) for end in ("", "_low", "_high"))
                    )
                    for name in TERMS
                    if name not in _hidden_terms(outcome)
                ]
            elif kept is None:
                terms = [_term(loss, "expected_loss", np.nan)]
            else:
                terms = _loss_terms(kept, outcome, dataset, loss)
        if outcome.checkpoint_estimates is not None:
            terms.append(_term(loss, "variance_estimate", outcome.checkpoint_estimates[index]))
        rows += [{"step": int(step), **term, **counts} for term in terms]
    return rows


def _reliability(outcome: Outcome) -> list[Row]:
    rows = []
    for fit in outcome.final[~diverged(outcome.final)]:
        confidence, accuracy, count = reliability(fit, outcome.y)
        rows += [
            {"bin": at, "confidence": confidence[at], "accuracy": accuracy[at], "rows": count[at]}
            for at in np.flatnonzero(count)
        ]
    return rows


def _term(loss: str, term: str, value: float, low: float = np.nan, high: float = np.nan) -> Row:
    return {"loss": loss, "term": term, "value": float(value), "low": low, "high": high}
