"""The keys of an arm's results, and the folders that already hold results under them.

A key holds what the user decided: settings, data and code. It holds no method's name and none of
our own code, whose part is told by the versions in each result.
"""

from collections import defaultdict
from typing import Any

from pipeline.analysis.metrics import METRICS
from pipeline.methods.capping import LIMIT, SIZES
from pipeline.methods.spaces import extremes
from pipeline.plugins.fingerprint import fingerprint
from pipeline.plugins.loading import CodeFolder
from pipeline.record.files import digest
from pipeline.record.schema import Arm, Dataset, MethodSpec, Plan, grid_size
from pipeline.record.store import Record, arm_folder
from pipeline.record.versions import FIRST_VALUES
from pipeline.validation import Frozen

_KINDS = ("trials", "fits")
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
    needed = dataset.metric and "points" not in METRICS[dataset.metric].accepts
    if arm.calibrates and (needed or arm.tuning.search > 1):
        fits += [bool(needed), arm.tuning.model_dump(include=_VALIDATION)]
    keys = {"tune_key": tune_key, "fit_key": digest([tune_key, fits])[:16]}
    return arm.model_copy(update=keys | {"code": code})


def adopted_folders(record: Record, plan: Plan) -> dict[str, str]:
    """Maps a new plan's folders to those that already hold their results under other names.

    Those of format 1 lie under keys of another form, and a renamed method's under its old name.
    """
    adopted = _from_format_1(record, plan) if record.has_plan() and record.format == 1 else {}
    adopted |= record.adopted
    stored = {path.relative_to(record.root).as_posix() for path in record.root.glob("*/*/*/*")}
    homes = {folder: folder for folder in sorted(stored)} | adopted
    namesakes = defaultdict(list)
    for folder, home in homes.items():
        namesakes[_without_method(folder)].append(home)
    wanted = dict.fromkeys(arm_folder(kind, arm) for arm in plan.arms for kind in _KINDS)
    taken = {homes[folder] for folder in wanted if folder in homes}
    for folder in (folder for folder in wanted if folder not in homes):
        if free := [home for home in namesakes[_without_method(folder)] if home not in taken]:
            adopted[folder] = free[0]
            taken.add(free[0])
    return adopted


def _from_format_1(record: Record, later: Plan) -> dict[str, str]:
    plan, adopted = record.plan, dict[str, str]()
    # Two spellings of one setting now share a key, so the arm that has done more comes last.
    for old in sorted(plan.arms, key=lambda arm: (arm.n_splits, arm.n_trials)):
        spec = plan.methods[old.method]
        # It copied no data files, which are taken to be as they are now.
        now = later.methods.get(old.method, spec)
        files = now if spec.code.items() <= now.code.items() else spec
        code = CodeFolder(record.code_folder(files), stored=True)
        new = with_keys(old, plan.seed, plan.datasets[old.dataset], spec, code)
        adopted |= {arm_folder(kind, new): arm_folder(kind, old) for kind in _KINDS}
    return adopted


def _without_method(folder: str) -> tuple[str, str, str]:
    kind, dataset, _, key = folder.split("/")
    return kind, dataset, key


def _changed(model: Frozen, *ignored: str) -> dict[str, Any]:
    return model.model_dump(mode="json", exclude_defaults=True, exclude=set(ignored))
