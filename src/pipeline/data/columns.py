"""What kind each column of a user's file is, and its values."""

import re
from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from pipeline.data import dates, numerals
from pipeline.data.cells import (
    FEW_LABELS,
    MISSING,
    as_labels,
    first_cell,
    is_among,
    is_missing,
    shorten,
    spelt,
)
from pipeline.data.grid import Grid
from pipeline.data.options import FileOptions
from pipeline.data.table import Column, Floats, Indices, Kind
from pipeline.errors import InputError

# Such as $12, 12 kg, 5% and (3.5).
_DECORATED = r"(?:[^0-9A-Za-z]{0,3}|[A-Z]{3} )[0-9][0-9.,: ]*(?:[eE][-+]?[0-9]+)?[^0-9]{0,8}"
_SEVERAL_NUMBERS = r"[-+0-9.,eE?]*[0-9?](?:\.?[ ;|][-+0-9.,eE?]*[0-9?])+\.?"


class ColumnReader:
    """Reads the named columns of a grid. They share their evidence about the decimal mark."""

    def __init__(
        self,
        grid: Grid,
        names: Mapping[int, str],
        options: FileOptions,
        labels: Collection[int] = (),
        date_formats: Mapping[int, str] = {},
        amounts: Collection[int] = (),
    ) -> None:
        """All go by the grid's keys. Columns in `labels` are categories, and `amounts` are not."""
        self.notes: list[str] = []
        self._grid, self._options = grid, options
        self._cells = {key: grid.cells[key].rename(name) for key, name in names.items()}
        self._filled = {
            key: cells[~is_missing(cells, options.missing)] for key, cells in self._cells.items()
        }
        self._formats, self._readings = dict(date_formats), dict[int, numerals.Readings]()
        self.kinds: dict[int, Kind | None] = {
            key: "category" if key in labels else self._kind(key, amount=key in amounts)
            for key in names
        }
        self._proved = {
            mark for marks in self._readings.values() if len(marks) == 1 for mark in marks
        }

    def read(self, key: int) -> tuple[Column, Floats]:
        """A column, and its values (row,) in the form of `Table.x`."""
        cells, filled, options = self._cells[key], self._filled[key], self._options
        kind, levels = self.kinds[key] or "number", tuple[str, ...]()
        if kind == "category":
            filled = cells[~lacks_label(cells, self._grid, options)]
            levels, codes = code_labels(filled, options, self.notes)
            values = pd.Series(codes, filled.index)
        elif kind == "number":
            readings = self._readings[key]
            mark = options.decimal or numerals.settle_mark(
                filled, readings, self._proved, self._grid.delimiter, self.notes
            )
            values = readings[mark] if mark in readings else numerals.parse_numbers(filled, mark)
            values = numerals.checked(values, filled, mark)
        else:
            values = dates.parse_days(filled, kind, self._formats.get(key))
        column = Column(str(cells.name), kind, levels, options.missing, self._formats.get(key))
        return column, values.reindex(cells.index).to_numpy(dtype=np.float64)

    def _kind(self, key: int, *, amount: bool) -> Kind | None:
        """None for a column with no values."""
        cells, filled, options = self._cells[key], self._filled[key], self._options
        kept = options.not_missing and not amount and is_among(cells, options.not_missing).any()
        if kept and filled.nunique() <= FEW_LABELS:
            return "category"
        if not len(filled):
            labelled = self._grid.typed and not lacks_label(cells, self._grid, options).all()
            return "category" if labelled else None
        readings = numerals.read_both_ways(filled)
        if (options.date_format or not readings) and (kind := self._temporal_kind(key)):
            return kind
        if self._grid.typed and cells.dtype == "str":
            if not amount and _are_codes(filled):
                return "category"
            if readings:
                self.notes.append(f"Column {cells.name!r} is stored as text, and read as numbers.")
        if not readings:
            text = spelt(filled)
            if not (numbers := text.str.fullmatch(numerals.ANY_NUMBER)).all():
                _refuse_spoilt_numbers(text, numbers)
                return "category"
            if not options.decimal:
                numerals.refuse_mixed_marks(filled)
        self._readings[key] = readings
        return "number"

    def _temporal_kind(self, key: int) -> Kind | None:
        if key in self._formats:
            return "date" if re.search("%[dmyYbBjFDx]", self._formats[key]) else "time"
        filled, shared = self._filled[key], self._options.date_format
        kind = dates.temporal_kind(filled)
        if isinstance(shared, str):  # It serves the columns that it fits, and no others.
            share = dates.fitting_share(filled, shared)
            if share >= 0.9 or (kind == "date" and (share or dates.is_iso(filled))):
                self._formats[key] = shared
                return "date"
        return kind


def lacks_label(cells: pd.Series, grid: Grid, options: FileOptions) -> pd.Series:
    """A typed file has nulls of its own, so NA is a label in it."""
    usual = () if grid.typed else MISSING.difference(options.not_missing)
    return is_missing(cells, options.missing, {"", *usual})


def code_labels(
    cells: pd.Series, options: FileOptions, notes: list[str]
) -> tuple[tuple[str, ...], Indices]:
    """The sorted levels, and each cell's code. Adds a note on a label that may be a slip."""
    codes, distinct = pd.factorize(cells if cells.dtype != object else spelt(cells))
    ranks, levels = pd.factorize(as_labels(spelt(pd.Series(distinct))), sort=True)
    plain = (
        levels.str.normalize("NFKC")
        .str.lower()
        .str.strip(".,;:'\" ")
        .str.replace(r"(\pL)[_ -]", r"\1 ", regex=True)
    )
    if plain.has_duplicates:
        twins = levels[plain == plain[plain.duplicated()][0]]
        notes.append(
            f"Column {cells.name!r} has both {shorten(twins[0])} and {shorten(twins[1])}, which "
            "count as different labels."
        )
    for marker in sorted(MISSING.intersection(levels).difference(options.not_missing)):
        notes.append(
            f"Column {cells.name!r} stores {marker!r} as text, so it counts as a label. List it "
            "under `missing` or `not_missing`."
        )
    return tuple(levels), ranks[codes].astype(np.int64)


def _are_codes(cells: pd.Series) -> bool:
    """Whether a typed file's text is labels, such as 007, even if it looks like numbers."""
    few = cells.nunique() <= FEW_LABELS and not cells.str.fullmatch(r"-?[0-9]*[.,][0-9]+").any()
    return bool(few or cells.str.fullmatch("0[0-9]+").any())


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
    if numbers.mean() > 0.5 or numeric.mean() > 0.5 or numeric.sum() > FEW_LABELS:
        header = ", set `header` or `skip_rows`" if strays.index[0] == cells.index[0] else ""
        raise InputError(
            f"column {cells.name!r} holds numbers, but {first_cell(strays)} ({len(strays)} such "
            f"cell(s) in all). Mend it or list it under `missing`{header}, or list the column "
            "under `categorical` or `drop`"
        )
    if len(distinct) > FEW_LABELS and distinct.str.fullmatch(_DECORATED).mean() > 0.5:
        raise InputError(
            f"column {cells.name!r} holds numbers with units or signs: {first_cell(strays)}. Save "
            "them as plain numbers, or list the column under `categorical` or `drop`"
        )
