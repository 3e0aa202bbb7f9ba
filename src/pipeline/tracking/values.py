"""The params, metrics, histories and tables of a run, from the record's reductions."""

import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from pipeline.analysis.metrics import Metric
from pipeline.record.files import slug
from pipeline.record.schema import Arm, Dimension, Splits, Trial
from pipeline.results.reduction import ENDS, TERMS, Reduction, Row

History = list[tuple[int, float]]  # (step, value)

CURVE_POINTS = 250
_TEXT_LENGTH = 6000  # the longest value that MLflow stores


def as_params(values: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    return {prefix + _key(name): str(value)[:_TEXT_LENGTH] for name, value in values.items()}


def protocol(arm: Arm) -> dict[str, str]:
    """Return the params that give an arm's search space, tuning and resampling."""
    params = as_params(
        {name: _span(dimension) for name, dimension in arm.search.items()}, "search."
    )
    if arm.n_trials:
        params |= as_params(dict(arm.tuning) | {"trials": arm.n_trials}, "tuning.")
    resampling = arm.resampling.model_dump(include={"repeats", "scheme", "checkpoints"})
    if arm.resampling.scheme == "subsample":
        resampling["share"] = arm.resampling.share
    return params | (as_params(resampling, "resampling.") if arm.resampling.repeats else {})


def split_params(splits: Splits) -> dict[str, str]:
    unused = {"given", "given_by", "column", "time", "group_duplicates", "sample"}
    unused |= {"test_fraction"} if splits.given else set()
    unused -= set(splits.model_dump(exclude_defaults=True))
    return as_params(splits.model_dump(exclude=unused), "splits.")


def finite(metrics: Mapping[str, float | None]) -> dict[str, float]:
    """Drop the undefined values. MLflow would store an infinity as 1.8e308."""
    return {
        name: float(value)
        for name, value in metrics.items()
        if value is not None and math.isfinite(value)
    }


def terms(reduction: Reduction, *, intervals: bool = False) -> dict[str, float]:
    """Return a split's decomposition terms. Its `mse` is renamed `resampled_mse`."""
    squared = {
        _term_name(name) + end: reduction.decomposition.get(name + end)
        for name in (*TERMS, "noise")
        for end in (ENDS if intervals else [""])
    }
    others = {f"{row['loss']}/{row['term']}": row["value"] for row in reduction.diversity}
    return finite(squared | others | {"variance_estimate": reduction.variance_estimate})


def learning_curves(reduction: Reduction, prefix: str = "") -> dict[str, History]:
    """Return the training and validation losses at up to `CURVE_POINTS` evenly spaced checks."""
    count = len(reduction.history)
    kept = reduction.history[
        np.linspace(0, count - 1, min(count, CURVE_POINTS)).round().astype(int)
    ]
    return _histories(
        (f"{prefix}curve/{name}", row[0], row[column])
        for column, name in ((1, "training"), (2, "validation"))
        for row in kept.tolist()
    )


def checkpoint_histories(splits: Sequence[Reduction]) -> dict[str, History]:
    """Return each term's mean over these splits, at the steps that all of them have."""
    tables = [{(row["term"], row["step"]): row["value"] for row in s.checkpoints} for s in splits]
    return _histories(
        (f"checkpoints/{_term_name(term)}", step, sum(t[term, step] for t in tables) / len(tables))
        for term, step in (tables[0] if tables else ())
        if all((term, step) in terms for terms in tables)
    )


def trial_histories(trials: Sequence[Trial], metric: Metric) -> dict[str, History]:
    """Return the validation score, the best so far and each numeric setting, by trial."""
    values = np.array([trial.value for trial in trials], dtype=float)
    points: list[tuple[str, float, float]] = []
    better = np.fmax if metric.higher_is_better else np.fmin
    for trial, value, best in zip(trials, values, better.accumulate(values), strict=True):
        points += [("trials/value", trial.number, value), ("trials/best", trial.number, best)]
        for name, setting in (trial.params | trial.chosen).items():
            if isinstance(setting, int | float):
                points.append((f"trials/params.{_key(name)}", trial.number, setting))
    return _histories(points)


def table(path: str, rows: Sequence[Row]) -> dict[str, bytes]:
    """Return any rows as a file of `mlflow.log_table`, which would itself round the numbers."""
    columns = list(dict.fromkeys(name for row in rows for name in row))
    data = [[row.get(name) for name in columns] for row in rows]
    plain = json.loads(json.dumps(data), parse_constant=lambda _: None)
    return {path: json.dumps({"columns": columns, "data": plain}).encode()} if rows else {}


def _histories(points: Iterable[tuple[str, float, float]]) -> dict[str, History]:
    """Group points into histories by name. A gap is NaN, and a history of gaps is left out."""
    by_name: dict[str, History] = {}
    for name, step, value in points:
        point = int(step), float(value) if math.isfinite(value) else math.nan
        by_name.setdefault(name, []).append(point)
    return {name: line for name, line in by_name.items() if any(math.isfinite(v) for _, v in line)}


def _key(name: str) -> str:
    """Return a name as an MLflow key, which may hold little punctuation."""
    return name if re.fullmatch(r"\w{1,200}", name) else slug(name)


def _term_name(term: str) -> str:
    return "resampled_mse" if term == "mse" else term


def _span(dimension: Dimension) -> str:
    if dimension.choices:
        return "one of " + ", ".join(map(str, dimension.choices))
    return f"{dimension.low:g} to {dimension.high:g}, {dimension.scale}"
