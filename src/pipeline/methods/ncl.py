"""Negative correlation learning, with each of its three penalties."""

from pipeline.methods.recipe import NO_PENALTY, REGRESSION, Recipe

NCL = Recipe(
    name="ncl",
    description="trains its members together by negative correlation learning",
    references=("liu1999", "brown2005"),
    colour="#D55E00",
    marker="o",
    baseline="independent",
    baseline_at=NO_PENALTY,
)
PAIRWISE = Recipe(
    name="pairwise",
    description="penalises the products of each member's error with the other members'",
    colour="#E69F00",
    marker="P",
    forced={"penalty": "pairwise"},
    tasks=REGRESSION,
    baseline_at=NO_PENALTY,
)
ROSEN = Recipe(
    name="rosen",
    description="trains its members in turn, with a penalty on errors that correlate with earlier "
    "ones",
    references=("rosen1996",),
    colour="#56B4E9",
    marker="X",
    forced={"penalty": "rosen"},
    closed=frozenset({"lam_start"}),
    tasks=REGRESSION,
    baseline_at=NO_PENALTY,
)
