"""Any scikit-learn estimator as a Method. It gets its data scaled, as the networks do."""

import inspect
import json
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from pipeline.analysis.metrics import METRICS
from pipeline.analysis.prediction import Prediction
from pipeline.errors import FitError, InputError
from pipeline.methods.measuring import LEAST_ROWS, measured_cost
from pipeline.methods.method import (
    Parsed,
    Preview,
    Sample,
    Space,
    Trained,
    Vocabulary,
    named_parameters,
)
from pipeline.plugins.loading import CodeFolder, users_code
from pipeline.record.schema import Cost, Dataset, MethodSpec, Params
from pipeline.seeds import seed_from

SECONDS_A_CELL = 1e-4
LIKELY_MEMBERS = 100


def reseeded(estimator: Any, seed: int, *, keep: Container[str] = ()) -> Any:
    """Sets every `random_state` in it, however deep, from this seed and the parameter's name."""
    names = [name for name in estimator.get_params() if name.rpartition("__")[2] == "random_state"]
    seeds = {name: seed_from(seed, name) % 2**32 for name in names if name not in keep}
    return estimator.set_params(**seeds)


def train_estimator(estimator: Any, sample: Sample) -> Trained:
    from pipeline.methods.members import class_logits, member_outputs

    classes = sample.classes
    fitted = estimator.fit(sample.x, classes[sample.y] if len(classes) else sample.y)

    def predict(rows: Any) -> Prediction:
        x = sample.encode(rows)
        outputs = class_logits(fitted, x, classes) if len(classes) else member_outputs(fitted, x)
        if not np.isfinite(outputs).all():
            outputs = np.full(outputs.shape, np.nan)
        return Prediction("logits" if len(classes) else "points", outputs[None])

    return Trained(predict=predict, engine="scikit-learn", parts=["estimator"], settings={})


def _failed_fit(sample: Sample, failure: str) -> Trained:
    """A fit that raised. A rare class can be missing from a resample, so that is often why."""
    classes = sample.classes
    if (seen := len(np.unique(sample.y))) < len(classes):
        failure = f"on rows that hold only {seen} of the {len(classes)} classes, {failure}"

    def predict(rows: Any) -> Prediction:
        raise FitError(failure)

    return Trained(predict=predict, engine="scikit-learn", parts=["estimator"], settings={})


class EstimatorMethod:
    def __init__(self, spec: MethodSpec, code: CodeFolder, space: Space) -> None:
        from sklearn.base import is_classifier, is_regressor

        self.spec, self.create = spec, code.load(spec.estimator)
        arguments = named_parameters(self.create)
        required = [name for name, given in arguments.items() if given.default is given.empty]
        with users_code(f"creating {spec.estimator}"):
            example = self.create(**{name: space[name] for name in required if name in space})
            tests = {"regression": is_regressor, "classification": is_classifier}
            self.tasks = tuple(task for task, suits in tests.items() if suits(example))
        if not self.tasks:
            raise InputError(
                f"{spec.estimator} is neither a scikit-learn regressor nor a classifier"
            )
        if "regression" not in self.tasks:
            self.spec = spec.model_copy(update={"scale_target": False})
        counts = (name for name, given in arguments.items() if not isinstance(given.default, float))
        self.vocabulary = Vocabulary(
            open=frozenset(arguments),
            arguments=arguments,
            counts=frozenset(counts),
        )

    def inherited_space(self, defaults: Sequence[Space], layers: Sequence[Space]) -> Parsed:
        return {}

    def good_settings(self, task: str) -> Sequence[Params]:
        return [{name: given.default for name, given in self.vocabulary.arguments.items()}]

    def resolve(self, fixed: Params, searched: Iterable[str]) -> Params:
        return {}

    def lowered(self, params: Params, dataset: Dataset, keep: Container[str]) -> Params:
        return {}

    def preview(self, params: Params, dataset: Dataset, n_rows: int) -> Preview:
        with users_code(f"creating {self.spec.estimator}"):
            if hasattr(estimator := self.create(**params), "_parameter_constraints"):
                estimator._validate_params()
        seconds = 0.2 + min(n_rows, LEAST_ROWS) * dataset.width * SECONDS_A_CELL
        metric = METRICS.get(dataset.metric)
        unfair = metric and metric.needs_probabilities and not hasattr(estimator, "predict_proba")
        return Preview(
            Cost(seconds=seconds, n_members=LIKELY_MEMBERS, batched=False),
            has_variance=_gives_sd(estimator),
            warning=f"has no predict_proba, so its {dataset.metric} comes from bare labels."
            if unfair
            else "",
        )

    def measure(self, space: Parsed, dataset: Dataset, n_rows: int) -> Cost:
        return measured_cost(self.create, space, dataset, n_rows)

    def warm_up(self, params: Params, sample: Sample) -> None:
        """Its class was imported when the method was made."""

    def train(
        self, requests: Iterable[tuple[Params, Sample]], *, checkpoints: int = 0, threads: int = 1
    ) -> Iterator[Trained]:
        return (self._fit(*request) for request in requests)

    def _fit(self, params: Params, sample: Sample) -> Trained:
        if self.spec.scale_target and not len(sample.classes):
            # A Poisson loss or a logarithm refuses a centred target, and gets it as it is.
            with suppress(FitError):
                trained = self._fit_scaled(params, sample, sample.y.mean(), sample.y.std() or 1.0)
                return replace(
                    trained,
                    parts=[*trained.parts, "scaled target"],
                    settings=trained.settings | {"scale_target": True},
                )
        try:
            return self._fit_scaled(params, sample, 0, 1)
        except FitError as error:
            return _failed_fit(sample, str(error))

    def _fit_scaled(self, params: Params, sample: Sample, centre: float, scale: float) -> Trained:
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import StandardScaler

        if not len(sample.classes):
            sample = replace(sample, y=(sample.y - centre) / scale)
        with users_code(f"fitting {self.spec.estimator} with {params}"):
            estimator = reseeded(self.create(**params), sample.seed, keep=params)
            trained = train_estimator(steps := make_pipeline(StandardScaler(), estimator), sample)

        @users_code("predicting")
        def predict(rows: Any) -> Prediction:
            scaled = trained.predict(rows)
            return replace(scaled, values=scaled.values * scale + centre)

        @users_code("predicting with return_std")
        def variance(rows: Any) -> np.ndarray:
            return np.square(scale * steps.predict(sample.encode(rows), return_std=True)[1]).ravel()

        settings = json.loads(
            json.dumps(estimator.get_params(deep=False), default=repr, skipkeys=True)
        )
        own = variance if _gives_sd(estimator) else trained.variance
        return replace(trained, predict=predict, variance=own, settings=settings)


def _gives_sd(estimator: Any) -> bool:
    return "return_std" in inspect.signature(estimator.predict).parameters
