"""Ensembles of networks as scikit-learn estimators."""

import copy
import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, validate_data

from pipeline.analysis.calibration import fit_calibration
from pipeline.analysis.metrics import LEVEL, half_width
from pipeline.api.defaults import chosen_options, settled, with_best_decay
from pipeline.api.inputs import (
    RandomState,
    as_input_error,
    check_weights,
    class_weights,
    encode_labels,
    merge_copies,
    numbers,
    seed_of,
)
from pipeline.errors import InputError
from pipeline.models.architectures.mlp import MLP
from pipeline.models.fitting import fit_many
from pipeline.models.problem import Prepared, Problem, fold_masks, prepare, without_rows
from pipeline.models.settings import DEFAULTS, MLP_SETTINGS, Activation, Settings, make_settings
from pipeline.models.variance import ROUNDS, degrees_of_freedom, estimate_variance
from pipeline.record.schema import Calibration

CALIBRATION_FOLDS = 5
CALIBRATION_ROWS = 500  # Only as many folds are fitted as it takes to hold out this many rows.

Auto = Literal["auto"]  # see defaults.py


@dataclass(kw_only=True, eq=False, repr=False)
class NetworkEnsemble(BaseEstimator):
    """The base of both estimators. Its fields are those of `Settings`, with defaults of its own."""

    n_members: int = 6
    architecture: str = "mlp"
    n_hidden: int | Literal["auto"] = 32
    n_layers: int = 2
    activation: Activation = "relu"
    network: Callable[..., Any] | None = None
    network_params: Mapping[str, Any] | None = None
    bins: int | Auto = "auto"
    output: str = "auto"
    nll_beta: float = 0.5
    init_scale: float | None = None
    n_starts: int = 1
    standardize: bool | Literal["range", "robust"] | Auto = "auto"

    lam: float | None = None
    gamma: float | None = None
    lam_start: float | None = None
    penalty: str = "ncl"
    bootstrap: bool = False
    boosting: bool = False
    repeat_rows: bool = False
    loss: Callable[..., Any] | None = None
    loss_params: Mapping[str, Any] | None = None

    optimizer: str = "adam"
    learning_rate: float = 0.02
    momentum: float = 0.9
    beta2: float = 0.95
    schedule: str = "cosine"
    batch_size: int | Auto | None = "auto"
    shuffle: bool = True

    weight_decay: float | Auto = "auto"
    dropout: float = 0.0
    input_noise: float = 0.0
    augment: Callable[..., Any] | None = None

    epochs: int | Auto = "auto"
    steps: int | None = None
    gradient_tolerance: float | None = None
    early_stopping: bool = False
    validation_fraction: float = 0.2
    patience: int = 50
    stop_rule: str = "patience"
    check_every: int | None = None

    engine: str = "auto"
    device: str = "cpu"
    chunk_size: int | None = None
    random_state: RandomState = 0

    def fit(self, X: ArrayLike, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        """Train on X `(row, input)` and y `(row,)`. Rows of weight 0 are left out."""
        for name in ("_ensemble", "_calibration", "_problem"):  # A failed refit leaves no model.
            self.__dict__.pop(name, None)
        with as_input_error():
            x, y = validate_data(self, X, y, dtype=np.float64)
        weights = check_weights(sample_weight, len(x))
        x, y, weights = (array[weights > 0] for array in (x, y, weights))
        n_classes = 0
        if isinstance(self, ClassifierMixin):
            self.classes_, y = encode_labels(y)
            n_classes = len(self.classes_)
            if isinstance(by_class := getattr(self, "class_weight", None), Mapping):
                weights = weights * class_weights(by_class, self.classes_)[y]
        else:
            y = numbers(y)
        seed = seed_of(self.random_state)
        problem = problem_of(self, x, y, seed=seed, n_classes=n_classes, row_weights=weights)
        settings = problem.settings
        (fit,) = fit_many([merge_copies(problem)])
        if not n_classes:  # Only a regressor's estimates need the training rows again.
            self._problem = problem
        if fit.ensemble.head.variance and not fit.diverged:
            self._calibration = calibrate(problem)
        self._ensemble = fit.ensemble
        self.layers_ = fit.ensemble.architecture.layers(fit.ensemble.weights)
        self.settings_ = dict(settings)
        self.history_, self.n_steps_ = fit.history, fit.steps
        self.engine_, self.diverged_ = fit.engine, fit.diverged
        if fit.diverged:
            what = f"Training diverged by step {fit.steps}, so the predictions mean nothing"
            warn_of_divergence(what, settings, stacklevel=3)
        return self

    def predict_members(self, X: ArrayLike) -> np.ndarray:
        """Predict with each member: `(member, row)`, or logits `(member, row, class)`."""
        x = self._rows(X)
        return self._ensemble.predict_members(x)

    def predict_hidden(self, X: ArrayLike) -> np.ndarray:
        """Return the last hidden layer's activations, `(member, row, unit)`."""
        x, ensemble = self._rows(X), self._ensemble
        if not isinstance(network := ensemble.architecture, MLP):
            raise InputError("predict_hidden is for the architecture mlp alone")
        if not network.n_layers:
            raise InputError("with n_layers=0 there is no hidden layer")
        inputs = ensemble.bins.expand(ensemble.inputs.apply(x))
        return network.activations(ensemble.weights, inputs)[-2].mT

    def __getstate__(self) -> dict[str, Any]:
        """Pickle without the training rows."""
        state = dict(super().__getstate__())
        if problem := state.get("_problem"):
            state["_problem"] = Problem(problem.settings, np.empty(0), np.empty(0), problem.seed)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Unpickle. An option that the pickle lacks takes the value that changes nothing."""
        names = self._get_param_names()
        super().__setstate__({name: DEFAULTS[name] for name in DEFAULTS if name in names} | state)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_ensemble")

    def _rows(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        with as_input_error():
            return validate_data(self, X, dtype=np.float64, reset=False)


class NCLRegressor(RegressorMixin, NetworkEnsemble):
    """The mean of `n_members` networks, trained together by negative correlation learning.

    Member i follows the output gradient (fᵢ − y) − lam·(fᵢ − f̄): `lam=0` trains the members
    independently, and `lam=1` as one wide network. It is 0.5 unless it or `gamma` is given.
    docs/settings.md describes every option, and docs/python.md the fitted attributes.
    """

    def predict(self, X: ArrayLike, return_std: bool = False) -> Any:
        """Predict the members' mean, `(row,)`, or their weighted median under `boosting`.

        With `return_std`, also return the standard deviation of a new target, `(row,)`. That is
        calibrated on training rows that up to five refits left out. Under `output="gaussian"` it
        varies with the row, and `fit` makes those refits. Otherwise it is one constant, and the
        first call that needs it makes them, or else pickling does.
        """
        x = self._rows(X)
        means = self._ensemble.predict_averaged(x).mean(axis=0)
        if not return_std:
            return means
        if np.isnan(self._calibrated().floor):
            what = "A refit diverged, so the standard deviation is NaN"
            warn_of_divergence(what, self._problem.settings, stacklevel=3)
        return means, np.sqrt(self._calibration.apply(self._ensemble.predict_variance(x)))

    def predict_interval(self, X: ArrayLike, level: float = LEVEL) -> np.ndarray:
        """Predict the Gaussian interval `(row, 2)` that holds the share `level` of new targets."""
        if not (isinstance(level, Real) and 0 < level < 1):
            raise InputError(f"level: should lie between 0 and 1, got {level!r}")
        means, sds = self.predict(X, return_std=True)
        return means[:, None] + sds[:, None] * half_width(level) * np.array([-1, 1])

    def estimate_variance(self, X: ArrayLike, *, rounds: int = ROUNDS) -> np.ndarray:
        """Estimate the variance that `predict(X)` would have over new training sets, `(row,)`.

        It is in the target's squared units, and leaves out the noise of a new label. Each round
        makes three short, warm-started refits, which cost 0.8 of a fit and leave the model as it
        is. Trust the mean over many rows more than any one row, which more rounds make less noisy.

        Over 72 settings, that mean's rank correlation with the resampled variance was 0.62 to 0.97
        on four held-out tasks, and 0.81 to 0.97 on three that it was developed on. Its median
        ratio to the truth was 0.63 to 1.09. docs/variance.md has the method and its limits.
        """
        x = self._rows(X)
        variance = estimate_variance(self._prepared(), self._ensemble, x, rounds=rounds)
        if np.isnan(variance).any():
            what = "A refit diverged, so the variance is NaN"
            warn_of_divergence(what, self._problem.settings, stacklevel=3)
        return variance

    def degrees_of_freedom(self) -> float:
        """Compute the effective number of parameters, Σ ∂f̄(xₙ)/∂yₙ over the training rows.

        It linearises each member at its trained weights, and is exact for `n_layers=0` at
        convergence. Stopping early, dropout and input noise do not lower it.
        """
        check_is_fitted(self)
        return degrees_of_freedom(self._prepared(), self._ensemble)

    def __getstate__(self) -> dict[str, Any]:
        """Calibrate `return_std` while the training rows are at hand, and pickle without them."""
        if self.__sklearn_is_fitted__():
            try:
                self._calibrated()
            except Exception as error:  # A refit that fails must not cost the user their model.
                text = f"The pickle cannot give return_std, since its refits failed: {error}"
                warnings.warn(text, stacklevel=2)
        return super().__getstate__()

    def __copy__(self) -> Self:
        """Copy with the training rows, which a copy by way of `__getstate__` would lose."""
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = copy.copy(self)
        twin.__dict__.update(copy.deepcopy(vars(self), memo))
        return twin

    def _calibrated(self) -> Calibration:
        if not hasattr(self, "_calibration"):
            self._calibration = calibrate(self._with_rows())
        return self._calibration

    def _with_rows(self) -> Problem:
        if not len(self._problem.y):
            raise InputError(
                "this needs the training rows, which a pickle does not hold. Call `fit` again"
            )
        return self._problem

    def _prepared(self) -> Prepared:
        if self.diverged_:
            raise InputError("training diverged, so there is no fit to estimate from")
        return prepare(merge_copies(self._with_rows()))


@dataclass(kw_only=True, eq=False, repr=False)
class NCLClassifier(ClassifierMixin, NetworkEnsemble):
    """Networks whose logits are averaged, trained on (1 − lam)·Σ loss(fᵢ) + lam·M·loss(f̄).

    Labels may be of any type, and columns follow `classes_`. Options are as for `NCLRegressor`.
    `class_weight` is "balanced", or a positive weight for each label that should not have 1.
    """

    n_layers: int = 1
    class_weight: Literal["balanced"] | Mapping[Any, float] | None = None

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Predict class probabilities `(row, class)`: the softmax of the members' mean logits."""
        return softmax(self.predict_members(X).mean(axis=0), axis=-1)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Predict the most probable label, `(row,)`. A tie goes to the first in `classes_`."""
        chances = self.predict_proba(X)
        if np.isnan(chances).any():
            raise InputError("the networks' outputs are not finite: training diverged")
        return self.classes_[chances.argmax(axis=1)]


def problem_of(estimator: NetworkEnsemble, x: np.ndarray, y: np.ndarray, **rows: Any) -> Problem:
    """Settle an estimator's options on these rows. `rows` are a Problem's other fields."""
    problem = Problem(settings_of(estimator, *x.shape), x, y, **rows)
    return (
        with_best_decay(problem)
        if "weight_decay" in chosen_options(_options(estimator))
        else problem
    )


def settings_of(estimator: NetworkEnsemble, n_rows: int, n_inputs: int) -> Settings:
    """Convert an estimator's options to checked Settings, for data of this size."""
    kind = NCLClassifier if isinstance(estimator, ClassifierMixin) else NCLRegressor
    task = "regression" if kind is NCLRegressor else "classification"
    values = settled(_options(estimator), task, n_rows, n_inputs)
    if values["network"]:  # It takes the place of the default member.
        for name in MLP_SETTINGS:
            if values[name] == getattr(kind, name):
                del values[name]
    return make_settings(values)


def _options(estimator: NetworkEnsemble) -> dict[str, Any]:
    values = {}
    for name in [*Settings.model_fields, "gamma"]:
        value = getattr(estimator, name, None)  # A regressor has no class_weight.
        values[name] = value.item() if isinstance(value, np.generic) else value
    if values["lam"] is None:
        del values["lam"]
    if isinstance(values["class_weight"], Mapping):  # `fit` makes it into row weights.
        del values["class_weight"]
    for name in ("loss_params", "network_params"):
        values[name] = tuple(sorted(dict(values[name] or {}).items()))
    return values


def warn_of_divergence(what: str, settings: Settings, *, stacklevel: int) -> None:
    remedy = "Keep lam at 1 or below" if settings.lam > 1 else "Lower learning_rate"
    warnings.warn(
        f"{what}. {remedy} (lam={settings.lam:g}, learning_rate={settings.learning_rate:g}, "
        f"standardize={settings.standardize!r}).",
        ConvergenceWarning,
        stacklevel=stacklevel,
    )


def calibrate(problem: Problem) -> Calibration:
    """Calibrate a fit's predicted variance on training rows that refits leave out.

    It is NaN if a refit diverges. Sample weights act on the refits, and each row counts once.
    """
    masks = fold_masks(problem, CALIBRATION_FOLDS, "calibrating a variance")
    masks = masks[: math.ceil(CALIBRATION_FOLDS * CALIBRATION_ROWS / len(problem.y))]
    columns = []
    for fit, held in zip(
        fit_many(without_rows(problem, held) for held in masks), masks, strict=True
    ):
        if fit.diverged:
            return Calibration(scale=math.nan, floor=math.nan)
        x, ensemble = problem.x[held], fit.ensemble
        means = ensemble.predict_averaged(x).mean(axis=0)
        columns.append((means, ensemble.predict_variance(x), problem.y[held]))
    return fit_calibration(*np.concatenate(columns, axis=1))
