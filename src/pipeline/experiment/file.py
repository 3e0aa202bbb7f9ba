"""The experiment file: its keys, which docs/experiments.md describes, and its YAML."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import yaml
from pydantic import BeforeValidator, Field, StrictBool, StrictInt, field_validator, model_validator

from pipeline.display import labels
from pipeline.errors import InputError
from pipeline.methods.defaults import NEWEST
from pipeline.methods.spaces import Space
from pipeline.validation import Frozen

Count = Annotated[StrictInt, Field(ge=1)]
Whole = Annotated[StrictInt, Field(ge=0)]
Share = Annotated[float, Field(gt=0, lt=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Keys = TypeVar("Keys", bound=Frozen)


def merged(*layers: Keys) -> dict[str, Any]:
    """Lay the keys that each layer was given over the defaults. The last one wins."""
    values = dict(type(layers[0])())
    for layer in layers:
        values |= layer.model_dump(exclude_unset=True)
    return values


class SplitsKeys(Frozen):
    count: Count = 5
    test_fraction: Share = 0.1
    seed: Whole = 1
    folds: Annotated[StrictInt, Field(ge=2)] | None = None
    initialisations: Count = 1
    column: StrictInt | str | None = None
    file: Annotated[str, Field(min_length=1)] | None = None
    time: StrictInt | str | None = None
    sample: Count | None = None


class TuningKeys(Frozen):
    trials: Count = 30
    validation: Literal["folds", "holdout", "early_stopping"] = "folds"
    folds: Annotated[StrictInt, Field(ge=2)] = 3
    holdout_fraction: Share = 0.2
    startup: Count = 5
    block: Count = 1
    pruning: Literal["none", "folds"] = "none"
    class_metric: Literal["log_loss", "error_rate", "brier"] = "log_loss"


class ResamplingKeys(Frozen):
    repeats: Whole = 30
    scheme: Literal["auto", "fresh", "bootstrap", "subsample"] = "auto"
    share: Share = 0.5
    checkpoints: Whole = 0
    estimate_variance: StrictBool = False

    @field_validator("repeats")
    @classmethod
    def _not_one(cls, repeats: int) -> int:
        if repeats == 1:
            raise ValueError("a variance needs at least 2 repeats; 0 leaves the decomposition out")
        return repeats


class TrackingKeys(Frozen):
    trials: Literal["first", "all", "none"] = "first"


class JobsKeys(Frozen):
    splits_per_job: Count | None = None
    max_memory_gb: Annotated[float, Field(gt=0)] = 64
    max_fits: Count = 100_000_000
    max_minutes: Positive = 240


class ResourceKeys(Frozen):
    memory_gb: Positive | None = None
    minutes: Positive | None = None
    gpu: bool = False


def _by_name(value: Any) -> Any:
    """Read a name or a list of names as a mapping with no options."""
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


class _Entry(Frozen):
    @model_validator(mode="before")
    @classmethod
    def _empty_is_unset(cls, value: Any) -> Any:
        if isinstance(value, dict):
            known = cls.model_fields
            return {key: value[key] for key in value if value[key] is not None or key not in known}
        return {} if value is None else value


class DatasetEntry(_Entry, extra="allow"):
    """One dataset. Its other keys are a file's reading options, or a synthetic task's sizes."""

    base: str | None = None
    metric: Names | None = None
    group_duplicates: StrictBool = False
    space: Space = {}
    splits: SplitsKeys = SplitsKeys()
    tuning: TuningKeys = TuningKeys()
    resampling: ResamplingKeys = ResamplingKeys()


class SuiteEntry(Frozen, coerce_numbers_to_str=True):
    name: Annotated[str, Field(pattern=r"^\w[\w.+-]*$")]  # OpenML's alias or number
    tasks: Annotated[list[str], Field(min_length=1)] | None = None  # by name or number

    @field_validator("tasks", mode="before")
    @classmethod
    def _one_or_many(cls, tasks: Any) -> Any:
        return tasks if isinstance(tasks, list) else [tasks]


def _named(value: Any) -> Any:
    return value if isinstance(value, dict) else {"name": value}


class MethodEntry(_Entry):
    label: str | None = None
    base: str | None = None
    loss: str | None = None
    network: str | None = None
    estimator: str | None = None
    blend: Names = []
    baseline: Any = {}  # another method's name, or the values at which a loss is plain
    inputs: Literal["scaled", "raw"] | None = None
    scale_target: StrictBool | None = None
    files: Annotated[list[str], BeforeValidator(_listed)] = []
    resources: ResourceKeys = ResourceKeys()
    space: Space = {}
    tuning: TuningKeys = TuningKeys()
    resampling: ResamplingKeys = ResamplingKeys()

    @field_validator("baseline")
    @classmethod
    def _is_name_or_values(cls, baseline: Any) -> Any:
        if not isinstance(baseline, str | dict):
            raise ValueError(f"should be a method's name or a mapping, got {baseline!r}")
        return baseline

    @field_validator("label")
    @classmethod
    def _can_be_shown(cls, label: str) -> str:
        if not labels.plain(label):
            raise ValueError("should not be empty")
        return label


class SweepEntry(_Entry):
    datasets: Names | None = None
    methods: Names | None = None
    grid: Annotated[dict[str, Annotated[list[Any], Field(min_length=1)]], Field(min_length=1)]
    fixed: Space = {}
    tune: Space = {}
    tuned: StrictBool = False
    splits: Annotated[Count | Literal["all"], BeforeValidator(_count_of)] = 1
    tuning: TuningKeys = TuningKeys()
    resampling: ResamplingKeys = ResamplingKeys()
    analysis: str | None = None


class Config(_Entry, coerce_numbers_to_str=True):
    name: Annotated[str, Field(min_length=1)] | None = None
    description: str = ""
    seed: Whole = 1
    defaults: Annotated[Count, Field(le=NEWEST)] | None = None
    metric: Names | None = None
    margin: Annotated[float, Field(ge=0, lt=1, strict=True)] = 0.01
    datasets: Annotated[dict[str, DatasetEntry], BeforeValidator(_by_name)] = {}
    suite: Annotated[SuiteEntry | None, BeforeValidator(_named)] = None
    methods: Annotated[dict[str, MethodEntry], BeforeValidator(_by_name)] = {
        name: MethodEntry() for name in ("ncl", "bagging", "independent", "single")
    }
    space: Space = {}
    engine: str | None = None
    device: str | None = None
    splits: SplitsKeys = SplitsKeys()
    tuning: TuningKeys = TuningKeys()
    resampling: ResamplingKeys = ResamplingKeys()
    sweeps: dict[str, SweepEntry] = {}
    published: str | None = None
    tracking: TrackingKeys = TrackingKeys()
    jobs: JobsKeys = JobsKeys()

    @model_validator(mode="after")
    def _has_data(self) -> "Config":
        if not self.datasets and not self.suite:
            raise ValueError("the key 'datasets' is missing or empty, and there is no `suite`")
        return self

    @property
    def blends(self) -> dict[str, MethodEntry]:
        return {name: entry for name, entry in self.methods.items() if entry.blend}


MOST_KILOBYTES = 250
MOST_VALUES = 100_000  # with every alias written out
MOST_LEVELS = 30

_TAG = "tag:yaml.org,2002:"
# YAML 1.1 reads 1e-6 as text, 010 as 8, 1:30 as 90, and a column called "no" as false.
_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]*)",
    "float": r"[-+]?([0-9][0-9_]*\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]+)?",
    "merge": r"<<",
}


class _Loader(yaml.SafeLoader):
    def construct_object(self, node: Any, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, KeyError, AttributeError):  # as from `!!int many`
            problem = f"the value is no {node.tag.removeprefix(_TAG)} that can be read"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from None

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        """Read every key as text, and refuse one that comes twice."""
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.tag != _TAG + "merge":
                if key.value in seen:
                    problem = f"the key {key.value!r} is given twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
                key.tag = _TAG + "str"
        return super().construct_mapping(node, deep)


_Loader.yaml_implicit_resolvers = {}
for _kind, _pattern in _SCALARS.items():
    _Loader.add_implicit_resolver(_TAG + _kind, re.compile(f"^({_pattern})$"), None)


def read_yaml(path: Path) -> Any:
    try:
        if path.stat().st_size > 1000 * MOST_KILOBYTES:
            raise InputError(f"is larger than the limit of {MOST_KILOBYTES} kB for an experiment")
        content = path.read_bytes()
        _check_size(content)
        return yaml.load(content, _Loader)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        hint = ". It holds no-break spaces: retype them" if b"\xc2\xa0" in content else ""
        raise InputError(f"is not valid YAML: {line}{error.problem}{hint}") from None
    except yaml.YAMLError:
        raise InputError("is not UTF-8 text. Save it as UTF-8") from None


def _check_size(content: bytes) -> None:
    """Count what the file would become without building it, as aliases multiply and can loop."""
    count = 0
    anchored: dict[str | None, tuple[int, int]] = {}  # each anchor's values and levels
    opened: list[tuple[str | None, int]] = []  # each open collection's anchor, and the count there
    deepest = [0]  # the level reached in the document, and in each open collection
    for event in yaml.parse(content, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            anchored[event.anchor] = (MOST_VALUES, 0)  # A collection within itself has no end.
            opened.append((event.anchor, count))
            deepest.append(len(opened))
            count += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            (anchor, start), level = opened.pop(), deepest.pop()
            anchored[anchor] = (count - start, level - len(opened))
            deepest[-1] = max(deepest[-1], level)
        elif isinstance(event, yaml.AliasEvent):
            values, levels = anchored.get(event.anchor, (1, 0))
            count, deepest[-1] = count + values, max(deepest[-1], len(opened) + levels)
        elif isinstance(event, yaml.ScalarEvent):
            count += 1
        line = f"line {event.start_mark.line + 1}" if event.start_mark else "its end"
        if count > MOST_VALUES:
            raise InputError(f"{line}: it passes the limit of {MOST_VALUES:,} values with aliases")
        if deepest[-1] > MOST_LEVELS:
            raise InputError(f"{line}: it is nested deeper than the limit of {MOST_LEVELS} levels")
