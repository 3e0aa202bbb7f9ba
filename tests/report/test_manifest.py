"""The report deletes its own stale files, and destroys nothing else."""

import json
import shutil

import pytest
from records import dataset, make_record
from running import ROOT

from pipeline.record.files import seal
from pipeline.report import manifest
from pipeline.report.build import build_report
from pipeline.report.manifest import MANIFEST, replace_files

FIRST = {"tables/a.csv": b"1", "tables/b.csv": b"2", "figures/b.png": b"3"}
SECOND = {"tables/a.csv": b"4"}
USERS = ("tables/my_notes.md", "tables/edited.tex", "tables/refs.bib", "figures/paper_fig.pdf")


def contents(folder, pattern="*/*"):
    paths = (path for path in folder.glob(pattern) if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def kept(folder):
    return sorted(contents(folder, "kept/*/*").values())


@pytest.fixture
def folder(tmp_path):
    replace_files(tmp_path / "out", FIRST)
    return tmp_path / "out"


def test_stale_files_go_and_a_users_files_stay(folder):
    for name in USERS:
        (folder / name).write_bytes(b"mine")
    replace_files(folder, SECOND)
    assert contents(folder) == SECOND | dict.fromkeys(USERS, b"mine")
    assert not (folder / "kept").exists()


def test_a_stale_file_that_was_edited_stays_for_good(folder):
    (folder / "tables/b.csv").write_bytes(b"edited")
    for _ in range(2):
        replace_files(folder, SECOND)
        assert contents(folder) == SECOND | {"tables/b.csv": b"edited"}


@pytest.mark.parametrize("name", ["tables/a.csv", "tables/new.csv"])
def test_a_users_file_is_copied_before_it_is_overwritten(folder, name, capsys):
    for content in (b"first", b"second"):
        (folder / name).write_bytes(content)
        replace_files(folder, {name: b"new"})
        assert (folder / name).read_bytes() == b"new"
    assert kept(folder) == [b"first", b"second"]
    assert f"{name} may hold your edits" in capsys.readouterr().err


def test_nothing_is_deleted_through_a_link(folder, tmp_path):
    (folder / "figures").rename(tmp_path / "paper")
    (folder / "figures").symlink_to(tmp_path / "paper")
    (folder / "tables/b.csv").rename(tmp_path / "paper/b.csv")
    (folder / "tables/b.csv").symlink_to(tmp_path / "paper/b.csv")
    replace_files(folder, SECOND)
    assert contents(tmp_path, "paper/*") == {"paper/b.png": b"3", "paper/b.csv": b"2"}
    assert (folder / "tables/b.csv").is_symlink()


def test_a_manifest_reaches_only_the_reports_two_folders(folder, tmp_path):
    paths = {"../other.csv": tmp_path / "other.csv", "notes.csv": folder / "notes.csv"}
    for path in paths.values():
        path.write_bytes(b"1")
    digests = json.loads((folder / MANIFEST).read_bytes())["files"]["tables/a.csv"]
    (folder / MANIFEST).write_bytes(seal({"files": dict.fromkeys(paths, digests)}))
    replace_files(folder, SECOND)
    assert all(path.exists() for path in paths.values())


@pytest.mark.parametrize("n_writes", range(4))
def test_an_interrupted_report_leaves_no_orphan(folder, monkeypatch, n_writes):
    write_whole, done = manifest.write_whole, []

    def write(path, content):
        if len(done) == n_writes:
            raise KeyboardInterrupt
        done.append(write_whole(path, content))

    with monkeypatch.context() as patch:
        patch.setattr(manifest, "write_whole", write)
        with pytest.raises(KeyboardInterrupt):
            replace_files(folder, {"tables/a.csv": b"5", "tables/c.csv": b"6"})
    replace_files(folder, SECOND)
    assert contents(folder) == SECOND
    assert not kept(folder)


@pytest.mark.parametrize("damaged", [False, True])
def test_a_release_folder_loses_what_its_plan_and_index_name_and_keeps_copies(tmp_path, damaged):
    shutil.copytree(ROOT / "tests/record/2a9673e/second/tables", tmp_path / "tables")
    (tmp_path / "figures").mkdir()
    (tmp_path / "figures/index.json").write_text(json.dumps([{"stem": "gone"}]))
    (tmp_path / "figures/gone.png").write_bytes(b"figure")
    users = (*USERS, "tables/sweep_mine.csv", "tables/published.csv")
    for name in users:
        (tmp_path / name).write_bytes(b"mine")
    if damaged:
        (tmp_path / MANIFEST).write_text("{")
    (tmp_path / "tables/summary.tex").write_bytes(b"edited")
    before = contents(tmp_path)
    del before["tables/provenance.json"]  # It holds whatever files the release took for code.

    make_record(tmp_path, datasets=[dataset("a")], methods=["ncl"], trials=0, repeats=0)
    build_report(tmp_path)
    now = contents(tmp_path)
    assert not {"tables/sweep_strength.csv", "figures/gone.png"} & now.keys()
    assert {now[name] for name in users} == {b"mine"}
    assert kept(tmp_path) == sorted(old for name, old in before.items() if now.get(name) != old)
    assert b"edited" in kept(tmp_path)
