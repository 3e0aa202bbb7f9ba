"""The built-in objective and its gradient, and a user's loss mapped over ensembles.

Outputs are `(ensemble, member, output, row)` and targets `(ensemble, 1, output, row)`.
"""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from pipeline.models.settings import Output, Settings


def row_losses(outputs: Tensor, target: Tensor, kind: Output) -> Tensor:
    """The plain loss, with an output axis of length 1."""
    if kind == "softmax":
        terms = -target * outputs.log_softmax(-2)
    elif kind == "sigmoid":
        terms = torch.nn.functional.softplus(outputs) - outputs * target
    else:
        terms = 0.5 * ((outputs if kind == "linear" else outputs.sigmoid()) - target) ** 2
    return terms.sum(-2, keepdim=True)


def row_gradients(outputs: Tensor, target: Tensor, kind: Output) -> Tensor:
    """The derivative of `row_losses` by the outputs."""
    if kind == "linear":
        return outputs - target
    if kind == "softmax":
        return outputs.softmax(-2) - target
    chances = outputs.sigmoid()
    return chances - target if kind == "sigmoid" else (chances - target) * chances * (1 - chances)


def blend(
    term: Callable[[Tensor, Tensor, Output], Tensor],
    outputs: Tensor,
    target: Tensor,
    kind: Output,
    *,
    own: Tensor,
    joint: Tensor,
) -> Tensor:
    """`own · term(member) + joint · term(mean of members)`, for every member.

    With own = 1 − λ and joint = λ, `row_losses` gives the shares of the NCL objective
    (1 − λ) Σ loss(fᵢ) + λ M loss(f̄), and `row_gradients` gives the gradient of their sum.
    """
    shared = joint * term(outputs.mean(1, keepdim=True), target, kind)
    return torch.addcmul(shared, own, term(outputs, target, kind))


def wants_hidden(loss: Callable[..., Any]) -> bool:
    return "hidden" in inspect.signature(loss).parameters


def user_objective(
    settings: Settings, outputs: Tensor, hidden: Tensor, target: Tensor, weights: Tensor
) -> Tensor:
    """A scalar whose gradient is that of the user's loss under row weights.

    `hidden` is `(ensemble, member, unit, row)`, and `weights` is `(ensemble, member or 1, 1, row)`.
    """
    assert settings.loss is not None
    loss = partial(settings.loss, **dict(settings.loss_params))
    signals = [outputs, hidden] if wants_hidden(settings.loss) else [outputs]
    if weights.shape[1] > 1:
        # The loss has summed over members already, so each one's bag scales its gradient instead.
        signals = [each.detach() + weights * (each - each.detach()) for each in signals]
        weights = torch.ones_like(weights)

    def one_ensemble(target: Tensor, outputs: Tensor, *hidden: Tensor) -> Tensor:
        return loss(outputs, target, hidden=hidden[0]) if hidden else loss(outputs, target)

    # Copies, since a user's function may well work in place.
    arguments = (each.clone().mT for each in (target[:, 0], *signals))
    losses = torch.vmap(one_ensemble, randomness="different")(*arguments)
    return (losses * weights[:, 0, 0]).sum()
