"""The rule behind the verdicts: its false findings, its power and its edge cases."""

from itertools import permutations

import numpy as np
import pytest
from scipy import stats

from pipeline.analysis.verdicts import decide

NAN = np.nan
RUNS = 600
WOBBLE = np.array([0.0, 0.01, -0.01, 0.02, -0.02])


def words(errors, margin=0.0, **options):
    return [verdict.word for verdict in decide(errors, margin=margin, **options).verdicts]


def independent(random, n_splits, count):
    return random.normal(size=(n_splits, count))


def unequal(random, n_splits, count):
    """Spreads from 1 to 100, in three families whose members move together."""
    families = random.normal(size=(n_splits, 3))[:, np.arange(count) % 3]
    own = np.geomspace(0.05, 2, count) * random.normal(size=(n_splits, count))
    return np.geomspace(1, 100, count) * (families + own)


def copied(random, n_splits, count):
    return independent(random, n_splits, count)[:, np.arange(count) // 3]


def counted(random, n_splits, count):
    return random.binomial(20, 0.1, size=(n_splits, count)) / 20


@pytest.mark.parametrize(
    ("draw", "n_splits", "count"),
    [
        *((independent, *size) for size in [(2, 2), (5, 2), (3, 10), (20, 10), (5, 30)]),
        *((unequal, *size) for size in [(3, 3), (20, 10), (5, 30)]),
        (copied, 5, 12),
        (counted, 5, 4),
    ],
)
def test_equal_methods_seldom_give_a_finding(draw, n_splits, count):
    random = np.random.default_rng(0)
    found = sum(
        bool({"best", "behind"} & set(words(draw(random, n_splits, count)))) for _ in range(RUNS)
    )
    assert found <= stats.binom.ppf(0.99, RUNS, 0.05)


def test_nor_do_equally_good_fits_on_splits_that_share_rows():
    random, found = np.random.default_rng(6), 0
    for _ in range(RUNS):
        x = random.normal(size=(100, 10))
        y = x.sum(axis=1, keepdims=True) / np.sqrt(10) + random.normal(size=(100, 1))
        test, train = np.split(random.random((5, 100)).argsort(), [10], axis=1)
        slopes = (x * y)[train].sum(axis=1) / (x**2)[train].sum(axis=1)  # Each has one input.
        errors = np.sqrt(((x[test] * slopes[:, None] - y[test]) ** 2).mean(axis=1))
        found += bool({"best", "behind"} & set(words(errors, overlap=1 / 9)))
    assert found <= stats.binom.ppf(0.99, RUNS, 0.05)


def test_the_levels_leave_room_for_errors_that_are_not_normal():
    """Too few runs of `decide` fit in a test to tell 5.2% from 5%, so its first round is redone."""
    random, runs, count = np.random.default_rng(7), 20_000, 2
    x = random.normal(size=(runs, 100, count))
    y = x.sum(axis=2, keepdims=True) / np.sqrt(count) + random.normal(size=(runs, 100, 1))
    test = np.arange(runs)[:, None, None], random.random((runs, 5, 100)).argpartition(10)[..., :10]
    products, squares = (one.sum(axis=1)[:, None] - one[test].sum(axis=2) for one in (x * y, x**2))
    errors = np.sqrt(((x[test] * (products / squares)[:, :, None] - y[test]) ** 2).mean(axis=2))
    gaps = errors[..., 0] - errors[..., 1]
    t = abs(gaps.mean(axis=1)) / gaps.std(axis=1, ddof=1) / np.sqrt(1 / 5 + 1 / 9)
    found = t > stats.t.ppf((1 + decide(errors[0], margin=0).level) / 2, 4)
    assert ["best" in words(one, overlap=1 / 9) for one in errors[:200]] == list(found[:200])
    assert stats.binomtest(found.sum(), runs, 0.05, alternative="less").pvalue < 0.001


def heavy(random, n_datasets, count, lags=0.0):
    """Log errors, on datasets whose methods differ by anything from a thousandth to manyfold."""
    scales = 0.05 * np.exp(1.5 * random.normal(size=(n_datasets, 1)))
    return scales * (lags + random.normal(size=(n_datasets, count)))


@pytest.mark.parametrize(
    ("draw", "n_datasets", "count"), [(heavy, 22, 2), (heavy, 22, 4), (counted, 12, 3)]
)
def test_equal_methods_seldom_give_a_finding_across_datasets(draw, n_datasets, count):
    random = np.random.default_rng(8)
    verdicts = (words(draw(random, n_datasets, count), by_ranks=True) for _ in range(RUNS))
    assert sum("behind" in own for own in verdicts) <= stats.binom.ppf(0.99, RUNS, 0.05)


def test_a_few_huge_ratios_hide_no_poor_method():
    random = np.random.default_rng(9)
    tables = [heavy(random, 22, 6, np.array([0, 0, 0, 0, 0, 2])) for _ in range(100)]
    assert sum(words(table, by_ranks=True)[-1] == "behind" for table in tables) > 90
    assert sum(words(table)[-1] == "behind" for table in tables) < 50


def test_the_signed_ranks_agree_with_scipys():
    random, seen = np.random.default_rng(10), set()
    for count in range(2, 40):
        gaps = random.normal(0.5, 1, count)
        found = stats.wilcoxon(gaps, method="exact").pvalue < 0.05
        assert ("behind" in words(np.c_[0 * gaps, gaps], by_ranks=True)) == found
        seen.add(found)
    assert len(seen) == 2


@pytest.mark.parametrize(
    ("gaps", "expected"),
    [
        ([1, 2, 3, 4, 500], "unsure unsure"),
        ([1, 2, 3, 4, 5, 600], "best behind"),
        ([1] * 19 + [-100], "unsure unsure"),  # The ranks and the means disagree.
        ([0.01, -0.01] * 10, "equal equal"),
        ([0.01, -0.01] * 10 + [9], "unsure unsure"),  # The means are not within the margin.
        ([0, 0], "equal equal"),
    ],
)
def test_what_each_verdict_takes_across_datasets(gaps, expected):
    assert words(np.c_[np.zeros(len(gaps)), gaps], margin=0.1, by_ranks=True) == expected.split()


@pytest.mark.parametrize("gap", [0.5, 2, 50])
def test_worse_methods_do_not_bring_false_findings_among_the_equal_ones(gap):
    random, means = np.random.default_rng(1), np.repeat([0, gap], [3, 7])
    verdicts = (words(means + independent(random, 10, 10))[:3] for _ in range(RUNS))
    found = sum(bool({"best", "behind"} & set(own)) for own in verdicts)
    assert found <= stats.binom.ppf(0.99, RUNS, 0.05)


@pytest.mark.parametrize("n_poor", [0, 8])
def test_its_power_is_one_t_tests_however_many_poor_methods_there_are(n_poor):
    random, means = np.random.default_rng(2), np.array([0, 1.5] + [100] * n_poor)
    found = [words(means + independent(random, 10, len(means)))[0] for _ in range(RUNS)]
    power = stats.nct.sf(stats.t.ppf(0.98, 9), 9, 1.5 / np.sqrt(2 / 10))
    assert found.count("best") / RUNS == pytest.approx(power, abs=0.04)


def test_one_method_well_ahead_of_nine_equal_ones_is_found():
    random, means = np.random.default_rng(3), np.array([0] + [2] * 9)
    found = [words(means + independent(random, 20, 10))[0] for _ in range(200)]
    assert found.count("best") > 0.9 * 200


def test_it_agrees_with_scipys_tests_made_one_at_a_time():
    random, seen = np.random.default_rng(4), set()
    for _ in range(12):
        errors = random.uniform(0, 3, 5) + random.uniform(0.2, 1, 5) * random.normal(size=(8, 5))
        left = set(range(5))
        while len(left) > 1:
            pairs = list(permutations(left, 2))
            first, second = (errors[:, side] for side in zip(*pairs, strict=True))
            p = stats.ttest_rel(first, second, alternative="greater").pvalue
            alpha = (0.03 if len(left) > 2 else 0.04) / len(pairs)
            if not (beaten := {pairs[at][0] for at in np.flatnonzero(p < alpha)}):
                break
            left -= beaten
        kept = "best" if len(left) == 1 else "unsure"
        assert words(errors) == [kept if at in left else "behind" for at in range(5)]
        seen.add(len(left))
    assert len(seen) > 2


def test_an_interval_has_nadeau_and_bengios_variance():
    errors = np.random.default_rng(5).normal(size=(6, 3))
    decision = decide(errors, margin=0, overlap=1 / 9)
    assert decision.level == pytest.approx(1 - 0.03 / 3)
    for method, (_, other, difference, *ends) in enumerate(decision.verdicts):
        gaps = errors[:, method] - errors[:, other]
        spread = stats.t(5, gaps.mean(), np.sqrt((1 / 6 + 1 / 9) * gaps.var(ddof=1)))
        assert [difference, *ends] == pytest.approx([gaps.mean(), *spread.interval(1 - 0.03 / 3)])


@pytest.mark.parametrize(
    ("gaps", "expected"),
    [
        ([1 + WOBBLE], "best behind"),
        ([WOBBLE + 0.001], "equal equal"),
        ([WOBBLE + 0.05], "equal equal"),  # It is surely worse, but within the margin.
        ([WOBBLE + 0.1], "best behind"),
        ([20 * WOBBLE + 0.1], "unsure unsure"),
        ([0 * WOBBLE, 1 + WOBBLE], "equal equal behind"),
        ([20 * WOBBLE + 0.1, 5 + WOBBLE], "unsure unsure behind"),
        ([1 + 0 * WOBBLE], "unsure unsure"),  # Five equal gaps of an error rate may be chance.
        ([[-1, -1.1, -1, -1.2, NAN]], "unsure unsure"),  # It may have lost the hardest split.
        ([[1, 1.1, 1, 1.2, NAN]], "best behind"),
        ([[0, 0, 0, 0, NAN]], "unsure unsure"),
        ([1 + WOBBLE, NAN * WOBBLE], "best behind unsure"),
        ([], "unsure"),
    ],
)
def test_what_each_verdict_takes(gaps, expected):
    first = np.arange(5.0, 10.0)
    errors = np.array([first, *(first + gap for gap in gaps)]).T
    assert words(errors, margin=0.1) == expected.split()
    assert words(errors[:, ::-1], margin=0.1) == expected.split()[::-1]


def test_one_split_settles_nothing():
    assert words([[1, 1, 100]], margin=0.1) == ["unsure"] * 3


def test_a_tie_on_few_splits_counts_only_between_copies():
    assert words(np.ones((3, 2)), groups=[0, 1]) == ["unsure"] * 2
    assert words(np.ones((3, 2)), groups=[0, 0]) == ["equal"] * 2
    assert words(np.zeros((5, 2)), groups=[0, 1]) == ["equal"] * 2


def test_a_method_can_be_behind_one_that_does_not_lead():
    errors = np.array([100 * WOBBLE + 4.9, 5 + 0 * WOBBLE, 6 + WOBBLE]).T
    verdicts = decide(errors, margin=0).verdicts
    assert [verdict[:2] for verdict in verdicts] == [("unsure", 1), ("unsure", 0), ("behind", 1)]
