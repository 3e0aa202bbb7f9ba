"""What the searches show: best values at the edge of a range, and which settings mattered."""

import math
import warnings
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from pipeline.analysis.metrics import Metric
from pipeline.record.schema import STRETCH, Arm, Dimension, Trial
from pipeline.results.arms import ArmResult
from pipeline.results.searches import quiet_optuna
from pipeline.results.settings import is_number

EDGE = 0.05  # of a range, on the scale that it was searched on
FEWEST_TRIALS = 10  # for an importance


def edges(result: ArmResult) -> Iterator[tuple[str, str, float, int, int]]:
    """Yield the arm's rows of `Results.edges`."""
    for name, dimension in sorted(result.arm.search.items()):
        values = [params[name] for params in result.params.values() if name in params]
        for edge, bound in _bounds(dimension).items():
            count = sum(_is_near(value, bound, dimension) for value in values)
            if count and 2 * count >= len(values):
                yield name, edge, float(bound), count, len(values)


@lru_cache(maxsize=256)  # for the table and the figure
def importance(result: ArmResult) -> dict[str, float]:
    """Each setting's share by Optuna's PED-ANOVA, averaged over the searches that are long enough.

    The result is empty if there is no such search, or only one setting.
    """
    searches = result.searches.values()
    sound = [_scored(trials, result.tuning_metric) for trials in searches]
    sound = [trials for trials in sound if len(trials) >= FEWEST_TRIALS]
    arm = result.arm
    if len(arm.search) < 2 or not sound:
        return {}
    shares = [_shares(arm, result.tuning_metric, trials) for trials in sound]
    return {name: float(np.mean([share[name] for share in shares])) for name in sorted(arm.search)}


def _scored(trials: Sequence[Trial], metric: Metric) -> list[Trial]:
    """A pruned trial counts as the worst, or whatever got it pruned would seem not to matter."""
    values = [trial.value for trial in trials if trial.value is not None]
    worst = {"value": max(values, key=metric.as_error, default=None)}
    filled = (trial.model_copy(update=worst) if trial.pruned else trial for trial in trials)
    return [trial for trial in filled if trial.value is not None]


def _shares(arm: Arm, metric: Metric, trials: Sequence[Trial]) -> dict[str, float]:
    import optuna
    from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

    distributions: dict[str, BaseDistribution] = {
        name: CategoricalDistribution(range(len(dimension.choices)))
        if dimension.choices
        else FloatDistribution(0, 1)
        for name, dimension in arm.search.items()
    }
    direction: Any = "maximize" if metric.higher_is_better else "minimize"
    with quiet_optuna():
        search = optuna.create_study(direction=direction, sampler=optuna.samplers.RandomSampler(0))
    for trial in trials:
        params = {
            name: dimension.index(trial.params[name])
            if dimension.choices
            else _position(trial.params[name], dimension)
            for name, dimension in arm.search.items()
        }
        search.add_trial(
            optuna.trial.create_trial(params=params, distributions=distributions, value=trial.value)
        )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # The default compares the best tenth with the rest, which in a short search is one trial.
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.25)
        return optuna.importance.get_param_importances(search, evaluator=evaluator)


def _bounds(dimension: Dimension) -> dict[str, float]:
    if not dimension.choices:
        return {"low": dimension.low, "high": dimension.high}
    # Of two choices, either is an end.
    if len(dimension.choices) > 2 and all(map(is_number, dimension.choices)):
        return {"low": min(dimension.choices), "high": max(dimension.choices)}
    return {}


def _is_near(value: Any, bound: float, dimension: Dimension) -> bool:
    if dimension.choices:
        return value == bound
    return abs(_position(value, dimension) - _position(bound, dimension)) <= EDGE


def _position(value: float, dimension: Dimension) -> float:
    """From 0 at the low end of a range to 1 at the high end."""
    points = [dimension.low, dimension.high, value]
    if dimension.scale == "stretched":
        points = [STRETCH - point for point in points]
    low, high, at = points if dimension.scale == "linear" else map(math.log, points)
    return min(1.0, max(0.0, (at - low) / (high - low)))
