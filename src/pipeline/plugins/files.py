"""The files and packages that a user's code consists of, and the digest of what they do.

Comments, layout and Python's version do not enter the digest.
"""

import ast
import hashlib
import importlib.util
import os
import posixpath
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from pipeline.errors import InputError
from pipeline.plugins.loading import file_of, imported
from pipeline.record.files import content_digest, digest, file_to_text
from pipeline.record.schema import Digests

MOST_BYTES = 16 << 20  # A larger file is read in place.

_LIBRARIES = {"pipeline", "numpy", "pandas", "scipy", "sklearn", "torch", *sys.stdlib_module_names}
_distributions = cache(metadata.packages_distributions)


@dataclass
class CodeFiles:
    """The files that some code names, by their paths from the experiment file's folder."""

    home: Path
    copied: dict[str, bytes] = field(default_factory=dict)
    linked: Digests = field(default_factory=dict)  # too large to copy, or listed by absolute path
    imports: set[str] = field(default_factory=set)  # of modules that do not lie beside the code

    def add_reference(self, reference: str) -> None:
        """Add a Python file, the modules beside it that it imports, and the files they name."""
        if not (file := file_of(reference)):
            self.imports.add(reference.replace(":", ".").split(".")[0])
            return
        waiting, seen = [posixpath.normpath(file)], set[str]()
        folder = posixpath.dirname(waiting[0])
        while waiting:
            if (name := waiting.pop()) in seen:
                continue
            seen.add(name)
            tree = self._add_python(name)
            texts = [text for text in set(strings(tree)) if not text.startswith("/")]
            for start in {posixpath.dirname(name), ""}:
                # One string may name a folder, and another a file in it.
                inner = {posixpath.join(start, text) for text in texts}
                for place in {start, *(one for one in inner if os.path.isdir(self.home / one))}:  # noqa: PTH112
                    for text in texts:
                        self.add_named(text, place)
            for module in imported(tree):
                root = self.home / folder
                found = [*root.glob(f"{module}.py"), *root.glob(f"{module}/**/*.py")]
                waiting += (posixpath.join(folder, path.relative_to(root)) for path in found)
                if not found:
                    self.imports.add(module)

    def add_named(self, text: str, folder: str = "") -> None:
        """Add the data file whose relative path is exactly this text, if there is one."""
        name = posixpath.normpath(posixpath.join(folder, text))
        if not (text.startswith("/") or text.endswith(".py")) and is_file(self.home / name):
            self._add_data(name, copy=True)

    def add_listed(self, text: str) -> None:
        """Add an entry of the key `files`: a file, or all that a folder holds."""
        name = posixpath.normpath(posixpath.expanduser(text))
        if not (root := self.home / name).exists():
            raise InputError(f"files: there is no {root}")
        inner = (path for path in root.rglob("*") if "__pycache__" not in path.parts)
        for path in filter(is_file, [root, *inner]):
            file = posixpath.normpath(posixpath.join(name, path.relative_to(root)))
            if file.endswith(".py") and not file.startswith("/"):
                self.add_reference(f"{file}:")
            else:
                self._add_data(file, copy=not file.startswith("/"))

    @property
    def digests(self) -> Digests:
        copied = {name: content_digest(content) for name, content in self.copied.items()}
        return dict(sorted((copied | self.linked).items()))

    def _add_python(self, name: str) -> ast.AST:
        path = self.home / name
        try:
            return ast.parse(self.copied.setdefault(name, path.read_bytes()), path)
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        except (SyntaxError, ValueError) as error:
            raise InputError(f"{path} is not valid Python: {error}") from None

    def _add_data(self, name: str, *, copy: bool) -> None:
        path = self.home / name
        try:
            if copy and path.stat().st_size <= MOST_BYTES:
                self.copied[name] = path.read_bytes()
            else:
                self.linked[name] = file_digest(path)
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None


def is_file(path: Path) -> bool:
    """Tell whether there is such a file, for any text. `Path.is_file` raises on a long one."""
    return os.path.isfile(path)  # noqa: PTH113


def strings(tree: ast.AST) -> Iterator[str]:
    """Yield the code's whole strings, but no docstring and no part of an f-string."""
    for node in ast.iter_child_nodes(tree):
        if isinstance(node, ast.Constant):
            if isinstance(node.value, str) and not isinstance(tree, ast.JoinedStr | ast.Expr):
                yield node.value
        else:
            yield from strings(node)


def fingerprint(copied: Mapping[str, bytes], others: Digests) -> str:
    """Digest copied files together with other digests. It is "" if there are none."""
    meanings = {_key_name(name): meaning(name, content) for name, content in copied.items()}
    return digest(meanings | others)[:16] if meanings or others else ""


def meaning(name: str, content: bytes) -> str:
    """Digest a Python file by its syntax tree, and any other file by its content."""
    return _parsed(content)[0] if name.endswith(".py") else digest(file_to_text(name, content))


def file_digest(path: Path) -> str:
    """Digest a file that is read in place, which may be large."""
    if path.suffix == ".py":
        return meaning(path.name, path.read_bytes())
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def changed_files(home: Path | None, reads: Digests) -> list[str]:
    """List the files that are missing, or no longer have these digests."""
    paths = {name: (home or Path(os.devnull)) / name for name in reads}
    return [
        name
        for name, path in paths.items()
        if not is_file(path) or file_digest(path) != reads[name]
    ]


def own_packages(imports: Iterable[str]) -> dict[str, Digests]:
    """Digest each Python file of the user's own packages among these, and of those they import."""
    packages, waiting, seen = dict[str, Digests](), set(imports), set(_LIBRARIES)
    while waiting := waiting - seen:
        seen.add(package := waiting.pop())
        if files := _parsed_package(package):
            packages[package] = {name: tree for name, (tree, _) in files.items()}
            waiting.update(*(names for _, names in files.values()))
    return dict(sorted(packages.items()))


def libraries(imports: set[str]) -> set[str]:
    """List the published libraries among these modules, and those that own packages import."""
    own = own_packages(imports)
    reached = imports.union(*(names for one in own for _, names in _parsed_package(one).values()))
    return reached - own.keys() - _LIBRARIES


def package_digest(package: str) -> str:
    return digest({name: tree for name, (tree, _) in _parsed_package(package).items()})


def package_roots(package: str) -> list[Path]:
    """Locate a package of the user's. A published library has no root: it is in no key."""
    try:
        spec = importlib.util.find_spec(package)
    except ValueError:
        return []
    found = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
    roots = [Path(root) for root in found if root]
    return [] if any(_is_published(package, root) for root in roots) else roots


def _parsed_package(package: str) -> dict[str, tuple[str, set[str]]]:
    return {
        f"package {path.relative_to(root.parent).as_posix()}": _parsed(path.read_bytes())
        for root in package_roots(package)
        for path in ([root] if root.suffix == ".py" else root.rglob("*.py"))
    }


def _is_published(package: str, root: Path) -> bool:
    """Tell whether conda put the package at `root`, or pip did so from an index."""
    for installed in map(metadata.distribution, _distributions().get(package, ())):
        installer = installed.read_text("INSTALLER") or ""
        # pip notes where a package came from, unless that was an index.
        from_index = installer and not installed.read_text("direct_url.json")
        here = root.is_relative_to(str(installed.locate_file("")))
        if here and (from_index or installer.startswith("conda")):
            return True
    return False


def _key_name(name: str) -> str:
    return "/".join("_up" if part == ".." else part for part in name.strip("/").split("/"))


@cache
def _parsed(source: bytes) -> tuple[str, set[str]]:
    """Return the digest of a file's syntax tree, and the modules that it imports."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # A package may hold files that nothing imports.
        return digest(repr(source)), set()
    return digest(_plain(tree)), imported(tree)


def _plain(node: Any) -> Any:
    """Convert a tree to lists, less docstrings and the empty fields that each Python adds."""
    if isinstance(node, list):
        return [_plain(child) for child in node if not _is_idle(child)]
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = {name: _plain(value) for name, value in ast.iter_fields(node) if value is not None}
    if fields.get("is_lazy") == "0":  # as Python 3.15 marks an ordinary import
        del fields["is_lazy"]
    if isinstance(node, ast.JoinedStr):
        fields["values"] = _plain(
            [part for part in node.values if getattr(part, "value", "") != ""]
        )
    return [type(node).__name__, {name: value for name, value in fields.items() if value}]


def _is_idle(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
