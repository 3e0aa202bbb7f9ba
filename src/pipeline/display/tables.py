"""Tables as text, CSV, Markdown and LaTeX. A user's names are escaped in every format."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import pandas as pd

from pipeline.display import labels
from pipeline.display.blocks import METHOD_COLUMNS, TableBlock
from pipeline.display.labels import plain
from pipeline.display.text import described, joined, number
from pipeline.results.stored import inert

LONG_CELL = 30  # characters, beyond which a cell's text is wrapped


def grid(table: TableBlock) -> list[list[str]]:
    """Format the header and then the rows, as a reader sees them."""
    shown = {name: plain(label) for name, label in table.labels.items()}
    methods = (name for name in METHOD_COLUMNS if name in table.frame and shown)
    frame = table.frame.replace(dict.fromkeys(methods, shown))
    values = frame.drop(columns=list(table.described_by))
    rows = [[str(name) for name in values.columns]]
    if table.by_method:
        rows[0][table.n_keys :] = [shown.get(name, name) for name in rows[0][table.n_keys :]]
    rows += [[number(value) for value in row] for row in values.itertuples(index=False)]
    if table.described_by:
        keys = _descriptions(frame[list(table.described_by)])
        rows = [[key, *row] for key, row in zip(keys, rows, strict=True)]
    return rows


def _descriptions(keys: pd.DataFrame) -> list[str]:
    """Merge key columns into a heading and, for each row, a text such as "boston, ncl, M = 4"."""
    keys = keys.loc[:, [(column.notna() & (column != "")).any() for _, column in keys.items()]]
    names = [name for name in keys if all(isinstance(v, str) for v in keys[name].dropna())]
    texts = [joined(*names, "settings" if len(names) < keys.shape[1] else "")]
    for row in keys.to_dict("records"):
        known = {name: value for name, value in row.items() if pd.notna(value)}
        texts.append(joined(*(known.pop(name, "") for name in names), described(known)))
    return texts


def to_csv(frame: pd.DataFrame) -> str:
    """Format a frame as CSV, with every digit of its floats and no cell that is a formula."""
    columns = [_csv_cells(column) for _, column in frame.items()]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(inert, frame.columns))
    writer.writerows(zip(*columns, strict=True))
    return text.getvalue()


def _csv_cells(column: pd.Series) -> list[Any]:
    # pandas holds counts with gaps as floats.
    if column.hasnans and column.dtype.kind == "f":
        known = column.dropna()
        if (known.abs() < 1e15).all() and (known % 1 == 0).all():
            column = column.astype("Int64")
    return ["" if cell is pd.NA or cell != cell else inert(cell) for cell in column.tolist()]


def markdown_text(text: str) -> str:
    line = " ".join(text.split())
    return re.sub(r"[\\`*\[\]<>|~&$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", line)


def to_markdown(table: TableBlock) -> str:
    styles = {"bold": "**{}**", "italic": "*{}*", "": "{}"}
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


_PAGE_CHARACTERS, _PAGE_LINES = 86, 40  # what fits on a page of the article class
_LINE_CHARACTERS = 26  # what fits on a line of a wrapped cell, on average
_COLUMN_POINTS = 232  # The article class has 229.5, and `_width` errs on the high side.
_STYLES = {"bold": r"{{\bfseries\boldmath {}}}", "italic": r"\textit{{{}}}", "": "{}"}
_IN_MATHEMATICS = {sign: f"\\{name}" for name, sign in labels.SYMBOLS.items()} | {"−": "-"}
_ESCAPES = {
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
    "²": "$^2$",
    "√": r"$\surd$",
    "†": r"$^\dagger$",
    "‡": r"$^\ddagger$",
    "–": "--",
    **{sign: f"${command}$" for sign, command in _IN_MATHEMATICS.items()},
}


class _Layout(NamedTuple):
    size: str
    points: float  # the width of a digit
    padding: int  # on each side of a cell, in points
    stacked: bool  # whether "a ± b" takes two lines


_ROOMY = _Layout("footnotesize", 4.25, 4, stacked=False)
_NARROW = (
    _ROOMY,
    _Layout("footnotesize", 4.25, 3, stacked=True),
    _Layout("scriptsize", 4.0, 2, stacked=True),
)


def latex_text(text: str, method_labels: Iterable[str] = ()) -> str:
    """Escape text, but for the labels in it, which get their mathematics back.

    A long word, such as a class's name, may be broken after a sign or before a capital.
    """
    sources = {plain(label): latex_label(label) for label in method_labels if "$" in label}
    names = "|".join(map(re.escape, sorted(sources, key=len, reverse=True))) or "(?!)"
    pieces = re.split(rf"((?<![\w.])(?:{names})(?!\w)|\S{{21,}})", " ".join(text.split()))
    for at, piece in enumerate(pieces):
        parts = re.split(r"(?<=[._:/])(?=\w)|(?<=[a-z])(?=[A-Z])", piece) if at % 2 else [piece]
        pieces[at] = (at % 2 and sources.get(piece)) or r"\allowbreak{}".join(map(_escaped, parts))
    return "".join(pieces)


def latex_label(label: str) -> str:
    """Convert a method's label to LaTeX. Its mathematics must have passed `labels.plain`."""
    commands = str.maketrans({sign: f"{command} " for sign, command in _IN_MATHEMATICS.items()})
    return "".join(
        f"${part.translate(commands)}$" if at % 2 else _escaped(part)
        for at, part in enumerate(labels.parts(label))
    )


def with_font_note(source: str) -> str:
    """Add a comment at the top if pdfLaTeX cannot set some of the letters."""
    if all(ord(sign) < 0x180 or sign in "‘’“”—…" for sign in source):
        return source
    note = "% Some names are in a script that needs XeLaTeX or LuaLaTeX, and a font that has it."
    return f"{note}\n{source}"


def to_latex(table: TableBlock, *, one_column: bool = False) -> str:
    """Format a table as LaTeX that needs only booktabs, continuing it if it outgrows a page.

    With `one_column` it is narrowed to fit one column of two, and spans both if it cannot.
    """
    rows, layout, environment = grid(table), _ROOMY, "table"
    groups = column_groups(rows, table.n_keys, width=_PAGE_CHARACTERS, gap=2, longest=LONG_CELL)
    if one_column:
        if fitting := [narrow for narrow in _NARROW if _width(table, narrow) <= _COLUMN_POINTS]:
            layout, groups = fitting[0], [list(range(len(rows[0])))]
        else:
            environment = "table*"
    header, *body = _sources(table, rows, layout)
    pages: list[list[list[str]]] = []
    heights: list[int] = []
    for texts, sources in zip(rows[1:], body, strict=True):
        wrapped = (1 + len(text) // _LINE_CHARACTERS for text in texts if len(text) > LONG_CELL)
        height = max([1 + layout.stacked, *wrapped])
        if not pages or heights[-1] + height > _PAGE_LINES:
            pages.append([])
            heights.append(0)
        pages[-1].append(sources)
        heights[-1] += height
    floats: list[list[str]] = []
    for page, height in zip(pages, heights, strict=True):
        for position, columns in enumerate(groups):
            if position == 0 or len(groups) * height > _PAGE_LINES:
                floats.append([])
            floats[-1] += _tabular(header, page, columns, table.n_keys)
    lines = []
    for position, tabulars in enumerate(floats):
        caption = "Continued." if position else latex_text(table.caption, table.labels.values())
        lines += [rf"\begin{{{environment}}}[htbp]", r"\centering", rf"\caption{{{caption}}}"]
        if (stem := table.stem or table.name) and not position:
            lines.append(rf"\label{{tab:{stem}}}")
        lines.append(rf"\{layout.size}\setlength{{\tabcolsep}}{{{layout.padding}pt}}")
        lines += [*tabulars, rf"\end{{{environment}}}"]
    return with_font_note("".join(f"{line}\n" for line in lines))


def _escaped(text: str) -> str:
    signs = re.split("(-)(?=-)", unicodedata.normalize("NFC", text))
    return "".join(
        "-{}" if at % 2 else "".join(_ESCAPES.get(sign, sign) for sign in piece)
        for at, piece in enumerate(signs)
    )


def _lines(text: str, layout: _Layout, *, is_value: bool) -> list[str]:
    return re.split(" (?=±)", text) if layout.stacked and is_value else [text]


def _sources(table: TableBlock, rows: list[list[str]], layout: _Layout) -> list[list[str]]:
    def source(row: int, column: int, text: str) -> str:
        lines = _lines(text, layout, is_value=row >= 0 and column >= table.n_keys)
        cell = r"\\".join(latex_text(line, table.labels.values()) for line in lines)
        if lines[1:]:
            cell = rf"\begin{{tabular}}[t]{{@{{}}r@{{}}}}{cell}\end{{tabular}}"
        elif len(text) > LONG_CELL:
            cell = rf"\parbox[t]{{{LONG_CELL / 2:g}em}}{{\raggedright {cell}\strut}}"
        return _STYLES[table.marks.get((row, column), "")].format(cell)

    return [
        [source(row, column, text) for column, text in enumerate(texts)]
        for row, texts in enumerate(rows, start=-1)
    ]


def _tabular(
    header: list[str], rows: list[list[str]], columns: Sequence[int], n_keys: int
) -> list[str]:
    alignment = "".join("l" if at < n_keys else "r" for at in columns)
    first, *rest = (" & ".join(row[at] for at in columns) + r" \\" for row in (header, *rows))
    start = [rf"\par\medskip\begin{{tabular}}{{{alignment}}}", r"\toprule", first, r"\midrule"]
    return [*start, *rest, r"\bottomrule", r"\end{tabular}"]


def _width(table: TableBlock, layout: _Layout) -> float:
    """Estimate a table's width in points, set in Computer Modern, which is wider than Times."""

    def digits(row: int, column: int, text: str) -> float:
        lines = _lines(text, layout, is_value=row >= 0 and column >= table.n_keys)
        bold = table.marks.get((row, column)) == "bold"
        return max(sum(map(_sign_width, line)) for line in lines) * (1.16 if bold else 1.03)

    widths = [
        [digits(row, column, text) for column, text in enumerate(texts)]
        for row, texts in enumerate(grid(table), start=-1)
    ]
    columns = zip(*widths, strict=True)
    return sum(layout.points * max(column) + 2 * layout.padding for column in columns)


def _sign_width(sign: str) -> float:
    """Return a sign's width in digits, erring on the high side."""
    if sign in ".,:;il -fj":
        return 0.65
    if sign in "rst()":
        return 0.8
    if sign.isdigit() or sign in "aceogz":
        return 1.0
    return 1.12 if sign.isascii() and sign.islower() and sign not in "mw" else 1.65
