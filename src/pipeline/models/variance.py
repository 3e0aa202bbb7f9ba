"""Estimate from one fit its variance over training sets, and its degrees of freedom.

The first is a jackknife over short, warm-started refits, and the second replaces each member by
its tangent at the trained weights. docs/variance.md gives their accuracy and limits.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from pipeline.data.features import Matrix
from pipeline.errors import InputError
from pipeline.models.architectures import Architecture
from pipeline.models.architectures.mlp import ACTIVATIONS, LEAKY_SLOPE, MLP
from pipeline.models.ensemble import Ensemble
from pipeline.models.fitting import fit_prepared
from pipeline.models.heads.head import Head
from pipeline.models.heads.linear import LINEAR
from pipeline.models.penalties import PENALTIES
from pipeline.models.problem import Prepared, ScaledRows
from pipeline.models.settings import Settings
from pipeline.seeds import generator, seed_from

FOLDS = 3
ROUNDS = 3
# A refit starts from this share of the trained weights, and the rest from a new random start.
# One that kept them whole would remember the rows that it leaves out.
KEPT_WEIGHTS = 0.4
REFIT_LENGTH = 0.4  # as a share of the fit's training
# A jackknife overstates the variance of a nonlinear fit. Fitted on Friedman's three functions.
NONLINEAR_CORRECTION = 0.85

MOST_JACOBIAN_ELEMENTS = 1 << 25
# Stands in for a weight decay of 0, so that directions which no row moves count for nothing.
LEAST_DECAY = 1e-9


def require_estimable(settings: Settings, architecture: Architecture, head: Head) -> None:
    """Raise an InputError unless both estimates cover this model."""
    penalty = PENALTIES[settings.penalty]
    low, high = penalty.bounds(settings.n_members) if settings.n_members > 1 else (-math.inf, 1)
    beyond = {
        "classification": head.task != LINEAR.task,
        f"output {head.name}": head is not LINEAR,
        "networks other than the built-in one": not isinstance(architecture, MLP),
        "boosting": settings.boosting,
        "repeat_rows": settings.repeats_rows,
        f"penalty {penalty.name}": penalty.sequential,
        "your own loss": settings.loss is not None,
        f"lam above {high:g}": settings.lam > high,
        f"penalty {penalty.name} with lam below {low:g}": settings.lam < low,
    }
    for name, applies in beyond.items():
        if applies:
            raise InputError(f"estimates from one fit do not cover {name}: resample instead")


def degrees_of_freedom(item: Prepared, ensemble: Ensemble) -> float:
    """Compute Σ ∂f̄(xₙ)/∂yₙ: how far the fit would follow its targets at convergence."""
    require_estimable(item.settings, item.architecture, ensemble.head)
    if len(item.train) * ensemble.weights.size > MOST_JACOBIAN_ELEMENTS:
        raise InputError(
            f"this fit is too large for degrees of freedom: {len(item.train):,} rows × "
            f"{ensemble.weights.size:,} parameters is above {MOST_JACOBIAN_ELEMENTS:,}"
        )
    return smoother_trace(item, ensemble) if np.isfinite(ensemble.weights).all() else math.nan


def estimate_variance(
    item: Prepared,
    ensemble: Ensemble,
    x: Matrix,
    *,
    step: int | None = None,
    rounds: int = ROUNDS,
) -> np.ndarray:
    """Estimate the variance over training sets of the prediction for each row of unscaled x.

    It is in the target's squared units, and NaN if a refit diverges. For a checkpoint give its
    `step`, so that the refits are not trained further than it was.
    """
    return jackknife(item, ensemble, x, step=step, rounds=rounds)[0]


def jackknife(
    item: Prepared,
    ensemble: Ensemble,
    x: Matrix,
    *,
    step: int | None = None,
    rounds: int = ROUNDS,
    threads: int = 1,
) -> tuple[np.ndarray, int]:
    """Return the variance `(row,)` of `estimate_variance`, and the steps that its refits took."""
    require_estimable(item.settings, item.architecture, ensemble.head)
    if isinstance(rounds, bool) or not isinstance(rounds, int | np.integer) or rounds < 1:
        raise InputError(f"rounds: should be a whole number of 1 or more, got {rounds!r}")
    if (count := _units(item).max() + 1) < FOLDS:
        units = "distinct training rows" if item.groups is None else "groups in training"
        raise InputError(f"a variance from one fit needs {FOLDS} {units}, got {count}")
    fits = fit_prepared(list(refits(item, ensemble, step, rounds)), threads=threads)
    steps = sum(fit.steps for fit in fits)
    if any(fit.diverged for fit in fits):
        return np.full(len(x), np.nan), steps
    outputs = np.array([fit.ensemble.predict_members(x).mean(axis=0) for fit in fits])
    from_rows = (FOLDS - 1) * outputs.reshape(rounds, FOLDS, len(x)).var(axis=1).mean(axis=0)
    # What the fit holds and the refits do not recover came from its start and its path.
    from_start = (outputs.mean(axis=0) - ensemble.predict_members(x).mean(axis=0)) ** 2 / 2
    correction = NONLINEAR_CORRECTION if item.settings.n_layers else 1.0
    return correction * (from_rows + from_start), steps


def refits(item: Prepared, ensemble: Ensemble, step: int | None, rounds: int) -> Iterator[Prepared]:
    """Yield the jackknife's refits: each round leaves out every fold in turn, from one start."""
    rows, units, settings = item.train, _units(item), _refit_settings(item, step)
    for turn in range(rounds):
        seed = seed_from(item.seed, "jackknife", turn)
        fresh = item.architecture.initial_weights(seed, settings)
        weights = KEPT_WEIGHTS * ensemble.weights + (1 - KEPT_WEIGHTS) * fresh
        start = replace(ensemble, weights=weights.astype(np.float32))
        folds = generator(seed, "folds").permutation(units.max() + 1)[units] % FOLDS
        for kept in folds != np.arange(FOLDS)[:, None]:
            shares = rows.weights[:, kept]
            # A tiny bag can lie wholly in the fold that is left out.
            shares = np.where(shares.any(axis=1, keepdims=True), shares, np.float32(1))
            part = ScaledRows(
                rows.x[kept], rows.y[kept], shares / shares.mean(axis=1, keepdims=True)
            )
            yield Prepared(settings, seed, start, part, item.validation)


def _units(item: Prepared) -> np.ndarray:
    """Number what is left out whole, `(row,)`: each training row's group, or else the row."""
    if item.groups is None:
        return np.arange(len(item.train))
    return np.unique(item.groups, return_inverse=True)[1]


def _refit_settings(item: Prepared, step: int | None) -> Settings:
    """Return the settings of a refit, shortened by the sum of the learning rates up to `step`."""
    settings = item.settings
    total = settings.total_steps(len(item.train))
    progress = 1.0 if step is None else step / total
    spent = progress
    if settings.schedule == "cosine":
        spent += math.sin(math.pi * progress) / math.pi
    first = settings.lam if settings.lam_start is None else settings.lam_start
    changes = {
        "steps": max(1, round(REFIT_LENGTH * spent * total)),
        "lam": settings.lam + (first - settings.lam) * (1 - progress),
        "lam_start": None,
        "n_starts": 1,
    }
    return settings.model_copy(update=changes)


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
    """Differentiate one member's output on x `(row, input)` by its weights, `(parameter, row)`."""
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
    """Compute Σ ∂f̄(xₙ)/∂yₙ over the training rows, with the Gauss-Newton curvature.

    Member i's output gradient is (1 − λ)fᵢ + joint·f̄ − pull·y, where `joint` is λ times the
    penalty's scale and pull = 1 − λ + joint. With row weights Wᵢ it settles at
    fᵢ = Gᵢ(pull·y − joint·f̄), where Gᵢ = Jᵢ((1 − λ)JᵢᵀWᵢJᵢ + n·decay·I)⁻¹JᵢᵀWᵢ. So
    f̄ = pull·(I + joint·G)⁻¹G y, for G the mean of the Gᵢ.
    """
    settings, rows, network = item.settings, item.train, item.architecture
    assert isinstance(network, MLP)
    n_members = len(ensemble.weights)
    x = np.asarray(ensemble.bins.expand(rows.x.astype(np.float64)))
    joint = settings.lam * PENALTIES[settings.penalty].joint_scale(n_members)
    damping = len(rows) * max(settings.weight_decay, LEAST_DECAY)
    shares = np.broadcast_to(rows.weights, (n_members, len(rows)))
    tangents, responses = [], []
    for weights, share in zip(ensemble.weights.astype(np.float64), shares, strict=True):
        tangents.append(tangent := jacobian(network, weights, x))
        weighted, tall = tangent * share, len(tangent) > len(rows)
        # With more parameters than rows, (AB + I)⁻¹A = A(BA + I)⁻¹ gives a smaller system.
        curvature = (1 - settings.lam) * (weighted.T @ tangent if tall else weighted @ tangent.T)
        curvature[np.diag_indices_from(curvature)] += damping
        solved = np.linalg.solve(curvature, weighted.T if tall else weighted)
        responses.append(solved.T if tall else solved)
    left, right = np.concatenate(tangents).T, np.concatenate(responses) / n_members
    gain = left @ right if len(left) <= len(right) else right @ left
    pull = 1 - settings.lam + joint
    return pull * float(np.trace(np.linalg.solve(np.eye(len(gain)) + joint * gain, gain)))
