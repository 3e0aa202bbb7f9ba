"""What release 2a9673e stored still opens and gives the same. Never regenerate these fixtures."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from records import assert_tables_as_stored
from running import numbers, run_session, written
from sklearn.base import clone

from pipeline import load_results
from pipeline.errors import InputError
from pipeline.record.files import read_arrays, write_arrays
from pipeline.record.migrations import format2
from pipeline.record.schema import FORMAT
from pipeline.record.store import Record
from pipeline.record.versions import outdated_parts
from pipeline.report.warnings import warnings
from pipeline.results.frames import Results
from pipeline.results.model import FILE, StoredModel
from pipeline.stages.commands.clean import remove, unused_files
from pipeline.stages.commands.predict import predict
from pipeline.stages.commands.verify import check_files

RELEASE = Path(__file__).with_name("2a9673e")
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


@pytest.fixture
def home(tmp_path):
    return shutil.copytree(RELEASE, tmp_path / "home")


def run(home, name):
    return run_session(home / f"{name}.yaml", home / name)


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize("name", ["first", "second"])
def test_a_run_on_its_finished_folder_trains_nothing_and_clean_takes_no_result(home, name):
    before = written(home / name)
    for _ in range(2):
        record, jobs = run(home, name)
        remove(record, unused_files(record))
        assert (record.format, jobs, written(record.folder)) == (FORMAT, [], before)
        assert not list(check_files(record))
        assert_tables_as_stored(load_results(record.folder), RELEASE / name)
    assert sorted(path.name for path in record.root.glob("code/*/*")) == ["gain.txt", "mine.py"]


def test_results_that_would_now_differ_are_marked_as_older():
    record, seen = Record(RELEASE / "second"), set()
    for arm, split in record.pieces():
        versions = record.read_outcome(arm, split).metadata.versions
        seen |= (older := set(outdated_parts(versions)))
        assert ("mending" in older) == bool(arm.search or arm.calibrates)
        for one in (versions, *(trial.versions for trial in record.read_trials(arm, split))):
            own = bool(record.plan.methods[arm.method].estimator)
            assert ("estimator" in outdated_parts(one)) == own
    assert seen >= {"mending", "estimator"}


@pytest.mark.parametrize(("group", "target"), [(None, 1), ("site", None), ("site", 1)])
def test_its_estimates_of_variance_are_older_where_they_ignored_groups(group, target):
    plan = Record(RELEASE / "second").plan
    arm = plan.arms[0].model_copy(update={"fixed": {"variance_target": target} if target else {}})
    plan.datasets[arm.dataset].options["group"] = group
    stored = {"versions": {"steering": 1, "variance estimate": 1}}
    older = outdated_parts(format2.upgrade_trial(stored, arm, plan)["versions"])
    assert older == (["steering"] * bool(target) + ["variance estimate"] if group else [])


def test_a_folder_of_format_1_that_it_converted_trains_nothing(tmp_path):
    home = shutil.copytree(RELEASE.with_name("381d014"), tmp_path / "home")
    shutil.copy(RELEASE / "converted" / "plan.json", home / "record")
    before = written(home)
    record, jobs = run_session(home / "experiment.yaml", home)
    assert (jobs, written(home)) == ([], before)
    assert_tables_as_stored(load_results(record.folder), RELEASE.with_name("381d014"))


def test_its_search_goes_on_as_a_new_folders_would(home):
    edit(home / "second.yaml", "trials: 4", "trials: 5")
    edit(home / "second.yaml", "name: second", "name: second\ndefaults: 2")
    edit(home / "second.yaml", '  mine: {network: "mine.py:Net"}\n', "")
    old = Record(home / "second")
    first = old.read_trials(old.plan.arms[-3], 0)
    continued, new = run(home, "second")[0], run_session(home / "second.yaml", home / "new")[0]
    assert continued.read_trials(continued.plan.arms[-3], 0)[:4] == first
    for name in ("trials", "scores"):
        tables = (load_results(record.folder)[name] for record in (continued, new))
        pd.testing.assert_frame_equal(*tables, rtol=1e-3)  # Another processor made the fixture.


def test_the_first_releases_search_neither_starts_nor_goes_on(home):
    path, before = home / "first.yaml", written(home / "first")
    message = r"needs trials from the search of `defaults: 1`.*put `defaults: 2`"
    with pytest.raises(InputError, match=message):
        run_session(path, home / "new")
    with pytest.raises(InputError, match=message):
        predict(home / "first", home / "plant.csv", home / "new.csv", method="ncl", tell=print)
    edit(path, "trials: 4", "trials: 5")
    with pytest.raises(InputError, match=message):
        run(home, "first")
    assert (written(home / "first"), Record(home / "first").format) == (before, 2)

    edit(path, "trials: 5", "trials: 4")
    edit(path, "repeats: 2", "repeats: 3")
    edit(path, "[0.01, 0.03]", "[0.01, 0.02]")
    assert [job for job in run(home, "first")[1] if "tune" in job] == ["tune grid on plant"]


def test_carried_trials_are_warned_of_and_then_replaced_by_what_a_new_folder_gets(home):
    assert "trials from other ranges" in " ".join(warnings(Results(Record(home / "carried"))))
    record, new = run(home, "carried")[0], run_session(home / "carried.yaml", home / "new")[0]
    assert numbers(record) == numbers(new)
    assert len(list(record.root.glob("replaced/*/*/*/*/*"))) == 4
    assert run(home, "carried")[1] == []


def test_a_method_that_bore_anothers_name_still_predicts(home):
    record = run(home, "second")[0]
    plan = record.plan
    misnamed = plan.methods["deep-ensemble"].model_copy(update={"base": "ncl"})
    record.write_plan(plan.model_copy(update={"methods": plan.methods | {misnamed.name: misnamed}}))
    options = {"dataset": "plant", "method": "deep-ensemble", "tell": print}
    predict(record.folder, home / "plant.csv", home / "new.csv", **options)
    assert pd.read_csv(home / "new.csv")["prediction"].notna().all()


@pytest.mark.parametrize(("given", "stored"), [("../code/", "_up/code/"), ("/srv/", "srv/")])
def test_its_model_finds_code_that_lay_outside_the_experiments_folder(tmp_path, given, stored):
    path, rows = RELEASE / "models" / "plant-mine" / FILE, pd.read_csv(RELEASE / "plant.csv")
    meta, arrays = read_arrays(path)
    files = {stored + name: text for name, text in meta["code"]["files"].items()}
    meta["code"] = {"reference": f"{given}mine.py:Net", "files": files}
    write_arrays(moved := tmp_path / "moved.npz", meta, arrays)
    assert_allclose(*(StoredModel.read(one).predict(rows) for one in (moved, path)))


def test_its_tables_open_without_the_record(home):
    shutil.rmtree(home / "second" / "record")
    assert len(load_results(home / "second")["summary"])


@pytest.mark.parametrize("name", ["gaussian", "tabm", "pairwise", "rosen", "classifier"])
def test_its_pickled_estimators_predict_and_refit_the_same(name):
    expected = np.load(RELEASE / "estimators" / "expected.npz")
    x, y = expected["x"], expected["y"]
    y = np.where(y > 0, "up", "down") if name == "classifier" else y
    model = pickle.loads((RELEASE / "estimators" / f"{name}.pickle").read_bytes())
    again = pickle.dumps(model)
    assert x[0].tobytes() not in again
    copies = (model, 1e-10), (pickle.loads(again), 1e-10), (clone(model).fit(x, y), 1e-3)
    for copy, tolerance in copies:
        assert_allclose(
            getattr(copy, "predict_proba", copy.predict)(x), expected[name], 0, tolerance
        )
