"""Routes that are learned from traffic, and what keeps their names."""

import json
import random

import pytest

from gateaudit.policies.routes.learning import Seen, learned_templates
from tests.helpers import audited, cli, native, write

SLUGS = [f"{a}-{b}" for a in ("red", "old", "big", "new") for b in ("chair", "lamp", "desk")]
NAMES = [
    "ann",
    "bob",
    "cyd",
    "dee",
    "eli",
    "fay",
    "gus",
    "hal",
    "ivy",
    "jon",
    "kim",
    "lou",
    "max",
    "ned",
]
PAGES = [
    "about",
    "blog",
    "careers",
    "contact",
    "docs",
    "faq",
    "help",
    "legal",
    "press",
    "pricing",
    "status",
    "team",
    "terms",
]
LEAK = "rules: {leak.field: {fields: [pin]}}\n"


def served(routes, shape=None, method="GET"):
    return [Seen(each, method, shape) for each in routes]


@pytest.mark.parametrize(
    ("seen", "expected"),
    [
        (served(f"/v1/articles/{e}" for e in SLUGS), ["/v1/articles/{id}"]),
        (served(f"/users/{e}/repos" for e in NAMES), ["/users/{id}/repos"]),
        (served((f"/users/{e}" for e in (*NAMES[:5], "me")), 1), ["/users/me", "/users/{id}"]),
        (served(f"/{e}" for e in PAGES + SLUGS), []),
        (served(f"/api/v{n}/items" for n in range(50)), []),
        (served(f"/api/v1/{e}" for e in PAGES + NAMES), []),
        (served(["/users/{id}", "/users/me", "/users/search"]), []),
        (served((f"/account/{e}" for e in SLUGS), 1, "POST"), []),
        ([Seen(f"/reports/{e}", "GET", n) for n, e in enumerate(SLUGS)], []),
    ],
)
def test_siblings_of_one_kind_become_a_parameter_in_any_order(seen, expected):
    for seed in range(3):
        assert learned_templates(random.Random(seed).sample(seen, len(seen))) == expected


def leaking(names):
    return native(*({"path": f"/articles/{e}", "response_body": {"pin": 1}} for e in names))


def states(report):
    return {(each["subject"], each["state"]) for each in report["findings"]}


def test_learning_does_not_make_a_known_finding_new():
    policy = write("policy.yaml", LEAK)
    cli("audit", write("few.log", leaking(SLUGS[:2])), "-p", policy, "--write-baseline", "b.json")
    clean = native(*({"path": f"/articles/{e}", "response_body": {"id": 1}} for e in SLUGS[2:]))
    report = audited(leaking(SLUGS[:2]) + clean, LEAK, "--baseline", "b.json")
    assert report["learned_routes"] == ["/articles/{id}"]
    assert states(report) == {(f"GET /articles/{each}", "baseline") for each in SLUGS[:2]}


def test_a_waiver_by_an_earlier_fingerprint_covers_only_what_it_named():
    [finding] = audited(leaking(SLUGS[:1]), LEAK)["findings"]
    waiver = {"rule": "leak.field", "reason": "r", "expires": "2999-01-01"}
    policy = f"{LEAK}waivers: {json.dumps([waiver | {'fingerprint': finding['fingerprint']}])}"
    clean = native(*({"path": f"/articles/{e}", "response_body": {"id": 1}} for e in SLUGS[2:]))
    for count, state in ((1, "waived"), (2, "new")):
        report = audited(leaking(SLUGS[:count]) + clean, policy)
        assert states(report) == {("GET /articles/{id}", state)}


def test_a_policys_routes_come_first_and_its_matches_keep_working():
    policy = """
routes: {chairs: /articles/*-chair}
rules:
  leak.field: {fields: [pin], exclude: {route: /articles/red-lamp}}
  one: {sql: "route = '/articles/old-desk'"}
"""
    report = audited(leaking(SLUGS), policy)
    assert {(e["rule"], e["subject"], e["count"]) for e in report["findings"]} == {
        ("leak.field", "GET chairs", 4),
        ("leak.field", "GET /articles/{id}", 6),
        ("leak.field", "GET /articles/old-desk", 1),
        ("one", "GET /articles/old-desk", 1),
    }


def test_a_route_has_one_name_in_any_range_and_on_both_sides_of_a_diff():
    cli("ingest", write("all.log", leaking(SLUGS * 5)), "--store", "store")
    narrow = ["--store", "store", "--until", "2027-01-15T08:00:01", "--format", "json"]
    assert cli("query", "SELECT route FROM requests", *narrow).json == [{"route": "/articles/{id}"}]
    few = write("few.log", leaking(SLUGS[:1] * 60))
    assert cli("diff", few, "all.log", "--format", "json").json["changes"] == []


def test_an_operations_name_is_part_of_its_route():
    bodies = [
        ("/graphql", {"operationName": "GetUser", "query": "query GetUser { me { pin } }"}),
        ("/graphql", {"query": "mutation Pay($n: Int) { pay(n: $n) }"}),
        ("/graphql", {"query": "{ me { pin } }"}),
        ("/rpc", {"jsonrpc": "2.0", "method": "user.get", "id": 1}),
        ("/payments", {"method": "card"}),
    ]
    leak = {"method": "POST", "response_body": {"pin": 1}}
    log = native(*(leak | {"path": path, "request_body": body} for path, body in bodies))
    routes = ["/graphql#GetUser", "/graphql#Pay", "/graphql", "/rpc#user.get", "/payments"]
    assert states(audited(log, LEAK)) == {(f"POST {each}", "new") for each in routes}
    only = "rules: {leak.field: {fields: [pin], match: {route: [/graphql, '/rpc#user.get']}}}"
    assert audited(log, only)["rules"]["leak.field"]["violations"] == 4
    by_sql = audited(log, "rules: {own: {sql: \"route = '/graphql'\"}}")
    assert by_sql["rules"]["own"]["violations"] == 3
