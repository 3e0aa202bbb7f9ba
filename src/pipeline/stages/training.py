"""A training job. It stores its work as it goes, and a piece that fails spares the others."""

import gc
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import groupby
from pathlib import Path

from threadpoolctl import threadpool_limits

from pipeline.data.checks import as_split
from pipeline.data.table import Table
from pipeline.errors import InputError, StopError
from pipeline.experiment.blending import blended_predictor
from pipeline.experiment.code import references, text_values
from pipeline.experiment.final import Repeats, evaluate, group_size
from pipeline.experiment.predictor import Predictor, tuned_predictor, with_inherited
from pipeline.experiment.provenance import CODE_AT_START, code_digest
from pipeline.experiment.splits import Split, make_split
from pipeline.experiment.trials import Search, advance, shared_trials
from pipeline.experiment.validation import Candidate, validate
from pipeline.methods import make_method
from pipeline.methods.method import Method
from pipeline.methods.spaces import extremes
from pipeline.plugins.files import changed_files, package_digest, package_roots
from pipeline.plugins.loading import Loader
from pipeline.plugins.workspace import Reads, Workspace
from pipeline.record.files import DamagedError, read_arrays, slug, write_arrays
from pipeline.record.schema import Arm, Digests
from pipeline.record.store import Record
from pipeline.stages.jobs import Attempt, Job, has_result
from pipeline.stages.worker import fault_event

SAVE_SECONDS = 60  # of resamples, at most, are lost when a job is killed
JOINT_VALUES = 1 << 22  # in the training rows of the searches that advance together


@dataclass(frozen=True)
class Bench:
    """What one method's fits need around them. `open_bench` sets it up."""

    record: Record
    load: Loader
    reads: Callable[[], Digests]  # the user's files that the fits have read in place so far
    workspace: Workspace | None = None

    def method(self, arm: Arm) -> Method:
        example = {name: extremes(value)[0] for name, value in (arm.fixed | arm.search).items()}
        return make_method(self.record.plan.methods[arm.method], self.load, example)

    def predictor(self, arm: Arm, split: Split) -> Predictor:
        """Choose an arm's final predictor from the stored trials."""
        if arm.sources:
            return blended_predictor(self.record, arm, split, self.method)
        arm, behind = with_inherited(self.record, arm, split.index)
        trials = self.record.read_trials(arm, split.index)
        predictor = tuned_predictor(arm, split.dataset, method := self.method(arm), trials, behind)
        (chosen,) = predictor.components
        if chosen.trial is None or trials[chosen.trial].value is None:
            return predictor
        held_out = self.record.read_held_out(arm, split.index, trials[chosen.trial])
        if not held_out:  # An earlier release kept no predictions.
            candidate = Candidate(arm, chosen.settings, split.validations(arm))
            held_out = validate(method, [candidate], threads=1)[0].held_out
        return replace(predictor, held_out=[held_out])


@contextmanager
def open_bench(
    record: Record, arms: list[Arm], name: str, tell: Callable[..., None] = lambda **event: None
) -> Iterator[Bench]:
    """Enter a workspace for these arms of one method. What they write goes to `written/<name>`."""
    plan, spec = record.plan, record.plan.methods[arms[0].method]
    trained = [(plan.methods[arm.method], arm) for arm in plan.sources(arms[0]) or arms]
    code = sorted({reference for pair in trained for reference in references(*pair)})
    # Sums split over threads round differently. Threads take whole ensembles instead.
    with threadpool_limits(1), ExitStack() as stack:
        if not (code or spec.files):
            yield Bench(record, load=lambda reference: None, reads=dict)
            return
        workspace = Workspace(record.home, record.read_code(spec))
        written = record.folder / "written" / slug(spec.name) / name
        stack.enter_context(workspace.entered(written))
        tell(workspace=workspace.outline(), written=str(written))
        values = [text for pair in trained for text in text_values(*pair) if text.startswith("/")]
        if not (spec.files or spec.packages or values):  # A library alone reads no file of theirs.
            yield Bench(record, workspace.load, reads=dict, workspace=workspace)
            return
        reads = Reads(workspace, [*spec.linked, *values], record.folder)
        stack.enter_context(reads.listening())
        for reference in code:  # A file may add to sys.path the packages that it imports.
            workspace.load(reference)
        reads.packages = [root for package in spec.packages for root in package_roots(package)]
        yield Bench(record, workspace.load, reads.digests, workspace)


def require_files(record: Record, arm: Arm) -> None:
    """Refuse to train an arm again without a file that its stored results read in place."""
    names = set(record.plan.methods[arm.method].linked)
    with suppress(DamagedError):
        outcome = record.read_outcome(arm, 0)
        names.update(outcome.metadata.reads if outcome else ())
    for name in sorted(names):
        if not ((record.home or Path(os.devnull)) / name).is_file():
            raise InputError(
                f"{arm.method} reads {name}, which the record has no copy of and which is not "
                "where the last run found it. Run the experiment again from where its files are"
            )


def split_of(record: Record, arm: Arm, index: int) -> Split:
    plan = record.plan
    return make_split(
        plan.datasets[arm.dataset], _table(record, arm.dataset), arm, index, plan.seed
    )


@lru_cache(maxsize=1)
def _table(record: Record, name: str) -> Table | None:
    dataset = record.plan.datasets[name]
    if dataset.generated:
        return None
    return as_split(Table.from_arrays(*record.read_table(dataset)), dataset.splits)


def train(record: Record, job: Job, threads: int, attempt: Attempt) -> None:
    """Run a job's pieces, and raise the first one's error once the others are done."""
    arms = [arm for arm, _ in job.pieces]
    with open_bench(record, arms, f"{job.rule}.{job.name}", attempt.tell) as bench:
        Training(bench, job, threads, attempt).run()


class Training:
    """One attempt at a job's searches and fits, with the count that its supervisor is told."""

    def __init__(self, bench: Bench, job: Job, threads: int, attempt: Attempt) -> None:
        self.bench, self.job, self.threads, self.attempt = bench, job, threads, attempt
        self.record, self.plan, self.first = bench.record, bench.record.plan, job.pieces[0][0]
        self.errors: dict[int, Exception] = {}
        self.tuned: set[int] = set()
        self.done = [job.kind.stored_fits(self.record, arm, split) for arm, split in job.pieces]

    def run(self) -> None:
        waiting = [at for at in range(len(self.job.pieces)) if at not in self.attempt.skip]
        self._require_same_code()
        self._warm_up()
        self.attempt.tell(done=sum(self.done))
        for group in self._groups(waiting):
            if group[1:]:
                with self._sparing(None):
                    self._tune(group)
            for piece in group:
                with self._sparing(piece):
                    self._tune([piece])
                    if self.job.kind.evaluates:
                        self._evaluate(piece)
        if (self.errors or self.attempt.skip) and not self.job.kind.evaluates:
            # The job of their final fits waits for all of these searches, so it will not start.
            for piece in [piece for piece in waiting if piece not in self.errors]:
                with self._sparing(piece):
                    self._evaluate(piece)
        if self.errors:
            raise next(iter(self.errors.values()))

    def _warm_up(self) -> None:
        """Compile the kernel, so that neither a time limit nor the time left counts that."""
        first, index = self.job.pieces[0]
        for arm in self.plan.sources(first) or [first]:
            if arm.cost.on_kernel:
                with suppress(InputError):  # The piece itself will say so.
                    corner = {name: extremes(value)[0] for name, value in arm.search.items()}
                    sample = split_of(self.record, arm, index).final(0)
                    self.bench.method(arm).warm_up(arm.fixed | corner, sample)

    def _groups(self, pieces: list[int]) -> Iterator[list[int]]:
        """Group the searches that advance together. They share a clock, so they are of one arm."""
        size = self._joint_searches()
        for _, group in groupby(pieces, key=lambda piece: self.job.pieces[piece][0]):
            splits = list(group)
            yield from (splits[at : at + size] for at in range(0, len(splits), size))

    def _joint_searches(self) -> int:
        """Say how many searches advance together. On a CPU, torch's rounding allows only one."""
        cost, dataset = self.first.cost, self.plan.datasets[self.job.dataset]
        alike = all(arm.cost.on_kernel or arm.cost.gpu for arm, _ in self.job.pieces)
        if self.attempt.careful or not alike or not self.job.kind.searches:
            return 1
        room = JOINT_VALUES // (dataset.n_rows * dataset.width)
        in_time = group_size(self.first, self.plan.jobs.max_minutes) // self.first.tuning.folds
        return max(1, room if cost.gpu else min(room, in_time))

    @contextmanager
    def _sparing(self, piece: int | None) -> Iterator[None]:
        """Record a piece's error and go on. That of several is dropped, as each then runs alone."""
        self.attempt.tell(piece=piece)
        if self.errors:
            gc.collect()
        try:
            yield
        except StopError:
            raise
        except Exception as error:
            if piece is not None:
                self.errors[piece] = error
                self.attempt.tell(failed=piece, **fault_event(error))
            # Its frames hold what the failed fit allocated, and the next fit may need the room.
            error.__traceback__ = error.__context__ = error.__cause__ = None

    def _tune(self, pieces: list[int]) -> None:
        record, searches = self.record, {}
        stored = record.whole_trials if self.job.kind.searches else record.read_trials
        for piece in [piece for piece in pieces if piece not in self.tuned]:
            arm, index = self.job.pieces[piece]
            if len(trials := stored(arm, index)) < arm.n_trials:
                arm, _ = with_inherited(record, arm, index)
                split, method = split_of(record, arm, index), self.bench.method(arm)
                searches[piece] = Search(arm, split, trials, shared_trials(record, arm, index))
        while searches := {piece: one for piece, one in searches.items() if not one.done}:
            advance(list(searches.values()), method, self.threads)
            self._require_same_code()
            reads = self.bench.reads()
            for piece, search in searches.items():
                search.save(record, reads)
                self.done[piece] = self.job.kind.fits_of_trials(search.arm, len(search.trials))
            self.attempt.tell(done=sum(self.done), saved=True)
        self.tuned.update(pieces)

    def _evaluate(self, piece: int) -> None:
        record, (arm, index) = self.record, self.job.pieces[piece]
        if has_result(record, arm, index):
            return
        split = split_of(record, arm, index)
        predictor = self.bench.predictor(arm, split)
        settings = [component.model_dump(mode="json") for component in predictor.components]
        repeats, reads = self._repeats(piece, settings)
        outcome = evaluate(arm, split, predictor, self.threads, repeats)
        self._require_same_code()
        reads = self.bench.reads() | reads | outcome.metadata.reads
        metadata = outcome.metadata.model_copy(update={"reads": reads})
        if (path := record.outcome_path(arm, index)).exists():
            record.set_aside(path)
        record.write_outcome(arm, index, replace(outcome, metadata=metadata))
        record.partial_path(arm, index).unlink(missing_ok=True)
        self.done[piece] = self.job.kind.fits(self.plan, arm)
        self.attempt.tell(done=sum(self.done), saved=True)

    def _repeats(self, piece: int, predictor: object) -> tuple[Repeats, Digests]:
        """Resume the resamples that this code saved for this predictor, with what they read."""
        (arm, index), minutes = self.job.pieces[piece], self.plan.jobs.max_minutes
        path, saved_at = self.record.partial_path(arm, index), time.monotonic()
        maker, reads = [code_digest(), predictor], Digests()

        def on_group(repeats: Repeats) -> None:
            nonlocal saved_at
            if due := time.monotonic() - saved_at > min(SAVE_SECONDS, 60 * minutes / 20):
                self._require_same_code()
                meta: dict[str, object] = {"maker": maker, "reads": self.bench.reads() | reads}
                meta |= {"failures": repeats.failures, "seconds": repeats.seconds}
                write_arrays(path, meta, repeats.to_arrays())
                saved_at = time.monotonic()
            self.done[piece] = self.job.kind.fits_of_trials(arm, arm.n_trials) + len(repeats.values)
            self.attempt.tell(done=sum(self.done), saved=due)

        size = 1 if self.attempt.careful else group_size(arm, minutes, self.threads)
        repeats = Repeats(size, on_group)
        with suppress(FileNotFoundError, DamagedError):
            meta, arrays = read_arrays(path)
            if meta.get("maker") == maker and not changed_files(self.record.home, meta["reads"]):
                repeats.restore(arrays)
                repeats.failures, repeats.seconds = meta["failures"], meta["seconds"]
                reads |= meta["reads"]
        return repeats, reads

    def _require_same_code(self) -> None:
        """Stop if code that has no copy has changed. Some is imported only when a fit needs it."""
        spec = self.plan.methods[self.first.method]
        if code_digest().encode() != (self.record.folder / CODE_AT_START).read_bytes():
            changed = "nclbench's code"
        elif any(package_digest(name) != sha for name, sha in spec.packages.items()):
            changed = f"the code of {spec.name}"
        else:
            return
        raise StopError(f"{changed} changed during the run. Finished work is kept: run it again")
