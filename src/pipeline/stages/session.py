"""One run's hold on its results folder."""

import os
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

import filelock

from pipeline.errors import MISTAKE, InputError
from pipeline.experiment.identity import code_digest
from pipeline.experiment.keys import adopted_folders
from pipeline.experiment.planning import Experiment, find_experiment, load_experiment
from pipeline.record.files import slug, write_whole
from pipeline.record.store import Record
from pipeline.stages.jobs import Job
from pipeline.stages.markers import all_jobs, is_done
from pipeline.stages.older import older_files, set_aside
from pipeline.stages.work import CODE_AT_START, has_table

LOG_LINES = 12
_NOT_CONTENT = {".snakemake", ".DS_Store"}


@dataclass(frozen=True)
class Failure:
    message: str
    mistake: bool  # the user can put it right


class Session:
    """Locks the folder until this process ends, however it ends. `begin` writes the plan."""

    def __init__(self, experiment: Experiment, folder: Path, *, retrain: bool = False) -> None:
        self.experiment, self.folder = experiment, folder
        _refuse_other_content(folder, experiment.plan.name)
        self._lock = filelock.FileLock(folder / ".work" / "lock", timeout=0)
        try:
            (folder / ".work").mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except filelock.Timeout:
            raise InputError(f"{folder} is in use by another run. Wait for it to end") from None
        except OSError as error:
            raise InputError(f"cannot write to {folder}: {error.strerror}") from None
        self.record, self.code = Record(folder), code_digest()
        self.record.adopted = adopted_folders(self.record, experiment.plan)
        self.record.plan = experiment.plan
        self.jobs, self.older = all_jobs(self.record), older_files(self.record)
        self.replaced = set(self.older if retrain else ())
        self.started = False
        for job in self.jobs:
            if not is_done(self.record, job) or self.replaced.intersection(job.files(self.record)):
                (folder / job.marker).unlink(missing_ok=True)
            elif not all((folder / marker).exists() for marker in job.needs if not job.dataset):
                (folder / job.marker).unlink()  # The views follow any change to the record.

    def begin(self) -> None:
        plan, record = self.experiment.plan, self.record
        record.write_plan(plan)
        write_whole(self.folder / CODE_AT_START, self.code.encode())
        for path in self.replaced:
            set_aside(record, path)
        for name, table in self.experiment.tables.items():
            if not has_table(record, plan.datasets[name]):
                record.write_table(plan.datasets[name], *table.to_arrays())
        for method in plan.methods.values():
            record.code_folder(method)
        for job in self.waiting():
            (self.folder / job.log).unlink(missing_ok=True)
        self.started = True

    def waiting(self) -> list[Job]:
        return [job for job in self.jobs if not (self.folder / job.marker).exists()]

    def failures(self) -> list[Failure]:
        """Of the jobs that started and did not finish. Equal messages are given once."""
        failures = {}
        for job in self.waiting() if self.started else []:
            log = self.folder / job.log
            if log.exists():
                text = log.read_text(encoding="utf-8", errors="replace").strip()
                _, mistake, message = f"\n{text}".rpartition(f"\n{MISTAKE}")
                if not mistake:
                    message = "\n".join([f"see {log}", *text.splitlines()[-LOG_LINES:]])
                failures[f"{job.title} failed: {message}"] = bool(mistake)
        return [Failure(*failure) for failure in failures.items()]


# How `nclbench run` hands its session to the Snakefile, which it runs in the same process.
LAUNCHED: ContextVar[Session | None] = ContextVar("launched", default=None)


def open_session(experiment: str, out: Path | None, *, retrain: bool = False) -> Session:
    """For an experiment file or a shipped name."""
    _anchor_paths()
    loaded = load_for(find_experiment(experiment), out)
    return Session(loaded, _folder(loaded.plan.name, out), retrain=retrain)


def load_for(path: Path, out: Path | None) -> Experiment:
    """As it would run in this results folder, which keeps the `defaults` that it began with."""

    def earlier(name: str) -> Record | None:
        record = Record(_folder(name, out))
        return record if record.has_plan() else None

    return load_experiment(path, earlier)


def _folder(name: str, out: Path | None) -> Path:
    return out.expanduser().absolute() if out else default_folder(name)


def default_folder(name: str) -> Path:
    plain = Path(name).name == name and not name.startswith(".") and len(name) < 64
    return Path("results", name if plain else slug(name)).absolute()


def _anchor_paths() -> None:
    """Jobs run in the results folder, where a relative path would mean something else."""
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
    ours = record.plan_path.is_file() or (folder / ".work").is_dir()
    if not ours and {path.name for path in folder.glob("*")} - _NOT_CONTENT:
        raise InputError(f"{folder} holds other files. Choose a new or empty folder with --out")
