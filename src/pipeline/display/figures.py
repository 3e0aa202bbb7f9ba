"""Figures: the colours, sizes and scales that they share, and their rendering to PNG and PDF."""

import io
import itertools
import math
import multiprocessing
import os
import sys
import textwrap
import threading
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pipeline.display.labels import plain
from pipeline.methods import BUILT_IN, blend
from pipeline.record.schema import Plan
from pipeline.seeds import seed_from

# Matplotlib is slow to import, so it is loaded only to draw. Other modules take these types here.
if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

COLUMN, PAGE = 3.4, 7.0  # inches
GREY = "#777777"
DPI = 170
_FONT, _SMALL_FONT = "DejaVu Sans", "Report Sans"
_RC: dict[Any, Any] = {
    "font.family": [_SMALL_FONT, _FONT],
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
_COMMON_SIGNS = [*range(0x20, 0x100), *range(0x391, 0x3CA), *map(ord, "−–…")]

_BUILT_IN = {name: (recipe.colour, recipe.marker) for name, recipe in BUILT_IN.items()}
# Paul Tol's muted colours.
_SPARE_COLOURS = ("#332288", "#882255", "#999933", "#AA4499", "#44AA99", "#CC6677")
_SPARE_MARKERS = ("<", ">", "p", "h", "*", "d")
_COLOURS, _MARKERS = zip(*_BUILT_IN.values(), strict=True)
_LEVELS = ("10", "34", "58", "7C", "A0", "C4")  # of red, green and blue, once the others are taken
_MIXED_COLOURS = tuple("#" + "".join(rgb) for rgb in itertools.product(_LEVELS, repeat=3))
PALETTE = frozenset((*_COLOURS, *_SPARE_COLOURS, *dict(blend.LOOKS), *_MIXED_COLOURS))


class Look(NamedTuple):
    """A method's colour, marker and label. `axes.plot(x, y, **look._asdict())` draws with them."""

    color: str
    marker: str
    label: str = ""  # shown in place of its name


Looks = Mapping[str, Look]


def looks(methods: Iterable[str], blends: Iterable[str] = ()) -> Looks:
    """Choose each method's look by its name. No two get the same colour."""
    names = sorted(methods)
    chosen = {name: Look(*_BUILT_IN[name]) for name in names if name in _BUILT_IN}
    chosen |= {name: Look(*look) for name, look in zip(sorted(blends), blend.LOOKS, strict=False)}
    for name in names:
        if name not in chosen:
            spare = _turned(_SPARE_COLOURS, name), _turned(_SPARE_MARKERS, name)
            chosen[name] = _free_look(list(chosen.values()), *spare)
    return chosen


def _free_look(used: list[Look], colours: Sequence[str] = (), markers: Sequence[str] = ()) -> Look:
    """Return the first free colour, or else the one furthest from all, and the rarest marker."""
    taken = {look.color: bytes.fromhex(look.color[1:]) for look in used}

    def distance(colour: str) -> float:
        return min(math.dist(bytes.fromhex(colour[1:]), other) for other in taken.values())

    free = [colour for colour in (*colours, *_COLOURS) if colour not in taken]
    marker = min((*markers, *_MARKERS), key=[look.marker for look in used].count)
    return Look(free[0] if free else max(_MIXED_COLOURS, key=distance), marker)


def _turned(options: tuple[str, ...], name: str) -> tuple[str, ...]:
    start = seed_from(name, *options) % len(options)
    return options[start:] + options[:start]


def joint_looks(plans: Iterable[Plan]) -> Looks:
    """Choose looks for all the methods of plans that are shown together."""
    specs = [item for plan in plans for item in plan.methods.items()]
    return looks(dict(specs), {name for name, spec in specs if spec.blend})


def method_looks(plan: Plan) -> Looks:
    """Return the labelled looks of a plan's methods, in the order in which they are shown."""
    chosen = joint_looks([plan])
    return {
        name: chosen[name]._replace(label=plain(plan.methods[name].label) or name)
        for name in plan.in_order(plan.methods)
    }


def series_looks(names: Iterable[str]) -> Looks:
    """Choose distinct looks, in the order given, for lines that are not methods."""
    chosen: dict[str, Look] = {}
    for name in dict.fromkeys(names):
        chosen[name] = _free_look(list(chosen.values()))
    return chosen


def short(name: str, width: int = 26) -> str:
    """Wrap a user's name to fit in a figure."""
    return textwrap.fill(name, width, max_lines=3, placeholder="…")


def row_height(names: Iterable[str], *, width: int = 18) -> float:
    """Return the height in inches of a row that any of these names can label."""
    return 0.22 + 0.1 * max(short(name, width).count("\n") for name in names)


def name_rows(axes: "Axes", names: Sequence[str], *, width: int = 18, margin: float = 0.55) -> None:
    """Label the rows y = 0, 1, … from the top, and draw a grid across them."""
    axes.set_yticks(range(len(names)), [short(name, width) for name in names])
    axes.set_ylim(len(names) - 1 + margin, -margin)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")


def bars(value: ArrayLike, low: ArrayLike, high: ArrayLike) -> np.ndarray:
    """Convert intervals to the form that `errorbar` takes. One that is NaN is not drawn."""
    return np.abs(np.array([low, high], dtype=float) - np.array(value, dtype=float))


def dodge(position: int, count: int, width: float = 0.6) -> float:
    """Return the offset of one of several marks that share a place."""
    return width * ((position + 0.5) / count - 0.5)


def panels(
    count: int = 1, *, columns: int = 3, height: float = 2.2, **options: Any
) -> tuple["Figure", list["Axes"]]:
    """Make one panel at column width, or a grid at page width. `options` go to `subplots`."""
    from matplotlib.figure import Figure

    columns = min(count, columns)
    rows = math.ceil(count / columns)
    size = (COLUMN if columns == 1 else PAGE, rows * height + 0.3)
    figure = Figure(figsize=size, layout="constrained")
    grid = list(figure.subplots(rows, columns, squeeze=False, **options).flat)
    for unused in grid[count:]:
        unused.remove()
    return figure, grid[:count]


def legend_line(**properties: Any) -> Any:
    """Make a line that is drawn only in a legend."""
    from matplotlib.lines import Line2D

    return Line2D([], [], **properties)


def handles(looks: Looks, names: Iterable[str] = (), **properties: Any) -> dict[str, Any]:
    """Make legend lines for these names, or for all the looks."""
    return {
        looks[name].label or name: legend_line(**looks[name]._asdict(), **properties)
        for name in names or looks
    }


def legend(figure: "Figure", handles: dict[str, Any]) -> None:
    """Draw one legend under all the panels."""
    labels = [short(name, 34) for name in handles]
    longest = max((min(len(label), 34) for label in labels), default=0)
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
    given = sorted({float(value) for value in values})
    low, high = forward(np.array([given[0], given[-1]]))
    span = high - low or 1.0
    ticks: list[float] = []
    for tick in [1.0, 0.0, 0.9, 0.99, given[0], given[-1], 0.5, 0.7, 1.1, 2.0, *given]:
        apart = np.abs(forward(np.array(ticks)) - forward(np.array(tick))) > 0.125 * span
        if given[0] <= tick <= given[-1] and apart.all():
            ticks.append(tick)
    axes.set_xticks(ticks, [f"{tick:.6g}" for tick in ticks])
    axes.set_xlim(*inverse(np.array([low - 0.04 * span, high + 0.04 * span])))


def symlog_ticks(low: float, high: float, linear: float, *, most: int = 9) -> list[float]:
    """Choose round ticks that enclose the values, on an axis that is linear within ±`linear`."""

    def side(end: float, steps: Sequence[float], stride: int) -> list[float]:
        candidates = (
            linear * step * 10.0**power for power in itertools.count(0, stride) for step in steps
        )
        ticks = [0.0]
        while ticks[-1] < end:
            ticks.append(next(candidates))
        return ticks[1:]

    choices = itertools.chain([((1, 3), 1)], (((1,), stride) for stride in itertools.count(1)))
    options = (
        [*(-tick for tick in reversed(side(-low, *choice))), 0.0, *side(high, *choice)]
        for choice in choices
    )
    return next(ticks for ticks in options if len(ticks) <= most)


def diagonal(axes: "Axes", values: ArrayLike) -> None:
    """Draw y = x on equal axes that span `values`, and are logarithmic if all are positive."""
    shown = np.asarray(values, dtype=float)
    shown = shown[np.isfinite(shown)]
    low, high = shown.min(), shown.max()
    if low > 0:
        axes.set(xscale="log", yscale="log")
        ends = (low / 1.3, high * 1.3)
    else:
        margin = 0.08 * (high - low) or 1.0
        ends = (low - margin, high + margin)
    axes.plot(ends, ends, color=GREY, linewidth=0.7, zorder=1)
    axes.set(xlim=ends, ylim=ends)


class Drawing(NamedTuple):
    png: bytes
    pdf: bytes
    inches: tuple[float, float]
    unreadable: list[str]  # its texts with a letter that the font lacks


def render(draw: Callable[[], "Figure"]) -> Drawing:
    """Draw a figure as PNG and PDF, in the report's style whatever the user's settings."""
    import matplotlib.style

    _register_small_font()
    png, pdf = io.BytesIO(), io.BytesIO()
    with matplotlib.style.context(["default", _RC]), warnings.catch_warnings():
        # The page names these beside the figure.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        figure = draw()
        for axes in figure.axes:
            _plain_log_ticks(axes.xaxis)
            _plain_log_ticks(axes.yaxis)
        # Laying out is slow, so it is done once for both files.
        figure.set_dpi(DPI)
        if engine := figure.get_layout_engine():
            engine.execute(figure)
        figure.set_layout_engine(None)
        figure.savefig(png, format="png", dpi=DPI, metadata={"Software": None})
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    inches = figure.get_figwidth(), figure.get_figheight()
    return Drawing(png.getvalue(), pdf.getvalue(), inches, _unreadable(figure))


@cache
def _register_small_font() -> TemporaryDirectory:
    """Cut the font down to the common signs. The cache keeps its folder until the process ends.

    Each PDF embeds the letters that it uses, and picking them from the whole font takes longer
    than drawing the figure. Any other letter still comes from the whole font.
    """
    from fontTools import subset
    from fontTools.ttLib import TTFont
    from matplotlib import font_manager

    folder = TemporaryDirectory()
    path = Path(folder.name) / "small.ttf"
    with TTFont(font_manager.findfont(_FONT).path, recalcTimestamp=False) as font:
        cutter = subset.Subsetter(subset.Options(legacy_kern=True, hinting=False))
        cutter.options.drop_tables += ["GSUB", "GPOS", "GDEF", "MATH", "FFTM"]
        cutter.populate(unicodes=_COMMON_SIGNS)
        cutter.subset(font)
        for name in font["name"].names:
            name.string = str(name).replace("DejaVu", _SMALL_FONT.split()[0])
        font.save(path)
    font_manager.fontManager.addfont(path)
    return folder


def _unreadable(figure: "Figure") -> list[str]:
    from matplotlib import font_manager
    from matplotlib.text import Text

    font = font_manager.get_font(font_manager.findfont(_FONT))
    texts = {" ".join(text.get_text().split()) for text in figure.findobj(Text)}
    return sorted(text for text in texts if not all(font.get_char_index(ord(s)) for s in text))


def _plain_log_ticks(axis: "Axis") -> None:
    """Label a log axis in plain text. Its default labels are mathtext, which is switched off."""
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


_DRAWS: list[Callable[[], Any]] = []  # in a forked process


def render_all(draws: Sequence[Callable[[], Any]], processes: int) -> list[Drawing]:
    """Render figures in forked processes, which inherit what each is drawn from.

    The first is rendered here, which loads Matplotlib and the font for all the processes.
    """
    drawings = [render(draw) for draw in draws[:1]]
    if processes < 2 or sys.platform != "linux":  # Elsewhere forking is not safe.
        return drawings + [render(draw) for draw in draws[1:]]
    with ProcessPoolExecutor(
        processes, multiprocessing.get_context("fork"), _begin, (draws,)
    ) as pool:
        return drawings + list(pool.map(_render, range(1, len(draws))))


def _begin(draws: Sequence[Callable[[], Any]]) -> None:
    _DRAWS.extend(draws)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _render(position: int) -> Drawing:
    return render(_DRAWS[position])
