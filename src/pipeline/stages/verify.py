"""`nclbench verify`: is the record as it was written, and does training give it again?"""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from pipeline.data.table import Table
from pipeline.errors import InputError
from pipeline.experiment.evaluation import evaluate
from pipeline.experiment.identity import provenance
from pipeline.experiment.tuning import continue_study
from pipeline.record.schema import Outcome, Unit
from pipeline.record.store import Record, outcome_arrays
from pipeline.seeds import generator
from pipeline.stages.jobs import Piece
from pipeline.stages.work import split_and_trainer


def check_files(record: Record) -> Iterator[str]:
    """What is missing, cut short or altered."""
    plan = record.plan
    for dataset in plan.datasets.values():
        if dataset.kind != "synthetic":
            try:
                if Table.from_arrays(*record.read_table(dataset)).digest() != dataset.digest:
                    yield f"{record.table_path(dataset)} holds other data than the plan names"
            except InputError as error:
                yield str(error)
    for method in plan.methods.values():
        for path, source in record.code_files(method).items():
            if path.exists() and path.read_bytes() != source:
                yield f"{path} is altered"
    for unit, split in _pieces(record):
        try:
            if record.read_outcome(unit, split) is None:
                yield f"{record.outcome_path(unit, split)} is missing"
        except InputError as error:
            yield str(error)
        path, sound = (
            record.trials_path(unit, split),
            record.read_trials(unit, split, limited=False),
        )
        if len(sound) < unit.n_trials or (
            sound and len(sound) != len(path.read_bytes().splitlines())
        ):
            yield f"{path} is missing, cut short or altered after {len(sound)} trials"


def choose_sample(record: Record, count: int) -> list[Piece]:
    """Methods take turns, so that a small sample reaches them all."""
    pieces, queues = _pieces(record), defaultdict(list)
    for index in generator("verify", record.identity).permutation(len(pieces)):
        queues[pieces[index][0].method].append(pieces[index])
    turns = [(turn, each) for queue in queues.values() for turn, each in enumerate(queue)]
    return [piece for _, piece in sorted(turns, key=lambda each: each[0])[:count]]


def retrain(record: Record, unit: Unit, index: int) -> str | None:
    """How the study's first block, the final fit or the resamples differ when run again."""
    stored, trials = record.read_outcome(unit, index), record.read_trials(unit, index)
    assert stored is not None
    split, trainer = split_and_trainer(record, unit, index, threads=1)
    with threadpool_limits(1):
        again = next(continue_study(unit, split, trainer, []), [])
        outcome = evaluate(unit, split, trainer, trials)
    for old, new in zip(trials, again, strict=False):
        if (old.params, old.folds) != (new.params, new.folds):
            return f"trial {old.number} gave {old.value}, and now {new.value}{_since(stored)}"
    old_arrays, new_arrays = outcome_arrays(stored), outcome_arrays(outcome)
    for name, array in old_arrays.items():
        if name not in new_arrays or array.shape != new_arrays[name].shape:
            return f"`{name}` has another shape{_since(stored)}"
        if not np.array_equal(array, new_arrays[name], equal_nan=True):
            gap = np.abs(array - new_arrays[name]).max()
            return f"`{name}` differs by up to {gap:.3g}{_since(stored)}"
    return None if stored.facts.params == outcome.facts.params else "the chosen settings differ"


def _since(stored: Outcome) -> str:
    then = stored.facts.provenance
    now = provenance("estimator" if stored.facts.engine == "scikit-learn" else "network")
    changed = [
        name for name in ("code", "packages", "hardware") if dict(then)[name] != dict(now)[name]
    ]
    return f" (the {' and '.join(changed)} changed since)" if changed else ""


def _pieces(record: Record) -> list[Piece]:
    pieces: dict[Path, Piece] = {}
    for unit in record.plan.units:
        for split in range(unit.n_splits):
            pieces.setdefault(record.outcome_path(unit, split), (unit, split))
    return list(pieces.values())
