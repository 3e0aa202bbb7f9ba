"""Which code, packages and machine made a result."""

import hashlib
import os
import platform
import re
import subprocess
import time
from collections.abc import Collection
from functools import cache
from importlib import metadata
from pathlib import Path

from pipeline.record.schema import Provenance

PACKAGE = Path(__file__).parents[1]
VIEWS = ("results", "display", "studies", "report", "tracking")  # These mainly show results.
CODE_AT_START = ".work/code"  # in a results folder: `code_digest()` when the run began
_PACKAGES = ("numpy", "scipy", "numba", "torch", "scikit-learn", "optuna", "pandas")
# The variables that make a numerical library choose other instructions, or sum in another order.
_VARIABLES = (
    *("NUMBA_CPU_NAME", "NUMBA_CPU_FEATURES", "NUMBA_ENABLE_AVX", "NUMBA_OPT"),
    *("NPY_DISABLE_CPU_FEATURES", "NPY_ENABLE_CPU_FEATURES", "GLIBC_TUNABLES"),
    *("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "MKL_CBWR", "MKL_ENABLE_INSTRUCTIONS"),
    *("ATEN_CPU_CAPABILITY", "ONEDNN_MAX_CPU_ISA"),
    *("CUBLAS_WORKSPACE_CONFIG", "NVIDIA_TF32_OVERRIDE"),
)
_CPU_INFO = Path("/proc/cpuinfo")
# Virtual machines give many generations one name, and these numbers tell them apart.
_MODEL_NUMBERS = ("cpu family", "model", "CPU implementer", "CPU part")
_VECTOR_SETS = re.compile(r"\b(?:avx|avx2|avx512f|fma|asimd|sve|sve2)\b")
_providers = cache(metadata.packages_distributions)


def code_digest(*, views: bool = False) -> str:
    """Digest the package's files as they are now. The digest is no part of a result's key."""
    skipped, files = {"__pycache__", "_shipped", *(() if views else VIEWS)}, []
    for folder, subfolders, names in os.walk(PACKAGE):
        subfolders[:] = sorted(set(subfolders) - skipped)
        for name in sorted(names):
            if name.endswith((".py", ".jinja", ".yaml")) and not name.startswith("."):
                status = os.lstat(path := f"{folder}/{name}")
                files.append((path, status.st_size, status.st_ctime_ns))
    return _digest_of(tuple(files))


@cache
def _digest_of(files: tuple[tuple[str, int, int], ...]) -> str:
    """Digest these files. A job asks before every write, so the answer is cached."""
    return hashlib.sha256(b"".join(Path(path).read_bytes() for path, *_ in files)).hexdigest()[:16]


@cache
def provenance(*modules: str, gpu: bool = False) -> Provenance:
    """Describe this process, with the versions of the libraries that provide these modules too."""
    packages = {name: metadata.version(name) for name in _PACKAGES} | library_versions(modules)
    return Provenance(
        version=metadata.version("nclbench"),
        commit=_commit(),
        code=code_digest(),
        packages={"python": platform.python_version()} | packages,
        hardware=hardware(),
        machine=machine(gpu=gpu),
    )


def library_versions(modules: Collection[str]) -> dict[str, str]:
    """Return the versions of the installed libraries that provide these modules."""
    providers = _providers() if modules else {}
    libraries = sorted({name for module in modules for name in providers.get(module, ())})
    return {name: metadata.version(name) for name in libraries}


def cpu_time() -> float:
    """Return the CPU seconds of this process's threads, and of the children that it waited for."""
    return time.process_time() + sum(os.times()[2:4])


def hardware() -> str:
    processor = _cpu_info().get("model name") or platform.processor()
    return f"{processor} ({platform.machine()}, {os.cpu_count()} cores, {platform.system()})"


def machine(*, gpu: bool) -> dict[str, str]:
    """Name the things in this machine and its environment that can change a result's rounding."""
    info = _cpu_info()
    name = info.get("model name") or platform.processor() or platform.machine()
    numbers = (f"{key} {info[key]}" for key in _MODEL_NUMBERS if key in info)
    flags = info.get("flags") or info.get("Features", "")
    found = {
        "processor": ", ".join([name, *numbers]),
        "instruction set": " ".join([platform.machine(), *sorted(_VECTOR_SETS.findall(flags))]),
        "system": " ".join([platform.system(), *platform.libc_ver()]).strip(),
    }
    if gpu:
        import torch

        names = {torch.cuda.get_device_name(at) for at in range(torch.cuda.device_count())}
        found["GPU"] = ", ".join(sorted(names)) or "none that torch sees"
    return found | {name: os.environ[name] for name in _VARIABLES if name in os.environ}


def changes(then: Provenance, now: Provenance) -> list[str]:
    """Say what differs between two processes, of all that can change a number."""
    old, new = then.packages | then.machine, now.packages | now.machine
    if not then.machine:  # Earlier releases recorded only this much of it.
        old["hardware"], new = then.hardware, now.packages | {"hardware": now.hardware}
    return [
        f"{name} was {old.get(name, 'not set')!r} and is {new.get(name, 'not set')!r}"
        for name in old | new
        if old.get(name) != new.get(name) and (name in old or name not in now.packages)
    ] + (["nclbench's code has changed"] if then.code != now.code else [])


def _cpu_info() -> dict[str, str]:
    """Read what Linux says of the first processor."""
    first = _CPU_INFO.read_text().partition("\n\n")[0] if _CPU_INFO.exists() else ""
    pairs = (line.partition(":") for line in first.splitlines())
    return {key.strip(): value.strip() for key, _, value in pairs}


def _commit() -> str:
    checkout = PACKAGE.parents[1]
    if PACKAGE.parent.name != "src" or not (checkout / ".git").exists():
        return ""

    def git(*words: str) -> str:
        command = ["git", "--no-optional-locks", "-C", str(checkout), *words]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()

    try:
        commit = git("rev-parse", "--short=12", "HEAD")
        return f"{commit}+" if git("status", "-s", "src") else commit
    except (OSError, subprocess.CalledProcessError):  # A compute node may have no git.
        return ""
