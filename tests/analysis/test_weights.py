"""The decompositions of weighted members, against plain loops."""

from functools import partial
from itertools import product

import numpy as np
import pytest
from analysis.cases import as_given, classification_cases, regression_cases, slow_jackknife
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from scipy.stats import entropy

from pipeline import decompose, decompose_diversity
from pipeline.analysis.metrics import scores
from pipeline.analysis.prediction import Prediction
from pipeline.errors import InputError

close = partial(pytest.approx, rel=1e-8, abs=1e-9, nan_ok=True)
LOSSES = ("squared", "cross_entropy", "zero_one")


def draw_weights(data, values):
    """Weights that vary by repeat. Zeros, ties and a single chosen member are common."""
    rng = np.random.default_rng(data.draw(st.integers(0, 2**32)))
    repeats, members = values.shape[:2]
    weights = rng.integers(data.draw(st.sampled_from([1, 3, 50])), size=(repeats, members)) * 1.0
    weights[np.arange(repeats), rng.integers(members, size=repeats)] += 1
    return weights / weights.sum(axis=1, keepdims=True)


def cases_of(loss, **options):
    return (regression_cases if loss == "squared" else classification_cases)(**options)


def slow_terms(values, weights, y):
    repeats, members, _ = values.shape
    ensemble = np.array([weights[r] @ values[r] for r in range(repeats)])
    means = [weights[:, i] @ values[:, i] / (weights[:, i].sum() or 1) for i in range(members)]
    own = pairs = own_weight = pair_weight = error = ambiguity = 0.0
    for r, i in product(range(repeats), range(members)):
        error += weights[r, i] * np.mean((values[r, i] - y) ** 2) / repeats
        ambiguity += weights[r, i] * np.mean((values[r, i] - ensemble[r]) ** 2) / repeats
        shift = (weights[r] - weights.mean(axis=0)) @ means
        for j in range(members):
            weight = weights[r, i] * weights[r, j]
            both = np.mean((values[r, i] - means[i] + shift) * (values[r, j] - means[j] + shift))
            if i == j:
                own, own_weight = own + weight * both, own_weight + weight
            else:
                pairs, pair_weight = pairs + weight * both, pair_weight + weight
    variance = ensemble.var(axis=0, ddof=1).mean()
    return {
        "mse": np.mean((ensemble - y) ** 2),
        "bias2": np.mean((ensemble.mean(axis=0) - y) ** 2) - variance / repeats,
        "variance": own / own_weight * repeats / (repeats - 1),
        "covariance": pairs / (pair_weight or np.nan) * repeats / (repeats - 1),
        "ambiguity": ambiguity,
        "member_error": error,
        "ensemble_variance": variance,
    }


def slow_diversity(values, weights, y, loss):
    def centroid(outputs, shares):
        if loss != "zero_one":
            return np.average(outputs, axis=0, weights=shares)
        votes = np.zeros(outputs.shape[1:])
        for output, share in zip(outputs, shares, strict=True):
            votes[np.arange(len(y)), output.argmax(axis=-1)] += share
        return votes.round(10)

    def distance(first, second):
        if loss == "squared":
            return np.mean((first - second) ** 2)
        return entropy(softmax(first, axis=-1), softmax(second, axis=-1), axis=-1).mean()

    def error(output):
        if loss == "cross_entropy":
            return -np.log(softmax(output, axis=-1)[np.arange(len(y)), y]).mean()
        return distance(output, y) if loss == "squared" else np.mean(output.argmax(axis=-1) != y)

    total = np.zeros(4)
    for r, i in np.argwhere(weights):
        member, ensemble = values[r, i], centroid(values[r], weights[r])
        centre = centroid(values[:, i], weights[:, i])
        if loss == "zero_one":
            spreads = [error(member) - error(centre), error(member) - error(ensemble)]
        else:
            spreads = [distance(centre, member), distance(ensemble, member)]
        total += weights[r, i] / len(values) * np.array([error(ensemble), error(centre), *spreads])
    effect = "_effect" if loss == "zero_one" else ""
    names = ["expected_loss", "bias", f"variance{effect}", f"diversity{effect}"]
    return dict(zip(names, total, strict=True))


@given(regression_cases(min_repeats=3), st.data())
def test_the_squared_terms_and_their_intervals_are_those_of_the_loops(case, data):
    (values, y), weights = case, draw_weights(data, case[0])
    result = decompose(values, y, weights=7 * weights)
    expected = slow_terms(values, weights, y)
    assert {name: getattr(result, name) for name in expected} == close(expected)
    intervals = slow_jackknife(
        lambda kept: slow_terms(values[kept], weights[kept], y), np.arange(len(values)), level=0.95
    )
    for name, ends in intervals.items():
        assert result.intervals[name] == close(ends)


@given(regression_cases(), st.data(), st.booleans())
def test_the_terms_add_up_wherever_the_targets_zero_lies(case, data, corrected):
    (values, y), weights = case, draw_weights(data, case[0])
    terms = decompose(values, y, weights=weights, corrected=corrected, noise=0.5)
    members, covariance = terms.effective_members, np.nan_to_num(terms.covariance)
    assert terms.mse == close(terms.bias2 + terms.ensemble_variance + 0.5)
    assert terms.mse == close(terms.member_error - terms.ambiguity)
    assert terms.ensemble_variance == close(
        terms.variance / members + (1 - 1 / members) * covariance
    )
    moved = decompose(values + 100, y + 100, weights=weights, corrected=corrected)
    assert (moved.variance, moved.covariance) == close((terms.variance, terms.covariance))


@given(regression_cases(), st.data())
def test_fixed_weights_split_the_covariance_matrix_at_its_diagonal(case, data):
    (values, y), weights = case, draw_weights(data, case[0])[0]
    matrix = np.mean([np.atleast_2d(np.cov(row)) for row in values.transpose(2, 1, 0)], axis=0)
    terms = decompose(values, y, weights=weights)
    assert terms.effective_members == close(1 / (weights @ weights))
    assert terms.variance / terms.effective_members == close(weights**2 @ np.diag(matrix))
    assert terms.ensemble_variance == close(weights @ matrix @ weights)


@pytest.mark.parametrize("loss", LOSSES)
@given(st.data())
def test_the_diversity_terms_and_their_intervals_are_those_of_the_loops(loss, data):
    values, y = data.draw(cases_of(loss, min_repeats=3))
    weights = draw_weights(data, values)
    result = decompose_diversity(values, y, loss=loss, weights=weights, corrected=False)
    assert result.terms == close(slow_diversity(values, weights, y, loss))
    intervals = slow_jackknife(
        lambda kept: slow_diversity(values[kept], weights[kept], y, loss),
        np.arange(len(values)),
        level=0.95,
    )
    for name, ends in as_given(intervals).items():
        assert result.intervals[name] == close(ends, nan_ok=True)

    corrected = decompose_diversity(values, y, loss=loss, weights=weights)
    total, bias, variance, diversity = corrected.terms.values()
    assert total == close(bias + variance - diversity)
    fits = Prediction("points" if loss == "squared" else "logits", values, weights=weights)
    metric = {"squared": "mse", "cross_entropy": "log_loss", "zero_one": "vote_error_rate"}[loss]
    assert total == close(np.mean([scores(fit, y)[metric] for fit in fits]))


@pytest.mark.parametrize("loss", LOSSES)
@given(st.data())
def test_equal_weights_and_a_member_with_none_change_nothing(loss, data):
    values, y = data.draw(cases_of(loss, min_repeats=3))
    ones, plain = [1] * values.shape[1], decompose_diversity(values, y, loss=loss)
    assert decompose_diversity(values, y, loss=loss, weights=ones).terms == plain.terms
    more = np.concatenate([values, 3 * values[::-1, :1]], axis=1)
    padded = decompose_diversity(more, y, loss=loss, weights=[*ones, 0])
    assert padded.terms == close(plain.terms)
    for name, ends in plain.intervals.items():
        assert padded.intervals[name] == close(ends, nan_ok=loss == "zero_one")
    if loss == "squared":
        assert padded.collusion == close(plain.collusion)
        first, second = decompose(values, y), decompose(more, y, weights=[*ones, 0])
        for name in (*first.intervals, "effective_members"):
            assert getattr(second, name) == close(getattr(first, name))


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, 2, 3], r"expected shape \(2,\) or \(3, 2\)"),
        ([1, -1], "at least 0"),
        ([[1, 2], [0, 0], [1, 1]], r"not all 0, received \[0.0, 0.0\]"),
        ([1, np.nan], "must be finite"),
    ],
)
def test_unusable_weights_are_refused(weights, message):
    for function in (decompose, partial(decompose_diversity, loss="squared")):
        with pytest.raises(InputError, match=message):
            function(np.ones((3, 2, 4)), np.ones(4), weights=weights)
