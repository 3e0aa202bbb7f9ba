"""`nclbench ui`, and its links in a real browser."""

import os
import re
import shutil
import signal
import socket
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import takewhile
from tempfile import TemporaryFile
from urllib.parse import urlsplit

import pytest
from browser import browser_page, needs_browser
from playwright.sync_api import expect
from records import dataset, make_record
from tracking.stores import SMALL, runs_of, start, write_figures

from pipeline.display.figures import looks
from pipeline.errors import InputError
from pipeline.record.schema import Sweep, Tracking, Tuning
from pipeline.record.store import Record
from pipeline.results.frames import Results
from pipeline.tracking.dashboard import serve
from pipeline.tracking.runs import planned_runs

METHODS, CANCER = "One row a dataset and method", "breast-cancer-diagnostic"
SECOND = "mes résultats #1 (100%20)"


@contextmanager
def dashboard(*folders, cache):
    """The printed links, as a list for each title. Ctrl-C must end all that the command began."""
    environment = os.environ | dict.fromkeys(
        ("XDG_CACHE_HOME", "XDG_DATA_HOME", "HOME"), str(cache)
    )
    # As in a terminal: a shell's background job, such as a CI step, inherits an ignored Ctrl-C.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    options = {"env": environment, "start_new_session": True, "preexec_fn": heed}
    with TemporaryFile("w+") as errors, start("ui", *folders, stderr=errors, **options) as process:
        try:
            printed = "".join(takewhile(lambda line: "Ctrl-C" not in line, process.stdout))
            links = {}
            for title, link in re.findall(r"^ *(\S.*)\n +(http://\S+)$", printed, re.MULTILINE):
                links.setdefault(title, []).append(link)
            yield links
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 0
            errors.seek(0)
            assert not errors.read()
            with pytest.raises(ProcessLookupError):
                os.killpg(process.pid, 0)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def tiny_errors(arm, split, outcome):
    """Shrink the single network's errors on houses until they are printed with an exponent."""
    if (arm.dataset, arm.method) != ("houses", "single"):
        return outcome
    return replace(outcome, final=outcome.y + 3e-7 * (outcome.final - outcome.y))


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("dashboard")


@pytest.fixture(scope="module")
def opened(home):
    """A page of 1280 pixels, the links, and the runs that two folders should have."""
    record = make_record(
        home / "first",
        datasets=[
            dataset("houses", splits=2),
            dataset(CANCER, task="classification", splits=1),
        ],
        methods=["bagging", "independent", "ncl"],
        sweeps=[Sweep(name="size", grid={"n_members": [10, 2]})],
        trials=2,
        tracking=Tracking(trials="all"),
    )
    by_auc = Tuning(trials=2, class_metric="auc")
    arms = tuple(arm.model_copy(update={"tuning": by_auc}) for arm in record.plan.arms)
    record.write_plan(record.plan.model_copy(update={"arms": arms}))
    write_figures(first := record.folder, ("bars", "houses", []))
    # A copy has the same name and identity.
    second = home / SECOND
    shutil.copytree(first / "record", second / "record")
    options = SMALL | {"methods": ["<b>mine</b>", "single"], "change": tiny_errors}
    make_record(second, **options)
    runs = {run.name: run for at in (second, first) for run in planned_runs(Results(Record(at)))}
    with dashboard(first, second, cache=home / "cache") as links:
        address = urlsplit(links[METHODS][0])
        assert address.hostname == "127.0.0.1"
        with browser_page(f"http://{address.netloc}") as page:
            page.set_viewport_size({"width": 1280, "height": 800})
            yield page, links, runs


def in_browser(test):
    return pytest.mark.browser(needs_browser(test))


def visit(page, link):
    page.goto("about:blank")
    page.goto(link)


def expect_cell(page, column, value):
    """The whole cell is on the screen."""
    cell = page.locator(f'.ag-cell[col-id="{column}"]').filter(has_text=str(value)).first
    expect(cell).to_be_in_viewport(ratio=0.95)


def expect_metric(page, run, name):
    expect_cell(page, f"metrics.`{name}`", run.metrics[name])


def expect_rows(page, names, of=None):
    """The table has these runs, in this order from the top of the screen."""
    expect(page.get_by_text(re.compile(f"^{of or len(names)} matching run"))).to_be_visible()
    for at, name in enumerate(names):
        row = page.locator(f'.ag-row[row-index="{at}"]')
        expect(row.get_by_role("link", name=name, exact=True)).to_be_visible()


def cell_in_row(page, at, column):
    return page.locator(f'.ag-row[row-index="{at}"] .ag-cell[col-id="{column}"]')


def first_scatter(page):
    """Its points as (x, y, colour)."""
    plot = page.locator(".js-plotly-plot").first
    expect(plot.locator(".point")).to_have_count(6)
    x, y, colours = plot.evaluate("({data: [t]}) => [t.x, t.y, t.marker.color]")
    return set(zip(x, y, colours, strict=True))


@in_browser
def test_the_first_table_shows_the_errors_and_survives_back_and_a_reload(opened):
    page, links, runs = opened

    def expect_the_view():
        expect(page.get_by_text("6 matching runs")).to_be_visible()
        expect_metric(page, runs["houses · ncl"], "rmse")
        expect_metric(page, runs[f"{CANCER} · ncl"], "error_rate")
        name = page.get_by_role("link", name=f"{CANCER} · independent")
        assert name.evaluate("link => link.scrollWidth <= link.clientWidth")

    visit(page, links[METHODS][0])
    expect_the_view()
    page.locator('.ag-header-cell[col-id="metrics.`rmse`"]').get_by_text("rmse").click()
    houses = [f"houses · {method}" for method in ("bagging", "independent", "ncl")]
    houses.sort(key=lambda name: -runs[name].metrics["rmse"])
    expect_rows(page, houses, of=6)
    page.get_by_role("link", name="houses · ncl").click()
    expect(page.get_by_text("About this run")).to_be_visible()
    expect(page.get_by_role("link", name="Model registry")).to_be_visible()  # not in the GenAI half
    run = re.search("/runs/([0-9a-f]{32})", page.url)[1]
    path = f"get-artifact?run_uuid={run}&path=figures/bars.png"
    assert page.request.get(page.url.partition("#")[0] + path).body() == b"bars"
    for leave in (page.go_back, page.reload):
        leave()
        expect_the_view()
        expect_rows(page, houses, of=6)


@in_browser
def test_a_sweep_charts_the_decomposed_error_in_one_colour_a_method(opened):
    page, links, runs = opened
    colours = looks(["bagging", "independent", "ncl"])
    expected = {
        (run.params["n_members"], run.metrics["resampled_mse"], colours[run.tags["method"]].color)
        for run in runs.values()
        if run.tags.get("grid") == "houses/size"
    }
    visit(page, links["Sweep size on houses"][0])
    assert first_scatter(page) == expected
    points = [f"{method} · sweep size: n_members={size}" for method in colours for size in (2, 10)]
    expect_rows(page, [f"houses · {point}" for point in points])
    page.get_by_role("link", name="houses · ncl · sweep size: n_members=2").first.click()
    expect(page.get_by_text("About this run")).to_be_visible()
    for leave in (page.go_back, page.reload):
        leave()
        assert first_scatter(page) == expected


@in_browser
def test_a_datasets_view_has_each_splits_settings_and_says_whose_a_method_shows(opened):
    page, links, runs = opened
    for name, metrics in {
        "houses": ["rmse", "bias2", "variance", "covariance"],
        CANCER: ["error_rate", *(f"cross_entropy/{t}" for t in ("bias", "variance", "diversity"))],
    }.items():
        splits = [f"split {at}" for at in range(2 if name == "houses" else 1)]
        rows = [
            (runs[" · ".join([name, method, *split])], split)
            for method in ("bagging", "independent", "ncl")
            for split in ([], *([one] for one in splits))
        ]
        visit(page, links[f"Methods on {name}"][0])
        expect_rows(page, [run.name for run, _ in rows])
        for at, (run, split) in enumerate(rows):
            cells = {f"params.`{key}`": run.params[key] for key in ("lam", "n_members", "n_hidden")}
            cells["tags.`method`"] = run.tags["method"]
            cells["tags.`scores_of`"] = split[0] if split else f"mean of {len(splits)}"
            cells[f"metrics.`{metrics[0]}`"] = f"{run.metrics[metrics[0]]!r}".removesuffix(".0")
            if not split:
                cells["params.`settings_of`"] = "split 0" if splits[1:] else "all splits"
            for column, text in cells.items():
                expect(cell_in_row(page, at, column)).to_have_text(text)
                expect(cell_in_row(page, at, column)).to_be_in_viewport(ratio=0.95)
        for method in ("bagging", "ncl"):
            for metric in metrics:
                expect_metric(page, runs[f"{name} · {method}"], metric)


@in_browser
def test_a_number_is_never_cut_before_its_exponent(opened):
    page, links, _ = opened
    visit(page, links[METHODS][1])
    expect_rows(page, ["houses · <b>mine</b>", "houses · single"])
    page.get_by_role("button", name="Columns").click()
    page.get_by_placeholder("Search columns").fill("mae")
    page.get_by_role("dialog").get_by_text("mae", exact=True).first.click()
    page.keyboard.press("Escape")
    page.set_viewport_size({"width": 2600, "height": 800})
    for metric in ("rmse", "rmse_se", "mae"):  # The last is not among the view's own columns.
        cell = cell_in_row(page, 1, f"metrics.`{metric}`")
        expect(cell).to_have_text(re.compile(r"\.\d{10,}e-[789]$"))
        assert cell.evaluate("cell => cell.scrollWidth <= cell.clientWidth")
    page.set_viewport_size({"width": 1280, "height": 800})


@in_browser
def test_the_best_trial_is_first_whichever_way_its_metric_points(opened):
    page, links, runs = opened
    for name, metric, sign in (("houses", "validation_mse", 1), (CANCER, "validation_auc", -1)):
        trials = [f"{name} · ncl · split 0 · trial {number}" for number in (0, 1)]
        visit(page, links[f"Trials of ncl on {name}"][0] if name == CANCER else links[METHODS][0])
        if name != CANCER:
            page.get_by_role("button", name="One row a dataset").click()
            page.get_by_text("Trials of ncl on houses", exact=True).click()
        expect_rows(page, sorted(trials, key=lambda trial: sign * runs[trial].metrics[metric]))


@in_browser
def test_each_study_has_a_view_and_back_returns_from_one_to_another(opened):
    page, links, _ = opened
    visit(page, links[f"Trials of ncl on {CANCER}"][0])
    expect(page.locator(".parcoords .dimension")).to_have_count(5)
    page.get_by_role("button", name=f"Trials of ncl on {CANCER}").click()
    page.get_by_text("Trials of bagging on houses, split 1").click()
    expect(page.get_by_role("link", name="houses · bagging · split 1 · trial")).to_have_count(2)
    expect(page.get_by_text("2 matching runs")).to_be_visible()
    page.go_back()
    expect(page.locator(".parcoords .dimension")).to_have_count(5)
    page.go_forward()
    expect(page.get_by_role("link", name="houses · bagging · split 1 · trial")).to_have_count(2)
    page.locator('label:has(input[value="CHART"])').click()
    expect(page.locator(".parcoords .dimension")).to_have_count(4)


@in_browser
def test_the_table_of_several_experiments_has_their_names_and_errors(opened):
    page, links, runs = opened
    visit(page, links["Every experiment's methods in one table"][0])
    for _ in ("opened", "reloaded"):
        expect(page.get_by_text("8 matching runs")).to_be_visible()
        expect(page.get_by_role("link", name="houses · <b>mine</b>")).to_be_visible()
        for at, folder in ((0, "first"), (3, SECOND)):
            expect(cell_in_row(page, at, "attributes.`Experiment Name`")).to_have_text(folder)
        expect_metric(page, runs["houses · <b>mine</b>"], "rmse")
        expect_metric(page, runs[f"{CANCER} · ncl"], "error_rate")
        page.reload()
    visit(page, links[METHODS][0])
    page.get_by_role("button", name="One row a dataset").click()
    expect(page.get_by_text("Methods on houses")).to_be_visible()
    expect(page.get_by_text("Every experiment")).to_have_count(0)


@in_browser
def test_a_description_is_in_the_folders_own_store_as_soon_as_it_is_saved(opened, home):
    page, links, _ = opened
    visit(page, links[METHODS][0])
    page.get_by_role("link", name="houses · bagging").click()
    page.get_by_role("button", name="Edit description").click()
    page.locator("textarea").fill("For the paper")
    with page.expect_response(re.compile("runs/set-tag")):
        page.get_by_role("button", name="Save").click()
    tags = runs_of(home / "first")["houses · bagging"].data.tags
    assert tags["mlflow.note.content"] == "For the paper"


def test_a_busy_port_is_refused_before_any_tracking(tmp_path):
    folder = make_record(tmp_path, **SMALL).folder
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        with pytest.raises(InputError, match=f"port {port}: Address already in use.*--port"):
            serve([folder], port)
    assert not (folder / "mlflow.db").exists()
