"""A built-in method of networks is data: which settings it fixes, and which do not apply."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from pipeline.methods.method import Parsed, Space, Trained, Vocabulary
from pipeline.models.problem import Problem
from pipeline.record.schema import Params

PENALTY_SETTINGS = frozenset({"lam", "gamma", "lam_start", "penalty"})
NO_PENALTY = {"lam": 0.0, "gamma": 0.0}
BOTH_TASKS, REGRESSION = ("regression", "classification"), ("regression",)


@dataclass(frozen=True)
class OwnFitting:
    """For a method that chooses some settings from the training rows, with fits of its own."""

    chooses: tuple[str, ...]
    options: frozenset[str]  # what it takes beside the networks' settings
    check: Callable[[Params], object]
    fit: Callable[[Problem, Params, Callable[..., Trained], int], Trained]
    n_fits: int  # about how many ordinary fits it costs


@dataclass(frozen=True)
class Recipe:
    name: str
    forced: Params = field(default_factory=dict)
    closed: frozenset[str] = frozenset()  # beside the forced ones
    tasks: tuple[str, ...] = BOTH_TASKS
    baseline: str = ""
    baseline_at: Params = field(default_factory=dict)  # where its penalty vanishes
    stretches_lam: bool = True
    space: Space = field(default_factory=dict)  # laid over the default space
    first_trial: Params = field(default_factory=dict)  # laid over each of the first trials
    # Whether a method of this name with the user's `loss` or `network` starts from this recipe.
    lends_name: bool = True
    # From the inherited space and the layers that gave it, to the space that this method searches.
    adapt_space: Callable[[Vocabulary, Parsed, Sequence[Space]], Parsed] | None = None
    fitting: OwnFitting | None = None
