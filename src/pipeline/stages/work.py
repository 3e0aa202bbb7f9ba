"""What each job does. All of it can be run again: what the record already holds is kept."""

from pipeline.data.sources import SOURCES
from pipeline.record.schema import Dataset
from pipeline.record.store import Record
from pipeline.stages.jobs import Job
from pipeline.stages.training import Attempt, Training


def run_job(record: Record, job: Job, threads: int, attempt: Attempt | None = None) -> None:
    if job.rule == "report":
        from pipeline.report.build import build_report

        build_report(record.folder, threads)
    elif job.rule == "track":
        from pipeline.tracking.sync import track

        print(track(record.folder))
    elif job.rule == "fetch":
        _fetch(record, record.plan.datasets[job.dataset])
    else:
        Training(record, job, threads, attempt or Attempt()).run()


def _fetch(record: Record, dataset: Dataset) -> None:
    """A user's own file was stored when the run began."""
    fetch = SOURCES[dataset.kind].fetch
    if fetch and not record.has_table(dataset):
        record.write_table(dataset, *fetch(dataset).to_arrays())
