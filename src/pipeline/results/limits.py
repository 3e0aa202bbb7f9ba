"""Whether the end of a search range is the natural limit of its setting."""

import pkgutil
from contextlib import suppress

from pipeline.models.penalties import NCL, PENALTIES, lam_from_gamma
from pipeline.record.schema import Arm, Dimension, MethodSpec

_STEP = 1e-6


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
    if intervals := _declared(method, name):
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


def _declared(method: MethodSpec, name: str) -> list:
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
