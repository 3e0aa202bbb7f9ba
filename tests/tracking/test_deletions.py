"""Tracking deletes only what it wrote."""

import sqlite3
from contextlib import closing
from dataclasses import replace

import pandas as pd
import pytest
from records import make_record
from tracking.ensembles import ROWS, curve, recorded, store_models
from tracking.stores import SMALL, client_of, ids, runs_of, write_figures

from pipeline.errors import InputError
from pipeline.tracking.store import Store, follow_move
from pipeline.tracking.sync import synchronise, track

RUN = "houses · ncl"


def figures_of(folder):
    files = client_of(folder).list_artifacts(ids(folder)[RUN], "figures")
    return {file.path.removeprefix("figures/") for file in files}


def test_a_first_release_run_keeps_the_users_figures_and_tags(record):
    write_figures(record.folder, ("bars", "houses", []), ("old", "", []))
    track(record.folder)
    client, run_id = client_of(record.folder), ids(record.folder)[RUN]
    client.delete_tag(run_id, "mlflow.nclbench.logged")  # That release kept no list of its names.
    client.log_text(run_id, "mine", "figures/mine.png")
    client.set_tag(run_id, "seed", "lucky")
    write_figures(record.folder, ("bars", "houses", []))
    assert track(record.folder).endswith("1 updated, 4 unchanged")
    assert figures_of(record.folder) == {"bars.png", "captions.txt", "mine.png"}
    assert runs_of(record.folder)[RUN].data.tags["seed"] == "lucky"


def test_nothing_is_deleted_through_a_link(record, tmp_path):
    write_figures(record.folder, ("bars", "houses", []))
    track(record.folder)
    (figures,) = record.folder.glob("mlflow-artifacts/*/*/artifacts/figures")
    paper = figures.rename(tmp_path / "paper")
    figures.symlink_to(paper)
    write_figures(record.folder)
    with pytest.raises(InputError, match="outside the artifact directory"):
        track(record.folder)
    assert {path.name for path in paper.iterdir()} == {"bars.png", "captions.txt"}


def test_a_users_table_stays_listed(record):
    track(record.folder)
    client, run_id = client_of(record.folder), ids(record.folder)[RUN]
    client.log_table(run_id, {"reader": ["a", "b"]}, "mine.json")
    for stem in ("bars", "lines"):
        write_figures(record.folder, (stem, "houses", []))
        assert track(record.folder).endswith("1 updated, 4 unchanged")
    listed = client.get_run(run_id).data.tags["mlflow.loggedArtifacts"]
    assert (listed.count("mine.json"), listed.count("splits.json")) == (1, 1)


def test_a_users_run_with_a_copy_of_our_tags_is_not_ours(record, monkeypatch):
    import mlflow

    track(record.folder)
    client, run = client_of(record.folder), runs_of(record.folder)[RUN]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", experiment := run.info.experiment_id)
    tags = run.data.tags | {"mlflow.runName": "mine"}
    with mlflow.start_run(experiment_id=experiment, tags=tags) as mine:
        mlflow.log_metric("rmse", 0.0)
    with mlflow.start_run(run.info.run_id):  # Resuming one of ours leaves it ours.
        mlflow.set_tag("verdict", "keep")
    model = client.create_logged_model(experiment, "mine", mine.info.run_id, run.data.tags)
    assert track(record.folder).endswith("5 runs: 5 unchanged")
    make_record(record.folder, **SMALL | {"methods": ["single"]})
    assert track(record.folder).endswith("5 added, 5 removed")
    assert "mine" in runs_of(record.folder)
    assert [kept.model_id for kept in client.search_logged_models([experiment])] == [model.model_id]


@pytest.mark.parametrize("use", ["tag", "description", "version"])
def test_an_outdated_model_stays_listed_if_the_user_has_used_it(folder, use):
    store_models(folder, {"curve": curve()})
    track(folder)
    client, experiment = client_of(folder), runs_of(folder)["curve · ncl"].info.experiment_id
    (model,) = client.search_logged_models([experiment])
    if use == "version":  # by the address of its files, which names no run
        client.create_registered_model("best")
        client.create_model_version("best", model.artifact_location)
    else:
        name = "verdict" if use == "tag" else "mlflow.note.content"
        client.set_logged_model_tags(model.model_id, {name: "keep"})
    store_models(folder, {"curve": curve()}, seed=1)
    track(folder)
    assert model.model_id in [kept.model_id for kept in client.search_logged_models([experiment])]


def test_gc_spares_a_registered_run_and_no_view_shows_it(folder, monkeypatch):
    import mlflow
    from click.testing import CliRunner
    from mlflow.cli import gc

    folder = folder.rename(folder.with_name("plain"))  # MLflow decodes a version's path twice.
    expected = recorded(store_models(folder, {"curve": curve()}), "curve")
    track(folder)
    client, old = client_of(folder), runs_of(folder)["curve · ncl"].info
    monkeypatch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
    mlflow.register_model(f"runs:/{old.run_id}/model", "best")
    record = store_models(folder, {"curve": curve()}, seed=1)
    assert track(folder).endswith("2 replaced")
    client.delete_run(old.run_id)  # as release 2a9673e left it
    tracked = synchronise(folder, Store.of(folder), record.identity)
    assert tracked.account.endswith("runs: 2 unchanged")
    for view in tracked.views:
        assert len(client.search_runs([old.experiment_id], view.search)) == len(view.runs)

    erased = CliRunner().invoke(gc, ["--backend-store-uri", client.tracking_uri])
    assert erased.output.count("Run with ID") == 1  # its split's
    rows = pd.DataFrame(curve().x[:ROWS], columns=["x1", "x2", "x3", "x4"])
    assert mlflow.pyfunc.load_model("models:/best/1").predict(rows) == pytest.approx(expected)

    store_models(folder, {"curve": curve()})
    track(folder)
    assert runs_of(folder, "tags.kind = 'method'")["curve · ncl"].info.run_id == old.run_id
    store_models(folder, {"curve": curve()}, seed=1)
    track(folder)
    assert list(runs_of(folder, "tags.kind = 'outdated'")) == ["OUTDATED: curve · ncl"]
    client.delete_registered_model("best")
    track(folder)
    assert client.get_run(old.run_id).info.lifecycle_stage == "deleted"


def test_a_models_folder_outlives_the_stored_model(folder):
    record = store_models(folder, {"curve": curve()})
    track(folder)
    client, run_id = client_of(folder), ids(folder)["curve · ncl"]
    client.log_text(run_id, "mine", "model/card.md")
    outcome = record.read_outcome(arm := record.plan.arms[0], 0)
    metadata = outcome.metadata.model_copy(update={"model": None})
    record.write_outcome(arm, 0, replace(outcome, metadata=metadata, model={}))
    assert track(folder).endswith("1 updated, 1 unchanged")
    paths = {file.path for file in client.list_artifacts(run_id, "model")}
    assert {"model/card.md", "model/MLmodel"} <= paths


def test_artifacts_that_a_server_placed_keep_their_address(record, tmp_path):
    track(record.folder)
    address = (tmp_path / "server" / "1").as_uri()
    with closing(sqlite3.connect(record.folder / "mlflow.db")) as database, database:
        database.execute("UPDATE experiments SET artifact_location = ?", [address])
    follow_move(record.folder / "mlflow.db")
    assert client_of(record.folder).get_experiment_by_name("made-up").artifact_location == address
