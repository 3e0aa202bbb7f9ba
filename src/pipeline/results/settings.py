"""Sorting and tabulating the values of settings, which may be of any type."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def has_twins(values: Iterable[Any]) -> bool:
    """Whether the values hold one number as both types, such as 1 and 1.0."""
    numbers = [value for value in values if is_number(value)]
    return len(set(numbers)) < len({(type(number), number) for number in numbers})


def value_order(value: Any) -> tuple[bool, float, str]:
    """Return a sort key that puts numbers first, by size, and then other values by their text."""
    return (False, value, "") if is_number(value) else (True, 0.0, str(value))


def ordered(values: Iterable[Any]) -> list[Any]:
    """Sort the distinct values."""
    return sorted({value_order(value): value for value in values}.values(), key=value_order)


def shared_values(points: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Cut each of a sweep's points down to the settings that apply to all of them."""
    names = sorted(set(points[0]).intersection(*points))
    return [{name: point[name] for name in names} for point in points]


def spread_params(frame: pd.DataFrame) -> pd.DataFrame:
    """Replace the dicts in `params` by a column for each setting, in order of name.

    Values keep their types, and a setting that does not apply is None. One that has the name of
    another column gets the prefix `setting_`.
    """
    return with_settings(frame, frame["params"]).drop(columns="params")


def with_settings(frame: pd.DataFrame, rows: Iterable[dict[str, Any]]) -> pd.DataFrame:
    """Add each row's settings as `spread_params` does, holding only one of the dicts at a time."""
    values = defaultdict[str, list[Any]](lambda: [None] * len(frame))
    for at, params in enumerate(rows):
        for name, value in params.items():
            values[name][at] = value
    taken = {*frame, "params"}
    columns = {
        f"setting_{name}" if name in taken else name: pd.Series(values[name], frame.index, object)
        for name in sorted(values)
    }
    return pd.concat([frame, pd.DataFrame(columns, frame.index)], axis=1)


def point_columns(frame: pd.DataFrame) -> list[str]:
    """Name the columns that `spread_params` adds to this frame."""
    return list(spread_params(frame).columns[frame.shape[1] - 1 :])
