"""Search spaces: a value is fixed, a list is a choice, and a mapping is a range."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Annotated, Any

from pydantic import Field, StrictBool, StrictFloat, StrictInt

from pipeline.errors import InputError
from pipeline.experiment.config import Space, at, unknown, validated
from pipeline.experiment.methods import DEFAULT_SPACE, NETWORK, TARGETS, Recipe
from pipeline.models.settings import Settings
from pipeline.record.schema import Dimension, Frozen

# Parsed: each value is a Dimension where it is searched, and otherwise the value itself.
Parsed = dict[str, Any]

# Each pair says one thing in two ways, so a later one replaces an earlier one.
_RIVALS = {"lam": "gamma", "gamma": "lam", "epochs": "steps", "steps": "epochs"}
_MOST_COMBINATIONS = 512

_Bound = StrictInt | Annotated[StrictFloat, Field(allow_inf_nan=False)]


class _Range(Frozen):
    low: _Bound
    high: _Bound
    log: StrictBool = False
    integer: StrictBool | None = None


def method_space(recipe: Recipe, inherited: Sequence[Space]) -> Parsed:
    """The defaults, then what the experiment and the dataset set, then the method's own space."""
    with at(f"methods.{recipe.method.name}.space"):
        for name in recipe.entry.space:
            if name not in recipe.open:
                if name in NETWORK | TARGETS and recipe.method.kind != "estimator":
                    raise InputError(f"{name} does not apply to this method")
                raise unknown("setting", name, recipe.open)
        own = parse_space(recipe, recipe.entry.space)
    if recipe.method.kind == "estimator":
        return own
    space: Parsed = {}
    for layer in (DEFAULT_SPACE, *inherited):
        with at("space"):
            space = overlay(recipe, space, parse_space(recipe, layer))
    if recipe.method.base == "single":
        space["n_hidden"] = _whole_ensemble(recipe, space["n_hidden"], inherited)
    if recipe.method.kind == "steered":
        space = unsearched(recipe, space)
    return overlay(recipe, space, own)


def parse_space(recipe: Recipe, space: Space) -> Parsed:
    """What does not apply to this method is left out."""
    parsed = {}
    for name, value in space.items():
        if name in recipe.open:
            with at(name):
                parsed[name] = _parse(recipe, name, value)
    return parsed


def overlay(recipe: Recipe, earlier: Parsed, later: Parsed) -> Parsed:
    rivals = {_RIVALS[name] for name in later if name in _RIVALS and name not in recipe.own}
    if both := sorted(rivals & set(later)):
        raise InputError(f"give {both[0]} or {_RIVALS[both[0]]}, not both")
    return {name: value for name, value in earlier.items() if name not in rivals} | later


def unsearched(recipe: Recipe, space: Parsed) -> Parsed:
    """With every searched setting at its default."""
    fixed, search = separate(space)
    for name in search:
        if name in recipe.own:
            if recipe.own[name].default is not recipe.own[name].empty:
                continue
            if name != "lam":
                raise InputError(
                    f"{name} has no default, so it needs a place in grid, fixed or tune"
                )
        setting = "lam" if name == "gamma" else name
        if setting in Settings.model_fields:
            fixed[setting] = Settings.model_fields[setting].default
    return fixed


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
        yield from (dict(zip(options, each, strict=True)) for each in product(*options.values()))
        return
    for end in (0, -1):
        corner = {name: values[end] for name, values in options.items()}
        yield from (corner | {name: each} for name, values in options.items() for each in values)


def grid_size(search: Mapping[str, Dimension]) -> float:
    """Infinite where there is a range."""
    return math.prod(len(each.choices) or math.inf for each in search.values())


def _parse(recipe: Recipe, name: str, value: Any) -> Any:
    if isinstance(value, list):
        choices = [each for index, each in enumerate(value) if each not in value[:index]]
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
    integer = recipe.is_integer(name, low, high) if integer is None else integer
    if integer and (low % 1 or high % 1):
        raise InputError(f"its bounds should be whole numbers, got {low} and {high}")
    if low == high:
        return low
    stretched = name == "lam" and high <= 1 and recipe.method.base not in ("pairwise", "rosen")
    if stretched and not (log or integer or recipe.method.kind == "estimator"):
        return Dimension(low=low, high=high, scale="stretched")
    return Dimension(low=low, high=high, scale="log" if log else "linear", integer=integer)


def _whole_ensemble(recipe: Recipe, hidden: Any, inherited: Sequence[Space]) -> Any:
    """A single network may have as many hidden units as the largest ensemble has in all."""
    given = [layer["n_members"] for layer in (DEFAULT_SPACE, *inherited) if "n_members" in layer]
    with at("space: n_members"):
        members = extremes(_parse(recipe, "n_members", given[-1]))
    widths = extremes(hidden)
    if not all(type(each) is int and each > 0 for each in (*widths, *members)):
        return hidden
    low, high = min(widths), max(widths) * max(members)
    return Dimension(low=low, high=high, scale="log", integer=True) if low < high else low
