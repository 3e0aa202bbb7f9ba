"""A real browser for the pages."""

import re
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
needs_browser = pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on PATH")


@contextmanager
def browser_page(prefix):
    """A page that can reach only addresses with this prefix, and must ask for nothing else."""
    outside = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        page = browser.new_page(viewport={"width": 1900, "height": 1100})
        page.route(
            re.compile(f"^(?!{re.escape(prefix)})"),
            lambda route: (outside.append(route.request.url), route.abort()),
        )
        page.set_default_timeout(120_000)
        expect.set_options(timeout=120_000)
        yield page
        browser.close()
    assert not outside
