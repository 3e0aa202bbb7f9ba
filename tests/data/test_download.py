"""The real downloader against a server on loopback, and the order of the sources."""

import contextlib
import hashlib
import io
import zipfile
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pooch
import pytest
from platformdirs import user_cache_path

from pipeline.data import download
from pipeline.data.download import cache_folder
from pipeline.data.sources import catalogue
from pipeline.data.sources.catalogue import (
    CatalogueEntry,
    File,
    Layout,
    load_catalogue,
    parse_files,
)
from pipeline.data.sources.source import Address
from pipeline.errors import InputError

CONTENT = b"1,2,3\n4,?,6\n"
SHA256 = hashlib.sha256(CONTENT).hexdigest()
ERROR_PAGE = b"<html>We are down for maintenance</html>"
CURRENT, LEGACY, MIRRORED = "/current.zip", "/legacy/toy.data", "/mirror/toy/toy.data"


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def cut_off(handler):
    handler.begin(len(CONTENT))
    handler.wfile.write(CONTENT[:6])


def cut_off_without_a_length(handler):
    handler.send_response(200)
    handler.end_headers()
    handler.wfile.write(CONTENT[:6])


def silent(handler):
    handler.server.closing.wait()


def endless(handler):
    handler.begin(10**9)
    with contextlib.suppress(OSError):
        while not handler.server.closing.wait(0.005):
            handler.wfile.write(b"0" * 2048)


@pytest.fixture(autouse=True)
def toy(server, monkeypatch):
    """A catalogue entry whose two addresses are on the test's server."""
    addresses = (
        Address(server.url + CURRENT[1:], "folder/toy.data"),
        Address(server.url + LEGACY[1:]),
    )
    entry = CatalogueEntry(
        **dict.fromkeys(("title", "description", "credit", "terms", "digest"), ""),
        name="toy",
        task="regression",
        n_rows=2,
        n_features=2,
        target="y",
        files=(File("toy.data", SHA256, addresses),),
        layout=Layout(columns=("a", "b", "y"), target="y", delimiter=","),
    )
    entry = replace(entry, digest=parse_files(entry, [CONTENT]).digest())
    catalogue.CATALOGUE["toy"] = entry
    monkeypatch.delenv("NCLBENCH_MIRROR", raising=False)
    monkeypatch.setattr(pooch.core, "time", SimpleNamespace(sleep=lambda seconds: None))
    return entry


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "my données"


def put(folder, content=CONTENT):
    (folder / "toy").mkdir(parents=True, exist_ok=True)
    (folder / "toy" / "toy.data").write_bytes(content)


def assert_loads(cache, *, stored=True):
    table = load_catalogue("toy", cache)
    np.testing.assert_array_equal(table.x, [[1, 2], [4, np.nan]])
    np.testing.assert_array_equal(table.y, [3, 6])
    files = {path.name: path.read_bytes() for path in cache.glob("toy/*")}
    assert files == ({"toy.data": CONTENT} if stored else {})


def test_a_zip_member_is_downloaded_once_with_a_progress_bar(server, cache, capsys):
    server.replies[CURRENT] = [zipped({"folder/toy.data": CONTENT, "other.txt": b"unwanted"})]
    assert_loads(cache)
    assert "100%" in capsys.readouterr().err
    assert_loads(cache)
    assert server.asked == [CURRENT]


def test_a_missing_zip_is_not_retried_and_the_plain_file_serves(server, cache):
    server.replies[LEGACY] = [CONTENT]
    assert_loads(cache)
    assert server.asked == [CURRENT, LEGACY]


@pytest.mark.parametrize("fault", [502, ERROR_PAGE, cut_off, cut_off_without_a_length])
def test_a_passing_fault_is_retried(server, cache, fault):
    server.replies[LEGACY] = [fault, fault, CONTENT]
    assert_loads(cache)
    assert server.asked == [CURRENT, LEGACY, LEGACY, LEGACY]


@pytest.mark.parametrize(
    ("path", "fault", "cause"),
    [
        (LEGACY, 502, "HTTP 502"),
        (LEGACY, ERROR_PAGE, "wrong checksum"),
        (LEGACY, cut_off, "the transfer was cut off"),
        (LEGACY, cut_off_without_a_length, "wrong checksum"),
        (LEGACY, silent, "no answer"),
        (LEGACY, endless, "not finished after 0.05 seconds"),
        (CURRENT, ERROR_PAGE, "not a zip file"),
        (CURRENT, zipped({"other.txt": CONTENT}), "not a zip file that holds folder/toy.data"),
        (CURRENT, zipped({"folder/toy.data": b"1,2,3\n"}), "wrong checksum"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_failure_leaves_nothing_and_says_where_to_put_the_file(
    server, cache, monkeypatch, path, fault, cause
):
    if fault is silent:
        monkeypatch.setattr(download, "SILENCE_SECONDS", 0.05)
    if fault is endless:
        monkeypatch.setattr(download, "ATTEMPT_SECONDS", 0.05)
    server.replies[path] = [fault]
    with pytest.raises(InputError) as failure:
        load_catalogue("toy", cache)
    assert f"{path}: {cause}" in str(failure.value)
    assert f"Put toy.data in {cache / 'toy'} by hand" in str(failure.value)
    assert not list(cache.glob("*/*"))
    put(cache)
    assert_loads(cache)


def test_a_download_keeps_the_file_that_it_replaces(server, cache):
    put(cache, b"the user's edit")
    server.replies[LEGACY] = [ERROR_PAGE]
    with pytest.raises(InputError, match="wrong checksum"):
        load_catalogue("toy", cache)
    assert [path.name for path in cache.glob("toy/*")] == ["toy.data"]
    server.replies[LEGACY] = [CONTENT]
    assert_loads(cache)
    (kept,) = cache.glob("replaced/toy/*-toy.data")
    assert kept.read_bytes() == b"the user's edit"


def test_several_files_share_one_zip_and_make_a_table_only_together(server, cache, toy):
    files = tuple(File(name, SHA256, (Address(server.url + CURRENT[1:], name),)) for name in "abc")
    catalogue.CATALOGUE["toy"] = replace(toy, files=files)
    server.replies[CURRENT] = [zipped({"a": CONTENT}), zipped(dict.fromkeys("abc", CONTENT))]
    with pytest.raises(InputError, match="Put a, b, c in"):
        load_catalogue("toy", cache)
    assert [path.name for path in cache.glob("toy/*")] == ["a"]
    assert load_catalogue("toy", cache).y.tolist() == [3, 6] * 3
    assert server.asked == [CURRENT, CURRENT]


@pytest.mark.parametrize(
    ("first", "tried"),
    [
        ("cache", []),
        ("mirror", [MIRRORED]),
        ("package", [MIRRORED, "package"]),
        ("current", [MIRRORED, "package", CURRENT]),
        ("legacy", [MIRRORED, "package", CURRENT, LEGACY]),
    ],
)
def test_sources_are_tried_in_order(server, cache, monkeypatch, first, tried):
    order = ["cache", "mirror", "package", "current", "legacy"]
    working = order[order.index(first) :]

    def package():
        server.asked.append("package")
        wrong = 0 if "package" in working else 0.001
        return np.array([[1, 2], [4, np.nan]]), np.array([3, 6 + wrong])

    if "cache" in working:
        put(cache)
    monkeypatch.setenv("NCLBENCH_MIRROR", server.url + "mirror")
    monkeypatch.setitem(catalogue.BUNDLED, "toy", package)
    server.replies = {
        MIRRORED: [CONTENT if "mirror" in working else 404],
        CURRENT: [zipped({"folder/toy.data": CONTENT}) if "current" in working else 404],
        LEGACY: [CONTENT],
    }
    assert_loads(cache, stored=first != "package")
    assert server.asked == tried


@pytest.mark.parametrize("spell", [str, Path.as_uri])
def test_a_mirror_folder_replaces_a_damaged_cache(server, cache, tmp_path, monkeypatch, spell):
    put(cache, b"1,2,3\n4,5,6\n")
    put(tmp_path / "à mirror")
    monkeypatch.setenv("NCLBENCH_MIRROR", spell(tmp_path / "à mirror"))
    assert_loads(cache)
    assert server.asked == []


def test_a_mirrors_password_is_in_no_message(server, cache, monkeypatch):
    def refuse(url):
        raise ValueError(f"nothing at {url}")

    monkeypatch.setattr(download, "_download", refuse)
    monkeypatch.setenv("NCLBENCH_MIRROR", server.url.replace("//", "//me:secret@") + "mirror")
    with pytest.raises(InputError, match="/mirror/toy/") as refusal:
        load_catalogue("toy", cache)
    assert "secret" not in str(refusal.value)


def test_a_cache_that_cannot_be_written_names_its_setting(server, cache):
    server.replies[LEGACY] = [CONTENT]
    cache.write_text("a file, where a folder should be")
    with pytest.raises(InputError, match="NCLBENCH_CACHE"):
        load_catalogue("toy", cache)


def test_the_cache_is_the_variable_then_the_checkout_then_the_users(tmp_path, monkeypatch):
    monkeypatch.setenv("NCLBENCH_CACHE", str(tmp_path / "chosen"))
    assert cache_folder() == tmp_path / "chosen"
    monkeypatch.delenv("NCLBENCH_CACHE")
    (tmp_path / "pyproject.toml").touch()
    monkeypatch.setattr(download, "__file__", str(tmp_path / "src/pipeline/data/download.py"))
    assert cache_folder() == tmp_path / "data"
    installed = tmp_path / "site-packages/pipeline/data/download.py"
    monkeypatch.setattr(download, "__file__", str(installed))
    assert cache_folder() == user_cache_path("nclbench")
