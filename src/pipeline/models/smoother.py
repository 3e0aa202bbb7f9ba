"""The ensemble as a linear smoother: each member replaced by its tangent at the trained weights."""

from collections.abc import Callable

import numpy as np

from pipeline.models.architectures.mlp import ACTIVATIONS, LEAKY_SLOPE, MLP
from pipeline.models.ensemble import Ensemble
from pipeline.models.problem import Prepared

# Stands in for a weight decay of 0, so that directions which no row moves count for nothing.
LEAST_DECAY = 1e-9


def _maxout_slope(sums: np.ndarray) -> np.ndarray:
    first = sums[0::2] >= sums[1::2]
    return np.stack([first, ~first], axis=1).reshape(sums.shape)


# Each activation's derivative, from one member's sums `(unit, row)`.
SLOPES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "sigmoid": lambda sums: 0.25 - 0.25 * np.tanh(0.5 * sums) ** 2,
    "tanh": lambda sums: 1 - np.tanh(sums) ** 2,
    "relu": lambda sums: sums > 0,
    "leaky_relu": lambda sums: np.where(sums > 0, 1, LEAKY_SLOPE),
    "elu": lambda sums: np.exp(np.minimum(sums, 0)),
    "maxout": _maxout_slope,
}


def jacobian(network: MLP, weights: np.ndarray, x: np.ndarray) -> np.ndarray:
    """`(parameter, row)` for one member's weights `(parameter,)` and x `(row, input)`."""
    layers, ones = network.layers(weights), np.ones((1, len(x)))
    inputs, sums = [np.vstack([x.T, ones])], []
    for layer in layers[:-1]:
        sums.append(layer @ inputs[-1])
        inputs.append(np.vstack([ACTIVATIONS[network.activation](sums[-1]), ones]))
    blocks, signal = [inputs.pop()], ones
    for layer in layers[:0:-1]:
        slopes, back = SLOPES[network.activation](sums.pop()), layer[:, :-1].T @ signal
        signal = slopes * np.repeat(back, len(slopes) // len(back), axis=0)
        blocks.append((signal[:, None] * inputs.pop()).reshape(-1, len(x)))
    return np.concatenate(blocks[::-1])


def smoother_trace(item: Prepared, ensemble: Ensemble) -> float:
    """Σ ∂f̄(xₙ)/∂yₙ over the training rows, with the Gauss-Newton curvature.

    Member i's output gradient is (1 − λ)fᵢ + joint·f̄ − pull·y, where `joint` is λ, or λM for the
    pairwise penalty, and pull = 1 − λ + joint. With row weights Wᵢ it settles at
    fᵢ = Gᵢ(pull·y − joint·f̄), where Gᵢ = Jᵢ((1 − λ)JᵢᵀWᵢJᵢ + n·decay·I)⁻¹JᵢᵀWᵢ. So
    f̄ = pull·(I + joint·G)⁻¹G y, for G the mean of the Gᵢ.
    """
    settings, rows, network = item.settings, item.train, item.architecture
    assert isinstance(network, MLP)
    n_members, x = len(ensemble.weights), ensemble.bins.expand(rows.x.astype(np.float64))
    joint = settings.lam * (n_members if settings.penalty == "pairwise" else 1)
    damping = len(rows) * max(settings.weight_decay, LEAST_DECAY)
    shares = np.broadcast_to(rows.weights, (n_members, len(rows)))
    tangents, responses = [], []
    for weights, share in zip(ensemble.weights.astype(np.float64), shares, strict=True):
        tangents.append(tangent := jacobian(network, weights, x))
        curvature = (1 - settings.lam) * (tangent * share) @ tangent.T
        curvature[np.diag_indices_from(curvature)] += damping
        responses.append(np.linalg.solve(curvature, tangent * share))
    left, right = np.concatenate(tangents).T, np.concatenate(responses) / n_members
    gain = left @ right if len(left) <= len(right) else right @ left
    pull = 1 - settings.lam + joint
    return pull * float(np.trace(np.linalg.solve(np.eye(len(gain)) + joint * gain, gain)))
