"""A catalogue dataset from the first source that has it: cache, mirror, package, then UCI."""

import os
import uuid
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote, urlsplit
from urllib.request import url2pathname

from platformdirs import user_cache_path

from pipeline.data.bundled import BUNDLED
from pipeline.data.catalogue import CATALOGUE, Address, CatalogueEntry
from pipeline.data.downloading import Downloader, SourceError, verified
from pipeline.data.parsing import assemble, parse_files
from pipeline.data.table import Table
from pipeline.errors import InputError


def cache_folder() -> Path:
    """NCLBENCH_CACHE, else data/ when running from a checkout, else the user's cache folder."""
    if chosen := os.environ.get("NCLBENCH_CACHE", "").strip():
        return Path(chosen).expanduser().absolute()
    source = Path(__file__).parents[2]
    if source.name == "src" and (source.parent / "pyproject.toml").is_file():
        return source.parent / "data"
    return user_cache_path("nclbench")


def load_catalogue(name: str, cache: Path, *, download: bool = True) -> Table:
    """The named dataset. Files are kept in `cache/name/`, once all of them have been verified."""
    entry, folder = CATALOGUE[name], cache / name
    failures: list[str] = []
    if contents := _from_folder(entry, folder, failures):
        return parse_files(entry, contents)
    contents = _from_mirror(entry, failures, download=download)
    if not contents and (table := _from_package(entry, failures)) is not None:
        return table
    if download and not contents:
        contents = _from_publisher(entry, failures)
    if not contents:
        names = ", ".join(file.name for file in entry.files)
        raise InputError(
            f"could not get the dataset {name!r}. Tried:\n"
            + "".join(f"  {failure}\n" for failure in failures)
            + f"Put {names} in {folder} by hand, or set NCLBENCH_MIRROR to a folder or URL "
            f"that holds {name}/, and run again."
        )
    if download:
        _store(entry, contents, folder)
    return parse_files(entry, contents)


def _from_folder(entry: CatalogueEntry, folder: Path, failures: list[str]) -> list[bytes]:
    contents = []
    for file in entry.files:
        path = folder / file.name
        try:
            contents.append(verified(path.read_bytes(), file.sha256))
        except (OSError, ValueError) as error:
            failures.append(f"{path}: {error.strerror if isinstance(error, OSError) else error}")
            return []
    return contents


def _from_mirror(entry: CatalogueEntry, failures: list[str], *, download: bool) -> list[bytes]:
    mirror = os.environ.get("NCLBENCH_MIRROR", "").strip()
    if not mirror:
        return []
    if mirror.lower().startswith("file://"):
        mirror = url2pathname(urlsplit(mirror).path)
    if not mirror.lower().startswith(("http://", "https://")):
        return _from_folder(entry, Path(mirror).expanduser() / entry.name, failures)
    folder = f"{mirror.rstrip('/')}/{entry.name}/"
    addresses = [Address(folder + quote(file.name)) for file in entry.files]
    return _from_addresses(entry, addresses, failures) if download else []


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


def _from_publisher(entry: CatalogueEntry, failures: list[str]) -> list[bytes]:
    for addresses in zip(*(file.addresses for file in entry.files), strict=True):
        if contents := _from_addresses(entry, addresses, failures):
            return contents
    return []


def _from_addresses(
    entry: CatalogueEntry, addresses: Sequence[Address], failures: list[str]
) -> list[bytes]:
    downloader = Downloader()
    contents = []
    for file, address in zip(entry.files, addresses, strict=True):
        try:
            contents.append(downloader.get(address, file.sha256))
        except SourceError as error:
            failures.append(f"{address.url}: {error}")
            return []
    return contents


def _store(entry: CatalogueEntry, contents: Sequence[bytes], folder: Path) -> None:
    """Write each file whole or not at all, as other jobs may share the cache."""
    partial = folder / f".{uuid.uuid4().hex}.part"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        try:
            for file, content in zip(entry.files, contents, strict=True):
                partial.write_bytes(content)
                partial.replace(folder / file.name)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"cannot write to {folder}: {error.strerror}. Set NCLBENCH_CACHE to another folder."
        ) from error
