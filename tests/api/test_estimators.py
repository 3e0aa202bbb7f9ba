import copy
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.exceptions import ConvergenceWarning, DataConversionWarning, NotFittedError
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import pipeline
from pipeline import NCLClassifier, NCLRegressor
from pipeline.api.estimators import settings_of
from pipeline.errors import InputError
from pipeline.models.settings import Settings

RNG = np.random.default_rng(0)
X = RNG.normal(size=(80, 3))
Y = np.sin(2 * X[:, 0]) + X[:, 1] + 0.1 * RNG.normal(size=80)
CODES = np.digitize(X[:, 1], [-0.5, 0.5])
PLAIN = {"n_hidden": 6, "n_layers": 1, "activation": "tanh", "bins": 0, "standardize": True}
PLAIN |= {
    "learning_rate": 0.03,
    "beta2": 0.999,
    "batch_size": None,
    "weight_decay": 1e-4,
    "epochs": 500,
}
LINEAR = {"n_layers": 0, "weight_decay": 0.0, "optimizer": "lbfgs", "epochs": 60}


@pytest.mark.parametrize("kind", [NCLRegressor, NCLClassifier])
def test_scikit_learns_own_checks_pass(kind):
    results = check_estimator(kind(), on_skip=None)
    passed = {each["check_name"] for each in results if each["status"] == "passed"}
    assert "check_sample_weight_equivalence_on_dense_data" in passed


def test_the_options_are_those_of_the_settings():
    model = NCLClassifier()
    assert set(NCLRegressor().get_params()) == model.get_params().keys() - {"class_weight"}
    assert set(model.get_params()) == {*Settings.model_fields, "gamma", "random_state"}
    assert settings_of(NCLRegressor(**PLAIN), 1000, 3) == Settings()


@pytest.mark.parametrize("other", [{"n_layers": 0}, {"optimizer": "lbfgs"}, {"output": "gaussian"}])
def test_auto_goes_by_the_data_only_for_hidden_layers_under_adam(other):
    def chosen(n_inputs=3, **options):
        settings = settings_of(NCLRegressor(**options), 4000, n_inputs)
        return settings.bins, settings.batch_size, settings.total_steps(4000), settings.weight_decay

    assert chosen() == (12, 128, 1000, 0.00025)
    assert chosen(101, epochs=2) == (0, 128, 64, 0.00025)
    assert chosen(batch_size=2000) == (12, 2000, 1000, 0.00025)
    assert chosen(**other) == (0, None, 500, 1e-4)


def test_the_default_decay_follows_the_noise_even_among_copies():
    exact, noise = X[:, 0] - X[:, 1], np.random.default_rng(1).normal(size=80)
    thrice = np.tile(X, (3, 1)), np.tile(noise, 3)
    assert NCLRegressor().fit(X, exact).settings_["weight_decay"] < 1 / 80
    assert NCLRegressor().fit(X, noise).settings_["weight_decay"] > 1 / 80
    assert NCLRegressor(bootstrap=True).fit(*thrice).settings_["weight_decay"] > 1 / 240


def test_balanced_classes_choose_the_decay_that_the_same_weights_do():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(200, 3))
    y = (x[:, 0] + rng.normal(size=200) > 2).astype(int)
    balanced, stated = (
        NCLClassifier(class_weight=weights).fit(x, y).settings_["weight_decay"]
        for weights in ("balanced", dict(enumerate(1 / np.bincount(y))))
    )
    assert balanced == stated == pytest.approx(10 * 0.01 * 5**0.7)


def test_the_squared_error_chooses_no_decay_for_a_loss_of_ones_own():
    def pinball(outputs, target):
        return (0.9 * (target - outputs)).maximum(0.1 * (outputs - target)).sum((0, 2))

    model = NCLRegressor(loss=pinball, n_members=2, steps=50).fit(X, X[:, 0] - X[:, 1])
    assert model.settings_["weight_decay"] == pytest.approx(1 / 80)


def test_without_arguments_they_are_not_a_third_worse_than_a_linear_model_on_its_own_ground():
    rng = np.random.default_rng(2)
    x = np.hstack([rng.normal(size=(1500, 5)), rng.random((1500, 30)) < 0.05])
    y = x[:, 0] - x[:, 1] + rng.logistic(size=1500)
    for ours, linear, target, scoring in (
        (NCLRegressor(), LinearRegression(), y, "neg_root_mean_squared_error"),
        (NCLClassifier(), LogisticRegression(), y > 0, "neg_log_loss"),
    ):
        first, second = (
            get_scorer(scoring)(model.fit(x[:500], target[:500]), x[500:], target[500:])
            for model in (ours, linear)
        )
        assert first / second < 4 / 3


def test_gamma_is_converted_and_excludes_lam():
    by_gamma = NCLRegressor(n_members=4, gamma=np.float32(0.5)).fit(X, Y)
    by_lam = NCLRegressor(n_members=4, lam=0.75).fit(X, Y)
    np.testing.assert_array_equal(by_gamma.predict(X), by_lam.predict(X))
    with pytest.raises(InputError, match="not both"):
        NCLRegressor(lam=0.5, gamma=0.3).fit(X, Y)


def test_the_layers_give_the_hidden_units_the_members_and_their_mean():
    model = NCLRegressor(**PLAIN | {"n_members": 3, "n_hidden": 4, "standardize": False}).fit(X, Y)
    first, last = model.layers_
    hidden = np.tanh(X @ first[..., :-1].mT + first[:, None, :, -1])
    members = (hidden @ last[..., :-1].mT)[..., 0] + last[..., -1]
    np.testing.assert_allclose(model.predict_hidden(X), hidden)
    np.testing.assert_allclose(model.predict_members(X), members)
    np.testing.assert_allclose(model.predict(X), members.mean(axis=0))
    assert model.history_[-1, 1] == pytest.approx(np.mean((model.predict(X) - Y) ** 2), rel=1e-3)


def test_weighted_linear_members_are_weighted_least_squares_and_logistic_regression():
    weights = np.random.default_rng(1).integers(0, 4, size=80) * 0.7
    model = NCLRegressor(**LINEAR).fit(X, Y, sample_weight=weights)
    reference = LinearRegression().fit(X, Y, sample_weight=weights)
    np.testing.assert_allclose(model.predict(X), reference.predict(X), atol=2e-3)

    labels = X[:, 2] < Y
    model = NCLClassifier(**LINEAR).fit(X, labels, sample_weight=weights)
    reference = LogisticRegression(C=np.inf, tol=1e-8).fit(X, labels, sample_weight=weights)
    np.testing.assert_allclose(model.predict_proba(X), reference.predict_proba(X), atol=5e-3)


@pytest.mark.parametrize("options", [{"batch_size": 16}, {"bootstrap": True}, {}])
def test_rows_of_weight_zero_are_as_if_absent(options):
    model = NCLRegressor(epochs=20, **options)
    weighted = model.fit(X, Y, sample_weight=np.arange(80) < 50).predict(X)
    np.testing.assert_array_equal(weighted, model.fit(X[:50], Y[:50]).predict(X))


@pytest.mark.parametrize(
    "names",
    [
        np.array(["né", "a b", "Z"]),
        np.array([7, -2, 100]),
        np.array([3.0, 1.0, 2.0]),
        np.array([3, "two", 1.5], dtype=object),
        np.array(["2021", "2019", "2020"], dtype="datetime64[D]"),
        pd.Categorical(["low", "mid", "high"], categories=["low", "mid", "high", "unused"]),
    ],
)
def test_labels_of_any_type_come_back_as_they_went_in(names):
    model = NCLClassifier().fit(X, names[CODES])
    assert model.predict(X).tolist() == names[CODES].tolist()
    assert model.predict_members(X).shape == (6, 80, 3)
    assert model.classes_[model.predict_proba(X).argmax(axis=1)].tolist() == names[CODES].tolist()


def test_a_grid_search_over_a_pipeline_finds_that_a_curve_needs_hidden_units():
    frame = pd.DataFrame(X, columns=["a", "b", "c"]).mask(np.eye(80, 3, dtype=bool))
    grid = {"nclregressor__n_hidden": np.array([1, 5]), "nclregressor__lam": np.array([0.0, 0.5])}
    steps = make_pipeline(SimpleImputer(), NCLRegressor(weight_decay=1e-3))
    search = GridSearchCV(steps, grid, cv=3).fit(frame, pd.Series(Y))
    assert search.best_params_["nclregressor__n_hidden"] == 5
    assert search.best_score_ > 0.8


def test_a_frames_columns_must_keep_their_order():
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    model = NCLRegressor(epochs=5).fit(frame, Y)
    with pytest.raises(InputError, match="same order"):
        model.predict(frame[["b", "a", "c"]])


def test_a_column_shaped_target_is_flattened():
    with pytest.warns(DataConversionWarning):
        column = NCLRegressor().fit(X, Y[:, None])
    np.testing.assert_array_equal(column.predict(X), NCLRegressor().fit(X, Y).predict(X))


@pytest.mark.parametrize(
    ("model", "y", "weights", "cause"),
    [
        (NCLRegressor(), np.c_[Y, Y], None, "1d array"),
        (NCLRegressor(), Y[None], None, "1d array"),
        (NCLRegressor(), Y[:-1], None, "inconsistent"),
        (NCLRegressor(), np.array(["a"] * 80), None, "needs numbers"),
        (NCLRegressor(), np.array([None, *Y[1:]]), None, "missing"),
        (NCLRegressor(), Y, -np.ones(80), "negative"),
        (NCLRegressor(), Y, np.ones(79), r"expected shape \(80,\)"),
        (NCLRegressor(n_members=0), Y, None, "n_members"),
        (NCLRegressor(random_state="one"), Y, None, "random_state"),
        (NCLClassifier(), Y, None, "continuous"),
        (NCLClassifier(), np.ones(80), None, "1 class"),
        (NCLClassifier(), np.array([None, *"ab" * 39, "a"]), None, "no label"),
    ],
)
def test_mistakes_are_refused_with_their_cause(model, y, weights, cause):
    with pytest.raises(InputError, match=cause):
        model.fit(X, y, sample_weight=weights)
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_a_diverged_fit_warns_and_says_what_to_change():
    with pytest.warns(ConvergenceWarning, match="diverged.*Keep lam at 1 or below") as caught:
        model = NCLRegressor(lam=1.5, optimizer="sgd", learning_rate=0.3).fit(X, Y)
    assert model.diverged_
    assert caught[0].filename == __file__
    with pytest.warns(ConvergenceWarning, match="Lower learning_rate"):
        model = NCLClassifier(optimizer="sgd", learning_rate=1e8).fit(X, CODES)
    with pytest.raises(InputError, match="diverged"):
        model.predict(X)


def test_a_loss_of_ones_own_takes_its_parameters_from_a_dictionary():
    def loss(outputs, target, *, lam):
        return 0.5 * ((outputs - target) ** 2 - lam * (outputs - outputs.mean(0)) ** 2).sum((0, 2))

    own = NCLRegressor(loss=loss, loss_params={"lam": 0.8}, epochs=20).fit(X, Y)
    built_in = NCLRegressor(lam=0.8, epochs=20, weight_decay=1 / 80).fit(X, Y)
    np.testing.assert_allclose(own.predict_members(X), built_in.predict_members(X), atol=1e-3)


def test_seeds():
    def predictions(random_state):
        return NCLRegressor(epochs=5, random_state=random_state).fit(X, Y).predict(X).tolist()

    assert predictions(3) == predictions(np.int64(3)) != predictions(4)
    assert predictions(None) != predictions(None)
    assert predictions(np.random.RandomState(1)) == predictions(np.random.RandomState(1))


def test_importing_the_package_imports_no_library():
    code = "import sys, pipeline; print({'numpy', 'sklearn', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("name", pipeline.__all__)
def test_every_public_name_is_there(name):
    assert getattr(pipeline, name).__name__ == name
    assert name in dir(pipeline)


def test_a_subclass_trains_with_every_option_that_it_passes_on():
    class Small(NCLRegressor):
        def __init__(self, lam=0.3, note=""):
            super().__init__(lam=lam, n_members=2, epochs=5)
            self.note = note

    expected = NCLRegressor(lam=0.3, n_members=2, epochs=5).fit(X, Y)
    np.testing.assert_array_equal(Small().fit(X, Y).predict(X), expected.predict(X))


@pytest.mark.parametrize("kind", [NCLRegressor, NCLClassifier])
def test_a_pickle_holds_no_training_row(kind):
    y, weights = Y if kind is NCLRegressor else CODES, np.linspace(1, 2, 80) ** 0.5
    model = kind(epochs=5, weight_decay=0).fit(X, y, weights)
    content = pickle.dumps(model)
    # A median may be one row's value.
    assert sum(value.tobytes() in content for value in (*X.flat, *Y, *weights[1:])) <= 4
    np.testing.assert_array_equal(pickle.loads(content).predict(X), model.predict(X))


def test_a_pickle_keeps_the_deviation_and_a_copy_keeps_the_rows_too():
    model, other = (NCLRegressor(**PLAIN | {"epochs": 20}).fit(X, Y) for _ in range(2))
    assert not hasattr(model, "_calibration")  # Fitting alone pays for no refit.
    loaded = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(model))))
    np.testing.assert_array_equal(loaded.predict(X, True), other.predict(X, True))
    for estimate in (loaded.degrees_of_freedom, lambda: loaded.estimate_variance(X)):
        with pytest.raises(InputError, match="which a pickle does not hold"):
            estimate()
    for whole in (model, copy.copy(model), copy.deepcopy(model), loaded.fit(X, Y)):
        assert whole.degrees_of_freedom() == other.degrees_of_freedom()


def weighted_by_row(outputs, target):
    return ((outputs - target) ** 2).sum((0, 2)) * torch.linspace(1, 2, len(Y))


@pytest.mark.parametrize(("rows", "loss"), [(3, None), (len(Y), weighted_by_row)])
def test_a_regressor_whose_refits_fail_is_pickled_with_a_warning(rows, loss):
    model = NCLRegressor(epochs=5, weight_decay=0, loss=loss).fit(X[:rows], Y[:rows])
    with pytest.warns(UserWarning, match="The pickle cannot give return_std"):
        loaded = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    with pytest.raises(InputError, match="which a pickle does not hold"):
        loaded.predict(X, return_std=True)
