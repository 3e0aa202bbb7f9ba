"""A dataset in memory, whatever its source."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pipeline.record.schema import Form

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
Kind = Literal["number", "category", "date", "time", "duration"]
Task = Literal["regression", "classification"]

TRAIN, TEST, UNUSED = 0, 1, -1  # the sides of a given split
_ARRAYS = ("x", "y", "groups", "truth", "times", "tested")  # in the order of a table's digest


@dataclass(frozen=True)
class Column:
    """An input column's name, kind and levels, which are sorted as text.

    `missing` and `date_format` repeat the user's options, so that new rows are read alike.
    """

    name: str
    kind: Kind
    levels: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    date_format: str | None = None

    def to_json(self) -> dict[str, Any]:
        """Return the fields as JSON data."""
        return asdict(self) | {"levels": list(self.levels), "missing": list(self.missing)}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Column":
        levels, missing = tuple(data["levels"]), tuple(data["missing"])
        return cls(data["name"], data["kind"], levels, missing, data["date_format"])


@dataclass(frozen=True, eq=False)
class Table:
    """Inputs and target before imputation and encoding, which depend on the training rows.

    x:      (row, column) float64. NaN is missing, a category is a code into its column's `levels`,
            a date is days since 1970, and a time of day or a duration is in days too.
    y:      (row,) float64 for regression, or int64 codes into `classes`.
    groups: (row,) int64. Rows that share a value stay on one side of every split.
    times:  (row,) int64, the rank of each row's time, where splits go by time.
    tested: (row, split) int8, where splits are given: TEST, TRAIN or UNUSED.
    truth:  (row,) float64, the noiseless target of synthetic rows.
    notes:  warnings and counts for the user.
    form:   how its file was written, if it was just read from one. The plan stores it.
    """

    x: Floats
    y: NDArray[Any]
    columns: tuple[Column, ...]
    target: str
    classes: tuple[str, ...] = ()
    groups: Indices | None = None
    truth: Floats | None = None
    notes: tuple[str, ...] = ()
    times: Indices | None = None
    tested: NDArray[np.int8] | None = None
    form: Form = field(default_factory=Form)

    def __post_init__(self) -> None:
        for name, array in self._arrays().items():
            widths = {"x": (len(self.columns),), "tested": array.shape[-1:]}
            expected = (len(self.x), *widths.get(name, ()))
            if array.shape != expected:
                raise ValueError(f"{name}: expected shape {expected}, received {array.shape}")

    @property
    def task(self) -> Task:
        return "classification" if self.classes else "regression"

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: ArrayLike) -> "Table":
        """Return these rows in this order. All levels and classes stay, so codes do not change."""
        index = np.asarray(rows)
        taken: dict[str, Any] = {name: array[index] for name, array in self._arrays().items()}
        return replace(self, **taken)

    def digest(self) -> str:
        """Return the sha256 of the values, kinds and labels, without column names or notes."""
        arrays = self._arrays()
        layout = [[column.kind, column.levels] for column in self.columns]
        sha = hashlib.sha256(json.dumps([layout, self.classes, len(self), list(arrays)]).encode())
        for array in arrays.values():
            # Zero and NaN each have several bit patterns; adding zero removes the sign of a zero.
            canonical = np.where(np.isnan(array), np.nan, array + 0.0)
            sha.update(canonical.astype("<f8").tobytes())
        return sha.hexdigest()

    def to_arrays(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        """Return JSON data and numeric arrays, from which `from_arrays` rebuilds the table."""
        meta = {
            "columns": [column.to_json() for column in self.columns],
            "target": self.target,
            "classes": list(self.classes),
            "notes": list(self.notes),
        }
        return meta, self._arrays()

    @classmethod
    def from_arrays(cls, meta: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> "Table":
        columns = tuple(Column.from_json(column) for column in meta["columns"])
        fields: dict[str, Any] = {name: arrays.get(name) for name in _ARRAYS}
        fields |= {name: tuple(meta[name]) for name in ("classes", "notes")}
        return cls(columns=columns, target=meta["target"], **fields)

    def _arrays(self) -> dict[str, NDArray[Any]]:
        return {name: array for name in _ARRAYS if (array := getattr(self, name)) is not None}
