"""A file's cells as text, before anything is known about its header or its columns."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import pandas as pd

from pipeline.data.cells import tidy
from pipeline.data.options import FileOptions
from pipeline.errors import InputError

TOP_ROWS = 100  # a header is looked for within this many filled rows
_CHUNK_CELLS = 200_000


@dataclass(frozen=True, eq=False)
class Grid:
    """Rows are indexed by their line in the file, from 1. Empty rows are gone.

    cells:      (row, column) text, "" where empty.
    widths:     (row,) the number of fields on the line.
    stored:     (row, column) True where the file holds a number, not its spelling. None for text.
    categories: the columns that the file itself marks as categories.
    """

    cells: pd.DataFrame
    widths: pd.Series
    delimiter: str | None = None
    stored: pd.DataFrame | None = None
    categories: frozenset[int] = frozenset()
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.cells)

    def rows(self, keep: slice | np.ndarray) -> "Grid":
        return replace(self, cells=self.cells.iloc[keep], widths=self.widths.iloc[keep])

    def noting(self, note: str) -> "Grid":
        return replace(self, notes=(*self.notes, note))

    def place(self, position: int) -> str:
        """For messages: where a row is in the file."""
        return f"{self.cells.index.name} {self.cells.index[position]}"


def build_grid(
    rows: Iterable[tuple[int, Sequence[str]]], options: FileOptions, *, noun: str
) -> Grid:
    """From pairs of line number and fields, in chunks, so that a limit stops a large file early."""
    filled = ((line, fields) for line, fields in rows if any(fields))
    frames, widths, count, size = [], [], 0, TOP_ROWS
    while chunk := list(islice(filled, size)):
        count += len(chunk)
        check_rows(count, options, spare=TOP_ROWS)
        trimmed = [_without_empty_end(fields) for _, fields in chunk]
        width = max(map(len, trimmed))
        check_columns(width, options)
        padded = [[*fields, *[""] * (width - len(fields))] for fields in trimmed]
        frames.append(pd.DataFrame(padded, index=[line for line, _ in chunk], dtype="str"))
        widths += [len(fields) for _, fields in chunk]
        size = max(TOP_ROWS, min(_CHUNK_CELLS // width, options.max_rows))
    if not frames:
        raise InputError("there is no data in it")
    joined = pd.concat(frames).rename_axis(noun)
    cells = pd.DataFrame({key: tidy(column.fillna("")) for key, column in joined.items()})
    grid = Grid(cells, pd.Series(widths, index=cells.index))
    grid = grid.rows((cells != "").any(axis=1).to_numpy())
    if not len(grid):
        raise InputError("there is no data in it")
    return grid


def check_rows(count: int, options: FileOptions, *, spare: int = 0) -> None:
    if count > options.max_rows + spare:
        raise InputError(f"it has more than {options.max_rows} rows, the limit set by `max_rows`")


def check_columns(count: int, options: FileOptions) -> None:
    """Refuse a file that is too wide even before its categories are encoded."""
    if count > options.max_columns + len(options.drop) + 2:  # the target and the group
        raise InputError(
            f"it has {count} columns, and `max_columns` sets a limit of {options.max_columns}"
        )


def _without_empty_end(fields: Sequence[str]) -> Sequence[str]:
    end = len(fields)
    while not fields[end - 1]:
        end -= 1
    return fields[:end]
