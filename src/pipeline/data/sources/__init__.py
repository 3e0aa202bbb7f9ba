"""Where datasets come from. To add a place, write a Source and list it here."""

from pipeline.data.sources.catalogue import UCI
from pipeline.data.sources.file import FILE
from pipeline.data.sources.openml import OPENML, OPENML_TASK
from pipeline.data.sources.pmlb import PMLB
from pipeline.data.sources.source import Request
from pipeline.data.sources.synthetic import GENERATED
from pipeline.data.table import Table
from pipeline.errors import InputError, unknown
from pipeline.record.schema import Dataset

SOURCES = {source.name: source for source in (FILE, GENERATED, UCI, PMLB, OPENML, OPENML_TASK)}


def describe_dataset(request: Request) -> tuple[Dataset, Table | None]:
    """Find a dataset's source and describe it. Also return its table, if that was read."""
    sources = [source for source in SOURCES.values() if source.key in request.options]
    if sources[1:]:
        raise InputError(f"give `{sources[0].key}` or `{sources[1].key}`, not both")
    if sources and request.base:
        raise InputError(f"give `base` or `{sources[0].key}`, not both")
    sources += [source for source in SOURCES.values() if request.source_name in source.names]
    if not sources and "target" not in request.options:
        names = [name for source in SOURCES.values() for name in source.names]
        advice = "A file of your own needs `path` and `target`"
        raise unknown("dataset", request.source_name, names, advice)
    source, splits = sources[0] if sources else FILE, request.splits
    if not source.reads_splits and {splits.column, splits.time, request.splits_file} != {None}:
        raise InputError("splits.column, splits.file and splits.time are for a file of your own")
    return source.describe(request)
