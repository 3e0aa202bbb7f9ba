"""The data files beside a user's code that it names, such as weights or a table of priors."""

import ast
import glob
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

MOST_BYTES = 16 << 20  # A larger file is not copied into the record, and needs its absolute path.


def data_files(source: str, folder: Path) -> list[Path]:
    """Those that a string in the code names, here or in a subfolder that another string names."""
    patterns = {
        pattern
        for pattern in _strings(ast.parse(source))
        if pattern.strip("*./") and not pattern.startswith(("/", "~")) and ".." not in pattern
        if "*" not in pattern or Path(pattern).suffix.strip("*.")
    }

    def named(root: Path) -> Iterator[Path]:
        for pattern in patterns:
            with suppress(OSError, ValueError):  # Most strings are no path.
                yield from root.glob(pattern)

    found = set(named(folder))
    found |= {path for inner in found if inner.is_dir() for path in named(inner)}
    files = (path for path in found if path.is_file() and path.suffix != ".py")
    return sorted(path for path in files if path.stat().st_size <= MOST_BYTES)


def _strings(tree: ast.AST) -> Iterator[str]:
    """As glob patterns, in which the fields of an f-string match anything."""
    for node in ast.iter_child_nodes(tree):
        if isinstance(node, ast.JoinedStr):
            parts = (getattr(part, "value", None) for part in node.values)
            yield "".join(glob.escape(part) if isinstance(part, str) else "*" for part in parts)
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield glob.escape(node.value)
        yield from _strings(node)
