"""The report's figures, sorted to the runs that they are about."""

import json
from dataclasses import dataclass
from pathlib import Path

from pipeline.errors import InputError


@dataclass(frozen=True)
class Figure:
    name: str
    caption: str
    methods: tuple[str, ...]  # empty if it is about all of them
    content: bytes


@dataclass(frozen=True)
class Figures:
    by_dataset: dict[str, list[Figure]]  # under "" if it is about all of them

    def files(self, dataset: str, method: str) -> dict[str, bytes]:
        """The artifacts of this dataset and method's run, by path."""
        about = [*self.by_dataset.get("", []), *self.by_dataset.get(dataset, [])]
        shown = [each for each in about if not each.methods or method in each.methods]
        files = {f"figures/{each.name}": each.content for each in shown}
        captions = "".join(f"{each.name}\n{each.caption}\n\n" for each in shown)
        return files | {"figures/captions.txt": captions.encode()} if shown else {}


def read_figures(folder: Path) -> Figures:
    """Those in `figures/index.json` whose PNG file is there. There are none before a report."""
    index, found = folder / "figures" / "index.json", dict[str, list[Figure]]()
    try:
        for entry in json.loads(index.read_bytes()) if index.exists() else []:
            path = index.with_name(f"{entry['stem']}.png")
            if path.exists():
                methods = tuple(entry["methods"] or ())
                figure = Figure(path.name, entry["caption"], methods, path.read_bytes())
                found.setdefault(entry["dataset"] or "", []).append(figure)
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{index} is damaged. Run `nclbench report` to write it again") from error
    return Figures(found)
