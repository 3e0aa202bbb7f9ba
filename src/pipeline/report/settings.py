"""The settings that each method was given and those that tuning chose, as text and tables."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pipeline.display.blocks import TableBlock
from pipeline.display.text import ABSENT, brief, described, exact, joined, label
from pipeline.record.files import slug
from pipeline.record.schema import Arm, Dimension
from pipeline.record.versions import FIRST_VALUES
from pipeline.results.arms import ArmResult
from pipeline.results.frames import Results
from pipeline.results.settings import has_twins, is_number, spread_params

Texts = dict[str, str]  # by setting: "6", or "searched from 2 to 16"

_LENGTH = "training length"
# These are stated even at their defaults, and in this order.
_ESSENTIAL = (
    *("architecture", "n_members", "n_layers", "n_hidden", "activation", "standardize"),
    *("lam", "gamma", "optimizer", "momentum", "learning_rate", "schedule", "weight_decay"),
    *("batch_size", _LENGTH, "validation_fraction", "patience", "stop_rule", "nll_beta"),
)
_SCALES = {"linear": "", "log": " on a log scale", "stretched": " evenly in log(1.01 − λ)"}
_INHERITED = "as chosen by each split's search"


def _space_text(dimension: Dimension) -> str:
    if dimension.choices:
        return f"among {{{', '.join(map(str, dimension.choices))}}}"
    return f"from {exact(dimension.low)} to {exact(dimension.high)}{_SCALES[dimension.scale]}"


def _arm_texts(arm: Arm) -> Texts:
    """Describe every setting that has an effect on the arm, except those of its grid point."""
    given = arm.settings | arm.fixed
    texts = {name: _value(name, value, arm) for name, value in given.items()}
    texts |= {name: f"searched {_space_text(space)}" for name, space in arm.search.items()}
    texts |= dict.fromkeys(arm.inherited, _INHERITED)
    for name in {*arm.point, *(_without_effect(arm) if arm.settings else ())}:
        texts.pop(name, None)
    for unit in ("epochs", "steps") if arm.settings else ():  # One replaces the other.
        if unit in texts:
            amount, on, scale = texts.pop(unit).partition(_SCALES["log"])
            texts[_LENGTH] = f"{amount} {unit}{on}{scale}"
    return {name: texts[name] for name in _in_order(texts)}


def notable(arms: Sequence[Arm]) -> list[Texts]:
    """Describe each arm's settings, but for the minor ones that all leave at their default."""
    texts = [_arm_texts(arm) for arm in arms]
    changed = set(_ESSENTIAL).union(
        name
        for arm, own in zip(arms, texts, strict=True)
        for name in own
        if not arm.settings or own[name] != _default_text(name)
    )
    return [{label(name): own[name] for name in own if name in changed} for own in texts]


def _in_order(names: Collection[str]) -> list[str]:
    return [*(name for name in _ESSENTIAL if name in names), *sorted({*names} - {*_ESSENTIAL})]


def _default_text(name: str) -> str | None:
    return exact(FIRST_VALUES[name]) if name in FIRST_VALUES else None


def _value(name: str, value: Any, arm: Arm) -> str:
    if not arm.settings:  # To an estimator, 1 and 1.0 may differ.
        return str(value)
    return "all rows" if name == "batch_size" and value is None else exact(value)


def _without_effect(arm: Arm) -> set[str]:
    given = arm.settings | arm.fixed

    def may_be(name: str, *values: Any) -> bool:
        return name in arm.search or name in arm.inherited or given.get(name) in values

    conditions = {
        ("momentum",): may_be("optimizer", "momentum", "nesterov"),
        ("learning_rate", "schedule"): given.get("optimizer") != "lbfgs",
        ("validation_fraction", "patience", "stop_rule"): may_be("early_stopping", True),
        ("nll_beta",): may_be("output", "gaussian"),
        ("epochs",): "steps" in given and given["steps"] is None,
        ("steps",): given.get("steps", 0) is not None,
        ("lam",): "gamma" not in given,
    }
    return {name for names, applies in conditions.items() if not applies for name in names}


def chosen_table(arms: list[ArmResult]) -> TableBlock:
    """Tabulate what tuning chose for one dataset's methods."""
    chosen = {
        result.arm.method: {
            name: _typical([params.get(name) for params in result.params.values()])
            for name in result.arm.search
        }
        for result in arms
        if result.splits and result.arm.search
    }
    names = sorted({name for texts in chosen.values() for name in texts})
    rows = [
        (label(name), *(texts.get(name, ABSENT) for texts in chosen.values())) for name in names
    ]
    dataset = arms[0].dataset.name
    by_split = [
        {"method": result.arm.method, "split": split, "params": params}
        for result in arms
        for split, params in result.params.items()
    ]
    return TableBlock(
        pd.DataFrame(rows, columns=["setting", *chosen]),
        f"The settings that tuning chose on {dataset}. A number is the median over splits, "
        "followed by the range if they differ, and other values are counted.",
        by_method=True,
        stem=f"chosen-{slug(dataset)}",
        unrounded=spread_params(pd.DataFrame(by_split, columns=["method", "split", "params"])),
    )


def _typical(values: list[Any]) -> str:
    if has_twins(values) or not all(map(is_number, values)):
        texts = [str(value) for value in values]
        return ", ".join(f"{text} ×{texts.count(text)}" for text in sorted(set(texts)))
    low, middle, high = (brief(value, 4) for value in np.quantile(values, [0, 0.5, 1]))
    return middle if low == high else f"{middle} ({low} to {high})"


def edges_table(results: Results) -> TableBlock:
    """Tabulate the searched settings that were chosen at one end of their range."""
    rows = [
        (
            row.dataset,
            row.method,
            joined(row.sweep, described(results.plan.arms[row.arm].point)),
            label(row.setting),
            f"{exact(row.bound)} ({row.edge})",
            f"{row.n_at_edge} of {row.n_splits}",
            "may do better" if row.can_widen else "passes a limit",
        )
        for row in results.edges.itertuples()
    ]
    columns = ["dataset", "method", "sweep", "setting", "end", "splits", "a wider range"]
    frame = pd.DataFrame(rows, columns=columns)
    if not frame["sweep"].any():
        del frame["sweep"]
    caption = (
        "The settings that at least half the splits chose at one end of their range. The limits "
        "are those that nclbench or the installed scikit-learn declare. Where they declare none, "
        "the limits are taken to be 0, and 1 for a count or a share."
    )
    return TableBlock(frame, caption, n_keys=frame.shape[1] - 3, stem="edges")
