"""The keys of an arm's results.

A key holds what the user decided: settings, data and code. It holds no method's name and none of
our own code, whose part is told by the versions in each result.
"""

from typing import Any

from pipeline.analysis.metrics import METRICS
from pipeline.methods.capping import LIMIT, SIZES
from pipeline.methods.spaces import extremes
from pipeline.plugins.fingerprint import fingerprint
from pipeline.plugins.loading import CodeFolder
from pipeline.record.files import digest
from pipeline.record.schema import Arm, Dataset, MethodSpec, grid_size
from pipeline.record.versions import FIRST_VALUES
from pipeline.validation import Frozen

_VALIDATION = {"validation", "folds", "holdout_fraction"}


def references(spec: MethodSpec, arm: Arm) -> list[str]:
    """All of the user's code that the arm may run."""
    augments = extremes(arm.search.get("augment", arm.settings.get("augment")))
    named = [spec.loss, spec.network, spec.estimator, *(() if spec.estimator else augments)]
    return [name for name in named if name]


def with_keys(arm: Arm, seed: int, dataset: Dataset, spec: MethodSpec, folder: CodeFolder) -> Arm:
    """The arm with its two keys and the digest of the user's code filled in.

    Values at their first defaults are left out, so that a later option changes no key.
    """
    code = fingerprint(references(spec, arm), folder)
    settings = {
        name: float(value) if type(value) is int else value
        for name, value in arm.settings.items()
        if value != FIRST_VALUES[name]
    }
    arguments = {name: value for name, value in arm.fixed.items() if name not in arm.settings}
    search = {name: _changed(dimension) for name, dimension in arm.search.items()}
    tuning: list[Any] = [_changed(arm.tuning, "trials"), grid_size(arm.search) <= arm.tuning.trials]
    tuning += [arm.first_trials, arm.as_baseline] if arm.tuning.search > 1 else []
    splits = _changed(dataset.splits, "count", "initialisations")
    if dataset.splits.time is not None:  # There the last split tests on the latest rows.
        splits["count"] = dataset.splits.count
    tune_key = digest(
        [
            [seed, dataset.name, dataset.key, splits],
            [
                _changed(spec, "name", "label", "base", "baseline", "baseline_at", "code"),
                code,
                settings,
                arguments,
            ],
            [search, tuning] if search else None,
            arm.tuning.holdout_fraction if arm.holds_out else None,
            *([arm.held, arm.held_from] if arm.held else []),
            *(sorted(SIZES.keys() & arm.point.keys()) if LIMIT in arm.fixed | arm.search else []),
        ]
    )[:16]
    fits: list[Any] = [
        arm.n_trials,
        dataset.splits.initialisations,
        _changed(arm.resampling),
        arm.refits,
    ]
    # A variance changes no other number, so a result without one serves until the metric needs it.
    needed = dataset.metric and METRICS[dataset.metric].needs_more_than_points
    if arm.calibrates and (needed or arm.tuning.search > 1):
        fits += [bool(needed), arm.tuning.model_dump(include=_VALIDATION)]
    keys = {"tune_key": tune_key, "fit_key": digest([tune_key, fits])[:16]}
    return arm.model_copy(update=keys | {"code": code})


def _changed(model: Frozen, *ignored: str) -> dict[str, Any]:
    return model.model_dump(mode="json", exclude_defaults=True, exclude=set(ignored))
