"""One job, started in the results folder: `python -m pipeline.stages RULE JOB THREADS`."""

import os
import sys
from pathlib import Path

from pipeline.errors import MISTAKE, InputError

ONE_THREAD = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "LOKY_MAX_CPU_COUNT")


def main(rule: str, name: str, threads: str) -> int:
    # Before the libraries load. It also holds for those that load later.
    os.environ.update(dict.fromkeys(ONE_THREAD, "1"))
    from pipeline.record.store import Record
    from pipeline.stages.markers import all_jobs, mark_done
    from pipeline.stages.work import run_job

    try:
        record = Record(Path.cwd())
        jobs = [job for job in all_jobs(record) if (job.rule, job.name) == (rule, name)]
        if not jobs:
            raise InputError("the experiment or the code changed during the run. Run it again")
        run_job(record, jobs[0], int(threads))
        mark_done(record, jobs[0])
    except InputError as error:
        print(f"{MISTAKE}{error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
