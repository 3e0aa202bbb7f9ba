"""An experiment file's dataset entry, as the plan describes it."""

from pathlib import Path
from typing import Annotated

from pydantic import Field, StrictInt

from pipeline.data.catalogue import CATALOGUE
from pipeline.data.options import FileOptions
from pipeline.data.synthetic import SYNTHETIC
from pipeline.data.table import Table
from pipeline.errors import InputError
from pipeline.experiment.config import DatasetEntry, unknown, validated
from pipeline.record.files import digest
from pipeline.record.schema import Dataset, Frozen, Splits

_Rows = Annotated[StrictInt, Field(ge=2, le=2_000_000)]


class _Sizes(Frozen):
    n_train: _Rows | None = None
    n_test: _Rows | None = None
    noise: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None


def resolve_dataset(
    name: str, entry: DatasetEntry, splits: Splits, folder: Path
) -> tuple[Dataset, Table | None]:
    """The table comes too where it is the user's own file."""
    options, splits = entry.model_extra or {}, splits.overridden(entry.splits)
    source, shared = entry.base or name, DatasetEntry.model_fields
    if "path" in options or (source not in {*CATALOGUE, *SYNTHETIC} and "target" in options):
        if entry.base:
            raise InputError("give `base` or `path`, not both")
        return _file(name, validated(FileOptions, options, also=shared), splits, folder)
    if source in SYNTHETIC:
        return _synthetic(name, source, validated(_Sizes, options, also=shared), splits), None
    if source not in CATALOGUE:
        mistake = unknown("dataset", source, [*CATALOGUE, *SYNTHETIC])
        raise InputError(f"{mistake} A file of your own needs `path` and `target`")
    validated(Frozen, options, also=shared)
    listed = CATALOGUE[source]
    facts = ("digest", "task", "n_rows", "n_features", "n_classes", "title", "target", "unit")
    prose = ("description", "credit", "year", "doi", "terms")
    described = {key: getattr(listed, key) for key in (*facts, *prose)}
    key = listed.fingerprint()[:16]
    dataset = Dataset(
        name=name, kind="catalogue", source=source, key=key, splits=splits, **described
    )
    return dataset, None


def _synthetic(name: str, source: str, sizes: _Sizes, splits: Splits) -> Dataset:
    task = SYNTHETIC[source]
    options = {key: getattr(task, key) if value is None else value for key, value in sizes}
    fingerprint = digest([source, options])
    return Dataset(
        name=name,
        kind="synthetic",
        source=source,
        options=options,
        digest=fingerprint,
        key=fingerprint[:16],
        task="regression",
        n_rows=options["n_train"] + (0 if splits.folds else options["n_test"]),
        n_features=task.n_inputs,
        splits=splits,
        title=source.capitalize(),
        target="y",
        unit=task.unit,
        description=task.description,
        credit=task.credit,
    )


def _file(name: str, options: FileOptions, splits: Splits, folder: Path) -> tuple[Dataset, Table]:
    from pipeline.data.reading import read_table

    table = read_table(options.model_copy(update={"path": folder / options.path.expanduser()}))
    fingerprint = table.digest()
    columns = [column.to_json() for column in table.columns]
    dataset = Dataset(
        name=name,
        kind="file",
        source=options.path.name,
        options=options.model_dump(mode="json", exclude_unset=True),
        digest=fingerprint,
        key=digest([fingerprint, columns, table.target])[:16],
        task=table.task,
        n_rows=len(table),
        n_features=len(table.columns),
        n_classes=len(table.classes),
        splits=splits,
        title=name,
        target=table.target,
        unit=options.unit,
        notes=table.notes,
    )
    return dataset, table
