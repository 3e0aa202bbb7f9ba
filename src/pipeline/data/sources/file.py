"""A dataset in a file, the user's own or a downloaded one. It is read when a run is planned."""

import contextlib
import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from pipeline.data.reader.options import ColumnKey, FileOptions
from pipeline.data.sources.source import Request, Source
from pipeline.data.splits import has_mixed_groups
from pipeline.data.table import Table
from pipeline.errors import InputError
from pipeline.record.files import digest
from pipeline.record.schema import Dataset
from pipeline.validation import Frozen, validated


def describe_file(
    request: Request, options: FileOptions, withheld: Sequence[str] = (), **metadata: Any
) -> tuple[Dataset, Table]:
    """Read a file and describe its dataset. `metadata` holds further fields of Dataset."""
    paths = {name: getattr(options, name) for name in ("path", "test_path")}
    paths = {name: request.folder / path.expanduser() for name, path in paths.items() if path}
    given = options.model_dump(mode="json", exclude_unset=True)
    files = {given[name]: path for name, path in paths.items()}
    splits, splits_file = request.splits, request.splits_file
    if splits_file:
        files[f"splits: {splits_file.name}"] = splits_file
    hashes = {name: _sha256(path, options.max_megabytes) for name, path in files.items()}
    code = [_sha256(path) for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
    reading = digest([hashes, given, withheld, splits.column, splits.time, code])[:16]
    table = _stored(request, reading)
    if table is None:
        from pipeline.data.reader.dataset import read_table

        table = read_table(options.model_copy(update=paths), splits, splits_file, withheld)
    values, columns = table.digest(), [column.to_json() for column in table.columns]
    # Splits of such groups have changed, and results on the earlier ones must not be paired.
    mixed = ["mixed groups"] if has_mixed_groups(table) else []
    dataset = Dataset(
        name=request.name,
        options=given,
        digest=values,
        key=digest([values, columns, table.target, *mixed])[:16],
        file_hashes=hashes,
        reading=reading,
        form=table.form,
        task=table.task,
        n_rows=len(table),
        n_features=len(table.columns),
        n_classes=len(table.classes),
        splits=splits,
        target=table.target,
        unit=options.unit,
        notes=table.notes,
        **metadata,
    )
    return dataset, table


def _sha256(path: Path, megabytes: float = 1) -> str:
    """Hash a file, or return "" for one that the reader will refuse."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        if path.stat().st_size / 1e6 <= megabytes:
            return hashlib.file_digest(file, "sha256").hexdigest()
    return ""


def _stored(request: Request, reading: str) -> Table | None:
    """Return the record's copy of the table, if its file, options and reader are unchanged."""
    record = request.record
    earlier = record and record.plan.datasets.get(request.name)
    if record and earlier and earlier.reading == reading:
        with contextlib.suppress(InputError):  # The copy is lost or damaged.
            table = Table.from_arrays(*record.read_table(earlier))
            return replace(table, notes=earlier.notes, form=earlier.form)
    return None


def _describe(request: Request) -> tuple[Dataset, Table]:
    options = validated(FileOptions, request.options, also=request.other_keys)
    return describe_file(
        request, options, kind=FILE.name, source=options.path.name, title=request.name
    )


FILE: Source = Source(name="file", key="path", reads_splits=True, describe=_describe)


class Choices(Frozen):
    """The options with which a user may overrule a publisher, or add to what it says."""

    target: ColumnKey | None = None
    task: Literal["regression", "classification"] | None = None
    unit: str = ""
    drop: Any = ()
    group: Any = None
    categorical: Any = ()
    missing: Any = ()
    not_missing: Any = ()
    date_format: Any = None
    max_rows: Any = None
    max_columns: Any = None
    max_cells: Any = None
    max_megabytes: Any = None


def describe_published(
    request: Request,
    path: Path,
    choices: Choices,
    settled: dict[str, Any],
    withheld: Sequence[str],
    **metadata: Any,
) -> tuple[Dataset, Table]:
    """Read a downloaded file with the publisher's `settled` options and the user's choices.

    The `withheld` columns are no inputs. The record names the file, and not its place in the cache.
    """
    chosen = choices.model_dump(include=set(Choices.model_fields), exclude_unset=True)
    if choices.target not in (None, settled["target"]):  # The publisher's task is its own target's.
        settled = settled | {"task": None}
    options = validated(FileOptions, {"path": path.name, "header": True} | settled | chosen)
    return describe_file(replace(request, folder=path.parent), options, withheld, **metadata)
