"""A catalogue dataset from the first source that has it: cache, mirror, package, then UCI."""

from collections.abc import Callable, Sequence
from pathlib import Path

from pipeline.data.bundled import BUNDLED
from pipeline.data.catalogue import CATALOGUE, Address, CatalogueEntry, File
from pipeline.data.downloading import Shelf
from pipeline.data.parsing import assemble, parse_files
from pipeline.data.table import Table


def load_catalogue(name: str, cache: Path, *, download: bool = True) -> Table:
    """The named dataset. Its files are kept in `cache/name/`."""
    entry, shelf = CATALOGUE[name], Shelf(cache, name, download=download)

    def from_files(addresses: Callable[[File], Sequence[Address]]) -> Table | None:
        contents = []
        for file in entry.files:
            if (path := shelf.get(file.name, addresses(file), file.sha256)) is None:
                return None
            contents.append(path.read_bytes())
        return parse_files(entry, contents)

    table = (
        from_files(lambda file: shelf.mirrored(file.name))
        or _from_package(entry, shelf.failures)
        or from_files(lambda file: file.addresses)
    )
    if table is None:
        raise shelf.refusal(file.name for file in entry.files)
    return table


def _from_package(entry: CatalogueEntry, failures: list[str]) -> Table | None:
    if entry.name not in BUNDLED:
        return None
    try:
        x, y = BUNDLED[entry.name]()
        table = assemble(entry, x.T.tolist(), y.tolist())
    except (ImportError, OSError, ValueError) as error:
        failures.append(f"the copy in an installed package: {error}")
        return None
    if table.digest() != entry.digest:
        failures.append("the copy in an installed package: its values differ from UCI's")
        return None
    return table
