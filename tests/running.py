"""Tiny experiments, run in this process or through the real command."""

import copy
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

from pipeline.experiment.plan import load_experiment
from pipeline.record.store import Record, outcome_arrays
from pipeline.stages.session import Session, load_for

ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent
TINY = {
    "name": "tiny",
    "datasets": {"friedman": {"n_train": 40, "n_test": 30}},
    "methods": {"ncl": {}},
    "space": {"n_members": {"low": 2, "high": 4}, "n_hidden": [2, 3], "epochs": 30},
    "splits": {"count": 2},
    "tuning": {"trials": 4, "startup": 2, "folds": 2},
    "resampling": {"repeats": 3},
}
# Snakemake's arguments for a run that ends with the report.
UNTRACKED = ("--", "--until", "build_report")


def write_experiment(folder, **changes):
    """`TINY` with these top-level keys replaced."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "experiment.yaml"
    text = yaml.safe_dump(copy.deepcopy(TINY) | changes, sort_keys=False, allow_unicode=True)
    path.write_text(text, encoding="utf-8")
    return path


def plan_of(folder, **changes):
    return load_experiment(write_experiment(folder, **changes)).plan


def run_here(folder, *, threads=1, retrain=False, **changes):
    path = write_experiment(folder, **changes)
    return run_session(path, folder / "out", threads=threads, retrain=retrain)


def run_session(path, out, *, threads=1, retrain=False):
    """Run the jobs that train, without Snakemake. Gives the record and the titles of the jobs."""
    session = Session(load_for(path, out), out, retrain=retrain)
    session.begin()
    record = Record(session.folder)
    jobs = [job for job in session.waiting() if not job.is_view]
    for job in jobs:
        job.run(record, threads)
        job.mark_done(record)
    return record, [job.title for job in jobs]


def numbers(record):
    """Every stored number but the timings, by dataset, method, sweep point and split."""
    found = {}
    for arm in record.plan.arms:
        for split in range(arm.n_splits):
            arrays = outcome_arrays(record.read_outcome(arm, split))
            trials = [
                (each.params, each.folds, held_out and held_out.values.tobytes())
                for each in record.read_trials(arm, split)
                for held_out in [record.read_held_out(arm, split, each)]
            ]
            key = (arm.dataset, arm.method, arm.sweep, str(arm.point), split)
            found[key] = (trials, {name: array.tobytes() for name, array in arrays.items()})
    return found


def written(folder):
    """When each result in the record was written."""
    files = [*folder.glob("record/fits/**/*.npz"), *folder.glob("record/trials/**/*.jsonl")]
    return {path: path.stat().st_mtime_ns for path in files}


def tables(folder):
    files = sorted((folder / "tables").glob("*.csv"))
    assert files
    return {path.name: path.read_bytes() for path in files if path.name != "timing.csv"}


def command(*words, cwd, program="nclbench", status=0, **variables):
    environment = {key: value for key, value in os.environ.items() if "MLFLOW_TRACKING" not in key}
    result = subprocess.run(
        [BIN / program, *map(str, words)],
        cwd=cwd,
        env=environment | variables,
        capture_output=True,
        text=True,
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout + result.stderr


class Run:
    """A command in the background, whose every wait fails as soon as it has ended."""

    def __init__(self, process, log):
        self.process, self.log = process, log

    def until(self, condition):
        """Wait for a function to give a true value, and return that."""
        deadline = time.monotonic() + 600
        while not (value := condition()):
            assert self.process.poll() is None, self.log.read_text()
            assert time.monotonic() < deadline, self.log.read_text()
            time.sleep(0.2)
        return value

    def ends(self, status=0):
        """Wait for this exit status, and return what was printed."""
        assert self.process.wait(timeout=600) == status, self.log.read_text()
        return self.log.read_text()


@contextmanager
def started(*words, cwd, user=None, **variables):
    """Start `nclbench run experiment.yaml` with these words."""
    arguments = [BIN / "nclbench", "run", "experiment.yaml", *words]
    environment = {key: value for key, value in os.environ.items() if "MLFLOW_TRACKING" not in key}
    options = {"cwd": cwd, "env": environment | variables, "user": user, "group": user}
    with (cwd / "printed").open("w") as file:
        process = subprocess.Popen(arguments, stdout=file, stderr=file, **options)
    try:
        yield Run(process, cwd / "printed")
    finally:
        process.terminate()
        process.wait()


def write_plant(path, rows=60, seed=0):
    """A table with a number, a category, a gap and a target."""
    random = np.random.default_rng(seed)
    heat, line = random.uniform(0, 3, rows).round(3), random.choice(["north", "south"], rows)
    output = np.sin(heat) + (line == "north") + 0.1 * random.normal(size=rows)
    frame = pd.DataFrame({"heat": heat, "line": line, "output": output.round(4)})
    frame.loc[3, "heat"] = np.nan
    path.parent.mkdir(parents=True, exist_ok=True)
    frame.to_csv(path, index=False)
    return frame
