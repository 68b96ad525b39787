"""What an audit says, beyond its exit code."""

import json
from dataclasses import replace

import pytest

from gateaudit.audit.coverage import Gap
from gateaudit.audit.verdicts import RuleResult, Verdict
from tests.helpers import audited, cli, native, write

PASSING = RuleResult(
    severity="error", required=True, needs="bodies", has_requests=True, applicable=9, checked=9
)
BODY = {"response_body": {"id": 1}}
GAP = Gap("GET /a", None, "a.log", 1, 0, 4, "f", accepted=False)


def verdict(*results, problems=(), fail_on="error"):
    return Verdict({f"r{n}": each for n, each in enumerate(results)}, None, problems, fail_on)


@pytest.mark.parametrize(
    ("changes", "label", "to_log"),
    [
        ({}, "pass", None),
        ({"applicable": 0, "checked": 0}, "nothing to check", None),
        ({"applicable": 0, "checked": 0, "has_requests": False}, "not_checked", "bodies"),
        ({"gap_count": 1}, "not_checked", "bodies"),
    ],
)
def test_a_rules_label(changes, label, to_log):
    result = replace(PASSING, **changes)
    assert (result.label, result.to_log) == (label, to_log)


def test_new_gaps_are_named_before_accepted_ones():
    gaps = [replace(GAP, route=f"GET /{n}", accepted=n > 0) for n in range(5)]
    result = replace(PASSING, gaps=gaps, gap_count=5, new_gaps=1)
    assert result.unchecked_places == "GET /0 in a.log (0 of 4)"
    assert replace(result, gaps=gaps[1:], gap_count=4, new_gaps=0).unchecked_places.endswith(
        "1 more"
    )


def test_the_headline_counts_new_findings_by_severity_and_known_ones_apart():
    failing = replace(PASSING, violations=9, findings=5, new_findings=2)
    warning = replace(failing, severity="warning", findings=1, new_findings=1)
    assert verdict(failing, warning).headline == (
        "Failed (findings: 2 error, 1 warning; 3 in the baseline or waived)"
    )
    assert (
        verdict(warning, PASSING, problems=["cut"]).headline == "Not proved (findings: 1 warning)"
    )


def test_checking_nothing_is_no_proof_unless_nothing_is_to_fail():
    idle = replace(PASSING, applicable=0, checked=0)
    assert (verdict(idle).exit_code, verdict(idle, fail_on="never").exit_code) == (3, 0)
    assert verdict(idle, problems=["cut"], fail_on="never").problems == ["cut"]


KNOWN = {"violations": 2, "findings": 1}


@pytest.mark.parametrize(
    ("changes", "only_new", "headline", "label"),
    [
        ({}, False, "Clean (no findings)", "pass"),
        ({}, True, "Nothing new (no findings)", "pass"),
        ({"checked": 8}, False, "Passed (no findings; 1 of 1 rules", "pass"),
        (KNOWN, False, "Passed (no findings; 1 in the baseline or waived)", "known"),
        (KNOWN, True, "Nothing new (1 known)", "known"),
        (KNOWN | {"checked": 0, "gap_count": 1}, False, "Passed (no", "known, not_checked"),
        (KNOWN | {"new_findings": 1}, True, "Passed (findings: 1 error)", "fail"),
        ({"checked": 0, "applicable": 0}, False, "Nothing checked (no", "nothing to check"),
    ],
)
def test_a_run_that_exits_0_is_clean_only_if_all_was_checked(changes, only_new, headline, label):
    result = replace(PASSING, **changes)
    found = replace(verdict(result, fail_on="never"), only_new=only_new)
    assert found.headline.startswith(headline) and (found.exit_code, result.label) == (0, label)


@pytest.mark.parametrize(
    ("fail_on", "codes"),
    [("info", [1, 1, 1]), ("warning", [3, 1, 1]), ("error", [3, 3, 1]), ("never", [0, 0, 0])],
)
def test_a_finding_fails_at_its_severity_and_below(fail_on, codes):
    failing = replace(PASSING, **KNOWN, new_findings=1)
    results = (replace(failing, severity=each) for each in ("info", "warning", "error"))
    assert [verdict(each, fail_on=fail_on).exit_code for each in results] == codes


def test_a_routes_share_is_taken_over_its_hosts_and_a_gap_names_its_logs():
    policy, logged = "rules: {leak.field: {fields: pin}}", {"host": "a.example"} | BODY
    assert audited(native(*[logged] * 20, {"host": "b.example"}), policy)["exit_code"] == 0
    for day in range(3):
        write(f"logs/{day}.log", native(logged | {"at": day}, {"at": day, "path": "/bare"}))
    result = cli("audit", "logs", "-p", "policy.yaml")
    assert result.code == 3 and "GET /bare in logs/0.log and 2 more (0 of 3)" in result.err


def test_a_rule_that_applies_to_nothing_has_counts_of_zero():
    found = audited(native(BODY))["rules"]["retry.early"]
    assert (found["applicable"], found["checked"], found["status"]) == (0, 0, "pass")


def test_a_log_that_no_rule_could_read_is_no_proof_until_a_baseline_accepts_it():
    write("logs/with.log", native(BODY, BODY))
    write("logs/without.log", native({"at": 9, "path": "/other"}))
    result = cli("audit", "logs", "--write-baseline", "baseline.json")
    assert result.code == 3 and "anything in logs/without.log" in result.out
    for _ in range(2):
        again = ("--baseline", "baseline.json", "--write-baseline", "baseline.json")
        assert cli("audit", "logs", *again).code == 0


def test_findings_say_where_they_are_and_come_worst_first():
    place = {"host": "a.example", "request_headers": {"Api-Version": "2"}}
    records = [
        place | {"path": path, "response_body": {field: 1}}
        for path, field in [("/few", "a"), *[("/many", "a")] * 2, *[("/waived", "a")] * 3]
    ]
    records += [{"path": "/?api_key=k3y-0f-the-caller", **BODY}] * 4
    waiver = {
        "rule": "leak.field",
        "match": {"path": "/waived"},
        "reason": "why",
        "expires": "2999-01-01",
    }
    policy = json.dumps({"rules": {"leak.field": {"fields": ["a"]}}, "waivers": [waiver]})
    many, few, url, waived = audited(native(*records), policy)["findings"]
    assert [each["subject"] for each in (many, few)] == ["GET /many", "GET /few"]
    assert (many["host"], many["api_version"], many["caller"]) == ("a.example", "2", None)
    assert (url["route"], url["subject"]) == (None, url["caller"]) and url["caller"]
    assert waived["note"] == "waived until 2999-01-01: why"
