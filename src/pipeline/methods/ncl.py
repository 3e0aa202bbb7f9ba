"""Negative correlation learning, with each of its three penalties."""

from pipeline.methods.recipe import REGRESSION, Recipe

NCL = Recipe("ncl", baseline="independent")
PAIRWISE = Recipe("pairwise", {"penalty": "pairwise"}, tasks=REGRESSION, stretches_lam=False)
ROSEN = Recipe(
    "rosen", {"penalty": "rosen"}, frozenset({"lam_start"}), REGRESSION, stretches_lam=False
)
