"""The key `metric`, and the scores that need a calibrated variance."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from running import TINY, plan_of, run_here
from scipy.stats import norm
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import BayesianRidge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from pipeline import load_results
from pipeline.errors import InputError
from pipeline.report.scores import summary_table
from pipeline.report.warnings import warnings
from pipeline.results.frames import Results
from pipeline.stages.training import split_of
from pipeline.tracking.runs import planned_runs

MIXED = {"friedman": {"n_train": 40}, "wine": {}}
NO_REPEATS = {"resampling": {"repeats": 0}}


@pytest.fixture
def rare(tmp_path):
    """8% positives, which the inputs rank well and never make the likelier class."""
    random = np.random.default_rng(0)
    x = random.normal(size=(1000, 3))
    sick = random.random(1000) < np.where(x[:, 0] > 0.8, 0.35, 0.005)
    pd.DataFrame(x, columns=[*"abc"]).assign(y=np.where(sick, "yes", "no")).to_csv(
        tmp_path / "rare.csv", index=False
    )
    return {
        "datasets": {"rare": {"path": "rare.csv", "target": "y"}},
        "methods": {"ncl": {}, "dummy": {"estimator": "sklearn.dummy.DummyClassifier"}},
        "splits": {"count": 4, "test_fraction": 0.3},
        "space": TINY["space"] | {"epochs": 100},
    } | NO_REPEATS


def test_a_blind_metric_is_warned_of_and_auc_tunes_and_decides(tmp_path, rare):
    warning, *_ = warnings(Results(run_here(tmp_path, **rare)[0]))
    assert "better than a constant guess: dummy (on rare) and ncl (on rare)." in warning
    assert "auc" in warning

    results = Results(run_here(tmp_path, metric="auc", **rare)[0])
    (comparison,) = results.deciding
    assert (comparison.metric.name, comparison.placed[0]) == ("auc", "ncl")
    assert [line for line in warnings(results) if "guess" in line] == [
        "Not shown to be better than a constant guess: dummy (on rare)."
    ]
    (ncl,) = [result for result in results.arms if result.arm.method == "ncl"]
    for split, trials in ncl.searches.items():
        values = [trial.value for trial in trials]
        assert 0.8 < values[ncl.splits[split].metadata.best_trial] == max(values) > min(values)
    run = next(run for run in planned_runs(results) if run.name == "rare · ncl · split 0")
    assert run.histories["trials/best"][-1][1] == max(trial.value for trial in ncl.searches[0])


def test_balanced_class_weights_find_the_rare_class(tmp_path, rare):
    methods = {"ncl": {}, "even": {"base": "ncl", "space": {"class_weight": "balanced"}}}
    record, _ = run_here(tmp_path, metric="balanced_error_rate", **rare | {"methods": methods})
    (comparison,) = Results(record).deciding
    assert comparison.estimate("even").mean < 0.2 < 0.3 < comparison.estimate("ncl").mean


def test_a_list_serves_mixed_tasks_and_a_dataset_overrides_it(tmp_path):
    datasets = MIXED | {"boston": {"metric": "mae"}}
    plan = plan_of(tmp_path, datasets=datasets, metric=["auc", "nll"])
    tuned = {arm.dataset: arm.tuning.metric(plan.datasets[arm.dataset].task) for arm in plan.arms}
    assert tuned == {"boston": "mae", "friedman": "nll", "wine": "auc"}
    assert tuned == {name: dataset.metric for name, dataset in plan.datasets.items()}
    assert plan_of(tmp_path, metric="rmse").arms == plan_of(tmp_path).arms


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        ("auc", "friedman: metric: auc does not suit regression.*rmse, mse, mae, nll, crps\\."),
        ("nll", "wine: metric: nll does not suit classification.*log_loss.*auc"),
        (["rmse", "nll", "auc"], "rmse and nll are both for regression"),
        ("r2", "no metric 'r2'"),
        ("interval_width", "no measure of error"),
    ],
)
def test_an_unsuitable_metric_is_refused_with_those_that_suit(tmp_path, metric, message):
    with pytest.raises(InputError, match=message):
        plan_of(tmp_path, datasets=MIXED, metric=metric)


def test_a_classifier_without_probabilities_is_noted(tmp_path):
    methods = {"svm": {"estimator": "sklearn.svm.LinearSVC"}}
    (note,) = plan_of(tmp_path, datasets=["wine"], methods=methods, metric="auc").notes
    assert "svm on wine has no predict_proba" in note


def test_every_regression_method_gets_a_variance_from_rows_that_it_did_not_see(tmp_path):
    methods = {name: {} for name in ("ncl", "deep-ensemble", "adaboost", "ncl-auto", "tabm")}
    methods |= {"mean": {"estimator": "sklearn.dummy.DummyRegressor"}}
    methods |= {"bayes": {"estimator": "sklearn.linear_model.BayesianRidge"}}
    record, _ = run_here(tmp_path, methods=methods, metric="nll", **NO_REPEATS)
    scores = load_results(record.folder)["scores"].query("split == 0")
    scores = scores.pivot(index="method", columns="metric", values="value")
    assert scores[["nll", "crps", "coverage", "interval_width"]].notna().all(axis=None)
    arms = {arm.method: arm for arm in record.plan.arms}
    split = split_of(record, arms["mean"], 0)

    folds = split.validations(arms["mean"])
    errors = [DummyRegressor().fit(fit.x, fit.y).predict(rows.x) - rows.y for fit, rows, _ in folds]
    sd = np.sqrt(np.mean(np.concatenate(errors) ** 2))
    expected = -norm.logpdf(split.test.y, split.train.y.mean(), sd).mean()
    assert scores.loc["mean", "nll"] == pytest.approx(expected)

    bayes = record.read_outcome(arms["bayes"], 0)
    steps = make_pipeline(StandardScaler(), BayesianRidge()).fit(split.train.x, split.train.y)
    own = steps.predict(split.test.x, return_std=True)[1] ** 2
    assert_allclose(bayes.final_variances[0], bayes.metadata.calibration.apply(own))
    deep = record.read_outcome(arms["deep-ensemble"], 0).metadata.settings
    assert (deep["output"], deep["lam"], deep["nll_beta"]) == ("gaussian", 0, 0)
    by_metric = {comparison.metric.name: comparison for comparison in Results(record).comparisons}
    assert summary_table([by_metric["nll"]]).marks
    assert not summary_table([by_metric["interval_width"]]).marks


def test_a_saved_gaussian_model_gives_the_recorded_means_and_deviations(tmp_path):
    space = TINY["space"] | {"output": "gaussian", "bins": 4, "lam": 0.5, "epochs": 100}
    record, _ = run_here(tmp_path, space=space, datasets={"friedman": {"n_train": 200}})
    (arm,), (run, *_) = record.plan.arms, planned_runs(Results(record))
    x, outcome = split_of(record, arm, 0).test.x, record.read_outcome(arm, 0)
    frame = run.model.predict(pd.DataFrame(x, columns=[f"x{at + 1}" for at in range(10)]))
    assert_allclose(frame["prediction"], outcome.final[0].mean(axis=0))
    assert_allclose(frame["sd"] ** 2, outcome.final_variances[0])
    assert len(load_results(record.folder)["decomposition"]) == 2


def test_too_few_rows_for_folds_cost_the_variance_and_not_the_run(tmp_path):
    options = {"datasets": {"sine": {"base": "friedman", "n_train": 12}}} | NO_REPEATS
    knn = {"estimator": "sklearn.neighbors.KNeighborsRegressor", "space": {"n_neighbors": 11}}
    record, _ = run_here(tmp_path, methods={"knn": knn}, **options)
    assert set(load_results(record.folder)["scores"]["metric"]) == {"rmse", "mse", "mae"}
    with pytest.raises(InputError, match="n_neighbors"):
        run_here(tmp_path, methods={"knn": knn}, metric="nll", **options)
