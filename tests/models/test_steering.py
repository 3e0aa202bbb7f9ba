from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from pipeline import decompose
from pipeline.data.sources.synthetic import SYNTHETIC
from pipeline.errors import InputError
from pipeline.models import fitting, steering, variance
from pipeline.models.fitting import fit_many
from pipeline.models.problem import Problem
from pipeline.models.settings import Settings
from pipeline.models.steering import LINES, fit_steered

TASK = SYNTHETIC["friedman2"]
TEST = TASK.draw(300, np.random.default_rng(0))
TARGETS = [{}, {"variance_target": 2000.0}, {"covariance_target": 0}]


def problem(seed=1, *, rows=200, noise=None, **settings):
    table = TASK.draw(rows, np.random.default_rng(seed), noise=noise)
    return Problem(Settings(**{"n_members": 4, "n_hidden": 4} | settings), table.x, table.y, seed)


def error(fit):
    return np.mean((fit.ensemble.predict_members(TEST.x).mean(axis=0) - TEST.truth) ** 2)


def resampled(**target):
    results = fit_steered([problem(seed, check_every=500) for seed in range(1, 17)], **target)
    return decompose([each.fit.ensemble.predict_members(TEST.x) for each in results], TEST.truth)


@pytest.fixture
def trainings(monkeypatch):
    """Every (prepared problem, fit) that training sees."""
    seen, train = [], fitting.fit_prepared

    def watch(items, **options):
        fits = train(items, **options)
        seen.extend(zip(items, fits, strict=True))
        return fits

    monkeypatch.setattr(fitting, "fit_prepared", watch)
    monkeypatch.setattr(variance, "fit_prepared", watch)
    return seen


def test_noisy_rows_get_more_restraint_and_each_choice_suits_its_own_rows():
    problems = problem(noise=0), problem(noise=90_000)
    clean, noisy = fit_steered(problems)
    assert noisy.weight_decay > clean.weight_decay
    assert noisy.lam < clean.lam
    for each, own, other in zip(problems, (clean, noisy), (noisy, clean), strict=True):
        swapped = Settings(n_members=4, n_hidden=4, lam=other.lam, weight_decay=other.weight_decay)
        assert error(own.fit) < error(next(fit_many([replace(each, settings=swapped)])))


@pytest.mark.parametrize("seed", range(4))
def test_the_choice_has_the_least_weighted_error_on_rows_left_out(seed, trainings):
    weights = np.random.default_rng(seed).exponential(size=60)
    each = replace(problem(seed, rows=60, epochs=300), row_weights=weights)
    (result,) = fit_steered([each])
    errors, scored = Counter(), Counter()
    for item, fit in trainings[:-1]:
        scaled = item.start.inputs.apply(each.x).astype(np.float32)
        point = item.settings.lam, item.settings.weight_decay
        for row, prediction in enumerate(fit.ensemble.predict_members(each.x).mean(axis=0)):
            if not (item.train.x == scaled[row]).all(axis=1).any():
                errors[point] += weights[row] * (prediction - each.y[row]) ** 2
                scored[point] += 1
    assert list(scored.values()) == [60] * 5
    assert (result.lam, result.weight_decay) == min(errors, key=errors.get)


@pytest.mark.parametrize("target", [1500, 5000])
def test_a_variance_target_is_held_over_new_training_sets(target):
    assert 1 / 1.4 < resampled(variance_target=target).ensemble_variance / target < 1.4


@pytest.mark.parametrize("target", [0, -5000])
def test_a_covariance_target_is_held_over_new_training_sets(target):
    terms = resampled(covariance_target=target)
    assert abs(terms.covariance - target) < 0.5 * terms.ensemble_variance


@pytest.mark.parametrize(
    ("term", "target", "end"),
    [
        ("variance", 1e-9, 0),
        ("variance", 1e12, 1),
        ("covariance", 1e12, 0),
        ("covariance", -1e12, 1),
    ],
)
def test_a_target_out_of_reach_gives_the_nearest_end(term, target, end):
    (result,) = fit_steered([problem(rows=30, epochs=10)], **{f"{term}_target": target})
    assert result.lam == pytest.approx(LINES[term][end].lam, abs=0.04)
    assert result.weight_decay == pytest.approx(LINES[term][end].weight_decay, rel=0.1)


@pytest.mark.parametrize("target", TARGETS)
def test_the_result_is_the_plain_fit_at_its_values_whatever_its_neighbours(target):
    weights = np.linspace(0.5, 2, 60)
    each = replace(problem(rows=60, epochs=30), row_weights=weights, checkpoints=2)
    (alone,) = fit_steered([each], **target)
    _, among = fit_steered([problem(2, rows=40, epochs=30), each], threads=2, **target)
    chosen = {"lam": alone.lam, "weight_decay": alone.weight_decay}
    (plain,) = fit_many([replace(each, settings=each.settings.model_copy(update=chosen))])
    for fit in (alone.fit, among.fit):
        np.testing.assert_array_equal(fit.ensemble.weights, plain.ensemble.weights)
    assert list(alone.fit.checkpoints) == [15, 30]


@pytest.mark.parametrize("options", [{}, {"batch_size": 16}, {"early_stopping": True}])
@pytest.mark.parametrize("target", TARGETS)
def test_every_training_step_is_counted(target, options, trainings):
    each = problem(rows=60, epochs=20, patience=2, **options)
    (result,) = fit_steered([each], **target)
    assert result.steps == sum(fit.steps for _, fit in trainings) > result.fit.steps
    if not target:
        assert result.steps <= 6 * each.settings.total_steps(60)


def test_trials_keep_copies_together_and_the_final_width(trainings):
    each = problem(rows=100, epochs=3, n_hidden="auto", standardize=False)
    origin = np.repeat(np.arange(100), 3)
    fit_steered([replace(each, x=each.x[origin], y=each.y[origin], origin=origin)])
    assert len(trainings) == 16
    for item, _ in trainings:
        assert set(np.unique(item.train.y, return_counts=True)[1]) == {3}
        assert item.architecture.n_hidden == 5


def test_between_halves_both_logarithmic_scales():
    middle = steering.between(
        steering.Regularisation(0.01, 1e-2), steering.Regularisation(1, 1e-4), 0.5
    )
    assert middle == pytest.approx((0.91, 1e-3))


@pytest.mark.parametrize("target", TARGETS)
def test_training_that_always_diverges_is_reported(target):
    each = problem(rows=30, epochs=20, optimizer="sgd", learning_rate=1e4)
    assert fit_steered([each], **target)[0].fit.diverged


@pytest.mark.parametrize(
    ("options", "target", "message"),
    [
        ({}, {"variance_target": 1, "covariance_target": 0}, "not both"),
        ({}, {"variance_target": 0}, "greater than 0"),
        ({}, {"covariance_target": np.nan}, "finite number"),
        ({}, {"variance_target": "1"}, "finite number"),
        ({"n_members": 1}, {"covariance_target": 0}, "n_members of 2"),
        ({"penalty": "pairwise"}, {}, "pairwise"),
        ({"bootstrap": True}, {}, "bootstrap"),
        ({"lam_start": 0}, {}, "lam_start"),
        ({"rows": 2}, {}, "3 distinct rows"),
    ],
)
def test_mistakes_are_refused_before_training(options, target, message, trainings):
    with pytest.raises(InputError, match=message):
        fit_steered([problem(**options)], **target)
    assert not trainings


def test_classification_is_refused():
    each = problem(rows=20)
    with pytest.raises(InputError, match="classification"):
        fit_steered([replace(each, y=np.arange(20) % 2, n_classes=2)])
