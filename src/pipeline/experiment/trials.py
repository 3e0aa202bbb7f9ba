"""Run one search: the trials of one method on one split, which never see its test rows."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple

from pipeline.analysis.metrics import METRICS
from pipeline.experiment.predictor import trial_errors
from pipeline.experiment.provenance import cpu_time, provenance
from pipeline.experiment.search import block_size, is_pruned, next_block
from pipeline.experiment.splits import Fold, Split
from pipeline.experiment.validation import Candidate, Validation, validate
from pipeline.methods.method import Method
from pipeline.record.schema import Arm, Digests, HeldOut, Params, Plan, Trial, identical
from pipeline.record.store import Record
from pipeline.record.versions import current_versions, outdated_parts

Finished = tuple[Trial, HeldOut | None]
Lookup = Callable[[Params], Finished | None]  # by all of a trial's settings


class Search:
    """A search in progress. `trials` grows by a block at each `advance`."""

    def __init__(
        self,
        arm: Arm,
        split: Split,
        finished: Sequence[Trial],
        shared: Lookup = lambda settings: None,
    ) -> None:
        self.arm, self.split, self.trials, self.shared = arm, split, list(finished), shared
        if not self.done:  # A block that was cut short is run again.
            del self.trials[len(finished) - len(finished) % block_size(arm) :]
        self.unsaved: dict[int, HeldOut | None] = {}

    @property
    def done(self) -> bool:
        return len(self.trials) >= self.arm.n_trials

    @cached_property
    def folds(self) -> list[Fold]:
        return self.split.validations(self.arm)

    def propose(self, method: Method) -> Iterator["Proposal"]:
        arm, dataset, finished = self.arm, self.split.dataset, tuple(self.trials)
        metric = METRICS[arm.tuning.metric(dataset.task)]
        block = next_block(
            arm, finished, trial_errors(arm, dataset.task, finished), self.split.seed
        )
        for number, params in enumerate(block, len(finished)):
            sizes = method.space.lowered(arm.fixed | params, dataset, arm.point)
            settings, prune = arm.fixed | params | sizes, None
            if arm.tuning.pruning == "folds":
                prune = partial(is_pruned, arm, metric, finished, number)
            known = self.shared(settings)
            if known and prune and ((score := known[0].first_score) is None or prune(score)):
                known = None  # The other search finished a trial that this one would not.
            yield Proposal(self, params, sizes, Candidate(arm, settings, self.folds, prune), known)

    def add(self, proposal: "Proposal", finished: Finished) -> None:
        own = {"number": len(self.trials), "params": proposal.params, "chosen": proposal.sizes}
        self.unsaved[len(self.trials)] = finished[1]
        self.trials.append(finished[0].model_copy(update=own))

    def as_trial(self, result: Validation, seconds: float, cpu_seconds: float) -> Finished:
        parts = [f"search {self.arm.tuning.search}", *self.split.parts, *result.parts]
        if self.arm.tuning.pruning != "none":
            parts.append("pruning")
        scored = {
            name: getattr(result, name) for name in Trial.model_fields.keys() & result._fields
        }
        trial = Trial(
            **scored,
            number=0,
            params={},
            has_predictions=result.held_out is not None,
            seconds=seconds,
            cpu_seconds=cpu_seconds,
            versions=current_versions(parts),
        )
        return trial, result.held_out

    def save(self, record: Record, reads: Digests) -> None:
        """Store the new trials. Their predictions go first, so that no stored trial lacks them."""
        for number, held_out in self.unsaved.items():
            trial = self.trials[number]
            self.trials[number] = trial.model_copy(update={"reads": reads | trial.reads})
            if held_out:
                record.write_held_out(self.arm, self.split.index, trial, held_out)
        record.write_trials(self.arm, self.split.index, self.trials)
        self.unsaved.clear()


class Proposal(NamedTuple):
    search: Search
    params: Params  # the searched settings
    sizes: Params  # that `max_parameters` lowered
    candidate: Candidate
    known: Finished | None  # another method's trial of the same settings


def advance(searches: Sequence[Search], method: Method, threads: int = 1) -> None:
    """Run the next block of each search. The method gets all of their fits at once."""
    proposals = [proposal for search in searches for proposal in search.propose(method)]
    candidates = [proposal.candidate for proposal in proposals if not proposal.known]
    started, cpu_started = time.perf_counter(), cpu_time()
    results = iter(validate(method, candidates, threads))
    seconds = (time.perf_counter() - started) / max(1, len(candidates))
    cpu_seconds = (cpu_time() - cpu_started) / max(1, len(candidates))
    for proposal in proposals:
        search = proposal.search
        trial, held_out = proposal.known or search.as_trial(next(results), seconds, cpu_seconds)
        if not (search.trials or proposal.known):
            made = provenance(*method.spec.libraries, gpu=search.arm.cost.gpu)
            trial = trial.model_copy(update={"provenance": made})
        search.add(proposal, (trial, held_out))


def shared_trials(record: Record, arm: Arm, split: int) -> Lookup:
    """Make a look-up of the trials that a method and its baseline both run, to train each once.

    A trial's numbers follow from its settings and rows, so it makes no difference which one trains
    it. The partners' files are read anew each time, since their jobs may be running.
    """
    partners = [other for other in record.plan.arms if _are_partners(record.plan, arm, other)]

    def lookup(settings: Params) -> Finished | None:
        for other in partners:
            for trial in record.read_trials(other, split):
                tried = other.settings | other.fixed | trial.params | trial.chosen
                usable = _same(arm.settings | settings, tried) and not outdated_parts(
                    trial.versions
                )
                if usable and (held_out := record.read_held_out(other, split, trial)):
                    return trial, held_out
        return None

    return lookup


def _same(first: Params, second: Params) -> bool:
    """Compare settings. One arm may fix λ at 0 where the other draws 0.0."""
    return first == second and identical(first | {"lam": 0}, second | {"lam": 0})


def _are_partners(plan: Plan, arm: Arm, other: Arm) -> bool:
    first, second = plan.methods[arm.method], plan.methods[other.method]
    related = first.baseline == second.base or second.baseline == first.base
    plain = not any(spec.loss or spec.estimator or spec.chooses for spec in (first, second))
    protocol = ("dataset", "sweep", "point", "tuning", "code", "calibrates", "holds_out")
    # In torch a block's trials round with each other.
    exact = all(one.cost.on_kernel or block_size(one) == 1 for one in (arm, other))
    return (
        related
        and plain
        and first.network == second.network
        and all(getattr(arm, name) == getattr(other, name) for name in protocol)
        and not (arm.inherited or other.inherited)
        and exact
    )
