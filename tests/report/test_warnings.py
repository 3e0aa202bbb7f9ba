"""What a real run's report pairs and warns of."""

import re
from types import SimpleNamespace

import pandas as pd
import pytest
from running import plan_of, run_here

from pipeline.report.warnings import _edges, lost_work
from pipeline.results.arms import baseline_pairs
from pipeline.results.frames import Results

ONCE = {"splits": {"count": 1}, "resampling": {"repeats": 0}}


def test_a_target_out_of_reach_is_warned_of_and_one_within_it_is_not(tmp_path):
    sweep = {"methods": ["ncl-auto"], "grid": {"variance_target": [1e-9, 8, 1e9]}}
    space = {"n_members": 3, "n_hidden": 3, "epochs": 200}
    options = {"sweeps": {"held": sweep}, "space": space, "defaults": 2}  # 8 is within its reach.
    record, _ = run_here(tmp_path, methods=[], **options, **ONCE)
    (warning,) = lost_work(Results(record))
    assert warning.startswith(
        "2 of 3 results have a warning from their method: ncl-auto (on friedman in"
    )
    assert re.search("variance_target = 1e-09, .*out of reach", warning)


@pytest.mark.parametrize(
    ("space", "named"),
    [
        ({}, []),
        ({"n_hidden": {"low": 16, "high": 32}}, ["hidden units"]),
        ({"bins": [0, 4, 8]}, ["bins"]),
    ],
)
def test_only_the_ends_that_a_user_gave_are_warned_of(tmp_path, space, named):
    plan = plan_of(tmp_path, methods=["ncl", "lightgbm"], space=space, defaults=3)
    rows = [
        (at, name, max(one.choices or [one.high]), True)
        for at, arm in enumerate(plan.arms)
        for name, one in arm.search.items()
        if name not in ("activation", "extra_trees")
    ]
    edges = pd.DataFrame(rows, columns=["arm", "setting", "bound", "can_widen"])
    lines = _edges(SimpleNamespace(plan=plan, edges=edges))
    assert [line.split(": ")[1].removesuffix(".") for line in lines] == named


def test_each_size_of_ensemble_is_paired_with_the_baseline_of_its_size(tmp_path):
    methods = {
        f"{base}-{units}": {"base": base, "space": {"n_hidden": units}}
        for base in ("ncl", "independent")
        for units in (2, 5)
    }
    record, _ = run_here(tmp_path, methods=methods, **ONCE)
    arms = Results(record).arms
    paired = baseline_pairs(arms)
    assert [(ours.arm.method, theirs.arm.method) for ours, theirs in paired] == [
        ("ncl-2", "independent-2"),
        ("ncl-5", "independent-5"),
    ]


def test_a_method_whose_own_output_suits_one_task_is_left_out_on_the_other(tmp_path):
    methods = {"ncl": {}, "spread": {"base": "ncl", "space": {"output": "gaussian"}}}
    plan = plan_of(tmp_path, datasets=["sine", "wine"], methods=methods)
    assert [arm.dataset for arm in plan.arms if arm.method == "spread"] == ["sine"]
    assert "spread is left out on wine: it does no classification." in plan.notes
