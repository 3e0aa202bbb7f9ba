"""Read and write a results folder's record.

A result's path holds the key of its settings, data and user's code, so a stale one is never found.
"""

import json
import os
import shutil
import uuid
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import fields
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from pipeline.errors import InputError
from pipeline.record import migrations
from pipeline.record.files import (
    Arrays,
    DamagedError,
    content_digest,
    read_arrays,
    seal,
    slug,
    unseal,
    write_arrays,
    write_whole,
)
from pipeline.record.schema import FORMAT, Arm, Dataset, HeldOut, MethodSpec, Outcome, Plan, Trial

Piece = tuple[Arm, int]  # an arm and one of its splits

KINDS = ("trials", "fits")
_MODEL = "model_"
_HOME = ".work/home"
_NO_DATASET = "no.dataset"  # No slug has a dot.
_DAMAGED_PLAN = (
    "The results are untouched. Restore the plan from a copy. If there is none, remove it, put "
    "the folder's `defaults` in the experiment file (see tables/provenance.json), and run again"
)


class Alias(NamedTuple):
    """A key for the results that an earlier format stored in this folder, under another key."""

    folder: str
    key: str


class Record:
    """The record of the results folder `folder`, which holds `record/`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self.root = self.folder / "record"
        self.plan_path = self.root / "plan.json"
        self.copies: dict[str, bytes] | None = None  # the user's files, until a plan is written

    @cached_property
    def _header(self) -> dict[str, Any]:
        if not self.has_plan():
            raise InputError(f"{self.folder} is no results folder: it has no record/plan.json")
        text = self.plan_path.read_bytes()
        try:
            version = json.loads(text)["format"]
            if version <= FORMAT:
                return unseal(text)
        except (ValueError, KeyError, TypeError) as error:
            raise DamagedError(self.plan_path, _DAMAGED_PLAN) from error
        raise InputError(
            f"{self.root} has format {version}, and this nclbench reads formats up to {FORMAT}. "
            "Upgrade nclbench to open it"
        )

    @property
    def format(self) -> int:
        return self._header["format"]

    @cached_property
    def plan(self) -> Plan:
        return migrations.read_plan(self._header["plan"], self.format)

    @cached_property
    def adopted(self) -> dict[str, str]:
        """By an arm's folder, the folder that holds its results under an earlier name or key."""
        return self._header.get("adopted", {}) if self.has_plan() else {}

    @property
    def identity(self) -> str:
        """A random name that stays when the folder is moved or copied or the experiment changes."""
        return self._header["identity"]

    @property
    def home(self) -> Path | None:
        """The experiment file's folder, as the last run found it."""
        path = self.folder / _HOME
        return Path(os.fsdecode(path.read_bytes())) if path.is_file() else None

    def write_home(self, home: Path) -> None:
        if home != self.home:
            write_whole(self.folder / _HOME, os.fsencode(home))

    def has_plan(self) -> bool:
        return self.plan_path.is_file()

    def result_folders(self) -> list[str]:
        """List the folders of trials and fits, under any key, as `arm_folder` names them."""
        found = (path for kind in KINDS for path in self.root.glob(f"{kind}/*/*/*/"))
        return sorted(path.relative_to(self.root).as_posix() for path in found)

    def aliases(self) -> list[Alias]:
        """Read the aliases. Each is an empty file in its folder, so that a merge copies it."""
        found = (path for kind in KINDS for path in self.root.glob(f"{kind}/*/*/*/*.key"))
        return sorted(
            Alias(path.parent.relative_to(self.root).as_posix(), path.stem) for path in found
        )

    def write_alias(self, alias: Alias) -> None:
        write_whole(self.root / alias.folder / f"{alias.key}.key", b"")

    def write_plan(self, plan: Plan) -> None:
        """Write the plan in today's format. No result's file is ever converted."""
        identity = self.identity if self.has_plan() else uuid.uuid4().hex
        header = _header_of(plan, identity, self.adopted)
        if not self.has_plan() or header != self._header:
            write_whole(self.plan_path, seal(header, indent=1))
        self._header, self.plan = header, plan

    def excerpt(self, stem: str = _NO_DATASET) -> "Record":
        """Open the record with a plan of one dataset, by its slug, or of none.

        A job needs no more, so its cost does not grow with the rest of the experiment.
        """
        record = Record(self.folder)
        record.plan_path = self.folder / ".work" / "plans" / f"{stem}.json"
        return record

    def write_excerpts(self) -> None:
        plan, arms, adopted = self.plan, defaultdict(list), defaultdict[str, dict[str, str]](dict)
        for arm in plan.arms:
            arms[slug(arm.dataset)].append(arm)
        for folder, holder in self.adopted.items():
            adopted[folder.split("/")[1]][folder] = holder
        datasets = {slug(name): {name: dataset} for name, dataset in plan.datasets.items()}
        datasets[_NO_DATASET] = {}
        for stem, kept in datasets.items():
            cut = {"datasets": kept, "arms": tuple(arms[stem]), "published": (), "notes": ()}
            header = _header_of(plan.model_copy(update=cut), self.identity, adopted[stem])
            _write_if_changed(self.excerpt(stem).plan_path, seal(header))

    def pieces(self) -> list[Piece]:
        """List each planned result once, with the first arm that asks for it."""
        pieces: dict[tuple[Path, int], Piece] = {}
        for arm in self.plan.arms:
            folder = self.folder_of("fits", arm)
            for split in range(arm.n_splits):
                pieces.setdefault((folder, split), (arm, split))
        return list(pieces.values())

    def table_path(self, dataset: Dataset) -> Path:
        return self.root / "data" / f"{slug(dataset.name)}.{dataset.key}.npz"

    def read_table(self, dataset: Dataset) -> tuple[dict[str, Any], Arrays]:
        """Read what `Table.from_arrays` takes. Synthetic data is not stored."""
        if not self.table_path(dataset).exists():
            raise InputError(f"{self.table_path(dataset)} is missing. Run the experiment again")
        return migrations.read_table(*read_arrays(self.table_path(dataset)))

    def has_table(self, dataset: Dataset) -> bool:
        try:
            return self.table_path(dataset).exists() and bool(self.read_table(dataset))
        except DamagedError:
            return False

    def write_table(self, dataset: Dataset, meta: dict[str, Any], arrays: Arrays) -> None:
        write_arrays(self.table_path(dataset), meta, arrays)

    def code_path(self, name: str, sha: str) -> Path:
        return self.root / "code" / slug(sha[:16]) / PurePosixPath(name).name

    def read_code(self, method: MethodSpec) -> dict[str, bytes]:
        """Read the copies of a method's files, by their paths from the experiment file."""
        if self.copies is not None:
            return {name: self.copies[name] for name in method.copied}
        if self.format < 3:
            return migrations.format2.code(self._header["plan"]["methods"][method.name])
        files = {}
        for name, sha in method.copied.items():
            path = self.code_path(name, sha)
            if not path.is_file():
                raise InputError(f"{path} is missing. Run the experiment again")
            files[name] = path.read_bytes()
            if content_digest(files[name]) != sha:
                raise DamagedError(path)
        return files

    def write_code(self, name: str, content: bytes) -> None:
        _write_if_changed(self.code_path(name, content_digest(content)), content)

    def trials_path(self, arm: Arm, split: int) -> Path:
        return self.folder_of("trials", arm) / f"{split}.jsonl"

    def read_trials(self, arm: Arm, split: int, *, limited: bool = True) -> list[Trial]:
        """Read the trials before the first damaged line; if `limited`, those in the budget."""
        path, trials = self.trials_path(arm, split), list[Trial]()
        for line in path.read_bytes().splitlines() if path.exists() else []:
            try:
                entry = unseal(line)
            except ValueError:
                break
            if entry.pop("of") != [path.parent.name, split] or entry["number"] != len(trials):
                break
            trials.append(migrations.read_trial(entry, arm, self.plan, self._code_of(arm)))
        return trials[: arm.n_trials] if limited else trials

    def whole_trials(self, arm: Arm, split: int) -> list[Trial]:
        """Read every trial before the first that is damaged or has lost its predictions."""
        trials = self.read_trials(arm, split, limited=False)
        for trial in trials:
            if trial.has_predictions and not self.read_held_out(arm, split, trial):
                return trials[: trial.number]
        return trials

    def write_trials(self, arm: Arm, split: int, trials: Sequence[Trial]) -> None:
        path = self.trials_path(arm, split)
        owner = {"of": [path.parent.name, split]}
        lines = [seal(trial.model_dump(mode="json") | owner) for trial in trials]
        write_whole(path, b"".join(lines))

    def held_out_path(self, arm: Arm, split: int, number: int) -> Path:
        return self.folder_of("trials", arm) / str(split) / f"{number}.npz"

    def read_held_out(self, arm: Arm, split: int, trial: Trial) -> HeldOut | None:
        """Read a trial's predictions, or return None if they are absent or damaged."""
        try:
            meta, arrays = read_arrays(self.held_out_path(arm, split, trial.number))
        except (FileNotFoundError, DamagedError):
            return None
        belongs = trial.has_predictions and meta == self._held_out_meta(arm, split, trial)
        return HeldOut(**arrays) if belongs else None

    def write_held_out(self, arm: Arm, split: int, trial: Trial, held_out: HeldOut) -> None:
        arrays = {name: array for name, array in vars(held_out).items() if array is not None}
        path = self.held_out_path(arm, split, trial.number)
        write_arrays(path, self._held_out_meta(arm, split, trial), arrays)

    def outcome_path(self, arm: Arm, split: int) -> Path:
        return self.folder_of("fits", arm) / f"{split}.npz"

    def partial_path(self, arm: Arm, split: int) -> Path:
        """Locate the resamples of an unfinished outcome, which lie outside the record."""
        inside = self.outcome_path(arm, split).relative_to(self.root / "fits")
        return self.folder / ".work" / "partial" / inside

    def model_path(self, arm: Arm) -> Path:
        """Locate an arm's fit on all rows. It may hold a pickle, so it lies outside the record."""
        inside = arm_folder("fits", arm).removeprefix("fits/")
        return self.folder / ".work" / "models" / f"{inside}.npz"

    def read_outcome(self, arm: Arm, split: int) -> Outcome | None:
        """Read a result, or return None if it has not been run. It may raise a DamagedError."""
        path = self.outcome_path(arm, split)
        if not path.exists():
            return None
        meta, arrays = read_arrays(path)
        if meta.pop("of") != [path.parent.name, split]:
            raise DamagedError(path)
        weights = [name for name in arrays if name.startswith(_MODEL)]
        model = {name.removeprefix(_MODEL): arrays.pop(name) for name in weights}
        metadata = migrations.read_metadata(meta, arm, self.plan, self._code_of(arm))
        return Outcome(metadata=metadata, model=model, **arrays)

    def write_outcome(self, arm: Arm, split: int, outcome: Outcome) -> None:
        path = self.outcome_path(arm, split)
        meta = outcome.metadata.model_dump(mode="json") | {"of": [path.parent.name, split]}
        write_arrays(path, meta, outcome_arrays(outcome))

    def set_aside(self, path: Path) -> None:
        """Move a result to `replaced/`, in place of any earlier one under the same key."""
        target = self.root / "replaced" / path.relative_to(self.root)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(path, target)

    def _held_out_meta(self, arm: Arm, split: int, trial: Trial) -> dict[str, Any]:
        return {
            "of": [self.folder_of("trials", arm).name, split, trial.number],
            "value": trial.value,
        }

    def _code_of(self, arm: Arm) -> migrations.format1.Code:
        return partial(self.read_code, self.plan.methods[arm.method])

    def folder_of(self, kind: str, arm: Arm) -> Path:
        """Locate the folder that holds an arm's "trials" or "fits"."""
        folder = arm_folder(kind, arm)
        folder = self.adopted.get(folder, folder)
        if len(parts := folder.split("/")) != 4 or not {"", ".", ".."}.isdisjoint(parts):
            raise DamagedError(self.plan_path, _DAMAGED_PLAN)
        return self.root / folder


def _write_if_changed(path: Path, content: bytes) -> None:
    if not path.is_file() or path.read_bytes() != content:
        write_whole(path, content)


def _header_of(plan: Plan, identity: str, adopted: dict[str, str]) -> dict[str, Any]:
    dumped = plan.model_dump(mode="json")
    return {"format": FORMAT, "identity": identity, "adopted": adopted, "plan": dumped}


def arm_folder(kind: str, arm: Arm) -> str:
    """Say where an arm's "trials" or "fits" go, unless it has adopted another folder."""
    key = arm.tune_key if kind == "trials" else arm.fit_key
    return f"{kind}/{slug(arm.dataset)}/{slug(arm.method)}/{key}"


def outcome_arrays(outcome: Outcome) -> Arrays:
    """Return every array of an outcome, by its name in the file."""
    names = [field.name for field in fields(outcome) if field.name not in ("metadata", "model")]
    arrays = {name: getattr(outcome, name) for name in names if getattr(outcome, name) is not None}
    return arrays | {_MODEL + name: array for name, array in outcome.model.items()}
