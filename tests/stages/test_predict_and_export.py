"""From a finished run to predictions and Optuna studies."""

import numpy as np
import optuna
import pandas as pd
import pytest
from running import command, run_here, write_plant, written
from scipy import stats
from sklearn.linear_model import LinearRegression
from sklearn.metrics import log_loss, root_mean_squared_error

from pipeline import load_predictions, load_results, load_study
from pipeline.api.results import export
from pipeline.errors import InputError
from pipeline.stages.commands.predict import predict


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    folder = tmp_path_factory.mktemp("using")
    write_plant(folder / "plant.csv")
    datasets = {
        "plant": {"path": "plant.csv", "target": "output"},
        "lines": {"path": "plant.csv", "target": "line"},
    }
    methods = {"ncl": {}, "linear": {"estimator": "sklearn.linear_model.LinearRegression"}}
    tuning = {"trials": 10, "folds": 2}
    return run_here(folder, datasets=datasets, methods=methods, tuning=tuning)[0]


@pytest.fixture
def rows(record):
    return pd.read_csv(record.folder.parent / "plant.csv")


def predicted(record, frame, folder, dataset="plant", method="ncl", level=0.9):
    frame.to_csv(folder / "new.csv", index=False)
    files = folder / "new.csv", folder / "out.csv"
    said = []
    predict(record.folder, *files, dataset=dataset, method=method, level=level, tell=said.append)
    return pd.read_csv(files[1]), " ".join(said)


def test_the_predictions_give_the_reports_scores(record, rows):
    frame, scores = load_predictions(record.folder), load_results(record.folder)["scores"]
    scores = scores.set_index(["dataset", "method", "split", "metric"])["value"]
    assert frame.groupby(["dataset", "method", "split"]).ngroups == 6
    for key, part in frame.groupby(["dataset", "method", "split"]):
        truth = rows["output" if key[0] == "plant" else "line"][part["row"]]
        assert part["target"].tolist() == truth.tolist()
        if key[0] == "plant":
            error = root_mean_squared_error(truth, part["prediction"])
            assert error == pytest.approx(scores[*key, "rmse"])
        else:
            assert (part["prediction"] != part["target"]).mean() == scores[*key, "error_rate"]
            chances = part[["probability_north", "probability_south"]]
            assert log_loss(truth, chances) == pytest.approx(scores[*key, "log_loss"])


def test_a_study_has_its_settings_in_their_own_units(record):
    study, tables = load_study(record.folder, "plant", "ncl", 1), load_results(record.folder)
    where = "dataset == 'plant' and method == 'ncl' and split == 1"
    assert [trial.value for trial in study.trials] == tables["trials"].query(where)[
        "value"
    ].tolist()
    best = tables["best_params"].query(where).iloc[0]
    assert study.best_params == {name: best[name] for name in study.best_params}
    assert tables["importance"].groupby("dataset")["importance"].sum().tolist() == pytest.approx(
        [1, 1]
    )
    for arguments, words in [
        (("plant", "ncl", 2), "split should be from 0 to 1"),
        (("plant", "linear", 0), "none of its settings is searched"),
        (("plnat", "ncl", 0), "did you mean 'plant'"),
    ]:
        with pytest.raises(InputError, match=words):
            load_study(record.folder, *arguments)


def test_the_export_opens_in_optuna_and_pandas_and_can_be_repeated(record):
    export(record.folder)
    table, studies = export(record.folder)
    storage = f"sqlite:///{studies}"
    assert len(optuna.get_all_study_names(storage)) == 4
    stored = optuna.load_study(study_name="lines / ncl / split 1", storage=storage)
    assert stored.best_params == load_study(record.folder, "lines", "ncl", 1).best_params
    frame, whole = pd.read_parquet(table), load_predictions(record.folder)
    for name in ("target", "prediction"):
        assert (
            frame[name].astype(object).fillna(frame[f"{name}_label"]).tolist()
            == whole[name].tolist()
        )


def test_an_estimator_predicts_as_when_fitted_by_hand_on_all_rows(record, rows, tmp_path):
    def encoded(frame):
        heat = frame["heat"].fillna(rows["heat"].median())
        return np.column_stack([heat, frame["heat"].isna(), frame["line"] == "north"])

    new = rows.dropna()
    out, _ = predicted(record, new[["line", "heat"]], tmp_path, method="linear", level=0.8)
    by_hand = LinearRegression().fit(encoded(rows), rows["output"]).predict(encoded(new))
    assert out["prediction"].to_numpy() == pytest.approx(by_hand)
    low, high = stats.norm.interval(0.8, out["prediction"], out["sd"])
    assert out[["low", "high"]].to_numpy() == pytest.approx(np.column_stack([low, high]))


def test_networks_are_tuned_once_and_take_columns_in_any_order(record, rows, tmp_path):
    first, _ = predicted(record, rows, tmp_path)
    before = written(record.folder)
    again, _ = predicted(record, rows[["line", "heat"]].assign(note="x"), tmp_path)
    assert again.equals(first)
    assert written(record.folder) == before
    assert root_mean_squared_error(rows["output"], first["prediction"]) < 0.6 * rows["output"].std()
    classes, _ = predicted(record, rows.drop(columns="line"), tmp_path, dataset="lines")
    assert list(classes)[:3] == ["prediction", "probability_north", "probability_south"]
    assert (classes["prediction"] == rows["line"]).mean() > 0.8


def test_new_rows_that_do_not_fit_are_named(record, rows, tmp_path):
    _, said = predicted(record, rows.replace("south", "west"), tmp_path, method="linear")
    assert "'line' has 1 unknown category" in said
    with pytest.raises(InputError, match="'line'"):
        predicted(record, rows[["heat", "output"]], tmp_path)
    with pytest.raises(InputError, match="name a dataset: the experiment has lines, plant"):
        predicted(record, rows, tmp_path, dataset=None)
    with pytest.raises(InputError, match="the file to predict"):
        predict(record.folder, *[tmp_path / "new.csv"] * 2, dataset="plant", tell=print)


def test_the_command_takes_the_reports_winner(record, tmp_path):
    summary = load_results(record.folder)["summary"].query("metric == 'rmse'")
    winner = summary.sort_values("mean")["method"].iloc[0]
    file = record.folder.parent / "plant.csv"
    said = command(
        "predict", record.folder, file, "--dataset", "plant", "--out", "y.csv", cwd=tmp_path
    )
    assert f" {winner} on all " in said
    assert len(pd.read_csv(tmp_path / "y.csv")) == 60
