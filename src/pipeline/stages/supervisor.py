"""See a job through a worker's crash, a fit that hangs, and the end of its time on a cluster.

The worker's events are `piece` (what it starts on, or None for several), `done` (the fits so far,
with `saved` if they are stored), `failed` (a piece, with its `cause`) and `ended`.
"""

import math
import os
import queue
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from pipeline.record.schema import Plan
from pipeline.stages import states
from pipeline.stages.jobs import STARTUP_MINUTES, Job
from pipeline.stages.states import WHOLE, Fault, JobState
from pipeline.stages.worker import Event, Worker

ORPHAN_SECONDS = 300  # that a cluster job goes on without a beat from its run
REUSED_MB = 1500  # A larger job's worker is ended, since it may not give its memory back.
MARGIN_SECONDS = 120  # for stopping a cluster job, and at most a quarter of its time
_INTERRUPTS = (-signal.SIGINT, -signal.SIGTERM, -signal.SIGHUP)


class _Clock(threading.Thread):
    """Counts the seconds in which this process is not suspended, by Ctrl-Z or by a cluster."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.tick = 0.0, time.monotonic()
        self.start()

    def run(self) -> None:
        while True:
            time.sleep(0.25)
            self.tick = self.now(), time.monotonic()

    def now(self) -> float:
        seconds, ticked_at = self.tick
        return seconds + min(time.monotonic() - ticked_at, 1)


clock = cache(_Clock)


@dataclass(frozen=True)
class Allocation:
    """The run that submitted a cluster job, and when the job pauses if that run can continue it."""

    run: str
    deadline: float | None = None  # by the clock

    @classmethod
    def lasting(cls, run: str, seconds: float) -> "Allocation":
        return cls(run, clock().now() + seconds - min(MARGIN_SECONDS, seconds / 4))


class Supervisor:
    """Runs jobs in workers. A process has one, which several threads may call."""

    def __init__(self, folder: Path, plan: Plan, gpus: Sequence[str] = ()) -> None:
        self.folder, self.plan, self.shares_gpus = folder, plan, bool(gpus)
        self.idle: queue.LifoQueue[Worker] = queue.LifoQueue()
        self.free_gpus: queue.SimpleQueue[str] = queue.SimpleQueue()
        for gpu in gpus:
            self.free_gpus.put(gpu)

    def run(self, job: Job, threads: int, allocation: Allocation | None = None) -> JobState:
        """Run a job until it is done, has failed or is paused."""
        earlier = states.read_state(self.folder, job)
        watch = _Watch(self, job, earlier if earlier.paused else earlier.afresh(), allocation)
        (self.folder / job.log).parent.mkdir(parents=True, exist_ok=True)
        try:
            while not watch.over:
                with self._worker(job, watch) as worker:
                    watch.follow(worker, threads)
        finally:
            watch.state.alive_at = 0
            states.write_state(self.folder, job, watch.state)
        return watch.state

    def close(self) -> None:
        with suppress(queue.Empty):
            while True:
                self.idle.get_nowait().end()

    @contextmanager
    def _worker(self, job: Job, watch: "_Watch") -> Iterator[Worker]:
        """Lend a worker. The user's code gets a new one, so that its state reaches no other job."""
        users_code = any(self.plan.methods[arm.method].has_users_code for arm, _ in job.pieces)
        shared, worker, environment = not (users_code or job.gpus), None, dict(os.environ)
        if pinned := bool(job.gpus and self.shares_gpus):
            environment["CUDA_VISIBLE_DEVICES"] = self.free_gpus.get()
        with suppress(queue.Empty):
            worker = self.idle.get_nowait() if shared else None
        worker = worker or Worker(self.folder, environment)
        try:
            yield worker
        finally:
            small = not job.pieces or job.mem_mb <= REUSED_MB
            if shared and small and watch.ended and not watch.state.faults:
                self.idle.put(worker)
            else:
                worker.end()
            if pinned:
                self.free_gpus.put(environment["CUDA_VISIBLE_DEVICES"])


class _Watch:
    """Follows one job's events, and decides when it has failed, hangs or must pause."""

    def __init__(
        self, supervisor: Supervisor, job: Job, state: JobState, allocation: Allocation | None
    ) -> None:
        self.folder, self.job, self.state = supervisor.folder, job, state
        self.allocation, self.minutes = allocation, supervisor.plan.jobs.max_minutes
        self.deadline = allocation.deadline if allocation else None
        # A job's first allocation may be short. Any later one is the longest that there is.
        self.had_chance, state.paused = state.paused, False
        self.piece: int | None = None
        self.ended = self.over = self.counting = False
        self.moved_at = self.ticked_at = self.heard_at = clock().now()
        self.written_at, self.heard = -math.inf, 0.0

    def follow(self, worker: Worker, threads: int) -> None:
        """Send the job to a worker, and watch until it has ended or must be replaced."""
        job, state, self.piece, self.counting = self.job, self.state, None, False
        task = {"job": (job.rule, job.name), "log": str(self.folder / job.log), "threads": threads}
        worker.send(**task, skip=list(state.faults), careful=state.careful)
        self.sent_at = self.moved_at = clock().now()
        self.cpu_seconds, state.threads = 0.0, threads
        self._take({}, self.sent_at)  # It counts as running from now.
        while not self.over:
            event, now = worker.next_event(0.5), clock().now()
            self._take(event, now)
            if "died" in event:
                return self._crashed(event["died"])
            if self.over:
                continue
            if self.deadline is not None and now > self.deadline:
                return self._pause()
            if self.deadline is None and self._overdue(worker, now):
                return self._hung()
            if self.allocation and self._orphaned(self.allocation.run, now):
                self._fail(WHOLE, states.ORPHANED)
        return None

    def _take(self, event: Event, now: float) -> None:
        job, state = self.job, self.state
        if "piece" in event:
            self.piece = event["piece"]
        if "done" in event:
            if not self.counting:  # The first count is of earlier work, and follows the imports.
                self.moved_at = now
            else:
                state.method, state.dataset = job.pieces[0][0].method, job.dataset
                state.expected += job.expected * max(event["done"] - state.done, 0) / job.fits
                state.spent += (now - self.ticked_at) * state.threads
            state.done, self.counting, self.ticked_at = event["done"], True, now
        if event.get("saved") or "failed" in event:
            self.moved_at, self.had_chance = now, False
        if "failed" in event:
            self._fail(event["failed"], Fault(**event))
        if "ended" in event:
            self.ended = self.over = True
            if event.get("cause") not in (None, *(fault.cause for fault in state.faults.values())):
                self._fail(WHOLE, Fault(**event))
        if now - self.written_at > (1 if event else states.BEAT_SECONDS):
            state.alive_at, self.written_at = time.time(), now
            states.write_state(self.folder, self.job, state)

    def _fail(self, piece: int | None, fault: Fault) -> None:
        self.state.faults[WHOLE if piece is None else piece] = fault
        self.over |= WHOLE in self.state.faults

    def _crashed(self, status: int) -> None:
        cause = f"its process ended with status {status}"
        if status < 0:
            cause = f"its process was ended by the signal {signal.strsignal(-status)!r}"
        if status == -signal.SIGKILL:
            cause += ", as happens when memory runs out. The method's `resources` can ask for more"
        if status in _INTERRUPTS or not self.counting:
            self._fail(WHOLE, Fault(cause=cause))
        elif self.piece is None and not self.state.careful:
            self.state.careful = True
        else:
            self._fail(self.piece, Fault(cause=cause))
            self.had_chance = False

    def _overdue(self, worker: Worker, now: float) -> bool:
        """Tell whether the worker has made no progress for jobs.max_minutes.

        Until it counts fits, any use of the processor is progress, since imports and compiling may
        need more than a short limit. A training job gets only so long for those.
        """
        if now - self.moved_at <= 60 * self.minutes:
            return False
        if self.counting or (self.job.pieces and now - self.sent_at > 60 * STARTUP_MINUTES):
            return True
        before, self.cpu_seconds, self.moved_at = self.cpu_seconds, worker.cpu_seconds(), now
        return self.cpu_seconds == before

    def _hung(self) -> None:
        """Fail a piece that takes too long. A batch's fits first get the same time one by one."""
        limit = f"jobs.max_minutes ({self.minutes:g})"
        if self.deadline is not None:
            limit += " or the partition's limit"
        if not self.counting:
            where = " before its first fit" if self.job.pieces else ""
            self._fail(WHOLE, Fault(cause=f"its process stalled{where}, for as long as {limit}"))
        elif self.state.careful or not self.job.pieces[0][0].cost.batched:
            cause = f"one trial or fit hangs, or needs more time than {limit} allows"
            self._fail(self.piece, Fault(cause=cause, mistake=True))
        self.state.careful = True

    def _pause(self) -> None:
        if self.had_chance:
            self._hung()
        left = len(self.state.faults) < len(self.job.pieces)
        self.state.paused, self.over = left and not self.over, True

    def _orphaned(self, name: str, now: float) -> bool:
        """Tell whether the run has gone, by changes in its file, since hosts' clocks may differ."""
        if now - self.heard_at < states.BEAT_SECONDS:
            return False
        run = states.read_run(self.folder)
        if run and run.alive_at != self.heard:
            self.heard, self.heard_at = run.alive_at, now
        return bool(run and run.name != name) or now - self.heard_at > ORPHAN_SECONDS
