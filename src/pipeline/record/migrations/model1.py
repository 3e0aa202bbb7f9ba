"""Convert a saved model of format 1 to format 2. Releases up to 2a9673e logged such models."""

import posixpath
from typing import Any

from pipeline.record.files import Arrays


def upgrade(meta: dict[str, Any], arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    """Make its one ensemble of networks the only component of a final predictor."""
    code = meta.get("code", {"reference": "", "files": {}})
    component = {
        "network": meta["network"],
        "encoder": meta["encoder"] | {"marked": []},
        "weight": 1.0,
        "code": _stored(code["reference"]),
    }
    kept = {name: meta[name] for name in ("columns", "classes", "calibration") if name in meta}
    added = {
        "format": 2,
        "fitted_on": "split 0",
        "brief": True,
        "form": {"decimal": None},
        "options": {},
        "files": {_stored(name): text for name, text in code["files"].items()},
        "components": [component],
    }
    return kept | added, {f"0/{name}": array for name, array in arrays.items()}


def _stored(path: str) -> str:
    """Spell a file's path, or "file.py:name", with `_up` for `..` and no leading `/`."""
    parts = posixpath.normpath(path).strip("/").split("/") if path else []
    return "/".join("_up" if part == ".." else part for part in parts)
