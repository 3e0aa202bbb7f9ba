"""Search spaces: a value is fixed, a list is a choice, and a mapping is a range."""

import math
import operator
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Annotated, Any

from pydantic import Field, StrictBool, StrictFloat, StrictInt

from pipeline.errors import InputError, at
from pipeline.methods.method import Parsed, Space, Vocabulary
from pipeline.models.settings import DEFAULTS, USER_CODE
from pipeline.record.schema import Dimension, identical
from pipeline.validation import Frozen, validated

# What the space of a method of networks may hold, unless its recipe closes it.
NETWORK_SETTINGS = frozenset({*DEFAULTS, "gamma"} - {*USER_CODE, "boosting"})
# Each pair says one thing in two ways, so a later one replaces an earlier one.
_RIVALS = {"lam": "gamma", "gamma": "lam", "epochs": "steps", "steps": "epochs"}
_MOST_COMBINATIONS = 512

_Bound = StrictInt | Annotated[StrictFloat, Field(allow_inf_nan=False)]


class _Range(Frozen):
    low: _Bound
    high: _Bound
    log: StrictBool = False
    integer: StrictBool | None = None


def parse_space(vocabulary: Vocabulary, space: Space) -> Parsed:
    """What does not apply to this method is left out."""
    parsed = {}
    for name, value in space.items():
        if name in vocabulary.open:
            with at(name):
                parsed[name] = parse_value(vocabulary, name, value)
    return parsed


def overlay(vocabulary: Vocabulary, earlier: Parsed, later: Parsed) -> Parsed:
    rivals = {
        _RIVALS[name] for name in later if name in _RIVALS and name not in vocabulary.arguments
    }
    if both := sorted(rivals & set(later)):
        raise InputError(f"give {both[0]} or {_RIVALS[both[0]]}, not both")
    return {name: value for name, value in earlier.items() if name not in rivals} | later


def unsearched(vocabulary: Vocabulary, space: Parsed) -> Parsed:
    """With every searched setting at its default."""
    fixed, search = separate(space)
    for name in search:
        argument = vocabulary.arguments.get(name)
        if argument and argument.default is not argument.empty:
            continue
        if argument and name not in DEFAULTS:
            raise InputError(f"{name} has no default, so it needs a place in grid, fixed or tune")
        if (setting := "lam" if name == "gamma" else name) in DEFAULTS:
            fixed[setting] = DEFAULTS[setting]
    return fixed


def nearest(settings: Mapping[str, Any], search: Mapping[str, Dimension]) -> dict[str, Any]:
    """The point of the search that is nearest to these settings.

    A setting that they cannot place takes its first choice, or is left out if it is a range.
    """
    point = {}
    for name, dimension in search.items():
        wanted: Any = settings.get(name)
        number = type(wanted) in (int, float) and math.isfinite(wanted)
        if choices := dimension.choices:
            numbers = [choice for choice in choices if number and type(choice) in (int, float)]
            equal = [choice for choice in choices if choice == wanted]
            equal.sort(key=lambda choice: not identical(choice, wanted))
            point[name] = [*equal, *sorted(numbers, key=lambda n: abs(n - wanted)), *choices][0]
        elif number:
            inside = min(max(wanted, dimension.low), dimension.high)
            point[name] = round(inside) if dimension.integer else float(inside)
    return point


def separate(space: Parsed) -> tuple[dict[str, Any], dict[str, Dimension]]:
    """The fixed settings and the searched ones, each sorted by name."""
    search = {name: space[name] for name in sorted(space) if isinstance(space[name], Dimension)}
    return {name: space[name] for name in sorted(space) if name not in search}, search


def extremes(value: Any) -> tuple[Any, ...]:
    """Every choice, both ends of a range, or the one fixed value."""
    if not isinstance(value, Dimension):
        return (value,)
    ends = (int(value.low), int(value.high)) if value.integer else (value.low, value.high)
    return value.choices or ends


def corners(space: Parsed) -> Iterator[dict[str, Any]]:
    """Settings to try for validity: all combinations of extremes, or each in turn if too many."""
    options = {name: extremes(value) for name, value in space.items()}
    if math.prod(map(len, options.values())) <= _MOST_COMBINATIONS:
        yield from (dict(zip(options, picks, strict=True)) for picks in product(*options.values()))
        return
    for end in (0, -1):
        corner = {name: values[end] for name, values in options.items()}
        yield from (corner | {name: pick} for name, picks in options.items() for pick in picks)


def distinct(values: list[Any], *, typed: bool = True) -> list[Any]:
    """Our own settings read 1 and 1.0 alike, so only a user's arguments need be `typed`."""
    same = identical if typed else operator.eq
    return [
        value
        for index, value in enumerate(values)
        if not any(same(value, earlier) for earlier in values[:index])
    ]


def parse_value(vocabulary: Vocabulary, name: str, value: Any) -> Any:
    if isinstance(value, list):
        choices = distinct(value, typed=name in vocabulary.arguments)
        if not choices:
            raise InputError("a list of choices cannot be empty")
        return Dimension(choices=tuple(choices)) if choices[1:] else choices[0]
    if not isinstance(value, dict):
        return value
    low, high, log, integer = dict(validated(_Range, value)).values()
    if low > high:
        raise InputError(f"low ({low}) is above high ({high})")
    if log and low <= 0:
        raise InputError(f"a range with `log: true` must start above 0, not at {low}")
    if integer is None:  # A user's argument may take fractions too, so there the bounds decide.
        whole = isinstance(low, int) and isinstance(high, int)
        integer = name in vocabulary.counts and (whole or name not in vocabulary.arguments)
    if integer and (low % 1 or high % 1):
        raise InputError(f"its bounds should be whole numbers, got {low} and {high}")
    if low == high:
        return low
    if name == "lam" and high <= 1 and vocabulary.stretches_lam and not (log or integer):
        return Dimension(low=low, high=high, scale="stretched")
    return Dimension(low=low, high=high, scale="log" if log else "linear", integer=integer)
