"""Small made-up records, written through `Record` without training anything.

    record = make_record(tmp_path, datasets=[dataset("a"), dataset("b", task="classification")],
                         sweeps=[Sweep(name="lam", grid={"lam": [0, 0.5, 1]})])

A prediction is the truth plus a bias, a part that the members share and a part of their own. Each
number depends on names alone, so adding a dataset or a method changes no other.
"""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd

from pipeline.record.files import digest
from pipeline.record.schema import (
    Arm,
    Dataset,
    Dimension,
    Metadata,
    MethodSpec,
    Outcome,
    Plan,
    Provenance,
    Resampling,
    Splits,
    Trial,
    Tuning,
)
from pipeline.record.store import Record
from pipeline.record.versions import FIRST_VALUES, current_versions
from pipeline.seeds import generator

METHODS = ("bagging", "independent", "ncl", "single")
ESTIMATORS = ("forest", "ridge")  # baselines, with 2 trials and no resampling
BASES = {name: name for name in (*METHODS, "pairwise", "rosen", "adaboost")} | {"auto": "ncl-auto"}
BASELINES = {"ncl": "independent", "ncl-auto": "ncl"}
ERROR_SCALE = {"ncl": 0.6, "independent": 1.0, "bagging": 1.1, "single": 1.6}
PROVENANCE = Provenance(
    version="0.1.0", commit="abc1234", code="c0de", packages={"numpy": "2.4"}, hardware="a CPU"
)
SPACE = {
    "lam": Dimension(low=0, high=1, scale="stretched"),
    "n_members": Dimension(low=2, high=6, integer=True),
    "n_hidden": Dimension(choices=(2, 4, 8)),
    "learning_rate": Dimension(low=1e-3, high=0.1, scale="log"),
}


def dataset(name, *, task="regression", kind="catalogue", splits=3, **fields):
    defaults = {
        "source": name,
        "options": {"n_train": 180, "n_test": 20, "noise": 0.25} if kind == "synthetic" else {},
        "digest": digest(name),
        "key": digest(name)[:16],
        "n_rows": 200,
        "n_features": 4,
        "n_classes": 3 if task == "classification" else 0,
        "title": name.capitalize(),
        "target": "y",
    }
    return Dataset(
        name=name, task=task, kind=kind, splits=Splits(count=splits), **defaults | fields
    )


def method_spec(name, label=""):
    """An unknown name is a variant of ncl. One that ends in "+net" has a network of the user's."""
    if name in ESTIMATORS:
        return MethodSpec(name=name, label=label, estimator="sklearn.Made")
    base = BASES.get(name.removesuffix("+net"), "ncl")
    return MethodSpec(
        name=name,
        label=label,
        base=base,
        network="net.py:Gated" if name.endswith("+net") else "",
        baseline=BASELINES.get(base, ""),
        chooses=("lam", "weight_decay") if base == "ncl-auto" else (),
    )


def make_plan(
    *,
    datasets=None,
    methods=METHODS,
    sweeps=(),
    trials=6,
    repeats=5,
    checkpoints=0,
    initialisations=1,
    name="made-up",
    labels=(),
    specs=(),
    **fields,
):
    """Every sweep covers every dataset and network method. `fields` go to `Plan`.

    `specs` maps a method's name to the fields of its `MethodSpec` that differ from the usual.
    """
    if datasets is None:
        datasets = [dataset("curve", kind="synthetic"), dataset("houses", unit="$1000")]
    starts = {"initialisations": initialisations}
    datasets = [
        data.model_copy(update={"splits": data.splits.model_copy(update=starts)})
        for data in sorted(datasets, key=lambda data: data.name)
    ]
    sweeps = sorted(sweeps, key=lambda sweep: sweep.name)
    budgets = {"trials": trials, "repeats": repeats, "checkpoints": checkpoints}
    arms = [_arm(data, method, None, {}, **budgets) for data in datasets for method in methods]
    for sweep, data, method in product(sweeps, datasets, methods):
        if method not in ESTIMATORS:
            grid = {key: sweep.grid[key] for key in sweep.grid if _applies(key, method)}
            for values in product(*grid.values()):
                point = dict(zip(grid, values, strict=True))
                arms.append(_arm(data, method, sweep, point, **budgets))
    return Plan(
        name=name,
        seed=1,
        datasets={data.name: data for data in datasets},
        methods={
            name: method_spec(name, dict(labels).get(name, "")).model_copy(
                update=dict(specs).get(name)
            )
            for name in sorted(methods)
        },
        method_order=tuple(methods),
        sweeps={sweep.name: sweep for sweep in sweeps},
        arms=tuple(arms),
        **fields,
    )


def make_record(folder, *, missing=(), diverged=(), change=None, rows=20, **options):
    """Write a record. `options` go to `make_plan`.

    `missing` and `diverged` hold (dataset, method, split). A diverged outcome loses its first final
    fit and its first resample. `change(arm, split, outcome)` gives the outcome to store, or None.
    The method "adaboost" is stored as one predictor.
    """
    record, plan = Record(folder), make_plan(**options)
    record.write_plan(plan)
    for arm in plan.arms:
        for split in range(arm.n_splits):
            key = (arm.dataset, arm.method, split)
            if key in missing:
                continue
            trials = make_trials(arm, split)
            if trials:
                record.write_trials(arm, split, trials)
            outcome = make_outcome(plan.datasets[arm.dataset], arm, split, trials, rows=rows)
            if key in diverged:
                outcome.final[0] = np.nan
                if outcome.resampled is not None:
                    outcome.resampled[0] = np.nan
            outcome = change(arm, split, outcome) if change else outcome
            if outcome is not None:
                record.write_outcome(arm, split, outcome)
    return record


def make_trials(arm, split):
    """The validation error depends mostly on the learning rate, and is least at 0.01."""
    trials = []
    for number in range(arm.n_trials):
        random = generator("trial", arm.tune_key, split, number)
        params = {name: _draw(arm.search[name], random) for name in sorted(arm.search)}
        value = 1 + (np.log10(params.get("learning_rate", 0.01)) + 2) ** 2 + 0.05 * random.random()
        trials.append(
            Trial(number=number, params=params, value=value, folds=(value,), work=90, seconds=0.1)
        )
    return trials


def make_outcome(data, arm, split, trials, *, rows=20):
    best = min(trials, key=lambda trial: trial.value, default=None)
    params = arm.fixed | (best.params if best else {})
    n_members = params.get("n_members", 4 if _applies("n_members", arm.method) else 1)
    stored = 1 if arm.method == "adaboost" else n_members
    lam = float(np.clip(params.get("lam", 0.0), -1, 1))
    scale = ERROR_SCALE.get(arm.method, 1.3)

    random = generator("rows", data.name, split)
    synthetic, regression = data.generated, data.task == "regression"
    test_rows = None if synthetic else np.sort(random.permutation(10 * rows)[:rows])
    if regression:
        truth = 3 * random.normal(size=rows)
        y = truth + 0.5 * random.normal(size=rows)
    else:
        y = random.integers(data.n_classes, size=rows)
        truth = 2.0 * np.eye(data.n_classes)[y]
    bias = scale * (1 - 0.3 * lam) * random.normal(size=truth.shape)
    random = generator("fit", arm.fit_key, split)

    def fits(count, target=truth + bias):
        shared = scale * 0.4 * random.normal(size=(count, 1, *truth.shape))
        apart = (0.5 + max(lam, 0)) * random.normal(size=(count, stored, *truth.shape))
        return target + shared + apart - lam * apart.mean(axis=1, keepdims=True)

    network = arm.method not in ESTIMATORS
    steps = np.arange(0, 101, 20) if network else np.zeros(0)
    repeats, initialisations = arm.resampling.repeats, data.splits.initialisations
    outcome = Outcome(
        metadata=Metadata(
            params=params,
            settings=arm.settings | params,
            versions=current_versions(["splits", "training"]),
            prediction="points" if regression else "logits",
            best_trial=best.number if best else None,
            seed=split,
            engine="fused" if network else "scikit-learn",
            n_members=n_members,
            n_parameters=n_members * (6 * params.get("n_hidden", 4) + 1) if network else None,
            n_train=180,
            work=18000 if network else 0,
            fit_seconds=0.01 * n_members,
            resample_seconds=0.01 * n_members * repeats,
            provenance=PROVENANCE,
        ),
        y=y,
        final=fits(initialisations),
        history=np.stack([steps, scale + 4 * np.exp(-steps / 20), steps * np.nan], axis=1),
        truth=truth if synthetic and regression else None,
        test_rows=test_rows,
        resampled=fits(repeats) if repeats else None,
    )
    if count := arm.resampling.checkpoints:
        outcome = replace(
            outcome,
            checkpoint_steps=np.arange(1, count + 1) * 100 // count,
            checkpoints=np.stack(
                [fits(repeats, truth * (at + 1) / count + bias) for at in range(count)]
            ),
            checkpoint_estimates=np.linspace(0.1, 0.3, count) if regression else None,
        )
    if arm.analysis == "variance":
        estimates = 0.16 * scale**2 * random.uniform(0.8, 1.2, initialisations)
        outcome = replace(outcome, variance_estimates=estimates, refits=fits(4))
    if arm.analysis == "measures":
        outcome = replace(outcome, holdout_y=y, holdout=fits(initialisations))
    return outcome


def noted(outcome, **metadata):
    """The outcome with these fields of its metadata changed."""
    return replace(outcome, metadata=outcome.metadata.model_copy(update=metadata))


def _applies(setting, method):
    if method.endswith("+net"):
        return setting != "n_hidden" and _applies(setting, method.removesuffix("+net"))
    if setting in ("lam", "gamma"):
        return method not in ("bagging", "independent", "single", "adaboost", *ESTIMATORS)
    if setting == "n_members":
        return method not in ("single", *ESTIMATORS)
    return True


def _arm(data, method, sweep, point, *, trials, repeats, checkpoints):
    if method in ESTIMATORS:
        trials, repeats = min(trials, 2), 0
    names = [name for name in (sweep.tuned if sweep else SPACE) if _applies(name, method)]
    search = {name: SPACE[name] for name in names} if trials else {}
    fixed = {"epochs": 100} | (sweep.fixed if sweep else {}) | point
    scheme = fixed.pop("scheme", "fresh" if data.generated else "bootstrap")
    fixed = {name: value for name, value in fixed.items() if _applies(name, method)}
    resampling = Resampling(
        repeats=repeats, scheme=scheme, checkpoints=checkpoints if repeats else 0
    )
    analysis = sweep.analysis if sweep else None
    tune_key = digest([data.name, method, fixed, sorted(search)])[:16]
    return Arm(
        dataset=data.name,
        method=method,
        sweep=sweep.name if sweep else "",
        point=point,
        fixed=fixed,
        search=search,
        settings=_settings(method_spec(method), fixed, search),
        n_splits=data.splits.total,
        n_trials=trials if search else 0,
        tuning=Tuning(trials=trials or 1),
        resampling=resampling,
        analysis=analysis,
        tune_key=tune_key,
        fit_key=digest([tune_key, trials, resampling.model_dump(), analysis])[:16],
    )


def _settings(spec, fixed, search):
    """As the planner resolves them."""
    if spec.estimator:
        return {}
    settings = {name: fixed.get(name, value) for name, value in FIRST_VALUES.items()}
    if spec.base in ("pairwise", "rosen"):
        settings["penalty"] = spec.base
    elif not spec.baseline:
        settings["lam"] = 0.0
    elif "gamma" in fixed:
        settings["lam"] = 2 * fixed["gamma"] * (1 - 1 / settings["n_members"])
    layers = ("n_hidden", "n_layers", "activation") if spec.network else ()
    unknown = {*search, *spec.chooses, *layers}
    return {name: value for name, value in settings.items() if name not in unknown}


def _draw(dimension, random):
    if dimension.choices:
        return dimension.choices[random.integers(len(dimension.choices))]
    if dimension.integer:
        return int(random.integers(dimension.low, dimension.high + 1))
    if dimension.scale == "log":
        return float(np.exp(random.uniform(np.log(dimension.low), np.log(dimension.high))))
    return float(random.uniform(dimension.low, dimension.high))


def assert_tables_as_stored(tables, fixture):
    """Later releases may add columns, metrics and terms, and change nothing else."""
    for path in fixture.glob("tables/*.csv"):
        then, now = pd.read_csv(path), tables[path.stem]
        if path.stem == "diversity":  # These intervals were wrong, and are withdrawn.
            wrong = then["loss"].eq("zero_one") & then["term"].isin(["bias", "variance_effect"])
            then.loc[wrong, ["low", "high"]] = np.nan
        for column in {"metric", "term"} & set(then):
            now = now[now[column].isin(then[column])].reset_index(drop=True)
        pd.testing.assert_frame_equal(now[then.columns], then, check_dtype=False, rtol=1e-9)
