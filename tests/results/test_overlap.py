"""Folds of one synthetic sample share rows, and folds of different samples do not."""

from dataclasses import replace

import numpy as np
import pytest
from records import dataset, make_record
from scipy import stats

from pipeline import load_results
from pipeline.record.schema import Splits
from pipeline.report.findings import verdict_table
from pipeline.results.arms import overlap_among, paired
from pipeline.results.frames import Results


def folded(kind, samples):
    return dataset("d", kind=kind).model_copy(update={"splits": Splits(count=samples, folds=5)})


@pytest.mark.parametrize(
    ("kind", "splits", "expected"),
    [
        ("catalogue", range(50), 1 / 4),
        ("synthetic", range(50), 1 / 40),
        ("synthetic", range(3), 1 / 4),
        ("synthetic", [0, 1, 2, 5], 1 / 4 * 10 / 16),
        ("synthetic", [], 0),
    ],
)
def test_only_pairs_of_splits_from_one_sample_overlap(kind, splits, expected):
    assert overlap_among(splits, folded(kind, 10)) == pytest.approx(expected)


def test_intervals_over_ten_samples_cover_the_truth_and_are_not_needlessly_wide():
    """Two least-squares fits, each on one of two equally useful features, differ by 0."""
    rng, tests, data = np.random.default_rng(0), [], folded("synthetic", 10)
    for _ in range(600):
        x = rng.normal(size=(2, 10, 5, 20))  # (feature, sample, fold, row)
        y = x.sum(axis=0) + rng.normal(size=x.shape[1:])
        xy, xx = (x * y).sum(axis=-1), (x * x).sum(axis=-1)
        slope = (xy.sum(axis=-1, keepdims=True) - xy) / (xx.sum(axis=-1, keepdims=True) - xx)
        errors = np.mean((slope[..., None] * x - y) ** 2, axis=-1).reshape(2, 50)
        tests.append(paired(*(dict(enumerate(side)) for side in errors), data))
    assert np.mean([test.p < 0.05 for test in tests]) < 0.05
    ideal = 1.96 * np.std([test.difference for test in tests])
    assert np.mean([test.high - test.difference for test in tests]) < 1.7 * ideal


def test_the_tables_allow_for_independent_samples(tmp_path):
    errors = np.random.default_rng(0).uniform(1, 2, (2, 10))

    def change(arm, split, outcome):
        error = errors[int(arm.method == "bagging"), split]
        return replace(outcome, final=0 * outcome.final + outcome.y + error)

    options = {"methods": ["ncl", "bagging"], "change": change, "repeats": 0}
    tables = load_results(
        make_record(tmp_path, datasets=[folded("synthetic", 2)], **options).folder
    )
    pair = tables["paired"].query("metric == 'rmse' and method == 'ncl'")
    mean = tables["summary"].query("metric == 'rmse' and method == 'ncl'")
    for row, values in ((pair, errors[0] - errors[1]), (mean, errors[0])):
        scale = np.sqrt((1 / 10 + 1 / 8) * values.var(ddof=1))
        expected = stats.t(9, values.mean(), scale).interval(0.95)
        assert row[["low", "high"]].values.tolist() == [pytest.approx(expected, rel=1e-5)]


@pytest.mark.parametrize(("kind", "overlap"), [("synthetic", 1 / 16), ("catalogue", 1 / 4)])
def test_more_splits_narrow_an_interval_most_where_they_bring_new_rows(tmp_path, kind, overlap):
    def change(arm, split, outcome):
        error = 2 + (arm.method == "bagging") * (0.1 + 0.5 * (-1) ** split)
        return replace(outcome, final=0 * outcome.final + outcome.y + error)

    options = {"methods": ["ncl", "bagging"], "change": change, "repeats": 0}
    record = make_record(tmp_path, datasets=[folded(kind, 2)], **options)
    now = stats.t.ppf(0.98, 9) * np.sqrt(1 / 10 + (1 / 8 if kind == "synthetic" else 1 / 4))
    share = stats.t.ppf(0.98, 19) * np.sqrt(1 / 20 + overlap) / now
    caption = verdict_table(Results(record).deciding[0]).caption
    assert f"With 20 splits they would be about {share:.0%} as wide." in caption
