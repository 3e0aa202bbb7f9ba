"""A split that the user's files settle: by a column, by a second file, or by time."""

from dataclasses import replace

import numpy as np
import pandas as pd

from pipeline.data.cells import first_cell, name_key, shorten, spelt
from pipeline.data.grid import Named, with_zeros
from pipeline.data.names import unique_names
from pipeline.data.table import Column, Floats, Indices
from pipeline.errors import InputError


def marked_as_test(cells: pd.Series) -> np.ndarray:
    """`(row,)`, from a column that holds `train` and `test`."""
    words = spelt(cells).str.lower()
    if len(others := cells[~words.isin(["train", "test"])]):
        raise InputError(
            f"the split column {cells.name!r} should hold train and test alone, but "
            f"{first_cell(others)}"
        )
    return (words == "test").to_numpy()


def require_both_sides(tested: np.ndarray) -> None:
    for side, rows in (("training", ~tested), ("test", tested)):
        if not rows.any():
            raise InputError(f"the given split has no {side} row with a target")


def time_ranks(column: Column, values: Floats, cells: pd.Series) -> Indices:
    if column.kind == "category":
        raise InputError(
            f"the time column {column.name!r} should hold numbers or dates, but {first_cell(cells)}"
        )
    if np.isnan(values).any():
        gaps = cells[np.isnan(values)]
        raise InputError(f"every row needs a time, but in {column.name!r}, {first_cell(gaps)}")
    return np.unique(values, return_inverse=True)[1].astype(np.int64)


def joined(training: Named, testing: Named, file: str) -> Named:
    """The test file's rows below the training rows. Its columns may come in any order."""
    given, grid = with_zeros(*training, testing[0])
    test_names, test = with_zeros(*testing, given)
    names, test_names = unique_names(given), unique_names(test_names)
    if set(names) != set(test_names):
        spelling = {name_key(name): name for name in names}
        test_names = [spelling.get(name_key(name), name) for name in test_names]
    faults = [
        f"{verb} {', '.join(map(shorten, odd))}"
        for verb, some, others in (("lacks", names, test_names), ("adds", test_names, names))
        if (odd := [name for name in some if name not in others])
    ]
    if faults or len(names) != len(test_names):
        reason = " and ".join(faults) or "has a name twice"
        raise InputError(f"the test file {file} should have the same columns, but it {reason}")
    keys = test.cells.columns[[test_names.index(name) for name in names]]
    lower = test.cells[keys].set_axis(grid.cells.columns, axis=1)
    lines = [*grid.cells.index, *(f"{line} of {file}" for line in test.cells.index)]
    cells = pd.concat([grid.cells, lower]).set_axis(pd.Index(lines, name=grid.cells.index.name))
    return given, replace(
        grid,
        cells=cells,
        widths=pd.Series(len(names), cells.index),
        typed=grid.typed and test.typed,
        notes=(*grid.notes, *(f"{file}: {note}" for note in test.notes)),
    )
