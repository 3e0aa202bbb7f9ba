"""New rows, from a file or a DataFrame, read as the rows of their dataset were."""

import csv
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from pipeline.data.reader.cells import (
    MISSING,
    Readings,
    as_labels,
    as_text,
    checked,
    first_cell,
    is_missing,
    parse_numbers,
    read_both_ways,
    settle_mark,
    spelt,
    tidy,
    unclear_cells,
    unclear_mark,
)
from pipeline.data.reader.dates import parse_days
from pipeline.data.reader.formats import open_file
from pipeline.data.reader.grid import Grid, Named, unique_names, with_zeros
from pipeline.data.reader.options import FileOptions, name_key
from pipeline.data.table import Column, Floats, Table
from pipeline.errors import InputError, at
from pipeline.record.schema import Dataset, Form
from pipeline.record.store import Record

Rows = tuple[Floats, list[str]]  # as `Table.x`, and warnings
Filled = Mapping[int, pd.Series]  # the cells that are not missing, by the position of their input

_LIMITS = ("max_rows", "max_cells", "max_megabytes")
_SAME_SUFFIX = ("format", "encoding", "comments")
_LIKELY_MARK = {",": ".", ";": ","}  # by delimiter. It only refuses a number, and reads none.
_TWO_NUMBERS = re.compile("[0-9][;\t]-?[0-9]")  # as when 1,5;2,5 is cut at its commas
_LIKE_A_VALUE = re.compile("[0-9][-0-9/.: T]*")  # a date or a time


@dataclass(frozen=True)
class Columns:
    """What the reading of a dataset settled, which is all that the reading of new rows needs.

    `options` are those of the dataset's file that also apply to a new one.
    """

    inputs: tuple[Column, ...]
    classes: tuple[str, ...] = ()
    form: Form = field(default_factory=Form)
    options: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, table: Table, given: Mapping[str, Any] = {}) -> Self:
        """Take the columns of a table that was just read, with the `given` options."""
        kept = (*_LIMITS, *_SAME_SUFFIX, "skip_rows")
        options = {name: given[name] for name in kept if given.get(name) is not None}
        options["suffix"] = Path(given.get("path", "")).suffix
        return cls(table.columns, table.classes, table.form, options)

    @classmethod
    def stored(cls, record: Record, dataset: Dataset) -> Self:
        """Read the columns of any dataset in a results folder."""
        if dataset.generated:
            return cls(tuple(Column(f"x{at + 1}", "number") for at in range(dataset.n_features)))
        table = Table.from_arrays(*record.read_table(dataset))
        return cls.of(replace(table, form=dataset.form), dataset.options)

    def to_json(self) -> dict[str, Any]:
        """Return JSON data, which holds names and labels but no rows."""
        return {
            "columns": [column.to_json() for column in self.inputs],
            "classes": list(self.classes),
            "form": self.form.model_dump(mode="json"),
            "options": dict(self.options),
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        """Take back what `to_json` gave. Other keys are ignored."""
        inputs = tuple(map(Column.from_json, data["columns"]))
        return cls(inputs, tuple(data["classes"]), Form(**data["form"]), data["options"])

    def with_levels(self, kept: Mapping[int, Sequence[int]]) -> Self:
        """Keep only the levels with these codes, in the columns at these positions."""
        inputs, spellings = list(self.inputs), dict(self.form.spellings)
        for key, codes in kept.items():
            name, levels = inputs[key].name, tuple(inputs[key].levels[code] for code in codes)
            inputs[key], known = replace(inputs[key], levels=levels), set(levels)
            if name in spellings:
                spellings[name] = {a: b for a, b in spellings[name].items() if b in known}
        form = self.form.model_copy(update={"spellings": spellings})
        return replace(self, inputs=tuple(inputs), form=form)

    @property
    def labels(self) -> tuple[str, ...]:
        """The classes as the dataset's file spells them, such as TRUE for the class True."""
        return self.form.labels or self.classes

    def read_file(self, path: Path) -> Rows:
        """Read a file of any format."""
        same = path.suffix == self.options.get("suffix")
        inherited = self.options.keys() & {*_LIMITS, *(_SAME_SUFFIX if same else ())}
        options = _NewFile(
            path=path,
            target=self.inputs[0].name if self.form.header else 0,
            header=self.form.header,
            skip_footer=0 if len(self.inputs) == 1 else None,
            max_columns=sys.maxsize,  # Only the inputs are encoded.
            missing=self.inputs[0].missing,
            inputs=[column.name for column in self.inputs],
            levels=frozenset(level for column in self.inputs for level in column.levels),
            form=self.form,
            **{name: self.options[name] for name in inherited},
        )
        with _without_options():
            opened = open_file(options)
            with at(path):
                grid = select(opened, options.inputs, self.form, options)
                x, notes = self.read_cells(grid)
                gaps = {*MISSING, *options.missing}
                if not grid.header and np.isnan(x[0]).all() and gaps.isdisjoint(grid.top()[0]):
                    raise _names_or_data(grid)
        lines = grid.cells.index
        if passed := {*range(grid.first_line or lines[0], lines[-1]), *grid.emptied} - {*lines}:
            notes += [
                "Empty rows, and lines that start no row, get no line in the output. The first is "
                f"{lines.name} {min(passed)}."
            ]
        if not grid.header and lines[0] <= self.options.get("skip_rows", 0):
            notes += [f"Read {grid.place(0)} as data, though the dataset's file skips that line."]
        return x, [*grid.notes, *notes]

    def read_frame(self, frame: pd.DataFrame) -> Rows:
        """Read a DataFrame, whose columns are found by name."""
        positions = _positions([one.name for one in self.inputs], list(map(str, frame.columns)))
        frame = frame.reset_index(drop=True)
        cells = pd.DataFrame({key: _plain(frame.iloc[:, at]) for key, at in enumerate(positions)})
        with _without_options():
            return self.read_cells(Grid(cells, pd.Series(len(positions), cells.index)))

    def read_cells(self, grid: Grid) -> Rows:
        """Read a grid whose keys are the positions of the inputs."""
        notes, filled = list[str](), dict[int, pd.Series]()
        for key, column in enumerate(self.inputs):
            cells = grid.cells[key].rename(column.name)
            usual = MISSING.difference(column.levels) if column.kind == "category" else None
            if len(cells := cells[~is_missing(cells, column.missing, usual)]):
                filled[key] = cells
            else:
                notes.append(f"Column {column.name!r} has no values.")

        def of_kind(*kinds: str) -> Filled:
            return {key: filled[key] for key in filled if self.inputs[key].kind in kinds}

        values = self._numbers(of_kind("number"), grid.delimiter, notes)
        values |= self._days(of_kind("date", "time", "duration"), grid.patterns)
        for key, cells in of_kind("category").items():
            values[key] = self.codes(cells, self.inputs[key])
            if len(unseen := cells[values[key].isna()]):
                notes.append(
                    f"Column {cells.name!r} has {unseen.nunique()} unknown categor"
                    f"{'y' if unseen.nunique() == 1 else 'ies'} in {len(unseen)} row(s), which are "
                    f"predicted as if the value were missing: {first_cell(unseen)}."
                )
        x = np.full((len(grid), len(self.inputs)), np.nan)
        for key, read in values.items():
            x[:, key] = read.reindex(grid.cells.index)
        return x, notes

    def codes(self, cells: pd.Series, column: Column) -> pd.Series:
        """Find each cell's place among a column's levels, which is NaN for an unseen label."""
        codes = dict[str, Any]()
        for code, number in level_numbers(column).drop_duplicates(keep=False).items():
            text = as_text(number)
            codes[text] = codes[re.sub(r"\.(?![0-9]{3}$)", ",", text)] = code
        codes |= {level: code for code, level in enumerate(column.levels)}
        spellings = self.form.spellings.get(column.name, {})
        codes |= {text: codes[level] for text, level in spellings.items()}
        cells = spelt(cells)
        return cells.map(codes).astype(float).fillna(as_labels(cells).map(codes).astype(float))

    def _numbers(
        self, filled: Filled, delimiter: str | None, notes: list[str]
    ) -> dict[int, pd.Series]:
        """Parse numbers. A cell such as 1.234 takes the dataset's mark, unless that is in doubt.

        Rows that prove another mark are read by their own evidence, as a dataset is.
        """
        readings = {key: _readings(cells) for key, cells in filled.items()}
        proofs = {key: next(iter(marks)) for key, marks in readings.items() if len(marks) == 1}
        form, proved = self.form, set(proofs.values())
        usual = {key: form.decimals.get(self.inputs[key].name, form.decimal) for key in filled}
        changed = any(usual[key] != mark for key, mark in proofs.items())
        hint = _LIKELY_MARK.get(delimiter or "") if delimiter != form.delimiter else None
        values = {}
        for key, cells in filled.items():
            mark, (unclear, written) = usual[key], unclear_cells(cells, readings[key])
            if mark is None and len(unclear) and not proved and delimiter not in (None, ","):
                raise InputError(
                    f"in column {cells.name!r}, {first_cell(unclear)}, and an earlier release did "
                    "not store the dataset's decimal mark. Run the experiment again, which does"
                )
            if changed or not mark or not len(unclear) or proved == {mark}:
                mark = settle_mark(cells, readings[key], proved, delimiter, notes)
            elif hint not in (None, mark) or not (written == mark or form.thousands):
                raise unclear_mark(unclear, written)
            values[key] = checked(readings[key][mark], cells, mark)
            # Among counts, 4.250 may be thousands, and so may 4.000 beside 950.
            doubtful = (values[key] % 1).any() or (written == mark and len(unclear) < len(cells))
            if len(unclear) and cells.name in form.whole and doubtful:
                raise unclear_mark(unclear, written)
        return values

    def _days(self, filled: Filled, declared: Mapping[int, str]) -> dict[int, pd.Series]:
        """Parse dates and times in the dataset's formats, unless a column shows another order.

        A file that has 02/13 in one column may mean February by 02/03 in the next, so then every
        column must show its own format.
        """

        def parse(key: int, usual: Sequence[str]) -> tuple[pd.Series, tuple[str, ...]]:
            column = self.inputs[key]
            if key in declared:
                return parse_days(filled[key], column.kind, None, [declared[key]])
            return parse_days(filled[key], column.kind, column.date_format, usual)

        usual = {key: self.form.patterns.get(self.inputs[key].name, ()) for key in filled}
        read = {key: parse(key, usual[key]) for key in filled}
        dated = (key for key in filled if self.inputs[key].kind == "date")
        if any(not set(read[key][1]) <= set(usual[key]) for key in dated):
            read = {key: parse(key, ()) for key in filled}
        return {key: days for key, (days, _) in read.items()}


def level_numbers(column: Column) -> pd.Series:
    """Read a column's levels as numbers, by code, and leave out those that are none.

    pandas loads the label 007 as 7, and a spreadsheet may write 1.50 as 1,5.
    """
    levels = pd.Series(column.levels, dtype="str")
    return parse_numbers(levels.str.replace(r",([0-9]{1,2})$", r".\1", regex=True), ".").dropna()


class _NewFile(FileOptions):
    """The options for a file of new rows, in which the dataset's names and labels are known."""

    keeps_rows = True
    inputs: list[str]
    levels: frozenset[str]
    form: Form

    def is_header(self, row: list[str]) -> bool:
        names = map(name_key, unique_names(row))
        return self.form.header and set(map(name_key, self.inputs)) <= set(names)

    def is_value(self, cell: str) -> bool:
        return cell in self.levels or cell in MISSING or _LIKE_A_VALUE.fullmatch(cell) is not None

    def advise(self, note: str, advice: str) -> str:
        return note

    def known_delimiter(self, lines: list[str]) -> str | None:
        """Return the dataset's delimiter if it gives the dataset's columns."""
        if (usual := self.form.delimiter) is None:
            return None
        if spaced := usual == "whitespace":
            names, tabs = lines[0].split("\t"), {line.count("\t") for line in lines}
            if len(tabs) == 1 and names[1:] and all(names) and self.is_header(names):
                return "\t"  # Its cells may be empty, or hold spaces.
            lines = [" ".join(line.split()) for line in lines]
        mark = " " if spaced else usual
        rows = [next(csv.reader([line], delimiter=mark, skipinitialspace=True)) for line in lines]
        if self.form.header:
            return usual if any(map(self.is_header, rows)) else None
        fits = len(rows[-1]) in (len(self.inputs), len(self.form.names))
        return usual if fits and not any(map(_TWO_NUMBERS.search, rows[-1])) else None


def select(opened: Named, wanted: list[str], form: Form, options: FileOptions) -> Grid:
    """Find the `wanted` columns of a dataset in another file, and give them the keys 0, 1, …"""
    names, grid = opened
    if grid.sparse:
        grid = grid.noting(*check_indices(names, [*form.names, *wanted], sparse=form.sparse))
        names, grid = with_zeros(names, grid, wanted, options)
    elif not form.header and not (grid.header and set(wanted) <= set(names)):
        names, grid = _by_position(grid, wanted, list(form.names))
    return grid.select(grid.cells.columns[_positions(wanted, unique_names(names))].tolist())


def check_indices(names: list[str], known: list[str], *, sparse: bool) -> list[str]:
    """Refuse a LIBSVM file whose indices start elsewhere than the dataset's, and note new ones."""
    if not sparse:
        raise InputError("it is LIBSVM, whose columns have no names, and the dataset's file is not")
    unknown = sorted(set(names) - {"label", *known}, key=names.index)
    if "x0" in unknown:
        raise InputError("its indices count from 0, and the dataset's count from 1")
    if "x0" in known and "x0" not in names and len(unknown) == 1:
        raise InputError("its indices seem to count from 1, and the dataset's count from 0")
    return [f"Left out {unknown[0]} and later columns, which the dataset lacks."] if unknown else []


def _by_position(grid: Grid, wanted: list[str], whole: list[str]) -> Named:
    """Name the columns of a file without a header: the `wanted` alone, or all the dataset's."""
    used = grid.cells.shape[1]
    stated = max(used, grid.widths.min() if grid.delimiter else 0)  # The last may be empty.
    fitting = [names for names in (wanted, whole) if used <= len(names) <= stated]
    if not fitting or fitting[-1][: len(fitting[0])] != fitting[0]:
        count = f"{used} or {stated}" if fitting else used
        raise InputError(
            f"it has {count} columns and no names, so it needs {len(wanted)} columns in the "
            f"dataset's order, or all {len(whole)}"
        )
    names, first = fitting[0], list(map(as_text, grid.cells.iloc[0]))
    if not grid.header and first in (names, list(map(str, range(used)))):
        raise _names_or_data(grid)
    cells = grid.cells.set_axis(range(used), axis=1)
    return names, replace(grid, cells=cells.reindex(columns=range(len(names)), fill_value=""))


def _names_or_data(grid: Grid) -> InputError:
    return InputError(
        f"{grid.place(0)} could be names or data, and the dataset has no header. Delete it if it "
        "holds names, or else move it down"
    )


def _positions(wanted: list[str], names: list[str]) -> list[int]:
    """Find columns by name. Letter case and spaces matter only between rival names."""
    exact, loose = defaultdict(list), defaultdict(list)
    for position, name in enumerate(names):
        exact[name].append(position)
        loose[name_key(name)].append(position)
    taken = {position for name in wanted for position in exact[name]}
    positions = []
    for name in wanted:
        found = exact[name] or [at for at in loose[name_key(name)] if at not in taken]
        if len(found) != 1:
            problem = "more than one column" if found else "no column"
            raise InputError(f"the rows have {problem} named {name!r}")
        taken.update(found)
        positions += found
    return positions


def _plain(values: pd.Series) -> pd.Series:
    """Give a DataFrame's column the form of a file's cells."""
    if values.dtype == "category":
        values = values.astype(object)
    return tidy(values.fillna("")) if values.dtype == "str" else values


def _readings(cells: pd.Series) -> Readings:
    if readings := read_both_ways(cells):
        return readings
    best = max((parse_numbers(cells, mark) for mark in ".,"), key=pd.Series.count)
    wrong = first_cell(cells[best.isna()])
    raise InputError(f"column {cells.name!r} should hold numbers, but {wrong}")


@contextmanager
def _without_options() -> Iterator[None]:
    """Replace an error's advice on the options of a dataset, which new rows do not have."""
    try:
        yield
    except InputError as error:
        advice = error.advice and "Write the rows as the dataset's file does"
        raise InputError(error.cause, advice) from None
