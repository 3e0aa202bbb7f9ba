"""The rule by which a new row is unlike the training rows."""

import numpy as np
import pytest

from pipeline.data.ranges import Ranges
from pipeline.data.table import Column, Table


def ranges_of(values, column=None):
    x = np.array(values, float).reshape(len(values), -1)
    columns = (column or Column("a", "number"),) * x.shape[1]
    return Ranges.fit(Table(x, np.zeros(len(x)), columns, "y"))


def flags(ranges, values):
    return ranges.flagged(np.array(values, float)[:, None]).tolist()


@pytest.mark.parametrize(("unit", "zero"), [(1, 0), (1e-9, 0), (1, 1.7e9), (1e12, -3e13)])
def test_a_number_may_lie_twice_as_far_from_the_mean_as_any_on_its_side(unit, zero):
    ranges = ranges_of(zero + unit * np.array([1, 2, 3, 4, 15]))  # The limits are −3 and 25.
    assert flags(ranges, zero + unit * np.array([-3, 0, 25])) == [False] * 3
    assert flags(ranges, zero + unit * np.array([-999, -4.1, 26.1, np.nan])) == [True] * 4


def test_a_constant_allows_rounding_alone():
    assert flags(ranges_of([0.1] * 5), [np.float32(0.1), 0.101]) == [False, True]
    assert flags(ranges_of([0] * 5), [0, 1]) == [False, True]


def test_a_gap_or_new_level_is_ordinary_only_where_training_leads_one_to_expect_it():
    column, new = Column("a", "category", ("p", "q", "r")), [0, 1, 2, np.nan]
    assert flags(ranges_of([0, 0, 1, 1], column), new) == [False, False, True, True]
    assert flags(ranges_of([0, 0, 1], column), new) == [False] * 4
    assert flags(ranges_of([0, 0, 1, 1, np.nan], column), new) == [False] * 4
    assert flags(ranges_of([1, 2, np.nan]), [np.nan]) == [False]


@pytest.mark.parametrize("draw", ["standard_normal", "lognormal", "standard_cauchy"])
def test_ordinary_rows_are_rarely_flagged_however_heavy_the_tails(draw):
    x = getattr(np.random.default_rng(0), draw)(size=(2500, 200))
    # Even with Cauchy's tails, a value passes twice the extreme of n others once in n times.
    assert ranges_of(x[:500]).far(x[500:]).mean() < 1.2 / 500


def test_the_limits_give_away_no_exact_value():
    values = np.random.default_rng(0).uniform(20_000, 90_000, 50)
    ranges = ranges_of(values)
    assert ranges.low[0] % 1000 == ranges.high[0] % 1000 == 0
