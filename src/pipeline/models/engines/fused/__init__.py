"""The fused CPU engine: one or two hidden layers, with each ensemble's whole step in cache."""

from contextlib import nullcontext
from math import ceil

from pipeline.models.batch import Batch, Stepper
from pipeline.models.engines.engine import Engine
from pipeline.models.engines.fused.layout import TILES
from pipeline.models.problem import Prepared

CHUNK_OUTPUTS = 1 << 17  # that the loop looks at in one check


def _start(batch: Batch) -> nullcontext[Stepper]:
    from pipeline.models.engines.fused.stepper import FusedStepper

    return nullcontext(FusedStepper(batch))


def _chunk_size(item: Prepared, count: int, threads: int) -> int:
    """Return a batch size that gives each thread equally many batches. It changes no number."""
    outputs = item.settings.n_members * item.architecture.n_outputs * len(item.train)
    rounds = ceil(count / max(1, CHUNK_OUTPUTS // outputs) / threads)
    return ceil(count / (rounds * threads))


FUSED = Engine(
    name="fused",
    supports={
        **dict.fromkeys(("n_members", "n_hidden", "lam", "lam_start", "bootstrap")),
        **dict.fromkeys(("momentum", "beta2", "batch_size", "weight_decay", "bins", "penalty")),
        "dropout": None,
        "architecture": ("mlp", "tabm"),
        "n_layers": (1, 2),
        "activation": ("sigmoid", "tanh", "relu"),
        "output": ("linear", "gaussian", "softmax"),
        "nll_beta": (0, 0.5, 1),
        "optimizer": ("sgd", "momentum", "nesterov", "adam"),
    },
    start=_start,
    chunk_size=_chunk_size,
    pads=lambda settings: False,
    threaded=True,  # The kernel releases the GIL.
    step_seconds=3e-6,
    weight_seconds=1e-10,
    most_rows=max(TILES),
)
