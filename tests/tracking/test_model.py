"""The logged model reads a user's raw rows, and predicts what the record holds."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from tracking.ensembles import ROWS, curve, recorded, store_models
from tracking.stores import client_of, runs_of, write_figures

from pipeline.data.reader.dataset import read_table
from pipeline.data.reader.options import FileOptions
from pipeline.results.model import StoredModel
from pipeline.tracking.store import follow_move
from pipeline.tracking.sync import track


def raw_rows():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "heat (°C)": random.normal(20, 5, 40).round(2),
            "count": random.integers(0, 90, 40),
            "gappy": [*["?"] * 3, *map(str, random.normal(size=37).round(3))],
            "site's name": random.choice(["north", "süd", "a,b"], 40),
            "shift": random.choice(["day", "night", ""], 40),
            "on": random.choice([True, False], 40),
            "day": pd.date_range("2020-01-20", periods=40).strftime("%Y-%m-%d"),
        }
    )
    return frame, {"plant": random.normal(size=40), "kinds": random.choice(["b", "a", "c'"], 40)}


@pytest.fixture
def load(monkeypatch):
    import mlflow

    def load(folder, name):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{folder}/mlflow.db")
        run = runs_of(folder)[f"{name} · ncl"]
        model = mlflow.pyfunc.load_model(f"runs:/{run.info.run_id}/model")
        monkeypatch.delenv("MLFLOW_TRACKING_URI")
        return model

    return load


def test_raw_rows_give_the_recorded_predictions_after_a_move(folder, tmp_path, load):
    frame, targets = raw_rows()
    tables = {"curve": curve()}
    for name, task in (("plant", "regression"), ("kinds", "classification")):
        frame.assign(y=targets[name]).to_csv(tmp_path / f"{name}.csv", index=False)
        tables[name] = read_table(FileOptions(path=tmp_path / f"{name}.csv", target="y", task=task))
    record = store_models(folder, tables)
    expected = {name: recorded(record, name) for name in tables}
    track(folder)
    moved = folder.rename(tmp_path / "moved on")
    assert track(moved).endswith("6 unchanged")

    rows, model = pd.read_csv(tmp_path / "plant.csv")[:ROWS], load(moved, "plant")
    assert model.metadata.get_input_schema().input_names() == list(frame)
    np.testing.assert_allclose(model.predict(rows), expected["plant"], rtol=1e-12)
    typed = pd.read_csv(tmp_path / "plant.csv", parse_dates=["day"], na_values="?")
    np.testing.assert_allclose(model.predict(typed.iloc[:1, ::-1]), expected["plant"][:1])
    labels = ["site's name", "shift", "on"]
    for other in rows.astype(dict.fromkeys(labels, "category")), rows.convert_dtypes():
        np.testing.assert_allclose(model.predict(other), expected["plant"], rtol=1e-12)
    with pytest.raises(Exception, match=r"missing inputs \['count'\]"):
        model.predict(rows.drop(columns="count"))

    answer = load(moved, "kinds").predict(rows)
    assert list(answer) == ["label", "probability_a", "probability_b", "probability_c'"]
    np.testing.assert_allclose(answer.iloc[:, 1:], softmax(expected["kinds"], axis=1), rtol=1e-12)
    assert list(answer["label"]) == [["a", "b", "c'"][at] for at in expected["kinds"].argmax(1)]

    rows = pd.DataFrame(tables["curve"].x[:ROWS], columns=["x1", "x2", "x3", "x4"])
    np.testing.assert_allclose(load(moved, "curve").predict(rows), expected["curve"], rtol=1e-12)


def test_it_holds_no_category_that_only_test_rows_have(folder, tmp_path, load):
    frame, targets = raw_rows()
    frame.loc[0, "site's name"] = "Ada Private"
    frame.assign(y=targets["plant"]).to_csv(tmp_path / "plant.csv", index=False)
    table = read_table(FileOptions(path=tmp_path / "plant.csv", target="y"))
    expected = recorded(store_models(folder, {"plant": table}), "plant")
    track(folder)
    np.testing.assert_allclose(load(folder, "plant").predict(frame[:ROWS]), expected, rtol=1e-12)
    copies = [StoredModel.read(path) for path in folder.rglob("ensemble.npz")]
    assert [one.columns.inputs[3].levels for one in copies] == [("a,b", "north", "süd")] * 2


def test_a_new_fit_replaces_the_model_and_none_is_a_pickle(folder, load):
    store_models(folder, {"curve": curve()})
    track(folder)
    record = store_models(folder, {"curve": curve()}, seed=1)
    track(folder)
    rows = pd.DataFrame(curve().x[:ROWS], columns=["x1", "x2", "x3", "x4"])
    np.testing.assert_allclose(load(folder, "curve").predict(rows), recorded(record, "curve"))

    client, run = client_of(folder), runs_of(folder)["curve · ncl"]
    (logged,) = client.search_logged_models([run.info.experiment_id])
    assert (logged.source_run_id, logged.status) == (run.info.run_id, "READY")
    assert logged.name == "curve · ncl"
    (home,) = folder.glob(f"mlflow-artifacts/*/models/{logged.model_id}/artifacts")
    assert {path.name for path in home.rglob("*") if path.is_file()} == {
        *("MLmodel", "ensemble.npz", "conda.yaml", "python_env.yaml", "requirements.txt")
    }
    with np.load(home / "data" / "ensemble.npz", allow_pickle=False) as arrays:
        names = {name.removeprefix("0/") for name in dict(arrays)}
    assert names == {"weights", "input_scaling", "target_scaling", "meta.json"}
    assert logged.tags["fitted_on"] == "split 0"
    about = load(folder, "curve").metadata.metadata
    assert (about["fitted_on"], about["runs_code"]) == ("split 0", False)


@pytest.mark.filterwarnings("error:.*input example")
def test_registered_models_outlive_a_new_figure_a_new_fit_and_a_move(folder, tmp_path, monkeypatch):
    import mlflow

    expected = recorded(store_models(folder, {"curve": curve()}), "curve")
    track(folder)
    run = runs_of(folder)["curve · ncl"]
    uris = [f"runs:/{run.info.run_id}/model", f"models:/{run.outputs.model_outputs[0].model_id}"]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{folder}/mlflow.db")
    uris += [f"models:/best/{mlflow.register_model(uri, 'best').version}" for uri in uris]

    write_figures(folder, ("bars", "curve", []))
    assert track(folder).endswith("1 updated, 1 unchanged")
    assert len(client_of(folder).search_logged_models([run.info.experiment_id])) == 1
    store_models(folder, {"curve": curve()}, seed=1)
    assert track(folder).endswith("2 replaced")
    moved = folder.rename(tmp_path / "moved on")
    follow_move(moved / "mlflow.db")

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{moved}/mlflow.db")
    rows = pd.DataFrame(curve().x[:ROWS], columns=["x1", "x2", "x3", "x4"])
    for uri in uris:
        np.testing.assert_allclose(mlflow.pyfunc.load_model(uri).predict(rows), expected)
    assert not folder.exists()


def test_following_a_move_does_not_import_mlflow():
    script = "import sys, pipeline.tracking.store; sys.exit('mlflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_a_diverged_fit_is_not_offered_as_a_model(folder):
    store_models(folder, {"curve": curve()}, diverged={("curve", "ncl", 0)})
    track(folder)
    run = runs_of(folder)["curve · ncl"]
    assert run.data.metrics["n_diverged"] == 1
    assert not client_of(folder).search_logged_models([run.info.experiment_id])
