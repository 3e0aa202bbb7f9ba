"""Tables as text, CSV and Markdown. A user's names are escaped in both formats."""

import csv
import io
import re
from collections.abc import Sequence
from typing import Any

import pandas as pd

from pipeline.display.blocks import TableBlock
from pipeline.display.labels import plain
from pipeline.display.words import described, joined, number

LONG_CELL = 30  # characters, beyond which a cell's text is wrapped


def grid(table: TableBlock) -> list[list[str]]:
    """The header and then the rows, as a reader sees them."""
    frame = table.frame.drop(columns=list(table.described_by))
    rows = [[str(name) for name in frame.columns]]
    rows += [[number(value) for value in row] for row in frame.itertuples(index=False)]
    if table.described_by:
        keys = _descriptions(table.frame[list(table.described_by)])
        rows = [[key, *row] for key, row in zip(keys, rows, strict=True)]
    for (row, column), label in table.labels.items():
        rows[row + 1][column] = plain(label)
    return rows


def _descriptions(keys: pd.DataFrame) -> list[str]:
    """A heading, and for each row a text such as "boston, ncl, M = 4"."""
    keys = keys.loc[:, [(column.notna() & (column != "")).any() for _, column in keys.items()]]
    names = [name for name in keys if all(isinstance(v, str) for v in keys[name].dropna())]
    texts = [joined(*names, "settings" if len(names) < keys.shape[1] else "")]
    for row in keys.to_dict("records"):
        known = {name: value for name, value in row.items() if pd.notna(value)}
        texts.append(joined(*(known.pop(name, "") for name in names), described(known)))
    return texts


def to_csv(frame: pd.DataFrame) -> str:
    """Floats keep every digit. Text that a spreadsheet would run starts with an apostrophe."""
    columns = []
    for _, column in frame.items():
        values = [float("nan") if cell is pd.NA else cell for cell in column.tolist()]
        # Counts with gaps are held as floats.
        counts = (
            column.hasnans
            and column.dtype != object
            and all(
                isinstance(value, float)
                and (value != value or (value % 1 == 0 and abs(value) < 1e15))
                for value in values
            )
        )
        columns.append(
            ["" if cell != cell else int(cell) if counts else inert(cell) for cell in values]
        )
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows([map(inert, frame.columns), *zip(*columns, strict=True)])
    return text.getvalue()


def inert(value: Any) -> Any:
    """A cell as a CSV file holds it."""
    if not isinstance(value, str):
        return value
    # A spreadsheet that splits at semicolons or tabs starts a cell after each.
    text = re.sub(r"([;\t\n]\s*)(?=[=+@-])", r"\1'", value.replace("\r", " "))
    risky = re.match(r"\s*[=+@-]|\t", text) and not re.fullmatch(r"-[\d.]+(e[+-]?\d+)?", text)
    return f"'{text}" if risky else text


def markdown_text(text: str) -> str:
    line = " ".join(text.split())
    return re.sub(r"[\\`*\[\]<>|~&$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", line)


def to_markdown(table: TableBlock) -> str:
    styles = {"best": "**{}**", "clear": "**{}**", "tied": "*{}*", "": "{}"}
    header, *rows = (
        [
            styles[table.marks.get((row, column), "")].format(markdown_text(text))
            for column, text in enumerate(texts)
        ]
        for row, texts in enumerate(grid(table), start=-1)
    )
    rule = ["---" if at < table.n_keys else "---:" for at in range(len(header))]
    lines = [f"| {' | '.join(line)} |\n" for line in (header, rule, *rows)]
    return f"{markdown_text(table.caption)}\n\n{''.join(lines)}"


def column_groups(
    rows: Sequence[Sequence[str]], n_keys: int, *, width: int, gap: int, longest: int = 10**6
) -> list[list[int]]:
    """Divide the columns into groups that fit the width. Every group repeats the key columns.

    A cell counts as at most `longest` characters, for a format that wraps it.
    """
    widths = [min(max(map(len, column)), longest) + gap for column in zip(*rows, strict=True)]
    groups = [list(range(n_keys))]
    for at in range(n_keys, len(widths)):
        full = sum(widths[column] for column in groups[-1]) + widths[at] > width
        if full and len(groups[-1]) > n_keys:
            groups.append(list(range(n_keys)))
        groups[-1].append(at)
    return groups
