"""One search: the trials of one method on one split, which never see its test rows."""

import math
import time
from collections.abc import Iterator, Sequence

from pipeline.analysis.metrics import METRICS
from pipeline.experiment.proposals import block_size, next_block
from pipeline.experiment.splitting import Split
from pipeline.experiment.validating import validate
from pipeline.methods.method import Method
from pipeline.record.schema import Arm, Trial
from pipeline.record.versions import current_versions


def continue_search(
    arm: Arm, split: Split, method: Method, finished: Sequence[Trial], threads: int = 1
) -> Iterator[list[Trial]]:
    """All trials so far, after each new block, until the budget is spent."""
    if len(finished) >= arm.n_trials:
        return
    folds = split.validations(arm)
    ours = sum(not trial.carried for trial in finished)
    trials = list(finished[: len(finished) - ours % block_size(arm)])
    while len(trials) < arm.n_trials:
        errors = trial_errors(arm, split.dataset.task, trials)
        block, started = next_block(arm, trials, errors, split.seed), time.perf_counter()
        lowered = [method.lowered(arm.fixed | params, split.dataset, arm.point) for params in block]
        settings = [
            arm.fixed | params | sizes for params, sizes in zip(block, lowered, strict=True)
        ]
        results = list(validate(arm, method, settings, folds, threads))
        seconds = (time.perf_counter() - started) / len(block)
        search = "search" if arm.tuning.search == 1 else f"search {arm.tuning.search}"
        for params, sizes, result in zip(block, lowered, results, strict=True):
            trial = Trial(
                number=len(trials),
                params=params,
                chosen=sizes,
                value=result.value,
                folds=result.scores,
                calibration=result.calibration,
                failure=result.failure,
                work=result.work,
                operations=result.operations,
                seconds=seconds,
                versions=current_versions([search, *split.parts, *result.parts]),
            )
            trials.append(trial)
        yield trials


def trial_errors(arm: Arm, task: str, trials: Sequence[Trial]) -> list[float]:
    """Their values on a scale where lower is better. A trial that diverged loses to any other."""
    metric = METRICS[arm.tuning.metric(task)]
    return [math.inf if trial.value is None else metric.as_error(trial.value) for trial in trials]


def best_trial(arm: Arm, task: str, trials: Sequence[Trial]) -> Trial | None:
    """The earliest of those with the best validation score."""
    errors = trial_errors(arm, task, trials)
    return trials[errors.index(min(errors))] if trials else None
