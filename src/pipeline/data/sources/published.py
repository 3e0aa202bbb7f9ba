"""What PMLB and OpenML share: a downloaded file, read as its publisher describes it."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from pipeline.data.options import ColumnKey, FileOptions
from pipeline.data.sources.file import describe_file
from pipeline.data.sources.source import Request
from pipeline.data.table import Table
from pipeline.record.schema import Dataset
from pipeline.validation import Frozen, validated


class Choices(Frozen):
    """The options of a file that may overrule the publisher, or add to what it says."""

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
    max_megabytes: Any = None


def describe_published(
    request: Request, path: Path, choices: Choices, settled: dict[str, Any], **facts: Any
) -> tuple[Dataset, Table]:
    """`settled` holds the publisher's options. The record names the file, and not the cache."""
    chosen = choices.model_dump(include=set(Choices.model_fields), exclude_unset=True)
    options = validated(FileOptions, {"path": path.name, "header": True} | settled | chosen)
    dropped = dict.fromkeys([*settled.get("drop", ()), *options.drop])
    kept = (options.target, options.group)
    options = options.model_copy(update={"drop": tuple(key for key in dropped if key not in kept)})
    return describe_file(replace(request, folder=path.parent), options, **facts)
