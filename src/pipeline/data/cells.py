"""What one cell of a user's file can look like. Every format is read as text cells first."""

import datetime
import decimal
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

# Letter case matters, as Na is sodium. None is left out: it is a common label beside Mild.
MISSING = frozenset(
    {"", "?", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", "#N/A", "#NA"}
)
# Among numbers and dates, more can only mean that a value is missing.
MISSING_NUMBER = frozenset(marker.lower() for marker in MISSING) | {
    *("none", "n.a.", "-nan", "nat", ".", "missing"),
    *("#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
}


def _number_pattern(point: str, thousands: str) -> str:
    whole = f"[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands}][0-9]{{3}})+"
    return f"[-+−]?(?:(?:{whole})(?:[{point}][0-9]*)?|[{point}][0-9]+)(?:[eE][-+−]?[0-9]+)?"


THOUSANDS = {".": ", '’", ",": ". '’"}  # by decimal mark
NUMBER = {point: _number_pattern(point, thousands) for point, thousands in THOUSANDS.items()}
ANY_NUMBER = "|".join(f"(?:{pattern})" for pattern in NUMBER.values())

_ANY_NUMBER = re.compile(ANY_NUMBER)
_INVISIBLE = "[\x00\ufeff\u200b]"
_SPACES = "[ \t\r\n\xa0\u2009\u202f\u3000]+"


def is_number(cell: str) -> bool:
    return _ANY_NUMBER.fullmatch(cell) is not None


def tidy(cells: pd.Series) -> pd.Series:
    """Text without stray spaces or invisible characters, and with accents in one Unicode form."""
    untidy = cells.str.contains("[^ -~]|^ | $|  ")
    if not untidy.any():
        return cells
    mended = cells[untidy].str.replace(_INVISIBLE, "", regex=True)
    mended = mended.str.replace(_SPACES, " ", regex=True).str.strip().str.normalize("NFC")
    return cells.mask(untidy, mended)


def name_key(name: str) -> str:
    """What two spellings of one column's name share."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def as_text(value: Any) -> str:
    """A typed value as a clean text file would hold it, with no loss of precision."""
    if isinstance(value, str):
        return value
    if pd.isna(value) is True:
        return ""
    if isinstance(value, float | np.floating):
        return repr(float(value)).removesuffix(".0")
    if isinstance(value, decimal.Decimal):
        return format(value, "f")
    if isinstance(value, datetime.date):
        return value.isoformat()
    return str(value)


def is_missing(cells: pd.Series, extra: Sequence[str], *, among_numbers: bool) -> pd.Series:
    """Which cells mark a missing value. `extra` are the user's markers: -999 covers -9.99e2 too."""
    missing = cells.str.lower().isin(MISSING_NUMBER) if among_numbers else cells.isin(MISSING)
    if extra:
        markers = as_labels(tidy(pd.Series(list(extra), dtype="str")))
        missing |= as_labels(cells).isin(markers)
        values = _rough_values(cells)
        for marker in _rough_values(markers):
            missing |= np.isclose(values, marker, rtol=1e-15, atol=0)
    return missing


def _rough_values(cells: pd.Series) -> np.ndarray:
    """Each cell's number to within a rounding error, with either decimal mark, or NaN."""
    plain = cells.str.replace(",", ".").str.replace("−", "-")
    return pd.to_numeric(plain, errors="coerce").to_numpy(dtype=np.float64, na_value=np.nan)


def as_labels(cells: pd.Series) -> pd.Series:
    """One spelling for each label: 1.0 is 1, and TRUE is True."""
    cells = cells.str.replace(r"^(-?[0-9]+)[.,]0+$", r"\1", regex=True)
    lower = cells.str.lower()
    return cells.mask(lower == "true", "True").mask(lower == "false", "False")


def first_cell(cells: pd.Series) -> str:
    """For messages: the first of these cells, and where it is. The index's name is the noun."""
    return f"{cells.index.name or 'row'} {cells.index[0]} has {shorten(cells.iloc[0])}"


def shorten(text: str) -> str:
    return repr(text if len(text) <= 40 else text[:39] + "…")
