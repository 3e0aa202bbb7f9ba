"""The measured boundary of λ, drawn over its bounds."""

import math
from typing import Any

import numpy as np
import pandas as pd

from pipeline.display import style
from pipeline.display.words import described, label, number
from pipeline.studies.stability.boundaries import series_keys

_MOST_TICKS = 32
_BAND = "#D5EDE4"
_FATES: dict[str, dict[str, Any]] = {
    "stable": {"marker": "o", "color": "#009E73", "markersize": 2.2},
    "finite, worse than the mean": {"marker": "^", "color": "#E69F00", "markersize": 4},
    "some splits diverged": {"marker": "+", "color": "#333333", "markersize": 4.5},
    "all diverged": {"marker": "x", "color": style.GREY, "markersize": 3.2},
}
_BOUNDS: dict[str, tuple[tuple[str, ...], dict[str, Any]]] = {
    "classic bound M/(M − 1)": (("classic_bound",), {"color": "#CC79A7", "linestyle": ":"}),
    "eigenvalue bounds": (("eigenvalue_low", "eigenvalue_high"), {"color": "#0072B2"}),
    "step-size limit": (("step_low", "step_high"), {"color": "#D55E00", "linestyle": "--"}),
}


def draw_boundary(points: pd.DataFrame, limits: pd.DataFrame) -> "style.Figure":
    """Draw one dataset and penalty, with a panel for each optimiser and weight decay."""
    keys = series_keys(points)
    points = points.merge(limits[keys], on=keys)
    lams = np.unique(points["lam"])
    rest = [name for name in keys if name != "n_members"]
    groups = list(limits.groupby(rest, dropna=False))
    named = ["optimizer"]  # and whatever else it takes to tell the panels apart
    for name in rest:
        if (limits.groupby(named, dropna=False)[name].nunique(dropna=False) > 1).any():
            named.append(name)

    height = 1.0 + 0.115 * min(max(len(lams), 10), _MOST_TICKS)
    figure, panels = style.panels(len(groups), columns=4, height=height, sharey=True)
    handles: dict[str, Any] = {}
    for at, (axes, (_, rows)) in enumerate(zip(panels, groups, strict=True)):
        handles |= _panel(axes, points.merge(rows[keys], on=keys), rows, lams)
        first = rows.iloc[0]
        title = [first["optimizer"], *(described({name: first[name]}) for name in named[1:])]
        axes.set_title("\n".join(style.short(line) for line in title))
        if at % 4 == 0:
            axes.set_ylabel(f"λ of {first['penalty']}")
    order = ["stable run", *_FATES, *_BOUNDS]
    style.legend(figure, {name: handles[name] for name in order if name in handles})
    return figure


def _panel(
    axes: "style.Axes", points: pd.DataFrame, limits: pd.DataFrame, lams: np.ndarray
) -> dict[str, Any]:
    limits = limits.sort_values("n_members")
    members = limits["n_members"].to_numpy()
    x = np.arange(len(members))

    def place(values: pd.Series) -> np.ndarray:
        return np.interp(values, lams, np.arange(len(lams)), left=np.nan, right=np.nan)

    low, high = place(limits["lam_low"]), place(limits["lam_high"])
    band = axes.bar(x, high - low + 0.8, 0.9, low - 0.4, color=_BAND, zorder=0)
    handles: dict[str, Any] = {"stable run": band[0]}
    for name, (columns, marks) in _BOUNDS.items():
        for column in columns:
            y = place(limits[column])
            applies = column != "classic_bound" or "ncl" in {*limits["penalty"]}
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
