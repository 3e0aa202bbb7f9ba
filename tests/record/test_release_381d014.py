"""What release 381d014 stored still opens and gives the same. Never regenerate these fixtures."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from records import assert_tables_as_stored
from running import run_session, written
from sklearn.base import clone
from sklearn.ensemble import RandomForestRegressor

import pipeline.tracking  # noqa: F401  (It must set MLflow's variables first.)
from pipeline import load_results, resample_predictions
from pipeline.errors import InputError
from pipeline.experiment.final import evaluate
from pipeline.experiment.predictor import tuned_predictor
from pipeline.record.migrations.format1 import upgrade_trial
from pipeline.record.schema import FORMAT
from pipeline.record.store import Record
from pipeline.record.versions import FIRST_VALUES, RISEN
from pipeline.stages.commands.verify import check_files
from pipeline.stages.session import load_for
from pipeline.stages.survey import Survey
from pipeline.stages.training import open_bench, split_of

RELEASE = Path(__file__).with_name("381d014")
EXPECTED = np.load(RELEASE / "estimators" / "expected.npz")
# It was pickled under the scikit-learn of its day.
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


@pytest.fixture
def home(tmp_path):
    for name in ("experiment.yaml", "mine.py", "plant.csv"):
        shutil.copy(RELEASE / name, tmp_path)
    shutil.copytree(RELEASE / "record", tmp_path / "out" / "record")
    return tmp_path


def run(home, **options):
    return run_session(home / "experiment.yaml", home / "out", **options)[0]


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def assert_released_tables(folder):
    tables = load_results(folder)
    assert tables["missing"].empty
    assert_tables_as_stored(tables, RELEASE)


def test_its_folder_opens_and_a_run_on_it_trains_nothing(home):
    before, identity = written(home / "out"), Record(home / "out").identity
    assert_released_tables(home / "out")
    assert Record(home / "out").format == 1  # Reading converts nothing.
    for _ in range(2):
        record = run(home)
        assert (record.format, record.identity, written(record.folder)) == (
            FORMAT,
            identity,
            before,
        )
        assert not list(check_files(record))
        assert_released_tables(record.folder)


def test_a_migration_that_is_cut_off_leaves_format_1_whole(home, monkeypatch):
    def contents():
        return {path: path.read_bytes() for path in home.glob("out/record/**/*") if path.is_file()}

    def fail(partial, path, replace=Path.replace):
        if path.name == "plan.json":
            raise OSError(28, "No space left on device")
        return replace(partial, path)

    before = contents()
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", fail)
        with pytest.raises(InputError, match=r"plan\.json: No space"):
            run(home)
    assert before.items() <= contents().items()
    assert Record(home / "out").format == 1
    assert_released_tables(home / "out")
    plan = run(home).plan_path
    assert {path for path, content in before.items() if contents()[path] != content} == {plan}


def test_a_new_name_and_a_comment_at_the_upgrade_train_nothing_and_an_edit_is_refused(home):
    before = written(home / "out")
    edit(home / "experiment.yaml", "  gammas:", "  renamed:")
    edit(home / "mine.py", "import torch", "import torch  # for jitter")
    assert written(run(home).folder) == before
    edit(home / "mine.py", "0.5 *", "0.4 *")
    with pytest.raises(InputError, match=r"(mine|noisy) on lines needs trials.*`defaults: 2`"):
        run(home)
    assert written(home / "out") == before


def test_results_of_risen_parts_are_older_and_retraining_them_needs_the_upgrade(home, monkeypatch):
    def older():
        survey = Survey(load_for(home / "experiment.yaml", home / "out"), home / "out")
        return {arm.method for arm in survey.older.values()}

    before = written(run(home).folder)
    for part in ("estimator", "mending"):  # test_release_2a9673e.py covers these.
        monkeypatch.setitem(RISEN, part, (0, ""))
    assert older() == {"noisy", "ncl", "ncl-auto", "bagging", "adaboost"}
    monkeypatch.delitem(RISEN, "engine fused")
    assert older() == {"noisy"}
    with pytest.raises(InputError, match=r"noisy on lines needs trials.*`defaults: 2`"):
        run(home, retrain=True)
    assert written(home / "out") == before


def test_its_results_name_the_parts_that_todays_would_and_train_again_alike(home):
    record = run(home)
    for arm, split in record.pieces():
        with open_bench(record, [arm], "test") as bench:
            rows, trials = split_of(record, arm, split), record.read_trials(arm, split)
            now = evaluate(arm, rows, tuned_predictor(arm, rows.dataset, bench.method(arm), trials))
        then = record.read_outcome(arm, split)
        later = {"noise", "calibration", "mending"}
        if arm.method in ("mine", "noisy"):  # The kernel now trains these.
            later |= {"engine torch", "engine fused"}
        assert set(then.metadata.versions) - later == set(now.metadata.versions) - later
        if arm.method in ("bagging", "adaboost", "mine", "gammas"):
            assert FIRST_VALUES | then.metadata.settings == FIRST_VALUES | now.metadata.settings
            assert_allclose(now.resampled, then.resampled, atol=2e-3)


def test_its_converted_results_merge_into_another_folder(home):
    source = run(home).root
    for name in ("trials", "fits"):
        shutil.copytree(source / name, home / "new" / "record" / name)
    before, path = written(home / "new"), home / "experiment.yaml"
    with pytest.raises(InputError, match="holds results and no plan"):
        run_session(path, home / "new")
    path.write_text(path.read_text() + "defaults: 2\n")
    survey = Survey(load_for(path, home / "new"), home / "new")
    assert "`defaults` (here 2) differ" in "".join(survey.notices(survey.record.plan.arms))
    edit(path, "defaults: 2", "defaults: 1")
    assert written(run_session(path, home / "new")[0].folder) == before
    assert_released_tables(home / "new")


@pytest.mark.parametrize("name", ["plant-bagging", "plant-adaboost", "lines-gammas"])
def test_its_logged_models_predict_the_same(name):
    import mlflow

    rows = pd.read_csv(RELEASE / "plant.csv").drop(columns="line" if "lines" in name else "output")
    predicted = mlflow.pyfunc.load_model(str(RELEASE / "models" / name)).predict(rows)
    expected = json.loads((RELEASE / "models" / "expected.json").read_text())[name]
    assert_allclose(predicted.iloc[:, 1:] if "lines" in name else predicted, expected, rtol=1e-10)


@pytest.mark.parametrize("name", ["ncl", "boosted", "classifier"])
def test_its_pickled_estimators_predict_refit_and_resample_the_same(name):
    x, y = EXPECTED["x"], EXPECTED["y"]
    y = np.where(y > 0, "up", "down") if name == "classifier" else y
    model = pickle.loads((RELEASE / "estimators" / f"{name}.pickle").read_bytes())
    assert_allclose(model.predict_hidden(x), EXPECTED[f"{name}_hidden"], rtol=1e-10)
    again, refitted = pickle.loads(pickle.dumps(model)), clone(model).fit(x, y)
    assert x[0].tobytes() not in pickle.dumps(model)
    for copy, tolerance in ((model, 1e-10), (again, 1e-10), (refitted, 1e-3)):
        predict = getattr(copy, "predict_proba", copy.predict)
        assert_allclose(predict(x), EXPECTED[name], atol=tolerance, rtol=0)
    resampled = resample_predictions(model, x, y, x[:4], repeats=2)
    assert_allclose(resampled, EXPECTED[f"{name}_resampled"], atol=1e-3)
    if name == "ncl":
        assert_allclose(model.estimate_variance(x), EXPECTED["variance"], rtol=1e-2)
        assert model.degrees_of_freedom() == pytest.approx(EXPECTED["freedom"])


def test_another_librarys_estimator_is_resampled_as_it_was():
    x, forest = EXPECTED["x"], RandomForestRegressor(3, random_state=5)
    resampled = resample_predictions(forest, x, EXPECTED["y"], x[:4], repeats=2)
    assert_allclose(resampled, EXPECTED["forest_resampled"])


def test_a_loss_that_draws_is_older_too(home):
    record = Record(home / "out")
    arm = next(arm for arm in record.plan.arms if arm.method == "mine")
    plain = record.read_code(record.plan.methods["mine"])
    drawing = {"mine.py": b"def loss(outputs, target):\n    return torch.randn_like(target)\n"}
    for code, noisy in ((plain, False), (drawing, True)):
        trial = upgrade_trial({"params": {}}, arm, record.plan, code.copy)
        assert ("noise" in trial["versions"]) == noisy
