"""The shape of a member, its starting weights, and its forward pass in NumPy.

A member's weights are one flat vector: layer after layer, each `(unit, input + 1)` with the bias
last. Prediction needs neither engine, so a stored model loads quickly and anywhere.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline.models.settings import Activation, Output, Settings
from pipeline.seeds import generator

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
class Network:
    """The architecture that all members of an ensemble share."""

    n_inputs: int
    n_hidden: int
    n_layers: int
    n_outputs: int
    activation: Activation
    output: Output

    @property
    def shapes(self) -> list[tuple[int, int]]:
        """`(unit, input + 1)` for each layer. A maxout unit takes two neighbouring rows."""
        sums = self.n_hidden * (2 if self.activation == "maxout" else 1)
        fan_in = [self.n_inputs] + [self.n_hidden] * self.n_layers
        fan_out = [sums] * self.n_layers + [self.n_outputs]
        return [(units, inputs + 1) for units, inputs in zip(fan_out, fan_in, strict=True)]

    @property
    def n_parameters(self) -> int:
        return sum(units * inputs for units, inputs in self.shapes)

    def layers(self, weights: Any) -> list[Any]:
        """Views `(..., unit, input + 1)` of an array or a tensor `(..., parameter)`."""
        views, start = [], 0
        for units, inputs in self.shapes:
            block = weights[..., start : start + units * inputs]
            views.append(block.reshape(*weights.shape[:-1], units, inputs))
            start += units * inputs
        return views

    def initial_weights(self, seed: int, members: range, scale: float | None) -> np.ndarray:
        """`(member, parameter)`. A member's start does not depend on how many others there are."""
        limits = np.concatenate(
            [
                np.full(units * inputs, scale or (inputs - 1) ** -0.5)
                for units, inputs in self.shapes
            ]
        )
        draws = [generator(seed, "weights", member).random(len(limits)) for member in members]
        return ((2 * np.array(draws) - 1) * limits).astype(np.float32)

    def activations(self, weights: np.ndarray, x: np.ndarray) -> list[np.ndarray]:
        """Each hidden layer and then the outputs, `(member, unit, row)`, for x `(row, input)`."""
        signal, signals = x.T, []
        for depth, layer in enumerate(self.layers(weights)):
            signal = layer[..., :-1] @ signal + layer[..., -1:]
            if depth < self.n_layers:
                signal = ACTIVATIONS[self.activation](signal)
            signals.append(signal)
        return signals


def design_network(settings: Settings, *, n_rows: int, n_inputs: int, n_classes: int) -> Network:
    """The network that these settings mean on this data. `n_classes` is 0 for regression."""
    output = settings.output_for(classification=n_classes > 0)
    one_unit = output == "linear" or (output != "softmax" and n_classes == 2)
    n_outputs = 1 if one_unit else n_classes

    def with_width(width: int) -> Network:
        return Network(n_inputs, width, settings.n_layers, n_outputs, settings.activation, output)

    if settings.n_hidden != "auto":
        return with_width(settings.n_hidden)
    budget = n_rows / ROWS_PER_PARAMETER
    widths = range(1, max(2, int(budget)))
    return with_width(min(widths, key=lambda width: abs(with_width(width).n_parameters - budget)))
