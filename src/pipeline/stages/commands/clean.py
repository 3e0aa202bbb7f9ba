"""`nclbench clean`: remove what we wrote in a results folder and its plan no longer names."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pipeline.experiment.splits import ALL_ROWS
from pipeline.record.files import content_digest, digest, file_to_text
from pipeline.record.store import KINDS, Record
from pipeline.stages import jobs

_KEY = "[0-9a-f]{16}"
_ARM = f"[^/]+/[^/]+/{_KEY}"
# The paths that we write and that can fall out of use. Any other file is the user's.
_WRITTEN = re.compile(
    rf"""record/data/[^/]+\.{_KEY}\.npz
    |record/(replaced/)?trials/{_ARM}/(-?\d+\.jsonl|-?\d+/\d+\.npz|{_KEY}\.key)
    |record/(replaced/)?fits/{_ARM}/(\d+\.npz|{_KEY}\.key)
    |\.work/partial/{_ARM}/\d+\.npz
    |\.work/models/{_ARM}\.npz
    |\.work/(done|logs|states)/({"|".join(jobs.KINDS)})/[^/]*[0-9a-f]{{12}}(\.log|\.json)?
    |.*/\.[0-9a-f]{{32}}\.part""",
    re.VERBOSE,
)


def unused_files(record: Record) -> list[Path]:
    """List the files to remove. No link is followed, and none is listed."""
    found = _files(record.root) + _files(record.folder / ".work")
    names = {path: path.relative_to(record.folder).as_posix() for path in found}
    written = [path for path in found if _WRITTEN.fullmatch(names[path])]
    if not record.root.is_symlink() and not (record.root / "code").is_symlink():
        written += (path for folder in record.root.glob("code/*/") for path in _copies(folder))
    used = set(_used(record))
    named = {record.folder_of(kind, arm) for arm in record.plan.arms for kind in KINDS}
    aliases = {path for path in written if path.suffix == ".key" and path.parent in named}
    return sorted(path for path in set(written) - aliases if not {path, path.parent} & used)


def remove(record: Record, files: list[Path]) -> None:
    for path in files:
        path.unlink(missing_ok=True)
    for folder in sorted({parent for path in files for parent in path.parents}, reverse=True):
        if record.folder in folder.parents:
            with suppress(OSError):  # It still holds something.
                folder.rmdir()


def _files(root: Path) -> list[Path]:
    walked = () if root.is_symlink() else os.walk(root)
    paths = (Path(folder, name) for folder, _, names in walked for name in names)
    return [path for path in paths if not path.is_symlink()]


def _copies(folder: Path) -> list[Path]:
    """List the copies of a user's code in this folder, if its name is their digest."""
    files = _files(folder)
    sources = {path: path.read_bytes() for path in files if path.parent.name != "__pycache__"}
    if own := [path for path in sources if content_digest(sources[path]).startswith(folder.name)]:
        return own
    with suppress(SyntaxError, ValueError):  # Up to format 2, a folder held all of a method's.
        names = {path.relative_to(folder).as_posix(): content for path, content in sources.items()}
        if digest({name: file_to_text(name, names[name]) for name in names})[:16] == folder.name:
            return files
    return []


def _used(record: Record) -> Iterator[Path]:
    """Yield the files that the plan names, and the folders of its trials' predictions."""
    plan = record.plan
    yield from map(record.table_path, plan.datasets.values())
    for method in plan.methods.values():
        yield from (record.code_path(name, sha) for name, sha in method.copied.items())
    for arm in plan.arms:
        yield record.model_path(arm)
        for split in (ALL_ROWS, *range(arm.n_splits)):
            yield record.trials_path(arm, split)
            yield record.held_out_path(arm, split, 0).parent
            yield record.outcome_path(arm, split)
            yield record.partial_path(arm, split)
    for job in jobs.all_jobs(record):
        yield from (record.folder / name for name in (job.marker, job.log, job.state))
