"""Sizes of an arm's work, for packing jobs, asking a cluster and refusing the absurd."""

from pipeline.errors import InputError
from pipeline.record.schema import Arm, Dataset, Plan

LIBRARIES_GB = 1.0  # with the compiler, and with Snakemake's two wrappers on a cluster
CUDA_GB = 3.0  # of the host's memory, for CUDA's libraries and context


def row_counts(dataset: Dataset) -> tuple[int, float]:
    """Return the most rows that a split trains on, and about how many it tests on."""
    splits, rows = dataset.splits, dataset.most_rows
    if dataset.generated and not splits.folds:
        return rows, dataset.options["n_test"]
    share = 1 / splits.folds if splits.folds else splits.test_fraction
    return rows, rows * (dataset.n_test_rows / dataset.n_rows if splits.given else share)


def mean_rows(dataset: Dataset, arm: Arm) -> int:
    """Estimate the rows that an arm's fits train on. Those of its trials leave some out."""
    rows, test_rows = row_counts(dataset)
    if not dataset.generated or dataset.splits.folds:
        rows -= int(test_rows)
    left_out = 1 / _folds(arm) if _folds(arm) > 1 else arm.tuning.holdout_fraction
    trials, others = tuning_fits(arm), arm.resampling.repeats + dataset.splits.initialisations
    return max(1, round(rows * (1 - left_out * trials / (trials + others))))


def tuning_fits(arm: Arm) -> int:
    return arm.n_trials * _folds(arm)


def final_fits(plan: Plan, arm: Arm) -> int:
    """Count an arm's fits outside its search. One fit of a blend is a fit of all its picks."""
    validates = arm.calibrates and not arm.n_trials
    if arm.sources:
        validates = not all(source.n_trials for source in plan.sources(arm))
    more = arm.resampling.repeats + arm.refits + (_folds(arm) if validates else 0)
    return plan.datasets[arm.dataset].splits.initialisations + more


def gigabytes(plan: Plan, arm: Arm) -> float:
    if arm.cost.memory_gb:
        return arm.cost.memory_gb
    dataset = plan.datasets[arm.dataset]
    rows, test_rows = row_counts(dataset)
    values = arm.cost.n_members * test_rows * (dataset.n_classes or 1)
    # Predictions are held about four times over while they are stacked, sealed and written.
    predictions = 32 * final_fits(plan, arm) * (1 + arm.resampling.checkpoints) * values
    data = 8 * rows * dataset.stored_width(dense=arm.cost.dense) * (6 + 2 * _folds(arm))
    # An estimator's fits are all kept until they have predicted.
    at_once = 1 if arm.cost.batched else max(_folds(arm), dataset.splits.initialisations, 2)
    fits = at_once * arm.cost.working_bytes
    estimate = LIBRARIES_GB + (CUDA_GB if arm.cost.gpu else 0) + (predictions + data + fits) / 1e9
    return max([estimate, *(source.cost.memory_gb or 0 for source in plan.sources(arm))])


def count_fits(plan: Plan) -> int:
    """Count a plan's fits. Work that arms share counts once."""
    counts: dict[tuple[str, str], int] = {}
    for arm in plan.arms:
        for key, fits in ((arm.tune_key, tuning_fits(arm)), (arm.fit_key, final_fits(plan, arm))):
            counts[arm.method, key] = max(counts.get((arm.method, key), 0), fits * arm.n_splits)
    return sum(counts.values())


def _folds(arm: Arm) -> int:
    return arm.tuning.folds if arm.tuning.validation == "folds" else 1


def refuse_excess(plan: Plan) -> None:
    if (fits := count_fits(plan)) > plan.jobs.max_fits:
        raise InputError(
            f"it asks for {fits:,} fits, and jobs.max_fits sets a limit of {plan.jobs.max_fits:,}. "
            "Lower splits.count, tuning.trials or resampling.repeats"
        )
    for arm in plan.arms:
        if (needed := gigabytes(plan, arm)) > plan.jobs.max_memory_gb:
            raise InputError(
                f"{arm.method} on {arm.dataset} would need about {needed:,.0f} GB, and "
                f"jobs.max_memory_gb sets a limit of {plan.jobs.max_memory_gb:g}. Lower "
                "resampling.repeats, resampling.checkpoints, n_members, n_hidden or batch_size, "
                "or state the method's `resources`"
            )
