"""The tables, against plain loops over the stored predictions."""

import re
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from records import dataset, make_record
from scipy import special, stats
from sklearn import metrics

from pipeline import load_results
from pipeline.record.schema import Sweep
from pipeline.report.paper import summary_table
from pipeline.report.verdicts import baseline_verdicts, verdict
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


def standing_of(folder, errors):
    """With these RMSEs by method and split. NaN has diverged, and None was not run."""

    def change(arm, split, outcome):
        error = errors[arm.method][split]
        return error and replace(outcome, final=0 * outcome.final + outcome.y + error)

    datasets = [dataset("a", kind="synthetic", splits=4)]
    record = make_record(folder, datasets=datasets, methods=errors, change=change, repeats=0)
    return Results(record).contests[0].standings[0]


def test_the_best_and_those_not_distinguishable_from_it_are_marked(tmp_path):
    errors = {"bagging": [2, 3.1, 4, 5.1], "independent": [1.5, 1.7, 3.4, 3.8], "ncl": [1, 2, 3, 4]}
    standing = standing_of(tmp_path, errors)
    assert summary_table([standing]).marks == {(0, 3): "best", (0, 2): "tied"}
    assert "ncl has the lowest RMSE, 2.50 ± 0.65" in verdict(standing)
    assert "The lead over bagging is clear." in verdict(standing)
    (sentence,) = baseline_verdicts(standing)
    test = stats.ttest_rel(errors["ncl"], errors["independent"]).confidence_interval()
    assert sentence.startswith(
        "We cannot tell NCL from the independent ensemble: its RMSE may be from "
        f"{-test.low:.2f} ({-test.low / 2.6:.1%}) lower to {test.high:.2f} ({test.high / 2.6:.1%})"
    )
    assert re.search(r"About \d+ splits would settle", sentence)


@pytest.mark.parametrize(
    ("ncl", "words"),
    [
        (
            [1, 2.1, 3, 4.1],
            "NCL clearly beats the independent ensemble: its RMSE is lower by 0.950",
        ),
        ([3, 4.1, 5, 6.1], "NCL clearly loses to the independent ensemble: its RMSE is higher"),
        ([2.5, 2.8, 4.4, 4.9], "We cannot tell NCL from the independent ensemble"),
        ([2, 3, 4, 5], "their RMSE is the same on every split"),
        ([1, 2.1, 3, np.nan], "NCL diverged on 1 split"),
    ],
)
def test_the_report_says_what_the_evidence_supports(tmp_path, ncl, words):
    standing = standing_of(tmp_path, {"independent": [2, 3, 4, 5], "ncl": ncl})
    assert words in baseline_verdicts(standing)[0]


def test_a_difference_is_clear_however_many_other_methods_ran(tmp_path):
    two = {"independent": [2, 3, 4, 5], "ncl": [1.7, 2.4, 3.2, 4.6]}
    more = two | {"bagging": [1, 5, 3, 7], "single": [4, 2, 6, 4]}
    for name, errors in {"two": two, "more": more}.items():
        standing = standing_of(tmp_path / name, errors)
        assert 0.01 < standing.pairs["ncl", "independent"].p < 0.02
        assert "independent" not in standing.tied
        (sentence,) = baseline_verdicts(standing)
        assert "clearly beats" in sentence
        assert ("Holm" in sentence) == (name == "more")


@pytest.mark.parametrize(("lost", "column"), [(np.nan, "n_diverged"), (None, "n_missing")])
def test_a_method_that_lost_its_hardest_split_does_not_win_by_that(tmp_path, lost, column):
    standing = standing_of(tmp_path, {"bagging": [1, 1, 1, 9], "ncl": [2, 2, 2, lost]})
    assert standing.best == ["bagging"]
    assert summary_table([standing]).frame["ncl"][0].endswith("†")
    found = row(load_results(tmp_path)["summary"], method="ncl", metric="rmse")
    assert (found["mean"], found["n_splits"], found[column]) == (pytest.approx(2), 3, 1)
