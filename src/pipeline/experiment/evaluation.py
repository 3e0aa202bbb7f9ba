"""The best setting of one split, fitted on all training rows and on resamples of them."""

import time
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from pipeline.data.table import Table
from pipeline.experiment.identity import provenance
from pipeline.experiment.samples import Split
from pipeline.experiment.trainers import Params, Trained, TrainedNetworks, Trainer
from pipeline.experiment.tuning import best_trial
from pipeline.record.schema import Facts, Outcome, Resampling, Trial, Unit

BASELINE_REFITS = Resampling(repeats=4, scheme="bootstrap")


def evaluate(unit: Unit, split: Split, trainer: Trainer, trials: Sequence[Trial]) -> Outcome:
    best, test = best_trial(trials[: unit.n_trials]), split.test
    params = unit.fixed | (best.params if best else {})
    starts = range(split.dataset.splits.initialisations)
    trainer.warm_up(params, split.final(0))
    started = time.perf_counter()
    requests = [(params, split.final(each)) for each in starts]
    finals = list(trainer.train(requests, checkpoints=unit.resampling.checkpoints))
    fit_seconds = (time.perf_counter() - started) / len(finals)
    arrays: dict[str, Any] = {"final": _stack(fit.predict(test) for fit in finals)}
    if split.held is not None:
        arrays["holdout"] = _stack(fit.predict(split.held) for fit in finals)
        arrays["holdout_y"] = split.held.y

    started = time.perf_counter()
    arrays |= _resample(unit, split, trainer, params)
    resample_seconds = time.perf_counter() - started
    first = finals[0]
    facts: dict[str, Any] = {
        "params": params,
        "engine": "scikit-learn",
        "n_members": arrays["final"].shape[1],
        "n_parameters": None,
    }
    arrays["history"] = np.zeros((0, 3))
    if isinstance(first, TrainedNetworks):
        facts |= _network_facts(first, params, own_loss=bool(trainer.method.loss))
        arrays |= _network_arrays(unit, finals, test)
        built_in = not (trainer.method.loss or first.fit.diverged)
        if built_in and split.index == 0:
            network, arrays["model"] = first.fit.ensemble.to_arrays()
            facts["model"] = {"network": network, "encoder": first.encoder.to_json()}
    return Outcome(
        facts=Facts(
            **facts,
            best_trial=best.number if best else None,
            seed=split.seed,
            n_train=len(split.train),
            work=first.work,
            fit_seconds=fit_seconds,
            resample_seconds=resample_seconds,
            provenance=provenance(trainer.method.kind),
        ),
        y=test.y,
        truth=test.truth,
        test_rows=split.test_rows,
        **arrays,
    )


def _resample(unit: Unit, split: Split, trainer: Trainer, params: Params) -> dict[str, np.ndarray]:
    resampling, test = unit.resampling, split.test
    predictions, during = [], []
    requests = ((params, sample) for sample in split.resamples(resampling))
    for fit in trainer.train(requests, checkpoints=resampling.checkpoints):
        predictions.append(fit.predict(test))
        if isinstance(fit, TrainedNetworks) and fit.fit.checkpoints:
            during.append([fit.predict(test, each) for each in fit.fit.checkpoints.values()])
    arrays = {"resampled": _stack(predictions)} if predictions else {}
    if during:
        # Resamples of groups differ in size, and a short one may have fewer checkpoints.
        count = resampling.checkpoints
        arrays["checkpoints"] = np.stack([_spaced(each, count) for each in during], axis=1)
    if unit.analysis == "variance":
        refits = ((params, sample) for sample in split.resamples(BASELINE_REFITS, "refit"))
        arrays["refits"] = _stack(fit.predict(test) for fit in trainer.train(refits))
    return arrays


def _network_facts(fit: TrainedNetworks, params: Params, *, own_loss: bool) -> dict[str, Any]:
    settings, weights = fit.problem.settings, fit.fit.ensemble.weights
    converted = {"lam": settings.lam} if "gamma" in params and not own_loss else {}
    return {
        "params": params | converted | fit.chosen,
        "engine": fit.fit.engine,
        "n_members": settings.n_members,
        "n_parameters": weights.size,
    }


def _network_arrays(unit: Unit, finals: Sequence[Trained], test: Table) -> dict[str, np.ndarray]:
    fits = [each for each in finals if isinstance(each, TrainedNetworks)]
    first, count = fits[0], unit.resampling.checkpoints
    steps = _spaced(list(first.fit.checkpoints), count) if first.fit.checkpoints else []
    arrays = {"history": first.fit.history} | (
        {"checkpoint_steps": np.array(steps)} if steps else {}
    )
    if unit.resampling.estimate_variance:
        arrays["variance_estimates"] = np.array([fit.estimate_variance(test) for fit in fits])
        if steps:
            during = [first.estimate_variance(test, step) for step in steps]
            arrays["checkpoint_estimates"] = np.array(during)
    return arrays


def _spaced(items: list[Any], count: int) -> list[Any]:
    """`count` of them, evenly spaced up to the last, with repeats if there are fewer."""
    return [items[-(-len(items) * (index + 1) // count) - 1] for index in range(count)]


def _stack(predictions: Iterable[np.ndarray]) -> np.ndarray:
    """An estimator whose number of members varies between fits counts as one predictor."""
    each = list(predictions)
    if len({one.shape for one in each}) > 1:
        each = [one.mean(axis=0, keepdims=True) for one in each]
    return np.stack(each)
