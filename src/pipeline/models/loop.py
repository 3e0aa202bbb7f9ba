"""The one training loop. It owns schedules, row order, stopping, divergence and history."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from pipeline.models.batch import Batch, Part, Stepper, Stretch
from pipeline.models.ensemble import Ensemble
from pipeline.seeds import generator

# A member whose loss is this many times its scale (1, or its loss at the start) has run away.
RUNAWAY = 1e4
# Bounds the schedule and row-order arrays of one stretch.
STRETCH_ELEMENTS = 1 << 20


@dataclass(frozen=True)
class Fit:
    """A trained ensemble, with the history of its training."""

    ensemble: Ensemble
    engine: str
    diverged: bool
    steps: int
    # (check, 3): the step, then the ensemble's training and validation loss (NaN without any).
    # For regression that is the mean squared error in the target's units.
    history: np.ndarray
    checkpoints: dict[int, Ensemble] = field(default_factory=dict)


def train(batch: Batch, stepper: Stepper, engine: str) -> list[Fit]:
    """Train every ensemble of the batch until its budget ends, it stops or it diverges."""
    schedule, watch = _Schedule(batch), _Watch(batch, stepper)
    checks, marks = schedule.checks(), schedule.checkpoints()
    kept: dict[int, np.ndarray] = {}
    step = 0
    watch.check(step, schedule.lams(step, 1)[:, 0])
    for stop in sorted(checks | marks):
        while step < stop and watch.active.any():
            stretch = schedule.stretch(step, stop, watch.active)
            stepper.run(stretch)
            step += stretch.rates.shape[1]
        if stop in checks and watch.active.any():
            watch.check(stop, schedule.lams(stop - 1, 1)[:, 0])
        if stop in marks:
            kept[stop] = watch.chosen_weights()

    history = np.array(watch.history)
    return [
        Fit(
            replace(item.start, weights=watch.weights[index]),
            engine,
            bool(watch.diverged[index]),
            int(watch.steps[index]),
            history[history[:, 0, index] <= watch.steps[index], :, index],
            {mark: replace(item.start, weights=weights[index]) for mark, weights in kept.items()},
        )
        for index, item in enumerate(batch.items)
    ]


class _Schedule:
    """Learning rate, λ and row order as functions of the step."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.n_rows = len(batch.rows["train"])
        self.rates = batch.values("learning_rate")[:, None]
        self.lam_end = batch.values("lam")[:, None]
        ends = zip(batch.values("lam_start"), batch.values("lam"), strict=True)
        self.lam_start = np.array([last if first is None else first for first, last in ends])[
            :, None
        ]
        self.shufflers = [generator(item.seed, "order") for item in batch.items]

    def checks(self) -> set[int]:
        batch = self.batch
        gap = batch.settings.epochs_between_checks(self.n_rows) * batch.steps_per_epoch
        return {*range(gap, batch.total_steps, gap), batch.total_steps}

    def checkpoints(self) -> set[int]:
        """Return the steps at which to keep the weights: evenly spaced, at the ends of epochs."""
        batch, count = self.batch, self.batch.items[0].checkpoints
        epochs = math.ceil(batch.total_steps / batch.steps_per_epoch)
        ends = (math.ceil(epochs * index / count) for index in range(1, count + 1))
        return {min(end * batch.steps_per_epoch, batch.total_steps) for end in ends}

    def lams(self, first: int, count: int) -> np.ndarray:
        progress = np.arange(first, first + count) / max(1, self.batch.total_steps - 1)
        return (self.lam_start + (self.lam_end - self.lam_start) * progress).astype(np.float32)

    def stretch(self, first: int, stop: int, active: np.ndarray) -> Stretch:
        batch = self.batch
        per_epoch = len(batch) * (self.n_rows if batch.steps_per_epoch > 1 else 1)
        count = min(stop - first, max(1, STRETCH_ELEMENTS // per_epoch) * batch.steps_per_epoch)
        decay = np.ones(count)
        if batch.settings.schedule == "cosine":
            decay = 0.5 + 0.5 * np.cos(np.pi * np.arange(first, first + count) / batch.total_steps)
        rates = (self.rates * decay).astype(np.float32)
        epochs = math.ceil(count / batch.steps_per_epoch)
        order = self._order(epochs) if batch.steps_per_epoch > 1 else None
        return Stretch(first, rates, self.lams(first, count), order, active)

    def _order(self, epochs: int) -> np.ndarray:
        order = np.tile(np.arange(self.n_rows), (len(self.batch), epochs, 1))
        if self.batch.settings.shuffle:
            for rows, count, shuffler in zip(order, self.batch.n_rows, self.shufflers, strict=True):
                shuffler.permuted(rows[:, :count], axis=1, out=rows[:, :count])
        return order


class _Watch:
    """The checks between stretches, which decide which members go on and which weights count.

    Its arrays are `(ensemble, member)`. Coupled members share their ensemble's verdicts.
    """

    def __init__(self, batch: Batch, stepper: Stepper) -> None:
        self.batch, self.stepper = batch, stepper
        shape = batch.start.shape[:2]
        self.weights = batch.start.copy()
        self.running = np.ones(shape, dtype=bool)
        self.best_loss, self.best_step = np.full(shape, np.inf), np.zeros(shape, dtype=int)
        self.validation: list[tuple[int, np.ndarray]] = []
        self.limit: np.ndarray | None = None
        shared_weights = shape[1] < batch.settings.n_members
        self.independent = batch.values("independent")[:, None] & (not shared_weights)
        self.diverged = np.zeros(len(batch), dtype=bool)
        self.steps = np.zeros(len(batch), dtype=int)
        self.history: list[np.ndarray] = []
        self.scales = np.array([item.start.target.scale[0] for item in batch.items])

    @property
    def active(self) -> np.ndarray:
        return np.asarray(self.running.any(axis=1))

    def chosen_weights(self) -> np.ndarray:
        """Return the weights that training would give if it ended here."""
        if self.batch.settings.early_stopping:
            return self.weights.copy()
        return np.where(self.running[..., None], self.stepper.weights(), self.weights)

    def check(self, step: int, lams: np.ndarray) -> None:
        settings = self.batch.settings
        self.steps[self.active] = step
        members, training = self._losses("train")
        if self.limit is None:
            self.limit = RUNAWAY * np.maximum(members, 1)
        self.diverged |= (self.running & ~(members < self.limit)).any(axis=1)
        self.diverged |= self.active & self._run_apart(members, training, lams)

        validation = np.full(len(self.batch), np.nan)
        keep, stop = self.running.copy(), np.zeros_like(self.running)
        if settings.early_stopping:
            members, validation = self._losses("validation")
            losses: np.ndarray = np.where(self.independent, members, validation[:, None])
            keep, stop = self._judge(step, losses[:, : self.weights.shape[1]])
        if settings.gradient_tolerance:
            norms = self.stepper.gradient_norms(lams)
            whole = np.linalg.norm(norms, axis=1, keepdims=True)
            stop |= np.where(self.independent, norms, whole) < settings.gradient_tolerance
        self.running &= ~stop & ~self.diverged[:, None]
        if not settings.early_stopping and step < self.batch.total_steps:
            keep &= ~self.running  # The others will have later weights.
        if keep.any():
            self.weights[keep] = self.stepper.weights()[keep]
        steps = np.full(len(self.batch), step)
        curves = (self.batch.head.shown(loss, self.scales) for loss in (training, validation))
        self.history.append(np.stack([steps, *curves]))

    def _run_apart(self, members: np.ndarray, whole: np.ndarray, lams: np.ndarray) -> np.ndarray:
        """Return whether the objective is below 0, which no λ within its bounds permits.

        Adam's steps are bounded, so past a bound the members drift apart with every loss finite.
        """
        scale = self.batch.joint_scale
        unbounded = (lams > 1) | ((scale > 1) & (1 - lams + lams * scale < 0))
        if self.batch.settings.loss or not unbounded.any():
            return np.zeros_like(unbounded)
        with np.errstate(all="ignore"):
            squares = np.square(self.stepper.weights()).sum(axis=(1, 2))
            decay = 0.5 * self.batch.weight_decay * squares / members.shape[1]
            return unbounded & ((1 - lams) * members.mean(axis=1) + lams * scale * whole < -decay)

    def _judge(self, step: int, losses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return masks of the members at their best validation loss, and of those to stop."""
        settings = self.batch.settings
        better = self.running & (losses < self.best_loss)
        self.best_loss[better], self.best_step[better] = losses[better], step
        horizon = step - settings.patience * self.batch.steps_per_epoch
        if settings.stop_rule == "patience":
            return better, self.best_step <= horizon
        self.validation.append((step, losses))
        while self.validation[1:] and self.validation[1][0] <= horizon:
            del self.validation[0]
        then, earlier = self.validation[0]
        return better, (losses > earlier) & (then <= horizon)

    def _losses(self, part: Part) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean loss of each member `(ensemble, member)` and of their average."""
        rows, head = self.batch.rows[part], self.batch.head
        outputs = self.stepper.outputs(part)
        target = rows.y.transpose(0, 2, 1)[:, None]
        shared = rows.weights.mean(axis=1, keepdims=True)

        def average(outputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
            total = (head.losses(outputs, target) * weights).sum(axis=-1, dtype=np.float64)
            return total / weights.sum(axis=-1)

        with np.errstate(all="ignore"):  # Overflow is how divergence shows.
            whole = average(outputs.mean(axis=1, keepdims=True), shared)
            return average(outputs, rows.weights), whole[:, 0]
