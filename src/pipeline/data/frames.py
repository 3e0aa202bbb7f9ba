"""Between DataFrames of raw rows and `Table.x`, for the predictions of a saved model."""

import numpy as np
import pandas as pd

from pipeline.data.cells import as_labels, as_text, is_missing, name_key, spelt, tidy
from pipeline.data.dates import parse_days
from pipeline.data.numerals import checked, parse_numbers
from pipeline.data.table import Column, Floats
from pipeline.errors import InputError


def frame_to_x(frame: pd.DataFrame, columns: tuple[Column, ...]) -> Floats:
    """Raw rows -> (row, column). Columns are found by name; an unknown level counts as missing."""
    names = [str(name) for name in frame.columns]
    x = np.empty((len(frame), len(columns)))
    for position, column in enumerate(columns):
        values = frame.iloc[:, position_of(column.name, names)]
        values = values.reset_index(drop=True).rename(column.name)
        x[:, position] = _read(values, column).reindex(values.index)
    return x


def position_of(name: str, names: list[str]) -> int:
    """Letter case and spaces matter only between rival names."""
    if name not in names:
        names, key = [name_key(other) for other in names], name_key(name)
    else:
        key = name
    if names.count(key) != 1:
        problem = "more than one column" if key in names else "no column"
        raise InputError(f"the rows have {problem} named {name!r}")
    return names.index(key)


def _read(values: pd.Series, column: Column) -> pd.Series:
    """The values that are present, under their own index."""
    cells = tidy(values.fillna("")) if values.dtype == "str" else values
    if column.kind == "category":
        return _codes(spelt(cells[~is_missing(cells, column.missing, [""])]), column.levels)
    cells = cells[~is_missing(cells, column.missing)]
    if not len(cells):
        return pd.Series(dtype=np.float64)
    if column.kind == "number":
        return checked(parse_numbers(cells, "."), cells, ".")
    return parse_days(cells, column.kind, column.date_format)


def _codes(cells: pd.Series, levels: tuple[str, ...]) -> pd.Series:
    # pandas loads the code 007 as 7, and 1.50 as 1.5.
    numeric = (
        parse_numbers(pd.Series(levels, dtype="str"), ".").dropna().drop_duplicates(keep=False)
    )
    codes = {as_text(value): code for code, value in numeric.items()}
    codes |= {level: code for code, level in enumerate(levels)}
    return (
        cells.map(codes).astype(np.float64).fillna(as_labels(cells).map(codes).astype(np.float64))
    )
