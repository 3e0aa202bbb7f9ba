"""The rounded tables of decompositions. Terms that add up are given to the same decimal place."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from pipeline.display.blocks import TableBlock
from pipeline.display.text import (
    ABSENT,
    EFFECTIVE_MEMBERS,
    bias_label,
    common_places,
    fixed,
    label,
    listed,
    number,
    one_predictor_note,
    plus_minus,
    shown,
)
from pipeline.record.files import slug
from pipeline.record.schema import Plan
from pipeline.report.plots.curves import Band, arm_bands
from pipeline.report.scores import over_splits_note
from pipeline.results.arms import ArmResult, mean_of
from pipeline.results.frames import (
    has_weights,
    headline,
    is_rounding_error,
    squared_shares,
    without_diversity,
)

_SUMMED = (
    *("mse", "bias2", "ensemble_variance", "expected_loss", "bias", "noise"),
    *("variance", "diversity", "variance_effect", "diversity_effect"),
)
_SUMS = {
    "squared": "the squared loss: expected loss = bias + variance − diversity",
    "cross_entropy": "the cross-entropy: expected loss = bias + variance − diversity",
    "zero_one": (
        "the plurality vote's error: expected loss = bias + variance effect − diversity effect"
    ),
}
_COLLUSION = {
    "squared": " Collusion is the share of diversity that is constant offsets.",
    "cross_entropy": " Collusion is the share of the logits' spread that is constant offsets.",
}
_SHARES = {
    "total": "MSE",
    "bias": "bias²",
    "noise": "noise",
    "variance": "variance/M",
    "covariance": "(1 − 1/M) covariance",
}


def decomposition_table(plan: Plan, frame: pd.DataFrame) -> TableBlock:
    """Tabulate the rows of `Results.decomposition` that belong to no sweep."""
    shares = squared_shares(frame)
    summed = [name for name in _SHARES if name == "total" or shares[name].notna().any()]
    others = [name for name in ("variance", "covariance", "ambiguity") if frame[name].notna().any()]
    rows = []
    for dataset, by_dataset in frame.groupby("dataset"):
        for method in plan.in_order(by_dataset["method"]):
            group = by_dataset[by_dataset["method"] == method]
            own = shares.reindex(group.index)
            if own["covariance"].notna().any():  # A split with one member has a share of 0.
                own["covariance"] = own["covariance"].fillna(own["total"] * 0)
            parts = _alike({name: own[name] for name in summed})
            rest = [_over_splits(group[name], group["mse"].mean()) for name in others]
            scheme = group["scheme"].iloc[0] + _lost(group)
            rows.append((dataset, method, scheme, *parts.values(), *rest))
    names = [_SHARES[name] for name in summed]
    if "noise" not in summed:
        names = [name.replace("bias²", "bias² + noise") for name in names]
    caption = (
        f"The decomposition in the target's squared units: {over_splits_note(_counts(frame))}. "
        f"Up to rounding, MSE = {' + '.join(names[1:])}. Each split's terms are weighted by its "
        "own M."
    )
    if has_weights(frame):
        caption += f" {EFFECTIVE_MEMBERS}"
    if "noise" in summed and frame["noise"].isna().any():
        caption += " Where no noise is given, bias² includes it."
    if frame.loc[shares.index, "covariance"].isna().any():
        caption += " Where there is no covariance, variance/M is that of the whole predictor."
    columns = ["dataset", "method", "scheme", *names, *others]
    datasets = frame["dataset"].unique()
    return TableBlock(
        pd.DataFrame(rows, columns=columns),
        caption + _lost_note(frame),
        n_keys=2,
        stem="decomposition" + (f"-{slug(datasets[0])}" if len(datasets) == 1 else ""),
        unrounded=headline(frame),
    )


def terms_table(plan: Plan, frame: pd.DataFrame) -> TableBlock:
    """Tabulate the rows of `Results.diversity` that belong to one dataset and one loss."""
    dataset, loss = frame[["dataset", "loss"]].iloc[0]
    present, methods = list(frame["term"].unique()), plan.in_order(frame["method"])
    summed = [term for term in _SUMMED if term in present]
    terms = [*summed, *(term for term in present if term not in summed)]
    columns = []
    for method in methods:
        rows = frame[frame["method"] == method]
        values = {term: rows.loc[rows["term"] == term, "value"] for term in terms}
        n_splits = len(values[summed[0]])
        for term in summed:
            if len(values[term]):  # A split that counts as one predictor adds no diversity.
                padded = values[term].reset_index(drop=True).reindex(range(n_splits), fill_value=0)
                values[term] = padded
        texts = _alike({term: values[term] for term in summed})
        texts[summed[0]] += _lost(rows)
        total = values[summed[0]].mean()
        columns.append([texts.get(term) or _over_splits(values[term], total) for term in terms])
    schemes = {plan.arms[index].resampling.scheme for index in frame["arm"].unique()}
    caption = f"On {dataset}, the terms of {_SUMS[loss]}"
    if "noise" in terms:
        caption += " + noise"
    caption += ", up to rounding. Bias and variance are means over the members."
    caption += one_predictor_note([shown(plan.methods[name]) for name in without_diversity(frame)])
    if loss == "squared" and "noise" not in terms:
        caption += " Bias includes the noise, which is unknown."
    if "collusion" in terms:
        caption += _COLLUSION[loss]
    if "good_diversity" in terms:
        caption += (
            " Measures of diversity follow, for members of equal weight, and ambiguity = good − "
            "bad diversity."
        )
    caption += f" With {listed(sorted(schemes))} resampling: {over_splits_note(_counts(frame))}."
    caption += _lost_note(frame)
    names = [label(term).replace("_", " ") for term in terms]
    return TableBlock(
        pd.DataFrame(zip(names, *columns, strict=True), columns=["term", *methods]),
        caption,
        by_method=True,
        stem=f"diversity-{loss}-{slug(dataset)}",
        unrounded=headline(frame),
    )


def points_table(arms: list[ArmResult]) -> TableBlock:
    """Tabulate one sweep's points on one dataset."""
    dataset, sweep = arms[0].dataset, arms[0].arm.sweep
    regression = dataset.task == "regression"
    summed = ("mse", "bias2", "noise", "ensemble_variance") if regression else _SUMMED[3:]

    def heading(term: str) -> str:
        if term == "bias2":
            return bias_label(dataset)
        return f"test {label(term[5:])}" if term.startswith("test_") else label(term)

    rows, numbers = [], []
    for result in arms:
        bands = arm_bands(result)
        if "mse" in bands and dataset.noise is not None:
            bands["noise"] = Band(dataset.noise, 0.0)
        finals = [term for term in bands if term.startswith("test_")]
        order = dict.fromkeys([*(term for term in summed if term in bands), *bands])
        places = common_places(*bands.get(summed[0], Band())[:2])
        keys: dict[str, Any] = {"method": result.arm.method, "point": result.point_text}
        row = dict(keys)
        for term in [*(term for term in order if term not in finals), *finals]:
            value, half_width, diverged = bands[term]
            if diverged or pd.notna(value):
                text = plus_minus(value, half_width) if term in finals else fixed(value, places)
                if diverged:
                    text = "diverged" if pd.isna(value) else f"{text}†"
                row[heading(term)] = text
        rows.append(row)
        numbers.append(keys | {term: band.value for term, band in bands.items()})
    frame = pd.DataFrame(rows)
    caption = f"Sweep {sweep} on {dataset.name}. Test scores are the final fits': "
    caption += f"{over_splits_note([result.arm.n_splits for result in arms])}."
    if heading(summed[0]) in frame:
        parts = " + ".join(heading(term) for term in summed[1:] if heading(term) in frame)
        caption += (
            f" The other columns are means over the resampled fits, and up to rounding "
            f"{heading(summed[0])} = {parts.replace('+ diversity', '− diversity')}."
        )
    if any(result.absent for result in arms):
        caption += " A point with a missing split is empty."
    if any(result.n_diverged_resamples for result in arms):
        caption += " † Resamples that diverged are left out."
    stem = f"sweep-{slug(sweep)}-{slug(dataset.name)}"
    return TableBlock(frame, caption, n_keys=2, stem=stem, unrounded=pd.DataFrame(numbers))


def _alike(terms: Mapping[str, pd.Series]) -> dict[str, str]:
    """Format the means over splits of a total and then of its terms, to the same place."""
    means = {name: mean_of(values.dropna()) for name, values in terms.items()}
    total, uncertainty, *_ = next(iter(means.values()))
    places, texts = common_places(total, uncertainty), {}
    for name, (mean, se, *_) in means.items():
        texts[name] = "0" if is_rounding_error(mean, total) else fixed(mean, places)
        if se > 0 and not is_rounding_error(se, total):
            texts[name] += f" ± {fixed(se, places)}"
    return texts


def _over_splits(values: pd.Series, total: float) -> str:
    mean, se, *_ = mean_of(values.dropna())
    if np.isnan(mean):
        return ABSENT
    if is_rounding_error(mean, total):
        return "0"
    return number(mean) if is_rounding_error(se, mean) else plus_minus(mean, se)


def _counts(frame: pd.DataFrame) -> list[int]:
    return frame.groupby(["dataset", "method"])["split"].nunique().tolist()


def _lost(frame: pd.DataFrame) -> str:
    return "†" if frame["n_diverged"].any() else ""


def _lost_note(frame: pd.DataFrame) -> str:
    return " † Resamples that diverged are left out." if _lost(frame) else ""
