"""The time that Slurm has given to the job that this process is in."""

import math
import os
import re
import subprocess
import time

from pipeline.stages.states import CONTINUED_BY
from pipeline.stages.supervising import Allocation

MARGIN_SECONDS = 120  # for stopping, and at most a quarter of the time


def ask(*command: str) -> str | None:
    """What one of Slurm's commands prints, or None if it fails."""
    try:
        return subprocess.run(
            command, capture_output=True, text=True, check=True, timeout=120
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return None


def seconds_of(text: str) -> float:
    """From Slurm's [days-][hours:]minutes:seconds. Any other text means no limit."""
    if not re.fullmatch(r"(\d+-)?(\d+:){1,2}\d+", text := text.strip()):
        return math.inf
    parts = reversed(re.split("[-:]", text))
    return sum(int(part) * unit for part, unit in zip(parts, (1, 60, 3600, 86400), strict=False))


def this_allocation(minutes: float) -> Allocation | None:
    """None unless a run will continue this job. It asked for `minutes`, and may have got fewer."""
    if not (run := os.environ.get(CONTINUED_BY)) or "SLURM_JOB_ID" not in os.environ:
        return None
    left = ask("squeue", "--noheader", "--jobs", os.environ["SLURM_JOB_ID"], "--format", "%L")
    seconds = min(seconds_of(left or ""), 60 * minutes)
    return Allocation(time.monotonic() + seconds - min(MARGIN_SECONDS, seconds / 4), run)
