"""A run's files and its model.

`runs:/ID/model` finds only a model that is named "model". So a model is kept twice: under that path
among the run's files, and in the experiment's list of models under a name that tells it apart.
"""

import os
import re
import shutil
import tempfile
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import LoggedModel, LoggedModelOutput, Run, RunInfo
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.utils.file_utils import local_file_uri_to_path

from pipeline.tracking.marks import DIGEST, KEY, is_ours
from pipeline.tracking.runs import MODEL_PATH, PlannedRun
from pipeline.tracking.store import if_supported, pages


class Artifacts:
    """Those of one experiment."""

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
                run.model.save(Path(scratch, MODEL_PATH), run_id=info.run_id, model_id=model_id)
                if model_id:
                    self._client.log_model_artifacts(model_id, str(Path(scratch, MODEL_PATH)))
                    self._client.finalize_logged_model(model_id, "READY")
            repository = get_artifact_repository(info.artifact_uri, self._client.tracking_uri)
            repository.log_artifacts(scratch)

    def remove_stale(self, logged: Run, run: PlannedRun) -> None:
        """Delete the files that we gave this run and that it no longer has."""
        if run.tags["kind"] == "trial":
            return
        repository = get_artifact_repository(logged.info.artifact_uri, self._client.tracking_uri)
        for file in [*repository.list_artifacts(), *repository.list_artifacts("figures")]:
            if file.path not in run.paths and is_ours(logged, "file", file.path):
                # MLflow decodes a local path twice as it deletes, and would miss one with a %.
                if folder := _local_folder(logged):
                    (shutil.rmtree if file.is_dir else os.remove)(folder / file.path)
                else:
                    repository.delete_artifacts(file.path)

    def prune_models(self, runs: dict[str, PlannedRun]) -> None:
        """Unlist our models that belong to none of these runs (by id), unless registered."""
        for model in self._models:
            run = runs.get(model.source_run_id or "")
            # The first release's models have no digest, and stay for as long as their runs do.
            current = run and model.tags.get(DIGEST, run.model_digest) == run.model_digest
            if KEY in model.tags and not current and not self._is_registered(model):
                self._client.delete_logged_model(model.model_id)

    def _is_registered(self, model: LoggedModel) -> bool:
        return bool(self._client.search_model_versions(f"run_id = '{model.source_run_id}'"))

    def _model_id(self, run_id: str, run: PlannedRun) -> str:
        for model in self._models:
            if (model.source_run_id, model.tags.get(DIGEST)) == (run_id, run.model_digest):
                return model.model_id
        tags = {name: run.tags[name] for name in ("dataset", "method", "pair")}
        tags |= {KEY: run.key, DIGEST: run.model_digest}
        name = re.sub(r"""[/:.%"']""", "_", run.name)[:250]  # MLflow refuses these characters.
        model_id = self._client.create_logged_model(self._experiment, name, run_id, tags).model_id
        self._client.log_outputs(run_id, [LoggedModelOutput(model_id, 0)])
        return model_id


def are_lost(logged: Run, run: PlannedRun) -> bool:
    """Whether a local database was copied without this run's files."""
    folder = _local_folder(logged)
    return folder is not None and not all((folder / path).exists() for path in run.paths)


def _local_folder(logged: Run) -> Path | None:
    uri = logged.info.artifact_uri
    return Path(local_file_uri_to_path(uri)) if uri.startswith("file:") else None
