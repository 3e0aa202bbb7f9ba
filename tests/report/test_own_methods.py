"""A researcher's own method stands in the report as the built-in ones do."""

import re
from dataclasses import replace

import numpy as np
import pytest
from records import PROVENANCE, dataset, make_record, noted

from pipeline import decompose, decompose_diversity, load_results
from pipeline.data.table import Column, Table
from pipeline.display.blocks import FigureBlock, TableBlock, Text, walk
from pipeline.display.figures import render
from pipeline.record.schema import Sweep
from pipeline.report import protocol, warnings
from pipeline.report.provenance import environments
from pipeline.report.sections import Outline
from pipeline.report.terminal import print_summary
from pipeline.report.terms import decomposition_table, terms_table
from pipeline.results.arms import baseline_pairs
from pipeline.results.frames import Results, squared_shares
from pipeline.seeds import generator
from pipeline.studies import study_sections

REASON = "it averages probabilities, and the decomposition needs averaged logits"
ESTIMATOR = {"base": "", "baseline": "", "estimator": "mine.py:Mine"}
SPECS = {
    "stack": ESTIMATOR | {"baseline_method": "trees", "inputs": "raw"},
    "trees": ESTIMATOR | {"scale_target": True},
}
BOTH = [dataset("houses"), dataset("kinds", task="classification")]


def own_methods(arm, split, outcome):
    """Weight the members of stack, and store the classifiers of trees as one predictor."""
    outcome = noted(outcome, fit_cpu_seconds=0.5 + split + len(arm.method), predict_seconds=0.01)
    if arm.method not in SPECS:
        return outcome
    packages = PROVENANCE.packages | {f"lib{arm.method}": "1.0"}
    provenance = PROVENANCE.model_copy(update={"packages": packages})
    outcome = noted(outcome, provenance=provenance, engine="scikit-learn")
    if arm.method == "stack":
        ones, random = np.ones(outcome.final.shape[1]), generator("weights", split)
        return replace(
            outcome,
            final_weights=random.dirichlet(ones, 1),
            resampled_weights=random.dirichlet(ones, arm.resampling.repeats),
        )
    if outcome.metadata.prediction != "logits":
        return outcome
    whole = replace(outcome, final=outcome.final[:, :1], resampled=outcome.resampled[:, :1])
    return noted(whole, members_note=REASON, n_parameters=None)


def results_of(folder, change=own_methods, **options):
    options = {"datasets": BOTH, "methods": ("ncl", *SPECS), "specs": SPECS} | options
    record, rows = make_record(folder, change=change, **options), np.arange(200.0)
    table = Table(rows[:, None], rows, (Column("x", "number"),), "y")
    for data in record.plan.datasets.values():
        record.write_table(data, *table.to_arrays())
    return Results(record)


def blocks_of(results):
    return list(walk(Outline(results).sections(study_sections(results))))


def words_of(results):
    kinds = {Text: "text", FigureBlock: "caption", TableBlock: "caption"}
    return " ".join(
        getattr(block, kinds.get(type(block), "title"), "") for block in blocks_of(results)
    )


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return results_of(tmp_path_factory.mktemp("own"), diverged=[("houses", "stack", 1)])


def test_weighted_members_get_every_term_and_the_shares_add_up(results):
    regressor, classifier = (arm for arm in results.plan.arms if arm.method == "stack")
    outcome = results.record.read_outcome(regressor, 1)  # Its first resample diverged.
    terms = decompose(outcome.resampled[1:], outcome.y, weights=outcome.resampled_weights[1:])
    (row,) = results.decomposition.query("method == 'stack' and split == 1").to_dict("records")
    for name in (*terms.intervals, "effective_members", "n_members"):
        assert row[name] == getattr(terms, name)
    shares = squared_shares(results.decomposition)
    assert list(shares.drop(columns="total").sum(axis=1)) == pytest.approx(list(shares["total"]))
    assert "M is their effective number" in words_of(results)

    outcome = results.record.read_outcome(classifier, 0)
    rows = results.diversity.query("method == 'stack' and dataset == 'kinds' and split == 0")
    for loss in ("cross_entropy", "zero_one"):
        weights = outcome.resampled_weights
        terms = decompose_diversity(outcome.resampled, outcome.y, loss=loss, weights=weights).terms
        found = rows[(rows["loss"] == loss) & (rows["term"] != "collusion")]
        assert dict(zip(found["term"], found["value"], strict=True)) == terms


def test_unusable_members_get_one_note_and_no_diversity(results, capsys):
    note = (
        "trees counts as one predictor on kinds, with no covariance, ambiguity or diversity, "
        f"since {REASON}."
    )
    assert Text(note) in blocks_of(results)
    assert words_of(results).count(REASON) == 1
    print_summary(results)
    assert " ".join(capsys.readouterr().out.split()).count(f"Note: {note}") == 1
    terms = results.diversity.query("method == 'trees' and dataset == 'kinds'")["term"]
    assert set(terms) == {"expected_loss", "bias", "variance", "variance_effect"}


def test_resamples_that_differ_in_their_members_have_no_ambiguity(tmp_path):
    def change(arm, split, outcome):
        return replace(outcome, resampled=outcome.resampled.mean(axis=1, keepdims=True))

    results = results_of(tmp_path, change, methods=["trees"], datasets=BOTH[:1])
    assert results.decomposition["ambiguity"].isna().all()
    (note,) = warnings.members_notes(results)
    assert note.endswith("since its number of members differs between resamples.")


def test_the_rounded_terms_add_up_where_only_some_splits_have_members(tmp_path):
    def change(arm, split, outcome):
        whole = outcome.resampled.mean(axis=1, keepdims=True)
        return outcome if split else replace(outcome, resampled=whole)

    results = results_of(tmp_path, change, methods=["trees"], datasets=BOTH[:1])

    def means(cells):
        return [float(cell.split()[0].replace("−", "-")) for cell in cells]

    total, *shares = means(
        decomposition_table(results.plan, results.decomposition).frame.iloc[0, 3:7]
    )
    assert total == pytest.approx(sum(shares), abs=0.02)
    total, bias, variance, diversity = means(
        terms_table(results.plan, results.diversity).frame["trees"][:4]
    )
    assert total == pytest.approx(bias + variance - diversity, abs=0.02)
    assert "on some fits to houses" in warnings.members_notes(results)[0]


def test_a_named_baseline_gets_verdicts_and_an_effect_with_no_word_of_a_penalty(tmp_path):
    results = results_of(tmp_path, datasets=[*map(dataset, "abcde")], methods=list(SPECS))
    effects = load_results(tmp_path)["effects"]
    assert effects[["method", "baseline", "n_datasets"]].values.tolist() == [["stack", "trees", 5]]
    for comparison in results.deciding:
        assert [(one.method, one.other) for one in comparison.baseline_verdicts] == [
            ("stack", "trees")
        ]
    titles = " ".join(section.title for section in study_sections(results))
    assert not re.search("penalty|NCL|λ", titles + words_of(results))


@pytest.mark.parametrize(("named", "studied"), [("bagging", False), ("independent", True)])
def test_a_named_baseline_replaces_the_built_in_one(tmp_path, named, studied):
    results = results_of(
        tmp_path,
        datasets=BOTH[:1],
        methods=("ncl", "auto", "independent", "bagging"),
        specs={"ncl": {"baseline_method": named}, "auto": {"baseline_method": "bagging"}},
        sweeps=[Sweep(name="size", grid={"n_members": [2, 4]})],
    )
    pairs = {(one.arm.method, other.arm.method) for one, other in baseline_pairs(results.arms)}
    assert pairs == {("ncl", named), ("auto", "bagging")}
    tables = load_results(tmp_path)
    assert ("advantage" in tables, "steering" in tables) == (studied, False)


@pytest.mark.parametrize("older", [False, True])
def test_costs_are_in_cpu_time_unless_a_result_has_none(tmp_path, older):
    def change(arm, split, outcome):
        return outcome if older and arm.method == "ncl" else own_methods(arm, split, outcome)

    results = results_of(tmp_path, change, datasets=BOTH[1:])
    arm = results.plan.arms[1]
    trials = [t.model_copy(update={"cpu_seconds": 2}) for t in results.record.read_trials(arm, 0)]
    results.record.write_trials(arm, 0, trials)
    timing = load_results(tmp_path)["timing"].query("method == 'stack'")
    assert timing.iloc[0, -4:].to_dict() == pytest.approx(
        {
            "tune_seconds": 0.6,
            "fit_cpu_seconds": 5.5,
            "tune_cpu_seconds": 12,
            "predict_seconds": 0.01,
        }
    )
    assert timing["tune_cpu_seconds"][1:].isna().all()

    results = results_of(tmp_path / "untuned", change, datasets=BOTH[1:], trials=0)
    (block,) = (block for block in blocks_of(results) if getattr(block, "stem", "") == "cost_kinds")
    size, time = block.draw().axes
    assert [
        sum(np.isfinite(line.get_xdata()[0]) for line in axes.lines) for axes in (size, time)
    ] == [2, 3]
    assert time.get_xlabel() == f"{'' if older else 'CPU '}seconds to tune and fit"
    assert "There is no count of parameters for trees." in block.caption
    assert render(block.draw).png


def test_methods_with_libraries_of_their_own_share_one_environment(results):
    (environment,) = environments(results)
    assert environment["packages"] == {"libstack": "1.0", "libtrees": "1.0", "numpy": "2.4"}
    assert environment["results"] == 18
    assert "We used nclbench 0.1.0, libstack 1.0, libtrees 1.0 and numpy 2.4," in words_of(results)
    assert not [line for line in warnings.warnings(results) if "version" in line]


def test_a_mean_over_two_versions_of_a_library_is_warned_of(tmp_path):
    def change(arm, split, outcome):
        outcome = own_methods(arm, split, outcome)
        if (arm.dataset, arm.method, split) == ("kinds", "trees", 2):
            outcome.metadata.provenance.packages["libtrees"] = "2.0"
        return outcome

    results = results_of(tmp_path, change)
    assert [line for line in warnings.warnings(results) if "version" in line] == [
        "The means of trees (on kinds) mix versions: libtrees 1.0 and 2.0."
    ]
    assert [environment["results"] for environment in environments(results)] == [17, 1]


def test_the_protocol_says_what_each_estimator_was_given(results):
    rows = protocol.settings_table(results.plan, "").frame.values.tolist()
    assert ["inputs", "raw", "stack"] in rows
    assert ["inputs", "encoded and standardised", "trees"] in rows
    assert ["target", "in its own units", "stack, in regression"] in rows
    assert ["target", "standardised", "trees, in regression"] in rows
