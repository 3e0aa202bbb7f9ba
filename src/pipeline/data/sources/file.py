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
    path = request.folder / options.path.expanduser()
    table = read_table(options.model_copy(update={"path": path}))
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
        splits=request.splits,
        title=request.name,
        target=table.target,
        unit=options.unit,
        notes=table.notes,
    )
    return dataset, table


FILE: Source = Source(name="file", key="path", describe=_describe)
