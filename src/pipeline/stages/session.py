"""A run's hold on its results folder: the lock, the plan and the jobs that are left."""

import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import filelock

from pipeline.errors import InputError
from pipeline.experiment.plan import Experiment, find_experiment, load_experiment
from pipeline.experiment.provenance import CODE_AT_START, code_digest
from pipeline.record.files import slug, write_whole
from pipeline.record.store import Record
from pipeline.stages.jobs import Job, all_jobs
from pipeline.stages.progress import job_failures
from pipeline.stages.states import JobState, read_state, retire_state, write_state
from pipeline.stages.survey import Survey
from pipeline.tracking.store import follow_move

LEAST_FREE_BYTES = 1 << 20
_NOT_CONTENT = {".snakemake", ".DS_Store"}


class Session:
    """One run. It locks its folder until this process ends, however it ends."""

    def __init__(self, experiment: Experiment, folder: Path, *, retrain: bool = False) -> None:
        self.experiment, self.folder = experiment, folder
        _refuse_other_content(folder, experiment.plan.name)
        self._lock = lock_folder(folder)
        self.survey, self.code = Survey(experiment, folder, retrain=retrain), code_digest()
        self.record = record = self.survey.record
        self.jobs, self.started = all_jobs(record), False
        self.ended: dict[Job, JobState] = {}  # in this process, which a full disk cannot lose
        record.write_home(experiment.home)
        self.left = self.survey.left(self.jobs)
        for job in self.jobs:
            if job in self.left:
                (folder / job.marker).unlink(missing_ok=True)
            elif not job.is_marked(record):
                job.mark_done(record)
        if not self.left:  # No run will begin, and `verify` needs the copies all the same.
            self._write_code()
        if (folder / "mlflow.db").exists():
            with suppress(sqlite3.Error):  # Tracking says what is wrong with a damaged store.
                follow_move(folder / "mlflow.db")

    def begin(self) -> None:
        """Write the plan and what its jobs read. Until now the record is untouched."""
        plan, record = self.experiment.plan, self.record
        for alias in self.survey.aliases:  # First, since only the earlier plan says where they go.
            record.write_alias(alias)
        self._write_code()
        record.write_plan(plan)
        record.write_excerpts()
        write_whole(self.folder / CODE_AT_START, self.code.encode())
        # Results go before their trials, which may be all that shows them to be stale.
        for path in sorted(self.survey.replaced):
            record.set_aside(path)
        for name, table in self.experiment.tables.items():
            if not record.has_table(plan.datasets[name]):
                record.write_table(plan.datasets[name], *table.to_arrays())
        for job in self.waiting():
            (self.folder / job.log).unlink(missing_ok=True)
        for job in self.jobs:
            retire_state(self.folder, job)
            if done := self.left.get(job):
                write_state(self.folder, job, JobState(done=done))
        self.started = True

    def _write_code(self) -> None:
        for name, content in self.experiment.copies.items():
            self.record.write_code(name, content)

    def notices(self) -> Iterator[str]:
        return self.survey.notices(arm for job in self.waiting() for arm, _ in job.pieces)

    def waiting(self) -> list[Job]:
        return [job for job in self.jobs if not (self.folder / job.marker).exists()]

    def failures(self) -> dict[str, bool]:
        """Map each message of an unfinished job to whether the user can put it right."""
        failures: dict[str, bool] = {}
        for job in self.waiting() if self.started else []:
            failures.update(job_failures(job, self.ended.get(job) or read_state(self.folder, job)))
        if self.started and shutil.disk_usage(self.folder).free < LEAST_FREE_BYTES:
            failures[f"the disk that holds {self.folder} is full. Finished work is kept"] = True
        return failures


def lock_folder(folder: Path) -> filelock.BaseFileLock:
    """Lock a results folder while the lock is kept. The system frees it if the process dies."""
    lock = filelock.FileLock(folder / ".work" / "lock", timeout=0)
    try:
        (folder / ".work").mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise InputError(f"{folder} is in use by another run. Wait for it to end") from None
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from None
    return lock


def open_session(experiment: str, out: Path | None, *, retrain: bool = False) -> Session:
    """Open the session of an experiment file or a shipped name."""
    _anchor_paths()
    loaded = load_for(find_experiment(experiment), out)
    return Session(loaded, results_folder(loaded.plan.name, out), retrain=retrain)


def load_for(path: Path, out: Path | None) -> Experiment:
    """Plan an experiment as it would run in this results folder, which keeps its `defaults`."""
    return load_experiment(path, lambda name: Record(results_folder(name, out)))


def results_folder(name: str, out: Path | None) -> Path:
    if out:
        return out.expanduser().absolute()
    plain = Path(name).name == name and not name.startswith(".") and len(name) < 64
    return Path("results", name if plain else slug(name)).absolute()


def _anchor_paths() -> None:
    """Make the paths in our environment variables absolute, since jobs run elsewhere."""
    for name, prefix in (
        ("NCLBENCH_MIRROR", ""),
        ("NCLBENCH_CACHE", ""),
        ("NUMBA_CACHE_DIR", ""),
        ("MLFLOW_TRACKING_URI", "sqlite:///"),
    ):
        value = os.environ.get(name, "").strip()
        path = value.removeprefix(prefix)
        if path and value.startswith(prefix) and "://" not in path:
            os.environ[name] = prefix + str(Path(path).expanduser().absolute())


def _refuse_other_content(folder: Path, name: str) -> None:
    if folder.is_file():
        raise InputError(f"{folder} is a file. Choose another folder with --out")
    record = Record(folder)
    if record.has_plan() and record.plan.name != name:
        raise InputError(
            f"{folder} holds the experiment {record.plan.name!r}, and this one is {name!r}. "
            "Choose another folder with --out"
        )
    is_results = record.has_plan() or record.result_folders() or (folder / ".work").is_dir()
    if not is_results and {path.name for path in folder.glob("*")} - _NOT_CONTENT:
        raise InputError(f"{folder} holds other files. Choose a new or empty folder with --out")
