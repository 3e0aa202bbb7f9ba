"""A plan's work, packed into jobs: what each does, and whether it is done.

The packing changes no number, and any job can be run again, since it keeps what is stored.
"""

import math
import os
import zlib
from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline.errors import InputError
from pipeline.experiment.costs import final_fits, gigabytes, row_counts, tuning_fits
from pipeline.experiment.provenance import code_digest
from pipeline.record.files import DamagedError, digest, slug, write_whole
from pipeline.record.schema import Arm, Plan
from pipeline.record.store import Piece, Record

# A job takes as many splits as have this many rows in all. Trials and repeats do not enter.
ROWS_A_JOB = 20_000
# A sweep's point is a fraction of a search's work.
POINTS_A_SPLIT = 10
# One more thread for each such stretch of expected work.
SECONDS_A_THREAD, MOST_THREADS = 3600, 4
STARTUP_MINUTES = 10
PREDICTION_SECONDS = 1e-6  # for one member and test row, storing included
# Expected times beside the fits: to propose and store a trial, and to make and store a result.
TRIAL_SECONDS, RESULT_SECONDS = 0.015, 0.03
JOB_SECONDS, WORKER_SECONDS = 0.2, 3.0  # to start a job, and a new process for it
# The report and tracking each take about this long, and more for each dataset and each result.
VIEW_SECONDS = 3.5, 1.0, 0.02


@dataclass(frozen=True)
class Attempt:
    """One try at a job, whose pieces are known by their positions."""

    skip: Container[int] = ()  # those that have crashed or hung
    careful: bool = False  # whether to take the smallest steps, so that a fault is pinned on one
    tell: Callable[..., None] = lambda **event: None  # see stages/supervisor.py


@dataclass(frozen=True, kw_only=True)
class Kind:
    """What the jobs of one Snakemake rule do.

    A job that writes to the record is done when the record holds its results, whole. One that
    builds a view is done when its marker holds the view's stamp.
    """

    run: Callable[[Record, "Job", int, Attempt], None]
    is_stored: Callable[[Record, "Job"], bool] | None = None
    stamp: Callable[[Record], str] = lambda record: ""
    searches: bool = False
    evaluates: bool = False

    def fits(self, plan: Plan, arm: Arm) -> int:
        """Count the fits that such a job makes for one split of an arm."""
        searched = tuning_fits(arm) if self.searches else 0
        return searched + (final_fits(plan, arm) if self.evaluates else 0)

    def files(self, record: Record, arm: Arm, split: int) -> list[Path]:
        trials = [record.trials_path(arm, split)] if self.searches else []
        return trials + ([record.outcome_path(arm, split)] if self.evaluates else [])

    def stored_fits(self, record: Record, arm: Arm, split: int) -> int:
        """Count the fits for one split of an arm that the record holds."""
        if self.evaluates and has_result(record, arm, split):
            return self.fits(record.plan, arm)
        return self.fits_of_trials(arm, len(record.read_trials(arm, split)))

    def fits_of_trials(self, arm: Arm, n_trials: int) -> int:
        if not (self.searches and n_trials):
            return 0
        return tuning_fits(arm) * min(n_trials, arm.n_trials) // arm.n_trials


@dataclass(frozen=True, eq=False)
class Job:
    """One of Snakemake's jobs. Its name holds the keys of its work."""

    rule: str
    name: str
    dataset: str = ""
    pieces: Sequence[Piece] = ()
    needs: Sequence[str] = ()  # the markers of earlier jobs
    threads: int = 1
    mem_mb: int = 2000
    minutes: int = STARTUP_MINUTES
    gpus: int = 0
    fits: int = 0
    seconds: float = 0.0  # a cautious estimate of its work on one core, for its requests
    expected: float = 0.0  # the seconds that its fits are likely to take on one core
    overhead: float = JOB_SECONDS  # and those that it is likely to take beside them

    @property
    def kind(self) -> Kind:
        return KINDS[self.rule]

    @property
    def is_view(self) -> bool:
        return self.kind.is_stored is None

    @property
    def marker(self) -> str:
        """The job's one declared output. Snakemake deletes those, and must not delete results."""
        return f".work/done/{self.rule}/{self.name}"

    @property
    def log(self) -> str:
        return f".work/logs/{self.rule}/{self.name}.log"

    @property
    def state(self) -> str:
        return f".work/states/{self.rule}/{self.name}.json"

    @property
    def title(self) -> str:
        names = [*(arm.method for arm, _ in self.pieces[:1]), self.dataset]
        return f"{self.rule} {' on '.join(names)}".strip()

    def files(self, record: Record) -> list[Path]:
        """List the trials and results that it writes."""
        return [path for piece in self.pieces for path in self.kind.files(record, *piece)]

    def run(self, record: Record, threads: int, attempt: Attempt | None = None) -> None:
        self.kind.run(record, self, threads, attempt or Attempt())

    def is_done(self, record: Record) -> bool:
        return self.kind.is_stored(record, self) if self.kind.is_stored else self.is_marked(record)

    def is_marked(self, record: Record) -> bool:
        marker = record.folder / self.marker
        return marker.is_file() and marker.read_bytes() == self.kind.stamp(record).encode()

    def mark_done(self, record: Record) -> None:
        write_whole(record.folder / self.marker, self.kind.stamp(record).encode())


def all_jobs(record: Record) -> list[Job]:
    """List the jobs that write to the record, and then the report and tracking."""
    jobs = work_jobs(record)
    return jobs + _view_jobs(record, jobs)


def _view_jobs(record: Record, jobs: Sequence[Job]) -> list[Job]:
    key = digest([record.plan.without_costs(), code_digest(views=True)])
    (fixed, a_dataset, a_result), plan = VIEW_SECONDS, record.plan
    seconds = fixed + a_dataset * len(plan.datasets)
    seconds += a_result * sum(arm.n_splits for arm in plan.arms)
    report = Job("report", key[:12], needs=[job.marker for job in jobs], overhead=seconds)
    name = digest([key, os.environ.get("MLFLOW_TRACKING_URI", "")])[:12]
    return [report, Job("track", name, needs=[report.marker], overhead=seconds)]


def find_job(folder: Path, rule: str, name: str) -> tuple[Record, Job]:
    """Find a job of the run that has begun, and open as much of the record as it needs."""
    record = Record(folder)
    if KINDS[rule].is_stored:
        record = record.excerpt(name.partition(".")[0])
    for job in work_jobs(record) if KINDS[rule].is_stored else _view_jobs(record, []):
        if (job.rule, job.name) == (rule, name):
            return record, job
    raise InputError("the experiment or the code changed during the run. Run it again")


def work_jobs(record: Record) -> list[Job]:
    """List the jobs that write to the record."""
    plan = record.plan
    fetches = {
        name: Job("fetch", f"{slug(name)}.{dataset.key}", name)
        for name, dataset in plan.datasets.items()
        if not dataset.generated
    }
    groups: dict[tuple[str, str, bool], list[Piece]] = defaultdict(list)
    for arm, split in record.pieces():  # Headline arms come first, and keep what sweeps share.
        groups[arm.dataset, arm.method, bool(arm.sweep)].append((arm, split))
    jobs, tuners = list(fetches.values()), dict[tuple[str, str, int], str]()
    for (dataset, method, sweep), pieces in groups.items():
        size = plan.jobs.splits_per_job or max(1, ROWS_A_JOB // plan.datasets[dataset].n_rows)
        count = math.ceil(len(pieces) / (size * (POINTS_A_SPLIT if sweep else 1)))
        for index in range(count):
            pack = pieces[index * len(pieces) // count : (index + 1) * len(pieces) // count]
            needs = [fetches[dataset].marker] if dataset in fetches else []
            if not sweep and pack[0][0].n_trials:
                jobs.append(_training_job(record, "tune", pack, needs))
                needs = [*needs, jobs[-1].marker]
                tuners |= {(dataset, method, split): jobs[-1].marker for _, split in pack}
            needs += sorted({tuners[dataset, method, at] for arm, at in pack if arm.inherited})
            searched = [one.method for one in plan.sources(pack[0][0]) if one.n_trials]
            needs += sorted({tuners[dataset, source, at] for source in searched for _, at in pack})
            jobs.append(_training_job(record, "sweep" if sweep else "resample", pack, needs))
    return jobs


def _training_job(record: Record, rule: str, pieces: Sequence[Piece], needs: Sequence[str]) -> Job:
    plan, arms, (first, split) = record.plan, [arm for arm, _ in pieces], pieces[0]
    kind = KINDS[rule]
    seconds = sum(kind.fits(plan, arm) * arm.cost.seconds for arm in arms)
    expected = sum(kind.fits(plan, arm) * arm.cost.expected_seconds for arm in arms)
    if kind.searches:
        expected += TRIAL_SECONDS * sum(arm.n_trials for arm in arms)
    if kind.evaluates:
        test_rows = row_counts(plan.datasets[first.dataset])[1]
        members = sum(final_fits(plan, arm) * arm.cost.n_members for arm in arms)
        seconds += members * test_rows * PREDICTION_SECONDS
        expected += RESULT_SECONDS * len(arms) + members * test_rows * PREDICTION_SECONDS / 5
    seconds = max(seconds, 2 * expected)  # The cautious times leave out what small fits add.
    # It is named by where its files are, so that a method's new name starts no job.
    locate = record.outcome_path if kind.evaluates else record.trials_path
    keys = [(locate(arm, index).parent.name, arm.n_trials, index) for arm, index in pieces]
    minutes = first.cost.minutes or STARTUP_MINUTES + seconds / 60
    threaded = all(arm.cost.threaded for arm in arms)
    return Job(
        rule,
        f"{slug(first.dataset)}.{locate(first, 0).parts[-3]}.{split}.{digest(keys)[:12]}",
        first.dataset,
        pieces,
        needs,
        threads=min(MOST_THREADS, 1 + int(seconds / SECONDS_A_THREAD)) if threaded else 1,
        mem_mb=math.ceil(1000 * max(gigabytes(plan, arm) for arm in arms)),
        minutes=math.ceil(min(minutes, plan.jobs.max_minutes)),
        fits=sum(kind.fits(plan, arm) for arm in arms),
        seconds=seconds,
        expected=expected,
        overhead=WORKER_SECONDS if plan.methods[first.method].has_users_code else JOB_SECONDS,
        gpus=int(any(arm.cost.gpu for arm in arms)),
    )


def has_result(record: Record, arm: Arm, split: int) -> bool:
    """Tell whether a result is stored, whole, and follows the search that is stored."""
    from pipeline.experiment.predictor import follows_search

    try:
        outcome = record.read_outcome(arm, split)
    except DamagedError:
        return False
    return outcome is not None and follows_search(record, arm, split, outcome.metadata)


# Each kind imports what it needs when it runs, since a cluster job reads this file twice.


def _fetch(record: Record, job: Job, threads: int, attempt: Attempt) -> None:
    from pipeline.data.sources import SOURCES

    dataset = record.plan.datasets[job.dataset]
    fetch = SOURCES[dataset.kind].fetch  # A user's own file was stored when the run began.
    if fetch and not record.has_table(dataset):
        record.write_table(dataset, *fetch(dataset).to_arrays())


def _is_fetched(record: Record, job: Job) -> bool:
    return record.has_table(record.plan.datasets[job.dataset])


def _train(record: Record, job: Job, threads: int, attempt: Attempt) -> None:
    from pipeline.stages.training import train

    train(record, job, threads, attempt)


def _is_trained(record: Record, job: Job) -> bool:
    return all(
        (not job.kind.searches or len(record.whole_trials(arm, split)) >= arm.n_trials)
        and (not job.kind.evaluates or has_result(record, arm, split))
        for arm, split in job.pieces
    )


def _report(record: Record, job: Job, threads: int, attempt: Attempt) -> None:
    from pipeline.report.build import build_report

    build_report(record.folder, threads)


def _report_stamp(record: Record) -> str:
    """Digest the report's files, and the sizes of the results that it shows. A copy keeps both."""
    folder = record.folder
    views = (path for name in ("tables", "figures") for path in folder.glob(f"{name}/[!.]*"))
    files = [path for path in (record.plan_path, folder / "report.html", *views) if path.is_file()]
    results = (record.outcome_path(*piece) for piece in record.pieces())
    sizes = [path.stat().st_size if path.exists() else None for path in results]
    return digest([sorted((path.name, zlib.crc32(path.read_bytes())) for path in files), sizes])


def _track(record: Record, job: Job, threads: int, attempt: Attempt) -> None:
    from pipeline.tracking.sync import track

    print(track(record.folder))


KINDS = {
    "fetch": Kind(run=_fetch, is_stored=_is_fetched),
    "tune": Kind(run=_train, is_stored=_is_trained, searches=True),
    "resample": Kind(run=_train, is_stored=_is_trained, evaluates=True),
    "sweep": Kind(run=_train, is_stored=_is_trained, searches=True, evaluates=True),
    "report": Kind(run=_report, stamp=_report_stamp),
    # The dashboard writes to the store too, so only its presence counts.
    "track": Kind(run=_track, stamp=lambda record: str((record.folder / "mlflow.db").exists())),
}
