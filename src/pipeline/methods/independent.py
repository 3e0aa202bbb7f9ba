"""Networks that are trained apart on the same rows, and differ only in their starting weights."""

from pipeline.methods.recipe import PENALTY_SETTINGS, Recipe

INDEPENDENT = Recipe(
    name="independent",
    description="trains its members apart on the same rows, from different weights",
    colour="#009E73",
    marker="^",
    forced={"lam": 0.0},
    closed=PENALTY_SETTINGS | {"bootstrap"},
)
