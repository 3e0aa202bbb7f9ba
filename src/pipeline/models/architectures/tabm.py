"""TabM (Gorishniy, Kotelnikov and Babenko 2025): members that share their weight matrices.

In each hidden layer member m computes ((x ⊙ rₘ) W) ⊙ sₘ + bₘ, with one W for all. Each has its own
output layer. The whole ensemble is one line of weights, `(1, parameter)`.
"""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from pipeline.data.features import Matrix, weighted_sums
from pipeline.errors import InputError
from pipeline.models.architectures.mlp import ACTIVATIONS, activate, unflatten
from pipeline.models.settings import Activation, Settings
from pipeline.seeds import generator

if TYPE_CHECKING:
    from torch import Tensor

    from pipeline.models.engines.torch.noise import Noise


@dataclass(frozen=True)
class TabM:
    name: ClassVar[str] = "tabm"
    shared: ClassVar[bool] = True

    n_inputs: int
    n_hidden: int
    n_layers: int
    n_outputs: int
    activation: Activation
    n_members: int
    ramp_columns: Sequence[int]

    @classmethod
    def design(
        cls, settings: Settings, *, n_rows: int, n_inputs: int, n_outputs: int, ramps: Sequence[int]
    ) -> Self:
        if settings.n_hidden == "auto" or not settings.n_layers or settings.activation == "maxout":
            raise InputError("tabm takes none of n_hidden auto, n_layers 0 and activation maxout")
        if settings.sequential:
            raise InputError("tabm's members share weights, so they cannot be trained in turn")
        shape = settings.n_hidden, settings.n_layers, n_outputs, settings.activation
        return cls(n_inputs, *shape, settings.n_members, tuple(ramps))

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """The shapes of W, r, s and b in each hidden layer, then of the output weights and bias."""
        members, units, shapes = self.n_members, self.n_hidden, []
        for inputs in [self.n_inputs] + [units] * (self.n_layers - 1):
            shapes += [(1, units, inputs), (members, 1, inputs), *[(members, units, 1)] * 2]
        return [*shapes, (members, self.n_outputs, units), (members, self.n_outputs, 1)]

    @property
    def n_units(self) -> int:
        return 2 * self.n_hidden * self.n_layers + self.n_outputs

    @property
    def n_products(self) -> int:
        return self.n_hidden * (
            self.n_inputs + (self.n_layers - 1) * self.n_hidden + self.n_outputs
        )

    @property
    def trained(self) -> np.ndarray:
        return np.ones(sum(map(np.prod, self.shapes)), dtype=bool)

    def check(self, settings: Settings) -> None:
        """Accept any settings that `design` accepted."""

    def layers(self, weights: Any) -> list[Any]:
        return unflatten(weights[..., 0, :], self.shapes)

    def initial_weights(self, seed: int, settings: Settings) -> np.ndarray:
        """Draw the starting weights. Members differ only in output layers and input signs."""
        weights = np.ones((1, self.trained.size), np.float32)
        *hidden, last, last_bias = layers = self.layers(weights)

        def uniform(shape: tuple[int, ...], fan_in: int, *names: Any) -> np.ndarray:
            limit = settings.init_scale or fan_in**-0.5
            return generator(seed, "weights", *names).uniform(-limit, limit, shape)

        for depth, (shared, bias) in enumerate(zip(hidden[0::4], hidden[3::4], strict=True)):
            shared[:] = uniform(shared.shape, shared.shape[-1], "shared", depth)
            bias[:] = uniform(bias.shape[1:], shared.shape[-1], "bias", depth)
        # An input's ramps take its sign, so that one W describes its curve to every member.
        columns = [*range(self.n_inputs - len(self.ramp_columns)), *self.ramp_columns]
        for member in range(self.n_members):
            signs = generator(seed, "signs", member).choice([-1, 1], self.n_inputs)
            layers[1][member] = signs[columns]
            last[member] = uniform(last.shape[1:], self.n_hidden, "output", member)
            last_bias[member] = uniform(last_bias.shape[1:], self.n_hidden, "output bias", member)
        return weights

    def outputs(self, weights: np.ndarray, x: Matrix) -> np.ndarray:
        activation = ACTIVATIONS[self.activation]
        first = partial(weighted_sums, x=x)
        return _forward(self.layers(weights), first, activation, lambda hidden: hidden)[0]

    def forward(
        self, layers: list["Tensor"], x: "Tensor", noise: "Noise | None"
    ) -> tuple["Tensor", "Tensor"]:
        return _forward(
            layers,
            lambda weights: weights @ x.mT[:, None],
            lambda sums: activate(sums, self.activation),
            noise.dropped if noise else lambda hidden: hidden,
        )

    def to_json(self) -> dict[str, Any]:
        return {"architecture": self.name} | asdict(self)


def _forward(
    layers: list[Any],
    first_sums: Callable[[Any], Any],
    activation: Callable[[Any], Any],
    drop: Callable[[Any], Any],
) -> tuple[Any, Any]:
    """Compute the outputs and the last hidden layer, from arrays or tensors.

    `first_sums` multiplies weights by the inputs. r and s scale W, which is smaller than the rows.
    """
    signal = None
    for first in range(0, len(layers) - 2, 4):
        shared, r, s, bias = layers[first : first + 4]
        weights = s * shared * r
        hidden = activation((weights @ signal if first else first_sums(weights)) + bias)
        signal = drop(hidden)
    return layers[-2] @ signal + layers[-1], hidden
