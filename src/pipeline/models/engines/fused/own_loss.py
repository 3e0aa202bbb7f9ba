"""A user's loss on the kernel, where torch gives only the loss's gradient by the outputs."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count, cycle

import numpy as np
import torch

from pipeline.models.batch import Batch, Stretch
from pipeline.models.engines.fused.stepper import FusedStepper
from pipeline.models.engines.torch.noise import GLOBAL_STATE, Noise
from pipeline.models.engines.torch.stepper import on_one_thread
from pipeline.models.engines.torch.user_code import user_losses

# What torch.autograd.grad calls, after checks that would add a tenth to a step.
_backward = torch.autograd.Variable._execution_engine.run_backward


@contextmanager
def own_loss_stepper(batch: Batch, group: int) -> Iterator["OwnLossStepper"]:
    with GLOBAL_STATE, on_one_thread():
        yield OwnLossStepper(batch, group)


class OwnLossStepper(FusedStepper):
    """Takes one step at a time: the kernel's outputs, torch's gradient, and the kernel's update.

    torch always sees `group` fits, with copies of the first where the batch has fewer.
    """

    def __init__(self, batch: Batch, group: int) -> None:
        super().__init__(batch)
        noise = Noise([item.seed for item in batch.items], 0.0, torch.device("cpu"))
        self.losses = user_losses(batch.settings, noise)
        self.fits = np.arange(group) * (np.arange(group) < len(batch))

    def run(self, stretch: Stretch) -> None:
        active, rates = np.flatnonzero(stretch.active), stretch.rates.T.copy()[..., None]
        steps = zip(count(stretch.first_step), rates, self._batches(self.order(stretch)))
        for step, rate, (rows, target, weights) in steps:
            errors = self._errors(self.forward(self.rules, "train", rows, step), target, weights)
            self.take_steps(active, rows, rate, rate, step, errors)  # λ plays no part.

    def _batches(self, order: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
        """Yield each step's rows, their target and their weights `(fit, row, member or 1)`."""
        train, size = self.batch.rows["train"], self.batch.batch_size
        n_rows = len(train)
        by_row = train.y.reshape(-1, train.y.shape[-1]), np.concatenate(train.weights.mT)
        for start in cycle(range(0, order.shape[1], n_rows)):
            epoch = order[:, start : start + n_rows]
            places = epoch[self.fits] + n_rows * self.fits[:, None]
            target, weights = (array.take(places, axis=0) for array in by_row)
            for first in range(0, n_rows, size):
                rows, part = epoch[:, first : first + size].copy(), slice(first, first + size)
                yield rows, target[:, part], weights[:, part] / np.float32(rows.shape[1])

    def _errors(self, outputs: np.ndarray, target: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the objective's gradient `(ensemble, slot, row)` by the outputs."""
        n_fits, n_rows = len(outputs), outputs.shape[-1]
        leaf = torch.from_numpy(outputs.take(self.fits, axis=0).mT).requires_grad_()
        losses = self.losses(torch.from_numpy(target), leaf)
        # The loss has summed over members already, so each one's bag scales its gradient instead.
        bagged = weights.shape[-1] > 1
        shares = (
            torch.ones_like(losses) if bagged else torch.from_numpy(weights[: len(losses), :, 0])
        )
        (gradient,) = _backward((losses,), (shares,), False, False, (leaf,), False, False)
        errors = gradient.numpy()[:n_fits].mT
        if bagged:
            with np.errstate(all="ignore"):  # The loop sees to a fit that has diverged.
                errors = errors * weights[:n_fits].mT[:, :, None]
        return np.ascontiguousarray(errors).reshape(n_fits, -1, n_rows)
