"""Rough sizes of a unit's work, for packing jobs, asking a cluster and refusing the absurd."""

import math
from dataclasses import dataclass

from pipeline.errors import InputError
from pipeline.experiment.evaluation import BASELINE_REFITS
from pipeline.experiment.spaces import extremes
from pipeline.models.settings import Settings
from pipeline.record.schema import Plan, Unit

# On the slow side: seconds for one weight and one row in one step, and for one step.
_SECONDS = {"fused": (1e-10, 3e-6), "torch": (2e-9, 3e-4)}
_ESTIMATOR_SECONDS_A_CELL = 1e-4
_ESTIMATOR_MEMBERS = 100
_STEERED_FITS = 10
_FUSED_ACTIVATIONS = {"sigmoid", "tanh", "relu"}
_TORCH_ONLY = ("dropout", "input_noise", "augment", "gradient_tolerance")


@dataclass(frozen=True)
class Cost:
    """Of one unit on one split, with every searched setting at its dearest."""

    tuning_fits: int
    final_fits: int  # resamples included
    fit_seconds: float
    gigabytes: float
    gpu: bool
    threaded: bool  # only the fused engine can use a second core


def cost_of(plan: Plan, unit: Unit) -> Cost:
    dataset, method = plan.datasets[unit.dataset], plan.methods[unit.method]
    space, resampling = unit.fixed | unit.search, unit.resampling

    def values(name: str) -> tuple[object, ...]:
        return extremes(space.get(name, Settings.model_fields[name].default))

    def most(name: str, otherwise: int) -> int:
        return max(each if type(each) is int else otherwise for each in values(name))

    splits, rows, outputs = dataset.splits, dataset.n_rows, dataset.n_classes or 1
    test_rows = rows * (1 / splits.folds if splits.folds else splits.test_fraction)
    if dataset.kind == "synthetic" and not splits.folds:
        rows, test_rows = dataset.options["n_train"], dataset.options["n_test"]
    inputs, working, gpu, threaded = dataset.n_features, 0.0, False, False
    if method.kind == "estimator":
        members, seconds = _ESTIMATOR_MEMBERS, 0.2 + rows * inputs * _ESTIMATOR_SECONDS_A_CELL
    else:
        members, hidden = most("n_members", 1), most("n_hidden", rows // (10 * inputs) + 1)
        layers, batch = most("n_layers", 1), min(most("batch_size", rows), rows)
        weights = members * hidden * (inputs + 1 + outputs + max(layers - 1, 0) * hidden)
        steps = most("steps", 0) or most("epochs", 0) * math.ceil(rows / batch)
        gpu = any(each != "cpu" for each in values("device"))
        torch = gpu or method.loss or values("n_layers") != (1,) or "torch" in values("engine")
        torch = torch or any(any(values(name)) for name in _TORCH_ONLY)
        torch = torch or not set(values("activation")) <= _FUSED_ACTIVATIONS
        threaded = not torch
        per_weight, per_step = _SECONDS["torch" if torch else "fused"]
        seconds = most("n_starts", 1) * steps * (per_step + per_weight * weights * batch)
        seconds *= _STEERED_FITS if method.kind == "steered" else 1
        activations = members * hidden * layers * (batch if torch else 256)
        working = 4 * (16 * weights + 6 * activations + 8 * members * outputs * rows)

    refits = BASELINE_REFITS.repeats if unit.analysis == "variance" else 0
    final_fits = splits.initialisations + resampling.repeats + refits
    # Predictions are held about four times over while they are stacked, sealed and written.
    predictions = 32 * final_fits * (1 + resampling.checkpoints) * members * test_rows * outputs
    folds = unit.tuning.folds if unit.tuning.validation == "folds" else 1
    data = 8 * rows * inputs * (6 + 2 * folds)
    gigabytes = 1 + (predictions + data + working) / 1e9
    return Cost(unit.n_trials * folds, final_fits, seconds, gigabytes, gpu, threaded)


def count_fits(plan: Plan) -> int:
    """Work that units share counts once."""
    studies: dict[tuple[str, str], int] = {}
    finals: dict[tuple[str, str], int] = {}
    for unit in plan.units:
        cost, study, final = cost_of(plan, unit), unit.tune_key, unit.fit_key
        for counts, key, fits in (
            (studies, study, cost.tuning_fits),
            (finals, final, cost.final_fits),
        ):
            counts[unit.method, key] = max(counts.get((unit.method, key), 0), fits * unit.n_splits)
    return sum(studies.values()) + sum(finals.values())


def refuse_excess(plan: Plan) -> None:
    if (fits := count_fits(plan)) > plan.jobs.max_fits:
        raise InputError(
            f"it asks for {fits:,} fits, and jobs.max_fits sets a limit of {plan.jobs.max_fits:,}. "
            "Lower splits.count, tuning.trials or resampling.repeats"
        )
    for unit in plan.units:
        if (needed := cost_of(plan, unit).gigabytes) > plan.jobs.max_memory_gb:
            raise InputError(
                f"{unit.method} on {unit.dataset} would need about {needed:,.0f} GB, and "
                f"jobs.max_memory_gb sets a limit of {plan.jobs.max_memory_gb:g}. Lower "
                "resampling.repeats, resampling.checkpoints, n_members, n_hidden or batch_size"
            )
