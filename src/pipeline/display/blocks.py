"""What a report is made of. Every string here is plain text, and is escaped where it is shown."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import pandas as pd

from pipeline.display import style


@dataclass(frozen=True)
class Text:
    """A paragraph. A `warning` stands out, and `verbatim` text keeps its lines."""

    text: str
    warning: bool = False
    verbatim: bool = False


@dataclass(frozen=True)
class FigureBlock:
    """Written as figures/<stem>.png and .pdf, and shown on the page.

    `stem` must be unique, and safe in a path: pass names through `record.files.slug`. `draw` is
    called only when the figure is written, and should start from `style.panels`.
    """

    stem: str
    caption: str
    draw: Callable[[], "style.Figure"]
    dataset: str = ""  # empty if it shows several
    methods: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class TableBlock:
    """Shown on the page if it has a `caption`. Written as tables/<name>.csv if it has a `name`."""

    frame: pd.DataFrame
    caption: str = ""
    name: str = ""
    n_keys: int = 1  # the leading columns that say what a row is about
    # By the positions of a cell's row and column.
    marks: Mapping[tuple[int, int], Literal["best", "tied"]] = field(default_factory=dict)


@dataclass(frozen=True)
class Section:
    """A heading and what comes under it. A `folded` one is opened by a click."""

    title: str
    blocks: Sequence["Block"]
    folded: bool = False


Block = Text | FigureBlock | TableBlock | Section


def walk(blocks: Sequence[Block]) -> Iterator[Block]:
    """Every block, at any depth, in reading order."""
    for block in blocks:
        yield block
        if isinstance(block, Section):
            yield from walk(block.blocks)
