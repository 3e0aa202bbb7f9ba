"""Any fitted estimator's predictions, member by member where it averages members."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import log_softmax, logsumexp, softmax
from sklearn import ensemble
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import validate_data

from pipeline.analysis.prediction import Prediction
from pipeline.errors import InputError

# The least probability that another library's classifier is taken to give: 16.1 nats of log loss.
PROBABILITY_FLOOR = 1e-7

_BAGGED = ensemble.RandomForestRegressor | ensemble.ExtraTreesRegressor | ensemble.BaggingRegressor
_VOTING = (
    ensemble.RandomForestClassifier
    | ensemble.ExtraTreesClassifier
    | ensemble.BaggingClassifier
    | ensemble.VotingClassifier
)
_NEEDS_LOGITS = "it averages probabilities or votes, and the decomposition needs averaged logits"
_NO_MEAN = "its prediction is not the mean of its members, weighted by any `member_weights_`"


class Members(NamedTuple):
    """One fit's prediction. An ensemble whose members cannot be used is in it as one member."""

    prediction: Prediction
    n_members: int
    note: str = ""  # why they cannot, as a clause that follows "since"


def any_members(estimator: Any, x: Any, labels: np.ndarray) -> Members:
    """Predict with a classifier that was fitted to these labels, or with a regressor."""
    return class_members(estimator, x, labels) if len(labels) else regression_members(estimator, x)


def regression_members(fitted_estimator: Any, x: Any) -> Members:
    """Predict with a regressor, by its members if their weighted mean is its own prediction.

    Those are `predict_members` or the members of a forest, of bagging or of a vote, also at the end
    of a Pipeline.
    """
    estimator, x = _last_step(fitted_estimator, x)
    output, n_rows = np.asarray(estimator.predict(x)), np.shape(x)[0]
    if output.shape not in ((n_rows,), (n_rows, 1)):
        raise InputError(
            f"{type(estimator).__name__}.predict: expected shape ({n_rows},), "
            f"received {output.shape}"
        )
    whole = Prediction("points", output.reshape(1, 1, n_rows).astype(np.float64))
    members = _candidates(estimator, _regression_outputs(estimator, x), whole)
    if members.prediction is whole or _agree(members.prediction.ensemble[0], output.ravel()):
        return members
    return Members(whole, members.n_members, _NO_MEAN)


def class_members(fitted_estimator: Any, x: Any, classes: np.ndarray) -> Members:
    """Predict finite logits with a classifier, with a column for each label in `classes`.

    Members appear only where `predict_members` gives logits that the estimator averages. Smaller
    probabilities are raised to `PROBABILITY_FLOOR`, which is also what a class missing from the
    training rows gets. Without `predict_proba`, the predicted class has probability 1 and the
    others have the floor, so the log loss says no more than the error rate.
    """
    estimator, x = _last_step(fitted_estimator, x)
    column_of = {label: column for column, label in enumerate(classes.tolist())}
    columns = [column_of[label] for label in np.asarray(estimator.classes_).tolist()]
    if hasattr(estimator, "predict_proba"):
        chances = np.asarray(estimator.predict_proba(x))
        if chances.shape != (shape := (np.shape(x)[0], len(columns))):
            raise InputError(
                f"{type(estimator).__name__}.predict_proba: expected shape {shape}, with a column "
                f"for each of its `classes_`, received {chances.shape}"
            )
    else:
        chances = np.reshape(estimator.predict(x), (-1, 1)) == estimator.classes_
    floored = np.maximum(chances.astype(np.float64), PROBABILITY_FLOOR)
    whole = Prediction("logits", np.log(floored)[None, None])
    outputs = estimator.predict_members(x) if hasattr(estimator, "predict_members") else None
    members = _candidates(estimator, outputs, whole)
    if members.prediction is not whole:
        (mean,), (logits,) = members.prediction.ensemble, members.prediction.values
        if not _agree(softmax(mean, axis=-1), chances):
            shares = softmax(logits, axis=-1)
            mixed = np.tensordot(members.prediction.member_weights[0], shares, axes=1)
            averaged = _agree(mean, chances) or _agree(mixed, chances)
            members = Members(whole, members.n_members, _NEEDS_LOGITS if averaged else _NO_MEAN)
    return members._replace(prediction=_in_columns(members.prediction, columns, len(classes)))


def _candidates(estimator: Any, outputs: Any, whole: Prediction) -> Members:
    """Put members' outputs and weights together, or say why there are none to check."""
    if outputs is None:
        count = len(getattr(estimator, "estimators_", ()))
        if isinstance(estimator, _VOTING):
            return Members(whole, count, _NEEDS_LOGITS)
        if count < 2 or type(estimator).__module__.startswith("sklearn.multi"):
            return Members(whole, 1)
        from_library = type(estimator).__module__.startswith("sklearn.")
        note = "it does not average its members" if from_library else "it has no `predict_members`"
        return Members(whole, count, note)
    values = np.asarray(outputs, dtype=np.float64)
    if values.shape[1:] != whole.values.shape[2:] or not len(values):
        axes = "member, row" if whole.kind == "points" else "member, row, class"
        raise InputError(f"predict_members should have the axes ({axes}), and has {values.shape}")
    voting = isinstance(estimator, ensemble.VotingRegressor)
    given = getattr(estimator, "weights" if voting else "member_weights_", None)
    if voting and given is not None:
        pairs = zip(given, estimator.estimators, strict=True)
        given = [weight for weight, (_, voter) in pairs if voter != "drop"]
    weights = np.ones(len(values)) if given is None else np.asarray(given, dtype=np.float64)
    if weights.shape != (len(values),):
        raise InputError(f"member_weights_ should have shape ({len(values)},), not {weights.shape}")
    if not (weights.min() >= 0 and weights.sum() > 0):
        return Members(whole, len(values), "its weights are negative, or all 0")
    shares = None if np.ptp(weights) == 0 else (weights / weights.sum())[None]
    return Members(Prediction(whole.kind, values[None], weights=shares), len(values))


def _in_columns(seen: Prediction, columns: list[int], n_classes: int) -> Prediction:
    """Put the logits of the classes that a fit saw in their columns, and the floor in the rest."""
    if len(columns) == n_classes:
        return Prediction("logits", seen.values[..., np.argsort(columns)], weights=seen.weights)
    # Normalised members all lie above their mean's level, so none can vote for a missing class.
    seen = Prediction("logits", log_softmax(seen.values, axis=-1), weights=seen.weights)
    logits = np.empty((*seen.values.shape[:3], n_classes))
    logits[:] = logsumexp(seen.ensemble[0], axis=-1, keepdims=True) + np.log(PROBABILITY_FLOOR)
    logits[..., columns] = seen.values
    return Prediction("logits", logits, weights=seen.weights)


def _last_step(estimator: Any, x: Any) -> tuple[Any, Any]:
    while isinstance(estimator, Pipeline):
        for _, step in estimator.steps[:-1]:
            if hasattr(step, "transform"):  # Not so for "passthrough".
                x = step.transform(x)
        estimator = estimator[-1]
    return estimator, x


def _regression_outputs(estimator: Any, x: Any) -> Any:
    """Return `(member, row)` for the kinds of estimator that may average, else None."""
    if hasattr(estimator, "predict_members"):
        return estimator.predict_members(x)
    if isinstance(estimator, ensemble.VotingRegressor):
        return np.transpose(estimator.transform(x))
    if not isinstance(estimator, _BAGGED):
        return None
    # Their members were fitted on bare arrays.
    x = validate_data(
        estimator, x, reset=False, accept_sparse="csr", dtype=None, ensure_all_finite=False
    )
    every = [slice(None)] * len(estimator.estimators_)
    inputs = getattr(estimator, "estimators_features_", every)
    pairs = zip(estimator.estimators_, inputs, strict=True)
    return [member.predict(x[:, columns]) for member, columns in pairs]


def _agree(mean: np.ndarray, whole: np.ndarray) -> bool:
    """Compare up to rounding, whatever the units and wherever their zero lies."""
    rounding = 1e-6 if whole.dtype == np.float32 else 1e-13
    whole = whole.astype(np.float64)
    finite = whole[np.isfinite(whole)]
    spread = np.ptp(finite) if finite.size else 0.0
    return np.allclose(mean, whole, rtol=rounding, atol=1e-6 * spread, equal_nan=True)
