"""The catalogue against the files' published sizes, pandas' reading and the packages' copies."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from pipeline.data.reader.dataset import read_table
from pipeline.data.reader.options import FileOptions
from pipeline.data.sources.catalogue import CATALOGUE, load_catalogue
from pipeline.data.sources.synthetic import SYNTHETIC

# Rows, features, and the target's position in the file.
REGRESSION = {
    "boston": (506, 13, 13),
    "concrete": (1030, 8, 8),
    "energy": (768, 8, 8),
    "yacht": (308, 6, 6),
    "wine-quality-red": (1599, 11, 11),
    "power": (9568, 4, 4),
    "airfoil": (1503, 5, 5),
    "auto-mpg": (398, 7, 0),
    "abalone": (4177, 8, 8),
    "naval": (11934, 16, 16),
    "protein": (45730, 9, 0),
}
# Features, and the rows of each class.
CLASSIFICATION = {
    "australian": (14, {"0": 383, "1": 307}),
    "breast-cancer-diagnostic": (30, {"B": 357, "M": 212}),
    "breast-cancer-original": (9, {"2": 458, "4": 241}),
    "ionosphere": (34, {"g": 225, "b": 126}),
    "sonar": (60, {"R": 97, "M": 111}),
    "glass": (9, {"1": 70, "2": 76, "3": 17, "5": 13, "6": 9, "7": 29}),
    "heart": (13, {"1": 150, "2": 120}),
    "wine": (13, {"1": 59, "2": 71, "3": 48}),
    "vehicle": (18, {"bus": 218, "saab": 217, "opel": 212, "van": 199}),
}
GAPS = {"auto-mpg": 6, "breast-cancer-original": 16}
CATEGORIES = {
    "auto-mpg": [6],
    "abalone": [0],
    "australian": [0, 3, 4, 5, 7, 8, 10, 11],
    "heart": [2, 6, 12],
}
PANDAS_OPTIONS = {
    "concrete": {"sheet_name": 0},
    "energy": {"sheet_name": 0},
    "power": {"sheet_name": "Sheet5"},
    "wine-quality-red": {"sep": ";"},
    "abalone": {"header": None},
    "protein": {},
}


@pytest.fixture
def mirror():
    folder = os.environ.get("NCLBENCH_MIRROR", "")
    if not folder or "://" in folder:
        pytest.skip("needs the UCI files: set NCLBENCH_MIRROR to a folder that holds them")
    return Path(folder).expanduser()


def assert_matches_entry(table, name):
    entry = CATALOGUE[name]
    assert (table.task, *table.x.shape) == (entry.task, entry.n_rows, entry.n_features)
    assert len(table.classes) == entry.n_classes
    assert table.digest() == entry.digest
    assert np.isnan(table.x).sum() == GAPS.get(name, 0)
    categories = [index for index, column in enumerate(table.columns) if column.levels]
    assert categories == CATEGORIES.get(name, [])
    indicators = sum(len(table.columns[index].levels) - 1 for index in categories)
    assert (entry.n_categories, entry.n_indicators) == (len(categories), indicators)
    assert entry.n_gapped == np.isnan(np.delete(table.x, categories, axis=1)).any(axis=0).sum()


@pytest.mark.parametrize("name", REGRESSION)
def test_regression_files_have_their_published_size_and_pandas_values(name, mirror, tmp_path):
    table = load_catalogue(name, tmp_path)
    rows, features, target = REGRESSION[name]
    assert table.x.shape == (rows, features)
    assert_matches_entry(table, name)

    path = mirror / name / CATALOGUE[name].files[0].name
    options = PANDAS_OPTIONS.get(name, {"sep": r"\s+", "header": None, "na_values": "?"})
    if "sheet_name" in options:
        frame = pd.read_excel(path, engine="calamine", **options).dropna(how="all")
    else:
        frame = pd.read_csv(path, **options)
    np.testing.assert_allclose(table.y, frame.pop(frame.columns[target]), rtol=1e-14)
    numbers = [index for index in range(features) if index not in CATEGORIES.get(name, [])]
    np.testing.assert_allclose(table.x[:, numbers], frame.iloc[:, numbers], rtol=1e-14)


@pytest.mark.usefixtures("mirror")
@pytest.mark.parametrize("name", CLASSIFICATION)
def test_classification_files_have_their_published_classes(name, tmp_path):
    table = load_catalogue(name, tmp_path)
    counts = dict(zip(table.classes, np.bincount(table.y), strict=True))
    assert (len(table.columns), counts) == CLASSIFICATION[name]
    assert_matches_entry(table, name)


@pytest.mark.parametrize("name", ["boston", "breast-cancer-diagnostic", "wine"])
def test_bundled_copies_equal_the_files_and_need_no_mirror(name, tmp_path, monkeypatch):
    monkeypatch.delenv("NCLBENCH_MIRROR", raising=False)
    assert_matches_entry(load_catalogue(name, tmp_path), name)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("yacht", {"target": -1}),
        ("airfoil", {"target": -1}),
        ("concrete", {"target": -1}),
        ("energy", {"target": "y1", "drop": "Y2"}),
        ("wine-quality-red", {"target": "quality", "task": "regression"}),
        ("breast-cancer-original", {"target": -1, "drop": 0}),
        ("heart", {"target": -1, "categorical": [2, 6, 12]}),
        (
            "auto-mpg",
            {"target": 0, "drop": 8, "categorical": 7, "header": False, "delimiter": "whitespace"},
        ),
    ],
)
def test_a_catalogue_file_read_as_a_users_own_gives_the_same_table(name, options, mirror):
    path = mirror / name / CATALOGUE[name].files[0].name
    assert read_table(FileOptions(path=path, **options)).digest() == CATALOGUE[name].digest


def test_every_entry_has_credit_terms_and_addresses_with_the_current_one_first():
    assert set(CATALOGUE) == set(REGRESSION) | set(CLASSIFICATION)
    for name, entry in CATALOGUE.items():
        assert entry.credit
        assert entry.terms
        for file in entry.files:
            forms = [address.url.split("/")[3] for address in file.addresses]
            assert forms == (["ml"] if name == "boston" else ["static", "ml"])
    assert "Column B" in CATALOGUE["boston"].description


def test_the_manual_lists_every_dataset_and_option():
    manual = (Path(__file__).parents[2] / "docs" / "data.md").read_text(encoding="utf-8")
    for name, entry in CATALOGUE.items():
        assert f"| `{name}` | {entry.n_rows} | {entry.n_features} |" in manual
    for name, task in SYNTHETIC.items():
        assert f"| `{name}` | {task.n_inputs} | {task.noise:g} |" in manual
    for option in FileOptions.model_fields:
        assert f"| `{option}` |" in manual
