"""The formats of a user's file. To add one, write its reader and list it here."""

from collections.abc import Callable
from dataclasses import dataclass

from pipeline.data.formats.text import read_text
from pipeline.data.formats.typed import LIBSVM_START, read_arff, read_libsvm, read_parquet
from pipeline.data.formats.workbook import read_workbook
from pipeline.data.grid import Named
from pipeline.data.options import FileOptions


@dataclass(frozen=True)
class Format:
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
