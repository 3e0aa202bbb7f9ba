"""Any estimator with scikit-learn's interface as a Method, fitted as its author wrote it."""

import copy
import json
import re
from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any

import numpy as np
from sklearn.utils import get_tags

from pipeline.analysis.metrics import METRICS
from pipeline.analysis.prediction import Prediction
from pipeline.errors import FitError, InputError
from pipeline.methods.arguments import (
    arguments_of,
    is_count,
    labels_for,
    named_parameters,
    takes_any_keyword,
)
from pipeline.methods.fitted import FittedEstimator, Inputs, variance_of
from pipeline.methods.method import InputForm, Preview, Sample, Trained
from pipeline.methods.spaces import SearchSpace, Space
from pipeline.plugins.loading import Loader, users_code
from pipeline.record.schema import Cost, Dataset, MethodSpec, Params
from pipeline.seeds import seed_from

SECONDS_A_CELL = 1e-4
LIKELY_SHARE = 0.1  # of that cautious time. Only a run shows an estimator's speed.
LIKELY_MEMBERS = 100  # where it has no `n_estimators`
# A tree that is grown in full has two nodes for each row, and each node a value for each class.
NODE_BYTES = 64
# These modules fit from a matrix over all pairs of rows, and hold about two copies of it.
KERNEL_MODULES = ("sklearn.gaussian_process", "sklearn.kernel_ridge")
# Apart from forests and bagging, these libraries' models are small, and have no members.
SMALL_MODELS = ("sklearn", "lightgbm", "xgboost", "catboost", "ngboost")
# CatBoost and pytabkit would take every core, whatever limit the process has.
_THREADS = ("thread_count", "n_threads")
_TASKS = {"regressor": "regression", "classifier": "classification"}


class EstimatorMethod:
    def __init__(self, spec: MethodSpec, load: Loader, space: Space) -> None:
        if spec.baseline_at:
            raise InputError("its `baseline` should be the name of another method")
        self.create = load(spec.estimator)
        self.signature = named_parameters(self.create)
        required = [name for name, one in self.signature.items() if one.default is one.empty]
        with users_code(f"creating {spec.estimator}"):
            example = self.create(**{name: space[name] for name in required if name in space})
            self.tasks: tuple[str, ...] = (_task_of(example, spec.estimator),)
            arguments = arguments_of(self.create, example, space)
            counts = [name for name in arguments if is_count(name, arguments[name], example)]
            unlisted = "random_state" in self.signature.keys() - example.get_params().keys()
        self.codes_only = is_from(example, "xgboost")
        self.spec = spec.model_copy(
            update={
                "scale_target": spec.scale_target and "regression" in self.tasks,
                "seed_argument": "random_state" if unlisted else "",
            }
        )
        self.space = SearchSpace(
            open=frozenset(arguments), arguments=arguments, counts=frozenset(counts)
        )

    def preview(self, params: Params, dataset: Dataset, n_rows: int) -> Preview:
        with users_code(f"creating {self.spec.estimator}"):
            return preview_of(self._created(params, seed=0), params, dataset, n_rows)

    def warm_up(self, params: Params, sample: Sample) -> None:
        """Do nothing, since its class was imported when the method was made."""

    def train(
        self, requests: Iterable[tuple[Params, Sample]], *, checkpoints: int = 0, threads: int = 1
    ) -> Iterator[Trained]:
        return (self._fit(*request) for request in requests)

    def _fit(self, params: Params, sample: Sample) -> Trained:
        raw = self.spec.inputs == "raw"
        doing = f"fitting {self.spec.estimator} with {params}"
        texts = {name: one.default for name, one in self.signature.items()}
        return fit_estimator(
            lambda params, x, y: _fitted(self._created(params, sample.seed), x, y),
            params,
            sample,
            inputs=self.spec.inputs,
            doing=doing if raw else f"{doing} on standardised inputs (see `inputs: raw`)",
            scale_target=self.spec.scale_target,
            codes_only=self.codes_only,
            defaults={name: value for name, value in texts.items() if isinstance(value, str)},
        )

    def _created(self, params: Params, seed: int) -> Any:
        """Create the estimator with these settings, this seed and one thread."""
        given = {name: 1 for name in _THREADS if name in self.signature} | params
        # CatBoost takes only one of `random_state` and `random_seed`.
        if self.spec.seed_argument and "random_seed" not in params:
            given.setdefault(self.spec.seed_argument, seed_from(seed, "random_state") % 2**32)
        open_ended = takes_any_keyword(self.create)
        direct = {
            name for name in given if name in self.signature or (open_ended and "__" not in name)
        }
        estimator = self.create(**{name: given[name] for name in direct})
        if any("__" in name for name in estimator.get_params()):
            estimator = copy.deepcopy(estimator)  # Its parts may be defaults that all others share.
        if others := {name: given[name] for name in given.keys() - direct}:
            estimator.set_params(**others)
        return reseeded(estimator, seed, keep=given)


def fit_estimator(
    fit: Callable[[Params, Any, np.ndarray], Any],
    params: Params,
    sample: Sample,
    *,
    inputs: InputForm,
    doing: str,
    scale_target: bool = False,
    codes_only: bool = False,
    defaults: Params | None = None,
) -> Trained:
    """Fit on a sample, by `fit(params, x, y)`. A fit that raises gives one that cannot predict.

    `defaults` are those of the estimator's own arguments that may be class labels.
    """
    table, labels, centre, scale = sample.rows, np.empty(0), 0.0, 1.0
    assert table is not None
    convert = Inputs.fit(inputs, sample)
    try:
        if table.classes:
            settings = (defaults or {}) | params
            labels, spelt = labels_for(table.classes, sample.y, settings, codes_only=codes_only)
            params = {name: spelt[name] for name in params}
        elif scale_target:
            centre, scale = sample.y.mean(), sample.y.std() or 1.0
        y = labels[sample.y] if table.classes else (sample.y - centre) / scale
        with users_code(doing):
            estimator = fit(params, convert(table.x), y)
    except FitError as error:
        return _failed_fit(sample, str(error))

    fitted = FittedEstimator(estimator, convert, labels, centre, scale)
    plain = getattr(estimator, "predict_proba", estimator.predict)
    size = getattr(estimator, "n_parameters_", None)
    settings = json.loads(
        json.dumps(estimator.get_params(deep=False), default=_shown, skipkeys=True)
    )
    return Trained(
        predict=lambda rows: fitted.members(rows).prediction.all_or_nothing(),
        plain_predict=lambda rows: plain(convert(rows)),
        members=lambda rows: fitted.members(rows)[1:],
        variance=fitted.variance,
        engine="scikit-learn",
        parts=["estimator", "scaled target"] if scale_target else ["estimator"],
        settings=settings | {"scale_target": True} if scale_target else settings,
        n_parameters=None if size is None else int(size),
        estimator=fitted,
    )


def reseeded(estimator: Any, seed: int, *, keep: Container[str] = ()) -> Any:
    """Set every `random_state` in it, however deep, from this seed and the parameter's name."""
    names = [name for name in estimator.get_params() if name.rpartition("__")[2] == "random_state"]
    if seeds := {name: seed_from(seed, name) % 2**32 for name in names if name not in keep}:
        estimator.set_params(**seeds)
    return estimator


def preview_of(
    estimator: Any, params: Params, dataset: Dataset, n_rows: int, *, dense: bool = True
) -> Preview:
    """Check an estimator that is not fitted, and estimate its cost."""
    if hasattr(estimator, "_parameter_constraints"):
        estimator._validate_params()
    metric, warning = METRICS.get(dataset.metric), ""
    if metric and metric.needs_probabilities and not hasattr(estimator, "predict_proba"):
        warning = f"has no predict_proba, so its {dataset.metric} comes from bare labels."
    members, size = _size(estimator, n_rows, dataset.n_classes)
    places = (str(params.get(name)).lower() for name in ("device", "task_type"))
    seconds = 0.2 + n_rows * dataset.stored_width(dense=dense) * SECONDS_A_CELL
    cost = Cost(
        seconds=seconds,
        expected_seconds=LIKELY_SHARE * seconds,
        working_bytes=size,
        n_members=members,
        gpu=any(place.startswith(("cuda", "gpu")) for place in places),
        dense=dense,
        batched=False,
    )
    has_variance = not dataset.n_classes and variance_of(estimator) is not None
    return Preview(cost, has_variance=has_variance, warning=warning)


def _size(estimator: Any, n_rows: int, n_classes: int) -> tuple[int, float]:
    """Estimate a fit's members and bytes. An unknown class is taken for a forest of full trees."""
    if is_from(estimator, *KERNEL_MODULES):
        return 1, 2 * 8 * n_rows**2
    tree = 2 * n_rows * (NODE_BYTES + 8 * max(1, n_classes))
    members = getattr(estimator, "n_estimators", None)
    library = type(estimator).__module__.partition(".")[0]
    if library in SMALL_MODELS and not hasattr(estimator, "bootstrap"):
        return 1, 5e7 + tree
    members = members if type(members) is int else LIKELY_MEMBERS
    return members, members * tree


def is_from(estimator: Any, *modules: str) -> bool:
    """Tell whether its class, or one that it derives from, is from one of these modules."""
    return any(kind.__module__.startswith(modules) for kind in type(estimator).__mro__)


def _task_of(estimator: Any, name: str) -> str:
    """Read the task from scikit-learn's tags, or else from the attribute that preceded them."""
    kind = getattr(estimator, "_estimator_type", None)
    if hasattr(estimator, "__sklearn_tags__"):
        kind = get_tags(estimator).estimator_type or kind
    if kind not in _TASKS:
        raise InputError(
            f"{name} is neither a scikit-learn regressor nor a classifier. Derive it from "
            "RegressorMixin or ClassifierMixin, and then BaseEstimator"
        )
    return _TASKS[kind]


def _fitted(estimator: Any, x: Any, y: np.ndarray) -> Any:
    estimator.fit(x, y)
    return estimator


def _shown(value: Any) -> str:
    """Write a setting that JSON cannot hold, without an address that differs between runs."""
    return re.sub(r" at 0x[0-9A-Fa-f]+", "", repr(value))


def _failed_fit(sample: Sample, failure: str) -> Trained:
    """Stand in for a fit that raised, and say so if its rows lacked a class."""
    classes = sample.classes
    if (seen := len(np.unique(sample.y))) < len(classes):
        failure = f"on rows that hold only {seen} of the {len(classes)} classes, {failure}"

    def predict(rows: Any) -> Prediction:
        raise FitError(failure)

    return Trained(predict=predict, engine="scikit-learn", parts=["estimator"], settings={})
