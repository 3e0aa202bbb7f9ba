"""Numbers and names as parts of a sentence."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from pipeline.report.results import is_number
from pipeline.report.style import label


def span(values: Iterable[float], form: str = ".4g") -> str:
    """As in "1 to 2", or "1" where the ends read the same. NaN is left out."""
    known = [each for each in values if not np.isnan(each)]
    low, high = format(min(known), form), format(max(known), form)
    return low if low == high else f"{low} to {high}"


def estimate(value: float, low: float, high: float, form: str = ".2f") -> str:
    interval = "no interval" if np.isnan(low) else f"{low:{form}} to {high:{form}}"
    return f"{value:{form}} ({interval})"


def described(settings: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{'M' if name == 'n_members' else label(name)} = "
        f"{format(value, 'g') if is_number(value) else value}"
        for name, value in settings.items()
    )
