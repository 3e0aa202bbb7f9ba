"""CSV, TSV and whitespace-separated files. Libraries detect the encoding and the dialect."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice

import charset_normalizer
import clevercsv

from pipeline.data.grid import TOP_ROWS, Grid, build_grid
from pipeline.data.options import FileOptions
from pipeline.errors import InputError

# Unicode and the Windows code pages that can be told apart. A table has too few words to tell
# cp1250 and the like from cp1252, so those need the `encoding` option.
_ENCODINGS = [
    *("ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32"),
    *("cp1252", "cp1251", "cp932", "cp949", "gb18030"),
]
_DELIMITERS = [",", ";", "\t", "|", " "]
_SAMPLE_CHARACTERS = 50_000
_SPACED_FIELD = re.compile(r'"([^"]*)"|([^ \t]+)')

Line = tuple[int, list[str]]


def read_text(options: FileOptions) -> Grid:
    text, encoding = _decode(options.path.read_bytes(), options.encoding)
    lines = io.StringIO(text.replace("\0", ""), newline=None).readlines()
    skipped = options.skip_rows or 0
    del text, lines[:skipped]
    dialect = _dialect(lines, options.delimiter)
    if dialect.delimiter == " ":
        delimiter, rows = "whitespace", _spaced_rows(lines, skipped)
    else:
        delimiter, rows = dialect.delimiter, _delimited_rows(lines, skipped, dialect)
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
            sample += line[:_SAMPLE_CHARACTERS]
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
    reader = csv.reader(
        lines,
        delimiter=dialect.delimiter,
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
            f"line {start} has a quote that is unclosed or out of place ({error}). Mend it, or set "
            "`delimiter`, or `skip_rows` if the line is above the table"
        ) from None


def _spaced_rows(lines: Iterable[str], skipped: int) -> Iterator[Line]:
    for number, line in enumerate(lines, start=skipped + 1):
        # numpy.savetxt writes its header as a comment.
        fields = _SPACED_FIELD.findall(line.strip().removeprefix("# "))
        yield number, [quoted or bare for quoted, bare in fields]
