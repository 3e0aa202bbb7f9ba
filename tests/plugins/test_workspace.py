"""A user's code finds its files, may write its own, and has nothing else copied."""

import base64
import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from running import command, plan_of, run_here, write_experiment, write_plant, written

from pipeline.errors import InputError
from pipeline.plugins import files
from pipeline.plugins.workspace import Reads, Workspace
from pipeline.report.provenance import provenance
from pipeline.results.frames import Results
from pipeline.stages.commands.check import overview
from pipeline.stages.commands.verify import check_files, retrain
from pipeline.stages.session import load_for
from pipeline.tracking.runs import planned_runs

LEVEL = """
import importlib, os, sys
from pathlib import Path
import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin

HERE = Path(__file__).parent

def level(path):
    return float(path.read_text()) if path.exists() else 0.0

class Level(RegressorMixin, BaseEstimator):
    def __init__(self, file=None):
        self.file = file

    def fit(self, x, y):
        {before}
        self.level_ = {value}
        return self

    def predict(self, x):
        return np.full(len(x), float(self.level_))
"""
NET = """
from pathlib import Path
from torch import nn

class Net(nn.Linear):
    def __init__(self, n_inputs, n_outputs):
        super().__init__(n_inputs, n_outputs)

    def forward(self, x):
        return super().forward(x) * {gain}

def dump(frame, name):
    "payroll.csv"
    frame.to_csv(f"{{name}}.csv")
    frame.to_csv(f"{{name}}payroll.csv")
"""
PLAIN = {"resampling": {"repeats": 0}}
FIXED = {"n_members": 2, "lam": 0, "learning_rate": 0.01, "weight_decay": 0, "bins": 0, "steps": 2}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def level_method(home, value, before="pass", **keys):
    write(home / "code" / "level.py", LEVEL.format(value=value, before=before))
    return {"mine": {"estimator": "code/level.py:Level", "scale_target": False, **keys}}


def finals(record):
    return [float(record.read_outcome(*piece).final.mean()) for piece in record.pieces()]


@pytest.mark.parametrize(
    ("file", "value", "keys"),
    [
        ("home/k.txt", "level(Path('k.txt'))", {}),
        ("home/code/k.txt", "level(HERE / 'k.txt')", {}),
        ("home/k.txt", "level(HERE.resolve().parent / 'k.txt')", {}),
        ("k.txt", "level(Path('..', 'k' + '.txt'))", {}),
        ("home/code/level.txt", "level(Path(__file__).with_suffix('.txt'))", {}),
        ("home/code/priors/one", "sum(map(level, HERE.glob('priors/*')))", {}),
        ("home/code/a/b/one.txt", "sum(map(level, HERE.rglob('*.txt')))", {}),
        ("home/code/a/b/one.txt", "sum(map(level, Path().glob('code/**/*.txt')))", {}),
        ("home/a/b/one", "sum(level(Path(at, 'one')) for at, _, _ in os.walk('.'))", {}),
        ("home/code/0.txt", "level(HERE / f'{len(x) * 0}.txt')", {}),
        ("home/code/large.bin", "level(HERE / 'large.bin')", {}),
        ("far/k.txt", "level(Path('ROOT/far/k.txt'))", {}),
        ("home/k.txt", "level(Path(self.file))", {"space": {"file": "k.txt"}}),
        ("far/k.txt", "level(Path(self.file))", {"space": {"file": "ROOT/far/k.txt"}}),
        ("home/t/k.txt", "level(Path('t', 'k' + '.txt'))", {"files": ["t"]}),
        ("home/code/by_name.py", "importlib.import_module('by_name').K", {}),
        ("far/late.py", "sys.path.append('ROOT/far') or __import__('late').K", {}),
    ],
)
def test_it_finds_its_file_and_a_change_to_it_retrains(tmp_path, monkeypatch, file, value, keys):
    monkeypatch.setattr(files, "MOST_BYTES", 50)
    monkeypatch.setattr("sys.path", [*sys.path])
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    keys = json.loads(json.dumps(keys).replace("ROOT", str(tmp_path)))
    methods = level_method(home := tmp_path / "home", value.replace("ROOT", str(tmp_path)), **keys)
    for level in (1, 2):
        text = f"K = {level}" if file.endswith(".py") else str(level)
        write(tmp_path / file, text + " " * 99 * ("large" in file))
        sys.modules.pop("late", None)  # A job has a process of its own.
        options = {"methods": methods, "splits": {"count": level}, **PLAIN}
        record, _ = run_here(home, **options)
        assert finals(record) == [level] * level
        assert run_here(home, **options)[1] == []
    assert list(check_files(record)) == []


def test_a_walk_finds_its_file_while_planning_too(tmp_path):
    write(tmp_path / "a" / "b" / "gain.txt", "2")
    found = "GAIN = float(next(Path(__file__).parent.rglob('gain.*')).read_text())\n"
    write(tmp_path / "net.py", NET.format(gain="GAIN") + found)
    write_experiment(tmp_path, methods={"mine": {"network": "net.py:Net"}}, space=FIXED)
    assert "Copied files for mine: net.py\n" in command("check", "experiment.yaml", cwd=tmp_path)


def test_an_edit_during_a_fit_retrains_it(tmp_path):
    write(tmp_path / "code" / "level.txt", "1")
    before = "k = level(Path(__file__).with_suffix('.txt')); "
    before += "k == 1 and os.system('echo 2 > code/level.txt')"
    options = {"methods": level_method(tmp_path, "k", before), **PLAIN}
    run_here(tmp_path, **options)
    assert finals(run_here(tmp_path, **options)[0]) == [2, 2]
    assert run_here(tmp_path, **options)[1] == []


def test_a_file_that_it_reads_and_writes_in_place_retrains_nothing(tmp_path):
    write(tmp_path / "code" / "level.txt", "1")
    before = "at = Path(__file__).with_suffix('.txt'); at.write_text(str(level(at) + 1))"
    options = {"methods": level_method(tmp_path, "0", before), **PLAIN}
    run_here(tmp_path, **options)
    assert run_here(tmp_path, **options)[1] == []
    assert (tmp_path / "code" / "level.txt").read_text() == "1"


@pytest.mark.parametrize(
    ("code", "kept", "reads"),
    [
        ("old.write_text('2'); assert old.read_text() == '2'", {"old": "2"}, False),
        ("old.write_text(old.read_text() * 2)", {"old": "11"}, True),
        ("with old.open('a') as file: file.write('2')", {"old": "12"}, False),
        ("with old.open('r+') as file: assert file.read() == '1'", {}, True),
        ("new.write_text('2')", {"new": "2"}, False),
        ("Path('draft').write_text('2'); os.replace('draft', old)", {"old": "2"}, False),
        ("old.unlink(); assert not old.exists()", {}, False),
        ("old.rename(new); new.write_text('2')", {"new": "2"}, False),
        ("os.rename('a', 'c'); Path('c/b/old').write_text('2')", {}, False),
        ("os.rename('a', 'c'); shutil.rmtree('c')", {}, False),
        ("os.makedirs('a/b', exist_ok=True); os.system('printf 2 > a/b/new')", {"new": "2"}, False),
        ("shutil.rmtree('a'); os.makedirs('a/b'); new.write_text('2')", {"new": "2"}, False),
    ],
)
def test_what_it_writes_reaches_no_file_or_folder_of_the_users(tmp_path, code, kept, reads):
    home, names = tmp_path / "home", {"old": Path("a/b/old"), "new": Path("a/b/new")}
    write(home / names["old"], "1")
    workspace = Workspace(home, {})
    listener = Reads(workspace, [], tmp_path / "out")
    with workspace.entered(tmp_path / "out"), listener.listening():
        exec(code, {"Path": Path, "os": os, "shutil": shutil} | names)
        assert list(listener.digests()) == ["a/b/old"] * reads
    for folder, expected in ((home, {"old": "1"}), (tmp_path / "out", kept)):
        assert {path.name: path.read_text() for path in folder.glob("a/b/*")} == expected


@pytest.mark.parametrize(
    ("folder", "path"),
    [
        ("saved", "'saved/best.pt'"),
        ("saved", "f'saved/best{len(x)}.pt'"),
        ("code/saved", "HERE / 'saved' / 'best.pt'"),
        ("../saved", "'../saved/best.pt'"),
    ],
)
def test_compiled_code_writes_to_the_jobs_own_copy_of_a_folder_that_it_names(
    tmp_path, folder, path
):
    home = tmp_path / "project"
    (home / folder).mkdir(parents=True)
    before = f"import torch; torch.save(float(y.mean()), {path})"
    methods = level_method(home, f"torch.load({path})", before)
    record, _ = run_here(home, methods=methods, **PLAIN)
    assert list((home / folder).iterdir()) == []
    assert list(record.folder.glob(f"written/mine/*/{folder.replace('..', '_up')}/best*.pt"))


def test_it_may_write_files_and_they_retrain_nothing(tmp_path):
    before = "np.save('best.npy', y.mean()); (HERE / 'k.txt').write_text('overwritten'); "
    before += f"print('fit', file=open({str(tmp_path / 'log')!r}, 'a'))"
    write(tmp_path / "code" / "k.txt", "the user's")
    methods = level_method(tmp_path, "np.load('best.npy')", before)
    record, _ = run_here(tmp_path, methods=methods, **PLAIN)
    assert finals(record) == pytest.approx([14, 14], abs=3)
    assert run_here(tmp_path, methods=methods, **PLAIN)[1] == []
    assert (tmp_path / "code" / "k.txt").read_text() == "the user's"
    kept = record.folder.glob("written/mine/*/**/*.*")
    assert sorted(path.name for path in kept) == ["best.npy", "k.txt"]


def test_only_named_files_are_copied_and_only_a_model_holds_their_contents(tmp_path):
    write(tmp_path / "net.py", NET.format(gain="float(open('gain.txt').read())"))
    write(tmp_path / "gain.txt", gain := "1.2345678")
    write(tmp_path / "payroll.csv", "name,salary\nPRIVATE,1\n")
    options = {"methods": {"mine": {"network": "net.py:Net"}}, "space": FIXED, **PLAIN}
    record, _ = run_here(tmp_path, **options)
    assert list(record.plan.methods["mine"].files) == ["gain.txt", "net.py"]
    stored = {path: path.read_bytes() for path in record.folder.rglob("*") if path.is_file()}
    stored[tmp_path / "provenance"] = repr(provenance(Results(record))).encode()

    def holders(text):
        forms = text.encode(), base64.b64encode(text.encode())
        return [path.name for path in stored if any(form in stored[path] for form in forms)]

    assert holders("name,salary\nPRIVATE,1\n") == []
    assert (holders(gain), holders("class Net")) == (["gain.txt"], ["net.py"])
    write(tmp_path / "payroll.csv", "changed")
    assert run_here(tmp_path, **options)[1] == []


@pytest.mark.parametrize("listed", [True, False])
def test_a_logged_model_holds_its_files_or_says_which_it_lacks(tmp_path, listed):
    gain = "float(Path(__file__).with_suffix('.txt').read_text())"
    write(tmp_path / "net.py", NET.format(gain=gain))
    write(tmp_path / "net.txt", "3")
    rows = write_plant(tmp_path / "plant.csv")
    record, _ = run_here(
        tmp_path,
        datasets={"plant": {"path": "plant.csv", "target": "output"}},
        methods={"mine": {"network": "net.py:Net", "files": ["net.txt"] if listed else []}},
        space=FIXED,
        **PLAIN,
    )
    (tmp_path / "net.txt").unlink()
    (arm,), model = record.plan.arms, next(planned_runs(Results(record))).model
    outcome = record.read_outcome(arm, 0)
    if listed:
        predicted = model.predict(rows.iloc[outcome.test_rows])
        np.testing.assert_allclose(predicted, outcome.final[0].mean(0), rtol=1e-6)
        assert retrain(record, arm, 0) is None
    else:
        for use in (lambda: model.predict(rows), lambda: retrain(record, arm, 0)):
            with pytest.raises(InputError, match=r"reads net\.txt, which"):
                use()


def test_check_lists_the_files_and_a_listed_one_must_exist(tmp_path):
    for name in ("code/k.txt", "table.csv", "far.txt"):
        write(tmp_path / name, "1")
    value = f"level(HERE / 'k.txt') + level(Path({str(tmp_path / 'far.txt')!r}))"
    methods = level_method(tmp_path, value, files="table.csv")
    experiment = load_for(write_experiment(tmp_path, methods=methods), tmp_path / "out")
    lines = list(overview(experiment, tmp_path / "out"))
    assert "Copied files for mine: code/k.txt, code/level.py, table.csv" in lines
    assert f"Files read in place for mine: {tmp_path / 'far.txt'}" in lines
    with pytest.raises(InputError, match=r"methods\.mine: files: there is no .*tabel\.csv"):
        plan_of(tmp_path, methods=level_method(tmp_path, "1", files=["tabel.csv"]))


def test_one_string_may_name_a_folder_and_another_a_file_in_it(tmp_path):
    for name in ("k.txt", "other.txt"):
        write(tmp_path / "code" / "priors" / name, "1")
    methods = level_method(tmp_path, "level(HERE / 'priors' / 'k.txt')")
    files = plan_of(tmp_path, methods=methods).methods["mine"].files
    assert list(files) == ["code/level.py", "code/priors/k.txt"]


def test_a_project_that_has_moved_trains_nothing(tmp_path):
    write(tmp_path / "a" / "code" / "level.txt", "1")
    methods = level_method(tmp_path / "a", "level(Path(__file__).with_suffix('.txt'))")
    run_here(tmp_path / "a", methods=methods, **PLAIN)
    shutil.move(tmp_path / "a", tmp_path / "b")
    before = written(tmp_path / "b" / "out")
    record, jobs = run_here(tmp_path / "b", methods=methods, **PLAIN)
    assert (jobs, written(record.folder)) == ([], before)
    assert retrain(record, record.plan.arms[0], 0) is None


def test_nothing_is_fitted_while_planning(tmp_path):
    methods = level_method(tmp_path, "0", "import os; os.abort()")
    write_experiment(tmp_path, methods=methods, datasets={"friedman": {"n_train": 5000}})
    assert "Method mine on friedman" in command("check", "experiment.yaml", cwd=tmp_path)
