"""Train many fits at once, in batches of those that share an engine and a shape."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from pipeline.data.features import Features
from pipeline.models.batch import Batch, batch_key
from pipeline.models.engines import ENGINES, choose_engine
from pipeline.models.loop import Fit, train
from pipeline.models.problem import Prepared, Problem, prepare
from pipeline.models.sequential import train_in_turn
from pipeline.seeds import seed_from

# Problems are read in windows of about this many values, so memory does not grow with their number.
WINDOW_ELEMENTS = 1 << 22
WINDOW_FITS = 1024


def fit_many(problems: Iterable[Problem], *, threads: int = 1) -> Iterator[Fit]:
    """Train each problem, and yield the fits in order. `threads` changes no number."""
    window: list[Prepared] = []
    elements = 0
    for problem in problems:
        window.append(item := prepare(problem))
        x = Features.of(item.train.x)
        elements += math.prod(x.shape) if choose_engine(item.settings).dense else x.n_stored
        elements += item.train.weights.size + item.start.weights.size
        if elements >= WINDOW_ELEMENTS or len(window) >= WINDOW_FITS:
            yield from fit_prepared(window, threads=threads)
            window, elements = [], 0
    yield from fit_prepared(window, threads=threads)


def fit_prepared(items: Sequence[Prepared], *, threads: int = 1) -> list[Fit]:
    """Train problems that are already prepared, and return their fits in order."""
    train_all = partial(_best_of_starts, threads=threads)
    together = iter(train_all([item for item in items if not item.settings.sequential]))
    in_turn = iter(train_in_turn([item for item in items if item.settings.sequential], train_all))
    return [next(in_turn if item.settings.sequential else together) for item in items]


def _best_of_starts(items: Sequence[Prepared], *, threads: int) -> list[Fit]:
    """Train each item from its `n_starts` starts, and keep the fit with the lowest loss."""
    starts = [_restart(item, start) for item in items for start in range(item.settings.n_starts)]
    fits = iter(_train_batches(starts, threads))
    rivals = [[next(fits) for _ in range(item.settings.n_starts)] for item in items]
    return [
        min(group, key=partial(_final_loss, item)) if len(group) > 1 else group[0]
        for item, group in zip(items, rivals, strict=True)
    ]


def _restart(item: Prepared, start: int) -> Prepared:
    if start == 0:
        return item
    seed = seed_from(item.seed, "start", start)
    weights = item.architecture.initial_weights(seed, item.settings)
    return replace(item, seed=seed, start=replace(item.start, weights=weights))


def _final_loss(item: Prepared, fit: Fit) -> float:
    """Return the ensemble's loss on the validation rows, or without any on the training rows."""
    if fit.diverged:
        return np.inf
    rows = item.validation or item.train
    outputs = fit.ensemble.outputs(rows.x).mean(axis=0)
    losses = fit.ensemble.head.losses(outputs, rows.y.T)
    return float(np.average(losses, weights=rows.weights.mean(axis=0)))


def _train_batches(items: Sequence[Prepared], threads: int) -> list[Fit]:
    groups: dict[tuple[str, Hashable], list[int]] = defaultdict(list)
    for index, item in enumerate(items):
        engine = choose_engine(item.settings)
        groups[engine.name, batch_key(item, padded=engine.pads(item.settings))].append(index)

    chunks: dict[str, list[list[int]]] = defaultdict(list)
    for (name, _), indices in groups.items():
        size = ENGINES[name].chunk_size(items[indices[0]], len(indices), threads)
        chunks[name] += [indices[start : start + size] for start in range(0, len(indices), size)]

    def train_chunk(name: str, chunk: list[int]) -> Iterable[tuple[int, Fit]]:
        spares = chunk[-1:] * ENGINES[name].spares(items[chunk[-1]])
        batch = Batch([items[index] for index in chunk + spares])
        with ENGINES[name].start(batch) as stepper:
            return zip(chunk, train(batch, stepper, name), strict=False)

    fits: dict[int, Fit] = {}
    with ThreadPoolExecutor(threads) as pool:
        for name in chunks:
            apply = pool.map if threads > 1 and ENGINES[name].on_kernel else map
            fits.update(chain.from_iterable(apply(partial(train_chunk, name), chunks[name])))
    return [fits[index] for index in range(len(items))]
