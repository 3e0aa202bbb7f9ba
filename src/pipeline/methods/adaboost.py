"""AdaBoost.R2 of networks. models/sequential.py trains its members in turn."""

from pipeline.methods.recipe import PENALTY_SETTINGS, REGRESSION, Recipe

ADABOOST = Recipe(
    "adaboost", {"lam": 0.0, "boosting": True}, PENALTY_SETTINGS | {"bootstrap"}, REGRESSION
)
