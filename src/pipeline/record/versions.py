"""The version of each part of nclbench that decides stored numbers.

A result stores the versions of the parts that made it, such as "engine fused" or "splits". A part
starts at version 1, and rises only when its numbers change. tests/record/test_versions.py fails
when they change and it has not. Where a change affects only some of a release's results, the
migration gives those version 0 instead.
"""

from collections.abc import Iterable, Mapping

from pipeline.record.migrations.format1 import SETTINGS

# What each network setting meant when it was first released. A new setting joins with the value
# that changes nothing. Keys leave these values out, so that it retrains no earlier result.
FIRST_VALUES = SETTINGS | {"architecture": "mlp", "bins": 0, "nll_beta": 0.5, "class_weight": None}
FIRST_VALUES |= {"beta2": 0.999}

# By part: its version, and what that version changed.
RISEN: dict[str, tuple[int, str]] = {
    "engine fused": (2, "it adds its sums in another order, which changes their rounding"),
    "noise": (3, "a fit's noise comes from its own seed, and the kernel covers dropout and losses"),
    "estimator": (1, "an estimator may get other labels or defaults, and keeps weighted members"),
    "mending": (1, "a final fit that went wrong without diverging is fitted again"),
    "steering": (1, "steering to a target keeps groups together"),
    "variance estimate": (1, "the variance from one fit keeps groups together"),
}


def current_versions(parts: Iterable[str]) -> dict[str, int]:
    return {part: RISEN[part][0] if part in RISEN else 1 for part in sorted(parts)}


def outdated_parts(versions: Mapping[str, int]) -> list[str]:
    """List the parts that have risen since they had these versions."""
    return [
        part for part, version in current_versions(versions).items() if versions[part] < version
    ]


def oldest(versions: Iterable[Mapping[str, int]]) -> dict[str, int]:
    """Return each part's lowest version among several results."""
    return dict(sorted((pair for given in versions for pair in given.items()), reverse=True))
