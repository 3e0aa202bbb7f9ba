"""The range of λ in which training is stable, beside the bounds that theory gives."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pipeline.display import figures
from pipeline.display.blocks import Block, FigureBlock, Section, TableBlock, Text
from pipeline.display.text import counted, described, label, listed, number, span
from pipeline.models.penalties import PENALTIES
from pipeline.record.files import slug
from pipeline.results.arms import PLAIN_ERROR, ArmResult
from pipeline.results.frames import Results
from pipeline.results.reduction import Row

_VERDICTS = {
    "agrees": "ends at its bound",
    "earlier": "ends inside its bound",
    "later": "passes its bound",
    "open": "shows no divergence",
}
_METHOD = (
    "A value is stable if no fit diverged on any split within the training budget. The bounds are "
    "those of the gradients' eigenvalues, narrowed by SGD's step-size limit where the largest "
    "stable rate was measured. A run ends at its bound if that lies between its last value and the "
    "next. Members trained together count as running apart at a finite loss only once their "
    "objective is below 0, which cannot happen inside the eigenvalue bounds, so the fits that "
    "predict worse than the test targets' mean are shown too."
)
_LIMITS = (
    "The stable run of λ around 0, and the next values that diverged. The classic bound, "
    "M/(M − 1), was derived for the ncl penalty. n_worse counts the run's values at which a finite "
    "fit predicts worse than the test targets' mean."
)
_RATES = "At λ = 0: the largest learning rate below which all were stable, and the next one."

_SETTINGS = ("penalty", "optimizer", "weight_decay", "n_members", "learning_rate", "lam")
_COUNTS = ("n_splits", "n_diverged", "n_worse")
_ROUNDING = 1e-9

_MOST_TICKS = 32
_BAND = "#D5EDE4"
_FATES: dict[str, dict[str, Any]] = {
    "stable": {"marker": "o", "color": "#009E73", "markersize": 2.2},
    "finite, worse than the mean": {"marker": "^", "color": "#E69F00", "markersize": 4},
    "some splits diverged": {"marker": "+", "color": "#333333", "markersize": 4.5},
    "all diverged": {"marker": "x", "color": figures.GREY, "markersize": 3.2},
}
_BOUNDS: dict[str, tuple[tuple[str, ...], dict[str, Any]]] = {
    "classic bound M/(M − 1)": (("classic_bound",), {"color": "#CC79A7", "linestyle": ":"}),
    "eigenvalue bounds": (("eigenvalue_low", "eigenvalue_high"), {"color": "#0072B2"}),
    "step-size limit": (("step_low", "step_high"), {"color": "#D55E00", "linestyle": "--"}),
}


def sections(results: Results) -> list[Section]:
    """Build the section on the limits of λ, if a sweep asked for it and has results."""
    points = _grid_points(results)
    if points.empty or not points["n_splits"].any():
        return []
    rates = _rate_limits(points)
    limits = _lambda_limits(points, rates)
    blocks: list[Block] = [Text(_METHOD)]
    if absent := int((points["n_splits"] == 0).sum()):
        text = f"There is no result at {counted(absent, 'grid point')}. A stable run ends at a gap."
        blocks.append(Text(text, warning=True))
    if len(limits):
        for (dataset, penalty), rows in limits.groupby(["dataset", "penalty"], sort=False):
            blocks += [
                Text(_finding(group), finding=True)
                for _, group in rows.groupby("optimizer", sort=False)
            ]
            caption = (
                f"The {penalty} penalty on {dataset}: each fit's fate, the stable run around 0, "
                "and the bounds. The grid's values of λ and M are drawn at equal distances, and a "
                "bound beyond the grid is not drawn."
            )
            stem = f"stability_{slug(dataset)}_{slug(penalty)}"
            blocks.append(
                FigureBlock(stem, caption, partial(_draw_boundary, points, rows), dataset)
            )
    keys = _series_keys(points)
    tables = [
        TableBlock(
            limits, _LIMITS, "stability", described_by=[key for key in keys if key in limits]
        ),
        TableBlock(rates, _RATES, "stability_rates", described_by=[k for k in keys if k in rates]),
        TableBlock(points, "", "stability_points"),
    ]
    blocks.append(Section("All limits", [table for table in tables if len(table.frame)], True))
    return [Section("The limits of λ", blocks)]


def _finding(rows: pd.DataFrame) -> str:
    first = rows.iloc[0]
    opening = f"The penalty {first['penalty']} with {first['optimizer']} on {first['dataset']}"
    run = rows.dropna(subset="lam_high")
    if run.empty:
        return f"{opening}: no setting has a stable result at the value of λ nearest 0."
    sentences = [
        f"{opening}, over {counted(len(run), 'setting')} with M = {span(run['n_members'])}.",
        f"The highest stable λ is {span(run['lam_high'])}; {_verdicts(run['upper'])}.",
        f"The lowest is {span(run['lam_low'])}; {_verdicts(run['lower'])}.",
    ]
    if PENALTIES[first["penalty"]].has_classic_bound:
        inside = (run["diverged_above"] < run["classic_bound"]).sum()
        sentences.append(f"Fits diverge below the classic bound M/(M − 1) in {inside}.")
    if worse := (run["n_worse"] > 0).sum():
        sentences.append(
            f"In {worse}, the stable run holds fits that predict worse than the targets' mean."
        )
    if len(run) < len(rows):
        lost = counted(len(rows) - len(run), "more setting")
        sentences.append(f"There is no stable result nearest λ = 0 in {lost}.")
    return " ".join(sentences)


def _verdicts(verdicts: pd.Series) -> str:
    counts = verdicts.value_counts()
    parts = [f"{words} in {counts[name]}" for name, words in _VERDICTS.items() if name in counts]
    return f"there the run {listed(parts)}"


def _grid_points(results: Results) -> pd.DataFrame:
    """Return a row for each arm whose penalty, λ and M are known before any search.

    Of its `n_splits` results, `n_worse` are finite but worse than predicting a constant.
    """
    arms = results.serving("stability")
    known = {"penalty", "lam", "n_members"}
    arms = [result for result in arms if known <= result.arm.settings.keys()]
    varied = {name for result in arms for name in result.arm.point}
    others = sorted(varied - {*_SETTINGS, "gamma", "scheme"})
    rows = []
    for result in arms:
        arm, settings = result.arm, result.settings
        row = {"dataset": arm.dataset} | {name: settings.get(name) for name in _SETTINGS}
        row |= {name: str(settings.get(name)) for name in others}
        row |= {"method": arm.method, "sweep": arm.sweep}
        rows.append(row | _fates(result))
    numbers = dict.fromkeys(("weight_decay", "learning_rate", "lam"), float)
    return pd.DataFrame(rows).astype(numbers) if rows else pd.DataFrame()


def _series_keys(points: pd.DataFrame, along: str = "lam") -> list[str]:
    """Return the columns that stay the same as one setting is swept."""
    return [name for name in points if name not in (along, *_COUNTS)]


def _rate_limits(points: pd.DataFrame) -> pd.DataFrame:
    """For each sweep of the learning rate at λ = 0, find where training first diverges."""
    rows = []
    for keys, series in _series(points[points["lam"] == 0], "learning_rate"):
        stable, diverged = _walk(series, "learning_rate")
        rows.append(keys | {"stable_rate": stable, "diverged_rate": diverged})
    return pd.DataFrame(rows).drop(columns=["lam", "penalty"], errors="ignore")


def _lambda_limits(points: pd.DataFrame, rates: pd.DataFrame) -> pd.DataFrame:
    """For each sweep of λ, find its stable run around 0 and compare it with the bounds."""
    rows = []
    for keys, series in _series(points, "lam"):
        start = int(series["lam"].abs().argmin())
        low, below = _walk(series.iloc[start::-1], "lam")
        high, above = _walk(series.iloc[start:], "lam")
        penalty, members = PENALTIES[keys["penalty"]], keys["n_members"]
        eigenvalue = _shown_bounds(penalty.bounds, members)
        stable_rate, diverged_rate = _rates_for(keys, rates)
        # The critical rate lies between these two, so each step-size limit is a range.
        step, outer_step = (
            _shown_bounds(penalty.step_bounds, members, rate / keys["learning_rate"])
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


def _shown_bounds(
    bounds: Callable[..., tuple[float, float]], members: int, *arguments: float
) -> list[float]:
    """Return a penalty's bounds on λ, with NaN where there is none, as for a single member."""
    if members == 1:
        return [np.nan, np.nan]
    return [bound if np.isfinite(bound) else np.nan for bound in bounds(members, *arguments)]


def _fates(result: ArmResult) -> Row:
    """Count an arm's splits, those that diverged, and those worse than a constant."""
    metric, splits = PLAIN_ERROR[result.dataset.task], result.splits
    n_worse = sum(
        error > (1 + _ROUNDING) * splits[split].constant_scores[metric]
        for split, error in result.scores[metric].items()
    )
    return {"n_splits": len(splits), "n_diverged": result.n_diverged, "n_worse": n_worse}


def _series(points: pd.DataFrame, along: str) -> Iterator[tuple[Row, pd.DataFrame]]:
    keys = _series_keys(points, along)
    for values, series in points.groupby(keys, dropna=False):
        if series[along].nunique() > 1 and series["n_splits"].any():
            yield dict(zip(keys, values, strict=True)), series.sort_values(along)


def _walk(series: pd.DataFrame, along: str) -> tuple[float, float]:
    """Return the last value of the stable run from the first row, and the next if it diverged."""
    stable = np.nan
    for point in series.to_dict("records"):
        if point["n_diverged"] or not point["n_splits"]:
            return stable, point[along] if point["n_diverged"] else np.nan
        stable = point[along]
    return stable, np.nan


def _rates_for(keys: Row, rates: pd.DataFrame) -> tuple[float, float]:
    """Return the rates on each side of SGD's critical one, at the nearest weight decay."""
    if keys["optimizer"] != "sgd" or PENALTIES[keys["penalty"]].sequential or rates.empty:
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
    """Compare an upper end with a bound that lies between `inner` and `outer`."""
    if np.isnan(stable):
        return "open"
    if stable > outer + _ROUNDING:
        return "later"
    if np.isnan(diverged):
        return "open"
    return "agrees" if diverged >= inner - _ROUNDING else "earlier"


def _draw_boundary(points: pd.DataFrame, limits: pd.DataFrame) -> "figures.Figure":
    """Draw one dataset and penalty, with a panel for each optimiser and weight decay."""
    keys = _series_keys(points)
    points = points.merge(limits[keys], on=keys)
    lams = np.unique(points["lam"])
    rest = [name for name in keys if name != "n_members"]
    groups = list(limits.groupby(rest, dropna=False))
    named = ["optimizer"]  # and whatever else it takes to tell the panels apart
    for name in rest:
        if (limits.groupby(named, dropna=False)[name].nunique(dropna=False) > 1).any():
            named.append(name)

    height = 1.0 + 0.115 * min(max(len(lams), 10), _MOST_TICKS)
    figure, panels = figures.panels(len(groups), columns=4, height=height, sharey=True)
    handles: dict[str, Any] = {}
    for at, (axes, (_, rows)) in enumerate(zip(panels, groups, strict=True)):
        handles |= _panel(axes, points.merge(rows[keys], on=keys), rows, lams)
        first = rows.iloc[0]
        title = [first["optimizer"], *(described({name: first[name]}) for name in named[1:])]
        axes.set_title("\n".join(figures.short(line) for line in title))
        if at % 4 == 0:
            axes.set_ylabel(f"λ of {first['penalty']}")
    order = ["stable run", *_FATES, *_BOUNDS]
    figures.legend(figure, {name: handles[name] for name in order if name in handles})
    return figure


def _panel(
    axes: "figures.Axes", points: pd.DataFrame, limits: pd.DataFrame, lams: np.ndarray
) -> dict[str, Any]:
    limits = limits.sort_values("n_members")
    penalty, members = PENALTIES[limits["penalty"].iloc[0]], limits["n_members"].to_numpy()
    x = np.arange(len(members))

    def place(values: pd.Series) -> np.ndarray:
        return np.interp(values, lams, np.arange(len(lams)), left=np.nan, right=np.nan)

    low, high = place(limits["lam_low"]), place(limits["lam_high"])
    band = axes.bar(x, high - low + 0.8, 0.9, low - 0.4, color=_BAND, zorder=0)
    handles: dict[str, Any] = {"stable run": band[0]}
    for name, (columns, marks) in _BOUNDS.items():
        for column in columns:
            y = place(limits[column])
            applies = column != "classic_bound" or penalty.has_classic_bound
            if applies and np.isfinite(y).any():
                ends = np.stack([x - 0.5, x + 0.5], axis=1).ravel()
                (handles[name],) = axes.plot(ends, y.repeat(2), linewidth=1, zorder=1, **marks)

    run = points[points["n_splits"] > 0]
    tests = [run["n_diverged"] == run["n_splits"], run["n_diverged"] > 0, run["n_worse"] > 0]
    fates = np.select(tests, list(_FATES)[:0:-1], "stable")
    for name, marks in _FATES.items():
        if len(chosen := run[fates == name]):
            at = np.searchsorted(members, chosen["n_members"]), place(chosen["lam"])
            (handles[name],) = axes.plot(*at, linestyle="", markeredgewidth=0.7, **marks)

    ticks = np.arange(0, len(lams), math.ceil(len(lams) / _MOST_TICKS))
    axes.set_yticks(ticks, [number(lam) for lam in lams[ticks]])
    axes.set_xticks(x, members.astype(str))
    axes.set(xlim=(-0.6, len(x) - 0.4), ylim=(-0.7, len(lams) - 0.3))
    axes.set_xlabel(label("n_members"))
    return handles
