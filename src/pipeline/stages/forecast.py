"""How long jobs will take: their expected times, corrected by the work that has been timed."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from statistics import median

from pipeline.stages.jobs import Job
from pipeline.stages.states import JobState

# Timed work counts as much as what was assumed before, once it has taken or saved this long.
TRUSTED_SECONDS = 3.0
FASTEST, SLOWEST = 0.5, 5.0  # A pace beyond these is put down to the method, and not the machine.


class Pace:
    """How many times the expected time work takes, by method and dataset.

    A method that has not run on a dataset goes by its other datasets, and one that has not run at
    all goes by the other methods. Those are bounded medians, since one estimator may be far out.
    A run's pace is a factor on that of `earlier` runs, which may have had another machine.
    """

    def __init__(self, states: Iterable[JobState], earlier: "Pace | None" = None) -> None:
        self._earlier = earlier.of if earlier else lambda method, dataset: 1.0
        self._timed = defaultdict[tuple[str, str], list[float]](lambda: [0.0, 0.0])
        for state in states:
            if state.spent and state.expected:
                pair = state.method, state.dataset
                self._timed[pair][0] += state.spent
                self._timed[pair][1] += state.expected * self._earlier(*pair)
        pairs = defaultdict(list)
        for pair in self._timed:
            pairs[pair[0]].append(pair)
        alone = (_middle(self._corrected(one, 1) for one in each) for each in pairs.values())
        self._usual = _middle([1, *(min(max(one, FASTEST), SLOWEST) for one in alone)])
        self.overall: float = self._usual * (earlier.overall if earlier else 1)
        self.methods = {
            method: _middle(self._corrected(one, self._usual) for one in each)
            for method, each in pairs.items()
        }

    def of(self, method: str, dataset: str) -> float:
        assumed = self.methods.get(method, self._usual)
        return self._corrected((method, dataset), assumed) * self._earlier(method, dataset)

    def _corrected(self, pair: tuple[str, str], assumed: float) -> float:
        if pair not in self._timed:
            return assumed
        seconds, expected = self._timed[pair]
        trust = 1 - TRUSTED_SECONDS / (TRUSTED_SECONDS + max(seconds, expected))
        return (seconds / expected) ** trust * assumed ** (1 - trust)


def _middle(ratios: Iterable[float]) -> float:
    return math.exp(median(map(math.log, ratios)))


def seconds_left(left: Mapping[Job, int], pace: Pace, cores: int) -> float:
    """Estimate the time of these jobs, given in order with the fits that each has done.

    The cores share the work, but it takes at least as long as its longest chain of jobs.
    """
    work, views, ends = 0.0, 0.0, dict[str, float]()
    for job, done in left.items():
        seconds = job.overhead * pace.overall
        if job.is_view:
            views += seconds
            continue
        if job.fits:
            share = max(0, 1 - done / job.fits)
            seconds += share * job.expected * pace.of(job.pieces[0][0].method, job.dataset)
        work += seconds
        start = max((ends.get(need, 0) for need in job.needs), default=0)
        ends[job.marker] = start + seconds / min(job.threads, cores)
    return max([work / cores, *ends.values()]) + views


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 90 * 60 else f"{seconds / 3600:.1f} h"
