"""A caller or a time narrows what is reported, never what a limiter or a rule has seen."""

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
