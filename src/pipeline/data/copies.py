"""Rows that stand in a table more than once. A copy of a test row in training flatters a method."""

from dataclasses import replace

import numpy as np
import pandas as pd

from pipeline.data.splits import partition
from pipeline.data.table import Indices, Table
from pipeline.record.schema import Splits

SPLITS_COUNTED = 20  # that the share of copies is counted on


def originals(table: Table) -> Indices:
    """`(row,)`: equal where rows have the same inputs and the same target."""
    values = np.column_stack([table.x, table.y]) + 0.0  # Adding zero removes the sign of a zero.
    return pd.factorize(pd.util.hash_pandas_object(pd.DataFrame(values), index=False))[0]


def as_split(table: Table, splits: Splits) -> Table:
    """With `group_duplicates`, copies form a group. It takes in any groups that they are in."""
    if not splits.group_duplicates:
        return table
    groups = originals(table)
    if table.groups is not None:
        from scipy.sparse import coo_array, csgraph

        ends = groups, len(table) + table.groups
        links = coo_array((np.ones(len(table), dtype=bool), ends), shape=[ends[1].max() + 1] * 2)
        groups = csgraph.connected_components(links, directed=False)[1][groups]
    return replace(table, groups=groups.astype(np.int64))


def copied_share(table: Table, splits: Splits) -> float:
    """The share of test rows that have a copy among their split's training rows."""
    rows = originals(table)
    if rows.max() + 1 == len(table):
        return 0.0
    table, count = as_split(table, splits), min(splits.total, SPLITS_COUNTED)
    sides = (partition(table, splits, index) for index in range(count))
    return float(np.concatenate([np.isin(rows[test], rows[train]) for train, test in sides]).mean())


def copies_note(share: float, splits: Splits) -> str:
    """Empty where there are no copies."""
    if not share:
        return ""
    remedy = " Set `group_duplicates: true` on the dataset to keep copies on one side."
    return (
        f"{100 * share:.3g}% of the test rows have a copy among the training rows, which favours "
        "methods that memorise." + remedy * (not splits.given and splits.time is None)
    )
