"""Effects across datasets, against SciPy and against ensembles whose terms are known."""

from dataclasses import replace

import numpy as np
import pytest
from records import dataset, make_record
from scipy import stats

from pipeline.display.blocks import FigureBlock, TableBlock, Text, walk
from pipeline.display.figures import render
from pipeline.record.schema import Sweep
from pipeline.results.frames import Results
from pipeline.studies.effects import sections

RATIOS = dict(zip("abcdef", [0.8, 0.9, 0.7, 1.05, 0.85, 0.75], strict=True))


def studied(folder, change, names=RATIOS, **options):
    options = {"methods": ("ncl", "independent"), "trials": 0, "repeats": 0} | options
    record = make_record(folder, datasets=[*map(dataset, names)], change=change, **options)
    blocks = list(walk(sections(Results(record))))
    for figure in (block for block in blocks if isinstance(block, FigureBlock)):
        assert render(figure.draw).png.startswith(b"\x89PNG")
    tables = {block.name: block.frame for block in blocks if isinstance(block, TableBlock)}
    return tables, " ".join(block.text for block in blocks if isinstance(block, Text))


def off_by_a_ratio(arm, split, outcome):
    """Each dataset has units of its own, which must not weight it."""
    error = 10.0 ** "abcdef".index(arm.dataset) * (1 + split)
    error *= RATIOS[arm.dataset] if arm.method == "ncl" else 1
    return replace(outcome, final=0 * outcome.final + outcome.y + error)


def test_the_effect_is_a_geometric_mean_with_an_interval_over_datasets(tmp_path):
    tables, text = studied(tmp_path, off_by_a_ratio)
    (row,) = tables["effects"].to_dict("records")
    test = stats.ttest_1samp(np.log(list(RATIOS.values())), 0)
    assert row["effect"] == pytest.approx(stats.gmean(list(RATIOS.values())) - 1)
    assert [row["low"], row["high"]] == pytest.approx(np.expm1(test.confidence_interval()))
    assert (row["p"], row["n_better"], row["n_worse"]) == (pytest.approx(test.pvalue), 5, 1)
    assert row["median"] == pytest.approx((0.8 * 0.85) ** 0.5 - 1)
    assert "the change is significant in RMSE" in text


def test_a_dataset_with_a_diverged_split_is_left_out_and_too_few_give_nothing(tmp_path):
    tables, text = studied(tmp_path / "six", off_by_a_ratio, diverged=[("d", "ncl", 1)])
    assert tables["effects"][["n_datasets", "n_left_out", "n_worse"]].values.tolist() == [[5, 1, 0]]
    assert "1 dataset had to be left out" in text
    assert studied(tmp_path / "four", off_by_a_ratio, "abcd") == ({}, "")


def test_a_sweep_is_set_against_its_own_zero_and_its_terms_are_shares_of_that_loss(tmp_path):
    def offsets(arm, split, outcome):
        lam = arm.point.get("lam", 0)
        members = outcome.y + (2 - lam) + 3 * lam * np.array([[-1.0], [1], [-1], [1]])
        return replace(outcome, final=members[None], resampled=np.stack([members] * 3))

    sweep = Sweep(name="lam", grid={"lam": [0, 1]})
    tables, _ = studied(tmp_path, offsets, methods=("ncl",), repeats=3, sweeps=[sweep])
    assert tables["lambda_effects"][["lam", "effect"]].values.tolist() == [[1, pytest.approx(-0.5)]]
    terms = tables["lambda_terms"].query("lam == 1").set_index("term")["median"].to_dict()
    expected = {"loss": 1 / 4, "member_loss": 10 / 4, "diversity": 9 / 4, "collusion": 1}
    assert terms == pytest.approx(expected | {"bias_and_noise": 1 / 4, "ensemble_variance": 0})
