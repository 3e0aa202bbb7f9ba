"""Ways to train `count` ensembles of a case.

Each returns a function from inputs to predictions `(ensemble, row)`, so only training is timed.
"""

import contextlib
import io
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
import torchensemble
from sklearn.ensemble import BaggingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPRegressor
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset
from work import LEARNING_RATE, N_INPUTS, WEIGHT_DECAY, Case

from pipeline.models.fitting import fit_many

Predictor = Callable[[np.ndarray], np.ndarray]
STEP = {"lr": LEARNING_RATE, "weight_decay": WEIGHT_DECAY}


class Member(nn.Sequential):
    def __init__(self, n_hidden: int) -> None:
        super().__init__(nn.Linear(N_INPUTS, n_hidden), nn.Tanh(), nn.Linear(n_hidden, 1))


def _tensors(case: Case) -> tuple[Tensor, Tensor]:
    torch.manual_seed(0)
    x, y = map(torch.from_numpy, case.train)
    return x, y[:, None]


def _half_squared_error(outputs: Tensor, target: Tensor) -> Tensor:
    return 0.5 * nn.functional.mse_loss(outputs, target)


def _in_numpy(predict: Callable[[Tensor], Tensor]) -> Predictor:
    return lambda x: predict(torch.from_numpy(x)).detach().numpy()[..., 0]


def plain_loop(case: Case, count: int) -> Predictor:
    x, y = _tensors(case)
    members = [Member(case.n_hidden) for _ in range(count * case.n_members)]
    for member in members:
        bag = torch.randint(len(x), (len(x),))
        inputs, target = x[bag], y[bag]
        optimizer = (torch.optim.SGD if case.one_row else torch.optim.Adam)(
            member.parameters(), **STEP
        )
        for _ in range(case.epochs):
            for rows in torch.randperm(len(x))[:, None] if case.one_row else [slice(None)]:
                optimizer.zero_grad()
                _half_squared_error(member(inputs[rows]), target[rows]).backward()
                optimizer.step()

    def predict(x: Tensor) -> Tensor:
        return torch.stack([member(x) for member in members]).unflatten(0, (count, -1)).mean(1)

    return _in_numpy(predict)


class _Unweighted(MLPRegressor):
    """Bagging hands this the rows of its bag. As weights they would cancel in a batch of one."""

    def fit(self, x: np.ndarray, y: np.ndarray) -> MLPRegressor:
        return super().fit(x, y)


def scikit_learn(case: Case, count: int) -> Predictor:
    member = _Unweighted(
        hidden_layer_sizes=(case.n_hidden,),
        activation="tanh",
        solver="sgd" if case.one_row else "adam",
        momentum=0,
        nesterovs_momentum=False,
        learning_rate_init=LEARNING_RATE,
        alpha=WEIGHT_DECAY * case.batch_size,  # It divides the L2 term by the batch's rows.
        batch_size=case.batch_size,
        shuffle=case.one_row,
        max_iter=case.epochs,
        n_iter_no_change=case.epochs,
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        models = [
            BaggingRegressor(member, case.n_members, random_state=seed).fit(*case.train)
            for seed in range(count)
        ]
    return lambda x: np.array([model.predict(x) for model in models])


class _WholeBatches(TensorDataset):
    """Spares the loader from stacking a batch row by row, which would cost more than the step."""

    def __getitems__(self, rows: list[Tensor]) -> tuple[Tensor, ...]:
        return self[torch.tensor(rows)]


def torch_ensemble(case: Case, count: int) -> Predictor:
    loader = DataLoader(_WholeBatches(*_tensors(case)), case.batch_size, collate_fn=tuple)
    models = []
    for _ in range(count):
        # Given an instance, it would start every member from the same weights.
        model = torchensemble.BaggingRegressor(
            Member, case.n_members, estimator_args={"n_hidden": case.n_hidden}, cuda=False
        )
        model.set_criterion(_half_squared_error)
        model.set_optimizer("SGD" if case.one_row else "Adam", **STEP)
        with contextlib.redirect_stdout(io.StringIO()):
            model.fit(loader, epochs=case.epochs, log_interval=case.n_rows, save_model=False)
        models.append(model)
    return _in_numpy(lambda x: torch.stack([model(x) for model in models]))


def batched_autograd(case: Case, count: int) -> Predictor:
    x, y = _tensors(case)
    stack, width = count * case.n_members, case.n_hidden
    bags = torch.randint(len(x), (stack, len(x)))
    inputs, target = x[bags], y[bags]
    shapes = [(N_INPUTS, width), (1, width), (width, 1), (1, 1)]
    limits = [N_INPUTS**-0.5] * 2 + [width**-0.5] * 2
    first, first_bias, last, last_bias = parameters = [
        torch.empty(stack, *shape).uniform_(-limit, limit).requires_grad_()
        for shape, limit in zip(shapes, limits, strict=True)
    ]

    def forward(x: Tensor) -> Tensor:
        return torch.baddbmm(last_bias, torch.baddbmm(first_bias, x, first).tanh(), last)

    optimizer = (torch.optim.SGD if case.one_row else torch.optim.Adam)(
        parameters, fused=True, **STEP
    )
    for _ in range(case.epochs):
        for rows in torch.randperm(len(x))[:, None] if case.one_row else [slice(None)]:
            optimizer.zero_grad()
            (stack * _half_squared_error(forward(inputs[:, rows]), target[:, rows])).backward()
            optimizer.step()
    return _in_numpy(lambda x: forward(x.expand(stack, -1, -1)).unflatten(0, (count, -1)).mean(1))


def nclbench(case: Case, count: int, **options: Any) -> Predictor:
    """All that a fit does is timed: scaling, bags, the learning curve and divergence checks."""
    fits = list(fit_many(case.problem(seed, **options) for seed in range(count)))
    return lambda x: np.array([fit.ensemble.predict_members(x).mean(axis=0) for fit in fits])


def own_network(case: Case, count: int) -> Predictor:
    """The plain loop's own module, as the setting `network`."""
    return nclbench(case, count, network=lambda n_inputs, n_outputs: Member(case.n_hidden))


CONTENDERS: dict[str, Callable[[Case, int], Predictor]] = {
    "plain torch loop": plain_loop,
    "scikit-learn": scikit_learn,
    "torchensemble": torch_ensemble,
    "batched autograd": batched_autograd,
    "autograd engine, nn.Module": own_network,
    "torch engine": partial(nclbench, engine="torch"),
    "fused engine": partial(nclbench, engine="fused"),
}
