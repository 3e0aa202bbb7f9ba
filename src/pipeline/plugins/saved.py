"""A user's code and objects inside a saved model, which outlives the workspace that made it."""

import io
import os
import pickle
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cloudpickle

from pipeline.plugins import loading
from pipeline.plugins.workspace import Workspace
from pipeline.record.files import file_from_text

_LOCK = threading.RLock()  # A server's threads share one working folder.
_WORKSPACES: list[Workspace] = []  # kept until exit, for late imports


class SavedCode:
    """The files that a model carries. With a `home`, its code also finds what else lies there."""

    def __init__(self, files: Mapping[str, str], home: Path | None) -> None:
        self._workspace = None
        if files or home:
            contents = {name: file_from_text(name, text) for name, text in files.items()}
            self._workspace = Workspace(home, contents)
            _WORKSPACES.append(self._workspace)

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Work in the folder of the files, if there are any."""
        if not self._workspace:
            yield
            return
        with _LOCK, self._workspace.visited():
            yield

    def load(self, reference: str) -> Any:
        if self._workspace:
            return self._workspace.load(reference)
        return loading.load(reference, Path)

    def unpickle(self, reference: str, content: bytes) -> Any:
        """Load what `pickled` gave for the estimator that this reference names, or a built-in."""
        code, file = self, loading.file_of(reference)

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, saved: bytes) -> str | Path:
                path = code._locate(os.fsdecode(saved[1:]))
                return path if saved.startswith(b"P") else str(path)

            def find_class(self, module: str, name: str) -> Any:
                if module.startswith(loading.FILE_MODULE):
                    module = loading.module_name(code._locate(file))
                return super().find_class(module, name)

        if reference:
            self.load(reference)
        with loading.users_code("loading the saved estimator"):
            return Unpickler(io.BytesIO(content)).load()

    def _locate(self, name: str) -> Path:
        assert self._workspace
        return self._workspace.locate(name)


def pickled(workspace: Workspace | None, value: Any) -> bytes:
    """Pickle an object. A path into the workspace is saved as one from the experiment's folder."""
    root = f"{workspace.root}/" if workspace else ()

    class Pickler(cloudpickle.Pickler):
        def persistent_id(self, one: Any) -> bytes | None:
            if not (workspace and isinstance(one, str | Path) and str(one).startswith(root)):
                return None
            kind = b"P" if isinstance(one, Path) else b"S"
            return kind + os.fsencode(os.path.relpath(one, workspace.folder))

    content = io.BytesIO()
    with loading.users_code("pickling the fitted estimator"):
        Pickler(content).dump(value)
    return content.getvalue()
