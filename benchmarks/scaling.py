"""How the engines' time and memory grow with rows, repeats and cores."""

import multiprocessing
import resource
import sys
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from typing import Any

from work import Case

from pipeline.models.fitting import fit_many


def _train(case: Case, count: int, *, engine: str, threads: int = 1) -> None:
    """Each fit is dropped as it arrives."""
    problems = (case.problem(seed, engine=engine) for seed in range(count))
    deque(fit_many(problems, threads=threads), maxlen=0)


def _peak_mb() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def cost(case: Case, count: int, engine: str) -> tuple[float, float]:
    """Return CPU seconds, and the MB by which training raised the process's peak memory."""
    _train(replace(case, epochs=1, n_rows=64), 1, engine=engine)
    start, before = time.process_time(), _peak_mb()
    _train(case, count, engine=engine)
    return time.process_time() - start, _peak_mb() - before


def added_memory(train: Callable[[Case, int], object], case: Case, count: int) -> float:
    """Return the MB by which training raises the peak of a process that has loaded all it needs."""
    train(replace(case, epochs=1, n_members=1, n_rows=64), 1)
    before = _peak_mb()
    train(replace(case, epochs=2), count)
    return _peak_mb() - before


def in_a_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    # A spawned or forked child would inherit this process's peak.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch._dynamo", "sklearn.neural_network", "numba"])
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(function, *arguments).result()


def wall_seconds(case: Case, count: int, *, threads: int) -> float:
    _train(replace(case, epochs=1), threads, engine="fused", threads=threads)
    start = time.perf_counter()
    _train(case, count, engine="fused", threads=threads)
    return time.perf_counter() - start
