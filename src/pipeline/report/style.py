"""How every figure looks: colours, sizes, axis labels and scales."""

import io
import math
import textwrap
from collections.abc import Callable, Iterable
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pipeline.record.schema import Dataset
from pipeline.seeds import seed_from

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

COLUMN, PAGE = 3.4, 7.0  # inches
DPI = 170
GREY = "#777777"

# Okabe and Ito's colours, then Paul Tol's muted ones.
_BUILT_IN = {
    "ncl": ("#D55E00", "o"),
    "bagging": ("#0072B2", "s"),
    "independent": ("#009E73", "^"),
    "single": ("#333333", "D"),
    "adaboost": ("#CC79A7", "v"),
    "pairwise": ("#E69F00", "P"),
    "rosen": ("#56B4E9", "X"),
}
_SPARE_COLOURS = ("#332288", "#882255", "#999933", "#AA4499", "#44AA99", "#CC6677")
_SPARE_MARKERS = ("<", ">", "p", "h", "*", "d")

_RC: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 8.5,
    "xtick.labelsize": 7.5,
    "ytick.labelsize": 7.5,
    "legend.fontsize": 7.5,
    "legend.frameon": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-4, 6),
    "axes.titley": 1.0,
    "grid.color": "#E6E6E6",
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.2,
    "lines.markersize": 3.5,
    "text.parse_math": False,
    "pdf.fonttype": 42,
}

_NAMES = {
    "rmse": "RMSE",
    "mse": "MSE",
    "brier": "Brier score",
    "bias2": "bias²",
    "lam": "λ",
    "gamma": "γ",
    "n_members": "members M",
    "n_hidden": "hidden units",
    "n_layers": "hidden layers",
    "q": "Q statistic",
    "kohavi_wolpert": "Kohavi-Wolpert variance",
    "variance_estimate": "one-fit estimate",
}
_SQUARED = ("mse", "bias2", "noise", "variance", "covariance", "ambiguity", "ensemble_variance")
_KNOWN = (
    *_SQUARED,
    *("error_rate", "vote_error_rate", "log_loss", "calibration_error", "member_error"),
    *("expected_loss", "variance_effect", "diversity_effect", "good_diversity", "bad_diversity"),
    *("learning_rate", "weight_decay", "batch_size", "double_fault", "coincident_failure"),
    "generalised_diversity",
)


class Look(NamedTuple):
    """`axes.plot(x, y, **look._asdict())` draws a method."""

    color: str
    marker: str


def looks(methods: Iterable[str]) -> dict[str, Look]:
    """A look for each of a plan's methods, chosen by its name unless another method took it."""
    names = sorted(methods)
    chosen = {name: Look(*_BUILT_IN[name]) for name in names if name in _BUILT_IN}
    colours, markers = zip(*_BUILT_IN.values(), strict=True)
    for name in names:
        if name not in chosen:
            used = list(chosen.values())
            options = product(
                _turned(_SPARE_COLOURS, name) + colours, _turned(_SPARE_MARKERS, name) + markers
            )
            chosen[name] = min((Look(*each) for each in options), key=_crowding(used))
    return chosen


def label(name: str, dataset: Dataset | None = None) -> str:
    """A metric, term or setting in words; with a dataset, also its unit."""
    words = _NAMES.get(name, name.replace("_", " ") if name in _KNOWN else name)
    if dataset is None:
        return words
    if name in ("bias2", "bias") and dataset.task == "regression" and dataset.noise is None:
        words = "bias² + noise"
    if name == "log_loss":
        return f"{words} (nats)"
    if name == "rmse" and dataset.unit:
        return f"{words} ({dataset.unit})"
    return squared(words, dataset) if name in _SQUARED and dataset.task == "regression" else words


def squared(words: str, dataset: Dataset) -> str:
    """With the square of the target's unit, if it has one."""
    if not dataset.unit:
        return words
    return f"{words} ({dataset.unit}²)" if dataset.unit.isalpha() else f"{words}, ({dataset.unit})²"


def short(name: str, width: int = 26) -> str:
    """A user's name, wrapped to fit in a figure."""
    return textwrap.fill(name, width, max_lines=3, placeholder="…")


def row_height(names: Iterable[str], *, width: int = 18) -> float:
    """Inches for a row that is labelled by any of these names."""
    return 0.22 + 0.1 * max(short(name, width).count("\n") for name in names)


def method_rows(axes: "Axes", names: list[str]) -> None:
    """Label rows 0, 1, … from the top."""
    axes.set_yticks(range(len(names)), [short(name, 18) for name in names])
    axes.set_ylim(len(names) - 0.45, -0.55)
    axes.tick_params(axis="y", length=0)


def panels(
    count: int = 1, *, columns: int = 3, height: float = 2.2, **options: Any
) -> tuple["Figure", list["Axes"]]:
    """One panel at column width, or a grid at page width. `options` go to `Figure.subplots`."""
    from matplotlib.figure import Figure

    columns = min(count, columns)
    rows = math.ceil(count / columns)
    size = (COLUMN if columns == 1 else PAGE, rows * height + 0.3)
    figure = Figure(figsize=size, layout="constrained")
    grid = list(figure.subplots(rows, columns, squeeze=False, **options).flat)
    for unused in grid[count:]:
        unused.remove()
    return figure, grid[:count]


def method_legend(figure: "Figure", look: dict[str, Look], methods: Iterable[str]) -> None:
    from matplotlib.lines import Line2D

    legend(figure, {name: Line2D([], [], **look[name]._asdict()) for name in methods})


def legend(figure: "Figure", handles: dict[str, Any]) -> None:
    """One legend under all the panels."""
    labels = [short(name, 34) for name in handles]
    longest = max((min(len(each), 34) for each in labels), default=0)
    columns = max(1, int(figure.get_figwidth() / (0.5 + 0.06 * longest)))
    extra_rows = max(0, math.ceil(len(labels) / columns) - 1)
    figure.set_figheight(figure.get_figheight() + 0.17 * extra_rows)
    figure.legend(
        handles.values(), labels, loc="outside lower center", ncols=columns, columnspacing=1.2
    )


def lambda_axis(axes: "Axes", values: Iterable[float]) -> None:
    """Put λ on x, stretched near 1 on both sides. Up to 1 the scale is −log(1.01 − λ)."""

    def forward(lam: np.ndarray) -> np.ndarray:
        return np.sign(lam - 1) * np.log1p(np.abs(lam - 1) / 0.01)

    def inverse(position: np.ndarray) -> np.ndarray:
        return 1 + np.sign(position) * 0.01 * np.expm1(np.abs(position))

    axes.set_xscale("function", functions=(forward, inverse))
    given = sorted({float(each) for each in values})
    low, high = forward(np.array([given[0], given[-1]]))
    span = high - low or 1.0
    ticks: list[float] = []
    for tick in [1.0, 0.0, 0.9, 0.99, given[0], given[-1], 0.5, 0.7, 1.1, 2.0, *given]:
        apart = np.abs(forward(np.array(ticks)) - forward(np.array(tick))) > 0.125 * span
        if given[0] <= tick <= given[-1] and apart.all():
            ticks.append(tick)
    axes.set_xticks(ticks, [f"{tick:.3g}" for tick in ticks])
    axes.set_xlim(*inverse(np.array([low - 0.04 * span, high + 0.04 * span])))


def render(draw: Callable[[], "Figure"]) -> tuple[bytes, bytes]:
    """Draw a figure in the report's style, whatever the user's own, as PNG and PDF."""
    import matplotlib.style

    png, pdf = io.BytesIO(), io.BytesIO()
    with matplotlib.style.context(["default", _RC]):
        figure = draw()
        for axes in figure.axes:
            _plain_log_ticks(axes.xaxis)
            _plain_log_ticks(axes.yaxis)
        # Laying out takes most of the time, so it is done once for both files.
        figure.set_dpi(DPI)
        if engine := figure.get_layout_engine():
            engine.execute(figure)
        figure.set_layout_engine(None)
        figure.savefig(png, format="png", dpi=DPI, metadata={"Software": None})
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return png.getvalue(), pdf.getvalue()


def _plain_log_ticks(axis: "Axis") -> None:
    """The default labels of a log axis are mathtext, which is switched off."""
    from matplotlib import ticker

    if not isinstance(axis.get_major_formatter(), ticker.LogFormatterMathtext):
        return
    axis.set_major_formatter(lambda value, _: f"{value:g}")
    axis.set_minor_locator(ticker.NullLocator())
    if axis.get_scale() == "log":
        low, high = sorted(axis.get_view_interval())
        if high < 4 * low:
            axis.set_major_locator(ticker.MaxNLocator(4))
        else:
            steps = (1, 2, 5) if high < 30 * low else (1, 3) if high < 200 * low else (1,)
            axis.set_major_locator(ticker.LogLocator(subs=steps, numticks=6))


def _turned(options: tuple[str, ...], name: str) -> tuple[str, ...]:
    start = seed_from(name, *options) % len(options)
    return options[start:] + options[:start]


def _crowding(used: list[Look]) -> Callable[[Look], tuple[int, int, int]]:
    colours, markers = [each.color for each in used], [each.marker for each in used]
    return lambda look: (used.count(look), colours.count(look.color), markers.count(look.marker))
