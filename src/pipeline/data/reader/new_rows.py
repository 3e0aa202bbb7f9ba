"""New rows, from a file or a DataFrame, read as the rows of their dataset were."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from pipeline.data.reader.cells import (
    MISSING,
    AdviceError,
    Readings,
    as_labels,
    as_text,
    checked,
    first_cell,
    is_missing,
    name_key,
    parse_numbers,
    read_both_ways,
    settle_mark,
    spelt,
    tidy,
    unclear_mark,
)
from pipeline.data.reader.dates import parse_days
from pipeline.data.reader.formats import open_file
from pipeline.data.reader.grid import Grid, unique_names, with_zeros
from pipeline.data.reader.options import FileOptions
from pipeline.data.table import Column, Floats, Table
from pipeline.errors import InputError, at
from pipeline.record.schema import Dataset, Form
from pipeline.record.store import Record

Rows = tuple[Floats, list[str]]  # as `Table.x`, and warnings

_LIMITS = ("max_rows", "max_columns", "max_megabytes")
_SAME_SUFFIX = ("format", "encoding", "delimiter", "comments")
_LIKELY_MARK = {",": ".", ";": ","}  # by delimiter


@dataclass(frozen=True)
class Columns:
    """What the reading of a dataset settled, which is all that the reading of new rows needs.

    `options` are those of the dataset's file that also apply to a new one.
    """

    inputs: tuple[Column, ...]
    classes: tuple[str, ...] = ()
    form: Form = field(default_factory=Form)
    options: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, table: Table, given: Mapping[str, Any] = {}, form: Form | None = None) -> Self:
        """Take the columns of a table that was read with the `given` options."""
        options = {name: given[name] for name in (*_LIMITS, *_SAME_SUFFIX) if name in given}
        options["suffix"] = Path(given.get("path", "")).suffix
        return cls(table.columns, table.classes, form or table.form, options)

    @classmethod
    def stored(cls, record: Record, dataset: Dataset) -> Self:
        """Read the columns of any dataset in a results folder."""
        if dataset.generated:
            return cls(tuple(Column(f"x{at + 1}", "number") for at in range(dataset.n_features)))
        return cls.of(Table.from_arrays(*record.read_table(dataset)), dataset.options, dataset.form)

    def to_json(self) -> dict[str, Any]:
        """Return JSON data, which holds names and labels but no rows."""
        return {
            "columns": [column.to_json() for column in self.inputs],
            "classes": list(self.classes),
            "form": self.form.model_dump(mode="json"),
            "options": dict(self.options),
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        """Take back what `to_json` gave. Other keys are ignored, and a form may be absent."""
        inputs, form = tuple(map(Column.from_json, data["columns"])), Form(**data.get("form", {}))
        return cls(inputs, tuple(data["classes"]), form, data.get("options", {}))

    @property
    def labels(self) -> tuple[str, ...]:
        """The classes as the dataset's file spells them, such as TRUE for the class True."""
        return self.form.labels or self.classes

    def read_file(self, path: Path) -> Rows:
        """Read a file of any format."""
        same = path.suffix == self.options.get("suffix")
        inherited = self.options.keys() & {*_LIMITS, *(_SAME_SUFFIX if same else ())}
        options = FileOptions(
            path=path,
            target=self.inputs[0].name if self.form.header else 0,  # It shows the header's place.
            header=self.form.header,
            skip_footer=0 if len(self.inputs) == 1 else None,
            **{name: self.options[name] for name in inherited},
        )
        names, grid = open_file(options)
        with at(path):
            x, notes = self.read_grid(names, grid)
        if np.ptp(grid.cells.index) >= len(grid):
            notes += ["Empty rows get no prediction, so the output has fewer lines than the file."]
        return x, notes

    def read_frame(self, frame: pd.DataFrame) -> Rows:
        """Read a DataFrame, whose columns are found by name."""
        names = [str(name) for name in frame.columns]
        positions = [position_of(column.name, names) for column in self.inputs]
        cells = frame.iloc[:, positions].reset_index(drop=True)
        cells = pd.DataFrame({key: _plain(cells.iloc[:, key]) for key in range(len(positions))})
        grid = Grid(cells, pd.Series(len(positions), cells.index), typed=True)
        return self._values(grid, list(cells))

    def read_grid(self, names: list[str], grid: Grid) -> Rows:
        """Read the cells of a file that has been opened."""
        wanted = [column.name for column in self.inputs]
        if grid.sparse:
            self._check_indices(names)
            names, grid = with_zeros(names, grid, wanted)
        if not self.form.header:
            names = self._by_position(names)
        names = unique_names(names)
        return self._values(grid, [grid.cells.columns[position_of(name, names)] for name in wanted])

    def _check_indices(self, names: list[str]) -> None:
        known = {*self.form.names, *(column.name for column in self.inputs)}
        if not self.form.sparse:
            raise InputError("it is LIBSVM, whose columns have no names, and the dataset's was not")
        if "x0" in names and "x0" not in known:
            raise InputError("its indices count from 0, and the dataset's count from 1")

    def _by_position(self, names: list[str]) -> list[str]:
        """Name the columns of a file without a header: the inputs alone, or all the dataset's."""
        if len(names) not in (len(self.inputs), len(self.form.names)):
            raise InputError(
                f"it has {len(names)} columns and no names, so it needs the {len(self.inputs)} "
                f"inputs alone or all {len(self.form.names)} columns of the dataset"
            )
        whole = len(names) == len(self.form.names)
        return list(self.form.names) if whole else [column.name for column in self.inputs]

    def _values(self, grid: Grid, keys: list[Any]) -> Rows:
        notes, filled = list(grid.notes), dict[Column, pd.Series]()
        for column, key in zip(self.inputs, keys, strict=True):
            cells = grid.cells[key].rename(column.name)
            usual = MISSING.difference(column.levels) if column.kind == "category" else None
            if len(cells := cells[~is_missing(cells, column.missing, usual)]):
                filled[column] = cells
            else:
                notes.append(f"Column {column.name!r} has no values.")
        try:
            values = self._numbers(filled, grid.delimiter, notes) | self._days(filled)
        except AdviceError as error:
            raise InputError(f"{error.fault}. Write it as the dataset does") from None
        x = np.full((len(grid), len(keys)), np.nan)
        for position, column in enumerate(self.inputs):
            if column in filled and column.kind == "category":
                values[column] = self._codes(filled[column], column, notes)
            if column in values:
                x[:, position] = values[column].reindex(grid.cells.index)
        return x, notes

    def _numbers(
        self, filled: Mapping[Column, pd.Series], delimiter: str | None, notes: list[str]
    ) -> dict[Column, pd.Series]:
        """Parse the columns of numbers. Only a cell such as 1.234 needs the dataset's mark."""
        readings = {one: _readings(cells) for one, cells in filled.items() if one.kind == "number"}
        proofs = {one.name: next(iter(marks)) for one, marks in readings.items() if len(marks) == 1}
        decimals, proved = self.form.decimals, set(proofs.values())
        shared = next(iter(marks)) if len(marks := set(decimals.values())) == 1 else None
        changed = any(decimals.get(name, shared) != mark for name, mark in proofs.items())
        hint = _LIKELY_MARK.get(delimiter or "") if delimiter != self.form.delimiter else None
        values = {}
        for column, both in readings.items():
            cells, mark = filled[column], decimals.get(column.name, shared)
            unclear = cells[both["."] != both[","]] if len(both) == 2 else cells[:0]
            if changed or not mark or not len(unclear) or proved == {mark}:
                mark = settle_mark(cells, both, proved, delimiter, notes)
            else:
                written = "," if spelt(unclear).str.contains(",").any() else "."
                if hint not in (None, mark) or not (written == mark or self.form.thousands):
                    raise unclear_mark(unclear, written)
            values[column] = checked(both[mark], cells, mark)
        return values

    def _days(self, filled: Mapping[Column, pd.Series]) -> dict[Column, pd.Series]:
        return {
            one: parse_days(cells, one.kind, one.date_format, self.form.patterns.get(one.name, ()))[
                0
            ]
            for one, cells in filled.items()
            if one.kind not in ("number", "category")
        }

    def _codes(self, cells: pd.Series, column: Column, notes: list[str]) -> pd.Series:
        """Find each label's level. A label that has none is missing, with a warning."""
        # pandas loads the code 007 as 7, and 1.50 as 1.5.
        numeric = parse_numbers(pd.Series(column.levels, dtype="str"), ".")
        known = {
            as_text(value): at for at, value in numeric.dropna().drop_duplicates(keep=False).items()
        }
        known |= {level: code for code, level in enumerate(column.levels)}
        known |= {
            text: known[level] for text, level in self.form.spellings.get(column.name, {}).items()
        }
        cells = spelt(cells)
        codes = cells.map(known).astype(float).fillna(as_labels(cells).map(known).astype(float))
        if len(unseen := cells[codes.isna()]):
            notes.append(
                f"Column {column.name!r} has {unseen.nunique()} unseen categor"
                f"{'y' if unseen.nunique() == 1 else 'ies'} in {len(unseen)} row(s), which are "
                f"predicted as if the value were missing: {first_cell(unseen)}."
            )
        return codes


def position_of(name: str, names: list[str]) -> int:
    """Find a column by name. Letter case and spaces matter only between rival names."""
    if name not in names:
        names, key = [name_key(other) for other in names], name_key(name)
    else:
        key = name
    if names.count(key) != 1:
        problem = "more than one column" if key in names else "no column"
        raise InputError(f"the rows have {problem} named {name!r}")
    return names.index(key)


def _plain(values: pd.Series) -> pd.Series:
    """Give a DataFrame's column the form of a file's cells."""
    if values.dtype == "category":
        values = values.astype(object)
    return tidy(values.fillna("")) if values.dtype == "str" else values


def _readings(cells: pd.Series) -> Readings:
    if readings := read_both_ways(cells):
        return readings
    best = max((parse_numbers(cells, mark) for mark in ".,"), key=pd.Series.count)
    raise InputError(
        f"column {cells.name!r} should hold numbers, but {first_cell(cells[best.isna()])}"
    )
