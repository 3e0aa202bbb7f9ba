"""One failure loses only itself. Each job here runs in a real worker process."""

import gc
import os
import signal
import subprocess
import time

import psutil
import pytest
from running import (
    BIN,
    TINY,
    command,
    numbers,
    plan_of,
    run_here,
    run_session,
    write_experiment,
    written,
)

from pipeline.errors import InputError
from pipeline.experiment import final
from pipeline.record.store import Record
from pipeline.report.warnings import warnings
from pipeline.results.frames import Results
from pipeline.stages import states, training
from pipeline.stages.commands.clean import unused_files
from pipeline.stages.jobs import Attempt, all_jobs, find_job, work_jobs
from pipeline.stages.progress import job_failures, status
from pipeline.stages.session import Session, load_for
from pipeline.stages.states import WHOLE
from pipeline.stages.supervisor import Allocation, Supervisor

# It numbers its fits, over all processes, and misbehaves at one of them.
MODEL = """
import ctypes, os, signal, subprocess, time
from pathlib import Path
from sklearn.linear_model import Ridge

class Model(Ridge):
    def fit(self, x, y):
        with open({log!r}, "a") as file:
            print(os.getpid(), file=file)
        self.number = len(Path({log!r}).read_text().split())
        {deed}
        return super().fit(x, y)
"""
METHODS = {"mine": {"estimator": "model.py:Model", "scale_target": False}}
PLAIN = {"splits": {"count": 3}, "resampling": {"repeats": 0}}


# The fit starts a process that leaves its session and its parent, and notes its id.
ESCAPE = "subprocess.run('setsid sleep 600 & echo $! > {}', shell=True)"


def write_model(folder, deed, **changes):
    (folder / "model.py").write_text(MODEL.format(log=str(folder / "fits"), deed=deed))
    return write_experiment(folder, methods=METHODS, **changes)


def begun(path):
    session = Session(load_for(path, path.parent / "out"), path.parent / "out")
    session.begin()
    (job,) = [job for job in session.jobs if job.pieces]
    return session.record, job, Supervisor(session.folder, session.record.plan)


def finished(record):
    return [record.read_outcome(arm, split) is not None for arm, split in record.pieces()]


@pytest.mark.parametrize(
    ("deed", "words"),
    [
        ("os.kill(os.getpid(), signal.SIGSEGV)", "ended by the signal 'Segmentation fault'"),
        ("time.sleep(600)", "hangs, or needs more time than jobs.max_minutes (0.15)"),
        ("1 / 0", "ZeroDivisionError (model.py, line 11)"),
    ],
)
def test_a_fault_on_one_split_spares_the_others(tmp_path, deed, words):
    jobs = {"max_minutes": 0.15} if "hangs" in words else {}
    # A split has two fits for calibration, and then its final fit.
    deed = f"if self.number == 6: Path('log').write_text('last words'); {deed}"
    path = write_model(tmp_path, deed, jobs=jobs, **PLAIN)
    record, job, supervisor = begun(path)
    ((message, _),) = job_failures(job, supervisor.run(job, 1))
    assert message.startswith("resample mine on friedman failed on split 1: ")
    assert words in message
    assert finished(record) == [True, False, True]
    assert [log.read_text() for log in record.folder.glob("written/mine/*/log")] == ["last words"]
    assert not (record.folder / job.marker).exists()
    assert f"Failed: {message}" in list(status(record.folder))


def test_what_a_job_wrote_outlives_each_crash(tmp_path, monkeypatch):
    (scratch := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    deed = "Path('log.txt').write_text(str(self.number)); self.number == 1 and os.abort()"
    record, job, supervisor = begun(write_model(tmp_path, deed, **PLAIN | {"splits": {"count": 2}}))
    supervisor.run(job, 1)
    assert finished(record) == [False, True]
    kept = {path.parent.name: path.read_text() for path in record.folder.glob("written/mine/*/*")}
    assert kept == {f"resample.{job.name}.stopped-1": "1", f"resample.{job.name}": "4"}
    assert not list(scratch.glob("nclbench-*"))
    assert (tmp_path / "model.py").exists()


def test_a_crash_leaves_no_child_of_the_estimator(tmp_path):
    deed = f"{ESCAPE.format(tmp_path / 'child')}; os.abort()"
    _, job, supervisor = begun(write_model(tmp_path, deed, **PLAIN | {"splits": {"count": 1}}))
    assert "Aborted" in supervisor.run(job, 1).faults[0].cause
    assert not psutil.pid_exists(int((tmp_path / "child").read_text()))


@pytest.mark.parametrize(
    ("rule", "stall"),
    [
        ("resample", "time.sleep(600)"),
        ("resample", "while True: pass"),
        ("report", "signal.pause()"),
    ],
)
def test_a_worker_that_stalls_in_its_imports_fails(tmp_path, monkeypatch, rule, stall):
    record, _, supervisor = begun(write_model(tmp_path, "pass", jobs={"max_minutes": 0.005}))
    (tmp_path / "numpy.py").write_text(f"import signal, time\n{stall}")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    if "while" in stall:
        monkeypatch.setattr("pipeline.stages.supervisor.STARTUP_MINUTES", 0.01)
    (job,) = [job for job in all_jobs(record) if job.rule == rule]
    assert supervisor.run(job, 1).faults[WHOLE].cause.startswith("its process stalled")


def test_the_time_that_a_run_is_suspended_does_not_count(tmp_path):
    options = {"splits": {"count": 1}, "resampling": {"repeats": 0}, "jobs": {"max_minutes": 0.1}}
    # The run and its worker stop in the middle of a fit, as under Ctrl-Z.
    write_model(
        tmp_path, "if self.number == 2: os.killpg(0, signal.SIGSTOP); time.sleep(1)", **options
    )
    arguments = [BIN / "nclbench", "run", "experiment.yaml", "--", "--until", "resample"]
    pipes = {"stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    with subprocess.Popen(arguments, cwd=tmp_path, **pipes) as process:
        while psutil.Process(process.pid).status() != psutil.STATUS_STOPPED:
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.05)
        time.sleep(7)
        os.killpg(process.pid, signal.SIGCONT)
        printed = process.stderr.read()
    assert process.returncode == 0, printed


@pytest.mark.parametrize("deed", ["raise MemoryError", "os.kill(os.getpid(), signal.SIGKILL)"])
def test_a_search_that_runs_out_of_memory_spares_the_others_final_fits(tmp_path, deed):
    # A split has two trials of two folds.
    options = PLAIN | {"methods": {"mine": METHODS["mine"] | {"space": {"alpha": [1.0, 2.0]}}}}
    write_model(tmp_path, f"if self.number == 6: {deed}")
    session = Session(load_for(write_experiment(tmp_path, **options), tmp_path), tmp_path / "out")
    session.begin()
    job, supervisor = session.jobs[0], Supervisor(session.folder, session.record.plan)
    ((message, _),) = job_failures(job, supervisor.run(job, 1))
    assert message.startswith("tune mine on friedman failed on split 1: ")
    assert finished(session.record) == [True, False, True]
    # The lack of memory left no mark, so a later run gives what an unbroken one does.
    del session
    gc.collect()
    resumed, _ = run_here(tmp_path, **options)
    (tmp_path / "whole").mkdir()
    write_model(tmp_path / "whole", "pass")
    assert numbers(resumed) == numbers(run_here(tmp_path / "whole", **options)[0])


# It lacks memory at one call, for as long as SHORT is set. It refers to itself, so only
# the garbage collector frees it, and the next fit checks that it has gone.
HUNGRY = """
import os, weakref
from sklearn.linear_model import Ridge

fits, failed = [], weakref.WeakSet()

class Model(Ridge):
    def fit(self, x, y):
        assert not failed
        fits.append(self.alpha)
        with open({log!r}, "a") as file:
            print(self.alpha, file=file)
        self.number = len(fits)
        self.allocate("fit")
        return super().fit(x, y)

    def predict(self, x):
        self.allocate("predict")
        return super().predict(x)

    def allocate(self, doing):
        if (doing, self.number) == {call!r} and "SHORT" in os.environ:
            self.number, self.itself = 0, self
            failed.add(self)
            raise {error}
"""
RANGE = {"space": {"alpha": {"low": 0.1, "high": 100, "log": True}}}
PRUNING = {"trials": 3, "startup": 3, "folds": 2, "pruning": "folds"}


@pytest.mark.parametrize(
    ("call", "error", "changes", "n_again"),
    [
        # The second trial, in XGBoost's words. Three trials of two folds and a last fit are left.
        (("fit", 3), "ValueError('std::bad_alloc')", {"methods": RANGE}, 7),
        # The score that decides whether the third trial is pruned.
        (("predict", 5), "MemoryError", {"methods": RANGE, "tuning": PRUNING}, None),
        # A fit for the calibration, which the metric can do without.
        (("fit", 2), "MemoryError", {"methods": {}}, 3),
    ],
)
def test_a_lack_of_memory_is_never_stored(tmp_path, monkeypatch, call, error, changes, n_again):
    options = PLAIN | changes | {"methods": {"mine": METHODS["mine"] | changes["methods"]}}
    source = HUNGRY.format(log=str(tmp_path / "fits"), call=call, error=error)
    (tmp_path / "model.py").write_text(source)
    monkeypatch.setenv("SHORT", "1")
    path, events = write_experiment(tmp_path, **options), []
    session = Session(load_for(path, tmp_path / "out"), tmp_path / "out")
    session.begin()
    attempt = Attempt(tell=lambda **event: events.append(event))
    with pytest.raises(InputError, match=r"fitting|predicting"):
        session.jobs[0].run(session.record, 1, attempt)
    assert [(one["failed"], one["machine"]) for one in events if "failed" in one] == [(0, True)]
    assert finished(session.record) == [False, True, True]
    del session
    gc.collect()
    monkeypatch.delenv("SHORT")
    (tmp_path / "fits").unlink()
    resumed, _ = run_here(tmp_path, **options)
    assert n_again in (None, len((tmp_path / "fits").read_text().split()))
    assert numbers(resumed) == numbers(run_session(path, tmp_path / "whole")[0])


def test_a_job_reads_the_plan_of_its_own_dataset_alone(tmp_path):
    datasets = {name: {"base": "friedman", "n_train": 40} for name in ("a", "B.c")}
    options = {"datasets": datasets, "sweeps": {"lam": {"grid": {"lam": [0, 1]}}}}
    run_here(tmp_path, methods={"earlier": {"base": "ncl"}}, tuning={"trials": 1}, **options)
    record, _ = run_here(tmp_path, tuning={"trials": 1}, **options)
    assert record.adopted
    for job in work_jobs(record):
        excerpt, found = find_job(record.folder, job.rule, job.name)
        assert list(excerpt.plan.datasets) == [job.dataset]
        assert vars(found) == vars(job)
        assert found.files(excerpt) == job.files(record)
    with pytest.raises(InputError, match="changed during the run"):
        find_job(record.folder, job.rule, f"{job.name}0")


def test_a_job_that_runs_out_of_time_goes_on_from_its_resamples(tmp_path):
    options = {"splits": {"count": 1}, "resampling": {"repeats": 8}, "jobs": {"max_minutes": 0.01}}
    path = write_model(tmp_path, "time.sleep(600 if self.number == 6 else 0.05)", **options)
    record, job, supervisor = begun(path)

    class Deadline(float):
        """It passes once the sixth fit has begun."""

        def __lt__(self, now):
            return (tmp_path / "fits").exists() and len(
                (tmp_path / "fits").read_text().split()
            ) == 6

    state = supervisor.run(job, 1, Allocation("run", Deadline()))
    assert (state.paused, state.faults, state.done) == (True, {}, 5)
    state = supervisor.run(job, 1, Allocation("run", float("inf")))
    assert (state.paused, state.faults, state.done) == (False, {}, job.fits)
    assert len((tmp_path / "fits").read_text().split()) == job.fits + 1
    (tmp_path / "whole").mkdir()
    write_model(tmp_path / "whole", "pass")
    methods = METHODS
    assert numbers(record) == numbers(run_here(tmp_path / "whole", methods=methods, **options)[0])


def test_a_cluster_job_ends_when_another_run_has_taken_over(tmp_path, monkeypatch):
    record, job, supervisor = begun(write_model(tmp_path, "time.sleep(600)"))
    monkeypatch.setattr(states, "BEAT_SECONDS", 0)
    states.beat(record.folder, "a later run", {})
    state = supervisor.run(job, 1, Allocation("an earlier run"))
    assert state.faults[WHOLE].cause == "the run that started it has ended"


def test_resamples_are_the_same_in_any_groups_and_across_a_stop(tmp_path, monkeypatch):
    options = {"resampling": {"repeats": 5, "checkpoints": 2}}
    expected, write = numbers(run_here(tmp_path / "whole", **options)[0]), training.write_arrays

    def stop(path, meta, arrays):
        write(path, meta, arrays)
        if len(arrays) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(final, "GROUP_SECONDS", 0)
    monkeypatch.setattr(training, "SAVE_SECONDS", 0)
    monkeypatch.setattr(training, "write_arrays", stop)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            run_here(tmp_path, **options)
        gc.collect()  # The interrupted run still holds its lock.
    record, _ = run_here(tmp_path, **options)
    assert numbers(record) == expected
    assert not list(record.folder.glob(".work/partial/**/*.npz"))


def test_a_loss_that_raises_in_training_fails_its_trial_alone(tmp_path):
    (tmp_path / "mine.py").write_text(
        "def loss(outputs, target, *, size):\n"
        "    assert size == 1 or len(target) == 7, 'too large'\n"
        "    return ((outputs - target) ** 2).sum((0, 2))\n"
    )
    space = {"n_members": 2, "n_hidden": 2, "steps": 3, "bins": 0, "activation": "tanh"}
    space |= {"n_layers": 1, "learning_rate": 0.01, "weight_decay": 0}
    methods = {"mine": {"loss": "mine.py:loss", "space": {"size": [2, 1]}}}
    record, _ = run_here(tmp_path, methods=methods, space=space, splits={"count": 1})
    assert record.read_outcome(record.plan.arms[0], 0).metadata.params["size"] == 1
    said = " ".join(warnings(Results(record)))
    assert "at size = 2, training raised AssertionError (mine.py, line 2): too large" in said


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_stopping_a_run_ends_its_jobs(tmp_path, number):
    child = tmp_path / "child"
    write_model(tmp_path, f"{ESCAPE.format(child)}; ctypes.PyDLL(None).sleep(600)")  # with the GIL
    arguments = [BIN / "nclbench", "run", "experiment.yaml", "--out", "out"]
    environment = os.environ | {"SNAKEMAKE_PROFILE": "elsewhere"}
    pipes = {"stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    with subprocess.Popen(arguments, cwd=tmp_path, env=environment, **pipes) as process:
        while not (child.exists() and child.read_text()):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.05)
        family = [psutil.Process(int(path.read_text())) for path in (tmp_path / "fits", child)]
        assert "Running: resample mine on friedman" in command("status", "out", cwd=tmp_path)
        (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
        ignored, _, *last = process.stderr.read().splitlines()
    deadline = time.monotonic() + 30
    while any(map(is_alive, family)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(map(is_alive, family))
    assert ignored.startswith("SNAKEMAKE_PROFILE is ignored")
    assert [line[:8] for line in last] == ["Stopped."] * (number == signal.SIGINT)
    assert next(status(tmp_path / "out")) == "tiny is not running."


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_clean_removes_only_what_the_plan_no_longer_names(tmp_path):
    old = written(run_here(tmp_path, seed=5)[0].folder)
    record, _ = run_here(tmp_path, methods={"renamed": {"base": "ncl"}})
    record, _ = run_here(tmp_path)
    (record.folder / "notes.txt").write_text("mine")
    expected, unused = numbers(record), unused_files(record)
    predictions = {path for one in old for path in one.with_suffix("").glob("*.npz")}
    assert {path for path in unused if "record" in path.parts} == set(old) | predictions
    said = command("clean", "out", "--yes", cwd=tmp_path)
    assert f"no longer names {len(unused)} files" in said
    assert (numbers(record), unused_files(record)) == (expected, [])
    assert (record.folder / "notes.txt").exists()
    assert run_here(tmp_path)[1] == []


def test_a_colleagues_results_are_merged_by_copying_them(tmp_path):
    ours, _ = run_here(tmp_path / "ours")
    theirs, _ = run_here(tmp_path / "theirs", methods=["single"])
    for name in ("trials", "fits"):
        subprocess.run(["cp", "-rn", theirs.root / name, ours.root], check=True)
    assert run_here(tmp_path / "ours", methods=["ncl", "single"])[1] == []


def test_a_long_job_asks_for_more_threads_only_if_it_can_use_them(tmp_path):
    (tmp_path / "own.py").write_text("def loss(f, y):\n    return (f - y).square().sum((0, 2))\n")
    record, methods = Record(tmp_path / "none"), {"ncl": {}, "own": {"loss": "own.py:loss"}}
    record.plan = plan_of(tmp_path, methods=methods, space=TINY["space"] | {"epochs": 10**9})
    threads = {(job.pieces[0][0].method, job.threads) for job in work_jobs(record) if job.pieces}
    assert threads == {("ncl", 4), ("own", 1)}


def test_requests_allow_for_categories_estimators_and_what_a_method_states(tmp_path):
    def request(**changes):
        record = Record(tmp_path / "none")
        record.plan = plan_of(tmp_path, **changes)
        return max((job.mem_mb, job.minutes) for job in work_jobs(record) if job.pieces)

    rows = "".join(f"site{at % 3000},{at % 7}.5\n" for at in range(12_000))
    (tmp_path / "sites.csv").write_text(f"site,y\n{rows}")
    sites = {"sites": {"path": "sites.csv", "target": "y", "task": "regression"}}
    written_out = 12_000 * 3000 * 8 / 1e6
    assert request(datasets=sites, methods=["ncl", "lightgbm"])[0] < 1000 + written_out
    either = {"space": {"activation": ["relu", "elu"]}}  # The kernel has only the first.
    for methods in ({"ncl": either}, {"ncl": {}, "linear": {}}):
        assert request(datasets=sites, methods=methods)[0] > 1000 + 3 * written_out

    trees = {
        "estimator": "sklearn.ensemble.ExtraTreesRegressor",
        "space": {"n_estimators": [2, 20]},
    }
    large = {"friedman": {"n_train": 200_000, "n_test": 10}}
    nodes = 20 * 2 * 200_000  # of 72 bytes each
    memory, _ = request(datasets=large, methods={"trees": trees})
    assert 1000 + 2 * 72e-6 * nodes < memory < 1500 + 3 * 72e-6 * nodes
    boosted = {
        "estimator": "sklearn.ensemble.GradientBoostingRegressor",
        "space": {"n_estimators": 5000},
    }
    assert request(datasets=large, methods={"boosted": boosted, "lightgbm": {}})[0] < 1500
    stated = trees | {"resources": {"memory_gb": 8, "minutes": 600}}
    assert request(datasets=large, methods={"trees": stated}) == (8000, 240)
    assert request(space=TINY["space"] | {"epochs": 10**9}, jobs={"max_minutes": 30})[1] == 30
