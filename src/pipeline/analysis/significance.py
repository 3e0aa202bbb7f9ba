"""Intervals and tests that compare methods, over the splits of a dataset and across datasets."""

from itertools import combinations
from math import comb
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pipeline.analysis.checks import (
    Floats,
    as_floats,
    require_axes,
    require_non_negative,
    require_probability,
)
from pipeline.errors import InputError


class Estimate(NamedTuple):
    """A mean of `n` values. `se` is always sd/√n; only `low` and `high` allow for overlap."""

    mean: float
    se: float
    low: float
    high: float
    n: int


class Paired(NamedTuple):
    """The mean of `n` paired differences, with its interval and two-sided p-value."""

    difference: float
    low: float
    high: float
    p: float
    n: int


class Ranking(NamedTuple):
    """Methods compared across datasets. A method is known by its column in `errors`.

    Where the tests are left out, `reason` says why, the p-values are NaN and there is no clique.
    """

    mean_ranks: Floats  # (method,)
    friedman_p: float
    pairwise_p: Floats  # (method, method), symmetric, with 1 on the diagonal
    cliques: list[tuple[int, ...]]
    reason: str | None


def mean_interval(values: ArrayLike, *, overlap: float = 0.0, level: float = 0.95) -> Estimate:
    """Give the mean of `values` (split,) and a Student's t interval with n − 1 degrees of freedom.

    The variance of the mean is (1/n + overlap) · sd². For random splits of one dataset, `overlap`
    is test rows / training rows (Nadeau and Bengio 2003); for independent draws it is 0.

    One value gives its mean and NaN for the rest. No value is dropped: if one is NaN or infinite,
    or there are none, everything but `n` is NaN.
    """
    from scipy.special import stdtrit

    require_non_negative(overlap, "overlap")
    require_probability(level, "level")
    sample = _as_vector(values, "values")
    count = len(sample)
    if count == 0 or not np.isfinite(sample).all():
        return Estimate(np.nan, np.nan, np.nan, np.nan, count)
    mean = float(sample.mean())
    if count == 1:
        return Estimate(mean, np.nan, np.nan, np.nan, count)
    error = float((sample - sample[0]).std(ddof=1) / np.sqrt(count))
    half_width = float(stdtrit(count - 1, (1 + level) / 2) * error * np.sqrt(1 + count * overlap))
    return Estimate(mean, error, mean - half_width, mean + half_width, count)


def paired_test(
    first: ArrayLike, second: ArrayLike, *, overlap: float = 0.0, level: float = 0.95
) -> Paired:
    """Test the mean of first − second, two methods' errors (split,) on the same splits.

        t = mean / √((1/n + overlap) · sd²), with n − 1 degrees of freedom

    `overlap`, a single split and non-finite errors are treated as in `mean_interval`; where the
    interval is NaN for those reasons, so is `p`.

    Differences that are all 0, up to rounding, give p = 1. If they all equal another value, t
    would be infinite, though error rates on a few small test sets do that by chance. Then `p` is
    the sign test's, 2^(1 − n), and the interval is NaN.
    """
    from scipy.special import stdtr

    left, right = _as_pair(first, second)
    with np.errstate(invalid="ignore"):
        differences = left - right
    mean, error, low, high, count = mean_interval(differences, overlap=overlap, level=level)
    if np.isnan(error):
        return Paired(mean, low, high, np.nan, count)
    rounding = 4 * np.finfo(np.float64).eps * np.abs([left, right]).max()
    if np.abs(differences).max() <= rounding:
        return Paired(0.0, 0.0, 0.0, 1.0, count)
    if np.ptp(differences) <= rounding:
        return Paired(mean, np.nan, np.nan, 2.0 ** (1 - count), count)
    statistic = mean / (error * np.sqrt(1 + count * overlap))
    return Paired(mean, low, high, float(2 * stdtr(count - 1, -abs(statistic))), count)


def holm(p_values: ArrayLike) -> Floats:
    """Adjust m p-values (test,) for being tested together (Holm 1979), keeping their order.

    The i-th smallest becomes min(1, max over j ≤ i of (m − j + 1) · p_j). NaN stands for a test
    that could not be made: it stays NaN and does not count towards m.
    """
    raw = _as_vector(p_values, "p_values")
    if ((raw < 0) | (raw > 1)).any():
        raise InputError(f"p_values must lie between 0 and 1, received {raw.tolist()}")
    count = int(np.sum(~np.isnan(raw)))
    order = np.argsort(raw, kind="stable")[:count]
    adjusted = np.full(len(raw), np.nan)
    adjusted[order] = np.minimum(1, np.maximum.accumulate(raw[order] * np.arange(count, 0, -1)))
    return adjusted


def rank_methods(errors: ArrayLike, *, alpha: float = 0.05) -> Ranking:
    """Rank methods by `errors` (dataset, method), and test their differences (Demšar 2006).

    The lowest error has rank 1, ties share their mean rank, and an infinite error ranks last.
    `friedman_p` tests whether any methods differ. `pairwise_p` holds two-sided Wilcoxon
    signed-rank tests with Holm's correction. `cliques` are the maximal runs of methods, best rank
    first, in which no pair has p < alpha; a method that differs from both neighbours is a run of
    one. The tests are left out when even a win on every dataset could not be significant.

    Wilcoxon's test compares the sizes of differences between datasets. Pass the logarithm of an
    error that has units, such as RMSE, or the units decide how much each dataset counts.
    """
    require_probability(alpha, "alpha")
    table = as_floats(errors, "errors")
    require_axes(table, "errors", ("dataset", "method"))
    if np.isnan(table).any():
        dataset, method = np.argwhere(np.isnan(table))[0]
        raise InputError(
            f"errors has NaN for dataset {dataset}, method {method}. Leave out that dataset, or "
            "pass infinity to rank a failed method last."
        )
    n_datasets, n_methods = table.shape
    ranks = _ranks(table)
    mean_ranks = ranks.mean(axis=0)
    if reason := _why_untestable(n_datasets, n_methods, alpha):
        return Ranking(mean_ranks, np.nan, np.full((n_methods, n_methods), np.nan), [], reason)

    adjusted = holm([_wilcoxon_p(*pair) for pair in combinations(table.T, 2)])
    rows, columns = np.triu_indices(n_methods, k=1)
    pairwise_p = np.ones((n_methods, n_methods))
    pairwise_p[rows, columns] = pairwise_p[columns, rows] = adjusted
    cliques = _cliques(np.argsort(mean_ranks, kind="stable").tolist(), pairwise_p < alpha)
    return Ranking(mean_ranks, _friedman_p(ranks), pairwise_p, cliques, None)


def spearman(first: ArrayLike, second: ArrayLike) -> float:
    """Return the correlation of the ranks of two vectors, dropping pairs that hold a NaN.

    The result is NaN if fewer than 3 pairs remain, or if either side is constant.
    """
    pairs = np.array(_as_pair(first, second))
    pairs = pairs[:, ~np.isnan(pairs).any(axis=0)]
    count = pairs.shape[1]
    if count < 3:
        return np.nan
    left, right = _ranks(pairs) - (count + 1) / 2
    scale = np.sqrt(np.sum(left**2) * np.sum(right**2))
    return float(np.sum(left * right) / scale) if scale else np.nan


def _ranks(table: Floats) -> Floats:
    """Rank each row from 1, with ties at their mean rank. scipy.stats is slow to import."""
    ranks = np.empty(table.shape)
    for at, (row, ordered) in enumerate(zip(table, np.sort(table), strict=True)):
        ranks[at] = (ordered.searchsorted(row) + ordered.searchsorted(row, "right") + 1) / 2
    return ranks


def _why_untestable(n_datasets: int, n_methods: int, alpha: float) -> str | None:
    if n_methods < 2:
        return "There is only one method, so there is nothing to compare."
    # Wilcoxon's smallest p on n datasets is 2^(1 − n), and Holm multiplies it by the pairs.
    needed = 1
    while comb(n_methods, 2) * 2.0 ** (1 - needed) >= alpha:
        needed += 1
    if n_datasets >= needed:
        return None
    return (
        f"Telling {n_methods} methods apart at the {100 * alpha:g}% level takes at least {needed} "
        f"datasets. With {n_datasets}, even a method that won on every dataset would not differ "
        "significantly from any other."
    )


def _friedman_p(ranks: Floats) -> float:
    """Return the p-value of Friedman's test with ties. Unlike SciPy's, it accepts two methods."""
    from scipy.special import chdtrc

    n_methods = ranks.shape[1]
    centred = ranks - (n_methods + 1) / 2
    if not centred.any():
        return 1.0
    statistic = (n_methods - 1) * np.sum(centred.sum(axis=0) ** 2) / np.sum(centred**2)
    return float(chdtrc(n_methods - 1, statistic))


def _wilcoxon_p(left: Floats, right: Floats) -> float:
    from scipy.stats import wilcoxon

    # Dropping draws here lets SciPy use the exact distribution for the datasets that remain.
    decided = left != right
    if not decided.any():
        return 1.0
    return float(wilcoxon(left[decided] - right[decided]).pvalue)


def _cliques(order: list[int], differs: np.ndarray) -> list[tuple[int, ...]]:
    cliques = []
    stop = 0
    for start in range(len(order)):
        previous_stop = stop
        while stop < len(order) and not differs[order[stop], order[start:stop]].any():
            stop += 1
        if stop > previous_stop:
            cliques.append(tuple(order[start:stop]))
    return cliques


def _as_vector(values: ArrayLike, name: str) -> Floats:
    vector = as_floats(values, name)
    if vector.ndim != 1:
        raise InputError(f"{name}: expected one axis, received shape {vector.shape}")
    return vector


def _as_pair(first: ArrayLike, second: ArrayLike) -> tuple[Floats, Floats]:
    left, right = _as_vector(first, "first"), _as_vector(second, "second")
    if left.shape != right.shape:
        raise InputError(
            f"second: expected shape {left.shape}, to pair with first, received shape {right.shape}"
        )
    return left, right
