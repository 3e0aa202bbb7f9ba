"""A user's own nn.Module as the member. torch is imported only when one is used."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from pipeline.data.features import Matrix
from pipeline.errors import InputError
from pipeline.models.architectures.mlp import unflatten
from pipeline.models.heads import HEADS
from pipeline.models.settings import Settings, wants_hidden
from pipeline.seeds import seed_from

if TYPE_CHECKING:
    from torch import Tensor

    from pipeline.models.architectures.stacked import StackedModule
    from pipeline.models.engines.torch.noise import Noise


@dataclass(frozen=True)
class UserModule:
    """A user's module, whose weights are its parameters and then its buffers, in torch's order."""

    name: ClassVar[str] = "module"
    shared: ClassVar[bool] = False

    network: Callable[..., Any]
    n_inputs: int
    n_outputs: int
    arguments: dict[str, Any] = field(compare=False)

    @classmethod
    def design(
        cls, settings: Settings, *, n_rows: int, n_inputs: int, n_outputs: int, ramps: Sequence[int]
    ) -> Self:
        assert settings.network
        return cls(settings.network, n_inputs, n_outputs, dict(settings.network_params))

    @cached_property
    def stacked(self) -> "StackedModule":
        from pipeline.models.architectures.stacked import StackedModule

        return StackedModule(self.network, self.n_inputs, self.n_outputs, self.arguments)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "stacked"}

    def check(self, settings: Settings) -> None:
        if settings.loss and wants_hidden(settings.loss):
            raise InputError("a loss cannot take `hidden` from your own network, only its outputs")
        start = self.stacked.initial_weights(0)
        if not np.array_equal(start, self.stacked.initial_weights(0), equal_nan=True):
            raise InputError(
                f"{self.stacked.call} starts from random values that no seed decides. "
                "Draw them from torch"
            )
        # Under `output: auto`, one output means regression and more mean classes.
        head = HEADS.get(settings.output) or settings.head(
            self.n_outputs if self.n_outputs > 1 else 0
        )
        noiseless_gradient = bool(settings.gradient_tolerance) or settings.optimizer == "lbfgs"
        noisy = self.stacked.try_out(head, gradient_in_evaluation=noiseless_gradient)
        if noisy and settings.optimizer == "lbfgs":
            raise InputError("optimizer lbfgs needs a network without dropout or other noise")
        alike = np.array_equal(start, self.stacked.initial_weights(1))
        if alike and settings.n_members > 1 and not (noisy or settings.bootstrap):
            raise InputError(
                f"{self.stacked.call} gives every member the same starting weights. "
                "Draw them at random, and leave out torch.manual_seed"
            )

    @property
    def n_units(self) -> int:
        return max(1, sum(shape[0] for shape in self.stacked.shapes if len(shape) > 1))

    @property
    def n_products(self) -> int:
        return self.trained.size

    @property
    def trained(self) -> np.ndarray:
        return np.repeat(self.stacked.trained, [shape.numel() for shape in self.stacked.shapes])

    def initial_weights(self, seed: int, settings: Settings) -> np.ndarray:
        seeds = (seed_from(seed, "weights", member) for member in range(settings.n_members))
        return np.stack([self.stacked.initial_weights(member) for member in seeds])

    def layers(self, weights: Any) -> list[Any]:
        return unflatten(weights, self.stacked.shapes)

    def outputs(self, weights: np.ndarray, x: Matrix) -> np.ndarray:
        import torch

        arrays = weights, np.asarray(x)
        members, rows = (torch.tensor(array[None], dtype=torch.float32) for array in arrays)
        return self.forward(self.layers(members), rows, None)[0][0].detach().double().numpy()

    def forward(
        self, layers: list["Tensor"], x: "Tensor", noise: "Noise | None"
    ) -> tuple["Tensor", "Tensor"]:
        outputs = self.stacked(layers, x, noise).mT
        return outputs, outputs

    def to_json(self) -> dict[str, Any]:
        shape = {"n_inputs": self.n_inputs, "n_outputs": self.n_outputs}
        return {"architecture": self.name, "arguments": self.arguments} | shape
