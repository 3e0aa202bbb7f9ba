"""One face for networks, steered networks and scikit-learn estimators: settings and rows in."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.data.encoding import Encoder
from pipeline.data.table import Table
from pipeline.experiment import plugins
from pipeline.experiment.methods import TARGETS, loss_parameters
from pipeline.experiment.samples import Sample
from pipeline.models.ensemble import Ensemble
from pipeline.models.fitting import fit_many
from pipeline.models.loop import Fit
from pipeline.models.problem import Problem, prepare, validation_mask
from pipeline.models.settings import Settings, make_settings
from pipeline.models.steering import fit_steered
from pipeline.models.variance import estimate_variance
from pipeline.record.schema import Method
from pipeline.seeds import seed_from

Params = dict[str, Any]
Request = tuple[Params, Sample]
Loader = Callable[[str], Any]  # from "file.py:name" to what it names

STEERED_AT_ONCE = 8


def network_settings(method: Method, params: Params, load: Loader) -> Settings:
    values = {name: value for name, value in params.items() if name not in TARGETS}
    if method.loss:
        loss = load(method.loss)
        own = tuple((name, values.pop(name)) for name in loss_parameters(loss) if name in values)
        values |= {"loss": loss, "loss_params": own, "lam": 0.0}
    if values.get("augment") is not None:
        values["augment"] = load(values["augment"])
    return make_settings(values)


@dataclass(frozen=True, eq=False)
class TrainedNetworks:
    problem: Problem
    encoder: Encoder
    fit: Fit
    steps: int
    chosen: Params = field(default_factory=dict)  # what steering settled on

    def predict(self, rows: Table, ensemble: Ensemble | None = None) -> np.ndarray:
        """`(member, row[, class])`, and NaN throughout if training diverged."""
        settings = self.problem.settings
        outputs = (ensemble or self.fit.ensemble).predict_averaged(self.encoder.transform(rows.x))
        if self.fit.diverged or not np.isfinite(outputs).all():
            members = 1 if settings.boosting else settings.n_members
            return np.full((members, *outputs.shape[1:]), np.nan)
        return outputs

    def estimate_variance(self, rows: Table, step: int | None = None) -> float:
        """The mean over these rows, at the end of training or at a checkpoint's step."""
        if self.fit.diverged:
            return np.nan
        x = self.encoder.transform(rows.x)
        ensemble = self.fit.ensemble if step is None else self.fit.checkpoints[step]
        settings = self.problem.settings.model_copy(update=self.chosen)
        item = prepare(replace(self.problem, settings=settings))
        return float(estimate_variance(item, ensemble, x, step=step).mean())

    def stopping_rows(self) -> np.ndarray:
        """The training rows that early stopping held out."""
        return np.flatnonzero(validation_mask(self.problem))

    @property
    def work(self) -> int:
        """Training rows visited."""
        settings, n_rows = self.problem.settings, len(self.problem.y)
        n_rows -= len(self.stopping_rows()) if settings.early_stopping else 0
        return self.steps * settings.n_starts * n_rows // settings.steps_per_epoch(n_rows)


@dataclass(frozen=True, eq=False)
class TrainedEstimator:
    encoder: Encoder
    pipeline: Any
    work = 0

    def predict(self, rows: Table) -> np.ndarray:
        from pipeline.api.members import member_outputs

        x = self.encoder.transform(rows.x)
        with plugins.users_code("predicting"):
            outputs = member_outputs(self.pipeline, x, n_classes=len(rows.classes))
        return outputs if np.isfinite(outputs).all() else np.full(outputs.shape, np.nan)


Trained = TrainedNetworks | TrainedEstimator


@dataclass(frozen=True)
class Trainer:
    method: Method
    code: Path  # the record's copy of the user's files
    threads: int = 1

    def load(self, reference: str) -> Any:
        return plugins.load(reference, self.code, stored=True)

    def train(self, requests: Iterable[Request], *, checkpoints: int = 0) -> Iterator[Trained]:
        """One fit a request, in order. Each learns its encoding from its own rows."""
        if self.method.kind == "estimator":
            return (self._fit_estimator(*request) for request in requests)
        if self.method.kind == "steered":
            return self._steer(requests)
        return self._fit_networks(requests, checkpoints)

    def warm_up(self, params: Params, sample: Sample) -> None:
        """Import and compile what training needs, so that no fit's time includes that."""
        if self.method.kind == "estimator":
            self.load(self.method.estimator)
            return
        list(self._fit_networks([(params | {"steps": 1}, sample)], 0))

    def _problem(self, params: Params, sample: Sample, marks: int = 0) -> tuple[Problem, Encoder]:
        rows, encoder = sample.rows, Encoder.fit(sample.rows)
        settings = network_settings(self.method, params, self.load)
        x, classes = encoder.transform(rows.x), len(rows.classes)
        return Problem(
            settings, x, rows.y, sample.seed, classes, None, sample.origin, marks
        ), encoder

    def _fit_networks(self, requests: Iterable[Request], checkpoints: int) -> Iterator[Trained]:
        waiting: deque[tuple[Problem, Encoder]] = deque()

        def problems() -> Iterator[Problem]:
            for request in requests:
                waiting.append(self._problem(*request, checkpoints))
                yield waiting[-1][0]

        for fit in fit_many(problems(), threads=self.threads):
            yield TrainedNetworks(*waiting.popleft(), fit, fit.steps)

    def _steer(self, requests: Iterable[Request]) -> Iterator[Trained]:
        for params, group in groupby(requests, key=lambda request: request[0]):
            targets = {name: params.get(name) for name in TARGETS}
            while pairs := [self._problem(*each) for each in islice(group, STEERED_AT_ONCE)]:
                results = fit_steered([pair[0] for pair in pairs], threads=self.threads, **targets)
                for pair, each in zip(pairs, results, strict=True):
                    chosen = {"lam": float(each.lam), "weight_decay": float(each.weight_decay)}
                    yield TrainedNetworks(*pair, each.fit, each.steps, chosen)

    def _fit_estimator(self, params: Params, sample: Sample) -> Trained:
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import StandardScaler

        rows, encoder = sample.rows, Encoder.fit(sample.rows)
        with plugins.users_code(f"fitting {self.method.estimator} with {params}"):
            estimator = self.load(self.method.estimator)(**params)
            seeds = {
                name: seed_from(sample.seed, name) % 2**32
                for name in estimator.get_params()
                if name.rpartition("__")[2] == "random_state" and name not in params
            }
            pipeline = make_pipeline(StandardScaler(), estimator.set_params(**seeds))
            return TrainedEstimator(encoder, pipeline.fit(encoder.transform(rows.x), rows.y))
