"""Blends: the selection against a plain loop, and the method against fits of its picks."""

import json
import math
import shutil

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from running import ROOT, numbers, plan_of, run_here, run_session, write_plant, written
from scipy.special import softmax

from pipeline import load_predictions, load_results
from pipeline.data.table import Table
from pipeline.errors import InputError
from pipeline.experiment.blending import STEPS, cross_calibration, greedy_weights
from pipeline.report.table_command import table_text
from pipeline.results.frames import Results
from pipeline.stages.commands.check import overview
from pipeline.stages.commands.clean import remove, unused_files
from pipeline.stages.commands.predict import predict
from pipeline.stages.commands.verify import check_files, retrain
from pipeline.stages.jobs import work_jobs
from pipeline.stages.session import load_for
from pipeline.stages.training import split_of
from pipeline.tracking.runs import planned_runs

PLANT = {"path": "plant.csv", "target": "output"}
SOURCES = {"ncl": {}, "linear": {}, "near": {"estimator": "sklearn.neighbors.KNeighborsRegressor"}}
STACK = {"stack": {"blend": ["ncl", "linear", "near"]}}
SMALL = {"datasets": {"plant": PLANT}, "splits": {"count": 1}, "resampling": {"repeats": 0}}


def arm_of(record, method):
    return next(arm for arm in record.plan.arms if arm.method == method)


def metadata_of(record, method="stack"):
    return record.read_outcome(arm_of(record, method), 0).metadata


def plain_weights(values, y, classes):
    def loss(picks):
        total = 0.0
        for row, target in enumerate(y):
            outputs = [values[pick][row] for pick in picks]
            if classes:
                chances = [math.exp(one[target]) / sum(map(math.exp, one)) for one in outputs]
                total -= math.log(sum(chances) / len(picks))
            else:
                total += (sum(outputs) / len(picks) - target) ** 2
        return total

    picks = []
    for _ in range(STEPS):
        picks.append(min(range(len(values)), key=lambda trial: loss([*picks, trial])))
    return [picks.count(trial) / STEPS for trial in range(len(values))]


@pytest.mark.parametrize("classes", [False, True])
def test_the_weights_are_those_of_a_plain_loop(classes):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=30) if classes else rng.normal(size=30)
    truth = 2 * np.eye(3)[y] if classes else y
    values = truth + 2 * rng.normal(size=(6, *truth.shape))
    weights = greedy_weights(values, y, classes)
    assert weights.tolist() == plain_weights(values.tolist(), y.tolist(), classes)
    assert np.count_nonzero(weights) > 2


def test_a_tie_goes_to_the_earliest_and_what_is_not_finite_is_left_out():
    values = np.array([[np.nan, 0], [1e200, 0], [1, 1], [1, 1]])
    assert greedy_weights(values, np.zeros(2), False).tolist() == [0, 0, 1, 0]


def test_a_calibration_allows_for_the_luck_of_the_selection():
    """Among many trials of pure noise, a blend seems to beat the target's variance, and cannot."""
    rng, own, calibrated, true = np.random.default_rng(0), [], [], []
    for _ in range(40):
        y, values = rng.normal(size=40), rng.normal(size=(100, 40))
        weights = greedy_weights(values, y, False)
        judge = Table(np.zeros((40, 0)), y, (), "y", ())
        own.append(np.mean((weights @ values - y) ** 2))
        calibrated.append(cross_calibration(values, np.zeros_like(values), judge).floor)
        true.append(1 + weights @ weights)
    assert np.mean(own) < 0.6 * np.mean(true)
    assert np.mean(calibrated) == pytest.approx(np.mean(true), rel=0.1)


@pytest.mark.parametrize("dataset", ["friedman", "wine"])
def test_a_blend_is_the_weighted_fits_of_its_picks(tmp_path, dataset):
    protocol = {"datasets": [dataset], "splits": {"count": 1, "initialisations": 2}}
    methods = {"ncl": {}, "linear": {}, "stack": {"blend": ["ncl", "linear"]}}
    record, _ = run_here(tmp_path / "blend", methods=methods, **protocol)
    arm, tables = arm_of(record, "stack"), load_results(record.folder)
    blend, rows = record.read_outcome(arm, 0), []
    for source in record.plan.sources(arm):
        for trial in record.read_trials(source, 0):
            rows.append((source.method, trial.number, record.read_held_out(source, 0, trial)))
    y = split_of(record, arm, 0).train.y[rows[0][2].rows]
    weights = plain_weights([row[2].values.tolist() for row in rows], y.tolist(), dataset == "wine")
    expected = [(*row[:2], weight) for row, weight in zip(rows, weights, strict=True) if weight]
    assert list(tables["blends"]) == ["dataset", "method", "split", "source", "trial", "weight"]
    assert list(tables["blends"].iloc[:, 3:].itertuples(index=False)) == expected
    assert len(expected) > 1

    picks = blend.metadata.predictor
    alone = {f"p{at}": {"base": one.method, "space": one.settings} for at, one in enumerate(picks)}
    apart, _ = run_here(tmp_path / "picks", methods=alone, **protocol)
    fits = [apart.read_outcome(arm_of(apart, name), 0) for name in alone]

    def mixed(name, link=np.asarray):
        outputs = (link(getattr(fit, name).mean(axis=1)) for fit in fits)
        return sum(pick.weight * output for pick, output in zip(picks, outputs, strict=True))

    predicted = load_predictions(record.folder, method="stack")
    terms = tables["blend_terms"].set_index(["source", "term"])["difference"]
    if dataset == "wine":
        chances = mixed("final", lambda logits: softmax(logits, axis=-1))
        assert_allclose(predicted.filter(like="probability"), np.concatenate(chances))
        assert "averages probabilities" in blend.metadata.members_note
        losses = tables["diversity"].query("loss == 'cross_entropy' and term == 'expected_loss'")
        losses = losses.set_index("method")["value"]
        assert terms["ncl"].sum() == pytest.approx(losses["stack"] - losses["ncl"])
    else:
        assert_allclose(predicted["prediction"], mixed("final").ravel())
        assert (predicted["sd"] > 0).all()
        variances = tables["decomposition"].set_index("method")["ensemble_variance"]
        assert variances["stack"] == pytest.approx(mixed("resampled").var(axis=0, ddof=1).mean())
        assert terms["ncl", "variance"] == pytest.approx(variances["stack"] - variances["ncl"])
    for size in ("n_parameters", "n_members"):
        assert getattr(blend.metadata, size) == sum(getattr(fit.metadata, size) for fit in fits)
    seconds = tables["timing"].set_index("method")["tune_seconds"]
    assert seconds["stack"] == pytest.approx(seconds["ncl"] + seconds["linear"])


def test_no_test_row_affects_a_choice(tmp_path):
    frame = write_plant(tmp_path / "plant.csv")
    frame["part"] = ["train"] * 45 + ["test"] * 15
    # Its first trials are those of ncl, so there are ties to settle too.
    methods = SOURCES | {"independent": {}, "stack": {"blend": [*SOURCES, "independent"]}}
    keys = SMALL | {"splits": {"column": "part"}, "methods": methods}
    outcomes = []
    for _ in range(2):
        frame.to_csv(tmp_path / "plant.csv", index=False)
        record, _ = run_here(tmp_path, **keys)
        outcomes.append(record.read_outcome(arm_of(record, "stack"), 0))
        frame.loc[45:, ["heat", "output"]] = 50 * np.random.default_rng(0).normal(size=(15, 2))
        frame.loc[45:, "line"] = "east"
    first, second = (outcome.metadata for outcome in outcomes)
    assert len(first.predictor) > 1
    assert first.calibration
    assert (first.predictor, first.calibration) == (second.predictor, second.calibration)
    assert not np.allclose(outcomes[0].final, outcomes[1].final)


def test_it_is_trained_again_only_when_a_sources_search_changes(tmp_path):
    write_plant(tmp_path / "plant.csv")

    def run(methods, **changes):
        return run_here(tmp_path, **SMALL | {"methods": methods} | changes)

    run(SOURCES)
    record, jobs = run(SOURCES | STACK)
    assert jobs == ["resample stack on plant"]
    picks, before = load_results(record.folder)["blends"], written(record.folder)
    assert picks.query("source == 'near'")["trial"].isna().tolist() == [True]

    renamed = {"a": SOURCES["near"], "z": {"base": "linear"}, "ncl": {}}
    record, jobs = run(renamed | {"bagging": {"blend": ["z", "a", "ncl"]}})
    remove(record, unused_files(record))
    assert (jobs, written(record.folder)) == ([], before)
    now = load_results(record.folder)["blends"].replace({"a": "near", "z": "linear"})
    assert sorted(zip(now.source, now.weight, strict=True)) == sorted(
        zip(picks.source, picks.weight, strict=True)
    )
    resampled = SOURCES | {"linear": {"resampling": {"repeats": 2}}}
    assert run(resampled | STACK)[1] == ["resample linear on plant"]
    record, jobs = run(SOURCES | {"linear": {"tuning": {"trials": 5}}} | STACK)
    assert jobs[-1] == "resample stack on plant"
    *_, job = work_jobs(record)
    assert sorted(need.split(".")[2] for need in job.needs if "/tune/" in need) == ["linear", "ncl"]


def test_the_commands_and_mlflow_treat_it_as_a_method(tmp_path):
    write_plant(tmp_path / "plant.csv")
    record, _ = run_here(tmp_path, **SMALL, methods=SOURCES | STACK)
    arm, picks = arm_of(record, "stack"), load_results(record.folder)["blends"]
    assert (list(check_files(record)), retrain(record, arm, 0)) == ([], None)
    lines = table_text(record.folder, blends=True, form="csv").splitlines()
    assert (lines[0], len(lines)) == (",".join(picks), 1 + len(picks))
    runs = {run.key: run for run in planned_runs(Results(record))}
    logged = json.loads(runs["plant/stack/split/0"].files["picks.json"])["data"]
    assert sorted(row[3] for row in logged) == sorted(picks["weight"])
    assert runs["plant/stack"].params["settings_of"] == "picks.json"
    assert not runs["plant/stack/split/0"].params  # No one pick's settings are the blend's.

    predict(record.folder, tmp_path / "plant.csv", tmp_path / "new.csv", method="stack", tell=print)
    assert list(pd.read_csv(tmp_path / "new.csv"))[:4] == ["prediction", "sd", "low", "high"]
    assert [len(record.read_trials(one, -1)) for one in record.plan.sources(arm)] == [4, 4, 0]

    record.held_out_path(arm_of(record, "ncl"), 0, 2).unlink()
    experiment = load_for(tmp_path / "experiment.yaml", record.folder)
    assert "Searches of ncl on plant will be run again" in " ".join(
        overview(experiment, record.folder)
    )


def test_a_releases_trials_are_searched_again_and_give_what_a_new_folder_gets(tmp_path):
    home = shutil.copytree(ROOT / "tests/record/2a9673e", tmp_path / "home")
    for name in ("first", "second"):
        path = home / f"{name}.yaml"
        path.write_text(path.read_text().replace("methods:\n", "methods:\n  b: {blend: ncl}\n", 1))
    with pytest.raises(InputError, match=r"methods\.b\.blend.*put `defaults: 2`"):
        run_session(home / "first.yaml", home / "first")
    said = " ".join(overview(load_for(path, home / "second"), home / "second"))
    assert "Searches of ncl on lines, ncl on plant will be moved" in said
    assert "b leaves out the pruned trials of ncl," in said
    old = {one.read_bytes() for one in written(home / "second")}
    record, _ = run_session(path, home / "second")
    assert old <= {one.read_bytes() for one in record.root.rglob("*.*") if one.is_file()}
    assert run_session(path, home / "second")[1] == []

    others = ("  plain", "  deep", "  mine", "  ridge", "sweeps", "  strength")
    lines = [line for line in path.read_text().splitlines() if not line.startswith(others)]
    path.write_text("\n".join(["defaults: 2", *lines]))
    new = numbers(run_session(path, home / "new")[0])
    assert all(found == new[key] for key, found in numbers(record).items() if key[1] == "b")


def test_trials_that_failed_are_left_out(tmp_path):
    write_plant(tmp_path / "plant.csv")
    near = SOURCES["near"] | {"space": {"n_neighbors": [40, 3]}}  # A fold has 27 rows.
    record, _ = run_here(tmp_path, **SMALL, methods={"near": near, "stack": {"blend": "near"}})
    assert [(one.trial, one.weight) for one in metadata_of(record).predictor] == [(1, 1)]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"stack": {"blend": ["ncl", "linaer"]}}, "stack.blend: unknown source 'linaer'; did you"),
        ({"stack": {"blend": ["ncl", "ncl"]}}, "stack.blend: 'ncl' is given twice"),
        ({"stack": {"blend": []}}, "stack.blend: .* at least 1"),
        ({"stack": {"blend": ["stack"]}}, "stack.blend: stack is a blend"),
        ({"more": {"blend": ["stack"]}}, "more.blend: stack is a blend"),
        ({"stack": {"blend": "ncl", "space": {"lam": 0}}}, "stack: `space` cannot go with"),
        ({"stack": {"blend": "ncl", "loss": "a.py:b"}}, "stack: `loss` cannot go with"),
        ({"stack": {"blend": "ncl", "estimator": "a.B"}}, "stack: `estimator` cannot go with"),
        ({"ncl": {"tuning": {"folds": 3}}}, r"stack.blend.* different rows \(2 folds, and 3 folds"),
        ({"sweeps": {"s": {"methods": "stack", "grid": {"lam": [0]}}}}, "s.methods: stack is a"),
    ],
)
def test_a_mistake_is_refused_by_its_key(tmp_path, changes, message):
    methods = SOURCES | STACK | {key: changes[key] for key in changes if key != "sweeps"}
    with pytest.raises(InputError, match=message):
        plan_of(tmp_path, methods=methods, sweeps=changes.get("sweeps", {}))


def test_it_goes_where_its_sources_go_and_no_sweep_takes_it(tmp_path):
    methods = SOURCES | STACK | {"one": {"blend": "near"}}
    sweeps = {"s": {"grid": {"n_members": [2]}}}
    plan = plan_of(tmp_path, datasets=["friedman", "wine"], methods=methods, sweeps=sweeps)
    assert {
        (arm.dataset, arm.method, arm.sweep): arm.sources for arm in plan.arms if arm.sources
    } == {
        ("friedman", "one", ""): ("near",),
        ("friedman", "stack", ""): ("linear", "ncl", "near"),
        ("wine", "stack", ""): ("linear", "ncl"),
    }


def test_one_note_names_all_the_sources_that_prune(tmp_path):
    methods = {"ncl": {}, "bagging": {}, "single": {"tuning": {"pruning": "none"}}}
    methods["b"] = {"blend": list(methods)}
    plan = plan_of(tmp_path, methods=methods, tuning={"trials": 8, "pruning": "folds"})
    [note] = [note for note in plan.notes if "pruned" in note]
    assert note.startswith("b leaves out the pruned trials of bagging and ncl, ")
