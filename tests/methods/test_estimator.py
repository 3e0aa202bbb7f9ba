"""Any estimator is fitted as its author wrote it. The libraries here are the real ones."""

import importlib.metadata

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from running import plan_of, run_here, write_experiment, write_plant
from scipy.special import softmax
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression, TweedieRegressor
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from pipeline import load_predictions, load_results
from pipeline.errors import InputError
from pipeline.record.store import Record
from pipeline.stages.commands.check import overview
from pipeline.stages.jobs import work_jobs
from pipeline.stages.session import load_for
from pipeline.stages.training import split_of

ONCE = {"splits": {"count": 1, "test_fraction": 0.3}, "resampling": {"repeats": 0}}
PLANT = {"plant": {"path": "plant.csv", "target": "output"}}
MINE = """
import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.pipeline import Pipeline

class LogLinear(RegressorMixin, BaseEstimator):
    def __init__(self, power=None, depth: int | None = None):
        self.power, self.depth = power, depth

    def fit(self, X, y):
        self.model_ = LinearRegression().fit(X, np.log1p(y))
        return self

    def predict(self, X):
        return np.expm1(self.model_.predict(X))

class Frames(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        return self

    def predict(self, X):
        assert list(X["line"].cat.categories) == ["north", "south"]
        return X["heat"].fillna(-99) + 10 * (X["line"] == "south")

def piped():
    return Pipeline([("ridge", Ridge())])
"""


@pytest.fixture
def home(tmp_path):
    (tmp_path / "mine.py").write_text(MINE)
    write_plant(tmp_path / "plant.csv")
    return tmp_path


def fitted(home, datasets, **entry):
    record, _ = run_here(home, datasets=datasets, methods={"mine": entry}, **ONCE)
    (arm,) = record.plan.arms
    return record, split_of(record, arm, 0), record.read_outcome(arm, 0)


def rig(home, **columns):
    pd.DataFrame(columns).to_csv(home / "rig.csv", index=False)
    target = list(columns)[-1]
    task = "regression" if np.asarray(columns[target]).dtype == float else "classification"
    return {"rig": {"path": "rig.csv", "target": target, "task": task}}


@pytest.mark.parametrize(
    ("estimator", "space", "scaled"),
    [
        ("sklearn.svm.SVR", {}, True),
        ("sklearn.ensemble.HistGradientBoostingRegressor", {}, True),
        (
            "sklearn.ensemble.HistGradientBoostingRegressor",
            {"loss": ["squared_error", "poisson"]},
            False,
        ),
        ("sklearn.linear_model.TweedieRegressor", {"link": "log"}, False),
        ("sklearn.dummy.DummyRegressor", {"strategy": "constant", "constant": 3}, False),
        ("lightgbm.LGBMRegressor", {"objective": "poisson"}, False),
        ("mine.py:LogLinear", {}, False),
    ],
)
def test_one_rule_decides_on_the_target_and_check_shows_it(home, estimator, space, scaled):
    path = write_experiment(home, methods={"mine": {"estimator": estimator, "space": space}})
    said = "a standardised target" if scaled else "the target as it is"
    lines = overview(load_for(path, home / "out"), home / "out")
    assert f"The estimator mine gets standardised inputs, and {said}." in lines


def test_a_logarithm_and_a_log_link_get_the_model_as_written(home):
    load = np.linspace(0, 4, 50)
    datasets = rig(home, load=load, wear=np.expm1(load))
    _, split, outcome = fitted(home, datasets, estimator="mine.py:LogLinear")
    assert_allclose(outcome.final[0, 0], outcome.y, atol=1e-9)
    link = {"estimator": "sklearn.linear_model.TweedieRegressor", "space": {"link": "log"}}
    model = make_pipeline(StandardScaler(), TweedieRegressor(link="log"))
    expected = model.fit(split.train.x, split.train.y).predict(split.test.x)
    assert_allclose(fitted(home, datasets, **link)[2].final[0, 0], expected)
    with pytest.raises(InputError, match=r"fitting sklearn\.linear_model\.PoissonRegressor"):
        fitted(home, datasets, estimator="sklearn.linear_model.PoissonRegressor", scale_target=True)


def test_raw_inputs_have_their_names_categories_and_gaps(home):
    frame = write_plant(home / "plant.csv").assign(heat=lambda f: f["heat"].mask(f.index % 3 == 0))
    frame.to_csv(home / "plant.csv", index=False)
    _, _, outcome = fitted(home, PLANT, estimator="mine.py:Frames", inputs="raw")
    rows = frame.iloc[outcome.test_rows]
    assert_allclose(outcome.final[0, 0], rows["heat"].fillna(-99) + 10 * (rows["line"] == "south"))


def test_counts_reach_an_estimator_raw_and_otherwise_the_message_says_how(home):
    counts = np.random.default_rng(0).poisson(3, size=(2, 60))
    datasets = rig(home, a=counts[0], b=counts[1], state=np.where(counts[0] > counts[1], "x", "y"))
    _, split, outcome = fitted(
        home, datasets, estimator="sklearn.naive_bayes.MultinomialNB", inputs="raw"
    )
    expected = MultinomialNB().fit(split.train.x, split.train.y).predict_proba(split.test.x)
    assert_allclose(softmax(outcome.final[0, 0], axis=1), expected)
    with pytest.raises(InputError, match=r"standardised inputs \(see `inputs: raw`\).*Negative"):
        fitted(home, datasets, estimator="sklearn.naive_bayes.MultinomialNB")


@pytest.mark.parametrize(
    ("estimator", "whole", "real"),
    [
        ("xgboost.XGBRegressor", "max_depth", "reg_lambda"),
        ("lightgbm.LGBMRegressor", "max_bin", "lambda_l2"),
        ("catboost.CatBoostRegressor", "depth", "l2_leaf_reg"),
        ("sklearn.ensemble.RandomForestRegressor", "max_depth", "ccp_alpha"),
        ("sklearn.kernel_ridge.KernelRidge", None, "gamma"),
        ("mine.py:LogLinear", "depth", "power"),
        ("mine.py:piped", "ridge__max_iter", "ridge__alpha"),
    ],
)
def test_it_takes_any_argument_of_its_class_in_that_arguments_type(home, estimator, whole, real):
    space = {name: {"low": 2, "high": 6} for name in (whole, real) if name}
    (arm,) = plan_of(home, methods={"mine": {"estimator": estimator, "space": space}}).arms
    assert [name for name in arm.search if arm.search[name].integer] == [whole] * bool(whole)


def test_keyword_and_nested_arguments_reach_the_model(home):
    space = {"n_estimators": 1, "max_depth": 1}
    _, _, outcome = fitted(home, PLANT, estimator="xgboost.XGBRegressor", space=space)
    assert len(np.unique(outcome.final)) == 2
    assert outcome.metadata.provenance.packages["xgboost-cpu"] == importlib.metadata.version(
        "xgboost-cpu"
    )
    _, split, outcome = fitted(home, PLANT, estimator="mine.py:piped", space={"ridge__alpha": 1e12})
    assert_allclose(outcome.final, split.train.y.mean())


@pytest.mark.parametrize("labels", [(1, 2), (10, 9), ("fine", "worn")])
def test_labels_in_arguments_are_the_users(home, labels):
    load = np.random.default_rng(0).normal(size=80)
    y = np.where(load + np.random.default_rng(1).normal(size=80) > 0, *labels)
    datasets = rig(home, load=load, grade=y)
    for name, model, space in [
        ("linear_model.LogisticRegression", LogisticRegression, {"class_weight": {labels[0]: 10}}),
        ("dummy.DummyClassifier", DummyClassifier, {"strategy": "constant", "constant": labels[0]}),
    ]:
        choices = {key: [value] for key, value in space.items()}
        record, _, outcome = fitted(home, datasets, estimator=f"sklearn.{name}", space=choices)
        train = np.setdiff1d(np.arange(80), outcome.test_rows)
        plain = make_pipeline(StandardScaler(), model(**space)).fit(load[train, None], y[train])
        expected = plain.predict_proba(load[outcome.test_rows, None])
        shown = load_predictions(record.folder)[[f"probability_{one}" for one in plain.classes_]]
        assert_allclose(shown, expected, atol=1e-6)
    with pytest.raises(InputError, match="class_weight names '7', and the classes are"):
        fitted(home, datasets, estimator="sklearn.svm.SVC", space={"class_weight": [{7: 2}]})


def test_an_argument_that_equals_a_label_by_chance_changes_no_probability(home):
    load, codes = np.random.default_rng(0).normal(size=60), np.arange(60) % 3
    entry = {"estimator": "sklearn.neighbors.KNeighborsClassifier", "space": {"n_neighbors": 2}}
    finals = [
        fitted(home, rig(home, load=load, grade=np.take(labels, codes)), **entry)[2].final
        for labels in ([2, 4, 5], [3, 4, 5])
    ]
    np.testing.assert_array_equal(*finals)


def test_xgboost_is_fitted_without_a_class_that_comes_later(home):
    states = ["broken" if day == 75 else "worn" if day % 2 else "fine" for day in range(80)]
    datasets = rig(home, day=range(80), load=np.arange(80) % 2, state=states)
    methods = {"mine": {"estimator": "xgboost.XGBClassifier", "space": {"n_estimators": 9}}}
    splits = {"time": "day", "count": 1, "test_fraction": 0.25}
    record, _ = run_here(home, datasets=datasets, methods=methods, splits=splits)
    predicted = load_predictions(record.folder)
    assert (predicted["prediction"] != predicted["target"]).sum() == 1
    assert_allclose(predicted["probability_broken"], 1e-7, rtol=1e-3)


def test_catboost_is_seeded_and_held_to_one_thread(home):
    methods = {"mine": {"estimator": "catboost.CatBoostRegressor", "space": {"iterations": 5}}}
    options = ONCE | {"splits": {"count": 1, "initialisations": 2}}
    record, _ = run_here(home, datasets=PLANT, methods=methods, **options)
    outcome = record.read_outcome(record.plan.arms[0], 0)
    assert not np.array_equal(*outcome.final)
    assert outcome.metadata.settings["thread_count"] == 1
    assert not (home / "catboost_info").exists()


def test_ngboost_gives_its_own_variance(home):
    random = np.random.default_rng(0)
    x = random.uniform(size=300)
    datasets = rig(home, x=x, y=random.normal(size=300) * np.where(x > 0.5, 10, 1))
    space = {"n_estimators": 60, "learning_rate": 0.1, "verbose": False, "Base__max_depth": 1}
    _, split, outcome = fitted(home, datasets, estimator="ngboost.NGBRegressor", space=space)
    sds, noisy = np.sqrt(outcome.final_variances[0]), split.test.x[:, 0] > 0.5
    assert np.median(sds[noisy]) > 4 * np.median(sds[~noisy])


@pytest.mark.filterwarnings("ignore")
def test_realmlp_learns_from_raw_columns(home):
    write_plant(home / "plant.csv", rows=200).dropna().to_csv(home / "plant.csv", index=False)
    entry = {"estimator": "pytabkit.RealMLP_TD_Regressor", "inputs": "raw"}
    record, _, outcome = fitted(home, PLANT, **entry, space={"n_epochs": 96, "hidden_width": 32})
    scores = load_results(record.folder)["summary"].set_index("metric")["mean"]
    assert scores["rmse"] < 0.7 * outcome.y.std()
    assert outcome.metadata.settings["n_threads"] == 1


@pytest.mark.parametrize(
    ("entry", "gpus"),
    [
        ({"estimator": "xgboost.XGBRegressor"}, 0),
        ({"estimator": "xgboost.XGBRegressor", "space": {"device": "cuda"}}, 1),
        ({"base": "catboost", "space": {"task_type": "GPU"}}, 1),
        ({"estimator": "mine.py:LogLinear", "resources": {"gpu": True}}, 1),
    ],
)
def test_it_may_ask_for_a_gpu(home, entry, gpus):
    record = Record(home / "none")
    record.plan = plan_of(home, methods={"mine": entry})
    assert {job.gpus for job in work_jobs(record)} == {gpus}


def test_a_baseline_must_be_another_method(home):
    with pytest.raises(InputError, match="unknown baseline 'baging'; did you mean 'bagging'"):
        plan_of(home, methods={"bagging": {}, "linear": {"baseline": "baging"}})
