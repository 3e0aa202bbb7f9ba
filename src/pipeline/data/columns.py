"""Encoding of a table's columns as a model's features, learnt from the training rows alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from pipeline.data.features import NO_LEVEL, NUMBER, Features
from pipeline.data.table import Column, Floats, Table
from pipeline.record.schema import Encoding

if TYPE_CHECKING:
    import pandas as pd

COMMONEST_LEVELS = 32  # of a category, which get indicators however few rows they have


@dataclass(frozen=True)
class Encoder:
    """Median imputation and one-hot coding. Features keep the order of their columns.

    `medians` and `codes` have one entry a column. The first fills the gaps of a number or date. The
    second lists the levels of a category that get an indicator, and is None for other columns.
    `marked` lists the columns whose gaps get an indicator too. Those follow all other features.
    """

    medians: tuple[float, ...]
    codes: tuple[tuple[int, ...] | None, ...]
    marked: tuple[int, ...] = ()

    @classmethod
    def fit(cls, table: Table, encoding: Encoding) -> "Encoder":
        """Learn the medians and levels of these rows. A column with no values gets zeros."""
        ordered = np.sort(table.x, axis=0)  # NaN sorts last
        present = len(table) - np.isnan(ordered).sum(axis=0)
        index = np.arange(len(table.columns))
        middle = (ordered[(present - 1) // 2, index] + ordered[present // 2, index]) / 2
        codes = tuple(
            _levels(ordered[:count, position], encoding.fewest_rows)
            if column.kind == "category"
            else None
            for position, (column, count) in enumerate(zip(table.columns, present, strict=True))
        )
        marked = tuple(np.flatnonzero(gapped(table) & encoding.mark_gaps).tolist())
        return cls(tuple(np.where(present > 0, middle, 0.0).tolist()), codes, marked)

    def features(self, x: Floats) -> Features:
        """Encode (row, column) as (row, feature). A missing, unseen or rare level is all zeros."""
        if x.ndim != 2 or x.shape[1] != len(self.codes):
            raise ValueError(f"x: expected shape (row, {len(self.codes)}), received {x.shape}")
        is_number = np.array([levels is None for levels in self.codes], bool)
        numbers = x.compress(is_number, axis=1)
        numbers = np.where(np.isnan(numbers), np.array(self.medians)[is_number], numbers)
        # A column's gaps are a category with a single level.
        columns = [*zip(x.T, self.codes, strict=True)]
        columns += [(np.isnan(x[:, position]), (1,)) for position in self.marked]
        codes, owners, count = list[np.ndarray](), list[int](), 0
        for values, levels in columns:
            if levels is None:
                owners.append(NUMBER)
            elif levels:
                places = np.searchsorted(levels, values).clip(max=len(levels) - 1)
                owners += [len(codes)] * len(levels)
                codes.append(np.where(np.take(levels, places) == values, count + places, NO_LEVEL))
                count += len(levels)
        by_row = np.array(codes, np.int32).reshape(len(codes), len(x)).T.copy()
        return Features(numbers, by_row, np.array(owners, int), np.zeros(count), np.ones(count))

    def with_levels(self, kept: Mapping[int, Sequence[int]]) -> "Encoder":
        """Give the same features of columns that keep only the levels with these sorted codes."""
        codes = list(self.codes)
        for at, old in kept.items():
            codes[at] = tuple(np.searchsorted(old, codes[at] or ()).tolist())
        return replace(self, codes=tuple(codes))

    def to_json(self) -> dict[str, Any]:
        """Return the fields as JSON data."""
        return {
            "medians": list(self.medians),
            "codes": [None if codes is None else list(codes) for codes in self.codes],
            "marked": list(self.marked),
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Encoder":
        return cls(
            tuple(data["medians"]),
            tuple(None if codes is None else tuple(codes) for codes in data["codes"]),
            tuple(data["marked"]),
        )


def _levels(codes: Floats, fewest_rows: int) -> tuple[int, ...]:
    """List the levels that have enough rows, and the commonest in any case."""
    levels, counts = np.unique(codes, return_counts=True)
    kept = counts >= fewest_rows
    kept[np.argsort(-counts, kind="stable")[:COMMONEST_LEVELS]] = True
    return tuple(levels[kept].astype(int).tolist())


def gapped(table: Table) -> np.ndarray:
    """Tell which columns `(column,)` have missing values, and are no categories."""
    numbers = [column.kind != "category" for column in table.columns]
    return np.logical_and(np.isnan(table.x).any(axis=0), numbers)


def as_frame(x: Floats, columns: Sequence[Column]) -> "pd.DataFrame":
    """Return rows `(row, column)` with their names, categories and gaps. A date stays a number."""
    import pandas as pd

    def values(column: Column, stored: Floats) -> Any:
        if column.kind != "category":
            return stored
        return pd.Categorical.from_codes(np.nan_to_num(stored, nan=-1).astype(int), column.levels)

    return pd.DataFrame({one.name: values(one, x[:, at]) for at, one in enumerate(columns)})


def encoded_width(table: Table) -> int:
    """Count the features when every level is seen. No encoder of these rows is wider."""
    return sum(len(column.levels) if column.kind == "category" else 1 for column in table.columns)
