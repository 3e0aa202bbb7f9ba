"""Which rows train, validate and test.

Splits deal out whole groups. In a table without any, each row is a group. Classification is
stratified, and a group counts towards the class of whose rows it holds the largest share, so that
a rare class is spread too. In a table with times, every row that is judged comes after every row
that is trained on.
"""

import heapq
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from pipeline.data.table import TEST, TRAIN, Indices, Table
from pipeline.errors import InputError
from pipeline.record.schema import Splits
from pipeline.seeds import generator, seed_from

Partition = tuple[Indices, Indices]


class _Groups(NamedTuple):
    of_row: Indices  # (row,) the group that each row belongs to
    sizes: Indices  # (group,) its number of rows
    strata: Indices  # (group,) its class, or zero for regression


def partition(table: Table, splits: Splits, index: int) -> Partition:
    """Return the (train, test) rows of split `index` under this protocol."""
    sides = _sides(table, splits, index)
    n_rows = sum(map(len, sides))
    if (share := (splits.sample or n_rows) / n_rows) >= 1:
        return sides
    rng, timeless = generator("sample", splits.seed, index), replace(table, times=None)
    train, test = (rows[_sampled(timeless.take(rows), share, rng)] for rows in sides)
    return train, test


def _sampled(side: Table, share: float, rng: np.random.Generator) -> Indices:
    """Draw a share of one side of a split. A side that is a single group stays whole."""
    return holdout(side, share, rng)[1] if len(_groups(side).sizes) > 1 else np.arange(len(side))


def _sides(table: Table, splits: Splits, index: int) -> Partition:
    if table.tested is not None:
        sides = table.tested[:, index]
        return np.flatnonzero(sides == TRAIN), np.flatnonzero(sides == TEST)
    if table.times is not None:
        shares = 1 - splits.test_fraction * np.arange(splits.count, 0, -1)
        return _forward(table.times, shares, f"`splits.count: {splits.count}`")[index]
    if splits.folds:
        repeat, fold = divmod(index, splits.folds)
        return rotating_split(table, fold, count=splits.folds, seed=seed_from(splits.seed, repeat))
    return outer_split(table, index, test_fraction=splits.test_fraction, seed=splits.seed)


def outer_split(table: Table, index: int, *, test_fraction: float, seed: int) -> Partition:
    """Return the (train, test) rows of a random split. Different splits' test sets overlap.

    Ungrouped regression follows Hernández-Lobato and Adams (2015), so that seed 1 and a tenth for
    testing give the published splits.
    """
    if table.classes or table.groups is not None:
        return holdout(table, test_fraction, generator("outer split", seed, index))
    _require_groups(table, len(table), 2, "a split")
    legacy = np.random.RandomState(seed % 2**32)
    for _ in range(index + 1):
        order = legacy.permutation(len(table))
    # The inner rounding keeps the error of 1 - test_fraction from deciding an exact half.
    n_train = round(round(len(table) * (1 - test_fraction), 6))
    n_train = min(max(n_train, 1), len(table) - 1)
    return order[:n_train], order[n_train:]


def rotating_split(table: Table, index: int, *, count: int, seed: int) -> Partition:
    """Return the (train, test) rows with fold `index` of `count` as the test set."""
    return folds(table, count, generator("rotating split", seed))[index]


def folds(table: Table, count: int, rng: np.random.Generator) -> list[Partition]:
    """Return `count` pairs of sorted (train, validation) rows. Each row validates exactly once.

    A class with fewer rows than there are folds validates in as many folds as it has rows. A class
    of one row is therefore absent from the training rows of one fold.
    """
    if count < 2:
        raise InputError(f"cross-validation needs at least 2 folds, not {count}")
    if table.times is not None:
        shares = np.arange(1, count + 1) / (count + 1)
        return _forward(table.times, shares, f"a partition into {count} folds")
    groups = _groups(table)
    _require_groups(table, len(groups.sizes), count, f"a partition into {count} folds")
    fold_of_group = np.empty(len(groups.sizes), dtype=np.int64)
    totals = [0] * count
    for members in _shuffled_strata(groups, rng):
        # Each group joins the fold with the fewest rows of its class, then the fewest rows in all.
        heap = [(0, total, fold) for fold, total in enumerate(totals)]
        heapq.heapify(heap)
        for group, size in zip(members.tolist(), groups.sizes[members].tolist(), strict=True):
            of_class, _, fold = heap[0]
            fold_of_group[group] = fold
            totals[fold] += size
            heapq.heapreplace(heap, (of_class + size, totals[fold], fold))
    fold_of_row = fold_of_group[groups.of_row]
    return [
        (np.flatnonzero(fold_of_row != fold), np.flatnonzero(fold_of_row == fold))
        for fold in range(count)
    ]


def holdout(table: Table, fraction: float, rng: np.random.Generator) -> Partition:
    """Return sorted (train, validation) rows, with about `fraction` of each class held out.

    Neither side is empty, and a class with a single row or group stays in training.
    """
    if table.times is not None:
        return _forward(table.times, np.array([1 - fraction]), "a split")[0]
    groups = _groups(table)
    _require_groups(table, len(groups.sizes), 2, "a split")
    strata = _shuffled_strata(groups, rng)
    held_out = np.zeros(len(groups.sizes), dtype=bool)
    owed = 0.0  # what rounding leaves over in one class is carried to the next
    for members in strata:
        sizes = groups.sizes[members]
        owed += fraction * sizes.sum()
        rows_before = np.cumsum(sizes) - sizes
        taken = np.abs(rows_before - owed).argmin()
        held_out[members[:taken]] = True
        owed -= rows_before[taken]
    if not held_out.any():
        held_out[max(strata, key=len)[0]] = True
    return np.flatnonzero(~held_out[groups.of_row]), np.flatnonzero(held_out[groups.of_row])


def resample_rows(
    n_rows: int,
    *,
    scheme: Literal["bootstrap", "subsample"],
    rng: np.random.Generator,
    share: float = 0.5,
    groups: Indices | None = None,
) -> Indices:
    """Draw a bootstrap sample of row numbers, or a `share` of them without replacement.

    With `groups` (row,), whole groups are drawn, so the number of rows varies between draws.
    """
    of_row = np.arange(n_rows) if groups is None else np.unique(groups, return_inverse=True)[1]
    n_groups = int(of_row.max()) + 1
    if scheme == "bootstrap":
        drawn = rng.integers(n_groups, size=n_groups)
    elif scheme == "subsample":
        drawn = rng.permutation(n_groups)[: max(1, round(share * n_groups))]
    else:
        raise InputError(f"scheme must be 'bootstrap' or 'subsample', not {scheme!r}")
    if groups is None:
        return drawn
    return np.repeat(np.arange(n_rows), np.bincount(drawn, minlength=n_groups)[of_row])


def _forward(times: Indices, shares: np.ndarray, purpose: str) -> list[Partition]:
    """Cut the rows in time at these rising shares, and pair each part with all earlier rows.

    A cut moves to the nearest change of time that leaves no part empty.
    """
    moments, sizes = np.unique(times, return_counts=True)
    if len(moments) <= len(shares):
        raise InputError(
            f"{purpose} needs at least {len(shares) + 1} different times, "
            f"and has only {len(moments)}"
        )
    rows_before, cuts = np.cumsum(sizes) - sizes, [0]
    for left, share in zip(range(len(shares), 0, -1), shares, strict=True):
        nearest = int(np.abs(rows_before - share * len(times)).argmin())
        cuts.append(min(max(nearest, cuts[-1] + 1), len(moments) - left))
    part = np.searchsorted(moments[cuts], times, side="right") - 1
    return [(np.flatnonzero(part < at), np.flatnonzero(part == at)) for at in range(1, len(cuts))]


def has_mixed_groups(table: Table) -> bool:
    """Return whether a group has rows of several classes."""
    if table.groups is None or not table.classes:
        return False
    return len(np.unique(table.groups * len(table.classes) + table.y)) > len(
        np.unique(table.groups)
    )


def _groups(table: Table) -> _Groups:
    labels = table.y if table.classes else np.zeros(len(table), dtype=np.int64)
    if table.groups is None:
        return _Groups(np.arange(len(table)), np.ones(len(table), dtype=np.int64), labels)
    _, of_row, sizes = np.unique(table.groups, return_inverse=True, return_counts=True)
    votes = np.zeros((len(sizes), max(1, len(table.classes))), dtype=np.int64)
    np.add.at(votes, (of_row, labels), 1)
    return _Groups(of_row, sizes, (votes / np.maximum(votes.sum(axis=0), 1)).argmax(axis=1))


def _shuffled_strata(groups: _Groups, rng: np.random.Generator) -> list[Indices]:
    """List the groups of each class, with both classes and groups in random order."""
    order = rng.permutation(len(groups.sizes))
    strata = groups.strata[order]
    return [order[strata == label] for label in rng.permutation(np.unique(strata))]


def _require_groups(table: Table, present: int, needed: int, purpose: str) -> None:
    if present < needed:
        noun = "rows" if table.groups is None else "groups"
        raise InputError(f"{purpose} needs at least {needed} {noun}, and has only {present}")
