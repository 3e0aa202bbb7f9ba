"""Generated predictions, and the jackknife written as the obvious loop."""

import numpy as np
from hypothesis import strategies as st
from scipy import stats

from pipeline.analysis import metrics
from pipeline.analysis.prediction import Prediction


@st.composite
def regression_cases(draw, *, min_repeats=2):
    """(repeat, member, row) predictions of correlated, unlike members, and targets."""
    repeats = draw(st.integers(min_repeats, 7))
    members, rows = draw(st.integers(1, 5)), draw(st.integers(1, 6))
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    shared = rng.normal(size=(repeats, 1, rows)) * rng.normal(size=(members, 1))
    own = rng.normal(size=(members, rows)) + rng.normal(size=(repeats, members, rows))
    return shared + own, rng.normal(size=rows)


@st.composite
def classification_cases(draw, *, min_repeats=2, scales=(0.01, 1.0, 5.0)):
    """(repeat, member, row, class) logits and codes. Ties and missing classes are common."""
    shape = tuple(
        draw(st.integers(low, high)) for low, high in [(min_repeats, 6), (1, 5), (1, 6), (2, 4)]
    )
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    logits = rng.normal(size=shape)
    if draw(st.booleans()):
        logits = np.sign(logits)
    return logits * draw(st.sampled_from(scales)), rng.integers(shape[3], size=shape[2])


def slow_jackknife(terms_of, predictions, *, level):
    """Recompute every term with each repeat deleted: name -> (low, high)."""
    repeats = len(predictions)
    left_out = [terms_of(np.delete(predictions, repeat, axis=0)) for repeat in range(repeats)]
    intervals = {}
    for name, value in terms_of(predictions).items():
        values = np.array([terms[name] for terms in left_out])
        error = np.sqrt((repeats - 1) / repeats * np.sum((values - values.mean()) ** 2))
        half_width = stats.t.ppf((1 + level) / 2, repeats - 1) * error
        intervals[name] = (value - half_width, value + half_width)
    return intervals


def slow_vote(labels):
    """The most frequent label, and the smallest of those that tie."""
    return max(sorted(set(labels)), key=list(labels).count)


def as_given(intervals):
    """The intervals as they are given: the 0-1 bias and variance effect have none."""
    lacking = ("bias", "variance_effect") if "variance_effect" in intervals else ()
    return intervals | dict.fromkeys(lacking, (np.nan, np.nan))


def coverage(results, name, truth):
    """The share of results whose interval for `name` holds the truth."""
    low, high = np.array([result.intervals[name] for result in results]).T
    return np.mean((low <= truth) & (truth <= high))


def standard_errors_off(estimates, truth):
    return abs(np.mean(estimates) - truth) / stats.sem(estimates)


def of_one_fit(function, kind):
    """A metric as a function of one ensemble's outputs, `(member, row, ...)`."""
    return lambda outputs, y: function(Prediction(kind, np.asarray(outputs)[None]), y)


point_scores, class_scores = (
    of_one_fit(metrics.scores, "points"),
    of_one_fit(metrics.scores, "logits"),
)
reliability = of_one_fit(metrics.reliability, "logits")
