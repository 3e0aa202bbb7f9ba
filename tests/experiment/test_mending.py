"""A final fit that goes wrong is caught on training rows, fitted again and counted."""

from dataclasses import replace

import numpy as np
import pytest
from running import run_here

from pipeline import load_results
from pipeline.experiment.final import evaluate
from pipeline.report.warnings import warnings
from pipeline.results.frames import Results
from pipeline.stages.training import open_bench, split_of

# On all 60 training rows, which no fold has, it forgets its inputs for the first `failures` seeds.
FLAKY = """
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LogisticRegression, Ridge

SEEDS = []

class Flaky(BaseEstimator):
    def __init__(self, strength=1.0, failures=0, random_state=None):
        self.strength, self.failures, self.random_state = strength, failures, random_state

    def fit(self, X, y):
        if len(y) == 60 and self.random_state not in SEEDS:
            SEEDS.append(self.random_state)
        fails = self.random_state in SEEDS[: self.failures]
        self.model_ = self.make(fails).fit(X, y)
        self.classes_ = getattr(self.model_, "classes_", None)
        return self

    def predict(self, X):
        return self.model_.predict(X)

class Regressor(RegressorMixin, Flaky):
    def make(self, fails):
        return DummyRegressor() if fails else Ridge(self.strength)

class Classifier(ClassifierMixin, Flaky):
    def make(self, fails):
        return DummyClassifier() if fails else LogisticRegression(C=self.strength)

    def predict_proba(self, X):
        return self.model_.predict_proba(X)
"""


def run(folder, failures, kind="Regressor", strength=(0.1, 1.0), **methods):
    folder.mkdir(exist_ok=True)
    x = np.random.default_rng(0).normal(size=(80, 3))
    y = x[:, 0] + 0.2 * x[:, 2]
    y = y if kind == "Regressor" else np.where(y > 0, "up", "down")
    rows = (f"{a},{b},{target}" for (a, b, _), target in zip(x, y, strict=True))
    (folder / "rows.csv").write_text("\n".join(["a,b,y", *rows]))
    (folder / "flaky.py").write_text(FLAKY)
    space = {"strength": list(strength), "failures": failures}
    record, _ = run_here(
        folder,
        datasets={"rows": {"path": "rows.csv", "target": "y"}},
        methods={"flaky": {"estimator": f"flaky.py:{kind}", "space": space}} | methods,
        splits={"count": 1, "test_fraction": 0.25},
        resampling={"repeats": 0},
    )
    return record, {arm.method: record.read_outcome(arm, 0) for arm in record.plan.arms}


@pytest.mark.parametrize(
    ("kind", "failures", "strength"),
    [("Regressor", 1, [0.1, 1.0]), ("Classifier", 2, [0.1, 1.0]), ("Regressor", 1, [1.0])],
)
def test_a_bad_fit_gives_way_to_a_sound_one_and_is_counted(tmp_path, kind, failures, strength):
    blend = {"blend": {"blend": ["flaky"]}}
    _, sound = run(tmp_path / "sound", 0, kind, strength, **blend)
    record, mended = run(tmp_path / "flaky", failures, kind, strength, **blend)
    for method, outcome in mended.items():
        np.testing.assert_array_equal(outcome.final, sound[method].final)
        assert outcome.metadata.n_replaced >= 1
        assert sound[method].metadata.n_replaced == 0
        assert not outcome.metadata.warning
    assert load_results(tmp_path / "flaky/out")["fits"]["n_replaced"].min() >= 1
    assert any("2 of 2 results had a final fit that went" in w for w in warnings(Results(record)))


def test_a_fit_that_stays_bad_is_kept_with_a_warning(tmp_path):
    _, outcomes = run(tmp_path, 3)
    assert np.ptp(outcomes["flaky"].final) == 0
    assert "errs more on its own training rows" in outcomes["flaky"].metadata.warning


def test_no_test_row_decides_and_a_trial_without_predictions_is_judged_alike(tmp_path):
    record, outcomes = run(tmp_path, 1)
    (arm,) = record.plan.arms
    for trial in record.read_trials(arm, 0):
        record.held_out_path(arm, 0, trial.number).unlink()
    split = split_of(record, arm, 0)
    # On these targets the fit that went wrong would be the better one.
    split = replace(split, test=replace(split.test, y=-split.test.y))
    with open_bench(record, [arm], "again") as bench:
        again = evaluate(arm, split, bench.predictor(arm, split))
    np.testing.assert_array_equal(again.final, outcomes["flaky"].final)
    assert again.metadata.n_replaced == 1
