import hashlib
import json
from datetime import date
from pathlib import Path

import pytest

from gateaudit.audit.loading import parse_policy
from gateaudit.audit.opening import open_snapshot
from gateaudit.audit.run import audit
from tests.helpers import CASES, audited, cli, combined, native, write
from tests.replay.test_keys import bearer, jwt

LEAK = {"response_body": {"sign_url": "x"}}
WHOLE = {"response_body": {"id": 1}}
LEAKS_ONLY = "rules: {leak.field: {fields: [sign_url]}}\n"
KNOWN = ["--baseline", "known.json"]
SAVE = ["--write-baseline", "known.json"]


def test_a_baseline_survives_new_logs_and_fails_only_on_new_findings():
    options = ["--policy", write("policy.yaml", LEAKS_ONLY), "--format", "json"]
    assert (
        cli(
            "audit",
            write("monday", native(LEAK | {"path": "/a/1"})),
            *options,
            "--write-baseline",
            "known.json",
        ).code
        == 1
    )
    options += ["--baseline", "known.json"]
    later = {"at": 99_999, **LEAK}
    result = cli("audit", write("tuesday", native(*[later | {"path": "/a/2"}] * 3)), *options)
    assert (result.code, result.json["findings"][0]["state"]) == (0, "baseline")
    assert cli("audit", write("wednesday", native(later | {"path": "/b"})), *options).code == 1
    assert (
        cli("audit", write("blind", native(later | {"path": "/a/2"}, {}, {})), *options).code == 3
    )


def test_a_waiver_covers_only_what_it_matches_and_expires():
    policy = parse_policy(
        LEAKS_ONLY
        + "waivers: [{rule: leak.field, match: {path: /old}, reason: r, expires: 2027-03-01}]"
    )

    def exit_code(path, today):
        with open_snapshot(
            [write("log", native(LEAK | {"path": path}))], policies=[policy]
        ) as snapshot:
            return audit(snapshot, policy, today=today).exit_code

    assert [
        exit_code("/old", date(2027, 3, 1)),
        exit_code("/new", date(2027, 3, 1)),
        exit_code("/old", date(2027, 3, 2)),
    ] == [0, 1, 1]


def test_a_waiver_by_fingerprint_covers_one_finding_of_one_rule():
    log = native(LEAK | {"path": "/old"}, LEAK | {"path": "/new"})
    old = next(e for e in audited(log, LEAKS_ONLY)["findings"] if e["route"] == "GET /old")

    def states(rule):
        waiver = (
            f"{{rule: {rule}, fingerprint: '{old['fingerprint']}', reason: r, expires: 2099-01-01}}"
        )
        report = audited(log, f"{LEAKS_ONLY}waivers: [{waiver}]")
        return report["exit_code"], {each["route"]: each["state"] for each in report["findings"]}

    assert states("leak.field") == (1, {"GET /old": "waived", "GET /new": "new"})
    assert states("leak.value") == (1, {"GET /old": "new", "GET /new": "new"})


@pytest.mark.parametrize(
    ("scope", "code"),
    [
        ("rule: leak.field", 0),
        ("rule: leak.value", 1),
        ("rule: leak.field, match: {exclude: {path: /other}}", 0),
        ("rule: leak.field, match: {exclude: {path: /}}", 1),
        ("rule: leak.field, match: {host: old.test}", 1),
        ("rule: leak.field, match: {exclude: {authenticated: true}}", 1),
    ],
)
def test_a_waiver_covers_only_its_rule_and_what_surely_matches(scope, code):
    policy = f"{LEAKS_ONLY}waivers: [{{{scope}, reason: r, expires: 2099-01-01}}]"
    assert audited(native(LEAK), policy)["exit_code"] == code


PATTERNS = """
rules:
  leak.field: {fields: [sign_url, "*_hash"]}
  leak.value:
    patterns: ['SSN-[0-9]+', 'CARD-[0-9]+', {name: n, pattern: A1}, {name: n, pattern: B2}]
  leak.url: error
"""


@pytest.mark.parametrize(
    ("known", "new"),
    [
        ({"response_body": {"a": "SSN-1"}}, {"response_body": {"a": "CARD-1"}}),
        ({"response_body": {"a": "A1"}}, {"response_body": {"a": "B2"}}),
        ({"response_body": {"pin_hash": 1}}, {"response_body": {"password_hash": 1}}),
        (LEAK | {"host": "staging.test"}, LEAK | {"host": "api.test"}),
        (LEAK | {"path": "/api/2024-01/shop"}, LEAK | {"path": "/api/2026-07/shop"}),
        (
            LEAK | {"path": "/a?api-version=2024-01-01"},
            LEAK | {"path": "/a?api-version=2026-01-01"},
        ),
        (WHOLE | {"path": "/a?jwt=abc"}, WHOLE | {"path": "/a?jwt=abc&password=hunter2"}),
    ],
    ids=str,
)
def test_a_known_leak_hides_no_other(known, new):
    assert audited(native(known), PATTERNS, *SAVE)["exit_code"] == 1
    assert [audited(native(e), PATTERNS, *KNOWN)["exit_code"] for e in (known, new)] == [0, 1]


def test_a_json_report_serves_as_a_baseline():
    log = native(LEAK | {"host": "a.test"})
    write("known.json", json.dumps(audited(log, LEAKS_ONLY)))
    assert audited(log, LEAKS_ONLY, *KNOWN)["exit_code"] == 0


def test_a_baseline_and_waivers_of_format_1_still_apply():
    folder = CASES / "format-1"
    log, policy = ((folder / each).read_text() for each in ("native.log", "policy.yaml"))
    report = audited(log, policy, "--baseline", folder / "baseline.json")
    known = {each["rule"] for each in report["findings"] if each["state"] == "baseline"}
    assert (report["exit_code"], known) == (0, {"leak.field", "leak.value", "leak.url"})
    waivers = [
        {"rule": e["rule"], "fingerprint": e["fingerprint"], "reason": "r", "expires": "2099-01-01"}
        for e in json.loads((folder / "baseline.json").read_text())["findings"]
    ]
    assert audited(log, f"{policy}waivers: {json.dumps(waivers)}")["exit_code"] == 0


def test_a_baseline_of_format_1_knows_a_jwts_caller_by_its_token():
    token = hashlib.sha256(jwt(sub="a").encode()).hexdigest()[:16]
    former = hashlib.sha256(f"leak.url|parameter password|{token}".encode()).hexdigest()[:16]
    write("known.json", json.dumps({"version": 1, "findings": [{"fingerprint": former}]}))
    logs = (native(bearer(jwt(sub=each), path="/a?password=hunter2")) for each in "ab")
    assert [audited(each, "", *KNOWN)["findings"][0]["state"] for each in logs] == [
        "baseline",
        "new",
    ]


@pytest.mark.parametrize(
    ("content", "says"),
    [('{"version": 3}', "upgrade gateaudit"), ("[]", "not a baseline"), ("{}", "not a baseline")],
)
def test_a_file_that_is_no_baseline_of_ours_is_refused(content, says):
    write("known.json", content)
    result = cli("audit", write("log", native(WHOLE)), *KNOWN)
    assert result.code == 2 and says in result.err


def blind(path, **more):
    return {"path": path, "response_bytes": 900, **more}


def test_a_baseline_accepts_a_known_gap_and_no_other():
    assert audited(native(WHOLE, blind("/export")), LEAKS_ONLY, *SAVE)["exit_code"] == 3
    report = audited(native(WHOLE, blind("/export"), blind("/export")), LEAKS_ONLY, *KNOWN)
    assert (report["exit_code"], report["rules"]["leak.field"]["status"]) == (0, "not_checked")
    assert report["headline"].startswith("Passed")
    for other in (blind("/users"), blind("/export", host="b.test")):
        report = audited(native(WHOLE, blind("/export"), other), LEAKS_ONLY, *KNOWN)
        assert report["exit_code"] == 3 and report["problems"][0].count("GET /") == 1
    assert audited(native(blind("/export")), LEAKS_ONLY, *KNOWN)["exit_code"] == 3


def test_a_baseline_accepts_a_log_of_which_nothing_can_be_checked_beside_another():
    other = write("other.log", native(WHOLE))
    assert audited(combined(20), "", other)["exit_code"] == 3
    audited(combined(20), "", other, *SAVE, "--fail-on", "never")
    write("other.log", native(WHOLE, blind("/new")))
    assert audited(combined(30), "", other, *KNOWN)["exit_code"] == 0


@pytest.mark.parametrize("fail_on", ["error", "never"])
@pytest.mark.parametrize(
    ("log", "options"),
    [
        ("", ["--accept-gaps"]),
        (native(WHOLE) + "junk\n", ["--accept-gaps"]),
        (combined(20), ["--accept-gaps"]),
        (native(WHOLE, blind("/users")), []),
    ],
    ids=["empty", "rejected lines", "no bodies", "a new gap"],
)
def test_a_run_without_proof_never_overwrites_a_baseline(log, options, fail_on):
    audited(native(LEAK | {"path": "/users"}), LEAKS_ONLY, *SAVE)
    before = Path("known.json").read_text()
    result = cli(
        "audit", write("log", log), "-p", "policy.yaml", *SAVE, *options, "--fail-on", fail_on
    )
    assert result.code == 3 and "was not written" in result.err
    assert Path("known.json").read_text() == before


def test_a_baseline_is_replaced_once_its_gaps_are_accepted():
    def saved(*records, options=()):
        cli("audit", write("log", native(*records)), "-p", "policy.yaml", *SAVE, *options)
        content = json.loads(Path("known.json").read_text())
        return len(content["findings"]), len(content["gaps"])

    write("policy.yaml", LEAKS_ONLY)
    assert saved(LEAK) == (1, 0)
    assert saved(WHOLE, blind("/users"), options=["--accept-gaps"]) == (0, 1)
    assert saved(LEAK, blind("/users")) == (1, 1)


BREAKING = "rules: {schema.breaking: error}"
ORDER = {"id": 1, "total": 5, "lines": [{"sku": "a"}], "note": None}
RELEASE = [
    *(
        {"path": f"/v1/orders/{n}", "response_body": ORDER | ({"gift": True} if n % 2 else {})}
        for n in range(50)
    ),
    *[{"path": "/v1/pay", "status": 409, "response_body": {"error": {"code": "stale"}}}] * 25,
]


@pytest.mark.parametrize(
    ("response", "change"),
    [
        ({"response_body": ORDER | {"total": "5"}}, "total changed from a number to text"),
        ({"response_body": {"id": 1, "lines": [], "note": "x"}}, "total vanished"),
        ({"response_body": ORDER | {"lines": [{"qty": 1}]}}, "lines[0].sku vanished"),
        ({"status": 404, "response_body": {}}, "the route is gone"),
        (
            {"path": "/v1/pay", "status": 422, "response_body": {"error": {"code": "stale"}}},
            "the code stale moved from status 409 to 422",
        ),
        ({"response_body": ORDER | {"note": "x", "added": 1}}, None),
        ({"path": "/v2/orders/1", "response_body": {"id": "1"}}, None),
    ],
)
def test_a_baseline_holds_the_next_release_to_the_shapes_of_the_last(response, change):
    assert audited(native(*RELEASE), BREAKING, *SAVE)["exit_code"] == 0
    assert audited(native(*RELEASE), BREAKING, *KNOWN)["exit_code"] == 0
    log = native(*({"path": f"/v1/orders/{n}"} | response for n in range(25)))
    assert audited(log, BREAKING)["rules"]["schema.breaking"]["violations"] == 0
    found = audited(log, BREAKING, *KNOWN)["findings"]
    assert [e["what"] for e in found if e["rule"] == "schema.breaking"] == (
        [change] if change else []
    )


def test_one_stray_timestamp_does_not_hide_a_breaking_change():
    records = [WHOLE] * 30 + [{"response_body": {"id": "1"}}] * 30
    for stray in (records[-1] | {"at": -8e8}, records[0] | {"at": 8e8}):
        assert audited(native(*records, stray), BREAKING)["exit_code"] == 1
