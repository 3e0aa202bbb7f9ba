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
    power = stats.nct.sf(stats.t.ppf(0.975, 9), 9, 1.5 / np.sqrt(2 / 10))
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
            alpha = (0.04 if len(left) > 2 else 0.05) / len(pairs)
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
    assert decision.level == pytest.approx(1 - 0.04 / 3)
    for method, (_, other, difference, *ends) in enumerate(decision.verdicts):
        gaps = errors[:, method] - errors[:, other]
        spread = stats.t(5, gaps.mean(), np.sqrt((1 / 6 + 1 / 9) * gaps.var(ddof=1)))
        assert [difference, *ends] == pytest.approx([gaps.mean(), *spread.interval(1 - 0.04 / 3)])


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
