import re
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.image import imread
from running import run_here

from pipeline import load_results
from pipeline.experiment.file import read_yaml
from pipeline.results.frames import Results

ROOT = Path(__file__).parent.parent


def test_the_tour_draws_four_figures_that_show_what_they_claim(tmp_path, monkeypatch):
    figures, save = {}, Figure.savefig

    def keep_and_save(figure, path, **options):
        figures[path.stem] = figure
        save(figure, path, **options)

    folder = tmp_path / "my figures"
    monkeypatch.setattr(Figure, "savefig", keep_and_save)
    monkeypatch.setattr(sys, "argv", ["tour.py", str(folder)])
    runpy.run_path(str(ROOT / "examples" / "tour.py"), run_name="__main__")
    assert [imread(path).std() > 0 for path in folder.glob("*.png")] == [True] * 4

    def terms(name):
        lines = [axes.get_title().splitlines()[-1] for axes in figures[name].axes]
        return np.array([re.findall(r"-?\d+\.\d+", line) for line in lines], dtype=float).T

    bias2, variance = terms("bias_and_variance")
    assert bias2.argmax() == 0
    assert (np.diff(variance) > 0).all()
    assert (bias2 + variance).argmin() == 1
    ambiguity, error = terms("members_spread")
    assert (np.diff(ambiguity) > 0).all()
    assert error[-1] < error[0] / 2
    assert "100% right" in figures["xor_in_hidden_space"].axes[0].get_title()
    assert float(re.search(r"([\d.]+)%", figures["digit_templates"].get_suptitle())[1]) > 93


def test_the_subspaces_get_the_weighted_decomposition_a_size_and_a_verdict(tmp_path):
    home = shutil.copytree(ROOT / "examples" / "subspaces", tmp_path / "home")
    methods = read_yaml(home / "experiment.yaml")["methods"]
    del methods["lightgbm"]
    record, _ = run_here(home, methods=methods, tuning={"trials": 1, "folds": 2})
    outcome = record.read_outcome(record.plan.arms[1], 0)
    members, weights = outcome.resampled, outcome.resampled_weights[..., None]
    spread = members - (weights * members).sum(axis=1, keepdims=True)
    tables = load_results(record.folder)
    terms = tables["decomposition"].query("method == 'stacked' and split == 0").iloc[0]
    assert terms["ambiguity"] == pytest.approx((weights * spread**2).sum(axis=1).mean())
    assert (terms["n_members"], set(tables["fits"]["n_parameters"])) == (12, {12 * 40})
    (verdict,) = Results(record).deciding[0].baseline_verdicts
    assert (verdict.method, verdict.other) == ("stacked", "equal")
