"""The report's files, and its page in a real browser."""

import html
import json
import shutil
from dataclasses import replace

import pandas as pd
import pytest
from browser import browser_page, needs_browser
from records import dataset, make_record
from running import command

from pipeline import load_results
from pipeline.record.schema import Sweep
from pipeline.record.versions import RISEN
from pipeline.report import build
from pipeline.report.build import build_report
from pipeline.report.terminal import print_summary

AWKWARD = r"<img src=x onerror=alert(1)> $\x$ ../é"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    record = make_record(
        tmp_path_factory.mktemp("page"),
        datasets=[dataset(AWKWARD), dataset("kinds", task="classification")],
        methods=["independent", "ncl", "ridge"],
        sweeps=[Sweep(name="lam", grid={"lam": [0, 0.5, 1]})],
        checkpoints=2,
        missing=[("kinds", "ridge", 1)],
        diverged=[("kinds", "ncl", 2)],
    )
    build_report(record.folder)
    return record.folder


def test_the_files_hold_what_load_results_gives(folder):
    frames = load_results(folder)
    assert {path.stem for path in (folder / "tables").glob("*.csv")} == set(frames)
    for name, frame in frames.items():
        written = pd.read_csv(folder / "tables" / f"{name}.csv")
        pd.testing.assert_frame_equal(written, frame, check_dtype=False, check_exact=True)


def test_every_figure_is_a_png_and_a_vector_pdf_inside_the_folder(folder):
    stems = [each["stem"] for each in json.loads((folder / "figures/index.json").read_bytes())]
    assert len(set(stems)) == len(stems)
    kinds = {
        "differences",
        "decomposition",
        "diversity",
        "sweep",
        "tuning",
        "cost",
        "checkpoints",
    }
    assert kinds <= {stem.partition("_")[0] for stem in stems}
    for stem in stems:
        assert (folder / "figures" / f"{stem}.png").read_bytes().startswith(b"\x89PNG")
        assert b"/Subtype /Image" not in (folder / "figures" / f"{stem}.pdf").read_bytes()


@pytest.mark.browser
@needs_browser
def test_the_page_stands_alone_leads_with_the_answer_and_runs_no_name(folder):
    address = (folder / "report.html").as_uri()
    with browser_page(address) as page:
        page.goto(address)
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        opening = page.inner_text("body")[:2500]
    assert (
        opening.index("Over 2 datasets") < opening.index("relative error") < opening.index(AWKWARD)
    )
    assert "results are missing: ridge (on kinds" in opening
    assert "since the final fit diverged: ncl (on kinds" in opening


def test_a_removed_method_leaves_every_file_and_a_users_notes_stay(folder, tmp_path, undrawn):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    (tmp_path / "tables" / "notes.txt").write_text("ridge")
    make_record(tmp_path, datasets=[dataset("a")], methods=["ncl"], trials=0, repeats=0)
    build_report(tmp_path)
    files = [*tmp_path.glob("tables/*"), tmp_path / "figures" / "index.json"]
    assert [path.name for path in files if b"ridge" in path.read_bytes()] == ["notes.txt"]
    assert not list(tmp_path.glob("figures/sweep*"))


def test_a_record_with_no_results_yet_gives_a_page_that_says_so(tmp_path):
    make_record(tmp_path, change=lambda *_: None)
    build_report(tmp_path)
    assert "no method has a score" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert len(load_results(tmp_path)["missing"]) == 2 * 4 * 3


def test_the_page_shows_every_figure_and_its_tables(folder):
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert page.count("<figure") == len(json.loads((folder / "figures/index.json").read_bytes()))
    assert "Test RMSE: mean ± standard error" in page


@pytest.mark.parametrize(
    ("step", "error"), [("render_all", KeyboardInterrupt), ("render_page", OSError)]
)
def test_a_failure_while_drawing_leaves_the_last_report_whole(
    folder, tmp_path, undrawn, monkeypatch, step, error
):
    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    def fail(*_):
        raise error

    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    make_record(tmp_path, datasets=[dataset("a")], methods=["ncl"], trials=0, repeats=0)
    before = files()
    monkeypatch.setattr(build, step, fail)
    with pytest.raises(error):
        build_report(tmp_path)
    assert files() == before


def test_older_results_are_kept_and_named_in_one_warning(tmp_path, capsys, undrawn):
    def change(arm, split, outcome):
        older = (arm.method, split) == ("ncl", 1) or (arm.method, arm.dataset) == ("single", "b")
        versions = {"splits": 1, "noise": RISEN["noise"][0] - older}
        return replace(outcome, metadata=outcome.metadata.model_copy(update={"versions": versions}))

    options = {"datasets": [dataset("a"), dataset("b")], "trials": 0, "repeats": 0}
    results = build_report(make_record(tmp_path, change=change, **options).folder)
    counts = results.outdated.groupby(["dataset", "method"]).size().to_dict()
    assert counts == {("a", "ncl"): 1, ("b", "ncl"): 1, ("b", "single"): 3}
    assert results.missing.empty
    print_summary(results)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    for text in (html.unescape(page), " ".join(capsys.readouterr().out.split())):
        assert text.count("`nclbench run --retrain` replaces them") == 1
        assert "ncl (on a and b) and single (on b)" in text
        assert RISEN["noise"][1] in text


def test_current_results_get_no_such_warning(folder):
    assert "--retrain" not in (folder / "report.html").read_text(encoding="utf-8")


def test_a_report_loads_nothing_that_trains(tmp_path):
    make_record(tmp_path, datasets=[dataset("a")], methods=["ncl", "independent"], repeats=0)
    program = (
        "import sys, pathlib, pipeline.tracking.runs\n"
        "from pipeline.report.build import build_report\n"
        "build_report(pathlib.Path(sys.argv[1]))\n"
        "print(sorted({'numba', 'torch', 'pipeline.models.loop'} & sys.modules.keys()))"
    )
    assert command("-c", program, tmp_path, cwd=tmp_path, program="python").endswith("[]\n")


def test_an_experiment_of_only_sweeps_opens_with_its_findings(tmp_path, capsys, undrawn):
    sweep = Sweep(name="size", grid={"max_parameters": [100], "lam": [0.9]}, analysis="size")
    options = {"trials": 0, "repeats": 0, "missing": [("a", "bagging", 0)], "sweeps": [sweep]}
    record = make_record(tmp_path, datasets=[*map(dataset, "abc")], **options)
    swept = tuple(arm for arm in record.plan.arms if arm.sweep)
    record.write_plan(record.plan.model_copy(update={"arms": swept}))
    print_summary(build_report(tmp_path))
    screen, page = capsys.readouterr().out, (tmp_path / "report.html").read_text(encoding="utf-8")
    first = "On a, independent against single is "
    assert screen.startswith(first)
    assert screen.count("\n") <= 20
    assert f"have {12 - screen.count(' against ')} more findings.\nWarning: 1 of 36" in screen
    parts = first, "have 4 more findings", "results are missing", "<h2>At equal", "<h2>Methods"
    assert sorted(parts, key=page.index) == list(parts)
    paper = (tmp_path / "tables/size_verdicts.md").read_text(encoding="utf-8")
    for row in pd.read_csv(tmp_path / "tables/size_effects.csv").itertuples():
        assert f"{row.verdict} | {row.effect:+.1%}".replace("-", "−") in paper
    assert (tmp_path / "tables/size_verdicts.tex").read_text(encoding="utf-8").count("\\label") == 6
