"""Searches as Optuna studies, and what they show: settings at an edge, and which ones mattered."""

import json
import math
import pickle
import pkgutil
import warnings
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from pipeline.analysis.metrics import METRICS, Metric
from pipeline.models.penalties import NCL, PENALTIES, lam_from_gamma
from pipeline.record.schema import STRETCH, Arm, Dimension, MethodSpec, Plan, Trial
from pipeline.results.settings import has_twins, is_number

if TYPE_CHECKING:
    import optuna

    from pipeline.results.arms import ArmResult

EDGE = 0.05  # of a range, on the scale that it was searched on
FEWEST_TRIALS = 10  # for an importance
_STEP = 1e-6  # beyond the end of a range, as a share of its value


@dataclass(frozen=True, eq=False)
class Searches(Mapping[int, list[Trial]]):
    """An arm's trials within its budget, by split.

    They are held packed, since as objects a large experiment's trials take gigabytes.
    """

    packed: Mapping[int, bytes]  # from `pack`
    budget: int

    def __getitem__(self, split: int) -> list[Trial]:
        return _unpack(self.packed[split])[: self.budget]

    def __iter__(self) -> Iterator[int]:
        return iter(self.packed)

    def __len__(self) -> int:
        return len(self.packed)


def pack(trials: list[Trial]) -> bytes:
    return zlib.compress(pickle.dumps(trials), level=1)


@lru_cache(maxsize=64)  # A view comes back to one arm's searches several times.
def _unpack(packed: bytes) -> list[Trial]:
    return pickle.loads(zlib.decompress(packed))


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


def edges(result: "ArmResult") -> Iterator[tuple[str, str, float, int, int, bool]]:
    """Yield the arm's rows of `Results.edges`."""
    for name, dimension in sorted(result.arm.search.items()):
        values = [params[name] for params in result.params.values() if name in params]
        for edge, bound in _bounds(dimension).items():
            count = sum(_is_near(value, bound, dimension) for value in values)
            if count and 2 * count >= len(values):
                wider = can_widen(result.arm, result.method, name, edge, bound)
                yield name, edge, float(bound), count, len(values), wider


def can_widen(arm: Arm, method: MethodSpec, name: str, edge: str, bound: float) -> bool:
    """Say whether a range could reach beyond its `edge`, which is "low" or "high".

    Our penalties and scikit-learn's estimators declare their limits. For any other setting, the
    limits are taken to be 0, 1 for a count, and 1 for a share.
    """
    dimension, outwards = arm.search[name], 1 if edge == "high" else -1
    counts = dimension.integer or (bool(dimension.choices) and isinstance(bound, int))
    beyond = int(bound) + outwards if counts else bound + outwards * _STEP * (abs(bound) or 1)
    if not method.estimator and name in ("lam", "gamma"):
        return bound != 0 and (edge == "low" or _may_search(arm, name, beyond))
    if not method.estimator and (name, beyond) == ("n_members", 1):  # That is no ensemble.
        return False
    if intervals := _declared_intervals(method, name):
        return any(interval.is_satisfied_by(beyond) for interval in intervals)
    if edge == "low":
        return bound != 0 and not (counts and bound == 1)
    return not (bound == 1 and _is_share(dimension))


def _may_search(arm: Arm, name: str, strength: float) -> bool:
    """Whether a search may reach this λ or γ, for the largest ensemble that it has."""
    if name == "gamma":
        sizes = arm.search.get("n_members") or Dimension(high=arm.settings.get("n_members", 2))
        strength = lam_from_gamma(strength, int(max(sizes.choices or [sizes.high])))
    return PENALTIES[arm.settings.get("penalty", NCL.name)].may_search(strength)


def _declared_intervals(method: MethodSpec, name: str) -> list:
    """Find the intervals that scikit-learn allows for an argument. No user's code is imported."""
    with suppress(ImportError, AttributeError, KeyError):
        if method.estimator.startswith("sklearn."):
            constraints = pkgutil.resolve_name(method.estimator)._parameter_constraints[name]
            return [one for one in constraints if hasattr(one, "closed")]
    return []


def _is_share(dimension: Dimension) -> bool:
    """Whether a range that ends at 1 holds shares, and no strengths that span many decades."""
    if dimension.choices:
        return min(dimension.choices) >= 0.1 or min(dimension.choices) == 0
    return dimension.low >= (0.1 if dimension.scale == "log" else 0)


def importance(result: "ArmResult") -> dict[str, float]:
    """Average each setting's share by Optuna's PED-ANOVA over the searches that are long enough.

    The result is empty if there is no such search, or only one setting.
    """
    scored = [_scored(trials, result.tuning_metric) for trials in result.searches.values()]
    scored = [trials for trials in scored if len(trials) >= FEWEST_TRIALS]
    arm = result.arm
    if len(arm.search) < 2 or not scored:
        return {}
    shares = [_shares(arm, result.tuning_metric, trials) for trials in scored]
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
        name: Axis.of_choices(one) if one.choices else Axis(unit, partial(_position, dimension=one))
        for name, one in arm.search.items()
    }
    finished = ({"params": trial.params, "value": trial.value} for trial in trials)
    search = optuna_study(axes, finished, direction=_direction(metric))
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
    """Place a value from 0 at the low end of its range to 1 at the high end."""
    points = [dimension.low, dimension.high, value]
    if dimension.scale == "stretched":
        points = [STRETCH - point for point in points]
    low, high, at = points if dimension.scale == "linear" else map(math.log, points)
    return min(1.0, max(0.0, (at - low) / (high - low)))
