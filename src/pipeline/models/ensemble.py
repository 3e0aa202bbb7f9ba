"""A trained ensemble: weights, scaling and how its members are combined."""

from dataclasses import asdict, dataclass
from typing import Any, Literal, Self

import numpy as np

from pipeline.models.network import Network

PREDICTION_ELEMENTS = 1 << 22


@dataclass(frozen=True)
class Scaling:
    """`(value − shift) / scale`, a column at a time."""

    shift: np.ndarray
    scale: np.ndarray

    @classmethod
    def fit(
        cls,
        values: np.ndarray,
        weights: np.ndarray,
        kind: bool | Literal["range"],
        *,
        low: float = 0.0,
    ) -> Self:
        """From values `(row, column)`. The kind "range" maps them onto [low, 1]."""
        least, span = values.min(axis=0), np.ptp(values, axis=0)
        if not kind:
            return cls(np.zeros_like(least), np.ones_like(least))
        if kind == "range":
            scale = span / (1 - low)
            shift = least - low * scale
        else:
            shift = np.average(values, axis=0, weights=weights)
            scale = np.sqrt(np.average((values - shift) ** 2, axis=0, weights=weights))
        # A constant column's deviation is rounding error, so it is told by its span.
        return cls(shift, np.where(span > 0, scale, 1.0))

    def apply(self, values: np.ndarray) -> np.ndarray:
        return (values - self.shift) / self.scale


@dataclass(frozen=True)
class Ensemble:
    network: Network
    weights: np.ndarray  # (member, parameter)
    inputs: Scaling
    target: Scaling
    votes: np.ndarray | None = None  # (member,): boosting's weights in the median

    def predict_members(self, x: np.ndarray) -> np.ndarray:
        """`(member, row)` in the target's units, or logits `(member, row, class)`."""
        weights = self.weights.astype(np.float64)
        block = max(1, PREDICTION_ELEMENTS // (len(weights) * self.network.n_hidden))
        with np.errstate(all="ignore"):  # A diverged ensemble gives NaN, which says enough.
            blocks = [
                self.network.activations(weights, self.inputs.apply(x[start : start + block]))[-1]
                for start in range(0, max(1, len(x)), block)
            ]
            outputs = np.concatenate(blocks, axis=-1).transpose(0, 2, 1)
            if self.network.output == "linear":
                return outputs[..., 0] * self.target.scale + self.target.shift
            if self.network.output == "softmax":
                return outputs
            if self.network.n_outputs == 1:
                return np.concatenate([np.zeros_like(outputs), outputs], axis=-1)
            # One sigmoid a class: a softmax of these logs is the sigmoids over their sum.
            return -np.logaddexp(0, -outputs)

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
        return asdict(self.network), arrays | ({} if self.votes is None else {"votes": self.votes})

    @classmethod
    def from_arrays(cls, network: dict[str, Any], arrays: dict[str, np.ndarray]) -> Self:
        scalings = Scaling(*arrays["input_scaling"]), Scaling(*arrays["target_scaling"])
        return cls(Network(**network), arrays["weights"], *scalings, arrays.get("votes"))


def weighted_median(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each row of values `(member, row)`, the least with half the weight at or below."""
    return np.quantile(values, 0.5, axis=0, weights=weights, method="inverted_cdf")
