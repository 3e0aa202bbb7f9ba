"""The kernel's dropout against a plain loop that is handed the same masks."""

from functools import partial

import numpy as np
import pytest
import torch
from models.plain import curve, fit, plain_weights, problem, weights_of
from numpy.testing import assert_allclose, assert_array_equal

from pipeline.models.engines.fused.dropout import unit_keys
from pipeline.models.engines.torch.noise import Noise
from pipeline.seeds import seed_from


def split_mix(seed, number):
    bits = (seed + (number + 1) * 0x9E3779B97F4A7C15) % 2**64
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    return (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64


def masks(task, step, n_rows):
    """The factors `(member, layer, row, unit)` of one step, in Python's own integers."""
    settings, seed = task.settings, seed_from(task.seed, "dropout rows")
    first = step * (settings.batch_size or len(task.y))
    rows = np.array([split_mix(seed, first + row) >> 32 | 1 for row in range(n_rows)], object)
    units = unit_keys(task.seed, settings.n_members, settings.n_hidden).astype(object)
    products = units.swapaxes(0, 1)[:, :, None] * rows[:, None] % 2**32
    return torch.tensor(products >= settings.dropout * 2**32).double() / (1 - settings.dropout)


@pytest.mark.parametrize("n_layers", [1, 2])
@pytest.mark.parametrize(
    "options",
    [
        {"activation": "relu", "batch_size": 16, "n_hidden": 19},
        {"activation": "sigmoid", "bins": 5, "n_classes": 3, "n_hidden": 5},
        {"output": "gaussian", "bootstrap": True, "batch_size": 7},
        {"batch_size": 1, "optimizer": "sgd"},
        {"data": curve(300)},
    ],
)
def test_the_kernel_equals_a_loop_of_modules_with_the_same_masks(n_layers, options):
    task = problem(steps=12, shuffle=False, dropout=0.3, n_layers=n_layers, seed=4, **options)
    result = fit(task)
    assert result.engine == "fused"
    assert_allclose(result.ensemble.weights, plain_weights(task, partial(masks, task)), atol=1e-4)


def test_tabm_equals_autograd_with_the_same_masks(monkeypatch):
    options = {"architecture": "tabm", "n_layers": 2, "dropout": 0.3, "steps": 12, "bins": 3}
    task = problem(**options)
    drawn = (masks(task, step, 40)[:, layer].mT.float() for step in range(12) for layer in (0, 1))
    monkeypatch.setattr(Noise, "dropped", lambda _, values: values * next(drawn))
    assert_allclose(weights_of(task), weights_of(problem(engine="autograd", **options)), atol=1e-4)


def test_the_masks_drop_the_right_share_and_are_uncorrelated():
    task = problem(dropout=0.3, n_members=2, n_hidden=8, batch_size=100)
    kept = torch.stack([masks(task, step, 100) > 0 for step in range(100)]).double()
    by_unit = kept.movedim(3, 1).reshape(10_000, 32).numpy()
    assert_allclose(by_unit.mean(axis=0), 0.7, atol=0.02)
    with_next_row_and_step = np.hstack([by_unit[:-100], by_unit[1:-99], by_unit[100:]])
    assert_allclose(np.corrcoef(with_next_row_and_step.T), np.eye(96), atol=0.05)


def test_checks_see_no_dropout_and_change_no_mask():
    data, options = curve(), {"dropout": 0.5, "batch_size": 7, "n_layers": 2}
    often, once = (fit(problem(data, check_every=gap, **options)) for gap in (1, 1000))
    assert_array_equal(often.ensemble.weights, once.ensemble.weights)
    errors = once.ensemble.predict_members(data[0]).mean(axis=0) - data[1]
    assert_allclose(once.history[-1, 1], np.mean(errors**2), rtol=1e-4)
