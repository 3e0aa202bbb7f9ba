"""Sweeps whose other settings are as each split's search chose them."""

import numpy as np
import pytest
from running import TINY, plan_of, run_here

from pipeline.errors import InputError
from pipeline.report.protocol import settings_table
from pipeline.stages.commands.verify import retrain
from pipeline.stages.jobs import work_jobs

SIZES = {"grid": {"n_members": [2, 3, 4]}, "splits": "all"}
PLAIN = {"resampling": {"repeats": 0}}


def test_a_tuned_sweep_meets_the_headline_result_where_the_study_put_it(tmp_path):
    sweeps = {"size": SIZES | {"tuned": True}, "plain": SIZES}
    record, _ = run_here(tmp_path, sweeps=sweeps, jobs={"splits_per_job": 1}, **PLAIN)
    points = {arm.point["n_members"]: arm for arm in record.plan.arms if arm.sweep == "size"}
    for split in range(2):
        headline = record.read_outcome(record.plan.arms[0], split)
        for members, arm in points.items():
            outcome = record.read_outcome(arm, split)
            assert outcome.metadata.params == headline.metadata.params | {"n_members": members}
        same = record.read_outcome(points[headline.metadata.n_members], split)
        assert np.array_equal(same.final, headline.final)
    assert retrain(record, points[2], 1) is None
    tuners = {job.marker for job in work_jobs(record) if job.rule == "tune"}
    assert {n for job in work_jobs(record) if job.rule == "sweep" for n in job.needs} == tuners
    size, plain = (
        settings_table(record.plan, name).frame.values.tolist() for name in ("size", "plain")
    )
    assert ["hidden units", "as chosen by each split's search", "all"] in size
    assert ["hidden units", "6", "all"] in plain

    more = TINY["tuning"] | {"trials": 5}
    later = plan_of(tmp_path, sweeps=sweeps, tuning=more, **PLAIN)
    for old, new in zip(record.plan.arms, later.arms, strict=True):
        assert (old.fit_key == new.fit_key) == (old.sweep == "plain")


def test_a_tuned_sweep_needs_its_methods_study(tmp_path):
    with pytest.raises(InputError, match="`tuned` needs the search of bagging"):
        plan_of(tmp_path, sweeps={"size": SIZES | {"tuned": True, "methods": ["bagging"]}})
