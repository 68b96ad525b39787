"""A caller or a time narrows what is reported, never what a limiter or a rule has seen."""

import random
from collections import Counter
from pathlib import Path

import duckdb
import pytest

import gateaudit
from tests.helpers import START, cli, native, policy_of, write

SHARED = [
    {
        "at": 60 + n,
        "caller": "ab"[n >= 5],
        "client_ip": "192.0.2.1",
        "status": 429 if n > 5 else 200,
    }
    for n in range(9)
]


def test_a_caller_is_still_limited_by_what_others_used():
    quiet = [{"at": each, "caller": "z", "client_ip": "192.0.2.2"} for each in (0, 200)]
    log, policy = (
        write("log", native(*quiet, *SHARED)),
        policy_of({"key": "ip", "rate": "6/minute"}),
    )
    with gateaudit.open_logs(log, policy=policy, caller="b") as logs:
        audit, replay = logs.audit(), logs.simulate(forecast=True)
        swept = logs.sweep("limit-0.rate=5,7").candidates
        limits = logs.query("SELECT limit_name FROM requests ORDER BY time")[0].to_pylist()
    assert (audit.requests, audit.narrowed_to, audit.rules["limit.premature"].status) == (
        4,
        "b",
        "pass",
    )
    assert (replay.limited, replay.agreement, replay.forecast.expected.limited) == (3, 1, 3)
    assert [each.limited for each in swept] == [4, 2] and limits == [None, *["limit-0"] * 3]


def test_a_rule_still_has_the_evidence_of_other_callers():
    bodies = [{"caller": "a", "response_body": {"x": 1} if n < 30 else {"y": 1}} for n in range(60)]
    log = write("log", native(*bodies, {"caller": "b", "response_body": {"y": 1}}))
    policy = write("policy.yaml", "rules: {schema.breaking: error}")
    report = cli("audit", log, "--policy", policy, "--caller", "b", "--format", "json").json
    assert report["rules"]["schema.breaking"]["violations"] == 1


@pytest.mark.parametrize(
    ("options", "requests"),
    [
        ({"since": "5:00"}, 3),
        ({"since": "14:00", "timezone": "Asia/Tokyo"}, 3),
        ({"since": "23:00", "until": "01:00:01"}, 3),
        ({"until": "00:00"}, 16),
    ],
)
def test_a_time_of_day_is_on_the_last_day_of_the_log(options, requests):
    assert START % 86400 == 8 * 3600
    log = write("log", native(*({"at": hour * 3600} for hour in range(24))))
    with gateaudit.open_logs(log, **options) as logs:
        assert logs.requests == requests


def test_ingest_cannot_know_the_last_day_beforehand():
    assert "a date" in cli("ingest", write("log", native({})), "--since", "13:39").err


def test_query_takes_logs_on_either_side_and_shows_a_policys_names():
    log = write("log", native({"caller": "k1", "path": "/a/b"}))
    policy = write("policy.yaml", "callers: {k1: Acme}\nroutes: {things: /a/*}")
    sql = "SELECT caller, caller_id, route FROM requests;"
    for words in ([sql, log], [log, sql]):
        rows = cli("query", *words, "--policy", policy, "--format", "json").json
        assert rows == [{"caller": "Acme", "caller_id": "k1", "route": "things"}]


def refused_beyond(quotas, key_of):
    """Ten minutes of three callers on two paths, under a fixed window for each key."""
    rng, used, records = random.Random(1), Counter(), []
    for second in range(600):
        caller = rng.choice("abc")
        record = {"at": second, "caller": caller, "path": "/find" if caller == "a" else "/get"}
        used[key := (key_of(record), second // 60)] += 1
        records.append(record | {"status": 429 if used[key] > quotas[key[0]] else 200})
    return records


def test_infer_finds_the_one_of_several_limits_that_a_caller_met():
    records = refused_beyond({"/find": 5, "/get": 25}, lambda each: each["path"])
    log = write("log", native(*records))
    found = cli("infer", log, "--caller", "a", "-o", "own.yaml", "--format", "json").json
    [limit] = found["limits"]
    assert (limit["rate"], found["agreement"], found["narrowed_to"]) == ("5/minute", 1, "a")
    assert found["observed_limited"] == sum(e["caller"] == "a" for e in records) - 50
    assert "others may be under another limit" in Path("own.yaml").read_text("utf-8")


def test_infer_does_not_take_a_callers_share_of_a_limit_for_the_limit():
    records = refused_beyond({"all": 30}, lambda _: "all")
    with gateaudit.open_logs(write("log", native(*records)), caller="a") as logs:
        found = logs.infer()
    [limit] = found.limits
    assert (limit.key, str(limit.rate), found.agreement) == (("global",), "30/minute", 1)


def test_export_and_history_have_only_one_callers_requests():
    leaks = {"a": "sk_live_Zq81xK7vPw93mT5sbb"}
    records = [
        {"caller": f"k{n % 2}", "path": f"/{'xy'[n % 2]}", "response_body": leaks} for n in range(5)
    ]
    write("gateaudit.yaml", "callers: {k1: Acme}")
    cli("ingest", write("log", native(*records) + "no request\n"))
    assert cli("export", "acme.duckdb", "--caller", "Acme").out == "Exported 2 requests from Acme\n"
    with duckdb.connect("acme.duckdb") as exported:
        assert exported.sql("SELECT caller, path FROM requests").fetchall() == [("k1", "/y")] * 2
        assert exported.sql("FROM rejects").fetchall() == []
    assert cli("export", "nobody.duckdb", "--caller", "Acne").code == 2
    assert not Path("nobody.duckdb").exists()
    cli("audit")
    assert len(cli("history", "--format", "json").json["findings"]) == 2
    [own] = cli("history", "--caller", "Acme", "--format", "json").json["findings"]
    assert own["finding"].endswith("GET /y")
