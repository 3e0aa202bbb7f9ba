"""Text to days since 1970. Times with a zone are moved to UTC; others are taken as they stand."""

import re
from datetime import datetime

import numpy as np
import pandas as pd

from pipeline.data.cells import first_cell
from pipeline.errors import InputError

_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_TIME = "(?:[ T][0-9]{1,2}:.*)?"
_ISO = f"[0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}}{_TIME}|[12][0-9]{{3}}-[01][0-9]"
_LIKE_A_DATE = (
    f"{_ISO}|(?:[0-9]{{1,4}}[-/.][0-9]{{1,2}}[-/.][0-9]{{1,4}}"
    f"|[0-9]{{1,2}}[- ]{_MONTH}[- ][0-9]{{2,4}}|{_MONTH} [0-9]{{1,2}},? [0-9]{{4}}){_TIME}"
)
_DAYS = [
    *(
        separator.join(order.split())
        for separator in "/-."
        for order in ("%d %m %Y", "%m %d %Y", "%Y %m %d", "%d %m %y", "%m %d %y", "%y %m %d")
        if not (separator == "." and order.startswith("%m"))  # nobody writes 01.31.2024
    ),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y"),
]
_TIMES = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"]


def look_like_dates(cells: pd.Series, date_format: str | None) -> bool:
    """Whether most of these filled cells are written as dates."""
    if cells.str.fullmatch(_LIKE_A_DATE).mean() >= 0.5:
        return True
    return date_format is not None and _parse(cells, date_format).notna().mean() >= 0.9


def parse_dates(cells: pd.Series, date_format: str | None) -> pd.Series:
    """Days since 1970. With no format, exactly one common reading must fit the whole column."""
    iso = cells.str.fullmatch(_ISO)
    if date_format is not None:
        # A workbook's own dates arrive in ISO form, whatever the format of those typed as text.
        readings = {date_format: _parse(cells, date_format).fillna(_parse(cells[iso], "ISO8601"))}
    elif iso.mean() >= 0.5:
        readings = {"ISO8601": _parse(cells.where(iso), "ISO8601")}
    else:
        examples = cells.iloc[[0, len(cells) // 2, -1]].tolist()
        formats = [day + time for day in _DAYS for time in _TIMES]
        readings = {
            form: _parse(cells, form)
            for form in formats
            if any(_fits(example, form) for example in examples)
        }
    whole = {form: days for form, days in readings.items() if days.notna().all()}
    if not whole:
        best = max(readings.values(), key=pd.Series.count, default=pd.Series(np.nan, cells.index))
        raise InputError(
            f"column {cells.name!r} holds dates, but {first_cell(cells[best.isna()])}. Mend it or "
            "list it under `missing`, set `date_format`, or list the column under `categorical` "
            "or `drop`"
        )
    (form, days), *rivals = whole.items()
    for rival, other in rivals:
        if (days != other).any():
            raise InputError(
                f"in column {cells.name!r}, {first_cell(cells[days != other])}, a date that can be "
                f"read in two ways. Set `date_format` to {form!r} or {rival!r}"
            )
    return days


def days_since_1970(moments: pd.Series) -> pd.Series:
    microseconds = pd.to_datetime(moments, utc=True).dt.tz_localize(None).astype("datetime64[us]")
    return (microseconds - pd.Timestamp(0).as_unit("us")) / pd.Timedelta(days=1)


def _fits(cell: str, form: str) -> bool:
    try:
        datetime.strptime(cell, form)
    except ValueError:
        return False
    return True


def _parse(cells: pd.Series, form: str) -> pd.Series:
    try:
        return days_since_1970(pd.to_datetime(cells, format=form, errors="coerce", utc=True))
    except (ValueError, re.error) as error:
        raise InputError(f"`date_format` {form!r} cannot be used: {error}") from None
