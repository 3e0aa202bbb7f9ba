"""Where the fits of a stability sweep diverge, and where theory says that they should."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from pipeline.results.arms import ArmResult
from pipeline.results.frames import Results
from pipeline.results.reduction import Row
from pipeline.studies.comparing import PLAIN_ERROR

_SETTINGS = ("penalty", "optimizer", "weight_decay", "n_members", "learning_rate", "lam")
_COUNTS = ("n_splits", "n_diverged", "n_worse")
_ROUNDING = 1e-9


def grid_points(results: Results) -> pd.DataFrame:
    """Give a row for each arm that has our penalty at a known strength and a known M.

    Of its `n_splits` results, `n_worse` are finite but worse than predicting a constant.
    """
    arms = results.serving("stability")
    arms = [result for result in arms if {"lam", "n_members"} <= result.arm.settings.keys()]
    varied = {name for result in arms for name in result.arm.point}
    others = sorted(varied - {*_SETTINGS, "gamma", "scheme"})
    constants: dict[str, float] = {}
    rows = []
    for result in arms:
        arm, settings = result.arm, result.settings
        row = {"dataset": arm.dataset} | {name: settings.get(name) for name in _SETTINGS}
        row |= {name: str(settings.get(name)) for name in others}
        row |= {"method": arm.method, "sweep": arm.sweep}
        rows.append(row | _fates(results, result, constants))
    numbers = dict.fromkeys(("weight_decay", "learning_rate", "lam"), float)
    return pd.DataFrame(rows).astype(numbers) if rows else pd.DataFrame()


def series_keys(points: pd.DataFrame, along: str = "lam") -> list[str]:
    """The columns that stay the same as one setting is swept."""
    return [name for name in points if name not in (along, *_COUNTS)]


def rate_limits(points: pd.DataFrame) -> pd.DataFrame:
    """For each sweep of the learning rate at λ = 0, find where training first diverges."""
    rows = []
    for keys, series in _series(points[points["lam"] == 0], "learning_rate"):
        stable, diverged = _walk(series, "learning_rate")
        rows.append(keys | {"stable_rate": stable, "diverged_rate": diverged})
    return pd.DataFrame(rows).drop(columns=["lam", "penalty"], errors="ignore")


def lambda_limits(points: pd.DataFrame, rates: pd.DataFrame) -> pd.DataFrame:
    """For each sweep of λ, its stable run around 0, the bounds, and how the two compare."""
    rows = []
    for keys, series in _series(points, "lam"):
        start = int(series["lam"].abs().argmin())
        low, below = _walk(series.iloc[start::-1], "lam")
        high, above = _walk(series.iloc[start:], "lam")
        penalty, members = keys["penalty"], keys["n_members"]
        eigenvalue = eigenvalue_bounds(penalty, members)
        stable_rate, diverged_rate = _rates_for(keys, rates)
        # The critical rate lies between these two, so each step-size limit is a range.
        step, outer_step = (
            step_bounds(penalty, members, rate / keys["learning_rate"])
            for rate in (stable_rate, diverged_rate)
        )
        lower = [-np.fmax(eigenvalue[0], bounds[0]) for bounds in (step, outer_step)]
        upper = [np.fmin(eigenvalue[1], bounds[1]) for bounds in (step, outer_step)]
        row = {name: keys[name] for name in ("dataset", *_SETTINGS[:4])} | {
            "lam_low": low,
            "lam_high": high,
            "diverged_below": below,
            "diverged_above": above,
            "classic_bound": members / (members - 1) if members > 1 else np.nan,
            "eigenvalue_low": eigenvalue[0],
            "eigenvalue_high": eigenvalue[1],
            "step_low": step[0],
            "step_high": step[1],
            "lower": _verdict(-low, -below, *lower),
            "upper": _verdict(high, above, *upper),
            "n_worse": int((series["lam"].between(low, high) & (series["n_worse"] > 0)).sum()),
            "stable_rate": stable_rate,
        }
        rows.append(row | keys | {"n_splits": series["n_splits"].min()})
    return pd.DataFrame(rows)


def eigenvalue_bounds(penalty: str, members: int) -> tuple[float, float]:
    """The range of λ in which the members' errors cannot grow. NaN stands for no bound.

    The gradients' Jacobian has the eigenvalues 1 and 1 − λ for `ncl`, and 1 − λ and 1 + λ(M − 1)
    for `pairwise`. Each of Rosen's members multiplies the sum of residuals by 1 − λ.
    """
    if members == 1:
        return np.nan, np.nan
    bounds = {"ncl": (np.nan, 1.0), "pairwise": (-1 / (members - 1), 1.0), "rosen": (0.0, 2.0)}
    return bounds[penalty]


def step_bounds(penalty: str, members: int, headroom: float) -> tuple[float, float]:
    """The range of λ in which no eigenvalue exceeds `headroom`, the critical rate / the rate."""
    if members == 1 or penalty == "rosen":
        return np.nan, np.nan
    return 1 - headroom, (headroom - 1) / (members - 1) if penalty == "pairwise" else np.nan


def _fates(results: Results, result: ArmResult, constants: dict[str, float]) -> Row:
    """`constants` caches, by test set, the error of predicting its mean or commonest class."""
    task, splits = result.dataset.task, result.splits
    if any(reduction.test_set not in constants for reduction in splits.values()):
        for split, outcome in results.outcomes(result):
            y = outcome.y
            error = y.var() if task == "regression" else 1 - np.bincount(y).max() / len(y)
            constants[splits[split].test_set] = error
    n_worse = sum(
        error > (1 + _ROUNDING) * constants[splits[split].test_set]
        for split, error in result.scores[PLAIN_ERROR[task]].items()
    )
    return {"n_splits": len(splits), "n_diverged": result.n_diverged, "n_worse": n_worse}


def _series(points: pd.DataFrame, along: str) -> Iterator[tuple[Row, pd.DataFrame]]:
    keys = series_keys(points, along)
    for values, series in points.groupby(keys, dropna=False):
        if series[along].nunique() > 1 and series["n_splits"].any():
            yield dict(zip(keys, values, strict=True)), series.sort_values(along)


def _walk(series: pd.DataFrame, along: str) -> tuple[float, float]:
    """The last value of the stable run from the first row, and the next if that diverged."""
    stable = np.nan
    for point in series.to_dict("records"):
        if point["n_diverged"] or not point["n_splits"]:
            return stable, point[along] if point["n_diverged"] else np.nan
        stable = point[along]
    return stable, np.nan


def _rates_for(keys: Row, rates: pd.DataFrame) -> tuple[float, float]:
    """The rates on each side of SGD's critical one, measured at the nearest weight decay."""
    if keys["optimizer"] != "sgd" or keys["penalty"] == "rosen" or rates.empty:
        return np.nan, np.nan
    same = [name for name in rates if name in keys]
    same = [name for name in same if name not in ("method", "sweep", "weight_decay")]
    alike = rates[(rates[same] == pd.Series(keys)[same]).all(axis=1)]
    if alike.empty:
        return np.nan, np.nan
    distance = (alike["weight_decay"] - keys["weight_decay"]).abs().fillna(np.inf)
    stable, diverged = alike.iloc[distance.argmin()][["stable_rate", "diverged_rate"]]
    return (np.nan, np.nan) if np.isnan(stable + diverged) else (stable, diverged)


def _verdict(stable: float, diverged: float, inner: float, outer: float) -> str:
    """How an upper end compares with a bound known to lie between `inner` and `outer`."""
    if np.isnan(stable):
        return "open"
    if stable > outer + _ROUNDING:
        return "later"
    if np.isnan(diverged):
        return "open"
    return "agrees" if diverged >= inner - _ROUNDING else "earlier"
