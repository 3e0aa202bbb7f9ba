"""Networks that are trained apart, each on a bootstrap sample of its own."""

from pipeline.methods.recipe import PENALTY_SETTINGS, Recipe

BAGGING = Recipe("bagging", {"lam": 0.0, "bootstrap": True}, PENALTY_SETTINGS)
