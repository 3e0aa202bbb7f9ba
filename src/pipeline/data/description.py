"""How a table was read, in words, so that a user can spot a misreading."""

from collections.abc import Callable

import numpy as np

from pipeline.data.cells import shorten
from pipeline.data.table import Column, Floats, Table

_SHOWN_LABELS = 6
_SHOWN: dict[str, Callable[[float], str]] = {
    "number": lambda value: f"{value:.7g}",
    "date": lambda days: str(np.datetime64(int(np.floor(days)), "D")),
    "time": lambda days: str(np.datetime64(round(days * 86_400), "s"))[-8:],
    "duration": lambda days: f"{days:.7g} days",
}


def describe(table: Table) -> list[tuple[str, str]]:
    """(column, how it was read) for each input, then the target, then the groups."""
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
        lines.append(
            ("(split)", f"{np.sum(~table.tested)} training, {table.tested.sum()} test rows")
        )
    if table.times is not None:
        lines.append(("(time)", f"{table.times.max() + 1} different times"))
    return lines


def _column(column: Column, values: Floats) -> str:
    present = values[~np.isnan(values)]
    if not len(present):
        return f"{column.kind}, all missing"
    if column.kind == "category":
        detail = f"{len(column.levels)} levels: {_counts(column.levels, present)}"
    else:
        low, high = map(_SHOWN[column.kind], (present.min(), present.max()))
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
