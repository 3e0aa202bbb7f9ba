"""Ridge regression, or for classes logistic regression with the same penalty."""

import math

import numpy as np

from pipeline.methods.baseline import Baseline
from pipeline.record.schema import Params


def _logistic(params: Params) -> Params:
    others = {name: value for name, value in params.items() if name != "alpha"}
    return {"C": 1 / params["alpha"] if params["alpha"] else math.inf, "max_iter": 2000} | others


LINEAR = Baseline(
    name="linear",
    description="is ridge regression, or for classes logistic regression with that penalty, on "
    "standardised inputs",
    references=("hoerl1970", "pedregosa2011"),
    colour="#CC6677",
    marker=">",
    module="sklearn.linear_model",
    regressor="Ridge",
    classifier="LogisticRegression",
    space={"alpha": {"low": 1e-3, "high": 1e4, "log": True}},
    first_trial={"alpha": 1.0},
    refused=frozenset({"C"}),
    for_classes=_logistic,
    count_parameters=lambda model: np.size(model.coef_) + np.size(model.intercept_),
    count_passes=lambda params, n_rows, n_classes: max(1, n_classes),
    pass_seconds=(4e-3, 3e-7, 5e-8),
)
