"""Run one `nclbench` command, and measure what it and all its processes use, on Linux."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

ROOT = Path(__file__).parents[1]


class Usage(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mb: float  # of all processes together, with a page that they share counted once


def measure(*words: object, folder: Path, code: Path = ROOT) -> Usage:
    """Run the command of the checkout `code` in this folder. It must succeed."""
    command = [sys.executable, "-c", "from pipeline.cli import main; main()", *map(str, words)]
    environment = os.environ | {"PYTHONPATH": str(code / "src")}
    for name in ("MLFLOW_TRACKING_URI", "PYTHONDONTWRITEBYTECODE"):
        environment.pop(name, None)
    with tempfile.TemporaryFile("w+") as log:
        started, peak = time.perf_counter(), 0
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            with suppress(psutil.Error):
                parent = psutil.Process(process.pid)
                family = [parent, *parent.children(recursive=True)]
                peak = max(peak, sum(one.memory_full_info().pss for one in family))
            time.sleep(0.2)
        _, process.returncode, used = ended
        if process.returncode:
            log.seek(0)
            sys.exit(f"nclbench {' '.join(command[3:])} failed:\n{log.read()[-3000:]}")
    return Usage(time.perf_counter() - started, used.ru_utime + used.ru_stime, peak / 1e6)
