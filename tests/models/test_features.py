"""Categories that are stored as codes, against the same rows with their indicators written out."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from models.plain import fit, plain_weights, problem
from numpy.testing import assert_allclose, assert_array_equal

from pipeline.data.columns import Encoder
from pipeline.models import fitting
from pipeline.models.batch import Batch
from pipeline.models.engines.fused.stepper import FusedStepper
from pipeline.models.fitting import fit_many
from pipeline.models.problem import prepare

# A category with a main level, a number with gaps, a wide category, one that never varies, one
# with a level that no row has, one with no levels, and a number.
LEVELS = (0, 1, 2), None, tuple(range(0, 40, 2)), (0,), (0, 1, 7), (), None
ENCODER = Encoder((0.5,) * 7, LEVELS, marked=(1,))


def table(n_rows=150, seed=0):
    rng = np.random.default_rng(seed)
    main = rng.choice([0, 1, 2, np.nan], n_rows, p=[0.1, 0.75, 0.1, 0.05])
    gapped = np.where(rng.random(n_rows) < 0.2, np.nan, rng.normal(size=n_rows))
    wide, pair, last = (
        rng.integers(40, size=n_rows),
        rng.integers(2, size=n_rows),
        rng.random(n_rows),
    )
    x = np.column_stack([main, gapped, wide, 0 * pair, pair, pair, last])
    return x, (main == 2) + np.sin(wide) + pair * last


def written_out(x):
    columns = []
    for values, levels in zip(x.T, LEVELS, strict=True):
        filled = [np.nan_to_num(values, nan=0.5)]
        columns += filled if levels is None else [values == level for level in levels]
    return np.column_stack([*columns, np.isnan(x[:, 1])])


def test_features_are_the_indicators_that_they_stand_for():
    x, _ = table()
    assert_array_equal(ENCODER.features(x), written_out(x))
    assert_array_equal(ENCODER.features(x)[5:9], written_out(x)[5:9])
    assert ENCODER.features(x[:0]).shape == np.asarray(ENCODER.features(x[:0])).shape == (0, 30)


@pytest.mark.parametrize(
    "options",
    [
        *({"standardize": kind, "bins": 4} for kind in (True, False, "range", "robust")),
        {"n_layers": 2, "n_hidden": 19, "n_classes": 3, "batch_size": 50, "dropout": 0.2},
        {"batch_size": 1, "optimizer": "sgd", "early_stopping": True},
        {"architecture": "tabm", "n_layers": 2, "bins": 3},
        {"extras": {"row_weights": np.linspace(0.2, 3, 150)}, "bootstrap": True},
        {"penalty": "rosen"},
        {"activation": "elu", "bins": 3},
    ],
    ids=str,
)
def test_codes_train_and_predict_as_their_indicators_do(options):
    (x, y), (new, _) = table(), table(seed=1)
    new[:5, 3], new[5:9, 4] = 1, 7
    options = options | {"steps": 20, "learning_rate": 0.01, "weight_decay": 0.01}
    coded, dense = (
        fit(problem((rows, y), **options)) for rows in (ENCODER.features(x), written_out(x))
    )
    assert_allclose(coded.ensemble.weights, dense.ensemble.weights, atol=1e-4)
    assert_allclose(coded.history, dense.history, rtol=1e-4)
    assert_allclose(
        coded.ensemble.predict_members(ENCODER.features(new)),
        coded.ensemble.predict_members(written_out(new)),
        atol=1e-12,
    )


def test_the_kernels_look_ups_equal_a_loop_of_modules():
    x, y = table()
    options = {
        "steps": 20,
        "shuffle": False,
        "batch_size": 64,
        "n_hidden": 13,
        "weight_decay": 0.01,
    }
    result = fit(problem((ENCODER.features(x), y), **options))
    assert_allclose(
        result.ensemble.weights, plain_weights(problem((written_out(x), y), **options)), atol=1e-4
    )


def test_the_kernel_follows_a_binned_input_beyond_its_edges():
    x, y = table()
    x[:, 6] = np.sinh(np.linspace(-3, 3, 150)) * (-1) ** np.arange(150)
    timed = {"origin": np.abs(x[:, 6]).argsort().argsort(), "timed": True}
    options = {"bins": 5, "early_stopping": True, "steps": 10, "extras": timed}
    data = ENCODER.features(x), y
    fused, dense = (fit(problem(data, engine=name, **options)) for name in ("fused", "autograd"))
    assert_allclose(fused.history, dense.history, rtol=1e-4)


def test_a_fit_with_codes_does_not_depend_on_its_batch():
    tables = [table(seed=seed) for seed in range(3)]
    tasks = [problem((ENCODER.features(x), y), bins=3, batch_size=32) for x, y in tables]
    for together, task in zip(fit_many(tasks), tasks, strict=True):
        assert_array_equal(together.ensemble.weights, fit(task).ensemble.weights)


def test_what_one_fit_learnt_of_the_rows_serves_only_fits_that_would_learn_the_same():
    x, y = table()
    shared = ENCODER.features(x)
    changes = [{}, {"bins": 3}, {"bins": 4}, {"standardize": "robust", "bins": 4}, {}]
    changes += [{"early_stopping": True, "seed": seed} for seed in (0, 1)]
    changes += [{"n_classes": count, "class_weight": "balanced"} for count in (2, 7)]
    for task in (problem((shared, y), **options) for options in changes):
        again, afresh = (prepare(one).start for one in (task, replace(task, x=ENCODER.features(x))))
        assert_array_equal(again.inputs.shift, afresh.inputs.shift)
        assert_array_equal(again.bins.lows, afresh.bins.lows)


def test_indicators_are_never_written_out():
    rows, levels = 5000, 2000
    codes = np.random.default_rng(0).integers(levels, size=(rows, 1)).astype(float)
    encode = Encoder((0.0,), (tuple(range(levels)),)).features
    fit(problem((encode(codes[:9]), codes[:9, 0]), steps=1)).ensemble.predict_members(
        encode(codes[:9])
    )
    tracemalloc.start()
    result = fit(problem((encode(codes), codes[:, 0]), steps=3, bins=4))
    result.ensemble.predict_members(encode(codes))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows * levels  # less than a byte for each indicator of each row


@pytest.mark.parametrize(("engine", "together"), [("fused", 6), ("torch", 2)])
def test_fewer_fits_are_read_at_once_where_indicators_are_written_out(
    engine, together, monkeypatch
):
    x, y = table()
    monkeypatch.setattr(fitting, "WINDOW_ELEMENTS", 2 * written_out(x).size)
    task = problem((ENCODER.features(x), y), steps=1, n_members=2, n_hidden=2, engine=engine)
    tasks = iter([task] * 6)
    next(fit_many(tasks))
    assert len(list(tasks)) == 6 - together


def test_look_ups_have_room_for_inputs_that_scaling_made_nan():
    x = np.arange(40.0)
    batch = Batch([prepare(problem((x[:, None], x), bins=4))])
    batch.rows["train"].x[0].numbers[:] = np.nan
    data = FusedStepper(batch).data["train"]
    assert 2 * 40 < data.starts[-1, -1] < len(data.places)
