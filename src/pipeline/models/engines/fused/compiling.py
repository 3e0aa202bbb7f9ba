"""How the kernels are compiled, and where the machine code is kept."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from llvmlite import binding

from pipeline.models.engines.fused.lanes import FEATURES

# Kernels allocate nothing, so reference counting is switched off: its atomic operations would cost
# more than a one-row step. NumPy's error model leaves out the test for zero before each division.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False}
_INTERNAL: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, **_OPTIONS}

inlined = numba.njit(forceinline=True, **_INTERNAL)
subroutine = numba.njit(**_INTERNAL)


def cache_folder() -> Path:
    """Return the folder of compiled code for exactly these sources on exactly this processor.

    Numba notices changes only in the file that holds a cached function. It also numbers the
    variants in one folder as they come, which two different nodes could do at the same moment.
    """
    processor = numba.config.CPU_NAME or binding.get_host_cpu_name()  # type: ignore[attr-defined]
    digest = hashlib.sha256(f"{numba.__version__} {processor} {FEATURES}".encode())
    here = Path(__file__).parent
    constants = (here.parents[1] / name for name in ("settings.py", "heads/gaussian.py"))
    for source in [*sorted(here.glob("*.py")), *constants]:
        digest.update(source.read_bytes())
    if not (base := os.environ.get("NUMBA_CACHE_DIR")):
        import platformdirs

        base = platformdirs.user_cache_dir("nclbench")
    return Path(base) / "kernels" / digest.hexdigest()[:16]


def entry_point(function: Callable[..., None]) -> Any:
    """Compile a kernel on first use, and cache its code if the cache can be written."""
    folder = cache_folder()
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    config: Any = numba.config
    previous, config.CACHE_DIR = config.CACHE_DIR, str(folder)
    try:
        return numba.njit(cache=os.access(folder, os.W_OK), **_OPTIONS)(function)
    finally:
        config.CACHE_DIR = previous


class Bound:
    """Calls an entry point whose arguments always have the types of its first call.

    Numba would find the types of our tuples anew each time, which takes as long as several steps.
    So once it has compiled or loaded the kernel's only variant, that one is called directly.
    """

    def __init__(self, kernel: Any) -> None:
        self.kernel = self.call = kernel

    def __call__(self, *arguments: Any) -> None:
        self.call(*arguments)
        if self.call is self.kernel and len(variants := [*self.kernel.overloads.values()]) == 1:
            self.call = variants[0].entry_point
