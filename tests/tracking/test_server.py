"""Tracking to a real `mlflow server` on loopback."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import pandas as pd
import pytest
import requests
from browser import browser_page, needs_browser
from numpy.testing import assert_equal
from playwright.sync_api import expect
from records import make_record
from tracking.ensembles import ROWS, curve, recorded, store_models
from tracking.stores import (
    SMALL,
    artifact,
    client_of,
    contents,
    history,
    runs_of,
    start,
    wait_for,
    write_figures,
)
from werkzeug import Request, Response
from werkzeug.serving import make_server

from pipeline.errors import InputError
from pipeline.record.files import digest
from pipeline.record.schema import Sweep
from pipeline.results.frames import Results
from pipeline.tracking import client as connection
from pipeline.tracking.runs import planned_runs
from pipeline.tracking.sync import track
from pipeline.tracking.views import planned_views

# Debian keeps PostgreSQL's programs off PATH.
INITDB = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default="")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as reserved:
        return reserved.getsockname()[1]


@contextmanager
def mlflow_server(home, port, database=None):
    def answers():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    options = {
        "--backend-store-uri": database or f"sqlite:///{home}/mlflow.db",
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


@pytest.mark.browser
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


@pytest.fixture(scope="module")
def served(tmp_path_factory, empty_database):
    home = tmp_path_factory.mktemp("server")
    (home / "mlflow.db").write_bytes(empty_database.read_bytes())
    with mlflow_server(home, port := free_port()):
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
def mlflow_2(served):
    """The real server behind a proxy that lacks the calls and has the limits of MLflow 2."""

    @Request.application
    def proxy(request):
        if re.search("logged-models|runs/outputs|delete-experiment-tag|server-info", request.path):
            return Response("<!doctype html><title>404 Not Found</title>", 404)
        if request.path.endswith("-tag") and len(request.json["value"]) > 5000:
            return Response(json.dumps({"error_code": "INVALID_PARAMETER_VALUE"}), 400)
        headers = {"Content-Type": request.content_type}
        answer = requests.request(
            request.method, served + request.full_path, data=request.get_data(), headers=headers
        )
        return Response(answer.content, answer.status_code)

    with make_server("127.0.0.1", 0, proxy, threaded=True) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.port}"
        server.shutdown()


@pytest.mark.browser
def test_an_mlflow_2_server_gets_all_but_the_list_of_models(tmp_path, mlflow_2, monkeypatch):
    import mlflow

    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_2)
    grid = {digest(at) * 3: [1] for at in range(12)}
    sweeps = [Sweep(name="wide", grid=grid)]
    make_record(tmp_path, name="old", sweeps=sweeps, **SMALL)
    assert track(tmp_path).endswith("6 added")
    record = store_models(tmp_path, {"curve": curve()}, name="old")
    assert "2 added, 6 removed. The server is older than MLflow 3" in track(tmp_path)
    assert "2 unchanged" in track(tmp_path)
    run = runs_of(mlflow_2, name="old")["curve · ncl"]
    model = mlflow.pyfunc.load_model(f"runs:/{run.info.run_id}/model")
    rows = pd.DataFrame(curve().x[:ROWS], columns=["x1", "x2", "x3", "x4"])
    assert model.predict(rows) == pytest.approx(recorded(record, "curve"))


@pytest.mark.browser
@needs_browser
def test_a_server_keeps_notes_and_offers_the_views_in_its_menu(tmp_path, served, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", served)
    store_models(tmp_path, {"curve": curve()})
    write_figures(tmp_path, ("old", "", []))
    track(tmp_path)
    client, run = client_of(served), runs_of(served)["curve · ncl"]
    client.set_tag(run.info.run_id, "mlflow.note.content", "For the paper")
    write_figures(tmp_path, ("new", "", []))
    assert track(tmp_path).endswith("1 updated, 1 unchanged")
    figures = [file.path for file in client.list_artifacts(run.info.run_id, "figures")]
    assert figures == ["figures/captions.txt", "figures/new.png"]
    store_models(tmp_path, {"curve": curve()}, seed=1)
    assert track(tmp_path).endswith("2 replaced")
    replaced, run = run.info.run_id, runs_of(served)["curve · ncl"]
    with browser_page(served) as page:
        experiment = run.info.experiment_id
        page.goto(f"{served}/#/experiments/{experiment}/runs?workflowType=machine_learning")
        page.get_by_role("button", name="Views").click()
        page.get_by_text("Methods on curve").click()
        expect(page.get_by_text("2 matching runs")).to_be_visible()
        expect(page.get_by_text(str(run.data.metrics["rmse"])).first).to_be_visible()
        page.get_by_role("link", name="curve · ncl", exact=True).click()
        expect(page.get_by_text("For the paper")).to_be_visible()
        page.goto(f"{served}/#/experiments/{experiment}/runs/{replaced}")
        expect(page.get_by_role("heading", name="OUTDATED: curve · ncl")).to_be_visible()


@pytest.fixture
def postgresql():
    """The address of a new database on loopback. PostgreSQL refuses to run as root."""
    port, user = free_port(), "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as home:
        if user:
            shutil.chown(home, user)

        def pg_ctl(*arguments):
            command = [Path(INITDB).resolve().with_name("pg_ctl"), "-D", "data", *arguments]
            subprocess.run(command, cwd=home, user=user, check=True)

        pg_ctl("init", "-o", "--username me --auth trust --encoding UTF8 --no-locale --no-sync")
        pg_ctl("start", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k '' -F")
        yield f"postgresql+psycopg2://me@127.0.0.1:{port}/postgres"
        pg_ctl("stop", "-m", "immediate")


@pytest.mark.browser
@pytest.mark.skipif(not INITDB, reason="PostgreSQL is not installed")
def test_a_server_on_postgresql_holds_what_a_local_store_does(
    folder, tmp_path, postgresql, monkeypatch
):
    import mlflow

    # PostgreSQL, unlike SQLite, refuses a text that is longer than its column.
    long = "é'%" + "x" * 300
    sweeps = [Sweep(name="s", grid={"n_members": [10, 2], "text": ["x" * 7000]})]
    record = make_record(folder, sweeps=sweeps, **SMALL | {"methods": ["ncl", "single"]})
    first, second = record.read_trials(arm := record.plan.arms[0], 0)
    record.write_trials(arm, 0, [first, second.model_copy(update={"value": None})])
    track(folder)
    with mlflow_server(tmp_path, port := free_port(), postgresql):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := f"http://127.0.0.1:{port}")
        assert track(folder).endswith("13 added")
        assert_equal(contents(uri), contents(folder))  # with NaN for the diverged trial
        client, split = client_of(uri), "houses · ncl · split 0"
        assert_equal(*(history(at, runs_of(at)[split], "trials/value") for at in (uri, folder)))
        experiment = runs_of(uri)[split].info.experiment_id
        for view in planned_views(record.plan, [*planned_runs(Results(record))]):
            order = [f"{view.order} {'ASC' if view.ascending else 'DESC'}"]
            rows = client.search_runs([experiment], view.search, order_by=order)
            local = client_of(folder).search_runs(["1"], view.search, order_by=order)
            assert [run.info.run_name for run in rows] == [run.info.run_name for run in local]
            assert len(rows) == len(view.runs)

        stored = store_models(folder, {long: curve()})
        assert track(folder).endswith("2 added, 13 removed")
        (old,) = client.search_runs([experiment], "tags.kind = 'method'")
        client.set_tag(old.info.run_id, "mlflow.note.content", "For the paper")
        client.create_registered_model("best")
        client.create_model_version("best", f"{old.info.artifact_uri}/model", old.info.run_id)
        expected = recorded(stored, long)
        store_models(folder, {long: curve()}, seed=1)
        assert track(folder).endswith("2 replaced")
        (new,) = client.search_runs([experiment], "tags.kind = 'method'")
        assert new.data.tags["mlflow.note.content"] == "For the paper"
        assert client.get_run(old.info.run_id).info.run_name.startswith("OUTDATED: é'%")
        rows = pd.DataFrame(curve().x[:ROWS], columns=["x1", "x2", "x3", "x4"])
        assert mlflow.pyfunc.load_model("models:/best/1").predict(rows) == pytest.approx(expected)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", postgresql)
    assert track(folder).endswith("2 unchanged")


def test_a_silent_server_is_given_up_and_its_password_is_not_shown(record, monkeypatch):
    monkeypatch.setattr(connection, "_ANSWER_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:made-up-word@{address}")
        with pytest.raises(InputError, match=f"http://{address}: .*timed out") as caught:
            track(record.folder)
    assert "made-up-word" not in str(caught.value)
