"""A figure as PNG and PDF, in the report's style whatever the user's settings."""

import io
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, NamedTuple

# Matplotlib is slow to import, so it is loaded only to draw.
if TYPE_CHECKING:
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

DPI = 170
_FONT, _SMALL_FONT = "DejaVu Sans", "Report Sans"
_COMMON_SIGNS = [*range(0x20, 0x100), *range(0x391, 0x3CA), *map(ord, "−–…")]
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


class Drawing(NamedTuple):
    png: bytes
    pdf: bytes
    inches: tuple[float, float]
    unreadable: list[str]  # its texts with a letter that the font lacks


def render(draw: Callable[[], "Figure"]) -> Drawing:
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
