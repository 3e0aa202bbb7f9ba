"""The cost of someone else's estimator, from two small fits on random rows."""

import math
import pickle
import time
import tracemalloc
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from pipeline.methods.method import Parsed
from pipeline.methods.spaces import extremes
from pipeline.record.schema import Cost, Dataset, Params
from pipeline.seeds import generator

FEW, MORE = 150, 600  # rows
LEAST_ROWS = 3000  # Below this, the allowance that every job has is enough.
MOST_INPUTS = 64
UNSEEN_BYTES = 2e8  # that a library may allocate outside Python, as libsvm does for its cache
_PROBED: dict[tuple, tuple[float, float]] = {}  # The points of a sweep repeat most probes.


def measured_cost(create: Callable[..., Any], space: Parsed, dataset: Dataset, n_rows: int) -> Cost:
    """Random targets grow the deepest trees and the most support vectors, so it errs high."""
    if n_rows < LEAST_ROWS:
        return Cost()

    def probe(params: Params, rows: int = FEW) -> tuple[float, float]:
        shape = rows, min(dataset.width, MOST_INPUTS), dataset.n_classes
        if (key := (create, repr(params), shape)) not in _PROBED:
            with threadpool_limits(1):  # as in a job
                _PROBED[key] = _probe(create, params, *shape)
        return _PROBED[key]

    dearest = {name: extremes(value)[0] for name, value in space.items()}
    for name, value in space.items():
        if len(options := [dearest | {name: pick} for pick in extremes(value)]) > 1:
            dearest = max(options, key=probe)
    (small, quick), (large, slow) = probe(dearest), probe(dearest, MORE)
    if not (small and large):
        return Cost()
    # Memory grows with the rows, as a forest's does, or with their square, as a kernel's does.
    power = 2 if large > 2 * MORE / FEW * small else 1
    growth = (n_rows**power - MORE**power) / (MORE**power - FEW**power)
    pace = np.clip(math.log(slow / quick, MORE / FEW), 1, 2)
    wider = max(1, dataset.width / MOST_INPUTS)
    return Cost(
        seconds=slow * (n_rows / MORE) ** pace * wider,
        working_bytes=large + max(large - small, 0) * growth + UNSEEN_BYTES / 4,
    )


def _probe(
    create: Callable[..., Any], params: Params, n_rows: int, n_inputs: int, n_classes: int
) -> tuple[float, float]:
    """Bytes and seconds, or zeros if the estimator refuses such rows."""
    random = generator("probe")
    x = random.normal(size=(n_rows, n_inputs))
    y = np.arange(n_rows) % n_classes if n_classes else random.gamma(2, size=n_rows)
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        started = time.process_time()
        create(**params).fit(x, y)
        seconds = time.process_time() - started + 1e-4
        tracemalloc.start()
        try:
            fitted = create(**params).fit(x, y)
            size = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        with suppress(Exception):  # Trees live outside Python's allocator, but a pickle has them.
            size = max(size, len(pickle.dumps(fitted)))
        return size, seconds
    return 0, 0
