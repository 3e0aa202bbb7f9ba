"""The final predictor: a list of (method, settings, weight) that is chosen from trials.

Final fits, resamples and calibration all train that list, whatever its length.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import tee, zip_longest
from typing import Any

import numpy as np
from scipy.special import log_softmax, logsumexp

from pipeline.analysis.metrics import METRICS
from pipeline.analysis.prediction import Prediction
from pipeline.errors import InputError
from pipeline.experiment.mending import ATTEMPTS, mended
from pipeline.experiment.splits import Split
from pipeline.methods.method import Method, Sample, Trained
from pipeline.methods.spaces import LIMIT, SIZES
from pipeline.record.files import digest
from pipeline.record.schema import (
    Arm,
    Calibration,
    Component,
    Dataset,
    HeldOut,
    Metadata,
    Selection,
    Trial,
)
from pipeline.record.store import Record

_NEEDS_LOGITS = "it averages probabilities, and the decomposition needs averaged logits"


@dataclass(frozen=True)
class Predictor:
    components: Sequence[Component]
    methods: Mapping[str, Method]  # those that the components name
    trials: Sequence[Trial] = ()  # that it was chosen from
    calibration: Calibration | None = None  # where its trials give one
    selection: Selection | None = None  # of a blend, even one with a single pick
    held_out: Sequence[HeldOut | None] = ()  # each component's, to judge its final fits by

    @property
    def libraries(self) -> list[str]:
        return sorted({name for one in self.methods.values() for name in one.spec.libraries})

    def warm_up(self, sample: Sample) -> None:
        for component in self.components:
            self.methods[component.method].warm_up(component.settings, sample)

    def train(
        self, samples: Iterable[Sample], *, checkpoints: int = 0, threads: int = 1
    ) -> Iterator[Trained]:
        """Yield one fit for each sample, in order."""
        return map(self.join, self.train_apart(samples, checkpoints, threads))

    def train_apart(
        self, samples: Iterable[Sample], checkpoints: int, threads: int
    ) -> Iterator[Sequence[Trained]]:
        """Yield the components' fits for each sample."""
        fits = partial(self._fits, checkpoints=checkpoints, threads=threads)
        return zip(*map(fits, self.components, tee(samples, len(self.components))), strict=True)

    def join(self, fits: Sequence[Trained]) -> Trained:
        return _combined(fits, self.components) if self.selection else fits[0]

    def mend(
        self, fits: Sequence[Trained], split: Split, initialisation: int, checkpoints: int
    ) -> list[Trained]:
        """Return the components' final fits, with a new one in place of any that went wrong."""
        # Rows that drift in time may suit fits on the rows just before them better.
        judges = self.held_out if split.train.times is None else ()
        kept = []
        for component, fit, held_out in zip_longest(self.components, fits, judges):
            others = (
                other
                for attempt in range(ATTEMPTS)
                for other in self._fits(
                    component, [split.final(initialisation, attempt)], checkpoints
                )
            )
            kept.append(mended(fit, others, held_out, split.train) if held_out else fit)
        return kept

    def _fits(
        self, component: Component, samples: Iterable[Sample], checkpoints: int, threads: int = 1
    ) -> Iterator[Trained]:
        requests = ((component.settings, sample) for sample in samples)
        method = self.methods[component.method]
        return method.train(requests, checkpoints=checkpoints, threads=threads)


def tuned_predictor(
    arm: Arm,
    dataset: Dataset,
    method: Method,
    trials: Sequence[Trial],
    behind: Sequence[Trial] = (),
) -> Predictor:
    """Choose a search's best trial. `behind` are the trials that chose the inherited settings."""
    trials = trials[: arm.n_trials]
    best = best_trial(arm, dataset.task, trials)
    settings = arm.fixed | (best.params if best else {})
    settings |= method.space.lowered(settings, dataset, arm.point)
    number, calibration = (best.number, best.calibration) if best else (None, None)
    component = Component(method=arm.method, settings=settings, trial=number)
    return Predictor([component], {arm.method: method}, [*trials, *behind], calibration)


def trial_errors(arm: Arm, task: str, trials: Sequence[Trial]) -> list[float]:
    """Put trials' values on a scale where lower is better. One with no value loses to any other."""
    metric = METRICS[arm.tuning.metric(task)]
    return [math.inf if trial.value is None else metric.as_error(trial.value) for trial in trials]


def best_trial(arm: Arm, task: str, trials: Sequence[Trial]) -> Trial | None:
    """Return the earliest of the trials with the best validation score."""
    errors = trial_errors(arm, task, trials)
    return trials[errors.index(min(errors))] if trials else None


def with_inherited(record: Record, arm: Arm, split: int) -> tuple[Arm, list[Trial]]:
    """Fix what a sweep's point takes from this split's search, and return that search too."""
    if not arm.inherited:
        return arm, []
    headline = record.plan.headline(arm)
    trials = record.read_trials(headline, split)
    best = best_trial(headline, record.plan.datasets[arm.dataset].task, trials)
    if best is None or len(trials) < headline.n_trials:
        raise InputError(
            f"the sweep {arm.sweep} needs the whole search of {arm.method} on split {split} of "
            f"{arm.dataset}. Run the experiment again"
        )
    chosen = best.params | best.chosen
    fixed = arm.fixed | {name: chosen[name] for name in arm.inherited}
    return arm.model_copy(update={"fixed": fixed}), trials


def candidates_digest(record: Record, arm: Arm, split: int) -> str:
    """Digest the settings and scores of the stored trials that a blend picks from."""
    searches = (record.read_trials(source, split) for source in record.plan.sources(arm))
    return digest([[(one.params, one.chosen, one.folds) for one in trials] for trials in searches])


def follows_search(record: Record, arm: Arm, split: int, metadata: Metadata) -> bool:
    """Tell whether a stored result is of the predictor that the stored trials choose."""
    if metadata.selection:
        return metadata.selection.candidates == candidates_digest(record, arm, split)
    try:
        arm, _ = with_inherited(record, arm, split)
    except InputError:
        return False
    trials = record.read_trials(arm, split)
    best = best_trial(arm, record.plan.datasets[arm.dataset].task, trials)
    if len(trials) < arm.n_trials or metadata.best_trial != (best and best.number):
        return False
    if best and best.calibration not in (None, metadata.calibration):
        return False
    chosen = {name: arm.fixed[name] for name in arm.inherited} | (best.params if best else {})
    lowered = SIZES if LIMIT in arm.fixed | chosen else ()
    return all(metadata.params.get(name) == chosen[name] for name in chosen if name not in lowered)


def _combined(fits: Sequence[Trained], components: Sequence[Component]) -> Trained:
    """Join fits into one. Regressors keep their members, and classifiers average probabilities."""
    weights = np.array([component.weight for component in components])

    def predict(rows: Any) -> Prediction:
        parts = [fit.predict(rows) for fit in fits]
        if parts[0].kind == "logits":
            chances = log_softmax(np.stack([part.ensemble for part in parts], axis=1), axis=-1)
            mean = logsumexp(chances, 1, weights[:, None, None], keepdims=True)
            return Prediction("logits", mean)
        shares = [weight * part.member_weights for weight, part in zip(weights, parts, strict=True)]
        values = np.concatenate([part.values for part in parts], axis=1)
        if any(part.diverged[0] for part in parts):
            values[:] = np.nan
        return Prediction("points", values, weights=np.concatenate(shares, axis=1))

    def members(rows: Any) -> tuple[int, str]:
        if (whole := predict(rows)).kind != "logits":
            return whole.values.shape[1], ""
        counts = (fit.members(rows)[0] if fit.members else fit.n_members or 1 for fit in fits)
        return sum(counts), _NEEDS_LOGITS

    def variance(rows: Any) -> np.ndarray:
        pairs = zip(components, fits, strict=True)
        return weights @ [component.calibrate(fit.variance(rows)) for component, fit in pairs]

    def total(name: str) -> int | None:
        counts = [getattr(fit, name) for fit in fits]
        return None if None in counts else sum(counts)

    return Trained(
        predict=predict,
        plain_predict=lambda rows: [(fit.plain_predict or fit.predict)(rows) for fit in fits],
        members=members,
        variance=variance,
        engine=", ".join(sorted({fit.engine for fit in fits})),
        parts=["blend", *(part for fit in fits for part in fit.parts)],
        settings={},
        warning=next((fit.warning for fit in fits if fit.warning), ""),
        n_replaced=sum(fit.n_replaced for fit in fits),
        n_parameters=total("n_parameters"),
        work=sum(fit.work for fit in fits),
        operations=total("operations"),
    )
