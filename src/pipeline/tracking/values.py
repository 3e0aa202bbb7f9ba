"""The params, metrics, histories and tables of a run, from the record's reductions."""

import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from pipeline.record.files import slug
from pipeline.record.schema import Dimension, Trial, Unit
from pipeline.report.reduction import TERMS, Reduction, Row

History = list[tuple[int, float]]  # (step, value)

CURVE_POINTS = 250
_TEXT_LENGTH = 6000  # the longest value that MLflow stores


def as_params(values: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    """MLflow's keys refuse most punctuation, so a name that is no identifier becomes a slug."""
    return {
        prefix + (name if re.fullmatch(r"\w{1,200}", name) else slug(name)): _text(value)
        for name, value in values.items()
    }


def protocol(unit: Unit) -> dict[str, str]:
    """What was searched, and how it was tuned and resampled."""
    params = as_params({name: _span(each) for name, each in unit.search.items()}, "search.")
    if unit.n_trials:
        params |= as_params(unit.tuning.model_dump() | {"trials": unit.n_trials}, "tuning.")
    resampling = unit.resampling.model_dump(include={"repeats", "scheme", "checkpoints"})
    if unit.resampling.scheme == "subsample":
        resampling["share"] = unit.resampling.share
    return params | (as_params(resampling, "resampling.") if unit.resampling.repeats else {})


def finite(metrics: Mapping[str, float | None]) -> dict[str, float]:
    """Without what is undefined. MLflow would store an infinity as 1.8e308."""
    return {
        name: float(value)
        for name, value in metrics.items()
        if value is not None and math.isfinite(value)
    }


def terms(each: Reduction, *, intervals: bool = False) -> dict[str, float]:
    """The decompositions of one split. The resamples' `mse` is renamed: the final fit has one."""
    ends = ("", "_low", "_high") if intervals else ("",)
    squared = {
        _term_name(name) + end: each.decomposition.get(name + end)
        for name in (*TERMS, "noise")
        for end in ends
    }
    others = {f"{row['loss']}/{row['term']}": row["value"] for row in each.diversity}
    return finite(squared | others | {"variance_estimate": each.variance_estimate})


def means(rows: Iterable[Mapping[str, float]]) -> dict[str, float]:
    """Each name's mean over the rows that have it."""
    found: dict[str, list[float]] = {}
    for row in rows:
        for name, value in row.items():
            found.setdefault(name, []).append(value)
    return finite({name: sum(values) / len(values) for name, values in found.items()})


def learning_curves(each: Reduction, prefix: str = "") -> dict[str, History]:
    """At most `CURVE_POINTS` evenly spaced checks, the first and the last among them."""
    count = len(each.history)
    kept = each.history[np.linspace(0, count - 1, min(count, CURVE_POINTS)).round().astype(int)]
    return _histories(
        (f"{prefix}curve/{name}", row[0], row[column])
        for column, name in ((1, "training"), (2, "validation"))
        for row in kept.tolist()
    )


def checkpoint_histories(splits: Sequence[Reduction]) -> dict[str, History]:
    """Each term's mean over these splits, at the steps that all of them have."""
    each = [{(row["term"], row["step"]): row["value"] for row in s.checkpoints} for s in splits]
    return _histories(
        (f"checkpoints/{_term_name(term)}", step, sum(one[term, step] for one in each) / len(each))
        for term, step in (each[0] if each else ())
        if all((term, step) in one for one in each)
    )


def trial_histories(trials: Sequence[Trial]) -> dict[str, History]:
    """By trial number: its validation error, the best so far, and each numeric setting."""
    values = np.array([trial.value for trial in trials], dtype=float)
    points: list[tuple[str, float, float]] = []
    for trial, value, best in zip(trials, values, np.fmin.accumulate(values), strict=True):
        points += [("trials/value", trial.number, value), ("trials/best", trial.number, best)]
        points += [
            (key, trial.number, setting)
            for key, setting in zip(
                as_params(trial.params, "trials/params."), trial.params.values(), strict=True
            )
            if isinstance(setting, int | float)
        ]
    return _histories(points)


def table(rows: Sequence[Row]) -> bytes:
    """In the form of `mlflow.log_table`, which would round the numbers."""
    columns = list(dict.fromkeys(name for row in rows for name in row))
    data = [[row.get(name) for name in columns] for row in rows]
    plain = json.loads(json.dumps(data), parse_constant=lambda _: None)
    return json.dumps({"columns": columns, "data": plain}).encode()


def _histories(points: Iterable[tuple[str, float, float]]) -> dict[str, History]:
    """A gap stays in its history as NaN. A history of nothing but gaps is left out."""
    found: dict[str, History] = {}
    for name, step, value in points:
        point = int(step), float(value) if math.isfinite(value) else math.nan
        found.setdefault(name, []).append(point)
    return {name: each for name, each in found.items() if any(math.isfinite(v) for _, v in each)}


def _term_name(term: str) -> str:
    return "resampled_mse" if term == "mse" else term


def _span(dimension: Dimension) -> str:
    if dimension.choices:
        return "one of " + ", ".join(map(_text, dimension.choices))
    return f"{dimension.low:g} to {dimension.high:g}, {dimension.scale}"


def _text(value: Any) -> str:
    return str(value)[:_TEXT_LENGTH]
