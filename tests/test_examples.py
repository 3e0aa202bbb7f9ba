import re
import runpy
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.image import imread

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
