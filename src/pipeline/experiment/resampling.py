"""Fits on resamples, in groups, so that a job that is stopped can go on from the last group."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np

from pipeline.analysis.prediction import Prediction
from pipeline.errors import FitError
from pipeline.experiment.splitting import Split
from pipeline.methods.method import Sample, Trained
from pipeline.record.files import Arrays
from pipeline.record.schema import Arm

GROUP_SECONDS = 300  # of estimated work

Train = Callable[[Iterable[Sample], int], Iterator[Trained]]  # with the number of checkpoints


@dataclass(eq=False)
class Repeats:
    """The resamples' predictions so far. `on_group` is called whenever there are more."""

    group: int
    on_group: Callable[["Repeats"], None] = lambda repeats: None
    # For each repeat, `(1 + checkpoint, member, row, …)`, with the finished fit first.
    values: list[np.ndarray] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    seconds: float = 0.0

    def finish(self, arm: Arm, split: Split, train: Train) -> Arrays:
        """Fit the rest. Gives the arrays `resampled` and `checkpoints` of an Outcome."""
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
        last, *during = (
            Prediction.stack(Prediction("points", part[None]) for part in parts).values
            for parts in zip(*self.values, strict=True)
        )
        return {"resampled": last} | ({"checkpoints": np.stack(during)} if during else {})

    def _predicted(self, fit: Trained, split: Split, count: int) -> np.ndarray:
        # Resamples of groups differ in size, and a short one may have fewer checkpoints.
        predictors = [fit.predict, *spaced(list(fit.checkpoints.values()), count)]
        try:
            return Prediction.stack(predict(split.test.x) for predict in predictors).values
        except FitError as error:
            self.failures.append(str(error))
            lost = Prediction.lost(len(split.test), len(split.test.classes))
            return lost.values.repeat(len(predictors), axis=0)


def group_size(arm: Arm, max_minutes: float, threads: int = 1) -> int:
    """torch's rounding depends on the group, so for its engines only the arm decides the size."""
    if not arm.cost.batched:
        return 1
    if not arm.cost.threaded:
        return max(1, int(GROUP_SECONDS / (arm.cost.seconds + 1e-3)))
    seconds = min(GROUP_SECONDS, 60 * max_minutes / 4)  # A job must get through several.
    return threads * max(1, int(seconds / (arm.cost.seconds + 1e-3)))


def spaced(items: list[Any], count: int) -> list[Any]:
    """`count` of them, evenly spaced up to the last, with repeats if there are fewer."""
    return [items[-(-len(items) * (index + 1) // count) - 1] for index in range(count) if items]
