"""Dates, times of day and durations, in days. A date counts from 1970, in UTC if it has a zone."""

import datetime
import re
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from pipeline.data.reader.cells import (
    ANY_NUMBER,
    FEW_LABELS,
    first_cell,
    sample,
    spelt,
)
from pipeline.data.table import Kind
from pipeline.errors import InputError

_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_TIME = "(?:[ T][0-9]{1,2}:.*)?"
_ISO = f"[0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}}{_TIME}|[12][0-9]{{3}}-[01][0-9]"
_LIKE_A_DATE = (
    f"{_ISO}|(?:[0-9]{{1,4}}[-/.][0-9]{{1,2}}[-/.][0-9]{{1,4}}"
    f"|[0-9]{{1,2}}[- ]{_MONTH}[- ][0-9]{{2,4}}|{_MONTH} [0-9]{{1,2}},? [0-9]{{4}}){_TIME}"
)
_LIKE_A_TIME = r"[0-9]{1,2}(:[0-5][0-9]){1,2}(\.[0-9]+)?( ?[AaPp][Mm])?"
_DOTTED_TIME = r"([01]?[0-9]|2[0-3])(\.[0-5][0-9]){2}"
_SPAN = r"[0-9]+:[0-5][0-9]:[0-5][0-9](\.[0-9]+)?"
_DURATION = rf"-?([0-9]+ days?(,? \+?{_SPAN})?|{_SPAN})|P([0-9]+D)?T([0-9]+H)?([0-9]+M)?([0-9.]+S)?"
_DAYS = [
    *(
        separator.join(order.split())
        for separator in "/-."
        for order in ("%d %m %Y", "%m %d %Y", "%Y %m %d", "%d %m %y", "%m %d %y", "%y %m %d")
        if not (separator == "." and order.startswith("%m"))  # nobody writes 01.31.2024
    ),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y"),
]
_CLOCKS = ["%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p", "%I:%M%p", "%H.%M.%S"]
_DATES = [*_DAYS, *(f"{day} {clock}" for day in _DAYS for clock in _CLOCKS)]
_NOUNS = {"date": "dates", "time": "times of day", "duration": "durations"}


def temporal_kind(cells: pd.Series) -> Kind | None:
    """Return whether these filled cells are mostly dates, times or durations, or None."""
    if cells.dtype.kind in "mM":
        return "date" if cells.dtype.kind == "M" else "duration"
    if isinstance(cells.iloc[0], datetime.time):
        return "time"
    text = spelt(sample(cells))

    def mostly(pattern: str) -> bool:
        return bool(text.str.fullmatch(pattern).mean() >= 0.5)

    if mostly(_LIKE_A_DATE) and not text.str.fullmatch(ANY_NUMBER).all():
        clock = text.str.fullmatch(_DOTTED_TIME).all()
        return "time" if clock and _parse(text, "%d.%m.%y").notna().mean() < 0.5 else "date"
    if not mostly(f"{_LIKE_A_TIME}|{_DURATION}") or cells.nunique() <= FEW_LABELS:
        return None
    spans = _durations(spelt(cells))
    return "duration" if ((spans < 0) | (spans >= 1)).any() or not mostly(_LIKE_A_TIME) else "time"


def fitting_share(cells: pd.Series, date_format: str) -> float:
    """Return the share of a sample of these cells that has this format."""
    return float(_parse(spelt(sample(cells)), date_format).notna().mean())


def is_iso(cells: pd.Series) -> bool:
    return bool(spelt(sample(cells)).str.fullmatch(_ISO).any())


def parse_days(
    cells: pd.Series, kind: Kind, given: str | None = None, usual: Sequence[str] = ()
) -> tuple[pd.Series, tuple[str, ...]]:
    """Convert filled cells to days, and list the formats that fit them all, which must agree.

    The formats tried are the `given` one, or the `usual` ones if any fits, or all common ones.
    """
    if kind == "date" and cells.dtype.kind == "M":
        return _days_since_1970(cells), ()
    if kind != "date" and cells.dtype.kind == "m":
        return cells / pd.Timedelta(days=1), ()
    cells = spelt(cells)
    for forms in [[given]] if given else [usual, None]:
        readings = _readings(cells, kind, forms)
        if whole := {form: days for form, days in readings.items() if days.notna().all()}:
            break
    else:
        best = max(readings.values(), key=pd.Series.count, default=pd.Series(np.nan, cells.index))
        raise InputError(
            f"column {cells.name!r} holds {_NOUNS[kind]}, but {first_cell(cells[best.isna()])}",
            "Mend it or list it under `missing`, set `date_format` (to {COLUMN: FORMAT} for one "
            "column), or list the column under `categorical` or `drop`",
        )
    (form, days), *rivals = whole.items()
    for rival, other in rivals:
        if (differ := (days - other).abs() > 1e-12).any():
            raise InputError(
                f"in column {cells.name!r}, {first_cell(cells[differ])}, a date that can be read "
                "in two ways",
                f"Set `date_format` to {form!r} or {rival!r}",
            )
    return days, tuple(form for form in whole if form)


def _readings(cells: pd.Series, kind: Kind, forms: Sequence[str] | None) -> dict[str, pd.Series]:
    """Parse the cells in these formats, or in each that may fit. A standard form's key is ""."""
    if kind == "duration":
        return {"": _durations(cells)}
    if kind == "time":
        spans = {"": _durations(cells)} if forms is None else {}  # Some may have a fraction.
        clocks = _fitting(cells, _CLOCKS) if forms is None else forms
        return spans | {form: _parse(cells, form, clock=True) for form in clocks}
    iso = cells.str.fullmatch(_ISO)
    if forms is not None:
        # A workbook's own dates arrive in ISO form, whatever the format of those typed as text.
        return {form: _parse(cells, form).fillna(_parse(cells[iso], "ISO8601")) for form in forms}
    if iso.mean() >= 0.5:
        return {"": _parse(cells.where(iso), "ISO8601")}
    return {form: _parse(cells, form) for form in _fitting(cells, _DATES)}


def _fitting(cells: pd.Series, formats: Iterable[str]) -> list[str]:
    def fits(cell: str, form: str) -> bool:
        try:
            return bool(datetime.datetime.strptime(cell, form))
        except ValueError:
            return False

    examples = cells.iloc[[0, len(cells) // 2, -1]].tolist()
    return [form for form in formats if any(fits(example, form) for example in examples)]


def _durations(cells: pd.Series) -> pd.Series:
    # Python writes an hour before zero as "-1 day, 23:00:00", and pandas with a plus sign.
    written = cells.where(cells.str.fullmatch(_DURATION)).str.replace(", ", " +")
    written = written.mask(~cells.str.startswith("-"), written.str.replace("+", ""))
    return pd.to_timedelta(written, errors="coerce") / pd.Timedelta(days=1)


def _days_since_1970(moments: pd.Series) -> pd.Series:
    microseconds = pd.to_datetime(moments, utc=True).dt.tz_localize(None).astype("datetime64[us]")
    return (microseconds - pd.Timestamp(0).as_unit("us")) / pd.Timedelta(days=1)


def _parse(cells: pd.Series, form: str, *, clock: bool = False) -> pd.Series:
    try:
        moments = pd.to_datetime(cells, format=form, errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise InputError(f"`date_format` {form!r} cannot be used: {error}") from None
    if clock:
        return (moments - moments.dt.normalize()) / pd.Timedelta(days=1)
    return _days_since_1970(moments)
