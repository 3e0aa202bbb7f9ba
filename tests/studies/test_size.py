"""The comparison at equal size, against SciPy and plain loops over made-up predictions."""

from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
from records import dataset, make_record
from scipy import special, stats

from pipeline.display.blocks import FigureBlock, TableBlock, Text, walk
from pipeline.display.figures import render
from pipeline.record.schema import Sweep
from pipeline.results.frames import Results
from pipeline.seeds import generator
from pipeline.studies.size import sections

NAMES = "abcdefghijkl"
LEVELS = {"single": 1, "independent": 1.3, "ncl": 1.002, "bagging": 1}
SPREADS = {"single": 0, "independent": 0.05, "ncl": 0.002, "bagging": 0.2}
N_TESTS = 8  # at each of two sizes, three against one network and one against independent members


def error(name, method, limit, split):
    """Each dataset has units of its own, which must not weight it."""
    luck = SPREADS[method] * generator(name, method, limit, split).normal()
    return 3.0 ** NAMES.index(name) * (1 + split) * LEVELS[method] * np.exp(luck) / limit**0.5


def with_errors(arm, split, outcome):
    if arm.sweep:
        off = error(arm.dataset, arm.method, arm.point["max_parameters"], split)
        return replace(outcome, final=0 * outcome.final + outcome.y + off)
    return None


def studied(folder, datasets, change=with_errors, limits=(100, 400), **options):
    sweep = Sweep(name="size", grid={"max_parameters": limits, "lam": [0.9]}, analysis="size")
    options = {"trials": 0, "repeats": 0} | options
    record = make_record(folder, datasets=datasets, change=change, sweeps=[sweep], **options)
    blocks = list(walk(sections(Results(record))))
    tables = {block.name: block.frame for block in blocks if isinstance(block, TableBlock)}
    figures = {block.stem: block for block in blocks if isinstance(block, FigureBlock)}
    return tables, figures, " ".join(block.text for block in blocks if isinstance(block, Text))


def mean_errors(method, limit):
    return np.array([np.mean([error(one, method, limit, at) for at in range(3)]) for one in NAMES])


def test_effects_over_datasets_are_signed_rank_intervals_at_a_shared_level(tmp_path):
    tables, figures, text = studied(tmp_path, [*map(dataset, NAMES)])
    effects = tables["size_effects"]
    assert len(effects) == N_TESTS
    for row in effects.itertuples():
        sides = (mean_errors(method, row.max_parameters) for method in (row.method, row.against))
        ratios = np.divide(*sides)
        assert row.effect == pytest.approx(stats.gmean(ratios) - 1)
        assert (row.n, row.n_better) == (12, sum(ratios < 1))
        for end, outwards in ((row.low, -1e-9), (row.high, 1e-9)):
            inside, outside = (
                stats.wilcoxon(np.log(ratios / (1 + end)) - shift).pvalue
                for shift in (-outwards, outwards)
            )
            assert outside < 0.05 / N_TESTS <= inside
    assert set(zip(effects["method"], effects["against"], effects["verdict"], strict=True)) == {
        ("independent", "single", "behind"),
        ("bagging", "single", "unsure"),
        ("ncl", "single", "equal"),
        ("ncl", "independent", "ahead"),
    }
    gains = sorted(effects.query("against == 'independent'")["effect"])
    assert (
        "On 12 real datasets, ncl against independent is ahead in 2 of 2 comparisons at equal "
        f"size. Its error differs by −{-gains[0]:.1%} to −{-gains[1]:.1%}."
    ) in text

    kept = []
    render(lambda: kept.append(figures["size_errors"].draw()) or kept[0])
    lowest = np.min([mean_errors(method, 400) for method in LEVELS], axis=0)
    expected = [stats.gmean(mean_errors("single", limit) / lowest) for limit in (100, 400)]
    assert list(kept[0].axes[0].lines[0].get_ydata()) == pytest.approx(expected)


def test_too_few_datasets_are_each_judged_by_their_splits(tmp_path):
    tables, figures, _ = studied(tmp_path, [dataset("a", splits=6), dataset("b", splits=6)])
    assert {"size_effects_a", "size_effects_b"} <= figures.keys()
    assert len(tables["size_effects"]) == 2 * N_TESTS
    for row in tables["size_effects"].itertuples():
        own, control = (
            np.array([error(row.dataset, method, row.max_parameters, at) for at in range(6)])
            for method in (row.method, row.against)
        )
        gaps = (own - control) / control.mean()
        half = stats.t.isf(0.02 / N_TESTS, 5) * gaps.std(ddof=1) * (1 / 6 + 1 / 9) ** 0.5
        expected = [gaps.mean(), gaps.mean() - half, gaps.mean() + half]
        assert [row.effect, row.low, row.high] == pytest.approx(expected)


def test_an_arm_that_lost_a_split_is_neither_ahead_nor_equal(tmp_path):
    def lose(arm, split, outcome):
        lost = (arm.dataset, arm.method, split) == ("c", "ncl", 1)
        return None if lost else with_errors(arm, split, outcome)

    tables, _, text = studied(tmp_path, [*map(dataset, NAMES)], lose, limits=[100])
    rows = tables["size_effects"].query("method == 'ncl'")
    assert rows[["verdict", "n", "n_left_out"]].values.tolist() == [["unsure", 11, 1]] * 2
    assert "Up to 1 dataset had to be left out" in text


def test_a_run_without_results_settles_nothing(tmp_path):
    tables, figures, _ = studied(tmp_path, [*map(dataset, NAMES)], lambda *_: None, limits=[100])
    assert set(tables["size_effects"]["verdict"]) == {"unsure"}
    (figure,) = figures.values()
    assert render(figure.draw).png.startswith(b"\x89PNG")


def plain_terms(outcome):
    """The loss, the ensemble's variance, and the members' variance and covariance."""
    values, y = outcome.resampled, outcome.y
    whole = values.mean(axis=1)
    if values.ndim == 3:
        loss, spread = ((whole - y) ** 2).mean(), whole.var(axis=0, ddof=1).mean()
    else:

        def cross_entropy(logits):
            return -special.log_softmax(logits, axis=-1)[..., np.arange(len(y)), y].mean()

        def variance(fits):
            return cross_entropy(fits) - cross_entropy(fits.mean(axis=0))

        left_out = np.mean([variance(np.delete(whole, at, axis=0)) for at in range(3)])
        loss, spread = cross_entropy(whole), 3 * variance(whole) - 2 * left_out
        values = values - values.mean(axis=-1, keepdims=True)
    moves = np.moveaxis(values - values.mean(axis=0), 1, 0)
    products = [1.5 * (one * other).mean() for one, other in permutations(moves, 2)]
    return loss, spread, 1.5 * (moves**2).mean(), np.mean(products or np.nan)


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_the_terms_are_shares_of_one_networks_loss(tmp_path, task):
    terms = {}

    def keep(arm, split, outcome):
        if arm.sweep:
            terms.setdefault(arm.method, []).append(plain_terms(outcome))
            return outcome
        return None

    datasets = [dataset(name, task=task, splits=1) for name in NAMES[:7]]
    options = {"repeats": 3, "limits": [100], "methods": ("single", "ncl")}
    tables, figures, _ = studied(tmp_path, datasets, keep, **options)
    (row,) = tables["size_terms"].query("method == 'ncl'").itertuples()
    loss, spread, variance, covariance = np.transpose(terms["ncl"])
    relative = stats.gmean(loss / np.transpose(terms["single"])[0])
    assert row.loss == pytest.approx(relative) == row.bias + row.ensemble_variance
    assert row.ensemble_variance == pytest.approx(relative * np.mean(spread / loss))
    assert row.correlation == pytest.approx(np.mean(covariance / variance))
    if task == "regression":
        assert row.ensemble_variance == pytest.approx(row.variance / 4 + 3 / 4 * row.covariance)
        for stem in ("size_terms", "size_effects"):
            assert render(figures[stem].draw).png.startswith(b"\x89PNG")
