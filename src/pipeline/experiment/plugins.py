"""A user's own code: found beside the experiment file, kept in the record, and run from there."""

import ast
import importlib.util
import posixpath
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

from pipeline.errors import InputError
from pipeline.experiment.config import unknown
from pipeline.record.files import digest


def names_file(reference: str) -> bool:
    return reference.rpartition(":")[0].endswith(".py")


def collect(reference: str, folder: Path) -> dict[str, str]:
    """The text of "file.py:name" and of the files beside it that it imports, by stored name."""
    if not isinstance(reference, str) or not names_file(reference):
        raise InputError(f'should have the form "file.py:name", got {reference!r}')
    file = reference.rpartition(":")[0]
    first, stored = folder / file, PurePosixPath(_stored(file)).parent
    sources: dict[str, str] = {}
    waiting = [first]
    while waiting:
        path = waiting.pop()
        name = (stored / path.relative_to(first.parent).as_posix()).as_posix()
        if name in sources:
            continue
        try:
            sources[name] = importlib.util.decode_source(path.read_bytes())
            tree = ast.parse(sources[name], path)
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        except (SyntaxError, ValueError) as error:
            raise InputError(f"{path} is not valid Python: {error}") from None
        for module in _imported(tree):
            waiting += first.parent.glob(f"{module}.py")
            waiting += first.parent.glob(f"{module}/**/*.py")
    return dict(sorted(sources.items()))


def load(reference: str, folder: Path, *, stored: bool) -> Any:
    """What "file.py:name" or "package.Name" names. A `stored` folder is the record's copy."""
    if names_file(reference):
        file, _, name = reference.rpartition(":")
        path = folder / (_stored(file) if stored else file)
        with users_code(f"importing {file}"):
            module = _import_file(path)
    else:
        package, _, name = reference.replace(":", ".").rpartition(".")
        if not package:
            raise InputError(f'should be "package.Name" or "file.py:Name", got {reference!r}')
        with users_code(f"importing {package}"):
            module = importlib.import_module(package)
    if not callable(getattr(module, name, None)):
        raise unknown("function or class", name, [n for n in dir(module) if n[0] != "_"])
    return getattr(module, name)


@contextmanager
def users_code(doing: str) -> Iterator[None]:
    """Whatever the user's code raises, as a short message with the line that raised it."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        own = [
            f" ({Path(frame.f_code.co_filename).name}, line {line})"
            for frame, line in traceback.walk_tb(error.__traceback__)
            if frame.f_globals.get("__name__", "").startswith("_plugin_")
        ]
        place = own[-1] if own else ""
        raise InputError(f"{doing} raised {type(error).__name__}{place}: {error}") from None


def _stored(file: str) -> str:
    """A path that stays inside the record's folder."""
    parts = posixpath.normpath(file).strip("/").split("/")
    return "/".join("_up" if part == ".." else part for part in parts)


def _imported(tree: ast.AST) -> set[str]:
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.add(node.module)
    return {name.partition(".")[0] for name in names}


def _import_file(path: Path) -> Any:
    source = path.read_bytes()
    name = f"_plugin_{digest([str(path), source.hex()])[:16]}"
    if name not in sys.modules:
        # At the end, so that a file called pipeline.py or torch.py shadows nothing.
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))
        module = type(sys)(name)
        module.__file__ = str(path)
        sys.modules[name] = module
        try:
            exec(compile(source, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
