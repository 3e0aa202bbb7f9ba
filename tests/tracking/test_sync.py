"""The store follows the record, whatever happened to either."""

import shutil
import sqlite3
import sys
from contextlib import closing
from itertools import count

import pytest
from mlflow import MlflowClient
from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository
from records import dataset, make_record
from tracking.stores import SMALL, artifact, client_of, contents, ids, runs_of, start, write_figures

from pipeline.errors import InputError
from pipeline.record.files import slug
from pipeline.record.schema import Sweep
from pipeline.tracking.client import BulkWriter, ClientWriter
from pipeline.tracking.sync import track


@pytest.fixture
def afresh(tmp_path, empty_database):
    """What a copy of a folder's record gives in a new store."""

    def tracked(folder):
        copy = tmp_path / "afresh"
        shutil.copytree(folder / "record", copy / "record")
        shutil.copy(empty_database, copy)
        track(copy)
        return contents(copy)

    return tracked


def test_tracking_twice_writes_nothing(record):
    assert track(record.folder).endswith("has 5 runs: 5 added")
    before = (record.folder / "mlflow.db").read_bytes()
    assert track(record.folder).endswith("has 5 runs: 5 unchanged")
    assert (record.folder / "mlflow.db").read_bytes() == before


def test_a_run_in_progress_is_tracked_as_it_grows(folder, afresh):
    record = make_record(folder, missing={("houses", "ncl", 0), ("houses", "ncl", 1)}, **SMALL)
    assert track(folder).endswith("there are no results yet")
    make_record(folder, missing={("houses", "ncl", 1)}, change=lambda *_: None, **SMALL)
    assert track(folder).endswith("4 added")
    early = ids(folder)
    assert runs_of(folder)["houses · ncl"].data.metrics["n_missing"] == 2
    make_record(folder, **SMALL)
    assert track(record.folder).endswith("1 added, 1 updated, 1 replaced, 2 unchanged")
    assert {name for name, run in ids(folder).items() if early.get(name) == run} == {
        f"houses · ncl · split 0{trial}" for trial in ("", " · trial 0", " · trial 1")
    }
    assert contents(folder) == afresh(folder)


def test_what_leaves_the_plan_leaves_the_store_and_the_users_own_run_stays(folder, afresh):
    make_record(folder, **SMALL | {"methods": ["ncl", "single"]})
    track(folder)
    client = client_of(folder)
    experiment = client.get_experiment_by_name("made-up")
    mine = client.create_run(experiment.experiment_id, run_name="mine")
    make_record(folder, **SMALL)
    assert track(folder).endswith("5 removed, 5 unchanged")
    held = contents(folder)
    assert held.pop(mine.info.run_name)["status"] == "RUNNING"
    assert held == afresh(folder)
    assert "Trials of single" in str(experiment.tags)
    assert "Trials of single" not in str(client.get_experiment_by_name("made-up").tags)


def test_figures_come_change_and_go_in_place(record):
    write_figures(record.folder, ("bars", "houses", ["ncl"]), ("old", "", []))
    track(record.folder)
    before, client = ids(record.folder), client_of(record.folder)
    client.log_text(before["houses · ncl"], "mine", "figures/mine.txt")
    write_figures(record.folder, ("bars", "houses", ["ncl"]), ("new", "", []), caption="About")
    assert track(record.folder).endswith("1 updated, 4 unchanged")
    assert ids(record.folder) == before
    files = client.list_artifacts(before["houses · ncl"], "figures")
    assert [file.path.removeprefix("figures/") for file in files] == [
        *("bars.png", "captions.txt", "mine.txt", "new.png")
    ]
    run = runs_of(record.folder)["houses · ncl"]
    assert b"About bars" in artifact(record.folder, run, "figures/captions.txt")
    (record.folder / "figures" / "index.json").write_text("[{")
    with pytest.raises(InputError, match="nclbench report"):
        track(record.folder)


@pytest.mark.parametrize(
    ("owner", "call", "at"),
    [
        (BulkWriter, "begin", 0),
        (BulkWriter, "finish", 0),
        (MlflowClient, "log_batch", 1),
        (LocalArtifactRepository, "log_artifacts", 1),
        (MlflowClient, "delete_run", 0),
    ],
)
def test_an_interruption_at_any_call_is_made_good(folder, afresh, monkeypatch, owner, call, at):
    make_record(folder, change=lambda *_: None, **SMALL)
    track(folder)
    client_of(folder).set_tag(ids(folder)["houses · ncl"], "mlflow.note.content", "Look again")
    make_record(folder, **SMALL)
    calls, real = count(), getattr(owner, call)

    def interrupted(*args, **options):
        if next(calls) == at:
            raise KeyboardInterrupt
        return real(*args, **options)

    monkeypatch.setattr(owner, call, interrupted)
    with pytest.raises(KeyboardInterrupt):
        track(folder)
    track(folder)
    held = contents(folder)
    assert held["houses · ncl"]["tags"].pop("mlflow.note.content") == "Look again"
    assert held == afresh(folder)


def test_writing_in_bulk_gives_the_rows_that_mlflows_client_does(folder, tmp_path, monkeypatch):
    record = make_record(folder, checkpoints=2, **SMALL)
    first, second = record.read_trials(record.plan.arms[0], 0)
    record.write_trials(record.plan.arms[0], 0, [first, second.model_copy(update={"value": None})])
    slow = shutil.copytree(folder, tmp_path / "slow")
    track(folder)
    monkeypatch.setattr("pipeline.tracking.sync.BulkWriter", ClientWriter)
    track(slow)
    assert rows(folder) == rows(slow)
    assert any(row.get("is_nan") for row in rows(folder)["latest_metrics"])


def rows(folder):
    """Every table's rows, with run names for ids, and without times and paths."""
    varying = {"start_time", "end_time", "timestamp", "creation_time", "last_update_time"}
    varying |= {"artifact_uri", "artifact_location"}
    with closing(sqlite3.connect(folder / "mlflow.db")) as database:
        database.row_factory = sqlite3.Row
        names = dict(map(tuple, database.execute("SELECT run_uuid, name FROM runs")))
        tables = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        return {
            table: sorted(
                (
                    {key: names.get(row[key], row[key]) for key in sorted({*row.keys()} - varying)}
                    for row in database.execute(f"SELECT * FROM {table}")
                ),
                key=str,
            )
            for (table,) in tables
        }


@pytest.mark.browser
def test_two_at_once_on_the_record_alone_make_one_store(record, tmp_path, afresh):
    copy = tmp_path / "copy"
    shutil.copytree(record.root, copy / "record")
    (copy / ".mlflow-0123456789abcdef.part").write_text("half a schema")
    (copy / ".mlflow-notes.part").write_text("the user's")
    processes = [start("track", copy, cwd=tmp_path) for _ in range(2)]
    accounts = sorted(process.communicate()[0].split()[-1] for process in processes)
    assert accounts == ["added", "unchanged"]
    assert contents(copy) == afresh(record.folder)
    assert {each.name for each in copy.iterdir()} - {".mlflow.db.lock"} == {
        *("record", "mlflow.db", "mlflow-artifacts", ".mlflow-notes.part")
    }
    assert not (tmp_path / "mlruns").exists()


def test_a_moved_folder_keeps_its_runs_and_opens_its_artifacts(record, tmp_path):
    write_figures(record.folder, ("bars", "houses", ["ncl"]))
    track(record.folder)
    before, held = ids(record.folder), contents(record.folder)
    moved = record.folder.rename(tmp_path / "déplacé")
    assert track(moved).endswith("5 unchanged")
    assert (ids(moved), contents(moved)) == (before, held)
    assert artifact(moved, runs_of(moved)["houses · ncl"], "figures/bars.png") == b"bars"
    make_record(moved, **SMALL | {"methods": ["ncl", "single"]})
    track(moved)
    assert not record.folder.exists()


def test_lost_artifacts_are_logged_again(record):
    track(record.folder)
    held = contents(record.folder)
    shutil.rmtree(record.folder / "mlflow-artifacts")
    assert track(record.folder).endswith("3 updated, 2 unchanged")
    assert contents(record.folder) == held


def test_folders_of_one_name_and_deleted_experiments_are_told_apart(record, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{record.folder}/mlflow.db")
    other = make_record(tmp_path / "other", **SMALL | {"methods": ["single"]})
    assert "'made-up' in" in track(record.folder)
    assert "'made-up (2)' in" in track(other.folder)
    assert track(record.folder).endswith("5 unchanged")
    assert "houses · single" in runs_of(record.folder, name="made-up (2)")
    assert not (other.folder / "mlflow.db").exists()
    client = client_of(record.folder)
    client.delete_experiment(client.get_experiment_by_name("made-up").experiment_id)
    assert "'made-up (3)' in" in track(record.folder)


def test_names_stay_text(folder):
    data, method, sweep = '../o\'brien "é" <b>%', "x' OR tags.kind = 'y`", "=a/b (c)"
    make_record(
        folder,
        name="it's 100% <mine>",
        datasets=[dataset(data, splits=1)],
        methods=[method, method.upper()],
        sweeps=[Sweep(name=sweep, grid={"f(x)=@,%+[]": ["a'b"], "../up": ["x" * 7000]})],
        trials=1,
    )
    assert track(folder).endswith("8 added")
    search = f"tags.pair = '{slug(data)}/{slug(method)}' and tags.kind = 'sweep'"
    (point,) = runs_of(folder, search, name="it's 100% <mine>").values()
    assert [point.data.tags[tag] for tag in ("dataset", "method", "sweep")] == [data, method, sweep]
    assert point.data.params[slug("f(x)=@,%+[]")] == "a'b"
    assert track(folder).endswith("8 unchanged")
    assert list(folder.parent.iterdir()) == [folder]


def test_a_missing_database_driver_is_named(record, monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg2", None)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "postgresql+psycopg2://me:made-up-word@127.0.0.1/db")
    with pytest.raises(InputError, match=r"module psycopg2.*Install the driver") as caught:
        track(record.folder)
    assert "made-up-word" not in str(caught.value)


def test_what_cannot_be_tracked_is_refused_with_its_cause(tmp_path):
    with pytest.raises(InputError, match="is no results folder"):
        track(tmp_path)
    assert not list(tmp_path.iterdir())
    with pytest.raises(InputError, match=r"has a \? in it"):
        track(make_record(tmp_path / "why?", **SMALL).folder)
    damaged = make_record(tmp_path / "damaged", **SMALL).folder
    (damaged / "mlflow.db").write_text("not a database" * 100)
    with pytest.raises(InputError, match=r"not a database.*Keep the database") as caught:
        track(damaged)
    assert "delete" not in str(caught.value)
    assert (damaged / "mlflow.db").read_text() == "not a database" * 100


@pytest.mark.parametrize(
    ("revision", "dropped", "message"),
    [
        ("fffffffffff0", "", "a newer MLflow than the installed .* has opened it.*Keep.*Install"),
        ("fffffffffff0", "jobs", "a newer MLflow than the installed .* has opened it"),
        ("1bd49d398cd23", "", "an older MLflow than the installed .* made it.*Keep.*db upgrade"),
    ],
)
def test_a_store_of_another_mlflow_is_refused_and_kept(record, revision, dropped, message):
    with closing(sqlite3.connect(record.folder / "mlflow.db")) as database, database:
        database.execute("UPDATE alembic_version SET version_num = ?", [revision])
        if dropped:  # MLflow then tries to migrate the store, and fails in another way.
            database.execute(f"DROP TABLE {dropped}")
    before = (record.folder / "mlflow.db").read_bytes()
    with pytest.raises(InputError, match=message) as caught:
        track(record.folder)
    assert "delete" not in str(caught.value)
    assert (record.folder / "mlflow.db").read_bytes() == before
