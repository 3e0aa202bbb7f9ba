"""The settings that tuning chose at one end of their range, and whether that range could grow."""

import pkgutil
from collections.abc import Iterator
from typing import Any

from pipeline.models.penalties import NCL, PENALTIES, lam_from_gamma
from pipeline.record.schema import Arm, Dimension, MethodSpec
from pipeline.results.arms import ArmResult
from pipeline.results.searches import position
from pipeline.results.settings import is_number

EDGE = 0.05  # of a range, on the scale that it was searched on
_STEP = 1e-6  # beyond the end of a range, as a share of its value


def edges(result: ArmResult) -> Iterator[tuple[str, str, float, int, int, bool]]:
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


def _declared_intervals(method: MethodSpec, name: str) -> list[Any]:
    """Find the intervals that scikit-learn allows for an argument. No user's code is imported."""
    if not method.estimator.startswith("sklearn."):
        return []
    try:
        estimator = pkgutil.resolve_name(method.estimator)
    except (ImportError, AttributeError):  # Stored results outlive a class that is withdrawn.
        return []
    constraints = getattr(estimator, "_parameter_constraints", {}).get(name, ())
    return [one for one in constraints if hasattr(one, "closed")]


def _is_share(dimension: Dimension) -> bool:
    """Whether a range that ends at 1 holds shares, and no strengths that span many decades."""
    if dimension.choices:
        return min(dimension.choices) >= 0.1 or min(dimension.choices) == 0
    return dimension.low >= (0.1 if dimension.scale == "log" else 0)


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
    return abs(position(value, dimension) - position(bound, dimension)) <= EDGE
