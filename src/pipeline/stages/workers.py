"""The processes that run jobs. One that has imported the libraries is kept for the next job."""

import json
import queue
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

Event = dict[str, Any]


class Worker:
    """See stages/__main__.py for the other end."""

    def __init__(self, folder: Path, environment: dict[str, str]) -> None:
        # -P keeps a user's own pipeline.py from shadowing ours.
        command = [sys.executable, "-P", "-m", "pipeline.stages"]
        pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(command, cwd=folder, env=environment, text=True, **pipes)
        self._events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()

    def send(self, **task: Any) -> None:
        with suppress(BrokenPipeError):  # Its death shows as the next event.
            print(json.dumps(task), file=self.process.stdin, flush=True)

    def next_event(self, seconds: float) -> Event:
        """Empty if there is none in that time. The last is `died`, with the exit status."""
        try:
            return self._events.get(timeout=seconds)
        except queue.Empty:
            status = self.process.poll()
            return {} if status is None else {"died": status}

    def end(self) -> None:
        """With any processes that a user's code started."""
        with suppress(psutil.Error):
            alive = self.process.poll() is None
            for child in psutil.Process(self.process.pid).children(recursive=True) if alive else []:
                child.kill()
        self.process.kill()
        self.process.wait()
        assert self.process.stdin
        with suppress(BrokenPipeError):
            self.process.stdin.close()

    def _listen(self) -> None:
        assert self.process.stdout
        with self.process.stdout as lines:
            for line in lines:
                with suppress(ValueError):  # Its last line may be cut short.
                    self._events.put(json.loads(line))
        self._events.put({"died": self.process.wait()})
