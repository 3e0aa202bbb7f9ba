"""Slurm's commands: what they say of jobs and partitions, and which refusals pass with time."""

import math
import os
import re
import subprocess
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from typing import NamedTuple

# What a command says at a limit on queued jobs, or while the cluster is busy or under maintenance.
PASSING = re.compile(
    r"\w*SubmitJob\w*|Reached jobs per hour limit|(Socket )?timed out|Zero Bytes were transmitted"
    r"|Unable to contact slurm controller|Communication connection failure|in standby mode"
    r"|Resource temporarily unavailable|Unable to create job record"
    r"|Required (node|partition) not available"
)
NODE_FAULTS = ("NODE_FAIL", "BOOT_FAIL")
_ENDED = {"COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "DEADLINE", "OUT_OF_MEMORY", "PREEMPTED"}
# Such variables, set for a user's own use of the commands, would hide jobs from us.
_FILTERS = ("SQUEUE_", "SINFO_", "SCANCEL_", "SACCT_")


class SlurmError(Exception):
    """One of Slurm's commands failed."""


class Entry(NamedTuple):
    """What Slurm knows of a job."""

    id: str
    state: str
    nodes: str = ""
    reason: str = "None"
    preempted_at: str = "N/A"
    comment: str = ""

    @property
    def alive(self) -> bool:
        return self.state not in (*_ENDED, *NODE_FAULTS)

    @property
    def at_work(self) -> bool:
        """Whether its script runs or has yet to. A sick node may clean up for hours."""
        return self.alive and self.state != "COMPLETING"

    @property
    def waits_for(self) -> str | None:
        """Slurm's word for why it is not running, or None if it runs or has ended."""
        if self.state == "RUNNING" or not self.alive:
            return None
        return self.reason if self.state == "PENDING" and self.reason != "None" else self.state

    @property
    def displaced(self) -> bool:
        """Whether it lost its node. A preempted job that stops within its grace time is FAILED."""
        return self.state in ("PREEMPTED", *NODE_FAULTS) or self.preempted_at != "N/A"


def queue(name: str, clusters: Collection[str]) -> dict[str, Entry]:
    """Return this user's jobs of this name by their ids, with those that have just ended."""
    fields = "JobID:|,State:|,NodeList:|,Reason:|,PreemptTime:|,Comment:"
    options = ["--noheader", "--all", "--states", "all", "--Format", fields]
    lines = _ask(clusters, "squeue", *_mine(name), *options)
    return {row[0]: Entry(*row) for row in (line.split("|", 5) for line in lines) if row[1:]}


def accounted(job: str, clusters: Collection[str]) -> Entry | None:
    """Look up a job that has left the queue, where the site keeps accounts.

    Accounts that missed a job's end say RUNNING for ever, so that counts as no answer.
    """
    options = ["--noheader", "--parsable2", "--allocations", "--format", "State,NodeList"]
    with suppress(SlurmError, IndexError):
        state, _, nodes = _ask(clusters, "sacct", "--jobs", job, *options)[-1].partition("|")
        if state != "RUNNING":
            return Entry(job, state.split()[0], nodes)  # It writes "CANCELLED by 1000".
    return None


def cancel(name: str, clusters: Collection[str]) -> None:
    """Cancel this user's jobs of this name, if Slurm answers."""
    with suppress(SlurmError):
        _ask(clusters, "scancel", *_mine(name))


@cache
def partition_minutes(partitions: str, clusters: frozenset[str]) -> float:
    """Return the longest time that one of these partitions allows."""
    limits = _ask(clusters, "sinfo", "--noheader", "--partition", partitions, "--format", "%l")
    longest = max(map(seconds_of, limits), default=math.inf)
    return longest if longest == math.inf else int(longest // 60)


def seconds_left(job: str) -> float:
    """Return the time that a running job has left, or infinity if Slurm does not say."""
    with suppress(SlurmError, IndexError):
        return seconds_of(_ask((), "squeue", "--noheader", "--jobs", job, "--format", "%L")[0])
    return math.inf


def seconds_of(text: str) -> float:
    """Read Slurm's [days-][hours:]minutes:seconds. Any other text means no limit."""
    if not re.fullmatch(r"(\d+-)?(\d+:){1,2}\d+", text := text.strip()):
        return math.inf
    parts = reversed(re.split("[-:]", text))
    return sum(int(part) * unit for part, unit in zip(parts, (1, 60, 3600, 86400), strict=False))


def _mine(name: str) -> list[str]:
    return ["--user", str(os.getuid()), "--name", name]


def _ask(clusters: Collection[str], *command: str) -> list[str]:
    """Run a command on these clusters, or else on the local one, and return its lines."""
    on = ["--clusters", ",".join(sorted(clusters))] if clusters else []
    environment = {key: value for key, value in os.environ.items() if not key.startswith(_FILTERS)}
    try:
        done = subprocess.run(
            [*command, *on], capture_output=True, text=True, env=environment, timeout=120
        )
    except subprocess.TimeoutExpired:
        raise SlurmError(f"{command[0]} timed out") from None
    except OSError as error:
        raise SlurmError(str(error)) from None
    if done.returncode:
        raise SlurmError(" ".join(done.stderr.split()) or f"{command[0]} failed")
    return [line for line in done.stdout.splitlines() if not line.startswith("CLUSTER: ")]
