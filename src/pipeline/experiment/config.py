"""The experiment file's keys. docs/experiments.md describes each."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import BeforeValidator, Field, StrictBool, StrictInt, field_validator, model_validator

from pipeline.display import labels
from pipeline.methods.defaults import NEWEST
from pipeline.methods.method import Space
from pipeline.validation import Frozen

Count = Annotated[StrictInt, Field(ge=1)]
Whole = Annotated[StrictInt, Field(ge=0)]
Share = Annotated[float, Field(gt=0, lt=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Keys = TypeVar("Keys", bound=Frozen)


def merged(*layers: Keys) -> dict[str, Any]:
    """The defaults, and then the keys that each layer was given. The last one wins."""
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


class _Entry(Frozen):
    @model_validator(mode="before")
    @classmethod
    def _empty_is_unset(cls, value: Any) -> Any:
        if isinstance(value, dict):
            known = cls.model_fields
            return {key: value[key] for key in value if value[key] is not None or key not in known}
        return {} if value is None else value


class DatasetEntry(_Entry, extra="allow"):
    """The other keys are a file's reading options, or a synthetic task's sizes."""

    base: str | None = None
    metric: Names | None = None
    group_duplicates: StrictBool = False
    space: Space = {}
    splits: SplitsKeys = SplitsKeys()
    tuning: TuningKeys = TuningKeys()
    resampling: ResamplingKeys = ResamplingKeys()


class MethodEntry(_Entry):
    label: str | None = None
    base: str | None = None
    loss: str | None = None
    network: str | None = None
    estimator: str | None = None
    baseline: dict[str, Any] = {}
    scale_target: StrictBool | None = None
    resources: ResourceKeys = ResourceKeys()
    space: Space = {}
    tuning: TuningKeys = TuningKeys()
    resampling: ResamplingKeys = ResamplingKeys()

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
    datasets: Annotated[dict[str, DatasetEntry], BeforeValidator(_by_name), Field(min_length=1)]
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
