"""A file of splits in OpenML's form: a line for each row in each split."""

import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pipeline.data.reader.cells import first_cell, parse_numbers, shorten, spelt
from pipeline.data.reader.formats import open_file
from pipeline.data.reader.options import FileOptions, name_key
from pipeline.data.table import TEST, TRAIN, UNUSED
from pipeline.errors import InputError, at

COLUMNS = ("type", "rowid", "repeat", "fold")
MOST_SPLITS = 10_000
MOST_CELLS = 200_000_000  # the table's rows times the splits


def read_splits(
    path: Path, n_rows: int, max_megabytes: float
) -> tuple[NDArray[np.int8], list[str]]:
    """Return the side (row, split) of each of a table's rows, and notes on the file.

    Splits are in the order of their repeat, and then of their fold.
    """
    options = FileOptions(
        path=path, target="rowid", header=True, max_rows=sys.maxsize, max_megabytes=max_megabytes
    )
    names, grid = open_file(options)
    with at(path):
        cells = _by_name(names, grid.cells)
        tested = marked_as_test(cells["type"])
        lines = pd.DataFrame({name: _whole(cells[name]) for name in COLUMNS[1:]})
        if len(beyond := cells["rowid"][lines["rowid"] >= n_rows]):
            raise InputError(
                f"{first_cell(beyond)} as its rowid, but the table's rows count from 0 to "
                f"{n_rows - 1}"
            )
        split = lines.groupby(["repeat", "fold"]).ngroup().to_numpy()
        if (count := split.max() + 1) > (most := min(MOST_SPLITS, MOST_CELLS // n_rows)):
            raise InputError(f"it has {count:,} splits, and the limit for this table is {most:,}")

        def place(position: int) -> str:
            repeat, fold = lines[["repeat", "fold"]].iloc[position]
            return f"repeat {repeat:.0f}, fold {fold:.0f}"

        rows = lines["rowid"].to_numpy(np.int64)
        if (repeated := pd.Index(pairs := split * n_rows + rows).duplicated()).any():
            second = int(repeated.argmax())
            first = int((pairs == pairs[second]).argmax())
            fault = "twice in" if tested[first] == tested[second] else "on both sides of"
            raise InputError(
                f"{grid.place(second)} and {grid.place(first)} put rowid {rows[second]} {fault} "
                f"{place(second)}"
            )
        for word, side in (("TRAIN", ~tested), ("TEST", tested)):
            if (lacking := ~np.isin(split, split[side])).any():
                first = int(lacking.argmax())
                raise InputError(f"{place(first)}, from {grid.place(first)}, has no {word} row")
    sides = np.full((n_rows, count), UNUSED, np.int8)
    sides[rows, split] = np.where(tested, TEST, TRAIN)
    return sides, [f"{path.name}: {note}" for note in grid.notes]


def marked_as_test(cells: pd.Series) -> np.ndarray:
    """Mark the test rows (row,), from a column that holds `train` and `test`."""
    words = spelt(cells).str.lower()
    if len(others := cells[~words.isin(["train", "test"])]):
        raise InputError(
            f"the split column {cells.name!r} should hold train and test alone, but "
            f"{first_cell(others)}"
        )
    return (words == "test").to_numpy()


def _by_name(names: list[str], cells: pd.DataFrame) -> pd.DataFrame:
    keys = [re.sub("[ _.-]", "", name_key(name)) for name in names]
    for name in COLUMNS:
        if keys.count(name) != 1:
            raise InputError(
                f"it needs one column each of {', '.join(COLUMNS)}, and has {keys.count(name)} "
                f"named {name} among {', '.join(map(shorten, names[:8]))}"
            )
    if "sample" in keys and cells.iloc[:, keys.index("sample")].nunique() > 1:
        raise InputError("its column `sample` makes it a learning curve. Keep one sample's lines")
    return cells.set_axis(keys, axis=1)


def _whole(cells: pd.Series) -> pd.Series:
    values = parse_numbers(cells, ".")
    if values.hasnans and not (with_commas := parse_numbers(cells, ",")).hasnans:
        values = with_commas
    if len(wrong := cells[~(values >= 0) | (values % 1 != 0)]):
        raise InputError(f"{cells.name} should be a whole number from 0, but {first_cell(wrong)}")
    return values
