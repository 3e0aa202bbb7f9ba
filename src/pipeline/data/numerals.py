"""Text to numbers, with either decimal mark. Each series of cells is named after its column."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from pipeline.data.cells import NUMBER, THOUSANDS, first_cell
from pipeline.errors import InputError

_EITHER_WAY = "[-+−]?[1-9][0-9]{0,2}[.,][0-9]{3}"  # 1.234 is a little over one, or over a thousand
_LARGEST = 1e150  # beyond it, a variance overflows


def shown_mark(cells: pd.Series) -> str | None:
    """The decimal mark that some of these numbers prove, as 1,5 and 1,234.5 do."""
    fits = {mark: cells.str.fullmatch(pattern) for mark, pattern in NUMBER.items()}
    points, commas = cells[fits["."] & ~fits[","]], cells[fits[","] & ~fits["."]]
    if len(points) and len(commas):
        raise InputError(
            f"column {cells.name!r} mixes decimal marks: {first_cell(points)} and "
            f"{first_cell(commas)}. Mend the file, or list the column under `categorical` or `drop`"
        )
    return "." if len(points) else "," if len(commas) else None


def settle_mark(
    cells: pd.Series, others: Iterable[str | None], delimiter: str | None
) -> tuple[str, str | None]:
    """The mark for a column that proves none itself, given the `others`' marks, and a note."""
    unclear = cells[cells.str.fullmatch(_EITHER_WAY)]
    if not len(unclear):
        return ".", None
    written = "," if unclear.str.contains(",").any() else "."
    marks = set(others) - {None}
    if len(marks) == 1:
        mark = marks.pop() or "."
        note = (
            f"In column {cells.name!r}, {first_cell(unclear)}: read with a thousands separator, "
            f"since other columns have {mark!r} as their decimal mark."
        )
        return mark, None if mark == written else note
    # Points are decimal unless something hints otherwise: semicolons, or 950 beside 1.050.
    hinted = delimiter == ";" or (delimiter != "," and len(unclear) < len(cells))
    if written == "." and not marks and not hinted:
        return ".", None
    raise InputError(
        f"in column {cells.name!r}, {first_cell(unclear)}, where {written!r} could mark decimals "
        "or thousands. Set `decimal` to '.' or ','"
    )


def parse_numbers(cells: pd.Series, mark: str) -> pd.Series:
    """Correctly rounded float64 values of cells that all hold a number."""
    wrong = cells[~cells.str.fullmatch(NUMBER[mark])]
    if len(wrong):
        raise InputError(
            f"in column {cells.name!r}, {first_cell(wrong)}, which is no number with {mark!r} as "
            "the `decimal` mark"
        )
    plain = cells.str.replace(f"[{THOUSANDS[mark]}]", "", regex=True)
    plain = plain.str.replace(mark, ".").str.replace("−", "-")
    values = pd.Series(plain.to_numpy(dtype=object).astype(np.float64), cells.index)
    if len(huge := cells[values.abs() > _LARGEST]):
        raise InputError(
            f"in column {cells.name!r}, {first_cell(huge)}, which is too large. Mend it, or list "
            "it under `missing`"
        )
    return values
