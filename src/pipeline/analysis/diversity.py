"""Bias, variance and diversity for three losses (Wood et al., JMLR 2023)."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from pipeline.analysis.checks import (
    Floats,
    Integers,
    as_codes,
    as_finite,
    as_logits,
    as_weights,
    require_probability,
    require_repeats,
)
from pipeline.analysis.jackknife import Interval, Statistic
from pipeline.analysis.squared import squared_statistics
from pipeline.analysis.voting import plurality
from pipeline.errors import InputError

Loss = Literal["squared", "cross_entropy", "zero_one"]


@dataclass(frozen=True)
class DiversityDecomposition:
    """The result of `decompose_diversity`. Each of `terms` is also an attribute."""

    loss: str
    terms: dict[str, float]
    intervals: dict[str, Interval]
    noise: float | None
    n_members: int
    repeats: int
    collusion: float = np.nan
    collusion_interval: Interval = (np.nan, np.nan)

    def __getattr__(self, name: str) -> float:
        # Through vars(), because copy and pickle look up attributes before `terms` is set.
        terms = vars(self).get("terms", {})
        if name not in terms:
            raise AttributeError(f"no term {name!r}; this loss has {', '.join(terms)}")
        return terms[name]


def decompose_diversity(
    predictions: ArrayLike,
    y: ArrayLike,
    *,
    loss: Loss,
    weights: ArrayLike | None = None,
    corrected: bool = True,
    noise: float | None = None,
    level: float = 0.95,
) -> DiversityDecomposition:
    """Split an ensemble's expected loss into its members' bias and variance, and its diversity.

    `predictions` is (repeat, member, row) for "squared". For the other losses it holds logits
    (repeat, member, row, class), and `y` integer codes. q_i is member i, q°_i its centroid over
    repeats, and q̄ the centroid over members, which is the ensemble. Terms are means over
    repeats, members and rows.

    For "squared" a centroid is the mean, and D(u, v) = (u − v)². For "cross_entropy" it is the
    normalised geometric mean, which is the softmax of the mean logits, and D(u, v) = KL(u ‖ v):

        expected_loss = D(y, q̄) = bias + variance − diversity (+ noise, if known)
        bias          = D(y, q°_i)
        variance      = D(q°_i, q_i)
        diversity     = D(q̄, q_i)

    For "zero_one" a member predicts its largest logit, and a centroid is the plurality vote, with
    ties to the lowest class code. L is 1 for a wrong class. Both effects can be negative:

        expected_loss    = L(y, q̄) = bias + variance_effect − diversity_effect
        bias             = L(y, q°_i)
        variance_effect  = L(y, q_i) − L(y, q°_i)
        diversity_effect = L(y, q_i) − L(y, q̄)

    Beside the terms, `collusion` is the share of the members' spread that is constant offsets,
    which cancel in their mean (Jeffares et al. 2023): Var_i(mean over rows of f_i) / ambiguity. For
    classes it is taken on centred logits. It is NaN where the members agree.

    Args:
        weights: The members' weights, as (member,) or (repeat, member). They are non-negative,
            and are scaled to sum to 1. Every mean, centroid and vote then counts member i of
            repeat r by its weight in that repeat.
        corrected: A centroid of R repeats still varies, which moves about variance / R from
            `variance` to `bias`. True moves it back: exactly for "squared", unless weights vary by
            repeat, and by the jackknife for "cross_entropy". False gives the formulas above as
            they stand. So does "zero_one" always, since a vote is not smooth.
        noise: For "squared" only: σ², if known. `y` must then be the true function, and σ² is
            added to `expected_loss`. Without it, `bias` includes the noise in `y`.
        level: The confidence of the jackknife `intervals`, given these rows. The bias and
            variance terms need 3 repeats for one, and get (NaN, NaN) with 2. For "zero_one" those
            two always get (NaN, NaN), because a mode moves in jumps.
    """
    if loss not in get_args(Loss):
        raise InputError(f"loss must be one of {', '.join(get_args(Loss))}, received {loss!r}")
    if noise is not None and loss != "squared":
        raise InputError(f"noise applies to the squared loss only, received loss={loss!r}")
    require_probability(level, "level")

    if loss == "squared":
        values = as_finite(predictions, "predictions", ("repeat", "member", "row"))
        shares = as_weights(weights, values)
        terms = _squared_terms(values, y, shares, corrected=corrected, noise=noise)
        collusion = _collusion(values[..., None], shares)
    else:
        values = as_logits(predictions, "predictions", ("repeat", "member", "row"))
        require_repeats(values)
        codes = as_codes(y, *values.shape[2:])
        shares = as_weights(weights, values)
        collusion = _collusion((fit - fit.mean(axis=-1, keepdims=True) for fit in values), shares)
        if loss == "cross_entropy":
            terms = _cross_entropy_terms(values, codes, shares, corrected=corrected)
        else:
            terms = _zero_one_terms(values, codes, shares)
    return DiversityDecomposition(
        loss=loss,
        terms={name: term.value for name, term in terms.items()},
        intervals={name: term.interval(level) for name, term in terms.items()},
        noise=None if noise is None else float(noise),
        n_members=values.shape[1],
        repeats=len(values),
        collusion=collusion.value,
        collusion_interval=collusion.interval(level),
    )


def _squared_terms(
    predictions: Floats,
    y: ArrayLike,
    weights: Floats | None,
    *,
    corrected: bool,
    noise: float | None,
) -> dict[str, Statistic]:
    terms = squared_statistics(predictions, y, weights, corrected=corrected, noise=noise)
    return {
        "expected_loss": terms["mse"],
        "bias": terms["member_bias2"],
        "variance": terms["member_variance"],
        "diversity": terms["ambiguity"],
    }


def _collusion(repeats: Iterable[Floats], weights: Floats | None) -> Statistic:
    """Measure the offsets' share of the spread, from each repeat's (member, row, output)."""
    parts = []
    for at, outputs in enumerate(repeats):
        # Going by way of one member makes equal members give exactly 0.
        if weights is None:
            spread = outputs - outputs[0]
            spread -= spread.mean(axis=0)
        else:
            shares = weights[at, :, None, None]
            spread = outputs - outputs[shares.argmax()]
            spread = np.sqrt(shares) * (spread - (shares * spread).sum(axis=0))
        parts.append((np.mean(spread.mean(axis=1) ** 2), np.mean(spread**2)))
    offsets, ambiguity = map(Statistic.mean_of, np.transpose(parts))
    left_out = offsets.left_out / np.where(ambiguity.left_out > 0, ambiguity.left_out, np.nan)
    return Statistic(offsets.value / (ambiguity.value or np.nan), left_out)


def _cross_entropy_terms(
    logits: Floats, y: Integers, weights: Floats | None, *, corrected: bool
) -> dict[str, Statistic]:
    from scipy.special import log_softmax

    repeats = len(logits)
    log_members = log_softmax(logits, axis=-1)
    if weights is not None:
        log_members *= weights[..., None, None]
    total = log_members.sum(axis=0)
    # A repeat at a time, so that temporary arrays stay a small part of the input's size.
    if weights is None:
        ensembles = np.array([_centroid_terms(repeat.mean(axis=0), y) for repeat in log_members])
        left_out = np.array(
            [_centroid_terms((total - repeat) / (repeats - 1), y) for repeat in log_members]
        )
        centroid_loss, centroid_spread = _centroid_terms(total / repeats, y)
    else:
        total_weights = weights.sum(axis=0)
        ensembles = np.array([_centroid_terms(repeat.sum(axis=0), y) for repeat in log_members])
        left_out = np.array(
            [
                _weighted_centroid_terms(total - repeat, total_weights - shares, y)
                for repeat, shares in zip(log_members, weights, strict=True)
            ]
        )
        centroid_loss, centroid_spread = _weighted_centroid_terms(total, total_weights, y)
    bias = Statistic(centroid_loss, left_out[:, 0])
    variance = Statistic(centroid_spread, left_out[:, 1])
    return {
        "expected_loss": Statistic.mean_of(ensembles[:, 0]),
        "bias": bias.without_bias() if corrected else bias,
        "variance": variance.without_bias() if corrected else variance,
        "diversity": Statistic.mean_of(ensembles[:, 1]),
    }


def _centroid_terms(mean_log: Floats, y: Integers) -> tuple[float, float]:
    """Return the centroid's loss and mean KL(centroid ‖ q), from mean ln q (..., row, class).

    The centroid is exp(mean ln q) / Z, so that mean divergence is −ln Z. No probability is ever
    formed, and saturated logits stay finite.
    """
    peak = mean_log.max(axis=-1)
    log_normaliser = peak + np.log(np.exp(mean_log - peak[..., None]).sum(axis=-1))
    loss = log_normaliser - mean_log[..., np.arange(len(y)), y]
    return float(loss.mean()), max(0.0, -float(log_normaliser.mean()))


def _weighted_centroid_terms(sums: Floats, weights: Floats, y: Integers) -> Floats:
    """Average `_centroid_terms` over members, from their sums of c·ln q and their sums of c."""
    used = np.flatnonzero(weights)
    terms = [_centroid_terms(sums[member] / weights[member], y) for member in used]
    return np.average(terms, axis=0, weights=weights[used])


def _zero_one_terms(logits: Floats, y: Integers, weights: Floats | None) -> dict[str, Statistic]:
    n_classes, labels = logits.shape[-1], logits.argmax(axis=-1)
    votes = plurality(labels.swapaxes(0, 1), n_classes, None if weights is None else weights.T)
    vote_error = Statistic.mean_of(np.mean(votes != y, axis=1))
    member_error = Statistic.mean_of(np.average(np.mean(labels != y, axis=2), 1, weights))
    wrong = np.mean(plurality(labels, n_classes, weights) != y, axis=1)
    shares = None if weights is None else weights.mean(axis=0)
    # Few repeats bias a mode's error by more than the jackknife's spread, so it has no interval.
    bias = Statistic(float(np.average(wrong, weights=shares)), np.full(len(labels), np.nan))
    return {
        "expected_loss": vote_error,
        "bias": bias,
        "variance_effect": member_error - bias,
        "diversity_effect": member_error - vote_error,
    }
