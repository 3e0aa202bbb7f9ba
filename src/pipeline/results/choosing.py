"""The datasets and methods that a user names, among those of a results folder."""

from collections.abc import Iterable

from pipeline.errors import InputError, unknown
from pipeline.record.schema import Arm, Plan


def one_of(kind: str, name: str | None, names: Iterable[str]) -> str:
    """The name may be left out where there is only one."""
    valid = sorted(set(names))
    if not valid:
        raise InputError("this experiment has only sweeps, and no method with a result of its own")
    if name is None and valid[1:]:
        raise InputError(f"name a {kind}: the experiment has {', '.join(valid)}")
    if name is not None and name not in valid:
        raise unknown(kind, name, valid, f"The experiment has {', '.join(valid)}")
    return valid[0] if name is None else name


def headline_arms(plan: Plan, dataset: str | None = None, method: str | None = None) -> list[Arm]:
    """Those of this dataset and this method, where either is given."""
    arms = [arm for arm in plan.arms if not arm.sweep]
    for kind, name in (("dataset", dataset), ("method", method)):
        if name is not None:
            one_of(kind, name, (getattr(arm, kind) for arm in arms))
            arms = [arm for arm in arms if getattr(arm, kind) == name]
    return arms
