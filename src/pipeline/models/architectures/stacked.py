"""Run one nn.Module with the weights of many members and ensembles, after checking that it can."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from functools import cache
from itertools import compress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.overrides import TorchFunctionMode

from pipeline.errors import InputError
from pipeline.models.engines.torch.noise import (
    GLOBAL_STATE,
    BatchedDropout,
    Noise,
    on_device,
    seeded,
)
from pipeline.models.heads.head import Head
from pipeline.plugins.loading import users_code

_N_ROWS = 7
# The sizes of the random changes to a module's weights that show the range of its outputs.
_PERTURBATIONS = (0.0, *(1.0, 10.0, 100.0) * 8)
_ROUNDING = 1e-4


class _RowsInnermost(TorchFunctionMode):
    """Computes a linear layer transposed, which is twice as fast for narrow members."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not nn.functional.linear or kwargs or (args[0].ndim, args[1].ndim) != (2, 2):
            return func(*args, **(kwargs or {}))
        sums, bias = args[1] @ args[0].T, args[2] if args[2:] else None
        return (sums if bias is None else sums + bias.reshape(-1, 1)).T


class StackedModule:
    """One instance of a user's module, which borrows each member's weights under torch.vmap."""

    def __init__(
        self, network: Callable[..., Any], n_inputs: int, n_outputs: int, arguments: dict[str, Any]
    ) -> None:
        if isinstance(network, nn.Module):
            raise InputError("give the class itself, not an instance: each member is created anew")
        given = [str(n_inputs), str(n_outputs), *(f"{k}={v!r}" for k, v in arguments.items())]
        self.call = f"{getattr(network, '__name__', 'it')}({', '.join(given)})"
        self.create = lambda: network(n_inputs, n_outputs, **arguments)
        self.n_inputs, self.n_outputs = n_inputs, n_outputs
        self.module = self._build(seed=0)
        self.transposed = False
        self.try_out = cache(self._try_out)
        # Kept apart, since functional_call leaves its weights in a layer that has two names.
        self.tensors = tensors = _tensors(self.module)
        self.names, self.shapes = list(tensors), [tensor.shape for tensor in tensors.values()]
        self.dtypes = [tensor.dtype for tensor in tensors.values()]
        self.trained = [tensor.requires_grad for tensor in tensors.values()]
        if not any(self.trained):
            raise InputError(f"{self.call} has no parameter to train")

    def _try_out(self, head: Head, *, gradient_in_evaluation: bool) -> bool:
        """Run the module in each way that a fit will, and return whether it draws training noise.

        Raises an InputError for one that would fail later, or whose results would be wrong.
        """
        with users_code(f"running {self.call}"), seeded(0), torch.enable_grad():
            x = torch.randn(_N_ROWS, self.n_inputs)
            noisy = self._try_alone(x)
            self._refuse_probabilities(x, head)
        x = x.expand(2, -1, -1)
        with users_code(f"mapped over members by torch.vmap, {self.call}"):
            try:
                self.transposed = True
                self._try_stacked(x, Noise([0, 1], 0.0, x.device), gradient=True)
            except RuntimeError:  # Tensor.view needs the usual order in memory.
                self.transposed = False
                self._try_stacked(x, Noise([0, 1], 0.0, x.device), gradient=True)
        with users_code(f"mapped over members by torch.vmap in evaluation mode, {self.call}"):
            self._try_stacked(x, None, gradient=False)
            if gradient_in_evaluation:
                self._try_stacked(x, None, gradient=True)
        return noisy

    def __call__(self, layers: list[Tensor], x: Tensor, noise: Noise | None) -> Tensor:
        """Compute the outputs from layers `(ensemble, member, ...)` and x `(ensemble, row, input)`.

        The module is in training mode if there is `noise`, and otherwise in evaluation mode.
        """
        members = torch.arange(layers[0].shape[1], device=x.device)
        typed = zip(layers, self.trained, self.dtypes, strict=True)
        layers = [layer if trained else layer.detach().to(dtype) for layer, trained, dtype in typed]

        def one_ensemble(fit: Any, x: Tensor, *layers: Tensor) -> tuple[Tensor]:
            def one_member(member: Tensor, *tensors: Tensor) -> Tensor:
                weights = dict(zip(self.names, tensors, strict=True))
                with ExitStack() as modes:
                    if noise:
                        modes.enter_context(BatchedDropout(noise, fit, member, len(members)))
                    if noise and self.transposed:
                        modes.enter_context(_RowsInnermost())
                    return functional_call(self.module, weights, (x.clone(),))

            return (torch.vmap(one_member, randomness="different")(members, *layers),)

        with GLOBAL_STATE:  # functional_call lends its weights to the one module.
            self.module.train(noise is not None)
            if noise:
                return noise.map("network", one_ensemble, x, *layers)[0]
            with on_device(x.device):
                return torch.vmap(one_ensemble)(x, x, *layers)[0]

    def initial_weights(self, seed: int) -> np.ndarray:
        """Create one member from this seed, and return its weights as a flat vector."""
        tensors = _tensors(self._build(seed)).values()
        if [tensor.shape for tensor in tensors] != self.shapes:
            raise InputError(f"{self.call} has other shapes each time that it is created")
        return torch.cat([tensor.detach().float().flatten() for tensor in tensors]).numpy()

    def _build(self, seed: int) -> nn.Module:
        with users_code(f"creating {self.call}"), seeded(seed):
            module = self.create()
        if not isinstance(module, nn.Module):
            raise InputError(f"{self.call} should give an nn.Module, not a {type(module).__name__}")
        if any(map(nn.parameter.is_lazy, _tensors(module).values())):
            raise InputError(f"{self.call} has a lazy layer. Give that layer its size")
        return module.to("cpu", torch.float32)

    def _run_alone(self, module: nn.Module, x: Tensor) -> Tensor:
        """Call one instance on a copy of x, and check the shape of what it returns."""
        outputs, shape = module(x.clone()), (len(x), self.n_outputs)
        if isinstance(outputs, Tensor) and outputs.shape == shape:
            return outputs
        received = tuple(outputs.shape) if isinstance(outputs, Tensor) else type(outputs).__name__
        mode = "" if module.training else " in evaluation mode"
        raise InputError(
            f"{self.call} should map {tuple(x.shape)} to a tensor of shape {shape}, "
            f"one line a row, and gave {received}{mode}"
        )

    def _try_alone(self, x: Tensor) -> bool:
        """Check a second instance as a plain module, and return whether it draws training noise."""
        other = self._build(seed=1)
        before = {name: tensor.clone() for name, tensor in _tensors(other).items()}
        outputs = self._run_alone(other.train(), x)
        if not outputs.requires_grad:
            raise InputError(f"{self.call} has no gradient. Leave out .detach() and no_grad")
        for name, tensor in _tensors(other).items():
            if not tensor.allclose(before[name], 0, 0, equal_nan=True):
                raise InputError(
                    f"{self.call} changes {name} as it runs, as BatchNorm does. Such statistics "
                    "would take in rows outside a member's bag, and are no weights that early "
                    "stopping could restore. Use LayerNorm"
                )
        noisy = not outputs.equal(other(x.clone()))
        predicted = self._run_alone(other.eval(), x)
        if not _close(functional_call(self.module.eval(), before, (x.clone(),)), predicted):
            raise InputError(
                f"{self.call} predicts with random values that are neither parameters nor buffers. "
                "Keep them with register_buffer, and draw noise only while self.training"
            )
        if not _close(self._run_alone(other, x[:2]), predicted[:2]):
            raise InputError(
                f"in {self.call} a row's prediction depends on the other rows, as under BatchNorm "
                "without running statistics. Use LayerNorm"
            )
        self._run_alone(other, x[:1])  # A bare .squeeze() drops the axis of a single row.
        return noisy

    def _try_stacked(self, x: Tensor, noise: Noise | None, *, gradient: bool) -> None:
        """Run two ensembles of two members, and with `gradient` also their backward pass."""
        layers = [
            tensor.detach().float().expand(2, 2, *tensor.shape).requires_grad_(gradient)
            for tensor in self.tensors.values()
        ]
        with torch.set_grad_enabled(gradient):
            outputs = self(layers, x, noise)
            if gradient:
                torch.autograd.grad(outputs.sum(), layers, allow_unused=True)

    def _refuse_probabilities(self, x: Tensor, head: Head) -> None:
        """Refuse a module that ends in a softmax, or for classes in a sigmoid."""
        classifies = head.task == "classification"
        forms: dict[str, Callable[[Tensor], Tensor]] = {"": lambda outputs: outputs}
        if not _ignores_offsets(head):  # Otherwise log-probabilities are as good as logits.
            forms["log-"] = torch.exp
        for prefix, to_probabilities in forms.items():
            for training in (False, True):
                self.module.train(training)
                if layer := _last_layer(map(to_probabilities, self._perturbed(x)), classifies):
                    wanted = "logits" if classifies else "the predicted values"
                    raise InputError(
                        f"{self.call} returns {prefix}probabilities, as from a final "
                        f"{prefix}{layer}, and output {head.name} takes {wanted}. "
                        f"Leave out the {prefix}{layer}"
                    )

    def _perturbed(self, x: Tensor) -> Iterator[Tensor]:
        """Yield the outputs at the starting weights, and then at random ones near and far."""
        for size in _PERTURBATIONS:
            weights = {name: tensor.detach().clone() for name, tensor in self.tensors.items()}
            for tensor in compress(weights.values(), self.trained):
                tensor += size * torch.randn_like(tensor)
            # A module may rightly refuse weights that training would never give it.
            with suppress(Exception):
                yield functional_call(self.module, weights, (x.clone(),)).detach().float()


def _last_layer(outputs: Iterable[Tensor], classifies: bool) -> str | None:
    """Return "softmax" or "sigmoid" if all these outputs, each `(row, output)`, look like its own.

    Watching the outputs finds such a layer however it is written, and never one that lies further
    in. Most modules are cleared by the first tensor or the second.
    """
    seen, sums_to_one = [], True
    for values in outputs:
        seen.append(values := values[~values.isnan().any(dim=1)])
        sums_to_one &= bool(((values.sum(dim=1) - 1).abs() < _ROUNDING).all())
        if ((values < 0) | (values > 1 + _ROUNDING)).any() or not (sums_to_one or classifies):
            return None
    if sum(map(len, seen)) <= _N_ROWS:  # The starting weights alone prove nothing.
        return None
    if sums_to_one:
        return "softmax"
    values = torch.cat(seen)
    return "sigmoid" if values.min() < 0.01 and values.max() > 0.99 else None


def _ignores_offsets(head: Head) -> bool:
    """Return whether adding one number to all of a row's outputs leaves the loss as it is."""
    outputs, target = np.zeros((2, 1)), np.array([[1.0], [0.0]])
    return np.allclose(head.losses(outputs, target), head.losses(outputs + 3, target))


def _tensors(module: nn.Module) -> dict[str, Tensor]:
    return dict(module.named_parameters()) | dict(module.named_buffers())


def _close(first: Tensor, second: Tensor) -> bool:
    return first.allclose(second, rtol=1e-3, atol=1e-5, equal_nan=True)
