import pickle
from functools import partial

import numpy as np
import pytest
from analysis.cases import (
    as_given,
    class_scores,
    classification_cases,
    coverage,
    regression_cases,
    slow_jackknife,
    slow_vote,
    standard_errors_off,
)
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from scipy.stats import entropy, gmean

from pipeline.analysis.diversity import decompose_diversity
from pipeline.analysis.squared import decompose

close = partial(pytest.approx, rel=1e-10, abs=1e-10)


def slow_squared(predictions, y):
    centroids = predictions.mean(axis=0)
    ensembles = predictions.mean(axis=1, keepdims=True)
    return {
        "expected_loss": np.mean((ensembles - y) ** 2),
        "bias": np.mean((centroids - y) ** 2),
        "variance": np.mean((predictions - centroids) ** 2),
        "diversity": np.mean((predictions - ensembles) ** 2),
    }


def slow_cross_entropy(logits, y):
    members = softmax(logits, axis=-1)
    truth = np.eye(logits.shape[-1])[y]
    centroids, ensembles = gmean(members, axis=0), gmean(members, axis=1, keepdims=True)
    divergence = partial(entropy, axis=-1)  # normalises both arguments
    return {
        "expected_loss": divergence(truth, ensembles).mean(),
        "bias": divergence(truth, centroids).mean(),
        "variance": divergence(centroids, members).mean(),
        "diversity": divergence(ensembles, members).mean(),
    }


def slow_zero_one(logits, y):
    labels = logits.argmax(axis=-1)
    bias = np.mean(np.apply_along_axis(slow_vote, 0, labels) != y)
    error = np.mean(np.apply_along_axis(slow_vote, 1, labels) != y)
    return {
        "expected_loss": error,
        "bias": bias,
        "variance_effect": np.mean(labels != y) - bias,
        "diversity_effect": np.mean(labels != y) - error,
    }


SLOW = {"squared": slow_squared, "cross_entropy": slow_cross_entropy, "zero_one": slow_zero_one}


@pytest.mark.parametrize("loss", SLOW)
@given(data=st.data())
def test_terms_and_intervals_equal_the_slow_loops(loss, data):
    cases = regression_cases if loss == "squared" else classification_cases
    predictions, y = data.draw(cases(min_repeats=3))
    result = decompose_diversity(predictions, y, loss=loss, corrected=False, level=0.8)
    assert result.terms == close(SLOW[loss](predictions, y))
    intervals = slow_jackknife(partial(SLOW[loss], y=y), predictions, level=0.8)
    for name, ends in as_given(intervals).items():
        assert result.intervals[name] == close(ends, nan_ok=True)


@pytest.mark.parametrize("loss", ["squared", "cross_entropy"])
@given(data=st.data())
def test_the_correction_is_quenouilles(loss, data):
    predictions, y = data.draw(regression_cases() if loss == "squared" else classification_cases())
    repeats = len(predictions)
    left_out = [SLOW[loss](np.delete(predictions, repeat, axis=0), y) for repeat in range(repeats)]
    expected = {
        name: repeats * value - (repeats - 1) * np.mean([terms[name] for terms in left_out])
        for name, value in SLOW[loss](predictions, y).items()
    }
    assert decompose_diversity(predictions, y, loss=loss).terms == close(expected)


@given(regression_cases(), st.booleans(), st.sampled_from([0, 1e9]))
def test_squared_terms_sum_to_the_error_and_agree_with_decompose(case, corrected, offset):
    predictions, y = case[0] + offset, case[1] + offset
    result = decompose_diversity(predictions, y, loss="squared", corrected=corrected, noise=0.3)
    assert result.expected_loss == close(
        result.noise + result.bias + result.variance - result.diversity
    )
    other = decompose(predictions, y, corrected=corrected, noise=0.3)
    assert (result.expected_loss, result.variance) == (other.mse, other.variance)
    assert result.diversity == other.ambiguity


@pytest.mark.parametrize(
    ("loss", "score"), [("cross_entropy", "log_loss"), ("zero_one", "vote_error_rate")]
)
@given(case=classification_cases(scales=(1.0, 1e4)), corrected=st.booleans())
def test_class_terms_sum_to_the_mean_score_even_when_saturated(loss, score, case, corrected):
    logits, y = case
    result = decompose_diversity(logits, y, loss=loss, corrected=corrected)
    expected_loss, bias, variance, diversity = result.terms.values()
    assert expected_loss == close(bias + variance - diversity)
    assert expected_loss == close(np.mean([class_scores(repeat, y)[score] for repeat in logits]))


@given(classification_cases())
def test_a_large_offset_in_the_logits_changes_nothing(case):
    shifted, y = case[0] + 1e9, case[1]
    far = decompose_diversity(shifted, y, loss="cross_entropy")
    assert far.terms == close(decompose_diversity(shifted - 1e9, y, loss="cross_entropy").terms)


@pytest.mark.parametrize("loss", ["cross_entropy", "zero_one"])
def test_simulated_classifiers_are_estimated_and_covered(loss):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=20)
    centre = rng.normal(size=(20, 3)) + 1.5 * np.eye(3)[y]

    def draw(repeats):
        shared = rng.normal(size=(repeats, 1, 20, 3))
        return centre + 0.7 * (shared + rng.normal(size=(repeats, 4, 20, 3)))

    studies = [draw(30) for _ in range(300)]
    results = [decompose_diversity(logits, y, loss=loss) for logits in studies]
    truth = SLOW[loss](centre[None, None], y)["bias"]
    lacking = {"bias", "variance_effect"} if loss == "zero_one" else set()
    pooled = decompose_diversity(np.concatenate(studies), y, loss=loss, corrected=False)
    for name, value in (pooled.terms | {"bias": truth}).items():
        assert name in lacking or coverage(results, name, value) > 0.92
    if loss == "cross_entropy":
        assert standard_errors_off([result.bias for result in results], truth) < 3
        plain = [slow_cross_entropy(logits, y)["bias"] for logits in studies]
        assert standard_errors_off(plain, truth) > 3


@pytest.mark.parametrize("loss", ["cross_entropy", "zero_one"])
def test_two_repeats_give_no_interval_for_bias_or_variance(loss):
    logits = np.random.default_rng(0).normal(size=(2, 3, 4, 2))
    intervals = decompose_diversity(logits, [0, 1, 1, 0], loss=loss).intervals
    assert [np.isnan(ends).all() for ends in intervals.values()] == [False, True, True, False]


def test_terms_are_attributes_and_survive_pickling():
    result = decompose_diversity(np.ones((3, 2, 1, 2)), [1], loss="zero_one")
    assert pickle.loads(pickle.dumps(result)).bias == 1
    with pytest.raises(AttributeError, match="variance_effect"):
        _ = result.variance


def test_collusion_is_the_share_of_the_spread_that_is_constant():
    random = np.random.default_rng(0)
    y, shapes = random.normal(size=50), random.normal(size=(4, 3, 50))
    shapes -= shapes.mean(axis=-1, keepdims=True)
    offsets = np.array([-2.0, 0, 2])[:, None]

    def collusion(predictions):
        return decompose_diversity(predictions + y, y, loss="squared").collusion

    assert collusion(shapes) == pytest.approx(0)
    assert collusion(0 * shapes + offsets) == pytest.approx(1)
    assert collusion(shapes + offsets) == pytest.approx(8 / 3 / (8 / 3 + shapes.var(axis=1).mean()))
    assert np.isnan(collusion(shapes[:, :1]))
    # A shift of all of a member's logits changes none of its probabilities.
    logits = np.stack([0 * shapes, shapes + offsets], axis=-1) + random.normal(size=(4, 3, 50, 1))
    terms = decompose_diversity(logits, (y > 0).astype(int), loss="cross_entropy")
    assert terms.collusion == pytest.approx(collusion(shapes + offsets))
