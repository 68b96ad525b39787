"""The served dashboard, from a real browser and a plain client."""

import base64
import http.client
import os
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright
from streamlit import net_util
from streamlit.web.server import server_util

from gateaudit.audit.loading import load_policy
from gateaudit.dashboard import guard
from tests.helpers import (
    COMMAND,
    ROOT,
    cli,
    combined,
    free_port,
    is_listening,
    native,
    process,
    read_csv,
    wait_for,
    write,
)

STREAMLIT = [sys.executable, "-m", "streamlit", "run", str(ROOT / "dashboard" / "app.py")]
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]
expect.set_options(timeout=60_000)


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


@pytest.fixture
def browser(chromium_program):
    """A page on which a request to any other place is stopped, and fails the test."""
    outside = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium_program, args=QUIET).new_page(
            viewport={"width": 1366, "height": 900}
        )
        page.route(
            lambda url: not url.startswith("http://127.0.0.1:"),
            lambda route: (outside.append(route.request.url), route.abort()),
        )
        page.on(
            "console",
            lambda message: (
                "Content Security Policy" in message.text and outside.append(message.text)
            ),
        )
        page.set_default_timeout(60_000)
        yield page
    assert outside == []


def settled(page):
    expect(page.get_by_test_id("stApp")).to_have_attribute("data-test-script-state", "notRunning")


def click_first_row(page):
    expect(page.get_by_test_id("stDataFrame").first).to_be_visible()
    settled(page)
    table = page.get_by_test_id("stDataFrame").first
    # The grid is a canvas that finds the cell under a pointer only once the pointer has moved.
    table.hover(position={"x": 45, "y": 52})
    settled(page)
    table.click(position={"x": 40, "y": 50}, delay=80)


def download(page, label):
    settled(page)
    with page.expect_download() as pending:
        page.get_by_role("button", name=label).click()
    return pending.value.path()


def test_from_the_overview_to_a_caller_to_a_what_if_to_a_download(browser):
    with serving(COMMAND, "demo") as port:
        browser.goto(f"http://127.0.0.1:{port}")
        expect(browser.get_by_text("Failed (findings")).to_be_visible()
        expect(browser.locator(".js-plotly-plot")).to_have_count(4)
        click_first_row(browser)
        browser.wait_for_url("**/callers?*caller=nightly-sync*")
        browser.get_by_role("button", name="Try another limit").click()
        browser.get_by_label("Requests per minute").fill("20")
        browser.keyboard.press("Enter")
        expect(browser.get_by_test_id("stDataFrame")).to_be_visible()
        assert "caller=nightly-sync" in browser.url
        candidate = load_policy(
            write("candidate.yaml", download(browser, "Download the policy").read_bytes())
        )
    assert candidate.limit("integration").quota == 20 and "leak.field" in candidate.rules


def test_dragging_across_the_chart_narrows_the_time_range(browser):
    with serving(COMMAND, "demo") as port:
        browser.goto(f"http://127.0.0.1:{port}")
        expect(browser.get_by_text("Failed (findings")).to_be_visible()
        settled(browser)
        box = browser.locator(".nsewdrag").first.bounding_box()
        browser.mouse.move(box["x"] + box["width"] * 0.75, box["y"] + 20)
        browser.mouse.down()
        browser.mouse.move(box["x"] + box["width"] * 0.95, box["y"] + 20, steps=8)
        browser.mouse.up()
        expect(browser.get_by_text("Clean (")).to_be_visible()
        assert "since=2026-10-14" in browser.url


def test_started_by_streamlit_it_welcomes_takes_an_upload_and_renders_no_log_text(browser):
    hostile = "=![a](http://outside.test/a.png) <img src=http://outside.test/b.png> <a href=http://outside.test>c</a>"
    log = write(
        "upload.jsonl",
        native(
            {
                "caller": hostile,
                "path": "/" + hostile,
                "status": 200,
                "response_headers": {"Warning": hostile},
            }
        ),
    )
    with serving(*STREAMLIT) as port:
        browser.goto(f"http://127.0.0.1:{port}")
        expect(browser.locator(".js-plotly-plot")).to_have_count(3)
        browser.locator("input[type=file]").set_input_files(log)
        browser.get_by_role("button", name="Add to the store").click()
        expect(browser.get_by_text("Nearest their limits")).to_be_visible()
        for name, shows in (
            ("Callers", "fullest window over"),
            ("Findings", "Evidence"),
            ("Data", "Coverage"),
            ("Warnings", "Each warning"),
        ):
            browser.get_by_role("link", name=name).click()
            expect(browser.get_by_text(shows)).to_be_visible()
            settled(browser)
            assert browser.locator("[href*='outside.test'], [src*='outside.test']").count() == 0
        assert (
            read_csv(download(browser, "Export for the administrator"))[0]["caller"]
            == "'" + hostile
        )
        click_first_row(browser)
        expect(browser.get_by_text("Log line: upload.jsonl:1")).to_be_visible()
        browser.get_by_role("link", name="Data").click()
        cli("ingest", write("more.log", combined(41)))
        expect(browser.get_by_text("42 requests from")).to_be_visible()


def answer(port, path="/", **headers):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    connection.request(
        "GET", path, headers={name.replace("_", "-"): value for name, value in headers.items()}
    )
    response = connection.getresponse()
    connection.close()
    return response


def websocket(port, **headers):
    upgrade = {"Upgrade": "websocket", "Connection": "Upgrade", "Sec_WebSocket_Version": "13"}
    return answer(
        port, "/_stcore/stream", Sec_WebSocket_Key="AAAAAAAAAAAAAAAAAAAAAA==", **upgrade, **headers
    ).status


@pytest.mark.parametrize(
    "command", [[COMMAND, "dashboard"], STREAMLIT], ids=["gateaudit", "streamlit"]
)
def test_it_listens_on_loopback_and_refuses_foreign_hosts_whatever_the_local_config(command):
    write(
        ".streamlit/config.toml",
        '[server]\naddress = "127.0.0.2"\n[browser]\ngatherUsageStats = true\n',
    )
    with serving(*command) as port:
        assert "default-src 'self'" in answer(port).headers["Content-Security-Policy"]
        assert [
            answer(port, path, Host="evil.test").status
            for path in ("/", "/media/x", "/_stcore/health")
        ] == [403] * 3
        origins = [f"http://127.0.0.1:{port}", "http://evil.test", "http://127.0.0.1:1"]
        assert [websocket(port, Origin=each) for each in origins] == [101, 403, 403]
        # This would fail if the server had taken every address.
        socket.create_server(("127.0.0.2", port)).close()


def test_serving_beyond_loopback_needs_a_login():
    assert "GATEAUDIT_PASSWORD" in process("dashboard", "--allow-host", "logs.test").err
    refused = subprocess.run(
        [*STREAMLIT, "--server.port", str(free_port()), "--", "--allow-host", "logs.test"],
        capture_output=True,
        timeout=60,
    )
    assert b"GATEAUDIT_PASSWORD" in refused.stderr
    with pytest.raises(guard.InputError):
        guard.require_login_beyond_loopback("0.0.0.0", [])

    def login(password):
        return "Basic " + base64.b64encode(f"anyone:{password}".encode()).decode()

    with serving(
        COMMAND, "dashboard", "--allow-host", "logs.test", GATEAUDIT_PASSWORD="пароль"
    ) as port:
        assert [
            answer(port).status,
            answer(port, Authorization=login("wrong")).status,
            websocket(port),
        ] == [401, 401, 403]
        welcome = answer(port, Authorization=login("пароль"), Host="logs.test")
        [cookie] = [
            each for each in welcome.headers.get_all("Set-Cookie") if each.startswith("gateaudit=")
        ]
        assert (welcome.status, websocket(port, Cookie=cookie.split(";")[0])) == (200, 101)
        assert answer(port, Authorization=login("пароль"), Host="evil.test").status == 403


def test_streamlit_still_finds_its_address_through_the_functions_that_are_replaced(monkeypatch):
    for name in ("get_external_ip", "get_internal_ip"):
        monkeypatch.setattr(net_util, name, lambda: "203.0.113.9")
    assert server_util.is_url_from_allowed_origins("http://203.0.113.9")
    guard.forbid_address_lookups()
    assert not server_util.is_url_from_allowed_origins("http://203.0.113.9")
