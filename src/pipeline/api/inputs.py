"""Check an estimator's seed, labels and sample weights, and convert them for the models."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_array
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from pipeline.errors import InputError
from pipeline.models.problem import Problem

RandomState = int | np.random.RandomState | np.random.Generator | None


@contextmanager
def as_input_error() -> Iterator[None]:
    """Raise scikit-learn's complaints about data as an InputError."""
    try:
        yield
    except ValueError as error:
        raise InputError(str(error)) from None


def seed_of(random_state: RandomState) -> int:
    """Turn a `random_state` into a seed. A generator is drawn from, and None draws afresh."""
    if isinstance(random_state, int | np.integer):
        return int(random_state)
    if not isinstance(random_state, np.random.RandomState | np.random.Generator | None):
        raise InputError(
            f"random_state: should be an integer, a NumPy generator or None, got {random_state!r}"
        )
    return int(np.random.default_rng(random_state).integers(2**63))


def numbers(y: np.ndarray) -> np.ndarray:
    """Return a regression target `(row,)` as finite floats."""
    try:
        values = y.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"a regressor needs numbers in y: {error}") from None
    if not np.isfinite(values).all():
        raise InputError("y holds missing or infinite values")
    return values


def encode_labels(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted classes and each row's code. Labels with no order are sorted by `repr`."""
    if pd.isna(labels).any():
        raise InputError(f"y has no label in {pd.isna(labels).sum()} rows")
    if labels.dtype.kind == "f":  # Measurements passed by mistake would each become a class.
        with as_input_error():
            check_classification_targets(labels)
    codes, classes = pd.factorize(labels)
    try:
        order = np.argsort(classes)
    except TypeError:
        order = np.argsort([repr(label) for label in classes])
    if len(classes) < 2:
        raise InputError(f"y needs at least 2 classes, and has 1 class: {classes.tolist()[0]!r}")
    return classes[order].astype(labels.dtype), np.argsort(order)[codes]


def check_weights(sample_weight: Any, n_rows: int) -> np.ndarray:
    """Return the sample weights `(row,)`, refusing any that are negative or all zero."""
    if sample_weight is None:
        return np.ones(n_rows)
    with as_input_error():
        weights = check_array(
            np.atleast_1d(np.asarray(sample_weight)),
            ensure_2d=False,
            dtype=np.float64,
            input_name="sample_weight",
        )
    if weights.shape != (n_rows,):
        raise InputError(f"sample_weight: expected shape ({n_rows},), received {weights.shape}")
    if weights.min() < 0:
        raise InputError("sample_weight has negative values")
    if not weights.any():
        raise InputError("sample_weight is zero on every row")
    return weights


def class_weights(by_label: Mapping[Any, float], classes: np.ndarray) -> np.ndarray:
    """Return each class's weight `(class,)`, refusing any that is not above 0."""
    with as_input_error():
        weights = compute_class_weight(dict(by_label), classes=classes, y=classes)
    if not (np.isfinite(weights) & (weights > 0)).all():
        raise InputError(f"class_weight: every weight should be above 0, got {by_label!r}")
    return weights


def merge_copies(problem: Problem) -> Problem:
    """Sort the rows and pool equal ones, where that leaves the objective as it is.

    A weight of k then gives exactly the fit of k copies, and the order of the rows changes nothing.
    """
    settings = problem.settings
    draws_rows = settings.batch_size or settings.bootstrap or settings.boosting or settings.noisy
    if (
        draws_rows
        or settings.early_stopping
        or settings.loss
        or settings.network
        or (settings.bins and settings.standardize != "robust")
        or settings.n_hidden == "auto"
    ):
        return problem
    rows = np.column_stack([problem.x, problem.y])
    _, first, copy_of = np.unique(rows, axis=0, return_index=True, return_inverse=True)
    weights = np.bincount(copy_of, weights=problem.row_weights).astype(np.float64)
    return replace(
        problem, x=problem.x[first], y=problem.y[first], row_weights=weights, origin=None
    )
