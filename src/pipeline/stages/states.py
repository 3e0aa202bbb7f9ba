"""How far each job has got, and whether a run is alive, as small files that any host can read."""

import os
import socket
import time
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil
from pydantic import BaseModel

from pipeline.errors import StopError
from pipeline.record.files import write_whole
from pipeline.stages.jobs import Job

BEAT_SECONDS = 5  # between the writes of a run or a job that is alive
SILENT_SECONDS = 90  # after which it is taken for dead. A network file system may lag by a minute.
PAUSED = b"paused"  # The marker of a job that stopped in time and must be continued.
WHOLE = -1  # in place of a piece
_RUN = ".work/run.json"


class Fault(BaseModel):
    cause: str
    mistake: bool = False  # whether the user can put it right
    machine: bool = False  # whether more memory or another node may do so too


ORPHANED = Fault(cause="the run that started it has ended")


class JobState(BaseModel):
    done: int = 0  # fits
    # The work that has been timed: whose it is, its seconds on one core, and those expected of it.
    method: str = ""
    dataset: str = ""
    spent: float = 0.0
    expected: float = 0.0
    threads: int = 1
    alive_at: float = 0.0  # the time of its last beat, or 0 once it has ended
    paused: bool = False
    careful: bool = False
    faults: dict[int, Fault] = {}  # by the position of the piece, or WHOLE

    @property
    def running(self) -> bool:
        return time.time() - self.alive_at < SILENT_SECONDS

    def afresh(self) -> "JobState":
        """Return the state for a new attempt, which tries again what has failed."""
        kept = {"done", "method", "dataset", "spent", "expected"}
        return JobState(**self.model_dump(include=kept))


class RunState(BaseModel):
    name: str  # empty once it has ended
    host: str
    pid: int
    alive_at: float
    reasons: dict[str, str] = {}  # why each job waits on a cluster, by its marker

    @property
    def running(self) -> bool:
        gone = self.host == socket.gethostname() and not psutil.pid_exists(self.pid)
        return bool(self.name) and not gone and time.time() - self.alive_at < SILENT_SECONDS


def read_state(folder: Path, job: Job) -> JobState:
    return _read_state(folder / job.state)


def other_states(folder: Path, jobs: Iterable[Job]) -> list[JobState]:
    """Read the states of all jobs but these, which are those of earlier runs."""
    paths = set(folder.glob(".work/states/*/*.json")) - {folder / job.state for job in jobs}
    return [_read_state(path) for path in sorted(paths)]


def retire_state(folder: Path, job: Job) -> None:
    """Put aside an earlier run's state of a job, of which only the timing still counts."""
    with suppress(OSError):
        (earlier := folder / ".work/states/earlier").mkdir(exist_ok=True)
        (folder / job.state).replace(earlier / f"{uuid.uuid4().hex}.json")


def _read_state(path: Path) -> JobState:
    with suppress(OSError, ValueError):
        return JobState.model_validate_json(path.read_bytes())
    return JobState()


def write_state(folder: Path, job: Job, state: JobState) -> None:
    _write(folder / job.state, state)


def read_marker(folder: Path, job: Job) -> bytes | None:
    with suppress(OSError):  # On NFS, a file that another host replaces may be stale.
        return (folder / job.marker).read_bytes()
    return None


def read_run(folder: Path) -> RunState | None:
    with suppress(OSError, ValueError):
        return RunState.model_validate_json((folder / _RUN).read_bytes())
    return None


def beat(folder: Path, name: str, reasons: dict[str, str]) -> None:
    host, pid, now = socket.gethostname(), os.getpid(), time.time()
    _write(folder / _RUN, RunState(name=name, host=host, pid=pid, alive_at=now, reasons=reasons))


def _write(path: Path, state: BaseModel) -> None:
    """Write a state. No result depends on it, so this neither waits for the disk nor fails."""
    with suppress(StopError):
        write_whole(path, state.model_dump_json().encode(), durable=False)
