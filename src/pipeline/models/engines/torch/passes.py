"""The forward and backward pass, for all members of all ensembles at once.

The MLP's backward pass is written out because autograd picks slow forms of its narrow products.
Its signals are `(ensemble · member, unit, row)`, and change in place: they are a step's largest.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from pipeline.models.architectures import Architecture
from pipeline.models.architectures.mlp import LEAKY_SLOPE, MLP
from pipeline.models.engines.torch.noise import Noise
from pipeline.models.heads.head import Head, Objective, blended

# Below this many multiplications a matrix, torch.bmm takes a loop that is not vectorised.
SMALL_PRODUCT = 400

aten = torch.ops.aten

# From a name and a shape, a tensor to write into, or None for a new one.
Scratch = Callable[[object, tuple[int, ...]], Tensor | None]


def _tanh(sums: Tensor) -> Tensor:
    """Apply tanh in place. On a CPU it goes through the sigmoid, which can be 3 times as fast."""
    return sums.tanh_() if sums.is_cuda else sums.mul_(2).sigmoid_().mul_(2).sub_(1)


ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "sigmoid": torch.sigmoid_,
    "tanh": _tanh,
    "relu": torch.relu_,
    "leaky_relu": partial(functional.leaky_relu_, negative_slope=LEAKY_SLOPE),
    "elu": functional.elu_,
    "maxout": lambda sums: torch.maximum(sums[:, 0::2], sums[:, 1::2]),
}


def _sigmoid_squared(outputs: Tensor, target: Tensor) -> Tensor:
    chances = outputs.sigmoid()
    return (chances - target) * chances * (1 - chances)


# The derivative of each head's loss by the outputs.
LOSS_GRADIENTS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "linear": lambda outputs, target: outputs - target,
    "softmax": lambda outputs, target: outputs.softmax(-2) - target,
    "sigmoid": lambda outputs, target: outputs.sigmoid() - target,
    "sigmoid_squared": _sigmoid_squared,
}


class _Hidden(NamedTuple):
    sums: Tensor  # Overwritten by the values, except under maxout.
    values: Tensor
    mask: Tensor | None  # Dropout's: 0, or 1 over the share that is kept.
    signal: Tensor  # What the next layer receives.


def _times_slope(errors: Tensor, hidden: _Hidden, activation: str) -> Tensor:
    """Turn the gradient by a layer's values into the gradient by its weighted sums."""
    values = hidden.values
    match activation:
        case "sigmoid":
            return aten.sigmoid_backward.grad_input(errors, values, grad_input=errors)
        case "tanh":
            return aten.tanh_backward.grad_input(errors, values, grad_input=errors)
        case "relu":
            return aten.threshold_backward.grad_input(errors, values, 0, grad_input=errors)
        case "leaky_relu":
            return aten.leaky_relu_backward(errors, values, LEAKY_SLOPE, self_is_result=True)
        case "elu":
            return aten.elu_backward(errors, 1, 1, 1, is_result=True, self_or_result=values)
    first = errors * (hidden.sums[:, 0::2] == values)
    return torch.stack([first, errors - first], dim=2).flatten(1, 2)


def _product(left: Tensor, right: Tensor, out: Tensor | None = None) -> Tensor:
    _, height, inner = left.shape
    if inner == 1:
        return torch.mul(left, right, out=out)
    if height * inner * right.shape[2] < SMALL_PRODUCT:
        return (left[..., None] * right[:, None]).sum(2)
    return torch.bmm(left, right, out=out)


class HandPass:
    """One forward pass of the MLP, with its backward pass written by hand."""

    @staticmethod
    def output_gradient(head: Head, objective: Objective) -> Objective:
        if head.name not in LOSS_GRADIENTS:
            return AutogradPass.output_gradient(head, objective)
        return blended(LOSS_GRADIENTS[head.name])

    def __init__(
        self,
        network: MLP,
        layers: list[Tensor],
        x: Tensor,
        noise: Noise | None = None,
        scratch: Scratch = lambda *_: None,
    ) -> None:
        """Run layers `(ensemble, member, unit, input + 1)` on x `(ensemble, row, input + 1)`."""
        self.network, self.x, self.stack = network, x, layers[0].shape[:2]
        self.scratch = scratch
        self.later = [layer.flatten(0, 1) for layer in layers[1:]]
        self.hidden: list[_Hidden] = []
        # The members share their inputs, so their first layers are one wide product.
        first = layers[0].flatten(1, 2)
        sums = torch.bmm(first, x.mT, out=scratch("sums", (*first.shape[:2], x.shape[1])))
        sums = sums.view(self.stack.numel(), -1, x.shape[1])
        for layer in self.later:
            values = ACTIVATIONS[network.activation](sums)
            mask = noise.mask(values.shape, noise.dropout) if noise and noise.dropout else None
            signal = values if mask is None else values * mask
            self.hidden.append(_Hidden(sums, values, mask, signal))
            sums = _product(layer[..., :-1], signal).add_(layer[..., -1:])
        self.outputs = sums.unflatten(0, self.stack)  # (ensemble, member, output, row)

    @property
    def signals(self) -> tuple[Tensor, Tensor]:
        """The outputs, and the last hidden layer or the outputs again if there is none."""
        last = self.hidden[-1].values.unflatten(0, self.stack) if self.hidden else self.outputs
        return self.outputs, last

    def backward(self, by_outputs: Tensor, by_last_hidden: Tensor | None = None) -> Tensor:
        """Compute the gradient `(ensemble, member, parameter)` from those by the `signals`."""
        errors, blocks = by_outputs.flatten(0, 1), []
        direct = None if by_last_hidden is None else by_last_hidden.flatten(0, 1)
        if direct is not None and not self.hidden:
            errors = errors + direct
        for depth in reversed(range(len(self.later))):
            layer, hidden = self.later[depth], self.hidden[depth]
            by_weights = _product(errors, hidden.signal.mT)
            blocks.append(torch.cat([by_weights, errors.sum(-1, keepdim=True)], dim=-1))
            errors = _product(layer[..., :-1].mT, errors, self.scratch(depth, hidden.values.shape))
            if hidden.mask is not None:
                errors *= hidden.mask
            if direct is not None and hidden is self.hidden[-1]:
                errors += direct
            errors = _times_slope(errors, hidden, self.network.activation)
        wide = errors.reshape(len(self.x), -1, self.x.shape[1])
        # With the few inputs on the left, BLAS is several times as fast as with them on the right.
        blocks.append(torch.bmm(self.x.mT.contiguous(), wide.mT).mT)
        return torch.cat([block.reshape(*self.stack, -1) for block in blocks[::-1]], dim=-1)


class AutogradPass:
    """One forward pass of any architecture, differentiated by autograd. See HandPass for shapes."""

    @staticmethod
    def output_gradient(head: Head, objective: Objective) -> Objective:
        def gradient(outputs: Tensor, target: Tensor, alone: Tensor, joint: Tensor) -> Tensor:
            shares = objective(outputs.requires_grad_(), target, alone, joint)
            return torch.autograd.grad(shares.sum(), outputs)[0].contiguous()

        return gradient

    def __init__(
        self,
        architecture: Architecture,
        layers: list[Tensor],
        x: Tensor,
        noise: Noise | None = None,
        scratch: object = None,
    ) -> None:
        self.stack = layers[0].shape[:2]  # ensembles, and lines of weights
        self.layers = [layer.detach().requires_grad_() for layer in layers]
        self.signals = architecture.forward(self.layers, x[..., :-1], noise)
        self.outputs = self.signals[0]

    def backward(self, by_outputs: Tensor, by_last_hidden: Tensor | None = None) -> Tensor:
        given = [by_outputs] if by_last_hidden is None else [by_outputs, by_last_hidden]
        blocks = torch.autograd.grad(
            self.signals[: len(given)], self.layers, given, materialize_grads=True
        )
        # In older torch, the zeros that stand for an unused layer require a gradient.
        return torch.cat([block.reshape(*self.stack, -1) for block in blocks], dim=-1).detach()
