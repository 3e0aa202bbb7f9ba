"""The protocol of a method: what an experiment may ask of it, and what training gives back."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol

import numpy as np

from pipeline.analysis.prediction import Prediction
from pipeline.data.table import Table
from pipeline.methods.spaces import SearchSpace
from pipeline.record.files import Arrays
from pipeline.record.schema import Cost, Dataset, MethodSpec, Params

if TYPE_CHECKING:
    from pipeline.methods.fitted import FittedEstimator

# What an estimator takes: rows encoded as for networks, and then standardised or not; rows with
# codes for categories and NaN for gaps; the same with −1 for a missing category; or a DataFrame.
InputForm = Literal["scaled", "encoded", "codes", "whole codes", "raw"]
Predict = Callable[[Any], Prediction]  # from rows that are not yet encoded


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
    rows: Table | None = None  # the same rows before they were encoded


@dataclass(frozen=True, eq=False, kw_only=True)
class Trained:
    """One fit. A method fills in what it has."""

    predict: Predict  # It raises a FitError if the fit failed.
    plain_predict: Callable[[Any], Any] | None = None  # to time, where `predict` does more
    # Its number of members on such rows, and why they cannot be used, if they cannot.
    members: Callable[[Any], tuple[int, str]] | None = None
    # Its own variance `(row,)` on such rows, before calibration.
    variance: Callable[[Any], np.ndarray] = lambda rows: np.zeros(len(rows))
    engine: str
    parts: Sequence[str]  # that decided its numbers: see record/versions.py
    settings: Params  # all of them, defaults included
    chosen: Params = field(default_factory=dict)  # those that the fit worked out for itself
    warning: str = ""  # what a reader of its results must know
    n_replaced: int = 0  # the fits that went wrong, and that it stands in for
    n_members: int | None = None
    n_parameters: int | None = None
    work: int = 0  # training rows visited
    operations: int | None = None  # multiplications and additions in those visits
    history: np.ndarray = field(default_factory=lambda: np.zeros((0, 3)))
    checkpoints: Mapping[int, Predict] = field(default_factory=dict)  # by step
    stopping_rows: np.ndarray | None = None  # the rows that early stopping held out
    # The one-fit estimate's mean over some rows, at the end or at a checkpoint's step.
    estimate_variance: Callable[[Any, int | None], float] = lambda rows, step: np.nan
    # What a saved model holds: networks as JSON data and arrays, or else the estimator.
    model: Callable[[], tuple[dict[str, Any], Arrays]] | None = None
    estimator: "FittedEstimator | None" = None


@dataclass(frozen=True)
class Preview:
    """What is known of a fit before it is trained. None means that the question does not apply."""

    cost: Cost
    has_checkpoints: bool = False
    has_variance: bool = False
    stops_early: bool | None = None
    require_variance: Callable[[], None] | None = None  # raises if the estimate cannot be made
    warning: str = ""


class Method(Protocol):
    spec: MethodSpec
    tasks: tuple[str, ...]
    space: SearchSpace

    def preview(self, params: Params, dataset: Dataset, n_rows: int) -> Preview:
        """Check these settings without fitting them, and raise an InputError if they would fail."""

    def warm_up(self, params: Params, sample: Sample) -> None:
        """Import and compile what training needs, so that no fit's time includes that."""

    def train(
        self, requests: Iterable[tuple[Params, Sample]], *, checkpoints: int = 0, threads: int = 1
    ) -> Iterator[Trained]:
        """Yield one fit for each request, in order."""
