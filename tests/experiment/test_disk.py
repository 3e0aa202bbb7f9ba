"""The disk space that `check` foresees, against what a run writes."""

import shutil

import pytest
from running import run_here

from pipeline.experiment import disk
from pipeline.stages.commands.check import overview
from pipeline.stages.session import load_for

FIXED = {"n_members": 5, "n_hidden": 3, "n_layers": 1, "bins": 0, "epochs": 5}


@pytest.mark.parametrize(("members", "spread"), [(5, 1.05), ([2, 8], 4)])
def test_a_record_has_the_size_that_was_foreseen(tmp_path, monkeypatch, members, spread):
    monkeypatch.setattr(disk, "VIEWS", dict.fromkeys(disk.VIEWS, 0))
    record, _ = run_here(
        tmp_path,
        datasets={"friedman": {"n_train": 300, "n_test": 3000}},
        methods={"ncl": {"space": FIXED | {"n_members": members}}, "linear": {}},
        space={},
        resampling={"repeats": 6},
    )
    size = sum(path.stat().st_size for path in record.root.rglob("*"))
    least, most = disk.disk_bytes(record.plan)
    assert 0.9 * least < size < 1.1 * most
    assert most < spread * least

    experiment, usage = load_for(tmp_path / "experiment.yaml", None), shutil.disk_usage(tmp_path)
    assert list(overview(experiment, record.folder))[-1].endswith("MB for the results folder.")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=500_000))
    assert "only 0.5 MB is free" in list(overview(experiment, record.folder))[-1]
