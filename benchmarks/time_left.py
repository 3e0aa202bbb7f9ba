"""Compare the times that `check` and a run foretell with those taken, over unlike experiments.

Each runs on one core. `check` is compared with the run's CPU time, which other work disturbs less
than the clock. The time left is read from the jobs' states, as the progress line and `status` read
it, and is compared with the clock. The kernel must already be compiled.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

from pipeline.record.store import Record
from pipeline.stages import states
from pipeline.stages.jobs import all_jobs
from pipeline.stages.progress import Progress

NCLBENCH = Path(sys.executable).with_name("nclbench")
UNITS = {"s": 1, "min": 60, "h": 3600}
SMALL = {"splits": {"count": 2}, "tuning": {"trials": 6}, "resampling": {"repeats": 3}}
TREES = {"lightgbm": None, "extra-trees": None, "linear": None}
OWN = {"estimator": "sklearn.ensemble.GradientBoostingRegressor"}
OWN |= {"space": {"max_depth": {"low": 2, "high": 5}, "subsample": {"low": 0.5, "high": 1.0}}}
HALF = SMALL | {"datasets": ["airfoil"], "methods": {"bagging": None, "own": OWN}}
# The last of each list is measured, in a folder that holds the results of the others.
CASES = {
    "Tiny": [SMALL | {"datasets": ["yacht"], "methods": ["ncl"], "space": {"steps": 100}}],
    "Networks": [
        {"datasets": ["boston", "australian"], "methods": ["ncl", "independent", "single"]}
        | {"splits": {"count": 2}, "tuning": {"trials": 20}, "resampling": {"repeats": 10}}
    ],
    "Trees and a blend": [
        SMALL
        | {"datasets": ["auto-mpg", "glass"]}
        | {"methods": TREES | {"stack": {"blend": list(TREES)}}}
    ],
    "Half finished": [HALF, HALF | {"splits": {"count": 4}}],
}


def foretold(folder: Path) -> float:
    words = [NCLBENCH, "check", "case.yaml", "--out", "out", "--cores", "1"]
    said = subprocess.run(words, cwd=folder, capture_output=True, text=True, check=True).stdout
    number, unit = re.findall(r"Time: about ([\d.]+) (\w+)", said)[0]
    return float(number) * UNITS[unit]


def watch(folder: Path) -> tuple[float, float, list[tuple[float, Progress]]]:
    """Run the experiment. Return its seconds, its CPU seconds, and its progress at each second."""
    out, words = folder / "out", [NCLBENCH, "run", "case.yaml", "--out", "out", "--cores", "1"]
    started, jobs, seen = time.monotonic(), [], []
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(words, cwd=folder, stdout=log, stderr=log)
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        if (run := states.read_run(out)) and run.running:
            jobs = jobs or all_jobs(Record(out))
            progress = Progress({}, {}, states.other_states(out, jobs))
            for job in jobs:
                side = progress.finished if (out / job.marker).exists() else progress.waiting
                side[job] = states.read_state(out, job)
            seen.append((time.monotonic() - started, progress))
        time.sleep(1)
    if ended[1]:
        sys.exit((folder / "log").read_text()[-3000:])
    return time.monotonic() - started, ended[2].ru_utime + ended[2].ru_stime, seen


def measure(folder: Path, experiments: list[dict]) -> list[str]:
    for experiment in experiments:
        (folder / "case.yaml").write_text(yaml.safe_dump(experiment))
        estimate, (seconds, cpu_seconds, seen) = foretold(folder), watch(folder)
    # From a tenth of the run to nine tenths.
    ratios = [
        progress.seconds_left(1) / (seconds - at)
        for at, progress in seen
        if 0.1 <= at / seconds <= 0.9
    ]
    times = [f"{value:.0f}" for value in (estimate, cpu_seconds, seconds)]
    return [*times, f"{ratios[0]:.2f}", f"{min(ratios):.2f} to {max(ratios):.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=int, nargs="*", help="by position; all by default")
    print("| Experiment | `check`, s | CPU s | Clock s | At a tenth | From then to nine tenths |")
    print("|---|--:|--:|--:|--:|--:|")
    for number in parser.parse_args().cases or range(len(CASES)):
        name = list(CASES)[number]
        with tempfile.TemporaryDirectory() as scratch:
            print(f"| {name} | {' | '.join(measure(Path(scratch), CASES[name]))} |", flush=True)


if __name__ == "__main__":
    main()
