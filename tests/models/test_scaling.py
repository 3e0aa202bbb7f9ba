"""Robust scaling, against plain loops and against what could wreck it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pipeline import NCLRegressor
from pipeline.models.bins import Bins
from pipeline.models.ensemble import Ensemble
from pipeline.models.scaling import Scaling

RNG = np.random.default_rng(0)


def robustly(x, weights=None):
    return Scaling.fit(x, np.ones(len(x)) if weights is None else weights, "robust")


def test_it_equals_a_plain_loop_and_a_weight_counts_as_copies():
    x, counts = RNG.standard_cauchy((41, 3)).round(), RNG.integers(1, 4, 41)
    for column, scaled in zip(x.T, robustly(x, counts).apply(x).T, strict=True):
        values = sorted(np.repeat(column, counts))
        median = values[(len(values) - 1) // 2]
        distances = sorted(abs(value - median) for value in values if value != median)
        scale = distances[-(-9 * len(distances) // 10) - 1]
        centre = np.mean([min(max(value, median - scale), median + scale) for value in values])
        z = (column - centre) / scale
        assert_allclose(scaled, z / np.sqrt(1 + (z / 5) ** 2), atol=1e-12)


def test_an_outlier_moves_no_other_row_and_stays_within_the_limit():
    x = RNG.normal(size=(200, 1))
    wild = np.vstack([x, [[1e200]]])
    scaled = robustly(wild).apply(wild)
    assert_allclose(scaled[:-1], robustly(x).apply(x), atol=0.05)
    assert scaled[-1, 0] == pytest.approx(5)


def test_an_indicator_keeps_its_size_and_a_constant_stays_zero():
    x = np.column_stack([np.arange(1000) < rows for rows in (0, 1, 30, 500, 999)]) * 1.0
    scaled = robustly(x).apply(x)
    assert_allclose(np.ptp(scaled, axis=0), [0, 1, 1, 1, 1], atol=0.02)
    assert_allclose(scaled.mean(axis=0), 0, atol=0.002)


def test_a_column_of_mostly_zeros_gets_bins_for_its_other_values():
    x = np.where(np.arange(2000) < 60, RNG.uniform(1, 2, 2000), 0)[:, None]
    assert len(Bins.fit(x, np.ones(2000), 24)) == 1
    bins = Bins.fit(x, np.ones(2000), 24, cap_ties=True)
    assert len(bins) >= 10
    assert_array_equal(bins.lows[1:], bins.highs[:-1])
    assert (bins.lows[0], bins.highs[-1]) == (0, np.float32(x.max()))


def test_a_wild_input_costs_little_and_the_stored_model_keeps_the_limit():
    x = RNG.normal(size=(400, 2))
    y = x[:, 0] + 0.1 * RNG.normal(size=400)
    x[0, 0] = 1e9

    def fitted(standardize):
        return NCLRegressor(standardize=standardize, bins=0, weight_decay=1e-3).fit(
            x[:200], y[:200]
        )

    model = fitted("robust")
    assert fitted(True).score(x[200:], y[200:]) < 0.1 < 0.95 < model.score(x[200:], y[200:])
    stored = Ensemble.from_arrays(*model._ensemble.to_arrays())
    assert_array_equal(stored.predict_members(x), model.predict_members(x))
