"""Searches as Optuna studies, and the importance that Optuna gives each setting."""

import json
import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from pipeline.analysis.metrics import METRICS, Metric
from pipeline.record.schema import STRETCH, Arm, Dimension, Plan, Trial
from pipeline.results.settings import has_twins

if TYPE_CHECKING:
    import optuna

FEWEST_TRIALS = 10  # for an importance


class Axis(NamedTuple):
    """One setting as Optuna sees it."""

    distribution: Any
    encode: Callable[[Any], Any]  # from the setting's value to Optuna's

    @classmethod
    def of_choices(cls, dimension: Dimension, encode: Callable[[Any], Any] | None = None) -> Self:
        """Make the axis of a list of choices, by default by their positions."""
        from optuna.distributions import CategoricalDistribution

        encode = encode or dimension.index
        return cls(CategoricalDistribution([*map(encode, dimension.choices)]), encode)

    @classmethod
    def of_range(cls, dimension: Dimension, encode: Callable[[Any], Any]) -> Self:
        from optuna.distributions import FloatDistribution, IntDistribution

        low, high, log = encode(dimension.low), encode(dimension.high), dimension.scale == "log"
        if dimension.integer:
            return cls(IntDistribution(int(low), int(high), log=log), encode)
        return cls(FloatDistribution(low, high, log=log), encode)


@contextmanager
def quiet_optuna() -> Iterator[None]:
    import optuna

    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)


def optuna_study(
    axes: Mapping[str, Axis], trials: Iterable[dict[str, Any]], **options: Any
) -> "optuna.Study":
    """Build a study of finished trials, each given as the arguments of `create_trial`.

    Their `params` are in the settings' own units. `options` go to `create_study`.
    """
    import optuna

    with quiet_optuna():
        study = optuna.create_study(**options)
    distributions = {name: axis.distribution for name, axis in axes.items()}
    for trial in trials:
        params = {name: axis.encode(trial["params"][name]) for name, axis in axes.items()}
        encoded: dict[str, Any] = trial | {"params": params, "distributions": distributions}
        study.add_trial(optuna.trial.create_trial(**encoded))
    return study


def as_study(
    plan: Plan, arm: Arm, split: int, trials: Sequence[Trial], storage: Any = None
) -> "optuna.Study":
    """Convert a stored search for a user. A trial that diverged or failed has the state FAIL."""
    from optuna.trial import TrialState

    def arguments(trial: Trial) -> dict[str, Any]:
        ended = TrialState.PRUNED if trial.pruned else TrialState.FAIL
        notes = {"folds", "chosen", "failure"}
        return {
            "state": ended if trial.value is None else TrialState.COMPLETE,
            "intermediate_values": {} if trial.first_score is None else {0: trial.first_score},
            "value": trial.value,
            "params": trial.params,
            "user_attrs": trial.model_dump(mode="json", include=notes, exclude_defaults=True),
        }

    metric = METRICS[arm.tuning.metric(plan.datasets[arm.dataset].task)]
    point = [f"{name}={value}" for name, value in sorted(arm.point.items())]
    name = " / ".join(filter(None, [arm.dataset, arm.method, arm.sweep, *point, f"split {split}"]))
    axes = {
        name: (Axis.of_choices if one.choices else Axis.of_range)(one, partial(_shown, one))
        for name, one in arm.search.items()
    }
    options = {"storage": storage, "study_name": name, "direction": _direction(metric)}
    study = optuna_study(axes, map(arguments, trials), **options)
    for key, value in {"validation score": metric.name, "fixed": arm.fixed}.items():
        study.set_user_attr(key, value)
    return study


def _direction(metric: Metric) -> str:
    return "maximize" if metric.higher_is_better else "minimize"


def _shown(dimension: Dimension, value: Any) -> Any:
    """Write a choice as JSON where Optuna cannot take it: a list, or 1 beside 1.0."""
    as_text = isinstance(value, list | dict) or has_twins(dimension.choices)
    return json.dumps(value) if as_text else value


def importance(arm: Arm, metric: Metric, searches: Iterable[Sequence[Trial]]) -> dict[str, float]:
    """Average each setting's share by Optuna's PED-ANOVA over the searches that are long enough.

    The result is empty if there is no such search, or only one setting.
    """
    scored = [_scored(trials, metric) for trials in searches]
    scored = [trials for trials in scored if len(trials) >= FEWEST_TRIALS]
    if len(arm.search) < 2 or not scored:
        return {}
    shares = [_shares(arm, metric, trials) for trials in scored]
    return {name: float(np.mean([share[name] for share in shares])) for name in sorted(arm.search)}


def _scored(trials: Sequence[Trial], metric: Metric) -> list[Trial]:
    """Give pruned trials the worst score, or whatever got them pruned would seem not to matter."""
    values = [trial.value for trial in trials if trial.value is not None]
    worst = {"value": max(values, key=metric.as_error, default=None)}
    filled = (trial.model_copy(update=worst) if trial.pruned else trial for trial in trials)
    return [trial for trial in filled if trial.value is not None]


def _shares(arm: Arm, metric: Metric, trials: Sequence[Trial]) -> dict[str, float]:
    import optuna

    unit = optuna.distributions.FloatDistribution(0, 1)
    axes = {
        name: Axis.of_choices(one) if one.choices else Axis(unit, partial(position, dimension=one))
        for name, one in arm.search.items()
    }
    finished = ({"params": trial.params, "value": trial.value} for trial in trials)
    search = optuna_study(axes, finished, direction=_direction(metric))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # The default compares the best tenth with the rest, which in a short search is one trial.
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.25)
        return optuna.importance.get_param_importances(search, evaluator=evaluator)


def position(value: float, dimension: Dimension) -> float:
    """Place a value from 0 at the low end of its range to 1 at the high end."""
    points = [dimension.low, dimension.high, value]
    if dimension.scale == "stretched":
        points = [STRETCH - point for point in points]
    low, high, at = points if dimension.scale == "linear" else map(math.log, points)
    return min(1.0, max(0.0, (at - low) / (high - low)))
