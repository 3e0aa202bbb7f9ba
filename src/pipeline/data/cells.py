"""What the cells of a user's file can look like. A column of cells may be text, or have a type."""

import datetime
import decimal
import re
import unicodedata
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_any_real_numeric_dtype as holds_numbers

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


def tidy(cells: pd.Series) -> pd.Series:
    """Text without stray spaces or invisible characters, and with accents in one Unicode form."""
    untidy = cells.str.contains("[^ -~]|^ | $|  ")
    if not untidy.any():
        return cells
    mended = cells[untidy].str.replace(_INVISIBLE, "", regex=True)
    mended = mended.str.replace(_SPACES, " ", regex=True).str.strip().str.normalize("NFC")
    return cells.mask(untidy, mended)


def name_key(name: str) -> str:
    """What two spellings of one column's name share. NumPy writes a header behind a #."""
    words = " ".join(unicodedata.normalize("NFKC", name).casefold().split())
    return re.sub("^#+ ?(?=[^#])", "", words)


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


def spelt(cells: pd.Series) -> pd.Series:
    """Any column as text."""
    if cells.dtype == "str":
        return cells
    return tidy(pd.Series(map(as_text, cells), cells.index, "str", cells.name))


def sample(cells: pd.Series) -> pd.Series:
    """All of a short column, or some hundreds of cells from all along a long one."""
    return cells.iloc[:: len(cells) // 500 | 1]


def is_among(cells: pd.Series, labels: Collection[str]) -> pd.Series:
    return cells.isin(labels if cells.dtype in ("str", object) else ())


def is_missing(
    cells: pd.Series, listed: Collection[str], usual: Collection[str] | None = None
) -> pd.Series:
    """Which cells mark a missing value. Labels have their `usual` markers, and numbers have more.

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
    """Each cell's number to within a rounding error, with either decimal mark, or NaN."""
    return pd.to_numeric(cells.str.replace(",", ".").str.replace("−", "-"), errors="coerce")


def as_labels(cells: pd.Series) -> pd.Series:
    """One spelling for each label: 1.0 is 1, and TRUE is True. A thousand, as 1,000, stays."""
    labels = cells.str.replace(r"^(-?[0-9]+)[.,]0+$", r"\1", regex=True)
    thousands = cells.str.fullmatch(_ROUND_THOUSAND)
    if thousands.any() and not cells.str.fullmatch("-?(0|[0-9]{4,})[.,][0-9]{3}").any():
        whole = cells.str.fullmatch("-?[0-9]+").any()
        labels = labels.mask(thousands & (cells.str.contains(",") | whole), cells)
    lower = labels.str.lower()
    return labels.mask(lower == "true", "True").mask(lower == "false", "False")


def first_cell(cells: pd.Series) -> str:
    """For messages: the first of these cells, and where it is. The index's name is the noun."""
    return f"{cells.index.name or 'row'} {cells.index[0]} has {shorten(as_text(cells.iloc[0]))}"


def shorten(text: str) -> str:
    return repr(text if len(text) <= 40 else text[:39] + "…")
