"""What MLflow shows is what the tables and the record hold."""

import math
import shutil
from dataclasses import replace

import numpy as np
import pytest
from records import dataset, make_record
from tracking.stores import artifact, history, runs_of, table_rows, write_figures

from pipeline import decompose, load_results
from pipeline.record.schema import Sweep, Tracking
from pipeline.results.frames import Results
from pipeline.tracking.runs import planned_runs
from pipeline.tracking.sync import track
from pipeline.tracking.values import CURVE_POINTS

TERMS = ("bias2", "variance", "covariance", "ambiguity")


@pytest.fixture(scope="module")
def tracked(tmp_path_factory, empty_database):
    folder = tmp_path_factory.mktemp("values")
    shutil.copy(empty_database, folder)
    datasets = [
        dataset("curve", kind="synthetic", splits=2),
        dataset("wine", task="classification", splits=2),
    ]
    record = make_record(
        folder,
        datasets=datasets,
        methods=["ncl", "single"],
        sweeps=[Sweep(name="lam", grid={"lam": [0, 1]})],
        trials=3,
        checkpoints=2,
    )
    write_figures(folder, ("all", "", []), ("bars", "curve", ["ncl"]), ("votes", "wine", []))
    track(folder)
    return record, runs_of(folder), load_results(folder)


def arm_of(record, name, method):
    return next(u for u in record.plan.arms if (u.dataset, u.method, u.sweep) == (name, method, ""))


def planned(record):
    return {run.name: run for run in planned_runs(Results(record))}


def test_one_filter_gives_the_summary_table(tracked):
    record, _, tables = tracked
    runs = runs_of(record.folder, "tags.kind = 'method'")
    assert sorted(runs) == ["curve · ncl", "curve · single", "wine · ncl", "wine · single"]
    assert len(tables["summary"]) == 2 * 3 + 2 * 7  # Its regression results have no variance.
    for row in tables["summary"].itertuples():
        run = runs[f"{row.dataset} · {row.method}"].data
        assert (run.metrics[row.metric], run.metrics[f"{row.metric}_se"]) == (row.mean, row.se)
        assert (run.metrics["n_splits"], run.metrics["n_diverged"]) == (2, 0)
        assert run.tags["dataset_digest"] == record.plan.datasets[row.dataset].digest
        assert (run.tags["code_version"], run.tags["commit"]) == ("0.1.0", "abc1234")


def test_splits_hold_the_decomposition_and_their_parent_its_mean(tracked):
    _, runs, tables = tracked
    rows = tables["decomposition"].query("method == 'ncl'")
    assert len(rows) == 2
    for row in rows.to_dict("records"):
        metrics = runs[f"curve · ncl · split {row['split']}"].data.metrics
        for name in (*TERMS, "noise", "bias2_low", "covariance_high"):
            assert metrics[name] == row[name]
        assert metrics["resampled_mse"] == row["mse"] != metrics["mse"]
    for term in TERMS:
        assert runs["curve · ncl"].data.metrics[term] == pytest.approx(rows[term].mean(), rel=1e-12)
    assert "covariance" not in runs["curve · single"].data.metrics


def test_splits_hold_the_diversity_table(tracked):
    _, runs, tables = tracked
    rows = tables["diversity"].dropna(subset="value")
    assert set(rows["loss"]) == {"squared", "cross_entropy", "zero_one"}
    for row in rows.itertuples():
        run = runs[f"{row.dataset} · {row.method} · split {row.split}"]
        assert run.data.metrics[f"{row.loss}/{row.term}"] == row.value


def test_sweep_points_are_means_of_the_sweep_table(tracked):
    _, runs, tables = tracked
    rows = tables["sweep_lam"].query("dataset == 'curve' and method == 'ncl'")
    for lam in (0, 1):
        run = runs[f"curve · ncl · sweep lam: lam={lam}"].data
        assert run.params["lam"] == str(lam)
        assert run.tags["mlflow.parentRunId"] == runs["curve · ncl"].info.run_id
        for term in TERMS:
            assert run.metrics[term] == pytest.approx(rows[rows["lam"] == lam][term].mean())


def test_trials_are_a_history_a_table_and_runs(tracked):
    record, runs, _ = tracked
    trials = record.read_trials(arm_of(record, "curve", "ncl"), 0)
    split, values = runs["curve · ncl · split 0"], [trial.value for trial in trials]
    assert history(record.folder, split, "trials/value") == list(enumerate(values))
    assert history(record.folder, split, "trials/best") == [
        (at, min(values[: at + 1])) for at in range(3)
    ]
    for trial, row in zip(trials, table_rows(record.folder, split, "trials.json"), strict=True):
        run = runs[f"curve · ncl · split 0 · trial {trial.number}"].data
        assert run.tags["mlflow.parentRunId"] == split.info.run_id
        assert run.metrics["validation_mse"] == row["value"] == trial.value
        assert float(run.params["lam"]) == row["params.lam"] == trial.params["lam"]
    assert "validation_log_loss" in runs["wine · ncl · split 0 · trial 0"].data.metrics


def test_learning_curves_and_checkpoints_are_histories(tracked):
    record, runs, _ = tracked
    outcomes = [record.read_outcome(arm_of(record, "curve", "ncl"), split) for split in (0, 1)]
    split = runs["curve · ncl · split 1"]
    curve = [(step, loss) for step, loss, _ in outcomes[1].history]
    assert history(record.folder, split, "curve/training") == curve
    assert "curve/validation" not in split.data.metrics
    assert history(record.folder, split, "checkpoints/variance_estimate") == [(50, 0.1), (100, 0.3)]
    for term in TERMS:
        values = np.array(
            [[getattr(decompose(at, o.truth), term) for at in o.checkpoints] for o in outcomes]
        )
        for run, expected in ((split, values[1]), (runs["curve · ncl"], values.mean(axis=0))):
            found = history(record.folder, run, f"checkpoints/{term}")
            np.testing.assert_allclose(found, np.c_[[50, 100], expected], rtol=1e-12)


def test_fixed_and_tuned_settings_have_the_same_names(tracked):
    record, runs, _ = tracked
    chosen = record.read_outcome(arm_of(record, "curve", "ncl"), 0).metadata.params
    for suffix, ranges in (("", {"search.lam", "search.n_members"}), (" · split 0", set())):
        ncl, single = (runs[f"curve · {name}{suffix}"].data.params for name in ("ncl", "single"))
        assert (float(ncl["lam"]), float(single["lam"])) == (chosen["lam"], 0)
        assert ncl.keys() ^ single.keys() == ranges
    for suffix, scores, settings in (
        ("", "mean of 2", "split 0"),
        (" · sweep lam: lam=1", "mean of 2", "all splits"),
        (" · split 1", "split 1", None),
    ):
        run = runs[f"curve · ncl{suffix}"].data
        assert (run.tags["scores_of"], run.params.get("settings_of")) == (scores, settings)
    assert runs["curve · single · split 0 · trial 0"].data.params["lam"] == "0.0"


def test_the_duration_is_the_training_time(tracked):
    record, runs, _ = tracked
    arm = arm_of(record, "curve", "ncl")
    metadata = [record.read_outcome(arm, split).metadata for split in (0, 1)]
    splits = [3 * 0.1 + split.fit_seconds + split.resample_seconds for split in metadata]
    expected = {"": sum(splits), " · split 1": splits[1], " · split 0 · trial 2": 0.1}
    for suffix, seconds in expected.items():
        info = runs[f"curve · ncl{suffix}"].info
        assert info.end_time - info.start_time == round(1000 * seconds)


def test_a_run_gets_the_figures_that_show_it(tracked):
    record, runs, _ = tracked
    for name, stems in {
        "curve · ncl": ["all", "bars"],
        "curve · single": ["all"],
        "wine · single": ["all", "votes"],
    }.items():
        captions = artifact(record.folder, runs[name], "figures/captions.txt").decode()
        assert captions == "".join(f"{stem}.png\nOn {stem}\n\n" for stem in stems)
        for stem in stems:
            assert artifact(record.folder, runs[name], f"figures/{stem}.png") == stem.encode()


def test_a_figure_of_many_datasets_is_on_one_run_of_each_method(tmp_path):
    datasets, missing = [dataset(name, splits=1) for name in "abcdef"], {("a", "single", 0)}
    options = {"methods": ["ncl", "single"], "trials": 0, "repeats": 0}
    record = make_record(tmp_path, datasets=datasets, missing=missing, **options)
    write_figures(tmp_path, ("all", "", []), ("bars", "f", ["ncl"]))
    runs = planned(record).values()
    assert {(run.name, path) for run in runs for path in run.files if path.endswith(".png")} == {
        ("a · ncl", "figures/all.png"),
        ("b · single", "figures/all.png"),
        ("f · ncl", "figures/bars.png"),
    }


@pytest.mark.parametrize(("setting", "splits"), [("none", ""), ("first", "0"), ("all", "012")])
def test_the_plan_says_which_trials_are_runs(tmp_path, setting, splits):
    options = {"datasets": [dataset("a")], "methods": ["ncl"], "trials": 2}
    runs = planned(make_record(tmp_path, tracking=Tracking(trials=setting), **options)).values()
    assert [r.tags["split"] for r in runs if r.tags["kind"] == "trial"] == sorted(2 * splits)


def test_diverged_and_missing_splits_are_counted(tmp_path):
    faults = {"diverged": {("a", "ncl", 1)}, "missing": {("a", "ncl", 2)}}
    runs = planned(make_record(tmp_path, datasets=[dataset("a")], methods=["ncl"], **faults))
    parent = runs["a · ncl"]
    counts = ("n_splits", "n_diverged", "n_missing", "n_diverged_resamples")
    assert [parent.metrics[name] for name in counts] == [1, 1, 1, 1]
    assert parent.metrics["rmse"] == runs["a · ncl · split 0"].metrics["rmse"]
    assert (parent.tags["complete"], parent.tags["scores_of"]) == ("false", "mean of 1 of 3")
    assert "rmse" not in runs["a · ncl · split 1"].metrics
    assert "a · ncl · split 2" not in runs


def test_a_diverged_trial_is_a_gap_in_the_history(record):
    arm = record.plan.arms[0]
    first, second = record.read_trials(arm, 0)
    record.write_trials(arm, 0, [first, second.model_copy(update={"value": None})])
    track(record.folder)
    runs = runs_of(record.folder)
    split, trial = runs["houses · ncl · split 0"], runs["houses · ncl · split 0 · trial 1"]
    assert math.isnan(history(record.folder, split, "trials/value")[1][1])
    assert history(record.folder, split, "trials/best") == [(0, first.value), (1, first.value)]
    assert table_rows(record.folder, split, "trials.json")[1]["value"] is None
    assert (trial.data.tags["diverged"], trial.data.metrics) == ("true", {"trial": 1})
    assert track(record.folder).endswith("5 unchanged")


def test_a_trial_shows_the_sizes_that_it_trained_with(record):
    arm = record.plan.arms[0]
    first, second = record.read_trials(arm, 0)
    record.write_trials(arm, 0, [first, second.model_copy(update={"chosen": {"n_hidden": 1}})])
    runs = planned(record)
    assert runs["houses · ncl · split 0 · trial 1"].params["n_hidden"] == "1"
    assert runs["houses · ncl · split 0"].histories["trials/params.n_hidden"][1] == (1, 1)


def test_a_long_curve_is_thinned_and_an_infinity_is_a_gap(tmp_path):
    def change(arm, split, outcome):
        curve = np.arange(3000.0)[:, None] * [1, 2, 3]
        curve[-1, 1] = np.inf
        return replace(outcome, history=curve)

    record = make_record(tmp_path, datasets=[dataset("a")], methods=["ncl"], change=change)
    histories = planned(record)["a · ncl · split 0"].histories
    curve = histories["curve/validation"]
    assert (len(curve), curve[0], curve[-1]) == (CURVE_POINTS, (0, 0), (2999, 8997))
    assert all(value == 3 * step for step, value in curve)
    assert math.isnan(histories["curve/training"][-1][1])


def test_a_method_that_only_a_sweep_uses_shows_no_headline_error(tmp_path):
    sweeps = [Sweep(name="s", grid={"lam": [0, 1]})]
    record = make_record(tmp_path, datasets=[dataset("a")], methods=["ncl"], sweeps=sweeps)
    record.write_plan(record.plan.model_copy(update={"arms": record.plan.arms[1:]}))
    parent, *points = planned(record).values()
    assert (parent.name, parent.metrics) == ("a · ncl", {})
    assert [point.parent for point in points] == [parent.key, parent.key]


def test_a_users_network_is_a_tag(tmp_path):
    runs = planned(make_record(tmp_path, datasets=[dataset("a")], methods=["ncl", "ncl+net"]))
    assert runs["a · ncl+net"].tags["network"] == "net.py:Gated"
    assert "network" not in runs["a · ncl"].tags


def test_a_result_shows_the_fixed_settings_that_its_file_does_not_hold(tmp_path):
    def change(arm, split, outcome):
        return replace(
            outcome, metadata=outcome.metadata.model_copy(update={"params": {"lam": 0.25}})
        )

    record = make_record(tmp_path, datasets=[dataset("a")], methods=["ncl"], change=change)
    settings = record.read_outcome(record.plan.arms[0], 0).metadata.settings
    defaults = {name: str(value) for name, value in settings.items()}
    shown = planned(record)["a · ncl · split 0"].params
    assert shown == defaults | {"epochs": "100", "lam": "0.25"}
    assert load_results(tmp_path)["best_params"]["epochs"].tolist() == [100] * 3
