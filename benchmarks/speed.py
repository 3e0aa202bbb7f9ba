"""Time the engines beside their peers, and print Markdown. docs/performance.md has the method.

The exit status is 1 if a contender's test error is out of line.
"""

import os
import sys

# Libraries read these when they load. Overrides that hold OpenBLAS to an older processor would
# lower the matrix-product rate, and so flatter our share of it.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)
if "--avx2" in sys.argv:
    os.environ.update(NUMBA_CPU_NAME="x86-64-v3", NUMBA_CPU_FEATURES="", ATEN_CPU_CAPABILITY="avx2")
    os.environ.update(OPENBLAS_CORETYPE="Haswell", MKL_ENABLE_INSTRUCTIONS="AVX2")

import argparse
import time
import timeit
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from typing import NamedTuple

import numpy as np
from llvmlite.binding import get_host_cpu_name
from scaling import added_memory, cost, in_a_new_process, wall_seconds
from work import (
    BINNED,
    CATEGORIES,
    COUPLED,
    DROPOUT,
    N_INPUTS,
    NARROW,
    NUMBERS,
    PLAIN,
    TABM,
    TWO_LAYERS,
    WIDE,
    Case,
)

ENSEMBLES = 64
OPERATIONS_PER_VISIT = 4 * N_INPUTS + 6
RMSE_TOLERANCE = 0.15
MATRIX_SIZE = 1024

NCLBENCH, MODULE, LOOP = "nclbench", "nclbench, with an nn.Module", "plain torch loop"
LOSS, SKLEARN, BATCHED = "nclbench, with a loss", "scikit-learn", "batched autograd"
# By case, the numbers of ensembles that each contender trains at once. Its best one counts.
RACES = {
    PLAIN: {NCLBENCH: [15], BATCHED: [8, 15]},
    COUPLED: {NCLBENCH: [15], LOSS: [15]},
    DROPOUT: {NCLBENCH: [15], BATCHED: [8]},
    BINNED: {NCLBENCH: [15], BATCHED: [2, 4]},
    TWO_LAYERS: {NCLBENCH: [15], BATCHED: [4, 15]},
    NUMBERS: {NCLBENCH: [15]},
    CATEGORIES: {NCLBENCH: [15], BATCHED: [2]},
    TABM: {NCLBENCH: [2], "tabm package": [1]},
    WIDE: {NCLBENCH: [4], BATCHED: [1]},
    NARROW: {NCLBENCH: [32], MODULE: [32], BATCHED: [32], SKLEARN: [1], LOOP: [1]},
}
# The case without each one's feature.
SIMPLER = {DROPOUT: PLAIN, BINNED: PLAIN, TWO_LAYERS: PLAIN, CATEGORIES: NUMBERS}


class Result(NamedTuple):
    seconds: float  # of CPU, for one ensemble
    error: float  # the test RMSE
    count: int  # of the ensembles that were trained at once


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n### {title}\n")
    for row in [header, ["---"] * len(header), *rows]:
        print("|", " | ".join(map(str, row)), "|", flush=True)


def matrix_product_rate() -> float:
    """Measure float32 operations a second on this core, by the better of NumPy and torch."""
    import torch

    matrix = np.ones((MATRIX_SIZE, MATRIX_SIZE), np.float32)
    products = [partial(each.__matmul__, each) for each in (matrix, torch.from_numpy(matrix))]
    times = [timeit.repeat(each, timer=time.process_time, number=2, repeat=5) for each in products]
    return 2 * 2 * MATRIX_SIZE**3 / np.min(times)


def race(case: Case, name: str, count: int) -> Result:
    from contenders import CONTENDERS

    CONTENDERS[name](replace(case, epochs=1, n_members=2), 1)
    start = time.process_time()
    predict = CONTENDERS[name](case, count)
    seconds = (time.process_time() - start) / count
    return Result(seconds, case.test_rmse(predict(case.test_inputs)), count)


def compare_with_peers(rounds: int) -> bool:
    """Print the table of every race, and return whether the test errors agree."""
    from contenders import CONTENDERS

    entries = [(case, name) for case in RACES for name in RACES[case]]
    timings: dict[tuple[Case, str], list[Result]] = {entry: [] for entry in entries}
    rates = []
    for case, name in entries * rounds:  # A slow spell of the machine then touches all alike.
        timings[case, name] += [race(case, name, count) for count in RACES[case][name]]
        if case == WIDE:
            rates.append(matrix_product_rate())
    best, rows, agreed = {entry: min(timings[entry]) for entry in entries}, [], True
    for (case, name), (seconds, error, count) in best.items():
        ours = best[case, NCLBENCH]
        other = best[SIMPLER.get(case, case), NCLBENCH] if name == NCLBENCH else ours
        agreed &= (agrees := abs(error / ours.error - 1) <= RMSE_TOLERANCE)
        ratio = "" if other is best[case, name] else f"{seconds / other.seconds:.1f}×"
        memory = in_a_new_process(added_memory, CONTENDERS[name], case, count)
        figures = count, f"{1e3 * seconds:.1f}", ratio, f"{memory:.0f}", f"{error:.2f}"
        rows.append((case if name == NCLBENCH else "", name, *figures, "" if agrees else "differs"))
    header = ["Work", "Contender", "At once", "ms each", "Ratio", "Peak MB", "Test RMSE", ""]
    print_table("Beside the peers", header, rows)
    print("\nA peer's ratio is to nclbench, and nclbench's is to the work without that feature.")
    rate = max(rates)
    share = OPERATIONS_PER_VISIT * WIDE.visits / best[WIDE, NCLBENCH].seconds / rate
    print(f"The wide case runs at {share:.0%} of a matrix product's {rate / 1e9:.0f} GFLOP/s.")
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
        costs = [in_a_new_process(cost, *size, engine) for size in sizes]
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
        figures = f"{one:.2f}", f"{two:.2f}", f"{one / two:.2f}×"
        rows.append((case, count, *figures))
    header = ["Work", "Ensembles", "1 thread, s", "2 threads, s", "Gain"]
    print_table("A second core for the fused engine, by the wall clock", header, rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--only", choices=["peers", "scaling", "cores"], help="run one part")
    parser.add_argument("--rounds", type=int, default=2, help="keep the best of this many timings")
    parser.add_argument("--avx2", action="store_true", help="hold every library to AVX2")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be 1 or more")
    packages = ", ".join(f"{name} {version(name)}" for name in ("torch", "numba", "scikit-learn"))
    load = os.getloadavg()[0]
    processor = get_host_cpu_name() + (" held to AVX2" if options.avx2 else "")
    print(f"{processor}, {os.cpu_count()} cores, load {load:.1f}; {packages}")
    agreed = compare_with_peers(options.rounds) if options.only in (None, "peers") else True
    if options.only in (None, "scaling"):
        grow_tenfold()
    if options.only in (None, "cores"):
        add_a_core(options.rounds)
    return 0 if agreed else 1


if __name__ == "__main__":
    sys.exit(main())
