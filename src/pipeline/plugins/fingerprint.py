"""A digest of what a user's code does. Comments, layout and Python's version do not enter it."""

import ast
import importlib.util
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from pipeline.errors import InputError
from pipeline.plugins.loading import CodeFolder, imported, names_file
from pipeline.record.files import digest

_LIBRARIES = {"pipeline", "numpy", "pandas", "scipy", "sklearn", "torch", *sys.stdlib_module_names}
_distributions = cache(metadata.packages_distributions)


def fingerprint(references: Sequence[str], folder: CodeFolder) -> str:
    """Covers the files that they name, and the user's own packages that they name or import."""
    files, beside = folder.files(references), set()
    for reference in filter(names_file, references):
        beside |= folder.modules_beside(reference)
        with suppress(InputError):  # The file may add to sys.path the packages that it imports.
            folder.load(reference)
    data = {name: digest(files.pop(name)) for name in list(files) if not name.endswith(".py")}
    meanings = data | {name: _meaning(source)[0] for name, source in files.items()}
    waiting = {name for source in files.values() for name in _meaning(source)[1]} - beside
    waiting |= {ref.replace(":", ".").split(".")[0] for ref in references if not names_file(ref)}
    seen = set(_LIBRARIES)
    while waiting := waiting - seen:
        seen.add(package := waiting.pop())
        for name, path in _package_files(package):
            meanings[f"package {name}"], imports = _meaning(path.read_bytes())
            waiting |= imports
    return digest(meanings)[:16] if meanings else ""


def _package_files(package: str) -> Iterator[tuple[str, Path]]:
    """None for a published library, since a new version of a library retrains nothing."""
    try:
        spec = importlib.util.find_spec(package)
    except ValueError:
        return
    roots = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
    for root in map(Path, roots):
        if _is_published(package, root):
            return
        for path in [root] if root.suffix == ".py" else root.rglob("*.py"):
            yield path.relative_to(root.parent).as_posix(), path


def _is_published(package: str, root: Path) -> bool:
    """Whether conda put the package at `root`, or pip did so from an index."""
    for installed in map(metadata.distribution, _distributions().get(package, ())):
        installer = installed.read_text("INSTALLER") or ""
        # pip notes where a package came from, unless that was an index.
        from_index = installer and not installed.read_text("direct_url.json")
        here = root.is_relative_to(str(installed.locate_file("")))
        if here and (from_index or installer.startswith("conda")):
            return True
    return False


@cache
def _meaning(source: Any) -> tuple[str, set[str]]:
    """The digest of a file's syntax tree, and the modules that it imports."""
    try:
        return digest(_plain(ast.parse(source))), imported(source)
    except (SyntaxError, ValueError):  # A package may hold files that nothing imports.
        return digest(repr(source)), set()


def _plain(node: Any) -> Any:
    """Without docstrings, and without the empty fields that each version of Python adds."""
    if isinstance(node, list):
        return [_plain(child) for child in node if not _is_idle(child)]
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = {name: _plain(value) for name, value in ast.iter_fields(node) if value is not None}
    if isinstance(node, ast.JoinedStr):
        fields["values"] = _plain(
            [part for part in node.values if getattr(part, "value", "") != ""]
        )
    return [type(node).__name__, {name: value for name, value in fields.items() if value}]


def _is_idle(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
