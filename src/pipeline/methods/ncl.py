"""Negative correlation learning, with each of its three penalties."""

from pipeline.methods.recipe import NO_PENALTY, REGRESSION, Recipe

NCL = Recipe("ncl", baseline="independent", baseline_at=NO_PENALTY)
PAIRWISE = Recipe(
    "pairwise",
    {"penalty": "pairwise"},
    tasks=REGRESSION,
    baseline_at=NO_PENALTY,
    stretches_lam=False,
)
ROSEN = Recipe(
    "rosen",
    {"penalty": "rosen"},
    frozenset({"lam_start"}),
    REGRESSION,
    baseline_at=NO_PENALTY,
    stretches_lam=False,
)
