"""Workbooks. Any cell may hold anything, so the table is found as it is in a text file."""

import io
import re
import zipfile
import zlib
from dataclasses import replace
from functools import reduce

import pandas as pd
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum

from pipeline.data.reader.cells import as_text, spelt
from pipeline.data.reader.grid import TOP_ROWS, Grid, Named, check_bytes, check_columns, check_rows
from pipeline.data.reader.layout import find_table, without_last_rows
from pipeline.data.reader.options import FileOptions, name_key
from pipeline.errors import InputError

_CELL_COST = 10  # as many cells of another format take the memory of one in a workbook
_ODS_TAG = re.compile(rb"<table:(?:covered-)?table-(row|cell)(?=[\s/>])([^>]*)>")
_ODS_REPEATS = re.compile(rb'-repeated="([0-9]{1,18})"')
_XLSX_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]{1,3})([0-9]+)"[^>]*(?<!/)><[^/]')


def read_workbook(content: bytes, options: FileOptions) -> Named:
    try:
        if zipfile.is_zipfile(io.BytesIO(content)):
            _check_archive(content, options)
        with CalamineWorkbook.from_filelike(io.BytesIO(content)) as workbook:
            sheet = _choose_sheet(workbook, options)
            chosen = options.sheet is None and len(workbook.sheet_names) > 1
    except (CalamineError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"it cannot be read as a workbook: {error}") from None
    check_rows(sheet.height, options, spare=TOP_ROWS)
    check_columns(sheet.width, options)
    _check_span(sheet.height, sheet.width, options)
    rows = sheet.to_python()
    top, left = sheet.start or (0, 0)
    for (first, column), (last, last_column) in sheet.merged_cell_ranges or []:
        # A cell merged downwards shows its value on every row, but stores it on the first alone.
        if column == last_column and top <= first and 0 <= column - left < sheet.width:
            for row in rows[first - top + 1 : last - top + 1]:
                row[column - left] = rows[first - top][column - left]
    lines = pd.RangeIndex(top + 1, top + 1 + len(rows), name="row")
    stored = pd.DataFrame(rows, lines, dtype=object).loc[(options.skip_rows or 0) + 1 :]
    text = pd.DataFrame({key: spelt(cells) for key, cells in stored.items()}, stored.index)
    notes = (f"Read the sheet {sheet.name!r}.",) if chosen else ()
    grid = Grid(text, pd.Series(sheet.width, text.index), notes=notes).without_empty_rows()
    names, grid = find_table(without_last_rows(grid, options), options)
    cells = {key: _typed(text, stored[key][text.index]) for key, text in grid.cells.items()}
    return names, replace(grid, cells=pd.DataFrame(cells))


def _check_archive(content: bytes, options: FileOptions) -> None:
    """Check the limits before calamine, which makes room for every cell up to the furthest."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        check_bytes(sum(member.file_size for member in archive.infolist()), options)
        for name in archive.namelist():
            if re.fullmatch(r"xl/worksheets/[^/]*\.xml", name):
                _check_span(*_xlsx_span(archive.read(name)), options)
            elif name == "content.xml":
                for sheet in archive.read(name).split(b"<table:table "):
                    _check_span(*_ods_span(sheet), options)


def _xlsx_span(sheet: bytes) -> tuple[int, int]:
    """Count a sheet's rows and columns up to its furthest filled cell."""
    height, columns = 0, {b"A"}
    for cell in _XLSX_CELL.finditer(sheet):
        height = max(height, int(cell[2]))
        columns.add(cell[1])
    return height, max(reduce(lambda n, letter: 26 * n + letter - 64, one, 0) for one in columns)


def _ods_span(sheet: bytes) -> tuple[int, int]:
    row = column = height = width = 0
    for tag in _ODS_TAG.finditer(sheet):
        count = int(repeats[1]) if (repeats := _ODS_REPEATS.search(tag[2])) else 1
        row, column = (row + count, 0) if tag[1] == b"row" else (row, column + count)
        if b"value-type" in tag[2]:
            height, width = row, max(width, column)
    return height, width


def _check_span(height: int, width: int, options: FileOptions) -> None:
    if height * width > (most := options.max_cells // _CELL_COST):
        raise InputError(
            f"a sheet spans {height:,} rows of {width:,} columns, and `max_cells` allows a "
            f"workbook {most:,} cells. Clear any cell that lies far from the table"
        )


def _typed(text: pd.Series, stored: pd.Series) -> pd.Series:
    """Restore a column's stored numbers, so that no decimal mark applies to them."""
    numbers = stored.map(type).isin([int, float])
    if not numbers.any():
        return text
    values = stored.where(numbers).astype(float)
    return values if (numbers | (text == "")).all() else values.astype(object).where(numbers, text)


def _choose_sheet(workbook: CalamineWorkbook, options: FileOptions) -> CalamineSheet:
    names = [
        sheet.name for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet
    ]
    listed = ", ".join(map(repr, names))
    if isinstance(options.sheet, int) and -len(names) <= options.sheet < len(names):
        return workbook.get_sheet_by_name(names[options.sheet])
    if options.sheet is not None:
        for name in names:
            if name_key(name) == name_key(str(options.sheet)):
                return workbook.get_sheet_by_name(name)
        raise InputError(f"`sheet` is {options.sheet!r}, but its sheets, from 0, are {listed}")
    sheets = [sheet for sheet in map(workbook.get_sheet_by_name, names) if sheet.height]
    if not sheets:
        raise InputError("there is no data in it")
    if len(sheets) > 1:
        sheets = [sheet for sheet in sheets if _has_header(sheet, options)] or sheets
    if len(sheets) > 1:
        listed = ", ".join(repr(sheet.name) for sheet in sheets)
        raise InputError(f"the table could be on any of the sheets {listed}", "Set `sheet`")
    return sheets[0]


def _has_header(sheet: CalamineSheet, options: FileOptions) -> bool:
    return any(options.is_header([*map(as_text, row)]) for row in sheet.to_python(nrows=TOP_ROWS))
