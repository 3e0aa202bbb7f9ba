"""The reading of a file as a Table. What is ambiguous is refused, with the option to set."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from pipeline.data.checks import suspect_columns, suspect_values
from pipeline.data.columns import encoded_width
from pipeline.data.reader.cells import first_cell, is_missing, name_key, shorten, spelt
from pipeline.data.reader.formats import open_file
from pipeline.data.reader.given import marked_as_test, read_splits
from pipeline.data.reader.grid import Grid, Named, check_rows, find_column, unique_names, with_zeros
from pipeline.data.reader.kinds import (
    ColumnReader,
    check_amounts,
    code_labels,
    lacks_label,
    read_classes,
    settle_task,
    spellings_of,
)
from pipeline.data.reader.options import FileOptions
from pipeline.data.table import TEST, TRAIN, UNUSED, Column, Floats, Indices, Table
from pipeline.errors import InputError, at
from pipeline.record.schema import Form, Splits


@dataclass(frozen=True)
class _Roles:
    """The role of each column of a grid. Columns are given by their keys in the grid."""

    names: dict[int, str]
    target: int
    group: int | None
    features: list[int]
    labels: set[int]
    date_formats: dict[int, str]
    side: int | None  # the column that marks the test rows
    time: int | None
    withheld: list[int]  # the columns that only the publisher keeps from the inputs


def read_table(
    options: FileOptions,
    splits: Splits | None = None,
    splits_file: Path | None = None,
    withheld: Collection[str] = (),
) -> Table:
    """Read a file of any format as a table, with warnings in its `notes`.

    Columns named in `withheld` are no inputs, though they may have another role or be absent.
    """
    (names, grid), tested = open_file(options), None
    if splits_file:
        rows = grid.cells.index.union(grid.emptied)
        sides, notes = read_splits(splits_file, len(rows), options.max_megabytes)
        tested, grid = sides[rows.isin(grid.cells.index)], grid.noting(*notes)
    test = options.test_path and open_file(options.model_copy(update={"path": options.test_path}))
    with at(options.path):
        if test and options.test_path:
            tested = np.repeat([[TRAIN], [TEST]], [len(grid), len(test[1])], axis=0)
            names, grid = joined((names, grid), test, options.test_path.name)
        roles = _assign_roles(names, grid, options, splits or Splits(), withheld)
        if roles.side is not None:
            marks = marked_as_test(grid.cells[roles.side].rename(roles.names[roles.side]))
            tested = np.where(marks, TEST, TRAIN)[:, None]
        check_rows(len(grid), options)
        table = _assemble(grid, roles, tested, options)
        _check_width(table, options)
    return replace(table, notes=(*table.notes, *suspect_columns(table)))


def _assign_roles(
    names: list[str], grid: Grid, options: FileOptions, splits: Splits, withheld: Collection[str]
) -> _Roles:
    keys = grid.cells.columns.tolist()

    def find(column: str | int, option: str) -> int:
        # Positions count from the table's first column, whose key need not be 0.
        spellings = names if column in names or column not in unique else unique
        return keys[find_column(column, spellings, option=option)]

    unique = unique_names(names)
    target = find(options.target, "target")
    group = None if options.group is None else find(options.group, "group")
    dropped = {find(column, "drop") for column in options.drop}
    labels = {find(column, "categorical") for column in options.categorical}
    side = None if splits.column is None else find(splits.column, "splits.column")
    time = None if splits.time is None else find(splits.time, "splits.time")
    others: dict[str, Sequence[int | None]] = {
        "drop": [*dropped],
        "group": [group],
        "splits.column": [side],
        "splits.time": [time],
    }
    for option, columns in others.items():
        if target in columns:
            raise InputError(f"`{option}` names the target, {unique[keys.index(target)]!r}")
    left = {
        key: name_key(name)
        for key, name in zip(keys, names, strict=True)
        if key not in {target, group, side, *dropped}
        and (name or (spelt(grid.cells[key]) != "").any())
    }
    barred = set(map(name_key, withheld))
    features = [key for key in left if left[key] not in barred]
    if target in labels and options.task != "classification":
        raise InputError("`categorical` names the target. Set `task: classification` instead")
    formats = options.date_format if isinstance(options.date_format, dict) else {}
    dated = {find(column, "date_format"): form for column, form in formats.items()}
    named, labels = dict(zip(keys, unique, strict=True)), labels | grid.categories
    labels, unused = labels - {target, *dated}, [key for key in left if left[key] in barred]
    return _Roles(named, target, group, features, labels, dated, side, time, unused)


def _assemble(grid: Grid, roles: _Roles, tested: np.ndarray | None, options: FileOptions) -> Table:
    name = roles.names[roles.target]
    target = grid.cells[roles.target].rename(name)
    task = settle_task(target, options, labels=roles.target in grid.categories)
    lacking = (
        is_missing(target, options.missing)
        if task == "regression"
        else lacks_label(target, grid, options)
    )
    if lacking.any():
        grid = grid.rows(~lacking.to_numpy()).noting(
            f"Left out {lacking.sum()} row(s) with no target; {first_cell(target[lacking])}."
        )
        target, tested = target[~lacking], None if tested is None else tested[~lacking]
    if tested is not None:
        require_both_sides(tested := tested.astype(np.int8))
    if len(grid) < 2:
        raise InputError(f"it has {len(grid)} row(s) with a target, and a split needs at least 2")

    wanted = roles.features + ([roles.target] if task == "regression" else [])
    if roles.time is not None:
        wanted.append(roles.time)
    names = {key: roles.names[key] for key in wanted}
    amounts = [roles.target]
    reader = ColumnReader(grid, names, options, roles.labels, roles.date_formats, amounts)
    notes = [*grid.notes]
    classes: tuple[str, ...] = ()
    y: np.ndarray
    if task == "classification":
        classes, y = read_classes(target, options, notes)
    elif reader.kinds[roles.target] in ("number", "time", "duration"):
        y = reader.read(roles.target)[1]
        check_amounts(y, target, options)
        if reader.kinds[roles.target] != "number":
            notes.append(f"The target {name!r} is counted in days.")
    else:
        raise InputError(
            f"regression needs numbers, but in the target {name!r}, {first_cell(target)}. "
            "Check `target` and `task`"
        )

    if roles.withheld:
        listed = ", ".join(shorten(roles.names[key]) for key in roles.withheld)
        notes.append(f"Left out what the publisher calls a target, an id or ignored: {listed}.")
    empty = [key for key in roles.features if reader.kinds[key] is None]
    if empty:
        listed = ", ".join(shorten(roles.names[key]) for key in empty)
        notes.append(f"Left out the column(s) with no values: {listed}.")
    features = {key: reader.read(key) for key in roles.features if key not in empty}
    if not features:
        raise InputError("it has no column to predict from. Check `drop` and `delimiter`")
    numbers = {key: values for key, (column, values) in features.items() if column.kind == "number"}
    if not classes:
        numbers[roles.target] = y.astype(np.float64)
    for key, values in numbers.items():
        notes += suspect_values(values, grid.cells[key].rename(roles.names[key]))
    groups, times = _groups(grid, roles, options, notes), None
    if roles.time is not None:
        times = time_ranks(*reader.read(roles.time), grid.cells[roles.time])
    if tested is not None:
        notes += _split_notes(tested, groups)
    spellings = spellings_of(target, classes, y) if classes else {}
    labels = {level: text for text, level in reversed(spellings.items())}
    form = Form(
        header=grid.header,
        names=tuple(roles.names.values()),
        sparse=grid.sparse,
        delimiter=grid.delimiter,
        decimals=reader.decimals,
        thousands=reader.thousands,
        patterns=reader.patterns,
        spellings=reader.spellings,
        labels=tuple(labels[level] for level in classes),
    )
    return Table(
        x=np.column_stack([values for _, values in features.values()]),
        y=y,
        columns=tuple(column for column, _ in features.values()),
        target=name,
        classes=classes,
        groups=groups,
        notes=tuple(dict.fromkeys([*notes, *reader.notes])),
        times=times,
        tested=tested,
        form=form,
    )


def _groups(grid: Grid, roles: _Roles, options: FileOptions, notes: list[str]) -> Indices | None:
    if roles.group is None:
        return None
    name = roles.names[roles.group]
    cells = grid.cells[roles.group].rename(name)
    gaps = lacks_label(cells, grid, options)
    if gaps.any():
        raise InputError(f"every row needs a `group`, but in {name!r}, {first_cell(cells[gaps])}")
    levels, codes = code_labels(cells, options, notes)
    if len(levels) < 2:
        raise InputError(f"the `group` column {name!r} has one value, so rows cannot be split")
    return codes


def _check_width(table: Table, options: FileOptions) -> None:
    width = encoded_width(table)
    if width > options.max_columns:
        widest = max(table.columns, key=lambda column: len(column.levels))
        cause = f" Column {widest.name!r} has {len(widest.levels)} categories: consider `drop`"
        raise InputError(
            f"it has {width} columns after encoding, and `max_columns` sets a limit of "
            f"{options.max_columns}.{cause if widest.levels else ''}"
        )


def require_both_sides(tested: np.ndarray) -> None:
    for word, side in (("training", TRAIN), ("test", TEST)):
        for index in np.flatnonzero(~(tested == side).any(axis=0)):
            raise InputError(f"the given split {index} has no {word} row with a target")


def _split_notes(tested: np.ndarray, groups: Indices | None) -> Iterator[str]:
    if count := (tested == UNUSED).all(axis=1).sum():
        yield f"{count} row(s) are in none of the given splits. A rowid counts from 0."
    for sides in tested.T:
        if groups is not None and np.isin(groups[sides == TEST], groups[sides == TRAIN]).any():
            yield "A given split has rows of one group on both sides."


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
    """Append a test file's rows to the training rows. Its columns may come in any order."""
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
