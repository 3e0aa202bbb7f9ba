"""Splits that the user's files settle, and rows that stand in a table twice."""

import numpy as np
import pandas as pd
import pytest
from running import numbers, plan_of, run_here, write_experiment, write_plant

from pipeline.data.checks import as_split, copied_share
from pipeline.data.splits import folds, partition
from pipeline.data.table import Column, Table
from pipeline.errors import InputError
from pipeline.experiment.plan import load_experiment
from pipeline.models import problem
from pipeline.record.schema import Splits
from pipeline.report.protocol import paragraph
from pipeline.report.warnings import warnings
from pipeline.results.frames import Results
from pipeline.stages.commands.check import overview

PLANT = {"path": "plant.csv", "target": "output"}
SPY = """
import numpy as np
from sklearn.dummy import DummyRegressor

class Spy(DummyRegressor):
    def __init__(self, knob=0):
        super().__init__()
        self.knob = knob
    def fit(self, X, y):
        self.latest_ = X[:, 0].max()
        return super().fit(X, y)
    def predict(self, X):
        assert X[:, 0].min() > self.latest_
        return super().predict(X)
"""


def marked(folder):
    frame = write_plant(folder / "plant.csv")
    return frame.assign(part=np.where(np.arange(60) < 45, "train", "Test"))


def test_a_column_and_a_second_file_give_the_same_split_and_the_same_numbers(tmp_path):
    frame = marked(tmp_path)
    frame.to_csv(tmp_path / "plant.csv", index=False)
    by_column, _ = run_here(tmp_path, datasets={"p": PLANT | {"splits": {"column": "part"}}})
    (arm,) = by_column.plan.arms
    assert (arm.n_splits, by_column.plan.datasets["p"].n_features) == (1, 2)
    assert by_column.read_outcome(arm, 0).test_rows.tolist() == list(range(45, 60))
    assert "the given split into 45 training and 15 test rows" in paragraph(Results(by_column))

    (other := tmp_path / "pair").mkdir()
    frame.iloc[:45, :3].to_csv(other / "plant.csv", index=False)
    frame.iloc[45:, [2, 0, 1]].to_csv(other / "test.csv", index=False, sep=";")
    by_file, _ = run_here(other, datasets={"p": PLANT | {"test_path": "test.csv"}})
    assert numbers(by_file) == numbers(by_column)


def test_a_row_without_a_target_leaves_the_other_rows_on_their_sides(tmp_path):
    frame = marked(tmp_path)
    frame.loc[[0, 59], "output"] = np.nan
    frame.to_csv(tmp_path / "plant.csv", index=False)
    record, _ = run_here(tmp_path, datasets={"p": PLANT | {"splits": {"column": "part"}}})
    assert record.read_outcome(record.plan.arms[0], 0).y.tolist() == frame["output"][45:59].tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"splits": {"column": "third"}}, "should hold train and test alone, but line 9 has 'dev'"),
        ({"splits": {"column": "lone"}}, "no test row"),
        ({"splits": {"column": "prat"}}, "Did you mean 'part'"),
        ({"splits": {"column": "part", "count": 3}}, "gives one split"),
        ({"splits": {"column": "part", "time": "heat"}}, "not both"),
        ({"splits": {"column": "output"}}, "names the target"),
        ({"test_path": "other.csv"}, "other.csv: the rows have no column named 'line'"),
        ({"test_path": "spoilt.csv"}, "line 3 of spoilt.csv has 'hot'"),
        ({"test_path": "absent.csv"}, "absent.csv: No such file"),
        ({"splits": {"time": "heat"}}, "every row needs a time, but in 'heat', line 5"),
        ({"splits": {"time": "line"}}, "should hold numbers or dates"),
        ({"splits": {"time": "day", "count": 10}}, "leave none for the first"),
        ({"splits": {"time": "day"}, "group": "line"}, "cannot keep groups"),
        ({"group": "site"}, "training side of split 0 .* 2 groups, and has only 1"),
    ],
)
def test_a_mistake_names_its_cause(tmp_path, options, message):
    frame = marked(tmp_path).assign(lone="train", day=np.arange(60) // 2, site=np.arange(60) % 2)
    frame["third"] = frame["part"].mask(frame.index == 7, "dev")
    frame.to_csv(tmp_path / "plant.csv", index=False)
    frame.rename(columns={"line": "x"}).to_csv(tmp_path / "other.csv", index=False)
    spoilt = frame.astype({"heat": object})
    spoilt.loc[1, "heat"] = "hot"
    spoilt.to_csv(tmp_path / "spoilt.csv", index=False)
    with pytest.raises(InputError, match=message):
        plan_of(tmp_path, datasets={"p": PLANT | options})


def write_log(folder):
    random = np.random.default_rng(0)
    days = random.permutation(np.arange(120) // 3)
    dates = (np.datetime64("2024-01-01") + days).astype(str)
    frame = pd.DataFrame({"day": dates, "x": random.normal(size=120), "y": days + 0.5})
    frame.to_csv(folder / "log.csv", index=False)
    return days, {"log": {"path": "log.csv", "target": "y", "task": "regression"}}


@pytest.mark.parametrize("validation", ["folds", "holdout"])
def test_no_fit_is_judged_on_a_row_from_its_own_time_or_before(tmp_path, validation):
    days, datasets = write_log(tmp_path)
    (tmp_path / "spy.py").write_text(SPY)
    record, _ = run_here(
        tmp_path,
        datasets=datasets,
        methods={"spy": {"estimator": "spy.py:Spy", "space": {"knob": [0, 1]}}},
        splits={"time": "day", "count": 3},
        tuning={"validation": validation},
    )
    tested = [days[record.read_outcome(record.plan.arms[0], at).test_rows] for at in range(3)]
    assert [(min(part), max(part), len(part)) for part in tested] == [
        (28, 31, 12),
        (32, 35, 12),
        (36, 39, 12),
    ]


def test_early_stopping_holds_out_the_latest_rows(tmp_path, monkeypatch):
    _, datasets = write_log(tmp_path)
    original, gaps = problem.validation_mask, []

    def watched(fit):
        held = original(fit)
        gaps.append(fit.y[held].min() - fit.y[~held].max())
        return held

    monkeypatch.setattr(problem, "validation_mask", watched)
    space = {"epochs": 3, "early_stopping": True}
    run_here(tmp_path, datasets=datasets, splits={"time": "day", "count": 1}, space=space)
    assert len(gaps) > 8
    assert min(gaps) > 0
    with pytest.raises(InputError, match="cannot follow a split by time"):
        plan_of(tmp_path, datasets=datasets, splits={"time": "day"}, methods=["ncl-auto"])


def test_forward_folds_are_never_empty_however_the_times_bunch():
    random = np.random.default_rng(0)
    for _ in range(100):
        times = np.repeat(np.arange(5), random.choice([1, 2, 50], 5))
        table = Table(times[:, None] * 1.0, times * 1.0, (Column("x", "number"),), "y", times=times)
        for fit, judge in folds(table, 4, random):
            assert times[fit].max() < times[judge].min()


def test_the_share_of_copies_equals_a_plain_count_and_grouping_removes_them():
    random = np.random.default_rng(0)
    x = random.choice([0.0, -0.0, 1, 2, np.nan], (90, 2))
    y, columns = random.integers(4, size=90) * 1.0, (Column("a", "number"), Column("b", "number"))
    table, splits = Table(x, y, columns, "y"), Splits(count=4, test_fraction=0.2)
    rows = [str((row + 0.0).tolist()) for row in np.column_stack([x, y])]
    sides = [partition(table, splits, index) for index in range(4)]
    copied = [rows[at] in {rows[other] for other in train} for train, test in sides for at in test]
    assert 0 < copied_share(table, splits) == np.mean(copied)

    grouped = splits.model_copy(update={"group_duplicates": True})
    assert copied_share(table, grouped) == 0
    sites = np.arange(90) // 2
    both = as_split(Table(x, y, columns, "y", groups=sites), grouped).groups
    for labels in sites, rows:
        assert pd.Series(both).groupby(np.array(labels)).nunique().max() == 1


def test_repeated_noise_is_reported_and_cannot_be_learnt_once_grouped(tmp_path):
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 3)), columns=["a", "b", "y"])
    pd.concat([noise] * 5).to_csv(tmp_path / "rig.csv", index=False)
    rig, errors = {"path": "rig.csv", "target": "y"}, {}
    tree = {"tree": {"estimator": "sklearn.tree.DecisionTreeRegressor"}}
    for grouped in False, True:
        keys = {"datasets": {"rig": rig | {"group_duplicates": grouped}}, "methods": tree}
        checked = " ".join(
            overview(load_experiment(write_experiment(tmp_path, **keys)), tmp_path / "out")
        )
        results = Results(run_here(tmp_path, **keys)[0])
        assert ("100% of the test rows have a copy" in checked) != grouped
        assert ("methods that memorise: 100% on rig" in " ".join(warnings(results))) != grouped
        errors[grouped] = results.arms[0].estimates["rmse"].mean
    assert errors[False] < 1e-9
    assert errors[True] > 0.8
