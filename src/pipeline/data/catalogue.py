"""The public datasets that can be asked for by name. The facts are in catalogue.yaml."""

import hashlib
import json
from dataclasses import asdict, dataclass
from importlib.resources import files
from typing import Any

import yaml

from pipeline.data.table import Task

_CURRENT = "https://archive.ics.uci.edu/static/public/"
_LEGACY = "https://archive.ics.uci.edu/ml/machine-learning-databases/"


@dataclass(frozen=True)
class Address:
    """Where a file is published. With a `member`, the address serves a zip that holds it."""

    url: str
    member: str | None = None


@dataclass(frozen=True)
class File:
    """One of the donor's files, with its addresses in the order in which to try them."""

    name: str
    sha256: str
    addresses: tuple[Address, ...]


@dataclass(frozen=True, kw_only=True)
class Layout:
    """How a file's cells become a table."""

    columns: tuple[str, ...]  # the file's leading columns, the target and dropped ones included
    target: str
    drop: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    header: bool = False
    delimiter: str | None = None  # None: runs of white space
    sheet: int | None = None  # position in a workbook, from 0; None: a text file


@dataclass(frozen=True, kw_only=True)
class CatalogueEntry:
    """One dataset. `n_features` counts columns before encoding, and `digest` pins its values."""

    name: str
    title: str
    task: Task
    n_rows: int
    n_features: int
    n_categories: int = 0
    n_indicators: int = 0  # the inputs that one-hot coding adds
    n_classes: int = 0
    target: str
    unit: str = ""
    description: str
    credit: str
    year: int | None = None
    doi: str = ""
    terms: str
    files: tuple[File, ...]
    layout: Layout
    digest: str

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the features."""
        others = {self.layout.target, *self.layout.drop}
        return tuple(name for name in self.layout.columns if name not in others)

    def fingerprint(self) -> str:
        """A digest of all that decides the parsed values. Prose and addresses do not enter."""
        facts = [self.task, [file.sha256 for file in self.files], asdict(self.layout), self.digest]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()


def _addresses(name: str, source: dict[str, str]) -> tuple[Address, ...]:
    member = source.get("folder_in_zip", "") + name
    addresses = []
    for prefix, key in ((_CURRENT, "current"), (_LEGACY, "legacy")):
        if path := source.get(key):
            zipped = path.endswith(".zip")
            addresses.append(
                Address(prefix + path, member) if zipped else Address(prefix + path + name)
            )
    return tuple(addresses)


def _entry(name: str, facts: dict[str, Any]) -> CatalogueEntry:
    source = facts.pop("source")
    facts["files"] = tuple(
        File(file, sha256, _addresses(file, source)) for file, sha256 in facts["files"].items()
    )
    layout: dict[str, Any] = {
        key: tuple(value) if isinstance(value, list) else value
        for key, value in facts.pop("layout").items()
    }
    return CatalogueEntry(name=name, layout=Layout(**layout), **facts)


def _load() -> dict[str, CatalogueEntry]:
    text = (files("pipeline.data") / "catalogue.yaml").read_text(encoding="utf-8")
    entries = yaml.load(text, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    return {name: _entry(name, facts) for name, facts in entries.items()}


CATALOGUE: dict[str, CatalogueEntry] = _load()
