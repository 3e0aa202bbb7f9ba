"""Which code, packages and machine made a result."""

import hashlib
import os
import platform
import subprocess
import time
from collections.abc import Collection
from functools import cache
from importlib import metadata
from pathlib import Path

from pipeline.record.schema import Provenance

PACKAGE = Path(__file__).parents[1]
VIEWS = ("results", "display", "studies", "report", "tracking")  # No training job runs these.
CODE_AT_START = ".work/code"  # in a results folder: `code_digest()` when the run began
_PACKAGES = ("numpy", "scipy", "numba", "torch", "scikit-learn", "optuna", "pandas")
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
def provenance(*modules: str) -> Provenance:
    """Describe this process, with the versions of the libraries that provide these modules too."""
    packages = {name: metadata.version(name) for name in _PACKAGES} | library_versions(modules)
    return Provenance(
        version=metadata.version("nclbench"),
        commit=_commit(),
        code=code_digest(),
        packages={"python": platform.python_version()} | packages,
        hardware=hardware(),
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
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    processor = names[0] if names else platform.processor()
    return f"{processor} ({platform.machine()}, {os.cpu_count()} cores, {platform.system()})"


def _commit() -> str:
    checkout = PACKAGE.parents[1]
    if PACKAGE.parent.name != "src" or not (checkout / ".git").exists():
        return ""

    def git(*words: str) -> str:
        command = ["git", "--no-optional-locks", "-C", str(checkout), *words]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()

    try:
        return git("rev-parse", "--short=12", "HEAD") + "+" * bool(git("status", "-s", "src"))
    except (OSError, subprocess.CalledProcessError):  # A compute node may have no git.
        return ""
