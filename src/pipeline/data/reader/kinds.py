"""The kind and the values of each column of a file, and the task that its target sets."""

import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from pipeline.data.reader import dates
from pipeline.data.reader.cells import (
    ANY_NUMBER,
    FEW_LABELS,
    MISSING,
    Readings,
    as_labels,
    as_text,
    checked,
    first_cell,
    has_marks,
    is_among,
    is_missing,
    parse_numbers,
    read_both_ways,
    refuse_mixed_marks,
    settle_mark,
    shorten,
    spelt,
    unclear_cells,
)
from pipeline.data.reader.grid import Grid
from pipeline.data.reader.options import FileOptions
from pipeline.data.table import Column, Floats, Indices, Kind, Task
from pipeline.errors import InputError
from pipeline.record.schema import Form

# Such as $12, 12 kg, 5% and (3.5).
_DECORATED = r"(?:[^0-9A-Za-z]{0,3}|[A-Z]{3} )[0-9][0-9.,: ]*(?:[eE][-+]?[0-9]+)?[^0-9]{0,8}"
_SEVERAL_NUMBERS = r"[-+0-9.,eE?]*[0-9?](?:\.?[ ;|][-+0-9.,eE?]*[0-9?])+\.?"
_MANY_CLASSES = 50
_FEW_VALUES = 10


class ColumnReader:
    """A reader of a grid's columns, which share their evidence about the decimal mark.

    Columns are given by the grid's keys. Those in `labels` are categories, and `amounts` are not.
    """

    def __init__(
        self,
        grid: Grid,
        names: Mapping[int, str],
        options: FileOptions,
        labels: Collection[int] = (),
        date_formats: Mapping[int, str] = {},
        amounts: Collection[int] = (),
    ) -> None:
        self.notes: list[str] = []
        self._marks, self._thousands = dict[str, str](), options.decimal is not None
        self._whole: list[str] = []
        self._patterns, self._spellings = dict[str, tuple[str, ...]](), dict[str, dict[str, str]]()
        self._grid, self._options = grid, options
        self._cells = {key: grid.cells[key].rename(name) for key, name in names.items()}
        self._filled = {
            key: cells[~is_missing(cells, options.missing)] for key, cells in self._cells.items()
        }
        self._formats, self._readings = dict(date_formats), dict[int, Readings]()
        self.kinds: dict[int, Kind | None] = {
            key: "category" if key in labels else self._kind(key, amount=key in amounts)
            for key in names
        }
        self._proved = {
            mark for marks in self._readings.values() if len(marks) == 1 for mark in marks
        }

    def read(self, key: int) -> tuple[Column, Floats]:
        """Return a column, and its values (row,) in the form of `Table.x`."""
        cells, filled, options = self._cells[key], self._filled[key], self._options
        kind, levels = self.kinds[key] or "number", tuple[str, ...]()
        name = str(cells.name)
        if kind == "category":
            filled = cells[~lacks_label(cells, self._grid, options)]
            levels, codes = code_labels(filled, options, self.notes)
            values = pd.Series(codes, filled.index)
            spellings = spellings_of(filled, levels, codes)
            if others := {text: level for text, level in spellings.items() if text != level}:
                self._spellings[name] = others
        elif kind == "number":
            readings = self._readings[key]
            mark = options.decimal or settle_mark(
                filled, readings, self._proved, self._grid.delimiter, self.notes
            )
            if mark == "," and not options.decimal:
                _refuse_likely_thousands(filled, readings)
            values = readings[mark] if mark in readings else parse_numbers(filled, mark)
            values = checked(values, filled, mark)
            if not options.decimal and np.array_equal(values, np.round(values)):
                self._whole.append(name)
            if options.decimal or has_marks(filled, ".,"):
                self._marks[name] = mark
                self._thousands |= has_marks(filled, ".,".replace(mark, ""))
        else:
            declared = [self._grid.patterns[key]] if key in self._grid.patterns else []
            values, self._patterns[name] = dates.parse_days(
                filled, kind, self._formats.get(key), declared
            )
        column = Column(name, kind, levels, options.missing, self._formats.get(key))
        return column, values.reindex(cells.index).to_numpy(dtype=np.float64)

    def form(self, layout: Form) -> Form:
        """Add to a file's layout what the columns that have been read showed."""
        marks = set(self._marks.values())
        shown: dict[str, Any] = (
            {"decimal": marks.pop()} if len(marks) == 1 else {"decimals": self._marks}
        )
        shown |= {
            "thousands": self._thousands,
            "whole": tuple(self._whole),
            "patterns": self._patterns,
            "spellings": self._spellings,
        }
        return layout.model_copy(update=shown)

    def _kind(self, key: int, *, amount: bool) -> Kind | None:
        """Infer a column's kind, which is None if it has no values."""
        cells, filled, options = self._cells[key], self._filled[key], self._options
        kept = options.not_missing and not amount and is_among(cells, options.not_missing).any()
        if kept and filled.nunique() <= FEW_LABELS:
            return "category"
        if not len(filled):
            labelled = self._grid.typed and not lacks_label(cells, self._grid, options).all()
            return "category" if labelled else None
        readings = read_both_ways(filled)
        if (options.date_format or not readings) and (kind := self._temporal_kind(key)):
            return kind
        if key in self._grid.patterns and dates.fitting_share(filled, self._grid.patterns[key]):
            return "date"
        if self._grid.typed and cells.dtype == "str":
            if not amount and _are_codes(filled):
                return "category"
            if readings:
                self.notes.append(f"Column {cells.name!r} is stored as text, and read as numbers.")
        if not readings:
            text = spelt(filled)
            if not (numbers := text.str.fullmatch(ANY_NUMBER)).all():
                _refuse_spoilt_numbers(text, numbers)
                return "category"
            if not options.decimal:
                refuse_mixed_marks(filled)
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
    """Mark the cells with no label. A typed file has nulls of its own, so there NA is a label."""
    usual = () if grid.typed else MISSING.difference(options.not_missing)
    return is_missing(cells, options.missing, {"", *usual})


def code_labels(
    cells: pd.Series, options: FileOptions, notes: list[str]
) -> tuple[tuple[str, ...], Indices]:
    """Return the sorted levels and each cell's code, and note labels that may be slips."""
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


def spellings_of(cells: pd.Series, levels: tuple[str, ...], codes: np.ndarray) -> dict[str, str]:
    """Return the level of each spelling among these cells, in the order of their first rows."""
    first = ~cells.duplicated().to_numpy()
    return {
        text: levels[code] for text, code in zip(spelt(cells[first]), codes[first], strict=True)
    }


def _are_codes(cells: pd.Series) -> bool:
    """Return whether a typed file's text is labels, such as 007, that only look like numbers."""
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


def _refuse_likely_thousands(cells: pd.Series, readings: Readings) -> None:
    """Refuse 1,250 beside 950, even where other columns have decimal commas."""
    unclear, written = unclear_cells(cells, readings)
    if written == "," and len(plain := cells[spelt(cells).str.fullmatch("[1-9][0-9]{2}")]):
        raise InputError(
            f"in column {cells.name!r}, {first_cell(unclear)} and {first_cell(plain)}, as if ',' "
            "marked thousands, but in other columns it marks decimals. Save the column without "
            "thousands, or set `decimal: ','` if it has none"
        )


def settle_task(cells: pd.Series, options: FileOptions, *, labels: bool) -> Task:
    """Return the given task, or infer it from the target, which the file may mark as `labels`."""
    filled = cells[~is_missing(cells, options.missing) | is_among(cells, options.not_missing)]
    if not len(filled):
        raise InputError(f"the target {cells.name!r} has no values")
    if options.task is not None or labels:
        return options.task or "classification"
    if (kind := dates.temporal_kind(filled)) == "date":
        raise InputError(f"the target {cells.name!r} holds dates: {first_cell(filled)}")
    if kind == "duration":
        return "regression"
    values = as_labels(spelt(filled.drop_duplicates().iloc[:10_000])).drop_duplicates()
    numbers = values.str.fullmatch(ANY_NUMBER)
    if not numbers.any() or len(values) <= 2:
        return "classification"
    count = int(numbers.sum())
    fractions = not values[numbers].str.fullmatch("[-+]?[0-9]+").all()
    many = count > _MANY_CLASSES or (count > _FEW_VALUES and count * 2 > len(filled))
    if many or (fractions and count > _FEW_VALUES):
        return "regression"
    raise InputError(
        f"the target {cells.name!r} has {len(values)} different values, such as "
        f"{shorten(values.iloc[0])}, which could be amounts or classes. "
        "Set `task` to regression or classification"
    )


def read_classes(
    cells: pd.Series, options: FileOptions, notes: list[str]
) -> tuple[tuple[str, ...], Indices]:
    """Return the sorted classes and the rows' codes (row,)."""
    classes, y = code_labels(cells, options, notes)
    if len(classes) < 2:
        raise InputError(f"the target {cells.name!r} has one class only, {shorten(classes[0])}")
    if len(classes) > _FEW_VALUES and len(classes) * 2 > len(cells):
        raise InputError(
            f"the target {cells.name!r} has {len(classes)} classes in {len(cells)} rows: "
            f"{first_cell(cells)}. Check `target` and `delimiter`; for amounts, save plain numbers "
            "and set `task: regression`"
        )
    if lone := [classes[code] for code in np.flatnonzero(np.bincount(y) == 1)]:
        notes.append(
            f"{len(lone)} class(es) have a single row, such as {shorten(lone[0])}. "
            "Check the spelling."
        )
    return classes, y


def check_amounts(y: Floats, cells: pd.Series, options: FileOptions) -> None:
    """Refuse a regression target (row,) that is constant, or that ends in its own total."""
    if (y == y[0]).all():
        value = shorten(as_text(cells.iloc[0]))
        raise InputError(f"the target {cells.name!r} is {value} in every row")
    total = (
        len(y) > 5 and np.abs(y).argmax() == len(y) - 1 and np.isclose(y[-1], y[:-1].sum(), 1e-3)
    )
    if total and options.skip_footer is None:
        raise InputError(
            f"in column {cells.name!r}, {first_cell(cells.iloc[-1:])}, the sum of the rows above. "
            "Set `skip_footer: 1` if it is a total, or `skip_footer: 0` if it is data"
        )
