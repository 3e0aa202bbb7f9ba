"""Fit one split's final predictor on all training rows, and on resamples of them."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np

from pipeline.analysis.calibration import calibrated
from pipeline.analysis.metrics import METRICS
from pipeline.analysis.prediction import Prediction
from pipeline.data.ranges import Ranges
from pipeline.errors import FitError, InputError, MachineError
from pipeline.experiment.predictor import Predictor
from pipeline.experiment.provenance import cpu_time, provenance
from pipeline.experiment.splits import Split
from pipeline.experiment.validation import score
from pipeline.methods.method import Sample, Trained
from pipeline.record.files import Arrays
from pipeline.record.schema import Arm, Metadata, Outcome, Resampling
from pipeline.record.versions import current_versions, oldest

GROUP_SECONDS = 300  # of estimated work

Train = Callable[[Iterable[Sample], int], Iterator[Trained]]  # with the number of checkpoints


@dataclass(eq=False)
class Repeats:
    """The resamples' predictions so far. They are fitted in groups, so that a job can resume."""

    group: int
    on_group: Callable[["Repeats"], None] = lambda repeats: None  # called after each group
    # For each repeat, the finished fit's prediction and then its checkpoints'.
    values: list[Prediction] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    seconds: float = 0.0

    def finish(self, arm: Arm, split: Split, train: Train) -> Arrays:
        """Fit the rest, and return an Outcome's arrays of resamples and checkpoints."""
        count = arm.resampling.checkpoints
        samples = split.resamples(arm.resampling, first=len(self.values))
        while len(self.values) < arm.resampling.repeats:
            started = time.perf_counter()
            for fit in train(islice(samples, self.group), count):
                self.values.append(self._predicted(fit, split, count))
            self.seconds += time.perf_counter() - started
            self.on_group(self)
        if not self.values:
            return {}
        last, *during = map(Prediction.stack, zip(*self.values, strict=True))
        arrays = {"resampled": last.values}
        if last.weights is not None:
            arrays["resampled_weights"] = last.weights
        if during:
            arrays["checkpoints"] = np.stack([step.unweighted for step in during])
        return arrays

    def to_arrays(self) -> Arrays:
        arrays = {str(at): one.values for at, one in enumerate(self.values)}
        for at, one in enumerate(self.values):
            if one.weights is not None:
                arrays[f"{at} weights"] = one.weights
        return arrays

    def restore(self, arrays: Arrays) -> None:
        """Take back what `to_arrays` gave."""
        while (at := str(len(self.values))) in arrays:
            kind: Any = "logits" if arrays[at].ndim > 3 else "points"
            self.values.append(Prediction(kind, arrays[at], weights=arrays.get(f"{at} weights")))

    def _predicted(self, fit: Trained, split: Split, count: int) -> Prediction:
        # Resamples of groups differ in size, and a short one may have fewer checkpoints.
        predictors = [fit.predict, *spaced(list(fit.checkpoints.values()), count)]
        try:
            return Prediction.stack(predict(split.test.x) for predict in predictors)
        except FitError as error:
            self.failures.append(str(error))
            lost = Prediction.lost(len(split.test), len(split.test.classes))
            return lost.take([0] * len(predictors))


def group_size(arm: Arm, max_minutes: float, threads: int = 1) -> int:
    """Say how many resamples train together. In torch that affects rounding, so it is the arm's."""
    if not arm.cost.batched:
        return 1
    if not arm.cost.on_kernel:
        return max(1, int(GROUP_SECONDS / (arm.cost.seconds + 1e-3)))
    seconds = min(GROUP_SECONDS, 60 * max_minutes / 4)  # A job must get through several.
    return threads * max(1, int(seconds / (arm.cost.seconds + 1e-3)))


def spaced(items: list[Any], count: int) -> list[Any]:
    """Pick `count` items, evenly spaced up to the last, with repeats if there are fewer."""
    return [items[-(-len(items) * (index + 1) // count) - 1] for index in range(count) if items]


def evaluate(
    arm: Arm, split: Split, predictor: Predictor, threads: int = 1, repeats: Repeats | None = None
) -> Outcome:
    """Train a predictor in every way that the arm asks for, and predict the test rows."""
    x, count = split.test.x, arm.resampling.checkpoints

    def train(samples: Iterable[Sample], checkpoints: int) -> Iterator[Trained]:
        return predictor.train(samples, checkpoints=checkpoints, threads=threads)

    predictor.warm_up(split.final(0))
    repeats = repeats or Repeats(group_size(arm, math.inf))
    arrays: dict[str, Any] = repeats.finish(arm, split, train)
    predictor = with_calibration(arm, split, predictor, threads)
    calibration = predictor.calibration
    started, cpu_started = time.perf_counter(), cpu_time()
    samples = map(split.final, range(split.dataset.splits.initialisations))
    apart = list(predictor.train_apart(samples, count, threads))
    fit_seconds = (time.perf_counter() - started) / len(apart)
    fit_cpu_seconds = (cpu_time() - cpu_started) / len(apart)
    finals = [
        predictor.join(predictor.mend(fits, split, at, count)) for at, fits in enumerate(apart)
    ]
    first = finals[0]
    final = Prediction.stack(fit.predict(x) for fit in finals)
    started = time.perf_counter()
    (first.plain_predict or first.predict)(x)
    predict_seconds = time.perf_counter() - started
    n_members, members_note = first.members(x) if first.members else (first.n_members, "")
    if calibration:
        final = calibrated(final, np.array([fit.variance(x) for fit in finals]), calibration)
        arrays["final_variances"] = final.variances
    if (holdout := split.holdout) is not None:
        arrays["holdout"] = Prediction.stack(fit.predict(holdout.x) for fit in finals).unweighted
        arrays["holdout_y"] = holdout.y

    started = time.perf_counter()
    if arm.refits:
        refits = train(split.resamples(Resampling(repeats=arm.refits), "refit"), 0)
        arrays["refits"] = Prediction.stack(fit.predict(x) for fit in refits).unweighted
    resample_seconds = repeats.seconds + time.perf_counter() - started

    steps, parts = spaced(list(first.checkpoints), count), [*split.parts, *first.parts]
    if calibration:
        parts.append("calibration")
    if steps:
        arrays["checkpoint_steps"] = np.array(steps)
    if arm.resampling.estimate_variance:
        parts.append("variance estimate")
        arrays["variance_estimates"] = np.array([fit.estimate_variance(x, None) for fit in finals])
        if steps:
            arrays["checkpoint_estimates"] = np.array(
                [first.estimate_variance(x, s) for s in steps]
            )
    model = None
    if first.model and split.index == 0:
        network, arrays["model"] = first.model()
        model = {
            "network": network,
            "encoder": split.encoder.to_json(),
            "ranges": Ranges.fit(split.train).to_json(),
        }
        if calibration:
            model["calibration"] = calibration.model_dump()
    single = predictor.components[0]
    metadata = Metadata(
        params={} if predictor.selection else single.settings | first.chosen,
        settings=first.settings,
        versions=oldest([current_versions(parts), *(trial.versions for trial in predictor.trials)]),
        prediction=final.kind,
        calibration=calibration,
        best_trial=None if predictor.selection else single.trial,
        predictor=tuple(predictor.components),
        selection=predictor.selection,
        reads={name: sha for trial in predictor.trials for name, sha in trial.reads.items()},
        seed=split.seed,
        engine=first.engine,
        n_members=n_members or final.values.shape[1],
        members_note=members_note,
        n_parameters=first.n_parameters,
        n_train=len(split.train),
        work=first.work,
        operations=first.operations,
        failures=tuple(repeats.failures),
        warning=next((fit.warning for fit in finals if fit.warning), ""),
        n_replaced=sum(fit.n_replaced for fit in finals),
        fit_seconds=fit_seconds,
        fit_cpu_seconds=fit_cpu_seconds,
        predict_seconds=predict_seconds,
        resample_seconds=resample_seconds,
        provenance=provenance(*predictor.libraries, gpu=arm.cost.gpu),
        model=model,
    )
    arrays["final_weights"] = final.weights
    arrays |= {"y": split.test.y, "truth": split.test.truth, "test_rows": split.test_rows}
    return Outcome(metadata=metadata, final=final.values, history=first.history, **arrays)


def with_calibration(arm: Arm, split: Split, predictor: Predictor, threads: int = 1) -> Predictor:
    """Fit a predictor on folds, if it needs a calibration and its trials gave none.

    Too few rows are an error only if the metric needs it.
    """
    if predictor.calibration or not arm.calibrates:
        return predictor
    try:
        folds = split.validations(arm)
        fits = predictor.train((fold.sample for fold in folds), threads=threads)
        if (result := score(arm, folds, list(fits))).failure:
            raise FitError(result.failure)
    except InputError as error:
        needed = METRICS[arm.tuning.regression_metric].needs_more_than_points
        if needed or isinstance(error, MachineError):
            raise
        return predictor
    held_out = predictor.held_out or [result.held_out]
    return replace(predictor, calibration=result.calibration, held_out=held_out)
