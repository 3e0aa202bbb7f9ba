"""Gradient-boosted trees from LightGBM, XGBoost and CatBoost.

Each gets categories and missing values as they are. A fit stops early on rows that it holds out,
and is then repeated on all its rows for that many rounds. The spaces follow TabArena's (Erickson et
al. 2025), with fewer settings and higher rates, for a search of tens of trials on a CPU.
"""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from pipeline.data.splits import Partition, folds
from pipeline.errors import FitError, InputError
from pipeline.methods.baseline import Baseline, Create
from pipeline.methods.method import Sample
from pipeline.record.schema import Params
from pipeline.seeds import generator

N_FOLDS = 5
# One fold of a small table stops too early or too late by chance, so it gets several.
ENOUGH_ROWS, MOST_FOLDS = 300, 3
LIKELY_DISTANCE = 25  # the rounds times the rate at which a fit stops, give or take a factor of 4
_ROUNDS = {"n_estimators": 3000, "early_stopping_rounds": 50}
_FIX_ROUNDS = "Set `early_stopping_rounds: 0`, and give `n_estimators`"

# Fits one model on (x, y), given the categories' positions and any (x, y) to stop on. It returns
# the model and its best number of rounds.
Run = Callable[
    [Create, Params, tuple[Any, Any], list[int], tuple[Any, Any] | None], tuple[Any, int]
]


def stopping_folds(sample: Sample) -> list[Partition]:
    """Choose the rows that decide the number of rounds.

    A group stays on one side, and so do a resample's copies of a row. Under a split by time, the
    rows that decide come after those that train.
    """
    table = sample.rows
    assert table is not None
    units = np.arange(len(table)) if sample.origin is None else sample.origin
    table = table if sample.timed else replace(table, groups=units)
    count = min(N_FOLDS, len(np.unique(units)) - sample.timed)
    try:
        parts = folds(table, count, generator(sample.seed, "stopping"))
    except InputError:
        parts = []
    chosen: list[Partition] = []
    for train, judge in reversed(parts):
        if table.classes:  # A model must see every class, so one that it lacks joins it whole.
            lacking = np.flatnonzero(~np.isin(table.y, table.y[train]))
            train, judge = np.union1d(train, lacking), np.setdiff1d(judge, lacking)
        if len(judge) and len(chosen) < MOST_FOLDS:
            chosen.append((train, judge))
        if sum(len(rows) for _, rows in chosen) >= ENOUGH_ROWS:
            break
    if not chosen:
        raise FitError(
            f"too few distinct rows, groups or times are left for early stopping. {_FIX_ROUNDS}"
        )
    return chosen


def _fit(run: Run, create: Create, params: Params, x: Any, y: np.ndarray, sample: Sample) -> Any:
    assert sample.rows is not None
    if sample.rows.classes and len(np.unique(y)) < 2:
        raise FitError("boosting needs two classes")
    categories = _categories(sample)
    final = {name: value for name, value in params.items() if name != "early_stopping_rounds"}
    if params["early_stopping_rounds"]:
        rounds = []
        for train, judge in stopping_folds(sample):
            fitted, judging = ((x.take(rows, axis=0), y[rows]) for rows in (train, judge))
            rounds.append(run(create, params, fitted, categories, judging)[1])
        if not all(rounds):  # As under LightGBM's `boosting_type: dart`.
            raise FitError(f"its library cannot stop early with these settings. {_FIX_ROUNDS}")
        final["n_estimators"] = round(np.mean(rounds))
    return run(create, final, (x, y), categories, None)[0]


def _count_trees(params: Params, n_rows: int, n_classes: int) -> float:
    """Estimate the trees of one fit, with those of the fits that choose its number of rounds."""
    rounds, fits = params["n_estimators"], 1
    if patience := params["early_stopping_rounds"]:
        rounds = min(rounds, LIKELY_DISTANCE / max(params["learning_rate"], 1e-9) + patience)
        fits += min(MOST_FOLDS, math.ceil(ENOUGH_ROWS * N_FOLDS / n_rows))
    return float(rounds * fits * (n_classes if n_classes > 2 else 1))


def _has_squared_loss(params: Params) -> bool:
    """Tell whether a fit has the default loss, under which the target's units change no model.

    It then gets a standardised target. The libraries keep targets in float32, and XGBoost makes no
    split that gains under 1e-6, so a small or a distant target would be fitted badly.
    """
    return not params.keys() & {"objective", "loss_function", "base_score"}


def _categories(sample: Sample) -> list[int]:
    assert sample.rows is not None
    return [at for at, column in enumerate(sample.rows.columns) if column.kind == "category"]


def _lightgbm(
    create: Create, params: Params, rows: Any, categories: list[int], judge: Any
) -> tuple[Any, int]:
    stopping = {"eval_X": judge[0], "eval_y": judge[1]} if judge else {}
    model = create(params).fit(*rows, categorical_feature=categories, **stopping)
    return model, model.best_iteration_


def _lightgbm_leaves(model: Any) -> int:
    return sum(map(int, re.findall(r"^num_leaves=(\d+)", model.booster_.model_to_string(), re.M)))


def _xgboost(
    create: Create, params: Params, rows: Any, categories: list[int], judge: Any
) -> tuple[Any, int]:
    kinds = ["c" if at in categories else "q" for at in range(rows[0].shape[1])]
    model = create(params | {"feature_types": kinds})
    model.fit(*rows, eval_set=[judge] if judge else None, verbose=False)
    return model, model.best_iteration + 1 if judge else 0


def _catboost(
    create: Create, params: Params, rows: Any, categories: list[int], judge: Any
) -> tuple[Any, int]:
    model = create(params).fit(*rows, cat_features=categories, eval_set=judge)
    return model, model.tree_count_


def _log(low: float, high: float) -> dict[str, Any]:
    return {"low": low, "high": high, "log": True}


LIGHTGBM = Baseline(
    name="lightgbm",
    description="is LightGBM's gradient boosting, with its own categories and early stopping",
    references=("ke2017",),
    colour="#117733",
    marker="P",
    module="lightgbm",
    regressor="LGBMRegressor",
    classifier="LGBMClassifier",
    forced={"n_jobs": 1, "verbose": -1, "deterministic": True, "force_col_wise": True},
    space=_ROUNDS
    | {
        "learning_rate": _log(0.02, 0.15),
        "num_leaves": _log(2, 200),
        "min_child_samples": _log(1, 64),
        "colsample_bytree": {"low": 0.4, "high": 1.0},
        "subsample": {"low": 0.7, "high": 1.0},
        "subsample_freq": 1,
        "reg_lambda": _log(1e-3, 10.0),
        "extra_trees": [False, True],
        "min_data_per_group": _log(2, 100),
        "max_cat_to_onehot": _log(4, 100),
    },
    first_trial={
        **{"learning_rate": 0.05, "num_leaves": 31, "min_child_samples": 10, "reg_lambda": 1.0},
        **{"colsample_bytree": 0.7, "subsample": 0.85, "extra_trees": False},
        **{"min_data_per_group": 20, "max_cat_to_onehot": 16},
    },
    extra=frozenset(
        {"max_bin", "cat_smooth", "cat_l2", "max_cat_threshold", "path_smooth", "linear_tree"}
    ),
    scales_target=_has_squared_loss,
    inputs="codes",
    fit=partial(_fit, _lightgbm),
    count_parameters=_lightgbm_leaves,
    count_passes=_count_trees,
    pass_seconds=(1e-4, 1e-7, 8e-9),
)
XGBOOST = Baseline(
    name="xgboost",
    description="is XGBoost's gradient boosting, with its own categories and early stopping",
    references=("chen2016",),
    colour="#88CCEE",
    marker="8",
    module="xgboost",
    regressor="XGBRegressor",
    classifier="XGBClassifier",
    forced={"n_jobs": 1, "verbosity": 0, "enable_categorical": True},
    space=_ROUNDS
    | {
        "learning_rate": _log(0.02, 0.15),
        "max_depth": _log(2, 10),
        "min_child_weight": _log(1e-3, 10.0),
        "colsample_bytree": {"low": 0.4, "high": 1.0},
        "subsample": {"low": 0.6, "high": 1.0},
        "reg_lambda": _log(1e-3, 10.0),
        "max_cat_to_onehot": _log(4, 100),
    },
    first_trial={
        **{"learning_rate": 0.05, "max_depth": 6, "min_child_weight": 1.0, "reg_lambda": 1.0},
        **{"colsample_bytree": 0.7, "subsample": 0.8, "max_cat_to_onehot": 16},
    },
    refused=frozenset({"feature_types"}),
    scales_target=_has_squared_loss,
    inputs="codes",
    fit=partial(_fit, _xgboost),
    count_parameters=lambda model: "".join(model.get_booster().get_dump()).count("leaf="),
    count_passes=_count_trees,
    pass_seconds=(2e-4, 1.5e-7, 1e-8),
)
CATBOOST = Baseline(
    name="catboost",
    description="is CatBoost's gradient boosting, with its own categories and early stopping",
    references=("prokhorenkova2018",),
    colour="#DDCC77",
    marker="X",
    module="catboost",
    regressor="CatBoostRegressor",
    classifier="CatBoostClassifier",
    forced={"thread_count": 1, "logging_level": "Silent", "allow_writing_files": False},
    space=_ROUNDS
    | {
        "learning_rate": _log(0.03, 0.2),
        "depth": {"low": 3, "high": 8},
        "l2_leaf_reg": _log(0.1, 10.0),
        "random_strength": _log(0.1, 10.0),
        "one_hot_max_size": _log(4, 100),
        "max_ctr_complexity": 2,
        "boosting_type": "Plain",
    },
    first_trial={
        **{"learning_rate": 0.06, "depth": 6, "l2_leaf_reg": 3.0, "random_strength": 1.0},
        "one_hot_max_size": 16,
    },
    refused=frozenset({"use_best_model", "cat_features"}),
    scales_target=_has_squared_loss,
    inputs="whole codes",
    fit=partial(_fit, _catboost),
    count_parameters=lambda model: int(model.get_tree_leaf_counts().sum()),
    count_passes=_count_trees,
    pass_seconds=(8e-4, 4e-7, 3e-8),
)
