"""A member's weights are one flat vector, in which its layers lie end to end."""

import math
from collections.abc import Iterable
from typing import Any


def unflatten(weights: Any, shapes: Iterable[tuple[int, ...]]) -> list[Any]:
    """Views `(..., *shape)` of an array or a tensor `(..., parameter)`."""
    views, start = [], 0
    for shape in shapes:
        block = weights[..., start : (start := start + math.prod(shape))]
        views.append(block.reshape(*weights.shape[:-1], *shape))
    return views
