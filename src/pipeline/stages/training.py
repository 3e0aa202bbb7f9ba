"""A training job. It stores its work as it goes, and a piece that fails spares the others."""

import time
import traceback
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from threadpoolctl import threadpool_limits

from pipeline.errors import InputError, StopError
from pipeline.experiment.costs import tuning_fits
from pipeline.experiment.evaluation import evaluate
from pipeline.experiment.holding import with_held
from pipeline.experiment.identity import CODE_AT_START, code_digest
from pipeline.experiment.keys import references
from pipeline.experiment.resampling import Repeats, group_size
from pipeline.experiment.sharing import shared_trials
from pipeline.experiment.tuning import Search, advance
from pipeline.methods.spaces import extremes
from pipeline.plugins.fingerprint import fingerprint
from pipeline.plugins.loading import CodeFolder
from pipeline.record.files import DamagedError, read_arrays, write_arrays
from pipeline.record.schema import Arm
from pipeline.record.store import Record
from pipeline.stages.jobs import Job, fits_of
from pipeline.stages.pieces import beside_its_files, split_and_method

SAVE_SECONDS = 60  # of resamples, at most, are lost when a job is killed
JOINT_VALUES = 1 << 22  # in the training rows of the searches that advance together


@dataclass(frozen=True)
class Attempt:
    """Pieces are known by their positions in the job."""

    skip: Container[int] = ()  # those that have crashed or hung
    careful: bool = False  # whether to take the smallest steps, so that a fault is pinned on one
    tell: Callable[..., None] = lambda **event: None  # see stages/supervising.py


class Training:
    def __init__(self, record: Record, job: Job, threads: int, attempt: Attempt) -> None:
        self.record, self.job, self.threads, self.attempt = record, job, threads, attempt
        self.plan, self.first = record.plan, job.pieces[0][0]
        self.spec = self.plan.methods[self.first.method]
        self.errors: dict[int, Exception] = {}
        self.done = [self._stored_fits(arm, split) for arm, split in job.pieces]

    def run(self) -> None:
        """Raises the first piece's error once the others are done."""
        waiting = [at for at in range(len(self.job.pieces)) if at not in self.attempt.skip]
        size = self._joint_searches()
        # Sums split over threads round differently. Threads take whole ensembles instead.
        with threadpool_limits(1), beside_its_files(self.record, self.first):
            self._require_same_code(self.first)
            self._warm_up()
            self.attempt.tell(done=sum(self.done))
            for group in (waiting[at : at + size] for at in range(0, len(waiting), size)):
                if group[1:]:
                    with self._sparing(None):
                        self._tune(group)
                for piece in group:
                    with self._sparing(piece):
                        self._tune([piece])
                        self._evaluate(piece)
        for error in self.errors.values():
            raise error

    def _warm_up(self) -> None:
        """Compile the kernel, so that neither a time limit nor the time left counts that."""
        arm, index = self.job.pieces[0]
        if arm.cost.threaded:
            with suppress(InputError):  # The piece itself will say so.
                split, method = split_and_method(self.record, arm, index)
                corner = {name: extremes(value)[0] for name, value in arm.search.items()}
                method.warm_up(arm.fixed | corner, split.final(0))

    def _joint_searches(self) -> int:
        """How many advance together. On a CPU, torch's rounding would then follow the packing."""
        cost, dataset = self.first.cost, self.plan.datasets[self.job.dataset]
        alike = all(arm.cost.threaded or arm.cost.gpu for arm, _ in self.job.pieces)
        if self.attempt.careful or not alike or self.job.rule == "resample":
            return 1
        room = JOINT_VALUES // (dataset.n_rows * dataset.width)
        in_time = group_size(self.first, self.plan.jobs.max_minutes) // self.first.tuning.folds
        return max(1, room if cost.gpu else min(room, in_time))

    @contextmanager
    def _sparing(self, piece: int | None) -> Iterator[None]:
        """What several pieces raise together is passed over, since each is then run alone."""
        self.attempt.tell(piece=piece)
        try:
            yield
        except StopError:
            raise
        except Exception as error:
            if piece is not None:
                self.errors[piece] = error
                if not (mistake := isinstance(error, InputError)):
                    traceback.print_exc()
                cause = str(error) if mistake else f"{type(error).__name__}: {error}"
                self.attempt.tell(failed=piece, cause=cause, mistake=mistake)

    def _tune(self, pieces: list[int]) -> None:
        searches = {}
        for piece in pieces:
            arm, index = self.job.pieces[piece]
            trials = self.record.read_trials(arm, index, limited=False)
            if len(trials) < arm.n_trials:
                arm, _ = with_held(self.record, arm, index)
                split, method = split_and_method(self.record, arm, index)
                searches[piece] = Search(arm, split, trials, shared_trials(self.record, arm, index))
        while searches := {piece: one for piece, one in searches.items() if not one.done}:
            advance(list(searches.values()), method, self.threads)
            for arm in {search.arm.code: search.arm for search in searches.values()}.values():
                self._require_same_code(arm)
            for piece, search in searches.items():
                self.record.write_trials(search.arm, search.split.index, search.trials)
                self.done[piece] = self._tuning_done(search.arm, len(search.trials))
            self.attempt.tell(done=sum(self.done), saved=True)

    def _evaluate(self, piece: int) -> None:
        record, (arm, index) = self.record, self.job.pieces[piece]
        if self.job.rule == "tune" or record.has_outcome(arm, index):
            return
        arm, behind = with_held(record, arm, index)
        split, method = split_and_method(record, arm, index)
        repeats, trials = self._repeats(piece), record.read_trials(arm, index)
        outcome = evaluate(arm, split, method, trials, self.threads, behind, repeats)
        self._require_same_code(arm)
        record.write_outcome(arm, index, outcome)
        record.partial_path(arm, index).unlink(missing_ok=True)
        self.done[piece] = fits_of(self.plan, arm, self.job.rule)
        self.attempt.tell(done=sum(self.done), saved=True)

    def _repeats(self, piece: int) -> Repeats:
        """With those that an earlier attempt saved, if this very code made them."""
        (arm, index), minutes = self.job.pieces[piece], self.plan.jobs.max_minutes
        path, saved_at = self.record.partial_path(arm, index), time.monotonic()

        def on_group(repeats: Repeats) -> None:
            nonlocal saved_at
            if due := time.monotonic() - saved_at > min(SAVE_SECONDS, 60 * minutes / 20):
                self._require_same_code(arm)
                meta = {"code": code_digest(), "failures": repeats.failures}
                arrays = {str(at): values for at, values in enumerate(repeats.values)}
                write_arrays(path, meta | {"seconds": repeats.seconds}, arrays)
                saved_at = time.monotonic()
            self.done[piece] = self._tuning_done(arm, arm.n_trials) + len(repeats.values)
            self.attempt.tell(done=sum(self.done), saved=due)

        size = 1 if self.attempt.careful else group_size(arm, minutes, self.threads)
        with suppress(FileNotFoundError, DamagedError):
            meta, arrays = read_arrays(path)
            if meta["code"] == code_digest():
                values = [arrays[str(at)] for at in range(len(arrays))]
                return Repeats(size, on_group, values, meta["failures"], meta["seconds"])
        return Repeats(size, on_group)

    def _stored_fits(self, arm: Arm, index: int) -> int:
        if self.job.rule != "tune" and self.record.outcome_path(arm, index).exists():
            return fits_of(self.plan, arm, self.job.rule)
        return self._tuning_done(arm, len(self.record.read_trials(arm, index)))

    def _tuning_done(self, arm: Arm, n_trials: int) -> int:
        if self.job.rule == "resample" or not n_trials:
            return 0
        return tuning_fits(arm) * min(n_trials, arm.n_trials) // arm.n_trials

    def _require_same_code(self, arm: Arm) -> None:
        """Asked before each write, since some modules are imported only when a fit needs them."""
        copies = CodeFolder(self.record.code_folder(self.spec), stored=True)
        if code_digest().encode() != (self.record.folder / CODE_AT_START).read_bytes():
            changed = "nclbench's code"
        elif fingerprint(references(self.spec, arm), copies) != arm.code:
            changed = f"the code of {self.spec.name}"
        else:
            return
        raise StopError(f"{changed} changed during the run. Finished work is kept: run it again")
