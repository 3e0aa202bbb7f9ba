"""What a record holds. docs/record.md describes it.

A default here is what a record means when it lacks the field, so it never changes. The experiment
file has defaults of its own, in experiment/file.py.
"""

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from pipeline.validation import Frozen

FORMAT = 3
STRETCH = 1.01  # see Dimension
LIMIT = "max_parameters"  # the setting that limits the size of an ensemble

Params = dict[str, Any]
Digests = dict[str, str]  # by a file's path from the experiment file, or by a package's name
PredictionKind = Literal["points", "gaussians", "logits"]


def identical(first: Any, second: Any) -> bool:
    """Compare by value and type. To scikit-learn, 1 may mean one input and 1.0 all of them."""
    return json.dumps(first, sort_keys=True, default=repr) == json.dumps(
        second, sort_keys=True, default=repr
    )


class Splits(Frozen):
    """How a dataset's rows are divided into training and test rows."""

    count: int = 5
    test_fraction: float = 0.1
    seed: int = 1
    folds: int | None = None  # With folds, each of `count` partitions gives this many test sets.
    initialisations: int = 1
    given: bool = False  # whether the table itself marks the rows of each split
    given_by: str = ""  # the file or the publisher that lists them
    column: str | int | None = None  # of the user's file, that marks them
    time: str | int | None = None  # the column by which test rows come after training rows
    group_duplicates: bool = False
    sample: int | None = None  # the rows that a split keeps, on its two sides together

    @property
    def total(self) -> int:
        return self.count * (self.folds or 1)


class Tuning(Frozen):
    trials: int = 30
    validation: str = "folds"
    folds: int = 3
    holdout_fraction: float = 0.2
    startup: int = 5
    block: int = 1
    class_metric: str = "log_loss"
    regression_metric: str = "mse"
    pruning: str = "none"
    search: int = 1  # the number of the procedure that proposes trials

    def metric(self, task: str) -> str:
        """Name the validation score that a search goes by."""
        return self.regression_metric if task == "regression" else self.class_metric


class Resampling(Frozen):
    repeats: int = 30
    scheme: Literal["fresh", "bootstrap", "subsample"] = "bootstrap"
    share: float = 0.5
    checkpoints: int = 0
    estimate_variance: bool = False


class Tracking(Frozen):
    trials: str = "first"


class Jobs(Frozen):
    splits_per_job: int | None = None
    max_memory_gb: float = 64
    max_fits: int = 100_000_000
    max_minutes: float = 240


class Dimension(Frozen):
    """One searched setting: `choices`, or a range. "stretched" is linear in log(1.01 − value)."""

    choices: tuple[Any, ...] = ()
    low: float = 0.0
    high: float = 0.0
    scale: Literal["linear", "log", "stretched"] = "linear"
    integer: bool = False

    def index(self, value: Any) -> int:
        """Return the position of a choice. It may be that 1 and 1.0 are both choices."""
        exact = [at for at, choice in enumerate(self.choices) if identical(choice, value)]
        return exact[0] if exact else self.choices.index(value)


def grid_size(search: Mapping[str, Dimension]) -> float:
    """Count the combinations of choices. The count is infinite where there is a range."""
    return math.prod(len(dimension.choices) or math.inf for dimension in search.values())


class Encoding(Frozen):
    """What a fit does about gaps and rare levels, when it turns columns into inputs."""

    mark_gaps: bool = False  # whether a number with gaps gets an input that marks them
    fewest_rows: int = 1  # that a level needs for an indicator, unless it is among the commonest


class Form(Frozen):
    """How a dataset's file was written. New rows are read alike, unless they show another form.

    It is no part of a key, since the same values may be written in many forms.
    """

    header: bool = True  # whether the file names its columns
    names: tuple[str, ...] = ()  # of all its columns, which in a sparse file show the first index
    sparse: bool = False
    delimiter: str | None = None
    decimal: str | None = ""  # its mark; empty if it showed none or both, None if not stored
    decimals: dict[str, str] = {}  # the mark of each column that showed one, if they differ
    thousands: bool = False  # whether the other mark stood for thousands, or the user says so
    whole: tuple[str, ...] = ()  # the columns of whole numbers, in which 1.234 is suspect
    patterns: dict[str, tuple[str, ...]] = {}  # by column, the formats that fitted all its dates
    spellings: dict[str, dict[str, str]] = {}  # by column, the level of each label spelt otherwise
    labels: tuple[str, ...] = ()  # the classes as the file spells them


class Dataset(Frozen):
    name: str
    kind: str  # the name of its Source
    source: str  # the catalogue's or the synthetic task's name, or the file's
    options: dict[str, Any] = {}  # a file's reading options, or n_train, n_test and noise
    digest: str  # of the values
    key: str  # of the values and the columns' names
    file_hashes: dict[str, str] = {}  # the sha256 of each file that was read
    reading: str = ""  # a digest of those files, the options and the reader's code
    form: Form = Form()
    task: Literal["regression", "classification"]
    n_rows: int
    n_features: int
    n_indicators: int = 0  # the inputs that one-hot coding adds to those
    n_categories: int = 0  # how many of the features are categories
    n_gapped: int = 0  # how many of the other features have missing values
    encoding: Encoding = Encoding()
    n_classes: int = 0
    n_test_rows: float = 0  # of a given split, as a mean over those that are used
    n_unused_rows: float = 0  # likewise, the rows on neither side
    splits: Splits
    metric: str = ""  # that names the winner; empty for the task's first
    title: str
    target: str
    unit: str = ""
    description: str = ""
    reference: str = ""  # the BibTeX key of the collection that publishes it
    credit: str = ""
    year: int | None = None
    doi: str = ""
    terms: str = ""
    notes: tuple[str, ...] = ()

    @property
    def generated(self) -> bool:
        """Whether its rows are drawn from seeds and a known function, with no stored table."""
        return "noise" in self.options

    @property
    def width(self) -> int:
        """The most inputs that a fit has, once categories and gaps are encoded."""
        return self.n_features + self.n_indicators + self.n_gapped * self.encoding.mark_gaps

    def stored_width(self, *, dense: bool) -> int:
        """Count a row's values, with each category as its indicators or else as one code."""
        return self.width if dense else self.width - self.n_indicators

    @property
    def most_rows(self) -> int:
        """The most rows that a split trains on."""
        if self.generated and not self.splits.folds:
            return self.options["n_train"]
        return min(self.n_rows, self.splits.sample or self.n_rows)

    @property
    def noise(self) -> float | None:
        """The variance of the noise, where it is known."""
        return self.options.get("noise")

    @property
    def overlap(self) -> float:
        """A split's test rows over the others that it may train on, or 0 if splits share none."""
        splits = self.splits
        if self.generated and not splits.folds:
            return 0.0
        used = self.n_rows - self.n_unused_rows
        fraction = self.n_test_rows / used if splits.given else splits.test_fraction
        kept = min(1, (splits.sample or used) / used)
        if splits.folds:
            return kept / (splits.folds - kept)
        return kept * fraction / (1 - kept * fraction)


class MethodSpec(Frozen):
    """What a method is made of: a built-in recipe or an estimator, and the user's code."""

    name: str
    label: str = ""  # for display, with mathematics between dollar signs
    base: str = ""  # the built-in method that it starts from
    loss: str = ""  # "file.py:function"
    network: str = ""  # "package.Class" or "file.py:Class"
    estimator: str = ""  # likewise, or the same as `base` for a built-in one
    blend: tuple[str, ...] = ()  # the methods whose trials it picks from, by name
    baseline: str = ""  # the built-in method that it contains or stands in for
    baseline_method: str = ""  # the experiment's method that it names as its baseline instead
    baseline_at: Params = {}  # the values at which the user's loss is that baseline's
    scale_target: bool = False  # whether an estimator is fitted to the standardised target
    inputs: Literal["scaled", "raw"] = "scaled"  # what an estimator is given
    seed_argument: str = ""  # that seeds an estimator whose `get_params` does not list it
    chooses: tuple[str, ...] = ()  # the settings that each fit chooses from its training rows
    files: Digests = {}  # the user's files that its keys cover
    linked: tuple[str, ...] = ()  # those of them that the record has no copy of
    packages: Digests = {}  # the user's own packages that its keys cover
    libraries: tuple[str, ...] = ()  # the other modules that it imports, whose versions are stored

    @property
    def copied(self) -> Digests:
        return {name: sha for name, sha in self.files.items() if name not in self.linked}

    @property
    def has_users_code(self) -> bool:
        return bool(self.files or self.packages or (self.libraries and not self.base))


class Sweep(Frozen):
    name: str
    grid: dict[str, list[Any]]
    fixed: dict[str, Any] = {}
    tuned: tuple[str, ...] = ()  # the settings that are searched at each point
    inherits: bool = False  # whether the others are as each split's search chose them
    analysis: str | None = None


class Cost(Frozen):
    """Estimates for one fit. All but `expected_seconds` are upper ones, for requests and limits."""

    seconds: float = 0.0
    expected_seconds: float = 0.0  # on one core of a Zen 5, as a mean over the likely settings
    working_bytes: float = 0.0
    n_members: int = 1
    n_parameters: int = 0  # of networks
    gpu: bool = False
    dense: bool = True  # whether the indicators of categories are written out
    threaded: bool = False  # whether more cores make several fits faster
    on_kernel: bool = False  # whether the compiled kernel trains it, alike in any batch
    batched: bool = True  # whether fits are faster together
    # What the method says that one job needs, in place of our estimates.
    memory_gb: float | None = None
    minutes: float | None = None


class Arm(Frozen):
    """One method on one dataset: its headline result, or one point of a sweep.

    Arms that ask for the same work have the same keys, and share their files.
    """

    dataset: str
    method: str
    sweep: str = ""
    point: dict[str, Any] = {}  # the grid's values, less those that do not apply to the method
    fixed: Params  # all that is set and not searched, the point included
    search: dict[str, Dimension]
    inherited: tuple[str, ...] = ()  # what each split takes from the headline arm's search
    sources: tuple[str, ...] = ()  # a blend's methods on this dataset, in the order that ends ties
    inherited_from: str = ""  # the key and length of that search, or of the sources'
    # Every network setting that applies and is neither searched nor chosen, defaults included. It
    # is empty for an estimator, and has `lam` only where our own penalty has a known strength.
    settings: Params = {}
    code: str = ""  # a digest of what the user's code does
    n_splits: int  # the dataset's first splits
    first_trials: tuple[Params, ...] = ()  # good settings, as far as the space has them
    as_baseline: Params = {}  # the searched values at which the method is its baseline
    n_trials: int  # 0 where nothing is searched; fewer than the budget for a small grid of choices
    tuning: Tuning
    resampling: Resampling
    analysis: str | None = None  # the Study that it serves
    holds_out: bool = False  # whether `tuning.holdout_fraction` of the rows is kept from every fit
    refits: int = 0  # fits on bootstrap samples, beside those of `resampling`
    calibrates: bool = False  # whether its final fits get a variance from validation rows
    cost: Cost = Cost()
    tune_key: str
    fit_key: str

    @property
    def exhaustive(self) -> bool:
        """Whether the search is a grid that the budget covers whole."""
        return grid_size(self.search) <= self.tuning.trials

    @property
    def n_candidates(self) -> int:
        """How many settings it offers to a blend."""
        return max(1, self.n_trials)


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
    """The resolved experiment. Everything in it but `method_order` is sorted by name."""

    name: str
    description: str = ""
    seed: int
    defaults: int = 1  # the number of its default space and search
    margin: float = 0.01  # the share of the error within which two methods count as equal
    datasets: dict[str, Dataset]
    methods: dict[str, MethodSpec]
    method_order: tuple[str, ...] = ()  # as the file lists them, for display
    sweeps: dict[str, Sweep]
    arms: tuple[Arm, ...]
    published: tuple[Published, ...] = ()
    tracking: Tracking = Tracking()
    jobs: Jobs = Jobs()
    notes: tuple[str, ...] = ()  # what was left out, and why

    def without_costs(self, *others: str) -> dict[str, Any]:
        """Dump the plan as JSON data, less the estimates of cost and these other fields."""
        left_out: Any = {"arms": {"__all__": {"cost"}}} | dict.fromkeys(others, True)
        return self.model_dump(mode="json", exclude=left_out)

    def in_order(self, methods: Iterable[str]) -> list[str]:
        """Sort methods into the file's order. Any that the file does not list follow by name."""
        names = set(methods)
        listed = [name for name in self.method_order if name in names]
        return listed + sorted(names - set(listed))

    def headline(self, arm: Arm, method: str = "") -> Arm:
        """Find the arm of the same method, or of this one, on the same dataset and in no sweep."""
        alike = (one for one in self.arms if one.dataset == arm.dataset and not one.sweep)
        return next(one for one in alike if one.method == (method or arm.method))

    def sources(self, arm: Arm) -> list[Arm]:
        """Find the arms whose trials a blend picks from. Any other arm has none."""
        return [self.headline(arm, method) for method in arm.sources]


class Calibration(Frozen):
    """The map from a method's own variance to one that fits its errors."""

    scale: float
    floor: float  # in the target's squared units

    def apply(self, variances: np.ndarray) -> np.ndarray:
        return self.scale * variances + self.floor


class Provenance(Frozen):
    version: str
    commit: str  # empty outside a checkout; ends in "+" if files had changed since
    code: str  # a digest of the code that trains
    packages: dict[str, str]  # ours, and the method's libraries
    hardware: str  # the machine's description, for a reader
    machine: dict[str, str] = {}  # by name, the things in it that can change rounding


class Trial(Frozen):
    number: int
    params: dict[str, Any]  # the searched settings
    value: float | None  # the mean of `folds`; None if a fit diverged or failed
    folds: tuple[float | None, ...]  # scores; None too where the metric is undefined on a fold
    calibration: Calibration | None = None  # from all its validation rows
    failure: str = ""  # what a fit raised, if one did
    first_score: float | None = None  # under pruning, that of the first fold taken alone
    pruned: bool = False  # whether it ended there, with no `value`
    chosen: Params = {}  # sizes that `max_parameters` put in place of those proposed
    has_predictions: bool = False  # whether its HeldOut is stored
    carried: bool = False  # whether format 2 took it over from a search with other ranges
    work: int  # training rows visited, over all steps and folds; 0 for an estimator
    operations: int | None = None  # multiplications and additions in those visits
    seconds: float
    cpu_seconds: float | None = None
    versions: dict[str, int] = {}  # of the parts that made it
    reads: Digests = {}  # the user's files that it read in place
    provenance: Provenance | None = None  # of a search's first block, which `verify` trains again


@dataclass(frozen=True, eq=False)
class HeldOut:
    """One trial's predictions of the rows that its fits left out, fold after fold."""

    rows: np.ndarray  # (row,): positions among the split's training rows
    fold_sizes: np.ndarray  # (fold,)
    values: np.ndarray  # (row,) or logits (row, class): the ensemble's output
    variances: np.ndarray | None = None  # (row,): the method's own, before calibration


class Component(Frozen):
    """One entry of a final predictor. A tuned method has one, and the weights sum to 1."""

    method: str
    settings: Params
    weight: float = 1.0
    trial: int | None = None  # that proposed the settings
    source: int | None = None  # a blend's: a position in `Arm.sources`, which outlasts a new name
    calibration: Calibration | None = None  # a blend's: that of the trial

    def calibrate(self, variances: np.ndarray) -> np.ndarray:
        return self.calibration.apply(variances) if self.calibration else variances


class Selection(Frozen):
    """The trials that a blend picked from, and the time that they took."""

    candidates: str  # a digest of those that are stored
    seconds: float
    cpu_seconds: float


class Metadata(Frozen):
    """How one result was made."""

    params: dict[str, Any]  # fixed and chosen settings; `lam` too where `gamma` was given
    settings: Params = {}  # all of them, with the defaults of the day
    versions: dict[str, int] = {}  # of the parts that made it, and that made its trials
    prediction: PredictionKind  # of the final fits
    calibration: Calibration | None = None
    best_trial: int | None
    predictor: tuple[Component, ...] = ()
    selection: Selection | None = None  # of a blend
    reads: Digests = {}  # the user's files that it or its trials read in place
    seed: int
    engine: str
    n_members: int
    members_note: str = ""  # why its members are not stored, as a clause that follows "since"
    n_parameters: int | None  # of the whole ensemble; None for an estimator that does not say
    n_train: int
    work: int  # of one final fit, as in Trial
    operations: int | None = None  # likewise
    failures: tuple[str, ...] = ()  # what each resample that failed raised
    warning: str = ""  # the first that a final fit gave
    n_replaced: int = 0  # final fits that went wrong without diverging, and were fitted again
    fit_seconds: float  # of one final fit
    fit_cpu_seconds: float | None = None  # likewise, over all threads and child processes
    predict_seconds: float | None = None  # for one final fit to predict the test rows
    resample_seconds: float
    provenance: Provenance
    # The first split's final model, for networks: `network`, `encoder`, `ranges`, `calibration`.
    model: dict[str, Any] | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Outcome:
    """One arm on one split. Predictions are float64 in the target's units, or logits.

    Logits have a last axis `class`. The ensemble's output is the mean over `member`, weighted
    where there are weights. That axis has length 1 where the ensemble is no mean (boosting, most
    estimators). A fit that diverged is NaN throughout.
    """

    metadata: Metadata
    y: np.ndarray  # (row,): the test targets, or class codes
    final: np.ndarray  # (initialisation, member, row): fitted on all training rows
    history: np.ndarray  # (check, 3): step, training and validation loss of the first final fit
    final_variances: np.ndarray | None = None  # (initialisation, row): calibrated, for "gaussians"
    final_weights: np.ndarray | None = None  # (initialisation, member); None if they are equal
    truth: np.ndarray | None = None  # (row,): the noiseless targets of synthetic data
    test_rows: np.ndarray | None = None  # (row,): positions in the stored table, for real data
    resampled: np.ndarray | None = None  # (repeat, member, row)
    resampled_weights: np.ndarray | None = None  # (repeat, member)
    checkpoint_steps: np.ndarray | None = None  # (checkpoint,)
    checkpoints: np.ndarray | None = None  # (checkpoint, repeat, member, row)
    # The one-fit estimate of the ensemble's variance, as a mean over the test rows.
    variance_estimates: np.ndarray | None = None  # (initialisation,)
    checkpoint_estimates: np.ndarray | None = None  # (checkpoint,), of the first final fit
    refits: np.ndarray | None = None  # (refit, member, row): see Arm.refits
    # The training rows that no fit saw: see Arm.holds_out.
    holdout_y: np.ndarray | None = None  # (row,)
    holdout: np.ndarray | None = None  # (initialisation, member, row)
    model: dict[str, np.ndarray] = field(default_factory=dict)  # see Metadata.model
