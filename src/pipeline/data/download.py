"""Downloads into the cache. pooch keeps the files, checks their hashes and tries again."""

import io
import json
import os
import re
import time
import zipfile
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit
from urllib.request import url2pathname

import pooch
import requests
from platformdirs import user_cache_path

from pipeline.data.sources.source import Address
from pipeline.errors import InputError, without_passwords

RETRIES = 2
SILENCE_SECONDS = 20.0  # without a connection or a byte
ATTEMPT_SECONDS = 300.0  # for one whole transfer
_WRONG_HASH = "wrong checksum: an error page, or a file that is cut off or edited"
_BUSY = "107"  # OpenML's code for "try again"
_ADVICE = {"153": "A task with a custom test set cannot be run. `openml` gives its table alone."}

pooch.get_logger().setLevel("ERROR")  # It announces even a copy from a local mirror.

Check = Callable[[bytes], object]  # raises a ValueError for what is not the file, or not all of it


class _FinalError(Exception):
    """A failure that another try at the same address would not mend."""


def cache_folder() -> Path:
    """Return NCLBENCH_CACHE, else data/ in a checkout, else the user's cache folder."""
    if chosen := os.environ.get("NCLBENCH_CACHE", "").strip():
        return Path(chosen).expanduser().absolute()
    source = Path(__file__).parents[2]
    if source.name == "src" and (source.parent / "pyproject.toml").is_file():
        return source.parent / "data"
    return user_cache_path("nclbench")


class Shelf:
    """One dataset's folder in the cache. A mirror has a folder of the same name.

    With `download=False`, files are used where they lie, and nothing is written.
    """

    def __init__(self, cache: Path, name: str, *, download: bool = True) -> None:
        self.folder, self.failures = cache / name, list[str]()
        self._name, self._download, self._replaced = name, download, cache / "replaced" / name
        self._zips: dict[str, bytes] = {}  # One may hold several of the files.

    def mirrored(self, file: str) -> list[Address]:
        """Return the file's address in NCLBENCH_MIRROR, if that is set."""
        mirror = os.environ.get("NCLBENCH_MIRROR", "").strip()
        if _is_remote(mirror):
            return [Address(f"{mirror.rstrip('/')}/{self._name}/{quote(file)}")]
        if mirror.lower().startswith("file://"):
            mirror = url2pathname(urlsplit(mirror).path)
        return [Address(str(Path(mirror, self._name, file).expanduser()))] if mirror else []

    def get(
        self, file: str, addresses: Iterable[Address], known_hash: str | None, check: Check = len
    ) -> Path | None:
        """Return the cached file, fetching it if need be, or None with reasons in `failures`."""
        for place in [
            self.folder / file,
            *(Path(at.url) for at in addresses if not self._download),
        ]:
            if place.is_file() and pooch.hashes.hash_matches(str(place), known_hash):
                return place
        if (self.folder / file).is_file():
            self.failures.append(f"{self.folder / file}: {_WRONG_HASH}")
        for address in addresses if self._download else ():
            try:
                return self._fetch(file, address, known_hash, check)
            except (_FinalError, ValueError, requests.RequestException) as error:
                self.failures.append(without_passwords(f"{address.url}: {_cause(error)}"))
            except OSError as error:
                raise InputError(
                    f"cannot write to {self.folder}: {error.strerror or error}. Set NCLBENCH_CACHE "
                    "to another folder."
                ) from error
        return None

    def require(self, file: str, url: str, known_hash: str | None, check: Check = len) -> Path:
        """Return the file from the cache, the mirror or `url`, or raise an InputError."""
        if path := self.get(file, [*self.mirrored(file), Address(url)], known_hash, check):
            return path
        raise self.refusal([file])

    def refusal(self, files: Iterable[str]) -> InputError:
        return InputError(
            f"could not get the dataset {self._name!r}. Tried:\n"
            + "".join(f"  {failure}\n" for failure in dict.fromkeys(self.failures))
            + f"Put {', '.join(files)} in {self.folder} by hand, or set NCLBENCH_MIRROR to a "
            f"folder or URL that holds {self._name}/, and run again."
        )

    def _fetch(self, file: str, address: Address, known_hash: str | None, check: Check) -> Path:
        def transfer(url: str, output: str, store: pooch.Pooch) -> None:
            content = self._zips.get(url) or (_download(url) if _is_remote(url) else _copy(url))
            if address.member is not None:
                archive, content = content, _member(content, address.member)
                self._zips[url] = archive
            check(content)
            Path(output).unlink()  # pooch makes it private, and others may share the cache.
            Path(output).write_bytes(content)
            if pooch.hashes.hash_matches(output, known_hash):
                self._set_aside(file, known_hash)

        retries = RETRIES if _is_remote(address.url) else 0
        store = pooch.Pooch(self.folder, "", {file: known_hash}, {file: address.url}, retries)
        return Path(store.fetch(file, downloader=transfer))

    def _set_aside(self, file: str, known_hash: str | None) -> None:
        """Move a cached file that a download would replace, since it may be a user's own."""
        path = self.folder / file
        with suppress(FileNotFoundError):  # There is none, or another job has just moved it.
            if not pooch.hashes.hash_matches(str(path), known_hash):
                self._replaced.mkdir(parents=True, exist_ok=True)
                path.rename(self._replaced / f"{pooch.file_hash(str(path))[:8]}-{file}")


def _is_remote(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))


class _TimedBuffer(io.BytesIO):
    """A buffer that ends a transfer that trickles on, as a socket's timeout never would."""

    def __init__(self) -> None:
        super().__init__()
        self._deadline = time.monotonic() + ATTEMPT_SECONDS

    def write(self, chunk: Any, /) -> int:
        if time.monotonic() > self._deadline:
            raise _FinalError(f"not finished after {ATTEMPT_SECONDS:g} seconds")
        return super().write(chunk)


def _download(url: str) -> bytes:
    # pooch tries again after a ValueError or an error from requests, and after no other.
    buffer = _TimedBuffer()
    try:
        pooch.HTTPDownloader(progressbar=True, timeout=SILENCE_SECONDS)(url, buffer, None)
    except requests.HTTPError as error:
        if error.response is not None and error.response.status_code == 412:
            raise _api_error(error.response) from error
        if error.response is not None and error.response.status_code in (401, 403, 404, 410):
            raise _FinalError(_cause(error)) from error
        raise
    return buffer.getvalue()


def _api_error(response: requests.Response) -> Exception:
    """Make the error for OpenML's status 412, whose body gives the cause as JSON or as text."""
    body = next(response.iter_content(10_000), b"").decode(errors="replace")
    try:
        error = json.loads(body)["error"]
        code, more = str(error["code"]), error.get("additional_information") or ""
        body = f"code {code}, {error['message']}. {more} {_ADVICE.get(code, '')}"
    except (ValueError, KeyError, TypeError):
        code, body = "", re.sub("<[^<>]*>", " ", body)
    cause = f"HTTP 412: {' '.join(body.split())[:300]}"
    return ValueError(cause) if code == _BUSY else _FinalError(cause)


def _copy(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise _FinalError(error.strerror) from error


def _member(content: bytes, name: str) -> bytes:
    """Extract one file from a zip. The hash is that file's, so a repacked zip still serves."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return archive.read(name)
    except (zipfile.BadZipFile, zlib.error, KeyError) as error:
        raise ValueError(f"not a zip file that holds {name}") from error


def _cause(error: Exception) -> str:
    match error:
        case requests.exceptions.SSLError():
            return "the server's certificate was not accepted"
        case requests.exceptions.ChunkedEncodingError():
            return "the transfer was cut off"
        case requests.HTTPError(response=response) if response is not None:
            return f"HTTP {response.status_code} {response.reason}"
        case requests.ConnectionError() | requests.Timeout():
            return "no answer"
    return _WRONG_HASH if "hash of downloaded file" in str(error) else str(error)
