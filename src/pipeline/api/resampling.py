"""Refit an estimator on resamples of its training rows, and stack its test predictions."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone, is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, column_or_1d, indexable
from sklearn.utils.validation import validate_data

from pipeline.api.estimators import NetworkEnsemble, settings_of, warn_of_divergence
from pipeline.api.inputs import RandomState, as_input_error, encode_labels, numbers, seed_of
from pipeline.api.members import class_logits, member_outputs
from pipeline.data.splits import resample_rows
from pipeline.errors import InputError
from pipeline.models.fitting import fit_many
from pipeline.models.problem import Problem
from pipeline.seeds import generator, seed_from


@dataclass(frozen=True)
class _Resample:
    x: Any  # (row, input), of the caller's own type
    y: np.ndarray  # (row,), as the caller gave it
    values: np.ndarray  # (row,): numbers, or class codes
    origin: np.ndarray  # (row,)
    seed: int


def resample_predictions(
    estimator: Any,
    X: ArrayLike,
    y: Any,
    X_test: ArrayLike,
    *,
    repeats: int = 30,
    scheme: Literal["bootstrap", "subsample"] = "bootstrap",
    share: float = 0.5,
    groups: ArrayLike | None = None,
    random_state: RandomState = 0,
) -> np.ndarray:
    """Predictions on `X_test` of copies of `estimator`, each fitted on a resample of X and y.

    Every repeat refits everything, from seeds of its own. The same `random_state` gives every
    estimator the same resamples, and more repeats only add to the earlier ones.

    Args:
        estimator: One of ours, or any scikit-learn regressor, classifier or Pipeline.
        scheme: "bootstrap", or "subsample" for a `share` of the rows without replacement.
        groups: `(row,)`. Rows with the same label are drawn together.

    Returns:
        `(repeat, member, row)`, or for a classifier logits `(repeat, member, row, class)` with the
        classes of y in sorted order. An estimator that does not average members counts as one
        member. A repeat of ours that diverges is NaN, with a warning.
    """
    if not isinstance(repeats, int | np.integer) or repeats < 2:
        raise InputError(f"repeats: a variance needs a whole number of 2 or more, got {repeats!r}")
    if not 0 < share < 1:
        raise InputError(f"share: should lie between 0 and 1, got {share!r}")
    with as_input_error():
        X, y, groups = indexable(X, column_or_1d(y), groups)
        origin = np.arange(len(y)) if groups is None else column_or_1d(groups)
    if not len(y):
        raise InputError("X and y have no rows")
    classes, values = encode_labels(y) if is_classifier(estimator) else (np.empty(0), numbers(y))
    seed = seed_of(random_state)

    def resamples() -> Iterator[_Resample]:
        for repeat in range(repeats):
            rng = generator(seed, "resample", repeat)
            units = None if groups is None else origin
            rows = resample_rows(len(y), scheme=scheme, rng=rng, share=share, groups=units)
            fit_seed = seed_from(seed, "repeat", repeat)
            yield _Resample(_safe_indexing(X, rows), y[rows], values[rows], origin[rows], fit_seed)

    last = estimator[-1] if isinstance(estimator, Pipeline) else estimator
    # A subclass with a fit or a predict of its own must have them called.
    if isinstance(last, NetworkEnsemble) and type(last).__module__ == NetworkEnsemble.__module__:
        outputs = _batched(estimator, last, resamples(), X_test, len(classes))
    else:
        outputs = [_refitted(estimator, each, X_test, classes) for each in resamples()]
    if len({each.shape for each in outputs}) > 1:  # Members need not average in every repeat.
        outputs = [each.mean(axis=0, keepdims=True) for each in outputs]
    return np.stack(outputs)


def _reseeded(estimator: Any, seed: int) -> Any:
    copy = clone(estimator)
    names = [name for name in copy.get_params() if name.rpartition("__")[2] == "random_state"]
    return copy.set_params(**{name: seed_from(seed, name) % 2**32 for name in names})


def _refitted(estimator: Any, resample: _Resample, x_test: Any, classes: np.ndarray) -> np.ndarray:
    fitted = _reseeded(estimator, resample.seed).fit(resample.x, resample.y)
    return class_logits(fitted, x_test, classes) if len(classes) else member_outputs(fitted, x_test)


def _batched(
    estimator: Any,
    last: NetworkEnsemble,
    resamples: Iterable[_Resample],
    x_test: Any,
    n_classes: int,
) -> list[np.ndarray]:
    """Train all repeats together. A Pipeline's earlier steps are fitted on each resample."""
    settings = settings_of(last)
    tests: deque[np.ndarray] = deque()

    def problem(resample: _Resample) -> Problem:
        x, test = resample.x, x_test
        if estimator is not last and len(estimator) > 1:
            earlier = _reseeded(estimator[:-1], resample.seed)
            x, test = earlier.fit_transform(x, resample.y), earlier.transform(test)
        with as_input_error():
            x = validate_data(judge := clone(last), x, dtype=np.float64)
            tests.append(validate_data(judge, test, dtype=np.float64, reset=False))
        return Problem(
            settings, x, resample.values, resample.seed, n_classes, origin=resample.origin
        )

    outputs, diverged = [], 0
    members = 1 if settings.boosting else settings.n_members
    for fit in fit_many(map(problem, resamples)):
        predictions = fit.ensemble.predict_averaged(tests.popleft())
        if fit.diverged:
            diverged += 1
            predictions = np.full((members, *predictions.shape[1:]), np.nan)
        outputs.append(predictions)
    if diverged:
        what = f"Training diverged in {diverged} of {len(outputs)} repeats, which are NaN"
        warn_of_divergence(what, settings, stacklevel=4)
    return outputs
