"""The folder in which a user's code runs, and the files that it reads from there.

A workspace is a temporary likeness of the experiment file's folder. It holds copies of the files
that the key covers, and links to everything else, up to the root. So the code finds what it would
find at home, and an edit during a run cannot reach it. A link gives way to a copy before Python
writes through it, so what the code writes reaches neither the user's files nor another job. Writes
by compiled code are not seen, so a folder that the code names or creates gives way beforehand.
"""

import ast
import hashlib
import importlib.util
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import chdir, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from pipeline.plugins import loading
from pipeline.plugins.files import file_digest, is_file, strings
from pipeline.record.schema import Digests

_INSTALLED = ("site-packages", "dist-packages", ".dist-info", ".egg-info")
_LISTENERS: list["Reads"] = []
_ENTERED: list["Workspace"] = []
# Audit events: those that change a folder, by their number of paths, and those on a whole tree.
_CHANGES = {"os.mkdir": 1, "os.rmdir": 1, "shutil.rmtree": 1, "os.rename": 2}
_TREES = {"os.walk", "os.fwalk", "pathlib.Path.walk", "pathlib.Path.rglob"}
_TREES |= {"shutil.rmtree", "os.rename"}


class Workspace:
    """A likeness of the folder `home`. Without a home it holds the copies alone."""

    def __init__(self, home: Path | None, files: Mapping[str, bytes]) -> None:
        self._temporary = tempfile.TemporaryDirectory(prefix="nclbench-")
        self.root, self._links = Path(self._temporary.name).resolve(), home is not None
        depth = 1 + max((name.count("../") for name in files), default=0)
        self.home = home.resolve() if home else Path("/", *["home"] * depth)
        self.copies: dict[Path, bytes] = {}
        self.detached: dict[Path, bool] = {}  # links that were written to: is their content kept?
        self._folders: set[Path] = set()
        self.folder = self._make_folder(self.home)
        self.add(files)

    def add(self, files: Mapping[str, bytes]) -> None:
        """Put copies in place of links. Names are paths from `home`."""
        for name, content in files.items():
            if (path := self.locate(name)) not in self.copies:
                self._make_folder(self.original(path).parent)
                path.unlink(missing_ok=True)
                path.write_bytes(content)
                self.copies[path] = content
                if self._links and name.endswith(".py"):
                    names, starts = _path_parts(content), {self.folder, path.parent}
                    if ".." in names:
                        above = (folder for start in starts for folder in start.parents)
                        starts |= {folder for folder in above if folder.is_relative_to(self.root)}
                    for folder in starts:
                        self._detach_named(folder, names)

    def locate(self, name: str) -> Path:
        return self.root / os.path.normpath(self.home / name).lstrip("/")

    def original(self, path: Path) -> Path:
        """Return the path that one in the workspace stands for."""
        return "/" / path.relative_to(self.root) if path.is_relative_to(self.root) else path

    def load(self, reference: str) -> Any:
        if self._links and self.copies:
            _listen()
        return loading.load(reference, self.locate)

    def unfold(self, top: Path) -> None:
        """Put real folders in place of the links below this one, since a walk follows no link."""
        if top.is_relative_to(self.root) and self.original(top) in self._folders:
            for folder, inner, _ in os.walk(self.original(top)):
                self._make_folder(Path(folder))
                inner[:] = [name for name in inner if name not in ("__pycache__", self.root.name)]

    def detach_folders(self, path: Path) -> None:
        """Put real folders in place of the links to folders along this path."""
        for folder in (*reversed(path.parents), path):
            is_link = folder.is_symlink() and folder.readlink() == self.original(folder)
            if is_link and folder.is_dir():
                self._make_folder(self.original(folder))

    def _detach_named(self, folder: Path, names: set[str]) -> None:
        """Put real folders in place of the links that these names reach from this folder."""
        for path in [path for path in folder.iterdir() if path.name in names and path.is_dir()]:
            self._detach_named(self._make_folder(self.original(path)), names - {path.name})

    def detach(self, path: Path, *, keep: bool) -> None:
        """Remove the links to a file that is about to be written. `keep` leaves a copy of it."""
        self.detach_folders(path.parent)
        if self.holds(path.parent) and not self.holds(path) and path.is_file():
            self.detached[path] = keep
            # Under this name, `Reads` does not take the copying for a read by the code.
            link = path.rename(path.with_name(f".{path.name}.link"))
            if keep:
                shutil.copy(link, path)
            link.unlink()

    def holds(self, path: Path) -> bool:
        """Tell whether a path stays in the workspace when its links are followed."""
        return path.resolve().is_relative_to(self.root)

    @contextmanager
    def visited(self) -> Iterator[None]:
        """Work here, and leave the workspace for later use."""
        _ENTERED.append(self)
        try:
            with chdir(self.folder):
                yield
        finally:
            _ENTERED.pop()

    @contextmanager
    def entered(self, keep_in: Path | None = None) -> Iterator[None]:
        """Work here, and then remove the workspace. What the code wrote moves to `keep_in`."""
        with self._temporary:
            try:
                with self.visited():
                    yield
            finally:
                loading.forget(self.root)
                if keep_in:
                    keep_written(keep_in, **self.outline())

    def outline(self) -> dict[str, Any]:
        """Give `keep_written` what it needs as JSON data, which may outlive this process."""
        given = {str(path): hashlib.sha256(text).hexdigest() for path, text in self.copies.items()}
        for path, is_kept in self.detached.items():
            if is_kept and is_file(original := self.original(path)):
                given[str(path)] = _sha256(original)
        return {"root": str(self.root), "folder": str(self.folder), "given": given}

    def _make_folder(self, original: Path) -> Path:
        """Make a real folder that stands for this one, with a link to each of its entries."""
        folder = self.root / original.relative_to("/")
        if original not in self._folders:
            self._folders.add(original)
            if original != original.parent:
                self._make_folder(original.parent)
            if folder.is_symlink():
                folder.unlink()
            folder.mkdir(exist_ok=True)
            with suppress(OSError):  # A folder above the user's own may not be listable.
                for entry in original.iterdir() if self._links else ():
                    if entry.name != "__pycache__":
                        (folder / entry.name).symlink_to(entry)
        return folder


def keep_written(target: Path, root: str, folder: str, given: Digests) -> None:
    """Move a workspace's own files to `target`, unless they are still as they were `given`."""
    for inside, _, names in os.walk(root):
        for path in (Path(inside, name) for name in names):
            if path.is_symlink() or not path.is_file() or path.parent.name == "__pycache__":
                continue
            if str(path) not in given or _sha256(path) != given[str(path)]:
                kept = target / os.path.relpath(path, folder).replace("../", "_up/")
                kept.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(path, kept)


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Reads:
    """The user's files that code in a workspace reads in place, which no key covers.

    Each result stores their digests, and is made again when one changes. A file that changes before
    the first result is stored is the code's own output, such as a log, and does not count, unless
    the code had read it by then and never opened it for writing.
    """

    def __init__(self, workspace: Workspace, named: Iterable[str], results: Path) -> None:
        self.workspace, self.results = workspace, results.resolve()
        self.packages: list[Path] = []  # the folders of the user's own packages
        self.started, self.found = time.time_ns(), Digests()
        texts = [*named, *absolute_paths(workspace.copies)]
        self.opened = {str(workspace.home / text) for text in texts}
        self.unchanged_when_read, self.written = set[str](), set[str]()
        folders = [workspace.home, *(workspace.original(path).parent for path in workspace.copies)]
        self.folders = [*folders, *map(Path, self.opened)]

    @contextmanager
    def listening(self) -> Iterator[None]:
        _listen()
        _LISTENERS.append(self)
        try:
            yield
        finally:
            _LISTENERS.pop()

    def note_open(self, path: str, flags: int) -> None:
        if flags & (os.O_WRONLY | os.O_RDWR):
            self.written.add(path)
        if not flags & os.O_WRONLY:
            self.opened.add(path)
            with suppress(OSError, ValueError):
                if Path(path).stat().st_ctime_ns < self.started:
                    self.unchanged_when_read.add(path)

    def digests(self) -> Digests:
        """Return the digests of the files that have been read so far."""
        opened = set(self.opened)
        self.opened -= opened
        for path in map(_source, opened):
            original = self.workspace.original(path)
            name = str(original)
            if original != path or original.is_relative_to(self.workspace.home):
                name = os.path.relpath(original, self.workspace.home)
            copied = self.workspace.detached.get(path)
            if copied or (copied is False and str(path) in self.unchanged_when_read):
                path = original  # The code read its content, whatever it then wrote.
            with suppress(OSError):
                is_input = name not in self.found and self._is_users(path, original)
                if is_input and path.stat().st_ctime_ns < self.started:
                    self.found[name] = file_digest(path)
                elif is_input and str(path) in self.unchanged_when_read - self.written:
                    self.found[name] = "edited"  # It matches no file, so the next run retrains.
        return dict(sorted(self.found.items()))

    def _is_users(self, path: Path, original: Path) -> bool:
        if not is_file(path) or self.workspace.holds(path):
            return False
        if original in self.folders:
            return not str(original).startswith(("/proc/", "/sys/"))
        if any(path.is_relative_to(root) for root in self.packages):
            return path.suffix != ".py"  # The key covers those.
        installed = any(part.endswith(_INSTALLED) for part in path.parts)
        if installed or str(original).startswith(loading.NOT_THE_USERS):
            return False
        if path.resolve().is_relative_to(self.results):
            return False
        inside = [original.relative_to(at) for at in self.folders if at in original.parents[:-1]]
        # Hidden folders hold libraries' caches, where the experiment lies in a home folder.
        in_sight = any(all(part[0] != "." for part in name.parent.parts) for name in inside)
        return in_sight or path != original or path.suffix == ".py"


def absolute_paths(files: Mapping[Any, bytes]) -> list[str]:
    """List the strings in these Python files that start from the root."""
    trees = (ast.parse(content) for name, content in files.items() if str(name).endswith(".py"))
    return [text for tree in trees for text in strings(tree) if text.startswith("/")]


def _path_parts(source: bytes) -> set[str]:
    """Split the strings in Python code at their slashes, with the fixed parts of f-strings."""
    values = (node.value for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Constant))
    return {part for value in values if isinstance(value, str) for part in value.split("/")}


@cache
def _listen() -> None:
    """Add the audit hook, once, since Python cannot remove one."""
    sys.addaudithook(_on_audit)


def _on_audit(event: str, arguments: tuple[Any, ...]) -> None:
    if not _ENTERED:
        return
    workspace = _ENTERED[-1]
    if event == "open" and not isinstance(arguments[0], int):
        path, flags = _absolute(arguments[0]), arguments[2]
        if _LISTENERS:
            _LISTENERS[-1].note_open(str(path), flags)
        if flags & (os.O_WRONLY | os.O_RDWR):
            workspace.detach(path, keep=not flags & os.O_TRUNC)
    elif event == "os.remove":
        workspace.detach_folders(_absolute(arguments[0]).parent)
    for changed in arguments[: _CHANGES.get(event, 0)]:
        workspace.detach_folders(_absolute(changed))
    if event in _TREES or (event == "pathlib.Path.glob" and "**" in str(arguments[1])):
        workspace.unfold(_absolute(arguments[0]))


def _absolute(path: Any) -> Path:
    return Path(os.path.abspath(os.fsdecode(path)))  # noqa: PTH100


def _source(path: str) -> Path:
    """Return the path, or for a compiled module that of its source."""
    with suppress(ValueError):
        path = importlib.util.source_from_cache(path)
    return Path(os.path.normpath(path))
