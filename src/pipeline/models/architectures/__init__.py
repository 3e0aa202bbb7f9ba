"""The kinds of member. To add one, write an Architecture and list it here."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import numpy as np

from pipeline.data.features import Matrix
from pipeline.errors import InputError
from pipeline.models.architectures.mlp import MLP
from pipeline.models.architectures.module import UserModule
from pipeline.models.architectures.tabm import TabM
from pipeline.models.settings import Settings

if TYPE_CHECKING:
    from torch import Tensor

    from pipeline.models.engines.torch.noise import Noise


class Architecture(Protocol):
    """A member's shape, as a frozen dataclass that is handed weights `(member, parameter)`.

    Where members share weights, one line holds them all, and the members stop together.
    """

    name: ClassVar[str]
    shared: ClassVar[bool]  # whether one line holds all members

    def __hash__(self) -> int: ...

    @classmethod
    def design(
        cls, settings: Settings, *, n_rows: int, n_inputs: int, n_outputs: int, ramps: Sequence[int]
    ) -> "Architecture":
        """Build the shape that these settings mean for data of this size.

        The last inputs are the ramps of `bins`, and `ramps` names the input behind each.
        """

    @property
    def n_inputs(self) -> int: ...

    @property
    def n_outputs(self) -> int: ...

    @property
    def n_units(self) -> int:
        """The number of values that a member computes for one row, which decides its memory."""

    @property
    def n_products(self) -> int:
        """The number of multiplications by a weight that a member does for one row."""

    @property
    def trained(self) -> np.ndarray:
        """A mask `(parameter,)` of the weights that training changes."""

    def check(self, settings: Settings) -> None:
        """Raise an InputError if it cannot be trained with these settings."""

    def initial_weights(self, seed: int, settings: Settings) -> np.ndarray:
        """Draw the starting weights. A member's do not depend on how many others there are."""

    def layers(self, weights: Any) -> list[Any]:
        """Split an array or a tensor `(..., parameter)` into one view for each layer."""

    def outputs(self, weights: np.ndarray, x: Matrix) -> np.ndarray:
        """Predict `(member, output, row)` from scaled x `(row, input)`."""

    def forward(
        self, layers: list["Tensor"], x: "Tensor", noise: "Noise | None"
    ) -> tuple["Tensor", "Tensor"]:
        """Compute the outputs and last hidden layer, `(ensemble, member, unit, row)`, in torch.

        x is `(ensemble, row, input)`. There is noise only in a training step.
        """

    def to_json(self) -> dict[str, Any]:
        """Return its fields, with its name as `architecture` unless it is the MLP."""


BUILT_IN: dict[str, type[Architecture]] = {kind.name: kind for kind in (MLP, TabM)}
ARCHITECTURES = BUILT_IN | {UserModule.name: UserModule}


def design(
    settings: Settings, *, n_rows: int, n_inputs: int, n_classes: int, ramps: Sequence[int] = ()
) -> Architecture:
    """Build the architecture that these settings mean. `n_classes` is 0 for regression."""
    if settings.architecture not in BUILT_IN:
        names = ", ".join(BUILT_IN)
        raise InputError(f"architecture: should be {names}, got {settings.architecture!r}")
    kind = UserModule if settings.network else BUILT_IN[settings.architecture]
    n_outputs, n_inputs = settings.head(n_classes).n_outputs(n_classes), n_inputs + len(ramps)
    return kind.design(settings, n_rows=n_rows, n_inputs=n_inputs, n_outputs=n_outputs, ramps=ramps)
