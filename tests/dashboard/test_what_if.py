"""One candidate, whichever editor changes it."""

import shutil
import subprocess

import pytest

from gateaudit.audit.loading import load_policy, parse_policy, presets
from gateaudit.dashboard import address
from gateaudit.policies.loader import policy_yaml
from gateaudit.replay.whatif.recommend import recommend
from gateaudit.replay.whatif.simulate import simulate
from gateaudit.reports.questions import candidate as edits
from tests.dashboard.screen import Screen, number, stored
from tests.helpers import CASES, cli, native, write
from tests.reports import shop

YAML = "The candidate as YAML"
TOKEN = "tok_9fQ2xLm4Zr8VbN1cKd7HsW3y"
LOG = native(*({"at": n / 10, "caller": "ab"[n % 2], "client_ip": "192.0.2.1"} for n in range(40)))


def candidate_of(screen):
    """As its download loads."""
    today = screen.app.session_state["scope"].policy
    patch = edits.from_link(screen.choices.get("candidate", "")).get(today.name, {})
    return load_policy(write("candidate.yaml", policy_yaml(edits.patched(today, patch))))


def differences(screen):
    return {
        each["Setting"]: (each["Today"], each["Candidate"]) for each in screen.table("differences")
    }


@pytest.mark.parametrize(
    "policy", [*presets(), CASES / "shop" / "nginx.conf"], ids=lambda e: e.name
)
def test_the_editors_own_text_is_no_change(policy):
    today = policy if hasattr(policy, "limits") else load_policy(policy)
    assert edits.patch_between(today, edits.from_yaml(today, edits.editable_yaml(today))) == {}


def test_several_limits_and_overrides_add_up_and_can_be_shared_and_reset():
    screen = Screen("--demo").open("what-if").set("Requests", 25)
    screen.set("Override for", "erp").set("Its own limit, per minute", 90)
    screen.set("Override for", "crm").set("Its own limit, per minute", 0)
    screen.set("Limit", "mcp").set("Requests", 100)
    assert differences(screen) == {
        "Limit mcp: rate": ("300/minute", "100/minute"),
        "Limit integration: rate": ("60/minute", "25/minute"),
        "Caller erp: integration rate": ("not set", "90/minute"),
        "Caller crm: integration rate": ("not set", "0/minute"),
    }
    expected = simulate(screen.app.session_state["scope"].snapshot, candidate_of(screen))
    assert number(screen.tiles["Refused"]) == expected.limited
    assert screen.counts("affected", "Caller", "Refused")["crm"] == 494
    colleague = Screen("--demo").open("what-if", **screen.choices)
    assert colleague.tiles == screen.tiles
    assert "for bcs is kept" in screen.set("Policy", "ngensia").text
    assert screen.set("Policy", "bcs").tiles == colleague.tiles
    assert screen.click("Reset").tiles["Refused"] == "13" and "candidate" not in screen.choices


def test_a_rate_of_zero_stays_zero():
    screen = stored(LOG, "limits: [{name: api, rate: 0/minute}]").open("what-if")
    assert (screen.field("Requests").value, screen.tiles["Refused"]) == (0, "40")
    assert candidate_of(screen.set("Counted by", "ip")).limit("api").quota == 0


def test_raising_an_override_keeps_its_burst_and_period():
    policy = """
limits: [{name: api, algorithm: token_bucket, rate: 1/second, burst: 1}]
callers: {a: {limits: {api: {rate: 5/minute, burst: 7}}}}
"""
    screen = stored(LOG, policy).open("what-if", who="a").set("Its own limit, per minute", 9)
    own = candidate_of(screen).callers["a"].limits["api"]
    assert (str(own.rate), own.burst) == ("9/minute", 7)
    assert candidate_of(screen.click("Remove the override")).callers == {}


def test_an_override_takes_effect_or_says_why_not():
    screen = stored(LOG, "limits: [{name: api, rate: 5/minute}]").open("what-if", who="192.0.2.1")
    assert "would do nothing" in screen.text and "used by a and b" in screen.text
    assert screen.set("Counted by", "ip").tiles["Refused"] == "35"
    assert screen.set("Its own limit, per minute", 30).tiles["Refused"] == "10"
    assert "No such caller" in screen.open("what-if", who="nobody").text


def test_the_yaml_keeps_rule_edits_and_shares_the_candidate_with_the_controls():
    screen = Screen("--demo").open("what-if").set("Requests", 25).follow("YAML")
    text = screen.field(YAML).value
    assert "25/minute" in text
    screen.set(YAML, text.replace("sign_url", "pin_code") + "callers: {nobody: {rate: 1/minute}}\n")
    assert "Rule leak.field: fields" in differences(screen)
    assert "nobody reaches no stored request" in screen.text
    screen.follow("Controls").set("Requests", 26)
    saved = candidate_of(screen)
    assert "pin_code" in saved.rules["leak.field"].fields and saved.limit("integration").quota == 26


def test_broken_yaml_stays_in_the_editor_and_cannot_be_downloaded():
    screen = Screen("--demo").open("what-if", editor="yaml").set(YAML, "limits: [{name: a}]")
    screen.follow("Controls").follow("YAML")
    assert screen.field(YAML).value == "limits: [{name: a}]" and "rate is required" in screen.text
    assert screen.app.get("download_button")[0].proto.disabled
    assert "300/minute" in screen.click("Discard the edit").field(YAML).value


@pytest.mark.parametrize(
    "text", ["extends: secret.yaml", "openapi: secret.yaml", "logs: {paths: secret.yaml}"]
)
def test_neither_the_editor_nor_a_link_reaches_a_file(text):
    write("secret.yaml", "limits: [{name: s3cr3t, rate: 1/minute}]")
    screen = Screen("--demo").open("what-if", editor="yaml").set(YAML, text)
    assert "not applied" in screen.text and "s3cr3t" not in screen.html
    key, _, value = text.partition(": ")
    link = edits.to_link({"bcs": {key: {"paths": "secret.yaml"} if key == "logs" else value}})
    screen = Screen("--demo").open("what-if", candidate=link)
    assert "does not fit" in screen.text and "s3cr3t" not in screen.html


def test_a_damaged_link_can_be_reset():
    screen = Screen("--demo").open("what-if", candidate=edits.to_link({"bcs": {"a": 1}})[:-9])
    assert "cut short" in screen.text and screen.click("Reset").tiles["Refused"] == "13"


def test_a_token_that_is_typed_into_the_yaml_stays_out_of_the_link():
    log = native(*[{"at": 1, "request_headers": {"Authorization": f"Bearer {TOKEN}"}}] * 3)
    screen = stored(log, "limits: [{name: api, rate: 5/minute}]").open("what-if", editor="yaml")
    unseen = "sk_live_Zr8VbN1cKd7HsW3y9fQ2xLm4"
    callers = f"callers: {{{TOKEN}: {{rate: 1/minute}}, {unseen}: {{rate: 1/minute}}}}"
    assert screen.set(YAML, screen.field(YAML).value + callers).tiles["Refused"] == "2"
    patch = str(edits.from_link(screen.choices["candidate"]))
    assert TOKEN not in patch and unseen not in patch


def test_a_candidate_too_large_for_a_link_says_so(monkeypatch):
    monkeypatch.setattr(address, "LONGEST_CANDIDATE", 10)
    screen = Screen("--demo").open("what-if").set("Requests", 25).follow("Sweep")
    assert "Too large for a link" in screen.text and "candidate" not in screen.choices
    assert screen.field("Requests").value == 25


def test_delays_show_beside_refusals():
    screen = Screen("--demo").open("what-if").set("Algorithm", "nginx")
    assert screen.tiles["Delayed"] == "1,585" and "delays 1,585" in screen.banners[0][1]
    assert sum(screen.traces()["Delayed"]["y"]) == 1585
    assert screen.set("Serve a burst without delay", True).tiles["Delayed"] == "0"
    limit = candidate_of(screen.set("Behaves like", "laravel")).limit("integration")
    assert (limit.like, limit.anchor, limit.quota) == ("laravel", "first_request", 60)


def test_the_recommendation_is_applied_with_one_click_and_the_forecast_concludes():
    screen = Screen("--demo").open("what-if", tab="recommendation")
    scope = screen.app.session_state["scope"]
    expected = recommend(scope.snapshot, scope.policy, limit="integration").policy
    assert (
        candidate_of(screen.click("Apply to the candidate")).limits
        == expected.limits
        != scope.policy.limits
    )
    assert screen.field("Applied").disabled
    assert "Once clients react, expect" in screen.follow("Forecast").banners[-1][1]
    assert "exactly the 13 logged refusals" in screen.follow("Calibration").banners[-1][1]


def test_a_policy_without_limits_gets_one_and_a_limit_can_go():
    screen = stored(LOG).open("what-if").click("Add a limit").set("Requests", 15)
    assert screen.tiles["Refused"] == "10"
    assert "no limit to replay" in screen.click("remove").text and "candidate" not in screen.choices


def test_a_key_that_the_log_lacks_is_no_zero():
    screen = stored(native({"caller": "a"}), "limits: [{name: api, rate: 5/minute}]").open(
        "what-if"
    )
    assert "cannot be replayed" in screen.set("Counted by", "ip").text and not screen.tiles


@pytest.mark.parametrize("policy", ["nginx.conf", "imported.yaml"])
def test_the_gateway_diff_applies_and_the_candidate_keeps_the_openapi_file(policy):
    for name in ("nginx.conf", "openapi.json"):
        shutil.copy(CASES / "shop" / name, name)
    cli("policy", "import", "nginx.conf", "--output", "imported.yaml")
    cli("ingest", shop.LOG, "--policy", policy)
    screen = Screen("--policy", policy, "--openapi", "openapi.json")
    screen.open("what-if", limit="search", tab="gateway").set("Requests", 45)
    assert candidate_of(screen).api.operations
    subprocess.run(["patch", "-p1"], input=screen.app.code[0].value + "\n", text=True, check=True)
    assert load_policy("nginx.conf").limit("search").quota == 45


def test_a_patch_keeps_the_order_of_limits():
    today = parse_policy("limits: [{name: a, rate: 1/minute}, {name: b, rate: 2/minute}]")
    turned = today.with_limits(*today.limits[::-1])
    patch = edits.from_link(edits.to_link({"p": edits.patch_between(today, turned)}))["p"]
    assert edits.patched(today, patch).limits == turned.limits
    assert [each["candidate"] for each in edits.differences(today, turned)] == ["b; a"]


def test_a_dry_run_and_a_narrow_scope_are_pointed_out():
    screen = stored(LOG, "limits: [{name: api, rate: 5/minute, dry_run: true}]")
    caveats = screen.open("what-if", caller="a").banners[1][1]
    assert "as if it were enforced: api" in caveats and "may affect others too" in caveats
