"""The blocks of a report. Every string here is plain text, and is escaped where it is shown."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import pandas as pd

from pipeline.display import figures

METHOD_COLUMNS = ("method", "other", "against", "baseline", "blend", "source")
Cell = tuple[int, int]
Mark = Literal["bold", "italic"]


@dataclass(frozen=True)
class Text:
    """A paragraph. A `warning` stands out, and a `finding` can be read without its section."""

    text: str
    warning: bool = False
    finding: bool = False


@dataclass(frozen=True)
class Listing:
    """LaTeX or BibTeX to copy or download. `shown` says whether the page also displays it."""

    file_name: str
    text: str
    shown: bool = False


@dataclass(frozen=True)
class FigureBlock:
    """A figure, shown on the page and written as figures/<stem>.png and .pdf.

    `stem` must be unique, and safe in a path: pass names through `record.files.slug`. `draw` is
    called only when the figure is written, and should start from `figures.panels`.
    """

    stem: str
    caption: str
    draw: Callable[[], "figures.Figure"]
    dataset: str = ""  # empty if it shows several
    methods: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class TableBlock:
    """A table, shown if it has a `caption` and written as tables/<name>.csv if it has a `name`."""

    frame: pd.DataFrame
    caption: str = ""
    name: str = ""
    n_keys: int = 1  # the leading columns that say what a row is about
    marks: Mapping[Cell, Mark] = field(default_factory=dict)  # by a cell's row and column
    # By a method's name, what is shown for it in METHOD_COLUMNS and, if `by_method`, the header.
    labels: Mapping[str, str] = field(default_factory=dict)
    by_method: bool = False  # whether the columns after the keys are named after methods
    stem: str = ""  # names its downloads and its LaTeX label, if `name` does not; safe in a path
    paper: str = ""  # the stem of the files .tex and .md in tables/ that hold a study's table
    unrounded: pd.DataFrame | None = None  # where `frame` holds rounded text
    # Columns that are shown together as the one key, where it takes many to tell the rows apart.
    described_by: Sequence[str] = ()

    @property
    def numbers(self) -> pd.DataFrame:
        """The frame that its CSV file holds."""
        return self.frame if self.unrounded is None else self.unrounded


@dataclass(frozen=True)
class Section:
    """A heading and what comes under it. A `folded` one is opened by a click."""

    title: str
    blocks: Sequence["Block"]
    folded: bool = False
    linked: bool = False  # whether the page's contents list it, as they list all top sections


Block = Text | Listing | FigureBlock | TableBlock | Section


def labelled(blocks: Sequence[Block], labels: Mapping[str, str]) -> list[Block]:
    """Give every table, at any depth, the methods' labels."""
    result: list[Block] = []
    for block in blocks:
        if isinstance(block, Section):
            block = replace(block, blocks=labelled(block.blocks, labels))
        result.append(replace(block, labels=labels) if isinstance(block, TableBlock) else block)
    return result


def findings_in(blocks: Sequence[Block]) -> list[str]:
    """List the texts of the findings, at any depth."""
    return [block.text for block in walk(blocks) if isinstance(block, Text) and block.finding]


def walk(blocks: Sequence[Block]) -> Iterator[Block]:
    """Yield every block, at any depth, in reading order."""
    for block in blocks:
        yield block
        if isinstance(block, Section):
            yield from walk(block.blocks)
