"""Which lines that start with # are comments. A header, a colour or #N/A may start so too."""

import numpy as np
import pandas as pd

from pipeline.data.cells import MISSING_NUMBER, first_cell
from pipeline.data.grid import Grid
from pipeline.data.layout import holds_target
from pipeline.data.numerals import is_number
from pipeline.data.options import FileOptions
from pipeline.errors import InputError


def without_comments(grid: Grid, lines: pd.Series, options: FileOptions) -> Grid:
    """`lines` are those that start with #, by their numbers."""
    marked = grid.cells.index.isin(lines.index)
    if options.comments is False or not marked.any():
        return grid
    tight = grid.cells.index.isin(lines.index[lines.str.match(r"#[^\s#]")])  # as in #ff0000
    widths, filled = grid.widths[~marked | tight], grid.filled
    width = (widths if len(widths) else grid.widths).mode().max()
    whole = (grid.widths >= width).to_numpy() & ~filled[:, width:].any(axis=1)
    plain = whole & ~marked & (filled.sum(axis=1) * 2 > width)  # a header or data, beyond doubt
    data = marked & whole & (options.comments is None)
    if plain.sum() > 1:
        first, others = grid.cells[0], grid.cells[0][plain]
        # A row that is commented out looks like the others behind its #. A label does not.
        labels = data & tight & ~first.str.removeprefix("#").isin(others).to_numpy()
        labels &= others.iloc[1:].str.match(r"[-+.]?[0-9]").mean() < 0.5
        gaps = first.str.lower().isin(MISSING_NUMBER).to_numpy()
        data &= labels | gaps
        if (doubtful := labels & ~gaps & (plain.cumsum() > 0)).any():
            grid = grid.noting(
                f"Read {doubtful.sum()} line(s) that start with # as data: "
                f"{first_cell(first[doubtful])}. `comments: true` skips them."
            )
    comments = marked & ~data
    comments[_header(grid, comments & whole, plain, options)] = False
    if comments.all():
        raise InputError("every line starts with #, like a comment. Set `comments: false` for data")
    if not comments.any():
        return grid
    return grid.rows(~comments).noting(
        f"Skipped {comments.sum()} line(s) that start with #, from "
        f"{grid.place(int(comments.argmax()))}. `comments: false` reads them."
    )


def _header(grid: Grid, comments: np.ndarray, plain: np.ndarray, options: FileOptions) -> list[int]:
    """The comment that names the columns, as NumPy writes it, unless a plain row does."""
    found, named = list[int](), isinstance(options.target, str)
    for position, row in enumerate([] if options.header is False else grid.top()):
        words = options.header or not all(is_number(cell.lstrip("# ")) for cell in row if cell)
        if comments[position] and (holds_target(row, options) if named else words):
            found = [position]
        elif plain[position] and holds_target(row, options) and not any(map(is_number, row)):
            return []
        elif plain[position] and (found or not named):
            stated = options.header and grid.delimiter != "whitespace"
            return found if named or stated or any(map(is_number, row)) else []
    return found
