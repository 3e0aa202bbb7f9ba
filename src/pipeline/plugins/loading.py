"""Finds and imports what "file.py:name" or "package.Name" refers to."""

import ast
import base64
import importlib.util
import posixpath
import sys
import sysconfig
import tempfile
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from pipeline.errors import FitError, InputError, unknown
from pipeline.plugins.neighbours import data_files
from pipeline.record.files import digest, stored_bytes, write_whole

_NOT_THE_USERS = (*map(sysconfig.get_path, ("stdlib", "purelib")), str(Path(__file__).parents[1]))
_UNPACKED: dict[str, tempfile.TemporaryDirectory] = {}  # kept until exit, for late imports
_FOLDERS: set[str] = set()  # that files were imported from


def names_file(reference: str) -> bool:
    return reference.rpartition(":")[0].endswith(".py")


def require_file(reference: object) -> None:
    if not isinstance(reference, str) or not names_file(reference):
        raise InputError(f'should have the form "file.py:name", got {reference!r}')


@dataclass(frozen=True)
class CodeFolder:
    """The experiment file's folder, or else a `stored` copy of the files that it names."""

    path: Path
    stored: bool = False

    def load(self, reference: str) -> Any:
        if names_file(reference):
            file, _, name = reference.rpartition(":")
            source = _read(self._file(file))
            with users_code(f"importing {file}"):
                module = _import_file(self._file(file), source)
        else:
            package, _, name = reference.replace(":", ".").rpartition(".")
            if not package:
                raise InputError(f'should be "package.Name" or "file.py:Name", got {reference!r}')
            with users_code(f"importing {package}"):
                module = importlib.import_module(package)
        if not callable(getattr(module, name, None)):
            raise unknown("function or class", name, [n for n in dir(module) if n[0] != "_"])
        return getattr(module, name)

    def files(self, references: Iterable[str]) -> dict[str, str]:
        """The text of the files that they name, and of the neighbours that these use."""
        sources: dict[str, str] = {}
        for file in (name.rpartition(":")[0] for name in references if names_file(name)):
            first, stored = self._file(file), PurePosixPath(_stored(file)).parent
            waiting = [first]
            while waiting:
                path = waiting.pop()
                name = (stored / path.relative_to(first.parent).as_posix()).as_posix()
                if path.suffix != ".py":
                    sources[name] = base64.b64encode(path.read_bytes()).decode()
                elif name not in sources:
                    sources[name] = _read(path)
                    waiting += data_files(sources[name], path.parent)
                    for module in imported(sources[name]):
                        waiting += first.parent.glob(f"{module}.py")
                        waiting += first.parent.glob(f"{module}/**/*.py")
        return dict(sorted(sources.items()))

    def modules_beside(self, reference: str) -> set[str]:
        """The names by which the file imports those of its neighbours that `files` holds."""
        folder = PurePosixPath(_stored(reference.rpartition(":")[0])).parent
        paths = (PurePosixPath(name).relative_to(folder) for name in self.files([reference]))
        return {path.parts[0].removesuffix(".py") for path in paths if path.suffix == ".py"}

    def _file(self, file: str) -> Path:
        return self.path / (_stored(file) if self.stored else file)


def load_saved(reference: str, files: dict[str, str]) -> Any:
    """As `CodeFolder.load`, from the files that a saved model carries."""
    if (key := digest(files)) not in _UNPACKED:
        _UNPACKED[key] = tempfile.TemporaryDirectory(prefix="nclbench-")
        for name, source in files.items():
            write_whole(Path(_UNPACKED[key].name, _stored(name)), stored_bytes(name, source))
    return CodeFolder(Path(_UNPACKED[key].name), stored=True).load(reference)


@contextmanager
def users_code(doing: str) -> Iterator[None]:
    """Whatever the user's code raises, as a short message with the line that raised it."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        places = [
            f" ({Path(frame.f_code.co_filename).name}, line {line})"
            for frame, line in traceback.walk_tb(error.__traceback__)
            if not frame.f_code.co_filename.startswith(("<", *_NOT_THE_USERS))
        ]
        place = places[-1] if places else ""
        machines = isinstance(error, MemoryError | OSError | ImportError)
        machines |= "memory" in str(error).lower()  # as torch says it
        kind = InputError if machines else FitError
        raise kind(f"{doing} raised {type(error).__name__}{place}: {error}") from None


def imported(source: str) -> set[str]:
    """The top-level names of the modules that this code imports."""
    names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.add(node.module)
    return {name.partition(".")[0] for name in names}


def _read(path: Path) -> str:
    try:
        source = importlib.util.decode_source(path.read_bytes())
        ast.parse(source, path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{path} is not valid Python: {error}") from None
    return source


def _stored(file: str) -> str:
    """A path that stays inside the record's folder."""
    parts = posixpath.normpath(file).strip("/").split("/")
    return "/".join("_up" if part == ".." else part for part in parts)


def _import_file(path: Path, source: str) -> Any:
    name = f"_plugin_{digest([str(path), source])[:16]}"
    if name not in sys.modules:
        _prefer(str(path.parent))
        module = type(sys)(name)
        module.__file__ = str(path)
        sys.modules[name] = module
        try:
            exec(compile(source, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _prefer(folder: str) -> None:
    """Let imports find this folder's files, and not their namesakes beside an earlier plug-in.

    It goes after the libraries, so that a file called pipeline.py or torch.py shadows nothing.
    """
    others = _FOLDERS - {folder}
    for top in {path.name.removesuffix(".py") for path in Path(folder).iterdir()}:
        homes = tuple(str(Path(other, top)) for other in others)
        if str(getattr(sys.modules.get(top), "__file__", "")).startswith(homes):
            for name in [name for name in sys.modules if name.partition(".")[0] == top]:
                del sys.modules[name]
    if folder not in sys.path:
        sys.path.append(folder)
        _FOLDERS.add(folder)
    sys.path.sort(key=others.__contains__)
