"""The served dashboard in a real browser."""

import os
import subprocess
import sys
from contextlib import contextmanager

from playwright.sync_api import expect

from tests.helpers import COMMAND, ROOT, free_port, is_listening, wait_for

STREAMLIT = [sys.executable, "-m", "streamlit", "run", str(ROOT / "dashboard" / "app.py")]
PATIENCE_MS = 20_000
expect.set_options(timeout=PATIENCE_MS)


@contextmanager
def serving(*command, **environment):
    port = free_port()
    option = "--port" if command[0] == COMMAND else "--server.port"
    with subprocess.Popen(
        [*command, option, str(port)], env=os.environ | environment, stdout=subprocess.DEVNULL
    ) as server:
        try:
            wait_for(lambda: is_listening(port))
            yield port
        finally:
            server.terminate()


def settled(page):
    expect(page.get_by_test_id("stApp")).to_have_attribute("data-test-script-state", "notRunning")


def heading(page):
    return page.locator(".st-key-heading")


def tile(page, label):
    return page.locator(".tile", has=page.locator(f'.label:text-is("{label}")')).locator(".value")


def field(page, label):
    return page.locator(f':is(input, textarea)[aria-label="{label}"]:visible')


def visit(page, name):
    page.locator(".bar").get_by_role("link", name=name).click()
    expect(page.locator(".bar [aria-current]")).to_have_text(name)
    settled(page)


def choose(page, label, text):
    """Types into a picker, and takes the option that it then offers."""
    settled(page)
    field(page, label).click()
    field(page, label).fill(text)
    page.get_by_role("option", name=text).first.click()


def download(page, label):
    with page.expect_download() as pending:
        page.get_by_role("button", name=label).click()
    return pending.value.path()
