"""Baselines get what our own methods get, and no method wins by its size or its luck."""

import numpy as np
import pandas as pd
import pytest
from running import TINY, plan_of, run_here
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

from pipeline import load_results, load_study, resample_predictions
from pipeline.display.blocks import FigureBlock, walk
from pipeline.display.tables import to_csv
from pipeline.errors import InputError
from pipeline.report.sections import Outline
from pipeline.report.warnings import warnings
from pipeline.results.frames import Results
from pipeline.stages.training import split_of

ONCE = {"splits": {"count": 1}, "resampling": {"repeats": 0}}
LOSS = """
def loss(outputs, target, *, strength=0.2):
    spread = outputs - outputs.mean(0)
    return (0.5 * (outputs - target) ** 2 - strength * spread**2).sum((0, 2))
"""


def only(record, method=None):
    (arm,) = [arm for arm in record.plan.arms if method in (None, arm.method)]
    return arm, record.read_outcome(arm, 0)


@pytest.mark.parametrize(
    ("defaults", "key", "scaled"),
    [
        (2, {}, True),
        (1, {}, False),
        (2, {"scale_target": False}, False),
        (1, {"scale_target": True}, True),
    ],
)
def test_an_estimator_gets_the_scaled_target(tmp_path, defaults, key, scaled):
    changes = {
        "datasets": ["friedman2"],
        "methods": {"svr": {"estimator": "sklearn.svm.SVR", **key}},
    }
    record, _ = run_here(tmp_path, defaults=defaults, **changes, **ONCE)
    arm, outcome = only(record)
    split = split_of(record, arm, 0)
    plain = make_pipeline(StandardScaler(), SVR())
    model = TransformedTargetRegressor(plain, transformer=StandardScaler()) if scaled else plain
    expected = model.fit(split.train.x, split.train.y).predict(split.test.x)
    assert outcome.final[0, 0] == pytest.approx(expected, abs=2e-3 * split.train.y.std())


def test_an_estimator_that_needs_a_positive_target_gets_it_as_it_is(tmp_path):
    methods = {"counts": {"estimator": "sklearn.linear_model.PoissonRegressor"}}
    _, outcome = only(run_here(tmp_path, methods=methods, **ONCE)[0])
    assert "scale_target" not in outcome.metadata.settings
    assert outcome.final.mean() == pytest.approx(outcome.y.mean(), rel=0.2)


def test_one_and_one_point_zero_are_two_choices_in_either_order(tmp_path):
    def forest(choice):
        space = {"n_estimators": 5, "max_features": choice}
        return {"estimator": "sklearn.ensemble.RandomForestRegressor", "space": space}

    methods = {"both": forest([1, 1.0]), "swapped": forest([1.0, 1]), "whole": forest(1)}
    data = {"friedman": {"n_train": 150, "n_test": 30}}
    record, _ = run_here(tmp_path, datasets=data, methods=methods | {"share": forest(1.0)}, **ONCE)
    finals = {name: only(record, name)[1].final for name in record.plan.methods}
    assert np.array_equal(finals["both"], finals["share"])
    assert np.array_equal(finals["swapped"], finals["share"])
    assert not np.array_equal(finals["whole"], finals["share"])
    lines = to_csv(load_results(record.folder)["best_params"]).splitlines()
    assert [line.split(",")[3] for line in lines[1:]] == ["1.0", "1.0", "1.0", "1"]
    assert load_study(record.folder, "friedman", "both", 0).best_params == {"max_features": "1.0"}


def rare_class(rows=40):
    x = np.random.default_rng(0).normal(size=(rows, 2))
    return x, np.where(np.arange(rows) < 2, "fault", "fine")


def test_a_resample_without_a_class_is_counted_and_the_run_goes_on(tmp_path):
    x, y = rare_class()
    pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "state": y}).to_csv(tmp_path / "rig.csv", index=False)
    record, _ = run_here(
        tmp_path,
        datasets={"rig": {"path": "rig.csv", "target": "state"}},
        methods={"linear": {"estimator": "sklearn.linear_model.LogisticRegression"}},
        splits={"count": 1},
        resampling={"repeats": 20},
    )
    arm, outcome = only(record)
    split = split_of(record, arm, 0)
    lacking = [len(set(sample.y)) == 1 for sample in split.resamples(arm.resampling)]
    assert 0 < sum(lacking) == len(outcome.metadata.failures)
    assert np.isnan(outcome.resampled).any(axis=(1, 2, 3)).tolist() == lacking
    assert "hold only 1 of the 2 classes" in " ".join(warnings(Results(record)))
    with pytest.warns(FitFailedWarning, match="could not be fitted"):
        logits = resample_predictions(LogisticRegression(), x, y, x[:3], repeats=20)
    assert 0 < np.isnan(logits[:, 0, 0, 0]).sum() < 20


def test_a_trial_that_cannot_be_fitted_loses_and_a_final_fit_says_why(tmp_path):
    def neighbours(choice):
        space = {"n_neighbors": choice}
        return {"near": {"estimator": "sklearn.neighbors.KNeighborsRegressor", "space": space}}

    record, _ = run_here(tmp_path, methods=neighbours([30, 3]), **ONCE)
    assert only(record)[1].metadata.params == {"n_neighbors": 3}
    assert "trials that could not be fitted" in " ".join(warnings(Results(record)))
    with pytest.raises(InputError, match="n_neighbors <= n_samples_fit"):
        run_here(tmp_path, methods=neighbours(41), **ONCE)


def test_max_parameters_gives_every_method_the_widest_network_that_fits(tmp_path):
    space = {"n_members": 4, "n_hidden": 30, "n_layers": 1, "bins": 0, "max_parameters": 250}
    methods = ["ncl", "bagging", "single", "deep-ensemble", "tabm"]
    record, _ = run_here(tmp_path, methods=methods, space=space | {"steps": 3}, **ONCE)
    width = record.plan.datasets["friedman"].n_features + 2
    for method in methods:
        metadata = only(record, method)[1].metadata
        assert 150 < metadata.n_parameters <= 250, method
    assert only(record, "ncl")[1].metadata.params["n_hidden"] == (250 // 4 - 1) // width
    assert only(record, "single")[1].metadata.params["n_hidden"] == (250 - 1) // width
    assert set(load_results(record.folder)["trials"].query("method == 'ncl'")["n_hidden"]) == {
        (250 // 4 - 1) // width
    }


def test_a_sweep_over_members_keeps_them_and_a_limit_that_nothing_meets_is_refused(tmp_path):
    sweep = {"grid": {"n_members": [2, 8]}, "fixed": {"n_hidden": 50, "max_parameters": 300}}
    arms = [arm for arm in plan_of(tmp_path, sweeps={"size": sweep}).arms if arm.sweep]
    assert [arm.fixed["n_members"] for arm in arms] == [2, 8]
    assert arms[0].fixed["n_hidden"] > 3 * arms[1].fixed["n_hidden"]
    with pytest.raises(InputError, match="max_parameters is 5, and the smallest ensemble"):
        plan_of(tmp_path, space={"max_parameters": 5})


def test_work_is_counted_in_operations_and_the_cost_figure_names_engines(tmp_path):
    space = {"n_members": 3, "n_hidden": 4, "bins": 0, "batch_size": None, "steps": 7}
    methods = {"independent": {}, "slow": {"base": "independent", "space": {"engine": "torch"}}}
    record, _ = run_here(tmp_path, methods=methods, space=space, **ONCE)
    metadata = only(record, "slow")[1].metadata
    assert metadata.operations == 6 * metadata.n_parameters * 40 * 7
    figures = [b for b in walk(Outline(Results(record)).sections([])) if isinstance(b, FigureBlock)]
    (cost,) = [figure for figure in figures if figure.stem.startswith("cost")]
    assert "independent on fused and slow on torch" in cost.caption


def test_a_placebo_tries_what_its_baseline_tries(tmp_path):
    placebo = {"base": "ncl", "space": {"lam": {"low": 0.0, "high": 1e-9}}}
    methods, tuning = {"independent": {}, "placebo": placebo}, {"trials": 8, "folds": 2}
    record, _ = run_here(tmp_path, methods=methods, tuning=tuning, **ONCE)
    ours, theirs = (record.read_trials(only(record, name)[0], 0) for name in methods)
    assert any(trial.params["lam"] > 0 for trial in theirs)
    assert [t.params | {"lam": 0} for t in ours] == [t.params | {"lam": 0} for t in theirs]


def test_a_users_loss_can_name_its_baseline(tmp_path):
    (tmp_path / "mine.py").write_text(LOSS)
    mine = {"loss": "mine.py:loss", "space": {"strength": {"low": 0.0, "high": 0.4}}}
    methods = {"independent": {}, "mine": mine | {"baseline": {"strength": 0}}}
    space = TINY["space"] | {"bins": 0}
    record, _ = run_here(tmp_path, methods=methods, space=space, resampling={"repeats": 0})
    plain, theirs = (record.read_trials(only(record, name)[0], 0) for name in methods)
    assert theirs[0].params == plain[0].params | {"strength": 0}
    assert theirs[0].value == pytest.approx(plain[0].value, rel=1e-3)
    (verdict,) = Results(record).deciding[0].baseline_verdicts
    assert (verdict.method, verdict.other) == ("mine", "independent")
    with pytest.raises(InputError, match="baseline: unknown parameter of the loss 'strenght'"):
        plan_of(tmp_path, methods={"mine": mine | {"baseline": {"strenght": 0}}})


@pytest.mark.parametrize(
    ("changes", "never", "words"),
    [
        ({"space": {"module": 1}}, "did you mean", "unknown setting 'module'"),
        ({"methods": ["boosting"]}, "adaboost", "built in as lightgbm"),
        ({"methods": ["gboost"]}, "adaboost", "did you mean 'xgboost'"),
        ({"methods": ["adabost"]}, "Gradient", "did you mean 'adaboost'"),
    ],
)
def test_a_name_is_suggested_only_if_it_is_near(tmp_path, changes, never, words):
    with pytest.raises(InputError, match=words) as caught:
        plan_of(tmp_path, **changes)
    assert never not in str(caught.value)
