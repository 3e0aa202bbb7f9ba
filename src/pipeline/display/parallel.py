"""Figures rendered side by side, in forked processes that inherit what each is drawn from."""

import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from pipeline.display.rendering import Drawing, render

_DRAWS: list[Callable[[], Any]] = []  # in a forked process


def render_all(draws: Sequence[Callable[[], Any]], processes: int) -> list[Drawing]:
    """The first is rendered here, which loads Matplotlib and the font for all the processes."""
    drawings = [render(draw) for draw in draws[:1]]
    if processes < 2 or sys.platform != "linux":  # Elsewhere forking is not safe.
        return drawings + [render(draw) for draw in draws[1:]]
    with ProcessPoolExecutor(
        processes, multiprocessing.get_context("fork"), _begin, (draws,)
    ) as pool:
        return drawings + list(pool.map(_render, range(1, len(draws))))


def _begin(draws: Sequence[Callable[[], Any]]) -> None:
    _DRAWS.extend(draws)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _render(position: int) -> Drawing:
    return render(_DRAWS[position])
