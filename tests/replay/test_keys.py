import base64
import hashlib
import json
from datetime import datetime

import pytest

from tests.helpers import (
    CASES,
    START,
    audited,
    cli,
    native,
    policy_of,
    query,
    rows_of,
    text_of_store,
    write,
)
from tests.replay.test_replay import refused_by

ONE = {"rate": "1/minute"}


def refusals(limit, *records, **policy):
    return [each is not None for each in refused_by(policy_of(ONE | limit, **policy), *records)]


def jwt(serial=0, **claims):
    payload = base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip("=")
    return f"eyJhbGciOiJIUzI1NiJ9.{payload}.c2lnbmF0dXJl{serial}"


def bearer(token, **more):
    return {"request_headers": {"Authorization": f"Bearer {token}"}, **more}


def tenant(name):
    return {"request_headers": {"X-Tenant": name} if name else {}, "client_ip": "192.0.2.1"}


@pytest.mark.parametrize(
    ("limit", "first", "same", "other"),
    [
        ({"key": "header:x_tenant"}, tenant("a"), tenant("a"), tenant("b")),
        ({"key": "field:org.id"}, {"org": {"id": 1}}, {"org": {"id": 1}}, {"org": {"id": 2}}),
        ({"key": "field:$geo"}, {"geo": "de"}, {"geo": "de"}, {"geo": "fr"}),
        ({"key": "host"}, {"host": "a.test"}, {"host": "A.test:443"}, {"host": "b.test"}),
        ({"key": "path"}, {"path": "/a/1"}, {"path": "/a//1?x=1"}, {"path": "/a/2"}),
        ({"key": "token"}, bearer(jwt(sub="a")), bearer(jwt(sub="a")), bearer(jwt(1, sub="a"))),
        ({}, bearer(jwt(sub="a")), bearer(jwt(1, sub="a")), bearer(jwt(sub="b"))),
        (
            {"key": "ip", "ipv4_prefix": 24},
            *({"client_ip": f"10.0.{each}"} for each in ("0.1", "0.9", "1.1")),
        ),
        (
            {"key": "ip", "ipv6_prefix": 56},
            *({"client_ip": f"2001:db8:0:{each}::1"} for each in ("1", "ff", "100")),
        ),
        ({"key": "header:X-Tenant", "without_key": "shared"}, tenant(""), tenant(""), tenant("a")),
        (
            {"key": "header:X-Tenant", "without_key": "ip"},
            tenant(""),
            tenant(""),
            tenant("") | {"client_ip": "::2"},
        ),
        ({"like": "kong"}, tenant(""), tenant(""), tenant("") | {"client_ip": "::2"}),
    ],
    ids=lambda each: str(each)[:40],
)
def test_what_shares_a_counter(limit, first, same, other):
    assert refusals(limit, first, other, same) == [False, False, True]


def test_a_request_without_the_key_skips_the_limit_and_a_log_without_it_is_an_error():
    assert refusals({"key": "header:X-Tenant"}, tenant("a"), tenant(""), tenant("")) == [False] * 3
    for limit in ('key: "header:X-Tenant"', 'key: "field:org"', "key: global, cost: {field: org}"):
        policy = write("p.yaml", f"limits: [{{name: a, rate: 1/s, {limit}}}]")
        result = cli("simulate", write("log", native({}, {})), "-p", policy)
        assert result.code == 2 and "which this log does not have" in result.err


def test_a_header_that_is_a_key_is_stored_as_a_hash_and_only_once_it_is_asked_for():
    policy = write("p.yaml", 'limits: [{name: a, rate: 1/minute, key: "header:X-Tenant"}]')
    cli("ingest", write("log", native(*[tenant("falcon")] * 2)), "--store", "store")
    assert "ingest them again" in cli("simulate", "--store", "store", "-p", policy).err
    assert (
        cli("simulate", "log", "--store", "store", "-p", policy, "--format", "json").json["limited"]
        == 1
    )
    assert "falcon" not in text_of_store()


@pytest.mark.parametrize(
    ("match", "fitting", "other"),
    [
        ({"header": {"X-Tenant": "a*"}}, tenant("acme"), tenant("")),
        ({"field": {"geo": ["de", "fr"]}}, {"geo": "de"}, {"geo": "dk"}),
        ({"path_regex": r"(?i)\.csv$"}, {"path": "/a//b.CSV?x=1"}, {"path": "/a.csv/b"}),
        (
            {"path_regex": "^/a/"},
            {"path": "/a/Zx81Kq02Lm93Np74Rs65Tv"},
            {"path": "/b/Zx81Kq02Lm93Np74Rs65Tv"},
        ),
    ],
)
def test_matches_on_headers_fields_and_expressions(match, fitting, other):
    assert refusals({"key": "global", "match": match}, other, fitting, other, fitting) == [
        False,
        False,
        False,
        True,
    ]


def test_a_cost_from_a_field():
    records = [{"response_body": {"usage": {"tokens": each}}} for each in (60, 50, 39.5, None)]
    limit = {"key": "global", "rate": "100/minute", "cost": {"field": "response_body.usage.tokens"}}
    assert refusals(limit, *records) == [False, True, False, True]


@pytest.mark.parametrize(
    ("limit", "before", "after"),
    [
        (
            {"rate": "1/day", "timezone": "Europe/Berlin"},
            "2027-03-27T22:59:59",
            "2027-03-27T23:00:00",
        ),
        (
            {"rate": "1/day", "timezone": "Europe/Berlin"},
            "2027-03-28T21:59:59",
            "2027-03-28T22:00:00",
        ),
        (
            {"rate": "1/hour", "timezone": "Europe/Berlin"},
            "2027-10-31T00:59:59",
            "2027-10-31T01:00:00",
        ),
        (
            {"rate": "1/hour", "timezone": "Asia/Kolkata"},
            "2027-03-27T10:29:59",
            "2027-03-27T10:30:00",
        ),
        ({"rate": "1/month", "timezone": "-05:00"}, "2027-04-01T04:59:59", "2027-04-01T05:00:00"),
        ({"rate": "1/week", "like": "envoy-rls"}, "2027-03-31T23:59:59", "2027-04-01T00:00:00"),
    ],
)
def test_where_a_window_ends(limit, before, after):
    first, second = (
        datetime.fromisoformat(f"{each}Z").timestamp() - START for each in (before, after)
    )
    times = [0, first - 1, first, second, second + 1]
    assert refusals({"key": "global"} | limit, *({"at": each} for each in times)) == [
        False,
        False,
        True,
        False,
        True,
    ]


def test_one_counter_with_two_bursts():
    zone = {
        "algorithm": "nginx",
        "rate": "1r/m",
        "key": "global",
        "counter": "zone",
        "nodelay": True,
    }
    policy = policy_of(
        zone | {"burst": 3, "match": {"path": "/a"}}, zone | {"burst": 1, "match": {"path": "/b"}}
    )
    paths = ["/a", "/b", "/b", "/a", "/a", "/a"]
    assert refused_by(policy, *({"path": each} for each in paths)) == [
        None,
        None,
        "limit-1",
        None,
        None,
        "limit-0",
    ]


def test_a_jwts_caller_is_its_subject_unless_the_server_turned_it_down():
    tokens = [
        jwt(sub="auth0|64f1c2d9a7b3e8f0c5d1a2b4"),
        jwt(client_id="c"),
        jwt(azp="z"),
        jwt(iss="i"),
        jwt(sub="a"),
    ]
    records = [
        *map(bearer, tokens[:4]),
        bearer(tokens[4], status=401),
        bearer(tokens[4], caller="logged"),
    ]
    prints = [hashlib.sha256(each.encode()).hexdigest()[:16] for each in tokens]
    callers = [each["caller"] for each in rows_of(native(*records))]
    assert callers == ["auth0|64f1c2d9a7b3e8f0c5d1a2b4", "c", "z", prints[3], prints[4], "logged"]
    overridden = {prints[1]: {"rate": "5/minute"}}
    assert refusals({}, *[bearer(tokens[1])] * 2, callers=overridden) == [False, False]


@pytest.mark.parametrize("origin", ["jwt:https://shop.test/org", "header:X-Org", "field:org"])
def test_identity_names_the_caller_and_the_tier(origin):
    def request(user, org, plan):
        headers = bearer(jwt(sub=user, plan=plan, **{"https://shop.test/org": org}))[
            "request_headers"
        ]
        return {"request_headers": headers | {"X-Org": org}, "org": org}

    records = [
        request("u1", "a", "free"),
        request("u2", "a", "free"),
        request("u1", "b", "free"),
        request("u3", "a", "gold"),
    ]
    identity = {"caller": origin, "tier": "jwt:plan"}
    assert refusals({"match": {"tier": "free"}}, *records, identity=identity) == [
        False,
        True,
        False,
        False,
    ]


@pytest.mark.parametrize("header", ["X-Api-Key", "X-Partner-Token", "X-Who"])
def test_an_identity_that_is_a_secret_is_kept_as_its_fingerprint(header):
    secret = "Zx81Kq02Lm93Np74Rs65Tv" if header == "X-Who" else "hunter2x"
    policy = write(
        "p.yaml", f"identity: {{caller: 'header:{header}'}}\nlimits: [{{name: a, rate: 1/minute}}]"
    )
    log = write("log", native(*[{"request_headers": {header: secret}}] * 2))
    result = cli("simulate", log, "--store", "store", "-p", policy, "--format", "json")
    assert result.json["limited"] == 1 and secret not in result.out + text_of_store()


def test_the_shops_ten_customers_are_ten_callers():
    cli("ingest", CASES / "shop" / "json.log.gz", "--store", "store")
    found = query("SELECT count(DISTINCT caller) AS n FROM requests WHERE caller_kind = 'name'")
    assert found == [{"n": 10}]


def nginx(status, limit="", upstream="", **more):
    return {"status": status, "limit_req_status": limit, "upstream_status": upstream, **more}


KONG = {"started_at": START * 1000, "latencies": {"request": 1}, "response": {"status": 429}}
ENVOY = {"start_time": "2027-01-15T08:00:00Z", "response_code": 429}
CLOUDFLARE = {"EdgeStartTimestamp": START, "EdgeEndTimestamp": START, "SecurityAction": "block"}


@pytest.mark.parametrize(
    ("record", "refused_by"),
    [
        ({"time": START} | nginx(503, "REJECTED"), "limiter"),
        ({"time": START} | nginx(200, "REJECTED_DRY_RUN", "200"), "dry_run"),
        ({"time": START} | nginx(503, "PASSED", "502, 503"), "backend"),
        ({"time": START} | nginx(429, "PASSED", "-"), None),
        ({"time": START} | nginx(503, "PASSED", limit_conn_status="REJECTED"), "limiter"),
        ({"time": START} | nginx(200, "DELAYED", "200"), None),
        (KONG | {"source": "upstream"}, "backend"),
        (KONG | {"source": "kong", "upstream_status": ""}, None),
        (ENVOY | {"response_flags": "UAEX,RL"}, "limiter"),
        (ENVOY | {"response_flags": "RLSE"}, "other"),
        (ENVOY | {"response_flags": "-"}, "backend"),
        (CLOUDFLARE | {"EdgeResponseStatus": 429, "SecuritySources": ["rateLimit"]}, "limiter"),
        (CLOUDFLARE | {"EdgeResponseStatus": 403, "SecuritySources": ["firewallCustom"]}, "other"),
    ],
)
def test_the_log_says_who_refused(record, refused_by):
    assert rows_of(json.dumps(record) + "\n")[0]["refused_by"] == refused_by


def calibration(limit, *records):
    policy = write("p.yaml", json.dumps({"limits": [{"name": "a", "key": "global"} | ONE | limit]}))
    return cli("simulate", write("log", native(*records)), "-p", policy, "--format", "json").json


def test_a_dry_run_calibrates_a_replay_but_enforces_nothing():
    records = nginx(200, "PASSED", "200"), nginx(200, "REJECTED_DRY_RUN", "200")
    found = calibration({}, *records)
    assert (found["agreement"], found["observed_limited"]) == (1, 1)
    report = audited(native(*records), "limits: [{name: a, key: global, rate: 1/minute}]")
    assert report["rules"]["limit.unenforced"]["violations"] == 1


def test_a_backends_refusal_counts_only_for_a_limit_that_runs_there():
    records = nginx(200, upstream="200"), nginx(429, upstream="429")
    found = calibration({}, *records)
    assert found["observed_limited"] == 0 and "runs_in: backend" in found["calibration"]["hints"][0]
    assert calibration({"like": "express-rate-limit"}, *records)["agreement"] == 1
    report = audited(native(*records), "limits: [{name: a, key: global, rate: 1/minute}]")
    assert report["rules"]["limit.unenforced"]["violations"] == 0


@pytest.mark.parametrize(
    ("policy", "says"),
    [
        ({"limits": [{"name": "a", "key": "header:X-Tenant"} | ONE]}, "the header x-tenant"),
        ({"limits": [{"name": "a"} | ONE], "identity": {"caller": "header:X-Tenant"}}, "lacks"),
        ({"limits": [{"name": "a"} | ONE], "identity": {"caller": "field:tennant"}}, "lacks"),
    ],
)
def test_a_withheld_or_misspelled_value_is_nobodys_key(policy, says):
    log = write("log", native(*[tenant("[REDACTED]") | {"caller": "a"}] * 3))
    result = cli("simulate", log, "-p", write("p.yaml", json.dumps(policy)))
    assert result.code == 2 and says in result.err


def test_a_refusal_whose_cost_is_not_logged_is_not_judged():
    log = native({"tokens": 900}, {"tokens": 900}, {"status": 429})
    report = audited(
        log, "limits: [{name: a, key: global, rate: 2000/minute, cost: {field: tokens}}]"
    )
    assert report["rules"]["limit.premature"]["status"] == "not_checked"


def test_a_cost_far_over_the_capacity_is_just_refused():
    limit = {"key": "global", "algorithm": "token_bucket", "rate": "2/day", "cost": {"field": "n"}}
    assert refusals(limit, {"n": 1e9}, {"n": 2}) == [True, False]


def test_a_sweep_captures_the_keys_that_it_tries():
    log = write("log", native(*(tenant(each) for each in "abc")))
    policy = write("p.yaml", "limits: [{name: a, key: ip, rate: 1/minute}]")
    found = cli(
        "sweep", log, "-p", policy, "--vary", "a.key=ip,header:X-Tenant", "--format", "json"
    )
    assert [each["limited"] for each in found.json["candidates"]] == [2, 0]


def test_a_request_that_an_earlier_limit_of_its_group_may_have_taken_is_unchecked():
    policy = """limits:
      - {name: staff, group: g, match: {host: staff.test}, rate: unlimited}
      - {name: rest, group: g, rate: 1/minute}
    """
    log = write("log", native(*[{"caller": "a"}] * 3, {"caller": "b", "host": "a.test"}))
    result = cli("simulate", log, "--policy", write("policy.yaml", policy))
    assert result.code == 3 and "3 of 4 requests could not be replayed" in result.err


def test_a_delayed_request_holds_a_place_only_for_the_time_after_its_delay():
    slow = {"like": "nginx", "key": "global", "rate": "1/second", "burst": 5}
    busy = {"algorithm": "concurrency", "key": "global", "max": 1, "stacking": "in_order"}
    records = [{"at": n / 5, "duration_ms": 800 * n + 100} for n in range(4)]
    assert refused_by(policy_of(slow, busy), *records) == [None] * 4
    assert "limit-1" in refused_by(policy_of(slow | {"nodelay": True}, busy), *records)
