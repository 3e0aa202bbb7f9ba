"""The page of a report with every kind of section, in a real browser: narrow, wide and printed."""

import io
import re
import shutil
import subprocess

import pandas as pd
import pytest
from browser import browser_page, needs_browser
from records import dataset, make_record

from pipeline.report.build import build_report

pytestmark = [pytest.mark.browser, needs_browser]

OPEN_ALL = "document.querySelectorAll('details').forEach(section => section.open = true)"
# The cells whose text leaves the cell or the window, is broken inside a number, or has no heading.
LOST = """() => [...document.querySelectorAll('td')].filter(cell => {
    const range = document.createRange();
    range.selectNodeContents(cell);
    const text = range.getBoundingClientRect(), box = cell.getBoundingClientRect();
    const headed = cell.closest('table').tHead.checkVisibility()
        || getComputedStyle(cell, '::before').content !== 'none';
    const broken = /^[−\\d.e]+$/.test(cell.textContent) && range.getClientRects().length > 1;
    return !cell.checkVisibility() || !headed || broken
        || text.right > Math.min(box.right + 1, innerWidth) || box.left < 0;
}).map(cell => cell.textContent)"""


@pytest.fixture(scope="module")
def folder(every_section):
    build_report(every_section.folder)
    return every_section.folder


@pytest.fixture
def page(folder):
    address = (folder / "report.html").as_uri()
    with browser_page(address) as page:
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        page.set_viewport_size({"width": 1280, "height": 900})
        page.goto(address)
        yield page
    assert not errors


def downloaded(page, link):
    with page.expect_download() as download:
        link.click()
    return download.value.suggested_filename, download.value.path().read_bytes()


def copied(page, button):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    button.click()
    page.wait_for_function("button => button.textContent === 'copied'", arg=button.element_handle())
    return page.evaluate("navigator.clipboard.readText()")


def test_no_cell_is_lost_at_any_width(page):
    page.evaluate(OPEN_ALL)
    for title in ("Beside published results", "The limits of λ", "Variance from one fit"):
        assert (
            page.locator("section", has=page.locator(f"h2:text-is('{title}')"))
            .locator("td")
            .count()
        )
    assert "the final fit diverged" in page.inner_text("body")
    for width in (320, 390, 768, 1280):
        page.set_viewport_size({"width": width, "height": 900})
        assert page.evaluate(LOST) == []
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator("thead:visible").count() == page.locator("table").count()


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="there is no pdftotext on PATH")
def test_print_holds_every_number_of_every_table(page, tmp_path):
    folded = page.locator("details:not([open])").count()
    numbers = re.findall(r"\d+\.\d+", " ".join(page.locator("td").all_text_contents()))
    page.pdf(path=tmp_path / "page.pdf", format="A4")
    text = subprocess.check_output(["pdftotext", "-raw", tmp_path / "page.pdf", "-"], text=True)
    wanted, printed = (
        pd.Series(found).value_counts() for found in (numbers, re.findall(r"\d+\.\d+", text))
    )
    assert len(numbers) > 10 * page.locator("table").count() > 100
    assert (printed.reindex(wanted.index, fill_value=0) >= wanted).all()
    assert page.locator("details:not([open])").count() == folded > 10


def test_every_table_and_figure_can_be_taken_from_the_page(page, folder):
    for kind, ending in ((".table", ".tex"), (".table", ".csv"), ("figure", ".pdf")):
        links = page.locator(f"{kind} a[download$='{ending}']")
        assert links.count() == page.locator(kind).count() > 10
        names = links.evaluate_all("links => links.map(link => link.download)")
        assert len(set(names)) == len(names)
    first = page.locator(".table", has_text="Test RMSE: mean").first
    source = copied(page, first.locator(".copy").first)
    assert source == (folder / "tables" / "summary.tex").read_text(encoding="utf-8")
    _, content = downloaded(page, first.locator("a[download$='.csv']"))
    shown, stored = pd.read_csv(io.BytesIO(content)), pd.read_csv(folder / "tables/summary.csv")
    assert len(shown.merge(stored)) == len(shown) == 8
    name, content = downloaded(page, page.locator("figure a").first)
    assert content == (folder / "figures" / name).read_bytes()


def test_the_protocol_copies_as_latex_that_compiles_to_its_end(page, folder, typeset):
    source = copied(page, page.locator("span:has(> a[download='protocol.tex']) .copy"))
    assert source == (folder / "tables" / "protocol.tex").read_text(encoding="utf-8")
    _, text = typeset(source.replace("住宅", "home"))
    assert "10% of the rows for testing" in text
    assert "fits that diverged or failed." in text


@pytest.mark.parametrize("width", [390, 1280])
def test_a_figure_opens_larger_and_closes(page, width):
    page.set_viewport_size({"width": width, "height": 900})
    small = page.locator("figure img").first
    small.click()
    assert page.locator("dialog img").bounding_box()["width"] > 1.3 * small.bounding_box()["width"]
    page.keyboard.press("Escape")
    assert not page.locator("dialog").is_visible()


def test_the_contents_lead_to_each_dataset_and_sweep(page):
    for name in ("curve", "住宅_5%", "lam", "size", "limits", "spread"):
        page.locator("nav").get_by_role("link", name=name, exact=True).click()
        assert page.locator(":target > :first-child").inner_text() == name
    assert "住宅_5%" in page.locator("figure .note").first.inner_text()


def test_a_card_holds_its_whole_row_and_a_tall_figure_fits_the_paper(tmp_path):
    methods = [*(f"a-long-name-{number}" for number in range(9)), "ncl"]
    record = make_record(tmp_path, datasets=[dataset("a")], methods=methods, trials=0, repeats=0)
    build_report(record.folder)
    with browser_page(address := (tmp_path / "report.html").as_uri()) as page:
        page.set_viewport_size({"width": 390, "height": 900})
        page.goto(address)
        card = page.locator(".table", has_text="Test RMSE: mean").locator("tbody tr").first
        cells = card.locator("td:visible").evaluate_all("all => all.map(td => td.dataset.label)")
        assert cells == ["dataset", *methods]
        page.emulate_media(media="print")
        image = page.locator("figure img").first
        image.evaluate("image => image.style.height = '5000px'")
        assert image.bounding_box()["height"] < 900
