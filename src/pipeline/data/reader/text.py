"""CSV, TSV and whitespace-separated files. Libraries find the encoding and dialect, and parse."""

import csv
import io
import re
from functools import partial
from itertools import islice
from typing import Any

import charset_normalizer
import clevercsv
import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute

from pipeline.data.reader.cells import sample, tidy
from pipeline.data.reader.grid import TOP_ROWS, Grid, Named, check_cells, check_columns
from pipeline.data.reader.layout import find_table, without_comments, without_last_rows
from pipeline.data.reader.options import FileOptions
from pipeline.errors import InputError

# A table has too few words to tell code pages apart: "°C" in cp1252 is a Korean syllable in cp949.
# The other code pages therefore need the `encoding` option.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_DELIMITERS = [",", ";", "\t", "|", " "]
_SAMPLE_CHARACTERS = 20_000
_SAMPLE_LINE = 2_000  # detection takes time in the square of a cell's length
_BLOCK = 1 << 15  # rows that are split into cells at a time
_BETWEEN = "\0"  # the fields of a parsed row, since `decode` leaves none in the text
_PADDED = re.compile(" *([,;|]) *")  # or the padding would be taken for the delimiter


def read_text(content: bytes, options: FileOptions) -> Named:
    text, notes = decode(content, options)
    parts = compute.split_pattern(pa.array([text.rstrip("\n")], pa.large_string()), "\n").flatten()
    lines = pd.Series(parts, pd.RangeIndex(1, len(parts) + 1, name="line"), "str")
    lines = lines.iloc[options.skip_rows :]
    del text, parts
    csv.field_size_limit(2**31 - 1)  # `max_megabytes` is the limit.
    delimiter, quote, escape = _dialect(lines, options)
    marked = lines[lines.str.match("[ \t]*#")].str.lstrip()
    if delimiter == " ":
        lines = lines.str.strip()
        if options.comments is not False:  # Or the # would count as a field.
            lines[marked.index] = marked.str.replace("^#+[ \t]+", "", regex=True).str.strip()
        words = compute.ascii_split_whitespace(pa.array(lines))
        lines[:] = pd.array(compute.binary_join(words, pa.scalar(" ", pa.large_string())), "str")
    lines = _parse(lines, delimiter, quote, escape)
    cells, widths = _columns(lines[lines != ""], options)
    grid = Grid(cells, widths, delimiter.replace(" ", "whitespace"), notes=notes)
    grid = without_last_rows(grid.without_empty_rows(), options)
    return find_table(without_comments(grid, marked, options), options)


def decode(content: bytes, options: FileOptions) -> tuple[str, tuple[str, ...]]:
    """Return the text with plain line ends, and a note on its encoding if that was a guess."""
    if (encoding := options.encoding) is None:
        match = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS).best()
        if match is None:
            raise InputError(
                "its text encoding was not recognised. If it is a workbook or Parquet, give it "
                "the matching extension",
                "Set `encoding` if it is text",
            )
        text, guessed = str(match), match.encoding == "cp1252"
    else:
        try:
            text, guessed = content.decode(encoding).removeprefix("\ufeff"), False
        except UnicodeError as error:
            raise InputError(f"it is not {encoding} text, as `encoding` says: {error}") from None
    note = options.advise("Read as cp1252 text.", "If letters look wrong, set `encoding`.")
    text = io.IncrementalNewlineDecoder(None, translate=True).decode(text.replace("\0", ""), True)
    return text, (note,) if guessed else ()


def _dialect(lines: pd.Series, options: FileOptions) -> tuple[str, str, str | None]:
    """Detect the delimiter, unless it is known, and the quote and escape characters."""
    filled = list(islice(filter(str.strip, lines), 10 * TOP_ROWS))
    if not filled:
        raise InputError("there is no data in it")
    excerpt, plain = "", [line for line in filled if not line.startswith("# ")]
    for line in (plain or filled)[:TOP_ROWS]:
        if len(excerpt) < _SAMPLE_CHARACTERS:
            excerpt += _PADDED.sub(r"\1", line[:_SAMPLE_LINE]) + "\n"
    given = (options.known_delimiter(filled[:TOP_ROWS]) or "").replace("whitespace", " ")
    if options.is_header([lines.iloc[0].strip().strip('"')]):  # There is one column.
        given = "\t"
    try:
        found = clevercsv.Detector().detect(excerpt, delimiters=list(given or _DELIMITERS))
    except clevercsv.Error:
        found = None
    if not (delimiter := given or getattr(found, "delimiter", "")):
        raise InputError("no delimiter was found between its columns", "Set `delimiter`")
    # Quotes may first appear below the excerpt.
    quote = "'" if getattr(found, "quotechar", "") == "'" and delimiter != " " else '"'
    return delimiter, quote, "\\" if getattr(found, "escapechar", "") == "\\" else None


def _parse(lines: pd.Series, delimiter: str, quote: str, escape: str | None) -> pd.Series:
    """Put each row on its first line, without quotes, and with `_BETWEEN` as its delimiter.

    A row with a misplaced quote is refused, since an unclosed one would swallow the rows below.
    """
    rows = lines.str.replace(delimiter, _BETWEEN)
    quoted = np.flatnonzero(lines.str.contains(f"[{re.escape(quote + (escape or ''))}]"))
    if not len(quoted):
        return rows
    dialect: dict[str, Any] = {"delimiter": delimiter, "quotechar": quote, "escapechar": escape}
    reader = partial(csv.reader, skipinitialspace=delimiter != " ", **dialect)
    texts, parsed, end = (lines + "\n").tolist(), rows.tolist(), 0
    # A strict reader takes no padding after a quote, so it finds the rows in a copy without any.
    padding = f"{quote} +({re.escape(delimiter)}|$)"
    unpadded = (lines.str.replace(padding, rf"{quote}\1", regex=True) + "\n").tolist()
    for start in quoted.tolist():
        if start < end:
            continue
        alone = delimiter == " " or texts[start].startswith("# ")
        below = range(start, start + 1 if alone else len(texts))
        try:
            fields = next(strict := reader(map(unpadded.__getitem__, below), strict=True))
            end = start + strict.line_num
        except csv.Error:
            if not (alone or texts[start].startswith("#")):
                raise InputError(
                    f"line {lines.index[start]} has an unclosed or misplaced quote",
                    "Mend it, or set `delimiter`, or `skip_rows` if the line is above the table",
                ) from None
            fields, end = [], start + 1
            texts[start] = texts[start].replace(quote, "")
        if not fields or texts[start:end] != unpadded[start:end]:
            fields = next(reader(texts[start:end]))
        parsed[start:end] = [_BETWEEN.join(fields), *[""] * (end - start - 1)]
    return pd.Series(parsed, lines.index, "str")


def _columns(rows: pd.Series, options: FileOptions) -> tuple[pd.DataFrame, pd.Series]:
    """Return the tidy cells of parsed rows, and each row's number of fields."""
    if not len(rows):
        raise InputError("there is no data in it")
    widths = rows.str.count(_BETWEEN).to_numpy(np.int64) + 1
    check_columns(sample(rows).str.rstrip(_BETWEEN).str.count(_BETWEEN).min(), options)
    check_cells(len(rows), widths.max(), options)
    blocks = (rows.iloc[start : start + _BLOCK] for start in range(0, len(rows), _BLOCK))
    cells = pd.concat(_split(block, widths.max()) for block in blocks)
    untidy = rows.str.contains(r"[^ -~\x00]|(?:^|[ \x00]) | (?:\x00|$)").to_numpy()
    for key, column in cells[untidy].items():
        if (tidied := tidy(column)) is not column:
            cells.loc[untidy, key] = tidied
    return cells, pd.Series(widths, rows.index)


def _split(rows: pd.Series, width: int) -> pd.DataFrame:
    """Spread parsed rows over `width` columns. A shorter row ends in empty cells."""
    lists = compute.split_pattern(pa.array(rows), _BETWEEN)
    fields, counts = compute.list_flatten(lists), np.asarray(compute.list_value_length(lists))
    starts = np.cumsum(counts) - counts
    columns = (fields.take(pa.array(starts + at, mask=counts <= at)) for at in range(width))
    table = pa.table([column.fill_null("") for column in columns], list(map(str, range(width))))
    return table.to_pandas().set_axis(rows.index).set_axis(range(width), axis=1)
