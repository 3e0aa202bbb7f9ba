"""A built-in baseline from another library, as data. baseline_method.py trains it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pipeline.methods.method import InputForm, Sample
from pipeline.methods.spaces import Space
from pipeline.record.schema import Params

Create = Callable[[Params], Any]  # makes the task's estimator, seeded and with the fixed settings


def fit_plainly(create: Create, params: Params, x: Any, y: np.ndarray, sample: Sample) -> Any:
    return create(params).fit(x, y)


@dataclass(frozen=True, kw_only=True)
class Baseline:
    name: str
    description: str
    references: tuple[str, ...]
    colour: str
    marker: str

    module: str  # that holds its two classes
    regressor: str
    classifier: str
    forced: Params = field(default_factory=dict)  # what keeps it quiet and on one thread
    space: Space
    first_trial: Params  # a good setting, which a sweep also takes where it searches nothing
    extra: frozenset[str] = frozenset()  # the arguments that its classes do not list
    refused: frozenset[str] = frozenset()  # the arguments that would undo how it is fitted
    for_classes: Callable[[Params], Params] = dict  # from its settings to its classifier's
    scales_target: Callable[[Params], bool] = lambda params: False
    inputs: InputForm = "scaled"
    fit: Callable[[Create, Params, Any, np.ndarray, Sample], Any] = fit_plainly
    count_parameters: Callable[[Any], int]
    # A fit's likely passes over its rows, as for one tree each, by its settings, rows and classes.
    count_passes: Callable[[Params, int, int], float]
    pass_seconds: tuple[float, float, float]  # for any pass, for each row and for each cell
