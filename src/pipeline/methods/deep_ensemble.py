"""Gaussian networks trained apart on the plain NLL (Lakshminarayanan et al. 2017)."""

from pipeline.methods.recipe import PENALTY_SETTINGS, REGRESSION, Recipe

DEEP_ENSEMBLE = Recipe(
    "deep-ensemble",
    {"lam": 0.0, "output": "gaussian", "nll_beta": 0.0},
    PENALTY_SETTINGS | {"bootstrap"},
    REGRESSION,
    lends_name=False,
)
