"""The random numbers of a training step, and the setting in which a user's code runs.

Each fit draws from a stream of its own seed. A user's code runs under torch.vmap, with a seeded
generator and on the batch's device.
"""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._functorch import vmap
from torch.overrides import TorchFunctionMode

from pipeline.errors import lacks_memory
from pipeline.seeds import generator

# Held while a user's code has the use of something that all threads share.
GLOBAL_STATE = threading.RLock()


@torch.library.register_vmap("aten::column_stack")
def _column_stack(info: Any, axes: Any, tensors: Sequence[Tensor]) -> tuple[Tensor, int]:
    """Let a user's code call torch.column_stack, for which torch.vmap has no rule of its own."""
    batched = [
        tensor.expand(info.batch_size, *tensor.shape) if axis is None else tensor.movedim(axis, 0)
        for tensor, axis in zip(tensors, axes[0], strict=True)
    ]
    columns = [part.reshape(len(part), -1, 1) if part.ndim < 3 else part for part in batched]
    return torch.cat(columns, dim=2), 0


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed torch's global generators for one thread at a time, and restore them afterwards."""
    lent = [torch.default_generator]
    if device is not None and device.type == "cuda":
        lent.append(torch.cuda.default_generators[device.index or torch.cuda.current_device()])
    with GLOBAL_STATE:
        states = [source.get_state() for source in lent]
        try:
            for source in lent:
                source.manual_seed(seed)
            yield
        finally:
            for source, state in zip(lent, states, strict=True):
                source.set_state(state)


def _mapped(function: Callable[..., tuple[Tensor, ...]], *tensors: Tensor) -> tuple[Tensor, ...]:
    """Call a function as torch.vmap does, whose handling of nested arguments takes half a step."""
    size = len(tensors[0])
    vmap.lazy_load_decompositions()
    with vmap.vmap_increment_nesting(size, "error") as level:
        results = function(*[vmap._add_batch_dim(tensor, 0, level) for tensor in tensors])
        return tuple(vmap._remove_batch_dim(result, level, size, 0) for result in results)


class Noise:
    """The random streams of a batch. The first axis of every shape is divided among its fits."""

    def __init__(self, seeds: Sequence[int], dropout: float, device: torch.device) -> None:
        self.streams = [generator(seed, "noise") for seed in seeds]
        self.dropout, self.device = dropout, device
        self.apart: set[str] = set()  # the user's functions that need a call for each fit

    def normal(self, shape: Sequence[int]) -> Tensor:
        return self._draw(np.random.Generator.standard_normal, shape, self.streams)

    def mask(self, shape: Sequence[int], rate: float, fit: int | None = None) -> Tensor:
        """Draw dropout's factors: 0, or 1 over the share kept. With `fit`, draw for it alone."""
        streams = self.streams if fit is None else [self.streams[fit]]
        return self._draw(np.random.Generator.random, shape, streams).ge_(rate).div_(1 - rate)

    def dropped(self, values: Tensor) -> Tensor:
        return values * self.mask(values.shape, self.dropout) if self.dropout else values

    def map(self, name: str, function: Callable[..., tuple[Tensor, ...]], *tensors: Tensor) -> Any:
        """Call a user's `function(fit, *tensors)` for every fit, and stack what it returns.

        That is one call under torch.vmap, unless the function draws from torch's global generator.
        Then each fit has a call of its own, with the generator seeded from its stream, and any
        spare lines of the tensors are left out.
        """
        if self.device.type != "cpu":
            function = on_device(self.device)(function)
        if name not in self.apart:
            fits = torch.arange(len(tensors[0]), device=self.device)
            try:
                return _mapped(function, fits, *tensors)
            except RuntimeError as error:  # A real mistake is raised again below.
                if lacks_memory(error):  # Calls apart would draw other numbers.
                    raise
                self.apart.add(name)
        results = []
        for fit, (stream, *arguments) in enumerate(zip(self.streams, *tensors, strict=False)):
            with seeded(int(stream.integers(2**63)), self.device):
                results.append(function(fit, *arguments))
        return tuple(map(torch.stack, zip(*results, strict=True)))

    def _draw(self, draw: Any, shape: Sequence[int], streams: list[np.random.Generator]) -> Tensor:
        values = np.empty((len(streams), math.prod(shape) // len(streams)), np.float32)
        for stream, part in zip(streams, values, strict=True):
            draw(stream, dtype=np.float32, out=part)
        return torch.from_numpy(values).view(*shape).to(self.device)


class BatchedDropout(TorchFunctionMode):
    """A mode that draws a module's dropout from the fits' streams, in one call for all fits.

    It is entered under torch.vmap, where `member` and perhaps `fit` stand for all their values.
    """

    def __init__(self, noise: Noise, fit: int | Tensor, member: Tensor, n_members: int) -> None:
        super().__init__()
        self.noise, self.fit, self.member, self.n_members = noise, fit, member, n_members

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        options = kwargs or {}
        if func is not torch.nn.functional.dropout or not (
            options["training"] and 0 < options["p"] < 1
        ):
            return func(*args, **options)
        (values,), noise = args, self.noise
        shape = (self.n_members, *values.shape)
        member = self.member[None]  # Older torch cannot map an index that has no axes.
        if isinstance(self.fit, int):
            mask = noise.mask(shape, options["p"], self.fit)[member][0]
        else:
            mask = noise.mask((len(noise.streams), *shape), options["p"])[self.fit[None], member][0]
        if options["inplace"]:
            with suppress(RuntimeError):  # The input is one tensor for all members.
                return values.mul_(mask)
        return values * mask


@contextmanager
def on_device(device: torch.device) -> Iterator[None]:
    """Let code written for the CPU run on `device`, by making or copying its tensors there."""
    if device.type == "cpu":
        yield
    else:
        with device, _Moving(device):
            yield


class _Moving(TorchFunctionMode):
    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device = device

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        options = {name: self._moved(value) for name, value in (kwargs or {}).items()}
        return func(*self._moved(args), **options)

    def _moved(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(self._moved, value))
        # A single number mixes with any device, and may be read on the host.
        kept = isinstance(value, Tensor) and value.is_cpu and value.ndim > 0
        return value.to(self.device) if kept else value
