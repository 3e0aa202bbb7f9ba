"""The target column of a user's file: which task it sets, and its values."""

import numpy as np
import pandas as pd

from pipeline.data.cells import as_labels, as_text, first_cell, is_among, is_missing, shorten, spelt
from pipeline.data.columns import code_labels
from pipeline.data.dates import temporal_kind
from pipeline.data.numerals import ANY_NUMBER
from pipeline.data.options import FileOptions
from pipeline.data.table import Floats, Indices, Task
from pipeline.errors import InputError

_MANY_CLASSES = 50
_FEW_VALUES = 10


def settle_task(cells: pd.Series, options: FileOptions, *, labels: bool) -> Task:
    """The task as given, or as the target shows it beyond doubt. The file may call it `labels`."""
    filled = cells[~is_missing(cells, options.missing) | is_among(cells, options.not_missing)]
    if not len(filled):
        raise InputError(f"the target {cells.name!r} has no values")
    if options.task is not None or labels:
        return options.task or "classification"
    if (kind := temporal_kind(filled)) == "date":
        raise InputError(f"the target {cells.name!r} holds dates: {first_cell(filled)}")
    if kind == "duration":
        return "regression"
    values = as_labels(spelt(filled.drop_duplicates().iloc[:10_000])).drop_duplicates()
    numbers = values.str.fullmatch(ANY_NUMBER)
    if not numbers.any() or len(values) <= 2:
        return "classification"
    count = int(numbers.sum())
    fractions = not values[numbers].str.fullmatch("[-+]?[0-9]+").all()
    many = count > _MANY_CLASSES or (count > _FEW_VALUES and count * 2 > len(filled))
    if many or (fractions and count > _FEW_VALUES):
        return "regression"
    raise InputError(
        f"the target {cells.name!r} has {len(values)} different values, such as "
        f"{shorten(values.iloc[0])}, which could be amounts or classes. "
        "Set `task` to regression or classification"
    )


def read_classes(
    cells: pd.Series, options: FileOptions, notes: list[str]
) -> tuple[tuple[str, ...], Indices]:
    """The sorted classes, and the rows' codes (row,)."""
    classes, y = code_labels(cells, options, notes)
    if len(classes) < 2:
        raise InputError(f"the target {cells.name!r} has one class only, {shorten(classes[0])}")
    if len(classes) > _FEW_VALUES and len(classes) * 2 > len(cells):
        raise InputError(
            f"the target {cells.name!r} has {len(classes)} classes in {len(cells)} rows: "
            f"{first_cell(cells)}. Check `target` and `delimiter`; for amounts, save plain numbers "
            "and set `task: regression`"
        )
    if lone := [classes[code] for code in np.flatnonzero(np.bincount(y) == 1)]:
        notes.append(
            f"{len(lone)} class(es) have a single row, such as {shorten(lone[0])}. "
            "Check the spelling."
        )
    return classes, y


def check_amounts(y: Floats, cells: pd.Series, options: FileOptions) -> None:
    """Refuse a regression target (row,) that is constant, or that ends in its own total."""
    if (y == y[0]).all():
        value = shorten(as_text(cells.iloc[0]))
        raise InputError(f"the target {cells.name!r} is {value} in every row")
    total = (
        len(y) > 5 and np.abs(y).argmax() == len(y) - 1 and np.isclose(y[-1], y[:-1].sum(), 1e-3)
    )
    if total and options.skip_footer is None:
        raise InputError(
            f"in column {cells.name!r}, {first_cell(cells.iloc[-1:])}, the sum of the rows above. "
            "Set `skip_footer: 1` if it is a total, or `skip_footer: 0` if it is data"
        )
