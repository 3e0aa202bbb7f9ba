"""Which jobs are done. A marker holds a stamp of its job's files, and is void once they change."""

import os
from pathlib import Path

from pipeline.experiment.identity import code_digest
from pipeline.record.files import digest, write_whole
from pipeline.record.store import Record
from pipeline.stages.jobs import Job, work_jobs


def all_jobs(record: Record) -> list[Job]:
    """The work, then the report, then tracking."""
    jobs = work_jobs(record)
    key = digest([record.plan.model_dump(mode="json"), code_digest(views=True)])
    report = Job("report", key[:12], needs=[job.marker for job in jobs])
    store = [str(record.folder), os.environ.get("MLFLOW_TRACKING_URI", "")]
    name = digest([key, store])[:12]
    return [*jobs, report, Job("track", name, needs=[report.marker])]


def mark_done(record: Record, job: Job) -> None:
    write_whole(record.folder / job.marker, _stamp(record, job))


def is_done(record: Record, job: Job) -> bool:
    marker = record.folder / job.marker
    return marker.is_file() and marker.read_bytes() == _stamp(record, job)


def _stamp(record: Record, job: Job) -> bytes:
    folder = record.folder
    if job.rule == "track":  # The dashboard writes to the store too, so only its presence counts.
        return str((folder / "mlflow.db").exists()).encode()
    if job.rule == "report":
        views = [
            path for name in ("tables", "figures") for path in sorted(folder.glob(f"{name}/[!.]*"))
        ]
        return digest([*map(_state, [record.plan_path, folder / "report.html", *views])]).encode()
    return digest([_state(path) for path in job.files(record)]).encode()


def _state(path: Path) -> tuple[str, int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return path.name, status.st_size, status.st_mtime_ns
