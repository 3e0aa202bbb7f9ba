"""Ambiguous, spoilt and oversized files are refused by name, and suspect columns get a warning."""

import io
import zipfile

import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError

from pipeline.data.reader.dataset import read_table
from pipeline.data.reader.options import FileOptions
from pipeline.errors import InputError

A, B, Y = np.random.default_rng(0).normal(10, 3, (3, 24)).round(2).tolist()
NAN = np.nan


def file(sep=",", **columns):
    """The lines of a file with these columns, and then `a` and `y` unless they are given."""
    columns = columns | {name: cells for name, cells in (("a", A), ("y", Y)) if name not in columns}
    rows = zip(*columns.values(), strict=True)
    return [sep.join(columns), *(sep.join(map(str, row)) for row in rows)]


def spoilt(cell, cells=B):
    return [*cells[:5], cell, *cells[6:]]


CLEAN = file()
THOUSANDS = [f"{row + 1},250" for row in range(24)]
DAYS = [f"{row % 12 + 1:02}/01/1970" for row in range(24)]
STAGGERED = [
    f"{a}\t\t{y}" if row % 2 else f"\t{a}\t{y}" for row, (a, y) in enumerate(zip(A, Y, strict=True))
]
STEPS = np.arange(24)

# A file, what its refusal says, the options that settle it, and its first column once settled.
DOUBTS = {
    "stray word": (
        file(b=spoilt("broken")),
        "line 7 has 'broken'",
        {"missing": "broken"},
        spoilt(NAN),
    ),
    "stray word among few values": (
        file(b=spoilt("x", [0, 1] * 12)),
        "line 7 has 'x'",
        {"categorical": "b"},
        spoilt(2, [0, 1] * 12),
    ),
    "infinity": (file(b=spoilt("inf")), "line 7 has 'inf'", {"missing": "inf"}, spoilt(NAN)),
    "huge number": (file(b=spoilt("1e300")), "too large", {"missing": 1e300}, spoilt(NAN)),
    "stray word in the target": (
        file(y=spoilt("lost", Y)),
        "line 7 has 'lost'",
        {"missing": "lost"},
        A[:5] + A[6:],
    ),
    "units in cells": (file(b=[f"{b} kg" for b in B]), "units", {"drop": "b"}, A),
    "exponents with units": (file(b=[f"{b}e-3 m" for b in B]), "units", {"drop": "b"}, A),
    "mixed decimal marks": (file(";", b=spoilt("1,5")), "mixes decimal marks", {"drop": "b"}, A),
    "decimals or thousands": (
        file(";", a=THOUSANDS, y="pq" * 12),
        "decimals or thousands",
        {"decimal": ","},
        STEPS + 1.25,
    ),
    "thousands or decimals": (
        file(";", a=THOUSANDS, y="pq" * 12),
        "line 2",
        {"decimal": "."},
        1000 * STEPS + 1250,
    ),
    "day or month first": (file(b=DAYS), "two ways", {"date_format": "%d/%m/%Y"}, STEPS % 12),
    "amounts or classes": (file(y=STEPS % 4), "amounts or classes", {"task": "regression"}, A),
    "total row": (
        [*file(b="pq" * 12), "Total,1,2"],
        "line 26 starts with 'Total'",
        {"skip_footer": 1},
        STEPS % 2,
    ),
    "total without a label": ([*CLEAN, f"{sum(A)},{sum(Y)}"], "the sum", {"skip_footer": 1}, A),
    "data above the header": (["1,2", *CLEAN], "line 1 looks like data", {"skip_rows": 1}, A),
    "spaces and a tab": (
        ["a b\ty", *(f"{a} {b}\t{y}" for a, b, y in zip(A, B, Y, strict=True))],
        "several columns",
        {"delimiter": "whitespace"},
        A,
    ),
}
HEADERLESS_DOUBTS = {
    "numbers as names": (["0,1,2", *file(b=B)[1:]], "names or data", {"header": True}, B),
    "text alone": (["p,u", "q,v"] * 12, "names or data", {"header": False}, STEPS % 2),
    "title or data": (
        ["p,,,1.5", *file(c="pq" * 12, b=B)[1:]],
        "title or data",
        {"skip_rows": 0},
        [0, *STEPS % 2],
    ),
    "tabs that align": (STAGGERED, "doubled tabs", {"delimiter": "whitespace"}, A),
    "tabs around gaps": (
        STAGGERED,
        "doubled tabs",
        {"delimiter": "tab"},
        np.where(STEPS % 2, A, NAN),
    ),
}


@pytest.mark.parametrize("doubt", DOUBTS | HEADERLESS_DOUBTS)
def test_a_refusal_names_the_cause_and_the_option_that_settles_it(read, doubt):
    content, cause, options, first_column = (DOUBTS | HEADERLESS_DOUBTS)[doubt]
    target = "y" if doubt in DOUBTS else -1
    with pytest.raises(InputError, match=cause) as refusal:
        read(content, target=target)
    assert "table.csv" in str(refusal.value)
    assert f"`{next(iter(options))}" in str(refusal.value)
    np.testing.assert_array_equal(read(content, target=target, **options).x[:, 0], first_column)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (file(output=B), {"target": "outptu"}, "`target`.*Did you mean 'output'"),
        (CLEAN, {"target": 2}, "`target` is 2, but the positions run from 0 to 1"),
        (["y,y", *CLEAN[1:]], {}, r"`target`.*positions \[0, 1\]"),
        (["1,y", *CLEAN[1:]], {"target": 1, "header": True}, "both a position and"),
        (CLEAN, {"drop": "z"}, "`drop` is 'z'"),
        (CLEAN, {"drop": "y"}, "`drop` names the target"),
        (CLEAN, {"drop": "a"}, "no column to predict from. Check `drop`"),
        (CLEAN, {"sheet": 0}, "`sheet` does not apply"),
        (CLEAN, {"decimal": ","}, "line 2.*`decimal`"),
        (CLEAN, {"task": "classification"}, "classes in 24 rows.*`task: regression`"),
        (file(y="pq" * 12), {"task": "regression"}, "regression needs numbers.*`task`"),
        (file(y="p" * 24), {}, "one class only"),
        (file(y="1" * 24), {"task": "regression"}, "'1' in every row"),
        (file(b=spoilt("", "pq" * 12)), {"group": "b"}, "`group`.*line 7"),
        (file(b="p" * 24), {"group": "b"}, "`group`.*one value"),
        (file(b=spoilt("1970-02-30", ["1970-02-01"] * 24)), {}, "line 7.*`date_format`"),
        (spoilt("1.5,2.5,3.5", CLEAN), {}, "line 6 has 3 field.*`delimiter`"),
        ([*CLEAN, "1.5"], {}, "line 26 has 1 field.*`skip_footer`"),
        (spoilt('1.5,"2.5', CLEAN), {}, "line 6 has an unclosed"),
        ("é,y\n1,2\n".encode("cp1252"), {"encoding": "utf-8"}, "not utf-8 text, as `encoding`"),
        (bytes(range(256)) * 4, {}, "Set `encoding`"),
        ("", {}, "no data"),
        ("a,y\n", {}, "no rows below its header"),
        (CLEAN, {"name": "table.xlsx"}, "cannot be read as a workbook"),
        (CLEAN, {"name": "table.parquet"}, "cannot be read as Parquet"),
        (CLEAN, {"name": "table.json"}, "Save it as CSV"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_is_named(read, content, options, message):
    with pytest.raises(InputError, match=message):
        read(content, **options)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"absent\.csv: No such file"):
        read_table(FileOptions(path=tmp_path / "absent.csv", target="y"))


@pytest.mark.parametrize("option", [{"encoding": "ansii"}, {"delimiter": ";;"}, {"heder": True}])
def test_a_wrong_option_is_named(option):
    with pytest.raises(ValidationError, match=next(iter(option))):
        FileOptions(path="table.csv", target="y", **option)


@pytest.mark.parametrize("name", ["table.csv", "table.xlsx", "table.parquet"])
def test_limits_hold_exactly_and_name_their_setting(read, name):
    frame, buffer = pd.DataFrame({"a": A, "c": [*"pqr"] * 8, "y": Y}), io.BytesIO()
    save = {"csv": frame.to_csv, "xlsx": frame.to_excel, "parquet": frame.to_parquet}
    save[name.partition(".")[2]](buffer, index=False)
    content = buffer.getvalue()
    size, cells = len(content), 75 if "csv" in name else 72
    if "xlsx" in name:
        size, cells = sum(one.file_size for one in zipfile.ZipFile(buffer).infolist()), 750
    limits = {"max_rows": 24, "max_columns": 4, "max_cells": cells, "max_megabytes": size / 1e6}
    assert len(read(content, name, **limits)) == 24
    for limit, enough in limits.items():
        value = enough - (1e-6 if limit == "max_megabytes" else 1)
        with pytest.raises(InputError, match=f"`{limit}`"):
            read(content, name, **{limit: value})


def test_a_long_file_is_refused_before_its_end_is_parsed(read):
    with pytest.raises(InputError, match="`max_rows`"):
        read([*CLEAN, *CLEAN[1:] * 200, '1,"unclosed'], max_rows=10)


def test_rows_with_no_target_are_counted(read):
    table = read(file(y=["", "?", "NA", *Y[3:]]))
    assert (table.x[:, 0].tolist(), table.y.tolist()) == (A[3:], Y[3:])
    assert table.notes == ("Left out 3 row(s) with no target; line 2 has ''.",)


@pytest.mark.parametrize("cell", ["-99.9", "-99.90", "-9.990000000000000568e+01", "−99,9"])
def test_a_missing_marker_covers_every_spelling_of_its_number(read, cell):
    table = read(file(";", b=spoilt(cell)), missing=-99.9)
    np.testing.assert_array_equal(table.x[:, 0], spoilt(NAN))


def test_none_is_a_label_unless_listed_as_missing(read):
    grades = ["None", "Mild", "Na"] * 8
    table = read(file(b=grades, y=grades))
    assert table.classes == table.columns[0].levels == ("Mild", "Na", "None")
    assert len(read(file(y=grades), missing="None")) == 16


def test_a_group_column_is_no_input(read):
    table = read(file(patient=["7", "8", "7.0", "P9"] * 6), group="Patient")
    assert [column.name for column in table.columns] == ["a"]
    assert table.groups.tolist() == [0, 1, 0, 2] * 6


@pytest.mark.parametrize(
    ("columns", "options", "warning"),
    [
        ({"b": STEPS + 1}, {}, "'b' looks like an id"),
        ({"b": [f"key{row}x" for row in STEPS]}, {}, "'b' looks like an id"),
        ({"patient_id": STEPS % 5}, {}, "'patient_id' looks like an id"),
        ({"b": np.exp(-np.array(Y))}, {}, "'b' gives the target away"),
        ({"b": "uv" * 12, "y": "pq" * 12}, {}, "'b' gives the target away"),
        ({"b": np.array(B) + 100 * (STEPS % 2), "y": "pq" * 12}, {}, "'b' gives the target away"),
        ({"b": ["Ann", "ann", "Bo"] * 8}, {}, "both 'Ann' and 'ann'"),
        ({"b": ["Ann", "ann", "Bo"] * 8}, {"group": "b"}, "both 'Ann' and 'ann'"),
        ({"y": spoilt("pp", "pq" * 12)}, {}, "single row, such as 'pp'"),
        ({"b": [""] * 24}, {}, "no values: 'b'"),
    ],
)
def test_a_suspect_column_gets_one_warning(read, columns, options, warning):
    (note,) = read(file(**columns), **options).notes
    assert warning in note


def test_honest_columns_get_no_warning(read):
    strong = np.array(Y) + 0.3 * np.array(B)
    assert read(file(acid=STEPS % 7, strong=strong, site="pqr" * 8)).notes == ()
