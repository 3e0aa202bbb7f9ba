from itertools import combinations
from math import ceil, sqrt

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from pipeline.analysis.measures import diversity_measures, vote_terms
from pipeline.analysis.voting import decompose_vote


def slow_measures(correct):
    members = len(correct)
    pairs = []
    for one, other in combinations(correct, 2):
        both, neither = np.mean(one & other), np.mean(~one & ~other)
        cross = np.mean(one & ~other) * np.mean(~one & other)
        yule = (both * neither - cross) / (both * neither + cross)
        pairs.append((yule, np.corrcoef(one, other)[0, 1], np.mean(one != other), neither))
    right, accuracy = correct.sum(axis=0), correct.mean()
    failing = {count: np.mean(members - right == count) for count in range(members + 1)}
    one_fails = sum(count / members * share for count, share in failing.items())
    two_fail = sum(count * (count - 1) * share for count, share in failing.items())
    unique = sum((members - count) * failing[count] for count in range(1, members + 1))
    yule, correlation, disagreement, double_fault = np.mean(pairs, axis=0)
    return {
        "q": yule,
        "correlation": correlation,
        "disagreement": disagreement,
        "double_fault": double_fault,
        "entropy": np.mean(np.minimum(right, members - right)) / (members - ceil(members / 2)),
        "kohavi_wolpert": (members - 1) / (2 * members) * disagreement,
        "kappa": 1 - disagreement / (2 * accuracy * (1 - accuracy)),
        "difficulty": np.var(right / members),
        "generalised_diversity": 1 - two_fail / (members * (members - 1)) / one_fails,
        "coincident_failure": unique / (members - 1) / (1 - failing[0]),
    }


def undefined(measures):
    return {name for name, value in measures.items() if np.isnan(value)}


@given(st.integers(2, 7), st.integers(2, 30), st.integers(0, 2**32))
def test_measures_equal_the_slow_loops(members, rows, seed):
    rng = np.random.default_rng(seed)
    correct = np.array([rng.permutation(rows) < rng.integers(1, rows) for _ in range(members)])
    assert diversity_measures(correct) == pytest.approx(slow_measures(correct), abs=1e-10)


def test_a_pair_worked_out_from_its_table():
    correct = np.repeat([[1, 1], [1, 0], [0, 1], [0, 0]], [5, 2, 1, 2], axis=0).T
    expected = [2 / 3, 8 / sqrt(504), 0.3, 0.2, 0.3, 0.075, 31 / 91, 0.1525, 3 / 7, 0.6]
    assert list(diversity_measures(correct).values()) == pytest.approx(expected)


def test_a_constant_member_is_left_out_of_q_and_correlation_only():
    measures = diversity_measures([[1, 0, 1], [1, 0, 1], [1, 1, 1]])
    assert (measures["q"], measures["correlation"]) == (1, 1)
    assert measures["disagreement"] == pytest.approx(2 / 9)


def test_members_that_are_always_right():
    measures = diversity_measures(np.ones((3, 4), dtype=bool))
    assert undefined(measures) == {"q", "correlation", "kappa", "generalised_diversity"}
    assert np.nanmax(np.abs(list(measures.values()))) == 0


def test_members_that_are_always_wrong():
    measures = diversity_measures(np.zeros((3, 4), dtype=bool))
    assert undefined(measures) == {"q", "correlation", "kappa"}
    assert measures["double_fault"] == 1
    assert measures["generalised_diversity"] == measures["coincident_failure"] == 0


@pytest.mark.parametrize(("correct", "difficulty"), [([True, False], 0.25), ([True, True], 0)])
def test_one_member_has_two_measures(correct, difficulty):
    measures = diversity_measures([correct])
    defined = {name: measures[name] for name in measures.keys() - undefined(measures)}
    assert defined == {"kohavi_wolpert": 0, "difficulty": difficulty}


def test_vote_terms_are_t_intervals_over_the_repeats_that_define_them():
    rng = np.random.default_rng(0)
    logits, y = rng.normal(size=(6, 4, 25, 3)), rng.integers(3, size=25)
    logits[0] = np.eye(3)[y]
    repeats = [
        diversity_measures(labels == y) | vars(decompose_vote(labels, y))
        for labels in logits.argmax(axis=-1)
    ]
    terms = vote_terms(logits, y, level=0.9)
    assert terms.keys() == repeats[0].keys() - {"error"}
    assert "q" in undefined(repeats[0])
    for name, term in terms.items():
        values = [repeat[name] for repeat in repeats]
        ends = stats.ttest_1samp(values, 0, nan_policy="omit").confidence_interval(0.9)
        assert term == pytest.approx((np.nanmean(values), *ends))


def test_vote_terms_of_one_network_fitted_once():
    terms = vote_terms([[[[0, 1], [0, 1]]]], [0, 1])
    assert np.isnan(terms["q"]).all()
    assert terms["member_error"] == pytest.approx((0.5, np.nan, np.nan), nan_ok=True)
