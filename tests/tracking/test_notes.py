"""A run keeps its id and notes while its numbers stand, and its notes when they change."""

from dataclasses import replace

import pytest
from mlflow.entities import Metric
from records import dataset, make_record, noted
from tracking.stores import SMALL, client_of, history, ids, runs_of, write_figures

from pipeline.display.figures import looks
from pipeline.methods import BUILT_IN
from pipeline.results.frames import Results
from pipeline.tracking import sync
from pipeline.tracking.runs import planned_runs
from pipeline.tracking.sync import track

NOTES = {"mlflow.note.content": "In the paper: λ = 1", "verdict": "keep"}
RUN = "houses · ncl"


def annotate(folder):
    for name, value in NOTES.items():
        client_of(folder).set_tag(ids(folder)[RUN], name, value)
    return ids(folder)


def has_notes(folder):
    return NOTES.items() <= runs_of(folder)[RUN].data.tags.items()


def test_another_method_and_its_new_figures_change_no_id(record):
    track(record.folder)
    before = annotate(record.folder)
    client_of(record.folder).log_metric(before[RUN], "my_score", 7)
    make_record(record.folder, **SMALL | {"methods": ["ncl", "single"]})
    write_figures(record.folder, ("bars", "houses", []))
    assert track(record.folder).endswith("5 added, 1 updated, 4 unchanged")
    assert before.items() <= ids(record.folder).items()
    assert has_notes(record.folder)
    assert runs_of(record.folder)[RUN].data.metrics["my_score"] == 7


def test_new_numbers_get_a_new_run_with_the_notes(record):
    track(record.folder)
    before, old = annotate(record.folder), runs_of(record.folder)[RUN].data.metrics["rmse"]

    def change(arm, split, outcome):
        return replace(outcome, final=outcome.final + split)

    make_record(record.folder, change=change, **SMALL)
    assert track(record.folder).endswith("2 replaced, 3 unchanged")
    runs = runs_of(record.folder)
    assert runs[RUN].info.run_id != before[RUN]
    assert runs[RUN].data.metrics["rmse"] != old
    assert runs[f"{RUN} · split 0"].data.tags["mlflow.parentRunId"] == runs[RUN].info.run_id
    assert has_notes(record.folder)
    client = client_of(record.folder)
    assert client.get_run(before[RUN]).info.run_name == f"OUTDATED: {RUN}"
    # Release 2a9673e deleted a run and left its name.
    client.restore_run(before[RUN])
    client.set_tag(before[RUN], "mlflow.runName", RUN)
    client.delete_run(before[RUN])
    assert track(record.folder).endswith("runs: 5 unchanged")
    info = client.get_run(before[RUN]).info
    assert (info.run_name, info.lifecycle_stage) == (f"OUTDATED: {RUN}", "deleted")


def test_a_colour_that_passes_to_another_method_is_given_up_unless_the_user_chose_it(folder):
    options = {"datasets": [dataset("a", splits=1)], "trials": 0, "repeats": 0}
    colour = looks(["mine"])["mine"].color
    (rival,) = (name for name, method in BUILT_IN.items() if method.colour == colour)
    make_record(folder, methods=["mine"], **options)
    track(folder)
    client_of(folder).set_tag(ids(folder)["a · mine · split 0"], "mlflow.runColor", "#ff0000")
    make_record(folder, methods=["mine", rival], **options)
    track(folder)
    shown = {name: run.data.tags["mlflow.runColor"] for name, run in runs_of(folder).items()}
    assert shown[f"a · {rival}"] == colour != shown["a · mine"]
    assert shown["a · mine · split 0"] == "#ff0000"


def test_a_curve_that_changes_midway_or_a_term_that_goes_replaces_the_run(record):
    def change(arm, split, outcome):
        outcome.history[2, 1] += split
        return outcome if split else replace(outcome, resampled=None)

    track(record.folder)
    make_record(record.folder, change=change, **SMALL)
    assert track(record.folder).endswith("3 replaced, 2 unchanged")
    assert "bias2" not in runs_of(record.folder)[f"{RUN} · split 0"].data.metrics


def test_cpu_and_prediction_times_are_logged_and_replace_no_run(record):
    for seconds in (2.0, 3.0):
        times = {"fit_cpu_seconds": seconds, "predict_seconds": seconds / 10}
        make_record(record.folder, change=lambda *given, t=times: noted(given[2], **t), **SMALL)
        for arm in record.plan.arms:
            for split in range(arm.n_splits):
                trials = record.read_trials(arm, split)
                timed = [trial.model_copy(update={"cpu_seconds": seconds}) for trial in trials]
                record.write_trials(arm, split, timed)
        assert "replaced" not in track(record.folder)
        for name in (RUN, f"{RUN} · split 0"):
            metrics = runs_of(record.folder)[name].data.metrics
            expected = times | {"tune_cpu_seconds": seconds * len(trials)}
            assert {name: metrics[name] for name in expected} == pytest.approx(expected)


def test_the_same_fit_made_again_keeps_its_run(record):
    def change(arm, split, outcome):
        provenance = outcome.metadata.provenance.model_copy(update={"commit": ""})
        again = {"fit_seconds": 0.001, "provenance": provenance}
        return replace(outcome, metadata=outcome.metadata.model_copy(update=again))

    track(record.folder)
    make_record(record.folder, change=change, **SMALL)
    assert track(record.folder).endswith("3 updated, 2 unchanged")
    run = runs_of(record.folder)[RUN].data
    assert run.metrics["fit_seconds"] == 0.001
    assert "commit" not in run.tags


def test_a_method_that_leaves_and_returns_has_its_runs_back(record):
    track(record.folder)
    before = annotate(record.folder)
    make_record(record.folder, **SMALL | {"methods": ["single"]})
    track(record.folder)
    make_record(record.folder, **SMALL)
    track(record.folder)
    assert ids(record.folder) == before
    assert has_notes(record.folder)


def test_a_run_as_the_first_release_logged_it_gains_the_new_keys_in_place(record):
    """That release put tuned settings under `first_split.`, and kept no list of its names."""
    planned = next(planned_runs(Results(record)))
    store = sync.Store.of(record.folder)
    with sync.connect(store) as client:
        experiment = sync.find_experiment(client, store, "made-up", record.identity)
        tags = {"kind": "method", "nclbench.key": "houses/ncl", "nclbench.digest": "0" * 32}
        run_id = client.create_run(experiment, tags=tags | NOTES, run_name=RUN).info.run_id
        client.log_param(run_id, "first_split.lam", planned.params["lam"])
        client.log_metric(run_id, "rmse", planned.metrics["rmse"] * (1 + 1e-15))
        name, curve = "first_split/curve/training", planned.histories["first_split/curve/training"]
        client.log_batch(run_id, [Metric(name, value, 0, step) for step, value in curve])
        client.set_terminated(run_id)
    assert track(record.folder).endswith("4 added, 1 updated")
    run = runs_of(record.folder)[RUN]
    assert (run.info.run_id, run.data.params["lam"]) == (run_id, planned.params["lam"])
    assert planned.metrics.items() <= run.data.metrics.items()
    assert history(record.folder, run, name) == curve
    assert has_notes(record.folder)
