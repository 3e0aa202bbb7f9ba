"""How the engines' time and memory grow with rows, repeats and cores."""

import multiprocessing
import resource
import sys
import time
from collections import deque
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

from work import Case

from pipeline.models.fitting import fit_many


def _train(case: Case, count: int, *, engine: str, threads: int = 1) -> None:
    """Each fit is dropped as it arrives."""
    problems = (case.problem(seed, engine=engine) for seed in range(count))
    deque(fit_many(problems, threads=threads), maxlen=0)


def _cost(case: Case, count: int, engine: str) -> tuple[float, float]:
    _train(replace(case, epochs=1), 1, engine=engine)
    start = time.process_time()
    _train(case, count, engine=engine)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return time.process_time() - start, peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def cost_in_a_new_process(case: Case, count: int, *, engine: str) -> tuple[float, float]:
    """CPU seconds, and the process's peak memory in MB."""
    # A spawned or forked child would inherit this process's peak.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(_cost, case, count, engine).result()


def wall_seconds(case: Case, count: int, *, threads: int) -> float:
    _train(replace(case, epochs=1), threads, engine="fused", threads=threads)
    start = time.perf_counter()
    _train(case, count, engine="fused", threads=threads)
    return time.perf_counter() - start
