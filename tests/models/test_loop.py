"""What the shared loop decides: budgets, row order, history, checkpoints and early stopping."""

import numpy as np
import pytest
from models.plain import ENGINES, curve, fit, problem, weights_of
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.metrics import log_loss

from pipeline.errors import InputError
from pipeline.models.batch import Batch
from pipeline.models.engines.fused.stepper import FusedStepper
from pipeline.models.loop import train
from pipeline.models.problem import prepare, validation_mask

both_engines = pytest.mark.parametrize("engine", ENGINES)
# Few noisy rows and wide members, so the validation error turns up again.
OVERFITTING = {"n_hidden": 12, "schedule": "constant", "weight_decay": 0, "epochs": 100}
NOISY = curve(60, noise=0.7)


@pytest.mark.parametrize(
    ("budget", "steps"),
    [
        ({"epochs": 7}, 7),
        ({"epochs": 7, "batch_size": 16}, 21),
        ({"steps": 8, "batch_size": 16}, 8),
    ],
)
def test_the_budget_is_spent_exactly(budget, steps):
    result = fit(problem(**budget))
    assert result.steps == result.history[-1, 0] == steps


def test_every_epoch_visits_every_row_once_in_a_new_order():
    orders = []

    class Listening(FusedStepper):
        def run(self, stretch):
            orders.extend(stretch.order[0])

    batch = Batch([prepare(problem(batch_size=16, epochs=6, check_every=4))])
    train(batch, Listening(batch), "fused")
    assert_array_equal(np.sort(orders), np.tile(np.arange(40), (6, 1)))
    assert len(np.unique(orders, axis=0)) == 6


@both_engines
def test_history_is_the_ensembles_error_in_the_targets_units(engine):
    result = fit(problem(engine=engine, check_every=5, extras={"checkpoints": 4}))
    assert result.history[:, 0].tolist() == [0, 5, 10, 15, 20]
    x, y = curve()
    kept = [each.predict_members(x).mean(axis=0) for each in result.checkpoints.values()]
    assert_allclose(result.history[1:, 1], np.mean((kept - y) ** 2, axis=1), rtol=1e-4)
    assert np.isnan(result.history[:, 2]).all()


@both_engines
def test_a_classifiers_history_is_its_log_loss(engine):
    task = problem(engine=engine, n_classes=3)
    result = fit(task)
    chances = softmax(result.ensemble.predict_members(task.x).mean(axis=0), axis=1)
    assert result.history[-1, 1] == pytest.approx(log_loss(task.y, chances), rel=1e-4)


@both_engines
def test_a_checkpoint_is_the_fit_that_ended_there(engine):
    common = {"engine": engine, "schedule": "constant", "batch_size": 16}
    result = fit(problem(epochs=10, extras={"checkpoints": 3}, **common))
    assert list(result.checkpoints) == [12, 21, 30]
    for step, ensemble in result.checkpoints.items():
        assert_array_equal(ensemble.weights, weights_of(problem(steps=step, **common)))


def stopped_early(**options):
    """A fit, the weights `(step, member, parameter)` of the same fit left to run on, and their
    errors `(step, member, row)` on the validation rows."""
    task = problem(NOISY, early_stopping=True, **OVERFITTING | options)
    held, (x, y) = validation_mask(task), NOISY
    common = OVERFITTING | {name: options[name] for name in ("engine", "lam")}
    free = problem((x[~held], y[~held]), extras={"checkpoints": 100}, **common)
    path = [prepare(free).start, *fit(free).checkpoints.values()]
    errors = np.array([ensemble.predict_members(x[held]) - y[held] for ensemble in path])
    return fit(task), np.array([ensemble.weights for ensemble in path]), errors


@both_engines
def test_early_stopping_restores_the_ensembles_best_step_under_ncl(engine):
    result, weights, errors = stopped_early(engine=engine, lam=0.8, patience=1000)
    losses = np.mean(errors.mean(axis=1) ** 2, axis=1)
    assert 0 < losses.argmin() < 100
    assert_allclose(result.history[:, 2], losses, rtol=1e-4)
    assert_array_equal(result.ensemble.weights, weights[losses.argmin()])


@both_engines
def test_early_stopping_restores_each_independent_members_own_best_step(engine):
    result, weights, errors = stopped_early(engine=engine, lam=0, patience=1000)
    best = np.mean(errors**2, axis=2).argmin(axis=0)
    assert len(set(best)) > 1
    assert_array_equal(result.ensemble.weights, weights[best, np.arange(3)])


@both_engines
@pytest.mark.parametrize("stop_rule", ["patience", "window"])
def test_each_stop_rule_ends_training_when_it_says(engine, stop_rule):
    result, weights, errors = stopped_early(engine=engine, lam=0.8, patience=8, stop_rule=stop_rule)
    losses = np.mean(errors.mean(axis=1) ** 2, axis=1)
    if stop_rule == "patience":
        end = next(step for step in range(100) if step - losses[: step + 1].argmin() >= 8)
    else:
        end = next(step for step in range(8, 100) if losses[step] > losses[step - 8])
    assert result.steps == end
    assert_array_equal(result.ensemble.weights, weights[losses[: end + 1].argmin()])


def test_copies_of_a_row_are_never_on_both_sides_of_the_validation_split():
    x, y = curve(100)
    origin = np.random.default_rng(0).integers(100, size=100)
    task = problem((x[origin], y[origin]), validation_fraction=0.3, extras={"origin": origin})
    held = validation_mask(task)
    assert not set(origin[held]) & set(origin[~held])
    assert len(set(origin[held])) == round(0.3 * len(set(origin)))


def test_early_stopping_on_one_row_is_refused():
    with pytest.raises(InputError, match="two distinct rows"):
        fit(problem(curve(1), early_stopping=True))
