"""Blocks as one HTML page that needs no other file."""

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path

import jinja2

from pipeline.record.schema import Plan
from pipeline.report.blocks import Block
from pipeline.report.formats import cells
from pipeline.report.style import DPI

_PIXELS_AN_INCH = 132


def render_page(plan: Plan, blocks: Sequence[Block], images: Mapping[str, bytes]) -> str:
    """`images` holds each figure's PNG by its stem."""
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    template = Path(__file__).with_name("page.html.jinja").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        plan=plan,
        blocks=blocks,
        kind=lambda block: type(block).__name__,
        cells=cells,
        encoded=lambda stem: base64.b64encode(images[stem]).decode(),
        # A PNG's header holds its width.
        width=lambda stem: int.from_bytes(images[stem][16:20]) * _PIXELS_AN_INCH // DPI,
    )
