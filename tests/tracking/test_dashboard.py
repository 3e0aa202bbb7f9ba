"""`nclbench ui`, and its links in a real browser."""

import os
import re
import shutil
import signal
import socket
from contextlib import contextmanager
from functools import partial
from itertools import takewhile
from urllib.parse import urlsplit

import pytest
from browser import browser_page, needs_browser
from playwright.sync_api import expect
from records import make_record
from tracking.stores import SMALL, runs_of, start, write_figures

from pipeline.errors import InputError
from pipeline.record.schema import Sweep
from pipeline.tracking.dashboard import serve
from pipeline.tracking.sync import track


@contextmanager
def dashboard(*folders, cache):
    """The printed links, as a list for each title. Ctrl-C must end all that the command began."""
    environment = os.environ | {"XDG_CACHE_HOME": str(cache), "HOME": str(cache)}
    # As in a terminal: a shell's background job, such as a CI step, inherits an ignored Ctrl-C.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with start("ui", *folders, env=environment, start_new_session=True, preexec_fn=heed) as process:
        try:
            printed = "".join(takewhile(lambda line: "Ctrl-C" not in line, process.stdout))
            links = {}
            for title, link in re.findall(r"^ *(\S.*)\n +(http://\S+)$", printed, re.MULTILINE):
                links.setdefault(title, []).append(link)
            yield links
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 0
            with pytest.raises(ProcessLookupError):
                os.killpg(process.pid, 0)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


@needs_browser
def test_the_links_show_the_runs_of_several_folders_in_a_browser(tmp_path, folder):
    sweeps = [Sweep(name="strength", grid={"lam": [0, 1]})]
    first = make_record(tmp_path / "first", sweeps=sweeps, **SMALL).folder
    write_figures(first, ("bars", "houses", []))
    # A copy has the same name and identity.
    shutil.copytree(first / "record", folder / "record")
    make_record(folder, **SMALL | {"methods": ["<b>mine</b>"]})
    track(folder)
    rmse = runs_of(folder)["houses · <b>mine</b>"].data.metrics["rmse"]

    with dashboard(first, folder, cache=tmp_path / "cache") as links:
        methods = links["One row a dataset and method"]
        assert urlsplit(methods[0]).hostname == "127.0.0.1"
        with browser_page(methods[0].partition("#")[0]) as page:

            def visit(link):
                page.goto("about:blank")
                page.goto(link)

            visit(methods[1])
            expect(page.get_by_text("1 matching run")).to_be_visible()
            expect(page.get_by_role("link", name="houses · <b>mine</b>")).to_be_visible()
            expect(page.get_by_text(str(rmse))).to_be_visible()

            visit(links["Trials of ncl on houses"][0])
            expect(page.get_by_text("2 matching runs")).to_be_visible()
            expect(page.locator(".parcoords .dimension")).to_have_count(5)

            visit(links["Every experiment's methods in one table"][0])
            expect(page.get_by_text("2 matching runs")).to_be_visible()
            page.get_by_role("link", name="houses · ncl").click()
            page.wait_for_url(re.compile("/runs/[0-9a-f]{32}"))
            run = re.search("/runs/([0-9a-f]{32})", page.url)[1]
            path = f"get-artifact?run_uuid={run}&path=figures/bars.png"
            assert page.request.get(f"{methods[0].split('#')[0]}{path}").body() == b"bars"
        assert len(links["Sweep strength on houses"]) == 1
    assert not (first / "mlflow.db").exists()


def test_a_busy_port_is_refused_before_any_tracking(tmp_path):
    folder = make_record(tmp_path, **SMALL).folder
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        with pytest.raises(InputError, match=f"port {port}: Address already in use.*--port"):
            serve([folder], port)
    assert not (folder / "mlflow.db").exists()
