import re
import shlex
import subprocess

import pytest

import gateaudit
from tests.helpers import cli, combined, native, write
from tests.reports import shop


def summary_of(*records):
    with gateaudit.open_logs(write("log", native(*records))) as logs:
        return logs.summary()


def steady(count=200, **own):
    return [{"at": n * 3, "client_ip": f"203.0.113.{n % 50}", **own} for n in range(count)]


def test_the_shop_on_one_screen_with_commands_that_run():
    shown = cli(shop.LOG)
    assert shown.code == 0 and shop.fits_a_terminal(shown.out)
    assert "527 refused by a limit" in shown.out and "13 server errors" in shown.out
    assert "198.51.100.66 failed to log in 45 times" in shown.out
    report = cli("summary", shop.LOG, "--format", "json").json
    assert report["statuses"] == {"200": 2284, "401": 45, "503": 540}
    assert {e["caller"]: e["refused"] for e in report["callers"] if e["refused"]} == shop.REFUSALS
    for notice in report["notices"]:
        deeper = cli(*shlex.split(notice["command"])[1:], "--format", "json").json
        assert 0 < deeper["requests"] < report["requests"]


def test_a_word_that_is_no_path_is_a_misspelt_command():
    assert "Did you mean 'audit'" in cli("audti").err
    assert "no such file" in cli("missing.log").err
    assert cli(write("plain", combined(3)), "--format", "json").json["address_count"] == 3


NOTICED = {
    "private_files": [{"path": "/.git/config", "response_bytes": 9}],
    "doubtful_errors": [{"status": 503}] * 10,
    "failing_credentials": [
        {"client_ip": "192.0.2.9", "token": f"guess{n}", "status": 401, "path": "/a"}
        for n in range(12)
    ],
    "errors": [{"status": 500, "path": "/a"}] * 6,
    "secrets_in_urls": [{"path": "/a?password=hunter2"}],
    "silence": [{"at": 9000 + n} for n in range(50)],
    "not_found": [
        {"client_ip": "192.0.2.9", "status": 404, "path": f"/{e}.php"}
        for e in "abcdefghijklmnopqrstuvwxyz"
    ],
    "slow_route": [{"path": "/a", "duration_ms": 3000}] * 12,
    "spike": [{"at": 300, "client_ip": f"192.0.2.{n}"} for n in range(150)],
}
ORDINARY = {
    "a front page for every path": [{"path": e, "response_bytes": 9} for e in ("/", "/.env")],
    "a token that expired a few times": [
        {"caller": "a", "path": "/a", "status": 401 if n % 4 else 200} for n in range(40)
    ],
    "things that do not exist": [
        {"caller": "a", "path": f"/users/{n}", "status": 404 if n else 200} for n in range(40)
    ],
    "a web socket": [{"path": "/a", "status": 101, "duration_ms": 9e5}] * 12,
}


@pytest.mark.parametrize("kind", NOTICED)
def test_what_deserves_a_look(kind):
    assert [each.kind for each in summary_of(*steady(), *NOTICED[kind]).notices] == [kind]


@pytest.mark.parametrize("name", ORDINARY)
def test_what_does_not(name):
    assert summary_of(*steady(), *ORDINARY[name]).notices == []


def test_a_suggested_command_keeps_a_logs_text_as_one_argument():
    name = "-x $(touch hit) `touch hit` 'a --b' " + "and so on " * 8 + "end"
    log = write("log", native(*[{"caller": name, "status": 429}] * 3))
    command = cli(log).out.partition("      gateaudit ")[2]
    printed = subprocess.run(
        ["sh", "-c", f"printf '%s\\n' {command}"], capture_output=True, text=True
    )
    assert printed.stdout.splitlines() == ["why", "log", f"--caller={name}"]


def test_a_log_without_statuses_has_nothing_served():
    report = summary_of(*steady(20, status=None))
    assert (report.served, report.statuses) == (0, {"unknown": 20})


def test_the_route_that_sends_most_is_listed_however_rare():
    records = [{"path": f"/p{'abcdefghij'[n % 10]}", "response_bytes": 100} for n in range(100)]
    records.append({"path": f"/{'long-' * 30}name", "response_bytes": 5_000_000})
    text = cli(write("log", native(*records))).out
    assert re.search(r"GET /long-.*….*name +heavy +1 +0 +0 +5.0 MB", text)
    assert shop.fits_a_terminal(text) and "refused  " not in text
