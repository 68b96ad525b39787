import random

import pytest
import yaml

from gateaudit.audit.loading import parse_policy
from gateaudit.audit.opening import open_snapshot
from gateaudit.core.errors import PolicyError
from gateaudit.core.sql import select
from gateaudit.policies.match import Match
from gateaudit.policies.matching import matching
from gateaudit.policies.view import View
from tests.helpers import audited, cli, native, policy_of, write

TENANT = "54fadb412c4e40cdbaed9335e4c35a9e"
OTHER_TENANT = "9b1d7e03c5a84f62b0e7d9a1c3f58e24"


def answers(matches, *records, **policy):
    """For each match, its answer for each request."""
    policy = policy_of(
        *({"rate": "1/s", "match": each} for each in matches if "status" not in each), **policy
    )
    with open_snapshot([write("log", native(*records))], policies=[policy]) as snapshot:
        view = View(snapshot, policy)
        tests = {str(n): matching(view, Match.model_validate(e)) for n, e in enumerate(matches)}
        found = view.database.arrow(select(tests | {"id": view["id"]}, view) + " ORDER BY id")
        return [found[name].to_pylist() for name in tests]


@pytest.mark.parametrize(
    ("pattern", "fitting", "others"),
    [
        (
            "/a/b",
            ["/a/b", "/a/b/", "//a//b", "/a/./b", "/a/x/../b", "/%61/b"],
            ["/a%2Fb", "/a/bc", "/a"],
        ),
        ("/a/**", ["/a", "/a/", "/a/b/c", "/x/%2e%2e/a/b"], ["/ab", "/a/../b"]),
        ("/a/*/c", ["/a/b/c", f"/a/{TENANT}/c"], ["/a/c", "/a/b/b/c"]),
        ("/a/{id}.json", ["/a/7.json", f"/a/{TENANT}.json"], ["/a/.json", "/a/7.xml"]),
        ("**/bulk", ["/bulk", f"/{TENANT}/bulk"], ["/bulky", f"/a/{TENANT}"]),
        ("/a/*/b/**", ["/a/x/b", "/a/x/b/c"], ["/a/x/bc"]),
        ("/caf%C3%A9", ["/café", "/caf%c3%a9"], ["/cafe"]),
        (
            f"/v2/{TENANT}/**",
            [f"/v2/{TENANT}", f"/v2//{TENANT}/a"],
            [f"/v2/{OTHER_TENANT}/a", "/v2/a"],
        ),
    ],
)
def test_a_path_is_matched_as_the_gateway_routes_it(pattern, fitting, others):
    [found] = answers([{"path": pattern}], *({"path": each} for each in fitting + others))
    assert found == [True] * len(fitting) + [False] * len(others)


def test_what_cannot_be_compared_with_a_hidden_value_is_unknown():
    matches = [{"path": "/v2/54f*"}, {"query": {"code": "D*"}}, {"query": {"code": "*"}}]
    records = {"path": f"/v2/{TENANT}?code=DE"}, {"path": "/v2/***?code=***"}, {"path": "/v3/a?x=1"}
    assert answers([*matches, {"path": "/v2/a"}, {"query": {"code": "de"}}], *records) == [
        [None, None, False],
        [None, None, False],
        [True, True, False],
        [False, None, False],
        [True, None, False],
    ]


def test_each_key_of_a_match():
    first = {
        "method": "POST",
        "host": "API.test",
        "path": "/a/7?format=CSV&q=a%20b",
        "caller": "acme",
        "tier": "Gold",
        "client_ip": "10.1.2.3",
        "status": 201,
        "request_headers": {
            "Authorization": "Bearer abcdefgh1",
            "Content-Type": "application/json",
        },
        "request_body": {"rpc": {"method": "start"}},
    }
    second = {
        "host": "www.other",
        "path": "/b?xformat=csv&format=csvx",
        "client_ip": "10.2.0.1",
        "request_headers": {},
        "request_body": "",
    }
    matches = [
        {"method": "post"},
        {"host": "*.test"},
        {"route": "/a/{id}"},
        {"query": {"format": ["csv", "xml"], "q": "a b"}},
        {"authenticated": True},
        {"auth_scheme": "bearer"},
        {"caller": "acme"},
        {"tier": "gold"},
        {"ip": "10.1.0.0/16"},
        {"status": [201, "5xx"]},
        {"request_type": "json"},
        {"has_body": True},
        {"body": {"rpc.method": "start"}},
        {"any": [{"method": "PUT"}, {"path": "/a/*"}]},
        {"exclude": {"path": "/b"}},
    ]
    assert answers(matches, first, second) == [[True, False]] * len(matches)
    assert (
        answers([{"authenticated": False}, {"has_body": False}], first, second)
        == [[False, True]] * 2
    )


def test_a_match_on_what_the_log_lacks_is_unknown():
    matches = [{"host": "a"}, {"authenticated": True}, {"caller": "a"}, {"ip": "10.0.0.1"}]
    matches += [{"request_type": "json"}, {"has_body": True}, {"body": {"a": "b"}}]
    assert answers(matches, {}) == [[None]] * len(matches)
    assert answers([{"exclude": {"host": "a"}}], {}) == [[True]]
    assert answers([{"ip": "0.0.0.0/0"}], {"client_ip": "proxy.test"}) == [[False]]


def test_a_refused_key_stays_refused_while_it_is_limited():
    statuses = [200, 429, 401, 429, 200]
    [found] = answers(
        [{"key_refused": True}], *({"caller": "a", "status": each} for each in statuses)
    )
    assert found == [False, False, True, True, False]


def test_a_name_that_is_hidden_as_a_key_still_matches():
    name = "Zx81Kq02Lm93Np74Rs65Tv"
    assert answers([{"caller": name}], {"caller": name}, {"caller": "b"}) == [[True, False]]


@pytest.mark.parametrize("seed", range(3))
def test_a_mask_never_turns_one_answer_into_the_other(seed):
    rng, words = random.Random(seed), ["alpha", "beta", "gamma", "alphabet", "beta.json"]

    def path(choices):
        return "/" + "/".join(rng.choices(choices, k=rng.randrange(1, 4)))

    records = [{"path": f"{path(words)}?k={rng.choice(words)}"} for _ in range(100)]
    matches = [{"path": path([*words, "*", "**", "al*", "*.json", "*a"])} for _ in range(25)]
    matches += [{"query": {"k": each}} for each in (*words, "*", "al*", "*a")]
    masks = {"leak.url": {"patterns": rng.sample(["alpha", "eta", "gamma", "json"], 2)}}
    for match, clear, masked in zip(
        matches, answers(matches, *records), answers(matches, *records, rules=masks), strict=True
    ):
        assert all(hidden in (shown, None) for shown, hidden in zip(clear, masked, strict=True))
        assert masked == clear or "*" in str(match)


@pytest.mark.parametrize(
    ("field", "body", "found"),
    [
        ("user.password_hash", {"data": [{"User": {"passwordHash": 1}}]}, "user.password_hash"),
        ("user.password_hash", {"user.password_hash": 1}, "user.password_hash"),
        ("user.password_hash", '{"user": {"password_hash": "x", "a', "user.password_hash"),
        ("user.password_hash", {"user": {"id": 1}, "admin": {"password_hash": 1}}, None),
        ("$.items[*].cost", {"items": [{"cost": 1}]}, "$.items[*].cost"),
        ("users.*.ssn", {"users": {"10001": {"ssn": 1}}}, "users.{id}.ssn"),
        ("*_hash", {"a": {"passwordHash": 1}}, "passwordHash"),
        ("*_hash", '<u pin_hash="1"/>', "pinhash"),
        ("*_hash", {"geohash": 1, "hash_kind": 1}, None),
        ("*secret*", {"clientSecretValue": 1}, "clientSecretValue"),
    ],
)
def test_dotted_and_wildcard_fields(field, body, found):
    policy = yaml.safe_dump({"rules": {"leak.field": {"fields": [field]}}})
    report = audited(native({"response_body": body}), policy)
    assert [e["what"] for e in report["findings"]] == ([f"the field {found}"] if found else [])
    assert report["exit_code"] == bool(found)


def test_a_wildcard_cannot_pass_keys_that_are_kept_only_as_hashes():
    log = native({"response_body": "id,password_hash\n1,x\n"})
    assert audited(log, "rules: {leak.field: {fields: '*_hash'}}")["exit_code"] == 3


@pytest.mark.parametrize(
    "rule",
    [
        "header.missing: {require: retry_after, match: {status: 503}}",
        "header.missing: {require: {headers: Retry-After, match: [{status: 5xx}, {method: PUT}]}}",
        "error.shape: {shapes: {fields: error.code, match: {status: 503}}}",
        "warning.operation: {headers: X-Warn, match: {status: 503}, severity: error}",
    ],
)
def test_a_status_that_a_match_names_is_obeyed(rule):
    record = {"status": 503, "response_headers": {"X-Warn": "x"}, "response_body": "{}"}
    assert audited(native(record), f"rules: {{{rule}}}")["exit_code"] == 1


def test_a_users_setting_that_selected_no_request_is_named():
    policy = """
extends: bcs
limits:
  - {name: typo, match: {path: /api/v1/ordres/**}, rate: 5/minute}
  - {name: right, match: {path: /api/v1/orders/**}, rate: 5/minute}
callers: {acme: {tier: a}, amce: {tier: a}}
rules: {leak.field: {match: {host: api.test}}}
waivers: [{rule: leak.field, match: {method: PUT}, reason: r, expires: 2099-01-01}]
"""
    notes = audited(native({"caller": "acme", "path": "/api/v1/orders"}), policy)["notes"]
    assert notes == [
        "the limit 'typo' selected no request",
        "rules.leak.field.match selected no request",
        "waivers[0].match selected no request",
        "no request is from the callers amce",
    ]
    simulated = cli("simulate", "access.log", "--policy", "policy.yaml", "--format", "json")
    assert simulated.json["notes"] == [notes[0], notes[-1]] and notes[0] in simulated.err


WAIVER = "rules: {leak.field: {fields: a}}\n"
WAIVER += "waivers: [{rule: leak.field, reason: r, expires: 2099-01-01, %s}]"


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (WAIVER % "match: ", "`match` is empty"),
        (WAIVER % "match: {}", "`match` is empty"),
        (WAIVER % "match: [{}]", "`match` is empty"),
        (WAIVER % "match: {path: []}", "is empty"),
        (WAIVER % "match: {path: }", "is empty"),
        (WAIVER % "match: {any: [{path: ''}]}", "`path` is empty"),
        (WAIVER % "fingerprint: ''", "`fingerprint` is empty"),
        (WAIVER % "fingerprint: abc", "16 hexadecimal digits"),
        (WAIVER % "fingerprint: 0123456789abcdef, match: {path: /a}", "not both"),
        ("rules: {leak.field: error}", "checks nothing without fields"),
        ("rules: {leak.field: {fields: password_hash ssn}}", "not a field name"),
        ("rules: {limit.premature: error}", "checks nothing without limits"),
        ("rules: {idempotency.conflict: {lifetime: 1h}}", "lifetime: unknown key"),
        ("rules: {error.shape: {shapes: {match: {status: 404}}}}", "needs `fields` or a `code`"),
        ("rules: {error.shape: {shapes: {fields: 'errors.*.code'}}}", "not one field"),
        ("rules: {header.missing: {require: {headers: []}}}", "require[0].headers"),
        ("rules: {header.request: {conventions: {header: A}}}", "a convention needs"),
        ("limits: [{name: a, rate: 1/s, match: {query: {a: }}}]", "`query` is empty"),
        ("limits: [{name: a, rate: 1/s, penalty: {duration: 1s, max: 1h}}]", "needs a factor"),
        ("limits: [{name: a, rate: 1/s}]\ncallers: {c: {limits: {a: {}}}}", "an override needs"),
        ("limits: [{name: a, rate: 1/s, key: ip}]\ncallers: {c: {rate: 5/s}}", "override nothing"),
    ],
)
def test_a_setting_that_can_do_nothing_is_an_error(text, says):
    with pytest.raises(PolicyError) as raised:
        parse_policy(text)
    assert says in str(raised.value)


def test_a_callers_bare_rate_replaces_only_the_limit_of_its_own_period():
    policy = policy_of(
        {"rate": "5/minute"}, {"rate": "100/day"}, callers={"a": {"rate": "50/minute"}}
    )
    assert [[key for key, _ in policy.overrides(each)] for each in policy.limits] == [["a"], []]
