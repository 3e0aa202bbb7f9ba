"""Time the first release's `quick` under that release and under this code, one after the other.

It needs a git checkout. Both get the release's own file, with its search space written out. This
code also gets `defaults: 2`, whose other settings are the release's. Both have compiled their
kernel before the clock starts.
"""

import argparse
import io
import os
import resource
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import yaml

from pipeline.methods.defaults import TABLES

RELEASE = "381d014"
ROOT = Path(__file__).parents[1]
SPACE = TABLES[1].space | {"activation": "tanh", "batch_size": None}
WARM_UP = {
    "datasets": ["sine"],
    "methods": ["ncl"],
    "splits": {"count": 1},
    "tuning": {"trials": 1},
}


def timed_run(code: Path, experiment: dict, folder: Path) -> tuple[float, float]:
    """Seconds by the wall clock, and CPU seconds."""
    folder.mkdir()
    (folder / "quick.yaml").write_text(yaml.safe_dump(experiment))
    command = [sys.executable, "-c", "from pipeline.cli import main; main()", "run", "quick.yaml"]
    environment = os.environ | {"PYTHONPATH": str(code / "src")}
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter() - started, sum(after[:2]) - sum(before[:2])


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        old = Path(scratch, "release")
        archive = subprocess.check_output(["git", "-C", ROOT, "archive", RELEASE])
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(old, filter="data")
        quick = yaml.safe_load((old / "config" / "quick.yaml").read_text()) | {"space": SPACE}
        runs = {
            f"Release {RELEASE}": (old, quick),
            "This code": (ROOT, quick | {"defaults": 2, "space": SPACE | {"bins": 0}}),
        }
        for code in (old, ROOT):
            timed_run(code, WARM_UP, Path(scratch, f"warm-{code.name}"))
        print(
            "\n### The whole job\n\n| Code | Seconds | CPU seconds | Share of the release's time |"
        )
        print("|---|---:|---:|---:|")
        times = []
        for number, (name, (code, experiment)) in enumerate(runs.items()):
            wall, cpu = timed_run(code, experiment, Path(scratch, str(number)))
            times.append(wall)
            print(f"| {name} | {wall:.0f} | {cpu:.0f} | {wall / times[0]:.2f} |", flush=True)


if __name__ == "__main__":
    main()
