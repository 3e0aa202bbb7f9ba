"""What kind each column of a user's file is, and its values."""

import numpy as np
import pandas as pd

from pipeline.data.cells import ANY_NUMBER, as_labels, first_cell, is_missing, shorten
from pipeline.data.dates import look_like_dates, parse_dates
from pipeline.data.grid import Grid
from pipeline.data.numerals import parse_numbers, settle_mark, shown_mark
from pipeline.data.options import FileOptions
from pipeline.data.table import Column, Floats, Kind
from pipeline.errors import InputError

# Such as $12, 12 kg, 5%, (3.5) and 12:30. A few of these are labels; many are measurements.
_DECORATED = r"(?:[^0-9A-Za-z]{0,3}|[A-Z]{3} )[0-9][0-9.,: ]*(?:[eE][-+]?[0-9]+)?[^0-9]{0,8}"
_SEVERAL_NUMBERS = r"[-+0-9.,eE?]*[0-9?](?:\.?[ ;|][-+0-9.,eE?]*[0-9?])+\.?"
_FEW_LABELS = 12


class ColumnReader:
    """Reads the named columns of a grid. They share their evidence about the decimal mark."""

    def __init__(
        self, grid: Grid, names: dict[int, str], labels: set[int], options: FileOptions
    ) -> None:
        """`names` maps a column of the grid to its name. Those in `labels` are categories."""
        self.notes: list[str] = []
        self._grid, self._options = grid, options
        self._cells = {key: grid.cells[key].rename(name) for key, name in names.items()}
        self._filled = {
            key: cells[~is_missing(cells, options.missing, among_numbers=True)]
            for key, cells in self._cells.items()
        }
        self.kinds: dict[int, Kind | None] = {
            key: "category" if key in labels else self._kind(key) for key in names
        }
        self._marks = {
            key: options.decimal or shown_mark(self._spelt(key))
            for key, kind in self.kinds.items()
            if kind == "number"
        }

    def read(self, key: int) -> tuple[Column, Floats]:
        """A column, and its values (row,) in the form of `Table.x`."""
        cells, options, kind = self._cells[key], self._options, self.kinds[key]
        if kind == "category":
            gaps = is_missing(cells, options.missing, among_numbers=False)
            levels, codes = code_labels(cells[~gaps], self.notes)
            column, values = Column(str(cells.name), kind, levels, options.missing), codes
        elif kind == "date":
            column = Column(str(cells.name), kind, (), options.missing, options.date_format)
            values = parse_dates(self._filled[key], options.date_format)
        else:
            column = Column(str(cells.name), "number", (), options.missing)
            values = self._numbers(key)
        return column, values.reindex(cells.index).to_numpy(dtype=np.float64)

    def _kind(self, key: int) -> Kind | None:
        """None for a column with no values."""
        cells = self._filled[key]
        if not len(cells):
            return None
        numbers = cells.str.fullmatch(ANY_NUMBER)
        date_format = self._options.date_format
        if (date_format or not numbers.all()) and look_like_dates(cells, date_format):
            return "date"
        if numbers.all():
            return "number"
        _refuse_spoilt_numbers(cells, numbers)
        return "category"

    def _spelt(self, key: int) -> pd.Series:
        """The filled cells that the file holds as text."""
        cells, stored = self._filled[key], self._grid.stored
        return cells if stored is None else cells[~stored[key].loc[cells.index].to_numpy()]

    def _numbers(self, key: int) -> pd.Series:
        spelt, mark = self._spelt(key), self._marks[key]
        if mark is None:
            mark, note = settle_mark(spelt, self._marks.values(), self._grid.delimiter)
            self.notes += [note] if note else []
        values = parse_numbers(spelt, mark)
        if len(spelt) == len(self._filled[key]):
            return values
        return pd.concat([values, parse_numbers(self._filled[key].drop(spelt.index), ".")])


def code_labels(cells: pd.Series, notes: list[str]) -> tuple[tuple[str, ...], pd.Series]:
    """The sorted levels, and each cell's code. Adds a note if two differ in letter case alone."""
    codes, levels = pd.factorize(as_labels(cells), sort=True)
    lower = levels.str.lower()
    if lower.has_duplicates:
        twins = levels[lower == lower[lower.duplicated()][0]]
        notes.append(
            f"Column {cells.name!r} has both {shorten(twins[0])} and {shorten(twins[1])}, which "
            "count as different labels."
        )
    return tuple(levels), pd.Series(codes, cells.index)


def _refuse_spoilt_numbers(cells: pd.Series, numbers: pd.Series) -> None:
    """Stop a column of measurements from becoming a category with a level for each value."""
    distinct = cells.drop_duplicates()
    strays = cells[~numbers]
    if strays.str.fullmatch(_SEVERAL_NUMBERS).sum() * 2 > len(cells):
        raise InputError(
            f"in column {cells.name!r}, {first_cell(strays)}, which looks like several columns. "
            "Set `delimiter` ('whitespace' means any run of spaces and tabs), or list the column "
            "under `categorical` or `drop`"
        )
    numeric = numbers.loc[distinct.index]
    if numbers.mean() > 0.5 or numeric.mean() > 0.5 or numeric.sum() > _FEW_LABELS:
        header = ", set `header` or `skip_rows`" if strays.index[0] == cells.index[0] else ""
        raise InputError(
            f"column {cells.name!r} holds numbers, but {first_cell(strays)} ({len(strays)} such "
            f"cell(s) in all). Mend it or list it under `missing`{header}, or list the column "
            "under `categorical` or `drop`"
        )
    if len(distinct) > _FEW_LABELS and distinct.str.fullmatch(_DECORATED).mean() > 0.5:
        raise InputError(
            f"column {cells.name!r} holds numbers with units or signs: {first_cell(strays)}. Save "
            "them as plain numbers, or list the column under `categorical` or `drop`"
        )
