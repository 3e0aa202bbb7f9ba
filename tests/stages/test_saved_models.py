"""A saved model needs no folder, holds no rows, trains nothing and says when not to trust it."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import time
import urllib.request

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from running import BIN, ROOT, command, run_here, write_plant
from scipy import stats
from sklearn.linear_model import BayesianRidge, LogisticRegression
from sklearn.preprocessing import StandardScaler

from pipeline.errors import InputError
from pipeline.experiment.final import evaluate
from pipeline.experiment.predictor import Predictor
from pipeline.experiment.splits import ALL_ROWS, Split
from pipeline.plugins import files
from pipeline.record.store import Record
from pipeline.results.model import FILE, FLAG, StoredModel
from pipeline.stages.commands.clean import unused_files
from pipeline.stages.commands.fit import fit
from pipeline.stages.commands.predict import predict
from pipeline.stages.training import open_bench, split_of

PLAIN = {"splits": {"count": 1}, "resampling": {"repeats": 0}}
PLANT = {"plant": {"path": "plant.csv", "target": "output"}}
CODE = {
    "code/net.py": """
import torch
def Net(n_inputs, n_outputs):
    layers = torch.nn.Linear(n_inputs, 3), torch.nn.Tanh(), torch.nn.Linear(3, n_outputs)
    return torch.nn.Sequential(*layers)
""",
    "code/mine.py": """
from pathlib import Path
from sklearn.base import BaseEstimator, RegressorMixin
import mine_parts
class Mine(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        self.means_ = mine_parts.Means(y, X["line"])
        self.path_, self.wave_ = Path(__file__).with_suffix(".txt"), lambda heat: heat / 10
        return self
    def predict(self, X):
        gain = float(self.path_.read_text())
        return self.means_.of(X["line"]) + gain * self.wave_(X["heat"].fillna(0).to_numpy())
""",
    "code/mine_parts.py": """
class Means:
    def __init__(self, y, line):
        self.means = {level: float(y[line == level].mean()) for level in line.cat.categories}
    def of(self, line):
        return line.map(self.means).astype(float).to_numpy()
""",
    "code/mine.txt": "2",
}
MINE = {"estimator": "code/mine.py:Mine", "inputs": "raw", "files": ["code/mine.txt"]}
FEW = {"space": {"n_estimators": 10}}
METHODS = {
    "ncl": {"space": {"output": "gaussian"}},
    "net": {"network": "code/net.py:Net", "space": {"n_members": 2, "bins": 0, "lam": 0.5}},
    "lightgbm": FEW,
    "forest": FEW,
    "bayes": {"estimator": "sklearn.linear_model.BayesianRidge"},
    "mine": MINE,
    "stack": {"blend": ["ncl", "lightgbm", "bayes", "mine"]},
}


def project(folder, code=CODE):
    for name, text in code.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return write_plant(folder / "plant.csv")


def save(record, out, method=None, dataset=None):
    fit(record, out, dataset=dataset, method=method, tell=print)
    return out


def load(folder):
    import mlflow

    return mlflow.pyfunc.load_model(str(folder))


def predicted(source, frame, folder, **options):
    frame.to_csv(folder / "new.csv", index=False)
    said = []
    predict(source, folder / "new.csv", folder / "out.csv", tell=said.append, **options)
    return pd.read_csv(folder / "out.csv"), " ".join(said)


def as_a_split_is_fitted(record, method):
    """The numbers that the benchmark's own final fit gives, on all rows and for all rows."""
    arm = next(arm for arm in record.plan.arms if arm.method == method)
    split = split_of(record, arm, ALL_ROWS)
    split = Split(**vars(split) | {"test": split.train})
    with open_bench(record, [arm], "test") as bench:
        return evaluate(arm, split, bench.predictor(arm, split))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Each method's model and a fit of it beside, after their project has been deleted."""
    home, models = tmp_path_factory.mktemp("project"), tmp_path_factory.mktemp("models")
    rows, tuning = project(home), {"trials": 2, "folds": 2}
    record, _ = run_here(home, datasets=PLANT, methods=METHODS, tuning=tuning, **PLAIN)
    outcomes, tables = {}, {}
    for method in METHODS:
        save(record, models / method, method)
        outcomes[method] = as_a_split_is_fitted(record, method)
        tables[method] = predicted(record.folder, rows, home, method=method)[0]
    assert not [path for path in record.root.rglob("*.npz") if b"pickle" in path.read_bytes()]
    assert unused_files(record) == []
    shutil.rmtree(home)
    return models, rows, outcomes, tables


@pytest.mark.parametrize("method", METHODS)
def test_it_predicts_as_its_fit_without_the_project_and_trains_nothing(
    saved, method, tmp_path, monkeypatch
):
    models, rows, outcomes, tables = saved
    monkeypatch.delattr(Predictor, "_fits")
    table, outcome = predicted(models / method, rows, tmp_path)[0], outcomes[method]
    assert table.equals(tables[method])
    weights = None if outcome.final_weights is None else outcome.final_weights[0]
    assert_allclose(table["prediction"], np.average(outcome.final[0], 0, weights), atol=1e-9)
    assert_allclose(table["sd"] ** 2, outcome.final_variances[0])
    assert not table[FLAG].any()
    frame = load(models / method).predict(rows.drop(columns="output"))
    pd.testing.assert_frame_equal(frame, table, check_dtype=False)
    assert method != "stack" or len({one.method for one in outcome.metadata.predictor}) > 1


def test_estimators_equal_those_fitted_by_hand(saved):
    _, rows, _, tables = saved
    heat, north, y = rows["heat"], rows["line"] == "north", rows["output"]
    x = np.column_stack([heat.fillna(heat.median()), north, ~north, heat.isna()]).astype(float)
    x = StandardScaler().fit_transform(x)
    scaled = BayesianRidge().fit(x, (y - y.mean()) / y.std(ddof=0)).predict(x)
    assert_allclose(tables["bayes"]["prediction"], y.mean() + y.std(ddof=0) * scaled)
    means = y.groupby(north).transform("mean")
    assert_allclose(tables["mine"]["prediction"], means + 2 * heat.fillna(0) / 10)


def test_it_holds_no_rows_unless_its_estimator_does(tmp_path):
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.normal(size=(300, 3)), columns=["a", "b", "y"])
    rows.to_csv(tmp_path / "secret.csv", index=False)
    rows = pd.read_csv(tmp_path / "secret.csv")
    knn = {"estimator": "sklearn.neighbors.KNeighborsRegressor", "inputs": "raw"}
    methods = {"ncl": {"space": {"bins": 4}}, "lightgbm": FEW, "linear": {}, "knn": knn}
    methods["stack"] = {"blend": ["ncl", "lightgbm", "linear"]}
    datasets, tuning = {"own": {"path": "secret.csv", "target": "y"}}, {"trials": 2, "folds": 2}
    record, _ = run_here(tmp_path, datasets=datasets, methods=methods, tuning=tuning, **PLAIN)
    values = pd.concat([rows, (rows - rows.mean()) / rows.std(ddof=0)]).to_numpy().ravel()
    for method in methods:
        paths = save(record, tmp_path / method, method).rglob("*.*")
        content = b"".join(path.read_bytes() for path in [*paths, tmp_path / method / "MLmodel"])
        forms = (
            (value.tobytes()[1:], np.float32(value).tobytes(), str(value)[:12].encode())
            for value in values
        )
        found = sum(any(form in content for form in one) for one in forms)
        # Medians, the edges of bins and the trees' ranges are single values of a column.
        assert found >= 600 if method == "knn" else found <= 12
        assert b"secret" not in content
        assert str(tmp_path).encode() not in content


def test_rows_unlike_the_training_rows_are_flagged_and_have_no_interval(saved, tmp_path):
    model = saved[0] / "ncl"
    new = pd.DataFrame(
        {"heat": [2, -999, 5000, 2, None, 1], "line": [*["north"] * 3, "west", "south", "south"]}
    )
    table, said = predicted(model, new, tmp_path, level=0.5)
    assert table[FLAG].tolist() == [False, True, True, True, False, False]
    assert table["prediction"].notna().all()
    for name in ("sd", "low", "high"):
        assert table[name].isna().equals(table[FLAG])
    assert_allclose(
        table.loc[0, ["low", "high"]].tolist(), stats.norm.interval(0.5, *table.iloc[0, :2])
    )
    assert "3 row(s) are far" in said
    assert "'heat' is -999 in row 2" in said
    assert "'line' is missing or new in row 4" in said
    frame = load(model).predict(new, params={"level": 0.5})
    pd.testing.assert_frame_equal(frame.astype(table.dtypes), table)
    whole = load(model).predict(new[:1].astype({"heat": int}))
    assert whole["prediction"][0] == pytest.approx(table["prediction"][0])


@pytest.mark.parametrize("labels", [["+", "-"], [2, 10], [True, False], ["=1+1", "b"]])
def test_labels_come_out_as_they_went_in_but_none_is_a_formula(tmp_path, labels):
    from sklearn.metrics import get_scorer, log_loss

    rows = pd.DataFrame({"x": np.arange(40) % 2 * 2 + np.arange(40) / 50, "y": labels * 20})
    rows.to_csv(tmp_path / "d.csv", index=False)
    datasets = {"d": {"path": "d.csv", "target": "y", "task": "classification"}}
    methods = {"logistic": {"estimator": "sklearn.linear_model.LogisticRegression"}}
    record, _ = run_here(tmp_path, datasets=datasets, methods=methods, **PLAIN)
    table, said = predicted(record.folder, rows, tmp_path)
    assert table["prediction"].equals(rows["y"].replace("=1+1", "'=1+1"))
    assert ("as a formula" in said) == ("b" in labels)
    model = load(save(record, tmp_path / "model"))
    assert model.predict(rows[["x"]])["prediction"].tolist() == rows["y"].tolist()
    x = StandardScaler().fit_transform(rows[["x"]])
    by_hand = log_loss(rows["y"], LogisticRegression().fit(x, rows["y"]).predict_proba(x))
    scored = get_scorer("neg_log_loss")(model.get_raw_model(), rows, rows["y"])
    assert -scored == pytest.approx(by_hand)


def test_a_folder_fits_once_and_again_after_any_change(tmp_path):
    rows = project(tmp_path)
    unlisted = {name: value for name, value in MINE.items() if name != "files"}

    def after_run(method=MINE):
        record, _ = run_here(tmp_path, datasets=PLANT, methods={"mine": method}, **PLAIN)
        table, said = predicted(record.folder, rows, tmp_path)
        return table["prediction"], "Fitting" in said

    first, fitted = after_run()
    assert fitted
    again, fitted = after_run()
    assert (again.equals(first), fitted) == (True, False)
    (tmp_path / "code" / "mine.txt").write_text("12")
    assert_allclose(after_run()[0] - first, rows["heat"].fillna(0), atol=1e-12)
    rows.assign(output=rows["output"] + 1).to_csv(tmp_path / "plant.csv", index=False)
    assert_allclose(after_run()[0] - first, rows["heat"].fillna(0) + 1)
    record = Record(tmp_path / "out")
    assert len([path for path in unused_files(record) if "models" in path.parts]) == 2
    record.model_path(record.plan.arms[0]).write_bytes(b"damaged")
    said = predicted(record.folder, rows, tmp_path)[1]
    assert re.search(r"(?s)\.npz is damaged or cannot be read.*Fitting", said)
    assert not after_run()[1]

    assert after_run(unlisted)[1]
    (tmp_path / "code" / "mine.txt").write_text("2")
    table, said = predicted(tmp_path / "out", rows, tmp_path)
    assert "Fitting" in said
    assert_allclose(table["prediction"], first + 1)
    with pytest.raises(InputError, match=r"reads code/mine\.txt, which the model does not hold"):
        save(Record(tmp_path / "out"), tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_a_folders_model_finds_and_spares_the_users_files_as_a_job_does(tmp_path):
    walk = 'open("l" + "og", "w"); gain = float(next(Path().rglob("gain.*")).read_text())'
    source = CODE["code/mine.py"].replace("gain = float(self.path_.read_text())", walk)
    rows = project(tmp_path, CODE | {"code/mine.py": source, "a/b/gain.txt": "2", "log": "kept"})
    record, _ = run_here(tmp_path, datasets=PLANT, methods={"mine": MINE}, **PLAIN)
    expected = as_a_split_is_fitted(record, "mine").final.ravel()
    assert_allclose(predicted(record.folder, rows, tmp_path)[0]["prediction"], expected)
    assert (tmp_path / "log").read_text() == "kept"


def test_a_folder_that_cannot_keep_the_fit_still_predicts(tmp_path):
    rows, methods = project(tmp_path), {"bayes": METHODS["bayes"]}
    record, _ = run_here(tmp_path, datasets=PLANT, methods=methods, **PLAIN)
    (blocker := record.folder / ".work" / "models").parent.mkdir(exist_ok=True)
    blocker.touch()  # Permissions would not stop root.
    table, said = predicted(record.folder, rows, tmp_path)
    assert "does not keep this fit" in said
    blocker.unlink()
    assert table.equals(predicted(record.folder, rows, tmp_path)[0])


def test_a_listed_file_that_is_too_large_for_the_record_is_in_the_model(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MOST_BYTES", 0)
    rows = project(home := tmp_path / "home")
    record, _ = run_here(home, datasets=PLANT, methods={"mine": MINE}, **PLAIN)
    assert record.plan.methods["mine"].linked == ("code/mine.txt",)
    expected = predicted(record.folder, rows, tmp_path)[0]
    save(record, tmp_path / "model")
    shutil.rmtree(home)
    assert predicted(tmp_path / "model", rows, tmp_path)[0].equals(expected)


@pytest.mark.parametrize(
    ("learn", "message"),
    [
        ("self.lock = threading.Lock(); self.level = 1", "pickling the fitted estimator raised"),
        ("Level.level = y.mean()", "predicts other values than its fit did"),
    ],
)
def test_an_estimator_that_cannot_be_saved_whole_is_refused(tmp_path, learn, message):
    code = f"""
import threading
import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
class Level(RegressorMixin, BaseEstimator):
    level = 0
    def fit(self, X, y):
        {learn}
    def predict(self, X):
        return np.full(len(X), self.level)
"""
    project(tmp_path, {"level.py": code})
    methods = {"level": {"estimator": "level.py:Level"}}
    record, _ = run_here(tmp_path, datasets=PLANT, methods=methods, **PLAIN)
    with pytest.raises(InputError, match=message):
        save(record, tmp_path / "model")


def test_out_destroys_no_file_of_the_users(saved, tmp_path):
    model, rows = saved[0] / "bayes", project(tmp_path)
    record, _ = run_here(tmp_path, datasets=PLANT, methods={"bayes": METHODS["bayes"]}, **PLAIN)
    table = predicted(model, rows, tmp_path)[0]
    table.assign(checked="yes").to_csv(tmp_path / "noted.csv", index=False)
    (tmp_path / "empty").mkdir()
    save(record, tmp_path / "empty")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    for name in ("plant.csv", "code", "out", "empty", "."):
        with pytest.raises(InputError, match="exists already"):
            save(record, tmp_path / name)
    for name in ("plant.csv", "noted.csv", "experiment.yaml", "code", f"empty/{FILE}"):
        with pytest.raises(InputError, match="--out"):
            predict(model, tmp_path / "new.csv", tmp_path / name, tell=print)
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}


def test_what_is_no_sound_model_is_named(saved, tmp_path):
    model, rows = shutil.copytree(saved[0] / "bayes", tmp_path / "model"), saved[1]
    with pytest.raises(InputError, match="this model's method is bayes, and not ncl"):
        predicted(model, rows, tmp_path, method="ncl")
    with pytest.raises(InputError, match="is no results folder and no model"):
        predicted(tmp_path, rows, tmp_path)
    (model / FILE).write_bytes((model / FILE).read_bytes()[:-9])
    with pytest.raises(InputError, match="is damaged"):
        StoredModel.read(model / FILE)


@pytest.mark.wheel
def test_the_manuals_model_is_served_and_inspected(tmp_path):
    page = (ROOT / "docs" / "models.md").read_text(encoding="utf-8")
    rows = write_plant(tmp_path / "plant.csv", 200)
    rows.assign(noise=np.random.default_rng(1).random(200)).to_csv(
        tmp_path / "plant.csv", index=False
    )
    new = write_plant(tmp_path / "new.csv", 50, seed=2)
    new.assign(noise=np.random.default_rng(3).random(50)).to_csv(tmp_path / "new.csv", index=False)
    space = {"n_members": 3, "n_hidden": 8, "epochs": 300}
    record, _ = run_here(
        tmp_path / "results",
        datasets={"plant": PLANT["plant"] | {"path": "../plant.csv"}},
        space=space,
        **PLAIN,
    )
    record.folder.rename(tmp_path / "results" / "mine")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    saving, serving, asking = re.findall(r"```sh\n(.*?)```", page.replace("5000", port), re.DOTALL)
    environment = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    options = {"cwd": tmp_path, "env": environment | {"MLFLOW_DISABLE_TELEMETRY": "true"}}
    subprocess.run(["sh", "-ec", saving], check=True, **options)
    shutil.rmtree(tmp_path / "results")
    (tmp_path / "plant.csv").unlink()

    server = subprocess.Popen(["sh", "-ec", serving], start_new_session=True, **options)
    try:
        for _ in range(600):
            with socket.socket() as probe:
                if not probe.connect_ex(("127.0.0.1", int(port))) or server.poll() is not None:
                    break
            time.sleep(0.5)
        answer = subprocess.run(
            ["sh", "-ec", asking], check=True, stdout=subprocess.PIPE, **options
        )
        rows = pd.read_csv(tmp_path / "new.csv").to_json(orient="split", double_precision=15)
        body = f'{{"dataframe_split": {rows}}}'.encode()
        url = f"http://127.0.0.1:{port}/invocations"
        request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
        served = pd.DataFrame(json.load(urllib.request.urlopen(request))["predictions"])
    finally:
        os.killpg(server.pid, signal.SIGTERM)
        server.wait()
    pd.testing.assert_frame_equal(served, pd.read_csv(tmp_path / "predicted.csv"))
    near, far = json.loads(answer.stdout)["predictions"]
    assert near["low"] < np.sin(2) + 1 < near["high"]
    assert (near[FLAG], far[FLAG], far["sd"], far["low"]) == (False, True, None, None)

    code = "".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    printed = command("-c", code, program="python", cwd=tmp_path, MLFLOW_DISABLE_TELEMETRY="true")
    found = dict(re.findall(r"^(line|heat|noise) +(\S+)$", printed, re.MULTILINE))
    assert float(found["line"]) > float(found["heat"]) > 0.1 > abs(float(found["noise"]))


def test_it_holds_only_the_categories_that_have_an_input(tmp_path):
    common = ["007", *(f"ward {number}" for number in range(32))]
    rare = ["7", "4711.0", "Ada Private", "zoe private"]  # The first would be read as 007.
    rows = write_plant(tmp_path / "plant.csv", rows=173).assign(who=common * 5 + rare * 2)
    rows.to_csv(tmp_path / "plant.csv", index=False)
    methods = {"ncl": {}, "forest": FEW, "lightgbm": FEW, "both": {"blend": ["ncl", "forest"]}}
    tuning = {"trials": 1, "folds": 2}
    record, _ = run_here(tmp_path, datasets=PLANT, methods=methods, tuning=tuning, **PLAIN)
    for method in ("ncl", "both", "lightgbm"):
        model = save(record, tmp_path / method, method)
        meta = StoredModel.read(model / FILE).meta
        whole = predicted(record.folder, rows, tmp_path, method=method)[0]
        table, said = predicted(model, rows, tmp_path)
        pd.testing.assert_frame_equal(table, whole, check_exact=True)
        assert not table[FLAG].any()
        if method != "lightgbm":  # which is given every category
            assert meta["columns"][-1]["levels"] == sorted([*common, "7"])
            assert not re.search(r'"4711|private', json.dumps(meta), re.IGNORECASE)
            assert "3 unknown categories in 6 row(s)" in said
