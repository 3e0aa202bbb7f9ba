"""A user's loss on the kernel, against the autograd engine."""

import numpy as np
import pytest
import torch
from models.plain import curve, fit, problem
from numpy.testing import assert_allclose, assert_array_equal

from pipeline.errors import InputError
from pipeline.models.fitting import fit_many


def awkward(outputs, target):
    """It has a matrix product, and functions that torch rounds differently at a tensor's end."""
    errors = outputs - target
    apart = (outputs - outputs.mean(0)).flatten(1)
    alike = (apart @ apart.T / len(target)).sigmoid().mean()
    by_member = torch.nn.functional.softplus(errors.mean((1, 2))).sum()
    return (errors.square() + 0.1).pow(0.7).sum((0, 2)) + alike + 0.1 * by_member


def shaken(outputs, target):
    return (outputs - target + 0.3 * torch.randn_like(target)).square().sum((0, 2))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"batch_size": 7, "bootstrap": True, "n_classes": 3},
        {"batch_size": 1, "optimizer": "sgd"},
        {"n_layers": 2, "bins": 4, "batch_size": 16, "early_stopping": True, "patience": 2},
        {"architecture": "tabm", "extras": {"row_weights": np.linspace(0.5, 2, 40)}},
        {"data": curve(1500), "steps": 4},
        {"data": curve(300), "bins": 3, "steps": 4},
        {"loss": shaken, "batch_size": 16},
    ],
    ids=lambda options: "-".join(options),
)
def test_it_equals_the_autograd_engine(options):
    options = {"loss": awkward, "steps": 20, "learning_rate": 0.01, "check_every": 4} | options
    kernel, autograd = (fit(problem(engine=name, **options)) for name in ("auto", "autograd"))
    assert kernel.engine == "fused"
    assert_allclose(kernel.ensemble.weights, autograd.ensemble.weights, atol=1e-4)
    assert_allclose(kernel.history, autograd.history, rtol=1e-3)


def test_dropout_is_the_same_as_under_the_built_in_loss():
    def squared(outputs, target):
        return 0.5 * (outputs - target).square().sum((0, 2))

    options = {"dropout": 0.3, "n_layers": 2, "batch_size": 16, "steps": 20, "lam": 0}
    own, built_in = fit(problem(loss=squared, **options)), fit(problem(**options))
    assert_allclose(own.ensemble.weights, built_in.ensemble.weights, atol=1e-5)


def test_a_loss_without_a_value_for_each_row_is_refused():
    with pytest.raises(InputError, match="one value a row"):
        fit(problem(batch_size=32, loss=lambda outputs, target: (outputs - target).square().mean()))


def test_no_bit_depends_on_the_batch_or_the_threads():
    tasks = [
        problem(
            curve(37, seed=seed),
            seed=seed,
            loss=awkward,
            batch_size=17,
            steps=9,
            learning_rate=rate,
            optimizer="sgd",
        )
        for seed, rate in enumerate([0.02] * 10 + [1e30] + [0.01] * 24)
    ]
    together = list(fit_many(tasks, threads=2))
    assert [one.diverged for one in together] == [index == 10 for index in range(35)]
    others = [*fit_many(tasks[:0:-1]), fit(tasks[0])][::-1]
    for one, other in zip(together, others, strict=True):
        assert_array_equal(one.ensemble.weights, other.ensemble.weights)


@pytest.mark.filterwarnings("error")
def test_an_infinite_gradient_is_a_divergence_and_no_warning():
    def steep(outputs, target):
        return (1e4 * (outputs - target)).exp().sum((0, 2))

    assert fit(problem(loss=steep, bootstrap=True, steps=3)).diverged
