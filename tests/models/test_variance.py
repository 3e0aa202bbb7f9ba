import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning, NotFittedError

import pipeline
from pipeline import NCLRegressor
from pipeline.data.sources.synthetic import SYNTHETIC
from pipeline.data.table import Column, Table
from pipeline.errors import InputError
from pipeline.methods.fits import as_problem
from pipeline.methods.method import Sample
from pipeline.models import variance
from pipeline.models.architectures import design
from pipeline.models.architectures.mlp import ACTIVATIONS, MLP
from pipeline.models.fitting import fit_many
from pipeline.models.problem import Problem, prepare
from pipeline.models.settings import Settings
from pipeline.models.variance import (
    degrees_of_freedom,
    estimate_variance,
    jacobian,
    require_estimable,
)

DOCS = Path(__file__).parents[2] / "docs"
TASK = SYNTHETIC["friedman2"]
PROBES = TASK.draw(200, np.random.default_rng(0)).x
LINEAR = {"n_layers": 0, "optimizer": "sgd", "learning_rate": 0.5, "schedule": "constant"}


def problem(seed=1, *, rows=200, checkpoints=0, **settings):
    table = TASK.draw(rows, np.random.default_rng(seed))
    return Problem(Settings(**settings), table.x, table.y, seed, checkpoints=checkpoints)


def trained(each):
    return prepare(each), next(fit_many([each])).ensemble


def with_ones(x):
    return np.column_stack([x, np.ones(len(x))])


@pytest.mark.parametrize("n_layers", [0, 1, 2])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_the_jacobian_equals_finite_differences(activation, n_layers):
    network, rng = MLP(3, 4, n_layers, 1, activation), np.random.default_rng(0)
    weights, x = rng.normal(size=network.n_parameters), rng.normal(size=(7, 3))
    nudges = 1e-6 * np.eye(len(weights))
    up, down = (network.activations(weights + each, x)[-1][:, 0] for each in (nudges, -nudges))
    np.testing.assert_allclose(jacobian(network, weights, x), (up - down) / 2e-6, atol=1e-7)


@pytest.mark.parametrize("decay", [0, 0.3])
@pytest.mark.parametrize("lam", [-0.5, 0, 0.7, 1])
def test_linear_members_have_the_degrees_of_freedom_of_ridge_regression(lam, decay):
    item = prepare(problem(n_layers=0, lam=lam, weight_decay=decay))
    squares = np.linalg.svdvals(with_ones(item.train.x)) ** 2
    expected = np.sum(squares / (squares + 200 * decay))
    assert degrees_of_freedom(item, item.start) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("rows", [15, 120])  # fewer than the parameters, and more
def test_degrees_of_freedom_equal_the_trace_with_one_matrix_for_all_members(rows):
    item, ensemble = trained(problem(rows=rows, n_members=3, n_hidden=2, lam=0.6))
    x = item.train.x.astype(float)
    whole = np.vstack(
        [jacobian(item.architecture, each, x) for each in ensemble.weights.astype(float)]
    )
    gram, own = whole @ whole.T, np.kron(np.eye(3), np.ones((13, 13)))
    curvature = (0.4 * gram * own + 0.6 / 3 * gram) / rows + 1e-4 * np.eye(39)
    smoother = whole.T / 3 @ np.linalg.solve(curvature, whole) / rows
    assert degrees_of_freedom(item, ensemble) == pytest.approx(np.trace(smoother))


@pytest.mark.parametrize(
    "options", [{"lam": 0.8}, {"lam": 0.3, "penalty": "pairwise"}, {"lam": 0.5, "bootstrap": True}]
)
def test_degrees_of_freedom_are_how_far_training_follows_each_target(options):
    rng = np.random.default_rng(2)
    x, weights = rng.normal(size=(10, 2)), rng.uniform(0.5, 2, 10)
    values = LINEAR | options | {"learning_rate": 0.2, "weight_decay": 0.4, "epochs": 150}
    settings = Settings(n_members=3, standardize=False, **values)
    problems = [Problem(settings, x, y, 0, row_weights=weights) for y in np.eye(10)]
    fits = list(fit_many(problems))
    followed = np.trace([fit.ensemble.predict_members(x).mean(axis=0) for fit in fits])
    assert degrees_of_freedom(prepare(problems[0]), fits[0].ensemble) == pytest.approx(
        followed, rel=1e-4
    )


def test_linear_members_have_the_sandwich_variance_on_every_row():
    rng = np.random.default_rng(3)
    x, probes = rng.normal(size=(400, 2)) * [1, 50] + 7, rng.normal(size=(20, 2)) * [1, 50] + 7
    y = 10 * x[:, 0] + x[:, 1] + rng.normal(size=400) * 5 * np.abs(x[:, 0] - 7)
    model = NCLRegressor(n_members=2, lam=0.5, weight_decay=0, epochs=60, **LINEAR).fit(x, y)
    solve = np.linalg.pinv(with_ones(x))
    residuals = y - with_ones(x) @ solve @ y
    sandwich = (with_ones(probes) @ solve) ** 2 @ residuals**2
    # 400 rounds have 800 degrees of freedom a row: a standard error of 5%.
    np.testing.assert_allclose(model.estimate_variance(probes, rounds=400), sandwich, rtol=0.15)
    assert model.degrees_of_freedom() == pytest.approx(3)


def test_the_estimate_follows_the_variance_over_new_training_sets():
    truths, estimates = [], []
    for lam, decay in [(0, 1e-2), (0.8, 1e-3), (1, 1e-5)]:
        problems = [problem(seed, lam=lam, weight_decay=decay, epochs=1000) for seed in range(30)]
        ensembles = [fit.ensemble for fit in fit_many(problems)]
        outputs = [each.predict_members(PROBES).mean(axis=0) for each in ensembles]
        truths.append(np.var(outputs, axis=0, ddof=1).mean())
        items = map(prepare, problems[:4])
        pairs = zip(items, ensembles, strict=False)
        estimates.append(np.mean([estimate_variance(*pair, PROBES) for pair in pairs]))
    assert truths[-1] > 5 * truths[0]
    assert (np.diff(estimates) > 0).all()
    *regularised, overfitted = np.divide(estimates, truths)
    assert all(0.75 < ratio < 1.33 for ratio in regularised)
    assert 0.4 < overfitted < 0.75  # A documented limit: short refits overfit less than the fit.


def test_a_checkpoint_is_judged_as_far_as_it_was_trained():
    problems = [problem(seed, lam=0.8, epochs=1000, checkpoints=10) for seed in range(30)]
    early = [fit.checkpoints[100] for fit in fit_many(problems)]
    truth = np.var([each.predict_members(PROBES).mean(axis=0) for each in early], axis=0).mean()
    pairs = list(zip(map(prepare, problems[:4]), early, strict=False))
    told, untold = (
        np.mean([estimate_variance(*pair, PROBES, step=step) for pair in pairs])
        for step in (100, None)
    )
    assert 1 / 1.5 < told / truth < 1.5 < untold / truth


def test_refits_are_warm_and_leave_out_each_row_once_a_round():
    item, ensemble = trained(problem(rows=31, lam=0.9, lam_start=0.1, n_starts=2, epochs=100))
    refits = list(variance.refits(item, ensemble, None, 2))
    for turn in (refits[:3], refits[3:]):
        seen = np.concatenate([each.train.y[:, 0] for each in turn])
        np.testing.assert_array_equal(np.sort(seen), np.repeat(np.sort(item.train.y[:, 0]), 2))
    for each in refits:
        assert np.corrcoef(each.start.weights.ravel(), ensemble.weights.ravel())[0, 1] > 0.5
        assert (each.settings.steps, each.settings.lam, each.settings.lam_start) == (40, 0.9, None)
    assert next(variance.refits(item, ensemble, 50, 1)).settings.lam == pytest.approx(0.5)


def test_the_estimate_repeats_scales_with_the_units_and_leaves_the_model_alone():
    each = problem()
    model = NCLRegressor(epochs=100).fit(each.x, each.y)
    before, first = model.predict(PROBES), model.estimate_variance(PROBES)
    np.testing.assert_array_equal(model.predict(PROBES), before)
    np.testing.assert_array_equal(model.estimate_variance(PROBES), first)
    np.testing.assert_allclose(model.estimate_variance(PROBES[:3]), first[:3])
    scaled = NCLRegressor(epochs=100).fit(4 * each.x, 8 * each.y)
    np.testing.assert_allclose(scaled.estimate_variance(4 * PROBES), 64 * first, rtol=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"n_members": 1},
        {"bootstrap": True},
        {"early_stopping": True, "patience": 5},
        {"batch_size": 8, "epochs": 10},
        {"n_hidden": "auto"},
        {"n_layers": 2, "activation": "maxout", "dropout": 0.1},
        {"optimizer": "lbfgs", "epochs": 10},
    ],
    ids=lambda options: next(iter(options)),
)
def test_other_ways_of_training_get_estimates(options):
    each = problem(rows=40)
    model = NCLRegressor(**{"epochs": 40} | options).fit(each.x, each.y, np.arange(40) % 3)
    assert 0 < model.estimate_variance(PROBES).mean() < each.y.var()
    assert 1 < model.degrees_of_freedom() < 26  # the rows with a weight


@pytest.mark.parametrize(
    ("options", "n_classes", "message"),
    [
        ({}, 2, "classification"),
        ({"boosting": True, "lam": 0}, 0, "boosting"),
        ({"penalty": "rosen"}, 0, "rosen"),
        ({"loss": abs}, 0, "your own loss"),
        ({"lam": 1.01}, 0, "lam above 1"),
        ({"penalty": "pairwise", "lam": -0.3}, 0, "pairwise"),
    ],
)
def test_models_beyond_the_estimates_are_refused(options, n_classes, message):
    settings = Settings(**options)
    network = design(settings, n_rows=100, n_inputs=10, n_classes=n_classes)
    with pytest.raises(InputError, match=message):
        require_estimable(settings, network, settings.head(n_classes))


def test_a_jacobian_that_would_not_fit_in_memory_is_refused():
    item = prepare(problem(rows=20_000, n_members=20, n_hidden=20))
    with pytest.raises(InputError, match="20,000 rows × 2,420 parameters"):
        degrees_of_freedom(item, item.start)


def test_the_estimator_refuses_what_it_cannot_answer():
    each = problem(rows=30)
    for call in (
        NCLRegressor().degrees_of_freedom,
        lambda: NCLRegressor().estimate_variance([[1]]),
    ):
        with pytest.raises(NotFittedError):
            call()
    model = NCLRegressor(epochs=5).fit(each.x, each.y)
    with pytest.raises(InputError, match="3 features"):
        model.estimate_variance(PROBES[:, :3])
    with pytest.raises(InputError, match="rounds"):
        model.estimate_variance(PROBES, rounds=0)
    with pytest.raises(InputError, match="3 distinct training rows"):
        model.fit(each.x[:2], each.y[:2]).estimate_variance(PROBES)
    with pytest.warns(ConvergenceWarning):
        model.set_params(optimizer="sgd", learning_rate=1e4).fit(each.x, each.y)
    with pytest.raises(InputError, match="diverged"):
        model.estimate_variance(PROBES)


def test_divergence_gives_nan():
    item, ensemble = trained(problem(rows=30, epochs=20))
    wild = replace(item, settings=Settings(optimizer="sgd", learning_rate=1e4, epochs=20))
    assert np.isnan(estimate_variance(wild, ensemble, PROBES)).all()
    broken = replace(ensemble, weights=ensemble.weights * np.nan)
    assert np.isnan(estimate_variance(item, broken, PROBES)).all()
    assert np.isnan(degrees_of_freedom(item, broken))


def test_the_python_pages_examples_run_and_print_the_shapes_they_show(capsys):
    page = (DOCS / "python.md").read_text("utf-8")
    code = "".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    exec(code, {})
    printed = capsys.readouterr().out
    assert re.search(r"\d", printed)
    assert "nan" not in printed
    assert all(shape in printed for shape in re.findall(r"# (\(.*\))", code))


def test_the_python_page_names_everything_public():
    page = (DOCS / "python.md").read_text("utf-8")
    each = problem(rows=10)
    attributes = vars(NCLRegressor(epochs=1).fit(each.x, each.y))
    fitted = [name for name in attributes if name.endswith("_")]
    assert [name for name in (*pipeline.__all__, *fitted) if f"`{name}`" not in page] == []


def test_the_estimate_of_a_mean_counts_groups_and_not_their_rows():
    groups = np.repeat(np.arange(30), 10)
    levels = np.random.default_rng(0).normal(size=30)
    x, settings = np.zeros((300, 1)), Settings(**LINEAR, n_members=1, weight_decay=0, steps=100)
    rows = Table(x=x, y=levels[groups], columns=(Column("x", "number"),), target="y", groups=groups)
    sample = Sample(x, rows.y, np.arange(0), 0, groups, np.asarray, False, rows)
    found = estimate_variance(*trained(as_problem(settings, sample)), x[:1], rounds=60)
    assert found[0] == pytest.approx(levels.var(ddof=1) / 30, rel=0.25)
    with pytest.raises(InputError, match="needs 3 groups in training, got 2"):
        estimate_variance(*trained(as_problem(settings, replace(sample, origin=groups % 2))), x)
