"""Only what changed is run again, and damage is repaired with no finished work lost."""

import os
import shutil
from dataclasses import replace

import pytest
from running import TINY, command, numbers, run_here, write_experiment, write_plant, written

from pipeline.errors import InputError
from pipeline.experiment.plan import load_experiment
from pipeline.record import files
from pipeline.stages.commands.verify import check_files, retrain
from pipeline.stages.jobs import work_jobs
from pipeline.stages.session import Session

BOTH = ["tune ncl on friedman", "resample ncl on friedman"]


@pytest.fixture
def record(tmp_path):
    return run_here(tmp_path)[0]


@pytest.mark.parametrize(
    ("changes", "jobs"),
    [
        ({}, []),
        ({"description": "other words", "tracking": {"trials": "none"}}, []),
        ({"methods": ["ncl", "single"]}, [each.replace("ncl", "single") for each in BOTH]),
        (
            {"datasets": TINY["datasets"] | {"sine": {}}},
            [e.replace("friedman", "sine") for e in BOTH],
        ),
        ({"resampling": {"repeats": 4}}, BOTH[1:]),
        ({"tuning": TINY["tuning"] | {"trials": 5}}, BOTH),
        ({"seed": 2}, BOTH),
        ({"splits": {"count": 2, "seed": 2}}, BOTH),
    ],
)
def test_a_change_runs_its_own_jobs(tmp_path, record, changes, jobs):
    assert run_here(tmp_path, **changes)[1] == jobs


def test_the_number_of_jobs_does_not_depend_on_trials_or_repeats(tmp_path, record):
    more = write_experiment(tmp_path, tuning={"trials": 900}, resampling={"repeats": 900})
    assert len(Session(load_experiment(more), record.folder).jobs) == len(work_jobs(record)) + 2


def test_more_splits_and_lost_bookkeeping_retrain_nothing(tmp_path, record):
    before = written(record.folder)
    shutil.rmtree(record.folder / ".work")
    run_here(tmp_path, splits={"count": 3})
    after = written(record.folder)
    assert before.items() < after.items()
    assert len(after) == len(before) + 2


def test_a_changed_value_reruns_its_dataset_and_a_resaved_file_does_not(tmp_path):
    frame = write_plant(tmp_path / "plant.csv")
    datasets = TINY["datasets"] | {"plant": {"path": "plant.csv", "target": "output"}}
    run_here(tmp_path, datasets=datasets)
    frame.to_csv(tmp_path / "plant.csv", index=False, sep=";", decimal=",", encoding="utf-8-sig")
    assert run_here(tmp_path, datasets=datasets)[1] == []
    frame.loc[0, "heat"] += 0.001
    frame.to_csv(tmp_path / "plant.csv", index=False)
    jobs = run_here(tmp_path, datasets=datasets)[1]
    assert jobs == ["fetch plant", "tune ncl on plant", "resample ncl on plant"]


def test_a_half_written_line_and_a_truncated_output_are_repaired(tmp_path, record):
    (arm,), expected = record.plan.arms, numbers(record)
    kept = record.read_trials(arm, 0)[:3]
    for path in (record.trials_path(arm, 0), record.outcome_path(arm, 1)):
        path.write_bytes(path.read_bytes()[:-40])
    assert len(list(check_files(record))) == 2
    before = written(record.folder)
    repaired, _ = run_here(tmp_path)
    assert numbers(repaired) == expected
    assert repaired.read_trials(arm, 0)[:3] == kept
    assert len(before.items() - written(record.folder).items()) == 2
    assert not list(check_files(repaired))


def test_a_damaged_or_missing_plan_is_refused_until_the_file_names_its_defaults(tmp_path, record):
    before = written(record.folder)
    record.plan_path.write_bytes(damaged := record.plan_path.read_bytes()[:-20])
    for defaults in (None, record.plan.defaults):
        with pytest.raises(InputError, match=r"plan\.json is damaged.*results are untouched"):
            run_here(tmp_path, defaults=defaults)
    assert "is damaged" in command("clean", "out", "--yes", cwd=tmp_path, status=2)
    assert record.plan_path.read_bytes() == damaged
    record.plan_path.unlink()
    with pytest.raises(InputError, match="holds results and no plan"):
        run_here(tmp_path)
    assert run_here(tmp_path, defaults=record.plan.defaults)[0].plan == record.plan
    assert written(record.folder) == before


@pytest.mark.parametrize("pattern", ["fits/*/*/*/0.npz", "trials/*/*/*/0/2.npz"])
def test_an_alteration_that_keeps_the_size_and_the_time_is_repaired(tmp_path, record, pattern):
    expected, (path,) = numbers(record), record.root.glob(pattern)
    status, content = path.stat(), bytearray(path.read_bytes())
    content[200] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert [str(path) in fault for fault in check_files(record)] == [True]
    assert numbers(run_here(tmp_path)[0]) == expected
    assert not list(check_files(record))


def test_a_result_follows_the_search_that_is_stored(tmp_path, record):
    (arm,), expected = record.plan.arms, numbers(record)
    outcome, other = record.read_outcome(arm, 0), record.read_outcome(arm, 1)
    settings = outcome.metadata.params | {"learning_rate": 0.5}
    metadata = outcome.metadata.model_copy(update={"params": settings})
    record.write_outcome(arm, 0, replace(other, metadata=metadata))
    assert "is not of the best stored trial" in next(check_files(record))
    assert run_here(tmp_path)[1] == BOTH[1:]
    assert numbers(record) == expected
    assert len(list(record.root.glob("replaced/**/*.npz"))) == 1


def test_a_write_that_fails_says_so_and_leaves_what_was_there(tmp_path, record, monkeypatch):
    before, sync, calls = numbers(record), os.fsync, []

    def fill_the_disk(descriptor):
        calls.append(sync(descriptor))
        if len(calls) > 4:  # The plan, its two excerpts and the digest of the code come first.
            raise OSError(28, "No space left on device")

    more = {"tuning": TINY["tuning"] | {"trials": 7}}
    with monkeypatch.context() as patch:
        patch.setattr(files.os, "fsync", fill_the_disk)
        with pytest.raises(
            InputError, match=r"cannot write .*(jsonl|npz): No space left on device"
        ):
            run_here(tmp_path, **more)
    assert numbers(record) == before
    assert not list(record.folder.rglob("*.part"))
    assert numbers(run_here(tmp_path, **more)[0]) == numbers(run_here(tmp_path / "new", **more)[0])


def test_a_folder_in_use_or_with_other_content_is_refused(tmp_path, record):
    experiment = load_experiment(write_experiment(tmp_path))
    first = Session(experiment, record.folder)  # The earlier run's lock file is stale, and no bar.
    with pytest.raises(InputError, match="in use by another run"):
        Session(experiment, first.folder)
    with pytest.raises(InputError, match="holds other files"):
        Session(experiment, tmp_path)
    with pytest.raises(InputError, match="holds the experiment 'tiny'"):
        Session(load_experiment(write_experiment(tmp_path, name="other")), record.folder)
    assert sorted(each.name for each in tmp_path.iterdir()) == ["experiment.yaml", "out"]


def test_retraining_finds_a_forgery_whose_digests_are_right(record):
    (arm,) = record.plan.arms
    assert retrain(record, arm, 0) is None
    outcome = record.read_outcome(arm, 0)
    outcome.resampled[1, 0, 0] += 0.5
    record.write_outcome(arm, 0, outcome)
    assert not list(check_files(record))
    assert retrain(record, arm, 0) == "`resampled` differs by up to 0.5"
