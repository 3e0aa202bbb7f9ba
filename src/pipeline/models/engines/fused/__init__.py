"""The fused CPU engine: one or two hidden layers, with each ensemble's whole step in cache."""

from contextlib import AbstractContextManager, nullcontext
from math import ceil
from typing import Any

from pipeline.models.batch import Batch, Stepper
from pipeline.models.engines.engine import Engine
from pipeline.models.engines.fused.layout import TILES
from pipeline.models.problem import Prepared
from pipeline.models.settings import wants_hidden

CHUNK_OUTPUTS = 1 << 17  # that the loop looks at in one check
# torch rounds differently with a tensor's size, and in the values after its last 32. So a user's
# loss gets exactly this many fits, or a single one if that has more than these outputs in a step.
LOSS_GROUP, MOST_GROUPED_OUTPUTS = 32, 4096


class _LossesOfOutputs:
    def __contains__(self, loss: Any) -> bool:
        return not wants_hidden(loss)


def _loss_group(item: Prepared) -> int:
    settings, n_rows = item.settings, len(item.train)
    rows = min(settings.batch_size or n_rows, n_rows)
    outputs = settings.n_members * item.architecture.n_outputs * rows
    return LOSS_GROUP if outputs <= MOST_GROUPED_OUTPUTS else 1


def _start(batch: Batch) -> AbstractContextManager[Stepper]:
    if batch.settings.loss:
        from pipeline.models.engines.fused.own_loss import own_loss_stepper

        return own_loss_stepper(batch, _loss_group(batch.items[0]))
    from pipeline.models.engines.fused.stepper import FusedStepper

    return nullcontext(FusedStepper(batch))


def _chunk_size(item: Prepared, count: int, threads: int) -> int:
    """Return a batch size that gives each thread equally many batches. It changes no number."""
    if item.settings.loss:
        return _loss_group(item)
    outputs = item.settings.n_members * item.architecture.n_outputs * len(item.train)
    rounds = ceil(count / max(1, CHUNK_OUTPUTS // outputs) / threads)
    return ceil(count / (rounds * threads))


FUSED = Engine(
    name="fused",
    supports={
        **dict.fromkeys(("n_members", "n_hidden", "lam", "lam_start", "bootstrap")),
        **dict.fromkeys(("momentum", "beta2", "batch_size", "weight_decay", "bins", "penalty")),
        "dropout": None,
        "loss": _LossesOfOutputs(),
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
    on_kernel=True,
    dense=False,
    step_seconds=3e-6,
    weight_seconds=1e-10,
    most_rows=max(TILES),
)
