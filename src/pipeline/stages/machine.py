"""What this machine has for a local run: cores, memory and GPUs."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from pipeline.errors import InputError
from pipeline.methods.spaces import extremes
from pipeline.record.schema import Plan

_CONTAINER_LIMITS = ("memory.max", "memory/memory.limit_in_bytes")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def usable_mb() -> int:
    """Return the memory that is free now, within any limit of a container or a Slurm allocation."""
    limits = [psutil.virtual_memory().available // 10**6]
    for name in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()) // 10**6)
    if allocated := int(os.environ.get("SLURM_MEM_PER_NODE", 0)):
        limits.append(allocated)
    return min(limits)


def devices(plan: Plan) -> dict[str, str]:
    """List the GPU devices that networks name, each with a method that names it."""
    return {
        device: arm.method
        for arm in plan.arms
        if arm.cost.gpu and not plan.methods[arm.method].estimator
        for device in extremes((arm.fixed | arm.search).get("device", "cpu"))
        if device != "cpu"
    }


def shared_gpus(plan: Plan) -> list[str]:
    """Check the plan's GPUs, and list those to deal out, one to a job, unless it says which."""
    counts = {device: _checked_count(device, method) for device, method in devices(plan).items()}
    if set(counts) != {"cuda"}:
        return []
    count, visible = counts["cuda"], os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[:count] if visible else [str(index) for index in range(count)]


def _checked_count(device: str, method: str) -> int:
    """Return the number of GPUs, or raise an InputError if torch cannot use this device.

    Another process tries it, since one that has used a GPU holds some of its memory until it ends.
    """
    command = [sys.executable, "-P", "-m", "pipeline.models.engines.torch.devices", device]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        last = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
        raise InputError(f'methods.{method}: torch crashed on device "{device}": {last}')
    answer = json.loads(done.stdout.splitlines()[-1])
    if "fault" in answer:
        raise InputError(f"methods.{method}: {answer['fault']}")
    return answer["count"]
