"""The tables, against plain loops over the stored predictions."""

import tracemalloc
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from records import dataset, make_record
from scipy import special, stats
from sklearn import metrics

from pipeline import load_results
from pipeline.record.schema import Sweep
from pipeline.results.frames import Results


def outcomes(record, data, method):
    (arm,) = [u for u in record.plan.arms if (u.dataset, u.method, u.sweep) == (data, method, "")]
    return [record.read_outcome(arm, split) for split in range(arm.n_splits)]


def rmse(outcome):
    each = [metrics.root_mean_squared_error(outcome.y, fit.mean(0)) for fit in outcome.final]
    return np.mean(each)


def row(frame, **wanted):
    (found,) = [each for each in frame.to_dict("records") if wanted.items() <= each.items()]
    return found


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    datasets = [
        dataset("curve", kind="synthetic", splits=4),
        dataset("houses", splits=4),
        dataset("kinds", task="classification"),
    ]
    sweeps = [Sweep(name="lam", grid={"lam": [0, 0.9]})]
    folder = tmp_path_factory.mktemp("tables")
    return make_record(folder, datasets=datasets, sweeps=sweeps, initialisations=2)


@pytest.fixture(scope="module")
def tables(record):
    return load_results(record.folder)


def test_the_promised_columns_come_first(tables):
    terms = "n_members scheme repeats mse bias2 noise variance covariance ambiguity"
    promised = {
        "summary": "dataset method metric mean se n_splits n_diverged",
        "decomposition": f"dataset method split {terms} mse_low mse_high bias2_low bias2_high",
        "diversity": "dataset method split loss term value low high",
        "best_params": "dataset method split",
        "sweep_lam": f"dataset method split {terms}",
    }
    for name, columns in promised.items():
        assert list(tables[name])[: len(columns.split())] == columns.split()


def test_the_summary_is_the_mean_and_standard_error_over_splits(record, tables):
    errors = [rmse(each) for each in outcomes(record, "houses", "ncl")]
    found = row(tables["summary"], dataset="houses", method="ncl", metric="rmse")
    assert [found["mean"], found["se"]] == pytest.approx([np.mean(errors), stats.sem(errors)])

    def mean_of(score):
        stored = outcomes(record, "kinds", "bagging")
        chances = [(o.y, special.softmax(fit.mean(0), axis=1)) for o in stored for fit in o.final]
        return np.mean([score(*each) for each in chances])

    expected = {
        "log_loss": mean_of(metrics.log_loss),
        "error_rate": mean_of(lambda y, p: metrics.zero_one_loss(y, p.argmax(1))),
    }
    for metric, value in expected.items():
        found = row(tables["summary"], dataset="kinds", method="bagging", metric=metric)
        assert found["mean"] == pytest.approx(value)


@pytest.mark.parametrize(("data", "noise"), [("curve", 0.25), ("houses", 0)])
def test_the_decomposition_is_the_sample_covariance_of_the_members(record, tables, data, noise):
    outcome = outcomes(record, data, "ncl")[2]
    repeats, members, rows = outcome.resampled.shape
    target = outcome.truth if noise else outcome.y
    matrix = np.mean([np.cov(outcome.resampled[:, :, at].T) for at in range(rows)], axis=0)
    ensemble = outcome.resampled.mean(1)
    expected = {
        "variance": np.trace(matrix) / members,
        "covariance": matrix[~np.eye(members, dtype=bool)].mean(),
        "bias2": np.mean((ensemble.mean(0) - target) ** 2) - matrix.mean() / repeats,
        "mse": np.mean((ensemble - target) ** 2) + noise,
        "ambiguity": outcome.resampled.var(1).mean(),
        "n_members": members,
    }
    found = row(tables["decomposition"], dataset=data, method="ncl", split=2)
    assert {name: found[name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize(("data", "overlap"), [("curve", 0), ("houses", 1 / 9)])
def test_paired_differences_allow_for_shared_rows_and_for_all_pairs(record, tables, data, overlap):
    errors = {
        m: np.array([rmse(o) for o in outcomes(record, data, m)]) for m in record.plan.methods
    }
    expected = {}
    for method, other in combinations(errors, 2):
        gaps = errors[method] - errors[other]
        spread = stats.t(3, gaps.mean(), np.sqrt((1 / 4 + overlap) * gaps.var(ddof=1)))
        p = 2 * min(spread.cdf(0), spread.sf(0))
        expected[method, other] = [gaps.mean(), *spread.interval(0.95), p]
    holm = 0
    for rank, (method, other) in enumerate(sorted(expected, key=lambda pair: expected[pair][3])):
        holm = min(1, max(holm, (6 - rank) * expected[method, other][3]))
        found = row(tables["paired"], dataset=data, metric="rmse", method=method, other=other)
        names = ("difference", "low", "high", "p", "p_holm")
        assert [found[name] for name in names] == pytest.approx([*expected[method, other], holm])


def test_best_params_are_those_of_the_best_trial(tables):
    trials = tables["trials"].query("dataset == 'houses' and method == 'ncl' and split == 1")
    best = trials.loc[trials["value"].idxmin()]
    found = row(tables["best_params"], dataset="houses", method="ncl", split=1)
    for name in ("lam", "n_members", "n_hidden", "learning_rate"):
        assert found[name] == best[name]


def test_other_datasets_and_methods_change_no_row(tmp_path, tables):
    alone = [dataset("houses", splits=4)]
    make_record(tmp_path, datasets=alone, methods=["ncl"], initialisations=2)
    for name, frame in load_results(tmp_path).items():
        if name in ("summary", "scores", "decomposition", "diversity"):
            whole = tables[name].query("dataset == 'houses' and method == 'ncl'")
            pd.testing.assert_frame_equal(frame, whole.reset_index(drop=True), check_exact=True)


def test_a_point_of_a_sweep_finds_its_headline_arm(record):
    plan, point = record.plan, record.plan.arms[-1]
    found = plan.headline(point)
    assert (found.dataset, found.method, found.sweep) == (point.dataset, point.method, "")


def test_trials_are_held_in_little_memory(tmp_path):
    record = make_record(tmp_path, methods=["ncl"], trials=200, repeats=0)
    results = Results(record)
    tracemalloc.start()
    arms = results.arms
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 500 * len(results.trials)  # As objects, they take 2,500 bytes each.
    for result in arms:
        assert dict(result.searches) == {at: record.read_trials(result.arm, at) for at in range(3)}
