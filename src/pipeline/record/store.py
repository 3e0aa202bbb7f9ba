"""A results folder's record, read and written.

A file's path holds the key of all that decided its content, so a stale result is never found.
"""

import json
import uuid
from collections.abc import Sequence
from dataclasses import fields
from functools import cached_property
from pathlib import Path
from typing import Any

from pipeline.errors import InputError
from pipeline.record.files import (
    Arrays,
    DamagedError,
    digest,
    read_arrays,
    seal,
    slug,
    unseal,
    write_arrays,
    write_whole,
)
from pipeline.record.schema import FORMAT, Dataset, Facts, Method, Outcome, Plan, Trial, Unit

_MODEL = "model_"


class Record:
    """`folder` is the results folder, which holds `record/`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self.root = self.folder / "record"
        self.plan_path = self.root / "plan.json"

    @cached_property
    def _header(self) -> dict[str, Any]:
        if not self.plan_path.is_file():
            raise InputError(f"{self.folder} is no results folder: it has no record/plan.json")
        text = self.plan_path.read_bytes()
        try:
            version = json.loads(text)["format"]
            if version <= FORMAT:
                return unseal(text)
        except (ValueError, KeyError, TypeError) as error:
            raise DamagedError(self.plan_path) from error
        raise InputError(
            f"{self.root} has format {version}, and this nclbench reads formats up to {FORMAT}. "
            "Upgrade nclbench to open it"
        )

    @cached_property
    def plan(self) -> Plan:
        return Plan(**self._header["plan"])

    @property
    def identity(self) -> str:
        """Random, and kept when the folder is moved or copied or the experiment changes."""
        return self._header["identity"]

    def write_plan(self, plan: Plan) -> None:
        try:
            identity = self.identity
            if self.plan == plan:
                return
        except DamagedError:
            identity = uuid.uuid4().hex
        except InputError:
            if self.plan_path.exists():
                raise
            identity = uuid.uuid4().hex
        header = {"format": FORMAT, "identity": identity, "plan": plan.model_dump(mode="json")}
        write_whole(self.plan_path, seal(header, indent=1))
        self._header, self.plan = header, plan

    def table_path(self, dataset: Dataset) -> Path:
        return self.root / "data" / f"{slug(dataset.name)}.{dataset.key}.npz"

    def read_table(self, dataset: Dataset) -> tuple[dict[str, Any], Arrays]:
        """What `Table.from_arrays` takes. Synthetic data is drawn from seeds, and not stored."""
        if not self.table_path(dataset).exists():
            raise InputError(f"{self.table_path(dataset)} is missing. Run the experiment again")
        return read_arrays(self.table_path(dataset))

    def write_table(self, dataset: Dataset, meta: dict[str, Any], arrays: Arrays) -> None:
        write_arrays(self.table_path(dataset), meta, arrays)

    def code_files(self, method: Method) -> dict[Path, bytes]:
        """The user's files as the plan holds them, by the paths of their copies."""
        folder = self._code(method)
        files = {folder / name: source.encode() for name, source in method.code.items()}
        if not all(path.resolve().is_relative_to(folder.resolve()) for path in files):
            raise DamagedError(self.plan_path)
        return files

    def code_folder(self, method: Method) -> Path:
        """The folder of those copies, written where need be."""
        for path, content in self.code_files(method).items():
            if not path.exists() or path.read_bytes() != content:
                write_whole(path, content)
        return self._code(method)

    def trials_path(self, unit: Unit, split: int) -> Path:
        return self._folder("trials", unit) / unit.tune_key / f"{split}.jsonl"

    def read_trials(self, unit: Unit, split: int, *, limited: bool = True) -> list[Trial]:
        """The study's trials before the first damaged line; if `limited`, those in the budget."""
        path, trials = self.trials_path(unit, split), list[Trial]()
        for line in path.read_bytes().splitlines() if path.exists() else []:
            try:
                entry = unseal(line)
            except ValueError:
                break
            if entry.pop("of") != [unit.tune_key, split] or entry["number"] != len(trials):
                break
            trials.append(Trial(**entry))
        return trials[: unit.n_trials] if limited else trials

    def write_trials(self, unit: Unit, split: int, trials: Sequence[Trial]) -> None:
        owner = {"of": [unit.tune_key, split]}
        lines = [seal(trial.model_dump(mode="json") | owner) for trial in trials]
        write_whole(self.trials_path(unit, split), b"".join(lines))

    def outcome_path(self, unit: Unit, split: int) -> Path:
        return self._folder("fits", unit) / unit.fit_key / f"{split}.npz"

    def read_outcome(self, unit: Unit, split: int) -> Outcome | None:
        """None if it has not been run. A DamagedError if its file is not as it was written."""
        path = self.outcome_path(unit, split)
        if not path.exists():
            return None
        meta, arrays = read_arrays(path)
        if meta.pop("of") != [unit.fit_key, split]:
            raise DamagedError(path)
        weights = [name for name in arrays if name.startswith(_MODEL)]
        model = {name.removeprefix(_MODEL): arrays.pop(name) for name in weights}
        return Outcome(facts=Facts(**meta), model=model, **arrays)

    def write_outcome(self, unit: Unit, split: int, outcome: Outcome) -> None:
        meta = outcome.facts.model_dump(mode="json") | {"of": [unit.fit_key, split]}
        write_arrays(self.outcome_path(unit, split), meta, outcome_arrays(outcome))

    def _code(self, method: Method) -> Path:
        return self.root / "code" / digest(method.code)[:16]

    def _folder(self, kind: str, unit: Unit) -> Path:
        return self.root / kind / slug(unit.dataset) / slug(unit.method)


def outcome_arrays(outcome: Outcome) -> Arrays:
    """Every array that it holds, by its name in the file."""
    names = [each.name for each in fields(outcome) if each.name not in ("facts", "model")]
    arrays = {name: getattr(outcome, name) for name in names if getattr(outcome, name) is not None}
    return arrays | {_MODEL + name: array for name, array in outcome.model.items()}
