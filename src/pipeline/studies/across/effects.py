"""Changes in scores and in the terms of the loss, summed up over the datasets of each task."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd

from pipeline.analysis.metrics import METRICS
from pipeline.analysis.significance import holm, paired_test
from pipeline.results.arms import ArmResult
from pipeline.results.frames import Results
from pipeline.results.reduction import Reduction, Row

FEWEST_DATASETS = 5
# The error, a proper score of the whole prediction, and one that calibration weighs on most.
SCORES = {
    "regression": ("rmse", "crps", "nll"),
    "classification": ("error_rate", "log_loss", "calibration_error"),
}

Key = tuple[tuple[str, Any], ...]  # the leading columns of a row
Compared = tuple[Key, ArmResult, ArmResult]  # with the baseline last


def against_baselines(results: Results) -> pd.DataFrame:
    order = results.plan.in_order(results.plan.methods)
    compared = [
        ((("method", result.arm.method), ("baseline", other.arm.method)), result, other)
        for arms in results.sweeps.get("", {}).values()
        for result in sorted(arms, key=lambda result: order.index(result.arm.method))
        for other in result.nearest_baselines(arms)
    ]
    frame = _effects(compared)
    return frame.assign(p_holm=holm(frame["p"])) if len(frame) else frame


def along_lambda(results: Results) -> pd.DataFrame:
    return _effects(item for item in _against_zero(results) if item[1] is not item[2])


def terms_along_lambda(results: Results) -> pd.DataFrame:
    values: dict[Key, list[float]] = defaultdict(list)
    for key, result, zero in _against_zero(results):
        ours, theirs = _mean_terms(result), _mean_terms(zero)
        for term, value in ours.items():
            share = value if term == "collusion" else value / (theirs.get("loss") or np.nan)
            if np.isfinite(share):
                values[("task", result.dataset.task), *key, ("term", term)].append(share)
    names = ("lower_quartile", "median", "upper_quartile")
    return pd.DataFrame(
        dict(key)
        | dict(zip(names, np.percentile(shares, [25, 50, 75]), strict=True))
        | {"n_datasets": len(shares)}
        for key, shares in values.items()
        if len(shares) >= FEWEST_DATASETS
    )


def _against_zero(results: Results) -> Iterator[Compared]:
    """Each point of the sweeps that vary λ alone, with that method's point at λ = 0."""
    for sweep, by_dataset in results.sweeps.items():
        for arms in by_dataset.values():
            zeros = {result.arm.method: result for result in arms if result.arm.point == {"lam": 0}}
            for result in (result for result in arms if result.arm.method in zeros):
                method, lam = result.arm.method, float(result.arm.point["lam"])
                yield (("sweep", sweep), ("method", method), ("lam", lam)), result, zeros[method]


def _effects(compared: Iterable[Compared]) -> pd.DataFrame:
    """A dataset is left out where either side lacks a split's score, which may be the hardest."""
    means: dict[tuple[Key, str], list[list[float]]] = defaultdict(list)
    for key, result, baseline in compared:
        task = result.dataset.task
        for metric in SCORES[task]:
            sides = [side.scores.get(metric, {}) for side in (result, baseline)]
            whole = all(len(scores) == result.arm.n_splits for scores in sides)
            pair = [fmean(scores.values()) if whole else np.nan for scores in sides]
            means[(("task", task), *key), metric].append(pair)
    rows = (dict(key) | _effect(name, np.array(pairs)) for (key, name), pairs in means.items())
    return pd.DataFrame(row for row in rows if row["n_datasets"] >= FEWEST_DATASETS)


def _effect(name: str, means: np.ndarray) -> Row:
    """`means` is (dataset, 2). Scores in a unit are compared by ratio, where they have a zero."""
    relative = bool(METRICS[name].unit) and METRICS[name].has_zero
    with np.errstate(divide="ignore"):
        values = np.log(means) if relative else means
    ours, theirs = values[np.isfinite(values).all(axis=1)].T
    test, undo = paired_test(ours, theirs), np.expm1 if relative else float
    return {
        "metric": name,
        "relative": relative,
        "effect": undo(test.difference),
        "low": undo(test.low),
        "high": undo(test.high),
        "p": test.p,
        "median": undo(np.median(ours - theirs)) if len(ours) else np.nan,
        "n_better": int(np.sum(ours < theirs - 1e-12)),
        "n_worse": int(np.sum(ours > theirs + 1e-12)),
        "n_datasets": len(ours),
        "n_left_out": len(means) - len(ours),
    }


def _mean_terms(result: ArmResult) -> dict[str, float]:
    """Empty if a resample diverged, since the others would flatter the point."""
    if result.absent or result.n_diverged_resamples or not result.arm.resampling.repeats:
        return {}
    return pd.DataFrame(map(_terms, result.splits.values())).mean().to_dict()


def _terms(reduction: Reduction) -> dict[str, float]:
    terms = {row["term"]: row["value"] for row in reduction.diversity if row["loss"] != "zero_one"}
    loss, diversity = terms.get("expected_loss", np.nan), terms.get("diversity", np.nan)
    variance = reduction.decomposition.get("ensemble_variance", np.nan)
    return {
        "loss": loss,
        "member_loss": loss + diversity,
        "diversity": diversity,
        "bias_and_noise": loss - variance,
        "ensemble_variance": variance,
        "collusion": terms.get("collusion", np.nan),
    }
