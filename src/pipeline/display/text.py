"""Numbers and names as text, for cells, labels and sentences."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pipeline.analysis.metrics import METRICS, Metric
from pipeline.display.labels import plain
from pipeline.record.schema import Dataset, MethodSpec, Plan

ABSENT = "–"
EFFECTIVE_MEMBERS = "For members with weights c, M is their effective number, 1/Σc²."
_NAMES = {
    "bias2": "bias²",
    "lam": "λ",
    "gamma": "γ",
    "n_members": "members M",
    "n_hidden": "hidden units",
    "n_layers": "hidden layers",
    "q": "Q statistic",
    "kohavi_wolpert": "Kohavi-Wolpert variance",
    "variance_estimate": "one-fit estimate",
}
_SQUARED = ("bias2", "noise", "variance", "covariance", "ambiguity", "ensemble_variance")
_SPACED = (
    *("ensemble_variance", "member_error", "expected_loss", "variance_effect", "diversity_effect"),
    *("good_diversity", "bad_diversity", "double_fault", "coincident_failure"),
    *("generalised_diversity", "learning_rate", "weight_decay", "batch_size"),
)


class Direction(NamedTuple):
    """The words that compare two scores of one metric."""

    best: str
    ahead: str
    behind: str


def direction(metric: Metric) -> Direction:
    if metric.higher_is_better:
        return Direction("highest", "above", "below")
    return Direction("lowest", "below", "above")


def label(name: str, dataset: Dataset | None = None) -> str:
    """Name a metric, term or setting in words, with its unit if a dataset is given."""
    words, unit = _NAMES.get(name, name.replace("_", " ") if name in _SPACED else name), ""
    if name in METRICS:
        words, unit = METRICS[name].label, METRICS[name].unit
    if dataset is None:
        return words
    if dataset.task == "regression":
        words = bias_label(dataset) if name == "bias2" else words
        if unit == "target²" or name in _SQUARED:
            return squared(words, dataset)
    unit = dataset.unit if unit == "target" else unit
    return f"{words} ({unit})" if unit else words


def bias_label(dataset: Dataset) -> str:
    """Name the squared bias, which includes the noise where that is unknown."""
    return "bias² + noise" if dataset.noise is None else "bias²"


def squared(words: str, dataset: Dataset) -> str:
    """Add the square of the target's unit, if it has one."""
    if not dataset.unit:
        return words
    return f"{words} ({dataset.unit}²)" if dataset.unit.isalpha() else f"{words}, ({dataset.unit})²"


def number(value: Any) -> str:
    """Format any cell for reading. A float gets four digits."""
    if value is None or value is pd.NA or value != value:
        return ABSENT
    if isinstance(value, float | np.floating):
        return format(value, ".0f" if 1e3 <= math.fabs(value) < 1e7 else ".4g").replace("-", "−")
    return str(value)


def exact(value: Any) -> str:
    """Format a setting with every digit, so that the run can be repeated."""
    if isinstance(value, float):
        return repr(float(value)).removesuffix(".0")
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def brief(value: float, digits: int = 3) -> str:
    """Round to a few digits, but never in the whole part: 1024 stays 1024."""
    return format(value, ".0f" if 10 ** (digits - 1) <= abs(value) < 1e15 else f".{digits}g")


def shown(method: MethodSpec) -> str:
    """Name a method for a reader: by its label, if it has one."""
    return plain(method.label) or method.name


def with_labels(frame: pd.DataFrame, plan: Plan) -> pd.DataFrame:
    """Replace the names in the columns `method` and `baseline`, for sentences and figures."""
    names = {name: shown(method) for name, method in plan.methods.items()}
    return frame.replace({column: names for column in ("method", "baseline") if column in frame})


def labels_of(methods: Iterable[MethodSpec]) -> dict[str, str]:
    return {method.name: method.label for method in methods if method.label}


def rounded(value: float, uncertainty: float) -> str:
    """Round at the uncertainty's second digit, or to four digits if there is no uncertainty."""
    if not (math.isfinite(value) and 0 < uncertainty < math.inf):
        return number(value)
    return fixed(value, _places(uncertainty, digits=2))


def common_places(total: float, uncertainty: float) -> int:
    """Choose decimal places for a total and its terms: by its uncertainty, for 3 to 5 digits."""
    if not 0 < abs(total) < math.inf:
        return 4
    if not 0 < uncertainty < math.inf:
        return _places(total, digits=4)
    fewest, most = _places(total, digits=3), _places(total, digits=5)
    return min(max(_places(uncertainty, digits=2), fewest), most)


def _places(value: float, *, digits: int) -> int:
    return digits - 1 - int(f"{value:.{digits - 1}e}".split("e")[1])


def fixed(value: float, places: int) -> str:
    """Format to these decimal places, unless the number is too large or small to write out."""
    if not math.isfinite(value) or not -5 <= places <= 8 or abs(value) >= 1e9:
        return number(value)
    return f"{round(value, places) + 0.0:.{max(places, 0)}f}".replace("-", "−")


def plus_minus(mean: float, se: float) -> str:
    return rounded(mean, se) + (f" ± {rounded(se, se)}" if math.isfinite(se) else "")


def interval(low: float, high: float) -> str:
    if not math.isfinite(high - low):
        return ABSENT
    return f"{rounded(low, (high - low) / 2)} to {rounded(high, (high - low) / 2)}"


def p_value(p: float) -> str:
    return ABSENT if math.isnan(p) else "< 0.001" if p < 0.001 else f"{p:.3f}"


def listed(names: Iterable[str], *, most: int = 12) -> str:
    """Join names as in "a, b and c", and count those beyond `most`."""
    items = list(names)
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1} more"]
    return f"{', '.join(items[:-1])} and {items[-1]}" if items[1:] else "".join(items)


def every(names: Iterable[str]) -> str:
    """Join names as `listed` does, however many there are."""
    return listed(names, most=10**6)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" + ("" if count == 1 else "s")


def joined(*parts: str) -> str:
    """Join the parts that are not empty with commas."""
    return ", ".join(filter(None, parts))


def span(values: Iterable[float], form: str = "") -> str:
    """Format a range as "1 to 2", or as "1" if its ends read the same. NaN is left out."""
    known = [value for value in values if not np.isnan(value)]
    low, high = (format(end, form) if form else brief(end, 4) for end in (min(known), max(known)))
    return low if low == high else f"{low} to {high}"


def with_interval(value: float, low: float, high: float, form: str = ".2f") -> str:
    ends = "no interval" if np.isnan(low) else f"{low:{form}} to {high:{form}}"
    return f"{value:{form}} ({ends})"


def described(settings: Mapping[str, Any]) -> str:
    """Format settings as in "M = 4, λ = 0.5"."""
    return ", ".join(
        f"{'M' if name == 'n_members' else label(name)} = {exact(value)}"
        for name, value in settings.items()
    )


def one_predictor_note(methods: list[str]) -> str:
    """Return a caption's sentence on the methods that have no terms for members, if any."""
    if not methods:
        return ""
    return f" For {listed(methods)}, bias and variance are those of the whole predictor."


def interval_note(low: pd.Series, text: str) -> str:
    """Return a caption's `text` on bars, or say that there are none if all of `low` is NaN."""
    return text if low.notna().any() else "There are too few splits for intervals."
