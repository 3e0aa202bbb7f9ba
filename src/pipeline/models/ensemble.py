"""A trained ensemble: weights, scaling and how its members are combined."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from pipeline.models.architectures import ARCHITECTURES, Architecture
from pipeline.models.architectures.mlp import MLP
from pipeline.models.heads import HEADS
from pipeline.models.heads.head import Head
from pipeline.models.scaling import Scaling  # Pickled estimators look for it in this module.

PREDICTION_ELEMENTS = 1 << 22


@dataclass(frozen=True)
class Ensemble:
    architecture: Architecture
    output: str  # the name of its head
    weights: np.ndarray  # (member, parameter)
    inputs: Scaling
    target: Scaling
    votes: np.ndarray | None = None  # (member,): boosting's weights in the median

    @property
    def head(self) -> Head:
        return HEADS[self.output]

    def predict_members(self, x: np.ndarray) -> np.ndarray:
        """`(member, row)` in the target's units, or logits `(member, row, class)`."""
        weights = self.weights.astype(np.float64)
        block = max(1, PREDICTION_ELEMENTS // (len(weights) * self.architecture.n_units))
        with np.errstate(all="ignore"):  # A diverged ensemble gives NaN, which says enough.
            blocks = [
                self.architecture.outputs(weights, self.inputs.apply(x[start : start + block]))
                for start in range(0, max(1, len(x)), block)
            ]
            return self.head.decode(np.concatenate(blocks, axis=-1).mT, self.target)

    def predict_averaged(self, x: np.ndarray) -> np.ndarray:
        """Predictions whose mean over the first axis is the ensemble's.

        They are the members', except under boosting: its median is no mean, and stands alone.
        """
        members = self.predict_members(x)
        return members if self.votes is None else weighted_median(members, self.votes)[None]

    def to_arrays(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        arrays = {
            "weights": self.weights,
            "input_scaling": np.stack([self.inputs.shift, self.inputs.scale]),
            "target_scaling": np.stack([self.target.shift, self.target.scale]),
        }
        meta = self.architecture.to_json() | {"output": self.output}
        return meta, arrays | ({} if self.votes is None else {"votes": self.votes})

    @classmethod
    def from_arrays(cls, meta: dict[str, Any], arrays: dict[str, np.ndarray]) -> Self:
        """For a user's module, `meta` also needs the class itself, as `network`."""
        shape = dict(meta)
        output, kind = shape.pop("output"), shape.pop("architecture", MLP.name)
        scalings = Scaling(*arrays["input_scaling"]), Scaling(*arrays["target_scaling"])
        architecture = ARCHITECTURES[kind](**shape)
        return cls(architecture, output, arrays["weights"], *scalings, arrays.get("votes"))

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "network" in state:  # see models/network.py
            shape = dict(vars(state.pop("network")))
            state |= {"output": shape.pop("output"), "architecture": MLP(**shape)}
        vars(self).update(state)


def weighted_median(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each row of values `(member, row)`, the least with half the weight at or below."""
    return np.quantile(values, 0.5, axis=0, weights=weights, method="inverted_cdf")
