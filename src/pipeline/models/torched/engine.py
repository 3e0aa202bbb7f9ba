"""Steps for a batch of ensembles, with members and ensembles as tensor axes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pipeline.errors import InputError
from pipeline.models.batch import Batch, Part, Stretch
from pipeline.models.network import LEAKY_SLOPE
from pipeline.models.torched.losses import blend, row_gradients, row_losses, user_objective
from pipeline.models.torched.optimizers import Optimizer
from pipeline.seeds import seed_from

# In place where autograd allows it: the hidden layer is the largest tensor of a step.
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "sigmoid": torch.sigmoid_,
    "tanh": torch.tanh_,
    "relu": torch.relu_,
    "leaky_relu": partial(functional.leaky_relu_, negative_slope=LEAKY_SLOPE),
    "elu": functional.elu_,
    "maxout": lambda sums: torch.maximum(sums[..., 0::2, :], sums[..., 1::2, :]),
}
EVALUATION_ROWS = 1024
LINE_SEARCH_EVALUATIONS = 25


def require_device(name: str) -> torch.device:
    device, found = torch.device(name), torch.cuda.device_count()
    if device.type == "cuda" and (device.index or 0) >= found:
        raise InputError(
            f'device "{name}" is not available: torch {torch.__version__} sees {found} CUDA '
            'devices. Use device "cpu", or a machine with a GPU and a CUDA build of torch'
        )
    return device


@contextmanager
def torch_engine(batch: Batch) -> Iterator["TorchEngine"]:
    """An engine with its own random stream and one thread, both given back afterwards.

    Sums split over threads round differently, and results must not depend on the cores granted.
    """
    device, threads = require_device(batch.settings.device), torch.get_num_threads()
    seed = seed_from("noise", *(item.seed for item in batch.items))
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(gpus), torch.enable_grad():
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        torch.set_num_threads(1)
        torch.set_flush_denormal(True)  # Weight decay takes idle weights there, where CPUs crawl.
        try:
            yield TorchEngine(batch, device)
        finally:
            torch.set_flush_denormal(False)
            torch.set_num_threads(threads)


class _Rows(NamedTuple):
    x: Tensor  # (ensemble, row, input + 1): a last input of 1 carries the bias
    y: Tensor  # (ensemble, row, output)
    weights: Tensor  # (ensemble, row, member or 1)


class TorchEngine:
    name = "torch"

    def __init__(self, batch: Batch, device: torch.device) -> None:
        self.batch, self.settings, self.network = batch, batch.settings, batch.network
        self.place = partial(torch.tensor, device=device)
        self.parameters = self.place(batch.start).requires_grad_()
        self.decay = self.place(batch.weight_decay)[:, None, None]
        self.rows = {
            part: _Rows(
                functional.pad(self.place(rows.x), (0, 1), value=1.0),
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
        self.all_rows = train._replace(weights=train.weights / self.counts.sum(0))
        self.optimizer = Optimizer(self.settings, self.parameters.detach())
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
        order = None if stretch.order is None else self.place(stretch.order).long()
        for index, (rate, lam) in enumerate(zip(rates, lams, strict=True)):
            if self.settings.optimizer == "lbfgs":
                self.lbfgs.step(partial(self._evaluate_objective, lam))
                continue
            rows = self.all_rows if order is None else self._mini_batch(order, index)
            gradient = self._gradient(self._perturb(rows), lam, dropout=self.settings.dropout)
            step = stretch.first_step + index
            self.optimizer.update(self.parameters.detach(), gradient, rate, step)

    def weights(self) -> np.ndarray:
        return self.parameters.detach().cpu().numpy().copy()

    def outputs(self, part: Part) -> np.ndarray:
        with torch.no_grad():
            blocks = self.rows[part].x.split(min(self.batch.batch_size * 8, EVALUATION_ROWS), dim=1)
            return torch.cat([self._forward(x)[0] for x in blocks], dim=-1).cpu().numpy()

    def gradient_norms(self, lams: np.ndarray) -> np.ndarray:
        gradient = self._gradient(self.all_rows, self.place(lams)[:, None, None, None])
        return gradient.norm(dim=-1).cpu().numpy()

    def _mini_batch(self, order: Tensor, index: int) -> _Rows:
        epoch, position = divmod(index, self.batch.steps_per_epoch)
        size = self.batch.batch_size
        chosen = order[:, epoch, position * size : (position + 1) * size]
        x, y, weights = (tensor[self.ensembles, chosen] for tensor in self.rows["train"])
        return _Rows(x, y, weights / self.counts[position])

    def _perturb(self, rows: _Rows) -> _Rows:
        settings = self.settings
        if not (settings.augment or settings.input_noise):
            return rows
        x, y = rows.x[..., :-1], rows.y
        if settings.augment:
            # Copies, since a user's function may well work in place.
            x, y = torch.vmap(settings.augment, randomness="different")(x.clone(), y.clone())
        if settings.input_noise:
            x = x + settings.input_noise * torch.randn_like(x)
        return _Rows(functional.pad(x, (0, 1), value=1.0), y, rows.weights)

    def _forward(self, x: Tensor, dropout: float = 0.0) -> tuple[Tensor, Tensor]:
        """The outputs and the last hidden layer, both `(ensemble, member, unit, row)`."""
        first, *later = self.network.layers(self.parameters)
        stack = first.shape[:2]
        # The members share their inputs, so their first layers are one wide product.
        sums = hidden = torch.bmm(first.flatten(1, 2), x.mT)
        for layer in later:
            hidden = ACTIVATIONS[self.network.activation](sums)
            hidden = hidden.reshape(stack.numel(), self.network.n_hidden, -1)
            signal = functional.dropout(hidden, dropout) if dropout else hidden
            flat = layer.flatten(0, 1)
            sums = torch.baddbmm(flat[..., -1:], flat[..., :-1], signal)
        shape = (*stack, -1, x.shape[1])
        return sums.reshape(shape), hidden.reshape(shape)

    def _objective(self, rows: _Rows, lam: Tensor, dropout: float = 0.0) -> Tensor:
        outputs, hidden = self._forward(rows.x, dropout)
        if self.settings.loss:
            target, weights = rows.y.mT[:, None], rows.weights.mT[:, :, None]
            return user_objective(self.settings, outputs, hidden, target, weights)
        return self._blend(row_losses, outputs, rows, lam).sum()

    def _blend(
        self, term: Callable[..., Tensor], outputs: Tensor, rows: _Rows, lam: Tensor
    ) -> Tensor:
        target, joint = rows.y.mT[:, None], lam * self.batch.joint_scale
        terms = blend(term, outputs, target, self.network.output, own=1 - lam, joint=joint)
        return terms * rows.weights.mT[:, :, None]

    def _gradient(self, rows: _Rows, lam: Tensor, dropout: float = 0.0) -> Tensor:
        if self.settings.loss:
            (gradient,) = torch.autograd.grad(self._objective(rows, lam, dropout), self.parameters)
        else:
            outputs, _ = self._forward(rows.x, dropout)
            errors = self._blend(row_gradients, outputs.detach(), rows, lam)
            (gradient,) = torch.autograd.grad(outputs, self.parameters, errors)
        return gradient.addcmul(self.decay, self.parameters.detach())

    def _evaluate_objective(self, lam: Tensor) -> Tensor:
        """The closure that L-BFGS calls."""
        self.parameters.grad = None
        decay = 0.5 * (self.decay * self.parameters.square()).sum()
        objective = self._objective(self.all_rows, lam) + decay
        objective.backward()
        return objective.detach()
