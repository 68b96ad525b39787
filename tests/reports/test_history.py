import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

import gateaudit
from gateaudit.audit.history import locked_history
from gateaudit.reports import watching
from tests.helpers import START, cli, native, text_of_store, write

DAY = 86400
POLICY = "rules: {leak.field: {fields: sign_url}}\n"
GIVEN = ("--store", "store", "--policy", "policy.yaml")


@pytest.fixture(autouse=True)
def policy():
    write("policy.yaml", POLICY)


def day(number, leaks=True, caller="a", **own):
    body = {"response_body": {"sign_url" if leaks else "id": 1}}
    records = [
        {"at": number * DAY + n, "caller": caller, "path": "/docs", **body, **own}
        for n in range(10)
    ]
    return write(f"{number}.log", native(*records))


def news(log, *options):
    result = cli("audit", log, *GIVEN, "--only-new", "--format", "json", *options)
    assert result.code == 1 or not result.json["findings"]
    return list(result.json["news"].values())


def remembered():
    [entry] = cli("history", *GIVEN, "--format", "json").json["findings"]
    return entry


@pytest.mark.parametrize("narrowed", [False, True])
def test_the_life_of_a_finding(narrowed):
    def run(number, **own):
        return news(day(number, **own), *(["--since", START + number * DAY] * narrowed))

    assert [run(0), run(1, leaks=False), run(2)] == [["new"], [], []]
    assert run(3, caller="b") == ["reached 1 new caller: b"]
    assert [run(4, leaks=False), run(5, leaks=False), remembered()["state"]] == [[], [], "gone"]
    assert run(6) == ["back after it was gone"]
    entry = remembered()
    assert (entry["state"], entry["first_seen"][:10], entry["last_seen"][:10]) == (
        "back",
        "2027-01-15",
        "2027-01-21",
    )


def test_what_was_not_checked_or_not_called_is_not_gone():
    news(day(0))
    news(day(10, response_body=None))
    news(day(20, leaks=False, path="/other"))
    assert remembered()["state"] == "known"


def test_an_accepted_finding_is_news_once_its_waiver_ends():
    waiver = POLICY + "waivers: [{rule: leak.field, reason: soon, expires: %s}]"
    write("policy.yaml", waiver % "2099-01-01")
    assert news(day(0)) == []
    assert [remembered()[e] for e in ("state", "reason", "expires")] == [
        "accepted",
        "soon",
        "2099-01-01",
    ]
    write("policy.yaml", waiver % "2020-01-01")
    assert [news("0.log"), news("0.log")] == [["no longer accepted"], []]


def test_a_plain_audit_is_the_same_whatever_the_history(monkeypatch):
    def plain():
        result = cli("audit", day(0), *GIVEN, "--format", "json")
        return result.code, result.out

    first = plain()
    assert first[0] == 1 and news("0.log") == [] and plain() == first
    monkeypatch.setattr(watching, "_PLAIN_PATIENCE_S", 0)
    with locked_history(Path("store"), 0):
        assert plain() == first
    write("store/history.json", "{")
    assert plain() == first and "damaged" in cli("audit", *GIVEN, "--only-new").err


def test_a_report_that_could_not_be_written_has_shown_nothing():
    assert cli("audit", day(0), *GIVEN, "--only-new", "-o", "text=/dev/full").code == 2
    assert news("0.log") == ["new"]


def test_only_a_store_of_all_callers_has_a_history():
    assert "--store" in cli("audit", day(0), "--only-new").err
    assert "--caller" in cli("audit", "0.log", *GIVEN, "--only-new", "--caller", "a").err


@pytest.fixture
def chat(monkeypatch):
    """A loopback server with the rooms `one` and `two`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            sent = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            room = self.path.split("/")[1]
            if room not in server.down:
                server.messages.append((room, sent["message"]))
            self.send_response(400 if room in server.down else 200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.messages, server.down = [], set()
        urls = (f"json://127.0.0.1:{server.server_port}/{e}/hunter2" for e in ("one", "two"))
        monkeypatch.setenv("GATEAUDIT_NOTIFY", ", ".join(urls))
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_each_url_is_told_once_and_again_only_if_that_failed(chat):
    chat.down = {"two"}
    failed = cli("audit", day(0), *GIVEN, "--only-new", "--notify")
    assert failed.code == 2 and "URL 2" in failed.err and "leak.field" in failed.out
    chat.down = set()
    # By now the range has moved past the finding.
    later = ("--since", START + DAY, "--notify")
    assert [news(day(1, leaks=False), *later), news("1.log", "--notify")] == [[], []]
    assert [room for room, text in chat.messages if "leak.field" in text] == ["one", "two"]
    assert "hunter2" not in failed.out + failed.err + text_of_store()


def test_an_audit_by_hand_does_not_swallow_a_message(chat):
    news(day(0, leaks=False), "--notify")
    cli("audit", day(1), *GIVEN)
    assert chat.messages == []
    with gateaudit.open_logs(store="store", policy="policy.yaml") as logs:
        assert logs.audit(only_new=True, notify=True).exit_code == 1
    assert len(chat.messages) == 2


def test_a_message_has_no_secret_markup_or_mention(chat):
    hostile = "<!channel> @everyone *a* _b_ `c` [d](https://e.test) www.e.test :boom: <b>"
    news(day(0, path="/sk_live_Zq81xK7vPw93mT5sbb/<!here>*x*"), "--notify")
    news(day(1, path="/sk_live_Zq81xK7vPw93mT5sbb/<!here>*x*", caller=hostile), "--notify")
    text = " ".join(each for _, each in chat.messages)
    assert "everyone" in text and "sign_url" in text and "here" in text
    assert not re.search(r"Zq81|[<>@*`\[\]]|://|e\.test|:boom| _b", text)
    assert not re.search("everyone|sign_url|here", Path("store/history.json").read_text())


@pytest.mark.parametrize("urls", ["", "nonsense://hunter2@host"])
def test_urls_that_cannot_be_used_stop_the_run_before_it_starts(urls, monkeypatch):
    monkeypatch.setenv("GATEAUDIT_NOTIFY", urls)
    result = cli("audit", day(0), *GIVEN, "--notify")
    assert result.code == 2 and "hunter2" not in result.err and not Path("store").exists()
