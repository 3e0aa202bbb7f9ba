"""The store follows the record, whatever happened to either."""

import shutil
from itertools import count

import pytest
from records import dataset, make_record
from tracking.stores import SMALL, artifact, client_of, contents, runs_of, start, write_figures

from pipeline.errors import InputError
from pipeline.record.files import slug
from pipeline.record.schema import Sweep
from pipeline.tracking import sync
from pipeline.tracking.sync import track


def ids(folder):
    return {name: run.info.run_id for name, run in runs_of(folder).items()}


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
    assert track(record.folder).endswith("1 added, 2 replaced, 2 unchanged")
    assert {name for name, run in ids(folder).items() if early.get(name) == run} == {
        f"houses · ncl · split 0 · trial {number}" for number in (0, 1)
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


def test_a_new_figure_replaces_the_parent_alone(record):
    track(record.folder)
    write_figures(record.folder, ("bars", "houses", ["ncl"]))
    assert track(record.folder).endswith("1 replaced, 4 unchanged")
    assert contents(record.folder)["houses · ncl · split 1"]["parent"] == "houses · ncl"
    (record.folder / "figures" / "index.json").write_text("[{")
    with pytest.raises(InputError, match="nclbench report"):
        track(record.folder)


@pytest.mark.parametrize("call", ["log_batch", "log_artifacts", "set_terminated", "set_tag"])
def test_an_interruption_at_any_call_is_made_good(folder, afresh, monkeypatch, call):
    make_record(folder, change=lambda *_: None, **SMALL)
    track(folder)
    make_record(folder, **SMALL)
    calls, real = count(), getattr(sync.MlflowClient, call)

    def interrupted(*args, **options):
        if next(calls) == 1:
            raise KeyboardInterrupt
        return real(*args, **options)

    monkeypatch.setattr(sync.MlflowClient, call, interrupted)
    with pytest.raises(KeyboardInterrupt):
        track(folder)
    track(folder)
    assert contents(folder) == afresh(folder)


def test_two_at_once_on_the_record_alone_make_one_store(record, tmp_path, afresh):
    copy = tmp_path / "copy"
    shutil.copytree(record.root, copy / "record")
    (copy / ".mlflow-killed.part").write_text("half a schema")
    processes = [start("track", copy, cwd=tmp_path) for _ in range(2)]
    accounts = sorted(process.communicate()[0].split()[-1] for process in processes)
    assert accounts == ["added", "unchanged"]
    assert contents(copy) == afresh(record.folder)
    assert {each.name for each in copy.iterdir()} - {".mlflow.db.lock"} == {
        *("record", "mlflow.db", "mlflow-artifacts")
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
    assert track(record.folder).endswith("3 replaced, 2 unchanged")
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


def test_what_cannot_be_tracked_is_refused_with_its_cause(tmp_path):
    with pytest.raises(InputError, match="is no results folder"):
        track(tmp_path)
    assert not list(tmp_path.iterdir())
    with pytest.raises(InputError, match=r"has a \? in it"):
        track(make_record(tmp_path / "why?", **SMALL).folder)
    damaged = make_record(tmp_path / "damaged", **SMALL).folder
    (damaged / "mlflow.db").write_text("not a database" * 100)
    with pytest.raises(InputError, match=r"not a database.*delete that file"):
        track(damaged)
