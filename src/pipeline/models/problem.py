"""The input of one fit, and its preparation for training: scaling, validation rows and bags."""

import hashlib
from dataclasses import dataclass, replace

import numpy as np

from pipeline.data.features import Features, Matrix
from pipeline.errors import InputError
from pipeline.models.architectures import Architecture, design
from pipeline.models.bins import NO_BINS, Bins
from pipeline.models.ensemble import Ensemble
from pipeline.models.scaling import Scaling, varies
from pipeline.models.settings import Settings
from pipeline.seeds import generator


@dataclass(frozen=True)
class Problem:
    """The settings, unscaled rows and seed of one fit."""

    settings: Settings
    x: Matrix  # (row, input)
    y: np.ndarray  # (row,): values, or class codes
    seed: int
    n_classes: int = 0  # 0 for regression
    row_weights: np.ndarray | None = None  # (row,), positive
    origin: np.ndarray | None = None  # (row,): equal for copies of a row, and within a group
    checkpoints: int = 0  # how many times to keep the weights, evenly through training
    timed: bool = False  # whether `origin` is the order of the rows in time
    grouped: bool = False  # whether `origin` is the rows' groups


@dataclass(frozen=True)
class ScaledRows:
    """Scaled float32 rows."""

    x: Matrix  # (row, input), without the ramps of any bins
    y: np.ndarray  # (row, 1), or one-hot classes
    weights: np.ndarray  # (member, row), with mean 1; one line where all members share it

    def __len__(self) -> int:
        return len(self.y)


@dataclass(frozen=True)
class Prepared:
    """A problem as the training loop takes it: scaled rows, and the ensemble at its start."""

    settings: Settings
    seed: int
    start: Ensemble
    train: ScaledRows
    validation: ScaledRows | None
    checkpoints: int = 0
    groups: np.ndarray | None = None  # (row,): those of `train`

    @property
    def architecture(self) -> Architecture:
        return self.start.architecture


def prepare(problem: Problem) -> Prepared:
    """Hold out any validation rows, scale the data, and draw the bags and starting weights."""
    settings, n_rows = problem.settings, len(problem.y)
    x = Features.of(problem.x)
    weights = np.ones(n_rows) if problem.row_weights is None else problem.row_weights
    held = validation_mask(problem) if settings.early_stopping else np.zeros(n_rows, dtype=bool)
    if settings.class_weight and problem.n_classes:
        weights = weights / np.bincount(problem.y, weights)[problem.y]
    robust = settings.standardize == "robust"
    inputs, bins = _learn_inputs(x, ~held, weights, settings)
    shape = {"n_rows": n_rows, "n_inputs": x.shape[1], "n_classes": problem.n_classes}
    architecture = design(settings, **shape, ramps=bins.columns.tolist())
    if problem.n_classes:
        # A single sigmoid unit stands for the last class.
        y = np.eye(problem.n_classes)[problem.y][:, -architecture.n_outputs :]
    else:
        y = np.asarray(problem.y, dtype=np.float64)[:, None]
    target_kind = False if problem.n_classes else robust or settings.standardize
    target = Scaling.fit(y[~held], weights[~held], target_kind, low=-1.0)

    def rows(mask: np.ndarray, *, bagged: bool) -> ScaledRows:
        shares = weights[mask][None] / weights[mask].mean()
        if bagged:
            members = range(settings.n_members)
            shares = np.array([draw_bag(shares[0], problem.seed, member) for member in members])
        scaled = inputs.apply_to_features(x[mask]).astype(np.float32).simplest
        return ScaledRows(
            scaled, target.apply(y[mask]).astype(np.float32), shares.astype(np.float32)
        )

    head, start = (
        settings.head(problem.n_classes),
        architecture.initial_weights(problem.seed, settings),
    )
    return Prepared(
        settings,
        problem.seed,
        Ensemble(architecture, head.name, start, inputs, target, None, bins, settings.lam),
        rows(~held, bagged=settings.bootstrap),
        rows(held, bagged=False) if settings.early_stopping else None,
        problem.checkpoints,
        np.asarray(problem.origin)[~held] if problem.grouped else None,
    )


def _learn_inputs(
    x: Features, kept: np.ndarray, weights: np.ndarray, settings: Settings
) -> tuple[Scaling, Bins]:
    """Learn the scaling and bins of the kept rows. A search's trials share them through x."""
    kind, count = settings.standardize, settings.bins
    key = kind, hashlib.sha256(kept.tobytes() + weights.tobytes()).digest()
    if key not in x.learnt:
        scaling = Scaling.fit_features(x[kept].astype(np.float64), weights[kept], kind)
        x.learnt[key] = scaling, {0: NO_BINS}
    scaling, all_bins = x.learnt[key]
    if count not in all_bins:
        rows = x[kept].astype(np.float64)
        scaled = scaling.apply_to_features(rows).numbers * varies(rows.numbers)
        bins = Bins.fit(scaled, weights[kept], count, cap_ties=kind == "robust")
        all_bins[count] = replace(bins, columns=np.flatnonzero(x.is_number)[bins.columns])
    return scaling, all_bins[count]


def draw_bag(weights: np.ndarray, seed: int, member: int) -> np.ndarray:
    """Draw a member's bootstrap sample by `weights` `(row,)`, and return each row's count."""
    chances = weights.astype(np.float64) / weights.sum(dtype=np.float64)
    return generator(seed, "bag", member).multinomial(len(weights), chances)


def validation_mask(problem: Problem) -> np.ndarray:
    """Choose the rows that early stopping holds out, as a mask `(row,)`.

    Copies of a row, and the rows of a group, stay on one side.
    """
    origin = np.arange(len(problem.y)) if problem.origin is None else problem.origin
    distinct = np.unique(origin)
    if len(distinct) < 2:
        raise InputError("early_stopping needs two distinct rows or groups, and got 1 sample")
    wanted = round(len(distinct) * problem.settings.validation_fraction)
    count = min(max(wanted, 1), len(distinct) - 1)
    if problem.timed:
        return origin >= distinct[-count]
    return np.isin(origin, generator(problem.seed, "validation").permutation(distinct)[:count])


def fold_masks(problem: Problem, count: int, purpose: str) -> np.ndarray:
    """Split the rows into folds, as masks `(fold, row)`. Copies and groups stay together."""
    origin = np.arange(len(problem.y)) if problem.origin is None else problem.origin
    distinct, group = np.unique(origin, return_inverse=True)
    if len(distinct) < count:
        raise InputError(f"{purpose} needs {count} distinct rows or groups, got {len(distinct)}")
    folds = generator(problem.seed, purpose).permutation(len(distinct)) % count
    return np.asarray(folds[group] == np.arange(count)[:, None])


def without_rows(problem: Problem, held: np.ndarray) -> Problem:
    weights, origin = (
        None if array is None else array[~held] for array in (problem.row_weights, problem.origin)
    )
    x, y = problem.x[~held], problem.y[~held]
    return replace(problem, x=x, y=y, row_weights=weights, origin=origin)
