"""What the server lets in, directly and behind nginx."""

import base64
import http.client
import re
import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect
from streamlit import net_util
from streamlit.web.server import server_util

from gateaudit.dashboard import guard
from tests.dashboard.browsing import STREAMLIT, download, heading, serving, tile
from tests.helpers import (
    COMMAND,
    ROOT,
    cli,
    combined,
    free_port,
    is_listening,
    process,
    require,
    wait_for,
    write,
)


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


@contextmanager
def behind_nginx(program, port, *changes):
    """The server block of the docs, once for each change to it. Yields the ports."""
    openssl = require(shutil.which("openssl"), "openssl")
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=audit"
    subprocess.run(
        [openssl, *request.split(), "-keyout", "audit.key", "-out", "audit.crt"], check=True
    )
    block = re.search(r"```nginx\n(.*?)```", (ROOT / "docs" / "dashboard.md").read_text(), re.S)[1]
    block = block.replace("/etc/ssl/", "").replace(":8501", f":{port}")
    ports = [free_port() for _ in changes]
    servers = (
        re.sub(*change, block).replace("listen 443", f"listen 127.0.0.1:{own}")
        for own, change in zip(ports, changes, strict=True)
    )
    folders = (f"{e}_temp_path {e};" for e in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    start = "daemon off; master_process off; pid nginx.pid; events {}"
    write("nginx.conf", f"{start} http {{ access_log off; {''.join(folders)} {''.join(servers)} }}")
    with subprocess.Popen([program, "-p", Path.cwd(), "-c", "nginx.conf", "-e", "stderr"]) as nginx:
        try:
            wait_for(lambda: all(map(is_listening, ports)))
            yield ports
        finally:
            nginx.terminate()


def test_behind_nginx_the_documented_lines_work_and_missing_ones_are_named(nginx_program, new_page):
    write("logs/access.log", combined(30))
    write("gateaudit.yaml", "logs: {paths: logs/}\nlimits: [{name: api, key: ip, rate: 5/minute}]")
    assert "not a baseline" in cli("dashboard", "--baseline", "gateaudit.yaml").err
    changes = [
        ("^", ""),
        (r"proxy_(set_header|http_version).*", ""),
        (".*(Upgrade|Connection).*", ""),
    ]
    with (
        serving(
            COMMAND, "dashboard", "--allow-host", "audit.example.com", GATEAUDIT_PASSWORD="open"
        ) as port,
        behind_nginx(nginx_program, port, *changes) as (working, bare, without_upgrade),
    ):
        page = new_page(
            ignore_https_errors=True, http_credentials={"username": "a", "password": "open"}
        )
        page.goto(f"https://audit.example.com:{working}/data")
        expect(heading(page)).to_contain_text("policy gateaudit.yaml")
        page.locator("input[type=file]").first.set_input_files(
            write("more.log", combined(20_000, 30))
        )
        page.get_by_role("button", name="Add to the store").click()
        expect(tile(page, "Requests")).to_have_text("20,030")
        page.get_by_role("link", name="What-if").click()
        assert "5/minute" in download(page, "Download the policy").read_text()
        assert [e["secure"] for e in page.context.cookies() if e["name"] == "gateaudit"] == [True]
        for place, explanation in (
            (f"other.example.com:{working}", "--allow-host other.example.com"),
            (f"audit.example.com:{bare}", "must pass on the browser's Host header"),
            (f"audit.example.com:{without_upgrade}", "could not open its WebSocket"),
        ):
            page.goto(f"https://{place}/")
            expect(page.locator("pre")).to_contain_text(explanation)
