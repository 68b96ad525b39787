import re

import pytest
from playwright.sync_api import sync_playwright

from tests.dashboard.browsing import PATIENCE_MS

OPTIONS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-proxy-server",
    "--host-resolver-rules=MAP *.example.com 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture(scope="module")
def chromium(chromium_program):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium_program, args=OPTIONS)


@pytest.fixture
def new_page(chromium):
    """Makes pages that can reach only this machine. Trying any other place fails the test."""
    outside, pages = [], []

    def make(**options):
        page = chromium.new_page(viewport={"width": 1366, "height": 768}, **options)
        page.set_default_timeout(PATIENCE_MS)
        own = r"data:|blob:|https?://(127\.0\.0\.1|\w+\.example\.com):"
        page.on("request", lambda each: re.match(own, each.url) or outside.append(each.url))
        page.on("console", lambda e: "Content Security Policy" in e.text and outside.append(e.text))
        pages.append(page)
        return page

    yield make
    for page in pages:
        page.close()
    assert outside == []
