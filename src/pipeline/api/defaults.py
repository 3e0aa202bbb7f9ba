"""The options that an estimator works out from the size of its data, where they are left at "auto".

benchmarks/defaults.py tests these values against their neighbours, and docs/python.md states them.
"""

from typing import Any

from pipeline.models.settings import DEFAULTS

AUTO = "auto"
OPTIONS = ("bins", "standardize", "batch_size", "weight_decay", "epochs")

BINS, MOST_BINNED_INPUTS = {"regression": 12, "classification": 6}, 100
BATCH, FEWEST_BATCHED_ROWS = 128, 257
STEPS_A_ROW, FEWEST_STEPS, MOST_STEPS = 0.25, 250, 20_000
# The weight decay at 1,000 rows, and the power of the rows by which it falls.
DECAY = {"regression": (0.001, 1.0), "classification": (0.01, 0.7)}
FEWEST_DECAYED_ROWS = 50  # Fewer count as this many.


def settled(options: dict[str, Any], task: str, n_rows: int, n_inputs: int) -> dict[str, Any]:
    """Replace each "auto" among these options.

    The values were chosen for built-in hidden layers under Adam. Any other model gets the plain
    defaults of the settings, and so does the length of training at a batch size of the user's.
    """
    left = [name for name in OPTIONS if isinstance(options[name], str) and options[name] == AUTO]
    plain = options | {name: DEFAULTS[name] for name in left}
    if options["network"] or options["n_layers"] == 0 or options["optimizer"] != "adam":
        return plain
    decay, power = DECAY[task]
    chosen = {
        "bins": BINS[task] if n_inputs <= MOST_BINNED_INPUTS else 0,
        "standardize": "robust",
        "batch_size": BATCH if n_rows >= FEWEST_BATCHED_ROWS else None,
        "weight_decay": decay * (1000 / max(n_rows, FEWEST_DECAYED_ROWS)) ** power,
    }
    if {"batch_size", "epochs"} <= {*left} and options["steps"] is None:
        plain["steps"] = min(max(round(STEPS_A_ROW * n_rows), FEWEST_STEPS), MOST_STEPS)
    return plain | {name: chosen[name] for name in left if name in chosen}
