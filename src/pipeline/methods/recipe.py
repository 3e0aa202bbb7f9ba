"""A built-in method of networks as data: the settings that it fixes, and how it is presented."""

from collections.abc import Callable
from dataclasses import dataclass, field

from pipeline.methods.method import Trained
from pipeline.methods.spaces import Adapt, Space
from pipeline.models.problem import Problem
from pipeline.record.schema import Params

PENALTY_SETTINGS = frozenset({"lam", "gamma", "lam_start", "penalty"})
NO_PENALTY = {"lam": 0.0, "gamma": 0.0}
BOTH_TASKS, REGRESSION = ("regression", "classification"), ("regression",)


@dataclass(frozen=True)
class OwnFitting:
    """The training of a method that chooses some settings from the training rows."""

    chooses: tuple[str, ...]
    options: frozenset[str]  # what it takes beside the networks' settings
    check: Callable[[Params], object]
    fit: Callable[[Problem, Params, Callable[..., Trained], int], Trained]
    n_fits: int  # about how many ordinary fits it costs


@dataclass(frozen=True, kw_only=True)
class Recipe:
    name: str
    description: str  # a clause that follows the name
    references: tuple[str, ...] = ()  # keys in report/references.bib
    colour: str  # from Okabe and Ito's palette, or Paul Tol's muted one
    marker: str  # Matplotlib's

    forced: Params = field(default_factory=dict)
    closed: frozenset[str] = frozenset()  # the settings that do not apply, beside the forced ones
    tasks: tuple[str, ...] = BOTH_TASKS
    baseline: str = ""
    baseline_at: Params = field(default_factory=dict)  # where its penalty vanishes
    space: Space = field(default_factory=dict)  # laid over the default space
    first_trial: Params = field(default_factory=dict)  # laid over each of the first trials
    adapt_space: Adapt | None = None
    fitting: OwnFitting | None = None
