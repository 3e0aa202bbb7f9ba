"""Warnings about columns that would flatter or spoil a comparison: ids and leaks."""

import re

import numpy as np
import pandas as pd

from pipeline.data.table import Column, Floats, Table

_ID_NAME = re.compile(r"(?i:(.*[ _.-])?id|(row|index|unnamed: \d+))|.*[a-z](Id|ID)")
_ENOUGH_ROWS = 20  # with fewer, chance alone would raise these warnings
_MANY_LEVELS = 100
_LEAK_CORRELATION = 0.999


def suspect_columns(table: Table) -> list[str]:
    """One warning or none for each column."""
    warnings = []
    for column, all_values in zip(table.columns, table.x.T, strict=True):
        present = ~np.isnan(all_values)
        values, y = all_values[present], table.y[present]
        if _looks_like_id(column, values):
            warnings.append(
                f"Column {column.name!r} looks like an id. List it under `drop`, or name it as "
                "`group` if it ties rows together."
            )
        elif _gives_away(column, values, y, classification=bool(table.classes)):
            warnings.append(
                f"Column {column.name!r} gives the target away. List it under `drop` unless it is "
                "known before the target is."
            )
        elif len(column.levels) > _MANY_LEVELS:
            warnings.append(
                f"Column {column.name!r} has {len(column.levels)} categories, and each becomes an "
                "input. Consider `drop` or `group`."
            )
    return warnings


def _looks_like_id(column: Column, values: Floats) -> bool:
    whole = bool((values == np.round(values)).all())
    if column.kind == "date" or not whole:
        return False
    if _ID_NAME.fullmatch(column.name):
        return True
    if len(values) < _ENOUGH_ROWS:
        return False
    distinct = len(np.unique(values))
    if column.kind == "category":
        return distinct > 0.9 * len(values)
    counts_rows = np.ptp(values) < 1.1 * len(values) or (np.diff(values) > 0).all()
    return distinct == len(values) and bool(counts_rows)


def _gives_away(column: Column, values: Floats, y: np.ndarray, *, classification: bool) -> bool:
    if len(values) < _ENOUGH_ROWS or np.ptp(values) == 0 or np.ptp(y) == 0:
        return False
    if column.kind == "category":
        fixed = pd.Series(y).groupby(values).nunique().max() == 1
        return bool(fixed) and len(column.levels) * 3 <= len(values)
    if classification:  # each class has a stretch of the column to itself
        spans = pd.Series(values).groupby(y).agg(["min", "max"]).sort_values("min").to_numpy()
        return bool((spans[:-1, 1] < spans[1:, 0]).all())
    pair = pd.DataFrame({"x": values, "y": y})
    return bool(abs(pair.corr("spearman").iloc[0, 1]) >= _LEAK_CORRELATION)
