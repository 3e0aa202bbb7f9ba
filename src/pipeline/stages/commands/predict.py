"""`nclbench predict`: one method, tuned and fitted on all of a dataset's rows, on new ones."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import ndtri

from pipeline.analysis.prediction import Prediction
from pipeline.data.reader.new_rows import Columns
from pipeline.data.table import Table
from pipeline.display.tables import to_csv
from pipeline.errors import InputError
from pipeline.experiment.final import evaluate
from pipeline.experiment.search import require_proposals
from pipeline.experiment.splits import ALL_ROWS, Split
from pipeline.experiment.trials import Search, advance
from pipeline.plugins.files import changed_files
from pipeline.record.files import write_whole
from pipeline.record.schema import Arm, Outcome, Resampling
from pipeline.record.store import Record
from pipeline.record.versions import outdated_parts
from pipeline.results.arms import headline_arms, one_of
from pipeline.results.frames import Results
from pipeline.results.predictions import predicted_columns
from pipeline.stages.training import open_bench, require_files, split_of


def predict(
    record: Record, file: Path, out: Path, *, dataset: str | None, method: str | None, level: float
) -> Iterator[str]:
    """Write `out`, and yield what the user should know on the way."""
    if not 0 < level < 1:
        raise InputError(f"--level should lie between 0 and 1, got {level}")
    if out.is_dir() or (out.exists() and file.exists() and out.samefile(file)):
        raise InputError(f"--out cannot be {out}, which is a folder or the file to predict")
    dataset = one_of("dataset", dataset, (arm.dataset for arm in headline_arms(record.plan)))
    (arm,) = headline_arms(record.plan, dataset, method or _leader(record, dataset))
    split = split_of(record, arm, ALL_ROWS)
    table = split.train
    x, notes = Columns.stored(record, split.dataset).read_file(file)
    yield from (f"Warning: {note}" for note in notes)
    yield f"Fitting {arm.method} on all {len(table)} rows of {dataset}."
    if (sample := split.dataset.splits.sample) and sample < len(table):
        yield f"Warning: its steps and batch size are those that were set for {sample} rows."
    new = Table(x, np.zeros(len(x), table.y.dtype), table.columns, table.target, table.classes)
    outcome = _fitted(record, arm, replace(split, test=new))
    fit = Prediction.final(outcome).take([0])
    if fit.diverged[0]:
        raise InputError(
            f"{arm.method} gives no finite prediction: it diverged, or a value is huge"
        )
    frame = pd.DataFrame(predicted_columns(fit, table.classes))
    if "sd" in frame:
        reach = ndtri((1 + level) / 2) * frame["sd"]
        frame = frame.assign(low=frame["prediction"] - reach, high=frame["prediction"] + reach)
    write_whole(out, to_csv(frame).encode())
    yield f"Wrote {len(frame)} predictions to {out}."


def _leader(record: Record, dataset: str) -> str:
    """Name the only method, or else the one with the best mean."""
    methods = [arm.method for arm in headline_arms(record.plan, dataset)]
    for comparison in Results(record).deciding if methods[1:] else []:
        if comparison.dataset.name == dataset and comparison.placed:
            return comparison.placed[0]
    return one_of("method", None, methods)


def _fitted(record: Record, arm: Arm, split: Split) -> Outcome:
    """Tune and fit on all rows. The search is stored like that of any split, so it runs once."""
    alone = {"resampling": Resampling(repeats=0), "calibrates": not split.dataset.n_classes}
    arm = arm.model_copy(update=alone)
    require_files(record, arm)
    for searched in record.plan.sources(arm) or [arm]:
        _search(record, searched, split, for_blend=bool(arm.sources))
    with open_bench(record, [arm], "predict") as bench:
        return evaluate(arm, split, bench.predictor(arm, split))


def _search(record: Record, arm: Arm, split: Split, *, for_blend: bool) -> None:
    """Finish an arm's search on all rows. Stored trials that cannot be used are set aside."""
    trials = record.whole_trials(arm, ALL_ROWS)
    reads = {name: sha for trial in trials for name, sha in trial.reads.items()}
    if changed_files(record.home, reads) or any(
        outdated_parts(one.versions)
        or (for_blend and one.value is not None and not one.has_predictions)
        for one in trials
    ):
        require_proposals(arm)
        record.set_aside(record.trials_path(arm, ALL_ROWS))
        trials = []
    if (search := Search(arm, split, trials)).done:
        return
    with open_bench(record, [arm], "predict") as bench:
        method = bench.method(arm)
        while not search.done:
            advance([search], method)
            search.save(record, bench.reads())
