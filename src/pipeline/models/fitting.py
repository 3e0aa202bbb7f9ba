"""Many fits at once: choose each one's engine, stack those that match, and train the stacks."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from math import ceil

import numpy as np

from pipeline.errors import InputError
from pipeline.models.batch import Batch, batch_key
from pipeline.models.loop import Fit, row_losses, train
from pipeline.models.problem import Prepared, Problem, prepare
from pipeline.models.sequential import train_in_turn
from pipeline.models.settings import Settings
from pipeline.seeds import seed_from

# Problems are read in windows of about this many values, so memory does not grow with their number.
WINDOW_ELEMENTS = 1 << 22
WINDOW_FITS = 1024
# Hidden activations in one torch step: a few megabytes on a CPU, where they should stay in cache.
CHUNK_ELEMENTS = {"cpu": 1 << 19, "cuda": 1 << 26}
# Outputs that the loop looks at in one check of a fused chunk.
FUSED_CHUNK_ELEMENTS = 1 << 17


def choose_engine(settings: Settings) -> str:
    """The engine that will run, "fused" or "torch"."""
    beyond = {
        "n_layers": settings.n_layers != 1,
        "activation": settings.activation not in ("sigmoid", "tanh", "relu"),
        "output": settings.output.startswith("sigmoid"),
        "optimizer": settings.optimizer == "lbfgs",
        "device": settings.device != "cpu",
    } | {
        name: bool(getattr(settings, name))
        for name in ("dropout", "input_noise", "augment", "loss", "gradient_tolerance")
    }
    unsupported = [name for name, applies in beyond.items() if applies]
    if settings.engine == "fused" and unsupported:
        name = unsupported[0]
        value = getattr(settings, name)
        shown = f"your own {name} function" if callable(value) else f"{name}={value!r}"
        raise InputError(f'engine "fused" does not cover {shown}: use engine "auto" or "torch"')
    return "torch" if unsupported or settings.engine == "torch" else "fused"


def fit_many(problems: Iterable[Problem], *, threads: int = 1) -> Iterator[Fit]:
    """One fit for each problem, in order. `threads` changes no number."""
    window: list[Prepared] = []
    elements = 0
    for problem in problems:
        window.append(item := prepare(problem))
        elements += problem.x.size + item.train.weights.size + item.start.weights.size
        if elements >= WINDOW_ELEMENTS or len(window) >= WINDOW_FITS:
            yield from fit_prepared(window, threads=threads)
            window, elements = [], 0
    yield from fit_prepared(window, threads=threads)


def fit_prepared(items: Sequence[Prepared], *, threads: int = 1) -> list[Fit]:
    trainer = partial(_best_of_starts, threads=threads)
    together = iter(trainer([item for item in items if not item.settings.sequential]))
    in_turn = iter(train_in_turn([item for item in items if item.settings.sequential], trainer))
    return [next(in_turn if item.settings.sequential else together) for item in items]


def _best_of_starts(items: Sequence[Prepared], *, threads: int) -> list[Fit]:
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
    seed, members = seed_from(item.seed, "start", start), range(item.settings.n_members)
    weights = item.network.initial_weights(seed, members, item.settings.init_scale)
    return replace(item, seed=seed, start=replace(item.start, weights=weights))


def _final_loss(item: Prepared, fit: Fit) -> float:
    """On the validation rows where there are any, else on the training rows."""
    if fit.diverged:
        return np.inf
    rows = item.validation or item.train
    outputs = item.network.activations(fit.ensemble.weights, rows.x)[-1].mean(axis=0)
    losses = row_losses(outputs, rows.y.T, item.network.output)
    return float(np.average(losses, weights=rows.weights.mean(axis=0)))


def _train_batches(items: Sequence[Prepared], threads: int) -> list[Fit]:
    groups: dict[tuple[str, Hashable], list[int]] = defaultdict(list)
    for index, item in enumerate(items):
        engine = choose_engine(item.settings)
        # A user's function may compare rows with each other, so it never sees padding.
        padded = engine == "torch" and not (item.settings.loss or item.settings.augment)
        groups[engine, batch_key(item, padded=padded)].append(index)

    chunks: dict[str, list[list[int]]] = {"fused": [], "torch": []}
    for (engine, _), indices in groups.items():
        first = items[indices[0]]
        size = _torch_chunk(first) if engine == "torch" else _fused_chunk(first, indices, threads)
        chunks[engine] += [indices[start : start + size] for start in range(0, len(indices), size)]

    def batch_of(chunk: list[int]) -> Batch:
        return Batch([items[index] for index in chunk])

    results: list[list[Fit]] = []
    if chunks["fused"]:
        from pipeline.models.fused.engine import FusedEngine

        def train_fused(chunk: list[int]) -> list[Fit]:
            batch = batch_of(chunk)
            return train(batch, FusedEngine(batch))

        with ThreadPoolExecutor(threads) as pool:  # The kernel releases the GIL.
            results += (pool.map if threads > 1 else map)(train_fused, chunks["fused"])
    for batch in map(batch_of, chunks["torch"]):
        from pipeline.models.torched.engine import torch_engine

        with torch_engine(batch) as torched:
            results.append(train(batch, torched))

    fits: dict[int, Fit] = {}
    for chunk, result in zip(chunks["fused"] + chunks["torch"], results, strict=True):
        fits.update(zip(chunk, result, strict=True))
    return [fits[index] for index in range(len(items))]


def _torch_chunk(item: Prepared) -> int:
    """Batched arithmetic can depend on its neighbours, so only settings and data decide."""
    settings, n_rows = item.settings, len(item.train)
    if settings.optimizer == "lbfgs":
        return 1
    units = settings.n_members * sum(units for units, _ in item.network.shapes)
    per_step = units * min(settings.batch_size or n_rows, n_rows)
    budget = CHUNK_ELEMENTS[settings.device.partition(":")[0]]
    return settings.chunk_size or max(1, budget // per_step)


def _fused_chunk(item: Prepared, indices: list[int], threads: int) -> int:
    """Any size gives the same numbers. This one gives every thread an equal number of chunks."""
    outputs = item.settings.n_members * item.network.n_outputs * len(item.train)
    rounds = ceil(len(indices) / max(1, FUSED_CHUNK_ELEMENTS // outputs) / threads)
    return ceil(len(indices) / (rounds * threads))
