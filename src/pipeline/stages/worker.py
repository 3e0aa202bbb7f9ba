"""A worker process, which runs the jobs that it is sent, and its parent's handle on it.

Each job comes as a line of JSON on standard input, and events go back as lines on standard output.
When that input closes or the worker dies, a small guard process kills the worker and all that it
started, so nothing outlives the run. It then saves what a user's code wrote, if the worker did not.
"""

import ctypes
import gc
import json
import math
import os
import queue
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import IO, Any

import psutil

from pipeline.errors import MISTAKE, InputError, MachineError

Event = dict[str, Any]
_PR_SET_CHILD_SUBREAPER = 36


class Worker:
    """The parent's handle on one worker. `main` is the other end."""

    def __init__(self, folder: Path, environment: dict[str, str]) -> None:
        # -P keeps a user's own pipeline.py from shadowing ours.
        command = [sys.executable, "-P", "-m", "pipeline.stages.worker"]
        pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(command, cwd=folder, env=environment, text=True, **pipes)
        self._events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()

    def send(self, **task: Any) -> None:
        with suppress(BrokenPipeError):  # Its death shows as the next event.
            print(json.dumps(task), file=self.process.stdin, flush=True)

    def next_event(self, seconds: float) -> Event:
        """Wait this long for an event, or return {}. The last is `died`, with the exit status."""
        try:
            return self._events.get(timeout=seconds)
        except queue.Empty:
            return {}

    def cpu_seconds(self) -> float:
        """Return the processor time that the worker and its children have used."""
        with suppress(psutil.Error):
            guard = psutil.Process(self.process.pid)
            return sum(sum(one.cpu_times()[:4]) for one in (guard, *guard.children(recursive=True)))
        return math.nan  # One of them has just ended.

    def end(self) -> None:
        """Have the guard kill the worker, and any processes that a user's code started."""
        assert self.process.stdin
        with suppress(BrokenPipeError):
            self.process.stdin.close()
        self.process.send_signal(signal.SIGCONT)
        with suppress(subprocess.TimeoutExpired):  # Python itself may have stalled as it started.
            self.process.wait(10)
        self.process.kill()

    def _listen(self) -> None:
        assert self.process.stdout
        with self.process.stdout as lines:
            for line in lines:
                with suppress(ValueError):  # Its last line may be cut short.
                    self._events.put(json.loads(line))
        self._events.put({"died": self.process.wait()})


def _kill_descendants() -> bool:
    """Kill every process below this one, and say whether there were any."""
    processes = psutil.Process().children(recursive=True)
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
    return bool(processes)


def _clear_workspaces(events: IO[str]) -> None:
    """Remove the workspaces that a worker left, and keep what was written in them.

    Each attempt gets a folder of its own, since the next one may write the same names.
    """
    events.seek(0)
    for event in map(json.loads, events):
        if Path(root := event["workspace"]["root"]).exists():
            from pipeline.plugins.workspace import keep_written

            folders = (Path(f"{event['written']}.stopped-{number}") for number in count(1))
            keep_written(next(one for one in folders if not one.exists()), **event["workspace"])
            shutil.rmtree(root)


def _fork_guard(workspaces: IO[str]) -> None:
    """Fork, and return in the child, which is the worker. The parent stays behind as its guard.

    The worker cannot clean up for itself after a crash, or while compiled code holds the GIL. It
    stays in the run's process group, so that Ctrl-Z reaches it.
    """
    if sys.platform == "linux":  # A process whose parent dies then becomes our child.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))
    if not (worker := os.fork()):
        return
    os.setsid()  # The guard survives what ends the run's process group, or a cluster's job.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)

    def await_closing() -> None:
        poller = select.poll()
        poller.register(0, select.POLLHUP)
        poller.poll()
        _kill_descendants()

    threading.Thread(target=await_closing, daemon=True).start()
    while (ended := os.wait())[0] != worker:
        pass
    while _kill_descendants():
        os.wait()
    with suppress(OSError, ValueError):  # The disk may be full, or the last event cut short.
        _clear_workspaces(workspaces)
    with suppress(BrokenPipeError):
        os.write(1, f"\n{json.dumps({'died': os.waitstatus_to_exitcode(ended[1])})}\n".encode())
    os._exit(0)


ONE_THREAD = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "LOKY_MAX_CPU_COUNT")


def fault_event(error: Exception) -> Event:
    """Describe an error as the fields of a `Fault`, and log its traceback if it is unexpected."""
    if isinstance(error, InputError):
        return {"cause": str(error), "mistake": True, "machine": isinstance(error, MachineError)}
    with suppress(OSError):  # The disk may be full.
        traceback.print_exception(error)
    return {"cause": f"{type(error).__name__}: {error}"}


def main() -> None:
    # Before the libraries load. It also holds for those that load later.
    os.environ.update(dict.fromkeys(ONE_THREAD, "1"))
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    gc.set_threshold(100_000)  # At the usual 700, collecting takes a quarter of the imports' time.
    workspaces = tempfile.TemporaryFile("w+")  # noqa: SIM115  (The guard reads it at the end.)
    _fork_guard(workspaces)
    # The pipes are moved aside, so that a user's code may read and print as it likes.
    orders, events = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    tasks: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()

    def listen() -> None:
        for line in orders:
            tasks.put(json.loads(line))
        os._exit(0)

    def tell(**event: Any) -> None:
        print(json.dumps(event), file=workspaces if "workspace" in event else events, flush=True)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        task, ending = tasks.get(), {}
        try:
            _run(task, tell)
        except Exception as error:
            ending = fault_event(error)
        with suppress(OSError):
            if ending:
                print(f"{MISTAKE}{ending['cause']}", file=sys.stderr)
            sys.stdout.flush()
        tell(ended=True, **ending)


def _run(task: dict[str, Any], tell: Any) -> None:
    log = os.open(task["log"], os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.close(log)
    from pipeline.stages.jobs import Attempt, find_job

    record, job = find_job(Path.cwd(), *task["job"])
    job.run(record, task["threads"], Attempt(task["skip"], task["careful"], tell))
    if not task["skip"]:
        job.mark_done(record)


if __name__ == "__main__":
    main()
