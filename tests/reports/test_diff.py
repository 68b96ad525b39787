import json
import random
import tempfile

import pytest

import gateaudit
from gateaudit.reports.questions.changes.evidence import has_risen
from tests.helpers import START, cli, native, recording, write
from tests.reports import shop


def released(record, rng):
    """The shop after a release that changes something on most routes."""
    path, is_served = record["request_uri"], record["status"] == "200"
    body = json.loads(record["resp_body"]) if is_served else {}
    if path.startswith("/v1/orders") and is_served:
        body |= {"id": str(body["id"]), "lines": [{"price": 1}]}
        record["status"] = record["upstream_status"] = "500" if rng.random() < 0.1 else "200"
    elif path.startswith("/v1/search"):
        record["request_time"] = f"{float(record['request_time']) + 0.2:.3f}"
    elif path.startswith("/v1/users/legacy") and is_served:
        del body["password_hash"]
    elif path == "/graphql" and rng.random() < 0.3:
        record |= {"status": "503", "limit_req_status": "REJECTED", "upstream_status": ""}
    elif path == "/healthz":
        record["request_uri"] = "/livez"
    return record | {"resp_body": json.dumps(body)}


def test_planted_changes_in_a_copy_of_the_shop():
    rng = random.Random(1)
    new = write("new.log", "".join(f"{json.dumps(released(e, rng))}\n" for e in shop.records()))
    report = cli("diff", shop.LOG, new, "--format", "json")
    assert report.code == 0
    assert [(each["kind"], each["route"], each["field"]) for each in report.json["changes"]] == [
        ("field_removed", "GET /v1/users/{id}", "password_hash"),
        ("type_changed", "GET /v1/orders/{id}", "id"),
        ("more_errors", "GET /v1/orders/{id}", None),
        ("route_gone", "GET /healthz", None),
        *(("more_refusals", f"POST /graphql#{e}", None) for e in ("Items", "Me", "Report")),
        ("slower", "GET /v1/search", None),
        ("field_added", "GET /v1/orders/{id}", "lines"),
        ("route_added", "GET /livez", None),
        ("finding_gone", "GET /v1/users/{id}", None),
    ]
    failed = cli("diff", shop.LOG, new, "--fail-on", "slower")
    assert failed.code == 1 and shop.fits_a_terminal(failed.out)


@pytest.mark.parametrize("log", [shop.LOG, recording("nginx-delay")[0]], ids=["shop", "nginx"])
def test_the_parts_of_a_steady_log_do_not_differ(log):
    with gateaudit.open_logs(log) as logs:
        whole = logs.summary()
        for share in (0.3, 0.5):
            at = whole.first_arrival + (whole.last_arrival - whole.first_arrival) * share
            found = gateaudit.diff(logs, at=at, fail_on="any")
            assert (found.changes, found.exit_code) == ([], 0) and found.routes_compared


def test_bursts_of_the_same_kind_are_seldom_taken_for_a_rise():
    rng = random.Random(1)

    def side(extra=0):
        return [(extra + rng.choice([0, 0, 0, 1, 2, 40]), 100) for _ in range(20)]

    assert sum(has_risen(side(), side(), 1) for _ in range(1000)) <= 10
    assert sum(has_risen(side(), side(30), 1) for _ in range(100)) >= 90


def changes(before, after, **options):
    records = [{"path": "/a"} | (before(n) if n < 100 else after(n)) for n in range(200)]
    return gateaudit.diff(write("log", native(*records)), at=str(START + 100), **options)


def body(content):
    return lambda n: {"response_body": content(n) if callable(content) else content}


NESTED = {"items": [{"price": {"net": 1}}]}
CASES = {
    "nested": (body(NESTED), body({"items": [{"price": {}}]}), "field_removed items.price.net"),
    "null": (body({"a": 1}), body({"a": None}), "type_changed a"),
    "rolled out": (
        body({"a": 1, "b": 1}),
        body(lambda n: {"a": 1, "b": 1} if n < 104 else {"a": 1}),
        "field_removed b",
    ),
    "404": (lambda n: {}, lambda n: {"status": 404}, "route_gone None"),
    "one leak": (
        body({}),
        body(lambda n: {"a": "sk_live_Zq81xK7vPw93mT5sbb"} if n == 150 else {}),
        "finding_new None",
    ),
    "empty lists": (body(NESTED), body({"items": []}), ""),
    "fractions and nulls": (body({"a": 1}), body(lambda n: {"a": 1.5 if n % 2 else None}), ""),
    "a rare field": (body(lambda n: {"a": 1} if n % 40 else {"a": 1, "b": 1}), body({"a": 1}), ""),
    "expand": (body({"a": 1}), lambda n: {"path": "/a?expand=b", "response_body": {"b": 1}}, ""),
    "a job that ran once": (lambda n: {"path": "/job"} if n < 20 else {}, lambda n: {}, ""),
    "bodies no longer logged": (body({"a": "sk_live_Zq81xK7vPw93mT5sbb"}), lambda n: {}, ""),
}


@pytest.mark.parametrize("name", CASES)
def test_what_is_a_change_and_what_is_not(name):
    before, after, expected = CASES[name]
    assert " ".join(f"{e.kind} {e.field}" for e in changes(before, after).changes) == expected


@pytest.mark.parametrize(
    ("fail_on", "code"), [((), 0), ("error", 3), ("slower", 3), ("more_errors", 0)]
)
def test_a_job_does_not_pass_on_what_was_not_compared(fail_on, code):
    old, new = write("old", native(*[{"response_body": {}}] * 30)), write("new", native(*[{}] * 30))
    assert gateaudit.diff(old, new, fail_on=fail_on).exit_code == code


def test_a_log_that_begins_to_name_its_limiter_has_not_changed():
    unnamed = [{k: v for k, v in e.items() if not k.endswith("_status")} for e in shop.records()]
    old = write("old.log", "".join(f"{json.dumps(each)}\n" for each in unnamed))
    assert gateaudit.diff(old, shop.LOG).changes == []


def test_a_policys_two_logs_are_not_taken_for_old_and_new():
    write(
        "gateaudit.yaml",
        f"logs: {{paths: [{write('a', native({}))}, {write('b', native({'at': 9}))}]}}",
    )
    assert "give two logs" in cli("diff").err and cli("diff", "a", "b").code == 0


def test_two_logs_that_are_read_at_once_keep_their_order_and_leave_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(scratch := tmp_path / "scratch"))
    scratch.mkdir()
    zoneless = '{"time": "2026-03-10T09:00:00", "method": "GET", "path": "/a", "status": 200}\n'
    notes = cli("diff", write("old", zoneless * 500), write("new", zoneless)).err.splitlines()
    assert [each.partition(": its times state no zone")[0] for each in notes] == ["old", "new"]
    for logs, named in (
        (("bad", "new"), "bad"),
        (("old", "worse"), "worse"),
        (("bad", "worse"), "bad"),
    ):
        write("bad", "no log\n" * 500), write("worse", "no log\n")
        failed = cli("diff", *logs)
        assert failed.code == 2 and f"error: {named}" in failed.err
    assert list(scratch.iterdir()) == []
