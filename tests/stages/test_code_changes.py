"""Results outlive changes to our code and to names, unless their numbers would change."""

import shutil

import pytest
from running import TINY, numbers, run_here, write_experiment, written

from pipeline.errors import InputError
from pipeline.experiment import provenance
from pipeline.experiment.plan import load_experiment
from pipeline.models import settings
from pipeline.record import versions
from pipeline.stages import training
from pipeline.stages.session import Session
from pipeline.stages.survey import Survey

RIDGE = {"ridge": {"estimator": "sklearn.linear_model.Ridge", "space": {"alpha": [1, 9]}}}
BOTH = ["tune ncl on friedman", "resample ncl on friedman"]


def older_files(folder):
    return Survey(load_experiment(folder / "experiment.yaml"), folder / "out").older


def append(path, text):
    path.write_text(path.read_text(encoding="utf-8") + text, encoding="utf-8")


@pytest.fixture
def our_code(tmp_path, monkeypatch):
    copy = shutil.copytree(provenance.PACKAGE, tmp_path / "pipeline")
    monkeypatch.setattr(provenance, "PACKAGE", copy)
    return copy


def test_an_edit_to_our_code_retrains_nothing(tmp_path, our_code):
    run_here(tmp_path)
    append(our_code / "models" / "loop.py", "MESSAGE = 'other words'\n")
    assert run_here(tmp_path)[1] == []


def test_an_edit_to_our_code_during_a_run_is_refused_before_anything_is_stored(
    tmp_path, our_code, monkeypatch
):
    evaluate = training.evaluate

    def edit_meanwhile(*arguments):
        append(our_code / "models" / "loop.py", "RUNAWAY = 9\n")
        return evaluate(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(training, "evaluate", edit_meanwhile)
        with pytest.raises(InputError, match="nclbench's code changed during the run"):
            run_here(tmp_path)
    assert {path.suffix for path in written(tmp_path / "out")} == {".jsonl"}
    assert run_here(tmp_path)[1] == BOTH[1:]


def test_a_risen_version_keeps_its_results_until_retrain_replaces_just_those(tmp_path, monkeypatch):
    methods = RIDGE | {"ncl": {}}
    record, _ = run_here(tmp_path, methods=methods)
    before = written(record.folder)
    monkeypatch.setitem(versions.RISEN, "engine fused", (9, "a reason"))
    record, jobs = run_here(tmp_path, methods=methods)
    assert (jobs, written(record.folder)) == ([], before)
    older = older_files(tmp_path)
    assert ({arm.method for arm in older.values()}, len(older)) == ({"ncl"}, 4)

    record, jobs = run_here(tmp_path, methods=methods, retrain=True)
    assert jobs == BOTH
    assert {path for path, _ in before.items() - written(record.folder).items()} == set(older)
    assert not older_files(tmp_path)
    assert len(list(record.root.glob("replaced/*/*/*/*/*"))) == 4
    assert run_here(tmp_path, methods=methods, retrain=True)[1] == []


def test_a_new_fit_from_older_trials_is_older_too(tmp_path, monkeypatch):
    monkeypatch.setitem(versions.RISEN, "engine fused", (8, "an earlier reason"))
    run_here(tmp_path)
    monkeypatch.setitem(versions.RISEN, "engine fused", (9, "a reason"))
    record, _ = run_here(tmp_path, resampling={"repeats": 4})
    assert record.read_outcome(record.plan.arms[0], 0).metadata.versions["engine fused"] == 8


def test_a_new_search_at_settings_from_older_trials_is_retrained_too(tmp_path, monkeypatch):
    run_here(tmp_path)
    monkeypatch.setitem(versions.RISEN, "engine fused", (9, "a reason"))
    sweeps = {"s": {"grid": {"momentum": [0.5]}, "tune": {"lam": [0, 0.5]}, "tuned": True}}
    record, _ = run_here(tmp_path, sweeps=sweeps)
    path = record.trials_path(record.plan.arms[-1], 0)
    run_here(tmp_path, sweeps=sweeps, retrain=True)
    assert (record.root / "replaced" / path.relative_to(record.root)).is_file()
    assert run_here(tmp_path, sweeps=sweeps, retrain=True)[1] == []


def test_retraining_brings_the_report_up_to_date(tmp_path, monkeypatch):
    record, _ = run_here(tmp_path)
    experiment = load_experiment(write_experiment(tmp_path))
    session = Session(experiment, record.folder)
    for job in session.waiting():
        job.mark_done(record)
    assert not session.waiting()
    del session
    monkeypatch.setitem(versions.RISEN, "search 2", (9, "a reason"))
    waiting = Session(experiment, record.folder, retrain=True).waiting()
    assert [job.rule for job in waiting] == ["tune", "resample", "report", "track"]


def test_a_renamed_method_keeps_its_results_and_goes_on_from_them(tmp_path):
    record, _ = run_here(tmp_path)
    before, expected = written(record.folder), list(numbers(record).values())
    for name in ("Mine, at last", "again", "ncl"):
        record, jobs = run_here(tmp_path, methods={name: {"base": "ncl"}})
        assert (jobs, written(record.folder)) == ([], before)
        assert list(numbers(record).values()) == expected
    trials = record.read_trials(record.plan.arms[0], 0)
    more = {"methods": {"last": {"base": "ncl"}}, "tuning": TINY["tuning"] | {"trials": 5}}
    record, _ = run_here(tmp_path, **more)
    assert record.read_trials(record.plan.arms[0], 0)[:4] == trials  # Timings too: not rerun.


def test_two_methods_that_swap_names_swap_results(tmp_path):
    first, second = {"base": "ncl"}, {"base": "bagging"}
    before = list(numbers(run_here(tmp_path, methods={"a": first, "b": second})[0]).values())
    record, jobs = run_here(tmp_path, methods={"a": second, "b": first})
    assert (jobs, list(numbers(record).values())) == ([], before[2:] + before[:2])


def test_writing_out_a_default_retrains_nothing(tmp_path):
    run_here(tmp_path)
    space = TINY["space"] | {"activation": ["relu", "tanh"], "dropout": 0, "momentum": 0.9}
    assert run_here(tmp_path, space=space)[1] == []


def test_a_later_default_relabels_no_result_and_finds_no_stale_one(tmp_path, monkeypatch):
    record, _ = run_here(tmp_path)
    monkeypatch.setitem(settings.DEFAULTS, "patience", 7)
    stored = record.read_outcome(record.plan.arms[0], 0).metadata.settings
    assert (stored["patience"], stored["optimizer"], stored["epochs"]) == (50, "adam", 30)
    assert run_here(tmp_path)[1] == BOTH
