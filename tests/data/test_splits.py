"""Splits, folds and resamples: the published rows, stratification, groups and rare classes."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.data.splits import (
    folds,
    holdout,
    outer_split,
    partition,
    resample_rows,
    rotating_split,
)
from pipeline.data.table import Table
from pipeline.errors import InputError
from pipeline.record.schema import Splits


def table_of(n_rows=None, *, counts=None, groups=None):
    if counts is None:
        return Table(np.zeros((n_rows, 0)), np.zeros(n_rows), (), "y", groups=groups)
    y = np.repeat(np.arange(len(counts)), counts)
    classes = tuple(map(str, range(len(counts))))
    return Table(np.zeros((len(y), 0)), y, (), "y", classes, groups)


def assert_partition(split, n_rows):
    assert all(len(side) for side in split)
    assert sorted(np.concatenate(split)) == list(range(n_rows))


@pytest.mark.parametrize(
    ("n_train", "n_test", "first_rows"),
    [
        pytest.param(455, 51, [431, 115, 470, 216, 264], id="boston"),
        pytest.param(927, 103, [87, 751, 655, 942, 778], id="concrete"),
        pytest.param(691, 77, [648, 166, 595, 719, 155], id="energy"),
        pytest.param(277, 31, [121, 115, 286, 216, 264], id="yacht"),
        pytest.param(1439, 160, [505, 1445, 1255, 405, 317], id="wine-quality-red"),
        pytest.param(8611, 957, [6156, 8939, 6548, 7241, 7363], id="power"),
        pytest.param(10741, 1193, [3235, 7656, 10711, 9775, 11193], id="naval"),
        pytest.param(41157, 4573, [27343, 33875, 31047, 27524, 41613], id="protein"),
    ],
)
def test_the_first_split_is_the_published_one(n_train, n_test, first_rows):
    train, test = outer_split(table_of(n_train + n_test), 0, test_fraction=0.1, seed=1)
    assert (len(train), len(test), test[:5].tolist()) == (n_train, n_test, first_rows)


def test_later_splits_continue_the_same_stream():
    stream = np.random.RandomState(1)
    for index in range(20):
        split = outer_split(table_of(506), index, test_fraction=0.1, seed=1)
        assert np.concatenate(split).tolist() == stream.choice(506, 506, replace=False).tolist()


def test_stratified_splits_depend_on_their_index_and_seed_alone():
    table = table_of(counts=[60, 40])
    tests = [
        tuple(outer_split(table, index, test_fraction=0.2, seed=seed)[1])
        for index, seed in [(0, 1), (1, 1), (0, 2), (0, 1)]
    ]
    assert len(set(tests)) == 3
    assert tests[0] == tests[3]


class_counts = st.lists(st.integers(5, 80), min_size=2, max_size=6)
seeds = st.integers(0, 1000)


@given(class_counts, st.sampled_from([0.1, 0.25, 0.5]), seeds)
def test_each_class_is_tested_in_proportion(counts, fraction, seed):
    table = table_of(counts=counts)
    split = outer_split(table, 0, test_fraction=fraction, seed=seed)
    assert_partition(split, len(table))
    held = np.bincount(table.y[split[1]], minlength=len(counts))
    assert np.abs(held - fraction * np.array(counts)).max() <= 1
    assert abs(held.sum() - fraction * len(table)) <= 0.5 + 1e-9


@given(class_counts, st.integers(2, 7), seeds)
def test_folds_share_out_each_class_evenly(counts, count, seed):
    table = table_of(counts=counts)
    pairs = folds(table, count, np.random.default_rng(seed))
    for pair in pairs:
        assert_partition(pair, len(table))
    assert_partition([validation for _, validation in pairs], len(table))
    held = np.array([np.bincount(table.y[rows], minlength=len(counts)) for _, rows in pairs])
    assert np.ptp(held, axis=0).max() <= 1
    assert np.ptp(held.sum(axis=1)) <= 1


def test_rotating_splits_test_every_row_once():
    tests = [rotating_split(table_of(53), index, count=5, seed=3)[1] for index in range(5)]
    assert_partition(tests, 53)


@given(st.lists(st.integers(1, 12), min_size=4, max_size=20), st.booleans(), seeds)
def test_a_group_stays_on_one_side_of_every_split_and_fold(sizes, classes, seed):
    rng = np.random.default_rng(seed)
    groups = rng.permutation(np.repeat(7 * np.arange(len(sizes)), sizes))
    n_rows = len(groups)
    table = table_of(n_rows, counts=[n_rows - 2, 2] if classes else None, groups=groups)
    outer = outer_split(table, 1, test_fraction=0.1, seed=seed)
    rotating = rotating_split(table, 1, count=3, seed=seed)
    for train, test in [outer, rotating, holdout(table, 0.3, rng), *folds(table, 4, rng)]:
        assert_partition((train, test), n_rows)
        assert not set(groups[train]) & set(groups[test])
    np.testing.assert_array_equal(table.take(outer[0]).groups, groups[outer[0]])


@pytest.mark.parametrize(("scheme", "n_drawn"), [("bootstrap", 10), ("subsample", 5)])
def test_resamples_draw_whole_groups(scheme, n_drawn):
    rng = np.random.default_rng(0)
    groups = rng.permutation(np.repeat(3 * np.arange(10), np.arange(1, 11)))
    for _ in range(20):
        copies = np.bincount(resample_rows(55, scheme=scheme, rng=rng, groups=groups), minlength=55)
        of_group = [set(copies[groups == group]) for group in set(groups)]
        assert {len(counts) for counts in of_group} == {1}
        assert sum(map(max, of_group)) == n_drawn


def test_a_bootstrap_repeats_rows_and_a_subsample_does_not():
    rng = np.random.default_rng(0)
    drawn = resample_rows(20_000, scheme="bootstrap", rng=rng)
    assert len(drawn) == 20_000
    assert len(set(drawn)) / 20_000 == pytest.approx(1 - 1 / np.e, abs=0.01)
    drawn = resample_rows(100, scheme="subsample", share=0.3, rng=rng)
    assert len(drawn) == len(set(drawn)) == 30


def test_a_rare_class_always_trains():
    table = table_of(counts=[50, 2, 1])
    for index in range(30):
        train, _ = outer_split(table, index, test_fraction=0.5, seed=1)
        assert set(table.y[train]) == {0, 1, 2}


def test_a_class_with_fewer_rows_than_folds_validates_in_different_folds():
    table = table_of(counts=[50, 2])
    held = [table.y[rows].sum() for _, rows in folds(table, 5, np.random.default_rng(0))]
    assert sorted(held) == [0, 0, 0, 1, 1]


def test_impossible_splits_are_refused():
    rng = np.random.default_rng(0)
    with pytest.raises(InputError, match="at least 3 groups, and has only 2"):
        folds(table_of(10, groups=np.arange(10) % 2), 3, rng)
    with pytest.raises(InputError, match="at least 2 folds"):
        folds(table_of(10), 1, rng)
    with pytest.raises(InputError, match="at least 2 rows"):
        outer_split(table_of(1), 0, test_fraction=0.1, seed=1)
    with pytest.raises(InputError, match="scheme"):
        resample_rows(10, scheme="jackknife", rng=rng)


@pytest.mark.parametrize("protocol", [{"test_fraction": 0.25}, {"folds": 4}])
def test_a_sample_thins_both_sides_and_keeps_the_shares_of_the_classes(protocol):
    table, kept = table_of(counts=[800, 200]), []
    for index in range(2):
        sides = partition(table, Splits(**protocol, sample=100), index)
        for side, whole in zip(sides, partition(table, Splits(**protocol), index), strict=True):
            assert set(side) <= set(whole)
            assert np.bincount(table.y[side]) == pytest.approx(
                np.bincount(table.y[whole]) / 10, abs=1
            )
        kept.append(set(np.concatenate(sides)))
    assert [len(rows) for rows in kept] == [100, 100]
    assert len(kept[0] & kept[1]) < 30
    ample, whole = (partition(table, Splits(**protocol, sample=n), 0) for n in (5000, None))
    np.testing.assert_array_equal(np.concatenate(ample), np.concatenate(whole))


def test_a_sample_has_its_size_in_an_early_split_by_time_and_keeps_a_lone_group_whole():
    timed = replace(table_of(1000), times=np.arange(1000))
    train, test = partition(timed, Splits(count=5, time="day", sample=120), 0)
    assert (len(train), len(test), train.max() < test.min()) == (100, 20, True)
    grouped = table_of(50, groups=np.arange(50) // 10)
    assert [*map(len, partition(grouped, Splits(folds=5, sample=25), 0))] == [20, 10]


@pytest.mark.parametrize("seed", range(5))
def test_a_class_that_is_rare_in_every_group_is_in_every_fold(seed):
    groups, y = np.repeat(np.arange(20), 6), np.zeros(120, dtype=np.int64)
    y[6 * np.random.default_rng(seed).choice(20, 5, replace=False)] = 1
    table = Table(np.zeros((120, 0)), y, (), "y", ("ok", "worn"), groups)
    parts = folds(table, 5, np.random.default_rng(seed))
    assert [(len(test), y[test].sum()) for _, test in parts] == [(24, 1)] * 5
