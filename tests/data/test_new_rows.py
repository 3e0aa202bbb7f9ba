"""Files of rows to predict."""

import numpy as np
import pandas as pd
import pytest

from pipeline.data.reader.dataset import read_table
from pipeline.data.reader.new_rows import Columns
from pipeline.data.reader.options import FileOptions
from pipeline.errors import InputError

FRAME = pd.DataFrame(
    {
        "heat": [1.5, np.nan, 2.25, 3.0],
        "bay": ["007", "north", "south", "north"],
        "day": ["2024-01-31", "2024-02-01", "2024-02-02", "2024-02-03"],
        "y": [0.5, 1.5, 2.5, 4.5],
    }
)


def trained(folder, frame=FRAME, header=True, **options):
    frame.to_csv(folder / "old.csv", index=False, header=header)
    options = {"path": str(folder / "old.csv"), "target": -1, "task": "regression"} | options
    return read_table(FileOptions(**options)), options


@pytest.mark.parametrize("form", ["csv", "semicolons", "xlsx", "parquet"])
@pytest.mark.parametrize("rows", [slice(None), slice(1)])
def test_columns_in_any_order_and_form_read_as_they_did_in_training(tmp_path, form, rows):
    table, options = trained(tmp_path, categorical=["bay"])
    new = FRAME[["day", "bay", "heat"]].assign(remark="new").iloc[rows]
    path = tmp_path / f"new.{form.replace('semicolons', 'csv')}"
    if form == "semicolons":
        new.to_csv(path, index=False, sep=";", decimal=",", encoding="utf-8-sig")
    else:
        getattr(new, f"to_{form.replace('xlsx', 'excel')}")(path, index=False)
    x, notes = Columns.of(table, options).read_file(path)
    np.testing.assert_array_equal(x, table.x[rows])
    assert not notes


def test_one_column_and_no_header(tmp_path):
    table, options = trained(tmp_path, FRAME[["bay", "y"]], categorical=["bay"])
    FRAME[["bay"]].to_csv(tmp_path / "new.csv", index=False)
    assert (Columns.of(table, options).read_file(tmp_path / "new.csv")[0] == table.x).all()

    frame = pd.DataFrame({"y": [0.5, 9.5, 2.5], "a": [7.5, 2.5, 3.25], "b": [4.5, 6.5, 5.5]})
    table, options = trained(tmp_path, frame, header=False, target=0)
    for columns in ["a", "b"], ["y", "a", "b"]:
        frame[columns].to_csv(tmp_path / "new.csv", index=False, header=False)
        assert (Columns.of(table, options).read_file(tmp_path / "new.csv")[0] == table.x).all()


def test_unseen_categories_and_skipped_rows_are_told_and_a_lacking_column_is_refused(tmp_path):
    table, options = trained(tmp_path, categorical=["bay"])
    (path := tmp_path / "new.csv").write_text(
        "heat,bay,day\n1,east,2024-01-01\n,,\n2,,2024-01-02\n"
    )
    x, notes = Columns.of(table, options).read_file(path)
    assert np.isnan(x[:, 1]).all()
    assert "1 unseen category in 1 row(s)" in notes[0]
    assert "line 2 has 'east'" in notes[0]
    assert "Empty rows" in notes[1]
    for text, message in {
        "heat,day\n1,2024-01-01\n": "new.csv: .*no column named 'bay'",
        "bay,day\nnorth,2024-01-01\n": "new.csv: .*no column named 'heat'",
        "heat,bay,day\nhot,north,2024-01-01\n": "should hold numbers, but line 2 has 'hot'",
    }.items():
        path.write_text(text)
        with pytest.raises(InputError, match=message):
            Columns.of(table, options).read_file(path)
