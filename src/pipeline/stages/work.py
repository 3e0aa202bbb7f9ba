"""What each job does. All of it can be run again: what the record already holds is kept."""

from functools import cache

from threadpoolctl import threadpool_limits

from pipeline.data.copies import as_split
from pipeline.data.sources import SOURCES
from pipeline.data.table import Table
from pipeline.errors import InputError
from pipeline.experiment.evaluation import evaluate
from pipeline.experiment.holding import with_held
from pipeline.experiment.identity import code_digest
from pipeline.experiment.keys import references
from pipeline.experiment.splitting import Split, make_split
from pipeline.experiment.tuning import continue_search
from pipeline.methods import make_method
from pipeline.methods.method import Method
from pipeline.methods.spaces import extremes
from pipeline.plugins.fingerprint import fingerprint
from pipeline.plugins.loading import CodeFolder
from pipeline.record.files import DamagedError
from pipeline.record.schema import Arm, Dataset
from pipeline.record.store import Record
from pipeline.stages.jobs import Job

CODE_AT_START = ".work/code"  # the digest of our own code when the run began


def run_job(record: Record, job: Job, threads: int) -> None:
    if job.rule == "report":
        from pipeline.report.build import build_report

        build_report(record.folder)
    elif job.rule == "track":
        from pipeline.tracking.sync import track

        print(track(record.folder))
    elif job.rule == "fetch":
        _fetch(record, record.plan.datasets[job.dataset])
    for arm, index in job.pieces:
        _train(record, arm, index, threads, tune_only=job.rule == "tune")


def has_table(record: Record, dataset: Dataset) -> bool:
    try:
        return record.table_path(dataset).exists() and bool(record.read_table(dataset))
    except DamagedError:
        return False


def split_and_method(record: Record, arm: Arm, index: int) -> tuple[Split, Method]:
    plan, spec = record.plan, record.plan.methods[arm.method]
    split = make_split(
        plan.datasets[arm.dataset], _table(record, arm.dataset), arm, index, plan.seed
    )
    code = CodeFolder(record.code_folder(spec), stored=True)
    example = {name: extremes(value)[0] for name, value in (arm.fixed | arm.search).items()}
    return split, make_method(spec, code, example)


@cache
def _table(record: Record, name: str) -> Table | None:
    dataset = record.plan.datasets[name]
    if dataset.generated:
        return None
    return as_split(Table.from_arrays(*record.read_table(dataset)), dataset.splits)


def _fetch(record: Record, dataset: Dataset) -> None:
    """A user's own file was stored when the run began."""
    fetch = SOURCES[dataset.kind].fetch
    if fetch and not has_table(record, dataset):
        record.write_table(dataset, *fetch(dataset).to_arrays())


def _train(record: Record, arm: Arm, index: int, threads: int, *, tune_only: bool) -> None:
    _require_same_code(record, arm)
    arm, behind = with_held(record, arm, index)
    split, method = split_and_method(record, arm, index)
    trials = record.read_trials(arm, index, limited=False)
    # Sums split over threads round differently. Threads take whole ensembles instead.
    with threadpool_limits(1):
        for longer in continue_search(arm, split, method, trials, threads):
            _require_same_code(record, arm)
            record.write_trials(arm, index, trials := longer)
        if not tune_only and not _has_outcome(record, arm, index):
            outcome = evaluate(arm, split, method, trials, threads, behind)
            _require_same_code(record, arm)
            record.write_outcome(arm, index, outcome)


def _require_same_code(record: Record, arm: Arm) -> None:
    """Asked again before each write, since some modules are imported only when a fit needs them."""
    spec = record.plan.methods[arm.method]
    copies = CodeFolder(record.code_folder(spec), stored=True)
    if code_digest().encode() != (record.folder / CODE_AT_START).read_bytes():
        changed = "nclbench's code"
    elif fingerprint(references(spec, arm), copies) != arm.code:
        changed = f"the code of {spec.name}"
    else:
        return
    raise InputError(f"{changed} changed during the run. Finished work is kept: run it again")


def _has_outcome(record: Record, arm: Arm, index: int) -> bool:
    try:
        return record.read_outcome(arm, index) is not None
    except DamagedError:
        return False
