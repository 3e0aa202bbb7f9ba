"""Cells to numbers, with either decimal mark. Each series of cells is named after its column."""

import contextlib
import re
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa

from pipeline.data.cells import first_cell, holds_numbers, spelt
from pipeline.errors import InputError

_THOUSANDS = {".": ", '’", ",": ". '’"}  # by decimal mark
_NUMBER = {
    mark: f"[-+−]?(?:(?:[0-9]+(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+−]?[0-9]+)?"
    f"|[1-9][0-9]{{0,2}}(?:[{thousands}][0-9]{{3}})+(?:[{mark}][0-9]*)?)"
    for mark, thousands in _THOUSANDS.items()
}
ANY_NUMBER = "|".join(_NUMBER.values())
_LARGEST = 1e150  # beyond it, a variance overflows

Readings = dict[str, pd.Series]  # a column's values, by each decimal mark that fits all its cells


def is_number(cell: str) -> bool:
    return re.fullmatch(ANY_NUMBER, cell) is not None


def parse_numbers(cells: pd.Series, mark: str) -> pd.Series:
    """Correctly rounded float64 values, and NaN where a cell is no number with this mark."""
    if holds_numbers(cells):
        return cells.astype(np.float64)
    if cells.dtype != "str":  # A column of a sheet may hold both numbers and text.
        stored = cells.astype(object).where(_is_stored(cells)).astype(np.float64)
        return stored.fillna(parse_numbers(spelt(cells), mark))
    plain = cells if mark == "." else cells.str.replace(".", "_").str.replace(",", ".")
    with contextlib.suppress(pa.ArrowInvalid):
        if np.isfinite(values := _cast(plain)).all():
            return values
    plain = cells.where(cells.str.fullmatch(_NUMBER[mark]))
    plain = plain.str.replace(f"[{_THOUSANDS[mark]}]", "", regex=True)
    return _cast(plain.str.replace(mark, ".").str.replace("−", "-"))


def _cast(cells: pd.Series) -> pd.Series:
    return pd.Series(np.array(pa.array(cells).cast(pa.float64())), cells.index, copy=False)


def _is_stored(cells: pd.Series) -> list[bool]:
    return [isinstance(cell, float | Decimal) for cell in cells]


def read_both_ways(cells: pd.Series) -> Readings:
    """Empty unless all of these filled cells are numbers."""
    if cells.dtype.kind in "mMb":
        return {}
    first = cells.iloc[:20].tolist() if cells.dtype == "str" else []
    likely = (mark for mark in _NUMBER if all(re.fullmatch(_NUMBER[mark], cell) for cell in first))
    readings = {mark: parse_numbers(cells, mark) for mark in likely}
    return {mark: values for mark, values in readings.items() if values.notna().all()}


def refuse_mixed_marks(cells: pd.Series) -> None:
    points, commas = (cells[parse_numbers(cells, other).isna()] for other in ",.")
    raise InputError(
        f"column {cells.name!r} mixes decimal marks: {first_cell(points)} and "
        f"{first_cell(commas)}. Mend the file, or list the column under `categorical` or `drop`"
    )


def settle_mark(
    cells: pd.Series, readings: Readings, proved: set[str], delimiter: str | None, notes: list[str]
) -> str:
    """The column's own mark, or for a cell like 1.234 the mark that other columns have `proved`."""
    if len(readings) == 1 or not len(unclear := cells[readings["."] != readings[","]]):
        return next(iter(readings))
    written = "," if spelt(unclear).str.contains(",").any() else "."
    if len(proved) == 1:
        (mark,) = proved
        if mark != written:
            notes.append(
                f"In column {cells.name!r}, {first_cell(unclear)}: read with a thousands "
                f"separator, since other columns have {mark!r} as their decimal mark."
            )
        return mark
    # Points are decimal unless something hints otherwise: semicolons, or 950 beside 1.050.
    n_texts = len(cells) - (0 if cells.dtype == "str" else sum(_is_stored(cells)))
    hinted = delimiter == ";" or (delimiter != "," and len(unclear) < n_texts)
    if written == "." and not proved and not hinted:
        return "."
    raise InputError(
        f"in column {cells.name!r}, {first_cell(unclear)}, where {written!r} could mark decimals "
        "or thousands. Set `decimal` to '.' or ','"
    )


def checked(values: pd.Series, cells: pd.Series, mark: str) -> pd.Series:
    """The `values` of these filled cells, if each has one that can be computed with."""
    if values.isna().any():
        raise InputError(
            f"in column {cells.name!r}, {first_cell(cells[values.isna()])}, which is no number "
            f"with {mark!r} as the `decimal` mark"
        )
    if (huge := values.abs() > _LARGEST).any():
        raise InputError(
            f"in column {cells.name!r}, {first_cell(cells[huge])}, which is too large. Mend it, or "
            "list it under `missing`"
        )
    return values
