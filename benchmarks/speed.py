"""Time the engines beside their peers, and print Markdown. docs/performance.md has the method.

The exit status is 1 if a contender's test error is out of line. A missed speed target is printed.
"""

import os

# Libraries read these when they load. Overrides that hold OpenBLAS to an older processor would
# lower the matrix-product rate, and so flatter our share of it.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)

import argparse
import sys
import time
import timeit
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from importlib.metadata import version

import numpy as np
from llvmlite.binding import get_host_cpu_name
from scaling import cost_in_a_new_process, wall_seconds
from work import N_INPUTS, NARROW, ONE_ROW, WIDE, Case

ENSEMBLES = 64
OPERATIONS_PER_VISIT = 4 * N_INPUTS + 6
RMSE_TOLERANCE = 0.15
MATRIX_SIZE = 1024

FUSED, TORCH, BATCHED = "fused engine", "torch engine", "batched autograd"
LOOP, SKLEARN, MODULE = "plain torch loop", "scikit-learn", "autograd engine, nn.Module"
# Contenders that train ensembles one after another are timed on one. In the wide case one ensemble
# fills the cache, so a short stack is the batched contenders' best.
COUNTS = {
    NARROW: {FUSED: ENSEMBLES, TORCH: ENSEMBLES, BATCHED: ENSEMBLES, MODULE: ENSEMBLES},
    WIDE: {FUSED: ENSEMBLES, TORCH: 2, BATCHED: 2, MODULE: 2},
    ONE_ROW: {FUSED: ENSEMBLES, TORCH: ENSEMBLES, BATCHED: ENSEMBLES, MODULE: ENSEMBLES},
}
SPEED_UPS = [
    (NARROW, FUSED, {LOOP: 150, SKLEARN: 150, BATCHED: 6}),
    (WIDE, FUSED, {LOOP: 10, SKLEARN: 10, BATCHED: 5}),
    (ONE_ROW, FUSED, {LOOP: 2000, SKLEARN: 2000}),
    (NARROW, TORCH, {LOOP: 20}),
    (NARROW, MODULE, {LOOP: 10}),
]
MATRIX_SHARES = {"target": 0.4, "goal": 0.6}
SECOND_CORE = 1.7


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n### {title}\n")
    for row in [header, ["---"] * len(header), *rows]:
        print("|", " | ".join(map(str, row)), "|", flush=True)


def verdict(measured: float, target: float) -> str:
    return "met" if measured >= target else "missed"


def matrix_product_rate() -> float:
    """Float32 operations a second on this core: the better of NumPy and torch."""
    import torch

    matrix = np.ones((MATRIX_SIZE, MATRIX_SIZE), np.float32)
    products = [partial(each.__matmul__, each) for each in (matrix, torch.from_numpy(matrix))]
    times = [timeit.repeat(each, timer=time.process_time, number=2, repeat=5) for each in products]
    return 2 * 2 * MATRIX_SIZE**3 / np.min(times)


def race(case: Case, rounds: int) -> tuple[dict[str, float], bool]:
    """CPU seconds an ensemble for each contender, and whether their test errors agree."""
    from contenders import CONTENDERS

    seconds, errors = dict.fromkeys(CONTENDERS, np.inf), {}
    counts = dict.fromkeys(CONTENDERS, 1) | COUNTS[case]
    for train in CONTENDERS.values():
        train(replace(case, epochs=1, n_members=2), 1)
    for _ in range(rounds):
        for name, train in CONTENDERS.items():
            start = time.process_time()
            predict = train(case, counts[name])
            seconds[name] = min(seconds[name], (time.process_time() - start) / counts[name])
            errors[name] = case.test_rmse(predict(case.test_inputs))
    agrees = {name: abs(errors[name] / errors[FUSED] - 1) <= RMSE_TOLERANCE for name in errors}
    header = ["Contender", "Ensembles timed", "ms an ensemble", "ns a visit", "Over fused"]
    rows = (
        (
            name,
            counts[name],
            f"{1e3 * seconds[name]:.1f}",
            f"{1e9 * seconds[name] / case.visits:.2f}",
            f"{seconds[name] / seconds[FUSED]:.1f}×",
            f"{errors[name]:.2f}" + ("" if agrees[name] else " (out of line)"),
        )
        for name in CONTENDERS
    )
    print_table(str(case), [*header, "Test RMSE"], rows)
    return seconds, all(agrees.values())


def compare_with_peers(rounds: int) -> bool:
    seconds, agreed, rate = {}, True, matrix_product_rate()
    for case in COUNTS:
        seconds[case], agrees = race(case, rounds)
        agreed &= agrees
        rate = max(rate, matrix_product_rate())
    rows = []
    for case, ours, targets in SPEED_UPS:
        for peer, target in targets.items():
            ratio = seconds[case][peer] / seconds[case][ours]
            figures = f"{ratio:.1f}×", f"{target}×", verdict(ratio, target)
            rows.append((case, f"{ours} against {peer}", *figures))
    share = OPERATIONS_PER_VISIT * WIDE.visits / seconds[WIDE][FUSED] / rate
    for kind, target in MATRIX_SHARES.items():
        figures = f"{share:.0%}", f"{target:.0%} ({kind})", verdict(share, target)
        rows.append((WIDE, f"share of a matrix product's {rate / 1e9:.0f} GFLOP/s", *figures))
    print_table("Targets", ["Work", "Figure", "Measured", "Target", "Result"], rows)
    return agreed


def grow_tenfold() -> None:
    rows = []
    for engine, epochs in (("fused", 40), ("torch", 10)):
        case = replace(NARROW, n_rows=1000, epochs=epochs)
        sizes = [
            (case, ENSEMBLES),
            (replace(case, n_rows=10_000), ENSEMBLES),
            (case, 10 * ENSEMBLES),
        ]
        costs = [cost_in_a_new_process(*size, engine=engine) for size in sizes]
        for (case, count), (seconds, peak) in zip(sizes, costs, strict=True):
            figures = f"{seconds:.2f}", f"{seconds / costs[0][0]:.1f}×", f"{peak:.0f}"
            rows.append((engine, epochs, case.n_rows, count, *figures))
    header = ["Engine", "Epochs", "Rows", "Repeats", "Seconds", "Over the first", "Peak MB"]
    print_table("Ten times the rows, and ten times the repeats", header, rows)


def add_a_core(rounds: int) -> None:
    rows = []
    for case, count in ((NARROW, ENSEMBLES), (WIDE, 8)):
        times = [[wall_seconds(case, count, threads=n) for n in (1, 2)] for _ in range(rounds + 1)]
        one, two = np.min(times, axis=0)
        figures = f"{one / two:.2f}×", f"{SECOND_CORE}×", verdict(one / two, SECOND_CORE)
        rows.append((case, count, f"{one:.2f}", f"{two:.2f}", *figures))
    header = ["Work", "Ensembles", "1 thread, s", "2 threads, s", "Gain", "Target", "Result"]
    print_table("A second core for the fused engine, by the wall clock", header, rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["peers", "scaling", "cores"], help="run one part")
    parser.add_argument("--rounds", type=int, default=2, help="keep the best of this many timings")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be 1 or more")
    packages = ", ".join(f"{name} {version(name)}" for name in ("torch", "numba", "scikit-learn"))
    load = os.getloadavg()[0]
    print(f"{get_host_cpu_name()}, {os.cpu_count()} cores, load {load:.1f}; {packages}")
    agreed = compare_with_peers(options.rounds) if options.only in (None, "peers") else True
    if options.only in (None, "scaling"):
        grow_tenfold()
    if options.only in (None, "cores"):
        add_a_core(options.rounds)
    return 0 if agreed else 1


if __name__ == "__main__":
    sys.exit(main())
