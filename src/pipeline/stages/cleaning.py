"""`nclbench clean`: what a results folder holds that its plan no longer names."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pipeline.experiment.splitting import ALL_ROWS
from pipeline.record.store import Record
from pipeline.stages.markers import all_jobs

_SEARCHED = (
    *(f"record/{name}" for name in ("data", "code", "trials", "fits", "replaced")),
    *(f".work/{name}" for name in ("done", "logs", "states", "partial")),
)


def unused_files(record: Record) -> list[Path]:
    """Links are never followed, and nothing outside the record and the bookkeeping is listed."""
    used = set(_used(record))
    found = (path for name in _SEARCHED for path in sorted((record.folder / name).rglob("*")))
    return [path for path in found if path.is_file() and path not in used]


def remove(record: Record, files: list[Path]) -> None:
    for path in files:
        path.unlink(missing_ok=True)
    for folder in sorted({parent for path in files for parent in path.parents}, reverse=True):
        if record.folder in folder.parents:
            with suppress(OSError):  # It still holds something.
                folder.rmdir()


def _used(record: Record) -> Iterator[Path]:
    plan = record.plan
    yield from map(record.table_path, plan.datasets.values())
    for method in plan.methods.values():
        yield from record.code_files(method)
    for arm in plan.arms:
        for split in (ALL_ROWS, *range(arm.n_splits)):
            yield record.trials_path(arm, split)
            yield record.outcome_path(arm, split)
            yield record.partial_path(arm, split)
    for job in all_jobs(record):
        yield from (record.folder / name for name in (job.marker, job.log, job.state))
