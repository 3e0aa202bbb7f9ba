"""The kernel's own arithmetic, and its cache of compiled code."""

import os
import subprocess
import sys

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose

from pipeline.models.engines.fused import compiling, functions
from pipeline.models.engines.fused.lanes import WIDTH, at, load, store

# The forward pass alone, which compiles in a third of the whole kernel's time.
JOB = """
import numpy as np
from pipeline.models.batch import Batch
from pipeline.models.engines.fused.stepper import FusedStepper, write_outputs
from pipeline.models.problem import Problem, prepare
from pipeline.models.settings import Settings

x = np.random.default_rng(0).normal(size=(20, 2))
outputs = FusedStepper(Batch([prepare(Problem(Settings(), x, x[:, 0], seed=0))])).outputs("train")
print(len(write_outputs.stats.cache_hits), outputs.tobytes().hex())
"""


def on_lanes(function, values):
    @numba.njit
    def apply(array):
        for start in range(0, len(array), WIDTH):
            store(at(array, (0,)), start, function(load(at(array, (0,)), start)))

    array = np.resize(values, -(-len(values) // WIDTH) * WIDTH).astype(np.float32)
    apply(array)
    return array[: len(values)]


def test_the_kernels_tanh_is_accurate_and_lets_nan_through():
    values = np.r_[np.linspace(-12, 12, 20001), -np.inf, np.inf, np.nan].astype(np.float32)
    assert_allclose(on_lanes(functions.tanh, values), np.tanh(values), rtol=0, atol=2e-6)


def test_the_kernels_exponential_is_accurate_and_lets_nan_through():
    values = np.r_[np.linspace(-60, 0, 20001), -np.inf, np.nan].astype(np.float32)
    result = on_lanes(functions.exp_of_negative, values)
    assert_allclose(result, np.exp(values), rtol=3e-6, atol=5e-18)


def test_jobs_that_compile_at_once_leave_a_cache_that_the_next_one_uses(tmp_path):
    def run_jobs(count):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "caché folder")}
        command = [sys.executable, "-c", JOB]
        jobs = [
            subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)
            for _ in range(count)
        ]
        printed = [job.communicate()[0].split() for job in jobs]
        assert [job.returncode for job in jobs] == [0] * count
        return printed

    first, second = run_jobs(2)
    ((hits, outputs),) = run_jobs(1)
    assert hits == "1"
    assert first[1] == second[1] == outputs


def double(array):
    array[0] *= 2


@pytest.mark.parametrize("obstacle", ["a file in the way", "a read-only folder"])
def test_code_compiles_where_no_cache_can_be_written(obstacle, tmp_path, monkeypatch):
    base = tmp_path / "cache"
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(base))
    if obstacle == "a file in the way":
        base.touch()
    else:
        base.mkdir(mode=0o555)
        if os.access(base, os.W_OK):
            pytest.skip("this user can write to a read-only folder")
    array, compiled = np.ones(1), compiling.entry_point(double)
    compiled(array)
    assert array[0] == 2
    assert compiled.stats.cache_path is None
    assert list(tmp_path.rglob("*")) == [base]


def test_compiled_code_is_kept_outside_the_installation(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    compiling.entry_point(double)(np.ones(1))
    assert len(list(compiling.cache_folder().rglob("*.nbc"))) == 1
    assert compiling.cache_folder().is_relative_to(tmp_path)
