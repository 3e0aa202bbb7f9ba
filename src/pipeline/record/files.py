"""Atomic writes, and sealed files, which carry the digest of what they hold."""

import base64
import hashlib
import importlib.util
import io
import json
import os
import re
import uuid
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.errors import InputError, StopError

Arrays = dict[str, np.ndarray]


class DamagedError(InputError):
    """A sealed file is not as it was written."""

    def __init__(self, path: Path, advice: str = "Run the experiment again to replace it") -> None:
        super().__init__(f"{path} is damaged: it is cut short or altered", advice)


def digest(value: Any, arrays: Mapping[str, np.ndarray] | None = None) -> str:
    """Return the sha256 of JSON data and arrays, whatever the order of their keys."""
    sha = hashlib.sha256(json.dumps(value, sort_keys=True).encode())
    for name, array in sorted((arrays or {}).items()):
        sha.update(f"{name} {array.dtype.str} {array.shape}".encode())
        sha.update(array.tobytes())
    return sha.hexdigest()


def slug(name: str) -> str:
    """Make a name safe for any path or command. Different names give different slugs."""
    plain = re.sub(r"[^a-z0-9_-]+", "_", name.lower()).strip("_-")[:48]
    return name if plain == name and name else f"{plain}_{digest(name)[:8]}"


def content_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def file_to_text(name: str, content: bytes) -> str:
    """Encode a user's file for JSON: Python as its source, and any other file in base64."""
    if name.endswith(".py"):
        return importlib.util.decode_source(content)
    return base64.b64encode(content).decode()


def file_from_text(name: str, text: str) -> bytes:
    return text.encode() if name.endswith(".py") else base64.b64decode(text)


def write_whole(path: Path, content: bytes, *, durable: bool = True) -> None:
    """Write a file atomically. Readers see the old or the new, if `durable` even after a crash."""
    partial = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.write(content)
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise StopError(
            f"cannot write {path}: {error.strerror}. Finished work is kept: put this right and "
            "run the same command again"
        ) from error


def seal(value: dict[str, Any], *, indent: int | None = None) -> bytes:
    return json.dumps(value | {"sha256": digest(value)}, indent=indent).encode() + b"\n"


def unseal(text: bytes, arrays: Arrays | None = None) -> dict[str, Any]:
    """Return what `seal` was given, or raise a ValueError if the text has changed."""
    value = json.loads(text)
    if not isinstance(value, dict) or value.pop("sha256", None) != digest(value, arrays):
        raise ValueError("the digest differs")
    return value


def write_arrays(path: Path, meta: dict[str, Any], arrays: Arrays) -> None:
    """Write a sealed NPZ file, with `meta` as one more member, `meta.json`."""
    meta = json.loads(json.dumps(meta))
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    with zipfile.ZipFile(buffer, "a") as archive:
        archive.writestr("meta.json", json.dumps(meta | {"sha256": digest(meta, arrays)}))
    write_whole(path, buffer.getvalue())


def read_arrays(path: Path) -> tuple[dict[str, Any], Arrays]:
    content = path.read_bytes()
    try:
        with np.lib.npyio.NpzFile(io.BytesIO(content)) as archive:
            arrays: dict[str, Any] = dict(archive)
        return unseal(arrays.pop("meta.json"), arrays), arrays
    except (ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise DamagedError(path) from error
