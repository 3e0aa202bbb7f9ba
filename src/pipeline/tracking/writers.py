"""Two ways to write new runs: call by call to any store, or in bulk to a SQLite file."""

import math
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from mlflow import MlflowClient
from mlflow.entities import Experiment, Param, RunInfo
from mlflow.store.tracking.dbmodels.models import (
    SqlLatestMetric,
    SqlMetric,
    SqlParam,
    SqlRun,
    SqlTag,
)
from mlflow.utils.mlflow_tags import MLFLOW_RUN_NAME
from mlflow.utils.uri import append_to_uri_path
from sqlalchemy import NullPool, create_engine, insert, update
from sqlalchemy.orm import Session

from pipeline.tracking.amending import metrics
from pipeline.tracking.runs import PlannedRun


class Draft(NamedTuple):
    run: PlannedRun
    tags: dict[str, str]  # all of them


class Writer(Protocol):
    def begin(self, drafts: Sequence[Draft]) -> list[RunInfo]:
        """Create unfinished runs, with their tags, params and metrics."""

    def finish(self, end_times: dict[str, int]) -> None:
        """End the runs with these ids."""


@dataclass(frozen=True)
class ClientWriter:
    client: MlflowClient
    experiment: Experiment

    def begin(self, drafts: Sequence[Draft]) -> list[RunInfo]:
        return [self._begin(*draft) for draft in drafts]

    def finish(self, end_times: dict[str, int]) -> None:
        for run_id, end_time in end_times.items():
            self.client.set_terminated(run_id, end_time=end_time)

    def _begin(self, run: PlannedRun, tags: dict[str, str]) -> RunInfo:
        info = self.client.create_run(self.experiment.experiment_id, _start_time(run), tags).info
        params = [Param(*item) for item in run.params.items()]
        self.client.log_batch(info.run_id, metrics(run.points), params, synchronous=True)
        return info


@dataclass(frozen=True)
class BulkWriter:
    """Fills MLflow's own tables in one transaction, where its client takes six for each run."""

    uri: str
    experiment: Experiment

    def begin(self, drafts: Sequence[Draft]) -> list[RunInfo]:
        infos = [self._info(*draft) for draft in drafts]
        rows: dict[Any, list[dict[str, Any]]] = defaultdict(list)
        for info, draft in zip(infos, drafts, strict=True):
            for table, row in _rows(info, *draft):
                rows[table].append(row | {"run_uuid": info.run_id})
        with self._transaction() as session:
            for table in rows:
                session.execute(insert(table.__table__), rows[table])
        return infos

    def finish(self, end_times: dict[str, int]) -> None:
        rows = [
            {"run_uuid": run_id, "end_time": end_time, "status": "FINISHED"}
            for run_id, end_time in end_times.items()
        ]
        with self._transaction() as session:
            session.execute(update(SqlRun), rows)

    def _info(self, run: PlannedRun, tags: dict[str, str]) -> RunInfo:
        run_id = uuid.uuid4().hex
        return RunInfo(
            run_id=run_id,
            experiment_id=self.experiment.experiment_id,
            user_id="unknown",
            status="RUNNING",
            start_time=_start_time(run),
            end_time=None,
            lifecycle_stage="active",
            artifact_uri=append_to_uri_path(self.experiment.artifact_location, run_id, "artifacts"),
            run_name=tags[MLFLOW_RUN_NAME],
        )

    @contextmanager
    def _transaction(self) -> Iterator[Session]:
        engine = create_engine(self.uri, poolclass=NullPool, connect_args={"timeout": 30})
        with Session(engine) as session, session.begin():
            yield session


def end_time(info: RunInfo, run: PlannedRun) -> int:
    return info.start_time + round(1000 * run.seconds)


def _start_time(run: PlannedRun) -> int:
    """The record has no dates, so a run ends when it is logged."""
    return round(1000 * (time.time() - run.seconds))


def _rows(
    info: RunInfo, run: PlannedRun, tags: dict[str, str]
) -> Iterator[tuple[type, dict[str, Any]]]:
    copied = ("user_id", "status", "start_time", "lifecycle_stage", "artifact_uri")
    row = {"name": info.run_name, "experiment_id": int(info.experiment_id)}
    row |= dict.fromkeys(("source_name", "entry_point_name", "source_version"), "")
    yield SqlRun, row | {"source_type": "UNKNOWN"} | {name: getattr(info, name) for name in copied}
    for table, texts in ((SqlTag, tags), (SqlParam, run.params)):
        yield from ((table, {"key": name, "value": value}) for name, value in texts.items())
    now = end_time(info, run)
    for name, history in run.points.items():
        points: list[dict[str, Any]] = [
            {"key": name, "step": step, "timestamp": now, "is_nan": math.isnan(value)}
            | {"value": 0.0 if math.isnan(value) else value}
            for step, value in dict(history).items()
        ]
        yield from ((SqlMetric, point) for point in points)
        yield SqlLatestMetric, max(points, key=lambda point: point["step"])
