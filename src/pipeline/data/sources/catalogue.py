"""The UCI datasets that can be asked for by name, as catalogue.yaml describes them.

Planning needs no download. A job fetches the files, whose bytes are pinned, so nothing is guessed.
"""

import hashlib
import io
import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from numpy.typing import NDArray

from pipeline.data.sources.source import Address, Request, Source
from pipeline.data.table import Column, Table, Task
from pipeline.errors import InputError
from pipeline.record.schema import Dataset
from pipeline.validation import Frozen, validated

_CURRENT = "https://archive.ics.uci.edu/static/public/"
_LEGACY = "https://archive.ics.uci.edu/ml/machine-learning-databases/"


@dataclass(frozen=True)
class File:
    """One of the donor's files, with its addresses in the order in which to try them."""

    name: str
    sha256: str
    addresses: tuple[Address, ...]


@dataclass(frozen=True, kw_only=True)
class Layout:
    """The columns and the format of a dataset's files."""

    columns: tuple[str, ...]  # the file's leading columns, the target and dropped ones included
    target: str
    drop: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    header: bool = False
    delimiter: str | None = None  # None: runs of white space
    sheet: int | None = None  # position in a workbook, from 0; None: a text file


@dataclass(frozen=True, kw_only=True)
class CatalogueEntry:
    """One dataset. `n_features` counts columns before encoding, and `digest` pins its values."""

    name: str
    title: str
    task: Task
    n_rows: int
    n_features: int
    n_categories: int = 0
    n_indicators: int = 0  # the inputs that one-hot coding adds
    n_gapped: int = 0  # the numeric inputs that have missing values
    n_classes: int = 0
    target: str
    unit: str = ""
    description: str
    credit: str
    year: int | None = None
    doi: str = ""
    terms: str
    files: tuple[File, ...]
    layout: Layout
    digest: str

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the input columns."""
        others = {self.layout.target, *self.layout.drop}
        return tuple(name for name in self.layout.columns if name not in others)

    def fingerprint(self) -> str:
        """Return a digest of all that decides the parsed values, without prose or addresses."""
        parts = [self.task, [file.sha256 for file in self.files], asdict(self.layout), self.digest]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def _addresses(name: str, source: dict[str, str]) -> tuple[Address, ...]:
    member = source.get("folder_in_zip", "") + name
    addresses = []
    for prefix, key in ((_CURRENT, "current"), (_LEGACY, "legacy")):
        if path := source.get(key):
            zipped = path.endswith(".zip")
            addresses.append(
                Address(prefix + path, member) if zipped else Address(prefix + path + name)
            )
    return tuple(addresses)


def _entry(name: str, fields: dict[str, Any]) -> CatalogueEntry:
    source = fields.pop("source")
    fields["files"] = tuple(
        File(file, sha256, _addresses(file, source)) for file, sha256 in fields["files"].items()
    )
    layout: dict[str, Any] = {
        key: tuple(value) if isinstance(value, list) else value
        for key, value in fields.pop("layout").items()
    }
    return CatalogueEntry(name=name, layout=Layout(**layout), **fields)


def _load() -> dict[str, CatalogueEntry]:
    text = (files("pipeline.data.sources") / "catalogue.yaml").read_text(encoding="utf-8")
    entries = yaml.load(text, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    return {name: _entry(name, fields) for name, fields in entries.items()}


CATALOGUE: dict[str, CatalogueEntry] = _load()


Copy = tuple[NDArray[Any], NDArray[Any]]  # features (row, column); target (row,), as UCI writes it


def _boston() -> Copy:
    from mlxtend.data import boston_housing_data

    return boston_housing_data()


def _breast_cancer() -> Copy:
    from sklearn.datasets import load_breast_cancer

    x, y = load_breast_cancer(return_X_y=True)
    return x, np.array(["M", "B"])[y]


def _wine() -> Copy:
    from sklearn.datasets import load_wine

    x, y = load_wine(return_X_y=True)
    return x, np.array(["1", "2", "3"])[y]


BUNDLED: dict[str, Callable[[], Copy]] = {
    "boston": _boston,
    "breast-cancer-diagnostic": _breast_cancer,
    "wine": _wine,
}


def parse_files(entry: CatalogueEntry, contents: Sequence[bytes]) -> Table:
    """Join the rows of an entry's files, given in the entry's order."""
    layout = entry.layout
    rows = [row for content in contents for row in _rows(content, layout)]
    cells = dict(zip(layout.columns, zip(*rows, strict=True), strict=True))
    return assemble(entry, [cells[name] for name in entry.columns], cells[layout.target])


def assemble(
    entry: CatalogueEntry, features: Sequence[Sequence[Any]], target: Sequence[Any]
) -> Table:
    """Build a table from the cells (column, row) of the features and (row,) of the target."""
    x = np.empty((len(target), len(features)))
    columns = []
    for position, (name, cells) in enumerate(zip(entry.columns, features, strict=True)):
        if name in entry.layout.categories:
            levels, x[:, position] = _levels_and_codes(cells)
            columns.append(Column(name, "category", levels))
        else:
            x[:, position] = [np.nan if cell == "?" else float(cell) for cell in cells]
            columns.append(Column(name, "number"))
    if entry.task == "regression":
        return Table(x, np.array(target, dtype=np.float64), tuple(columns), entry.target)
    classes, y = _levels_and_codes(target)
    return Table(x, y, tuple(columns), entry.target, classes)


def _rows(content: bytes, layout: Layout) -> list[list[Any]]:
    rows: list[list[Any]]
    if layout.sheet is None:
        rows = [line.split(layout.delimiter) for line in content.decode("ascii").splitlines()]
    else:
        from python_calamine import load_workbook

        rows = load_workbook(io.BytesIO(content)).get_sheet_by_index(layout.sheet).to_python()
    filled = [row[: len(layout.columns)] for row in rows if any(cell != "" for cell in row)]
    return filled[1:] if layout.header else filled


def _levels_and_codes(cells: Sequence[str]) -> tuple[tuple[str, ...], np.ndarray]:
    levels, codes = np.unique([cell.removesuffix(".0") for cell in cells], return_inverse=True)
    return tuple(levels.tolist()), codes.astype(np.int64)


def load_catalogue(name: str, cache: Path, *, download: bool = True) -> Table:
    """Load a dataset from the first place that has it: cache, mirror, package, then UCI."""
    from pipeline.data.download import Shelf

    entry, shelf = CATALOGUE[name], Shelf(cache, name, download=download)

    def from_files(addresses: Callable[[File], Sequence[Address]]) -> Table | None:
        contents = []
        for file in entry.files:
            if (path := shelf.get(file.name, addresses(file), file.sha256)) is None:
                return None
            contents.append(path.read_bytes())
        return parse_files(entry, contents)

    table = (
        from_files(lambda file: shelf.mirrored(file.name))
        or _from_package(entry, shelf.failures)
        or from_files(lambda file: file.addresses)
    )
    if table is None:
        raise shelf.refusal(file.name for file in entry.files)
    return table


def _from_package(entry: CatalogueEntry, failures: list[str]) -> Table | None:
    """Load the copy that an installed package ships, if it has the same values as UCI's."""
    if entry.name not in BUNDLED:
        return None
    try:
        x, y = BUNDLED[entry.name]()
        table = assemble(entry, x.T.tolist(), y.tolist())
    except (ImportError, OSError, ValueError) as error:
        failures.append(f"the copy in an installed package: {error}")
        return None
    if table.digest() != entry.digest:
        failures.append("the copy in an installed package: its values differ from UCI's")
        return None
    return table


def _describe(request: Request) -> tuple[Dataset, None]:
    validated(Frozen, request.options, also=request.other_keys)
    entry = CATALOGUE[request.source_name]
    fields = {key: value for key, value in vars(entry).items() if key in Dataset.model_fields}
    fields |= {"name": request.name, "source": entry.name, "key": entry.fingerprint()[:16]}
    return Dataset(kind=UCI.name, splits=request.splits, **fields), None


def _fetch(dataset: Dataset, *, download: bool = True) -> Table:
    from pipeline.data.download import cache_folder

    return load_catalogue(dataset.source, cache_folder(), download=download)


def _at_hand(dataset: Dataset) -> Table | None:
    try:
        return _fetch(dataset, download=False)
    except InputError:
        return None


UCI: Source = Source(
    name="catalogue", names=CATALOGUE, describe=_describe, fetch=_fetch, at_hand=_at_hand
)
