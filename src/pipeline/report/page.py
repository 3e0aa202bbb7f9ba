"""Blocks as one HTML page that needs no other file."""

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path

import jinja2

from pipeline.display.blocks import Block
from pipeline.display.formats import cells
from pipeline.display.style import DPI
from pipeline.record.schema import Plan

_PIXELS_AN_INCH = 132


def render_page(plan: Plan, blocks: Sequence[Block], files: Mapping[str, bytes]) -> str:
    """`files` holds the content of `figures/` by file name."""
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    template = Path(__file__).with_name("page.html.jinja").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        plan=plan,
        blocks=blocks,
        kind=lambda block: type(block).__name__,
        cells=cells,
        encoded=lambda stem: base64.b64encode(files[f"{stem}.png"]).decode(),
        # A PNG's header holds its width.
        width=lambda stem: int.from_bytes(files[f"{stem}.png"][16:20]) * _PIXELS_AN_INCH // DPI,
    )
