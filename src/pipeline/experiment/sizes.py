"""Choose the widths at which a sweep's methods have equally many parameters."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache

from pipeline.errors import InputError, at
from pipeline.experiment.arms import Point
from pipeline.experiment.file import SweepEntry
from pipeline.methods.single import SINGLE
from pipeline.methods.spaces import LIMIT, corners, extremes, separate
from pipeline.record.schema import Arm
from pipeline.results.settings import shared_values

TOLERANCE = 0.05  # the share of the largest of equal sizes by which another may fall short
Counter = Callable[[int], int]  # from a number of hidden units to that of parameters


def of_equal_size(
    entry: SweepEntry, points: Sequence[Point], earlier: Sequence[Arm]
) -> list[Point]:
    """Set `n_hidden` at every point, so that those which are compared have the same size.

    The study joins all its sweeps, so no point may repeat one of the `earlier` arms.
    """
    if LIMIT not in entry.grid:
        raise InputError(f"its grid needs {LIMIT}, with the sizes to compare at")
    if entry.tuned or "n_hidden" in entry.grid | entry.fixed | entry.tune:
        raise InputError(f"n_hidden follows from {LIMIT} here, so leave out it and `tuned`")
    if not any(point.pair.method.spec.base == SINGLE.name for point in points):
        raise InputError("its methods need `single`, with which the others are compared")
    counters = [_counter(point) for point in points]
    groups = defaultdict(list)
    shared = shared_values([point.values for point in points])
    for index, values in enumerate(shared):
        groups[points[index].pair.dataset.name, repr(values)].append(index)
    for arm in (arm for arm in earlier if arm.analysis == entry.analysis):
        if (arm.dataset, repr({name: arm.point.get(name) for name in shared[0]})) in groups:
            raise InputError(
                f"it repeats a size of the sweep {arm.sweep} on {arm.dataset}. Join the two, or "
                "put what tells them apart in both grids"
            )
    widths: dict[int, int] = {}
    for (dataset, _), indices in groups.items():
        with at(f"on {dataset}"):
            found = equal_widths([counters[i] for i in indices], points[indices[0]].values[LIMIT])
        widths |= zip(indices, found, strict=True)
    return [_with_width(point, widths[index]) for index, point in enumerate(points)]


def _with_width(point: Point, width: int) -> Point:
    """Put a width in the place of the limit, which it meets."""
    space = {name: value for name, value in point.space.items() if name != LIMIT}
    return point._replace(space=space | {"n_hidden": width})


def equal_widths(counters: Sequence[Counter], limit: int) -> list[int]:
    """Find the largest sizes within the limit that agree within TOLERANCE, and return the widths.

    The method whose size moves in the largest steps goes first, and the others come nearest to it.
    """
    if type(limit) is not int or limit < 1:
        raise InputError(f"{LIMIT}: should be a whole number above 0, got {limit!r}")
    options = [range(1, _widest(count, limit) + 1) for count in counters]
    allowed, coarsest = min(zip(options, counters, strict=True), key=lambda pair: len(pair[0]))
    for target in map(coarsest, reversed(allowed)):
        widths = [
            _nearest(count, one, target) for count, one in zip(counters, options, strict=True)
        ]
        sizes = [count(width) for count, width in zip(counters, widths, strict=True)]
        if min(sizes) >= (1 - TOLERANCE) * max(sizes):
            return widths
    raise InputError(
        f"no widths make its methods' sizes agree within {TOLERANCE:.0%} and stay within "
        f"{limit:,} parameters. Raise {LIMIT}, or lower n_members"
    )


def _widest(count: Counter, limit: int) -> int:
    """Search from below, since counting a network's parameters takes memory for each of them."""
    beyond = 1
    while beyond <= limit and count(beyond) <= limit:
        beyond *= 2
    return bisect_right(range(1, beyond), limit, key=count)


def _nearest(count: Counter, widths: range, target: int) -> int:
    above = bisect_right(widths, target, key=count)
    return min(widths[max(above - 1, 0) : above + 1], key=lambda width: abs(count(width) - target))


def _counter(point: Point) -> Counter:
    """Count a point's parameters by its width. Nothing that it searches may change that count."""
    space, dataset = point.pair.method.space, point.pair.dataset
    count = space.count_parameters
    if not count or "n_hidden" not in space.defaults:
        raise InputError(f"{point.pair.name} has no built-in network, whose width could be set")
    first = next(corners(point.space)) | {"n_hidden": 2}
    _, search = separate(point.space)
    others = [first | {name: value} for name in search for value in extremes(search[name])[1:]]
    if len({count(trial, dataset) for trial in (first, *others)}) > 1:
        raise InputError("`tune` has a setting that changes the size. Put it in `grid` or `fixed`")
    return cache(lambda width: count(first | {"n_hidden": width}, dataset))
