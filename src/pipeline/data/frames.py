"""Between DataFrames of raw rows and `Table.x`, for the predictions of a saved model."""

import numpy as np
import pandas as pd
from pandas.api import types

from pipeline.data.cells import NUMBER, as_labels, as_text, is_missing, name_key, tidy
from pipeline.data.dates import days_since_1970, parse_dates
from pipeline.data.numerals import parse_numbers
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
    if column.kind == "date" and types.is_datetime64_any_dtype(values):
        return days_since_1970(values)
    plain = types.is_any_real_numeric_dtype(values) and not column.missing
    if column.kind == "number" and plain and not np.isinf(values.dropna()).any():
        return values.dropna().astype(np.float64)
    cells = tidy(pd.Series([as_text(value) for value in values], dtype="str", name=column.name))
    cells = cells[~is_missing(cells, column.missing, among_numbers=column.kind != "category")]
    if not len(cells):
        return pd.Series(dtype=np.float64)
    if column.kind == "number":
        return parse_numbers(cells, ".")
    if column.kind == "date":
        return parse_dates(cells, column.date_format)
    return _codes(as_labels(cells), column.levels)


def _codes(labels: pd.Series, levels: tuple[str, ...]) -> pd.Series:
    codes = labels.map({level: float(code) for code, level in enumerate(levels)}).astype(np.float64)
    # pandas loads the code 007 as 7, and 1.50 as 1.5.
    spelt = pd.Series(levels, dtype="str")
    numeric = parse_numbers(spelt[spelt.str.fullmatch(NUMBER["."])], ".").drop_duplicates(
        keep=False
    )
    by_value = {as_text(value): float(code) for code, value in numeric.items()}
    return codes.fillna(labels.map(by_value).astype(np.float64))
