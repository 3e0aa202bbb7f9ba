"""A file's cells in rows and columns, and the names by which its columns are found."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cached_property

import numpy as np
import pandas as pd

from pipeline.data.reader.cells import name_key, shorten
from pipeline.data.reader.options import FileOptions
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
    sparse:     whether a column that the file lacks is all zeros.
    emptied:    the lines of the rows that were left out because all their cells are empty.
    """

    cells: pd.DataFrame
    widths: pd.Series
    delimiter: str | None = None
    typed: bool = False
    categories: frozenset[int] = frozenset()
    patterns: Mapping[int, str] = field(default_factory=dict)
    header: bool = True
    sparse: bool = False
    notes: tuple[str, ...] = ()
    emptied: tuple[int, ...] = ()

    def __len__(self) -> int:
        return len(self.cells)

    def rows(self, keep: slice | np.ndarray) -> "Grid":
        if not isinstance(keep, slice) and keep.all():
            return self
        return replace(self, cells=self.cells.iloc[keep], widths=self.widths.iloc[keep])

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


def with_zeros(names: list[str], grid: Grid, wanted: list[str]) -> Named:
    """Add the `wanted` columns that a sparse file leaves out, as zeros."""
    absent = [name for name in wanted if grid.sparse and name not in names]
    keys = [*grid.cells.columns, *range(len(names), len(names) + len(absent))]
    return [*names, *absent], replace(grid, cells=grid.cells.reindex(columns=keys, fill_value=0.0))


def check_rows(count: int, options: FileOptions, *, spare: int = 0) -> None:
    if count > options.max_rows + spare:
        raise InputError(f"it has more than {options.max_rows} rows, the limit set by `max_rows`")


def check_columns(count: int, options: FileOptions) -> None:
    """Refuse a file that is too wide even before its categories are encoded."""
    if count > options.max_columns + len(options.drop) + 2:  # the target and the group
        raise InputError(
            f"it has {count} columns, and `max_columns` sets a limit of {options.max_columns}"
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
