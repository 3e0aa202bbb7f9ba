"""A built-in method of networks is data: which settings it fixes, and which do not apply."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from pipeline.methods.method import Parsed, Space, Trained, Vocabulary
from pipeline.models.problem import Problem
from pipeline.record.schema import Params

PENALTY_SETTINGS = frozenset({"lam", "gamma", "lam_start", "penalty"})
BOTH_TASKS, REGRESSION = ("regression", "classification"), ("regression",)

DEFAULT_SPACE: Space = {
    "lam": {"low": 0.0, "high": 1.0},
    "n_members": {"low": 2, "high": 16},
    "n_hidden": {"low": 2, "high": 16},
    "learning_rate": {"low": 3e-3, "high": 0.1, "log": True},
    "weight_decay": {"low": 1e-6, "high": 0.1, "log": True},
    "epochs": 1000,
}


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
    stretches_lam: bool = True
    # From the inherited space and the layers that gave it, to the space that this method searches.
    adapt_space: Callable[[Vocabulary, Parsed, Sequence[Space]], Parsed] | None = None
    fitting: OwnFitting | None = None
