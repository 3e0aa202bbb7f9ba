"""What the studies' figures share beyond the report's style."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from pipeline.report import style
from pipeline.report.results import value_order

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SERIES = ("ncl", "bagging", "independent", "adaboost", "single", "pairwise", "rosen")


def series_looks(names: Iterable[Any]) -> dict[Any, style.Look]:
    """Distinct looks, in the order given, for lines that are not methods."""
    palette = style.looks(_SERIES)
    count = len(_SERIES)
    return {
        name: style.Look(
            palette[_SERIES[at % count]].color, palette[_SERIES[(at + at // count) % count]].marker
        )
        for at, name in enumerate(dict.fromkeys(names))
    }


def bars(value: ArrayLike, low: ArrayLike, high: ArrayLike) -> np.ndarray:
    """Intervals as `errorbar` takes them. One that is NaN is not drawn."""
    return np.abs(np.array([low, high], dtype=float) - np.array(value, dtype=float))


def dodge(position: int, count: int, width: float = 0.6) -> float:
    """The offset of one of several marks that share a place."""
    return width * ((position + 0.5) / count - 0.5)


def name_rows(axes: "Axes", names: Sequence[str]) -> None:
    """Label y = 0, 1, … from the top."""
    axes.set_yticks(range(len(names)), [style.short(name) for name in names])
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")


def ordered(values: Iterable[Any]) -> list[Any]:
    """The distinct values of a setting."""
    return sorted({value_order(each): each for each in values}.values(), key=value_order)


def diagonal(axes: "Axes", values: ArrayLike) -> None:
    """Equal axes over `values`, logarithmic if they all are positive, and the line y = x."""
    shown = np.asarray(values, dtype=float)
    shown = shown[np.isfinite(shown)]
    low, high = shown.min(), shown.max()
    if low > 0:
        axes.set(xscale="log", yscale="log")
        ends = (low / 1.3, high * 1.3)
    else:
        margin = 0.08 * (high - low) or 1.0
        ends = (low - margin, high + margin)
    axes.plot(ends, ends, color=style.GREY, linewidth=0.7, zorder=1)
    axes.set(xlim=ends, ylim=ends)
