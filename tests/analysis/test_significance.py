from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from pipeline.analysis.significance import (
    holm,
    mean_interval,
    paired_test,
    rank_methods,
    spearman,
)

FIRST, SECOND = np.random.default_rng(0).normal(size=(2, 12))
NAN = np.nan


def test_without_overlap_the_interval_and_test_are_scipys():
    ends = stats.ttest_1samp(FIRST, 0).confidence_interval(0.9)
    expected = (FIRST.mean(), stats.sem(FIRST), *ends, 12)
    assert mean_interval(FIRST, level=0.9) == pytest.approx(expected)
    test = stats.ttest_rel(FIRST, SECOND)
    expected = (np.mean(FIRST - SECOND), *test.confidence_interval(), test.pvalue, 12)
    assert paired_test(FIRST, SECOND) == pytest.approx(expected)


def test_overlap_widens_the_interval_and_leaves_the_standard_error():
    # sd² = 2.5, so (1/5 + 0.2)·sd² = 1; Student's t with 4 degrees of freedom is 2.7764.
    values = [1, 2, 3, 4, 5]
    expected = (3, 0.5**0.5, 3 - 2.7764, 3 + 2.7764, 5)
    assert mean_interval(values, overlap=0.2) == pytest.approx(expected, abs=1e-4)
    expected = (3, 3 - 2.7764, 3 + 2.7764, 2 * stats.t.sf(3, 4), 5)
    assert paired_test(values, [0] * 5, overlap=0.2) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ([3], [1], (2, NAN, NAN, NAN, 1)),
        ([], [], (NAN, NAN, NAN, NAN, 0)),
        ([1, NAN, 3], [1, 2, 2], (NAN, NAN, NAN, NAN, 3)),
        ([1, np.inf], [2, np.inf], (NAN, NAN, NAN, NAN, 2)),
        ([0, 0], [0, 0], (0, 0, 0, 1, 2)),
        ([0.1 + 0.2] * 9, [0.3] * 9, (0, 0, 0, 1, 9)),
        (np.array([2, 5, 9]) / 57, np.array([1, 4, 8]) / 57, (1 / 57, NAN, NAN, 0.25, 3)),
    ],
)
def test_degenerate_pairs_have_defined_results(first, second, expected):
    assert paired_test(first, second) == pytest.approx(expected, nan_ok=True)


def false_positive_rates(*, n_splits, n_datasets=600):
    """Compare two least-squares fits, each on one of two equally useful features."""
    rng = np.random.default_rng(0)
    p_values = []
    for _ in range(n_datasets):
        x = rng.normal(size=(2, 100))
        y = x.sum(axis=0) + rng.normal(size=100)
        order = rng.permuted(np.tile(np.arange(100), (n_splits, 1)), axis=1)
        train, test = order[:, :90], order[:, 90:]
        slope = (x[:, train] * y[train]).sum(axis=-1) / (x[:, train] ** 2).sum(axis=-1)
        errors = np.sqrt(np.mean((slope[..., None] * x[:, test] - y[test]) ** 2, axis=-1))
        p_values.append([paired_test(*errors, overlap=overlap).p for overlap in (0, 10 / 90)])
    return np.mean(np.array(p_values) < 0.05, axis=0)


@pytest.mark.parametrize("n_splits", [5, 20])
def test_equal_learners_on_overlapping_splits_are_rarely_called_different(n_splits):
    plain, corrected = false_positive_rates(n_splits=n_splits)
    assert corrected < 0.075 < plain


def test_holm_on_a_worked_example():
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert holm([0.6, NAN, 0.01, 0.7]) == pytest.approx([1, NAN, 0.03, 1], nan_ok=True)
    assert holm([]).shape == (0,)


@given(st.lists(st.floats(0, 0.2), min_size=1, max_size=8))
def test_holm_rejects_what_the_step_down_procedure_rejects(p_values):
    remaining = sorted(p_values)
    while remaining and remaining[0] * len(remaining) < 0.05:
        remaining.pop(0)
    assert sorted(np.array(p_values)[holm(p_values) >= 0.05]) == remaining


def test_ranking_equals_scipys_tests_with_ties():
    errors = np.random.default_rng(0).integers(8, size=(40, 4)) + np.arange(4)
    ranking = rank_methods(errors)
    assert ranking.reason is None
    assert ranking.mean_ranks == pytest.approx(np.mean([stats.rankdata(row) for row in errors], 0))
    assert ranking.friedman_p == pytest.approx(stats.friedmanchisquare(*errors.T).pvalue)
    pairs = list(combinations(range(4), 2))
    raw = [stats.wilcoxon(errors[:, one], errors[:, other]).pvalue for one, other in pairs]
    assert [ranking.pairwise_p[pair] for pair in pairs] == pytest.approx(holm(raw))
    assert np.array_equal(ranking.pairwise_p, ranking.pairwise_p.T)


def test_cliques_are_maximal_runs_and_may_overlap():
    # Method 3 always wins, and 2 always beats 0; 1 lies between those two and is erratic.
    size = 1 + np.arange(12) / 100
    errors = np.array([size, size / 2 + 2 * size * np.resize([1, -1], 12), 0 * size, -9 * size]).T
    errors[0, 1] = errors[1, 1] = 0.5
    assert rank_methods(errors).cliques == [(3,), (2, 1), (1, 0)]


@pytest.mark.parametrize(("methods", "needed"), [(2, 6), (3, 7), (4, 8), (5, 9), (7, 10)])
def test_the_tests_are_left_out_exactly_when_they_cannot_reject(methods, needed):
    errors = np.outer(np.arange(1, needed + 1), np.arange(methods))
    assert rank_methods(errors).cliques == [(method,) for method in range(methods)]
    fewer = rank_methods(errors[1:])
    assert f"at least {needed} datasets" in fewer.reason
    assert fewer.mean_ranks.tolist() == list(range(1, methods + 1))
    assert np.isnan([fewer.friedman_p, *fewer.pairwise_p.flat]).all()
    assert fewer.cliques == []


def test_degenerate_rankings():
    assert "one method" in rank_methods(np.ones((20, 1))).reason
    identical = rank_methods(np.ones((20, 3)))
    assert (identical.friedman_p, identical.cliques) == (1, [(0, 1, 2)])
    assert (identical.pairwise_p == 1).all()


def test_an_infinite_error_ranks_last():
    errors = np.array([[1.0, 2.0]] * 7 + [[np.inf, np.inf]])
    errors[0, 1] = np.inf
    ranking = rank_methods(errors)
    assert ranking.mean_ranks.tolist() == [8.5 / 8, 15.5 / 8]
    assert ranking.pairwise_p[0, 1] == pytest.approx(2 / 2**7)


def test_equal_methods_are_rarely_separated_across_datasets():
    rankings = [rank_methods(table) for table in np.random.default_rng(0).normal(size=(200, 10, 3))]
    assert np.mean([len(ranking.cliques) > 1 for ranking in rankings]) < 0.08
    assert np.mean([ranking.friedman_p < 0.05 for ranking in rankings]) < 0.08


def test_spearman_equals_scipys_with_ties_and_gaps():
    first, second = np.round(FIRST), np.round(SECOND)
    first[2] = second[5] = NAN
    expected = stats.spearmanr(first, second, nan_policy="omit").statistic
    assert spearman(first, second) == pytest.approx(expected)


@pytest.mark.parametrize("values", [[1, 1, 1, 1], [1, 2, NAN, NAN], [NAN] * 4])
def test_spearman_is_undefined_for_a_constant_or_too_few_pairs(values):
    assert np.isnan(spearman(values, [1, 2, 3, 4]))
