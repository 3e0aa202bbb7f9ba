"""The folders that already hold a new plan's results, under other names or keys."""

from collections import defaultdict

from pipeline.experiment.keys import with_keys
from pipeline.plugins.loading import CodeFolder
from pipeline.record.schema import Plan
from pipeline.record.store import Record, arm_folder

_KINDS = ("trials", "fits")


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
