"""Warnings about columns that would flatter or spoil a comparison: ids, leaks and odd values."""

import re

import numpy as np
import pandas as pd

from pipeline.data.cells import as_text, first_cell
from pipeline.data.table import Column, Floats, Table

_ID_NAME = re.compile(r"(?i:(.*[ _.-])?id|(row|index|unnamed: \d+))|.*[a-z](Id|ID)")
_ENOUGH_ROWS = 20  # with fewer, chance alone would raise these warnings
_MANY_LEVELS = 100
_LEAK_CORRELATION = 0.999
_RANKED_ROWS = 5_000  # about as many show a correlation as well as all do
_FAR, _WILD = 3, 50  # distances from the other values, in their range


def suspect_columns(table: Table) -> list[str]:
    """One warning or none for each column."""
    warnings = []
    if not table.classes and len(table) >= _ENOUGH_ROWS and (np.diff(table.y) == 1).all():
        warnings.append(f"The target {table.target!r} counts the rows. Check `target`.")
    for column, all_values in zip(table.columns, np.ascontiguousarray(table.x.T), strict=True):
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


def suspect_values(values: Floats, cells: pd.Series) -> list[str]:
    """A warning or none, on a code for a missing value such as -999, or on a wild cell."""
    ordered = np.sort(values[~np.isnan(values)])
    if len(ordered) < _ENOUGH_ROWS:
        return []
    for end in ordered[[0, -1]]:
        if _is_sentinel(end, ordered):
            text = as_text(cells.iloc[np.argmax(values == end)])
            marker = repr(text) if "," in text else text
            return [
                f"Column {cells.name!r} holds {text} in {np.sum(values == end)} rows, far from all "
                f"its other values. If that marks a missing value, set `missing: [{marker}]`."
            ]
    # In a column that is mostly zeros, the distinct values show the range better than the rows do.
    spreads = [part for part in (ordered, np.unique(ordered)) if len(part) >= _ENOUGH_ROWS]
    ends = [part[at] for part in spreads for at in (2 + len(part) // 100, -3 - len(part) // 100)]
    low, high = min(ends), max(ends)
    distances = np.fmax(low - values, values - high)
    if high == low or not (count := np.sum(distances > _WILD * (high - low))):
        return []
    wildest = first_cell(cells.iloc[[np.nanargmax(distances)]])
    return [
        f"In column {cells.name!r}, {wildest}, while nearly all values lie from {low:.4g} to "
        f"{high:.4g} ({count} such cell(s) in all). Scaling by it flattens the rest. If it is "
        "wrong, mend it or list it under `missing`."
    ]


def _is_sentinel(end: float, ordered: Floats) -> bool:
    """Whether the least or greatest value is repeated, round, and apart from varied others."""
    others = ordered[ordered != end]
    round_number = end % 1 == 0 or set(as_text(end)) <= set("-.9")
    if len(others) > len(ordered) - 2 or not round_number or np.count_nonzero(np.diff(others)) < 4:
        return False
    gap = max(others[0] - end, end - others[-1])
    return bool(gap > _FAR * np.ptp(others) or (end <= -9 and others[0] >= 0))


def _looks_like_id(column: Column, values: Floats) -> bool:
    whole = bool((values == np.round(values)).all())
    if column.kind not in ("number", "category") or not whole:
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
    pair = pd.DataFrame({"x": values, "y": y}).iloc[:: len(y) // _RANKED_ROWS | 1]
    return bool(abs(pair.corr("spearman").iloc[0, 1]) >= _LEAK_CORRELATION)
