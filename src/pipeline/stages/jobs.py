"""A plan's work, packed into jobs. The packing changes no number."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline.experiment.costs import Cost, cost_of
from pipeline.record.files import digest, slug
from pipeline.record.schema import Plan, Unit
from pipeline.record.store import Record

# A job takes as many splits as have this many rows in all. Trials and repeats do not enter.
ROWS_A_JOB = 20_000
# A sweep's point is a fraction of a study's work.
POINTS_A_SPLIT = 10
# One more thread for each such stretch of expected work.
SECONDS_A_THREAD, MOST_THREADS = 3600, 4
STARTUP_MINUTES = 10

Piece = tuple[Unit, int]  # with the split


@dataclass(frozen=True)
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

    @property
    def marker(self) -> str:
        """The job's one declared output. Snakemake deletes those, and must not delete results."""
        return f".work/done/{self.rule}/{self.name}"

    @property
    def log(self) -> str:
        return f".work/logs/{self.rule}/{self.name}.log"

    @property
    def title(self) -> str:
        names = [*(unit.method for unit, _ in self.pieces[:1]), self.dataset]
        return f"{self.rule} {' on '.join(names)}".strip()

    def files(self, record: Record) -> Iterator[Path]:
        """What it leaves in the record."""
        if self.rule == "fetch":
            yield record.table_path(record.plan.datasets[self.dataset])
        for unit, split in self.pieces:
            if unit.n_trials and self.rule != "resample":
                yield record.trials_path(unit, split)
            if self.rule != "tune":
                yield record.outcome_path(unit, split)


def work_jobs(plan: Plan) -> list[Job]:
    """Every job that writes to the record."""
    fetches = {
        name: Job("fetch", f"{slug(name)}.{dataset.key}", name)
        for name, dataset in plan.datasets.items()
        if dataset.kind != "synthetic"
    }
    groups: dict[tuple[str, str, bool], dict[tuple[str, int], Piece]] = defaultdict(dict)
    taken = set()
    for unit in plan.units:  # Headline units come first, and keep the work that sweeps share.
        for split in range(unit.n_splits):
            if (unit.method, unit.fit_key, split) not in taken:
                taken.add((unit.method, unit.fit_key, split))
                groups[unit.dataset, unit.method, bool(unit.sweep)][unit.fit_key, split] = (
                    unit,
                    split,
                )
    jobs = list(fetches.values())
    for (dataset, _, sweep), group in groups.items():
        size = plan.jobs.splits_per_job or max(1, ROWS_A_JOB // plan.datasets[dataset].n_rows)
        pieces = list(group.values())
        count = math.ceil(len(pieces) / (size * (POINTS_A_SPLIT if sweep else 1)))
        for index in range(count):
            pack = pieces[index * len(pieces) // count : (index + 1) * len(pieces) // count]
            needs = [fetches[dataset].marker] if dataset in fetches else []
            if not sweep and pack[0][0].n_trials:
                jobs.append(_training_job(plan, "tune", pack, needs))
                needs = [*needs, jobs[-1].marker]
            jobs.append(_training_job(plan, "sweep" if sweep else "resample", pack, needs))
    return jobs


def _training_job(plan: Plan, rule: str, pieces: Sequence[Piece], needs: Sequence[str]) -> Job:
    first, split = pieces[0]
    units = {unit.fit_key: unit for unit, _ in pieces}
    costs = {key: cost_of(plan, unit) for key, unit in units.items()}
    seconds = sum(_seconds(costs[unit.fit_key], rule) for unit, _ in pieces)
    keys = [
        (unit.tune_key, unit.n_trials, each) if rule == "tune" else (unit.fit_key, each)
        for unit, each in pieces
    ]
    threaded = all(cost.threaded for cost in costs.values())
    return Job(
        rule,
        f"{slug(first.dataset)}.{slug(first.method)}.{split}.{digest(keys)[:12]}",
        first.dataset,
        pieces,
        needs,
        threads=min(MOST_THREADS, 1 + int(seconds / SECONDS_A_THREAD)) if threaded else 1,
        mem_mb=math.ceil(1000 * max(cost.gigabytes for cost in costs.values())),
        minutes=STARTUP_MINUTES + math.ceil(seconds / 60),
        gpus=int(any(cost.gpu for cost in costs.values())),
    )


def _seconds(cost: Cost, rule: str) -> float:
    fits = (rule != "resample") * cost.tuning_fits + (rule != "tune") * cost.final_fits
    return fits * cost.fit_seconds
