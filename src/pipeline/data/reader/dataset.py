"""The reading of a file as a Table. What is ambiguous is refused, with the option to set."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from pipeline.data.checks import suspect_columns, suspect_values
from pipeline.data.columns import encoded_width
from pipeline.data.reader.cells import as_labels, first_cell, is_missing, shorten, spelt
from pipeline.data.reader.formats import open_file
from pipeline.data.reader.given import marked_as_test, read_splits
from pipeline.data.reader.grid import (
    Grid,
    Named,
    check_cells,
    check_rows,
    find_column,
    unique_names,
    with_zeros,
)
from pipeline.data.reader.kinds import (
    ColumnReader,
    check_amounts,
    code_labels,
    lacks_label,
    read_classes,
    settle_task,
    spellings_of,
)
from pipeline.data.reader.new_rows import Columns, check_indices, select
from pipeline.data.reader.options import FileOptions, name_key
from pipeline.data.table import TEST, TRAIN, UNUSED, Column, Floats, Indices, Table
from pipeline.errors import InputError, at
from pipeline.record.schema import Form, Splits

_Read = dict[int, tuple[Column, Floats]]  # each column with its values, by its key in the grid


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
    test = None
    if options.test_path:
        stated = {"path": options.test_path, "header": grid.header}
        opened = open_file(options.model_copy(update=stated))
        if grid.sparse and opened[1].sparse:  # Either file may have the highest index.
            with at(options.test_path):
                check_indices(opened[0], names, sparse=True)
                names, grid = with_zeros(names, grid, opened[0], options)
    with at(options.path):
        roles = _assign_roles(names, grid, options, splits or Splits(), withheld)
    if options.test_path:
        with at(options.test_path):
            test = _test_rows(opened, options.test_path.name, grid, roles, options)
        tested = np.repeat([[TRAIN], [TEST]], [len(grid), len(test)], axis=0)
    with at(options.path):
        if roles.side is not None:
            marks = marked_as_test(grid.cells[roles.side].rename(roles.names[roles.side]))
            tested = np.where(marks, TEST, TRAIN)[:, None]
        table = _assemble(grid, test, roles, tested, options)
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


def _test_rows(opened: Named, file: str, grid: Grid, roles: _Roles, options: FileOptions) -> Grid:
    """Find the columns with a role in a test file, and give them their keys in the `grid`."""
    needed = {*roles.features, roles.target, roles.group}
    keys = [key for key in roles.names if key in needed]
    test = select(opened, [roles.names[key] for key in keys], _layout(grid, roles), options)
    test = test.select(range(len(keys)), keys)
    lines = pd.Index([f"{line} of {file}" for line in test.cells.index], name=grid.cells.index.name)
    notes = tuple(f"{file}: {note}" for note in test.notes)
    return replace(
        test, cells=test.cells.set_axis(lines), widths=test.widths.set_axis(lines), notes=notes
    )


def _layout(grid: Grid, roles: _Roles) -> Form:
    names = tuple(roles.names.values())
    return Form(header=grid.header, names=names, sparse=grid.sparse, delimiter=grid.delimiter)


def _joined(grid: Grid, test: Grid) -> Grid:
    return replace(
        grid,
        cells=pd.concat([grid.cells[test.cells.columns], test.cells]),
        widths=pd.concat([grid.widths, test.widths]),
        typed=grid.typed and test.typed,
        notes=(*grid.notes, *test.notes),
    )


def _assemble(
    own: Grid, test: Grid | None, roles: _Roles, tested: np.ndarray | None, options: FileOptions
) -> Table:
    """Build the table. The dataset's `own` file settles the columns, for the `test` rows too."""
    grid, name = own if test is None else _joined(own, test), roles.names[roles.target]
    check_rows(len(grid), options)
    check_cells(len(grid), grid.cells.shape[1], options)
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
        kept = ~lacking.to_numpy()
        own, test = own.rows(kept[: len(own)]), test and test.rows(kept[len(own) :])
    if tested is not None:
        require_both_sides(tested := tested.astype(np.int8))
    if len(grid) < 2:
        raise InputError(f"it has {len(grid)} row(s) with a target, and a split needs at least 2")

    wanted = roles.features + ([roles.target] if task == "regression" else [])
    if roles.time is not None:
        wanted.append(roles.time)
    names = {key: roles.names[key] for key in wanted}
    reader = ColumnReader(own, names, options, roles.labels, roles.date_formats, [roles.target])
    if task == "regression" and reader.kinds[roles.target] not in ("number", "time", "duration"):
        raise InputError(
            f"regression needs numbers, but in the target {name!r}, {first_cell(target)}. "
            "Check `target` and `task`"
        )
    read = {key: reader.read(key) for key in names if reader.kinds[key] or key == roles.time}
    form = reader.form(_layout(own, roles))
    notes = [*grid.notes]
    if test is not None:
        read = _with_test_rows(read, form, test, options, notes)
    classes: tuple[str, ...] = ()
    y: np.ndarray
    if task == "classification":
        classes, y = read_classes(target, options, notes)
        spellings = spellings_of(target, classes, y)
        first = {level: text for text, level in reversed(spellings.items())}
        form = form.model_copy(update={"labels": tuple(first[level] for level in classes)})
    else:
        y = read[roles.target][1]
        check_amounts(y, target, options)
        if reader.kinds[roles.target] != "number":
            notes.append(f"The target {name!r} is counted in days.")

    if roles.withheld:
        listed = ", ".join(shorten(roles.names[key]) for key in roles.withheld)
        notes.append(f"Left out what the publisher calls a target, an id or ignored: {listed}.")
    empty = [key for key in roles.features if reader.kinds[key] is None]
    if empty:
        listed = ", ".join(shorten(roles.names[key]) for key in empty)
        notes.append(f"Left out the column(s) with no values: {listed}.")
    features = {key: read[key] for key in roles.features if key not in empty}
    if not features:
        raise InputError("it has no column to predict from. Check `drop` and `delimiter`")
    numbers = {key: values for key, (column, values) in features.items() if column.kind == "number"}
    if not classes:
        numbers[roles.target] = y.astype(np.float64)
    for key, values in numbers.items():
        cells = grid.cells[key].rename(roles.names[key])
        notes += suspect_values(values, cells, true_zeros=grid.implied)
    groups, times = _groups(grid, roles, options, notes), None
    if roles.time is not None:
        times = time_ranks(*read[roles.time], grid.cells[roles.time])
    if tested is not None:
        notes += _split_notes(tested, groups)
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


def _with_test_rows(
    read: _Read, form: Form, test: Grid, options: FileOptions, notes: list[str]
) -> _Read:
    """Append the values of a test file, which are read as any new rows are.

    A label that only the test rows have becomes a level, which no fit sees.
    """
    columns, keys = Columns(tuple(column for column, _ in read.values()), form=form), list(read)
    read = dict(read)
    for key, (column, values) in read.items():
        if column.kind == "category":
            cells = test.cells[key][~lacks_label(test.cells[key], test, options)]
            unseen = as_labels(spelt(cells))[columns.codes(cells, column).isna()]
            levels = sorted({*column.levels, *unseen})
            codes = pd.Series(values).map(
                dict(enumerate(pd.Index(levels).get_indexer(column.levels)))
            )
            read[key] = replace(column, levels=tuple(levels)), codes.to_numpy(np.float64)
    columns = replace(columns, inputs=tuple(column for column, _ in read.values()))
    x, more = columns.read_cells(test.select(keys))
    notes += (f"In the test file: {note}" for note in more)
    return {key: (read[key][0], np.append(read[key][1], x[:, at])) for at, key in enumerate(keys)}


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
