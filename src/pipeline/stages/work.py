"""What each job does. All of it can be run again: what the record already holds is kept."""

from functools import cache

from threadpoolctl import threadpool_limits

from pipeline.data.table import Table
from pipeline.experiment.evaluation import evaluate
from pipeline.experiment.samples import Split, make_split
from pipeline.experiment.trainers import Trainer
from pipeline.experiment.tuning import continue_study
from pipeline.record.files import DamagedError
from pipeline.record.schema import Dataset, Unit
from pipeline.record.store import Record
from pipeline.stages.jobs import Job


def run_job(record: Record, job: Job, threads: int) -> None:
    if job.rule == "report":
        from pipeline.report.build import build_report

        build_report(record.folder)
    elif job.rule == "track":
        from pipeline.tracking.sync import track

        print(track(record.folder))
    elif job.rule == "fetch":
        _fetch(record, record.plan.datasets[job.dataset])
    for unit, index in job.pieces:
        _train(record, unit, index, threads, tune_only=job.rule == "tune")


def has_table(record: Record, dataset: Dataset) -> bool:
    try:
        return record.table_path(dataset).exists() and bool(record.read_table(dataset))
    except DamagedError:
        return False


def split_and_trainer(
    record: Record, unit: Unit, index: int, threads: int
) -> tuple[Split, Trainer]:
    plan = record.plan
    method = plan.methods[unit.method]
    split = make_split(
        plan.datasets[unit.dataset], _table(record, unit.dataset), unit, index, plan.seed
    )
    return split, Trainer(method, record.code_folder(method), threads)


@cache
def _table(record: Record, name: str) -> Table | None:
    dataset = record.plan.datasets[name]
    return None if dataset.kind == "synthetic" else Table.from_arrays(*record.read_table(dataset))


def _fetch(record: Record, dataset: Dataset) -> None:
    """A user's own file was stored when the run began."""
    from pipeline.data.fetching import cache_folder, load_catalogue

    if dataset.kind == "catalogue" and not has_table(record, dataset):
        record.write_table(dataset, *load_catalogue(dataset.source, cache_folder()).to_arrays())


def _train(record: Record, unit: Unit, index: int, threads: int, *, tune_only: bool) -> None:
    split, trainer = split_and_trainer(record, unit, index, threads)
    trials = record.read_trials(unit, index, limited=False)
    # Sums split over threads round differently. Threads take whole ensembles instead.
    with threadpool_limits(1):
        for longer in continue_study(unit, split, trainer, trials):
            record.write_trials(unit, index, trials := longer)
        if not tune_only and not _has_outcome(record, unit, index):
            record.write_outcome(unit, index, evaluate(unit, split, trainer, trials))


def _has_outcome(record: Record, unit: Unit, index: int) -> bool:
    try:
        return record.read_outcome(unit, index) is not None
    except DamagedError:
        return False
