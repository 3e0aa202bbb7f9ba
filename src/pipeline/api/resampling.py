"""Refit an estimator on resamples of its training rows, and stack its test predictions."""

import warnings
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone, is_classifier
from sklearn.exceptions import FitFailedWarning
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, column_or_1d, indexable
from sklearn.utils.validation import validate_data

from pipeline.analysis.prediction import Prediction
from pipeline.api.estimators import NCLClassifier, NCLRegressor, problem_of, warn_of_divergence
from pipeline.api.inputs import RandomState, as_input_error, encode_labels, numbers, seed_of
from pipeline.data.splits import resample_rows
from pipeline.errors import InputError
from pipeline.methods.estimator import reseeded
from pipeline.methods.fits import train_networks
from pipeline.methods.members import any_members
from pipeline.methods.method import Sample
from pipeline.models.settings import Settings
from pipeline.seeds import generator, seed_from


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
    """Fit copies of `estimator` on resamples of X and y, and stack their predictions on `X_test`.

    Every repeat refits everything, from seeds of its own. The same `random_state` gives every
    estimator the same resamples, and more repeats only add to the earlier ones.

    Args:
        estimator: An nclbench estimator, or any scikit-learn regressor, classifier or
            Pipeline.
        scheme: "bootstrap", or "subsample" for a `share` of the rows without replacement.
        groups: `(row,)`. Rows with the same label are drawn together.

    Returns:
        `(repeat, member, row)`, or for a classifier logits `(repeat, member, row, class)` with the
        classes of y in sorted order. An estimator that does not average members counts as one
        member. A repeat that diverges, or whose rows the estimator refuses, is NaN, with a warning.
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
    last = estimator[-1] if isinstance(estimator, Pipeline) else estimator
    # Networks train all repeats in batches, without `fit`. A subclass's own fit and predict must be
    # called, and so must the fit that weights labels.
    weights_labels = isinstance(getattr(last, "class_weight", None), Mapping)
    batched = type(last) in (NCLRegressor, NCLClassifier) and not weights_labels

    def samples() -> Iterator[Sample]:
        for repeat in range(repeats):
            rng, together = generator(seed, "resample", repeat), None if groups is None else origin
            rows = resample_rows(len(y), scheme=scheme, rng=rng, share=share, groups=together)
            x, fit_seed = _safe_indexing(X, rows), seed_from(seed, "repeat", repeat)
            x, encode = (
                _encoded(estimator, x, y[rows], fit_seed) if batched else (x, lambda rows: rows)
            )
            targets = values if batched or len(classes) else y
            yield Sample(x, targets[rows], classes, fit_seed, origin[rows], encode)

    def request(one: Sample) -> tuple[Settings, Sample]:
        rows = {"seed": one.seed, "n_classes": len(classes), "origin": one.origin}
        return problem_of(last, one.x, one.y, **rows).settings, one

    errors: list[ValueError] = []
    if batched:
        fits = train_networks(map(request, samples()))
        prediction = Prediction.stack(fit.predict(X_test) for fit in fits)
    else:
        prediction = Prediction.stack(_tried(estimator, rows, X_test, errors) for rows in samples())
    if len(errors) == repeats:
        raise errors[0]
    if errors:
        what = f"{len(errors)} of {repeats} resamples could not be fitted, and are NaN"
        warnings.warn(f"{what}: {errors[0]}", FitFailedWarning, stacklevel=2)
    if batched and (count := prediction.diverged.sum()):
        what = f"Training diverged in {count} of {repeats} repeats, which are NaN"
        warn_of_divergence(what, request(next(samples()))[0], stacklevel=3)
    return prediction.values


def _tried(estimator: Any, sample: Sample, x: Any, errors: list[ValueError]) -> Prediction:
    """Fit a copy and predict x. If it refuses the rows, note the error and return NaN."""
    try:
        y = sample.classes[sample.y] if len(sample.classes) else sample.y
        fitted = reseeded(clone(estimator), sample.seed).fit(sample.x, y)
        found = any_members(fitted, x, sample.classes).prediction.all_or_nothing()
        return Prediction(found.kind, found.unweighted)
    except ValueError as error:
        errors.append(error)
        return Prediction.lost(np.shape(x)[0], len(sample.classes))


def _encoded(estimator: Any, x: Any, y: np.ndarray, seed: int) -> tuple[np.ndarray, Any]:
    """Fit a Pipeline's earlier steps, and return the encoded x and a function to encode others."""
    earlier, last = None, estimator
    if isinstance(estimator, Pipeline):
        last = estimator[-1]
        if len(estimator) > 1:
            earlier = reseeded(clone(estimator[:-1]), seed)
            x = earlier.fit_transform(x, y)
    check = as_input_error()(partial(validate_data, clone(last), dtype=np.float64))
    return check(x), lambda rows: check(earlier.transform(rows) if earlier else rows, reset=False)
