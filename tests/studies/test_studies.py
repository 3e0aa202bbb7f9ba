"""Each study, on made-up records whose answers are known."""

import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from records import dataset, make_outcome, make_plan, make_trials
from scipy import stats

from pipeline.display.blocks import FigureBlock, TableBlock, Text, walk
from pipeline.display.figures import render
from pipeline.record.schema import Published, Sweep
from pipeline.record.store import Record
from pipeline.results.frames import Results
from pipeline.studies import STUDIES, study_sections

PUBLISHED = Path(__file__).parents[2] / "config" / "published"


class Studied:
    """`change(arm, split, outcome)` gives the outcome to store, or None; `keep(arm)` filters."""

    def __init__(self, folder, change=None, *, keep=lambda arm: arm.sweep, rows=20, **options):
        plan = make_plan(**{"trials": 0, "repeats": 0} | options)
        arms = tuple(filter(keep, plan.arms))
        plan = plan.model_copy(update={"arms": arms})
        record, self.stored = Record(folder), []
        record.write_plan(plan)
        for arm in plan.arms:
            for split in range(arm.n_splits):
                if trials := make_trials(arm, split):
                    record.write_trials(arm, split, trials)
                outcome = make_outcome(plan.datasets[arm.dataset], arm, split, trials, rows=rows)
                if outcome := change(arm, split, outcome) if change else outcome:
                    record.write_outcome(arm, split, outcome)
                    self.stored.append((arm, split, outcome))
        blocks = list(walk(study_sections(Results(record))))
        self.tables = {each.name: each.frame for each in blocks if isinstance(each, TableBlock)}
        self.figures = {each.stem: each for each in blocks if isinstance(each, FigureBlock)}
        self.text = " ".join(each.text for each in blocks if isinstance(each, Text))

    def row(self, table, **wanted):
        frame = self.tables[table]
        (row,) = [each for each in frame.to_dict("records") if wanted.items() <= each.items()]
        return row

    def outcomes(self, **wanted):
        return [
            outcome
            for arm, split, outcome in self.stored
            if wanted.items() <= (dict(arm) | arm.point | {"split": split}).items()
        ]

    def drawn(self, stem, panel=0):
        """The points of a panel's lines, once the figure has been laid out and saved."""
        kept = []
        png = render(lambda: kept.append(self.figures[stem].draw()) or kept[0]).png
        assert png.startswith(b"\x89PNG")
        lines = kept[0].axes[panel].lines
        return {(round(x, 6), round(y, 6)) for line in lines for x, y in line.get_xydata().tolist()}


def off_by(outcome, error):
    """With that RMSE, or diverged if it is NaN."""
    return replace(outcome, final=np.zeros_like(outcome.final) + outcome.y + error)


def shipped(name):
    with (PUBLISHED / f"{name}.csv").open(encoding="utf-8") as file:
        rows = [{key: text for key, text in row.items() if text} for row in csv.DictReader(file)]
    return tuple(Published(**row) for row in rows)


def test_an_ordinary_record_has_no_study(tmp_path):
    sweeps = [Sweep(name="lam", grid={"lam": [0, 1]})]
    study = Studied(tmp_path, keep=bool, datasets=[dataset("a", splits=1)], sweeps=sweeps)
    assert (study.tables, study.figures, study.text) == ({}, {}, "")


def test_studies_with_no_results_yet_give_only_the_published_values(tmp_path):
    grid = {"lam": [0, 1], "variance_target": [1, 2]}
    study = Studied(
        tmp_path,
        lambda *_: None,
        keep=bool,
        methods=["ncl", "independent", "auto"],
        sweeps=[
            Sweep(name=n, grid=grid, analysis=n) for n in ("stability", "measures", "variance")
        ],
        repeats=3,
        published=shipped("uci")[:3] + shipped("brown2005")[:4],
    )
    assert set(study.tables) == {"", "published"}
    assert study.tables["published"]["ours"].isna().all()
    assert "None of the published points" in study.text
    assert (3.23, 0.7) in study.drawn("published")
    assert study.figures["published_gamma_mse"].draw().axes


def test_shipped_values_are_in_the_targets_units():
    by_source = {(each.dataset, each.source[-2:].strip()): each for each in shipped("brown2005")}
    one_network = by_source["boston", "4"]
    assert one_network.published == pytest.approx(0.03264 * 22.5**2, rel=1e-3)
    assert one_network.se == pytest.approx(0.001 * 22.5**2 / 1.96, rel=0.02)
    assert by_source["friedman", "3"].published == 5.735
    assert len({(each.dataset, each.source) for each in shipped("uci")}) == 7 * 7


def test_published_curves_meet_our_sweeps_point_by_point(tmp_path):
    def change(arm, split, outcome):
        lost = (arm.point.get("gamma"), split) == (0.5, 1)
        return off_by(outcome, np.nan if lost else np.sqrt(arm.fixed["n_members"] + split))

    theirs = [each for each in shipped("brown2005") if each.dataset == "friedman"]
    study = Studied(
        tmp_path,
        change,
        datasets=[dataset("friedman", kind="synthetic")],
        methods=["ncl", "adaboost"],
        sweeps=[
            Sweep(name="members", grid={"n_members": [2, 3, 4]}, fixed={"n_hidden": 6}),
            Sweep(name="hidden", grid={"n_hidden": [2]}, fixed={"n_members": 5}),
            Sweep(name="gamma", grid={"gamma": [0.1 + 0.2, 0.5], "n_members": [2]}),
        ],
        published=theirs,
    )
    table = study.tables["published"]
    assert " ".join(table.columns[:13]) == (
        "dataset method n_members n_hidden metric ours se published source "
        "sweep gamma published_se deviation"
    )
    assert len(table) == len(theirs)
    assert table.dropna(subset="ours")["sweep"].tolist() == ["gamma"] * 2 + ["members"] * 4
    row = study.row("published", sweep="members", method="ncl", n_members=4)
    assert (row["ours"], row["se"], row["published"]) == pytest.approx((5, 3**-0.5, 2.971))
    assert row["deviation"] == pytest.approx(5 / 2.971 - 1)
    assert study.row("published", n_members=2, gamma=0.5)["n_diverged"] == 1
    assert "A fit diverged at 1 published point" in study.text
    median = study.row("published_deviation", sweep="members", method="ncl")["median_absolute"]
    assert median == pytest.approx((1 - 3 / 3.98 + 5 / 2.971 - 1) / 2)
    assert {(3, 4), (4, 5), (4, 2.971), (10, 2.321)} <= study.drawn("published_members_mse")


def test_a_published_value_with_no_method_stands_beside_all_of_ours(tmp_path):
    study = Studied(
        tmp_path,
        lambda arm, split, outcome: off_by(
            outcome, (2.8 if arm.method == "ncl" else 4) + split / 10
        ),
        keep=bool,
        datasets=[dataset("boston", splits=2)],
        methods=["ncl", "ridge"],
        published=[
            value
            for name in ("boston", "protein")
            for value in [value for value in shipped("uci") if value.dataset == name][:3]
        ],
    )
    table = study.tables["published"]
    assert table["method"].tolist() == ["ncl", "ridge"] * 3 + [""] * 3
    assert table["ours"].tolist() == pytest.approx([2.85, 4.05] * 3 + [np.nan] * 3, nan_ok=True)
    assert "below every published value on 0 of 1 dataset" in study.text
    assert "(Gal 2018): at or below it on 1 of 1 dataset." in study.text
    assert "2016): at or below it on 0 of 1 dataset; further above it on boston" in study.text
    assert "may hold more than 50 units" in study.text
    assert {(2.85, 0), (4.05, 1)} <= study.drawn("published")


def test_the_advantage_is_a_paired_difference_on_the_splits_that_both_have(tmp_path):
    mse = {"ncl": [1.0, 2.1, 2.9, 4.0, np.nan, 1.0], "independent": [2.0, 3.0, 4.1, 5.2, 9.0, None]}

    def change(arm, split, outcome):
        error = mse[arm.method][split] if arm.point["n_hidden"] == 2 else 1.0
        return error and off_by(outcome, np.sqrt(error))

    study = Studied(
        tmp_path,
        change,
        datasets=[dataset("drawn", kind="synthetic", splits=6), dataset("real", splits=6)],
        methods=list(mse),
        sweeps=[Sweep(name="any $name$", grid={"n_hidden": [2, 8]})],
    )
    expected = stats.ttest_rel(mse["independent"][:4], mse["ncl"][:4])
    drawn, real = (study.row("advantage", dataset=name, n_hidden=2) for name in ("drawn", "real"))
    assert (drawn["low"], drawn["high"]) == pytest.approx(expected.confidence_interval())
    assert (drawn["p"], drawn["share"]) == pytest.approx((expected.pvalue, 4.3 / 14.3))
    assert (drawn["n_splits"], drawn["n_diverged"]) == (4, 1)
    widening = (real["high"] - real["low"]) / (drawn["high"] - drawn["low"])
    assert widening == pytest.approx(np.sqrt(1 + 4 / 9))
    assert "ahead of independent at 1 of 2 points, and significantly behind at 0" in study.text
    assert {(0, round(430 / 14.3, 6)), (1, 0)} <= study.drawn("advantage")


def test_one_split_is_not_reported_as_no_advantage(tmp_path):
    sweeps = [Sweep(name="s", grid={"n_members": [2, 3]})]
    study = Studied(tmp_path, datasets=[dataset("a", splits=1)], sweeps=sweeps)
    assert "too few splits to test ncl against independent" in study.text
    assert "significantly" not in study.text


def linear_fate(arm, split, outcome):
    """Members that are constants, trained by gradient descent with a curvature of 1."""
    members, lam, rate = (arm.fixed[name] for name in ("n_members", "lam", "learning_rate"))
    same, ones = np.eye(members), np.ones((members, members))
    jacobian = same + lam * (ones - same if arm.method == "pairwise" else ones / members - same)
    growth = np.abs(1 - rate * np.linalg.eigvalsh(jacobian)).max()
    return off_by(outcome, np.nan if growth > 1 + 1e-9 else 0.1)


def test_the_measured_limits_of_linear_members_are_the_bounds(tmp_path):
    lams = [-4, -3, -1, -0.25, 0, 0.75, 1, 1.1]
    study = Studied(
        tmp_path,
        linear_fate,
        keep=lambda arm: arm.sweep == "lam" or (arm.sweep, arm.method) == ("rate", "ncl"),
        datasets=[dataset("a", splits=1)],
        methods=["ncl", "pairwise"],
        sweeps=[
            Sweep(
                name="lam",
                grid={"lam": lams, "n_members": [2, 5]},
                fixed={"optimizer": "sgd", "learning_rate": 0.5},
                analysis="stability",
            ),
            Sweep(
                name="rate",
                grid={"learning_rate": [1, 2, 2.1], "n_members": [2, 5]},
                fixed={"optimizer": "sgd", "lam": 0},
                analysis="stability",
            ),
        ],
    )
    names = "lam_low lam_high diverged_below diverged_above classic_bound eigenvalue_low step_low"
    expected = {
        ("ncl", 2): [-3, 1, -4, 1.1, 2, np.nan, -3, np.nan],
        ("ncl", 5): [-3, 1, -4, 1.1, 1.25, np.nan, -3, np.nan],
        ("pairwise", 2): [-1, 1, -3, 1.1, 2, -1, -3, 3],
        ("pairwise", 5): [-0.25, 0.75, -1, 1, 1.25, -0.25, -3, 0.75],
    }
    for (penalty, members), values in expected.items():
        row = study.row("stability", penalty=penalty, n_members=members)
        found = [row[name] for name in (*names.split(), "step_high")]
        assert found == pytest.approx(values, nan_ok=True)
        assert (row["lower"], row["upper"], row["stable_rate"]) == ("agrees", "agrees", 2)
    assert len(study.tables["stability"]) == 4
    assert "below the classic bound M/(M − 1) in 2" in study.text
    # λ = 0.75, the sixth of the grid, is the step-size limit of the second M.
    assert {(0.5, 5), (1.5, 5)} <= study.drawn("stability_a_pairwise")


def test_a_stable_run_ends_at_the_first_divergence_or_gap(tmp_path):
    def change(arm, split, outcome):
        lam, adam = arm.point["lam"], arm.point["optimizer"] == "adam"
        if lam == -1 and adam:
            return None
        if (lam, split) == (1, 1) or (lam == 0 and not adam):
            return off_by(outcome, np.nan)
        return off_by(outcome, outcome.y.std() * (1.01 if lam == -0.5 else 0.99))

    grid = {"lam": [-2, -1, -0.5, 0, 0.5, 1, 1.5], "optimizer": ["adam", "sgd"]}
    sweeps = [Sweep(name="s", grid=grid, fixed={"n_members": 3}, analysis="stability")]
    study = Studied(
        tmp_path, change, datasets=[dataset("a", splits=2)], methods=["rosen"], sweeps=sweeps
    )
    row = study.row("stability", optimizer="adam")
    assert (row["lam_low"], row["lam_high"], row["diverged_above"]) == (-0.5, 0.5, 1)
    assert (row["eigenvalue_low"], row["eigenvalue_high"], row["n_worse"]) == (0, 2, 1)
    assert (row["lower"], row["upper"]) == ("later", "earlier")
    assert np.isnan(row["diverged_below"])
    assert np.isnan(study.row("stability", optimizer="sgd")["lam_high"])
    assert "no result at 1 grid point" in study.text
    assert len(study.figures["stability_a_rosen"].draw().axes) == 2


def test_measures_come_from_validation_rows_and_errors_from_test_rows(tmp_path):
    def change(arm, split, outcome):
        lost = (arm.point["lam"], split) == (1, 0)
        return replace(outcome, final=outcome.final * np.nan) if lost else outcome

    study = Studied(
        tmp_path,
        change,
        rows=64,
        datasets=[dataset(name, task="classification") for name in "ab"],
        methods=["ncl"],
        sweeps=[
            Sweep(name="s", grid={"lam": [0, 0.5, 1], "n_members": [2, 4]}, analysis="measures")
        ],
    )

    def gain(logits, y):
        labels = logits[0].argmax(axis=-1)
        return np.mean(labels != y) - np.mean(stats.mode(labels).mode != y)

    means = []
    for name in "ab":
        each = []
        for split in range(3):
            fits = [
                o for o in study.outcomes(dataset=name, split=split) if np.isfinite(o.final).all()
            ]
            held = [gain(fit.holdout, fit.holdout_y) for fit in fits]
            each.append(stats.spearmanr(held, [gain(fit.final, fit.y) for fit in fits]).statistic)
        row = study.row("measures", dataset=name, measure="ambiguity", target="gain")
        half = stats.t.ppf(0.975, 2) * np.std(each, ddof=1) * np.sqrt(1 / 3 + 1 / 9)
        assert row["spearman"] == pytest.approx(np.mean(each))
        assert row["low"] == pytest.approx(max(np.mean(each) - half, -1))
        assert row["spearman"] < 1
        means.append(row["spearman"])
    overall = study.row("measures", dataset="(mean)", measure="ambiguity", target="gain")
    assert (overall["spearman"], overall["n"]) == pytest.approx((np.mean(means), 2))
    assert len(study.tables["measures"]) == 3 * 11 * 2
    assert "having diverged: 4 fits" in study.text
    assert (round(overall["spearman"], 6), 10) in study.drawn("measures_s_ncl", panel=1)


def test_variance_estimates_are_judged_one_fit_at_a_time(tmp_path):
    def truth(predictions):
        return np.mean([np.var(row, ddof=1) for row in predictions.mean(axis=1).T])

    def change(arm, split, outcome):
        resampled = outcome.resampled * arm.point["n_hidden"]
        exact = truth(resampled)
        first = 2 * exact if arm.dataset == "drawn" else 1 / exact
        outcome.refits[0] = np.nan
        return replace(outcome, resampled=resampled, variance_estimates=np.array([first, 99.0]))

    study = Studied(
        tmp_path,
        change,
        datasets=[dataset("drawn", kind="synthetic", splits=2), dataset("real", splits=1)],
        methods=["ncl"],
        repeats=4,
        initialisations=2,
        sweeps=[Sweep(name="s", grid={"n_hidden": [1, 2, 3, 4]}, analysis="variance")],
    )
    (fit,) = study.outcomes(dataset="drawn", n_hidden=3, split=1)
    point = study.row("variance_points", dataset="drawn", n_hidden=3, split=1)
    spread = np.mean((fit.final[0] - fit.final[0].mean(axis=0)) ** 2)
    found = point["truth"], point["ambiguity"], point["refits"]
    assert found == pytest.approx((truth(fit.resampled), spread / 4, truth(fit.refits[1:])))
    drawn, real = (study.row("variance", dataset=n, candidate="one_fit") for n in ("drawn", "real"))
    assert [drawn[name] for name in ("spearman", "ratio_10", "ratio_90")] == pytest.approx(
        [1, 2, 2]
    )
    assert np.isnan(drawn["low"]), "two equal correlations are no proof of certainty"
    assert real["spearman"] == pytest.approx(-1)
    assert np.isnan(real["ratio_median"])
    assert "a median 2.00 times" in study.text
    assert (round(found[0], 6), round(2 * found[0], 6)) in study.drawn("variance_estimates")


def test_steering_is_charged_against_the_tuned_methods_trials(tmp_path):
    ratios = [1.1, 1.12, 1.09]

    def change(arm, split, outcome):
        return off_by(outcome, (1 + split) * (ratios[split] if arm.method == "auto" else 1))

    study = Studied(
        tmp_path,
        change,
        keep=bool,
        datasets=[dataset("a", kind="synthetic")],
        methods=["auto", "ncl", "bagging"],
        trials=4,
    )
    row = study.row("steering")
    interval = stats.ttest_1samp(np.log(ratios), 0).confidence_interval()
    assert (row["baseline"], row["rmse_ratio"]) == ("ncl", pytest.approx(stats.gmean(ratios)))
    assert (row["low"], row["high"]) == pytest.approx(np.exp(interval))
    assert row["work_ratio"] == 1
    (verdict,) = Results(Record(tmp_path)).deciding[0].baseline_verdicts
    assert f"Its verdict by RMSE is {verdict.verdict} on a." in study.text
    assert (round(row["rmse_ratio"], 6), 0) in study.drawn("steering")

    record = Record(tmp_path)
    arms = [
        arm.model_copy(update={"n_trials": 0}) if arm.method == "auto" else arm
        for arm in record.plan.arms
    ]
    record.write_plan(record.plan.model_copy(update={"arms": tuple(arms)}))

    def work_ratio():
        blocks = walk(study_sections(Results(Record(tmp_path))))
        return next(each.frame for each in blocks if isinstance(each, TableBlock))[
            "work_ratio"
        ].item()

    assert work_ratio() == pytest.approx(18000 / (18000 + 4 * 90))
    record.trials_path(next(arm for arm in arms if arm.method == "ncl"), 0).unlink()
    assert np.isnan(work_ratio())


def test_targets_are_set_against_the_resampled_terms(tmp_path):
    def change(arm, split, outcome):
        (target,) = arm.point.values()
        # The mean has a variance of twice the target, and two members a covariance 1 below that.
        shared = np.sqrt(2 * (target or 0)) * np.array([-1.0, 0, 1])[:, None, None]
        own = np.array([1, -2, 1])[:, None, None] * np.array([1, -1])[:, None] / np.sqrt(3)
        return replace(outcome, resampled=outcome.y + shared + own)

    study = Studied(
        tmp_path,
        change,
        datasets=[dataset("a", splits=2)],
        methods=["auto"],
        repeats=3,
        sweeps=[
            Sweep(name="v", grid={"variance_target": [None, 0.5, 2]}, fixed={"n_members": 2}),
            Sweep(name="c", grid={"covariance_target": [0, 1]}, fixed={"n_members": 2}),
        ],
    )
    table = study.tables["steering_targets"]
    assert table["term"].tolist() == ["covariance"] * 2 + ["ensemble_variance"] * 2
    assert table["resampled"].tolist() == pytest.approx([-1, 1, 1, 4])
    assert table["ratio"].tolist() == pytest.approx([np.nan, 1, 2, 2], nan_ok=True)
    assert {(0, -1), (1, 1)} <= study.drawn("steering_targets")


def test_each_study_says_what_it_needs_recorded():
    needs = {
        name: (study.task, study.holds_out, study.refits, study.estimate_variance)
        for name, study in STUDIES.items()
        if study.on_request
    }
    assert needs == {
        "size": (None, False, 0, False),
        "stability": ("regression", False, 0, False),
        "measures": ("classification", True, 0, False),
        "variance": ("regression", False, 4, True),
    }


def test_a_method_is_paired_only_with_a_baseline_of_its_network(tmp_path):
    study = Studied(
        tmp_path,
        datasets=[dataset("a")],
        methods=["ncl", "independent", "ncl+net", "independent+net", "auto+net", "bagging"],
        sweeps=[Sweep(name="s", grid={"n_members": [2]})],
    )
    paired = {
        name: study.tables[name][["method", "baseline"]].values.tolist()
        for name in ("advantage", "steering")
    }
    assert paired == {
        "advantage": [["ncl", "independent"], ["ncl+net", "independent+net"]],
        "steering": [["auto+net", "ncl+net"]],
    }


def test_published_sizes_come_from_the_stored_settings_and_skip_a_users_network(tmp_path):
    def change(arm, split, outcome):
        layers = {"n_hidden": 7, "n_layers": 2} if arm.method == "ncl" else {}
        metadata = outcome.metadata.model_copy(
            update={"settings": outcome.metadata.settings | layers}
        )
        return replace(outcome, metadata=metadata)

    study = Studied(
        tmp_path,
        change,
        keep=bool,
        datasets=[dataset("boston")],
        methods=["ncl", "ncl+net", "ridge"],
        published=[value for value in shipped("uci") if value.dataset == "boston"],
    )
    assert "those fitted here hold 56, with a median of 56" in study.text
    sizes = study.tables["published"].drop_duplicates("method")[["n_members", "n_hidden"]]
    assert sizes.fillna(0).values.tolist() == [[6, 6], [6, 0], [0, 0]]


def test_stability_takes_only_the_arms_whose_strength_is_known(tmp_path):
    study = Studied(
        tmp_path,
        datasets=[dataset("a", splits=1)],
        methods=["ncl", "auto"],
        sweeps=[Sweep(name="s", grid={"gamma": [0, 0.3]}, analysis="stability")],
    )
    points = study.tables["stability_points"]
    assert points["method"].tolist() == ["ncl", "ncl"]
    assert points["lam"].tolist() == pytest.approx([0, 0.5])
