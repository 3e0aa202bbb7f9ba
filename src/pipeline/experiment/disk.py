"""The disk space that an experiment's results folder needs."""

from math import ceil
from typing import NamedTuple

from pipeline.experiment.costs import row_counts
from pipeline.methods.spaces import extremes
from pipeline.record.schema import Arm, Plan

BLOCK = 4096  # the least that a file or a folder takes
TRIAL_BYTES = 600  # of a trial's line in the record, and its row in the tables
RESULT_BYTES = 5000  # of a result's settings, provenance and history
# Measured on the report, its figures and MLflow's store.
VIEWS = {
    "folder": 1.2e6,
    "dataset": 1.5e6,
    "arm": 3.5e5,
    "sweep": 2e6,  # on one dataset
    "point": 7e4,
    "split": 1.2e4,
    "trial": 8e3,  # that is tracked
}
MODEL_COPIES = 3  # of split 0's weights: one in the record and two in MLflow


class Disk(NamedTuple):
    """Bytes, with the fewest members that the searches can choose, and with the most."""

    least: float
    most: float


def disk_bytes(plan: Plan) -> Disk:
    """Estimate the size of a new folder after a whole run. Work that arms share counts once."""
    stored = (one for one in plan.datasets.values() if not one.generated)
    tables = sum(
        one.n_rows * (8 * (one.n_features + 1) + one.splits.given * one.splits.total)
        for one in stored
    )
    arms = sorted(plan.arms, key=lambda arm: (arm.n_splits, arm.n_trials))
    searches = {(arm.method, arm.tune_key): _search_bytes(plan, arm) for arm in arms}
    results = {(arm.method, arm.fit_key): arm for arm in arms}.values()
    fixed = tables + sum(searches.values()) + _view_bytes(plan)
    least = sum(_result_bytes(plan, arm, _members(plan, arm)[0]) for arm in results)
    most = sum(_result_bytes(plan, arm, _members(plan, arm)[1]) for arm in results)
    weights = sum(4 * arm.cost.n_parameters * (1 if arm.sweep else MODEL_COPIES) for arm in results)
    return Disk(fixed + least, fixed + most + weights)


def _members(plan: Plan, arm: Arm) -> tuple[int, int]:
    """Return the fewest and the most members whose predictions one fit stores."""
    method, classes = plan.methods[arm.method], plan.datasets[arm.dataset].n_classes
    if sources := plan.sources(arm):
        return 1 if classes else min(_members(plan, one)[0] for one in sources), arm.cost.n_members
    if method.estimator and not method.base and not method.estimator.startswith("sklearn."):
        return 1, arm.cost.n_members  # Only a fit shows whether it has members.
    if (method.estimator and classes) or arm.settings.get("boosting"):
        return 1, 1
    searched = (plan.headline(arm).search if arm.inherited else {}) | arm.search
    counts = searched.get("n_estimators" if method.estimator else "n_members")
    fewest = min(extremes(counts)) if counts else arm.cost.n_members
    return min(fewest, arm.cost.n_members), arm.cost.n_members


def _search_bytes(plan: Plan, arm: Arm) -> float:
    if not arm.n_trials:
        return 0
    dataset = plan.datasets[arm.dataset]
    rows, test_rows = row_counts(dataset)
    held_out = rows if dataset.generated and not dataset.splits.folds else rows - test_rows
    if arm.tuning.validation != "folds":
        held_out *= arm.tuning.holdout_fraction
    trial = _on_disk(1000 + held_out * (4 + 8 * (dataset.n_classes or 1))) + TRIAL_BYTES
    return arm.n_splits * (arm.n_trials * trial + 2 * BLOCK)


def _result_bytes(plan: Plan, arm: Arm, members: int) -> float:
    dataset = plan.datasets[arm.dataset]
    fits = dataset.splits.initialisations + arm.refits
    fits += arm.resampling.repeats * (1 + arm.resampling.checkpoints)
    values = row_counts(dataset)[1] * (3 + fits * members * (dataset.n_classes or 1))
    return arm.n_splits * _on_disk(RESULT_BYTES + 8 * values) + BLOCK


def _view_bytes(plan: Plan) -> float:
    headlines = [arm for arm in plan.arms if not arm.sweep]
    tracked = {"first": 1, "none": 0}
    counts = {
        "folder": 1,
        "dataset": len(plan.datasets),
        "arm": len(headlines),
        "sweep": len({(arm.dataset, arm.sweep) for arm in plan.arms if arm.sweep}),
        "point": len(plan.arms) - len(headlines),
        "split": sum(arm.n_splits for arm in headlines),
        "trial": sum(
            arm.n_trials * tracked.get(plan.tracking.trials, arm.n_splits) for arm in headlines
        ),
    }
    return sum(count * VIEWS[kind] for kind, count in counts.items())


def _on_disk(size: float) -> int:
    return BLOCK * ceil(size / BLOCK)
