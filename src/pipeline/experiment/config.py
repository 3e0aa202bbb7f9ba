"""The experiment file's keys. docs/experiments.md describes each."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Annotated, Any, Literal, TypeVar, get_args

from pydantic import BaseModel, BeforeValidator, Field, ValidationError, model_validator

from pipeline.errors import InputError
from pipeline.record.schema import (
    Analysis,
    Count,
    Frozen,
    Jobs,
    Resampling,
    Splits,
    Tracking,
    Tuning,
    Whole,
)

Model = TypeVar("Model", bound=BaseModel)


def _by_name(value: Any) -> Any:
    """A name or a list of names stands for a mapping with no options."""
    names = _listed(value)
    if not isinstance(names, list):
        return value
    if not all(isinstance(name, str) for name in names):
        raise ValueError("a list holds names alone. To give options, write `name: {…}`, with no -")
    if len(set(names)) < len(names):
        raise ValueError(f"{max(names, key=names.count)!r} is given twice")
    return {name: {} for name in names}


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _count_of(value: Any) -> Any:
    return value["count"] if isinstance(value, dict) and set(value) == {"count"} else value


Names = Annotated[list[str], BeforeValidator(_listed), Field(min_length=1)]
Space = dict[str, Any]


class Entry(Frozen):
    @model_validator(mode="before")
    @classmethod
    def _empty_is_unset(cls, value: Any) -> Any:
        if isinstance(value, dict):
            known = cls.model_fields
            return {
                key: each for key, each in value.items() if each is not None or key not in known
            }
        return {} if value is None else value


class DatasetEntry(Entry, extra="allow"):
    """The other keys are a file's reading options, or a synthetic task's sizes."""

    base: str | None = None
    space: Space = {}
    splits: Splits = Splits()
    tuning: Tuning = Tuning()
    resampling: Resampling = Resampling()


class MethodEntry(Entry):
    base: str | None = None
    loss: str | None = None
    estimator: str | None = None
    space: Space = {}
    tuning: Tuning = Tuning()
    resampling: Resampling = Resampling()


class SweepEntry(Entry):
    datasets: Names | None = None
    methods: Names | None = None
    grid: Annotated[dict[str, Annotated[list[Any], Field(min_length=1)]], Field(min_length=1)]
    fixed: Space = {}
    tune: Space = {}
    splits: Annotated[Count | Literal["all"], BeforeValidator(_count_of)] = 1
    tuning: Tuning = Tuning()
    resampling: Resampling = Resampling()
    analysis: Analysis | None = None


class Config(Entry, coerce_numbers_to_str=True):
    name: Annotated[str, Field(min_length=1)] | None = None
    description: str = ""
    seed: Whole = 1
    datasets: Annotated[dict[str, DatasetEntry], BeforeValidator(_by_name), Field(min_length=1)]
    methods: Annotated[dict[str, MethodEntry], BeforeValidator(_by_name)] = {
        name: MethodEntry() for name in ("ncl", "bagging", "independent", "single")
    }
    space: Space = {}
    engine: str | None = None
    device: str | None = None
    splits: Splits = Splits()
    tuning: Tuning = Tuning()
    resampling: Resampling = Resampling()
    sweeps: dict[str, SweepEntry] = {}
    published: str | None = None
    tracking: Tracking = Tracking()
    jobs: Jobs = Jobs()


@contextmanager
def at(place: object) -> Iterator[None]:
    """Say where a mistake is."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def unknown(kind: str, name: str, valid: Iterable[str]) -> InputError:
    nearest = get_close_matches(name, sorted(valid), n=1, cutoff=0)
    hint = f"; did you mean {nearest[0]!r}?" if nearest else ""
    return InputError(f"unknown {kind} {name!r}{hint}")


def validated(model: type[Model], value: Any, *, also: Iterable[str] = ()) -> Model:
    """`value` as the model, or its first mistake. `also` are keys that are valid beside it."""
    try:
        return model.model_validate(value)
    except ValidationError as error:
        # A misspelt key also shows as a missing one, which says less.
        first = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    path, owner = _locate(model, first["loc"])
    if first["type"] == "extra_forbidden":
        reason = str(unknown("key", path.pop(), [*owner.model_fields, *also]))
    elif first["type"] == "missing":
        reason = f"the key {path.pop()!r} is missing"
    elif first["type"] in ("model_type", "dict_type"):
        reason = f"should be a mapping of keys to values, got {first['input']!r}"
    else:
        reason = first["msg"].removeprefix("Value error, ").removeprefix("Input ")
        reason += "" if first["type"] == "value_error" else f", got {first['input']!r}"
    raise InputError(f"{'.'.join(path)}: {reason}" if path else reason)


def _locate(model: type[BaseModel], location: tuple[Any, ...]) -> tuple[list[str], type[BaseModel]]:
    """The keys that lead to a mistake, and the innermost model on the way."""
    keys = [str(part) for part in location if not str(part).startswith(("literal[", "constrained"))]
    for key in keys[:-1]:
        if key in model.model_fields:
            kind = model.model_fields[key].annotation
            for each in (kind, *get_args(kind)):
                if isinstance(each, type) and issubclass(each, BaseModel):
                    model = each
    return keys, model
