"""A plan's work, packed into jobs. The packing changes no number."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline.experiment.costs import final_fits, gigabytes, row_counts, tuning_fits
from pipeline.record.files import digest, slug
from pipeline.record.schema import Arm, Plan
from pipeline.record.store import Record

# A job takes as many splits as have this many rows in all. Trials and repeats do not enter.
ROWS_A_JOB = 20_000
# A sweep's point is a fraction of a search's work.
POINTS_A_SPLIT = 10
# One more thread for each such stretch of expected work.
SECONDS_A_THREAD, MOST_THREADS = 3600, 4
STARTUP_MINUTES = 10
PREDICTION_SECONDS = 1e-6  # for one member and test row, storing included

Piece = tuple[Arm, int]  # with the split


@dataclass(frozen=True, eq=False)
class Job:
    """Its name holds the keys of its work, so a job that was done for other settings is not it."""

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
    seconds: float = 0.0  # a cautious estimate of its work on one core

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

    def files(self, record: Record) -> Iterator[Path]:
        """What it leaves in the record."""
        if self.rule == "fetch":
            yield record.table_path(record.plan.datasets[self.dataset])
        for arm, split in self.pieces:
            if arm.n_trials and self.rule != "resample":
                yield record.trials_path(arm, split)
            if self.rule != "tune":
                yield record.outcome_path(arm, split)


def work_jobs(record: Record) -> list[Job]:
    """Every job that writes to the record."""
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
            needs += sorted({tuners[dataset, method, split] for arm, split in pack if arm.held})
            jobs.append(_training_job(record, "sweep" if sweep else "resample", pack, needs))
    return jobs


def _training_job(record: Record, rule: str, pieces: Sequence[Piece], needs: Sequence[str]) -> Job:
    plan, arms, (first, split) = record.plan, [arm for arm, _ in pieces], pieces[0]
    seconds = sum(fits_of(plan, arm, rule) * arm.cost.seconds for arm in arms)
    if rule != "tune":
        test_rows = row_counts(plan.datasets[first.dataset])[1]
        members = sum(final_fits(plan, arm) * arm.cost.n_members for arm in arms)
        seconds += members * test_rows * PREDICTION_SECONDS
    # Named by where its files are, so that a method's new name starts no job.
    locate = record.trials_path if rule == "tune" else record.outcome_path
    keys = [
        (locate(arm, index).parent.name, *[arm.n_trials] * (rule == "tune"), index)
        for arm, index in pieces
    ]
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
        fits=sum(fits_of(plan, arm, rule) for arm in arms),
        seconds=seconds,
        gpus=int(any(arm.cost.gpu for arm in arms)),
    )


def fits_of(plan: Plan, arm: Arm, rule: str) -> int:
    return (rule != "resample") * tuning_fits(arm) + (rule != "tune") * final_fits(plan, arm)
