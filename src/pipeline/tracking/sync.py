"""Bring an MLflow store up to date with a record.

Each run carries a key and a digest, and is unfinished while it is written. One that is unfinished
or has another digest is amended if its numbers stand. Otherwise a new run takes over its notes.
"""

import json
import math
import re
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from zlib import crc32

from mlflow import MlflowClient
from mlflow.entities import (
    Experiment,
    LoggedModel,
    LoggedModelOutput,
    Param,
    Run,
    RunInfo,
    RunTag,
    ViewType,
)
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.utils.file_utils import local_file_uri_to_path
from mlflow.utils.mlflow_tags import (
    MLFLOW_PARENT_RUN_ID,
    MLFLOW_RUN_NAME,
    MLFLOW_RUN_NOTE,
    MLFLOW_SOURCE_NAME,
)

from pipeline.display.figures import PALETTE
from pipeline.record.schema import Plan
from pipeline.record.store import Record
from pipeline.results.frames import Results
from pipeline.tracking.client import (
    BulkWriter,
    ClientWriter,
    connect,
    end_time,
    find_experiment,
    if_supported,
    metrics,
    pages,
)
from pipeline.tracking.model import save_model
from pipeline.tracking.runs import (
    CAPTIONS,
    COLOUR,
    MODEL_PATH,
    OUTDATED,
    TABLES,
    PlannedRun,
    planned_runs,
)
from pipeline.tracking.store import Store
from pipeline.tracking.values import History
from pipeline.tracking.views import View, planned_views, save_views

KEY, DIGEST = "nclbench.key", "nclbench.digest"
# Checksums of the names that we logged. The dashboard hides a tag that starts with "mlflow.".
_LOGGED = "mlflow.nclbench.logged"
_EDITABLE = (MLFLOW_RUN_NOTE, MLFLOW_RUN_NAME, COLOUR)  # in the dashboard
_NAME_LENGTH = 250
_OUTDATED = "OUTDATED: "  # before a retired run's name, as its page does not say that it is deleted
_MODEL_TAGS = ("dataset", "method", "pair")  # that a model takes from its run
_FITTED_ON = "fitted_on"  # the tag that tells a logged model from one of `nclbench fit`
# The first release kept no list of names. These were its tags, on every run and on each kind.
_FIRST_TAGS = "kind dataset method pair complete code_version code_digest commit "
_FIRST_TAGS_BY_KIND = {
    "method": "task dataset_digest base loss estimator",
    "sweep": "sweep grid",
    "split": "split seed",
    "trial": "split diverged",
}
_FIRST_TAGS_BY_KIND[OUTDATED] = _FIRST_TAGS_BY_KIND["method"]
# The same fit, made again, takes another time.
_TIMINGS = ("fit_seconds", "fit_cpu_seconds", "tune_cpu_seconds", "predict_seconds")
_ROUNDING = 1e-9  # relative: another order of sums gives the same number
_RUNS_A_PAGE = 1000  # MLflow takes about 100 kB for each while it reads a page.
_RUNS_A_BATCH = 200
_CHANGES = ("added", "updated", "replaced", "removed", "unchanged")
_NO_MODEL_LIST = (
    ". The server is older than MLflow 3 and has no list of models, so they are only among "
    "their runs' artifacts"
)


@dataclass(frozen=True)
class Tracked:
    """A tracked experiment, its runs and views, and a line that says what changed."""

    experiment: str  # its id
    runs: list[PlannedRun]  # without their histories, files and models
    views: list[View]
    account: str


def track(folder: Path) -> str:
    """Track a results folder, finished or not, and say in one line what changed."""
    return synchronise(folder, Store.of(folder), Record(folder).identity).account


def synchronise(
    folder: Path, store: Store, identity: str, name: str = "", beside: Sequence[Plan] = ()
) -> Tracked:
    """Update the experiment with this identity from a results folder. A `name` renames it."""
    with connect(store) as client:
        record = Record(folder)  # Read only now: the wait for the lock may have been long.
        experiment = client.get_experiment(
            find_experiment(client, store, name or record.plan.name, identity, rename=bool(name))
        )
        update = _Update(client, store, experiment)
        runs = update.carry_out(planned_runs(Results(record), beside))
        views = planned_views(record.plan, runs)
        save_views(client, experiment.experiment_id, views)
    changes = ", ".join(f"{update.counts[what]} {what}" for what in _CHANGES if update.counts[what])
    account = f"MLflow experiment {experiment.name!r} in {store} has {len(runs)} runs: "
    account += changes or "there are no results yet"
    if update.has_models and not update.artifacts.lists_models:
        account += _NO_MODEL_LIST
    return Tracked(experiment.experiment_id, runs, views, account)


class _Update:
    """One pass over an experiment's runs."""

    def __init__(self, client: MlflowClient, store: Store, experiment: Experiment) -> None:
        self.counts: Counter[str] = Counter()
        self.has_models = False
        self.artifacts = Artifacts(client, experiment.experiment_id)
        self._client, self._store = client, store
        self._writer = (BulkWriter if store.database else ClientWriter)(client, experiment)
        self._ids: dict[str, str] = {}  # of the runs that are up to date, by key
        # A run leaves this once it is kept.
        self._logged = our_runs(client, experiment.experiment_id, view=ViewType.ALL)

    def carry_out(self, planned: Iterator[PlannedRun]) -> list[PlannedRun]:
        """Add and amend runs, and only then delete old ones, so an interruption loses no note.

        It holds a batch of runs at a time, and returns them without what no view needs.
        """
        outlines = []
        while runs := list(islice(planned, _RUNS_A_BATCH)):
            depths = [run.key.count("/") for run in runs]  # A key extends its parent's.
            for depth in sorted(set(depths)):
                level = [run for run, at in zip(runs, depths, strict=True) if at == depth]
                if new := [run for run in level if not self._keep(run)]:
                    self._add(new)
            self.has_models |= any(run.model for run in runs)
            outlines += [replace(run, histories={}, files={}, model=None) for run in runs]
        for key, namesakes in self._logged.items():
            for logged in namesakes:
                self._retire(logged)
                self.counts["removed"] += _is_live(logged) and key not in self._ids
        retired = {old.info.run_id for group in self._logged.values() for old in group}
        self.artifacts.prune_models(retired)
        return outlines

    def _retire(self, logged: Run) -> None:
        """Mark a run as outdated, and delete it. MLflow tags only an active run.

        `mlflow gc` erases a deleted run's files, so one with a registered model stays. It gets a
        kind that no view or search for results selects.
        """
        run_id, name, active = logged.info.run_id, logged.info.run_name, _is_active(logged)
        tags = {MLFLOW_RUN_NAME: (_OUTDATED + name.removeprefix(_OUTDATED))[:_NAME_LENGTH]}
        if stays := self.artifacts.is_registered(run_id):
            tags["kind"] = OUTDATED
        changed = [RunTag(*item) for item in tags.items() - logged.data.tags.items()]
        if (changed or stays) and not active:
            self._client.restore_run(run_id)
        if changed:
            self._client.log_batch(run_id, tags=changed, synchronous=True)
        if (changed or active) and not stays:
            self._client.delete_run(run_id)

    def _keep(self, run: PlannedRun) -> bool:
        """Update a logged run whose numbers still stand, and return whether there was one."""
        for at, logged in enumerate(self._logged.get(run.key, [])):
            if self._is_current(logged, run):
                self.counts["unchanged"] += 1
                parent = self._ids.get(run.parent)
                if parent and logged.data.tags.get(MLFLOW_PARENT_RUN_ID) != parent:
                    self._client.set_tag(logged.info.run_id, MLFLOW_PARENT_RUN_ID, parent)
            elif (lacking := _lacking(self._client, logged, run)) is not None:
                self.counts["updated"] += 1
                self._amend(logged, run, lacking)
            else:
                continue
            self._ids[run.key] = logged.info.run_id
            del self._logged[run.key][at]
            return True
        return False

    def _is_current(self, logged: Run, run: PlannedRun) -> bool:
        whole = logged.info.status == "FINISHED" and logged.data.tags.get(DIGEST) == run.digest
        return (
            whole and _is_live(logged) and not (self._store.database and _lacks_files(logged, run))
        )

    def _amend(self, logged: Run, run: PlannedRun, points: dict[str, History]) -> None:
        """Update a run in place. MLflow can add params and metrics, but change none."""
        client, run_id, stored = self._client, logged.info.run_id, logged.data
        if not _is_active(logged):
            client.restore_run(run_id)
        client.update_run(run_id, "RUNNING")
        self.artifacts.remove_stale(logged, run)
        tags = _with_added_tables(logged, self._tags(run))
        for name in stored.tags.keys() - tags.keys():
            if _logged_by_us(logged, "tag", name):
                client.delete_tag(run_id, name)
        params = [Param(*item) for item in run.params.items() if item[0] not in stored.params]
        changed = [RunTag(*item) for item in tags.items() - stored.tags.items()]
        client.log_batch(run_id, metrics(points), params, changed, synchronous=True)
        self.artifacts.write(logged.info, run)
        self._writer.finish({run_id: end_time(logged.info, run)})

    def _add(self, runs: Sequence[PlannedRun]) -> None:
        end_times = {}
        infos = self._writer.begin([(run, self._tags(run)) for run in runs])
        for info, run in zip(infos, runs, strict=True):
            self.artifacts.write(info, run)
            self._ids[run.key], end_times[info.run_id] = info.run_id, end_time(info, run)
            replaces = any(map(_is_live, self._logged.get(run.key, [])))
            self.counts["replaced" if replaces else "added"] += 1
        self._writer.finish(end_times)

    def _tags(self, run: PlannedRun) -> dict[str, str]:
        """Return our tags for a run, with the notes on the version that the user last saw."""
        names = {"tag": [*run.tags], "metric": [*run.points], "file": run.paths}
        listed = " ".join(sorted(_checksum(kind, name) for kind in names for name in names[kind]))
        tags = run.tags | {KEY: run.key, DIGEST: run.digest, _LOGGED: listed}
        tags[MLFLOW_RUN_NAME] = run.name[:_NAME_LENGTH]
        if run.parent:
            tags[MLFLOW_PARENT_RUN_ID] = self._ids[run.parent]
        for logged in self._logged.get(run.key, [])[:1]:
            tags |= notes(logged)
        return tags


def _is_active(run: Run) -> bool:
    return run.info.lifecycle_stage == "active"


def _is_live(run: Run) -> bool:
    """Tell whether a run is neither deleted nor marked as outdated."""
    is_marked = run.info.run_name.startswith(_OUTDATED) or run.data.tags.get("kind") == OUTDATED
    return _is_active(run) and not is_marked


def our_runs(
    client: MlflowClient, experiment: str, search: str = "", view: int = ViewType.ACTIVE_ONLY
) -> dict[str, list[Run]]:
    """Return the runs that tracking wrote, by key: live runs first, and then the newest."""
    by_key: dict[str, list[Run]] = {}
    logged = pages(client.search_runs, [experiment], search, view, _RUNS_A_PAGE)
    for run in sorted(logged, key=lambda r: (_is_live(r), r.info.end_time or 0), reverse=True):
        # A user may start a run with a copy of our tags. MLflow then notes their script.
        if KEY in run.data.tags and MLFLOW_SOURCE_NAME not in run.data.tags:
            by_key.setdefault(run.data.tags[KEY], []).append(run)
    return by_key


def _logged_by_us(logged: Run, kind: str, name: str) -> bool:
    """Return whether tracking wrote this "tag", "metric" or "file" of a run, and not a user."""
    tags = logged.data.tags
    if _LOGGED in tags:
        return _checksum(kind, name) in tags[_LOGGED].split()
    if kind == "tag":
        return name in (_FIRST_TAGS + _FIRST_TAGS_BY_KIND.get(tags.get("kind", ""), "")).split()
    return kind == "metric"


def notes(logged: Run) -> dict[str, str]:
    """Return the description, name, colour and tags that a user may have given a run."""
    return {
        name: value.removeprefix(_OUTDATED) if name == MLFLOW_RUN_NAME else value
        for name, value in logged.data.tags.items()
        if (name in _EDITABLE and not (name == COLOUR and value in PALETTE))
        or not (name.startswith(("mlflow.", "nclbench.")) or _logged_by_us(logged, "tag", name))
    }


def _checksum(kind: str, name: str) -> str:
    return f"{crc32(f'{kind} {name}'.encode()):08x}"


def _lacking(client: MlflowClient, logged: Run, run: PlannedRun) -> dict[str, History] | None:
    """Return the points that a logged run lacks, or None if a number or setting has changed."""
    stored, points = logged.data, run.points
    if any(run.params.get(name, value) != value for name, value in stored.params.items()):
        return None
    if any(name not in points and _logged_by_us(logged, "metric", name) for name in stored.metrics):
        return None
    for name in run.metrics.keys() & stored.metrics.keys():
        if stored.metrics[name] == run.metrics[name]:
            del points[name]
        elif name not in _TIMINGS and not _same(stored.metrics[name], run.metrics[name]):
            return None
    for name in run.histories.keys() & stored.metrics.keys():
        planned, history = dict(points[name]), client.get_metric_history(logged.info.run_id, name)
        if not all(_same(point.value, planned.get(point.step, math.inf)) for point in history):
            return None
        steps = {point.step for point in history}
        points[name] = [(step, value) for step, value in points[name] if step not in steps]
    return points


def _with_added_tables(logged: Run, tags: dict[str, str]) -> dict[str, str]:
    """Return these tags, with the tables that a user's `log_table` has listed kept in the list."""
    planned = json.loads(tags.get(TABLES, "[]"))
    added = [
        table
        for table in json.loads(logged.data.tags.get(TABLES, "[]"))
        if table not in planned and not _logged_by_us(logged, "file", table["path"])
    ]
    return tags | {TABLES: json.dumps(planned + added)} if added else tags


def _same(first: float, second: float) -> bool:
    gaps = math.isnan(first) and math.isnan(second)
    return gaps or math.isclose(first, second, rel_tol=_ROUNDING)


class Artifacts:
    """The files and models of one experiment's runs.

    `runs:/ID/model` finds only a model that is named "model". So a model is kept twice: under that
    path among the run's files, and in the experiment's list of models under a name of its own.
    """

    def __init__(self, client: MlflowClient, experiment: str) -> None:
        self._client, self._experiment = client, experiment
        self._models: list[LoggedModel] = []
        self.lists_models = False  # MLflow 2 has no such list.
        with if_supported():
            self._models = pages(client.search_logged_models, [experiment])
            self.lists_models = True

    def write(self, info: RunInfo, run: PlannedRun) -> None:
        if not run.paths:
            return
        with tempfile.TemporaryDirectory() as scratch:
            for name, content in run.files.items():
                path = Path(scratch, name)
                path.parent.mkdir(exist_ok=True)
                path.write_bytes(content)
            if run.model:
                model_id = self._model_id(info.run_id, run) if self.lists_models else None
                save_model(
                    run.model, Path(scratch, MODEL_PATH), run_id=info.run_id, model_id=model_id
                )
                if model_id:
                    self._client.log_model_artifacts(model_id, str(Path(scratch, MODEL_PATH)))
                    self._client.finalize_logged_model(model_id, "READY")
            repository = get_artifact_repository(info.artifact_uri, self._client.tracking_uri)
            repository.log_artifacts(scratch)

    def remove_stale(self, logged: Run, run: PlannedRun) -> None:
        """Delete the files that we gave this run and that it no longer has.

        A model's folder stays, since it may be registered or hold a user's files.
        """
        if run.tags["kind"] == "trial":
            return
        repository = get_artifact_repository(logged.info.artifact_uri, self._client.tracking_uri)
        files = [*repository.list_artifacts(), *repository.list_artifacts("figures")]
        paths = [file.path for file in files if not file.is_dir]
        written = {path for path in paths if _logged_by_us(logged, "file", path)}
        if _LOGGED not in logged.data.tags and CAPTIONS in paths:  # The first release's only list.
            with tempfile.TemporaryDirectory() as scratch:
                text = Path(repository.download_artifacts(CAPTIONS, scratch)).read_bytes()
            names = text.decode(errors="replace").splitlines()
            written = {CAPTIONS, *(f"figures/{name}" for name in names)}.intersection(paths)
        folder = _local_folder(logged)
        for path in written.difference(run.paths):
            # MLflow decodes a local path twice as it deletes, and would miss one with a %.
            if folder is None:
                repository.delete_artifacts(path)
            else:
                (folder / path).unlink()

    def prune_models(self, deleted: set[str]) -> None:
        """Unlist our models of these runs, except those that a user has registered or annotated."""
        for model in self._models:
            if KEY in model.tags and model.source_run_id in deleted and not self._is_in_use(model):
                self._client.delete_logged_model(model.model_id)

    def _is_in_use(self, model: LoggedModel) -> bool:
        added = model.tags.keys() - {KEY, DIGEST, _FITTED_ON, *_MODEL_TAGS}
        if any(name == MLFLOW_RUN_NOTE or not name.startswith("mlflow.") for name in added):
            return True
        return self.is_registered(str(model.source_run_id)) or self.is_registered(model.model_id)

    def is_registered(self, run_or_model_id: str) -> bool:
        """Tell whether a version in the registry comes from this run or model."""
        return run_or_model_id in self._registered

    @cached_property
    def _registered(self) -> set[str]:
        """The ids of the versions' runs, and the parts of their addresses."""
        versions = []
        with if_supported():
            versions = pages(self._client.search_model_versions)
        return {part for one in versions for part in f"{one.run_id}/{one.source}".split("/")}

    def _model_id(self, run_id: str, run: PlannedRun) -> str:
        for model in self._models:
            if (model.source_run_id, model.tags.get(DIGEST)) == (run_id, run.model_digest):
                return model.model_id
        tags = {name: run.tags[name] for name in _MODEL_TAGS}
        tags |= {KEY: run.key, DIGEST: run.model_digest, _FITTED_ON: "split 0"}
        name = re.sub(r"""[/:.%"']""", "_", run.name)[:250]  # MLflow refuses these characters.
        model_id = self._client.create_logged_model(self._experiment, name, run_id, tags).model_id
        self._client.log_outputs(run_id, [LoggedModelOutput(model_id, 0)])
        return model_id


def _lacks_files(logged: Run, run: PlannedRun) -> bool:
    """Return whether a local database was copied without this run's files."""
    folder = _local_folder(logged)
    return folder is not None and not all((folder / path).exists() for path in run.paths)


def _local_folder(logged: Run) -> Path | None:
    uri = logged.info.artifact_uri
    return Path(local_file_uri_to_path(uri)) if uri.startswith("file:") else None
