"""What a results folder already holds for a new plan, and which of that a run may use."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from pipeline.errors import at
from pipeline.experiment.keys import adopted_folders, new_aliases
from pipeline.experiment.plan import Experiment
from pipeline.experiment.search import require_proposals
from pipeline.plugins.files import changed_files
from pipeline.record.files import DamagedError
from pipeline.record.schema import Arm, Metadata, Trial
from pipeline.record.store import KINDS, Record
from pipeline.record.versions import outdated_parts
from pipeline.stages.jobs import Job

_CARRIED = "their search began with trials from other ranges"
_NO_PREDICTIONS = "a blend needs their trials' predictions, which earlier releases did not store"


class Survey:
    """Reads a folder and writes nothing. It refuses a plan that this release cannot finish."""

    def __init__(self, experiment: Experiment, folder: Path, *, retrain: bool = False) -> None:
        plan, before = experiment.plan, Record(folder)
        self.aliases = new_aliases(before, plan, experiment.copies)
        self.record = record = Record(folder)
        record.adopted = adopted_folders(record, plan, [*record.aliases(), *self.aliases])
        record.plan, record.copies = plan, experiment.copies
        self.retrain, self._named_before = retrain, _folders(before) if before.has_plan() else set()
        self._changed = cache(lambda name, sha: changed_files(experiment.home, {name: sha}))
        self.older: dict[Path, Arm] = {}  # made by an earlier version of one of our parts
        self.stale: dict[Path, tuple[Arm, str]] = {}  # unlike what a new folder gets, and why
        self.damaged: list[Arm] = []  # sources of blends, that have lost a trial's predictions
        for arm, split in record.pieces():
            self._inspect(arm, split)
            for source in plan.sources(arm):
                with at(f"methods.{arm.method}.blend: its sources' trials must have predictions"):
                    self._inspect_source(source, split)
        self.replaced = {*self.stale, *(self.older if retrain else ())}
        for arm, split in record.pieces():
            short = len(record.read_trials(arm, split)) < arm.n_trials
            if short or record.trials_path(arm, split) in self.replaced:
                require_proposals(arm)

    def left(self, jobs: Iterable[Job]) -> dict[Job, int]:
        """Find the jobs that a run must start, each with the number of its fits that are kept."""
        record, left, by_marker = self.record, dict[Job, int](), dict[str, Job]()
        for job in jobs:
            # A result follows its search, and the views follow any change to the record.
            before = [by_marker[need] for need in job.needs if need in by_marker]
            stale = any(job.is_view or earlier.pieces for earlier in before)
            if stale or self.replaced.intersection(job.files(record)) or not job.is_done(record):
                left[job], by_marker[job.marker] = self._kept_fits(job), job
        return left

    def notices(self, trained: Iterable[Arm]) -> Iterator[str]:
        """Say what a run that trains these arms does with the results that are there."""
        trained, reasons = list(trained), defaultdict(list)
        if self.older and trained:
            fate = (
                "will be moved to record/replaced" if self.retrain else "are kept until --retrain"
            )
            yield f"Older results {fate}: {_places(self.older.values())}."
        for arm, reason in self.stale.values():
            reasons[reason].append(arm)
        for reason, arms in reasons.items():
            what = "Searches" if reason == _NO_PREDICTIONS else "Results"
            yield (
                f"{what} of {_places(arms)} will be moved to record/replaced and trained again, "
                f"since {reason}."
            )
        if self.damaged:
            yield (
                f"Searches of {_places(self.damaged)} will be run again from the first trial whose "
                "predictions are missing or damaged, since a blend needs them."
            )
        unused = set(self.record.result_folders()) - self._named_before - _folders(self.record)
        parents = {(self.record.root / folder).parent for folder in unused}
        beside = [arm for arm in trained if self.record.folder_of("fits", arm).parent in parents]
        if beside:
            yield (
                f"The record has other results of {_places(beside)}, which are not used. Their "
                f"settings, data, code or `defaults` (here {self.record.plan.defaults}) differ."
            )

    def _kept_fits(self, job: Job) -> int:
        return sum(
            job.kind.stored_fits(self.record, *piece)
            for piece in job.pieces
            if self.replaced.isdisjoint(job.kind.files(self.record, *piece))
        )

    def _inspect(self, arm: Arm, split: int) -> None:
        record = self.record
        trials = record.read_trials(arm, split, limited=False)
        behind = record.read_trials(record.plan.headline(arm), split) if arm.inherited else []
        behind += [t for one in record.plan.sources(arm) for t in record.read_trials(one, split)]
        made: dict[Path, list[Trial | Metadata]] = {}
        if trials:
            made[record.trials_path(arm, split)] = [*trials]
        with suppress(DamagedError):
            if outcome := record.read_outcome(arm, split):
                made[record.outcome_path(arm, split)] = [outcome.metadata]
        carried = any(trial.carried for trial in (*trials, *behind))
        for path, results in made.items():
            if any(outdated_parts(result.versions) for result in (*results, *behind)):
                self.older[path] = arm
            reads = {pair for one in (*results, *trials, *behind) for pair in one.reads.items()}
            changed = sorted(name for name, sha in reads if self._changed(name, sha))
            if carried or changed:
                self.stale[path] = arm, _CARRIED if carried else f"{changed[0]} has changed"

    def _inspect_source(self, source: Arm, split: int) -> None:
        """Find the trials that a blend needs and whose predictions are not there."""
        record = self.record
        trials = record.read_trials(source, split)
        if any(trial.value is not None and not trial.has_predictions for trial in trials):
            require_proposals(source)
            self.stale.setdefault(record.trials_path(source, split), (source, _NO_PREDICTIONS))
        elif len(record.whole_trials(source, split)) < len(trials):
            self.damaged.append(source)


def _folders(record: Record) -> set[str]:
    paths = (record.folder_of(kind, arm) for arm in record.plan.arms for kind in KINDS)
    return {path.relative_to(record.root).as_posix() for path in paths}


def _places(arms: Iterable[Arm]) -> str:
    return ", ".join(sorted({f"{arm.method} on {arm.dataset}" for arm in arms}))
