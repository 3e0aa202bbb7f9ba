"""Shared trials, joint batches and pruning save work, and only pruning may change a number."""

import numpy as np
import optuna
import pytest
from running import numbers, plan_of, run_here

from pipeline import load_results, load_study
from pipeline.errors import InputError
from pipeline.experiment import trials as running_trials
from pipeline.experiment.search import is_common

LONGER = {"trials": 12, "startup": 3, "folds": 3}
PLAIN = {"resampling": {"repeats": 0}}


@pytest.fixture
def batches(monkeypatch):
    """The number of trials in each batch that is trained."""
    sizes, validate = [], running_trials.validate

    def counting(method, candidates, threads):
        sizes.append(len(candidates))
        return validate(method, candidates, threads)

    monkeypatch.setattr(running_trials, "validate", counting)
    return sizes


@pytest.mark.parametrize("pruning", ["none", "folds"])
def test_a_trial_is_trained_once_for_ncl_and_its_baseline_and_for_all_splits_at_once(
    tmp_path, batches, pruning
):
    options = PLAIN | {"tuning": LONGER | {"pruning": pruning}}
    record, _ = run_here(tmp_path / "both", methods=["independent", "ncl"], **options)
    arm, trained = record.plan.arms[1], sum(batches)
    trials = [trial for split in range(2) for trial in record.read_trials(arm, split)]
    assert trained == 2 * len(trials) - sum(
        is_common(arm, t.number) and not t.pruned for t in trials
    )
    assert set(batches[:12]) == {2}
    alone, _ = run_here(tmp_path / "alone", jobs={"splits_per_job": 1}, **options)
    assert numbers(alone).items() <= numbers(record).items()


def test_pruning_follows_its_rule_and_resumes_to_the_same_trials(tmp_path):
    options = {"tuning": LONGER | {"pruning": "folds"}, "methods": ["bagging"]} | PLAIN
    record, _ = run_here(tmp_path / "whole", **options)
    (arm,) = record.plan.arms
    trials = record.read_trials(arm, 0)
    for trial in trials:
        rivals = [
            earlier.folds[0]
            for earlier in trials[: trial.number]
            if not earlier.pruned
            and (is_common(arm, earlier.number) or not is_common(arm, trial.number))
        ]
        assert trial.pruned == (len(rivals) > 1 and trial.folds[0] > np.percentile(rivals, 25))
        assert (len(trial.folds), trial.value is None) == (
            (1, True) if trial.pruned else (3, False)
        )
    assert 0 < sum(trial.pruned for trial in trials) < 10
    states = [trial.state for trial in load_study(record.folder, "friedman", "bagging").trials]
    assert [state == optuna.trial.TrialState.PRUNED for state in states] == [
        t.pruned for t in trials
    ]
    run_here(tmp_path / "resumed", **options | {"tuning": options["tuning"] | {"trials": 7}})
    assert numbers(run_here(tmp_path / "resumed", **options)[0]) == numbers(record)


def test_pruning_needs_folds(tmp_path):
    with pytest.raises(InputError, match="pruning `folds` needs"):
        plan_of(tmp_path, tuning={"pruning": "folds", "validation": "holdout"})


def test_each_point_of_a_sweep_has_its_own_tuning_time(tmp_path, monkeypatch):
    steps, validate = [], running_trials.validate

    def counting(method, candidates, threads):
        steps.extend(candidate.params["steps"] for candidate in candidates)
        return validate(method, candidates, threads)

    monkeypatch.setattr(running_trials, "validate", counting)
    monkeypatch.setattr(running_trials, "cpu_time", lambda: sum(steps))
    sweep = {"methods": ["ncl"], "grid": {"steps": [2, 50]}, "tune": {"lam": [0.1, 0.5]}}
    record, _ = run_here(tmp_path, methods={}, sweeps={"s": sweep | {"splits": "all"}}, **PLAIN)
    assert sorted(load_results(record.folder)["timing"]["tune_cpu_seconds"]) == [4, 4, 100, 100]
