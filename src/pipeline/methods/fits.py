"""Train ensembles of networks on samples, for experiments and for `resample_predictions` alike."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import tee
from typing import Any

import numpy as np

from pipeline.analysis.prediction import Prediction
from pipeline.methods.method import Sample, Trained
from pipeline.models.ensemble import Ensemble
from pipeline.models.fitting import fit_many
from pipeline.models.loop import Fit
from pipeline.models.problem import Problem, prepare, validation_mask
from pipeline.models.settings import USER_CODE, Settings
from pipeline.models.variance import estimate_variance

# A product and a sum each for the output, for its own gradient and for that of the layer below.
OPERATIONS_A_WEIGHT = 6


def train_networks(
    requests: Iterable[tuple[Settings, Sample]], *, checkpoints: int = 0, threads: int = 1
) -> Iterator[Trained]:
    """Yield one fit for each request. Requests are read as the engines have room for them."""
    ahead, behind = tee((as_problem(*request, checkpoints), request[1]) for request in requests)
    fits = fit_many((problem for problem, _ in ahead), threads=threads)
    for fit, (problem, sample) in zip(fits, behind, strict=True):
        yield as_trained(sample, problem, fit)


def as_problem(settings: Settings, sample: Sample, checkpoints: int = 0) -> Problem:
    n_classes = len(sample.classes)
    rows = sample.x, sample.y, sample.seed, n_classes, None, sample.origin
    grouped = sample.rows is not None and sample.rows.groups is not None
    return Problem(settings, *rows, checkpoints, sample.timed, grouped)


def as_trained(sample: Sample, problem: Problem, fit: Fit) -> Trained:
    settings, final = problem.settings, fit.ensemble

    def predict(ensemble: Ensemble, rows: Any) -> Prediction:
        outputs = ensemble.predict_averaged(sample.encode(rows))
        if fit.diverged or not np.isfinite(outputs).all():
            members = 1 if settings.boosting else settings.n_members
            outputs = np.full((members, *outputs.shape[1:]), np.nan)
        return Prediction(ensemble.head.prediction, outputs[None])

    def mean_variance(rows: Any, step: int | None) -> float:
        if fit.diverged:
            return np.nan
        ensemble, x = final if step is None else fit.checkpoints[step], sample.encode(rows)
        return float(estimate_variance(prepare(problem), ensemble, x, step=step).mean())

    held = np.flatnonzero(validation_mask(problem)) if settings.early_stopping else None
    n_rows = len(sample.y) - (0 if held is None else len(held))
    parts = ["training", f"engine {fit.engine}", f"head {final.output}"]
    parts.append(f"architecture {final.architecture.name}")
    if settings.bins:
        parts.append("bins")
    if settings.noisy or settings.loss or settings.network:
        parts.append("noise")
    work = fit.steps * settings.n_starts * n_rows // settings.steps_per_epoch(n_rows)
    products = final.architecture.n_products * (1 if settings.sequential else settings.n_members)
    return Trained(
        predict=partial(predict, final),
        variance=lambda rows: final.predict_variance(sample.encode(rows)),
        engine=fit.engine,
        parts=parts,
        settings={name: value for name, value in settings if name not in USER_CODE},
        n_members=settings.n_members,
        n_parameters=len(final.weights) * int(final.architecture.trained.sum()),
        work=work,
        operations=OPERATIONS_A_WEIGHT * products * work,
        history=fit.history,
        checkpoints={step: partial(predict, kept) for step, kept in fit.checkpoints.items()},
        stopping_rows=held,
        estimate_variance=mean_variance,
        model=None if fit.diverged else final.to_arrays,
    )
