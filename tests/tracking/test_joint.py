"""The store of several folders: its names and colours, and the notes that it shares."""

import shutil
from pathlib import Path

import pytest
from mlflow.utils.file_utils import local_file_uri_to_path
from records import dataset, make_record
from tracking.stores import client_of, runs_of

from pipeline.display.figures import looks
from pipeline.methods import BUILT_IN
from pipeline.tracking import client as connection
from pipeline.tracking.joint import Joint
from pipeline.tracking.sync import track

pytestmark = pytest.mark.browser  # They are slow, like the other tests of `nclbench ui`.

RUN, NOTE = "a · mine", "mlflow.note.content"
RIVAL = next(name for name in BUILT_IN if BUILT_IN[name].colour == looks(["mine"])["mine"].color)


def make(folder, methods, splits=1):
    datasets = [dataset("a", splits=splits)]
    options = {"datasets": datasets, "methods": methods, "trials": 0, "repeats": 0}
    return make_record(folder, name="small", **options).folder


@pytest.fixture
def folders(tmp_path, empty_database, monkeypatch):
    """One experiment called "small", in the folders wide and small."""

    def create(database):
        if not database.exists():
            shutil.copy(empty_database, database)

    monkeypatch.setattr(connection, "_create", create)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    return make(tmp_path / "wide", ["mine"]), make(tmp_path / "small", [RIVAL])


class Side:
    """The run of wide's method in one store."""

    def __init__(self, where, name):
        self.where, self.name, self.client = where, name, client_of(where)

    @property
    def run(self):
        (run,) = runs_of(self.where, "tags.kind = 'method'", name=self.name).values()
        return run

    def __getitem__(self, tag):
        return self.run.data.tags.get(tag)

    def __setitem__(self, tag, value):
        self.client.set_tag(self.run.info.run_id, tag, value)

    def __delitem__(self, tag):
        self.client.delete_tag(self.run.info.run_id, tag)


def sides(folders):
    return Side(Joint(folders).store.uri, "wide"), Side(folders[0], "small")


def test_experiments_bear_their_folders_names_and_no_two_methods_share_a_colour(folders, tmp_path):
    joint = Joint(folders)
    client = client_of(joint.store.uri)
    wide, small = (runs_of(joint.store.uri, name=name) for name in ("wide", "small"))
    colours = {run.data.tags["mlflow.runColor"] for run in (wide[RUN], small[f"a · {RIVAL}"])}
    assert len(colours) == 2
    # As release 2a9673e named them.
    client.rename_experiment(joint.tracked[folders[1]].experiment, "small (2)")
    client.rename_experiment(joint.tracked[folders[0]].experiment, "small")
    assert runs_of(Joint(folders).store.uri, name="wide")[RUN].info.run_id == wide[RUN].info.run_id
    assert runs_of(joint.store.uri, name="small").keys() == small.keys()
    twins = Joint([folders[0], make(tmp_path / "old" / "wide", ["mine"])])
    names = [tracked.account.split("'")[1] for tracked in twins.tracked.values()]
    assert names == [f"{tmp_path.name}/wide", f"{tmp_path.name}/old/wide"]


def test_notes_go_both_ways_and_a_conflict_loses_neither(folders, capsys):
    joint, own = sides(folders)
    own[NOTE], own["verdict"] = "From the folder", "keep"
    joint["mlflow.runName"], joint["mlflow.runColor"] = "Ours", "#ff0000"
    Joint(folders)
    assert (joint[NOTE], joint["verdict"]) == ("From the folder", "keep")
    assert (own.run.info.run_name, own["mlflow.runColor"]) == ("Ours", "#ff0000")

    del own["verdict"]
    own[NOTE] = "Edited"
    make(folders[0], ["mine"], splits=2)  # which replaces the run in both stores
    Joint(folders)
    assert (joint[NOTE], joint["verdict"], own["verdict"]) == ("Edited", None, None)
    assert not capsys.readouterr().err

    joint[NOTE], own[NOTE] = "One", "Another"
    Joint(folders)
    assert (joint[NOTE], own[NOTE]) == ("One", "Another")
    assert "Both stay" in capsys.readouterr().err


def test_a_store_that_begins_afresh_gets_the_notes_and_deletes_none(folders):
    joint, own = sides(folders)
    own[NOTE] = "Keep"
    Joint(folders)
    for side in (joint, own):
        experiment = side.run.info.experiment_id
        side.client.rename_experiment(experiment, "gone")
        side.client.delete_experiment(experiment)
        Joint(folders)
        assert joint[NOTE] == own[NOTE] == "Keep"


def test_a_folder_whose_store_cannot_be_used_is_shown_with_a_warning(folders, capsys):
    (folders[0] / "mlflow.db").write_text("not a database" * 100)
    assert RUN in runs_of(Joint(folders).store.uri, name="wide")
    assert f"notes are not shared with {folders[0]}" in capsys.readouterr().err
    assert track(folders[1]).endswith("2 unchanged")


def test_the_stores_that_a_release_kept_in_the_cache_outlive_it(folders, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(tmp_path / "cache"))
        joint, _ = sides(folders)
    run = joint.run.info
    joint.client.log_text(run.run_id, "weights", "mine/model.txt")
    joint.client.create_registered_model("best")
    joint.client.create_model_version("best", f"{run.artifact_uri}/mine", run.run_id)
    Joint([folders[0], make(tmp_path / "other", ["mine"])])  # Any dashboard moves them all.
    shutil.rmtree(tmp_path / "cache")
    joint, _ = sides(folders)
    address = joint.client.get_model_version_download_uri("best", "1")
    assert Path(local_file_uri_to_path(address), "model.txt").read_text() == "weights"
    assert joint.run.info.run_id == run.run_id
