"""One verified file from one address, with retries, a time limit and a progress bar."""

import hashlib
import io
import tempfile
import time
import zipfile
import zlib
from pathlib import Path
from typing import Any

import pooch
import requests

from pipeline.data.catalogue import Address

RETRIES = 2
SILENCE_SECONDS = 20.0  # without a connection or a byte
ATTEMPT_SECONDS = 300.0  # for one whole transfer


class SourceError(Exception):
    """One source cannot supply a file, though the next may. The message says why."""


def verified(content: bytes, sha256: str) -> bytes:
    """`content`, if it has this checksum."""
    if hashlib.sha256(content).hexdigest() != sha256:
        raise ValueError("wrong checksum: an error page, or a file that is cut off or edited")
    return content


class Downloader:
    """Keeps what it has downloaded, since one zip may hold several of a dataset's files."""

    def __init__(self) -> None:
        self._bodies: dict[str, bytes] = {}

    def get(self, address: Address, sha256: str) -> bytes:
        """The file at `address`. The checksum is the file's own, so a repacked zip still serves."""
        try:
            if address.url not in self._bodies:
                self._bodies[address.url] = _download(address, sha256)
            return _unpack(self._bodies[address.url], address, sha256)
        except requests.exceptions.SSLError as error:
            raise SourceError("the server's certificate was not accepted") from error
        except requests.exceptions.ChunkedEncodingError as error:
            raise SourceError("the transfer was cut off") from error
        except requests.HTTPError as error:
            raise SourceError(_status(error)) from error
        except (requests.ConnectionError, requests.Timeout) as error:
            raise SourceError("no answer") from error
        except (ValueError, requests.RequestException) as error:
            raise SourceError(str(error)) from error


class _TimedBuffer(io.BytesIO):
    """Ends a transfer that trickles on, which a socket's time limit would never do."""

    def __init__(self) -> None:
        super().__init__()
        self._deadline = time.monotonic() + ATTEMPT_SECONDS

    def write(self, chunk: Any, /) -> int:
        if time.monotonic() > self._deadline:
            raise SourceError(f"not finished after {ATTEMPT_SECONDS:g} seconds")
        return super().write(chunk)


def _download(address: Address, sha256: str) -> bytes:
    transfer = pooch.HTTPDownloader(progressbar=True, timeout=SILENCE_SECONDS)

    def attempt(url: str, output: str, store: pooch.Pooch) -> None:
        # pooch tries again after a ValueError or an error from requests, and after no other.
        buffer = _TimedBuffer()
        try:
            transfer(url, buffer, store)
        except requests.HTTPError as error:
            if error.response is not None and error.response.status_code in (401, 403, 404, 410):
                raise SourceError(_status(error)) from error
            raise
        _unpack(buffer.getvalue(), address, sha256)
        Path(output).write_bytes(buffer.getvalue())

    name = address.url.rpartition("/")[2]
    with tempfile.TemporaryDirectory() as folder:
        store = pooch.Pooch(
            folder, "", registry={name: None}, urls={name: address.url}, retry_if_failed=RETRIES
        )
        return Path(store.fetch(name, downloader=attempt)).read_bytes()


def _unpack(body: bytes, address: Address, sha256: str) -> bytes:
    if address.member is None:
        return verified(body, sha256)
    try:
        with zipfile.ZipFile(io.BytesIO(body)) as archive:
            return verified(archive.read(address.member), sha256)
    except (zipfile.BadZipFile, zlib.error, KeyError) as error:
        raise ValueError(f"not a zip file that holds {address.member}") from error


def _status(error: requests.HTTPError) -> str:
    response = error.response
    return str(error) if response is None else f"HTTP {response.status_code} {response.reason}"
