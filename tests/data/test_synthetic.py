"""The synthetic tasks are the functions that the literature gives those names."""

import math

import numpy as np
import pytest
from sklearn.datasets import make_friedman1, make_friedman2, make_friedman3

from pipeline.data.sources.synthetic import SYNTHETIC
from pipeline.errors import InputError


def test_friedman_and_jacobs_equal_scikit_learns_first_function():
    x, y = make_friedman1(200, n_features=10, random_state=0)
    np.testing.assert_allclose(SYNTHETIC["friedman"].function(x), y, rtol=1e-12)
    np.testing.assert_allclose(SYNTHETIC["jacobs"].function(x[:, :5]), (y - 13) / 13, atol=1e-12)


@pytest.mark.parametrize(
    ("name", "make"), [("friedman2", make_friedman2), ("friedman3", make_friedman3)]
)
def test_the_circuit_tasks_equal_scikit_learns(name, make):
    _, y = make(200, random_state=0)
    unstretched = np.random.RandomState(0).uniform(size=(200, 4))
    np.testing.assert_allclose(SYNTHETIC[name].function(unstretched), y, rtol=1e-10)


def test_ishigami_has_its_closed_form_mean_and_variance():
    truth = SYNTHETIC["ishigami"].draw(200_000, np.random.default_rng(0)).truth
    assert truth.mean() == pytest.approx(7 / 2, abs=0.03)
    variance = 1 / 2 + 7**2 / 8 + 0.1 * np.pi**4 / 5 + 0.1**2 * np.pi**8 / 18
    assert truth.var() == pytest.approx(variance, rel=0.015)


@pytest.mark.parametrize(
    ("corner", "values"),
    [
        (0.0, (0.05, 100, 63070, 990, 63.1, 700, 1120, 9855)),
        (1.0, (0.15, 50000, 115600, 1110, 116, 820, 1680, 12045)),
    ],
)
def test_borehole_equals_the_published_formula(corner, values):
    rw, r, tu, hu, tl, hl, length, kw = values
    log = math.log(r / rw)
    below = log * (1 + 2 * length * tu / (log * rw**2 * kw) + tu / tl)
    flow = SYNTHETIC["borehole"].function(np.full((1, 8), corner))
    assert flow == pytest.approx([2 * math.pi * tu * (hu - hl) / below], rel=1e-12)


@pytest.mark.parametrize("name", ["friedman2", "friedman3", "ishigami", "borehole"])
def test_noise_is_a_tenth_of_the_signals_variance(name):
    task = SYNTHETIC[name]
    truth = task.draw(100_000, np.random.default_rng(0)).truth
    assert task.noise / truth.var() == pytest.approx(0.1, rel=0.06)


@pytest.mark.parametrize("name", SYNTHETIC)
def test_noise_has_the_stated_variance_and_leaves_the_inputs_alone(name):
    task = SYNTHETIC[name]
    noisy = task.draw(50_000, np.random.default_rng(1))
    clean = task.draw(50_000, np.random.default_rng(1), noise=0)
    assert (noisy.y - noisy.truth).var() == pytest.approx(task.noise, rel=0.03)
    np.testing.assert_array_equal(noisy.x, clean.x)
    np.testing.assert_array_equal(clean.y, noisy.truth)


def test_negative_noise_is_refused():
    with pytest.raises(InputError, match="noise"):
        SYNTHETIC["sine"].draw(5, np.random.default_rng(0), noise=-1)
