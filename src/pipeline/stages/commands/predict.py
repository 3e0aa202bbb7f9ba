"""`nclbench predict`: a saved model's predictions of a file's rows."""

import csv
import re
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

import numpy as np

from pipeline.analysis.metrics import LEVEL
from pipeline.data.checks import SHOWN
from pipeline.data.reader.new_rows import Columns
from pipeline.data.table import Floats
from pipeline.display.tables import to_csv
from pipeline.errors import InputError
from pipeline.record.files import write_whole
from pipeline.record.store import Record
from pipeline.results.model import FILE, FLAG, StoredModel
from pipeline.results.stored import inert
from pipeline.stages.commands.fit import Tell, chosen_arm, fitted_model

SHOWN_COLUMNS = 5
_OUTPUT_COLUMN = re.compile(rf"prediction|sd|low|high|{FLAG}|probability_.*", re.DOTALL)


def predict(
    source: Path,
    file: Path,
    out: Path,
    *,
    dataset: str | None = None,
    method: str | None = None,
    level: float = LEVEL,
    tell: Tell,
) -> None:
    """Write `out`, from a saved model or from the one that a results folder keeps."""
    if not 0 < level < 1:
        raise InputError(f"--level should lie between 0 and 1, got {level}")
    _require_replaceable(out, file)
    if (source / FILE).is_file():
        model = _saved_model(source, {"dataset": dataset, "method": method}, tell)
        x = _read(model.columns, file, tell)
    elif (record := Record(source)).has_plan():
        arm = chosen_arm(record, dataset, method)
        # A mistake in the file shows before the fit, which may take long.
        x = _read(Columns.stored(record, record.plan.datasets[arm.dataset]), file, tell)
        model = fitted_model(record, arm, tell, portable=False)
    else:
        raise InputError(
            f"{source} is no results folder and no model of nclbench: it has no record/plan.json, "
            f"and no {FILE}"
        )
    table = model.table(x, level, model.columns.labels)
    for warning in _warnings(model, x, table["prediction"].isna().sum()):
        tell(f"Warning: {warning}")
    _require_replaceable(out, file)
    write_whole(out, to_csv(table).encode())
    tell(f"Wrote {len(table)} predictions to {out}.")


def _require_replaceable(out: Path, file: Path) -> None:
    """Refuse to write over anything but an empty file or earlier predictions."""
    if not out.exists():
        return
    if not out.is_file() or (file.exists() and out.samefile(file)):
        raise InputError(f"--out cannot be {out}, which is no plain file or is the file to predict")
    try:
        with out.open(encoding="utf-8", newline="") as text:
            header = next(csv.reader(text), None)
    except (OSError, ValueError, csv.Error):
        header = []
    if header is not None and not (header and all(map(_OUTPUT_COLUMN.fullmatch, header))):
        raise InputError(
            f"{out} exists, and holds something other than predictions. Choose another --out"
        )


def _saved_model(folder: Path, named: dict[str, str | None], tell: Tell) -> StoredModel:
    model = StoredModel.read(folder / FILE)
    for kind, name in named.items():
        if name not in (None, own := model.meta.get(kind, name)):
            raise InputError(f"this model's {kind} is {own}, and not {name}. Leave out --{kind}")
    if warning := model.meta.get("warning"):
        tell(f"Warning: {warning}.")
    if model.is_brief:
        tell("Warning: this model saw only split 0's training rows. `nclbench fit` uses all rows.")
    for name, then in model.meta.get("libraries", {}).items():
        now = next((one.version for one in metadata.distributions(name=name)), "none")
        if now != then:
            tell(f"Warning: the model was saved with {name} {then}, and here there is {now}.")
    return model


def _read(columns: Columns, file: Path, tell: Tell) -> Floats:
    x, notes = columns.read_file(file)
    for note in notes:
        tell(f"Warning: {note}")
    return x


def _warnings(model: StoredModel, x: Floats, n_lost: int) -> Iterator[str]:
    """Say what the user must know of these rows' predictions."""
    if changed := [label for label in model.columns.labels if inert(label) != label]:
        yield (
            f"a spreadsheet would run the class {changed[0]!r} as a formula, so it is written as "
            f"{inert(changed[0])}. A model that is loaded in Python gives it unchanged."
        )
    if n_lost:
        yield f"{n_lost} row(s) have no finite prediction, and are left empty."
    if not (ranges := model.ranges) or not (count := ranges.flagged(x).sum()):
        return
    far, unknown = ranges.far(x), ranges.unknown(x)
    causes = []
    for at, column in enumerate(model.columns.inputs):
        if len(rows := np.flatnonzero(far[:, at])):
            ends = x[rows[0], at], ranges.low[at], ranges.high[at]
            value, low, high = map(SHOWN[column.kind], ends)
            causes.append(
                f"{column.name!r} is {value} in row {rows[0] + 1}, outside {low} to {high}"
            )
        if len(rows := np.flatnonzero(unknown[:, at])):
            what = "missing or new" if column.kind == "category" else "missing"
            causes.append(f"{column.name!r} is {what} in row {rows[0] + 1}")
    lines = [*causes[:SHOWN_COLUMNS], *(["…"] if causes[SHOWN_COLUMNS:] else [])]
    interval = ", and have no interval" if "calibration" in model.meta else ""
    yield (
        f"{count} row(s) are far from the training rows, so do not trust their predictions. They "
        f"are marked in the column {FLAG}{interval}." + "".join(f"\n  {line}" for line in lines)
    )
