"""Predicted standard deviations, on data whose noise is known."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.stats import norm
from sklearn.datasets import make_friedman1
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from pipeline import NCLClassifier, NCLRegressor
from pipeline.analysis.calibration import fit_calibration
from pipeline.errors import InputError

SETTINGS = {"n_members": 5, "n_hidden": 32, "batch_size": 128, "steps": 1500}
SETTINGS |= {"output": "gaussian", "learning_rate": 0.02, "weight_decay": 3e-3}
SETTINGS |= {"n_layers": 1, "activation": "tanh"}


def uneven(n_rows, seed):
    """Friedman's function, with noise from 0.5 to 3 along an input that it does not use."""
    x, truth = make_friedman1(n_rows, random_state=seed)
    sds = 0.5 + 2.5 * x[:, 5]
    return x, truth + sds * np.random.default_rng(seed).normal(size=n_rows), truth, sds


@pytest.mark.parametrize("lam", [0, 0.9, 1])
def test_it_is_near_the_best_possible_and_covers_quiet_and_noisy_rows(lam):
    model = NCLRegressor(lam=lam, **SETTINGS).fit(*uneven(2000, 0)[:2])
    x, y, truth, sds = uneven(10_000, 1)
    assert model.engine_ == "fused"
    nll = -norm.logpdf(y, *model.predict(x, return_std=True)).mean()
    assert 0 < nll + norm.logpdf(y, truth, sds).mean() < 0.15
    low, high = model.predict_interval(x).T
    for rows in (x[:, 5] < 0.25, x[:, 5] > 0.75):
        assert 0.85 < ((low < y) & (y < high))[rows].mean() < 0.95


def test_a_plain_output_has_one_deviation_from_rows_that_it_did_not_see():
    x, y = make_friedman1(2150, noise=1, random_state=0)
    model = NCLRegressor(n_hidden=32, weight_decay=0).fit(x[:150], y[:150])
    means, sds = model.predict(x[150:], return_std=True)
    assert_array_equal(means, model.predict(x[150:]))
    assert np.ptp(sds) == 0
    assert np.std(model.predict(x[:150]) - y[:150]) < 0.2 * sds[0]
    # The refits have 120 rows and not 150, which on this task raises their error by a third.
    assert 1 < sds[0] / np.std(means - y[150:]) < 1.5
    assert model.fit(x[:150], 10 * y[:150]).predict(x, return_std=True)[1][0] > 8 * sds[0]


def test_intervals_follow_the_deviation_through_a_pipeline_and_a_pickle():
    x, y, *_ = uneven(100, 0)
    steps = make_pipeline(StandardScaler(), NCLRegressor(output="gaussian", epochs=50)).fit(x, y)
    means, sds = pickle.loads(pickle.dumps(steps)).predict(x, return_std=True)
    interval = steps[-1].predict_interval(steps[0].transform(x), level=0.5)
    assert_allclose(interval.T, norm.interval(0.5, means, sds))
    with pytest.raises(InputError, match="level"):
        steps[-1].predict_interval(x, level=90)


def test_the_raw_variance_is_that_of_the_mixture_of_members():
    x, y, *_ = uneven(100, 0)
    model = NCLRegressor(output="gaussian", lam=0, standardize=False, epochs=50).fit(x, y)
    means, raw = model._ensemble.outputs(x).swapaxes(0, 1)
    second_moment = ((np.log1p(np.exp(raw)) + 1e-3) ** 2 + means**2).mean(axis=0)
    assert_allclose(model._ensemble.predict_variance(x), second_moment - means.mean(axis=0) ** 2)


def test_calibration_finds_what_a_general_optimiser_does():
    random = np.random.default_rng(0)
    variances = random.exponential(size=5000)
    y = np.sqrt(3 * variances + 0.8) * random.normal(size=5000)

    def nll(logs):
        return -norm.logpdf(y, 0, np.sqrt(np.exp(logs[0]) * variances + np.exp(logs[1]))).mean()

    fitted = fit_calibration(np.zeros(5000), variances, y)
    assert (fitted.scale, fitted.floor) == pytest.approx((3, 0.8), rel=0.15)
    assert nll(np.log([fitted.scale, fitted.floor])) < minimize(nll, [0, 0]).fun + 1e-4
    assert fit_calibration(y, 0 * y, y).floor > 0  # Otherwise a perfect method has no NLL.


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lam": 1.2}, "lam of 1 or below"),
        ({"penalty": "pairwise"}, "needs penalty ncl"),
        ({"loss": print}, "loss of its own"),
        ({"optimizer": "lbfgs"}, "nll_beta=0"),
    ],
)
def test_what_a_gaussian_cannot_do_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        NCLRegressor(output="gaussian", **options).fit(*uneven(30, 0)[:2])


def test_balanced_classes_are_scikit_learns_sample_weights():
    from sklearn.utils.class_weight import compute_sample_weight

    x, y = uneven(200, 0)[0], np.where(uneven(200, 0)[1] > 21, "rare", "common")
    for given in ("balanced", {"rare": 4}):
        chances = NCLClassifier(class_weight=given, epochs=30).fit(x, y).predict_proba(x)
        weighted = NCLClassifier(epochs=30).fit(x, y, compute_sample_weight(given, y))
        assert_allclose(chances, weighted.predict_proba(x), atol=1e-4)
