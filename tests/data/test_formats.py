"""What R, NumPy, Weka, LIBSVM and pandas write gives the numbers that were put in."""

import bz2
import datetime
import decimal
import gzip
import io
import lzma
import tracemalloc
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet
from sklearn.datasets import dump_svmlight_file

from pipeline.data.reader.new_rows import Columns
from pipeline.errors import InputError

VALUES = np.random.default_rng(0).normal(10, 3, (24, 3)).round(2)
FRAME = pd.DataFrame(VALUES, columns=["a", "b", "y"])
CSV = FRAME.to_csv(index=False).encode()


def assert_intact(table, names=("a", "b")):
    np.testing.assert_array_equal(np.column_stack([table.x, table.y]), VALUES)
    assert tuple(column.name.removeprefix("# ") for column in table.columns) == names


def written(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def zipped(members):
    def write(buffer):
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in members.items():
                archive.writestr(name, content)

    return written(write)


PACKED = {
    "t.csv.gz": gzip.compress(CSV),
    "t.CSV.BZ2": bz2.compress(CSV),
    "t.xz": lzma.compress(CSV),
    "t.zip": zipped({"d/": "", "d/t.csv": CSV, "__MACOSX/d/._t.csv": "?", "README.txt": "Hi"}),
    "parquet.zip": zipped({"t.parquet": FRAME.to_parquet()}),
}


@pytest.mark.parametrize("name", PACKED)
def test_a_packed_file_is_read_and_one_cut_short_is_refused(read, name):
    assert_intact(read(PACKED[name], name))
    with pytest.raises(InputError, match="cannot be unpacked"):
        read(PACKED[name][:-30], name)


def test_a_zip_of_two_tables_is_refused(read):
    with pytest.raises(InputError, match=r"one table, but it has a\.csv, b\.csv"):
        read(zipped({"a.csv": CSV, "b.csv": CSV}), "t.zip")


@pytest.mark.parametrize("limit", ["max_rows", "max_megabytes"])
def test_a_file_past_a_limit_is_never_in_memory(read, limit):
    content = gzip.compress(b"1,2\n" * 5_000_000, 1)
    tracemalloc.start()
    with pytest.raises(InputError, match=f"`{limit}`"):
        read(content, "t.csv.gz", **{limit: 10})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8e6


def test_lines_that_are_no_rows_do_not_count_against_the_limit(read):
    text = FRAME.assign(c="word\n" * 9).to_csv(index=False) + ",,,\n" * 200 + "# no row\n" * 200
    assert len(read(text, max_rows=24)) == 24


@pytest.mark.parametrize("delimiter", [" ", ",", "\t", ";"])
@pytest.mark.parametrize("target", ["y", -1])
def test_numpy_writes_its_header_and_footer_as_comments(read, delimiter, target):
    header, footer = "Trial 7 y\n" + delimiter.join("aby"), 'It said "stop, 1 2'
    content = written(lambda f: np.savetxt(f, VALUES, "%.18e", delimiter, "\n", header, footer))
    assert_intact(read(content, target=target))
    assert read(content, target="a").y.tolist() == FRAME["a"].tolist()


@pytest.mark.parametrize("delimiter", [" ", ",", "\t", ";"])
@pytest.mark.parametrize("mark", ["# ", "#", "  ## "])
def test_a_row_that_is_commented_out_is_skipped_and_noted(read, delimiter, mark):
    lines = FRAME.to_csv(index=False, sep=delimiter).splitlines()
    comment = mark + delimiter.join(["0.5", "0.5", "999"])
    table = read([comment, *lines[:5], comment, "#", *lines[5:]])
    assert_intact(table)
    assert table.notes[0].startswith("Skipped 3 line(s) that start with #, from line 1")


def test_a_value_that_starts_with_a_hash_is_data(read):
    def first_column(cells, **options):
        table = read(FRAME.assign(a=cells).to_csv(index=False), **options)
        return len(table), table.columns[0].levels

    colours = ["#f00", "red", "tan"] * 8
    assert first_column(colours) == (24, ("#f00", "red", "tan"))
    assert first_column(colours, comments=True) == (16, ("red", "tan"))
    assert first_column(["#f00", "#0f0"] * 12) == (24, ("#0f0", "#f00"))
    assert first_column([1.5, "#N/A", 2.5] * 8) == (24, ())
    assert first_column(["#red", "red", "tan"] * 8) == (16, ("red", "tan"))
    assert first_column(["# 1", "red", "tan"] * 8, comments=False) == (24, ("# 1", "red", "tan"))
    assert first_column(["two\n# lines", "one"] * 12) == (24, ("one", "two # lines"))


@pytest.mark.parametrize("delimiter", [" ", ",", "\t"])
@pytest.mark.parametrize("quoting", [0, 2])
def test_the_row_names_of_r_are_left_out(read, delimiter, quoting):
    def saved(names):
        frame = FRAME.set_axis(list(map(str, names)))
        return frame.to_csv(sep=delimiter, quoting=quoting, index_label=False)

    counted, named = saved(range(1, 25)), saved(f"car {row}" for row in range(24))
    for table in read(counted), read(counted, target=2), read(named):
        assert_intact(table)
        assert "row names" in table.notes[0]
    with pytest.raises(InputError, match=r"R's row names\. Set `header: true`"):
        read(named, target=2)
    assert_intact(read(named, target=2, header=True))


def test_a_target_that_counts_the_rows_gets_a_warning(read):
    assert "counts the rows" in read(FRAME.to_csv(), target=0).notes[0]


@pytest.mark.parametrize("quote", ['\\"', '""'])
@pytest.mark.parametrize("delimiter", [" ", ",", "§"])
def test_a_quote_within_quotes(read, quote, delimiter):
    rows = [f'"5{quote}{delimiter}pipe"{delimiter}{y}' for y in FRAME["y"]]
    table = read([f'"a"{delimiter}"y"', *rows], delimiter=delimiter)
    assert (table.columns[0].levels, table.y.tolist()) == (
        (f'5"{delimiter}pipe',),
        FRAME["y"].tolist(),
    )


def test_an_unclosed_quote_swallows_no_rows(read):
    with pytest.raises(InputError, match="line 3 has an unclosed"):
        read(["a,y", "p,1.5", '"q,2.5', "r,3.5", '"s",4.5'])


WEKA = """% As Weka saves it.
@RELATION 'rig-weka.filters.Remove-R1'

@ATTRIBUTE\t'oil type'\t{'très fin' , 'NA',thick} % a comment
@attribute code{1,2}
@attribute count INTEGER
@attribute day date "yyyy-MM-dd HH:mm:ss"
@attribute remark string
@attribute y {0,1,2}

@data
'très fin',1,2.5,"1970-01-02 12:00:00",'it\\'s, new',0
% a comment
NA, 2, ?, ?, old, 1
?,2,3,"1970-01-03 00:00:00",?,2
{0 thick, 3 "1970-01-01 00:00:00", 4 old, 5 1}
"""


@pytest.mark.parametrize("name", ["t.arff", "t.txt"])
def test_arff_keeps_its_types_and_nulls(read, name):
    table, gap = read(WEKA.replace("\n", "\r\n"), name), np.nan
    assert [(column.name, column.kind, column.levels) for column in table.columns] == [
        ("oil type", "category", ("NA", "thick", "très fin")),
        ("code", "category", ("1", "2")),
        ("count", "number", ()),
        ("day", "date", ()),
        ("remark", "category", ("it's, new", "old")),
    ]
    expected = [[2, 0, 2.5, 1.5, 0], [0, 1, gap, gap, 1], [gap, 1, 3, 2, gap], [1, 0, 0, 0, 1]]
    np.testing.assert_array_equal(table.x, expected)
    assert (table.classes, table.y.tolist()) == (("0", "1", "2"), [0, 1, 2, 1])
    with pytest.raises(InputError, match=r"ARFF: .*thin.* line 14"):
        read(WEKA.replace("NA, 2", "thin%, 2"), name)
    with pytest.raises(InputError, match=r"ARFF: .* line 5"):
        read(WEKA.replace("{1,2}", "{" + "1," * 99 + "two words}"), name)


@pytest.mark.parametrize("name", ["t.svm", "housing_scale"])
@pytest.mark.parametrize("first", [0, 1])
def test_libsvm_counts_its_columns_from_0_or_1(read, name, first):
    content = written(
        lambda f: dump_svmlight_file(VALUES[:, :2], VALUES[:, 2], f, zero_based=not first)
    )
    for target in 0, "label":
        assert_intact(read(content, name, target=target), (f"x{first}", f"x{first + 1}"))


def test_the_columns_that_a_libsvm_file_leaves_out_are_zeros(read, tmp_path):
    (test := tmp_path / "test.svm").write_text("+1 4:7\n-1 1:1\n")
    table = read(["+1 1:5 2:6", "-1 2:3"], "t.svm", target=0, test_path=test)
    assert table.x.tolist() == [[5, 6, 0, 0], [0, 3, 0, 0], [0, 0, 0, 7], [1, 0, 0, 0]]
    assert table.classes == ("-1", "1")
    assert (Columns.of(table).read_file(tmp_path / "t.svm")[0] == table.x[:2]).all()
    with pytest.raises(InputError, match="cannot be read as LIBSVM"):
        read(["1 2:5 1:6"], "t.svm", target=0)


TYPED = {  # the stored column, and its kind, levels and values once read
    "numbers as categories": (pd.Categorical([304, 17]), "category", ("17", "304"), [1, 0]),
    "leading zeros": (["007", "450"], "category", ("007", "450"), [0, 1]),
    "NA and a null": (["NA", None], "category", ("NA",), [0, np.nan]),
    "numbers as text": (["1.5", "?"], "number", (), [1.5, np.nan]),
    "nullable": (pd.array([3, None], "Int8"), "number", (), [3, np.nan]),
    "decimals": ([decimal.Decimal("1.234"), None], "number", (), [1.234, np.nan]),
    "booleans": ([True, None], "category", ("True",), [0, np.nan]),
    "durations": (pd.to_timedelta(["36h", None]), "duration", (), [1.5, np.nan]),
    "times": ([datetime.time(6), datetime.time(18)], "time", (), [0.25, 0.75]),
    "zones": (pd.to_datetime(["1970-01-02 12:00+06:00", None]), "date", (), [1.25, np.nan]),
}


@pytest.mark.parametrize("form", TYPED)
def test_parquet_keeps_a_columns_type_and_so_do_new_rows(read, form, tmp_path):
    cells, kind, levels, values = TYPED[form]
    frame = pd.DataFrame({"c": cells, "y": [1.5, 2.5]})
    table = read(frame.to_parquet(), "t.parquet", task="regression", not_missing="none")
    assert (table.columns[0].kind, table.columns[0].levels) == (kind, levels)
    np.testing.assert_array_equal(table.x[:, 0], values)
    np.testing.assert_array_equal(Columns.of(table).read_frame(frame)[0], table.x)
    again, _ = Columns.of(table).read_file(tmp_path / "t.parquet")
    np.testing.assert_array_equal(again, table.x)


def test_long_whole_numbers_stay_apart_as_groups(read):
    groups = [2**60, 2**60 + 1] * 12
    data = pa.table({"g": groups, "a": VALUES[:, 0], "y": VALUES[:, 2]})
    table = read(written(lambda file: parquet.write_table(data, file)), "t.pq", group="g")
    assert table.groups.tolist() == [0, 1] * 12


@pytest.mark.parametrize("name", ["test.parquet", "test.xlsx"])
def test_a_test_file_may_have_another_format(read, tmp_path, name):
    lower = FRAME[20:]
    (lower.to_parquet if "parquet" in name else lower.to_excel)(tmp_path / name, index=False)
    text = FRAME[:20].to_csv(index=False, sep=";", decimal=",")
    assert_intact(read(text, test_path=tmp_path / name))


def test_text_that_parquet_stores_as_binary_is_text(read):
    frame = FRAME.assign(a=[b"brass", "Stähle".encode(), None] * 8)
    table = read(frame.to_parquet(), "t.parquet")
    assert table.columns[0].levels == ("Stähle", "brass")
    np.testing.assert_array_equal(table.x[:3, 0], [1, 0, np.nan])
    np.testing.assert_array_equal(Columns.of(table).read_frame(frame)[0], table.x)


@pytest.mark.parametrize(
    ("pattern", "cell", "days"),
    [
        ("dd/MM/yyyy", "01/02/1970", 31),
        ('"MM/dd/yyyy hh:mm"', "01/02/1970 18:00", 1.75),
        ("yyyyMMdd", "19700201", 31),
        ("\"d.M.yy'T'h a\"", "1.2.70T6 PM", 31.75),
        ("yyyy-mm-dd", "1970-02-01", 31),  # mm are minutes in Java, so the pattern is a slip
    ],
)
def test_arff_dates_follow_their_declared_pattern(read, tmp_path, pattern, cell, days):
    lines = ["@relation r", f"@attribute day date {pattern}", "@attribute y {p,q}", "@data"]
    table = read([*lines, f"'{cell}',p", "?,q"], "t.arff")
    assert (table.columns[0].kind, table.x[0, 0]) == ("date", days)
    (path := tmp_path / "new.csv").write_text(f"day\n{cell}\n")
    assert Columns.of(table).read_file(path)[0].tolist() == [[days]]


def test_zeros_that_a_sparse_file_leaves_out_mark_no_gaps(read):
    values = np.where(np.arange(24) % 2, VALUES[:, 0] + 500, 0)
    assert "holds 0.0 in 12 rows" in read(FRAME.assign(a=values).to_csv(index=False)).notes[0]
    rows = list(zip(values, VALUES[:, 2], strict=True))
    assert not read([f"{y} 1:{a}" if a else f"{y}" for a, y in rows], "t.svm", target=0).notes
    header = ["@relation r", "@attribute a real", "@attribute y real", "@data"]
    lines = [f"{{0 {a}, 1 {y}}}" if a else f"{{1 {y}}}" for a, y in rows]
    assert not read([*header, *lines], "t.arff").notes


def distant_cell(buffer):
    book = openpyxl.Workbook()
    for row in ["a", "y"], [1, 2.5], [2, 3.5]:
        book.active.append(row)
    book.active["XFD1000000"] = "note"
    book.save(buffer)


def distant_ods_cell():
    note = '<table:table-cell office:value-type="float" office:value="1"/>'
    rows = (
        '<table:table-row table:number-rows-repeated="99999"><table:table-cell/></table:table-row>'
    )
    rows += f'<table:table-row><table:table-cell table:number-columns-repeated="700"/>{note}'
    sheet = f'<table:table table:name="S">{rows}</table:table-row></table:table>'
    return zipped({"content.xml": sheet})


def wide_arff():
    names = "".join(f"@attribute a{at} real\n" for at in range(4000))
    return f"@relation r\n{names}@data\n" + "{7 1}\n" * 30_000


SMALL_BUT_VAST = {
    "t.xlsx": lambda: written(distant_cell),
    "t.ods": distant_ods_cell,
    "t.svm": lambda: "1 1:1 4000:2\n" * 30_000,
    "t.arff": wide_arff,
    "t.csv": lambda: "a,y\n" + "1,2\n" * 30_000 + "," * 4000,
}


@pytest.mark.parametrize("name", SMALL_BUT_VAST)
def test_a_small_file_of_too_many_cells_is_refused_before_they_are_made(read, name):
    with pytest.raises(InputError, match=r"rows of [0-9,]+ columns, and `max_cells`"):
        read(SMALL_BUT_VAST[name](), name, target=0)
