"""Workbooks and Parquet, whose cells have types of their own."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum

from pipeline.data.cells import as_text, name_key, tidy
from pipeline.data.grid import TOP_ROWS, Grid, build_grid, check_columns, check_rows
from pipeline.data.options import FileOptions
from pipeline.errors import InputError


def read_workbook(options: FileOptions) -> Grid:
    try:
        with options.path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            sheet = _choose_sheet(workbook, options)
            n_sheets = len(workbook.sheet_names)
    except CalamineError as error:
        raise InputError(f"it cannot be read as a workbook: {error}") from None
    check_rows(sheet.height, options, spare=TOP_ROWS)
    check_columns(sheet.width, options)
    values = sheet.to_python()
    top, left = sheet.start or (0, 0)
    for (first, column), (last, last_column) in sheet.merged_cell_ranges or []:
        # A cell merged downwards shows its value on every row, but stores it on the first alone.
        if column == last_column and top <= first and 0 <= column - left < sheet.width:
            for row in values[first - top + 1 : last - top + 1]:
                row[column - left] = values[first - top][column - left]
    lines = range(top + 1, top + 1 + len(values))
    rows = (
        (line, [as_text(value) for value in row])
        for line, row in zip(lines, values, strict=True)
        if line > (options.skip_rows or 0)
    )
    grid = build_grid(rows, options, noun="row")
    stored = pd.DataFrame([[type(value) in (int, float) for value in row] for row in values], lines)
    grid = replace(grid, stored=stored)
    if options.sheet is None and n_sheets > 1:
        return grid.noting(f"Read the sheet {sheet.name!r}.")
    return grid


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
    if len(sheets) > 1 and isinstance(options.target, str):
        sheets = [sheet for sheet in sheets if _mentions(sheet, options.target)] or sheets
    if len(sheets) > 1:
        listed = ", ".join(repr(sheet.name) for sheet in sheets)
        raise InputError(f"the table could be on any of the sheets {listed}. Set `sheet`")
    return sheets[0]


def _mentions(sheet: CalamineSheet, name: str) -> bool:
    top = sheet.to_python(nrows=TOP_ROWS)
    return name_key(name) in {name_key(as_text(value)) for row in top for value in row}


def read_parquet(options: FileOptions) -> tuple[list[str], Grid]:
    """The columns' names and the rows. An unnamed index that pandas stored is no column."""
    try:
        with options.path.open("rb") as stream, parquet.ParquetFile(stream) as file:
            check_rows(file.metadata.num_rows, options)
            names = [
                name for name in file.schema_arrow.names if not name.startswith("__index_level_")
            ]
            check_columns(len(names), options)
            data = file.read(columns=names)
    except pa.ArrowException as error:
        raise InputError(f"it cannot be read as Parquet: {error}") from None
    if not data.num_rows or not data.num_columns:
        raise InputError("there is no data in it")
    index = pd.RangeIndex(1, data.num_rows + 1, name="row")
    cells = pd.DataFrame(
        {key: _column_as_text(column).set_axis(index) for key, column in enumerate(data.columns)}
    )
    types = data.schema.types
    numeric = [pa.types.is_floating(kind) or pa.types.is_decimal(kind) for kind in types]
    grid = Grid(
        cells,
        widths=pd.Series(len(types), index),
        stored=pd.DataFrame(np.broadcast_to(numeric, cells.shape), index),
        categories=frozenset(key for key, kind in enumerate(types) if pa.types.is_dictionary(kind)),
    )
    return tidy(pd.Series(data.column_names, dtype="str")).tolist(), grid


def _column_as_text(column: pa.ChunkedArray) -> pd.Series:
    if pa.types.is_floating(column.type):
        column = column.cast(pa.float64())
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        return pd.Series(column.cast(pa.string()).fill_null(""), dtype="str")
    return tidy(pd.Series([as_text(value) for value in column.to_pylist()], dtype="str"))
