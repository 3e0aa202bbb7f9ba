"""What planning tells the user about the things that it left out or settled."""

from collections import defaultdict

from pipeline.display.text import every


class Notes:
    """A plan's notes. Those that differ only in their dataset become one."""

    def __init__(self) -> None:
        self._datasets: dict[tuple[str, str], set[str]] = defaultdict(set)

    def add(self, start: str, dataset: str = "", end: str = "") -> None:
        """Add a note, whose text is its three parts in a row."""
        self._datasets[start, end].add(dataset)

    def texts(self) -> tuple[str, ...]:
        parts = self._datasets.items()
        return tuple(sorted(start + every(sorted(names)) + end for (start, end), names in parts))
