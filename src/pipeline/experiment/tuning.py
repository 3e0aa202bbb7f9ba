"""One search: the trials of one method on one split, which never see its test rows."""

import math
import time
from collections.abc import Iterator, Sequence
from functools import cached_property

from pipeline.analysis.metrics import METRICS
from pipeline.data.table import Table
from pipeline.experiment.proposals import block_size, next_block
from pipeline.experiment.splitting import Split
from pipeline.experiment.validating import Candidate, Validation, validate
from pipeline.methods.method import Method, Sample
from pipeline.record.schema import Arm, Params, Trial
from pipeline.record.versions import current_versions


class Search:
    """`trials` grows by a block at each `advance`."""

    def __init__(self, arm: Arm, split: Split, finished: Sequence[Trial]) -> None:
        self.arm, self.split, self.trials = arm, split, list(finished)
        if not self.done:  # A block that was cut short is run again.
            ours = sum(not trial.carried for trial in finished)
            del self.trials[len(finished) - ours % block_size(arm) :]

    @property
    def done(self) -> bool:
        return len(self.trials) >= self.arm.n_trials

    @cached_property
    def folds(self) -> list[tuple[Sample, Table]]:
        return self.split.validations(self.arm)

    def propose(self) -> list[Params]:
        errors = trial_errors(self.arm, self.split.dataset.task, self.trials)
        return next_block(self.arm, self.trials, errors, self.split.seed)

    def add(self, params: Params, chosen: Params, result: Validation, seconds: float) -> None:
        number = self.arm.tuning.search
        parts = ["search" if number == 1 else f"search {number}", *self.split.parts, *result.parts]
        trial = Trial(
            number=len(self.trials),
            params=params,
            chosen=chosen,
            value=result.value,
            folds=result.scores,
            calibration=result.calibration,
            failure=result.failure,
            work=result.work,
            operations=result.operations,
            seconds=seconds,
            versions=current_versions(parts),
        )
        self.trials.append(trial)


def advance(searches: Sequence[Search], method: Method, threads: int = 1) -> None:
    """Run the next block of each search. The method gets all of their fits at once."""
    proposals = [
        (search, params, method.lowered(arm.fixed | params, search.split.dataset, arm.point))
        for search in searches
        for arm in [search.arm]
        for params in search.propose()
    ]
    candidates = [
        Candidate(search.arm, search.arm.fixed | params | sizes, search.folds)
        for search, params, sizes in proposals
    ]
    started = time.perf_counter()
    results = list(validate(method, candidates, threads))
    seconds = (time.perf_counter() - started) / len(results)
    for (search, params, sizes), result in zip(proposals, results, strict=True):
        search.add(params, sizes, result, seconds)


def continue_search(
    arm: Arm, split: Split, method: Method, finished: Sequence[Trial], threads: int = 1
) -> Iterator[list[Trial]]:
    """All trials so far, after each new block, until the budget is spent."""
    search = Search(arm, split, finished)
    while not search.done:
        advance([search], method, threads)
        yield search.trials


def trial_errors(arm: Arm, task: str, trials: Sequence[Trial]) -> list[float]:
    """Their values on a scale where lower is better. A trial that diverged loses to any other."""
    metric = METRICS[arm.tuning.metric(task)]
    return [math.inf if trial.value is None else metric.as_error(trial.value) for trial in trials]


def best_trial(arm: Arm, task: str, trials: Sequence[Trial]) -> Trial | None:
    """The earliest of those with the best validation score."""
    errors = trial_errors(arm, task, trials)
    return trials[errors.index(min(errors))] if trials else None
