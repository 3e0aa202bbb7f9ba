"""Kill runs at random moments, finish each, and compare its tables with an unbroken run's.

A run is killed again and again until it ends, and then a new folder is begun. Half of the kills hit
the whole process group, and half only the parent. The exit status is 1 if any table differs.
"""

import argparse
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

EXPERIMENT = """
datasets: {friedman: {n_train: 150, n_test: 100}, wine: }
methods: {ncl: , independent: , trees: {estimator: sklearn.ensemble.ExtraTreesRegressor}}
space: {n_hidden: [4, 8], steps: 1000}
splits: {count: 3}
tuning: {trials: 8}
resampling: {repeats: 8}
sweeps: {size: {methods: ncl, grid: {n_members: [2, 4]}, tuned: true}}
"""


def start(file: Path, out: Path) -> subprocess.Popen:
    command = [Path(sys.executable).with_name("nclbench"), "run", file, "--out", out]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return subprocess.Popen(command, start_new_session=True, **quiet)


def tables(folder: Path) -> dict[str, bytes]:
    paths = (path for path in folder.glob("tables/*.csv") if path.name != "timing.csv")
    return {path.name: path.read_bytes() for path in paths}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    wanted, chance = parser.parse_args().kills, random.Random(0)
    with tempfile.TemporaryDirectory() as scratch:
        (file := Path(scratch, "experiment.yaml")).write_text(EXPERIMENT)
        started, whole = time.monotonic(), Path(scratch, "whole")
        if start(file, whole).wait():
            return 1
        longest, kills, alike = (time.monotonic() - started) / 2, 0, list[bool]()
        while kills < wanted:
            out, status = Path(scratch, str(len(alike))), None
            while status is None:
                process = start(file, out)
                try:
                    status = process.wait(chance.uniform(0, longest) if kills < wanted else None)
                except subprocess.TimeoutExpired:
                    chance.choice([os.kill, os.killpg])(process.pid, signal.SIGKILL)
                    process.wait()
                    kills += 1
            alike.append(status == 0 and tables(out) == tables(whole))
    print(
        f"{kills} kills in {len(alike)} runs, of which {sum(alike)} gave the unbroken run's tables."
    )
    return 0 if all(alike) else 1


if __name__ == "__main__":
    sys.exit(main())
