"""Import what "file.py:name" or "package.Name" refers to, and report what it raises."""

import ast
import importlib
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pipeline.errors import FitError, InputError, MachineError, lacks_memory, unknown
from pipeline.record.files import digest

Loader = Callable[[str], Any]  # from a reference to the function or class that it names

NOT_THE_USERS = (*map(sysconfig.get_path, ("stdlib", "purelib")), str(Path(__file__).parents[1]))
FILE_MODULE = "_plugin_"  # starts the name of the module of a "file.py:name"
_FOLDERS: set[str] = set()  # that files were imported from


def file_of(reference: str) -> str:
    """Return the file in "file.py:name", or "" for a reference to a package."""
    file = reference.rpartition(":")[0]
    return file if file.endswith(".py") else ""


def require_file(reference: object) -> None:
    if not isinstance(reference, str) or not file_of(reference):
        raise InputError(f'should have the form "file.py:name", got {reference!r}')


def load(reference: str, locate: Callable[[str], Path]) -> Any:
    """Import the function or class that a reference names. `locate` gives a file's path."""
    if file := file_of(reference):
        name = reference.rpartition(":")[2]
        with users_code(f"importing {file}"):
            module = _import_file(locate(file))
    else:
        package, _, name = reference.replace(":", ".").rpartition(".")
        if not package:
            raise InputError(f'should be "package.Name" or "file.py:Name", got {reference!r}')
        with users_code(f"importing {package}"):
            module = importlib.import_module(package)
    if not callable(getattr(module, name, None)):
        raise unknown("function or class", name, [n for n in dir(module) if n[0] != "_"])
    return getattr(module, name)


def forget(root: Path) -> None:
    """Undo every import from below this folder."""
    inside = f"{root}/"
    sys.path[:] = [entry for entry in sys.path if not f"{entry}/".startswith(inside)]
    _FOLDERS.intersection_update(sys.path)
    for name, module in list(sys.modules.items()):
        if _origin(module).startswith(inside):
            del sys.modules[name]


@contextmanager
def users_code(doing: str) -> Iterator[None]:
    """Turn whatever the user's code raises into a short message with the line that raised it."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        places = [
            f" ({Path(frame.f_code.co_filename).name}, line {line})"
            for frame, line in traceback.walk_tb(error.__traceback__)
            if not frame.f_code.co_filename.startswith(("<", *NOT_THE_USERS))
        ]
        place = places[-1] if places else ""
        machines = isinstance(error, OSError | ImportError) or lacks_memory(error)
        kind = MachineError if machines else FitError
        raise kind(f"{doing} raised {type(error).__name__}{place}: {error}") from None


def imported(tree: ast.AST) -> set[str]:
    """List the top-level names of the modules that this code imports."""
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.add(node.module)
    return {name.partition(".")[0] for name in names}


def module_name(path: Path) -> str:
    return FILE_MODULE + digest(str(path))[:16]


def _import_file(path: Path) -> Any:
    name = module_name(path)
    if name not in sys.modules:
        _prefer(str(path.parent))
        module = type(sys)(name)
        module.__file__ = str(path)
        sys.modules[name] = module
        try:
            exec(compile(path.read_bytes(), path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _prefer(folder: str) -> None:
    """Let imports find this folder's files, and not their namesakes beside an earlier file.

    The folder goes after the libraries, so that a pipeline.py or a torch.py shadows nothing.
    """
    others = _FOLDERS - {folder}
    for top in {path.name.removesuffix(".py") for path in Path(folder).iterdir()}:
        if _origin(sys.modules.get(top)).startswith(tuple(f"{other}/{top}" for other in others)):
            for name in [name for name in sys.modules if name.partition(".")[0] == top]:
                del sys.modules[name]
    if folder not in sys.path:
        sys.path.append(folder)
        _FOLDERS.add(folder)
    sys.path.sort(key=others.__contains__)


def _origin(module: Any) -> str:
    """Return a module's file, or the folder of a package that has no `__init__.py`."""
    names = getattr(module, "__dict__", {})  # A lazy module imports on any other access.
    folders = getattr(names.get("__path__"), "_path", [])
    return str(names.get("__file__") or next(iter(folders), ""))
