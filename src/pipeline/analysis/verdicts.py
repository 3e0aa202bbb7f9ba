"""The one rule that says which methods are best, behind, equal or unsure.

It is the model confidence set of Hansen, Lunde and Nason (2011). Bonferroni's bound replaces their
bootstrap, which a few splits cannot support. docs/analysis.md says what each verdict claims.
"""

from functools import cache
from math import comb
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pipeline.analysis.checks import Floats

ALPHA = 0.05
# The t-test is approximate: at 5% it errs on 5.2% of simulated datasets. Several pairs share less
# still, as their tests lie far out in t's tail, which real errors fit less well.
PAIR_ALPHA, SHARED_ALPHA = 0.04, 0.03
FEWEST_TIES = 5  # Two methods that differ on half of all splits tie on this many 3% of the time.
Word = Literal["best", "behind", "equal", "unsure"]


class Verdict(NamedTuple):
    """A method's verdict, and its mean error less that of the `other` method that it rests on."""

    word: Word
    other: int | None = None
    difference: float = np.nan
    low: float = np.nan
    high: float = np.nan


class Decision(NamedTuple):
    """The verdicts on one table of errors. A method is known by its column."""

    verdicts: list[Verdict]
    level: float  # of the intervals
    behind: np.ndarray  # (method, method): whether the row was shown to be behind the column


class _Differences:
    """Every pair's paired differences. Each array has the axes (view, method, method)."""

    def __init__(self, views: Floats, overlap: float, groups: np.ndarray) -> None:
        first, second = views[..., :, None], views[..., None, :]
        known = np.isfinite(first) & np.isfinite(second)
        self.views, self.count = views, known.sum(axis=1)
        with np.errstate(all="ignore"):
            gaps = np.where(known, first - second, 0.0)
            size = np.where(known, np.maximum(abs(first), abs(second)), 0.0).max(axis=1)
            rounding = 4 * np.finfo(np.float64).eps * size
            tied = (abs(gaps).max(axis=1) <= rounding) & (self.count > 0)
            self.mean = np.where(tied, 0.0, gaps.sum(axis=1) / self.count)
            spread = np.where(known, gaps - self.mean[:, None], 0.0)
            variance = (spread**2).sum(axis=1) / (self.count - 1)
            self.error = np.sqrt(variance * (1 / self.count + overlap))
        self.constant = abs(spread).max(axis=1) <= rounding
        copies = (groups[:, None] == groups) & (self.count > 1)
        self.tied = tied & (copies | (self.count >= FEWEST_TIES))

    def alpha(self, n_methods: int) -> float:
        """Return the level of each pair's test, with this many methods in contention."""
        return SHARED_ALPHA / comb(n_methods, 2) if n_methods > 2 else PAIR_ALPHA

    def interval(self, alpha: float) -> tuple[Floats, Floats]:
        """Return the ends (method, method) that enclose every view's t interval.

        A difference that is the same on every split has no spread, and error rates do that by
        chance. It has no interval unless the sign test rejects it, or it is a tie that counts.
        """
        from scipy.special import stdtrit

        counts = np.arange(self.count.max() + 1)
        half_width = stdtrit(counts - 1, 1 - alpha / 2)[self.count] * self.error
        certain = self.tied | ((2.0 ** (1 - self.count) < alpha) & (self.mean != 0))
        half_width = np.where(self.constant, np.where(certain, 0.0, np.nan), half_width)
        return (self.mean - half_width).min(axis=0), (self.mean + half_width).max(axis=0)


class _SignedRanks(_Differences):
    """Independent differences, judged by Wilcoxon's exact test, which no huge one can swamp."""

    def alpha(self, n_methods: int) -> float:
        return ALPHA / max(comb(n_methods, 2), 1)

    def interval(self, alpha: float) -> tuple[Floats, Floats]:
        """Return the ends that enclose every view's Hodges-Lehmann interval, and its mean.

        With the mean inside, no finding contradicts the order of the means.
        """
        low, high = np.full((2, *self.mean.shape), np.nan)
        for at in np.ndindex(self.mean.shape):
            view, first, second = at
            pair = self.views[view][:, [first, second]]
            gaps = np.subtract(*pair[np.isfinite(pair).all(axis=1)].T)
            if self.tied[at]:
                low[at] = high[at] = 0.0
            elif depth := np.searchsorted(_rank_sum_cdf(len(gaps)), alpha / 2):
                midpoints = np.sort((gaps[:, None] + gaps)[np.tri(len(gaps), dtype=bool)]) / 2
                low[at], high[at] = midpoints[depth - 1], midpoints[-depth]
        return np.minimum(low, self.mean).min(axis=0), np.maximum(high, self.mean).max(axis=0)


@cache
def _rank_sum_cdf(count: int) -> Floats:
    """Return the distribution function of the sum of the positive ranks, if signs are random."""
    chances = np.ones(1)
    for rank in range(1, count + 1):
        chances = (np.pad(chances, (0, rank)) + np.pad(chances, (rank, 0))) / 2
    return chances.cumsum()


def decide(
    errors: ArrayLike,
    *,
    margin: float,
    overlap: float = 0.0,
    also: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    by_ranks: bool = False,
    n_tests: int = 1,
) -> Decision:
    """Give each method a verdict from `errors` (split, method), where lower is better.

    Every pair of the m methods in contention gets a paired t-test at 3% / (m choose 2), or at 4%
    if m is 2, with `overlap` as in `mean_interval`. A method that loses one is behind, and the rest
    are tested again. One within ±`margin` of the leader is equal, and never behind. With
    `by_ranks`, for rows that are datasets, it is the signed-rank test at 5% / (m choose 2).
    If this is one of `n_tests` decisions that must hold together, each level is divided by that.

    NaN is a split without a score. A method that has one cannot lead or be equal, and is tested on
    its other splits. A finding must hold in `also`, a second table of the same shape, as well.
    Methods with the same label in `groups` are copies and count once. By default those are the
    methods with the same errors.
    """
    table = np.asarray(errors, dtype=np.float64)
    scored = np.isfinite(table)
    whole = np.asarray(scored[scored.any(axis=1)].all(axis=0) & scored.any())
    n_methods = table.shape[1]
    behind = np.zeros((n_methods, n_methods), dtype=bool)
    if not whole.any():
        return Decision([Verdict("unsure")] * n_methods, 1 - ALPHA, behind)
    views = np.array([table] if also is None else [table, also], dtype=np.float64)
    columns = [column.tobytes() for column in table.T]
    labels = np.array([*map(columns.index, columns)] if groups is None else groups)
    pairs = (_SignedRanks if by_ranks else _Differences)(views, overlap, labels)
    means = np.where(scored, table, 0).sum(axis=0) / scored.sum(axis=0).clip(min=1)
    leader, *rivals = (int(at) for at in np.lexsort((means, ~whole)) if scored[:, at].any())

    contending, count = scored.any(axis=0), n_methods + 1
    while (left := len(set(labels[contending]))) < count:
        count, alpha = left, pairs.alpha(left) / n_tests
        low, high = pairs.interval(alpha)
        near = (low[:, leader] >= -margin) & (high[:, leader] <= margin)
        behind = (behind | ((low > 0) & contending & whole)) & ~near[:, None]
        contending &= ~behind.any(axis=1)

    def verdict(word: Word, method: int, other: int) -> Verdict:
        numbers = pairs.mean[0], low, high
        return Verdict(word, other, *(float(values[method, other]) for values in numbers))

    verdicts = [Verdict("unsure")] * n_methods
    for method in rivals:
        if behind[method].any():
            ahead = [leader] if low[method, leader] > 0 else []
            ahead += [other for other in rivals if behind[method, other]]
            verdicts[method] = verdict("behind", method, ahead[0])
        else:
            equal = near[method] and whole[method]
            verdicts[method] = verdict("equal" if equal else "unsure", method, leader)
    outcomes: tuple[tuple[Word, Word], ...] = (
        ("equal", "equal"),
        ("unsure", "unsure"),
        ("behind", "best"),
    )
    for theirs, word in outcomes:
        if nearest := [method for method in rivals if verdicts[method][:2] == (theirs, leader)]:
            verdicts[leader] = verdict(word, leader, nearest[0])
            behind[:, leader] |= behind.any(axis=1) & (low[:, leader] > 0)
            break
    return Decision(verdicts, 1 - alpha, behind)


def narrowing(now: tuple[int, float], later: tuple[int, float], level: float) -> float:
    """Return an interval's width `later` over its width `now`, if the spread stays as it is.

    Each is a number of splits and their overlap.
    """
    from scipy.special import stdtrit

    first, second = (
        stdtrit(count - 1, (1 + level) / 2) * np.sqrt(1 / count + overlap)
        for count, overlap in (now, later)
    )
    return float(second / first)
