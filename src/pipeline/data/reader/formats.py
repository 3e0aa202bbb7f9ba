"""The file formats, and the opening of a file. To add a format, write its reader and list it."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import IO, Any

from pipeline.data.reader.grid import TOP_ROWS, Named, check_bytes, check_rows
from pipeline.data.reader.options import FileOptions
from pipeline.data.reader.text import read_text
from pipeline.data.reader.typed import LIBSVM_START, read_arff, read_libsvm, read_parquet
from pipeline.data.reader.workbook import read_workbook
from pipeline.errors import InputError, at, unknown

_PACKED: dict[str, Callable[[Path], Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_UNREAD = {".zip", ".tar", ".tgz", ".json", ".jsonl", ".pkl", ".npy", ".npz", ".mat", ".rds"}
_NO_TABLE = re.compile(r"(?i)(^|/)(\.|__macosx|readme|licen[cs]e|index$)|(/|\.(names|md|pdf))$")
_DAMAGE = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, gzip.BadGzipFile)
_ROW = re.compile(r"[^#%@\w]*\w")  # no empty row, comment or declaration
_PIECE = 1 << 20


@dataclass(frozen=True)
class Format:
    """A file format: its reader, and how it is recognised."""

    noun: str
    read: Callable[[bytes, FileOptions], Named]
    suffixes: str
    options: str = ""  # those of `FORMAT_OPTIONS` that apply to it
    lines: bool = True  # whether a row is a line, so that rows can be counted before it is loaded
    start: bytes = b"(?!)"  # a pattern that tells it from text, under any other suffix


FORMAT_OPTIONS = ("sheet", "delimiter", "encoding", "skip_rows", "skip_footer", "comments")
FORMATS = {
    "text": Format(
        "a text file", read_text, "", "delimiter encoding skip_rows skip_footer comments"
    ),
    "workbook": Format(
        "a workbook",
        read_workbook,
        ".xls .xlsx .xlsm .xlsb .ods",
        "sheet skip_rows skip_footer",
        lines=False,
    ),
    "parquet": Format("Parquet", read_parquet, ".parquet .pq", lines=False),
    "arff": Format("ARFF", read_arff, ".arff", "encoding", start=rb"(?i)(\s|%.*\n)*@relation\s"),
    "libsvm": Format("LIBSVM", read_libsvm, ".svm .libsvm .svmlight", start=LIBSVM_START),
}


def open_file(options: FileOptions) -> Named:
    """Unpack a file, check its size, and read its names and rows by its format."""
    with at(options.path):
        try:
            with _unpacked(options.path) as (name, stream):
                form = _format(name, stream.read(_PIECE // 16), options)
                stream.seek(0)
                _check_size(stream, form, options)
                stream.seek(0)
                content = stream.read()
        except _DAMAGE as error:
            raise InputError(f"it cannot be unpacked, and may be cut short: {error}") from None
        except OSError as error:
            raise InputError(f"{error.strerror or error}") from None
        return form.read(content, options)


@contextmanager
def _unpacked(path: Path) -> Iterator[tuple[PurePath, IO[bytes]]]:
    """Open a file that may be compressed, and yield the name and bytes of the file within."""
    suffix = path.suffix.lower()
    if suffix != ".zip":
        with _PACKED[suffix](path) if suffix in _PACKED else path.open("rb") as stream:
            yield PurePath(path.stem if suffix in _PACKED else path.name), stream
        return
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not _NO_TABLE.search(name)]
        if len(names) != 1:
            listed = ", ".join(names[:6]) or "none"
            raise InputError(f"a zip must hold one table, but it has {listed}. Unpack it")
        try:
            stream = archive.open(names[0])
        except RuntimeError:
            raise InputError("it has a password or an unusual packing. Unpack it") from None
        with stream:
            yield PurePath(names[0]), stream


def _format(name: PurePath, start: bytes, options: FileOptions) -> Format:
    suffix = name.suffix.lower()
    if options.format is not None and options.format not in FORMATS:
        raise unknown("format", options.format, FORMATS)
    if options.format is None and suffix in _UNREAD:
        raise InputError(f"{suffix} files are not read. Save it as CSV, Excel or Parquet")
    likely = [key for key, form in FORMATS.items() if suffix in form.suffixes.split()]
    likely += [key for key, form in FORMATS.items() if re.match(form.start, start)]
    form = FORMATS[options.format or [*likely, "text"][0]]
    for option in FORMAT_OPTIONS:
        idle = (None, 0) if option.startswith("skip") else (None,)
        if getattr(options, option) not in idle and option not in form.options.split():
            raise InputError(f"`{option}` does not apply to {form.noun}")
    return form


def _check_size(stream: IO[bytes], form: Format, options: FileOptions) -> None:
    """Count bytes and rows a piece at a time, so that a file past a limit is never in memory."""
    spare = TOP_ROWS + (options.skip_rows or 0) + (options.skip_footer or 0)
    size = n_lines = 0
    while piece := stream.read(_PIECE):
        size, n_lines = size + len(piece), n_lines + (piece.count(b"\n") or piece.count(b"\r"))
        check_bytes(size, options)
    if form.lines and n_lines > options.max_rows + spare:
        stream.seek(0)
        text, n_rows, quotes = io.TextIOWrapper(stream, "latin-1"), 0, 0
        for line in text:
            n_rows += quotes % 2 == 0 and _ROW.match(line) is not None
            quotes += line.count('"')
            check_rows(n_rows, options, spare=spare)
        text.detach()
