"""Blend the trials of other methods' searches by greedy selection (Caruana et al. 2004)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from pipeline.analysis.calibration import fit_calibration
from pipeline.data.table import Table
from pipeline.errors import InputError
from pipeline.experiment.predictor import Predictor, candidates_digest
from pipeline.experiment.splits import Split
from pipeline.experiment.trials import Search, advance
from pipeline.methods.blend import STEPS
from pipeline.methods.method import Method
from pipeline.record.schema import Arm, Calibration, Component, HeldOut, Selection, Trial
from pipeline.record.store import Record

CALIBRATION_PARTS = 5


class Option(NamedTuple):
    """A trial that a blend may pick."""

    component: Component
    trial: Trial
    held_out: HeldOut | None


def greedy_weights(values: np.ndarray, y: np.ndarray, classes: bool) -> np.ndarray:
    """Weight trials by their predictions `(trial, row)`, or their logits `(trial, row, class)`.

    Each step adds, with replacement, the trial that most lowers the squared error of the average,
    or the log loss of the averaged probabilities. A tie goes to the earliest trial. A trial's
    weight is its share of the picks, and one that is not finite is never picked.
    """
    usable = np.flatnonzero(np.isfinite(values).reshape(len(values), -1).all(axis=1))
    terms = values[usable].astype(float)
    # What is averaged: each row's probability of its own class, or its error.
    terms = softmax(terms, axis=-1)[:, np.arange(len(y)), y.astype(int)] if classes else terms - y
    total, picks = np.zeros(len(y)), np.zeros(len(values))
    for _ in range(STEPS):
        with np.errstate(over="ignore"):
            sums = total + terms  # Dividing by the number of picks would change no choice.
            losses = -np.log(sums + np.finfo(float).tiny) if classes else sums**2
            best = losses.mean(axis=1).argmin()
        total = sums[best]
        picks[usable[best]] += 1
    return picks / STEPS


def blended_predictor(
    record: Record, arm: Arm, split: Split, method_of: Callable[[Arm], Method]
) -> Predictor:
    """Pick among the trials that a blend's sources have stored for this split.

    Those that were pruned, diverged or failed are left out. If that is all of them, the first is
    taken, as a tuned method takes it.
    """
    sources = record.plan.sources(arm)
    methods = {source.method: method_of(source) for source in sources}
    options = [
        option
        for source in sources
        for option in _options(record, arm, source, split, methods[source.method])
    ]
    components, calibration, picked = [options[0].component], None, []
    if scored := [(one.component, one.held_out) for one in options if one.held_out]:
        judge = split.train.take(scored[0][1].rows)
        values = np.stack([held_out.values for _, held_out in scored])
        weights = greedy_weights(values, judge.y, bool(judge.classes))
        components = [
            component.model_copy(update={"weight": float(weight)})
            for (component, _), weight in zip(scored, weights, strict=True)
            if weight
        ]
        picked = [scored[at][1] for at in np.flatnonzero(weights)]
        if arm.calibrates:
            variances = [
                one.calibrate(np.zeros(len(judge)) if own.variances is None else own.variances)
                for one, own in scored
            ]
            calibration = cross_calibration(values, np.stack(variances), judge)
    trials = [option.trial for option in options]
    selection = Selection(
        candidates=candidates_digest(record, arm, split.index),
        seconds=sum(trial.seconds for trial in trials),
        cpu_seconds=sum(trial.cpu_seconds or 0 for trial in trials),
    )
    return Predictor(components, methods, trials, calibration, selection, picked)


def cross_calibration(values: np.ndarray, variances: np.ndarray, judge: Table) -> Calibration:
    """Calibrate a blend of trials' predictions and variances `(trial, row)` of these rows.

    The blend errs too little on rows that chose its weights, so each part of the rows is predicted
    by weights that the other parts chose. A group stays in one part, as does a stretch of time.
    """
    units = judge.groups if judge.times is None else judge.times
    if units is None or not np.ptp(units):
        units = np.arange(len(judge))
    ranks = np.unique(units, return_inverse=True)[1]
    parts = ranks % CALIBRATION_PARTS
    if judge.times is not None:
        parts = ranks * CALIBRATION_PARTS // (ranks.max() + 1)
    means, spreads = np.empty((2, len(judge)))
    for part in np.unique(parts):
        own = parts == part
        others = own if own.all() else ~own  # A single row has no others.
        weights = greedy_weights(values[:, others], judge.y[others], False)
        means[own], spreads[own] = weights @ values[:, own], weights @ variances[:, own]
    return fit_calibration(means, spreads, judge.y)


def _options(record: Record, arm: Arm, source: Arm, split: Split, method: Method) -> list[Option]:
    """Read a source's trials. One that searches nothing stored none, and is validated here."""
    if source.n_trials:
        trials = record.read_trials(source, split.index)
        predictions = [record.read_held_out(source, split.index, trial) for trial in trials]
        if len(trials) < source.n_trials or any(
            trial.value is not None and not held_out
            for trial, held_out in zip(trials, predictions, strict=True)
        ):
            raise InputError(
                f"{arm.method} needs the whole search of {source.method} on split {split.index} of "
                f"{arm.dataset}, with its predictions. Run the experiment again"
            )
    else:
        search = Search(source.model_copy(update={"n_trials": 1, "tuning": arm.tuning}), split, [])
        advance([search], method)
        trials, predictions = search.trials, list(search.unsaved.values())
    components = (
        Component(
            method=source.method,
            settings=source.fixed | trial.params | trial.chosen,
            trial=trial.number if source.n_trials else None,
            source=arm.sources.index(source.method),
            calibration=trial.calibration,
        )
        for trial in trials
    )
    return list(map(Option, components, trials, predictions))
