"""A fitted estimator, with what it needs to predict from a table's rows."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from sklearn.preprocessing import StandardScaler

from pipeline.data.columns import as_frame
from pipeline.data.table import Column
from pipeline.methods.members import Members, any_members
from pipeline.plugins.loading import users_code
from pipeline.record.files import Arrays

if TYPE_CHECKING:
    from pipeline.methods.method import InputForm, Sample


@dataclass(frozen=True, eq=False)
class Inputs:
    """The map from a table's rows to what an estimator takes."""

    form: "InputForm"
    columns: Sequence[Column]
    encode: Callable[[Any], Any]
    scaling: np.ndarray  # (2, feature): the means and deviations, if the form is "scaled"

    @classmethod
    def fit(cls, form: "InputForm", sample: "Sample") -> Self:
        assert sample.rows is not None
        scaling = np.empty((2, 0))
        if form == "scaled":
            scaler = StandardScaler().fit(np.asarray(sample.x))
            scaling = np.stack([scaler.mean_, scaler.scale_])
        return cls(form, sample.rows.columns, sample.encode, scaling)

    def __call__(self, rows: Any) -> Any:
        match self.form:
            case "scaled":
                return (np.asarray(self.encode(rows)) - self.scaling[0]) / self.scaling[1]
            case "encoded":
                return np.asarray(self.encode(rows))
            case "codes":
                return np.asarray(rows)
            case "whole codes":
                codes = [at for at, column in enumerate(self.columns) if column.kind == "category"]
                filled = pd.DataFrame(rows).fillna(dict.fromkeys(codes, -1))
                return filled.astype(dict.fromkeys(codes, int))
            case "raw":
                return as_frame(rows, self.columns)


@dataclass(frozen=True, eq=False)
class FittedEstimator:
    """An estimator that was fitted to `labels[y]`, or to `(y − centre) / scale`."""

    estimator: Any
    inputs: Inputs
    labels: np.ndarray  # empty for regression
    centre: float
    scale: float

    @users_code("predicting")
    def members(self, rows: Any) -> Members:
        """Predict by member, in the target's units or as logits."""
        found = any_members(self.estimator, self.inputs(rows), self.labels)
        values = found.prediction.values * self.scale + self.centre
        return found._replace(prediction=replace(found.prediction, values=values))

    @users_code("predicting its variance")
    def variance(self, rows: Any) -> np.ndarray:
        """Predict its own variance `(row,)`, which is 0 if it has none."""
        if len(self.labels) or not (own := variance_of(self.estimator)):
            return np.zeros(len(rows))
        return self.scale**2 * np.ravel(own(self.inputs(rows))).astype(float)

    def to_arrays(self, pickle: Callable[[Any], bytes]) -> tuple[dict[str, Any], Arrays]:
        """Return a JSON description and named arrays. Only the estimator itself is pickled."""
        meta = {"inputs": self.inputs.form, "labels": self.labels.tolist()}
        meta |= {"centre": float(self.centre), "scale": float(self.scale)}
        pickled = np.frombuffer(pickle(self.estimator), np.uint8)
        return meta, {"input_scaling": self.inputs.scaling, "pickle": pickled}

    @classmethod
    def from_arrays(
        cls,
        meta: dict[str, Any],
        arrays: Arrays,
        unpickle: Callable[[bytes], Any],
        columns: Sequence[Column],
        encode: Callable[[Any], Any],
    ) -> Self:
        inputs = Inputs(meta["inputs"], columns, encode, arrays["input_scaling"])
        estimator = unpickle(arrays["pickle"].tobytes())
        return cls(estimator, inputs, np.array(meta["labels"]), meta["centre"], meta["scale"])


def variance_of(estimator: Any) -> Callable[[Any], Any] | None:
    """Find a regressor's own variance: that of `return_std`, or of NGBoost's distribution."""
    if "return_std" in inspect.signature(estimator.predict).parameters:
        return lambda x: np.square(estimator.predict(x, return_std=True)[1])
    if hasattr(estimator, "pred_dist"):
        return lambda x: estimator.pred_dist(x).dist.var()
    return None
