"""Choose λ and weight decay from the training rows, for the least error or to reach a target.

The result is always an ordinary fit of the problem at the chosen values.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import NamedTuple

import numpy as np

from pipeline.errors import InputError
from pipeline.models.fitting import fit_many
from pipeline.models.loop import Fit
from pipeline.models.penalties import PENALTIES
from pipeline.models.problem import Problem, fold_masks, prepare, without_rows
from pipeline.models.variance import jackknife, require_estimable


class Regularisation(NamedTuple):
    lam: float
    weight_decay: float


# The least error. Three folds, each a third as long as a fit, cost one fit a point. One full-length
# holdout, generalised cross-validation and approximate leave-one-out chose 2 to 4% worse.
FOLDS = 3
STRONG_DECAY, STRONGER_DECAY = 3e-3, 1e-2
CORNERS = (
    Regularisation(0.0, STRONG_DECAY),
    Regularisation(1.0, STRONG_DECAY),
    Regularisation(0.0, 1e-4),
    Regularisation(1.0, 1e-5),
)

# A target. Along its line the variance rises, and the covariance falls.
LINES = {
    "variance": (Regularisation(0.0, 3e-2), Regularisation(1.0, 1e-6)),
    "covariance": (Regularisation(0.0, 1e-3), Regularisation(1.0, 1e-3)),
}
HALVINGS = 6
PROBE_FOLDS = 5


@dataclass(frozen=True)
class Steered:
    """The final fit of a steered problem, and the values that were chosen for it."""

    fit: Fit
    lam: float
    weight_decay: float
    steps: int  # of the search and the final fit together
    reached: bool  # whether any target lay between two of the search's estimates


class _Search(NamedTuple):
    point: Regularisation
    steps: int
    reached: bool = True


def fit_steered(
    problems: Sequence[Problem],
    *,
    variance_target: float | None = None,
    covariance_target: float | None = None,
    threads: int = 1,
) -> list[Steered]:
    """Choose λ and weight decay for each problem on its own, and fit it at those values.

    Targets are in the target's squared units: the variance of the ensemble's output over training
    sets, or the mean covariance of two members. One out of reach gives the nearest end of `LINES`.
    """
    target = checked_target(variance_target, covariance_target)
    results = []
    for problem in problems:
        trial = _for_trials(problem)
        search = _reach(trial, *target, threads) if target else _least_error(trial, threads)
        (fit,) = fit_many([_at(problem, search.point)], threads=threads)
        results.append(Steered(fit, *search.point, search.steps + fit.steps, search.reached))
    return results


def checked_target(variance: float | None, covariance: float | None) -> tuple[str, float] | None:
    """Check the two targets, and return the term to steer and its value, if one is given."""
    if variance is not None and covariance is not None:
        raise InputError("give variance_target or covariance_target, not both")
    term, value = ("covariance", covariance) if variance is None else ("variance", variance)
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise InputError(f"{term}_target: should be a finite number, got {value!r}")
    if term == "variance" and value <= 0:
        raise InputError(f"variance_target: should be greater than 0, got {value!r}")
    return term, float(value)


def between(first: Regularisation, second: Regularisation, share: float) -> Regularisation:
    """Interpolate between two points, in log(1.01 − λ) and log(weight decay)."""
    gap = (1.01 - first.lam) ** (1 - share) * (1.01 - second.lam) ** share
    decay = first.weight_decay ** (1 - share) * second.weight_decay**share
    return Regularisation(round(1.01 - gap, 6), float(f"{decay:.6g}"))


def _least_error(problem: Problem, threads: int) -> _Search:
    """Cross-validate the corners, and then one more point that the best two suggest."""
    length = max(1, problem.settings.total_steps(len(problem.y)) // FOLDS)
    short = replace(problem, settings=problem.settings.model_copy(update={"steps": length}))
    masks = fold_masks(problem, FOLDS, "steering")
    errors: dict[Regularisation, float] = {}

    def score(point: Regularisation) -> int:
        fits = list(fit_many((without_rows(_at(short, point), m) for m in masks), threads=threads))
        squares = np.empty(len(problem.y))
        for fit, held in zip(fits, masks, strict=True):
            outputs = fit.ensemble.predict_members(problem.x[held]).mean(axis=0)
            squares[held] = np.inf if fit.diverged else (outputs - problem.y[held]) ** 2
        errors[point] = float(np.average(squares, weights=problem.row_weights))
        return sum(fit.steps for fit in fits)

    steps = sum(map(score, CORNERS))
    best, second, *_ = sorted(errors, key=errors.__getitem__)
    further = between(best, second, 0.5)
    if best.weight_decay == second.weight_decay == STRONG_DECAY:
        further = further._replace(weight_decay=STRONGER_DECAY)
    steps += score(further)
    return _Search(min(errors, key=errors.__getitem__), steps)


def _reach(problem: Problem, term: str, target: float, threads: int) -> _Search:
    """Bisect the term's line for the target.

    The term is estimated on held-out rows, since members agree more on rows that they saw.
    """
    n_members = problem.settings.n_members
    if term == "covariance" and n_members < 2:
        raise InputError("covariance_target needs n_members of 2 or more")
    first = prepare(_at(problem, LINES[term][0]))
    require_estimable(first.settings, first.architecture, first.start.head)
    held = fold_masks(problem, PROBE_FOLDS, "steering")[0]
    probes, weights = problem.x[held], problem.row_weights
    low, high, steps, sides = 0.0, 1.0, 0, set()
    for _ in range(HALVINGS):
        middle = (low + high) / 2
        trial = without_rows(_at(problem, between(*LINES[term], middle)), held)
        (fit,) = fit_many([trial], threads=threads)
        values, spent = jackknife(prepare(trial), fit.ensemble, probes, threads=threads)
        steps += fit.steps + spent
        # The final fit has more rows, and so less variance. Choosing a weight decay adds about as
        # much again, so only the covariance allows for that: it is variance − ambiguity/(M − 1).
        if term == "covariance":
            ambiguity = fit.ensemble.predict_members(probes).var(axis=0)
            values = values * (1 - held.mean()) - ambiguity / (n_members - 1)
        value = np.average(values, weights=None if weights is None else weights[held])
        short_of_it = value < target if term == "variance" else value > target
        if not fit.diverged:
            sides.add(bool(short_of_it))
        low, high = (middle, high) if short_of_it and not fit.diverged else (low, middle)
    return _Search(between(*LINES[term], (low + high) / 2), steps, len(sides) == 2)


def _for_trials(problem: Problem) -> Problem:
    """Refuse what cannot be steered, and fix the width, so that fewer rows do not change it."""
    settings = problem.settings
    beyond = {
        "classification": problem.n_classes > 0,
        f"penalty {settings.penalty}": not PENALTIES[settings.penalty].steerable,
        "boosting": settings.boosting,
        "bootstrap": settings.bootstrap,
        "lam_start": settings.lam_start is not None,
        "your own loss": settings.loss is not None,
        "your own network": settings.network is not None,
    }
    for name, applies in beyond.items():
        if applies:
            raise InputError(f"steering does not cover {name}")
    width = prepare(problem).architecture.to_json()["n_hidden"]
    return replace(problem, settings=settings.model_copy(update={"n_hidden": width}), checkpoints=0)


def _at(problem: Problem, point: Regularisation) -> Problem:
    return replace(problem, settings=problem.settings.model_copy(update=point._asdict()))
