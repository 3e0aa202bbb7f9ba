"""One study: the trials of one method on one split, which never see its test rows."""

import math
import time
from collections.abc import Iterator, Sequence

import numpy as np

from pipeline.analysis.metrics import scores
from pipeline.data.table import Table
from pipeline.experiment.samples import Split
from pipeline.experiment.sampling import Params, block_size, next_block
from pipeline.experiment.trainers import Trained, TrainedNetworks, Trainer
from pipeline.record.schema import Trial, Unit


def continue_study(
    unit: Unit, split: Split, trainer: Trainer, finished: Sequence[Trial]
) -> Iterator[list[Trial]]:
    """All trials so far, after each new block, until the budget is spent."""
    if len(finished) >= unit.n_trials:
        return
    trials = list(finished[: len(finished) - len(finished) % block_size(unit)])
    while len(trials) < unit.n_trials:
        trials += _run_block(
            unit, split, trainer, next_block(unit, trials, split.seed), len(trials)
        )
        yield trials


def best_trial(trials: Sequence[Trial]) -> Trial | None:
    """The earliest with the lowest validation error. A trial that diverged loses to any other."""
    return min(
        trials, key=lambda each: math.inf if each.value is None else each.value, default=None
    )


def _run_block(
    unit: Unit, split: Split, trainer: Trainer, block: list[Params], first: int
) -> list[Trial]:
    started = time.perf_counter()
    stopping = unit.tuning.validation == "early_stopping"
    pairs = [(split.final(0), split.train)] if stopping else split.validations(unit)
    fits = trainer.train((unit.fixed | params, sample) for params in block for sample, _ in pairs)
    results = [
        [(_error(unit, fit, judge), fit.work) for (_, judge), fit in zip(pairs, fits, strict=False)]
        for _ in block
    ]
    seconds = (time.perf_counter() - started) / len(block)
    trials = []
    for number, (params, folds) in enumerate(zip(block, results, strict=True), start=first):
        errors, work = zip(*folds, strict=True)
        value = None if None in errors else float(np.mean(errors))
        trials.append(
            Trial(
                number=number,
                params=params,
                value=value,
                folds=errors,
                work=sum(work),
                seconds=seconds,
            )
        )
    return trials


def _error(unit: Unit, fit: Trained, rows: Table) -> float | None:
    if unit.tuning.validation == "early_stopping":
        assert isinstance(fit, TrainedNetworks)
        rows = rows.take(fit.stopping_rows())
    outputs = fit.predict(rows)
    if np.isnan(outputs).any():
        return None
    with np.errstate(over="ignore"):
        error = scores(outputs, rows.y)[unit.tuning.class_metric if rows.classes else "mse"]
    return error if math.isfinite(error) else None
