"""A file's cells in rows and columns, and the names by which its columns are found."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cached_property

import numpy as np
import pandas as pd

from pipeline.data.reader.cells import shorten
from pipeline.data.reader.options import FileOptions, name_key
from pipeline.errors import InputError

TOP_ROWS = 100  # a header is looked for within this many filled rows
_LISTED = 12  # names in a message


@dataclass(frozen=True, eq=False)
class Grid:
    """A file's cells, without its empty rows. Rows are indexed by their line, from 1.

    cells:      (row, column). Text is tidy, and "" where empty.
    widths:     (row,) the number of fields on the line.
    typed:      whether the file gives each column a type and nulls of its own.
    categories: the columns that the file itself marks as categories.
    patterns:   the formats of dates that the file itself declares.
    header:     whether the file names its columns.
    sparse:     whether its columns are known by index, and one that it lacks is all zeros.
    implied:    whether the file leaves zeros out, so that none of them marks a gap.
    emptied:    the lines of the rows that were left out because all their cells are empty.
    first_line: the line below the header, where a text or a sheet could have had its first row.
    """

    cells: pd.DataFrame
    widths: pd.Series
    delimiter: str | None = None
    typed: bool = False
    categories: frozenset[int] = frozenset()
    patterns: Mapping[int, str] = field(default_factory=dict)
    header: bool = True
    sparse: bool = False
    implied: bool = False
    notes: tuple[str, ...] = ()
    emptied: tuple[int, ...] = ()
    first_line: int | None = None

    def __len__(self) -> int:
        return len(self.cells)

    def rows(self, keep: slice | np.ndarray) -> "Grid":
        if not isinstance(keep, slice) and keep.all():
            return self
        return replace(self, cells=self.cells.iloc[keep], widths=self.widths.iloc[keep])

    def select(self, keys: Sequence[int], new: Sequence[int] = ()) -> "Grid":
        """Return these columns under `new` keys, which by default count from 0."""
        moved = dict(zip(keys, new or range(len(keys)), strict=True))
        cells = self.cells[list(keys)].rename(columns=moved)
        patterns = {moved[key]: form for key, form in self.patterns.items() if key in moved}
        return replace(self, cells=cells, patterns=patterns)

    def noting(self, *notes: str) -> "Grid":
        return replace(self, notes=(*self.notes, *notes))

    def place(self, position: int) -> str:
        """Name a row's line in the file, for a message."""
        return f"{self.cells.index.name} {self.cells.index[position]}"

    def top(self) -> list[list[str]]:
        return self.cells.iloc[:TOP_ROWS].to_numpy().tolist()

    @cached_property
    def filled(self) -> np.ndarray:
        return (self.cells != "").to_numpy()

    def without_empty_rows(self) -> "Grid":
        if not (used := np.asarray(self.filled.any(axis=1))).any():
            raise InputError("there is no data in it")
        if used.all():
            return self
        lines = self.cells.index[~used & (self.widths > 1)]  # A blank line is no row.
        return replace(self.rows(used), emptied=tuple(lines))


Named = tuple[list[str], Grid]  # the columns' names, and the rows of data


def with_zeros(names: list[str], grid: Grid, wanted: Sequence[str], options: FileOptions) -> Named:
    """Add the `wanted` columns that a LIBSVM file leaves out, as zeros."""
    names = list(dict.fromkeys([*names, *wanted]))
    check_cells(len(grid), len(names), options)
    cells = grid.cells.reindex(columns=range(len(names)), fill_value=0.0)
    return names, replace(grid, cells=cells)


def check_rows(count: int, options: FileOptions, *, spare: int = 0) -> None:
    if count > options.max_rows + spare:
        raise InputError(f"it has more than {options.max_rows} rows, the limit set by `max_rows`")


def check_columns(count: int, options: FileOptions) -> None:
    """Refuse a file that is too wide even before its categories are encoded."""
    if count > options.max_columns + len(options.drop) + 2:  # the target and the group
        raise InputError(
            f"it has {count} columns, and `max_columns` sets a limit of {options.max_columns}"
        )


def check_cells(rows: int, columns: int, options: FileOptions) -> None:
    if rows * columns > options.max_cells:
        raise InputError(
            f"it has {rows:,} rows of {columns:,} columns, and `max_cells` sets a limit of "
            f"{options.max_cells:,} cells"
        )


def check_bytes(size: int, options: FileOptions) -> None:
    if size / 1e6 > options.max_megabytes:
        raise InputError(
            f"it holds more than {options.max_megabytes:g} MB, the limit set by `max_megabytes`"
        )


def find_column(key: str | int, names: Sequence[str], *, option: str) -> int:
    """Find a column's position. Letter case and spaces matter only between rival names."""
    matches = [position for position, name in enumerate(names) if name == str(key)] or [
        position for position, name in enumerate(names) if name_key(name) == name_key(str(key))
    ]
    if isinstance(key, int) and -len(names) <= key < len(names):
        if matches and matches != [key % len(names)]:
            raise InputError(
                f"`{option}` is {key}, which is both a position and another column's name. Write "
                f"'{key}' for that name, or {names[key]!r} for the column at that position"
            )
        return key % len(names)
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise InputError(
            f"`{option}` is {key!r}, which names the columns at positions {matches}. "
            "Give the position of the one that you mean"
        )
    if isinstance(key, int):
        raise InputError(f"`{option}` is {key}, but the positions run from 0 to {len(names) - 1}")
    listed = ", ".join(map(shorten, names[:_LISTED])) + (", …" if len(names) > _LISTED else "")
    keys = {name_key(name): name for name in names}
    nearest = get_close_matches(name_key(key), keys, n=1)
    hint = (
        f"Did you mean {keys[nearest[0]]!r}?"
        if nearest
        else "If they are not the names, set `header`, `skip_rows`, `delimiter` or `encoding`"
    )
    raise InputError(f"`{option}` is {key!r}, but the columns are {listed}. {hint}")


def unique_names(names: Sequence[str]) -> list[str]:
    """Fill in empty names and number repeated ones, as pandas does."""
    taken, repeats, result = set(names), Counter[str](), []
    for position, name in enumerate(names):
        unique = name or f"Unnamed: {position}"
        if name and repeats[name]:
            while (unique := f"{name}.{repeats[name]}") in taken:
                repeats[name] += 1
        repeats[name] += 1
        taken.add(unique)
        result.append(unique)
    return result
