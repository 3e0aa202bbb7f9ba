"""A trained ensemble: weights, scaling and how its members are combined."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from pipeline.data.features import Features, Matrix
from pipeline.models.architectures import ARCHITECTURES, Architecture
from pipeline.models.architectures.mlp import MLP
from pipeline.models.bins import NO_BINS, Bins
from pipeline.models.heads import HEADS
from pipeline.models.heads.head import Head
from pipeline.models.scaling import Scaling  # Pickled estimators look for it in this module.

PREDICTION_ELEMENTS = 1 << 22


@dataclass(frozen=True)
class Ensemble:
    """An ensemble's weights, with all that is needed to predict from unscaled rows."""

    architecture: Architecture
    output: str  # the name of its head
    weights: np.ndarray  # (member, parameter)
    inputs: Scaling
    target: Scaling
    votes: np.ndarray | None = None  # (member,): boosting's weights in the median
    bins: Bins = NO_BINS
    lam: float = 0.0  # for a head whose variance depends on it

    @property
    def head(self) -> Head:
        return HEADS[self.output]

    def outputs(self, x: Matrix) -> np.ndarray:
        """Compute raw outputs `(member, output, row)` from scaled x, in the precision of x."""
        x, width = Features.of(x), len(self.weights) * self.architecture.n_units
        weights = self.weights.astype(x.numbers.dtype)
        block = max(1, PREDICTION_ELEMENTS // max(width, 8 * len(self.bins)))
        blocks = [
            self.architecture.outputs(weights, self.bins.expand(x[start : start + block]))
            for start in range(0, max(1, len(x)), block)
        ]
        return np.concatenate(blocks, axis=-1)

    def predict_members(self, x: Matrix) -> np.ndarray:
        """Predict `(member, row)` in the target's units, or logits `(member, row, class)`."""
        return self._decoded(x, self.head.decode)

    def predict_variance(self, x: Matrix) -> np.ndarray:
        """Predict the uncalibrated variance `(row,)`, which is 0 if the head gives none."""
        if self.head.variance is None:
            return np.zeros(len(x))
        return self._decoded(x, self.head.variance, self.lam)

    def _decoded(self, x: Matrix, decode: Callable[..., np.ndarray], *more: Any) -> np.ndarray:
        with np.errstate(all="ignore"):  # A diverged ensemble gives NaN, which says enough.
            scaled = self.inputs.apply_to_features(Features.of(x))
            return decode(self.outputs(scaled).mT, self.target, *more)

    def predict_averaged(self, x: Matrix) -> np.ndarray:
        """Return predictions whose mean over the first axis is the ensemble's.

        They are the members', except under boosting: its median is no mean, and stands alone.
        """
        members = self.predict_members(x)
        return members if self.votes is None else weighted_median(members, self.votes)[None]

    def to_arrays(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Return a JSON description and named arrays, to be stored without a pickle."""
        arrays = {
            "weights": self.weights,
            "input_scaling": np.stack([self.inputs.shift, self.inputs.scale]),
            "target_scaling": np.stack([self.target.shift, self.target.scale]),
        }
        meta = self.architecture.to_json() | {"output": self.output}
        if self.head.variance:
            meta["lam"] = self.lam
        if math.isfinite(self.inputs.limit):
            meta["input_limit"] = self.inputs.limit
        if len(self.bins):
            arrays |= {f"bin_{name}": array for name, array in vars(self.bins).items()}
        return meta, arrays | ({} if self.votes is None else {"votes": self.votes})

    @classmethod
    def from_arrays(cls, meta: dict[str, Any], arrays: dict[str, np.ndarray]) -> Self:
        """Rebuild what `to_arrays` gave. A user's module also needs `meta["network"]`."""
        shape = dict(meta)
        output, kind = shape.pop("output"), shape.pop("architecture", MLP.name)
        (shift, scale), limit = arrays["input_scaling"], shape.pop("input_limit", math.inf)
        scalings = Scaling(shift, scale, limit), Scaling(*arrays["target_scaling"])
        bins = Bins(*(arrays.get(f"bin_{name}", none) for name, none in vars(NO_BINS).items()))
        lam, votes = shape.pop("lam", 0.0), arrays.get("votes")
        architecture = ARCHITECTURES[kind](**shape)
        return cls(architecture, output, arrays["weights"], *scalings, votes, bins, lam)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "network" in state:  # see models/network.py
            shape = dict(vars(state.pop("network")))
            state |= {"output": shape.pop("output"), "architecture": MLP(**shape)}
        vars(self).update(state)


def weighted_median(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weighted median of values `(member, row)`, the lower value at a tie."""
    return np.quantile(values, 0.5, axis=0, weights=weights, method="inverted_cdf")


def predicts_variance(meta: dict[str, Any]) -> bool:
    """Return whether the ensemble that `to_arrays` described predicts a variance."""
    return HEADS[meta["output"]].variance is not None
