"""λ and weight decay set from the training rows, with no study."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pipeline.errors import InputError
from pipeline.models.fitting import fit_many
from pipeline.models.loop import Fit
from pipeline.models.problem import Problem, prepare, validation_mask
from pipeline.models.variance import estimate_variance

PATH = ((0.9, 1e-2), (0.6, 3e-3), (0.0, 1e-4), (0.9, 1e-4), (1.0, 1e-5))


@dataclass(frozen=True)
class Steered:
    fit: Fit
    lam: float
    weight_decay: float
    steps: int


def fit_steered(
    problems: Sequence[Problem],
    *,
    variance_target: float | None = None,
    covariance_target: float | None = None,
    threads: int = 1,
) -> list[Steered]:
    if variance_target is not None and covariance_target is not None:
        raise InputError("give variance_target or covariance_target, not both")
    return [_steer(each, variance_target, covariance_target, threads) for each in problems]


def _steer(
    problem: Problem, variance: float | None, covariance: float | None, threads: int
) -> Steered:
    held = validation_mask(problem)
    x, y = problem.x[held], problem.y[held]
    options = [
        problem.settings.model_copy(update={"lam": lam, "weight_decay": decay})
        for lam, decay in PATH
    ]
    trials = [Problem(each, problem.x[~held], problem.y[~held], problem.seed) for each in options]
    fits = list(fit_many(trials, threads=threads))
    target, misses = covariance if variance is None else variance, []
    for trial, fit in zip(trials, fits, strict=True):
        members = fit.ensemble.predict_members(x)
        if target is None:
            misses.append(np.mean((members.mean(axis=0) - y) ** 2))
            continue
        value = estimate_variance(prepare(trial), fit.ensemble, x).mean()
        if variance is None:
            value -= members.var(axis=0, ddof=1).mean() / len(members)
        misses.append(abs(value - target))
    best = options[int(np.argmin(misses))]
    (final,) = fit_many([replace(problem, settings=best)])
    return Steered(final, best.lam, best.weight_decay, sum(fit.steps for fit in [*fits, final]))
