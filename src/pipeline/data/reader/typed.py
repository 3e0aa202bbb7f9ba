"""Parquet, ARFF and LIBSVM, whose columns have names, types and nulls of their own."""

import io
import re
from collections.abc import Collection, Iterable
from dataclasses import replace

import arff
import pandas as pd
import pyarrow as pa

from pipeline.data.reader.cells import as_text, spelt, tidy
from pipeline.data.reader.grid import (
    Grid,
    Named,
    check_bytes,
    check_cells,
    check_columns,
    check_rows,
)
from pipeline.data.reader.options import FileOptions
from pipeline.data.reader.text import decode
from pipeline.errors import InputError

_PAIR = rb"[ \t]+(qid|0|[1-9][0-9]*):[-+.0-9eE]+"
LIBSVM_START = rb"(#.*\n)*([-+.0-9eE]+(%b)*\s*\n){0,9}[-+.0-9eE]+(%b){2,}" % (_PAIR, _PAIR)
_WORD = r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*"|[^\s,{}'"]+"""
_ATTRIBUTE = re.compile(rf"(?im)^[ \t]*@attribute[ \t]+({_WORD})[ \t]*(.*)")
# liac-arff knows no dates, and would cut off the fraction that Weka allows an integer.
_ARFF_TYPES = {"date": "string", "integer": "numeric", "real": "numeric"}
_JAVA_FIELD = re.compile(r"'([^']*)'|([A-Za-z])\2*|%")
_JAVA_FIELDS = {
    **{"y": "%Y", "yy": "%y", "yyyy": "%Y", "M": "%m", "MM": "%m", "MMM": "%b", "MMMM": "%B"},
    **{"d": "%d", "dd": "%d", "EEE": "%a", "EEEE": "%A", "H": "%H", "HH": "%H", "h": "%I"},
    **{"hh": "%I", "a": "%p", "m": "%M", "mm": "%M", "s": "%S", "ss": "%S", "SSS": "%f"},
    **{"Z": "%z", "X": "%z", "XXX": "%z", "z": "%Z", "%": "%%"},
}
_BATCH_ROWS = 8192


def read_parquet(content: bytes, options: FileOptions) -> Named:
    """Read a Parquet file, without any unnamed index that pandas stored in it."""
    from pyarrow import parquet

    try:
        file = parquet.ParquetFile(pa.BufferReader(content))
        names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        check_rows(file.metadata.num_rows, options)
        check_columns(len(names), options)
        check_cells(file.metadata.num_rows, len(names), options)
        batches, size = [], 0
        for batch in file.iter_batches(_BATCH_ROWS, columns=names):
            check_bytes(size := size + batch.nbytes, options)
            batches.append(batch)
        if not batches:
            raise InputError("there is no data in it")
        data = pa.Table.from_batches(batches)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"it cannot be read as Parquet: {error}") from None
    # Categories of numbers are marked in pandas' own notes alone.
    notes = (file.schema_arrow.pandas_metadata or {}).get("columns", [])
    marked = {note.get("field_name") for note in notes if note["pandas_type"] == "categorical"}
    marked |= {field.name for field in data.schema if pa.types.is_dictionary(field.type)}
    return _typed(data.column_names, map(_from_arrow, data.columns), marked)


def _from_arrow(column: pa.ChunkedArray) -> pd.Series:
    kind = column.type
    if pa.types.is_dictionary(kind):
        return _from_arrow(column.cast(kind.value_type))
    if pa.types.is_nested(kind) or "binary" in str(kind) or isinstance(kind, pa.BaseExtensionType):
        return pd.Series(map(as_text, column.to_pylist()), dtype="str")
    if pa.types.is_decimal(kind):
        return column.to_pandas()
    whole = pd.ArrowDtype if pa.types.is_integer(kind) else None  # or a null would make them floats
    return column.to_pandas(date_as_object=False, types_mapper=whole)


def read_arff(content: bytes, options: FileOptions) -> Named:
    text, notes = decode(content, options)
    text = re.sub(r"(?im)^[ \t]*@relation\s.*", "@relation table", text, count=1)
    lines = _ATTRIBUTE.sub(_plain_attribute, text).split("\n")
    filled = [at for at, line in enumerate(lines, 1) if line.lstrip()[:1] not in ("", "%")]
    declared = [kind for _, kind in _ATTRIBUTE.findall(text)]
    check_cells(len(filled) - len(declared) - 2, len(declared), options)
    try:
        file = arff.loads(lines)
    except arff.ArffException as error:
        cause = error.message.replace("%d", str(error.line))
        raise InputError(f"it cannot be read as ARFF: {cause}") from None
    except ValueError as error:
        raise InputError(f"it cannot be read as ARFF: {error}") from None
    kinds, rows = dict(file["attributes"]), pd.DataFrame(file["data"], dtype=object)
    columns = (
        cells.astype(float if kind == "NUMERIC" else "str")
        for kind, (_, cells) in zip(kinds.values(), rows.items(), strict=False)
    )
    nominal = {name for name, kind in kinds.items() if isinstance(kind, list)}
    names, grid = _typed(list(kinds), columns, nominal)
    index = pd.Index(filled[-len(grid) :], name="line")
    return names, replace(
        grid,
        cells=grid.cells.set_axis(index),
        widths=grid.widths.set_axis(index),
        patterns={key: form for key, kind in enumerate(declared) if (form := _date_format(kind))},
        implied=any(lines[at - 1].lstrip().startswith("{") for at in index),
        notes=notes,
    )


def _date_format(declared: str) -> str | None:
    """Translate the Java pattern of an attribute's dates, if it has one that names a day."""
    if not (match := re.match(rf"(?i)date\s+({_WORD})", declared)):
        return None
    pattern = match[1][1:-1].replace("\\", "") if match[1][0] in "'\"" else match[1]
    form = _JAVA_FIELD.sub(lambda field: field[1] or _JAVA_FIELDS.get(field[0], "%?"), pattern)
    if "%?" in form or not re.search("%[mbB]", form):
        return None
    return form if "%p" in form else form.replace("%I", "%H")


def string_attributes(content: bytes) -> list[str]:
    """List the columns that an ARFF file declares as strings."""
    header = re.split(rb"(?im)^[ \t]*@data\s", content, maxsplit=1)[0].decode(errors="replace")
    declared = _ATTRIBUTE.findall(header)
    return [name.strip("'\"") for name, kind in declared if kind.lower().startswith("string")]


def _plain_attribute(line: re.Match[str]) -> str:
    """Rewrite an @attribute line in plain form, since a malformed list would hang liac-arff."""
    name, kind = line.groups()
    if levels := re.match(rf"\{{\s*((?:{_WORD})(?:\s*,\s*(?:{_WORD}))*)\s*\}}", kind):
        return f"@attribute {name} {{{','.join(re.findall(_WORD, levels[1]))}}}"
    kind = re.split(r"\W", kind)[0].lower()
    return f"@attribute {name} {_ARFF_TYPES.get(kind, kind)}"


def read_libsvm(content: bytes, options: FileOptions) -> Named:
    """Read a LIBSVM file as the columns `label`, x1, x2 and so on, by the file's own indices."""
    from sklearn.datasets import load_svmlight_file

    try:
        x, y = load_svmlight_file(
            io.BytesIO(content.removeprefix(b"\xef\xbb\xbf")), zero_based=True
        )
    except (ValueError, OverflowError) as error:
        raise InputError(f"it cannot be read as LIBSVM: {error}") from None
    first = 0 if (x.indices == 0).any() else 1
    check_columns(x.shape[1] - first, options)
    check_cells(x.shape[0], x.shape[1] - first + 1, options)
    names = ["label", *(f"x{index}" for index in range(first, x.shape[1]))]
    names, grid = _typed(names, map(pd.Series, [y, *x[:, first:].T.toarray()]), ())
    return names, replace(grid, sparse=True, implied=True)


def _typed(names: list[str], columns: Iterable[pd.Series], categories: Collection[str]) -> Named:
    cells = pd.DataFrame(
        {
            key: tidy(column.fillna("")) if column.dtype == "str" else column
            for key, column in enumerate(columns)
        }
    )
    if cells.empty:
        raise InputError("there is no data in it")
    cells.index = pd.RangeIndex(1, len(cells) + 1, name="row")
    marked = frozenset(key for key, name in enumerate(names) if name in categories)
    grid = Grid(cells, pd.Series(len(names), cells.index), typed=True, categories=marked)
    return spelt(pd.Series(names, dtype=object)).tolist(), grid
