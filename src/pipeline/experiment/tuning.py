"""One search: the trials of one method on one split, which never see its test rows."""

import math
import time
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

from pipeline.analysis.metrics import METRICS
from pipeline.data.table import Table
from pipeline.experiment.proposals import block_size, next_block
from pipeline.experiment.pruning import is_pruned
from pipeline.experiment.sharing import Lookup
from pipeline.experiment.splitting import Split
from pipeline.experiment.validating import Candidate, Validation, validate
from pipeline.methods.method import Method, Sample
from pipeline.record.schema import Arm, Params, Trial
from pipeline.record.versions import current_versions


class Search:
    """`trials` grows by a block at each `advance`."""

    def __init__(
        self,
        arm: Arm,
        split: Split,
        finished: Sequence[Trial],
        shared: Lookup = lambda settings: None,
    ) -> None:
        self.arm, self.split, self.trials, self.shared = arm, split, list(finished), shared
        if not self.done:  # A block that was cut short is run again.
            ours = sum(not trial.carried for trial in finished)
            del self.trials[len(finished) - ours % block_size(arm) :]

    @property
    def done(self) -> bool:
        return len(self.trials) >= self.arm.n_trials

    @cached_property
    def folds(self) -> list[tuple[Sample, Table]]:
        return self.split.validations(self.arm)

    def propose(self, method: Method) -> Iterator["Proposal"]:
        arm, dataset, finished = self.arm, self.split.dataset, tuple(self.trials)
        metric, errors = (
            METRICS[arm.tuning.metric(dataset.task)],
            trial_errors(arm, dataset.task, finished),
        )
        for number, params in enumerate(
            next_block(arm, finished, errors, self.split.seed), len(finished)
        ):
            sizes = method.lowered(arm.fixed | params, dataset, arm.point)
            settings, prune = arm.fixed | params | sizes, None
            if arm.tuning.pruning == "folds":
                prune = partial(is_pruned, arm, metric, finished, number)
            known = self.shared(settings)
            if known and prune and (known.first_score is None or prune(known.first_score)):
                known = None  # The other search finished a trial that this one would not.
            yield Proposal(self, params, sizes, Candidate(arm, settings, self.folds, prune), known)

    def trial(self, fields: dict[str, Any], result: Validation, seconds: float) -> Trial:
        number = self.arm.tuning.search
        parts = ["search" if number == 1 else f"search {number}", *self.split.parts, *result.parts]
        parts += ["pruning"] * (self.arm.tuning.pruning != "none")
        about = {
            name: getattr(result, name) for name in result._fields if name in Trial.model_fields
        }
        versions = current_versions(parts)
        return Trial(**fields, **about, folds=result.scores, seconds=seconds, versions=versions)


class Proposal(NamedTuple):
    search: Search
    params: Params  # the searched settings
    sizes: Params  # that `max_parameters` lowered
    candidate: Candidate
    known: Trial | None  # another method's, with the same settings


def advance(searches: Sequence[Search], method: Method, threads: int = 1) -> None:
    """Run the next block of each search. The method gets all of their fits at once."""
    proposals = [proposal for search in searches for proposal in search.propose(method)]
    candidates = [proposal.candidate for proposal in proposals if not proposal.known]
    started = time.perf_counter()
    results = iter(validate(method, candidates, threads))
    seconds = (time.perf_counter() - started) / max(1, len(candidates))
    for proposal in proposals:
        search, number = proposal.search, len(proposal.search.trials)
        ours = {"number": number, "params": proposal.params, "chosen": proposal.sizes}
        if proposal.known:
            search.trials.append(proposal.known.model_copy(update=ours | {"carried": False}))
        else:
            search.trials.append(search.trial(ours, next(results), seconds))


def continue_search(
    arm: Arm, split: Split, method: Method, finished: Sequence[Trial], threads: int = 1
) -> Iterator[list[Trial]]:
    """All trials so far, after each new block, until the budget is spent."""
    search = Search(arm, split, finished)
    while not search.done:
        advance([search], method, threads)
        yield search.trials


def trial_errors(arm: Arm, task: str, trials: Sequence[Trial]) -> list[float]:
    """Their values on a scale where lower is better. A trial with no value loses to any other."""
    metric = METRICS[arm.tuning.metric(task)]
    return [math.inf if trial.value is None else metric.as_error(trial.value) for trial in trials]


def best_trial(arm: Arm, task: str, trials: Sequence[Trial]) -> Trial | None:
    """The earliest of those with the best validation score."""
    errors = trial_errors(arm, task, trials)
    return trials[errors.index(min(errors))] if trials else None
