"""The connection to a store, and two ways to write new runs: call by call, or in bulk."""

import math
import os
import re
import sqlite3
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from importlib.resources import files
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

from alembic.script import ScriptDirectory
from alembic.util import CommandError
from filelock import FileLock
from mlflow import MlflowClient, MlflowException
from mlflow.entities import Experiment, Metric, Param, RunInfo, ViewType
from mlflow.store.entities import PagedList
from mlflow.store.tracking.dbmodels import models as tables
from mlflow.utils.credentials import get_default_host_creds
from mlflow.utils.mlflow_tags import MLFLOW_RUN_NAME
from mlflow.utils.rest_utils import http_request
from mlflow.utils.uri import append_to_uri_path
from sqlalchemy import NullPool, create_engine, insert, update
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from pipeline.errors import InputError, without_passwords
from pipeline.tracking.runs import PlannedRun
from pipeline.tracking.store import IDENTITY, Store, follow_move, sqlite_uri
from pipeline.tracking.values import History

_ANSWER_SECONDS = 5
_FAILURES = MlflowException, CommandError, SQLAlchemyError, sqlite3.Error, OSError
_KEEP = "Keep the database, which holds your notes and registered models."
_Item = TypeVar("_Item")
Draft = tuple[PlannedRun, dict[str, str]]  # with all of its tags


@contextmanager
def connect(store: Store) -> Iterator[MlflowClient]:
    """Lock a store and yield a client of it. The system frees the lock if its holder dies."""
    try:
        with FileLock(store.lock):
            if store.database:
                _create(store.database)
                follow_move(store.database)
            elif store.uri.startswith(("http://", "https://")):
                host = get_default_host_creds(store.uri)
                http_request(host, "/health", "GET", max_retries=0, timeout=_ANSWER_SECONDS)
            yield MlflowClient(store.uri)
    except (*_FAILURES, ModuleNotFoundError) as error:
        raise InputError(_refusal(store, error)) from error


def _refusal(store: Store, error: BaseException) -> str:
    """Say why a store cannot be used, and what to do. Only the store has a user's notes."""
    cause, remedy = _cause(error), "Check the server"
    if isinstance(error, ModuleNotFoundError):
        cause = f"that needs the Python module {error.name}, which is not installed"
        remedy = "Install the driver that provides it"
    elif schema := re.search(r"(?:found version |No such revision or branch ')(\w+)", cause):
        scripts = ScriptDirectory(str(files("mlflow.store.db_migrations"))).walk_revisions()
        cause = f"a newer MLflow than the installed {version('mlflow')} has opened it"
        remedy = f"{_KEEP} Install that version, as with `pip install --upgrade mlflow`"
        if schema[1] in {"None", *(script.revision for script in scripts)}:
            cause = f"an older MLflow than the installed {version('mlflow')} made it"
            remedy = f"{_KEEP} Take a copy, run `mlflow db upgrade` on the store"
    elif store.database:
        remedy = f"{_KEEP} Put this right, or rename the file if it is damaged"
    return (
        f"cannot track to {store}: {cause}. The results are safe in the record. "
        f"{remedy}, and run `nclbench track` on the folder later"
    )


def find_experiment(
    client: MlflowClient, store: Store, name: str, identity: str, *, rename: bool = False
) -> str:
    """Find or create a record's experiment, and return its id. A taken name gets a number."""
    search = client.search_experiments
    found = search(filter_string=f"tags.`{IDENTITY}` = '{identity}'", order_by=["creation_time"])
    if found and not rename:
        return found[0].experiment_id
    taken = {one.name for one in pages(search, view_type=ViewType.ALL)} - {e.name for e in found}
    names = (name[:480] + (f" ({number})" if number > 1 else "") for number in count(1))
    name = next(free for free in names if free not in taken)
    if found:
        client.rename_experiment(found[0].experiment_id, name)
        return found[0].experiment_id
    tags = {IDENTITY: identity, "mlflow.experimentKind": "custom_model_development"}
    return client.create_experiment(name, store.artifacts(identity), tags)


def _create(database: Path) -> None:
    """Create a missing database under a temporary name, as MLflow cannot finish half a schema."""
    if database.exists():
        return
    for left in database.parent.glob(f".mlflow-{'[0-9a-f]' * 16}.part*"):
        left.unlink()
    partial = database.with_name(f".mlflow-{os.urandom(8).hex()}.part")
    MlflowClient(sqlite_uri(partial)).get_experiment("0")
    partial.replace(database)


def pages(search: Callable[..., PagedList[_Item]], *args: Any, **options: Any) -> list[_Item]:
    """Return every page of results from one of the client's searches."""
    page = search(*args, **options)
    items = list(page)
    while page.token:
        page = search(*args, **options, page_token=page.token)
        items += page
    return items


@contextmanager
def if_supported() -> Iterator[None]:
    """Skip the rest of the block if the server is too old to know one of its calls."""
    try:
        yield
    except MlflowException as error:
        if error.error_code != "ENDPOINT_NOT_FOUND":
            raise


def _cause(error: BaseException) -> str:
    """Return the first line of the innermost error. MLflow wraps "Connection refused" 4 times."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    text = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    return without_passwords(text.splitlines()[0])[:300].rstrip(".")


@dataclass(frozen=True)
class ClientWriter:
    """A writer that goes through MLflow's client, and so works with any store."""

    client: MlflowClient
    experiment: Experiment

    def begin(self, drafts: Sequence[Draft]) -> list[RunInfo]:
        """Create unfinished runs, with their tags, params and metrics."""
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
    """A writer that fills MLflow's tables in one transaction. The client takes six a run."""

    client: MlflowClient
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
            session.execute(update(tables.SqlRun), rows)

    def _info(self, run: PlannedRun, tags: dict[str, str]) -> RunInfo:
        # Ids that rise are appended to each index. Random ones would rewrite more as it grows.
        run_id = f"{time.time_ns():016x}{os.urandom(8).hex()}"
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
        uri = self.client.tracking_uri
        engine = create_engine(uri, poolclass=NullPool, connect_args={"timeout": 30})
        with Session(engine) as session, session.begin():
            yield session


def metrics(points: dict[str, History]) -> list[Metric]:
    now = round(1000 * time.time())
    return [Metric(name, value, now, step) for name in points for step, value in points[name]]


def end_time(info: RunInfo, run: PlannedRun) -> int:
    return info.start_time + round(1000 * run.seconds)


def _start_time(run: PlannedRun) -> int:
    """Return the start in milliseconds. The record has no dates, so a run ends when logged."""
    return round(1000 * (time.time() - run.seconds))


def _rows(
    info: RunInfo, run: PlannedRun, tags: dict[str, str]
) -> Iterator[tuple[type, dict[str, Any]]]:
    copied = ("user_id", "status", "start_time", "lifecycle_stage", "artifact_uri")
    row = {"name": info.run_name, "experiment_id": int(info.experiment_id)}
    row |= dict.fromkeys(("source_name", "entry_point_name", "source_version"), "")
    row |= {"source_type": "UNKNOWN"} | {name: getattr(info, name) for name in copied}
    yield tables.SqlRun, row
    for table, texts in ((tables.SqlTag, tags), (tables.SqlParam, run.params)):
        yield from ((table, {"key": name, "value": value}) for name, value in texts.items())
    now = end_time(info, run)
    for name, history in run.points.items():
        points: list[dict[str, Any]] = [
            {"key": name, "step": step, "timestamp": now, "is_nan": math.isnan(value)}
            | {"value": 0.0 if math.isnan(value) else value}
            for step, value in dict(history).items()
        ]
        yield from ((tables.SqlMetric, point) for point in points)
        yield tables.SqlLatestMetric, max(points, key=lambda point: point["step"])
