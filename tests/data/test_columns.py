"""Tables, the encoder that learns from training rows alone, and the way to DataFrames and back."""

import io
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder

from pipeline.data.columns import Encoder, encoded_width
from pipeline.data.reader.new_rows import Columns
from pipeline.data.table import Column, Table
from pipeline.errors import InputError
from pipeline.record.schema import Encoding


def table_to_frame(table):
    """The features as raw rows: float64 numbers, text categories and datetime64 dates."""
    data = {}
    for column, values in zip(table.columns, table.x.T, strict=True):
        if column.kind == "category":
            codes = np.nan_to_num(values, nan=-1).astype(np.int64)
            data[column.name] = pd.Series(np.array([*column.levels, None])[codes], dtype="str")
        elif column.kind == "date":
            data[column.name] = pd.Series(np.round(values * 86_400e6).astype("datetime64[us]"))
        else:
            data[column.name] = pd.Series(values)
    return pd.DataFrame(data)


NAN = np.nan
TABLE = Table(
    x=np.array(
        [[1, 0, 19_000], [3, 2, NAN], [NAN, NAN, 19_002.5], [1000, 1, -400.25], [NAN, 2, NAN]]
    ),
    y=np.arange(5.0),
    columns=(
        Column("size", "number"),
        Column("colour", "category", ("007", "None", "très vert")),
        Column("day", "date"),
    ),
    target="y",
)


def test_the_encoder_learns_from_training_rows_alone():
    encoder = Encoder.fit(TABLE.take([0, 1, 2]), Encoding())
    expected = [
        [1, 1, 0, 19_000],
        [3, 0, 1, 19_001.25],
        [2, 0, 0, 19_002.5],
        [1000, 0, 0, -400.25],
        [2, 0, 1, 19_001.25],
    ]
    np.testing.assert_array_equal(encoder.features(TABLE.x), expected)
    assert (
        *(fit.features(TABLE.x).shape[1] for fit in (encoder, Encoder.fit(TABLE, Encoding()))),
        encoded_width(TABLE),
    ) == (4, 5, 5)


@pytest.mark.parametrize("n_train", [8, 9, 40])
def test_the_encoder_equals_scikit_learns_imputer_and_one_hot_coder(n_train):
    rng = np.random.default_rng(n_train)
    numbers = np.where(rng.random((60, 2)) < 0.3, NAN, rng.normal(size=(60, 2)))
    codes = rng.integers(9, size=(60, 1))
    columns = (
        Column("a", "number"),
        Column("b", "number"),
        Column("c", "category", (*"012345678",)),
    )
    table = Table(np.hstack([numbers, codes]), np.zeros(60), columns, "y")
    imputer = SimpleImputer(strategy="median").fit(numbers[:n_train])
    coder = OneHotEncoder(handle_unknown="ignore", sparse_output=False).fit(codes[:n_train])
    np.testing.assert_allclose(
        Encoder.fit(table.take(range(n_train)), Encoding()).features(table.x),
        np.hstack([imputer.transform(numbers), coder.transform(codes)]),
    )


def test_gaps_in_the_training_rows_are_marked_as_scikit_learn_marks_them():
    encoder = Encoder.fit(TABLE.take([0, 1]), Encoding(mark_gaps=True))
    imputer = SimpleImputer(strategy="median", add_indicator=True).fit(TABLE.x[:2, ::2])
    encoded = np.asarray(encoder.features(TABLE.x))
    np.testing.assert_array_equal(encoded[:, [0, 3, 4]], imputer.transform(TABLE.x[:, ::2]))
    assert encoded.shape[1] == 5
    assert Encoder.from_json(json.loads(json.dumps(encoder.to_json()))) == encoder


@pytest.mark.parametrize(("common", "kept"), [(10, 32), (40, 40)])
def test_a_rare_level_has_an_indicator_only_among_the_32_commonest(common, kept):
    codes = np.repeat(np.arange(60), np.where(np.arange(60) < common, 5, 4))[:, None] * 1.0
    table = Table(codes, codes[:, 0], (Column("c", "category", tuple(map(str, range(60)))),), "y")
    encoded = Encoder.fit(table, Encoding(fewest_rows=5)).features(codes)
    np.testing.assert_array_equal(encoded, codes == np.arange(kept))


def test_a_column_with_no_training_value_is_filled_with_zero():
    encoded = Encoder.fit(TABLE.take([4]), Encoding()).features(TABLE.x[4:])
    assert np.asarray(encoded).tolist() == [[0, 1, 0]]


def test_tables_and_encoders_survive_json():
    table = replace(TABLE, groups=np.arange(5), notes=("A note.",))
    meta, arrays = table.to_arrays()
    copy = Table.from_arrays(json.loads(json.dumps(meta)), arrays)
    assert (copy.digest(), copy.columns, copy.notes) == (table.digest(), table.columns, table.notes)
    encoder = Encoder.fit(TABLE, Encoding())
    assert Encoder.from_json(json.loads(json.dumps(encoder.to_json()))) == encoder


def test_the_digest_follows_values_and_not_names():
    assert replace(TABLE, target="other", notes=("A note.",)).digest() == TABLE.digest()
    others = [
        replace(TABLE, y=TABLE.y + 1e-12),
        replace(TABLE, x=np.nan_to_num(TABLE.x)),
        replace(TABLE, groups=np.arange(5)),
        TABLE.take([1, 0, 2, 3, 4]),
    ]
    assert len({table.digest() for table in [TABLE, *others]}) == 5


@pytest.mark.parametrize(
    "journey",
    [
        lambda frame: frame,
        lambda frame: frame.iloc[:, ::-1].rename(columns=str.upper).assign(extra=1),
        lambda frame: frame.set_axis([7] * 5),
        lambda frame: frame.astype(object),
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.astype({"colour": "category"}),
        lambda frame: pd.read_csv(io.StringIO(frame.to_csv()), keep_default_na=False),
        lambda frame: pd.DataFrame(json.loads(frame.to_json(date_format="iso"))),
    ],
    ids=["as is", "renamed", "index", "objects", "nullable", "categorical", "csv", "json"],
)
def test_raw_rows_come_back_as_the_same_numbers(journey):
    frame = journey(table_to_frame(TABLE))
    np.testing.assert_array_equal(Columns.of(TABLE).read_frame(frame)[0], TABLE.x)
    for row in range(len(TABLE)):
        np.testing.assert_array_equal(
            Columns.of(TABLE).read_frame(frame.iloc[[row]])[0][0], TABLE.x[row]
        )


def test_new_rows_are_read_with_the_files_options():
    columns = (
        Column("size", "number", missing=("-999",)),
        TABLE.columns[1],
        Column("day", "date", date_format="%d/%m/%Y"),
    )
    frame = pd.DataFrame({"size": [-999.0, 2], "colour": [7, 8], "day": ["01/02/1970", "?"]})
    np.testing.assert_array_equal(
        Columns(columns).read_frame(frame)[0], [[NAN, 0, 31], [2, NAN, NAN]]
    )


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (pd.DataFrame({"width": [1]}), "no column named 'size'"),
        (pd.DataFrame([[1, 2]], columns=["size", "size"]), "more than one column"),
        (pd.DataFrame({"size": ["large"]}), "'size' should hold numbers, but row 0 has 'large'"),
        (pd.DataFrame({"size": [np.inf]}), "'size', row 0 has 'inf'"),
    ],
)
def test_wrong_raw_rows_are_refused(frame, message):
    with pytest.raises(InputError, match=message):
        Columns(TABLE.columns[:1]).read_frame(frame)[0]
