"""One comparison for each dataset from several folders, and from a file of other people's scores.

Only scores on the same test rows are joined. Whatever is left out is counted in a note.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from pipeline.errors import InputError
from pipeline.record.schema import Dataset, MethodSpec
from pipeline.results.arms import ArmScores
from pipeline.results.comparisons import Comparison, may_have_copies
from pipeline.results.reduction import SplitScores

KEYS = ["dataset", "fold", "method"]
_METRIC_NAMES = {"roc_auc": "auc"}  # TabArena's


def folder_names(folders: Sequence[Path]) -> list[str]:
    """Name each folder by its last part, or by its whole path where those are not distinct."""
    paths = [folder.resolve() for folder in folders]
    if len(set(paths)) < len(paths):
        raise InputError("a folder is given twice. Give different results folders")
    distinct = len({path.name for path in paths}) == len(paths)
    return [path.name for path in paths] if distinct else [*map(str, folders)]


def join(folders: Mapping[str, list[Comparison]]) -> tuple[list[Comparison], list[str]]:
    """Join each folder's comparisons, one for each dataset, and return them with notes.

    A method that an earlier folder has on the same dataset, or makes otherwise for the same task,
    gets its folder's name after its own. So a regressor and a classifier may share a name.
    """
    sides: dict[str, dict[str, Comparison]] = defaultdict(dict)
    seen: list[ArmScores] = []
    for folder, comparisons in folders.items():
        results = [result for one in comparisons for result in one.results.values()]
        taken = {one.arm.method for one in results if any(_clash(one, other) for other in seen)}
        for one in comparisons:
            own = [_renamed(result, taken, folder) for result in one.results.values()]
            seen += own
            by_name = {result.arm.method: result for result in own}
            sides[one.dataset.name][folder] = replace(one, results=by_name)
    joined, cut = [], defaultdict(list)
    for name, by_folder in sides.items():
        _refuse_differences(by_folder)
        first, counts = next(iter(by_folder.values())), [*map(_n_splits, by_folder.values())]
        merged = {method: r for one in by_folder.values() for method, r in one.results.items()}
        joined.append(_on_splits(replace(first, results=merged), range(min(counts))))
        if min(counts) < max(counts):
            cut[min(counts)].append(name)
    return joined, [
        f"The folders share only the first {count} of the splits of {', '.join(names)}, and the "
        "others are left out."
        for count, names in cut.items()
    ]


def _clash(result: ArmScores, other: ArmScores) -> bool:
    parts = ("base", "estimator", "loss", "network", "blend")
    alike = all(getattr(result.method, part) == getattr(other.method, part) for part in parts)
    if (result.arm.method, result.dataset.task) != (other.arm.method, other.dataset.task):
        return False
    return result.dataset.name == other.dataset.name or not alike


def _renamed(result: ArmScores, taken: Collection[str], folder: str) -> ArmScores:
    """Add the folder to each `taken` name: the method's own, its baseline's and its sources'."""

    def named(name: str) -> str:
        return f"{name} ({folder})" if name in taken else name

    arm, method = result.arm, result.method
    names = {"name": named(arm.method), "baseline_method": named(method.baseline_method)}
    if method.label and arm.method in taken:
        names["label"] = method.label + f" ({folder})".replace("$", r"\$")
    arm = arm.model_copy(update={"method": names["name"], "sources": (*map(named, arm.sources),)})
    return replace(result, arm=arm, method=method.model_copy(update=names))


def _n_splits(comparison: Comparison) -> int:
    return max(result.arm.n_splits for result in comparison.results.values())


def _refuse_differences(sides: Mapping[str, Comparison]) -> None:
    """Refuse a dataset whose data, metric, way of splitting or test rows differ between folders."""
    (first, one), *others = sides.items()
    name, test_sets = one.dataset.name, dict[int, tuple[str, str]]()
    advice = "Leave it out with --datasets, or run it again with the same"
    for folder, other in others:
        both = f"in {first} and {folder}"
        if one.dataset.digest != other.dataset.digest:
            raise InputError(f"{name} is different data {both}. {advice} data")
        if one.metric != other.metric:
            raise InputError(
                f"{name} has a different metric {both}: {one.metric.name} and "
                f"{other.metric.name}. Choose one with --metric"
            )
        left, right = _splitting(one.dataset), _splitting(other.dataset)
        if key := next((key for key in left if left[key] != right[key]), None):
            raise InputError(
                f"{name} has different splits {both}: {key} is {left[key]} and {right[key]}. "
                f"{advice} `splits`"
            )
    for folder, side in sides.items():
        for split, scores in (item for one in side.results.values() for item in one.splits.items()):
            earlier, test_set = test_sets.setdefault(split, (folder, scores.test_set))
            if test_set != scores.test_set and earlier != folder:
                raise InputError(
                    f"{name} has different splits in {earlier} and {folder}: the test rows of "
                    f"split {split} differ. {advice} `splits` and `seed`"
                )


def _splitting(dataset: Dataset) -> dict[str, object]:
    """Return what decides a split's training rows, which the digest of its test rows omits."""
    keys = dataset.splits.model_dump(include={"folds", "sample", "time", "group_duplicates"})
    return keys | {"n_train": dataset.options.get("n_train")}


def _on_splits(comparison: Comparison, splits: Collection[int]) -> Comparison:
    results = {
        method: replace(
            result,
            arm=result.arm.model_copy(update={"n_splits": len(splits)}),
            splits={split: one for split, one in result.splits.items() if split in splits},
        )
        for method, result in comparison.results.items()
    }
    return replace(comparison, results=results)


def copies_notes(comparisons: list[Comparison]) -> list[str]:
    """Name the datasets whose verdicts lack the scores on test rows that have no copy."""
    unknown, lacking = [], []
    for one in comparisons:
        dataset = one.dataset
        if np.isnan(one.copied_share) and may_have_copies(dataset):
            unknown.append(dataset.name)
        if one.splits[1:] and not all(one.without_copies.values()):
            lacking.append(dataset.name)
    notes = {
        f"These tables do not record whether test rows of {', '.join(unknown)} have copies in "
        "training, so no verdict allows for that.": unknown,
        f"Many test rows of {', '.join(lacking)} have a copy in training. A method that has no "
        "scores on the other rows stays unsure there.": lacking,
    }
    return [note for note, names in notes.items() if names]


def read_scores(path: Path) -> pd.DataFrame:
    """Read and check a file of `dataset, fold, method, metric_error`, and optionally `metric`."""
    try:
        frame = pd.read_csv(path, dtype=str, keep_default_na=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot be read as CSV: {error}") from None
    if absent := [name for name in (*KEYS, "metric_error") if name not in frame]:
        raise InputError(f"has no column {absent[0]}. It needs {', '.join(KEYS)} and metric_error")
    if not isinstance(frame.index, pd.RangeIndex):
        raise InputError("its rows have more cells than its header")
    fold, value = (pd.to_numeric(frame[name], errors="coerce") for name in ("fold", "metric_error"))
    faults = {
        "`fold` should be a whole number from 0": ~((fold >= 0) & (fold % 1 == 0)),
        "`metric_error` should be a finite number": ~np.isfinite(value.astype(float)),
        "`method` is empty": frame["method"].str.strip() == "",
        "its dataset, fold and method come twice": frame.assign(fold=fold).duplicated(KEYS),
    }
    for fault, rows in faults.items():
        _refuse_rows(frame, rows, fault)
    return frame.assign(fold=fold.astype(int), metric_error=frame["metric_error"].map(float))


def _refuse_rows(frame: pd.DataFrame, faulty: pd.Series, fault: str) -> None:
    if faulty.any():
        at = faulty.idxmax()
        more = f", and likewise in {faulty.sum() - 1:,} more rows" if faulty.sum() > 1 else ""
        keys = ", ".join(map(str, frame.loc[at, KEYS]))
        raise InputError(f"row {at + 1} ({keys}): {fault}{more}")


def beside(
    comparisons: list[Comparison], file: pd.DataFrame, methods: Collection[str]
) -> tuple[list[Comparison], list[str]]:
    """Add these methods' rows of `read_scores`, on the datasets and splits that both sides have.

    A dataset is matched by its name, or else by the title of the task that gave its splits.
    """
    if (scores := file[file["method"].isin(methods)]).empty and len(file):
        raise InputError("--methods names none of its methods")
    joined, absent, own_splits, cut, n_used, n_matched = [], [], [], 0, 0, 0
    for comparison in comparisons:
        dataset = comparison.dataset
        rows = scores[scores["dataset"] == dataset.name]
        if rows.empty and dataset.splits.given:
            rows = scores[scores["dataset"] == dataset.title]
        n_matched += len(rows)
        if (rows := rows[rows["fold"] < _n_splits(comparison)]).empty:
            absent.append(dataset.name)
            continue
        n_used, splits = n_used + len(rows), set(rows["fold"])
        cut += _n_splits(comparison) - len(splits)
        joined.append(_with_rows(_on_splits(comparison, splits), rows))
        if not dataset.splits.given or dataset.splits.sample:
            own_splits.append(dataset.name)
    if not joined:
        raise InputError(
            "no row has a dataset and a fold of these results. The file has "
            f"{', '.join(scores['dataset'].unique()[:5]) or 'no rows'}, and the results have "
            f"{', '.join(absent[:5])}"
        )
    unmatched = scores.loc[~scores["method"].isin([m for one in joined for m in one.results])]
    notes = {
        f"{n_used:,} of the file's {len(file):,} rows are used.": True,
        f"{len(file) - len(scores):,} are of methods not asked for.": len(scores) < len(file),
        f"{len(scores) - n_matched:,} are of other datasets.": n_matched < len(scores),
        f"{n_matched - n_used:,} are of splits that were not run here.": n_used < n_matched,
        f"No row matches for {', '.join(unmatched['method'].unique())}.": len(unmatched),
        f"Left out, since the file lacks them: {', '.join(absent)}.": absent,
        f"The file lacks {cut:,} of the splits that were run here, which are left out.": cut,
        f"The splits of {', '.join(own_splits)} were drawn here, so the pairing is right only if "
        "the file's scores were made on those.": own_splits,
        "The file's methods were tuned under budgets of their own.": True,
    }
    return joined, [note for note, applies in notes.items() if applies]


def _with_rows(comparison: Comparison, rows: pd.DataFrame) -> Comparison:
    """Add one dataset's rows as methods. Where higher is better, a row holds what a score lacks."""
    metric, results = comparison.metric, dict(comparison.results)
    if "metric" in rows:
        differs = rows["metric"].replace(_METRIC_NAMES) != metric.name
        _refuse_rows(rows, differs, f"its `metric` is not {metric.name}, which decides it here")
    _refuse_rows(
        rows, rows["method"].isin(list(results)), "a method that was run here has its name"
    )
    values = rows["metric_error"]
    if metric.higher_is_better:
        values = metric.bounds[1] - values
    _refuse_rows(rows, ~values.between(*metric.bounds), f"no {metric.label} has such an error")
    template = next(iter(results.values())).arm
    for method, own in rows.assign(value=values).groupby("method", sort=False):
        arm = template.model_copy(update={"method": method, "n_trials": 0, "sources": ()})
        splits = {
            row.fold: SplitScores("", {metric.name: row.value}, 0) for row in own.itertuples()
        }
        spec = MethodSpec(name=method)
        results[method] = ArmScores(arm, comparison.dataset, spec, splits, outside=True)
    return replace(comparison, results=results)
