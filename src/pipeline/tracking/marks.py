"""The tags by which we know our runs, and tell what we logged on them from what a user added."""

from collections.abc import Iterable
from zlib import crc32

from mlflow.entities import Run
from mlflow.utils.mlflow_tags import MLFLOW_RUN_NAME, MLFLOW_RUN_NOTE

from pipeline.tracking.runs import COLOUR, PlannedRun

KEY, DIGEST = "nclbench.key", "nclbench.digest"
# Checksums of the names that we logged. The dashboard hides a tag that starts with "mlflow.".
_LOGGED = "mlflow.nclbench.logged"
_EDITABLE = (MLFLOW_RUN_NOTE, MLFLOW_RUN_NAME, COLOUR)  # in the dashboard
_NAME_LENGTH = 250
# The first release kept no list of names, and these were its tags.
_FIRST_TAGS = {
    *("kind", "dataset", "method", "pair", "task", "dataset_digest", "base", "loss", "estimator"),
    *("sweep", "grid", "split", "complete", "diverged", "seed"),
    *("code_version", "code_digest", "commit"),
}


def own_tags(run: PlannedRun) -> dict[str, str]:
    """Every tag of ours but the parent's id."""
    names: dict[str, Iterable[str]] = {"tag": run.tags, "metric": run.points, "file": run.paths}
    logged = " ".join(sorted(_checksum(kind, name) for kind in names for name in names[kind]))
    marks = {KEY: run.key, DIGEST: run.digest, _LOGGED: logged}
    return run.tags | marks | {MLFLOW_RUN_NAME: run.name[:_NAME_LENGTH]}


def is_ours(logged: Run, kind: str, name: str) -> bool:
    """Whether we logged this "tag", "metric" or "file"."""
    if _LOGGED in logged.data.tags:
        return _checksum(kind, name) in logged.data.tags[_LOGGED].split()
    return {"tag": name in _FIRST_TAGS, "metric": True, "file": name.startswith("figures/")}[kind]


def notes(logged: Run) -> dict[str, str]:
    """The description, name, colour and tags that a user may have given the run."""
    return {
        name: value
        for name, value in logged.data.tags.items()
        if name in _EDITABLE
        or not (name.startswith(("mlflow.", "nclbench.")) or is_ours(logged, "tag", name))
    }


def _checksum(kind: str, name: str) -> str:
    return f"{crc32(f'{kind} {name}'.encode()):08x}"
