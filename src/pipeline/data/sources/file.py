"""A user's own file. It is read when the experiment is planned, and copied into the record."""

from pipeline.data.options import FileOptions
from pipeline.data.sources.source import Request, Source
from pipeline.data.table import Table
from pipeline.record.files import digest
from pipeline.record.schema import Dataset
from pipeline.validation import validated


def _describe(request: Request) -> tuple[Dataset, Table]:
    from pipeline.data.reading import read_table

    options = validated(FileOptions, request.options, also=request.other_keys)
    paths = {name: getattr(options, name) for name in ("path", "test_path")}
    paths = {name: request.folder / path.expanduser() for name, path in paths.items() if path}
    table = read_table(options.model_copy(update=paths), request.splits)
    values, columns = table.digest(), [column.to_json() for column in table.columns]
    dataset = Dataset(
        name=request.name,
        kind=FILE.name,
        source=options.path.name,
        options=options.model_dump(mode="json", exclude_unset=True),
        digest=values,
        key=digest([values, columns, table.target])[:16],
        task=table.task,
        n_rows=len(table),
        n_features=len(table.columns),
        n_classes=len(table.classes),
        n_test_rows=0 if table.tested is None else int(table.tested.sum()),
        splits=request.splits,
        title=request.name,
        target=table.target,
        unit=options.unit,
        notes=table.notes,
    )
    return dataset, table


FILE: Source = Source(name="file", key="path", reads_splits=True, describe=_describe)
