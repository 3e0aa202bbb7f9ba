"""One search: the trials of one method on one split, which never see its test rows."""

import math
import time
from collections.abc import Iterator, Sequence

import numpy as np

from pipeline.analysis.metrics import METRICS
from pipeline.data.table import Table
from pipeline.experiment.proposals import block_size, next_block
from pipeline.experiment.splitting import Split
from pipeline.methods.method import Method, Trained
from pipeline.record.schema import Arm, Trial
from pipeline.record.versions import current_versions


def continue_search(
    arm: Arm, split: Split, method: Method, finished: Sequence[Trial], threads: int = 1
) -> Iterator[list[Trial]]:
    """All trials so far, after each new block, until the budget is spent."""
    if len(finished) >= arm.n_trials:
        return
    stopping = arm.tuning.validation == "early_stopping"
    folds = [(split.final(0), split.train)] if stopping else split.validations(arm)
    trials = list(finished[: len(finished) - len(finished) % block_size(arm)])
    while len(trials) < arm.n_trials:
        block, started = next_block(arm, trials, split.seed), time.perf_counter()
        requests = ((arm.fixed | params, sample) for params in block for sample, _ in folds)
        fits = method.train(requests, threads=threads)
        results = [[_judged(arm, next(fits), rows) for _, rows in folds] for _ in block]
        seconds = (time.perf_counter() - started) / len(block)
        for params, judged in zip(block, results, strict=True):
            errors, work, parts = zip(*judged, strict=True)
            trial = Trial(
                number=len(trials),
                params=params,
                value=None if None in errors else float(np.mean(errors)),
                folds=errors,
                work=sum(work),
                seconds=seconds,
                versions=current_versions(["search", *split.parts, *parts[0]]),
            )
            trials.append(trial)
        yield trials


def best_trial(trials: Sequence[Trial]) -> Trial | None:
    """The earliest with the lowest validation error. A trial that diverged loses to any other."""
    return min(
        trials, key=lambda trial: math.inf if trial.value is None else trial.value, default=None
    )


def _judged(arm: Arm, fit: Trained, rows: Table) -> tuple[float | None, int, Sequence[str]]:
    """The fit's validation error, or None if it diverged; its work; and its parts."""
    if arm.tuning.validation == "early_stopping":
        assert fit.stopping_rows is not None
        rows = rows.take(fit.stopping_rows)
    prediction, metric = fit.predict(rows.x), METRICS[arm.tuning.metric(rows.task)]
    with np.errstate(over="ignore"):
        score = math.nan if prediction.diverged[0] else metric.score(prediction, rows.y)
    return metric.as_error(score) if math.isfinite(score) else None, fit.work, fit.parts
