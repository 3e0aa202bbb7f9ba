"""Tracking to a real `mlflow server` on loopback."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress

import pytest
from records import make_record
from tracking.stores import SMALL, artifact, client_of, contents, runs_of, start, wait_for

from pipeline.errors import InputError
from pipeline.tracking import store
from pipeline.tracking.sync import track


@contextmanager
def mlflow_server(home, port):
    def answers():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    options = {
        "--backend-store-uri": f"sqlite:///{home}/mlflow.db",
        "--artifacts-destination": str(home / "served"),
        "--host": "127.0.0.1",
        "--port": str(port),
        "--workers": "1",
        "--uvicorn-opts": "--lifespan off",
    }
    process = subprocess.Popen(
        [sys.executable, "-m", "mlflow", "server", *(f"{k}={v}" for k, v in options.items())],
        cwd=home,
        env=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
        start_new_session=True,
    )
    try:
        wait_for(answers, process)
        yield
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def test_a_server_that_was_down_is_filled_later_despite_a_kill_and_a_race(
    folder, tmp_path, empty_database, monkeypatch
):
    make_record(folder, **SMALL | {"trials": 12})
    track(folder)
    home = tmp_path / "server"
    home.mkdir()
    (home / "mlflow.db").write_bytes(empty_database.read_bytes())
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        uri = f"http://127.0.0.1:{port}"
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        with pytest.raises(InputError, match=r"Connection refused.*`nclbench track`.*later"):
            track(folder)

    def begun():
        experiment = client_of(uri).get_experiment_by_name("made-up")
        return experiment and len(runs_of(uri)) > 1

    with mlflow_server(home, port):
        with start("track", folder) as killed:
            wait_for(begun, killed)
            killed.kill()
        assert len(runs_of(uri)) < 15
        processes = [start("track", folder) for _ in range(2)]
        accounts = [process.communicate()[0] for process in processes]
        assert sorted("15 unchanged" in " ".join(each.split()) for each in accounts) == [
            False,
            True,
        ]
        assert contents(uri) == contents(folder)
        served, local = (
            artifact(at, runs_of(at)["houses · ncl · split 0"], "trials.json")
            for at in (uri, folder)
        )
        assert served == local


def test_a_silent_server_is_given_up_and_its_password_is_not_shown(record, monkeypatch):
    monkeypatch.setattr(store, "_ANSWER_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:made-up-word@{address}")
        with pytest.raises(InputError, match=f"http://{address}: .*timed out") as caught:
            track(record.folder)
    assert "made-up-word" not in str(caught.value)
