"""Blocks as one HTML page that needs no other file."""

import base64
import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path

import jinja2

from pipeline.display.blocks import Block, Section, TableBlock, walk
from pipeline.display.figures import Drawing
from pipeline.display.tables import grid, to_csv, to_latex
from pipeline.record.schema import Plan

_PIXELS_AN_INCH = 132
_LONG_WORD = 20  # letters, beyond which a word in a cell may be broken
_LETTER_EMS, _PADDING_EMS = 0.64, 1.0  # of the widest common fonts, and of page.css


def render_page(
    plan: Plan, blocks: Sequence[Block], drawings: Mapping[str, Drawing], files: Mapping[str, bytes]
) -> str:
    """Render the page. `drawings` are keyed by stem, and `files` holds `tables/` by name."""
    sections = [block for block in walk(blocks) if isinstance(block, Section)]
    anchors = {id(section): f"part-{number}" for number, section in enumerate(sections, 1)}
    tables = (block for block in walk(blocks) if isinstance(block, TableBlock))
    ems = {table: _needed_ems(table) for table in tables if table.caption and not table.frame.empty}
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    return environment.get_template("page.html.jinja").render(
        plan=plan,
        opening=[block for block in blocks if not isinstance(block, Section)],
        sections=[block for block in blocks if isinstance(block, Section)],
        drawings=drawings,
        ems=ems,
        kind=lambda block: type(block).__name__,
        anchor=lambda section: anchors[id(section)],
        pixels=lambda inches: round(inches * _PIXELS_AN_INCH),
        grid=grid,
        has_long_word=lambda text: any(len(word) > _LONG_WORD for word in text.split()),
        latex=to_latex,
        csv=lambda table: files[f"{table.name}.csv"] if table.name else to_csv(table.numbers),
        address=_address,
    )


def _address(media_type: str, content: str | bytes) -> str:
    data = content.encode() if isinstance(content, str) else content
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def _needed_ems(table: TableBlock) -> int:
    """Estimate the least room for a table. In less, each row is shown as one whole card."""
    header, *rows = grid(table)
    columns = zip([name.replace("_", "_ ") for name in header], *rows, strict=True)  # as it wraps
    return int(sum(max(map(_least_ems, column)) + _PADDING_EMS for column in columns)) + 1


def _least_ems(text: str) -> float:
    """Estimate the width of the longest piece of text that a browser does not break."""
    letters = (
        sum(2 if unicodedata.east_asian_width(sign) in "WF" else 1 for sign in piece)
        for piece in re.split(r"(?<!±) |(?<=[a-z]-)(?=[a-z])", text)
    )
    return _LETTER_EMS * min(max(letters), _LONG_WORD)
