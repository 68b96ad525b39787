import base64
import gzip
import json
import random
from pathlib import Path

import pytest

from tests.helpers import audited, cli, combined, native, write

LEAKS_ONLY = "rules: {leak.field: {fields: [sign_url]}}\n"
WHOLE = {"response_body": {"id": 1}}
UNLOGGED = {"response_bytes": 900}


@pytest.mark.parametrize(
    ("content", "policy", "reason"),
    [
        (b"", "default", "no requests"),
        (combined(20), "bcs", "leak.field could check 0 of 19"),
        (gzip.compress(combined(5000).encode())[:-2000], "default", "cut short"),
        (combined(20) + "junk\n" * 20, "default", "20 of 40 lines were rejected"),
    ],
    ids=["empty", "no bodies", "cut archive", "half unreadable"],
)
@pytest.mark.parametrize("form", ["text", "json", "sarif", "junit", "markdown", "html"])
def test_what_was_not_checked_exits_3_and_says_why(content, policy, reason, form):
    result = cli("audit", write("log", content), "--policy", policy, "--format", form)
    assert result.code == 3 and reason in result.err


def test_coverage_and_skipping_are_settings():
    log = write("log", native(*[{"response_body": "{}"}] * 8, {"response_body": '{"cut'}, {}))
    command = ["audit", log, "--policy", write("policy.yaml", LEAKS_ONLY), "--format", "json"]
    result = cli(*command)
    rule = result.json["rules"]["leak.field"]
    assert (result.code, rule["checked"], rule["applicable"], rule["cut_bodies"]) == (3, 8, 10, 1)
    assert (
        cli(*command, "--min-coverage", "80%").code
        == cli(*command, "--skip", "leak.field").code
        == 0
    )
    assert "leak.field" in cli(*command, "--skip", "leak.feild").err


def test_a_log_of_which_no_failing_rule_could_check_anything_is_no_proof():
    report = audited(combined(20))
    assert (report["exit_code"], report["rules"]["leak.value"]["status"]) == (3, "not_checked")
    assert "no rule at the severity error could check anything" in report["problems"][0]
    for severity in ("warning", "never"):
        report = audited(combined(20), "", "--fail-on", severity)
        assert report["exit_code"] == 0 and report["headline"].startswith("Passed")


def test_another_log_does_not_vouch_for_one_of_which_nothing_was_checked():
    report = audited(combined(20), "", write("other.log", native(WHOLE)))
    assert report["exit_code"] == 3 and "anything in access.log" in report["problems"][0]


def test_clean_means_that_every_rule_checked_every_request():
    full = WHOLE | {"caller": "a", "response_headers": {}}
    assert audited(native(*[full] * 20))["headline"] == "Clean (no findings)"
    almost = audited(native(*[full] * 19, full | {"response_body": '{"cut'}))
    assert almost["exit_code"] == 0 and almost["headline"].startswith("Passed")
    row = next(e for e in cli("audit", "access.log", "-v").out.splitlines() if "retry.early" in e)
    assert "nothing to check" in row and "pass" not in row


@pytest.mark.parametrize(("unchecked", "code"), [(1, 0), (2, 3)])
def test_each_route_must_reach_the_share_by_itself(unchecked, code):
    users = [WHOLE] * (10 - unchecked) + [UNLOGGED] * unchecked
    log = native(*[WHOLE] * 200, *(each | {"path": "/users/7"} for each in users))
    report = audited(log, LEAKS_ONLY)
    gaps = [
        (e["route"], e["checked"], e["applicable"]) for e in report["rules"]["leak.field"]["gaps"]
    ]
    assert (report["exit_code"], gaps) == (code, [("GET /users/{id}", 8, 10)] if code else [])


def test_each_source_must_reach_the_share_by_itself_within_the_range():
    write("blind.log", native(WHOLE | {"at": 500, "path": "/a"}, UNLOGGED | {"at": 501}))
    report = audited(native(*[WHOLE] * 200), LEAKS_ONLY, "blind.log")
    assert report["exit_code"] == 3 and "GET / in blind.log (0 of 1)" in report["problems"][0]
    until = ["--until", "2027-01-15T08:05"]
    assert audited(native(*[WHOLE] * 200), LEAKS_ONLY, "blind.log", *until)["exit_code"] == 0


def test_checking_nothing_of_a_route_is_never_enough():
    log = native(WHOLE, UNLOGGED | {"path": "/users"})
    assert audited(log, LEAKS_ONLY, "--min-coverage", "0%")["exit_code"] == 3


def test_a_gap_withholds_proof_only_from_a_rule_that_the_policy_sets_at_the_failing_severity():
    log = native(WHOLE, UNLOGGED | {"path": "/users"})
    warning = "rules: {leak.field: {fields: [sign_url], severity: warning}}"
    assert [audited(log, each)["exit_code"] for each in ("", warning, LEAKS_ONLY)] == [0, 0, 3]
    assert audited(log, warning, "--fail-on", "warning")["exit_code"] == 3


@pytest.mark.parametrize(
    "response",
    [
        {"method": "HEAD", **UNLOGGED},
        {"status": 204},
        {"status": 304},
        {"response_bytes": 0},
        {"path": "/logo.png", **UNLOGGED},
        {"response_headers": {"Content-Type": "image/webp"}, **UNLOGGED},
        {"response_body": "%PDF-1.7 \x01\x02"},
        {"status": 502, **UNLOGGED},
    ],
    ids=str,
)
def test_a_response_without_a_readable_body_by_nature_does_not_apply(response):
    report = audited(native(WHOLE, {"path": "/other"} | response), LEAKS_ONLY)
    assert (report["exit_code"], report["rules"]["leak.field"]["applicable"]) == (0, 1)


def test_routes_that_never_answered_2xx_count_as_one():
    scans = [WHOLE | {"status": 404, "path": f"/{a}{b}"} for a in "ghi" for b in "klmn"]
    log = native(WHOLE, *scans, UNLOGGED | {"status": 404, "path": "/z"})
    assert audited(log, LEAKS_ONLY)["exit_code"] == 0
    blind = native(WHOLE, *(each | {"response_body": None} for each in scans))
    [gap] = audited(blind, LEAKS_ONLY)["rules"]["leak.field"]["gaps"]
    assert (gap["route"], gap["applicable"]) == ("routes that never answered 2xx", 12)


LEAK = b'{"id":1,"sign_url":"x"}'


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (base64.b64encode(LEAK).decode(), 1),
        ('<u sign_url="x"/>', 1),
        ("user[id]=1&user[sign_url]=x", 1),
        ("id,sign_url\n1,x\n", 1),
        (base64.b64encode(gzip.compress(LEAK, mtime=0)).decode(), 3),
        (repr(gzip.compress(LEAK, mtime=0)), 3),
        (json.dumps({"type": "Buffer", "data": list(LEAK)}), 3),
        ("<binary data>", 3),
        ("<u><id>1</id><sign_", 3),
        ("<u><id>1</id></u>", 0),
        ("id,name\n1,x\n", 0),
    ],
)
def test_a_body_is_checked_only_if_it_was_understood(body, code):
    assert audited(native({"response_body": body}), LEAKS_ONLY)["exit_code"] == code


@pytest.mark.parametrize(("rejected", "code"), [(2, 0), (3, 3)])
def test_over_one_in_a_hundred_lines_of_one_source_rejected_is_no_proof(rejected, code):
    small = write("small.log", native(*[WHOLE | {"path": "/a"}] * 198) + "junk\n" * rejected)
    assert audited(native(*[WHOLE] * 2000), "", small)["exit_code"] == code


def test_rejected_lines_count_only_in_their_own_range():
    lines = native(*[WHOLE] * 600).splitlines(keepends=True)
    log = write("log", "".join([*lines[:5], "junk\n" * 20, *lines[5:]]))
    cli("ingest", log, "--store", "store")
    command = ["audit", "--store", "store"]
    assert [cli(*command).code, cli(*command, "--since", "2027-01-15T08:01").code] == [3, 0]
    cli("prune", "--store", "store", "--before", "2027-01-15T08:01")
    assert cli(*command).code == 0


def test_nothing_in_a_folder_is_skipped_in_silence():
    write("logs/a.log", native(WHOLE))
    write("mounted/b.log", native({"response_body": {"sign_url": 1}}))
    command = ["audit", "logs", "--policy", write("policy.yaml", LEAKS_ONLY)]
    Path("logs/again").symlink_to(".")
    assert cli(*command).code == 0
    Path("logs/gone.log").symlink_to("nowhere")
    assert cli(*command).code == 3
    Path("logs/node").symlink_to("../mounted")
    assert cli(*command).code == 1


STRICT = """
limits: [{name: a, rate: 5/minute, match: {path: /v1/**}}]
rules:
  leak.field: {fields: [sign_url, "*_hash"], match: {path: [/v1/acme-eu/**, /v1/files/*.json]}}
  leak.value: {patterns: 'INN-[0-9]+', match: {query: {plan: gold}}}
  origin.unlisted: {allowed: "https://app.test"}
  error.shape: {shapes: {match: {status: 409}, code: stale}}
  status.unexpected: {expect: {match: {tier: trial}, never: 2xx}}
  own: {sql: "path LIKE '%/internal'"}
"""
USUAL = {"caller": "c", "response_headers": {"Content-Type": "application/json"}, **WHOLE}
FAULTS = [
    {"path": "/v1/acme-eu/users", "response_body": {"sign_url": 1}},
    {"path": "/v1/files/report.json", "response_body": {"password_hash": 1}},
    {"path": "/v2/a?plan=gold", "response_body": {"a": "INN-12"}},
    {"path": "/v2/a", "request_headers": {"Origin": "https://evil.test"}},
    {"path": "/v2/a", "status": 409, "response_body": {"error": {"code": "oldcode"}}},
    {"path": "/v2/a", "tier": "trial"},
    {"path": "/v2/internal"},
    {"path": "/v2/a", "response_headers": {"X-RateLimit-Remaining": "plenty"}},
    {"path": "/v1/a", "status": 429},
]
MASKS = ["acme-eu", "report", "gold", "evil", "oldcode", "trial", "internal", "plenty", "sign_u"]


def faulty_log(rng):
    """Each fault is one among many sound requests of its route, and so within any tolerance."""
    records = []
    for fault in rng.sample(FAULTS, 6):
        sound = USUAL | {"path": fault["path"].replace("internal", "a")}
        sound |= {"request_headers": {"Origin": "https://app.test"}}
        records += [sound] * 15 + [sound | fault]
    return [each | {"at": 20 * n} for n, each in enumerate(records)]


def not_passing(report):
    return {name for name, each in report["rules"].items() if each["status"] != "pass"}


@pytest.mark.parametrize("seed", range(3))
def test_an_unrelated_source_never_turns_a_verdict_into_a_pass(seed):
    rng = random.Random(seed)
    records = faulty_log(rng)
    for key in rng.sample(["response_body", "response_headers", "status", "caller"], seed):
        records = [each | {key: None} for each in records]
    before = audited(native(*records), STRICT)
    paths = [each["path"] for each in records]
    other = [
        USUAL | {"caller": "z", "at": n * 30 - 900, "path": rng.choice(paths)} for n in range(2000)
    ]
    after = audited(native(*records), STRICT, write("other.log", native(*other)))
    assert not_passing(before) and not_passing(before) <= not_passing(after)
    assert after["exit_code"] != 0


@pytest.mark.parametrize("seed", range(3))
def test_masking_more_never_turns_a_verdict_into_a_pass(seed):
    log = native(*faulty_log(random.Random(seed)))
    before = audited(log, STRICT, "--store", "store")
    masking = STRICT + f"  leak.url: {{patterns: {MASKS}}}\n"
    at_ingest = audited(log, masking)
    afterwards = cli(
        "audit", "--store", "store", "--policy", "policy.yaml", "--format", "json"
    ).json
    assert len(not_passing(before)) >= 5
    assert not_passing(before) <= not_passing(at_ingest) & not_passing(afterwards)


@pytest.mark.parametrize("seed", range(6))
def test_removing_the_evidence_of_a_leak_never_gives_a_pass(seed):
    rng = random.Random(seed)
    leak = json.dumps({"id": 1, "name": "x" * 30, "sign_url": "INN-12"})
    removals = [None, "", "[REDACTED]", leak[: rng.randrange(1, 40)], "<binary data>", "-"]
    records = [WHOLE | {"path": rng.choice(["/", "/a", "/b"])} for _ in range(rng.randrange(300))]
    records += [{"path": "/users", "response_body": removals[seed]}] * rng.randrange(1, 5)
    rng.shuffle(records)
    policy = "rules: {leak.field: {fields: sign_url}, leak.value: {patterns: 'INN-[0-9]+'}}"
    report = audited(native(*records), policy)
    assert report["exit_code"] == 3 and {"leak.field", "leak.value"} <= not_passing(report)


def test_the_headline_counts_each_kind_of_finding_and_never_fails_when_told_not_to():
    leaks = [{"path": f"/{each}", "response_body": {"sign_url": 1}} for each in "ghi"]
    log = native(*(each | {"caller": "a", "response_headers": {}} for each in leaks))
    waived = "waivers: [{rule: leak.field, match: {path: /g}, reason: r, expires: 2099-01-01}]"
    report = audited(log, LEAKS_ONLY + waived)
    assert report["headline"] == "Failed (findings: 2 error; 1 in the baseline or waived)"
    assert [(e["state"], e["caller"]) for e in report["findings"]][1:] == [
        ("new", None),
        ("waived", None),
    ]
    assert audited(log, LEAKS_ONLY, "--fail-on", "never")["exit_code"] == 0
    assert audited(combined(5))["headline"].startswith("Not proved")


@pytest.mark.parametrize(
    ("routes", "ending"), [("ghi", "(0 of 2)"), ("ghijk", "(0 of 2) and 2 more")]
)
def test_a_few_gaps_are_named_and_the_rest_counted(routes, ending):
    blind = [UNLOGGED | {"path": f"/{each}"} for each in routes]
    other = write("other.log", native(WHOLE | {"at": 99}, *(each | {"at": 99} for each in blind)))
    [problem] = audited(native(WHOLE, *blind), LEAKS_ONLY, other)["problems"]
    assert "Not checked: GET /g in access.log and 1 more (0 of 2), " in problem
    assert problem.endswith(ending)
