"""`nclbench compare` pairs experiments only where their test rows agree."""

from dataclasses import replace

import pytest
from records import dataset, make_record

from pipeline.errors import InputError
from pipeline.report.terminal import compare, side_by_side


def experiment(folder, errors, *, shifted=(), **fields):
    def change(arm, split, outcome):
        final = 0 * outcome.final + outcome.y + errors[split]
        return replace(outcome, final=final, test_rows=outcome.test_rows + (split in shifted))

    datasets = [dataset("a", splits=len(errors), **fields)]
    return make_record(folder, datasets=datasets, methods=["ncl"], change=change).folder


def test_the_difference_is_over_the_test_sets_that_both_have(tmp_path, capsys):
    old = experiment(tmp_path / "old", [2, 4, 6, 50])
    new = experiment(tmp_path / "new", [1, 2, 3, 9, 9], shifted=[3])
    _, paired = side_by_side([old, new])
    # −1, −2 and −3: a half-width of t(2) = 4.303 times √(1/3 + 1/9), cut at the old error of 4.
    assert paired.frame.values.tolist() == [["ncl", "ncl", "−2.0", "−4.0 to 0.9", "0.095", 3]]
    compare([old, new])
    assert "new less old on a" in capsys.readouterr().out


def test_other_data_under_the_same_name_is_not_paired(tmp_path):
    old = experiment(tmp_path / "old", [2, 4])
    new = experiment(tmp_path / "new", [1, 2], digest="other")
    assert side_by_side([old, new])[-1].text == "Not paired: a is different data in old and new."


def test_a_folder_is_not_compared_with_itself(tmp_path):
    with pytest.raises(InputError, match="different results folders"):
        side_by_side([tmp_path, tmp_path / "."])
