"""Bring an MLflow store up to date with a record.

MLflow cannot correct a param or a metric. So each run carries a key and a digest, is ended last,
and is replaced unless it is finished and has the digest that the record gives now.
"""

import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from mlflow import MlflowClient, entities
from mlflow.entities import LoggedModelOutput, Metric, Param
from mlflow.utils.file_utils import local_file_uri_to_path
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID

from pipeline.record.store import Record
from pipeline.results.frames import Results
from pipeline.tracking.model import StoredModel
from pipeline.tracking.runs import PlannedRun, planned_runs
from pipeline.tracking.store import Store, pages
from pipeline.tracking.views import VIEW, View, planned_views

KEY, DIGEST = "nclbench.key", "nclbench.digest"
_RUNS_A_PAGE = 10_000
_NAME_LENGTH = 250


@dataclass(frozen=True)
class Tracked:
    experiment: str  # its id
    views: list[View]
    account: str


def track(folder: Path) -> str:
    """Track a results folder, finished or not, and say in one line what changed."""
    identity = Record(folder).identity
    return synchronise(folder, Store.of(folder), identity).account


def synchronise(folder: Path, store: Store, identity: str) -> Tracked:
    with store.opened() as client:
        record = Record(folder)  # Read only now: the wait for the lock may have been long.
        runs = planned_runs(Results(record))
        experiment = store.experiment(client, record.plan.name, identity)
        kept, dropped = _prune(client, store, experiment, {run.key: run for run in runs})
        ids: dict[str, str] = {}
        for run in runs:
            parent = ids.get(run.parent)
            if logged := kept.get(run.key):
                ids[run.key] = logged.info.run_id
                if parent and logged.data.tags.get(MLFLOW_PARENT_RUN_ID) != parent:
                    client.set_tag(logged.info.run_id, MLFLOW_PARENT_RUN_ID, parent)
            else:
                ids[run.key] = _log(client, experiment, run, parent)
        views = planned_views(record.plan, runs)
        _save_views(client, experiment, views)
        name = client.get_experiment(experiment).name
    written = ids.keys() - kept.keys()
    counts = {
        "added": len(written - dropped),
        "replaced": len(written & dropped),
        "removed": len(dropped - ids.keys()),
        "unchanged": len(kept),
    }
    changes = ", ".join(f"{count} {what}" for what, count in counts.items() if count)
    account = f"MLflow experiment {name!r} in {store} has {len(runs)} runs: "
    return Tracked(experiment, views, account + (changes or "there are no results yet"))


def _prune(
    client: MlflowClient, store: Store, experiment: str, wanted: dict[str, PlannedRun]
) -> tuple[dict[str, entities.Run], set[str]]:
    """Delete our runs that do not match the record. Return the rest and the deleted keys."""
    kept: dict[str, entities.Run] = {}
    dropped = set()
    for logged in pages(client.search_runs, [experiment], max_results=_RUNS_A_PAGE):
        key = logged.data.tags.get(KEY)
        if key is None:
            continue
        if key in wanted and key not in kept and _is_current(logged, wanted[key], store):
            kept[key] = logged
        else:
            client.delete_run(logged.info.run_id)
            dropped.add(key)
    owners = {logged.info.run_id for logged in kept.values()}
    for model in pages(client.search_logged_models, [experiment]):
        if KEY in model.tags and model.source_run_id not in owners:
            client.delete_logged_model(model.model_id)
    return kept, dropped


def _is_current(logged: entities.Run, run: PlannedRun, store: Store) -> bool:
    if logged.info.status != "FINISHED" or logged.data.tags.get(DIGEST) != run.digest:
        return False
    if store.database and logged.info.artifact_uri.startswith("file:"):
        # The database may have been copied without its artifacts.
        artifacts = Path(local_file_uri_to_path(logged.info.artifact_uri))
        return all((artifacts / path).exists() for path in run.files)
    return True


def _log(client: MlflowClient, experiment: str, run: PlannedRun, parent: str | None) -> str:
    tags = run.tags | {KEY: run.key, DIGEST: run.digest}
    tags |= {MLFLOW_PARENT_RUN_ID: parent} if parent else {}
    run_id = client.create_run(experiment, tags=tags, run_name=run.name[:_NAME_LENGTH]).info.run_id
    now = int(1000 * time.time())
    points = {name: [(0, value)] for name, value in run.metrics.items()} | run.histories
    client.log_batch(
        run_id,
        [Metric(name, value, now, step) for name in points for step, value in points[name]],
        [Param(*item) for item in run.params.items()],
        synchronous=True,
    )
    if run.files:
        with tempfile.TemporaryDirectory() as scratch:
            for name, content in run.files.items():
                path = Path(scratch, name)
                path.parent.mkdir(exist_ok=True)
                path.write_bytes(content)
            client.log_artifacts(run_id, scratch)
    if run.model:
        _log_model(client, experiment, run_id, run, run.model)
    client.set_terminated(run_id)
    return run_id


def _log_model(
    client: MlflowClient, experiment: str, run_id: str, run: PlannedRun, model: StoredModel
) -> None:
    tags = {name: run.tags[name] for name in ("dataset", "method", "pair")} | {KEY: run.key}
    model_id = client.create_logged_model(experiment, "model", run_id, tags).model_id
    with tempfile.TemporaryDirectory() as scratch:
        model.save(Path(scratch), run_id=run_id, model_id=model_id)
        client.log_model_artifacts(model_id, scratch)
    client.finalize_logged_model(model_id, "READY")
    client.log_outputs(run_id, [LoggedModelOutput(model_id, 0)])


def _save_views(client: MlflowClient, experiment: str, views: list[View]) -> None:
    saved = client.get_experiment(experiment).tags
    wanted = {view.tag: view.saved for view in views}
    for tag in saved:
        if tag.startswith(VIEW) and tag not in wanted:
            client.delete_experiment_tag(experiment, tag)
    for tag, value in wanted.items():
        if saved.get(tag) != value:
            client.set_experiment_tag(experiment, tag, value)
