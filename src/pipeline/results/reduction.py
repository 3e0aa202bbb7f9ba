"""One outcome's predictions, reduced to the few numbers that the views need."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pipeline.analysis.diversity import DiversityDecomposition, Loss, decompose_diversity
from pipeline.analysis.measures import vote_terms
from pipeline.analysis.metrics import METRICS, constant_scores, coverage, reliability, scores
from pipeline.analysis.prediction import Prediction
from pipeline.analysis.squared import decompose
from pipeline.record.files import digest
from pipeline.record.schema import Dataset, Metadata, Outcome

Row = dict[str, Any]

TERMS = ("mse", "bias2", "variance", "covariance", "ambiguity", "ensemble_variance", "member_error")
ENDS = ("", "_low", "_high")  # the suffixes of a term's value and of its interval
_ABOUT_MEMBERS = (
    "covariance",
    "ambiguity",
    "member_error",
    "diversity",
    "diversity_effect",
    "collusion",
)
LEVELS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)  # of the intervals in `coverage`


@dataclass(frozen=True, eq=False)
class SplitScores:
    """The final fits' test scores on one split."""

    test_set: str  # a digest of the test rows and their targets
    scores: dict[str, float]  # means over the final fits; NaN if one of them diverged
    n_diverged: int  # among the final fits
    # The share of test rows that have a copy in training, and the scores on the other rows.
    copied_share: float = field(default=np.nan, kw_only=True)
    without_copies: dict[str, float] = field(default_factory=dict, kw_only=True)


@dataclass(frozen=True, eq=False)
class Reduction(SplitScores):
    """One outcome's scores, terms and metadata, without its predictions."""

    metadata: Metadata  # without the model
    constant_scores: dict[str, float]  # of a guess that ignores the inputs
    variance_estimate: float
    members_note: str  # why it counts as one predictor, as a clause that follows "since"
    resamples: Row  # repeats (those that did not diverge) and n_diverged; empty without resampling
    decomposition: Row  # empty without resampling, and for classification
    diversity: list[Row]
    checkpoints: list[Row]
    reliability: list[Row]
    coverage: list[Row]
    history: np.ndarray  # (check, 3)
    worst_rows: list[Row]  # the test rows that hold most of the squared error or log loss

    @property
    def n_diverged_resamples(self) -> int:
        return self.resamples.get("n_diverged", 0)

    def term(self, name: str) -> tuple[float, ...]:
        """Return a term of the squared error or cross-entropy as (value, low, high), or NaNs."""
        for row in self.diversity:
            if (row["loss"], row["term"]) == ("cross_entropy", name):
                return row["value"], row["low"], row["high"]
        return tuple(self.decomposition.get(name + end, np.nan) for end in ENDS)


def reduce_outcome(outcome: Outcome, dataset: Dataset, copied: np.ndarray | None) -> Reduction:
    """Reduce one outcome. `copied` lists its test rows with a copy in training, if known."""
    final = Prediction.final(outcome)
    regression, estimates = dataset.task == "regression", outcome.variance_estimates
    rows = {"y": outcome.y} | ({} if outcome.test_rows is None else {"rows": outcome.test_rows})
    kept, resamples = _finite_repeats(outcome, outcome.resampled, outcome.resampled_weights)
    # A fit on its way to diverging can be finite and still overflow when squared.
    with np.errstate(over="ignore", invalid="ignore"):
        mean_scores, n_diverged = _mean_scores(final, outcome.y)
        share, without_copies = np.nan, {}
        if copied is not None:
            share = len(copied) / len(outcome.y)
            without_copies = _scores_without(copied, outcome) if share else mean_scores
        return Reduction(
            metadata=outcome.metadata.model_copy(update={"model": None}),
            test_set=digest(dataset.digest, rows),
            scores=mean_scores,
            constant_scores=constant_scores(final.kind, outcome.y, dataset.n_classes),
            n_diverged=n_diverged,
            variance_estimate=np.nan if estimates is None else float(estimates.mean()),
            members_note=_members_note(outcome),
            resamples=resamples,
            decomposition=_squared(kept, outcome, dataset) if regression and resamples else {},
            diversity=[] if kept is None else _diversity(kept, outcome, dataset),
            checkpoints=_checkpoints(outcome, dataset),
            reliability=_reliability(final, outcome.y) if final.kind == "logits" else [],
            coverage=_coverage(final, outcome.y) if final.kind == "gaussians" else [],
            history=outcome.history,
            copied_share=share,
            without_copies={} if n_diverged else without_copies,
            worst_rows=[] if n_diverged else _worst_rows(final, outcome),
        )


def whole_cross_entropy(outcome: Outcome) -> DiversityDecomposition | None:
    """Decompose a classifier's resampled loss as one predictor's, if two resamples are finite."""
    kept, _ = _finite_repeats(outcome, outcome.resampled, outcome.resampled_weights)
    if kept is None:
        return None
    return decompose_diversity(kept.ensemble[:, None], outcome.y, loss="cross_entropy")


def package_versions(reductions: Iterable[Reduction]) -> dict[str, list[str]]:
    """List the versions of each package under which these results were made."""
    versions = defaultdict(set)
    for reduction in reductions:
        for name, version in reduction.metadata.provenance.packages.items():
            versions[name].add(version)
    return {name: sorted(versions[name]) for name in sorted(versions)}


def _members_note(outcome: Outcome) -> str:
    """Say why an ensemble counts as one predictor, from its shapes where it stored no reason."""
    if outcome.metadata.members_note:
        return outcome.metadata.members_note
    resampled = outcome.resampled
    if resampled is None or not _unknown_terms(outcome, resampled) or np.isnan(resampled).all():
        return ""
    if outcome.final.shape[1] > 1:
        return "its number of members differs between resamples"
    return "it is not stored as a mean of members"


def _mean_scores(final: Prediction, y: np.ndarray) -> tuple[dict[str, float], int]:
    """Average the fits' scores, and count the fits that diverged or have an infinite score."""
    names = [name for name, metric in METRICS.items() if final.kind in metric.accepts]
    fits = [scores(fit, y) for fit in final.finite()]
    if n_diverged := len(final) - sum(not np.isinf([*fit.values()]).any() for fit in fits):
        return dict.fromkeys(names, np.nan), n_diverged
    return {name: float(np.mean([fit[name] for fit in fits])) for name in names}, 0


def _scores_without(rows: np.ndarray, outcome: Outcome) -> dict[str, float]:
    """Score the final fits without these rows of the table. It is empty if no row is left."""
    if outcome.test_rows is None or not (kept := ~np.isin(outcome.test_rows, rows)).any():
        return {}
    final = Prediction.final(outcome)
    variances = None if final.variances is None else final.variances[:, kept]
    final = replace(final, values=final.values[:, :, kept], variances=variances)
    return _mean_scores(final, outcome.y[kept])[0]


def _worst_rows(final: Prediction, outcome: Outcome) -> list[Row]:
    """List the three test rows with the largest loss, each with its share of the split's."""
    from scipy.special import log_softmax

    outputs, y = final.ensemble, outcome.y
    if final.kind == "logits":
        losses, values = -log_softmax(outputs, axis=-1)[:, np.arange(len(y)), y].mean(axis=0), {}
    else:
        losses = ((outputs - y) ** 2).mean(axis=0)
        values = {"target": y, "prediction": outputs.mean(axis=0)}
    values["row"] = np.arange(len(y)) if outcome.test_rows is None else outcome.test_rows
    values["share"] = losses / losses.sum()
    worst = np.argsort(-losses, kind="stable")[:3]
    return [{name: column[at].item() for name, column in values.items()} for at in worst]


def _finite_repeats(
    outcome: Outcome, values: np.ndarray | None, weights: np.ndarray | None = None
) -> tuple[Prediction | None, Row]:
    """Return the repeats that did not diverge (None if fewer than two), and their counts."""
    if values is None:
        return None, {}
    kept = Prediction(outcome.metadata.prediction, values, weights=weights).finite()
    counts = {"repeats": len(kept), "n_diverged": len(values) - len(kept)}
    return kept if len(kept) > 1 else None, counts


def _target(outcome: Outcome, dataset: Dataset) -> tuple[np.ndarray, float | None]:
    """Return the noiseless targets and the noise variance if known, or else the test targets."""
    if outcome.truth is None or dataset.noise is None:
        return outcome.y, None
    return outcome.truth, dataset.noise


def _unknown_terms(outcome: Outcome, values: np.ndarray) -> tuple[str, ...]:
    """Name the terms that need members, if these repeats hold an ensemble as one predictor."""
    has_members = outcome.metadata.n_members > 1 or outcome.metadata.members_note
    return _ABOUT_MEMBERS if has_members and values.shape[1] == 1 else ()


def _squared(kept: Prediction | None, outcome: Outcome, dataset: Dataset) -> Row:
    target, noise = _target(outcome, dataset)
    row: Row = {"noise": np.nan if noise is None else float(noise)}
    if kept is not None:
        terms = decompose(kept.values, target, weights=kept.weights, noise=noise)
        unknown = _unknown_terms(outcome, kept.values)
        if not unknown:
            row["effective_members"] = terms.effective_members
        for name in TERMS:
            if name not in unknown:
                row[name] = getattr(terms, name)
                row[f"{name}_low"], row[f"{name}_high"] = terms.intervals[name]
    return row


def _loss_terms(kept: Prediction, outcome: Outcome, dataset: Dataset, loss: Loss) -> list[Row]:
    target, noise = _target(outcome, dataset) if loss == "squared" else (outcome.y, None)
    result = decompose_diversity(kept.values, target, loss=loss, weights=kept.weights, noise=noise)
    rows = [
        _term(loss, name, value, *result.intervals[name])
        for name, value in result.terms.items()
        if name not in _unknown_terms(outcome, kept.values)
    ]
    if loss != "zero_one" and not np.isnan(result.collusion):
        rows.append(_term(loss, "collusion", result.collusion, *result.collusion_interval))
    return rows if noise is None else [*rows, _term(loss, "noise", float(noise))]


def _diversity(kept: Prediction, outcome: Outcome, dataset: Dataset) -> list[Row]:
    if dataset.task == "regression":
        return _loss_terms(kept, outcome, dataset, "squared")
    rows = _loss_terms(kept, outcome, dataset, "cross_entropy")
    rows += _loss_terms(kept, outcome, dataset, "zero_one")
    if kept.weights is not None or _unknown_terms(outcome, kept.values):
        return rows  # The measures of diversity give each member one vote.
    votes = vote_terms(kept.values, outcome.y)
    return rows + [_term("zero_one", name, *term) for name, term in votes.items()]


def _checkpoints(outcome: Outcome, dataset: Dataset) -> list[Row]:
    if outcome.checkpoint_steps is None:
        return []
    loss: Loss = "squared" if dataset.task == "regression" else "cross_entropy"
    rows = []
    for index, step in enumerate(outcome.checkpoint_steps.tolist()):
        terms, counts = list[Row](), {"repeats": 0, "n_diverged": 0}
        if outcome.checkpoints is not None:
            kept, counts = _finite_repeats(outcome, outcome.checkpoints[index])
            if loss == "squared":
                row = _squared(kept, outcome, dataset)
                unknown = _unknown_terms(outcome, outcome.checkpoints[index])
                for name in (name for name in TERMS if name not in unknown):
                    terms.append(_term(loss, name, *(row.get(name + end, np.nan) for end in ENDS)))
            elif kept is None:
                terms = [_term(loss, "expected_loss", np.nan)]
            else:
                terms = _loss_terms(kept, outcome, dataset, loss)
        if outcome.checkpoint_estimates is not None:
            terms.append(_term(loss, "variance_estimate", outcome.checkpoint_estimates[index]))
        rows += [{"step": int(step), **term, **counts} for term in terms]
    return rows


def _reliability(final: Prediction, y: np.ndarray) -> list[Row]:
    return [
        {"bin": at, "confidence": confidence[at], "accuracy": accuracy[at], "rows": count[at]}
        for confidence, accuracy, count in (reliability(fit, y) for fit in final.finite())
        for at in np.flatnonzero(count)
    ]


def _coverage(final: Prediction, y: np.ndarray) -> list[Row]:
    return [
        {"level": level, "coverage": coverage(fit, y, level), "rows": len(y)}
        for fit in final.finite()
        for level in LEVELS
    ]


def _term(loss: str, term: str, value: float, low: float = np.nan, high: float = np.nan) -> Row:
    return {"loss": loss, "term": term, "value": float(value), "low": low, "high": high}
