"""`nclbench table` with several folders, and beside other people's scores."""

import io
from dataclasses import replace

import pandas as pd
import pytest
from records import dataset, make_record
from running import ROOT
from typer.testing import CliRunner

from pipeline import load_results
from pipeline.cli import app
from pipeline.errors import InputError
from pipeline.report.table_command import table_text
from pipeline.results.joins import join
from pipeline.results.stored import open_results

REFERENCE = ROOT / "results" / "reference"
HEADER = "dataset,fold,method,metric_error\n"


def csv_of(*folders, **options):
    return pd.read_csv(io.StringIO(table_text(*folders, form="csv", **options)))


def folder_of(path, methods, *, trials=2, change=None, **fields):
    options = {"methods": methods, "trials": trials, "repeats": 0, "change": change}
    return make_record(path, datasets=[dataset("a", **fields)], **options).folder


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    datasets = [dataset("a"), dataset("b", task="classification", metric="auc"), dataset("c")]
    options = {"methods": ["ncl", "single"], "trials": 0, "repeats": 0}
    return make_record(tmp_path_factory.mktemp("ours"), datasets=datasets, **options).folder


def test_two_folders_give_what_one_would_and_mark_unequal_budgets(tmp_path):
    old, new = (
        folder_of(tmp_path / "old", ["ncl"], trials=6),
        folder_of(tmp_path / "new", ["single"]),
    )
    joined = csv_of(old, new)
    apart = pd.concat([csv_of(old), csv_of(new)], ignore_index=True)
    pd.testing.assert_frame_equal(joined, apart.assign(fewer_trials=[False, True]))
    assert list(csv_of(old, new, leaderboard=True)["fewer_trials"]) == [False, True]
    for options in {}, {"leaderboard": True}, {"against": "ncl"}:
        text = table_text(old, new, **options)
        assert text.count(r"\ddagger") == 2
        assert "another method's 6: single had 2" in text


def test_a_name_in_two_folders_is_told_apart_and_only_shared_splits_count(tmp_path):
    old, new = folder_of(tmp_path / "old", ["ncl"], splits=4), folder_of(tmp_path / "new", ["ncl"])
    assert csv_of(old, new)[["method", "n_splits"]].values.tolist() == [
        ["ncl", 3],
        ["ncl (new)", 3],
    ]
    assert "share only the first 3 of the splits of a" in table_text(old, new)


@pytest.mark.parametrize(
    ("task", "names"),
    [("classification", ["single", "single"]), ("regression", ["single", "single (new)"])],
)
def test_two_estimators_share_a_name_only_if_their_tasks_differ(tmp_path, task, names):
    folders = {}
    for name, data in ("old", dataset("a")), ("new", dataset("b", task=task)):
        options = {"specs": {"single": {"estimator": f"{name}.Model"}}, "trials": 0, "repeats": 0}
        record = make_record(tmp_path / name, datasets=[data], methods=["single"], **options)
        folders[name] = open_results(record.folder).comparisons[:1]
    assert [method for one in join(folders)[0] for method in one.results] == names


def test_a_renamed_method_is_still_its_own_folders_baseline_and_source(tmp_path):
    options = {"trials": 2, "repeats": 0, "specs": {"bagging": {"baseline_method": "single"}}}
    new = make_record(
        tmp_path / "new", datasets=[dataset("a")], methods=["single", "bagging"], **options
    )
    single, bagging = new.plan.arms
    arms = single, bagging.model_copy(update={"sources": ("single",)})
    new.write_plan(new.plan.model_copy(update={"arms": arms}))
    folders = {"old": folder_of(tmp_path / "old", ["single"]), "new": new.folder}
    (joined,), _ = join({name: open_results(at).comparisons[:1] for name, at in folders.items()})
    assert [(one.method, one.other) for one in joined.baseline_verdicts] == [
        ("bagging", "single (new)")
    ]
    assert "bagging draws on all the trials of single (new)." in table_text(
        *folders.values(), form="md"
    )


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"digest": "other"}, "a is different data in old and new"),
        ({"metric": "mae"}, "different metric in old and new: rmse and mae"),
        (
            {
                "change": lambda arm, split, one: replace(
                    one, test_rows=one.test_rows + (split == 1)
                )
            },
            "the test rows of split 1 differ",
        ),
    ],
)
def test_folders_that_cannot_be_paired_are_refused(tmp_path, fields, message):
    old, new = (
        folder_of(tmp_path / "old", ["ncl"]),
        folder_of(tmp_path / "new", ["single"], **fields),
    )
    with pytest.raises(InputError, match=message):
        table_text(old, new, leaderboard=True)


def test_the_committed_tables_join_by_their_datasets():
    board = csv_of(REFERENCE / "uci", REFERENCE / "protein", leaderboard=True).set_index("method")
    summary = pd.concat(
        pd.read_csv(REFERENCE / name / "tables/summary.csv") for name in ("uci", "protein")
    )
    means = summary.query("metric == 'rmse'").pivot(
        index="dataset", columns="method", values="mean"
    )
    ratios = means.div(means.min(axis=1), axis=0).prod() ** (1 / 7)
    assert dict(board["relative_error"]) == pytest.approx(dict(ratios))
    assert dict(board["mean_rank"]) == pytest.approx(dict(means.rank(axis=1).mean()))


def test_other_scores_are_paired_by_split_and_all_that_is_left_out_is_counted(ours, tmp_path):
    scores = load_results(ours)["scores"].query("method == 'ncl' and split == 1")
    rmse, auc = scores.drop_duplicates("metric").set_index("metric")["value"][["rmse", "auc"]]
    rows = (
        f"a,1,half,{rmse / 2}\nb,1,half,{(1 - auc) / 2}\na,1,=part,1e-3\na,7,half,1\nz,1,lost,1\n"
    )
    (path := tmp_path / "theirs.csv").write_text(HEADER + rows)
    arguments = ["table", str(ours), "--leaderboard", "--beside", str(path), "--format", "csv"]
    done = CliRunner().invoke(app, arguments)
    board = pd.read_csv(io.StringIO(done.stdout), index_col="method")
    assert list(board.index) == ["half", "ncl", "single", "'=part"]
    assert board.loc["ncl"].tolist() == pytest.approx([2, 2, 2, 2, 2])
    assert board["n_datasets"].tolist() == [2, 2, 2, 1]
    for words in (
        *("3 of the file's 5 rows are used", "1 are of other datasets", "1 are of splits that"),
        *("No row matches for lost", "the file lacks them: c", "lacks 4 of the splits"),
    ):
        assert words in done.stderr
        assert words in table_text(ours, leaderboard=True, beside=path)
    pair = csv_of(ours, beside=path, datasets="b", methods="ncl", against="half")
    assert pair[["difference", "n_splits"]].values.tolist() == [[pytest.approx((auc - 1) / 2), 1]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dataset,fold,method\n", "has no column metric_error"),
        ("", "cannot be read"),
        (HEADER, "no row has a dataset and a fold of these results"),
        (HEADER + "z,0,m,1\n", "The file has z, and the results have a, b, c"),
        (
            HEADER + "a,0,m,1\na,0.0,m,2\n",
            r"row 2 \(a, 0.0, m\): its dataset, fold and method come twice",
        ),
        (HEADER + "a,0.5,m,1\n", "`fold` should be a whole number"),
        (HEADER + "a,0,m,\n", "`metric_error` should be a finite number"),
        (HEADER + "a,0,m,-1\n", "no RMSE has such an error"),
        (HEADER + "b,0,m,1.5\n", "no AUC has such an error"),
        (HEADER + "a,0,ncl,1\n", "a method that was run here has its name"),
        (f"metric,{HEADER}roc_auc,b,0,m,0.1\nmae,a,0,m,1\n", "row 2 .* is not rmse"),
    ],
)
def test_a_file_that_cannot_be_matched_is_refused(ours, tmp_path, text, message):
    (path := tmp_path / "theirs.csv").write_text(text)
    with pytest.raises(InputError, match=f"theirs.csv: .*{message}"):
        table_text(ours, leaderboard=True, beside=path)
