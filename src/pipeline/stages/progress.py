"""How far a run has got: a live bar or plain lines for `run`, and the text of `status`."""

import sys
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from pipeline.record.store import Record
from pipeline.stages import states
from pipeline.stages.forecast import Pace, duration, seconds_left
from pipeline.stages.jobs import Job, all_jobs
from pipeline.stages.states import JobState

POLL_SECONDS = 1
LINE_SECONDS = 60  # between plain lines while no job ends
MOST_SHOWN = 12


@dataclass(frozen=True)
class Progress:
    finished: dict[Job, JobState]
    waiting: dict[Job, JobState]
    earlier: Sequence[JobState] = ()  # of earlier runs' jobs

    @property
    def fits(self) -> tuple[int, int]:
        """The number of fits that are done, and of all fits."""
        whole = sum(job.fits for job in self.finished)
        begun = sum(min(state.done, job.fits) for job, state in self.waiting.items())
        return whole + begun, whole + sum(job.fits for job in self.waiting)

    def seconds_left(self, cores: int) -> float:
        """Estimate the time until the run ends. A job that has failed takes no more."""
        going = {
            job: one.done for job, one in self.waiting.items() if one.running or not one.faults
        }
        pace = Pace([*self.finished.values(), *self.waiting.values()], Pace(self.earlier))
        return seconds_left(going, pace, cores)

    def text(self, *, running: bool) -> str:
        done, total = self.fits
        text = f"{done:,} of {total:,} fits"
        cores = sum(state.threads for state in self.waiting.values() if running and state.running)
        if not (left := self.seconds_left(max(1, cores))):
            return text
        if cores:  # No one knows when a cluster will start the jobs that wait.
            return f"{text}, about {duration(left)} left"
        return f"{text}, and about {duration(left)} of work on one core left"

    def queued(self, reasons: Mapping[str, str]) -> dict[Job, str]:
        """Return why each job waits on a cluster. A job's own beat is newer than its reason."""
        idle = (job for job, state in self.waiting.items() if not state.running)
        return {job: reasons[job.marker] for job in idle if job.marker in reasons}


def waiting_text(queued: Mapping[Job, str]) -> str:
    counts = Counter(queued.values()).most_common()
    return "Waiting: " + ", ".join(f"{why} ({n} job{'s' if n > 1 else ''})" for why, n in counts)


def job_failures(job: Job, state: JobState) -> Iterator[tuple[str, bool]]:
    """Yield one message for each cause, and whether it is a mistake that the user can put right."""
    splits: dict[tuple[str, bool], list[int]] = defaultdict(list)
    for piece, fault in sorted(state.faults.items()):
        splits[fault.cause, fault.mistake] += [job.pieces[piece][1]] if piece >= 0 else []
    for (cause, mistake), numbers in splits.items():
        where = ", ".join(map(str, sorted(set(numbers))))
        if where:
            where = f" on splits {where}" if "," in where else f" on split {where}"
        message = f"{job.title} failed{where}: {cause}"
        yield message if mistake else f"{message}. See {job.log}", mistake


class Watcher(threading.Thread):
    """Shows the progress of the run in this process, and tells other hosts that it is alive."""

    def __init__(
        self, folder: Path, jobs: Sequence[Job], name: str, reasons: dict[str, str], *, live: bool
    ) -> None:
        super().__init__(daemon=True)
        self.folder, self.jobs, self.name, self.live = folder, jobs, name, live
        self.reasons = reasons  # The executor keeps them up to date.
        self.progress = Progress({}, {}, states.other_states(folder, jobs))
        self.ending = threading.Event()
        for job in jobs:
            side = self.progress.finished if self._marked(job) else self.progress.waiting
            side[job] = states.read_state(folder, job)
        states.beat(folder, name, {})

    def run(self) -> None:
        from rich import progress as bars
        from rich.console import Console
        from rich.table import Column

        words = bars.TextColumn("{task.description}", markup=False, table_column=Column())
        columns = bars.BarColumn(), bars.TaskProgressColumn(), words
        bar = bars.Progress(*columns, console=Console(stderr=True), transient=True)
        task, going, beaten, said = bar.add_task(""), True, 0.0, time.monotonic()
        reasons: dict[str, str] = {}
        shown: set[str] = set()  # A reason for waiting gets a line at once when it is new.
        with bar if self.live else nullcontext():
            while going:
                # A thousand jobs' files are not read every second.
                wait = min(POLL_SECONDS + len(self.progress.waiting) / 200, states.BEAT_SECONDS)
                going, now = not self.ending.wait(wait), time.monotonic()
                earlier, reasons = reasons, self.reasons.copy()
                if now - beaten > states.BEAT_SECONDS or reasons != earlier:
                    states.beat(self.folder, self.name, reasons)
                    beaten = now
                ended, waiting = self._update(), self.progress.waiting
                text = self.progress.text(running=True)
                if queued := self.progress.queued(reasons):
                    text += f". {waiting_text(queued)}"
                news = set(queued.values()) - shown
                shown |= news
                done, total = self.progress.fits
                bar.update(task, description=text, completed=done, total=total)
                count = len(self.jobs) - len(waiting) - len(ended)
                lines = [
                    f"[{number}/{len(self.jobs)}] {job.title}" + (f": {text}" if job.fits else "")
                    for number, job in enumerate(ended, count + 1)
                ]
                if not self.live and (lines or news or now - said > LINE_SECONDS):
                    print(*lines or [text], sep="\n", file=sys.stderr)
                    said = now

    def stop(self) -> None:
        self.ending.set()
        self.join()
        states.beat(self.folder, "", {})

    def _update(self) -> list[Job]:
        """Read the jobs' states again, and return the jobs that have just ended."""
        waiting, ended = self.progress.waiting, []
        for job in list(waiting):
            waiting[job] = states.read_state(self.folder, job)
            if self._marked(job):
                self.progress.finished[job] = waiting.pop(job)
                ended.append(job)
        return ended

    def _marked(self, job: Job) -> bool:
        return states.read_marker(self.folder, job) not in (None, states.PAUSED)


def status(folder: Path) -> Iterator[str]:
    """Yield the lines of `nclbench status`. It only reads, so it is safe during a run."""
    record, run = Record(folder), states.read_run(folder)
    jobs = all_jobs(record)
    progress = Progress({}, {}, states.other_states(folder, jobs))
    for job in jobs:
        side = progress.finished if job.is_done(record) else progress.waiting
        side[job] = states.read_state(folder, job)
    alive = bool(run and run.running)
    running = [job for job, state in progress.waiting.items() if alive and state.running]
    queued = progress.queued(run.reasons if run and alive else {})
    unqueued = {job: state for job, state in progress.waiting.items() if job not in queued}
    failed = [job for job, state in unqueued.items() if state.faults and job not in running]
    left = len(progress.waiting) - len(running) - len(failed)
    if not progress.waiting:
        yield f"{record.plan.name} is finished."
    else:
        where = f"is running on {run.host}" if run and alive else "is not running"
        yield f"{record.plan.name} {where}."
    yield f"Done: {progress.text(running=alive)}."
    counts = {"done": len(progress.finished), "running": len(running), "failed": len(failed)}
    yield f"Jobs: {', '.join(f'{count} {kind}' for kind, count in counts.items())}, {left} left."
    for job in running[:MOST_SHOWN]:
        fits = f", {progress.waiting[job].done:,} of {job.fits:,} fits" if job.fits else ""
        yield f"Running: {job.title}{fits}"
    if queued:
        yield waiting_text(queued)
    for job, state in unqueued.items():
        yield from (f"Failed: {message}" for message, _ in job_failures(job, state))
