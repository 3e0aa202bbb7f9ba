"""Tuning and evaluation, against plain refits and against what must not change them."""

from dataclasses import replace

import numpy as np
import pytest
from running import TINY, numbers, plan_of, run_here, write_plant
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from pipeline.data.columns import Encoder
from pipeline.data.table import Table
from pipeline.experiment.final import evaluate
from pipeline.experiment.predictor import best_trial, tuned_predictor
from pipeline.experiment.search import next_block
from pipeline.experiment.splits import make_split
from pipeline.methods import make_method
from pipeline.models.ensemble import Ensemble
from pipeline.record.schema import Trial
from pipeline.stages.training import split_of

PLANT = {"plant": {"path": "plant.csv", "target": "output"}}


def test_a_splits_test_targets_change_none_of_its_trials(tmp_path):
    frame = write_plant(tmp_path / "plant.csv")
    record, _ = run_here(tmp_path, datasets=PLANT)
    before = numbers(record)
    frame.loc[record.read_outcome(record.plan.arms[0], 0).test_rows, "output"] += 100
    frame.to_csv(tmp_path / "plant.csv", index=False)
    after = numbers(run_here(tmp_path, datasets=PLANT)[0])
    first, second = before
    assert after[first][0] == before[first][0]
    assert after[first][1]["final"] == before[first][1]["final"]
    assert after[first][1]["y"] != before[first][1]["y"]
    assert after[second][0] != before[second][0]  # There, those rows train.


def test_a_baseline_equals_scikit_learn_run_by_hand(tmp_path):
    ridge = {"estimator": "sklearn.linear_model.Ridge", "space": {"alpha": [0.1, 30, 3000]}}
    record, _ = run_here(tmp_path, datasets=["boston"], methods={"ridge": ridge})
    (arm,) = record.plan.arms
    table = Table.from_arrays(*record.read_table(record.plan.datasets["boston"]))
    order = np.random.RandomState(1).permutation(506)
    train, test = table.take(order[:455]), table.take(order[455:])

    def predict(alpha, rows, x):
        return make_pipeline(StandardScaler(), Ridge(alpha)).fit(rows.x, rows.y).predict(x)

    folds = split_of(record, arm, 0).validations(arm)
    assert sorted(np.concatenate([judge.y for _, judge, _ in folds])) == sorted(train.y)
    errors = {
        alpha: np.mean([np.mean((predict(alpha, a, b.x) - b.y) ** 2) for a, b, _ in folds])
        for alpha in (0.1, 30, 3000)
    }
    trials, outcome = record.read_trials(arm, 0), record.read_outcome(arm, 0)
    assert {each.params["alpha"]: each.value for each in trials} == pytest.approx(errors)
    assert outcome.test_rows[:3].tolist() == [431, 115, 470]
    best = min(errors, key=errors.get)
    np.testing.assert_allclose(outcome.final[0, 0], predict(best, train, test.x))


def test_a_forest_is_stored_tree_by_tree(tmp_path):
    forest = {"estimator": "sklearn.ensemble.RandomForestRegressor", "space": {"n_estimators": 5}}
    record, _ = run_here(tmp_path, methods={"forest": forest})
    assert record.read_outcome(record.plan.arms[0], 0).resampled.shape == (3, 5, 30)


@pytest.mark.parametrize(("engine", "block"), [("fused", 1), ("fused", 4), ("torch", 3)])
def test_a_continued_search_equals_an_unbroken_one(tmp_path, engine, block):
    def run(folder, trials):
        tuning = TINY["tuning"] | {"trials": trials, "block": block}
        return run_here(tmp_path / folder, tuning=tuning, engine=engine, splits={"count": 1})[0]

    first = run("continued", 5)
    early = first.read_trials(first.plan.arms[0], 0)
    continued = run("continued", 10)
    assert continued.read_trials(continued.plan.arms[0], 0)[:5] == early  # Timings too: not rerun.
    assert numbers(continued) == numbers(run("unbroken", 10))


def test_the_sampler_learns_and_starts_evenly(tmp_path):
    space = {"lam": 0.5, "n_members": 2, "n_hidden": 2, "activation": "tanh", "bins": 0}
    startup = 7  # The search begins with two good settings.
    tuning = {"trials": 25, "startup": startup}
    (arm,) = plan_of(tmp_path, space=space, tuning=tuning, defaults=2).arms
    misses = []
    for seed in range(4):
        trials = []
        for at in range(25):
            (params,) = next_block(arm, trials, [trial.value for trial in trials], seed)
            value = abs(np.log10(params["weight_decay"]) + 3)
            trials.append(Trial(number=at, params=params, value=value, folds=(), work=0, seconds=0))
        drawn = trials[startup - 5 : startup]
        decades = [np.floor(np.log10(trial.params["weight_decay"])) for trial in drawn]
        assert sorted(decades) == [-6, -5, -4, -3, -2]
        misses += [trial.value for trial in trials[startup:]]
    # Random search misses by 1.3 decades on average, with a standard deviation of 0.8.
    assert np.mean(misses) < 1.3 - 3 * 0.8 / np.sqrt(len(misses))


def test_lambda_is_searched_on_a_scale_that_stretches_its_upper_end(tmp_path):
    tuning = {"trials": 404, "startup": 202, "block": 202}
    methods = {"rising": {"base": "ncl", "space": {"lam": {"low": 1e-9, "high": 1}}}}
    (arm,) = plan_of(tmp_path, tuning=tuning, methods=methods, defaults=2).arms
    lams = np.array([params["lam"] for params in next_block(arm, [], [], seed=0)[2:]])
    assert 0 <= lams.min() < 0.03
    assert 0.999 < lams.max() <= 1
    assert np.mean(lams > 0.8) == pytest.approx(np.log(21) / np.log(101), abs=0.01)


def test_a_trial_that_diverges_loses_and_a_fit_that_does_is_marked(tmp_path):
    space = {"optimizer": "sgd", "learning_rate": [50.0, 0.05], "lam": 0, "weight_decay": 0}
    sweeps = {"wild": {"grid": {"learning_rate": [50.0]}}}
    sizes = {
        "n_members": 2,
        "n_hidden": 2,
        "n_layers": 1,
        "epochs": 30,
        "activation": "tanh",
        "bins": 0,
    }
    record, _ = run_here(tmp_path, space=space | sizes, sweeps=sweeps)
    tuned, wild = record.plan.arms
    trials = record.read_trials(tuned, 0)
    assert [each.value is None for each in trials] == [True, False]
    assert record.read_outcome(tuned, 0).metadata.params["learning_rate"] == 0.05
    assert np.isnan(record.read_outcome(wild, 0).resampled).all()


def test_methods_are_paired(tmp_path):
    """λ = 0 under another name sees the same rows and starts, so it gives the same numbers."""
    methods = {"independent": {}, "zero": {"base": "ncl", "space": {"lam": 0}}}
    found = numbers(run_here(tmp_path, methods=methods)[0])
    assert list(found.values())[:2] == list(found.values())[2:]


def test_threads_packing_and_other_work_change_no_number(tmp_path):
    alone = numbers(run_here(tmp_path / "alone")[0])
    record, jobs = run_here(
        tmp_path / "among",
        threads=2,
        jobs={"splits_per_job": 1},
        splits={"count": 3},
        methods=["single", "ncl"],
        datasets={"sine": {}} | TINY["datasets"],
    )
    assert len(jobs) == 24
    assert {key: numbers(record)[key] for key in alone} == alone


def test_the_stored_model_gives_the_stored_predictions(tmp_path):
    write_plant(tmp_path / "plant.csv")
    record, _ = run_here(tmp_path, datasets=PLANT)
    outcome = record.read_outcome(record.plan.arms[0], 0)
    table = Table.from_arrays(*record.read_table(record.plan.datasets["plant"]))
    x = Encoder.from_json(outcome.metadata.model["encoder"]).features(table.x[outcome.test_rows])
    ensemble = Ensemble.from_arrays(outcome.metadata.model["network"], outcome.model)
    np.testing.assert_array_equal(ensemble.predict_members(x), outcome.final[0])


def test_groups_stay_together_in_splits_folds_and_resamples(tmp_path):
    frame = write_plant(tmp_path / "plant.csv").assign(site=np.arange(60) // 4)
    frame.to_csv(tmp_path / "plant.csv", index=False)
    record, _ = run_here(tmp_path, datasets={"plant": PLANT["plant"] | {"group": "site"}})
    (arm,) = record.plan.arms
    split = split_of(record, arm, 0)
    assert not set(split.train.groups) & set(split.test.groups)
    for sample, judge, _ in split.validations(arm):
        assert not set(sample.origin) & set(judge.groups)
    for sample in split.resamples(arm.resampling):
        assert not (np.bincount(sample.origin) % 4).any()


def test_folds_of_one_synthetic_sample_test_every_row_once(tmp_path):
    plan = plan_of(tmp_path, splits={"count": 2, "folds": 4})
    splits = [make_split(plan.datasets["friedman"], None, plan.arms[0], at, 1) for at in range(8)]
    tested = [
        sorted(np.concatenate([each.test.y for each in splits[at : at + 4]])) for at in (0, 4)
    ]
    assert tested[0] == sorted([*splits[0].train.y, *splits[0].test.y])
    assert not set(tested[0]) & set(tested[1])


def test_tuning_on_the_stopping_rows_judges_the_final_fit_itself(tmp_path):
    space = TINY["space"] | {"early_stopping": True, "lam": 0.5}  # Coupled members stop together.
    record, _ = run_here(
        tmp_path, space=space, tuning={"trials": 3, "validation": "early_stopping"}
    )
    (arm,) = record.plan.arms
    best_validation = record.read_outcome(arm, 0).history[:, 2].min()
    best = best_trial(arm, "regression", record.read_trials(arm, 0))
    assert best.value == pytest.approx(best_validation, rel=1e-4)


def test_diversity_is_measured_on_rows_that_no_fit_saw(tmp_path):
    sweeps = {"m": {"grid": {"lam": [0.5]}, "analysis": "measures"}}
    record, _ = run_here(
        tmp_path, datasets=["wine"], methods=[], sweeps={"m": sweeps["m"] | {"methods": ["ncl"]}}
    )
    (arm,) = record.plan.arms
    split, method = (
        split_of(record, arm, 0),
        make_method(record.plan.methods[arm.method], print, {}),
    )
    rows = [{tuple(row) for row in part.x} for part in (split.train, split.holdout, split.test)]
    assert sum(map(len, rows)) == len(set.union(*rows)) == 178
    relabelled = replace(split, holdout=replace(split.holdout, y=split.holdout.y * 0))
    assert not arm.n_trials
    again = evaluate(arm, relabelled, tuned_predictor(arm, split.dataset, method, []))
    np.testing.assert_array_equal(again.holdout, record.read_outcome(arm, 0).holdout)


def test_the_last_checkpoint_is_the_resampled_fit(tmp_path):
    resampling = {"repeats": 3, "checkpoints": 3, "estimate_variance": True}
    record, _ = run_here(tmp_path, resampling=resampling, splits={"count": 1})
    outcome = record.read_outcome(record.plan.arms[0], 0)
    assert outcome.checkpoint_steps.tolist() == [10, 20, 30]
    np.testing.assert_array_equal(outcome.checkpoints[-1], outcome.resampled)
    assert outcome.checkpoint_estimates[-1] == outcome.variance_estimates[0] > 0


def test_every_built_in_method_beats_the_mean(tmp_path):
    methods = [
        "ncl",
        "bagging",
        "independent",
        "single",
        "pairwise",
        "rosen",
        "adaboost",
        "ncl-auto",
    ]
    space = {"n_members": 3, "n_hidden": 4, "learning_rate": 0.05, "weight_decay": 1e-4, "lam": 0.5}
    record, _ = run_here(
        tmp_path, datasets=["sine"], methods=methods, space=space, splits={"count": 1}
    )
    assert len(record.plan.arms) == len(methods)
    for arm in record.plan.arms:
        outcome = record.read_outcome(arm, 0)
        error = np.mean((outcome.final[0].mean(axis=0) - outcome.y) ** 2)
        assert error < outcome.y.var() / 3, arm.method
