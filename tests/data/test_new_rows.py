"""New rows are read as their dataset was, or refused with the cause."""

import csv
import io
import json
import random

import numpy as np
import pandas as pd
import pytest

from pipeline.data.reader.dataset import read_table
from pipeline.data.reader.new_rows import Columns
from pipeline.data.reader.options import FileOptions
from pipeline.errors import InputError
from pipeline.record.migrations.format2 import upgrade_plan
from pipeline.record.schema import Form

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
    assert "1 unknown category in 1 row(s)" in notes[0]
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


def marked(text, marks):
    return text.translate(str.maketrans(",.", marks))


def random_column(rng, mark):
    """Draw the cells of a column, whose first rows alone could often be read in another way."""
    kind, count = rng.choice(["number", "number", "label", "date", "time"]), 30
    if kind == "number":
        spell = rng.choice(["{:,.0f}", "{:.0f}", "{:,.2f}", "{:.3f}", "{:.6g}"]).format
        scale = rng.choice([9, 9000])
        cells = [marked(spell(rng.uniform(1, scale)), mark) for _ in range(count)]
    elif kind == "label":
        labels = ["a b", "c, d", "e;f", '5" pipe', "TRUE", "mean", "#f00", "Zürich", "it's", "-"]
        cells = rng.choices(rng.sample(labels, 3), k=count)
    else:
        forms = ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%Y-%m-%d", "%d %b %Y", "%d/%m/%Y %H:%M"]
        form = rng.choice(forms if kind == "date" else ["%H:%M", "%I:%M %p"])
        cells = list(pd.date_range("2001-02-03", periods=count, freq="2777min").strftime(form))
    gap = rng.choice(["", "NA", "?"])
    return [gap if rng.random() < 0.1 else cell for cell in cells]


def as_csv(rows, delimiter, quoting=csv.QUOTE_MINIMAL):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows(rows)
    return text.getvalue().encode()


def test_a_files_own_first_rows_are_encoded_as_they_were_in_training(tmp_path):
    old, new, n_read = tmp_path / "old.csv", tmp_path / "new.csv", 0
    for seed in range(50):
        rng = random.Random(seed)
        mark, delimiter, width = rng.choice([",.", ".,"]), rng.choice(",;\t|"), rng.randint(1, 4)
        cells = [random_column(rng, mark) for _ in range(width)]
        cells.insert(target := rng.randint(0, width), rng.choices(["yes", "no"], k=30))
        names = rng.choice([["p", "q r", "s,t", "Ü", "v"], ["400", "500", "1", "0", "2.5"], None])
        top = [names[: width + 1]] if names else []
        rows, quoting = list(map(list, zip(*cells, strict=True))), rng.choice([0, 0, 1])
        old.write_bytes(as_csv(top + rows, delimiter, quoting))
        options = {"path": old, "target": names[target] if names else target, "header": bool(names)}
        try:
            table = read_table(FileOptions(**options))
        except InputError:
            continue
        if len(table) < len(rows):  # Its first row may have been taken for a comment or a title.
            continue
        n_read += 1
        stored = json.dumps(Columns.of(table, options).to_json())
        columns, count = Columns.from_json(json.loads(stored)), rng.choice([1, 2, 5])
        first = top + rows[:count]
        inputs = [row[:target] + row[target + 1 :] for row in first]
        clear = all(map(any, inputs)) and (names or inputs[0] != ["1"])  # or refused, as below
        for given in [first, inputs] if clear else [first]:
            new.write_bytes(as_csv(given, delimiter, quoting))
            x, _ = columns.read_file(new)
            np.testing.assert_array_equal(x, table.x[:count], f"seed {seed}")
        frame = pd.DataFrame(rows[:count], columns=top[0] if top else None)
        np.testing.assert_array_equal(columns.read_frame(frame)[0], table.x[:count], f"seed {seed}")
    assert n_read > 35


GERMAN = "mass\tshare\ty\n1.250\t0,5\t1,5\n950\t0,25\t2,5\n12.400,5\t0,75\t4,5\n"
ENGLISH = "mass,share,y\n1.250,0.5,1.5\n9.5,0.25,2.5\n12.4,0.75,4.5\n"
DAYS = "start,end,y\n13/01/1970,14/01/1970,1.5\n01/02/1970,02/02/1970,2.5\n"
NUMBERED = "400,500,y\n1,2,1.5\n3,4,2.5\n"
UNNAMED = "1.5,7,8\n2.5,9,3\n4.5,2,6\n"
BAYS = "heat,bay,y\n1.5,north,1.5\n2.5,south,2.5\n"
UNNAMED_BAYS = "1.5,north,7,8\n2.5,south,9,3\n4.5,north,2,6\n"
SPARSE = "1.5 1:3 2:4\n2.5 1:5 2:1\n"
FORMS = {  # a dataset, new rows, and their values or what their refusal says
    "thousands as in training": (GERMAN, "mass\tshare\n4.250\t3,125\n", [[4250, 3.125]]),
    "decimals as in training": (ENGLISH, "mass\tshare\n4.250\t3\n", [[4.25, 3]]),
    "points that prove themselves": (GERMAN, "mass,share\n4.250,0.5\n", [[4.25, 0.5]]),
    "commas that prove themselves": (ENGLISH, "mass;share\n4,250;0,5\n", [[4.25, 0.5]]),
    "points beside commas": (GERMAN, "mass,share\n4.250,3\n", "line 2 has '4.250', where '.'"),
    "points beside semicolons": (ENGLISH, "mass;share\n4.250;3\n", "decimals or thousands"),
    "thousands unlike training": (
        ENGLISH,
        'mass,share\n"4,250",3\n',
        "as the dataset's file does$",
    ),
    "a fraction among counts": ("n,y\n4250,1.5\n950,2.5\n", "n\n4.250\n", "decimals or thousands"),
    "counts with decimals": ("n,y\n4250,1.5\n950,2.5\n", "n\n4.000\n", [[4]]),
    "thousands among counts": ("n,y\n4250,1.5\n950,2.5\n", "n\n4.000\n950\n", "or thousands"),
    "a last row of one new label": (
        BAYS,
        "heat,bay\n1,north\n2,south\n,east\n",
        [[1, 0], [2, 1], [np.nan, np.nan]],
    ),
    "a last row of an id": (
        BAYS,
        "id,heat,bay\nu,1,north\nv,2,south\nw,,\nSource: us\n",
        [[1, 0], [2, 1], [np.nan, np.nan]],
    ),
    "a note below numbers": (BAYS, "heat,bay\n1,north\n2,south\nBy us,\n", [[1, 0], [2, 1]]),
    "a note set apart": (BAYS, "bay,heat\nnorth,1\nsouth,2\n\nBy us,\n", [[1, 0], [2, 1]]),
    "a first row of one new label": (
        UNNAMED_BAYS,
        "east,,\nnorth,1,2\nsouth,3,4\n",
        "line 1, 'east', could be a title or data",
    ),
    "a title and no names": (UNNAMED_BAYS, "Run\nnorth,1,2\nsouth,3,4\n", [[0, 1, 2], [1, 3, 4]]),
    "tabs after spaces": (
        "a b y\n1 2 1.5\n3 4 2.5\n",
        "a\tb\n1\t\n\t2\n",
        [[1, np.nan], [np.nan, 2]],
    ),
    "decimal commas and no names": (UNNAMED, "1,5;2,5\n3,5;4,5\n", [[1.5, 2.5], [3.5, 4.5]]),
    "days as in training": (DAYS, "start,end\n02/03/1970,1970-01-05\n", [[60, 4]]),
    "months first in one column": (DAYS, "start,end\n02/03/1970,02/13/1970\n", "in two ways"),
    "months first in both": (DAYS, "start,end\n01/13/1970,01/14/1970\n", [[12, 13]]),
    "numbers as names": (NUMBERED, "500,400\n400,6\n7,8\n", [[6, 400], [8, 7]]),
    "no names": (NUMBERED, "1,2\n3,4\n", "no column named '400'"),
    "a title": (NUMBERED, "Run 400\n400,500\n7,8\n", [[7, 8]]),
    "positions as names": (UNNAMED, "0,1\n7,8\n", "line 1 could be names or data"),
    "an empty last field": (UNNAMED, "1.5,7,\n", "2 or 3 columns and no names"),
    "an empty target": (UNNAMED, ",7,8\n", [[7, 8]]),
    "indices from 0": (SPARSE, "0 0:3 1:4\n", "count from 0, and the dataset's count from 1"),
    "indices from 1": ("1.5 0:3 1:4\n2.5 0:5 1:1\n", "0 1:3 2:4\n", "seem to count from 1"),
    "indices for names": ("x1,x2,y\n1,2,1.5\n3,4,2.5\n", SPARSE, "it is LIBSVM"),
}


@pytest.mark.parametrize("form", FORMS)
def test_new_rows_in_any_form_give_their_values_or_the_cause(read, tmp_path, form):
    dataset, rows, expected = FORMS[form]
    target = 0 if dataset.startswith("1.5") else "y"
    table = read(dataset, target=target, task="regression", header=target == "y")
    (path := tmp_path / "new.txt").write_text(rows)
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            Columns.of(table).read_file(path)
    else:
        np.testing.assert_equal(Columns.of(table).read_file(path)[0].tolist(), expected)


@pytest.mark.parametrize(
    ("rows", "line"), [('a\n""\n1\n', 2), ("id,a\n,\nu,1\n", 2), ("id,a\nu,1\n,\n", 3)]
)
def test_an_empty_first_or_last_row_is_not_left_out_in_silence(read, tmp_path, rows, line):
    columns = Columns.of(read("a,y\n1,1.5\n3,2.5\n", task="regression"))
    (path := tmp_path / "new.csv").write_text(rows)
    x, (note,) = columns.read_file(path)
    assert x.tolist() == [[1]]
    assert note.endswith(f"The first is line {line}.")


def test_new_rows_get_no_advice_on_options_and_their_cells_are_quoted_whole(read, tmp_path):
    columns, path = Columns.of(read(BAYS, task="regression")), tmp_path / "new.csv"
    path.write_bytes("Café. Set `a`\n# Müller\nheat,bay\n1,north\n2,south\n".encode("cp1252"))
    assert columns.read_file(path)[1] == [
        "Read as cp1252 text.",
        "Skipped 1 line(s) that start with #, from line 2.",
        "Skipped what is above line 3, from 'Café. Set `a`'.",
    ]
    path.write_text("heat,bay\nHot. Set `a`,north\n")
    with pytest.raises(InputError, match=r"line 2 has 'Hot\. Set `a`'$"):
        columns.read_file(path)
    path.write_text("heat,bay\n1e200,north\n")
    with pytest.raises(InputError, match=r"too large\. Write the rows as the dataset's file does$"):
        columns.read_file(path)


def test_a_line_that_the_dataset_skips_is_not_predicted_in_silence(read, tmp_path):
    options = {"target": 0, "task": "regression", "header": False, "skip_rows": 1}
    columns = Columns.of(read("300,400,500\n" + UNNAMED, **options), options)
    (note,) = columns.read_file(tmp_path / "table.csv")[1]
    assert note.startswith("Read line 1 as data")


def test_a_comma_for_thousands_beside_decimal_commas_is_refused(read):
    lines = ["share;price;y", "1,5;1,250;1,5", "2,25;950;2,5"]
    with pytest.raises(InputError, match="line 2 has '1,250' and line 3 has '950'"):
        read(lines, task="regression")
    assert read(lines, task="regression", decimal=",").x[:, 1].tolist() == [1.25, 950]
    assert read([*lines, "3;0,5;4"], task="regression").x[:, 1].tolist() == [1.25, 950, 0.5]


def test_a_test_file_is_read_as_new_rows_are_and_needs_no_dropped_column(read, tmp_path):
    (path := tmp_path / "test.csv").write_text("y,bay,mass\n3.5,7,4.250\n0.5,east,1.5\n")
    lines = ["id;mass;bay;y", "1;1.250;007;1,5", "2;950,5;north;2,5"]
    table = read(lines, drop="id", categorical="bay", task="regression", test_path=path)
    assert table.columns[1].levels == ("007", "east", "north")
    assert table.x.tolist() == [[1250, 0], [950.5, 2], [4.25, 0], [1.5, 1]]
    assert (table.y.tolist(), table.tested.T.tolist()) == ([1.5, 2.5, 3.5, 0.5], [[0, 0, 1, 1]])


def test_the_option_decimal_settles_a_test_files_thousands(read, tmp_path):
    (path := tmp_path / "test.csv").write_text("mass;y\n4.250;3\n")
    lines = ["mass;y", "950;1,5", "12,5;2,5"]
    with pytest.raises(InputError, match=r"line 2 of test\.csv has '4\.250'.*Set `decimal`"):
        read(lines, task="regression", test_path=path)
    assert read(lines, task="regression", test_path=path, decimal=",").x[-1, 0] == 4250


def test_classes_keep_their_spelling_for_the_output(read):
    columns = Columns.of(read(["a,y", "1,TRUE", "2,FALSE", "3,true"]))
    assert (columns.classes, columns.labels) == (("False", "True"), ("FALSE", "TRUE"))


def test_a_released_plan_gives_what_its_options_and_notes_tell_of_the_form(read, tmp_path):
    def values(text, rows, **options):
        table = read(text, task="regression", **options)
        dataset = {"notes": table.notes, "target": table.target, "n_features": 2}
        dataset["options"] = options | {"path": "table.csv"}
        plan = upgrade_plan({"datasets": {"d": dataset}, "methods": {}, "sweeps": {}, "arms": []})
        (path := tmp_path / "new.csv").write_text(rows)
        columns = Columns(table.columns, form=Form(**plan["datasets"]["d"]["form"]))
        return columns.read_file(path)[0].tolist()

    assert values(NUMBERED, "500,400\n8,7.125\n") == [[7.125, 8]]
    assert values(UNNAMED, "7,8\n", target=0) == [[7, 8]]
    assert values(GERMAN, "mass\tshare\n4.250\t3\n", decimal=",") == [[4250, 3]]
    with pytest.raises(InputError, match="did not store the dataset's decimal mark"):
        values(GERMAN, "mass\tshare\n4.250\t3\n")
