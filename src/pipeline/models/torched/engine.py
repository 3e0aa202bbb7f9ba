"""Steps for a batch of ensembles, with members and ensembles as tensor axes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pipeline.errors import InputError
from pipeline.models.batch import Batch, Part, Stretch
from pipeline.models.torched.losses import blend, row_gradients, row_losses, user_objective
from pipeline.models.torched.optimizers import Optimizer
from pipeline.models.torched.passes import Pass
from pipeline.seeds import seed_from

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

    @property
    def for_outputs(self) -> tuple[Tensor, Tensor]:
        """The target and the weights, to broadcast over `(ensemble, member, output, row)`."""
        return self.y.mT[:, None], self.weights.mT[:, :, None]


class TorchEngine:
    name = "torch"

    def __init__(self, batch: Batch, device: torch.device) -> None:
        self.batch, self.settings, self.network = batch, batch.settings, batch.network
        self.place = partial(torch.tensor, device=device)
        self.parameters = self.place(batch.start)
        self.forward = partial(Pass, self.network, self.network.layers(self.parameters))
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
        # With the rows innermost, a full batch needs no copy in the backward pass.
        x = train.x.mT.contiguous().mT if batch.steps_per_epoch == 1 else train.x
        self.all_rows = _Rows(x, train.y, train.weights / self.counts.sum(0))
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
        order = None if stretch.order is None else self.place(stretch.order).long()
        for index, (rate, lam) in enumerate(zip(rates, lams, strict=True)):
            if self.settings.optimizer == "lbfgs":
                self.lbfgs.step(partial(self._evaluate_objective, lam))
                continue
            rows = self._perturb(self.all_rows if order is None else self._mini_batch(order, index))
            forward = self.forward(rows.x, dropout=self.settings.dropout, scratch=self.scratch)
            gradient = self._gradient(forward, rows, lam)
            self.optimizer.update(self.parameters, gradient, rate, stretch.first_step + index)

    def weights(self) -> np.ndarray:
        return self.parameters.cpu().numpy().copy()

    def outputs(self, part: Part) -> np.ndarray:
        blocks = self.rows[part].x.split(min(self.batch.batch_size * 8, EVALUATION_ROWS), dim=1)
        return torch.cat([self.forward(x).outputs for x in blocks], dim=-1).cpu().numpy()

    def gradient_norms(self, lams: np.ndarray) -> np.ndarray:
        rows, lam = self.all_rows, self.place(lams)[:, None, None, None]
        return self._gradient(self.forward(rows.x), rows, lam).norm(dim=-1).cpu().numpy()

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

    def _gradient(self, forward: Pass, rows: _Rows, lam: Tensor) -> Tensor:
        if self.settings.loss:
            outputs, hidden = (each.detach().requires_grad_() for each in forward.signals)
            loss = user_objective(self.settings, outputs, hidden, *rows.for_outputs)
            by_outputs, by_hidden = torch.autograd.grad(loss, (outputs, hidden), allow_unused=True)
            by_outputs = torch.zeros_like(outputs) if by_outputs is None else by_outputs
            gradient = forward.backward(by_outputs, by_hidden)
        else:
            gradient = forward.backward(self._blend(row_gradients, forward.outputs, rows, lam))
        return gradient.addcmul_(self.decay, self.parameters)

    def _blend(
        self, term: Callable[..., Tensor], outputs: Tensor, rows: _Rows, lam: Tensor
    ) -> Tensor:
        (target, weights), joint = rows.for_outputs, lam * self.batch.joint_scale
        terms = blend(term, outputs, target, self.network.output, own=1 - lam, joint=joint)
        return terms.mul_(weights)

    def _evaluate_objective(self, lam: Tensor) -> Tensor:
        """The closure that L-BFGS calls."""
        rows = self.all_rows
        forward = self.forward(rows.x)
        if self.settings.loss:
            loss = user_objective(self.settings, *forward.signals, *rows.for_outputs)
        else:
            loss = self._blend(row_losses, forward.outputs, rows, lam).sum()
        self.parameters.grad = self._gradient(forward, rows, lam)
        return loss + 0.5 * (self.decay * self.parameters.square()).sum()
