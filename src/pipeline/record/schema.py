"""What a record holds. docs/record.md describes it; a change here needs a new FORMAT."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictInt, field_validator

FORMAT = 1

Count = Annotated[StrictInt, Field(ge=1)]
Whole = Annotated[StrictInt, Field(ge=0)]
Share = Annotated[float, Field(gt=0, lt=1)]
Analysis = Literal["stability", "measures", "variance"]


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    def overridden(self, *others: Self) -> Self:
        """With the fields that each of the others was given, the last one winning."""
        given = [each.model_dump(exclude_unset=True) for each in (self, *others)]
        return type(self)(**{key: value for each in given for key, value in each.items()})


class Splits(Frozen):
    count: Count = 5
    test_fraction: Share = 0.1
    seed: Whole = 1
    # With folds, `count` is the number of partitions, and each of their folds is a test set.
    folds: Annotated[StrictInt, Field(ge=2)] | None = None
    initialisations: Count = 1

    @property
    def total(self) -> int:
        return self.count * (self.folds or 1)


class Tuning(Frozen):
    trials: Count = 30
    validation: Literal["folds", "holdout", "early_stopping"] = "folds"
    folds: Annotated[StrictInt, Field(ge=2)] = 3
    holdout_fraction: Share = 0.2
    startup: Count = 5
    block: Count = 1
    # Regression is always tuned on the mean squared error.
    class_metric: Literal["log_loss", "error_rate", "brier"] = "log_loss"


class Resampling(Frozen):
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


class Tracking(Frozen):
    """Which splits' trials become runs of their own."""

    trials: Literal["first", "all", "none"] = "first"


class Jobs(Frozen):
    splits_per_job: Count | None = None
    max_memory_gb: Annotated[float, Field(gt=0)] = 64
    max_fits: Count = 100_000_000


class Dimension(Frozen):
    """One searched setting: `choices`, or a range. "stretched" is linear in log(1.01 − value)."""

    choices: tuple[Any, ...] = ()
    low: float = 0.0
    high: float = 0.0
    scale: Literal["linear", "log", "stretched"] = "linear"
    integer: bool = False


class Dataset(Frozen):
    name: str
    kind: Literal["catalogue", "synthetic", "file"]
    source: str  # the catalogue's or the synthetic task's name, or the file's
    options: dict[str, Any] = {}  # a file's reading options, or n_train, n_test and noise
    digest: str  # of the values
    key: str  # of the values and the columns' names
    task: Literal["regression", "classification"]
    n_rows: int
    n_features: int
    n_classes: int = 0
    splits: Splits
    title: str
    target: str
    unit: str = ""
    description: str = ""
    credit: str = ""
    year: int | None = None
    doi: str = ""
    terms: str = ""
    notes: tuple[str, ...] = ()

    @property
    def noise(self) -> float | None:
        """The variance of the noise, where it is known."""
        return self.options["noise"] if self.kind == "synthetic" else None

    @property
    def overlap(self) -> float:
        """Test rows over training rows where splits share rows, else 0."""
        if self.splits.folds:
            return 1 / (self.splits.folds - 1)
        fraction = self.splits.test_fraction
        return 0.0 if self.kind == "synthetic" else fraction / (1 - fraction)


class Method(Frozen):
    name: str
    kind: Literal["network", "steered", "estimator"]
    base: str = ""  # the built-in method that it starts from
    loss: str = ""  # "file.py:function"
    estimator: str = ""  # "package.Class" or "file.py:Class"
    code: dict[str, str] = {}  # the user's files, by their paths from the experiment file


class Sweep(Frozen):
    name: str
    grid: dict[str, list[Any]]
    fixed: dict[str, Any] = {}
    tuned: tuple[str, ...] = ()
    analysis: Analysis | None = None


class Unit(Frozen):
    """One method on one dataset: its headline result, or one point of a sweep.

    Units that ask for the same work have the same keys, and share their files.
    """

    dataset: str
    method: str
    sweep: str = ""
    point: dict[str, Any] = {}  # the grid's values, less those that do not apply to the method
    fixed: dict[str, Any]  # all that is set and not searched, the point included
    search: dict[str, Dimension]
    n_splits: int  # the dataset's first splits
    n_trials: int  # 0 where nothing is searched; fewer than the budget for a small grid of choices
    tuning: Tuning
    resampling: Resampling  # its scheme is never "auto"
    analysis: Analysis | None = None
    tune_key: str
    fit_key: str


class Published(Frozen):
    """Someone else's figure, in the target's units. An empty `method` stands beside all of ours."""

    dataset: str
    method: str = ""
    sweep: str = ""
    n_members: int | None = None
    n_hidden: int | None = None
    gamma: float | None = None
    metric: str
    published: float
    se: float | None = None
    source: str


class Plan(Frozen):
    """The resolved experiment. Everything in it is sorted by name."""

    name: str
    description: str = ""
    seed: int
    datasets: dict[str, Dataset]
    methods: dict[str, Method]
    sweeps: dict[str, Sweep]
    units: tuple[Unit, ...]
    published: tuple[Published, ...] = ()
    tracking: Tracking = Tracking()
    jobs: Jobs = Jobs()
    notes: tuple[str, ...] = ()  # what was left out, and why


class Trial(Frozen):
    number: int
    params: dict[str, Any]  # the searched settings
    value: float | None  # the mean of `folds`; None if a fit diverged
    folds: tuple[float | None, ...]
    work: int  # training rows visited, over all steps and folds; 0 for an estimator
    seconds: float


class Provenance(Frozen):
    version: str
    commit: str  # empty outside a checkout; ends in "+" if files had changed since
    code: str  # a digest of the code that trains
    packages: dict[str, str]
    hardware: str


class Facts(Frozen):
    """About one unit on one split."""

    params: dict[str, Any]  # fixed and chosen settings; `lam` too where `gamma` was given
    best_trial: int | None
    seed: int
    engine: str  # "fused", "torch" or "scikit-learn"
    n_members: int
    n_parameters: int | None  # of the whole ensemble; None for an estimator
    n_train: int
    work: int  # of one final fit, as in Trial
    fit_seconds: float  # of one final fit
    resample_seconds: float
    provenance: Provenance
    # The first split's final model, for networks: {"network": …, "encoder": …}.
    model: dict[str, Any] | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Outcome:
    """One unit on one split. Predictions are float64 in the target's units, or logits.

    Logits have a last axis `class`. The ensemble's output is the mean over `member`, which has
    length 1 where the ensemble is no mean (boosting, most estimators). A fit that diverged is NaN
    throughout.
    """

    facts: Facts
    y: np.ndarray  # (row,): the test targets, or class codes
    final: np.ndarray  # (initialisation, member, row): fitted on all training rows
    history: np.ndarray  # (check, 3): step, training and validation loss of the first final fit
    truth: np.ndarray | None = None  # (row,): the noiseless targets of synthetic data
    test_rows: np.ndarray | None = None  # (row,): positions in the stored table, for real data
    resampled: np.ndarray | None = None  # (repeat, member, row)
    checkpoint_steps: np.ndarray | None = None  # (checkpoint,)
    checkpoints: np.ndarray | None = None  # (checkpoint, repeat, member, row)
    # The one-fit estimate of the ensemble's variance, as a mean over the test rows.
    variance_estimates: np.ndarray | None = None  # (initialisation,)
    checkpoint_estimates: np.ndarray | None = None  # (checkpoint,), of the first final fit
    # Analysis "variance": a few bootstrap refits, apart from `resampled`, as a baseline.
    refits: np.ndarray | None = None  # (refit, member, row)
    # Analysis "measures": training rows that no fit of this unit saw.
    holdout_y: np.ndarray | None = None  # (held row,)
    holdout: np.ndarray | None = None  # (initialisation, member, held row)
    model: dict[str, np.ndarray] = field(default_factory=dict)  # see Facts.model


def diverged(predictions: np.ndarray) -> np.ndarray:
    """For each fit on the first axis, whether it diverged."""
    return ~np.isfinite(predictions).reshape(len(predictions), -1).all(axis=1)
