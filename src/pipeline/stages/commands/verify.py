"""`nclbench verify`: is the record as it was written, and does training give it again?"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from pipeline.data.table import Table
from pipeline.errors import InputError
from pipeline.experiment.final import evaluate
from pipeline.experiment.predictor import with_inherited
from pipeline.experiment.provenance import changes
from pipeline.experiment.search import block_size
from pipeline.experiment.validation import Candidate, validate
from pipeline.record.schema import Arm, Provenance
from pipeline.record.store import Piece, Record, outcome_arrays
from pipeline.record.versions import outdated_parts
from pipeline.seeds import generator
from pipeline.stages.jobs import has_result
from pipeline.stages.training import open_bench, require_files, split_of


def check_files(record: Record) -> Iterator[str]:
    """Yield a line for each file that is missing, cut short or altered."""
    plan = record.plan
    for dataset in plan.datasets.values():
        if not dataset.generated:
            try:
                if Table.from_arrays(*record.read_table(dataset)).digest() != dataset.digest:
                    yield f"{record.table_path(dataset)} holds other data than the plan names"
            except InputError as error:
                yield str(error)
    for method in plan.methods.values():
        try:
            record.read_code(method)
        except InputError as error:
            yield str(error)
    for arm, split in record.pieces():
        path, trials = record.trials_path(arm, split), record.read_trials(arm, split, limited=False)
        n_lines = len(path.read_bytes().splitlines()) if trials else 0
        if len(trials) < max(arm.n_trials, n_lines):
            yield f"{path} is missing, cut short or altered after {len(trials)} trials"
        elif (count := len(record.whole_trials(arm, split))) < len(trials):
            yield f"{record.held_out_path(arm, split, count)} is missing, cut short or altered"
        path = record.outcome_path(arm, split)
        try:
            if record.read_outcome(arm, split) is None:
                yield f"{path} is missing"
            elif trials[arm.n_trials - 1 :] and not has_result(record, arm, split):
                yield f"{path} is not of the best stored trial. Run the experiment again"
            elif arm.sources and not has_result(record, arm, split):
                yield f"{path} is no blend of the stored trials. Run the experiment again"
        except InputError as error:
            yield str(error)


def choose_sample(record: Record, count: int) -> list[Piece]:
    """Draw the results to train again. Methods take turns, so that a few reach them all."""
    pieces, queues = record.pieces(), defaultdict(list)
    for index in generator("verify", record.identity).permutation(len(pieces)):
        queues[pieces[index][0].method].append(pieces[index])
    turns = [(turn, piece) for queue in queues.values() for turn, piece in enumerate(queue)]
    return [piece for _, piece in sorted(turns, key=lambda pair: pair[0])[:count]]


def retrain(record: Record, arm: Arm, index: int) -> str | None:
    """Train the first block of trials and the result again, and say how they differ, if at all."""
    stored, trials = record.read_outcome(arm, index), record.read_trials(arm, index, limited=False)
    assert stored is not None
    require_files(record, arm)
    arm, _ = with_inherited(record, arm, index)
    split, block = split_of(record, arm, index), trials[: block_size(arm)]
    with open_bench(record, [arm], "verify") as bench:
        folds = split.validations(arm) if block else []
        never = (lambda score: False) if arm.tuning.pruning == "folds" else None
        settings = (arm.fixed | trial.params | trial.chosen for trial in block)
        candidates = [Candidate(arm, one, folds, never) for one in settings]
        again = validate(bench.method(arm), candidates, 1) if block else []
        outcome = evaluate(arm, split, bench.predictor(arm, split))
    now = outcome.metadata.provenance
    since = _since(stored.metadata.versions, stored.metadata.provenance, now)
    for old, new in zip(block, again, strict=True):
        if old.folds != new.folds[: len(old.folds)]:
            if searched := block[0].provenance:  # The search may have run on another node.
                since = _since(old.versions, searched, now)
            return f"trial {old.number} gave {old.value}, and now {new.value}{since}"
    old_arrays, new_arrays = outcome_arrays(stored), outcome_arrays(outcome)
    for name, array in old_arrays.items():
        if name not in new_arrays or array.shape != new_arrays[name].shape:
            return f"`{name}` has another shape{since}"
        if not np.array_equal(array, new_arrays[name], equal_nan=True):
            gap = np.abs(array - new_arrays[name]).max()
            return f"`{name}` differs by up to {gap:.3g}{since}"
    same = (outcome.metadata.params | stored.metadata.params) == (
        stored.metadata.params | outcome.metadata.params
    )
    return None if same else f"the chosen settings differ{since}"


def _since(versions: dict[str, int], then: Provenance, now: Provenance) -> str:
    if parts := outdated_parts(versions):
        return f" (an older version of {' and '.join(parts)} made it)"
    return f" ({'; '.join(changed)})" if (changed := changes(then, now)) else ""
