"""Catalogue files to tables. Their bytes are pinned, so nothing here is detected or guessed."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np

from pipeline.data.catalogue import CatalogueEntry, Layout
from pipeline.data.table import Column, Table


def parse_files(entry: CatalogueEntry, contents: Sequence[bytes]) -> Table:
    """Join the rows of an entry's files, given in the entry's order."""
    layout = entry.layout
    rows = [row for content in contents for row in _rows(content, layout)]
    cells = dict(zip(layout.columns, zip(*rows, strict=True), strict=True))
    return assemble(entry, [cells[name] for name in entry.columns], cells[layout.target])


def assemble(
    entry: CatalogueEntry, features: Sequence[Sequence[Any]], target: Sequence[Any]
) -> Table:
    """A table from the cells (column, row) of the features and (row,) of the target."""
    x = np.empty((len(target), len(features)))
    columns = []
    for position, (name, cells) in enumerate(zip(entry.columns, features, strict=True)):
        if name in entry.layout.categories:
            levels, x[:, position] = _levels_and_codes(cells)
            columns.append(Column(name, "category", levels))
        else:
            x[:, position] = [np.nan if cell == "?" else float(cell) for cell in cells]
            columns.append(Column(name, "number"))
    if entry.task == "regression":
        return Table(x, np.array(target, dtype=np.float64), tuple(columns), entry.target)
    classes, y = _levels_and_codes(target)
    return Table(x, y, tuple(columns), entry.target, classes)


def _rows(content: bytes, layout: Layout) -> list[list[Any]]:
    rows: list[list[Any]]
    if layout.sheet is None:
        rows = [line.split(layout.delimiter) for line in content.decode("ascii").splitlines()]
    else:
        from python_calamine import load_workbook

        rows = load_workbook(io.BytesIO(content)).get_sheet_by_index(layout.sheet).to_python()
    filled = [row[: len(layout.columns)] for row in rows if any(cell != "" for cell in row)]
    return filled[1:] if layout.header else filled


def _levels_and_codes(cells: Sequence[str]) -> tuple[tuple[str, ...], np.ndarray]:
    levels, codes = np.unique([cell.removesuffix(".0") for cell in cells], return_inverse=True)
    return tuple(levels.tolist()), codes.astype(np.int64)
