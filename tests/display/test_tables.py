"""Users' text in spreadsheets, LaTeX and Markdown."""

import csv
import html
import io

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from pipeline.display import tables
from pipeline.display.blocks import TableBlock


@given(st.lists(st.floats(allow_nan=False), min_size=1))
def test_a_csv_file_keeps_every_digit(values):
    lines = tables.to_csv(pd.DataFrame({"x": values})).splitlines()
    assert [float(line) for line in lines[1:]] == values


@pytest.mark.parametrize(
    "text", ["=1+1", " +1", "-a", "+1+1", "--A1", "@x", "\t=1", "a;=1", "a\n=1", "a\r=1"]
)
@pytest.mark.parametrize("delimiter", ",;\t")
def test_no_cell_of_a_spreadsheet_is_a_formula(text, delimiter):
    written = tables.to_csv(pd.DataFrame({text: [text], "b": [1.5]}))
    cells = [cell for row in csv.reader(io.StringIO(written), delimiter=delimiter) for cell in row]
    assert cells
    assert not [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))]


@pytest.mark.parametrize("text", ["+", "-", "++", "+/-", "+1", "-1,5", "-5%", "=", "<=50K", "A+"])
def test_signs_and_signed_numbers_are_written_as_they_are(text):
    written = tables.to_csv(pd.DataFrame({"label": [text]}))
    assert list(csv.reader(io.StringIO(written))) == [["label"], [text]]


@given(st.text("ab_*`[]()<>|~&#;!\\", min_size=1))
def test_markdown_shows_a_name_as_it_is(name):
    table = TableBlock(pd.DataFrame({"name": [name]}), "A caption.")
    page = MarkdownIt().enable(["table", "strikethrough"]).render(tables.to_markdown(table))
    assert f"<td>{html.escape(name)}</td>" in page


def test_latex_shows_a_name_as_it_is_and_marks_the_best():
    frame = pd.DataFrame({"dataset": [r"50%_\input{x}"], "λ": ["1.0 ± 0.2"], "b": ["−1.1"]})
    text = tables.to_latex(TableBlock(frame, "R&D", marks={(0, 1): "bold", (0, 2): "italic"}))
    assert r"\caption{R\&D}" in text
    assert r"dataset & $\lambda$ & b \\" in text
    assert (
        r"50\%\_\textbackslash{}input\{x\} & {\bfseries\boldmath 1.0 $\pm$ 0.2} & \textit{$-$1.1}"
    ) in text


def test_a_table_larger_than_a_page_is_continued_and_loses_no_cell():
    frame = pd.DataFrame([[f"<{row}.{at}>" for at in range(14)] for row in range(50)])
    text = tables.to_latex(TableBlock(frame, "Large"))
    assert "Continued" in text
    assert {text.count(tables.latex_text(cell)) for cell in frame.iloc[:, 1:].to_numpy().flat} == {
        1
    }


def test_a_label_keeps_its_mathematics_in_cells_headings_and_the_caption():
    frame = pd.DataFrame({"dataset": ["a"], "method": ["a"], "a": ["1"]})
    options = {"n_keys": 2, "by_method": True, "labels": {"a": r"$\gamma_1$ & co"}}
    table = TableBlock(frame, "Less that of γ₁ & co.", **options)
    assert tables.grid(table) == [["dataset", "method", "γ₁ & co"], ["a", "γ₁ & co", "1"]]
    assert tables.to_latex(table).count(r"$\gamma_1$ \& co") == 3
