"""`max_parameters`: the largest ensemble that a limit allows, by one rule for every method."""

from bisect import bisect_right
from collections.abc import Callable

from pipeline.errors import InputError
from pipeline.record.schema import Params

LIMIT = "max_parameters"
# In the order in which they give way, each with its least value.
SIZES = {"n_hidden": 1, "n_members": 2}


def within_limit(limit: object, sizes: dict[str, int], count: Callable[[Params], int]) -> Params:
    """Those of the `sizes` that must be lowered, with their new values.

    `count` gives the number of parameters once some of them are replaced.
    """
    if type(limit) is not int or limit < 1:
        raise InputError(f"{LIMIT}: should be a whole number above 0, got {limit!r}")
    lowered: Params = {}
    for name, size in sizes.items():
        if count(lowered) > limit and size > SIZES[name]:
            values = range(SIZES[name], size)
            options = [lowered | {name: value} for value in values]
            lowered = options[max(bisect_right(options, limit, key=count) - 1, 0)]
    if (least := count(lowered)) > limit:
        raise InputError(
            f"{LIMIT} is {limit:,}, and the smallest ensemble that these settings allow has "
            f"{least:,} parameters"
        )
    return lowered
