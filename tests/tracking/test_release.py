"""The store and the models that release 2a9673e logged. Never regenerate these fixtures."""

import json
import lzma
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from tracking.stores import client_of, runs_of

from pipeline.tracking.store import follow_move
from pipeline.tracking.sync import track

RELEASE = Path(__file__).parents[1] / "record" / "2a9673e"
EXPECTED = json.loads((RELEASE / "models" / "expected.json").read_text())
NOTES = {"mlflow.note.content": "The one for the paper.", "verdict": "keep"}


@pytest.fixture
def released(tmp_path):
    """The results folder with its store, and without the store's artifacts."""
    folder = tmp_path / "second"
    shutil.copytree(RELEASE / "second" / "record", folder / "record")
    packed = (RELEASE / "second" / "mlflow.db.xz").read_bytes()
    (folder / "mlflow.db").write_bytes(lzma.decompress(packed))
    return folder


def annotated(folder):
    (run,) = runs_of(folder, "tags.`nclbench.key` = 'plant/ncl'", name="second").values()
    return run


def assert_predicts(model, name):
    rows = pd.read_csv(RELEASE / "plant.csv")[:8]
    predicted = model.predict(rows.drop(columns="line" if name.startswith("lines") else "output"))
    numbers = pd.DataFrame(predicted).select_dtypes(np.number)
    assert_allclose(numbers, EXPECTED[name], rtol=1e-10)


def test_its_store_opens_where_it_is_copied(released):
    follow_move(released / "mlflow.db")
    run = annotated(released)
    assert NOTES.items() <= run.data.tags.items()
    assert run.info.artifact_uri.startswith((released / "mlflow-artifacts").as_uri())


def test_tracking_it_again_keeps_every_run_and_the_notes(released, monkeypatch):
    import mlflow

    before = runs_of(released, name="second")
    track(released)
    after = runs_of(released, name="second")
    assert after.keys() == before.keys()
    for name, run in before.items():
        assert after[name].info.run_id == run.info.run_id
        for key, value in run.data.metrics.items():
            # Where a processor rounds a sum otherwise, the stored value stays in the history.
            assert_allclose(after[name].data.metrics[key], value, rtol=1e-12)
            if abs(after[name].data.metrics[key] - value) > 0:
                history = client_of(released).get_metric_history(run.info.run_id, key)
                assert value in [point.value for point in history]
    assert NOTES.items() <= annotated(released).data.tags.items()
    assert track(released).endswith(f"runs: {len(before)} unchanged")

    monkeypatch.setenv("MLFLOW_TRACKING_URI", client_of(released).tracking_uri)
    model = mlflow.pyfunc.load_model(f"runs:/{annotated(released).info.run_id}/model")
    assert_predicts(model, "plant-ncl")


def test_tracking_it_again_keeps_its_listed_models(released):
    def listed():
        models = client_of(released).search_logged_models([annotated(released).info.experiment_id])
        return {model.model_id for model in models}

    before = listed()
    track(released)
    assert before
    assert before <= listed()


@pytest.mark.parametrize("name", EXPECTED)
def test_its_logged_models_predict_the_same(name):
    import mlflow

    assert_predicts(mlflow.pyfunc.load_model(str(RELEASE / "models" / name)), name)
