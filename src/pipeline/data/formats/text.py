"""CSV, TSV and whitespace-separated files. Libraries find the encoding and dialect, and parse."""

import io
import re
from collections.abc import Iterable
from itertools import islice

import charset_normalizer
import clevercsv
import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute, csv

from pipeline.data.cells import name_key, tidy
from pipeline.data.comments import without_comments
from pipeline.data.grid import TOP_ROWS, Grid, Named, check_columns
from pipeline.data.layout import find_table, without_last_rows
from pipeline.data.options import FileOptions
from pipeline.errors import InputError

# A table has too few words to tell code pages apart: "°C" in cp1252 is a Korean syllable in cp949.
# The other code pages therefore need the `encoding` option.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_DELIMITERS = [",", ";", "\t", "|", " "]
_SAMPLE_CHARACTERS = 20_000
_SAMPLE_LINE = 2_000  # detection takes time in the square of a cell's length
_PADDED = re.compile(" *([,;|]) *")  # or the padding would be taken for the delimiter


def read_text(content: bytes, options: FileOptions) -> Named:
    text, notes = decode(content, options.encoding)
    lines = _split(text).iloc[options.skip_rows :]
    del text
    if not (options.delimiter or "").isascii():  # pyarrow takes a delimiter of one byte.
        lines = lines.str.replace(str(options.delimiter), "\x1f")
        options = options.model_copy(update={"delimiter": "\x1f"})
    dialect = _dialect(lines, options)
    marked = lines[lines.str.match("[ \t]*#")].str.lstrip()
    if spaced := dialect.delimiter == " ":
        lines = lines.str.strip()
        if options.comments is not False:  # Or the # would count as a field.
            lines[marked.index] = marked.str.replace("^#+[ \t]+", "", regex=True).str.strip()
        words = compute.ascii_split_whitespace(pa.array(lines))
        lines[:] = pd.array(compute.binary_join(words, pa.scalar(" ", pa.large_string())), "str")
    lines = _records(lines, dialect)
    cells, widths = _parse(lines[lines != ""], dialect, options)
    grid = Grid(cells, widths, "whitespace" if spaced else dialect.delimiter, notes=notes)
    grid = without_last_rows(grid.without_empty_rows(), options)
    return find_table(without_comments(grid, marked, options), options)


def decode(content: bytes, encoding: str | None) -> tuple[str, tuple[str, ...]]:
    """The text with plain line ends, and a note on its encoding where that was a guess."""
    if encoding is None:
        match = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS).best()
        if match is None:
            raise InputError(
                "its text encoding was not recognised. Set `encoding`, or, if it is a workbook or "
                "Parquet, give it the matching extension"
            )
        text, guessed = str(match), match.encoding == "cp1252"
    else:
        try:
            text, guessed = content.decode(encoding).removeprefix("\ufeff"), False
        except UnicodeError as error:
            raise InputError(f"it is not {encoding} text, as `encoding` says: {error}") from None
    note = "Read as cp1252 text. If letters look wrong, set `encoding`."
    text = io.IncrementalNewlineDecoder(None, translate=True).decode(text.replace("\0", ""), True)
    return text, (note,) * guessed


def _split(text: str, first: int = 1) -> pd.Series:
    lines = compute.split_pattern(pa.array([text], pa.large_string()), "\n").flatten()
    return pd.Series(lines, pd.RangeIndex(first, first + len(lines), name="line"), "str")


def _joined(cells: pd.Series) -> pa.Scalar:
    whole = pa.chunked_array(pa.array(cells)).combine_chunks()
    lists = pa.LargeListArray.from_arrays([0, len(whole)], whole)
    return compute.binary_join(lists, pa.scalar("\n", whole.type))[0]


def _dialect(lines: pd.Series, options: FileOptions) -> csv.ParseOptions:
    filled = lines[lines.str.contains(r"\S")].iloc[: 10 * TOP_ROWS]
    if not len(filled):
        raise InputError("there is no data in it")
    comments, sample = filled.str.startswith("# "), ""
    for line in islice(filled if comments.mean() > 0.9 else filled[~comments], TOP_ROWS):
        if len(sample) < _SAMPLE_CHARACTERS:
            sample += _PADDED.sub(r"\1", line[:_SAMPLE_LINE]) + "\n"
    alone = name_key(lines.iloc[0].strip().strip('"')) == name_key(str(options.target))
    given = "\t" if alone else (options.delimiter or "").replace("whitespace", " ")
    try:
        found = clevercsv.Detector().detect(sample, delimiters=list(given or _DELIMITERS))
    except clevercsv.Error:
        found = None
    if not (delimiter := given or getattr(found, "delimiter", "")):
        raise InputError("no delimiter was found between its columns. Set `delimiter`")
    return csv.ParseOptions(
        delimiter=delimiter,
        # Quotes may first appear below the sample.
        quote_char="'" if getattr(found, "quotechar", "") == "'" and delimiter != " " else '"',
        escape_char=getattr(found, "escapechar", "") == "\\" and "\\",
    )


def _records(lines: pd.Series, dialect: csv.ParseOptions) -> pd.Series:
    """Each row on its first line, with no padding around quotes.

    pyarrow would let an unclosed quote swallow the rows below it, so such a line is refused here.
    """
    quote, mark = dialect.quote_char, re.escape(dialect.delimiter)
    if not lines.str.contains(quote).any():
        return lines
    slash, escaped = (r"\\", r"|\\.") if dialect.escape_char else ("", "")
    quoted = f"{quote}(?:[^{quote}{slash}]|{quote}{quote}{escaped})*{quote}"
    bare = f"(?:[^ {quote}{mark}{slash}\n]{escaped})(?:[^{mark}{slash}\n]{escaped})*"
    field = f"{quoted}|{bare}" if dialect.delimiter == " " else f" *(?:{quoted} *|{bare}|)"
    record = f"(?:{field})(?:{mark}(?:{field}))*"

    def broken(lines: pd.Series) -> pd.Series:
        some = lines[lines.str.contains(quote)]
        return some[~some.str.fullmatch(record)]

    if dialect.delimiter != " " and len(broken(lines)):
        text = re.sub(f"(?m)^{record}$|^.*", _on_one_line, _joined(lines).as_py())
        lines = _split(text, lines.index[0])
    for number, line in broken(lines).items():
        if dialect.delimiter != " " and not line.startswith("#"):
            raise InputError(
                f"line {number} has an unclosed or misplaced quote. Mend it, or set `delimiter`, "
                "or `skip_rows` if the line is above the table"
            )
        lines[number] = line.replace(quote, "")
    if dialect.delimiter != " " and lines.str.contains(f" {quote}|{quote} ").any():
        return lines.str.replace(f"(^|{mark}) *({quoted}) *", r"\1\2", regex=True)
    return lines


def _on_one_line(record: re.Match[str]) -> str:
    if record[0].startswith("# "):
        return record[0]
    return record[0].replace("\n", " ") + "\n" * record[0].count("\n")


def _parse(
    lines: pd.Series, dialect: csv.ParseOptions, options: FileOptions
) -> tuple[pd.DataFrame, pd.Series]:
    """The cells, and each line's number of fields. pyarrow reads lines of one width at a time."""
    counts = compute.count_substring(pa.array(lines), dialect.delimiter)
    usual, others = compute.mode(counts)[0]["mode"].as_py() + 1, dict[int, int]()
    check_columns(min(_widths(lines.iloc[-TOP_ROWS:], dialect)), options)
    dialect.invalid_row_handler = lambda row: (
        others.update({row.number - 1: row.actual_columns}) or "skip"
    )

    def parse(lines: pd.Series, width: int) -> pd.DataFrame:
        names = list(map(str, range(width)))
        block = max(1 << 24, 8 * int(lines.str.len().max()))
        table = csv.read_csv(
            pa.BufferReader(_joined(lines).as_buffer()),
            csv.ReadOptions(column_names=names, use_threads=False, block_size=block),
            dialect,
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
        return table.to_pandas().set_axis(range(width), axis=1)

    cells, widths = parse(lines, usual), pd.Series(usual, lines.index)
    widths.iloc[list(others)] = np.fromiter(others.values(), np.int64)
    cells.index = lines.index[widths == usual]
    if others:
        odd = lines[widths != usual].groupby(widths)
        parts = [parse(part, width).set_axis(part.index) for width, part in odd]
        cells = pd.concat([cells, *parts]).fillna("").sort_index()
    edge = re.escape(dialect.delimiter + dialect.quote_char)
    untidy = lines.str.contains(f"[^ -~{edge}]|(?:^|[ {edge}]) | (?:[{edge}]|$)").to_numpy()
    for key, column in cells[untidy].items():
        if (tidied := tidy(column)) is not column:
            cells.loc[untidy, key] = tidied
    return cells, widths


def _widths(lines: Iterable[str], dialect: csv.ParseOptions) -> list[int]:
    return [line.rstrip(dialect.delimiter).count(dialect.delimiter) + 1 for line in lines]
