"""Which lines that start with # are comments. A header, a colour or #N/A may start so too."""

from dataclasses import replace

import numpy as np
import pandas as pd

from pipeline.data.cells import MISSING_NUMBER, first_cell
from pipeline.data.grid import Grid
from pipeline.data.layout import holds_target
from pipeline.data.numerals import is_number
from pipeline.data.options import FileOptions
from pipeline.errors import InputError


def without_comments(grid: Grid, lines: pd.Index, options: FileOptions) -> Grid:
    """`lines` are the numbers of those that start with #."""
    marked = grid.cells.index.isin(lines)
    if options.comments is False or not marked.any():
        return grid
    width = (grid.widths if marked.all() else grid.widths[~marked]).mode().max()
    whole = marked & (grid.widths >= width) & ~grid.filled()[:, width:].any(axis=1)
    comments = marked.copy()
    if options.comments is None:
        data = whole.to_numpy() & _could_be_values(grid.cells[0], marked)
        comments &= ~data
        labels = grid.cells[0][data & (np.arange(len(grid)) > 0)]
        labels = labels[~labels.str.lower().isin(MISSING_NUMBER)]
        if 0 < len(labels) * 2 < len(grid):
            grid = grid.noting(
                f"Read {len(labels)} line(s) that start with # as data: {first_cell(labels)}. "
                "`comments: true` skips them."
            )
    if comments.all():
        raise InputError("every line starts with #, like a comment. Set `comments: false` for data")
    header = _header(grid, whole.to_numpy(), int(comments.argmin()), options)
    if header is not None:
        comments[header] = False
        if grid.delimiter == "whitespace":
            grid = replace(grid, cells=grid.cells.copy())
            grid.cells.iloc[header, 0] = grid.cells.iloc[header, 0].removeprefix("#")
    if not comments.any():
        return grid
    return grid.rows(~comments).noting(
        f"Skipped {comments.sum()} line(s) that start with #, from "
        f"{grid.place(int(comments.argmax()))}. `comments: false` reads them."
    )


def _could_be_values(first: pd.Series, marked: np.ndarray) -> np.ndarray:
    """From each line's first cell. A row that is commented out looks like the others."""
    others = first[~marked]
    if len(others) <= 1:
        return np.ones(len(first), dtype=bool)
    labels = others.str.match(r"[-+.]?[0-9]").mean() < 0.5
    new = first.str.match("#[^ #]") & ~first.str.removeprefix("#").isin(others)
    return (first.str.lower().isin(MISSING_NUMBER) | (new & labels)).to_numpy()


def _header(grid: Grid, whole: np.ndarray, start: int, options: FileOptions) -> int | None:
    """The comment that names the columns, as NumPy writes it, unless the row at `start` does."""
    first = grid.cells.iloc[start].tolist()
    if options.header is False or holds_target(first, options):
        return None
    for position in np.flatnonzero(whole[:start])[::-1]:
        row = [cell.removeprefix("#").strip() for cell in grid.cells.iloc[position] if cell]
        words = options.header or not all(map(is_number, row))
        by_position = isinstance(options.target, int) and words and any(map(is_number, first))
        if by_position or holds_target(row, options):
            return int(position)
    return None
