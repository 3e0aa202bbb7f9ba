"""Times, durations, dates of several formats, labels that must stay apart, and odd values."""

import datetime
import io

import numpy as np
import pandas as pd
import pytest

from pipeline.data.checks import describe
from pipeline.data.reader.new_rows import Columns
from pipeline.errors import InputError

A, Y = np.random.default_rng(0).normal(10, 3, (2, 24)).round(2)
MINUTES = np.arange(24) * 59
MOMENTS = pd.Timestamp(0) + pd.to_timedelta(MINUTES, "min")
HOURS = np.arange(-2, 22) * 7
SPANS = pd.to_timedelta(HOURS, "h")


def file(**columns):
    return pd.DataFrame({"c": A} | columns | {"y": columns.get("y", Y)}).to_csv(index=False)


def assert_days(read, cells, kind, days, **options):
    table = read(file(c=cells), **options)
    assert table.columns[0].kind == kind
    np.testing.assert_allclose(table.x[:, 0], days, rtol=1e-12)
    assert Columns.of(table).read_frame(pd.DataFrame({"c": cells[1:2]}))[0] == table.x[1, 0]
    return table


@pytest.mark.parametrize("form", ["%H:%M", "%H:%M:%S", "%H.%M.%S", "%I:%M %p", "%H:%M:%S.%f"])
def test_a_time_of_day_is_a_fraction_of_a_day(read, form):
    table = assert_days(read, MOMENTS.strftime(form), "time", MINUTES / 1440)
    assert describe(table)[0] == ("c", "time of day, 00:00:00 to 22:37:00")


@pytest.mark.parametrize(
    "spell",
    [
        str,
        lambda span: str(span.to_pytimedelta()),
        lambda span: f"{span // pd.Timedelta(hours=1)}:00:00",
    ],
    ids=["pandas", "Python", "spreadsheet"],
)
def test_a_duration_is_in_days(read, spell):
    assert_days(read, list(map(spell, SPANS)), "duration", HOURS / 24)


def test_a_workbooks_times_and_durations(read):
    spans, buffer = [datetime.timedelta(hours=30 + int(at)) for at in range(24)], io.BytesIO()
    with pd.ExcelWriter(buffer) as writer:
        pd.DataFrame({"t": 0, "d": 0, "y": Y}).to_excel(writer, index=False)
        for row, (time, span) in enumerate(zip(MOMENTS.time, spans, strict=True), start=2):
            writer.book.active[f"A{row}"] = time
            writer.book.active[f"B{row}"] = span
    table = read(buffer.getvalue(), "t.xlsx")
    assert [column.kind for column in table.columns] == ["time", "duration"]
    np.testing.assert_allclose(table.x.T, [MINUTES / 1440, (30 + np.arange(24)) / 24])


def test_minutes_and_seconds_need_their_format(read):
    laps = [f"{20 + row}:30" for row in range(24)]
    with pytest.raises(InputError, match=r"times of day, but line 6 has '24:30'.*`date_format`"):
        read(file(c=laps))
    assert_days(read, laps, "time", (20.5 + np.arange(24)) / 1440, date_format={"c": "%M:%S"})


def test_a_few_times_are_labels(read):
    assert read(file(c=["06:00", "14:00"] * 12)).columns[0].levels == ("06:00", "14:00")


def test_dates_of_several_formats_in_one_file(read):
    days = pd.Timestamp(0) + pd.to_timedelta(np.arange(24) % 12, "D")
    formats = {"c": "%d/%m/%Y", "d": "%m/%d/%Y", "e": "%d %b %Y"}
    text = file(**{name: days.strftime(form) for name, form in formats.items()})
    expected = np.tile(np.arange(12), (3, 2)).T
    np.testing.assert_array_equal(read(text, date_format=formats).x, expected)
    table = read(text, date_format="%d/%m/%Y", drop="d")
    np.testing.assert_array_equal(table.x, expected[:, :2])
    with pytest.raises(InputError, match="`date_format` is 'f'"):
        read(text, date_format={"f": "%Y"})


def test_a_marker_can_be_kept_as_a_label(read):
    text = file(
        c=["NA", "ZA", "?"] * 8, dose=["none", 1, 2] * 8, a=["NA", *A[1:]], y=["NA", "EU"] * 12
    )
    table = read(text, not_missing=["NA", "none"])
    assert [column.levels for column in table.columns] == [("NA", "ZA"), ("1", "2", "none"), ()]
    np.testing.assert_array_equal(table.x[:3], [[0, 2, np.nan], [1, 0, A[1]], [np.nan, 1, A[2]]])
    assert (table.classes, len(table)) == (("EU", "NA"), 24)
    raw = pd.read_csv(io.StringIO(text), keep_default_na=False)
    np.testing.assert_array_equal(Columns.of(table).read_frame(raw)[0], table.x)


@pytest.mark.parametrize(
    ("cells", "levels"),
    [
        (["1", "1,000", "1.0"], ("1", "1,000")),
        (["1", "1.000", "500"], ("1", "1.000", "500")),
        (["1,000", "2,000", "1,000"], ("1,000", "2,000")),
        (["1.000", "2.000", "1.000"], ("1", "2")),
        (["0,000", "1,000", "1"], ("0", "1")),
    ],
)
def test_a_thousand_is_not_the_label_one(read, cells, levels):
    table = read(file(c=cells * 8, y=cells * 8), categorical="c", task="classification")
    assert table.columns[0].levels == table.classes == levels
    np.testing.assert_array_equal(
        Columns.of(table).read_frame(pd.DataFrame({"c": cells}))[0], table.x[:3]
    )


def test_the_marker_one_leaves_the_label_thousand(read):
    table = read(file(c=["1", "1,000", "5"] * 8), categorical="c", missing=1)
    assert table.columns[0].levels == ("1,000", "5")


@pytest.mark.parametrize(
    "twins", [("fine", "fine."), ("not ok", "not_ok"), ("Good.", "good"), ("ok", "ｏｋ")]
)
def test_labels_that_differ_by_a_slip_get_a_note(read, twins):
    (note,) = read(file(y=[*twins, "A+", "A-", "A1", "<5", ">5", "A1"] * 3)).notes
    assert f"both {twins[0]!r} and {twins[1]!r}" in note


@pytest.mark.parametrize(("marker", "size"), [(-200, 1), (-9, 100), (9999, 1), (-99.9, 1)])
def test_a_sentinel_gets_a_warning_whose_advice_works(read, marker, size):
    cells = np.where(np.arange(24) % 8, np.abs(A) * size, marker).round(2)
    text = file(c=cells, y=cells[::-1])
    notes = read(text).notes
    assert [note.split()[1] for note in notes] == ["'c'", "'y'"]
    assert all("in 3 rows" in note and f"`missing: [{marker}" in note for note in notes)
    table = read(text, missing=marker)
    assert (len(table), np.isnan(table.x).sum(), len(table.notes)) == (21, 3, 1)


@pytest.mark.parametrize("wild", [[1e12], [-4e3], [1e9, 1e8]])
def test_a_wild_cell_is_named_with_its_line(read, wild):
    (note,) = read(file(c=[*A[:7], *wild, *A[7 + len(wild) :]])).notes
    assert "column 'c', line 9" in note
    assert f"({len(wild)} such" in note


def test_skewed_and_sparse_columns_get_no_warning(read):
    random = np.random.default_rng(1)
    skewed, rare = random.lognormal(size=(2, 3000)).round(3) + 0.0001
    sparse = np.r_[np.zeros(2950), np.geomspace(0.01, 9, 50).round(4)]
    assert (
        read(
            file(c=skewed, rare=(rare > 8) * 1000, sparse=sparse, y=random.normal(size=3000))
        ).notes
        == ()
    )
