"""A real nginx on loopback, configured with the very lines that the manual gives."""

import http.client
import json
import re
import signal
import subprocess
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.helpers import ROOT, cli, free_port, is_listening, query, require, wait_for, write

MANUAL = re.findall(
    r"```nginx\n(.*?)```", (ROOT / "docs" / "log-formats.md").read_text("utf-8"), re.S
)
MODULES = [
    Path("/usr/lib/nginx/modules") / f"{name}.so"
    for name in ("ndk_http_module", "ngx_http_lua_module")
]


class Api(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = json.dumps(
            {"имя": 'ёлка "в кавычках"', **({"sign_url": "s"} if "leak" in self.path else {})},
            ensure_ascii=False,
        ).encode()
        self.send_response(200)
        for name, value in {
            "Content-Length": len(body),
            "Content-Type": "application/json",
            "X-RateLimit-Limit": 60,
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def nginx(program, http_lines, location, modules=()):
    port = free_port()
    with ThreadingHTTPServer(("127.0.0.1", 0), Api) as api:
        threading.Thread(target=api.serve_forever, daemon=True).start()
        temporary = "".join(
            f"{each}_temp_path .;" for each in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        )
        config = f"""
            {"".join(f"load_module {each};" for each in modules)}
            daemon off; master_process off; pid nginx.pid; error_log error.txt; events {{}}
            http {{ {temporary} {http_lines.replace("/var/log/nginx/", "")}
                server {{ listen 127.0.0.1:{port};
                    location / {{ {location} proxy_pass http://127.0.0.1:{api.server_port}; }} }} }}
        """
        with subprocess.Popen(
            [
                program,
                "-p",
                str(Path.cwd()),
                "-e",
                "error.txt",
                "-c",
                write("nginx.conf", config).resolve(),
            ]
        ) as server:
            try:
                wait_for(lambda: is_listening(port) or server.poll() is not None)
                assert server.poll() is None, Path("error.txt").read_text()
                yield port
            finally:
                server.send_signal(signal.SIGQUIT)  # finishes, and logs, what is in flight
                api.shutdown()


def send(port, path, key, body=None):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    connection.request("POST" if body else "GET", path, body, {"X-Api-Key": key} if key else {})
    response = connection.getresponse()
    response.read()
    connection.close()
    return response.status


def test_the_replay_decides_as_a_live_nginx_did(nginx_program):
    zones = (
        "limit_req_zone $http_x_api_key zone=key:1m rate=175r/m; "
        "limit_req_zone $binary_remote_addr zone=ip:1m rate=450r/m;"
    )
    limits = "limit_req zone=key burst=4 nodelay; limit_req zone=ip burst=9 nodelay;"
    with nginx(nginx_program, MANUAL[0] + zones, limits) as port:
        statuses = []
        for n in range(400):
            statuses.append(
                send(port, f"/items/{n}", ["key_first", "key_second", "key_first", None][n % 4])
            )
            time.sleep(0.6 if n % 130 == 129 else 0.012)
    policy = """
        limits:
          - {name: key, algorithm: nginx, rate: 175r/m, burst: 4, nodelay: true, status: 503}
          - {name: ip, key: ip, like: nginx, rate: 450r/m, burst: 9, nodelay: true}
    """
    options = ["access.log", "--policy", write("policy.yaml", policy), "--format", "json"]
    report = cli("simulate", *options).json
    assert (report["requests"], report["observed_limited"]) == (400, statuses.count(503))
    # On a busy machine a millisecond can pass between accepting a request and deciding on it.
    assert report["observed_limited"] > 50 and report["agreement"] >= 0.97
    assert abs(report["limited"] - report["observed_limited"]) <= 2
    assert cli("audit", *options).code == 0


@pytest.mark.parametrize("escaping", ["escape=json", ""])
def test_the_manuals_lines_log_key_milliseconds_headers_and_bodies(nginx_program, escaping):
    for module in MODULES:
        require(module if module.exists() else None, "nginx's Lua module")
    with nginx(
        nginx_program, MANUAL[0].replace("escape=json", escaping), MANUAL[1], MODULES
    ) as port:
        assert [send(port, "/leak", "key_first"), send(port, "/a?b=1", None, '{"a": "b"}')] == [
            200,
            200,
        ]
    policy = write("policy.yaml", "rules: {leak.field: {fields: sign_url}}")
    report = cli(
        "audit", "access.log", "--store", "store", "--policy", policy, "--format", "json"
    ).json
    assert {key: report["rules"]["leak.field"][key] for key in ("violations", "checked")} == {
        "violations": 1,
        "checked": 2,
    }
    columns = (
        "caller_kind, resolution_us, advertised_limit, query, "
        "request_body_hash IS NOT NULL AS hashed"
    )
    rows = query(f"SELECT {columns} FROM requests ORDER BY line")
    assert [tuple(row.values()) for row in rows] == [
        ("token", 1000, 60, None, False),
        ("guest", 1000, 60, "b=1", True),
    ]
