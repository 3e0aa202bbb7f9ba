"""Which code, packages and machine made a result."""

import ast
import os
import platform
import subprocess
from functools import cache
from importlib import metadata
from pathlib import Path

from pipeline.record.files import digest
from pipeline.record.schema import Provenance

PACKAGE = Path(__file__).parents[1]

# The code that decides a stored number. A change to any other file retrains nothing.
_EVERY_METHOD = (
    "seeds.py",
    "analysis/metrics.py",
    *(f"data/{name}.py" for name in ("encoding", "splits", "synthetic", "table")),
    *(
        f"experiment/{name}.py"
        for name in ("evaluation", "samples", "sampling", "trainers", "tuning")
    ),
)
_TRAINING = {
    "estimator": (*_EVERY_METHOD, "api/members.py"),
    "network": (*_EVERY_METHOD, "models/**/*.py"),
}
_PACKAGES = ("numpy", "scipy", "numba", "torch", "scikit-learn", "optuna", "pandas")


def training_digest(kind: str) -> str:
    return code_digest(*_TRAINING["estimator" if kind == "estimator" else "network"])


@cache
def code_digest(*patterns: str) -> str:
    """Of these files' syntax trees, so that comments, docstrings and layout do not count."""
    paths = sorted({path for pattern in patterns for path in PACKAGE.glob(pattern)})
    return digest([_content(path) for path in paths])[:16]


def _content(path: Path) -> str:
    text = path.read_text(encoding="utf-8")
    if path.suffix != ".py":
        return text
    tree = ast.parse(text)
    for node in ast.walk(tree):
        documented = isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef)
        if documented and ast.get_docstring(node) is not None:  # type: ignore[arg-type]
            del node.body[0]  # type: ignore[attr-defined]
    return ast.unparse(tree)


@cache
def provenance(kind: str) -> Provenance:
    packages = {name: metadata.version(name) for name in _PACKAGES}
    return Provenance(
        version=metadata.version("nclbench"),
        commit=_commit(),
        code=training_digest(kind),
        packages={"python": platform.python_version()} | packages,
        hardware=hardware(),
    )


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
