"""`nclbench table`, and folders that have only their tables."""

import io
import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from records import dataset, make_record
from running import ROOT
from scipy import stats
from typer.testing import CliRunner

from pipeline import load_results
from pipeline.cli import app
from pipeline.errors import InputError
from pipeline.report import build
from pipeline.report.table_command import table_text
from pipeline.report.tables import csv_tables
from pipeline.report.terminal import side_by_side
from pipeline.results.frames import Results

FOLDERS = {path.name: path for path in (ROOT / "results" / "reference").iterdir()}
FOLDERS["released"] = ROOT / "tests" / "record" / "381d014-uci"  # Tables alone, of format 1.
ERRORS = {"ncl": [1, 2, 3, 4], "=NA, 1": [2, 3.1, 4, 5.2], "bagging": [1.5, 1.7, 3.4, np.nan]}


def csv_of(folder, **options):
    return pd.read_csv(io.StringIO(table_text(folder, form="csv", **options)))


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """A record, and a folder with its tables alone."""

    def change(arm, split, outcome):
        return replace(outcome, final=0 * outcome.final + outcome.y + ERRORS[arm.method][split])

    record = make_record(
        tmp_path_factory.mktemp("whole"),
        datasets=[dataset("007", splits=4), dataset("NA", kind="synthetic", splits=4)],
        methods=list(ERRORS),
        labels={"ncl": r"NCL ($\lambda$)"},
        missing=[("NA", "ncl", 0)],
        change=change,
        repeats=0,
    )
    results, bare = Results(record), tmp_path_factory.mktemp("bare")
    (bare / "tables").mkdir()
    for name, content in build._table_files(results, csv_tables(results, [])).items():
        (bare / "tables" / name).write_bytes(content)
    return record.folder, bare


def test_methods_keep_the_files_order_unless_another_is_given(folders):
    assert "| dataset | NCL (λ) | =NA, 1 | bagging |" in table_text(folders[0], form="md")
    arguments = ["--methods", "=NA, 1,ncl", "--datasets", "NA,007", "--metric", "mae"]
    lines = CliRunner().invoke(app, ["table", str(folders[0]), *arguments]).stdout.splitlines()
    assert r"\label{tab:made-up-mae}" in lines
    header, _, first, second = lines[lines.index(r"\toprule") + 1 :][:4]
    assert header == r"dataset & =NA, 1 & NCL ($\lambda$) \\"
    assert first.startswith("NA & ")
    assert second == r"007 & 3.58 $\pm$ 0.68 & {\bfseries\boldmath 2.50 $\pm$ 0.65} \\"


def test_the_best_is_the_best_of_the_methods_shown(folders):
    text = table_text(folders[0], methods="bagging,=NA, 1", datasets="007", form="md")
    assert "| 007 | 2.20 ± 0.60† | 3.58 ± 0.68 |" in text
    assert "bagging on 007 has 3 of 4 (1 diverged)" in text


def test_differences_are_paired_against_any_method(folders):
    options = {"against": "=NA, 1", "datasets": "NA"}
    rows = csv_of(folders[0], **options).set_index("method")
    test = stats.ttest_rel(ERRORS["ncl"][1:], ERRORS["=NA, 1"][1:])
    low, high = test.confidence_interval()
    shown = rows.loc["ncl", ["difference", "low", "high", "p", "n_splits"]].tolist()
    assert shown == pytest.approx([-1.1, low, high, test.pvalue, 3])
    assert f"| NA | −1.10 ± {(high - low) / 2:.2f}† |" in table_text(
        folders[0], form="md", **options
    )


@pytest.mark.parametrize("form", ["tex", "md", "csv"])
@pytest.mark.parametrize("options", [{}, {"metric": "mse"}, {"against": "bagging"}])
def test_the_tables_alone_give_what_the_record_gives(folders, form, options):
    whole, bare = (table_text(folder, form=form, **options) for folder in folders)
    assert whole == bare


def test_the_tables_alone_load_and_compare_as_the_record_does(folders, tmp_path):
    whole, bare = map(load_results, folders)
    assert whole.keys() == bare.keys()
    for name in whole:
        pd.testing.assert_frame_equal(whole[name], bare[name], check_dtype=False, check_exact=True)
    other = make_record(tmp_path, datasets=[dataset("007", splits=4)], methods=["ncl"]).folder
    from_record, from_tables = (side_by_side([other, folder])[1].frame for folder in folders)
    assert from_record.values.tolist() == from_tables.values.tolist()
    assert from_record["splits"].tolist() == [4, 3, 4]


@pytest.mark.parametrize("name", ["released", "uci", "classification", "brown2005", "quick"])
def test_a_reference_folder_gives_the_numbers_that_its_record_gave(name):
    tables, keys = load_results(FOLDERS[name]), ["dataset", "method"]
    metric = "error_rate" if name == "classification" else "rmse"
    for stem, options in {"summary": {}, "paired": {"against": "bagging"}}.items():
        shown = csv_of(FOLDERS[name], metric=metric, **options)
        stored = tables[stem].query("metric == @metric")
        stored = stored[stored["other"] == "bagging"] if options else stored
        assert len(stored) > 4
        shown, stored = (rows.sort_values(keys).reset_index(drop=True) for rows in (shown, stored))
        pd.testing.assert_frame_equal(shown, stored, rtol=1e-12, atol=0)


@pytest.mark.parametrize("name", ["released", "uci"])
def test_two_reference_folders_are_paired_on_the_test_sets_that_they_share(name):
    blocks = side_by_side([FOLDERS[name], FOLDERS["quick"]])
    assert set(blocks[1].frame["splits"]) == {3}
    assert f"quick less {FOLDERS[name].name} on boston" in blocks[1].caption


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("uci", {"methods": "ncl,baging"}, "--methods: unknown method 'baging'; did you mean"),
        ("uci", {"methods": "ncl,ncl"}, "'ncl' is given twice"),
        ("uci", {"datasets": ""}, "--datasets: unknown dataset ''"),
        ("uci", {"metric": "rsme"}, "unknown metric 'rsme'"),
        ("released", {"metric": "nll"}, "boston has no nll. It has rmse, mse"),
        ("uci", {"against": "ncl", "methods": "ncl"}, "needs another method"),
        ("uci", {"against": "x"}, "--against: unknown method"),
        ("uci", {"metric": "coverage", "leaderboard": True}, "coverage ranks no method"),
        ("uci", {"form": "pdf"}, "should be tex, md or csv"),
        ("quick", {}, "decided by rmse and error_rate. Choose one with --metric"),
        ("stability", {}, "only sweeps"),
        ("absent", {}, "is no results folder"),
    ],
)
def test_a_mistake_is_named(name, options, message):
    with pytest.raises(InputError, match=message):
        table_text(FOLDERS.get(name, ROOT / name), **options)


@pytest.mark.parametrize(
    ("name", "kept", "message"),
    [
        ("provenance.json", 0.5, "cut short"),
        ("scores.csv", 0.5, "list different results"),
        ("scores.csv", 0.99, "cut short"),
        ("fits.csv", 0, "cannot read"),
    ],
)
def test_a_damaged_table_gives_no_numbers(folders, tmp_path, name, kept, message):
    path = shutil.copytree(folders[1] / "tables", tmp_path / "tables") / name
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join(lines[: int(kept * len(lines))]))
    with pytest.raises(InputError, match=message):
        table_text(tmp_path)


def test_a_later_format_is_refused(tmp_path):
    (tmp_path / "tables").mkdir()
    (tmp_path / "tables" / "provenance.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(InputError, match="Upgrade"):
        table_text(tmp_path)


def test_a_table_fits_one_column_where_it_can_and_else_spans_two(typeset):
    choices = [
        {"methods": "ncl,bagging"},
        {"methods": "ncl,independent,bagging,single"},
        {"methods": "ncl,bagging,single,boosting", "against": "independent"},
        {},
    ]
    tables = [table_text(FOLDERS["released"], **options) for options in choices]
    assert [r"\begin{table*}" in table for table in tables] == [False, False, False, True]
    log, text = typeset("\n".join(tables), options="twocolumn")
    assert "Overfull" not in log
    assert "0.6293" in text
