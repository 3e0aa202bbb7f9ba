"""Networks that are trained apart on the same rows, and differ only in their starting weights."""

from pipeline.methods.recipe import PENALTY_SETTINGS, Recipe

INDEPENDENT = Recipe("independent", {"lam": 0.0}, PENALTY_SETTINGS | {"bootstrap"})
