"""Checks of a table before training: how it was read, suspect columns and duplicate rows."""

import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from pipeline.data.reader.cells import as_text, first_cell, shorten
from pipeline.data.splits import partition
from pipeline.data.table import TEST, TRAIN, Column, Floats, Indices, Table
from pipeline.record.schema import Splits

_ID_NAME = re.compile(r"(?i:(.*[ _.-])?id|(row|index|unnamed: \d+))|.*[a-z](Id|ID)")
_ENOUGH_ROWS = 20  # with fewer, chance alone would raise these warnings
_MANY_LEVELS = 100
_LEAK_CORRELATION = 0.999
_RANKED_ROWS = 5_000  # about as many show a correlation as well as all do
_FAR, _WILD = 3, 50  # distances from the other values, in their range
SPLITS_COUNTED = 20  # the most splits on which copies are counted
_SHOWN_LABELS = 6
SHOWN: dict[str, Callable[[float], str]] = {
    "number": lambda value: f"{value:.7g}",
    "date": lambda days: str(np.datetime64(int(np.floor(days)), "D")),
    "time": lambda days: str(np.datetime64(round(days * 86_400), "s"))[-8:],
    "duration": lambda days: f"{days:.7g} days",
}


def describe(table: Table) -> list[tuple[str, str]]:
    """List (column, how it was read) for each input, the target, and any groups or split."""
    lines = [
        (column.name, _column(column, values))
        for column, values in zip(table.columns, table.x.T, strict=True)
    ]
    if table.classes:
        target = f"classification, {len(table.classes)} classes: {_counts(table.classes, table.y)}"
    else:
        target = f"regression, {table.y.min():.7g} to {table.y.max():.7g}"
    lines.append((table.target, f"target: {target}"))
    if table.groups is not None:
        sizes = np.unique(table.groups, return_counts=True)[1]
        lines.append(("(group)", f"{len(sizes)} groups of {sizes.min()} to {sizes.max()} rows"))
    if table.tested is not None:
        train, test = (_span((table.tested == side).sum(axis=0)) for side in (TRAIN, TEST))
        given = f"{table.tested.shape[1]} given, with {train} training and {test} test rows"
        lines.append(("(splits)", given))
    if table.times is not None:
        lines.append(("(time)", f"{table.times.max() + 1} different times"))
    return lines


def _span(counts: Indices) -> str:
    return " to ".join(map(str, sorted({counts.min(), counts.max()})))


def _column(column: Column, values: Floats) -> str:
    present = values[~np.isnan(values)]
    if not len(present):
        return f"{column.kind}, all missing"
    if column.kind == "category":
        detail = f"{len(column.levels)} levels: {_counts(column.levels, present)}"
    else:
        low, high = map(SHOWN[column.kind], (present.min(), present.max()))
        detail = f"always {low}" if np.ptp(present) == 0 else f"{low} to {high}"
    gaps = len(values) - len(present)
    return f"{column.kind.replace('time', 'time of day')}, {detail}" + (
        f"; {gaps} missing" if gaps else ""
    )


def _counts(labels: tuple[str, ...], codes: np.ndarray) -> str:
    counts = np.bincount(codes.astype(np.int64), minlength=len(labels))
    shown = [
        f"{shorten(label)} ({count})"
        for label, count in zip(labels[:_SHOWN_LABELS], counts, strict=False)
    ]
    return ", ".join(shown) + (", …" if len(labels) > _SHOWN_LABELS else "")


def suspect_columns(table: Table) -> list[str]:
    """Warn of columns that look like ids, leak the target or have many levels."""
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


def suspect_values(values: Floats, cells: pd.Series, *, true_zeros: bool) -> list[str]:
    """Warn of a likely code for a missing value, such as -999, or of an extreme outlier."""
    ordered = np.sort(values[~np.isnan(values)])
    if len(ordered) < _ENOUGH_ROWS:
        return []
    for end in ordered[[0, -1]]:
        if not (true_zeros and end == 0) and _is_sentinel(end, ordered):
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
    """Return whether an extreme value is repeated, round, and far from varied others."""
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


def originals(table: Table) -> Indices:
    """Return a code (row,) that is shared by rows with the same inputs and target."""
    values = np.column_stack([table.x, table.y]) + 0.0  # Adding zero removes the sign of a zero.
    return pd.factorize(pd.util.hash_pandas_object(pd.DataFrame(values), index=False))[0]


def as_split(table: Table, splits: Splits) -> Table:
    """Return the table with each row's copies in its group, if `group_duplicates` is set.

    Groups that share a copy are merged.
    """
    if not splits.group_duplicates:
        return table
    groups = originals(table)
    if table.groups is not None:
        from scipy.sparse import coo_array, csgraph

        ends = groups, len(table) + table.groups
        links = coo_array((np.ones(len(table), dtype=bool), ends), shape=[ends[1].max() + 1] * 2)
        groups = csgraph.connected_components(links, directed=False)[1][groups]
    return replace(table, groups=groups.astype(np.int64))


def copied_rows(table: Table, splits: Splits, count: int) -> list[Indices]:
    """List the test rows of the first `count` splits that have a copy among their training rows."""
    rows = originals(table)
    if rows.max() + 1 == len(table):
        return [np.arange(0)] * count
    table = as_split(table, splits)
    sides = (partition(table, splits, index) for index in range(count))
    return [test[np.isin(rows[test], rows[train])] for train, test in sides]


def copied_share(table: Table, splits: Splits) -> float:
    """Return the share of test rows that have a copy among their split's training rows."""
    rows = originals(table)
    if rows.max() + 1 == len(table):
        return 0.0
    table, count = as_split(table, splits), min(splits.total, SPLITS_COUNTED)
    sides = (partition(table, splits, index) for index in range(count))
    return float(np.concatenate([np.isin(rows[test], rows[train]) for train, test in sides]).mean())


def copies_note(share: float, splits: Splits) -> str:
    """Return the warning about copies of test rows, or "" if there are none."""
    if not share:
        return ""
    note = (
        f"{100 * share:.3g}% of the test rows have a copy among the training rows, which favours "
        "methods that memorise."
    )
    if not splits.given and splits.time is None:
        note += " Set `group_duplicates: true` on the dataset to keep copies on one side."
    return note
