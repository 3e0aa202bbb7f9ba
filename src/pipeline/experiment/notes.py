"""What planning tells the user about the things that it left out or settled."""

from collections import defaultdict

from pipeline.display.text import every


class Notes:
    """A plan's notes. Those that differ only in a dataset's or method's name become one."""

    def __init__(self) -> None:
        self._names: dict[tuple[str, str], set[str]] = defaultdict(set)

    def add(self, start: str, name: str = "", end: str = "") -> None:
        """Add a note, whose text is its three parts in a row."""
        self._names[start, end].add(name)

    def texts(self) -> tuple[str, ...]:
        parts = self._names.items()
        return tuple(sorted(start + every(sorted(names)) + end for (start, end), names in parts))
