"""A worker: `python -m pipeline.stages`. It runs the jobs that it is sent, one after another.

Each job comes as a line of JSON on standard input, and events go back as lines on standard output.
The worker ends at once when that input closes, so it cannot outlive the process that started it.
"""

import contextlib
import json
import os
import queue
import signal
import sys
import threading
import traceback
from pathlib import Path
from typing import Any

from pipeline.errors import MISTAKE, InputError

ONE_THREAD = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "LOKY_MAX_CPU_COUNT")


def main() -> None:
    # Before the libraries load. It also holds for those that load later.
    os.environ.update(dict.fromkeys(ONE_THREAD, "1"))
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # The pipes are moved aside, so that a user's code may read and print as it likes.
    orders, events = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    tasks: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()

    def listen() -> None:
        for line in orders:
            tasks.put(json.loads(line))
        os._exit(0)

    def tell(**event: Any) -> None:
        print(json.dumps(event), file=events, flush=True)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        task, ending = tasks.get(), {}
        try:
            _run(task, tell)
        except InputError as error:
            ending = {"cause": str(error), "mistake": True}
        except Exception as error:
            ending = {"cause": f"{type(error).__name__}: {error}", "mistake": False}
            with contextlib.suppress(OSError):  # The disk may be full.
                traceback.print_exc()
        with contextlib.suppress(OSError):
            if ending:
                print(f"{MISTAKE}{ending['cause']}", file=sys.stderr)
            sys.stdout.flush()
        tell(ended=True, **ending)


def _run(task: dict[str, Any], tell: Any) -> None:
    log = os.open(task["log"], os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.close(log)
    from pipeline.record.store import Record
    from pipeline.stages.markers import all_jobs, mark_done
    from pipeline.stages.training import Attempt
    from pipeline.stages.work import run_job

    record = Record(Path.cwd())
    jobs = [job for job in all_jobs(record) if job.marker == task["marker"]]
    if not jobs:
        raise InputError("the experiment or the code changed during the run. Run it again")
    run_job(record, jobs[0], task["threads"], Attempt(task["skip"], task["careful"], tell))
    if not task["skip"]:
        mark_done(record, jobs[0])


if __name__ == "__main__":
    main()
