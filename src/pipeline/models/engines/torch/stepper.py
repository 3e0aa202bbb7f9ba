"""Steps in torch for a batch of ensembles, with members and ensembles as tensor axes."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pipeline.models.batch import Batch, Part, StackedRows, Stretch
from pipeline.models.engines.torch.devices import require_device
from pipeline.models.engines.torch.noise import Noise
from pipeline.models.engines.torch.passes import AutogradPass, HandPass
from pipeline.models.engines.torch.user_code import augmented, user_objective
from pipeline.models.heads.head import Objective
from pipeline.models.settings import ADAM_BETA1, ADAM_EPSILON, Settings

Pass = HandPass | AutogradPass

EVALUATION_ROWS = 1024
LINE_SEARCH_EVALUATIONS = 25


@contextmanager
def on_one_thread() -> Iterator[None]:
    """Set torch up for training, on one thread: sums split over threads round differently."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # Weight decay takes idle weights there, where CPUs crawl.
    try:
        with torch.enable_grad():
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)


@contextmanager
def torch_stepper(batch: Batch, passes: type[Pass]) -> Iterator["TorchStepper"]:
    with on_one_thread():
        yield TorchStepper(batch, passes, require_device(batch.settings.device))


class _RowTensors(NamedTuple):
    x: Tensor  # (ensemble, row, input + 1): a last input of 1 carries the bias
    y: Tensor  # (ensemble, row, output)
    weights: Tensor  # (ensemble, row, member or 1)

    @property
    def for_outputs(self) -> tuple[Tensor, Tensor]:
        """The target and the weights, to broadcast over `(ensemble, member, output, row)`."""
        return self.y.mT[:, None], self.weights.mT[:, :, None]


def _written_out(rows: StackedRows) -> np.ndarray:
    x = np.zeros((len(rows.x), len(rows), rows.x[0].shape[1]), np.float32)
    for padded, features in zip(x, rows.x, strict=True):
        padded[: len(features)] = features
    return x


class TorchStepper:
    def __init__(self, batch: Batch, passes: type[Pass], device: torch.device) -> None:
        self.batch, self.settings, architecture = batch, batch.settings, batch.architecture
        architecture.check(self.settings)
        self.place = partial(torch.tensor, device=device)
        self.parameters = self.place(batch.start)
        self.passes = partial(cast(Any, passes), architecture, architecture.layers(self.parameters))
        options = {name: getattr(self.settings, name) for name in batch.head.options}
        self.objective = partial(batch.head.objective, **options)
        self.output_gradient = passes.output_gradient(batch.head, self.objective)
        self.ramp_columns = self.place(batch.bins[0].columns)
        ramps = np.array([(bins.lows, bins.highs - bins.lows, bins.centres) for bins in batch.bins])
        self.ramps = self.place(ramps)[:, :, None].unbind(1)  # each (ensemble, 1, ramp)
        self.noise = Noise([item.seed for item in batch.items], self.settings.dropout, device)
        self.decay = self.place(batch.weight_decay[:, None, None] * architecture.trained)
        self.rows = {
            part: _RowTensors(
                functional.pad(self.place(_written_out(rows)), (0, 1), value=1.0),
                self.place(rows.y),
                self.place(rows.weights).mT,
            )
            for part, rows in batch.rows.items()
        }
        self.ensembles = torch.arange(len(batch), device=device)[:, None]
        # Each step averages over its real rows: (step of the epoch, ensemble, 1, 1).
        starts = np.arange(batch.steps_per_epoch)[:, None] * batch.batch_size
        counts = np.minimum(batch.n_rows - starts, batch.batch_size).astype(np.float32)
        self.counts = self.place(counts)[..., None, None]
        train = self.rows["train"]
        # With the rows innermost, a full batch needs no copy in the backward pass.
        x = train.x.mT.contiguous().mT if batch.steps_per_epoch == 1 else train.x
        self.all_rows = _RowTensors(x, train.y, train.weights / self.counts.sum(0))
        # Steps reuse their largest tensors: fresh ones cost a page fault for every 4 kB.
        self.scratch = cache(lambda _name, shape: torch.empty(shape, device=device))
        self.optimizer = Optimizer(self.settings, self.parameters)
        if self.settings.optimizer == "lbfgs":
            self.lbfgs = torch.optim.LBFGS(
                [self.parameters],
                max_iter=1,
                max_eval=LINE_SEARCH_EVALUATIONS,
                line_search_fn="strong_wolfe",
            )

    def run(self, stretch: Stretch) -> None:
        # All that the stretch needs moves to the device here, so no step waits for the host.
        rates = self.place(stretch.rates).T[..., None, None]
        lams = self.place(stretch.lams).T[..., None, None, None]
        order = None if stretch.order is None else self.place(stretch.order)
        for index, (rate, lam) in enumerate(zip(rates, lams, strict=True)):
            if self.settings.optimizer == "lbfgs":
                self.lbfgs.step(partial(self._evaluate_objective, lam))
                continue
            rows = self._perturb(self.all_rows if order is None else self._mini_batch(order, index))
            forward = self.forward(rows.x, self.noise, self.scratch)
            gradient = self._gradient(forward, rows, lam)
            self.optimizer.update(self.parameters, gradient, rate, stretch.first_step + index)

    def weights(self) -> np.ndarray:
        return self.parameters.cpu().numpy().copy()

    def outputs(self, part: Part) -> np.ndarray:
        blocks = self.rows[part].x.split(min(self.batch.batch_size * 8, EVALUATION_ROWS), dim=1)
        with torch.no_grad():
            return torch.cat([self.forward(x).outputs for x in blocks], dim=-1).cpu().numpy()

    def gradient_norms(self, lams: np.ndarray) -> np.ndarray:
        rows, lam = self.all_rows, self.place(lams)[:, None, None, None]
        return self._gradient(self.forward(rows.x), rows, lam).norm(dim=-1).cpu().numpy()

    def forward(self, x: Tensor, *arguments: Any) -> Pass:
        """Run the forward pass, with the ramps of any bins made for just these rows."""
        if len(self.ramp_columns):
            lows, widths, centres = self.ramps
            ramps = x[..., self.ramp_columns].sub_(lows).div_(widths).clamp_(0, 1).sub_(centres)
            x = torch.cat([x[..., :-1], ramps, x[..., -1:]], dim=-1)
        return self.passes(x, *arguments)

    def _mini_batch(self, order: Tensor, index: int) -> _RowTensors:
        epoch, position = divmod(index, self.batch.steps_per_epoch)
        size = self.batch.batch_size
        chosen = order[:, epoch, position * size : (position + 1) * size]
        x, y, weights = (tensor[self.ensembles, chosen] for tensor in self.rows["train"])
        return _RowTensors(x, y, weights / self.counts[position])

    def _perturb(self, rows: _RowTensors) -> _RowTensors:
        settings = self.settings
        if not (settings.augment or settings.input_noise):
            return rows
        x, y = rows.x[..., :-1], rows.y
        if settings.augment:
            x, y = augmented(settings.augment, x, y, self.noise)
        if settings.input_noise:
            x = x + settings.input_noise * self.noise.normal(x.shape)
        return _RowTensors(functional.pad(x, (0, 1), value=1.0), y, rows.weights)

    def _gradient(self, forward: Pass, rows: _RowTensors, lam: Tensor) -> Tensor:
        if self.settings.loss:
            outputs, hidden = (part.detach().requires_grad_() for part in forward.signals)
            loss = user_objective(self.settings, self.noise, outputs, hidden, *rows.for_outputs)
            by_outputs, by_hidden = torch.autograd.grad(loss, (outputs, hidden), allow_unused=True)
            by_outputs = torch.zeros_like(outputs) if by_outputs is None else by_outputs
            gradient = forward.backward(by_outputs, by_hidden)
        else:
            gradient = forward.backward(self._weighted(self.output_gradient, forward, rows, lam))
        return gradient.addcmul_(self.decay, self.parameters)

    def _weighted(self, terms: Objective, forward: Pass, rows: _RowTensors, lam: Tensor) -> Tensor:
        target, weights = rows.for_outputs
        outputs, joint = forward.outputs.detach(), lam * self.batch.joint_scale
        return terms(outputs, target, 1 - lam, joint).mul_(weights)

    def _evaluate_objective(self, lam: Tensor) -> Tensor:
        """Return the objective and store its gradient, as the closure that L-BFGS calls."""
        rows = self.all_rows
        forward = self.forward(rows.x)
        if self.settings.loss:
            outputs, hidden = forward.signals
            loss = user_objective(self.settings, self.noise, outputs, hidden, *rows.for_outputs)
        else:
            loss = self._weighted(self.objective, forward, rows, lam).sum()
        self.parameters.grad = self._gradient(forward, rows, lam)
        return loss.detach() + 0.5 * (self.decay * self.parameters.square()).sum()


class Optimizer:
    """torch.optim's update rules, with a learning rate for each ensemble.

    torch.optim takes one rate for a whole tensor, and its first use costs seconds of imports.
    """

    def __init__(self, settings: Settings, weights: Tensor) -> None:
        self.kind, self.momentum, self.beta2 = settings.optimizer, settings.momentum, settings.beta2
        self.velocity, self.power = torch.zeros_like(weights), torch.zeros_like(weights)

    def update(self, weights: Tensor, gradient: Tensor, rates: Tensor, step: int) -> None:
        """Update weights `(ensemble, member, parameter)` in place, at rates `(ensemble, 1, 1)`."""
        if self.kind == "adam":
            first, second = (1 - beta ** (step + 1) for beta in (ADAM_BETA1, self.beta2))
            self.velocity.lerp_(gradient, 1 - ADAM_BETA1)
            self.power.lerp_(gradient.square(), 1 - self.beta2)
            spread = self.power.sqrt().add_(ADAM_EPSILON * math.sqrt(second))
            weights.addcdiv_(self.velocity * rates, spread, value=-math.sqrt(second) / first)
            return
        if self.kind != "sgd":
            self.velocity.mul_(self.momentum).add_(gradient)
            ahead = self.kind == "nesterov"
            gradient = gradient.add(self.velocity, alpha=self.momentum) if ahead else self.velocity
        weights.addcmul_(gradient, rates, value=-1)
