"""The keys of an arm's results, and the folders that hold the results of a key.

A key holds what the user decided: settings, data and code. It holds no method's name and none of
our own code, whose part is told by the versions in each result.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from pipeline.analysis.metrics import METRICS
from pipeline.methods.spaces import LIMIT, SIZES
from pipeline.plugins.files import fingerprint, meaning
from pipeline.record.files import digest
from pipeline.record.schema import FORMAT, Arm, Dataset, MethodSpec, Plan
from pipeline.record.store import KINDS, Alias, Record, arm_folder
from pipeline.record.versions import FIRST_VALUES
from pipeline.validation import Frozen

_VALIDATION = {"validation", "folds", "holdout_fraction"}
_METHOD = {"loss", "network", "estimator", "scale_target", "inputs", "seed_argument", "chooses"}


def with_keys(arm: Arm, seed: int, dataset: Dataset, spec: MethodSpec) -> Arm:
    """Fill in an arm's two keys.

    Values at their first defaults are left out, so that a later option changes no key.
    """
    settings = {
        name: float(value) if type(value) is int else value
        for name, value in arm.settings.items()
        if value != FIRST_VALUES[name]
    }
    arguments = {name: value for name, value in arm.fixed.items() if name not in arm.settings}
    method = spec.model_dump(mode="json", include=_METHOD, exclude_defaults=True)
    search = {name: _changed(dimension) for name, dimension in arm.search.items()}
    # More trials continue a search only where all of these stay, and so give what a new one would.
    tuning = [_changed(arm.tuning, "trials"), arm.exhaustive, arm.first_trials, arm.as_baseline]
    splits = _changed(dataset.splits, "count", "initialisations", "given_by")
    if dataset.splits.time is not None:  # There the last split tests on the latest rows.
        splits["count"] = dataset.splits.count
    trials: list[Any] = [
        [seed, dataset.name, dataset.key, splits],
        [method, arm.code, settings, arguments],
        [search, tuning] if search else None,
        arm.tuning.holdout_fraction if arm.holds_out else None,
    ]
    if encoding := _changed(dataset.encoding):
        trials.append(encoding)
    if arm.inherited:
        trials += [arm.inherited, arm.inherited_from]
    if arm.sources:
        trials += [arm.inherited_from, _changed(arm.tuning)]
    if LIMIT in arm.fixed | arm.search:
        trials += sorted(SIZES.keys() & arm.point.keys())
    fits: list[Any] = [arm.n_trials, dataset.splits.initialisations]
    fits += [_changed(arm.resampling), arm.refits]
    if arm.calibrates:
        needed = dataset.metric and METRICS[dataset.metric].needs_more_than_points
        fits += [bool(needed), arm.tuning.model_dump(include=_VALIDATION)]
    tune_key = digest(trials)[:16]
    return arm.model_copy(update={"tune_key": tune_key, "fit_key": digest([tune_key, fits])[:16]})


def search_name(arm: Arm) -> str:
    """Name a search by its key and its length, for the arms that inherit its choices."""
    return f"{arm.tune_key} {arm.n_trials}"


def adopted_folders(record: Record, plan: Plan, aliases: Iterable[Alias]) -> dict[str, str]:
    """Map a plan's folders to those that already hold their results under another name or key."""
    stored = record.result_folders()
    holders = defaultdict(list)
    for folder, key in [*((folder, folder.split("/")[-1]) for folder in stored), *aliases]:
        kind, dataset, _, _ = folder.split("/")
        holders[kind, dataset, key].append(folder)
    wanted = dict.fromkeys(arm_folder(kind, arm) for arm in plan.arms for kind in KINDS)
    taken, adopted = set(wanted).intersection(stored), dict[str, str]()
    for same_method in (True, False):  # Two methods never share a folder, as their jobs would race.
        for folder in [one for one in wanted if one not in taken and one not in adopted]:
            kind, dataset, method, key = folder.split("/")
            for holder in holders[kind, dataset, key]:
                if holder.split("/")[2] == method if same_method else holder not in taken:
                    adopted[folder] = holder
                    taken.add(holder)
                    break
    return adopted


def new_aliases(record: Record, plan: Plan, copies: dict[str, bytes]) -> list[Alias]:
    """Work out today's keys for the results that a plan of an earlier format names.

    `plan` is the one that replaces it, and `copies` are that plan's files.
    """
    if not record.has_plan() or record.format == FORMAT:
        return []
    old, stored = record.plan, set(record.result_folders())
    aliases, searches = dict[str, Alias](), dict[str, str]()
    # Two spellings of one setting now share a key, so the arm that has done more comes last.
    for arm in sorted(old.arms, key=lambda arm: (bool(arm.inherited), arm.n_splits, arm.n_trials)):
        dataset, spec = old.datasets[arm.dataset], old.methods[arm.method]
        updates: list[dict[str, Any]] = [{"inherited_from": searches.get(arm.inherited_from, "")}]
        if record.format == 1:  # It knew of no calibration, and kept no digest of the user's code.
            calibrates = not dataset.n_classes and bool(arm.search or not arm.sweep)
            codes = _possible_codes(spec, record.read_code(spec), plan, copies)
            updates = [{"calibrates": calibrates, "code": code} for code in codes]
        for update in updates:
            new = with_keys(arm.model_copy(update=update), old.seed, dataset, spec)
            searches[search_name(arm)] = search_name(new)
            for kind, key in zip(KINDS, (new.tune_key, new.fit_key), strict=True):
                folder = record.adopted.get(arm_folder(kind, arm), arm_folder(kind, arm))
                if folder in stored and not folder.endswith(key):
                    aliases[arm_folder(kind, new)] = Alias(folder, key)
    return list(aliases.values())


def _possible_codes(
    spec: MethodSpec, files: dict[str, bytes], plan: Plan, copies: dict[str, bytes]
) -> set[str]:
    """List the digests that this code may have. Its data and packages are taken to be unchanged."""
    codes = {fingerprint(files, {}), ""}  # An arm without the method's `augment` has no code.
    now = {name: meaning(name, copies[name]) for name in files if name in copies}
    if now == {name: meaning(name, content) for name, content in files.items()}:
        named = spec.loss, spec.estimator
        methods = {name for name, one in plan.methods.items() if (one.loss, one.estimator) == named}
        codes |= {arm.code for arm in plan.arms if arm.method in methods}
    return codes


def _changed(model: Frozen, *ignored: str) -> dict[str, Any]:
    return model.model_dump(mode="json", exclude_defaults=True, exclude=set(ignored))
