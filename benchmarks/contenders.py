"""Ways to train `count` ensembles of a case.

Each returns a function from inputs to predictions `(ensemble, row)`, so only training is timed.
"""

import warnings
from collections.abc import Callable, Iterable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import tabm
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPRegressor
from torch import Tensor, nn
from work import LEARNING_RATE, N_INPUTS, WEIGHT_DECAY, Case

from pipeline.models.fitting import fit_many

Predictor = Callable[[np.ndarray], np.ndarray]


def _member(case: Case) -> nn.Module:
    return nn.Sequential(nn.Linear(N_INPUTS, case.n_hidden), nn.Tanh(), nn.Linear(case.n_hidden, 1))


def _tensors(case: Case) -> tuple[Tensor, Tensor]:
    torch.manual_seed(0)
    # As our engines do. Weight decay would otherwise slow the peers.
    torch.set_flush_denormal(True)
    x, y = map(torch.from_numpy, case.train)
    return x, y[:, None]


def _descend(case: Case, weights: Iterable[Tensor], loss: Callable[[Any], Tensor]) -> None:
    """Train the weights with Adam, where `loss` takes one step's row indices."""
    optimizer = torch.optim.Adam(weights, LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True)
    for _ in range(case.epochs):
        for rows in torch.randperm(case.n_rows).split(case.batch) if case.batch else [slice(None)]:
            optimizer.zero_grad()
            loss(rows).backward()
            optimizer.step()


def _in_numpy(predict: Callable[[Tensor], Tensor]) -> Predictor:
    return lambda x: predict(torch.from_numpy(x)).detach().numpy()[..., 0]


def plain_loop(case: Case, count: int) -> Predictor:
    x, y = _tensors(case)
    members = [_member(case) for _ in range(count * case.n_members)]

    def loss(member: nn.Module, rows: Any) -> Tensor:
        return 0.5 * nn.functional.mse_loss(member(x[rows]), y[rows])

    def predict(x: Tensor) -> Tensor:
        return torch.stack([member(x) for member in members]).unflatten(0, (count, -1)).mean(1)

    for member in members:
        _descend(case, member.parameters(), partial(loss, member))
    return _in_numpy(predict)


def scikit_learn(case: Case, count: int) -> Predictor:
    create = partial(
        MLPRegressor,
        hidden_layer_sizes=(case.n_hidden,) * case.n_layers,
        activation=case.activation,
        learning_rate_init=LEARNING_RATE,
        alpha=WEIGHT_DECAY * case.batch_size,  # It divides the L2 term by the batch's rows.
        batch_size=case.batch_size,
        shuffle=bool(case.batch),
        max_iter=case.epochs,
        n_iter_no_change=case.epochs,
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        seeds = range(count * case.n_members)
        members = [create(random_state=seed).fit(*case.train) for seed in seeds]
    shape = count, case.n_members, -1
    return lambda x: np.reshape([member.predict(x) for member in members], shape).mean(axis=1)


def _encoder(case: Case) -> Callable[[Tensor], Tensor]:
    """Return the map to standardised indicators, or to the inputs with any ramps."""
    train = torch.from_numpy(case.train[0])

    def indicators(x: Tensor) -> Tensor:
        return nn.functional.one_hot(x.long(), case.levels).flatten(1).float()

    if case.levels:
        deviations, means = torch.std_mean(indicators(train), dim=0)
        return lambda x: (indicators(x) - means) / deviations
    if not case.bins:
        return lambda x: x
    edges = train.quantile(torch.linspace(0, 1, case.bins + 1), dim=0).T

    def ramps(x: Tensor) -> Tensor:
        return ((x[..., None] - edges[:, :-1]) / edges.diff()).clamp(0, 1).flatten(1)

    centres = ramps(train).mean(0)
    return lambda x: torch.cat([x, ramps(x) - centres], dim=1)


def batched_autograd(case: Case, count: int) -> Predictor:
    """Train every member of every ensemble in one stack, on rows that are encoded once."""
    (x, y), encode, stack = _tensors(case), _encoder(case), count * case.n_members
    x = encode(x)
    widths = [x.shape[1], *[case.n_hidden] * case.n_layers, 1]
    layers = [
        [
            torch.empty(stack, rows, units).uniform_(-(n**-0.5), n**-0.5).requires_grad_()
            for rows in (n, 1)
        ]
        for n, units in pairwise(widths)
    ]

    def forward(x: Tensor, *, training: bool = False) -> Tensor:
        signal = x.expand(stack, -1, -1)
        for weights, bias in layers[:-1]:
            signal = getattr(torch, case.activation)(torch.baddbmm(bias, signal, weights))
            signal = nn.functional.dropout(signal, case.dropout, training)
        return torch.baddbmm(layers[-1][1], signal, layers[-1][0])

    def loss(rows: Any) -> Tensor:
        return stack * 0.5 * ((forward(x[rows], training=True) - y[rows]) ** 2).mean()

    _descend(case, [tensor for layer in layers for tensor in layer], loss)
    return _in_numpy(lambda x: forward(encode(x)).unflatten(0, (count, -1)).mean(1))


def tabm_package(case: Case, count: int) -> Predictor:
    x, y = _tensors(case)
    shape = {"k": case.n_members, "n_blocks": case.n_layers, "d_block": case.n_hidden}
    models = [
        tabm.TabM.make(n_num_features=N_INPUTS, d_out=1, dropout=0.0, **shape) for _ in range(count)
    ]

    def loss(model: nn.Module, rows: Any) -> Tensor:
        return 0.5 * case.n_members * ((model(x[rows]) - y[rows, None]) ** 2).mean()

    for model in models:
        _descend(case, model.parameters(), partial(loss, model))
    return _in_numpy(lambda x: torch.stack([model(x).mean(1) for model in models]))


def nclbench(case: Case, count: int, **options: Any) -> Predictor:
    """Train with nclbench, including its scaling, bins, learning curve and divergence checks."""
    fits = list(fit_many(case.problem(seed, **options) for seed in range(count)))
    return lambda x: np.mean([fit.ensemble.predict_members(case.encoded(x)) for fit in fits], 1)


def own_network(case: Case, count: int) -> Predictor:
    """Train with nclbench, with the plain loop's module as the setting `network`."""
    return nclbench(case, count, network=lambda n_inputs, n_outputs: _member(case))


def own_loss(case: Case, count: int) -> Predictor:
    """Train with nclbench, with NCL written as the setting `loss`."""

    def loss(outputs: Tensor, target: Tensor) -> Tensor:
        spread = outputs - outputs.mean(0)
        return 0.5 * ((outputs - target) ** 2 - case.lam * spread**2).sum((0, 2))

    return nclbench(case, count, loss=loss)


CONTENDERS: dict[str, Callable[[Case, int], Predictor]] = {
    "nclbench": nclbench,
    "nclbench, with an nn.Module": own_network,
    "nclbench, with a loss": own_loss,
    "plain torch loop": plain_loop,
    "scikit-learn": scikit_learn,
    "batched autograd": batched_autograd,
    "tabm package": tabm_package,
}
