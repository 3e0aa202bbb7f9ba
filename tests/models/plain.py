"""Small problems, and the slow, obvious training loop that the engines are held against."""

import math
from itertools import pairwise

import numpy as np
import torch
from torch import nn

from pipeline.models.fitting import fit_many
from pipeline.models.problem import Problem, prepare
from pipeline.models.settings import make_settings

ENGINES = ["torch", "fused"]
BRIEF = {"n_members": 3, "n_hidden": 4, "epochs": 20}
# Steps that can be followed by hand.
BARE_SGD = {"optimizer": "sgd", "schedule": "constant", "weight_decay": 0.0}


def curve(n_rows=40, n_inputs=3, *, seed=0, noise=0.1):
    """Inputs and a target, neither of them centred or of unit scale."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n_rows, n_inputs))
    y = np.sin(2 * x[:, 0]) + x[:, -1] ** 2 / 2 + noise * rng.normal(size=n_rows)
    return 2 * x + 1, 3 * y + 5


def problem(data=None, *, seed=0, n_classes=0, extras=None, **settings):
    """Without `data`, a curve, cut into `n_classes` bands if there are any."""
    x, y = curve() if data is None else data
    if n_classes and y.dtype.kind == "f":
        y = y.argsort().argsort() * n_classes // len(y)
    return Problem(make_settings(BRIEF | settings), x, y, seed, n_classes, **(extras or {}))


def fit(task):
    (result,) = fit_many([task])
    return result


def weights_of(task):
    return fit(task).ensemble.weights


def mse(result, data):
    return np.mean((result.ensemble.predict_averaged(data[0]).mean(axis=0) - data[1]) ** 2)


class Maxout(nn.Module):
    def forward(self, sums):
        return sums.unflatten(-1, (-1, 2)).amax(-1)


ACTIVATIONS = {
    "sigmoid": nn.Sigmoid(),
    "tanh": nn.Tanh(),
    "relu": nn.ReLU(),
    "leaky_relu": nn.LeakyReLU(0.1),
    "elu": nn.ELU(),
    "maxout": Maxout(),
}


def as_module(network, weights):
    """One member as ordinary float64 layers."""
    modules = []
    for block in network.layers(torch.tensor(weights, dtype=torch.float64)):
        layer = nn.Linear(block.shape[1] - 1, block.shape[0])
        layer.weight = nn.Parameter(block[:, :-1].clone())
        layer.bias = nn.Parameter(block[:, -1].clone())
        modules += [layer, ACTIVATIONS[network.activation]]
    return nn.Sequential(*modules[:-1])


def flat(module, read=torch.Tensor.detach):
    blocks = [torch.column_stack([read(each.weight), read(each.bias)]) for each in module[::2]]
    return torch.cat([block.flatten() for block in blocks]).numpy()


def row_loss(output, y, kind):
    if kind == "softmax":
        return nn.functional.cross_entropy(output, y, reduction="none")
    if kind == "sigmoid":
        return nn.functional.binary_cross_entropy_with_logits(output, y, reduction="none").sum(1)
    return 0.5 * ((output if kind == "linear" else output.sigmoid()) - y).square().sum(1)


def own_error(member, outputs, y, lam, *, penalty, kind, beta=0.5):
    """A member's error on each row, as the papers write it: all but its own output held fixed."""
    if kind == "gaussian":
        return gaussian_error(member, outputs, y, lam, beta)
    own, fixed = outputs[member], [output.detach() for output in outputs]
    others = fixed[:member] + fixed[member + 1 :]
    if kind != "linear":
        mean = (own + sum(others)) / len(outputs)
        return (1 - lam) * row_loss(own, y, kind) + lam * len(outputs) * row_loss(mean, y, kind)
    centre = sum(fixed) / len(fixed) if penalty == "ncl" else y
    partners = fixed[:member] if penalty == "rosen" else others
    correlation = (own - centre) * sum(other - centre for other in partners)
    return row_loss(own, y, kind) + lam * correlation[:, 0]


def make_optimizer(settings, parameters):
    if settings.optimizer == "adam":
        return torch.optim.Adam(parameters, betas=(0.9, settings.beta2))
    momentum = 0 if settings.optimizer == "sgd" else settings.momentum
    return torch.optim.SGD(parameters, momentum=momentum, nesterov=settings.optimizer == "nesterov")


def with_ramps(x, count):
    """The inputs and their centred ramps, written out one bin at a time."""
    columns = list(x.T)
    for values in (values for values in x.T if count and len(values.unique()) > 2):
        edges = values.quantile(torch.linspace(0, 1, count + 1, dtype=x.dtype)).unique()
        for low, high in pairwise(edges):
            ramp = ((values - low) / (high - low)).clamp(0, 1)
            columns.append(ramp - ramp.mean())
    return torch.stack(columns, dim=1)


def gaussian_error(member, outputs, y, lam, beta):
    """The sum of every shrunk member's β-NLL, with all outputs but this member's held fixed."""
    outputs = [output if at == member else output.detach() for at, output in enumerate(outputs)]
    centre, total = sum(output[:, 0] for output in outputs) / len(outputs), 0
    for mean, raw in (output.T for output in outputs):
        sd, shrunk = nn.functional.softplus(raw) + 1e-3, centre + (1 - lam) ** 0.5 * (mean - centre)
        nll = -torch.distributions.Normal(shrunk, sd).log_prob(y[:, 0])
        total = total + nll * sd.detach() ** (2 * beta)
    return total


def run_member(module, x, masks):
    """A member's outputs, with its last hidden layers multiplied by masks `(row, unit)`."""
    for depth, layer in enumerate(module[:-1:2], start=-(len(module) // 2)):
        x = module[1](layer(x)) * (1 if masks is None else masks[depth])
    return module[-1](x)


def plain_weights(task, masks=None):
    """The weights `(member, parameter)` after training, with the rows in their given order.

    `masks(step, n_rows)` gives dropout's factors `(member, layer, row, unit)`.
    """
    item, settings = prepare(task), task.settings
    members = [as_module(item.architecture, weights) for weights in item.start.weights]
    x, y, shares = (torch.tensor(np.asarray(array)).double() for array in vars(item.train).values())
    x = with_ramps(x, settings.bins)
    shares = shares.expand(len(members), -1)
    batches = torch.arange(len(x)).split(settings.batch_size or len(x))
    total = settings.steps or settings.epochs * len(batches)
    first = settings.lam if settings.lam_start is None else settings.lam_start
    everyone = range(len(members))
    for turn in [[each] for each in everyone] if settings.penalty == "rosen" else [everyone]:
        parameters = [tensor for member in turn for tensor in members[member].parameters()]
        optimizer = make_optimizer(settings, parameters)
        for step, lam in enumerate(np.linspace(first, settings.lam, total)):
            decay = (1 + math.cos(math.pi * step / total)) / 2
            rate = settings.learning_rate * (decay if settings.schedule == "cosine" else 1)
            optimizer.param_groups[0]["lr"] = rate
            optimizer.zero_grad()
            rows = batches[step % len(batches)]
            factors = masks(step, len(rows)) if masks else [None] * len(members)
            outputs = [run_member(one, x[rows], f) for one, f in zip(members, factors, strict=True)]
            loss = 0.5 * settings.weight_decay * sum(each.square().sum() for each in parameters)
            for member in turn:
                errors = own_error(
                    member,
                    outputs,
                    y[rows],
                    lam,
                    penalty=settings.penalty,
                    kind=item.start.output,
                    beta=settings.nll_beta,
                )
                loss = loss + (shares[member, rows] * errors).mean()
            loss.backward()
            optimizer.step()
    return np.array([flat(member) for member in members])
