"""What the network's own options do: shape, start, scaling, noise and the optimisers."""

import numpy as np
import pytest
import torch
from models.plain import (
    ACTIVATIONS,
    BARE_SGD,
    ENGINES,
    as_module,
    curve,
    fit,
    flat,
    mse,
    problem,
    weights_of,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn.linear_model import Ridge

from pipeline.errors import InputError
from pipeline.models.ensemble import Ensemble
from pipeline.models.problem import prepare
from pipeline.models.settings import make_settings

both_engines = pytest.mark.parametrize("engine", ENGINES)
LINEAR = {"n_members": 1, "n_layers": 0}


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_predictions_equal_torchs_layers_in_the_targets_units(activation):
    task = problem(activation=activation, n_layers=2, init_scale=1.5)
    start = prepare(task).start
    x = torch.tensor((task.x - task.x.mean(axis=0)) / task.x.std(axis=0))
    outputs = [
        as_module(start.architecture, weights)(x).detach()[:, 0] for weights in start.weights
    ]
    expected = np.array(outputs) * task.y.std() + task.y.mean()
    assert_allclose(start.predict_members(task.x), expected, atol=1e-10)


def test_an_ensemble_survives_being_stored():
    task = problem(boosting=True, lam=0)
    ensemble = fit(task).ensemble
    again = Ensemble.from_arrays(*ensemble.to_arrays())
    assert_array_equal(again.predict_averaged(task.x), ensemble.predict_averaged(task.x))


@pytest.mark.parametrize(("scale", "limits"), [(None, (1 / 5, 1 / 10)), (0.7, (0.7, 0.7))])
def test_weights_start_uniform_within_their_limit(scale, limits):
    start = prepare(problem(curve(n_inputs=25), n_hidden=100, n_members=20, init_scale=scale)).start
    for layer, limit in zip(start.architecture.layers(start.weights), limits, strict=True):
        quartiles = np.quantile(layer / limit, [0, 0.25, 0.5, 0.75, 1])
        assert_allclose(quartiles, [-1, -0.5, 0, 0.5, 1], atol=0.06)
        assert np.abs(layer).max() <= np.float32(limit)


def test_a_members_start_depends_on_the_seed_and_not_on_the_number_of_members():
    few, many = (prepare(problem(n_members=count)).start.weights for count in (2, 5))
    assert_array_equal(few, many[:2])
    assert len(np.unique(many, axis=0)) == 5
    assert not np.isin(few, prepare(problem(seed=1)).start.weights).any()


@pytest.mark.parametrize(("n_rows", "n_hidden"), [(5, 1), (500, 10), (2000, 40)])
def test_auto_gives_a_parameter_for_ten_rows(n_rows, n_hidden):
    # Three inputs make 5·H + 1 parameters.
    assert prepare(problem(curve(n_rows), n_hidden="auto")).architecture.n_hidden == n_hidden


def test_each_scaling_does_what_it_says():
    x, y = curve()
    x[:, 1] = 0.1
    rows = {
        kind: prepare(problem((x, y), standardize=kind)).train for kind in (True, "range", False)
    }
    assert_allclose([rows[True].x.mean(0), rows[True].x.std(0)], [[0, 0, 0], [1, 0, 1]], atol=1e-6)
    assert_allclose([rows[True].y.mean(), rows[True].y.std()], [0, 1], atol=1e-6)
    assert_allclose([rows["range"].x.min(0), rows["range"].x.max(0)], [[0, 0, 0], [1, 0, 1]])
    assert_allclose([rows["range"].y.min(), rows["range"].y.max()], [-1, 1])
    assert_allclose(rows[False].x, x, rtol=1e-6)
    assert_allclose(rows[False].y[:, 0], y, rtol=1e-6)


def test_a_change_of_units_changes_only_the_units():
    x, y = curve()
    usual = fit(problem((x, y))).ensemble.predict_members(x)
    other = fit(problem((1e-6 * x + 3, 1e9 * y - 7))).ensemble.predict_members(1e-6 * x + 3)
    assert_allclose((other + 7) / 1e9, usual, atol=1e-4)


def ridge_weights(rows, strength):
    """The minimum of ½·mean error² + ½·Σ strength·w², the bias last."""
    design = np.column_stack([rows.x, np.ones(len(rows))]).astype(float) / np.sqrt(strength)
    model = Ridge(alpha=len(rows), fit_intercept=False).fit(design, rows.y[:, 0])
    return model.coef_ / np.sqrt(strength)


@pytest.mark.parametrize(("optimizer", "epochs"), [("nesterov", 300), ("lbfgs", 10)])
def test_weight_decay_is_ridges_l2_term(optimizer, epochs):
    task = problem(weight_decay=0.5, optimizer=optimizer, epochs=epochs, **LINEAR)
    assert_allclose(weights_of(task)[0], ridge_weights(prepare(task).train, 0.5), atol=2e-4)


def test_input_noise_is_a_ridge_penalty_of_its_variance():
    task = problem(curve(400), input_noise=1.5, epochs=400, weight_decay=0, **LINEAR)
    expected = ridge_weights(prepare(task).train, np.array([1.5**2] * 3 + [1e-9]))
    assert_allclose(weights_of(task)[0], expected, atol=0.005)
    assert np.abs(ridge_weights(prepare(task).train, 1e-9) - expected).max() > 0.1


def test_dropout_adds_the_variance_of_its_masks_to_the_loss():
    share = 0.4
    task = problem(curve(20000), dropout=share, n_members=1, steps=1, learning_rate=1, **BARE_SGD)
    item = prepare(task)
    module = as_module(item.architecture, item.start.weights[0])
    x, y = torch.tensor(item.train.x).double(), torch.tensor(item.train.y)
    spread = share / (1 - share) * (module[:2](x) * module[2].weight).square().sum(1, keepdim=True)
    (0.5 * ((module(x) - y).square() + spread).mean()).backward()
    expected = flat(module, lambda tensor: tensor.grad)
    assert_allclose((item.start.weights - weights_of(task))[0], expected, atol=0.01)
    without = problem(curve(20000), n_members=1, steps=1, learning_rate=1, **BARE_SGD)
    assert np.abs(weights_of(task) - weights_of(without)).max() > 0.03


def jitter(x, y):
    return x + torch.randn_like(x), y


@pytest.mark.parametrize("noise", [{"dropout": 0.5}, {"input_noise": 1.0}, {"augment": jitter}])
def test_noise_is_on_in_training_and_off_in_prediction_and_history(noise):
    task = problem(**noise)
    result = fit(task)
    assert np.abs(result.ensemble.weights - weights_of(problem())).max() > 0.01
    assert_array_equal(*(result.ensemble.predict_members(task.x) for _ in range(2)))
    assert result.history[-1, 1] == pytest.approx(mse(result, curve()), rel=1e-4)


def test_training_sees_what_augment_returns_even_if_it_works_in_place():
    def mirror(x, y):
        return x.neg_(), y.neg_()

    x, y = curve()
    mirrored = weights_of(problem((-x, -y), engine="torch"))
    assert_allclose(weights_of(problem(augment=mirror)), mirrored, atol=1e-5)


def test_lbfgs_ends_where_the_ncl_gradient_vanishes():
    common = {"lam": 0.7, "weight_decay": 0.02, "gradient_tolerance": 1e-3}
    result = fit(problem(optimizer="lbfgs", epochs=500, **common))
    assert result.steps < 500
    assert gradient_norm(problem(**common), result) < 1e-3


def gradient_norm(task, result):
    item, settings = prepare(task), task.settings
    members = [as_module(item.architecture, weights) for weights in result.ensemble.weights]
    f = torch.stack([member(torch.tensor(item.train.x).double()) for member in members])
    errors = 0.5 * (f - torch.tensor(item.train.y)) ** 2 - settings.lam / 2 * (f - f.mean(0)) ** 2
    errors.sum(0).mean().backward()
    gradient = np.array([flat(member, lambda tensor: tensor.grad) for member in members])
    return np.linalg.norm(gradient + settings.weight_decay * result.ensemble.weights)


def test_training_stops_at_the_first_epoch_within_the_gradient_tolerance():
    common = {"optimizer": "nesterov", "schedule": "constant", "engine": "torch"}
    task = problem(gradient_tolerance=0.1, epochs=1000, **common)
    result = fit(task)
    one_sooner = fit(problem(epochs=result.steps - 1, **common))
    assert gradient_norm(task, result) < 0.1 <= gradient_norm(task, one_sooner)


@both_engines
def test_a_2_2_1_network_solves_xor(engine):
    x, y = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]]), np.array([0.0, 1, 1, 0])
    task = problem((x, y), engine=engine, n_members=1, n_hidden=2, n_starts=8, epochs=300)
    assert_allclose(fit(task).ensemble.predict_members(x)[0], y, atol=0.05)


@pytest.mark.parametrize(
    ("engine", "output"),
    [
        ("fused", "softmax"),
        *(("torch", name) for name in ("softmax", "sigmoid", "sigmoid_squared")),
    ],
)
def test_outputs_approach_the_posteriors_of_two_gaussian_classes(engine, output):
    rng = np.random.default_rng(0)
    labels = (rng.random(4000) < 0.3).astype(int)
    x = rng.normal(2 * labels - 1)[:, None]
    options = {"output": output, "n_members": 2, "epochs": 800, "weight_decay": 0}
    task = problem((x, labels), n_classes=2, engine=engine, **options)
    grid = np.linspace(-2.5, 2.5, 21)
    logits = fit(task).ensemble.predict_members(grid[:, None]).mean(axis=0)
    assert_allclose(softmax(logits, axis=1)[:, 1], expit(2 * grid + np.log(0.3 / 0.7)), atol=0.04)


def test_one_sigmoid_a_class_gives_each_its_share_of_their_sum():
    task = problem(n_classes=3, output="sigmoid", standardize=False)
    start = prepare(task).start
    chances = (
        as_module(start.architecture, start.weights[0])(torch.tensor(task.x)).detach().sigmoid()
    )
    shares = softmax(start.predict_members(task.x)[0], axis=1)
    assert_allclose(shares, chances / chances.sum(1, keepdim=True), atol=1e-10)


def test_the_best_of_several_starts_is_kept():
    errors = [mse(fit(problem(seed=2, n_starts=count)), curve()) for count in range(1, 9)]
    assert errors == sorted(errors, reverse=True)
    assert errors[-1] < errors[0]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"n_hiden": 3}, "did you mean 'n_hidden'"),
        ({"n_members": 0}, "n_members: should be greater than or equal to 1, got 0"),
        ({"epochs": True}, "epochs: should be a number"),
        ({"lam": float("nan")}, "lam: should be a finite number"),
        ({"gamma": "much"}, "gamma: should be a number"),
        ({"dropout": 1}, "dropout: should be less than 1"),
        ({"device": "gpu"}, "device: "),
        ({"optimizer": "lbfgs", "batch_size": 8}, "leave out batch_size"),
        ({"optimizer": "lbfgs", "lam_start": 0}, "leave out lam_start"),
        ({"optimizer": "lbfgs", "bootstrap": True}, "leave out bootstrap"),
        ({"boosting": True}, "needs lam=0"),
        ({"penalty": "rosen", "lam_start": 0}, "take no lam_start"),
        ({"penalty": "rosen", "augment": jitter}, "fixed rows"),
    ],
)
def test_a_wrong_setting_is_named(values, message):
    with pytest.raises(InputError, match=message):
        make_settings(values)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_classes": 2, "penalty": "pairwise"}, "regression only"),
        ({"n_classes": 2, "boosting": True, "lam": 0}, "regression only"),
        ({"n_classes": 2, "output": "linear"}, "does not suit classification"),
        ({"output": "softmax"}, "does not suit regression"),
    ],
)
def test_a_setting_for_the_other_task_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        fit(problem(**options))
