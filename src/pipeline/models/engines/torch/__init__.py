"""The two engines in torch. They differ in their passes: written by hand, or left to autograd."""

from contextlib import AbstractContextManager
from dataclasses import replace

from pipeline.models.batch import Batch, Stepper
from pipeline.models.engines.engine import Engine
from pipeline.models.problem import Prepared

# Hidden activations in one step: a few megabytes on a CPU, where they should stay in cache.
CHUNK_ELEMENTS = {"cpu": 1 << 19, "cuda": 1 << 26}
# Where a batch has room for fewer fits, training each alone costs less than a spare does.
FEWEST_WITH_SPARE = 8


def _start(batch: Batch, *, autograd: bool = False) -> AbstractContextManager[Stepper]:
    from pipeline.models.engines.torch import stepper

    return stepper.torch_stepper(batch, stepper.AutogradPass if autograd else stepper.HandPass)


def _chunk_size(item: Prepared, count: int = 0, threads: int = 0) -> int:
    """Return how many fits share a batch.

    Batched arithmetic can round with its neighbours, so only settings and data decide.
    """
    settings, n_rows = item.settings, len(item.train)
    if settings.optimizer == "lbfgs":
        return 1
    units = settings.n_members * item.architecture.n_units + len(item.start.bins)
    budget = CHUNK_ELEMENTS[settings.device.partition(":")[0]]
    room = budget // (units * min(settings.batch_size or n_rows, n_rows))
    return settings.chunk_size or (
        room if room >= (FEWEST_WITH_SPARE if _exact(item) else 1) else 1
    )


def _exact(item: Prepared) -> bool:
    return item.settings.noisy or item.settings.network is not None


def _spares(item: Prepared) -> int:
    """Return how many spare fits to end a batch with, so that more fits change no earlier bit.

    torch computes a tensor's last few values without vectors, and they round differently. A spare
    fit takes those.
    """
    return int(_exact(item) and _chunk_size(item) > 1)


TORCH = Engine(
    name="torch",
    supports={
        **dict.fromkeys(("n_members", "n_hidden", "n_layers", "lam", "lam_start", "bootstrap")),
        **dict.fromkeys(("momentum", "batch_size", "weight_decay", "gradient_tolerance", "device")),
        **dict.fromkeys(("dropout", "input_noise", "augment", "loss", "bins", "nll_beta", "beta2")),
        "activation": ("sigmoid", "tanh", "relu", "leaky_relu", "elu", "maxout"),
        "output": ("linear", "gaussian", "softmax", "sigmoid", "sigmoid_squared"),
        "penalty": None,
        "optimizer": ("sgd", "momentum", "nesterov", "adam", "lbfgs"),
    },
    start=_start,
    chunk_size=_chunk_size,
    spares=_spares,
    # Padding would change how much noise a fit draws, and a user's code may compare rows.
    pads=lambda settings: not (settings.noisy or settings.loss or settings.network),
    step_seconds=3e-4,
    weight_seconds=2e-9,
)
AUTOGRAD = replace(
    TORCH,
    name="autograd",
    supports=None,
    start=lambda batch: _start(batch, autograd=True),
    step_seconds=1.5e-3,
    weight_seconds=4e-9,
)
