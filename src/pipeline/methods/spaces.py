"""Search spaces: a value is fixed, a list is a choice, and a mapping is a range."""

import inspect
import math
import operator
from bisect import bisect_right
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Annotated, Any

from pydantic import Field, StrictBool, StrictFloat, StrictInt

from pipeline.errors import InputError, at
from pipeline.models.penalties import PENALTIES, Penalty, lam_from_gamma
from pipeline.models.settings import DEFAULTS, USER_CODE
from pipeline.record.schema import LIMIT, Dataset, Dimension, Params, identical
from pipeline.validation import Frozen, validated

Space = dict[str, Any]  # as an experiment file gives it
Parsed = dict[str, Any]  # each value is a Dimension where it is searched
# From the space that a method inherits and the layers that gave it, to the one that it searches.
Adapt = Callable[["SearchSpace", Parsed, Sequence[Space]], Parsed]

# What the space of a method of networks may hold, unless its recipe closes it.
NETWORK_SETTINGS = frozenset({*DEFAULTS, "gamma"} - {*USER_CODE, "boosting"})
# The sizes that the limit lowers, in that order, each with its least value.
SIZES = {"n_hidden": 1, "n_members": 2}
# Each pair says one thing in two ways, so a later one replaces an earlier one.
_RIVALS = {"lam": "gamma", "gamma": "lam", "epochs": "steps", "steps": "epochs"}
_MOST_COMBINATIONS = 512

_Bound = StrictInt | Annotated[StrictFloat, Field(allow_inf_nan=False)]


class _Range(Frozen):
    low: _Bound
    high: _Bound
    log: StrictBool = False
    integer: StrictBool | None = None


@dataclass(frozen=True, kw_only=True)
class SearchSpace:
    """The settings that one method takes, and how a file's values for them are read."""

    open: frozenset[str]
    shared: frozenset[str] = frozenset()  # those that it takes from the experiment's space too
    forced: Params = field(default_factory=dict)
    defaults: Params = field(default_factory=dict)  # of the networks' settings that apply to it
    arguments: Mapping[str, inspect.Parameter]  # those that go to the user's code
    counts: frozenset[str]  # those whose ranges hold whole numbers
    baseline_at: Params = field(default_factory=dict)  # the values that make it its baseline
    preferred: Space = field(default_factory=dict)  # laid over the default space
    first_trial: Params = field(default_factory=dict)  # laid over each of the first trials
    adapt: Adapt | None = None
    count_parameters: Callable[[Params, Dataset], int] | None = None

    @property
    def penalty(self) -> Penalty:
        return PENALTIES[self.forced.get("penalty", DEFAULTS["penalty"])]

    def parse(self, space: Space) -> Parsed:
        """Parse the settings that apply to this method, and leave out the others."""
        parsed = {}
        for name, value in space.items():
            if name in self.open:
                with at(name):
                    parsed[name] = self.parse_value(name, value)
        return parsed

    def parse_value(self, name: str, value: Any) -> Any:
        if isinstance(value, list):
            choices = distinct(value, typed=name in self.arguments)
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
            integer = name in self.counts and (whole or name not in self.arguments)
        if integer and (low % 1 or high % 1):
            raise InputError(f"its bounds should be whole numbers, got {low} and {high}")
        if low == high:
            return low
        stretched = name == "lam" and name in self.shared and self.penalty.stretches_lam
        if stretched and high <= 1 and not (log or integer):
            return Dimension(low=low, high=high, scale="stretched")
        return Dimension(low=low, high=high, scale="log" if log else "linear", integer=integer)

    def overlay(self, earlier: Parsed, later: Parsed) -> Parsed:
        rivals = {_RIVALS[name] for name in later if name in _RIVALS and name not in self.arguments}
        if both := sorted(rivals & set(later)):
            raise InputError(f"give {both[0]} or {_RIVALS[both[0]]}, not both")
        return {name: value for name, value in earlier.items() if name not in rivals} | later

    def inherit(self, defaults: Space, layers: Sequence[Space]) -> Parsed:
        """Lay the method's preferences and then these layers over a default space."""
        if not self.shared:
            return self.parse(self.preferred)
        # Our `activation` may mean something else to a user's module, but sizes and λ do not.
        foreign = self.arguments.keys() - {"n_hidden", "lam"}
        defaults = {name: value for name, value in defaults.items() if name not in foreign}
        layers, parsed = [defaults, self.preferred, *layers], Parsed()
        for layer in layers:
            with at("space"):
                parsed = self.overlay(parsed, self.parse(layer))
        return self.adapt(self, parsed, layers) if self.adapt else parsed

    def unsearched(self, space: Parsed) -> Parsed:
        """Put every searched setting at its default."""
        fixed, search = separate(space)
        for name in search:
            argument = self.arguments.get(name)
            if not self.shared and name in self.first_trial:
                fixed[name] = self.first_trial[name]
            if argument and argument.default is not argument.empty:
                continue
            if argument and name not in DEFAULTS:
                raise InputError(
                    f"{name} has no default, so it needs a place in grid, fixed or tune"
                )
            if (setting := "lam" if name == "gamma" else name) in DEFAULTS:
                fixed[setting] = DEFAULTS[setting]
        return fixed

    def first_trials(self, good: Iterable[Params], search: Mapping[str, Dimension]) -> list[Params]:
        """Find the search's points nearest to these settings and to the user's own defaults."""
        own = {name: argument.default for name, argument in self.arguments.items()}
        wanted = [DEFAULTS | one | self.first_trial | own for one in good]
        return distinct([nearest(settings, search) for settings in wanted])

    def resolve(self, fixed: Params, searched: Container[str]) -> Params:
        """Return every network setting that is known before the search, defaults included."""
        settings: Params = {
            name: fixed.get(name, value)
            for name, value in self.defaults.items()
            if name not in searched
        }
        if "gamma" in fixed and {"lam", "n_members"} <= settings.keys():
            settings["lam"] = lam_from_gamma(fixed["gamma"], settings["n_members"])
        elif "gamma" in fixed or "gamma" in searched:
            settings.pop("lam", None)
        return settings

    def lowered(self, params: Params, dataset: Dataset, keep: Container[str]) -> Params:
        """Return the sizes that `max_parameters` puts in place of these. Those to `keep` stay."""
        sizes, excess = self.within_limit(params, dataset, keep)
        if excess:
            raise InputError(
                f"{LIMIT} is {params[LIMIT]:,}, and the smallest ensemble that these settings "
                f"allow has {params[LIMIT] + excess:,} parameters"
            )
        return sizes

    def within_limit(
        self, params: Params, dataset: Dataset, keep: Container[str]
    ) -> tuple[Params, int]:
        """Lower sizes until the ensemble fits. Also count any parameters that remain too many."""
        limit, count_parameters = params.get(LIMIT), self.count_parameters
        if limit is None or not count_parameters:
            return {}, 0
        if type(limit) is not int or limit < 1:
            raise InputError(f"{LIMIT}: should be a whole number above 0, got {limit!r}")

        def count(sizes: Params) -> int:
            return count_parameters(params | sizes, dataset)

        sizes: Params = {}
        for name, least in SIZES.items():
            size: Any = (self.defaults | params).get(name)
            free = name in self.open and name in self.defaults and name not in keep
            if free and count(sizes) > limit and size != "auto" and int(size) > least:
                options = [sizes | {name: value} for value in range(least, int(size))]
                sizes = options[max(bisect_right(options, limit, key=count) - 1, 0)]
        return sizes, max(count(sizes) - limit, 0)


def nearest(settings: Mapping[str, Any], search: Mapping[str, Dimension]) -> dict[str, Any]:
    """Find the point of the search that is nearest to these settings.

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
    """Separate the fixed settings from the searched ones, each sorted by name."""
    search = {name: space[name] for name in sorted(space) if isinstance(space[name], Dimension)}
    return {name: space[name] for name in sorted(space) if name not in search}, search


def extremes(value: Any) -> tuple[Any, ...]:
    """Return every choice, both ends of a range, or the one fixed value."""
    if not isinstance(value, Dimension):
        return (value,)
    ends = (int(value.low), int(value.high)) if value.integer else (value.low, value.high)
    return value.choices or ends


def corners(space: Parsed) -> Iterator[dict[str, Any]]:
    """Yield all combinations of the extremes, or each in turn if there are too many."""
    options = {name: extremes(value) for name, value in space.items()}
    if math.prod(map(len, options.values())) <= _MOST_COMBINATIONS:
        yield from (dict(zip(options, picks, strict=True)) for picks in product(*options.values()))
        return
    for end in (0, -1):
        corner = {name: values[end] for name, values in options.items()}
        yield from (corner | {name: pick} for name, picks in options.items() for pick in picks)


def distinct(values: list[Any], *, typed: bool = True) -> list[Any]:
    """Drop repeated values. If `typed`, 1 and 1.0 differ, as they may to a user's code."""
    same = identical if typed else operator.eq
    return [
        value
        for index, value in enumerate(values)
        if not any(same(value, earlier) for earlier in values[:index])
    ]
