"""The built-in member: fully connected layers, each `(unit, input + 1)` with the bias last.

It predicts in NumPy, so a stored model loads quickly and without torch.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from pipeline.data.features import Matrix, weighted_sums
from pipeline.models.settings import Activation, Settings
from pipeline.seeds import generator

if TYPE_CHECKING:
    from torch import Tensor

    from pipeline.models.engines.torch.noise import Noise

LEAKY_SLOPE = 0.1
ROWS_PER_PARAMETER = 10

ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "sigmoid": lambda sums: 0.5 + 0.5 * np.tanh(0.5 * sums),
    "tanh": np.tanh,
    "relu": lambda sums: np.maximum(sums, 0),
    "leaky_relu": lambda sums: np.maximum(sums, LEAKY_SLOPE * sums),
    "elu": lambda sums: np.maximum(sums, np.expm1(np.minimum(sums, 0))),
    "maxout": lambda sums: np.maximum(sums[..., 0::2, :], sums[..., 1::2, :]),
}


@dataclass(frozen=True)
class MLP:
    name: ClassVar[str] = "mlp"
    shared: ClassVar[bool] = False

    n_inputs: int
    n_hidden: int
    n_layers: int
    n_outputs: int
    activation: Activation

    @classmethod
    def design(
        cls, settings: Settings, *, n_rows: int, n_inputs: int, n_outputs: int, ramps: Sequence[int]
    ) -> "MLP":
        def with_width(width: int) -> "MLP":
            return cls(n_inputs, width, settings.n_layers, n_outputs, settings.activation)

        if settings.n_hidden != "auto":
            return with_width(settings.n_hidden)
        budget = n_rows / ROWS_PER_PARAMETER
        candidates = map(with_width, range(1, max(2, int(budget))))
        return min(candidates, key=lambda candidate: abs(candidate.n_parameters - budget))

    @property
    def shapes(self) -> list[tuple[int, int]]:
        """Each layer's shape, `(unit, input + 1)`. A maxout unit takes two neighbouring rows."""
        sums = self.n_hidden * (2 if self.activation == "maxout" else 1)
        fan_in = [self.n_inputs] + [self.n_hidden] * self.n_layers
        fan_out = [sums] * self.n_layers + [self.n_outputs]
        return [(units, inputs + 1) for units, inputs in zip(fan_out, fan_in, strict=True)]

    @property
    def n_parameters(self) -> int:
        return sum(units * inputs for units, inputs in self.shapes)

    @property
    def n_units(self) -> int:
        return sum(units for units, _ in self.shapes)

    @property
    def n_products(self) -> int:
        return self.n_parameters

    @property
    def trained(self) -> np.ndarray:
        return np.ones(self.n_parameters, dtype=bool)

    def check(self, settings: Settings) -> None:
        """Accept any settings."""

    def layers(self, weights: Any) -> list[Any]:
        return unflatten(weights, self.shapes)

    def initial_weights(self, seed: int, settings: Settings) -> np.ndarray:
        scale, members = settings.init_scale, range(settings.n_members)
        limits = np.concatenate(
            [
                np.full(units * inputs, scale or (inputs - 1) ** -0.5)
                for units, inputs in self.shapes
            ]
        )
        draws = [generator(seed, "weights", member).random(len(limits)) for member in members]
        return ((2 * np.array(draws) - 1) * limits).astype(np.float32)

    def activations(self, weights: np.ndarray, x: Matrix) -> list[np.ndarray]:
        """Compute each hidden layer and then the outputs, `(member, unit, row)`."""
        signals: list[np.ndarray] = []
        for depth, layer in enumerate(self.layers(weights)):
            signal = layer[..., :-1] @ signals[-1] if depth else weighted_sums(layer[..., :-1], x)
            signal += layer[..., -1:]
            if depth < self.n_layers:
                signal = ACTIVATIONS[self.activation](signal)
            signals.append(signal)
        return signals

    def outputs(self, weights: np.ndarray, x: Matrix) -> np.ndarray:
        return self.activations(weights, x)[-1]

    def forward(
        self, layers: list["Tensor"], x: "Tensor", noise: "Noise | None"
    ) -> tuple["Tensor", "Tensor"]:
        signal, hidden = x.mT[:, None], None
        for layer in layers[:-1]:
            hidden = activate(layer[..., :-1] @ signal + layer[..., -1:], self.activation)
            signal = noise.dropped(hidden) if noise else hidden
        outputs = layers[-1][..., :-1] @ signal + layers[-1][..., -1:]
        return outputs, outputs.clone() if hidden is None else hidden

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def activate(sums: "Tensor", activation: Activation) -> "Tensor":
    """Apply one of `ACTIVATIONS` in torch, to sums `(..., unit, row)`."""
    import torch

    if activation == "maxout":
        return torch.maximum(sums[..., 0::2, :], sums[..., 1::2, :])
    slope = [LEAKY_SLOPE] if activation == "leaky_relu" else []
    return getattr(torch.nn.functional, activation)(sums, *slope)


def unflatten(weights: Any, shapes: Iterable[tuple[int, ...]]) -> list[Any]:
    """Split an array or a tensor `(..., parameter)` into views `(..., *shape)`, end to end."""
    views, start = [], 0
    for shape in shapes:
        block = weights[..., start : (start := start + math.prod(shape))]
        views.append(block.reshape(*weights.shape[:-1], *shape))
    return views
