"""PMLB and OpenML against a server on loopback, and a file that a resumed run does not parse."""

import gzip
import hashlib
import json
import os
import shutil
from types import SimpleNamespace

import numpy as np
import pooch
import pytest
from running import write_experiment

from pipeline.data.reader import dataset
from pipeline.data.sources import openml, pmlb
from pipeline.errors import InputError
from pipeline.experiment.plan import load_experiment
from pipeline.report.protocol import bibliography, dataset_keys
from pipeline.stages.session import Session, load_for

ROWS = [(row * 7 % 11 + 0.5, row % 3, row % 4) for row in range(24)]
TSV = gzip.compress(
    "".join("\t".join(map(str, row)) + "\n" for row in [("0", "no", "target"), *ROWS]).encode()
)
METADATA = b"""dataset: toy
task: regression
features:
  - name: 0
    type: categorical
  - name: no
    type: nominal
"""
ARFF = (
    "@relation toy\n@attribute key numeric\n@attribute a real\n@attribute b {0,1,2}\n"
    "@attribute class {0,1,2,3}\n@data\n"
    + "".join(f"{key},{a},{b},{y}\n" for key, (a, b, y) in enumerate(ROWS))
).encode()
ABOUT = {
    "id": "7",
    "name": "toy",
    "version": "2",
    "creator": ["A. Maker", "B. Helper"],
    "licence": "CC0",
    "url": "SERVER/data/v1/download/70/toy.arff",
    "default_target_attribute": "class",
    "row_id_attribute": "key",
    "md5_checksum": hashlib.md5(ARFF).hexdigest(),
}
PMLB, OPENML = {"pmlb": "toy"}, {"openml": 7}
FILES = {  # by address: the dataset, the name in the cache, and the content
    "/toy/toy.tsv.gz": (PMLB, "toy.tsv.gz", TSV),
    "/toy/metadata.yaml": (PMLB, "metadata.yaml", METADATA),
    "/api/v1/json/data/7": (
        OPENML,
        "description.json",
        json.dumps({"data_set_description": ABOUT}).encode(),
    ),
    "/data/v1/download/70/toy.arff": (OPENML, "dataset.arff", ARFF),
}


@pytest.fixture
def load(server, monkeypatch, tmp_path):
    monkeypatch.setattr(pmlb, "ADDRESS", server.url)
    monkeypatch.setattr(openml, "ADDRESS", server.url.rstrip("/"))
    monkeypatch.setattr(pooch.core, "time", SimpleNamespace(sleep=lambda seconds: None))
    monkeypatch.setenv("NCLBENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("NCLBENCH_MIRROR", raising=False)
    for address, (*_, content) in FILES.items():
        server.replies[address] = [content.replace(b"SERVER/", server.url.encode())]
    return lambda entry: load_experiment(write_experiment(tmp_path, datasets={"d": entry}))


@pytest.mark.parametrize(
    ("entry", "task", "content", "credit", "terms", "publisher"),
    [
        (PMLB, "regression", TSV, "Romano et al.", "MIT", "{PMLB} v1.0"),
        (OPENML, "classification", ARFF, "A. Maker, B. Helper", "CC0", "{OpenML}: Networked"),
    ],
    ids=["pmlb", "openml"],
)
def test_a_dataset_is_downloaded_once_with_its_types_credit_and_digest(
    load, server, entry, task, content, credit, terms, publisher
):
    experiment = load(entry)
    table, dataset = experiment.tables["d"], experiment.plan.datasets["d"]
    np.testing.assert_array_equal(np.column_stack([table.x, table.y]), ROWS)
    assert [column.kind for column in table.columns] == ["number", "category"]
    assert (dataset.task, dataset.credit) == (task, credit)
    assert terms in dataset.terms
    assert list(dataset.file_hashes.values()) == [hashlib.sha256(content).hexdigest()]
    assert publisher in bibliography(dataset_keys([dataset]))
    assert load(entry).plan == experiment.plan
    assert len(server.asked) == 2


@pytest.mark.parametrize("entry", [PMLB, OPENML], ids=["pmlb", "openml"])
def test_a_copy_of_the_cache_is_a_mirror(load, server, entry, tmp_path, monkeypatch):
    plan, cache = load(entry).plan, tmp_path / "cache"
    mirror = cache.rename(tmp_path / "mirror")
    files = [path for path in mirror.rglob("*") if path.is_file()]
    server.replies = {f"/m/{path.relative_to(mirror)}": [path.read_bytes()] for path in files}
    for place, n_requests in (str(mirror), 0), (server.url + "m", 2):
        server.asked.clear()
        monkeypatch.setenv("NCLBENCH_MIRROR", place)
        assert load(entry).plan == plan
        assert len(server.asked) == n_requests
        shutil.rmtree(cache)


@pytest.mark.parametrize("address", FILES)
@pytest.mark.parametrize("fault", ["status", "error page", "cut off", "cut off unnoticed"])
def test_a_bad_reply_is_named_and_never_cached(load, server, tmp_path, address, fault):
    (entry, name, _), (content,) = FILES[address], server.replies[address]

    def cut_off(handler):
        handler.begin(len(content))
        handler.wfile.write(content[:-24])

    reply, cause = {
        "status": (412, "HTTP 412"),
        "error page": (b"<html>Down for maintenance</html>", ".*an error page"),
        "cut off": (cut_off, "the transfer was cut off"),
        "cut off unnoticed": (content[:-24], ".*cut off"),
    }[fault]
    server.replies[address] = [reply]
    with pytest.raises(InputError, match=f"{address}: {cause}.*\nPut {name} in"):
        load(entry)
    assert server.asked.count(address) == (1 if fault == "status" else 3)
    assert not list(tmp_path.rglob(name))
    server.replies[address] = [503, content]
    assert len(load(entry).tables["d"]) == len(ROWS)


def test_options_overrule_the_publisher(load):
    table = load(OPENML | {"target": "a", "task": "regression"}).tables["d"]
    assert [column.name for column in table.columns] == ["b"]
    assert table.y.tolist() == [row[0] for row in ROWS]
    assert load(PMLB | {"task": "classification"}).tables["d"].classes == ("0", "1", "2", "3")
    table = load(PMLB | {"target": "no", "task": "classification", "categorical": "0"}).tables["d"]
    assert [(column.name, column.kind) for column in table.columns] == [("0", "category")]


def test_a_deprecated_name_of_pmlb_is_found(load, server):
    server.replies["/_deprecated_pima/_deprecated_pima.tsv.gz"] = [TSV]
    server.replies["/_deprecated_pima/metadata.yaml"] = [METADATA]
    plan = load({"pmlb": "pima"}).plan
    assert "deprecated" in plan.datasets["d"].description
    assert load({"pmlb": "_deprecated_pima"}).plan == plan


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"pmlb": "../toy"}, "pmlb: "),
        ({"openml": "toy"}, "openml: should be a valid integer"),
        (PMLB | OPENML, "`pmlb` or `openml`, not both"),
        (PMLB | {"taks": "regression"}, "did you mean 'task'"),
    ],
)
def test_a_mistake_is_named_before_any_download(load, server, entry, message):
    with pytest.raises(InputError, match=message):
        load(entry)
    assert not server.asked


def test_a_resumed_run_parses_only_a_file_or_options_that_changed(tmp_path, monkeypatch):
    parsed, read_table, file = [], dataset.read_table, tmp_path / "own.tsv"
    monkeypatch.setattr(
        dataset, "read_table", lambda *given: parsed.append(1) or read_table(*given)
    )

    def begin(**options):
        entry = {"path": file.name, "target": "target", "task": "regression"} | options
        experiment = load_for(write_experiment(tmp_path, datasets={"d": entry}), tmp_path / "out")
        Session(experiment, tmp_path / "out").begin()
        return experiment

    file.write_bytes(gzip.decompress(TSV))
    first, again = begin(), begin()
    assert (len(parsed), again.plan) == (1, first.plan)
    np.testing.assert_array_equal(again.tables["d"].x, first.tables["d"].x)

    before = file.stat()
    file.write_bytes(file.read_bytes().replace(b"\n0.5", b"\n9.5"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert begin().tables["d"].x[0, 0] == 9.5
    assert begin(drop="no").plan.datasets["d"].n_features == 1
    for copy in tmp_path.glob("out/record/data/*"):
        copy.write_bytes(b"damaged")
    assert len(begin(drop="no").tables["d"]) == len(ROWS)
    assert len(parsed) == 4
