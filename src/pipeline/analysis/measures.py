"""Ten measures of a classifier ensemble's diversity (Kuncheva and Whitaker 2003)."""

from dataclasses import asdict

import numpy as np
from numpy.typing import ArrayLike

from pipeline.analysis.checks import Floats, as_codes, as_finite, as_logits
from pipeline.analysis.significance import mean_interval
from pipeline.analysis.voting import decompose_codes
from pipeline.errors import InputError


def diversity_measures(correct: ArrayLike) -> dict[str, float]:
    """Measure diversity from `correct` (member, row), which is True where a member is right.

    For a pair of members, a is the share of rows where both are right, b and c where one is, and
    d where neither is. These four are means over pairs:

        q            = (ad − bc) / (ad + bc)
        correlation  = (ad − bc) / √((a + b)(c + d)(a + c)(b + d))
        disagreement = b + c
        double_fault = d

    With l of the M members right on a row and k = M − l wrong, and p the mean accuracy:

        entropy               = mean min(l, k) / (M − ⌈M/2⌉)
        kohavi_wolpert        = mean l·k / M²
        kappa                 = 1 − mean l·k / (M (M − 1) p (1 − p))
        difficulty            = Var(l / M), dividing by the number of rows
        generalised_diversity = 1 − mean k (k − 1) / ((M − 1) · mean k)
        coincident_failure    = mean l / (M − 1), over the rows with k ≥ 1

    0/0 gives NaN. A pair with a member that is always right or always wrong is left out of `q`
    and `correlation`, which are NaN if no pair remains. `kappa` is NaN if p is 0 or 1. If p is 1,
    `generalised_diversity` is NaN and `coincident_failure` is 0, as its authors define it. With
    one member, all but `kohavi_wolpert` (0) and `difficulty` are NaN.
    """
    right = as_finite(correct, "correct", ("member", "row"))
    if not ((right == 0) | (right == 1)).all():
        raise InputError("correct must hold only True and False: pass labels == y")
    return _pairwise_measures(right) | _ensemble_measures(right)


def vote_terms(
    logits: ArrayLike, y: ArrayLike, *, level: float = 0.95
) -> dict[str, tuple[float, float, float]]:
    """Average the ten measures and the vote's terms over repeats: name -> (value, low, high).

    `logits` is (repeat, member, row, class). The vote's terms are `member_error`, `ambiguity`,
    `good_diversity` and `bad_diversity`. A measure is averaged over the repeats in which it is
    defined: its t interval is NaN with fewer than two of them, and its value with none.
    """
    values = as_logits(logits, "logits", ("repeat", "member", "row"))
    n_rows, n_classes = values.shape[2:]
    codes = as_codes(y, n_rows, n_classes)
    repeats = [
        diversity_measures(labels == codes) | asdict(decompose_codes(labels, codes, n_classes))
        for labels in values.argmax(axis=-1)
    ]
    terms = {}
    for name in repeats[0]:
        if name != "error":
            defined = [repeat[name] for repeat in repeats if not np.isnan(repeat[name])]
            estimate = mean_interval(defined, level=level)
            terms[name] = (estimate.mean, estimate.low, estimate.high)
    return terms


def _pairwise_measures(right: Floats) -> dict[str, float]:
    n_members, n_rows = right.shape
    first, second = np.triu_indices(n_members, k=1)
    hits = right.sum(axis=1)
    # Sums of zeros and ones are exact in any order, so BLAS threads cannot change this product.
    both = (right @ right.T)[first, second]
    only_first, only_second = hits[first] - both, hits[second] - both
    neither = n_rows - both - only_first - only_second
    concordant, discordant = both * neither, only_first * only_second
    spread = hits * (n_rows - hits)
    return {
        "q": _mean_ratio(concordant - discordant, concordant + discordant),
        "correlation": _mean_ratio(
            concordant - discordant, np.sqrt(spread[first] * spread[second])
        ),
        "disagreement": _ratio((only_first + only_second).sum(), n_rows * len(both)),
        "double_fault": _ratio(neither.sum(), n_rows * len(both)),
    }


def _ensemble_measures(right: Floats) -> dict[str, float]:
    n_members = len(right)
    n_others = n_members - 1
    n_right = right.sum(axis=0)
    n_wrong = n_members - n_right
    accuracy = right.mean()
    split_pairs = np.mean(n_right * n_wrong)
    right_despite_failure = n_right[n_wrong > 0].mean() if n_wrong.any() else 0.0
    return {
        "entropy": _ratio(np.minimum(n_right, n_wrong).mean(), n_members // 2),
        "kohavi_wolpert": float(split_pairs / n_members**2),
        "kappa": 1 - _ratio(split_pairs, n_members * n_others * accuracy * (1 - accuracy)),
        "difficulty": float(n_right.var() / n_members**2),
        "generalised_diversity": (
            1 - _ratio(np.sum(n_wrong * (n_wrong - 1)), n_others * n_wrong.sum())
        ),
        "coincident_failure": _ratio(right_despite_failure, n_others),
    }


def _ratio(numerator: float, denominator: float) -> float:
    return float(numerator / denominator) if denominator else np.nan


def _mean_ratio(numerators: Floats, denominators: Floats) -> float:
    """Average the ratios that are not 0/0."""
    defined = denominators > 0
    return _ratio((numerators[defined] / denominators[defined]).sum(), int(defined.sum()))
