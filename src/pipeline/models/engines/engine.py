"""The description of an engine, which can be read without importing torch or Numba."""

import math
from collections.abc import Callable, Container, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass

from pipeline.models.architectures import Architecture
from pipeline.models.batch import Batch, Stepper
from pipeline.models.problem import Prepared
from pipeline.models.settings import Settings
from pipeline.record.schema import Cost, Dataset

# The loop and the preparation of a fit see to these, so that every engine supports them.
LOOP_SETTINGS = {
    *("init_scale", "n_starts", "standardize", "boosting", "repeat_rows", "loss_params"),
    *("learning_rate", "schedule", "shuffle", "epochs", "steps", "engine", "chunk_size"),
    *("early_stopping", "validation_fraction", "patience", "stop_rule", "check_every"),
    "class_weight",
}
VALUE_SECONDS = 1e-8  # for NumPy to score one output
LOSS_SECONDS = 3e-4  # for torch to differentiate a user's loss
# An indicator that is looked up costs as much as these rows in each step, and this share of others.
LOOKUP_ROWS, LOOKUP_SHARE = 16, 1 / 32
BINNED_INPUTS = 3  # that an input's bins cost where they are looked up, whatever their number
# Expected times: the share of the cautious one, and more for each fit and each row of a mini-batch.
EXPECTED_SHARE, FIT_SECONDS, GATHER_SECONDS = 0.4, 2e-3, 3e-8


@dataclass(frozen=True, kw_only=True)
class Engine:
    """One way of taking training steps: what it supports, what it costs and how it starts."""

    name: str
    # The settings that may leave their defaults, each with its values or None for any. An engine
    # with no such list supports everything.
    supports: Mapping[str, Container[object] | None] | None
    start: Callable[[Batch], AbstractContextManager[Stepper]]
    # How many fits share a batch, from one of them, their number and the threads.
    chunk_size: Callable[[Prepared, int, int], int]
    pads: Callable[[Settings], bool]  # whether fits with unequal numbers of rows share a batch
    spares: Callable[[Prepared], int] = lambda item: 0  # copies of a fit to end each batch with
    on_kernel: bool = False  # Its batches may then run side by side, and change no number.
    dense: bool = True  # whether it writes out the indicators of categories, or looks them up
    # Cautious times: for one step, and for one weight and one row in it.
    step_seconds: float
    weight_seconds: float
    most_rows: float = float("inf")  # that it has in memory at a time

    def unsupported(self, settings: Settings) -> list[str]:
        """Return the names of the settings whose values this engine does not cover."""
        if self.supports is None:
            return []
        supports = dict.fromkeys(LOOP_SETTINGS) | dict(self.supports)
        return [
            name
            for name, value in settings.changed.items()
            if (values := supports.get(name, ())) is not None and value not in values
        ]

    def cost(
        self, settings: Settings, architecture: Architecture, n_rows: int, dataset: Dataset
    ) -> Cost:
        """Estimate the time and memory of one fit."""
        members, rows = settings.n_members, min(settings.batch_size or n_rows, n_rows)
        weights, steps = members * architecture.n_products, settings.total_steps(n_rows)
        n_inputs = architecture.n_inputs - (0 if self.dense else dataset.n_indicators)
        n_hidden = architecture.to_json().get("n_hidden", 1)
        looked_up = members * n_hidden * (architecture.n_inputs - n_inputs)
        products = weights - looked_up * (1 - LOOKUP_SHARE)
        if settings.bins and not self.dense:
            ramps = architecture.n_inputs - dataset.width
            products -= members * n_hidden * ramps * (1 - BINNED_INPUTS / settings.bins)
        row_seconds = self.weight_seconds * products
        if settings.optimizer == "lbfgs":
            steps *= 8  # A line search evaluates the objective several times.
        overhead = self.step_seconds + (LOSS_SECONDS if settings.loss else 0)
        turns = members if settings.sequential else 1
        table_seconds = self.weight_seconds * looked_up * LOOKUP_ROWS
        step_seconds = turns * overhead + table_seconds + row_seconds * rows
        activations = (members * architecture.n_units + n_inputs) * min(rows, self.most_rows)
        outputs = members * architecture.n_outputs * n_rows
        # The loop's checks pass over all rows, which counts where the steps are few.
        check_seconds = row_seconds * n_rows / 2 + VALUE_SECONDS * outputs
        stretch = settings.epochs_between_checks(n_rows) * settings.steps_per_epoch(n_rows)
        checks = 1 + math.ceil(settings.total_steps(n_rows) / stretch)
        prepare_seconds = 4 * VALUE_SECONDS * n_inputs * n_rows
        fit_seconds = steps * step_seconds + checks * check_seconds + prepare_seconds
        expected = FIT_SECONDS + EXPECTED_SHARE * fit_seconds
        expected += steps * rows * GATHER_SECONDS if rows < n_rows else 0
        return Cost(
            seconds=settings.n_starts * fit_seconds,
            expected_seconds=settings.n_starts * expected,
            working_bytes=4 * (16 * weights + 6 * activations + 8 * outputs),
            n_members=members,
            gpu=settings.device != "cpu",
            dense=self.dense,
            threaded=self.on_kernel and not settings.loss,  # A user's loss takes one thread.
            on_kernel=self.on_kernel,
        )
