"""Bring an MLflow store up to date with a record.

Each run carries a key and a digest, and is unfinished while it is written. One that is unfinished
or has another digest is amended if its numbers stand. Otherwise a new run takes over its notes.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Run, ViewType
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID

from pipeline.record.store import Record
from pipeline.results.frames import Results
from pipeline.tracking.amending import Amendment, amendment
from pipeline.tracking.artifacts import Artifacts, are_lost
from pipeline.tracking.marks import DIGEST, KEY, notes, own_tags
from pipeline.tracking.runs import PlannedRun, planned_runs
from pipeline.tracking.saved import View, save_views
from pipeline.tracking.store import Store, pages
from pipeline.tracking.views import planned_views
from pipeline.tracking.writers import BulkWriter, ClientWriter, Draft, Writer, end_time

_RUNS_A_PAGE = 10_000
_RUNS_A_BATCH = 200
_CHANGES = ("added", "updated", "replaced", "removed", "unchanged")
_NO_MODEL_LIST = (
    ". The server is older than MLflow 3 and has no list of models, so they are only among "
    "their runs' artifacts"
)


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
        experiment = client.get_experiment(store.experiment(client, record.plan.name, identity))
        writer: Writer = (
            BulkWriter(store.uri, experiment)
            if store.database
            else ClientWriter(client, experiment)
        )
        update = _Update(client, store, experiment.experiment_id, writer)
        update.carry_out(runs)
        views = planned_views(record.plan, runs)
        save_views(client, experiment, views)
    changes = ", ".join(f"{update.counts[what]} {what}" for what in _CHANGES if update.counts[what])
    account = f"MLflow experiment {experiment.name!r} in {store} has {len(runs)} runs: "
    account += changes or "there are no results yet"
    if any(run.model for run in runs) and not update.artifacts.lists_models:
        account += _NO_MODEL_LIST
    return Tracked(experiment.experiment_id, views, account)


class _Update:
    """One pass over an experiment's runs."""

    def __init__(self, client: MlflowClient, store: Store, experiment: str, writer: Writer) -> None:
        self.counts: Counter[str] = Counter()
        self.artifacts = Artifacts(client, experiment)
        self._client, self._store, self._writer = client, store, writer
        self._ids: dict[str, str] = {}  # of the runs that are up to date, by key
        self._logged: dict[str, list[Run]] = {}  # by key: active runs first, and then the newest
        logged = pages(client.search_runs, [experiment], "", ViewType.ALL, _RUNS_A_PAGE)
        logged.sort(key=lambda run: (_is_active(run), run.info.end_time or 0), reverse=True)
        for run in logged:
            if KEY in run.data.tags:
                self._logged.setdefault(run.data.tags[KEY], []).append(run)

    def carry_out(self, runs: Sequence[PlannedRun]) -> None:
        """Old runs are deleted last, so that an interruption loses no note."""
        for depth in sorted({_depth(run) for run in runs}):
            new = [run for run in runs if _depth(run) == depth and not self._keep(run)]
            for start in range(0, len(new), _RUNS_A_BATCH):
                self._add(new[start : start + _RUNS_A_BATCH])
        for key, namesakes in self._logged.items():
            for logged in filter(_is_active, namesakes):
                if logged.info.run_id != self._ids.get(key):
                    self._client.delete_run(logged.info.run_id)
                    self.counts["removed"] += key not in self._ids
        self.artifacts.prune_models({self._ids[run.key]: run for run in runs})

    def _keep(self, run: PlannedRun) -> bool:
        """Find a logged run whose numbers stand, and bring it up to date."""
        for logged in self._logged.get(run.key, []):
            if self._is_current(logged, run):
                self.counts["unchanged"] += 1
                parent = self._ids.get(run.parent)
                if parent and logged.data.tags.get(MLFLOW_PARENT_RUN_ID) != parent:
                    self._client.set_tag(logged.info.run_id, MLFLOW_PARENT_RUN_ID, parent)
            elif lacking := amendment(self._client, logged, run):
                self.counts["updated"] += 1
                self._amend(lacking, run)
            else:
                continue
            self._ids[run.key] = logged.info.run_id
            return True
        return False

    def _is_current(self, logged: Run, run: PlannedRun) -> bool:
        whole = logged.info.status == "FINISHED" and logged.data.tags.get(DIGEST) == run.digest
        return whole and _is_active(logged) and not (self._store.database and are_lost(logged, run))

    def _amend(self, lacking: Amendment, run: PlannedRun) -> None:
        info = lacking.logged.info
        if not _is_active(lacking.logged):
            self._client.restore_run(info.run_id)
        self._client.update_run(info.run_id, "RUNNING")
        self.artifacts.remove_stale(lacking.logged, run)
        lacking.apply(self._client, run, self._tags(run))
        self.artifacts.write(info, run)
        self._writer.finish({info.run_id: end_time(info, run)})

    def _add(self, runs: Sequence[PlannedRun]) -> None:
        end_times = {}
        infos = self._writer.begin([Draft(run, self._tags(run)) for run in runs])
        for info, run in zip(infos, runs, strict=True):
            self.artifacts.write(info, run)
            self._ids[run.key], end_times[info.run_id] = info.run_id, end_time(info, run)
            replaces = any(map(_is_active, self._logged.get(run.key, [])))
            self.counts["replaced" if replaces else "added"] += 1
        self._writer.finish(end_times)

    def _tags(self, run: PlannedRun) -> dict[str, str]:
        """Ours, and the notes on the run that the user last saw."""
        tags = own_tags(run)
        if run.parent:
            tags[MLFLOW_PARENT_RUN_ID] = self._ids[run.parent]
        for logged in self._logged.get(run.key, [])[:1]:
            tags |= notes(logged)
        return tags


def _is_active(run: Run) -> bool:
    return run.info.lifecycle_stage == "active"


def _depth(run: PlannedRun) -> int:
    """A child's key extends its parent's."""
    return run.key.count("/")
