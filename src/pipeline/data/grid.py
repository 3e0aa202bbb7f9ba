"""A file's cells, before anything is known about its header or its columns."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from pipeline.data.options import FileOptions
from pipeline.errors import InputError

TOP_ROWS = 100  # a header is looked for within this many filled rows


@dataclass(frozen=True, eq=False)
class Grid:
    """Rows are indexed by their line in the file, from 1. Empty rows are gone.

    cells:      (row, column). Text is tidy, and "" where empty.
    widths:     (row,) the number of fields on the line.
    typed:      whether the file gives each column a type and nulls of its own.
    categories: the columns that the file itself marks as categories.
    sparse:     whether a column that the file lacks is all zeros.
    """

    cells: pd.DataFrame
    widths: pd.Series
    delimiter: str | None = None
    typed: bool = False
    categories: frozenset[int] = frozenset()
    sparse: bool = False
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.cells)

    def rows(self, keep: slice | np.ndarray) -> "Grid":
        if not isinstance(keep, slice) and keep.all():
            return self
        return replace(self, cells=self.cells.iloc[keep], widths=self.widths.iloc[keep])

    def noting(self, note: str) -> "Grid":
        return replace(self, notes=(*self.notes, note))

    def place(self, position: int) -> str:
        """For messages: where a row is in the file."""
        return f"{self.cells.index.name} {self.cells.index[position]}"

    def top(self) -> list[list[str]]:
        return self.cells.iloc[:TOP_ROWS].to_numpy().tolist()

    @cached_property
    def filled(self) -> np.ndarray:
        return (self.cells != "").to_numpy()

    def without_empty_rows(self) -> "Grid":
        if not len(grid := self.rows(np.asarray(self.filled.any(axis=1)))):
            raise InputError("there is no data in it")
        return grid


Named = tuple[list[str], Grid]  # the columns' names, and the rows of data


def with_zeros(names: list[str], grid: Grid, wanted: list[str]) -> Named:
    """A sparse file, with the columns that it leaves out."""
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
