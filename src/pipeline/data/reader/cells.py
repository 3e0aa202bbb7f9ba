"""The cells of a file as text, missing values, labels and numbers.

A column of cells is a Series that bears the column's name. It may hold text, or have a type.
"""

import contextlib
import datetime
import decimal
import re
from collections.abc import Collection
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import is_any_real_numeric_dtype as holds_numbers

from pipeline.errors import InputError

# Letter case matters, as Na is sodium. None is left out: it is a common label beside Mild.
MISSING = frozenset(
    {"", "?", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", "#N/A", "#NA"}
)
# Among numbers and dates, more can only mean that a value is missing.
MISSING_NUMBER = frozenset(marker.lower() for marker in MISSING) | {
    *("none", "n.a.", "-nan", "nat", ".", "missing"),
    *("#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
}
FEW_LABELS = 12  # Up to this many prices, times or codes are labels. More are measurements.

_INVISIBLE = "[\x00\ufeff\u200b]"
_SPACES = "[ \t\r\n\xa0\u2009\u202f\u3000]+"
_ROUND_THOUSAND = "-?[1-9][0-9]{0,2}[.,]000"
_THOUSANDS = {".": ", '’", ",": ". '’"}  # by decimal mark
_NUMBER = {
    mark: f"[-+−]?(?:(?:[0-9]+(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+−]?[0-9]+)?"
    f"|[1-9][0-9]{{0,2}}(?:[{thousands}][0-9]{{3}})+(?:[{mark}][0-9]*)?)"
    for mark, thousands in _THOUSANDS.items()
}
ANY_NUMBER = "|".join(_NUMBER.values())
_LARGEST = 1e150  # beyond it, a variance overflows

Readings = dict[str, pd.Series]  # a column's values, by each decimal mark that fits all its cells


def tidy(cells: pd.Series) -> pd.Series:
    """Remove stray spaces and invisible characters, and put accents in one Unicode form."""
    untidy = cells.str.contains("[^ -~]|^ | $|  ")
    if not untidy.any():
        return cells
    mended = cells[untidy].str.replace(_INVISIBLE, "", regex=True)
    mended = mended.str.replace(_SPACES, " ", regex=True).str.strip().str.normalize("NFC")
    return cells.mask(untidy, mended)


def as_text(value: Any) -> str:
    """Write a typed value as a clean text file would hold it, with no loss of precision."""
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):  # Some writers of Parquet store text so.
        return value.decode(errors="backslashreplace")
    if pd.isna(value) is True:
        return ""
    if isinstance(value, float | np.floating):
        return repr(float(value)).removesuffix(".0")
    if isinstance(value, decimal.Decimal):
        return format(value, "f")
    if isinstance(value, datetime.date):
        return value.isoformat()
    return str(value)


def spelt(cells: pd.Series) -> pd.Series:
    """Convert a column of any type to text."""
    if cells.dtype == "str":
        return cells
    return tidy(pd.Series(map(as_text, cells), cells.index, "str", cells.name))


def sample(cells: pd.Series) -> pd.Series:
    """Return all of a short column, or some hundreds of cells from all along a long one."""
    return cells.iloc[:: len(cells) // 500 | 1]


def is_among(cells: pd.Series, labels: Collection[str]) -> pd.Series:
    return cells.isin(labels if cells.dtype in ("str", object) else ())


def is_missing(
    cells: pd.Series, listed: Collection[str], usual: Collection[str] | None = None
) -> pd.Series:
    """Mark the missing cells. Labels have their `usual` markers, and numbers have more.

    The user's `listed` markers cover each spelling of a number: -999 covers -9.99e2 too.
    """
    markers = as_labels(tidy(pd.Series(list(listed), dtype="str"))) if listed else None
    if holds_numbers(cells) or (cells.dtype.kind in "mM" and markers is None):
        missing = cells.isna()
    else:
        cells = spelt(cells)
        missing = cells.str.lower().isin(MISSING_NUMBER) if usual is None else cells.isin(usual)
    if markers is not None:
        codes, distinct = pd.factorize(cells, use_na_sentinel=False)
        values = pd.Series(distinct)
        named = np.zeros(len(values), dtype=bool)
        if not holds_numbers(values):
            labels = as_labels(values)
            named, values = named | labels.isin(markers), values if usual is None else labels
            values = _rough_values(values.mask(values.str.fullmatch(_ROUND_THOUSAND) & bool(usual)))
        for marker in _rough_values(markers):
            named |= np.isclose(values.astype(np.float64), marker, rtol=1e-15, atol=0)
        missing |= np.asarray(named)[codes]
    return missing


def _rough_values(cells: pd.Series) -> pd.Series:
    """Parse cells with either decimal mark, to within a rounding error. Others become NaN."""
    return pd.to_numeric(cells.str.replace(",", ".").str.replace("−", "-"), errors="coerce")


def as_labels(cells: pd.Series) -> pd.Series:
    """Give each label one spelling: 1.0 is 1, and TRUE is True. A thousand, as 1,000, stays."""
    labels = cells.str.replace(r"^(-?[0-9]+)[.,]0+$", r"\1", regex=True)
    thousands = cells.str.fullmatch(_ROUND_THOUSAND)
    if thousands.any() and not cells.str.fullmatch("-?(0|[0-9]{4,})[.,][0-9]{3}").any():
        whole = cells.str.fullmatch("-?[0-9]+").any()
        labels = labels.mask(thousands & (cells.str.contains(",") | whole), cells)
    lower = labels.str.lower()
    return labels.mask(lower == "true", "True").mask(lower == "false", "False")


def first_cell(cells: pd.Series) -> str:
    """Quote the first of these cells with its line or row, for a message."""
    return f"{cells.index.name or 'row'} {cells.index[0]} has {shorten(as_text(cells.iloc[0]))}"


def shorten(text: str) -> str:
    return repr(text if len(text) <= 40 else text[:39] + "…")


def is_number(cell: str) -> bool:
    return re.fullmatch(ANY_NUMBER, cell) is not None


def parse_numbers(cells: pd.Series, mark: str) -> pd.Series:
    """Parse cells to correctly rounded float64, with NaN for no number under this mark."""
    if holds_numbers(cells):
        return cells.astype(np.float64)
    if cells.dtype != "str":  # A column of a sheet may hold both numbers and text.
        stored = cells.astype(object).where(_is_stored(cells)).astype(np.float64)
        return stored.fillna(parse_numbers(spelt(cells), mark))
    plain = cells if mark == "." else cells.str.replace(".", "_").str.replace(",", ".")
    with contextlib.suppress(pa.ArrowInvalid):
        if np.isfinite(values := _cast(plain)).all():
            return values
    plain = cells.where(cells.str.fullmatch(_NUMBER[mark]))
    plain = plain.str.replace(f"[{_THOUSANDS[mark]}]", "", regex=True)
    return _cast(plain.str.replace(mark, ".").str.replace("−", "-"))


def _cast(cells: pd.Series) -> pd.Series:
    return pd.Series(np.array(pa.array(cells).cast(pa.float64())), cells.index, copy=False)


def _is_stored(cells: pd.Series) -> list[bool]:
    return [isinstance(cell, float | Decimal) for cell in cells]


def has_marks(cells: pd.Series, marks: str) -> bool:
    """Return whether a cell that is stored as text has one of these characters."""
    if cells.dtype == object:
        cells = spelt(cells[~np.array(_is_stored(cells), bool)])
    return cells.dtype == "str" and any(cells.str.contains(m, regex=False).any() for m in marks)


def read_both_ways(cells: pd.Series) -> Readings:
    """Parse filled cells with each decimal mark, and keep the readings that fit them all."""
    if cells.dtype.kind in "mMb":
        return {}
    first = cells.iloc[:20].tolist() if cells.dtype == "str" else []
    likely = (mark for mark in _NUMBER if all(re.fullmatch(_NUMBER[mark], cell) for cell in first))
    readings = {mark: parse_numbers(cells, mark) for mark in likely}
    return {mark: values for mark, values in readings.items() if values.notna().all()}


def refuse_mixed_marks(cells: pd.Series) -> None:
    points, commas = (cells[parse_numbers(cells, other).isna()] for other in ",.")
    raise InputError(
        f"column {cells.name!r} mixes decimal marks: {first_cell(points)} and "
        f"{first_cell(commas)}. Mend the file, or list the column under `categorical` or `drop`"
    )


def settle_mark(
    cells: pd.Series, readings: Readings, proved: set[str], delimiter: str | None, notes: list[str]
) -> str:
    """Choose a column's decimal mark. For 1.234, use the one that other columns have `proved`."""
    unclear, written = unclear_cells(cells, readings)
    if not len(unclear):
        return next(iter(readings))
    if len(proved) == 1:
        (mark,) = proved
        if mark != written:
            notes.append(
                f"In column {cells.name!r}, {first_cell(unclear)}: read with a thousands "
                f"separator, since other columns have {mark!r} as their decimal mark."
            )
        return mark
    # Points are decimal unless something hints otherwise: semicolons, or 950 beside 1.050.
    n_texts = len(cells) - (0 if cells.dtype == "str" else sum(_is_stored(cells)))
    hinted = delimiter == ";" or (delimiter != "," and len(unclear) < n_texts)
    if written == "." and not proved and not hinted:
        return "."
    raise unclear_mark(unclear, written)


def unclear_cells(cells: pd.Series, readings: Readings) -> tuple[pd.Series, str]:
    """Return the cells whose value depends on the decimal mark, and the mark that they hold."""
    unclear = cells[readings["."] != readings[","]] if len(readings) == 2 else cells.iloc[:0]
    return unclear, "," if has_marks(unclear, ",") else "."


def unclear_mark(cells: pd.Series, written: str) -> InputError:
    return InputError(
        f"in column {cells.name!r}, {first_cell(cells)}, where {written!r} could mark decimals "
        "or thousands",
        "Set `decimal` to '.' or ','",
    )


def checked(values: pd.Series, cells: pd.Series, mark: str) -> pd.Series:
    """Return the `values` of these filled cells, or refuse one that is no number or too large."""
    if values.isna().any():
        raise InputError(
            f"in column {cells.name!r}, {first_cell(cells[values.isna()])}, which is no number "
            f"with {mark!r} as the `decimal` mark"
        )
    if (huge := values.abs() > _LARGEST).any():
        raise InputError(
            f"in column {cells.name!r}, {first_cell(cells[huge])}, which is too large",
            "Mend it, or list it under `missing`",
        )
    return values
