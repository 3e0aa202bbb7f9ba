"""Bring a logged run up to date in place. MLflow can add a param or a metric, but correct none."""

import math
import time
from dataclasses import dataclass

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag

from pipeline.tracking.marks import is_ours
from pipeline.tracking.runs import PlannedRun
from pipeline.tracking.values import History

_TIMINGS = ("fit_seconds",)  # The same fit, made again, takes another time.
_ROUNDING = 1e-9  # relative: another order of sums gives the same number


@dataclass(frozen=True)
class Amendment:
    logged: Run
    points: dict[str, History]  # those that it lacks

    def apply(self, client: MlflowClient, run: PlannedRun, tags: dict[str, str]) -> None:
        run_id, held = self.logged.info.run_id, self.logged.data
        for name in held.tags.keys() - tags.keys():
            if is_ours(self.logged, "tag", name):
                client.delete_tag(run_id, name)
        client.log_batch(
            run_id,
            metrics(self.points),
            [Param(name, value) for name, value in run.params.items() if name not in held.params],
            [RunTag(name, value) for name, value in tags.items() if held.tags.get(name) != value],
            synchronous=True,
        )


def amendment(client: MlflowClient, logged: Run, run: PlannedRun) -> Amendment | None:
    """What the logged run lacks, or None if one of its numbers or settings no longer stands."""
    held, points = logged.data, run.points
    if any(run.params.get(name, value) != value for name, value in held.params.items()):
        return None
    if any(name not in points and is_ours(logged, "metric", name) for name in held.metrics):
        return None
    for name in run.metrics.keys() & held.metrics.keys():
        if held.metrics[name] == run.metrics[name]:
            del points[name]
        elif name not in _TIMINGS and not _same(held.metrics[name], run.metrics[name]):
            return None
    for name in run.histories.keys() & held.metrics.keys():
        planned, history = dict(points[name]), client.get_metric_history(logged.info.run_id, name)
        if not all(_same(point.value, planned.get(point.step, math.inf)) for point in history):
            return None
        steps = {point.step for point in history}
        points[name] = [(step, value) for step, value in points[name] if step not in steps]
    return Amendment(logged, points)


def metrics(points: dict[str, History]) -> list[Metric]:
    now = round(1000 * time.time())
    return [Metric(name, value, now, step) for name in points for step, value in points[name]]


def _same(first: float, second: float) -> bool:
    gaps = math.isnan(first) and math.isnan(second)
    return gaps or math.isclose(first, second, rel_tol=_ROUNDING)
