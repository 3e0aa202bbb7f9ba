"""Tables as CSV, LaTeX and Markdown. A user's names are escaped in all three."""

import csv
import io
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import pandas as pd

from pipeline.display.blocks import TableBlock
from pipeline.display.words import number


def _greek_name(letter: str) -> str:
    name = unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
    return name.title() if letter.isupper() else name


_LATEX_WIDTH, _LATEX_ROWS = 86, 40  # what fits on a page of the article class
_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    # In braces, or the line break before them would take them for its options.
    **{sign: f"{{{sign}}}" for sign in "[]*`"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "±": r"$\pm$",
    "−": "$-$",
    "×": r"$\times$",
    "²": "$^2$",
    "†": r"$^\dagger$",
    "‡": r"$^\ddagger$",
    "–": "--",
    **{letter: f"$\\{_greek_name(letter)}$" for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"},
}


def cells(table: TableBlock) -> list[list[str]]:
    return [[number(value) for value in row] for row in table.frame.itertuples(index=False)]


def to_csv(frame: pd.DataFrame) -> str:
    """Floats keep every digit. Text that a spreadsheet would run starts with an apostrophe."""
    columns = []
    for _, column in frame.items():
        values = column.tolist()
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
            ["" if cell != cell else int(cell) if counts else _inert(cell) for cell in values]
        )
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows([map(_inert, frame.columns), *zip(*columns, strict=True)])
    return text.getvalue()


def _inert(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    # A spreadsheet that splits at semicolons or tabs starts a cell after each.
    text = re.sub(r"([;\t\n]\s*)(?=[=+@-])", r"\1'", value.replace("\r", " "))
    risky = re.match(r"\s*[=+@-]|\t", text) and not re.fullmatch(r"-[\d.]+(e[+-]?\d+)?", text)
    return f"'{text}" if risky else text


def latex_text(text: str) -> str:
    plain = unicodedata.normalize("NFC", " ".join(text.split())).replace("--", "-\0-")
    return "".join(_LATEX.get(sign, sign) for sign in plain).replace("\0", "{}")


def markdown_text(text: str) -> str:
    plain = " ".join(text.split())
    return re.sub(r"[\\`*\[\]<>|~&$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", plain)


def to_markdown(table: TableBlock) -> str:
    styles = {"best": "**{}**", "tied": "*{}*", "": "{}"}
    header = [markdown_text(str(name)) for name in table.frame.columns]
    rule = ["---" if at < table.n_keys else "---:" for at in range(len(header))]
    rows = [
        [
            styles[table.marks.get((row, column), "")].format(markdown_text(text))
            for column, text in enumerate(texts)
        ]
        for row, texts in enumerate(cells(table))
    ]
    lines = [f"| {' | '.join(line)} |\n" for line in (header, rule, *rows)]
    return f"{markdown_text(table.caption)}\n\n{''.join(lines)}"


def to_latex(table: TableBlock) -> str:
    """The table needs only booktabs. One that is too wide or long for a page is continued."""
    styles = {"best": r"{{\bfseries\boldmath {}}}", "tied": r"\textit{{{}}}", "": "{}"}
    header, rows = [str(name) for name in table.frame.columns], cells(table)
    groups = column_groups([header, *rows], table.n_keys, width=_LATEX_WIDTH, gap=2)
    lines: list[str] = []
    for start in range(0, len(rows), _LATEX_ROWS):
        shown = range(start, min(start + _LATEX_ROWS, len(rows)))
        for position, columns in enumerate(groups):
            first = position == 0 or len(groups) * len(shown) > _LATEX_ROWS
            if first:
                caption = latex_text(table.caption) if not lines else "Continued."
                lines += [r"\end{table}"] if lines else []
                lines += [r"\begin{table}[htbp]", r"\centering", rf"\caption{{{caption}}}"]
                lines += [r"\footnotesize\setlength{\tabcolsep}{4pt}"]
            alignment = "".join("l" if at < table.n_keys else "r" for at in columns)
            lines += [rf"\par\medskip\begin{{tabular}}{{{alignment}}}", r"\toprule"]
            lines += [" & ".join(latex_text(header[at]) for at in columns) + r" \\", r"\midrule"]
            for row in shown:
                texts = (
                    styles[table.marks.get((row, at), "")].format(latex_text(rows[row][at]))
                    for at in columns
                )
                lines.append(" & ".join(texts) + r" \\")
            lines += [r"\bottomrule", r"\end{tabular}"]
    return "\n".join([*lines, r"\end{table}", ""]) if lines else ""


def column_groups(
    rows: Sequence[Sequence[str]], n_keys: int, *, width: int, gap: int
) -> list[list[int]]:
    """Divide the columns into groups that fit the width. Every group repeats the key columns."""
    widths = [max(map(len, column)) + gap for column in zip(*rows, strict=True)]
    groups = [list(range(n_keys))]
    for at in range(n_keys, len(widths)):
        full = sum(widths[column] for column in groups[-1]) + widths[at] > width
        if full and len(groups[-1]) > n_keys:
            groups.append(list(range(n_keys)))
        groups[-1].append(at)
    return groups
