"""CSV, TSV and whitespace-separated files. Libraries detect the encoding and the dialect."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice

import charset_normalizer
import clevercsv

from pipeline.data.cells import name_key
from pipeline.data.grid import TOP_ROWS, Grid, build_grid
from pipeline.data.options import FileOptions
from pipeline.errors import InputError

# A table has too few words to tell code pages apart: "°C" in cp1252 is a Korean syllable in cp949.
# The other code pages therefore need the `encoding` option.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_DELIMITERS = [",", ";", "\t", "|", " "]
_SAMPLE_CHARACTERS = 20_000
_SAMPLE_LINE = 2_000  # detection takes time in the square of a cell's length
_PADDED = re.compile(" *([,;|]) *")  # or the padding would be taken for the delimiter
_SPACED_FIELD = re.compile(r'"([^"]*)"|([^ \t]+)')

Line = tuple[int, list[str]]


def read_text(options: FileOptions) -> Grid:
    text, encoding = _decode(options.path.read_bytes(), options.encoding)
    lines = io.StringIO(text.replace("\0", ""), newline=None).readlines()
    skipped = options.skip_rows or 0
    del text, lines[:skipped]
    alone = lines and name_key(lines[0].strip().strip('"')) == name_key(str(options.target))
    dialect = _dialect(lines, "\t" if alone else options.delimiter)  # One column has no delimiter.
    delimiter = str(dialect.delimiter)
    if delimiter == " ":
        delimiter, rows = "whitespace", _spaced_rows(lines, skipped)
    else:
        rows = _delimited_rows(lines, skipped, dialect)
    grid = replace(build_grid(rows, options, noun="line"), delimiter=delimiter)
    if options.encoding is None and not encoding.startswith(("ascii", "utf")):
        return grid.noting(f"Read as {encoding} text. If letters look wrong, set `encoding`.")
    return grid


def _decode(content: bytes, encoding: str | None) -> tuple[str, str]:
    if encoding is not None:
        try:
            return content.decode(encoding).removeprefix("\ufeff"), encoding
        except UnicodeError as error:
            raise InputError(f"it is not {encoding} text, as `encoding` says: {error}") from None
    match = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS).best()
    if match is None:
        raise InputError(
            "its text encoding was not recognised. Set `encoding`, or, if it is a workbook or "
            "Parquet, give it the matching extension"
        )
    return str(match), match.encoding


def _dialect(lines: list[str], delimiter: str | None) -> clevercsv.dialect.SimpleDialect:
    filled = (line for line in lines if line.strip() and not line.startswith("# "))
    sample = ""
    for line in islice(filled, TOP_ROWS):
        if len(sample) < _SAMPLE_CHARACTERS:
            sample += _PADDED.sub(r"\1", line.rstrip("\n")[:_SAMPLE_LINE]) + "\n"
    if not sample:
        raise InputError("there is no data in it")
    given = " " if delimiter == "whitespace" else delimiter
    try:
        found = clevercsv.Detector().detect(sample, delimiters=[given] if given else _DELIMITERS)
    except clevercsv.Error:
        found = None
    if given:
        found = found or clevercsv.dialect.SimpleDialect(given, '"', "")
        found.delimiter = given
    if found is None or not found.delimiter:
        raise InputError("no delimiter was found between its columns. Set `delimiter`")
    return found


def _delimited_rows(
    lines: Iterable[str], skipped: int, dialect: clevercsv.dialect.SimpleDialect
) -> Iterator[Line]:
    delimiter = str(dialect.delimiter)
    space_after_quote = re.compile(f'" +(?={re.escape(delimiter)}|$)')
    reader = csv.reader(
        (space_after_quote.sub('"', line) for line in lines),
        delimiter=delimiter,
        # Quotes may first appear below the sample.
        quotechar="'" if dialect.quotechar == "'" else '"',
        escapechar="\\" if dialect.escapechar == "\\" else None,
        skipinitialspace=True,
        strict=True,  # or an unclosed quote would swallow the rest of the file in silence
    )
    start = skipped + 1
    try:
        for fields in reader:
            yield start, fields
            start = skipped + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"line {start} has an unclosed or misplaced quote, or a huge cell ({error}). Mend it, "
            "or set `delimiter`, or `skip_rows` if the line is above the table"
        ) from None


def _spaced_rows(lines: Iterable[str], skipped: int) -> Iterator[Line]:
    for number, line in enumerate(lines, start=skipped + 1):
        # numpy.savetxt writes its header as a comment.
        fields = _SPACED_FIELD.findall(line.strip().removeprefix("# "))
        yield number, [quoted or bare for quoted, bare in fields]
