"""The verdicts and the leaderboard of a record, and the numbers shown beside them."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from records import SPACE, dataset, make_plan, make_record, noted
from running import plan_of, run_here
from scipy import stats

from pipeline import load_results
from pipeline.analysis.metrics import METRICS
from pipeline.display.tables import grid
from pipeline.errors import InputError
from pipeline.record.schema import Dimension, MethodSpec
from pipeline.report import findings
from pipeline.report.scores import difference_table, summary_table
from pipeline.report.settings import chosen_table
from pipeline.report.terminal import print_summary
from pipeline.report.warnings import warnings
from pipeline.results.edges import can_widen
from pipeline.results.frames import Results
from pipeline.results.leaderboard import Leaderboard

NAN = np.nan


def results_of(folder, **errors):
    """With these RMSEs by dataset, method and split. NaN has diverged, and None was not run."""

    def change(arm, split, outcome):
        error = errors[arm.dataset][arm.method][split]
        return (
            None if error is None else replace(outcome, final=0 * outcome.final + outcome.y + error)
        )

    first = next(iter(errors.values()))
    count = len(next(iter(first.values())))
    datasets = [dataset(name, kind="synthetic", splits=count) for name in errors]
    options = {"methods": first, "change": change, "repeats": 0, "trials": 0}
    return Results(make_record(folder, datasets=datasets, **options))


def test_every_view_shows_the_same_verdicts(tmp_path):
    errors = {"bagging": [2, 3.1, 4, 5.1], "independent": [1.5, 1.7, 3.4, 3.8], "ncl": [1, 2, 3, 4]}
    (comparison,) = results_of(tmp_path, a=errors).deciding
    verdicts = load_results(tmp_path)["verdicts"]
    assert list(verdicts) == ["dataset", "method", "verdict", "other", "difference", "low", "high"]
    assert verdicts[["method", "verdict", "other"]].values.tolist() == [
        ["ncl", "unsure", "independent"],
        ["independent", "unsure", "ncl"],
        ["bagging", "behind", "ncl"],
    ]
    ends = stats.ttest_rel(errors["bagging"], errors["ncl"]).confidence_interval(0.96)
    assert verdicts.iloc[2, 4:].tolist() == pytest.approx([1.05, *ends])
    assert (
        findings.finding(comparison) == "ncl leads, but is not shown to be better than independent."
    )
    assert summary_table([comparison]).marks == {(0, 3): "italic", (0, 2): "italic"}
    assert summary_table([comparison.among({"ncl", "bagging"})]).marks == {(0, 2): "bold"}
    assert difference_table([comparison], ["independent", "bagging"], "ncl").marks == {
        (0, 2): "bold"
    }


def test_a_baseline_gets_one_test_however_many_other_methods_ran(tmp_path):
    errors = {"independent": [2, 3, 4, 5], "ncl": [1.7, 2.4, 3.2, 4.6]}
    errors |= {"bagging": [1, 5, 3, 7], "single": [4, 2, 6, 4]}
    results_of(tmp_path, a=errors)
    tables = load_results(tmp_path)
    assert set(tables["verdicts"]["verdict"]) == {"unsure"}
    ends = stats.ttest_rel(errors["ncl"], errors["independent"]).confidence_interval(0.96)
    (row,) = tables["baseline_verdicts"].values.tolist()
    assert row == ["a", "ncl", "ahead", "independent", *map(pytest.approx, (-0.525, *ends))]


@pytest.mark.parametrize(("lost", "column"), [(NAN, "n_diverged"), (None, "n_missing")])
def test_a_method_that_lost_its_hardest_split_does_not_win_by_that(tmp_path, lost, column):
    results = results_of(tmp_path, a={"bagging": [3, 3.1, 3, 9], "ncl": [2, 2, 2, lost]})
    (comparison,) = results.deciding
    assert [one[1:3] for one in comparison.verdicts.values()] == [
        ("bagging", "unsure"),
        ("ncl", "unsure"),
    ]
    assert list(results.leaderboard.frame["method"]) == ["bagging", "ncl"]
    assert summary_table([comparison]).frame["ncl"][0].endswith("†")
    (found,) = results.summary.query("method == 'ncl' and metric == 'rmse'").to_dict("records")
    assert (found["mean"], found["n_splits"], found[column]) == (pytest.approx(2), 3, 1)


def test_no_error_is_said_to_be_more_than_all_of_it_lower(tmp_path):
    errors = {"ncl": [0.1, 0.1, 4], "independent": [1.45] * 3}
    (comparison,) = results_of(tmp_path, a=errors).deciding
    assert comparison.verdicts["ncl"].low == pytest.approx(-1.45)
    assert comparison.baseline_verdicts[0].low == pytest.approx(-1.45)
    assert grid(difference_table([comparison], ["ncl"], "independent"))[1][1] == "0.0 (−1.4 to 5.5)"
    assert METRICS["auc"].possible(-2, 0.5, 0.9) == pytest.approx((-0.9, 0.1))


def test_the_margin_decides_what_is_equal_and_changes_no_key(tmp_path):
    (comparison,) = results_of(
        tmp_path / "a", a={"ncl": [1, 2, 3], "single": [1.03, 2.031, 3.029]}
    ).deciding
    assert findings.finding(comparison) == "ncl is best."
    wider = replace(comparison, margin=0.02)
    assert findings.finding(wider) == "ncl leads, but is equal within 2% to single."
    usual, given = plan_of(tmp_path, defaults=2), plan_of(tmp_path, defaults=2, margin=0)
    assert (usual.margin, given.margin, usual.arms) == (0.01, 0, given.arms)
    with pytest.raises(InputError, match="margin"):
        plan_of(tmp_path, margin=1)


def test_a_lead_that_copies_decide_is_no_finding(tmp_path):
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.normal(size=(150, 3)), columns=["a", "b", "y"])
    pd.concat([rows, rows[:110], rows[:110]]).to_csv(tmp_path / "noise.csv", index=False)
    methods = {
        "near": {"estimator": "sklearn.neighbors.KNeighborsRegressor", "space": {"n_neighbors": 1}},
        "ridge": {"estimator": "sklearn.linear_model.Ridge"},
    }
    data = {"noise": {"path": "noise.csv", "target": "y"}}
    keys = {"splits": {"count": 6, "test_fraction": 0.15}, "resampling": {"repeats": 0}}
    record, _ = run_here(tmp_path, datasets=data, methods=methods, **keys)
    (comparison,) = Results(record).deciding
    assert comparison.pairs["near", "ridge"].high < 0
    assert [one.verdict for one in comparison.verdicts.values()] == ["unsure", "unsure"]
    assert comparison.verdicts["near"].high > 0
    outcome = record.read_outcome(record.plan.arms[0], 0)
    misses = outcome.final[0, 0] - outcome.y
    new = np.abs(misses) > 1e-9
    assert comparison.without_copies["near"][0] == pytest.approx(np.sqrt(np.mean(misses[new] ** 2)))
    assert comparison.results["near"].splits[0].copied_share == pytest.approx(1 - new.mean())

    lost = "The record's table of noise is missing or damaged"
    assert lost not in " ".join(warnings(Results(record)))
    record.table_path(comparison.dataset).unlink()
    assert lost in " ".join(warnings(Results(record)))


def test_the_leaderboard_has_geometric_means_and_mean_ranks(tmp_path):
    means = {"a": (1, 2, 4), "b": (30, 10, 30), "c": (2, 3, 9), "d": (0, 1, 2)}
    errors = {
        name: {method: [mean] * 2 for method, mean in zip("xyz", row, strict=True)}
        for name, row in means.items()
    }
    board = results_of(tmp_path, **errors).leaderboard
    frame = load_results(tmp_path)["leaderboard"]
    assert list(frame) == ["method", "relative_error", "low", "high", "mean_rank", "n_datasets"]
    assert set(frame["method"][:2]) == {"x", "y"}
    ratios = [4, 3, 4.5]  # The error of 0 on d gives none.
    ends = np.exp(stats.ttest_1samp(np.log(ratios), 0).confidence_interval())
    assert frame.iloc[2, 1:].tolist() == pytest.approx([stats.gmean(ratios), *ends, 11.5 / 4, 4])
    assert list(frame["low"][:2]) == [1, 1]
    assert "so d counts only for ranks" in findings.leaderboard_table(board).caption


def test_one_huge_ratio_does_not_save_a_method_that_loses_everywhere(tmp_path):
    ratios = [1.02, 1.03, 1.05, 1.08, 1.1, 50]
    errors = {f"d{at}": {"x": [1], "y": [ratio]} for at, ratio in enumerate(ratios)}
    assert results_of(tmp_path, **errors).leaderboard.verdicts == {"x": "best", "y": "behind"}


def test_a_method_that_lacks_a_dataset_changes_no_other_and_cannot_lead(tmp_path):
    whole = {"x": [2, 2], "y": [3, 3]}
    results = results_of(tmp_path, a=whole | {"z": [1, 1]}, b=whole | {"z": [1, None]})
    rows = results.leaderboard.frame[["method", "relative_error", "mean_rank", "n_datasets"]]
    assert rows.round(6).values.tolist() == [["x", 1, 1, 2], ["y", 1.5, 2, 2], ["z", 0.5, 1, 1]]
    assert "of the methods that have every score, x leads" in findings.conclusion(
        results.leaderboard
    )


def test_a_lone_method_is_said_to_be_alone_and_its_scores_are_given(tmp_path, capsys):
    results = results_of(tmp_path, a={"x": [1, 3]}, b={"x": [4, 8]})
    assert "x is the only method" in findings.conclusion(results.leaderboard)
    print_summary(results)
    assert capsys.readouterr().out.splitlines()[:2] == [
        "On a, only x has a score: its RMSE is 2.0 ± 1.0.",
        "On b, only x has a score: its RMSE is 6.0 ± 2.0.",
    ]


def test_a_reference_that_lacks_a_dataset_gives_no_ratio_there(tmp_path):
    whole, holed = {"x": [2, 2], "z": [1, 1]}, {"x": [9, 9], "z": [1, None]}
    board = Leaderboard(results_of(tmp_path, a=whole, b=whole, c=holed).deciding, against="z")
    assert list(board.frame["relative_error"]) == pytest.approx([2, 1])
    caption = findings.leaderboard_table(board).caption
    assert "geometric mean over 2 datasets" in caption
    assert "The reference lacks a score on c, which gives no ratio." in caption


def test_ratios_are_of_what_a_score_lacks():
    assert METRICS["auc"].shortfall(0.9) == pytest.approx(0.1)
    assert METRICS["auc"].tolerance(0.9, 0.01) == pytest.approx(0.001)
    assert METRICS["nll"].shortfall(-1) / METRICS["nll"].shortfall(-1 - np.log(2)) == pytest.approx(
        2
    )


def test_a_large_troubled_run_ends_in_one_screen_with_like_warnings_gathered(tmp_path, capsys):
    methods = [f"{'a-long-name-' * 5}{number}" for number in range(14)]
    names = [f"set-{number}" for number in range(4)]
    lost = [(name, method, 0) for name in names for method in methods[:3]]
    options = {"trials": 0, "repeats": 0, "missing": lost[:6], "diverged": lost[6:]}
    datasets = [dataset(name, splits=2) for name in names]
    results = Results(make_record(tmp_path, datasets=datasets, methods=methods, **options))
    assert [line[:25] for line in warnings(results)][:2] == [
        "6 of 112 results are miss",
        "6 of 112 results have no ",
    ]
    print_summary(results)
    lines = capsys.readouterr().out.splitlines()
    assert (len(lines) <= 20, max(map(len, lines)) <= 80) == (True, True)
    assert lines[0].endswith("verdict")
    assert sum(line.startswith("Warning") for line in lines) == len(warnings(results))


def test_the_last_screen_names_where_a_method_and_its_baseline_differ(tmp_path, capsys):
    low, high, mixed = [1, 1.1, 1.2, 1.3], [2, 2.2, 2.3, 2.3], [1.5, 0.7, 1.6, 0.8]
    pairs = {"a": (low, mixed), "b": (high, low), "c": (low, high), "d": (mixed, low)}
    lost = {
        f"other-{at}": [1, 1, 1, None if at else NAN] for at in range(14)
    }  # It fills the screen.
    errors = {
        name: {"ncl": ncl, "independent": independent} | lost
        for name, (ncl, independent) in pairs.items()
    }
    print_summary(results_of(tmp_path, **errors))
    lines = capsys.readouterr().out.splitlines()
    finding = "ncl against its baseline independent: ahead on c; behind on b; unsure on 2 datasets."
    assert finding in " ".join(lines)
    assert len(lines) <= 20


def test_the_rows_that_make_a_split_bad_are_named(tmp_path):
    def change(arm, split, outcome):
        errors = np.where((np.arange(20) == 7) & (split == 2), 9.0, 1.0)
        return replace(outcome, final=0 * outcome.final + outcome.y + errors)

    record = make_record(
        tmp_path, datasets=[dataset("a")], methods=["ncl"], change=change, repeats=0
    )
    results, outcome = Results(record), record.read_outcome(record.plan.arms[0], 2)
    row, target = outcome.test_rows[7], outcome.y[7]
    first = load_results(tmp_path)["bad_rows"].iloc[0, 2:].tolist()
    assert first == pytest.approx([2, 5, row, 0.81, target, target + 9])
    assert grid(findings.bad_rows_table(results))[1][-1].startswith(f"row {row}: 81% (")
    assert f"row {row} of a (split 2)" in " ".join(warnings(results))


def test_the_chosen_settings_are_true_medians_with_whole_numbers_whole(tmp_path):
    def change(arm, split, outcome):
        chosen = {"n_members": [1, 1, 13, 15][split], "n_hidden": 1024}
        return noted(outcome, params=outcome.metadata.params | chosen)

    options = {"datasets": [dataset("a", splits=4)], "methods": ["ncl"], "repeats": 0}
    rows = grid(chosen_table(Results(make_record(tmp_path, change=change, **options)).arms))
    assert rows[-2:] == [["hidden units", "1024"], ["members M", "7 (1 to 15)"]]


@pytest.mark.parametrize(
    ("estimator", "name", "dimension", "wider"),
    [
        ("", "lam", SPACE["lam"], ""),
        ("", "lam", Dimension(low=0.2, high=0.8), "low high"),
        ("", "gamma", Dimension(low=0, high=0.6), ""),
        ("", "dropout", Dimension(low=0, high=0.5), "high"),
        ("", "n_members", SPACE["n_members"], "high"),
        ("", "n_layers", Dimension(choices=(0, 1, 2)), "high"),
        ("", "nll_beta", Dimension(low=0, high=1), ""),
        ("", "learning_rate", SPACE["learning_rate"], "low high"),
        (
            "sklearn.ensemble.RandomForestRegressor",
            "max_features",
            Dimension(low=0.3, high=1),
            "low",
        ),
        ("sklearn.tree.ExtraTreeRegressor", "max_leaf_nodes", Dimension(choices=(2, 4, 8)), "high"),
        ("sklearn.linear_model.Ridge", "alpha", Dimension(low=0, high=1), "high"),
        ("sklearn.tree.Withdrawn", "max_leaf_nodes", Dimension(choices=(2, 4, 8)), "low high"),
        ("lightgbm", "subsample", Dimension(low=0.5, high=1), "low"),
        ("lightgbm", "min_child_samples", Dimension(low=1, high=9, integer=True), "high"),
        ("mine.py:Mine", "gamma", Dimension(low=1e-3, high=1, scale="log"), "low high"),
    ],
)
def test_a_range_that_ends_at_its_natural_bound_is_not_too_narrow(
    estimator, name, dimension, wider
):
    arm = make_plan(methods=["ncl"]).arms[0]
    arm = arm.model_copy(update={"search": arm.search | {name: dimension}})
    ends = dimension.choices or (dimension.low, dimension.high)
    method = MethodSpec(name="it", estimator=estimator)
    edges = {"low": ends[0], "high": ends[-1]}
    assert [
        edge for edge in edges if can_widen(arm, method, name, edge, edges[edge])
    ] == wider.split()
