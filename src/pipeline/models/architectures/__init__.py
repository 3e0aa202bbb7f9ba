"""What a member is. To add a kind, write an Architecture and list it here."""

from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import numpy as np

from pipeline.models.architectures.mlp import MLP
from pipeline.models.architectures.module import UserModule
from pipeline.models.settings import Settings

if TYPE_CHECKING:
    from torch import Tensor

    from pipeline.models.engines.torched.noise import Noise


class Architecture(Protocol):
    """A frozen dataclass. It holds a shape, and is handed the weights, `(member, parameter)`."""

    name: ClassVar[str]

    def __hash__(self) -> int: ...

    @classmethod
    def design(
        cls, settings: Settings, *, n_rows: int, n_inputs: int, n_outputs: int
    ) -> "Architecture": ...

    @property
    def n_inputs(self) -> int: ...

    @property
    def n_outputs(self) -> int: ...

    @property
    def n_units(self) -> int:
        """The values that one member computes for one row, which decide the memory it needs."""

    @property
    def trained(self) -> np.ndarray:
        """`(parameter,)`: False for a weight that stays as it starts."""

    def check(self, settings: Settings) -> None:
        """Raises an InputError if it cannot be trained with these settings."""

    def initial_weights(self, seed: int, settings: Settings) -> np.ndarray:
        """A member's start does not depend on how many others there are."""

    def layers(self, weights: Any) -> list[Any]:
        """An array or a tensor `(..., parameter)` as one view a layer."""

    def outputs(self, weights: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Predict `(member, output, row)` from scaled x `(row, input)`."""

    def forward(
        self, layers: list["Tensor"], x: "Tensor", noise: "Noise | None"
    ) -> tuple["Tensor", "Tensor"]:
        """The outputs and the last hidden layer, `(ensemble, member, unit, row)`, for autograd.

        x is `(ensemble, row, input)`. There is noise only in a training step.
        """

    def to_json(self) -> dict[str, Any]:
        """Its fields, and its name as `architecture` unless it is the MLP."""


ARCHITECTURES: dict[str, type[Architecture]] = {kind.name: kind for kind in (MLP, UserModule)}


def design(settings: Settings, *, n_rows: int, n_inputs: int, n_classes: int) -> Architecture:
    """The member that these settings mean on this data. `n_classes` is 0 for regression."""
    n_outputs = settings.head(n_classes).n_outputs(n_classes)
    kind = ARCHITECTURES[UserModule.name if settings.network else MLP.name]
    return kind.design(settings, n_rows=n_rows, n_inputs=n_inputs, n_outputs=n_outputs)
