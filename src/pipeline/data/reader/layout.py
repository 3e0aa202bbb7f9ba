"""Where the table is among a file's rows: comments, title, header, units, data and footer.

Whatever is skipped gets a note, and a row that could be data is never skipped.
"""

import re
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from pipeline.data.reader.cells import MISSING_NUMBER, first_cell, is_number, shorten
from pipeline.data.reader.grid import TOP_ROWS, Grid, Named, check_columns
from pipeline.data.reader.options import FileOptions
from pipeline.errors import InputError

_SUMMARY = re.compile(r"(grand |sub)?(totals?|sum|mean|average|summe|gesamt|mittelwert)\b.*", re.I)
_SUMMARY_ROWS = 4
_STARTS_AS_NUMBER = re.compile(r"\W{0,2}[0-9][0-9.,]*(?![0-9/])")


def find_table(grid: Grid, options: FileOptions) -> Named:
    """Return the columns' names and the data rows. With no header, a name is a position."""
    grid, options = _without_row_names(_without_footer(grid, options), options)
    grid = _without_doubled_tabs(_without_title(grid, options), options)
    _check_widths(grid)
    grid = _without_empty_edges(grid)
    check_columns(grid.cells.shape[1], options)
    grid = replace(grid, emptied=tuple(at for at in grid.emptied if at > grid.cells.index[0]))
    if _has_header(grid, options):
        names = grid.cells.iloc[0].tolist()
        grid = replace(grid.rows(slice(1, None)), first_line=grid.cells.index[0] + 1)
        repeats = np.array(grid.cells.iloc[:, -1] == names[-1])
        repeats[repeats] = (grid.cells[repeats] == names).all(axis=1)
        if repeats.any():
            grid = grid.noting(f"Skipped {repeats.sum()} repeat(s) of the header.")
        grid = _without_units(grid.rows(~repeats), options)
    else:
        names = [str(position) for position in range(grid.cells.shape[1])]
        grid = replace(grid, header=False, first_line=1)
        if options.header is None:
            grid = grid.noting(f"Found no header: {grid.place(0)} is read as data.")
        if grid.delimiter is not None and grid.widths.min() > grid.cells.columns[-1] + 1:
            grid = grid.noting(
                f"Every line ends in an empty field, so the last column is {names[-1]}."
            )
    if not len(grid):
        raise InputError("there are no rows below its header")
    if options.skip_footer is None:
        _refuse_summary_rows(grid, options)
    return names, grid


def _filled(row: list[str]) -> list[str]:
    return [cell for cell in row if cell]


def _without_title(grid: Grid, options: FileOptions) -> Grid:
    if options.skip_rows is not None:
        return grid
    top = grid.top()
    widths = grid.widths.iloc[:TOP_ROWS].tolist()
    width = int(grid.widths.mode().max())
    fullest = max(len(_filled(row)) for row in top[len(top) // 2 :])
    named = [position for position, row in enumerate(top) if options.is_header(row)]
    if named and options.header is not False:
        # A title or a class label may also spell the target's name.
        start = min(
            named,
            key=lambda position: (
                len(_filled(top[position])) * 2 <= fullest,
                widths[position] != width,
                sum(map(is_number, top[position])) == sum(map(is_number, top[-1])) > 0,
                -len(_filled(top[position])),
            ),
        )
        for position, row in enumerate(top[:start]):
            if widths[position] == width and sum(map(is_number, row)) * 2 > fullest:
                raise InputError(
                    f"{grid.place(position)} looks like data, but the header seems to be "
                    f"{grid.place(start)}",
                    "Set `skip_rows` to the number of lines above the header",
                )
    else:
        start = 0
        while start < len(top) - 1:
            cells = _filled(top[start])
            sparse = len(cells) * 2 <= fullest or (widths[start] != width and len(cells) != fullest)
            if not sparse or is_number(cells[0]) or sum(map(is_number, cells)) > 1:
                break
            if widths[start] == width and options.is_value(cells[0]):
                break
            doubtful = not options.header and _could_be_row(grid, start, start + 1, options)
            if doubtful or (widths[start] == width and any(map(is_number, cells))):
                raise InputError(
                    f"{grid.place(start)}, {shorten(' '.join(cells))}, could be a title or data",
                    "Set `skip_rows` to the number of lines above the table, even if it is 0",
                )
            start += 1
    if not start:
        return grid
    title = shorten(" ".join(_filled(top[0])))
    note = f"Skipped what is above {grid.place(start)}, from {title}."
    return grid.rows(slice(start, None)).noting(options.advise(note, "`skip_rows` overrides this."))


def without_last_rows(grid: Grid, options: FileOptions) -> Grid:
    if (options.skip_footer or 0) >= len(grid):
        raise InputError("`skip_footer` leaves no rows")
    return grid.rows(slice(-options.skip_footer)) if options.skip_footer else grid


def _without_row_names(grid: Grid, options: FileOptions) -> tuple[Grid, FileOptions]:
    """Drop the row names that R writes, for which the header has no field."""
    top, width = grid.top(), int(grid.widths.iloc[-1])
    start = int((grid.widths == width).argmax())
    if (
        not start
        or options.header is False
        or width < 3
        or grid.widths.iloc[start - 1] != width - 1
    ):
        return grid, options
    header, names = top[min(start, len(top)) - 1][: width - 1], grid.cells[0].iloc[start:]
    named = options.header or options.is_header(header)
    if (
        not all(header)
        or grid.cells.index[start] - grid.cells.index[start - 1] > 1
        or not names.is_unique
        or names.str.fullmatch(r"|[-+]?[0-9]*[.,][0-9].*").any()
        or (grid.cells[width - 1].iloc[start:] == "").all()
        or any(options.is_header(row) for row in top[start : start + 1])
        or start >= len(top)
        or not (named or _is_data(top[start:], header))
    ):
        return grid, options
    if not named and (names != np.arange(1, len(names) + 1).astype(str)).any():
        raise InputError(
            f"{grid.place(start - 1)} is one field short, like a header above R's row names",
            f"Set `header: true` if it is, or `skip_rows: {grid.cells.index[start] - 1}` for a "
            "title",
        )
    cells = grid.cells.iloc[start - 1 :, 1:].set_axis(grid.cells.columns[:-1], axis=1).copy()
    cells.iloc[0, : width - 1] = header
    grid = replace(grid, cells=cells, widths=(grid.widths.iloc[start - 1 :] - 1))
    grid.widths.iloc[0] = width - 1
    note = (
        f"Read {grid.place(0)} as the header, and left out the row names that it has no field for."
    )
    return grid.noting(note), options.model_copy(update={"header": True, "skip_rows": 0})


def _is_data(rows: list[list[str]], header: list[str]) -> bool:
    """Return whether these rows lack a header of their own, and `header` has no number in it."""
    numbers = _number_columns(rows[1:])
    return not any(map(is_number, header)) and any(is_number(rows[0][at]) for at in numbers)


def _without_footer(grid: Grid, options: FileOptions) -> Grid:
    if options.skip_footer is not None:
        return grid
    end = len(grid)
    while end > max(2, len(grid) - TOP_ROWS):
        cells = _filled(grid.cells.iloc[end - 1].tolist())
        if len(cells) > 1 or is_number(cells[0]) or options.is_value(cells[0]):
            break
        end -= 1
    while end < len(grid) and _could_be_row(grid, end, end - 1, options):
        end += 1
    if end == len(grid):
        return grid
    text = shorten(_filled(grid.cells.iloc[end].tolist())[0])
    return grid.rows(slice(end)).noting(
        f"Skipped the text below the table, from {text} on {grid.place(end)}."
    )


def _could_be_row(grid: Grid, position: int, neighbour: int, options: FileOptions) -> bool:
    """Return whether a lone text adjoins the table, has all its fields, and lies among words."""
    lines, column = grid.cells.index, grid.cells.iloc[:, int(grid.filled[position].argmax())]
    return (
        options.keeps_rows
        and abs(lines[position] - lines[neighbour]) == 1
        and grid.widths.iloc[position] >= grid.widths.iloc[neighbour]
        and not re.match("[-+.]?[0-9]", column.iloc[neighbour])
    )


def _without_doubled_tabs(grid: Grid, options: FileOptions) -> Grid:
    """Merge tabs that only align columns, which leave as many values on every line."""
    if grid.delimiter != "\t":
        return grid
    filled = grid.filled
    counts = filled.sum(axis=1)
    if (counts != counts[0]).any() or (filled == filled[0]).all():
        return grid
    if grid.widths.nunique() == 1:
        if options.delimiter is not None:
            return grid
        raise InputError(
            "its doubled tabs could align columns or mark empty cells",
            "Set `delimiter` to 'whitespace' for the first, or 'tab' for the second",
        )
    values = grid.cells.to_numpy()[filled].reshape(len(grid), -1)
    cells = pd.DataFrame(values, grid.cells.index, dtype="str")
    grid = replace(grid, cells=cells, widths=pd.Series(counts, cells.index))
    return grid.noting("Read each run of tabs as one delimiter.")


def _check_widths(grid: Grid) -> None:
    """Refuse a line with fewer or more fields than the first. Empty fields at the end may vary."""
    filled = grid.filled
    used = filled.shape[1] - filled[:, ::-1].argmax(axis=1)
    widths = grid.widths.to_numpy()
    wrong = np.flatnonzero((widths < used[0]) | (used > widths[0]))
    if len(wrong):
        raise InputError(
            f"{grid.place(wrong[0])} has {widths[wrong[0]]} field(s) but {grid.place(0)} has "
            f"{widths[0]}, with {grid.delimiter!r} as the delimiter",
            "Mend the line, or set `delimiter`, or `skip_rows` or `skip_footer` for lines that are "
            "not part of the table",
        )


def _without_empty_edges(grid: Grid) -> Grid:
    used = np.flatnonzero(grid.filled.any(axis=0))
    first = used[0] if grid.delimiter is None else 0  # on a sheet, a table can start anywhere
    return replace(grid, cells=grid.cells.iloc[:, first : used[-1] + 1])


def _number_columns(rows: list[list[str]]) -> list[int]:
    """Return the positions of the columns in which most of these rows hold numbers."""
    positions = []
    for position, column in enumerate(zip(*rows, strict=True)):
        values = [cell for cell in column if cell.lower() not in MISSING_NUMBER]
        if sum(map(is_number, values)) * 2 > len(values):
            positions.append(position)
    return positions


def _has_header(grid: Grid, options: FileOptions) -> bool:
    if options.header is not None:
        return options.header
    first, *rest = grid.top()
    if options.is_header(first) or not rest:
        return True
    above_numbers = [first[position] for position in _number_columns(rest)]
    numbers = [cell for cell in above_numbers if is_number(cell)]
    words = [cell for cell in above_numbers if cell.lower() not in MISSING_NUMBER]
    if words and not numbers:
        return True
    if numbers and len(numbers) == len(words) and not _could_be_names(numbers, grid):
        return False
    if isinstance(options.target, str):
        return True  # so that the message lists the names that are there
    raise InputError(
        f"{grid.place(0)}, {shorten(' '.join(first))}, could be names or data",
        "Set `header` to true or false",
    )


def _could_be_names(numbers: list[str], grid: Grid) -> bool:
    """Return whether numbers may be a header: positions, years, or beside a word like `class`."""
    for _, column in grid.cells.items():
        if not is_number(column.iloc[0]) and column.iloc[0].lower() not in MISSING_NUMBER:
            counts = column.value_counts()
            if counts[column.iloc[0]] == 1 and len(counts) * 4 < len(column):
                return True
    values = pd.to_numeric(pd.Series(numbers).str.replace(",", "."), errors="coerce")
    steps = [after - before for before, after in pairwise(values)]
    if len(steps) < 3:
        return bool(steps) and all(step == 1 for step in steps)
    return all(step > 0 for step in steps) or all(step == steps[0] != 0 for step in steps)


def _without_units(grid: Grid, options: FileOptions) -> Grid:
    if len(grid) < 3:
        return grid
    first, *rest = grid.top()
    above_numbers = [first[position] for position in _number_columns(rest)]
    words = [
        cell
        for cell in above_numbers
        if cell.lower() not in MISSING_NUMBER and cell not in options.missing
    ]
    if len(words) < 2 or options.is_header(first):
        return grid
    if any(is_number(cell) or _STARTS_AS_NUMBER.match(cell) for cell in above_numbers):
        return grid
    if any(map(options.is_value, words)):
        return grid
    text = shorten(" ".join(_filled(first)))
    return grid.rows(slice(1, None)).noting(f"Skipped {grid.place(0)}, {text}, as a row of units.")


def _refuse_summary_rows(grid: Grid, options: FileOptions) -> None:
    for position in range(max(0, len(grid) - _SUMMARY_ROWS), len(grid)):
        row = grid.cells.iloc[position]
        key = row.index[(row != "").argmax()]
        above = grid.cells[key].iloc[:position]
        summary = position and _SUMMARY.fullmatch(row[key]) and not options.is_value(row[key])
        if summary and not (above == row[key]).any():
            raise InputError(
                f"{grid.place(position)} starts with {shorten(row[key])}, like a summary of the "
                "rows above",
                f"Set `skip_footer: {len(grid) - position}` (one more for each line of text below "
                "the table), or `skip_footer: 0` if it is data",
            )


def without_comments(grid: Grid, lines: pd.Series, options: FileOptions) -> Grid:
    """Drop the comments among the `lines` that start with #, and keep a header, colour or #N/A."""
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
            note = (
                f"Read {doubtful.sum()} line(s) that start with # as data: "
                f"{first_cell(first[doubtful])}."
            )
            grid = grid.noting(options.advise(note, "`comments: true` skips them."))
    comments = marked & ~data
    comments[comments] = [not options.is_value(cell) for cell in grid.cells[0][comments]]
    comments[_header(grid, comments & whole, plain, options)] = False
    if comments.all():
        raise InputError(
            "every line starts with #, like a comment", "Set `comments: false` for data"
        )
    if not comments.any():
        return grid
    start = grid.place(int(comments.argmax()))
    note = f"Skipped {comments.sum()} line(s) that start with #, from {start}."
    return grid.rows(~comments).noting(options.advise(note, "`comments: false` reads them."))


def _header(grid: Grid, comments: np.ndarray, plain: np.ndarray, options: FileOptions) -> list[int]:
    """Find the comment that names the columns, as NumPy writes it, unless a plain row does."""
    found, named = list[int](), isinstance(options.target, str)
    for position, row in enumerate([] if options.header is False else grid.top()):
        words = options.header or not all(is_number(cell.lstrip("# ")) for cell in row if cell)
        if comments[position] and (options.is_header(row) if named else words):
            found = [position]
        elif plain[position] and options.is_header(row) and not any(map(is_number, row)):
            return []
        elif plain[position] and (found or not named):
            stated = options.header and grid.delimiter != "whitespace"
            return found if named or stated or any(map(is_number, row)) else []
    return found
