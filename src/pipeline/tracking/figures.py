"""The report's figures, as the artifacts of the runs that they are about."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pipeline.errors import InputError


class SavedFigure(NamedTuple):
    name: str
    caption: str
    dataset: str  # empty if it is about all of them
    methods: tuple[str, ...]  # likewise
    content: bytes


def read_figures(folder: Path) -> list[SavedFigure]:
    """Read the PNG files that `figures/index.json` lists. There are none before a report."""
    index, figures = folder / "figures" / "index.json", []
    try:
        for entry in json.loads(index.read_bytes()) if index.exists() else []:
            if (path := index.with_name(f"{entry['stem']}.png")).exists():
                about = entry["caption"], entry["dataset"] or "", tuple(entry["methods"] or ())
                figures.append(SavedFigure(path.name, *about, path.read_bytes()))
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{index} is damaged. Run `nclbench report` to write it again") from error
    return sorted(figures, key=lambda figure: figure.dataset)


def figure_files(figures: Sequence[SavedFigure], dataset: str, method: str) -> dict[str, bytes]:
    """The artifacts of this dataset and method's run, by path."""
    shown = [figure for figure in figures if figure.dataset in ("", dataset)]
    shown = [figure for figure in shown if not figure.methods or method in figure.methods]
    files = {f"figures/{figure.name}": figure.content for figure in shown}
    captions = "".join(f"{figure.name}\n{figure.caption}\n\n" for figure in shown)
    return files | {"figures/captions.txt": captions.encode()} if shown else {}
