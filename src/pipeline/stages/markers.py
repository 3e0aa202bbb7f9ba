"""Which jobs are done. A marker holds a stamp of its job's files, which spares reading them."""

import os
import zlib
from pathlib import Path

from pipeline.experiment.identity import code_digest
from pipeline.record.files import digest, write_whole
from pipeline.record.store import Record
from pipeline.stages.jobs import Job, work_jobs


def all_jobs(record: Record) -> list[Job]:
    """The work, then the report, then tracking."""
    jobs = work_jobs(record)
    key = digest([record.plan.without_costs(), code_digest(views=True)])
    report = Job("report", key[:12], needs=[job.marker for job in jobs])
    name = digest([key, os.environ.get("MLFLOW_TRACKING_URI", "")])[:12]
    return [*jobs, report, Job("track", name, needs=[report.marker])]


def mark_done(record: Record, job: Job) -> None:
    write_whole(record.folder / job.marker, _stamp(record, job))


def is_marked(record: Record, job: Job) -> bool:
    marker = record.folder / job.marker
    return marker.is_file() and marker.read_bytes() == _stamp(record, job)


def is_done(record: Record, job: Job) -> bool:
    """Also without a marker that fits, as in a folder that was copied or merged."""
    return is_marked(record, job) or (bool(job.dataset) and _has_results(record, job))


def _has_results(record: Record, job: Job) -> bool:
    if job.rule == "fetch":
        return record.has_table(record.plan.datasets[job.dataset])
    return all(
        (job.rule == "resample" or len(record.read_trials(arm, split)) == arm.n_trials)
        and (job.rule == "tune" or record.has_outcome(arm, split))
        for arm, split in job.pieces
    )


def _stamp(record: Record, job: Job) -> bytes:
    folder = record.folder
    if job.rule == "track":  # The dashboard writes to the store too, so only its presence counts.
        return str((folder / "mlflow.db").exists()).encode()
    if job.rule == "report":  # By content, which a copy keeps, and the results that it shows.
        views = (path for name in ("tables", "figures") for path in folder.glob(f"{name}/[!.]*"))
        contents = [*map(_content, [record.plan_path, folder / "report.html", *sorted(views)])]
        results = (_state(record.outcome_path(*piece)) for piece in record.pieces())
        return digest([contents, [state and state[:2] for state in results]]).encode()
    return digest([_state(path) for path in job.files(record)]).encode()


def _content(path: Path) -> tuple[str, int] | None:
    return (path.name, zlib.crc32(path.read_bytes())) if path.is_file() else None


def _state(path: Path) -> tuple[str, int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return path.name, status.st_size, status.st_mtime_ns
