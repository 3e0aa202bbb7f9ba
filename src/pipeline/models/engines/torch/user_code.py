"""A user's loss and augmentation: applied to a batch in training, and tried out beforehand.

They are handed copies, since they may well work in place.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from pipeline.errors import InputError, at
from pipeline.models.architectures import Architecture
from pipeline.models.engines.torch.noise import Noise
from pipeline.models.settings import Settings, wants_hidden
from pipeline.plugins.loading import users_code

_N_ROWS = 7


def augmented(augment: Callable[..., Any], x: Tensor, y: Tensor, noise: Noise) -> Any:
    return noise.map("augment", lambda _, x, y: augment(x.clone(), y.clone()), x, y)


def user_losses(settings: Settings, noise: Noise) -> Callable[..., Tensor]:
    """Return the map from a batch's target, outputs and any hidden layer to losses `(fit, row)`.

    Each has the shape that the user's loss takes, behind an axis of fits.
    """
    assert settings.loss is not None
    loss, with_hidden = (
        partial(settings.loss, **dict(settings.loss_params)),
        wants_hidden(settings.loss),
    )

    def one_ensemble(_: object, target: Tensor, outputs: Tensor, *hidden: Tensor) -> tuple[Tensor]:
        more = {"hidden": hidden[0].clone()} if with_hidden else {}
        losses = loss(outputs.clone(), target.clone(), **more)
        if not isinstance(losses, Tensor) or losses.shape != target.shape[:1]:
            raise InputError("loss: it should give one value a row, as .sum((0, 2)) does")
        return (losses,)

    return lambda *tensors: noise.map("loss", one_ensemble, *tensors)[0]


def user_objective(
    settings: Settings,
    noise: Noise,
    outputs: Tensor,
    hidden: Tensor,
    target: Tensor,
    weights: Tensor,
) -> Tensor:
    """Return a scalar whose gradient is that of the user's loss under row weights.

    `hidden` is `(ensemble, member, unit, row)`, and `weights` is `(ensemble, member or 1, 1, row)`.
    """
    signals = [outputs, hidden]
    if weights.shape[1] > 1:
        # The loss has summed over members already, so each one's bag scales its gradient instead.
        signals = [signal.detach() + weights * (signal - signal.detach()) for signal in signals]
        weights = torch.ones_like(weights)
    losses = user_losses(settings, noise)(target[:, 0].mT, *(signal.mT for signal in signals))
    return (losses * weights[:, 0, 0]).sum()


def try_out(
    settings: Settings, architecture: Architecture, *, n_inputs: int, one_hot: bool
) -> None:
    """Raise an InputError for a loss or an augmentation that would fail in training."""
    if settings.loss:
        n_hidden = architecture.to_json().get("n_hidden", 1)
        shape = settings.n_members, n_hidden, architecture.n_outputs
        with at("loss"):
            _try_loss(settings.loss, settings.loss_params, shape, one_hot=one_hot)
    if settings.augment:
        with at("augment"):
            _try_augment(settings.augment, n_inputs, architecture.n_outputs if one_hot else 1)


def _try_loss(
    loss: Callable[..., Any], params: Any, shape: tuple[int, int, int], *, one_hot: bool
) -> None:
    """Call the loss on one ensemble, then on two. `shape` is (members, hidden units, outputs)."""
    (n_members, n_hidden, n_outputs), random = shape, torch.Generator().manual_seed(0)
    outputs = torch.randn(n_members, _N_ROWS, n_outputs, generator=random, requires_grad=True)
    hidden = torch.rand(n_members, _N_ROWS, n_hidden, generator=random, requires_grad=True)
    target = torch.randn(_N_ROWS, n_outputs, generator=random)
    if one_hot:
        target = (target == target.max(dim=1, keepdim=True).values).float()

    def call(outputs: Tensor, target: Tensor, hidden: Tensor) -> Any:
        extra = {"hidden": hidden} if wants_hidden(loss) else {}
        return loss(outputs, target, **dict(params), **extra)

    given = f"outputs {tuple(outputs.shape)}, target {tuple(target.shape)}"
    given += "".join(f", {name}={value!r}" for name, value in params)
    with users_code(f"with {given}, it"):
        value = call(outputs * 1, target.clone(), hidden * 1)
        if not isinstance(value, Tensor) or value.shape != (_N_ROWS,):
            tensor = isinstance(value, Tensor)
            received = f"shape {tuple(value.shape)}" if tensor else f"a {type(value).__name__}"
            raise InputError(
                f"expected a tensor of shape ({_N_ROWS},), one value a row, and received "
                f"{received} for {given}. Sum over members and outputs with .sum((0, 2))"
            )
        if not value.isfinite().all():
            raise InputError(f"it gives NaN or infinity for {given}")
        if value.requires_grad:
            value.sum().backward()
        if outputs.grad is None or not outputs.grad.any():
            raise InputError(
                "it has no gradient with respect to the outputs. Compute it with torch, and "
                "without .detach(), .item() or .numpy()"
            )
        if not all(leaf.grad is None or leaf.grad.isfinite().all() for leaf in (outputs, hidden)):
            raise InputError(f"its gradient is NaN or infinite for {given}")
    with users_code("mapped over ensembles by torch.vmap, which forbids `if` on a tensor, it"):
        pairs = [torch.stack([tensor, tensor]) for tensor in (outputs, target, hidden)]
        torch.vmap(call, randomness="different")(*pairs)


def _try_augment(augment: Callable[..., Any], n_inputs: int, n_targets: int) -> None:
    x, y = torch.ones(2, _N_ROWS, n_inputs), torch.ones(2, _N_ROWS, n_targets)
    with users_code("it"):
        result = augmented(augment, x, y, Noise([0, 1], 0.0, x.device))
    if not isinstance(result, tuple) or [part.shape for part in result] != [x.shape, y.shape]:
        raise InputError("it should return (x, y) in the shapes that it was given")
