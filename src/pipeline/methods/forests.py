"""Random forests and extremely randomised trees, from scikit-learn."""

import math
from dataclasses import replace

from pipeline.methods.baseline import Baseline

FOREST = Baseline(
    name="forest",
    description="is a random forest",
    references=("breiman2001", "pedregosa2011"),
    colour="#44AA99",
    marker="*",
    module="sklearn.ensemble",
    regressor="RandomForestRegressor",
    classifier="RandomForestClassifier",
    forced={"n_jobs": 1, "verbose": 0},
    space={
        "n_estimators": 200,
        "max_features": {"low": 0.1, "high": 1.0},
        "min_samples_leaf": {"low": 1, "high": 20, "log": True},
    },
    first_trial={"max_features": 0.33, "min_samples_leaf": 1},
    inputs="encoded",
    count_parameters=lambda forest: sum(tree.get_n_leaves() for tree in forest.estimators_),
    # The times are for trees on 2¹¹ rows, and more rows make them deeper.
    count_passes=lambda params, n_rows, _: params["n_estimators"] * max(1, math.log2(n_rows) / 11),
    pass_seconds=(8e-4, 6e-7, 1.8e-7),
)
EXTRA_TREES = replace(
    FOREST,
    name="extra-trees",
    description="is an ensemble of extremely randomised trees",
    references=("geurts2006", "pedregosa2011"),
    colour="#AA4499",
    marker="d",
    regressor="ExtraTreesRegressor",
    classifier="ExtraTreesClassifier",
    first_trial={"max_features": 0.7, "min_samples_leaf": 1},
    pass_seconds=(8e-4, 6e-7, 4e-8),
)
