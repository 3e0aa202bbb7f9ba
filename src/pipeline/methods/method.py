"""What an experiment may ask of a method, and what it gets back from training."""

import inspect
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from pipeline.analysis.prediction import Prediction
from pipeline.record.files import Arrays
from pipeline.record.schema import Cost, Dataset, MethodSpec, Params

Space = dict[str, Any]  # as an experiment file gives it
Parsed = dict[str, Any]  # each value is a Dimension where it is searched
Predictor = Callable[[Any], Prediction]  # from rows that are not yet encoded


@dataclass(frozen=True, eq=False)
class Sample:
    """The training rows of one fit."""

    x: Any  # (row, input), encoded
    y: np.ndarray  # (row,): values, or positions in `classes`
    classes: np.ndarray  # empty for regression
    seed: int
    origin: np.ndarray | None  # (row,): equal for copies of a row, and within a group
    encode: Callable[[Any], Any]  # for new rows, as it was learnt from these
    timed: bool = False  # whether `origin` is the order of the rows in time


@dataclass(frozen=True, eq=False, kw_only=True)
class Trained:
    """One fit. A method fills in what it has."""

    predict: Predictor  # It raises a FitError if the fit failed.
    # Its own variance `(row,)` on such rows, before calibration.
    variance: Callable[[Any], np.ndarray] = lambda rows: np.zeros(len(rows))
    engine: str
    parts: Sequence[str]  # that decided its numbers: see record/versions.py
    settings: Params  # all of them, defaults included
    chosen: Params = field(default_factory=dict)  # those that the fit worked out for itself
    warning: str = ""  # what a reader of its results must know
    n_members: int | None = None
    n_parameters: int | None = None
    work: int = 0  # training rows visited
    operations: int | None = None  # multiplications and additions in those visits
    history: np.ndarray = field(default_factory=lambda: np.zeros((0, 3)))
    checkpoints: Mapping[int, Predictor] = field(default_factory=dict)  # by step
    stopping_rows: np.ndarray | None = None  # the rows that early stopping held out
    # The one-fit estimate's mean over some rows, at the end or at a checkpoint's step.
    estimate_variance: Callable[[Any, int | None], float] = lambda rows, step: np.nan
    model: Callable[[], tuple[dict[str, Any], Arrays]] | None = None


@dataclass(frozen=True)
class Preview:
    """What is known of a fit before it is trained. None means that the question does not apply."""

    cost: Cost
    has_checkpoints: bool = False
    has_variance: bool = False
    stops_early: bool | None = None
    require_variance: Callable[[], None] | None = None  # raises if the estimate cannot be made
    warning: str = ""


@dataclass(frozen=True, kw_only=True)
class Vocabulary:
    """The names that a method's space may hold, and how a range of each is read."""

    open: frozenset[str]
    shared: frozenset[str] = frozenset()  # those that it takes from the experiment's space too
    forced: Params = field(default_factory=dict)
    arguments: Mapping[str, inspect.Parameter]  # those that go to the user's code
    counts: frozenset[str]  # those whose ranges hold whole numbers
    stretches_lam: bool = False
    baseline_at: Params = field(default_factory=dict)  # the values that make it its baseline


class Method(Protocol):
    spec: MethodSpec
    tasks: tuple[str, ...]
    vocabulary: Vocabulary

    def inherited_space(self, defaults: Sequence[Space], layers: Sequence[Space]) -> Parsed:
        """The first default space, overlaid with later `defaults` and then the user's layers."""

    def good_settings(self, task: str) -> Sequence[Params]:
        """Where a search should start. They may name settings that it does not search."""

    def resolve(self, fixed: Params, searched: Iterable[str]) -> Params:
        """Every setting that is known before the search, with the defaults filled in."""

    def lowered(self, params: Params, dataset: Dataset, keep: Container[str]) -> Params:
        """The sizes that `max_parameters` puts in place of these. Those to `keep` stay."""

    def preview(self, params: Params, dataset: Dataset, n_rows: int) -> Preview:
        """Raises an InputError for settings that would fail in a job."""

    def measure(self, space: Parsed, dataset: Dataset, n_rows: int) -> Cost:
        """What trial fits show of the dearest setting's cost, where no formula can know it."""

    def warm_up(self, params: Params, sample: Sample) -> None:
        """Import and compile what training needs, so that no fit's time includes that."""

    def train(
        self, requests: Iterable[tuple[Params, Sample]], *, checkpoints: int = 0, threads: int = 1
    ) -> Iterator[Trained]:
        """One fit a request, in order."""


def named_parameters(function: Any, *, skip: int = 0) -> dict[str, inspect.Parameter]:
    """The parameters after the first `skip`, without *args and **kwargs."""
    parameters = list(inspect.signature(function).parameters.values())[skip:]
    variadic = (inspect.Parameter.VAR_KEYWORD, inspect.Parameter.VAR_POSITIONAL)
    return {parameter.name: parameter for parameter in parameters if parameter.kind not in variadic}
