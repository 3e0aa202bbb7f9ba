"""A metric that is added to METRICS reaches every view, with its direction, label and unit."""

from dataclasses import replace

import numpy as np
import pytest
from records import dataset, make_record

from pipeline import load_results
from pipeline.analysis import metrics
from pipeline.analysis.metrics import METRICS, Metric
from pipeline.display.text import label
from pipeline.record.schema import Published, Sweep
from pipeline.report.build import build_report
from pipeline.report.scores import summary_table
from pipeline.report.terminal import side_by_side
from pipeline.results.comparisons import by_metric
from pipeline.results.frames import Results
from pipeline.tracking.runs import planned_runs

pytestmark = pytest.mark.usefixtures("undrawn")
SKILL = Metric(
    "skill",
    "skill score",
    "regression",
    ("points",),
    lambda fit, y: 10 - metrics.rmse(fit, y),
    "marks",
    higher_is_better=True,
    bounds=(-np.inf, 10),
)
ERRORS = {"bagging": [4, 5.2, 6], "independent": [2, 3.01, 4], "ncl": [1, 2, 3]}


@pytest.fixture
def add_first():
    """Put a metric at the head of METRICS, where it decides."""
    before = dict(METRICS)

    def set_metrics(*first):
        METRICS.clear()
        METRICS.update({metric.name: metric for metric in first} | before)

    yield set_metrics
    set_metrics()


def record_of(folder, **options):
    def change(arm, split, outcome):
        return replace(outcome, final=0 * outcome.final + outcome.y + ERRORS[arm.method][split])

    defaults = {"datasets": [dataset("a")], "trials": 0, "repeats": 0}
    return make_record(folder, methods=ERRORS, change=change, **defaults | options)


def test_the_highest_score_wins_where_higher_is_better(tmp_path, add_first):
    add_first(SKILL)
    record = record_of(
        tmp_path / "one",
        sweeps=[Sweep(name="s", grid={"lam": [0, 1]})],
        published=[Published(dataset="a", metric="skill", published=7.5, source="Them")],
    )
    results = build_report(record.folder)
    (comparison,) = results.deciding
    assert comparison.placed == ["ncl", "independent", "bagging"]
    assert by_metric([comparison])[0].ranking.mean_ranks.tolist() == [3, 2, 1]
    best, second, _ = comparison.verdicts.values()
    assert (best.verdict, best.difference) == ("best", pytest.approx(1.00333, abs=1e-5))
    assert (second.verdict, second.low < second.difference < second.high < 0) == ("behind", True)
    assert [verdict.verdict for verdict in comparison.baseline_verdicts] == ["ahead"]
    errors = results.leaderboard.frame["relative_error"]
    assert list(errors) == pytest.approx([1, 9.01 / 6, 15.2 / 6])
    assert label("skill", comparison.dataset) == "skill score (marks)"

    page = (record.folder / "report.html").read_text(encoding="utf-8")
    assert "is above every published value on 1 of 1" in page
    assert (record.folder / "tables" / "summary_rmse.md").exists()
    assert load_results(record.folder)["sweep_s"]["test_skill"].max() == pytest.approx(9)
    assert next(planned_runs(Results(record))).metrics["skill"] == pytest.approx(10 - 15.2 / 3)
    other = record_of(tmp_path / "two")
    assert "Above 0 favours" in side_by_side([record.folder, other.folder])[1].caption


def test_a_metric_that_accepts_no_stored_prediction_changes_no_table(tmp_path, monkeypatch):
    def tables():
        build_report(tmp_path)
        return {path.name: path.read_bytes() for path in tmp_path.glob("tables/*")}

    record_of(tmp_path)
    before = tables()
    monkeypatch.setitem(METRICS, "skill", replace(SKILL, accepts=()))
    assert tables() == before


def test_a_method_without_the_deciding_metric_is_named_and_not_placed(tmp_path, add_first):
    add_first(SKILL)
    results = Results(record_of(tmp_path))
    for reduction in results.arms[-1].splits.values():
        del reduction.scores["skill"]
    (comparison,) = results.deciding
    assert comparison.placed == ["independent", "bagging"]
    assert by_metric([comparison])[0].methods == ["bagging", "independent"]
    assert comparison.verdicts["ncl"][2:4] == ("unsure", None)
    assert summary_table([comparison]).frame["ncl"].item() == "–"
    assert "skill" not in [*planned_runs(results)][-4].metrics


def test_a_deciding_metric_that_no_method_has_gives_a_report(tmp_path, add_first):
    add_first(replace(SKILL, accepts=()))
    build_report(record_of(tmp_path).folder)
    assert "no method has a score" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_an_undefined_score_is_not_a_divergence(tmp_path, monkeypatch):
    monkeypatch.setitem(METRICS, "skill", replace(SKILL, score=lambda *_: np.nan))
    summary = load_results(record_of(tmp_path).folder)["summary"].query("method == 'ncl'")
    assert summary[["n_splits", "n_diverged"]].values.tolist() == [[3, 0]] * 3 + [[0, 0]]
