"""Sentences, captions and rounded terms are true of the numbers beside them."""

import re
from dataclasses import replace

import matplotlib.text
import numpy as np
import pytest
from matplotlib.container import ErrorbarContainer
from records import dataset, make_record

from pipeline.display.blocks import FigureBlock, Listing, TableBlock, walk
from pipeline.display.tables import grid, to_latex
from pipeline.record.schema import Sweep
from pipeline.report.sections import Outline
from pipeline.results.frames import Results
from pipeline.studies import study_sections


def blocks_of(record):
    results = Results(record)
    return list(walk(Outline(results).sections(study_sections(results))))


@pytest.fixture(scope="module")
def blocks(every_section):
    return blocks_of(every_section)


@pytest.fixture(scope="module")
def one_split(tmp_path_factory):
    """At M = 2, NCL's final fit is the worse one, while its resampled fits are better."""

    def change(arm, split, outcome):
        unlucky = arm.method == "ncl" and arm.point == {"n_members": 2}
        return replace(outcome, final=outcome.final + 5 * unlucky)

    return blocks_of(
        make_record(
            tmp_path_factory.mktemp("one"),
            datasets=[dataset("a", splits=1), dataset("kinds", task="classification", splits=1)],
            methods=["ncl", "independent", "single"],
            sweeps=[Sweep(name="size", grid={"n_members": [2, 4]})],
            change=change,
        )
    )


def named(blocks, stem):
    (block,) = [block for block in blocks if getattr(block, "stem", "") == stem]
    return block


def prose(blocks):
    return " ".join(getattr(block, "text", "") or getattr(block, "caption", "") for block in blocks)


def mean(cell):
    return 0.0 if cell == "–" else float(cell.split()[0].strip("†").replace("−", "-"))


def assert_adds_up(total, terms, signs):
    """To within half a unit in the last place shown, for each number."""
    unit = 10.0 ** -len(total.split()[0].strip("†").partition(".")[2])
    assert abs(mean(total) - np.dot([*map(mean, terms)], signs)) <= unit * (1 + len(terms)) / 2


def test_the_terms_add_up_as_shown_with_the_noise(blocks, one_split):
    header, *rows = grid(named(blocks, "decomposition-curve"))
    assert header[3:8] == ["MSE", "bias²", "noise", "variance/M", "(1 − 1/M) covariance"]
    for row in rows:
        assert_adds_up(row[3], row[4:8], [1, 1, 1, 1])
    header, *rows = grid(named(blocks, "sweep-lam-curve"))
    assert header[2:6] == ["MSE", "bias²", "noise", "ensemble variance"]
    for row in rows:
        assert_adds_up(row[2], row[3:6], [1, 1, 1])
    terms, *columns = zip(*grid(named(blocks, "diversity-squared-curve"))[1:], strict=True)
    assert terms[:5] == ("expected loss", "bias", "noise", "variance", "diversity")
    for column in columns:
        assert_adds_up(column[0], column[1:5], [1, 1, 1, -1])
    for row in grid(named(one_split, "sweep-size-kinds"))[1:]:
        assert_adds_up(row[2], row[3:6], [1, 1, -1])


def test_one_networks_diversity_is_shown_as_zero(one_split):
    table = named(one_split, "diversity-cross_entropy-kinds")
    assert table.frame.set_index("term").loc["diversity", "single"] == "0"
    tables = [block for block in one_split if isinstance(block, TableBlock)]
    assert not re.search(r"e−[1-3]\d", str([grid(table) for table in tables]))


def test_a_sweeps_panels_say_whose_variance_they_show(blocks):
    panels = named(blocks, "sweep_lam.curve.lam").draw().axes
    assert [axes.get_ylabel().split(",")[0] for axes in panels[3:5]] == [
        "ensemble variance",
        "members' variance",
    ]


def test_a_disagreement_in_sign_is_explained_and_only_then(blocks, one_split):
    assert "the resampled ones favour ncl at M = 2 in the sweep size on a." in prose(one_split)
    assert "resampled ones favour" not in prose(blocks)


@pytest.mark.parametrize(
    "stem", ["advantage", "differences_curve", "differences_a", "cost_curve", "cost_a"]
)
def test_a_caption_speaks_of_bars_only_where_some_are_drawn(blocks, one_split, stem):
    figures = [block for block in (*blocks, *one_split) if getattr(block, "stem", "") == stem]
    assert figures
    for figure in figures:
        lengths = [
            np.ptp(segment, axis=0).sum()
            for axes in figure.draw().axes
            for container in axes.containers
            if isinstance(container, ErrorbarContainer)
            for lines in container.lines[2]
            for segment in lines.get_segments()
            if len(segment)
        ]
        described = re.search("[Bb]ars|standard error", figure.caption)
        assert bool(described) == any(length > 0 for length in lengths)


def test_the_text_makes_no_claim_that_it_has_not_checked(blocks, one_split):
    text = prose([*blocks, *one_split])
    assert "above the headline" not in text
    assert "standard error over 1 split" not in text
    assert not re.search(r"\b(marks?|goals?|met|meets|missed|misses)\b", text, re.IGNORECASE)


def test_every_table_compiles_within_the_page(blocks, one_split, typeset):
    tables = [b for b in (*blocks, *one_split) if isinstance(b, TableBlock) and b.caption]
    sources = [to_latex(table) for table in tables if len(table.frame)]
    assert all(("住宅" in source) == source.startswith("% Some names") for source in sources)
    assert all(source.count(r"\label{tab:") == 1 for source in sources)
    log, text = typeset("\\clearpage\n".join(sources).replace("住宅", "home"))
    assert "Overfull \\hbox" not in re.sub(r"Overfull \\hbox \(\d\.", "", log)
    assert "too large" not in log
    assert "NCL (λ ≤ 1)" in text
    assert "R&D #1" in text


def test_the_page_opens_with_the_answer(blocks):
    assert blocks[0].text.startswith("Over 2 datasets, of the methods that have every score, NCL")
    assert blocks[1].stem == "leaderboard"
    stems = [block.stem for block in blocks if getattr(block, "stem", "")]
    assert stems[1:3] == ["verdicts-curve", "differences_curve"]
    assert "Negative correlation learning (NCL)" in prose(blocks)


def lists_names(block):
    return isinstance(block, Listing) or getattr(block, "stem", "") == "methods"


def test_a_method_with_a_label_is_nowhere_shown_by_its_name(blocks):
    texts = [prose(block for block in blocks if not lists_names(block))]
    for block in blocks:
        if isinstance(block, TableBlock) and block.caption:
            texts += [cell for row in grid(block) for cell in row]
        elif isinstance(block, FigureBlock) and re.match("publ|advan|diff.*curve|lead", block.stem):
            texts += [text.get_text() for text in block.draw().findobj(matplotlib.text.Text)]
    text = " | ".join(texts)
    assert not re.findall(
        r".{0,40}\b(?:ncl|ridge)\b.{0,40}", re.sub("ncl, adam|penalty ncl|ncl penalty", "", text)
    )
