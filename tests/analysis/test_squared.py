from dataclasses import astuple
from functools import partial
from itertools import permutations

import numpy as np
import pytest
from analysis.cases import coverage, regression_cases, slow_jackknife, standard_errors_off
from hypothesis import given
from hypothesis import strategies as st

from pipeline.analysis.squared import decompose, decompose_ambiguity

close = partial(pytest.approx, rel=1e-10, abs=1e-10, nan_ok=True)
WORKED = [[[1, 2], [3, 0]], [[2, 2], [2, 4]], [[0, 5], [7, 1]]]


def slow_terms(predictions, y, *, corrected):
    repeats, members, _ = predictions.shape
    ddof = int(corrected)
    rows = []
    for row, target in zip(predictions.transpose(2, 1, 0), y, strict=True):
        ensemble = row.mean(axis=0)
        pairs = [np.cov(one, other, ddof=ddof)[0, 1] for one, other in permutations(row, 2)]
        rows.append(
            {
                "mse": np.mean((ensemble - target) ** 2),
                "bias2": (ensemble.mean() - target) ** 2 - ddof * ensemble.var(ddof=ddof) / repeats,
                "variance": np.mean([member.var(ddof=ddof) for member in row]),
                "covariance": np.mean(pairs) if members > 1 else np.nan,
                "ambiguity": np.mean((row - ensemble) ** 2),
                "member_error": np.mean((row - target) ** 2),
                "ensemble_variance": ensemble.var(ddof=ddof),
            }
        )
    return {name: np.mean([row[name] for row in rows]) for name in rows[0]}


@pytest.mark.parametrize(
    ("corrected", "expected"),
    [
        (True, (65 / 24, 5 / 3, 23 / 6, -7 / 4, 77 / 24, 71 / 12)),
        (False, (65 / 24, 145 / 72, 23 / 9, -7 / 6, 77 / 24, 71 / 12)),
    ],
)
def test_worked_example(corrected, expected):
    result = decompose(WORKED, [1, 1], corrected=corrected)
    assert astuple(result)[:6] == close(expected)
    assert (result.noise, result.n_members, result.repeats) == (None, 2, 3)


@given(regression_cases(), st.booleans(), st.sampled_from([(0, 0), (1e9, 0), (1e9, 1e9)]))
def test_the_terms_sum_to_the_error(case, corrected, offsets):
    result = decompose(case[0] + offsets[0], case[1] + offsets[1], corrected=corrected)
    members = result.n_members
    shared = (1 - 1 / members) * result.covariance if members > 1 else 0
    assert result.ensemble_variance == close(result.variance / members + shared)
    assert result.mse == close(result.bias2 + result.ensemble_variance)
    assert result.mse == close(result.member_error - result.ambiguity)


@given(regression_cases(min_repeats=3))
def test_a_large_offset_leaves_the_spreads_and_their_intervals_unchanged(case):
    shifted, y = case[0] + 1e12, case[1]
    far, near = decompose(shifted, y), decompose(shifted - 1e12, y)
    for name in ("variance", "covariance", "ambiguity", "ensemble_variance"):
        assert getattr(far, name) == close(getattr(near, name))
        assert far.intervals[name] == close(near.intervals[name])


@given(regression_cases(min_repeats=3), st.booleans())
def test_terms_and_intervals_equal_the_slow_loops(case, corrected):
    predictions, y = case
    result = decompose(predictions, y, corrected=corrected, level=0.9)
    terms_of = partial(slow_terms, y=y, corrected=corrected)
    intervals = slow_jackknife(terms_of, predictions, level=0.9)
    assert result.intervals.keys() == intervals.keys()
    for name, value in terms_of(predictions).items():
        assert getattr(result, name) == close(value)
        assert result.intervals[name] == close(intervals[name])


@pytest.mark.parametrize("corrected", [True, False])
def test_two_repeats_give_intervals_for_plain_means_only(corrected):
    result = decompose(WORKED[:2], [1, 1], corrected=corrected)
    defined = {name for name, ends in result.intervals.items() if np.isfinite(ends).all()}
    assert defined == {"mse", "member_error", "ambiguity"}
    assert np.isfinite(astuple(result)[:7]).all()


def test_known_noise_is_added_to_the_errors_alone():
    plain, noisy = decompose(WORKED, [1, 1]), decompose(WORKED, [1, 1], noise=0.5)
    assert noisy.noise == 0.5
    for name, ends in plain.intervals.items():
        added = 0.5 * (name in ("mse", "member_error"))
        assert getattr(noisy, name) == close(getattr(plain, name) + added)
        assert noisy.intervals[name] == close(np.add(ends, added))
    assert decompose(WORKED, [1, 1], noise=0).noise == 0


@pytest.mark.parametrize("repeats", [5, 30])
def test_estimates_are_unbiased_and_intervals_cover(repeats):
    rng = np.random.default_rng(0)
    members, rows = 4, 20
    bias = rng.normal(size=rows)
    bias2, shared, own = np.mean(bias**2), 0.25, 1.0
    truth = {
        "mse": bias2 + shared + own / members,
        "bias2": bias2,
        "variance": shared + own,
        "covariance": shared,
        "ambiguity": own * (1 - 1 / members),
        "member_error": bias2 + shared + own,
        "ensemble_variance": shared + own / members,
    }
    studies = bias + rng.normal(scale=own**0.5, size=(1000, repeats, members, rows))
    studies += rng.normal(scale=shared**0.5, size=(1000, repeats, 1, rows))
    results = [decompose(predictions, np.zeros(rows)) for predictions in studies]
    for name, value in truth.items():
        assert standard_errors_off([getattr(result, name) for result in results], value) < 3.5
        assert 0.92 < coverage(results, name, value) < 0.99


def test_intervals_cover_a_little_less_when_all_rows_move_together():
    studies = 1 + np.random.default_rng(0).normal(size=(1000, 30, 1, 1))
    results = [decompose(predictions, [0]) for predictions in studies]
    assert 0.89 < coverage(results, "variance", 1) < 0.95


def test_uncorrected_terms_equal_mlxtend_on_the_same_predictions():
    from mlxtend.evaluate import bias_variance_decomp

    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(40, 3)), rng.normal(size=40)
    recorded = []

    class OneLineAFeature:
        def fit(self, x, y):
            self.lines = [np.polynomial.Polynomial.fit(feature, y, 1) for feature in x.T]
            return self

        def predict(self, x):
            recorded.append([line(feature) for line, feature in zip(self.lines, x.T, strict=True)])
            return np.mean(recorded[-1], axis=0)

    expected = bias_variance_decomp(
        OneLineAFeature(), x[:30], y[:30], x[30:], y[30:], loss="mse", num_rounds=12, random_seed=0
    )
    result = decompose(recorded, y[30:], corrected=False)
    assert (result.mse, result.bias2, result.ensemble_variance) == close(expected)


@given(regression_cases(), st.lists(st.floats(0.01, 100), min_size=5, max_size=5))
def test_weighted_ambiguity_follows_its_definition_at_any_offset(case, weights):
    shifted, shifted_y = case[0][0] + 1e9, case[1] + 1e9
    outputs, y, weights = shifted - 1e9, shifted_y - 1e9, weights[: len(shifted)]
    average = partial(np.average, axis=0, weights=weights)
    result = decompose_ambiguity(shifted, shifted_y, weights=weights)
    assert result.error == close(np.mean((average(outputs) - y) ** 2))
    assert result.ambiguity == close(np.mean(average((outputs - average(outputs)) ** 2)))
    assert result.error == close(result.member_error - result.ambiguity)


def test_a_member_of_weight_zero_is_absent():
    weighted = decompose_ambiguity([[9e9, 9e9], [1, 2], [3, 0]], [1, 1], weights=[0, 2, 2])
    assert astuple(weighted) == astuple(decompose_ambiguity([[1, 2], [3, 0]], [1, 1]))
    assert astuple(weighted) == (0.5, 1.5, 1.0)
