"""The interface of a source of datasets."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.data.table import Table
from pipeline.record.schema import Dataset, Splits
from pipeline.record.store import Record


@dataclass(frozen=True)
class Address:
    """The URL of a published file. With a `member`, it serves a zip that holds the file."""

    url: str
    member: str | None = None


@dataclass(frozen=True)
class Request:
    """One dataset of an experiment file."""

    name: str
    base: str | None
    options: dict[str, Any]  # the keys that are the source's to check
    other_keys: Collection[str]  # to offer in place of a misspelt option
    splits: Splits
    folder: Path  # of the experiment file
    record: Record | None = None  # of an earlier run, which may hold the table already
    splits_file: Path | None = None  # that lists the rows of each split

    @property
    def source_name(self) -> str:
        return self.base or self.name


@dataclass(frozen=True, kw_only=True)
class Source:
    """A source of datasets. It reads a table in `describe`, can `fetch` it, or can `draw` rows."""

    name: str
    names: Collection[str] = ()  # of the datasets that it knows
    key: str = ""  # the option that asks for it, whatever the dataset's name
    reads_splits: bool = False  # whether a column of its table, or a file, can settle the splits
    gives_splits: bool = False  # whether its datasets come with their splits
    describe: Callable[[Request], tuple[Dataset, Table | None]]
    fetch: Callable[[Dataset], Table] | None = None
    at_hand: Callable[[Dataset], Table | None] = lambda dataset: None  # without a download
    draw: Callable[[Dataset, int, np.random.Generator], Table] | None = None
