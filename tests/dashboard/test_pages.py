"""What each page says of logs that were made to mislead it."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from urllib.parse import quote

import pytest

from gateaudit.audit.loading import load_policy
from gateaudit.audit.new_baseline import baseline_text
from gateaudit.audit.opening import ingest_logs
from gateaudit.core.errors import InputError
from gateaudit.dashboard import stores
from gateaudit.dashboard.words import on_screen
from gateaudit.policies.view import View
from gateaudit.replay.whatif.edits import edit_policy
from gateaudit.replay.whatif.study import study
from gateaudit.reports.questions.triage import accept, waiver_yaml
from gateaudit.reports.questions.usage import Usage
from gateaudit.reports.questions.warnings import decoded
from tests.dashboard.screen import Screen, number, stored
from tests.helpers import CASES, START, cli, combined, native, write
from tests.reports import shop

LEAKS = "rules: {leak.field: {fields: [pin]}}\n"
WARNING = "X-NGENSIA-Operation-Warning"
RUSSIAN = "Журнал аудита недоступен"


def leak(**more):
    return {"caller": "a", "response_body": {"pin": 1}, **more}


def limited(*limits):
    return json.dumps({"limits": [{"name": "api", "rate": "60/minute"} | each for each in limits]})


def test_long_evidence_says_how_long_it_is_and_can_be_paged_and_sorted():
    screen = Screen("--demo").open("findings")
    assert "1–10 of 321" in screen.text
    finding = screen.app.session_state["scope"].triage
    assert finding.evidence(finding.findings().rows(1)[0]).everything().read_all().num_rows == 321
    assert "321–321 of 321" in screen.follow("»").text and len(screen.table("evidence")) == 1
    assert "1–10 of 321" in screen.follow("Caller", ".//table[@data-name='evidence']").text
    assert {each["Caller"] for each in screen.table("evidence")} == {"accounting"}
    assert sum(screen.follow("7 callers").counts("reached", "Caller", "Requests").values()) == 321


def test_sixty_findings_of_a_rule_are_all_listed_and_each_has_a_link():
    log = native(*(leak(host=f"h{n}.example.com") for n in range(60)))
    screen = stored(log, LEAKS).open("findings", rule="leak.field", findings_page="10")
    assert "55–60 of 60" in screen.text
    host = screen.table("findings")[0]["Finding"].split()[-1]
    link = screen.follow("Error New").follow("Copy link").choices
    assert list(link) == ["finding"]
    assert screen.text.count(host) == 1 and screen.total("evidence") == 1
    assert "not in this scope" in screen.open("findings", finding="0" * 16).text


def test_a_partial_waiver_gives_two_findings_with_their_own_evidence():
    waiver = (
        "waivers: [{rule: leak.field, match: {caller: b}, reason: agreed, expires: 2999-01-01}]"
    )
    screen = stored(native(leak(), leak(), *[leak(caller="b")] * 3), LEAKS + waiver).open(
        "findings"
    )
    assert [each["Requests"] for each in screen.table("findings")] == ["2", "3"]
    assert [each["Caller"] for each in screen.table("evidence")] == ["a"] * 2
    screen.follow("Error Waived")
    assert [each["Caller"] for each in screen.table("evidence")] == ["b"] * 3
    assert "Waived until 2999-01-01: agreed" in screen.text


def test_only_new_follows_the_history_and_the_baseline():
    screen = stored(native(leak(path="/old")), LEAKS)
    write(
        "baseline.json", baseline_text(screen.open("findings").app.session_state["scope"].audit, [])
    )
    cli("ingest", write("b.log", native(leak(path="/seen", at=10))), "--policy", "policy.yaml")
    assert screen.open("findings", show="new").total("findings") == 2
    cli("audit", "--store", ".gateaudit", "--policy", "policy.yaml", "--only-new")
    cli("ingest", write("c.log", native(leak(path="/fresh", at=20))), "--policy", "policy.yaml")
    [new] = screen.run().table("findings")
    assert "/fresh" in new["Finding"]
    with_baseline = Screen("--policy=policy.yaml", "--baseline=baseline.json").open("findings")
    standings = {e["Finding"].split()[-1]: e["Finding"] for e in with_baseline.table("findings")}
    assert "In the baseline" in standings["/old"] and "Reported before" in standings["/seen"]


def test_an_accepted_finding_keeps_its_reason_and_gives_a_waiver_that_passes_the_audit():
    screen = stored(native(leak()), LEAKS).open("findings")
    assert "Give a reason" in screen.click("Accept the finding").text
    screen.field("Reason").set_value("a test card")
    assert "a test card" in screen.click("Accept the finding").text
    cli("audit", "--store", ".gateaudit", "--policy", "policy.yaml", "--only-new")
    other = Screen("--policy=policy.yaml").open("findings", show="open")
    assert other.total("findings") == 0
    assert "1 accepted here" in other.open("overview").banners[0][1]
    scope = screen.run().app.session_state["scope"]
    [row] = scope.triage.findings().rows(1)
    write("waived.yaml", LEAKS + waiver_yaml(row))
    assert cli("audit", "--store", ".gateaudit", "--policy", "waived.yaml").code == 0
    with pytest.raises(InputError, match="past"):
        accept(scope.audit, row["fingerprint"], "why", date(2001, 1, 1))
    screen.click("Reopen")
    assert other.open("findings", show="open").total("findings") == 1


def test_the_overview_is_not_green_above_unchecked_rules():
    screen = stored(combined(50)).open("overview")
    assert screen.banners[0][0] == "not_checked" and screen.table("gaps")
    assert screen.tiles["Latency, 95th percentile"] == "Not logged"


def test_without_statuses_no_refusal_or_error_is_counted_as_zero():
    screen = stored(native(*[{"caller": "a", "status": None}] * 3))
    assert screen.open("overview").tiles["Refused"] == "Not logged"
    assert "Refused" not in screen.traces()
    assert "Server errors" not in screen.open("routes").table("routes")[0]


def test_use_is_counted_as_the_limit_counts():
    edge = native(*({"at": 50 + n / 4, "caller": "a"} for n in range(80)))
    screen = stored(edge, limited({"algorithm": "sliding_log"})).open("callers")
    assert screen.table("callers")[0]["Use"] == "133.3%"
    assert screen.of_class("meter")[0].get("class") == "meter refused"


def test_callers_who_share_an_address_limit_show_the_shared_counter():
    log = native(
        *({"at": n / 3, "caller": "abc"[n % 3], "client_ip": "192.0.2.1"} for n in range(108))
    )
    screen = stored(log, limited({"key": "ip"})).open("callers")
    assert [each["Fullest window"] for each in screen.table("callers")] == [
        f"{n} of 60" for n in (108, 107, 106)
    ]


def test_a_days_chart_keeps_every_refusal_and_the_spike():
    quiet = [{"at": n * 3600 + 7, "caller": "a"} for n in range(24)]
    bursts = [
        {"at": 7200 + 60 * minute + n / 2, "caller": "a", "status": 200 if n < 60 else 429}
        for minute in range(1, 6)
        for n in range(70)
    ]
    traces = stored(native(*quiet, *bursts), limited({})).open("callers", caller="a").traces()
    assert (
        sum(traces["Refused in the log"]["y"])
        == sum(traces["By this limit in the replay"]["y"])
        == 50
    )
    assert max(traces["Over the limit"]["y"]) == 70


def refused_after_sixty():
    told = {"Retry-After": "30", "X-RateLimit-Limit": "60", "X-RateLimit-Remaining": "0"}
    served = ({"at": 60 + n / 2, "caller": "a"} for n in range(60))
    refusal = {"at": 91, "caller": "a", "status": 429, "response_headers": told}
    return native({"at": -600, "caller": "a"}, *served, refusal)


def test_a_refusal_is_explained_from_before_the_range():
    screen = stored(refused_after_sixty(), limited({}))
    [(tone, text)] = screen.open("requests", since=str(START + 90), caller="a").banners
    assert tone == "refused" and "'api'" in text and "60 of 60 were in use" in text


@pytest.mark.parametrize("policy", ["", limited({"rate": "500/minute"})])
def test_a_refusal_that_the_policy_would_not_make_is_never_called_admitted(policy):
    screen = stored(refused_after_sixty(), policy).open("requests", status="429")
    assert (
        "gateway and the policy disagree" in screen.banners[0][1] and "Admitted" not in screen.text
    )
    assert "Advertised limit 60 Remaining 0 Retry-After 30.0 s" in screen.text


@pytest.mark.parametrize(
    ("headers", "conduct"),
    [
        ({}, "Unknown"),
        ({"Retry-After": "9"}, "Too early"),
        ({"Retry-After": "1"}, "Under a second early"),
    ],
)
def test_a_hammering_client_is_never_said_to_have_waited(headers, conduct):
    log = native(
        *(
            {"at": n / 2, "caller": "a", "status": 429, "response_headers": headers}
            for n in range(6)
        )
    )
    screen = stored(log).open("callers", caller="a", tab="retries")
    assert [each["Conduct"] for each in screen.table("retries")] == [conduct] * 5 + [
        "No retry seen"
    ]


def test_each_file_has_its_own_rejected_lines():
    cli(
        "ingest",
        write("a.log", combined(50) + "junk\n" * 3),
        write("b.log", combined(50, 50) + "junk\n" * 5),
    )
    assert Screen().open("data").counts("rejected", "File", "Lines") == {"a.log": 3, "b.log": 5}
    report = cli("audit", "--store", ".gateaudit", "--format", "html").out
    assert '">3</td><td>a.log' in report and '">5</td><td>b.log' in report


def test_warnings_are_not_checked_in_a_log_that_has_other_headers_only():
    log = json.dumps(
        {
            "msec": START,
            "status": 200,
            "request_uri": "/",
            "request_method": "GET",
            "sent_http_warning": "",
        }
    )
    [(tone, _)] = stored(log + "\n").open("warnings").banners
    assert tone == "not_checked"
    assert Screen("--demo").open("warnings").banners[0][0] == "pass"


def test_a_repeat_is_not_checked_without_request_bodies():
    log = native(*[{"caller": "a", "method": "POST", "response_headers": {WARNING: "late"}}] * 2)
    screen = stored(log).open("warnings")
    assert screen.tiles == {"Warnings": "2", "Commands wrongly repeated": "Not checked"}
    assert screen.follow("By route").table("by_route")[0]["Repeated"] == "Not checked"


def test_a_warnings_route_opens_those_warnings_and_its_time_the_request():
    screen = Screen("--demo").open("warnings", sample="ngensia", tab="route")
    rules = screen.app.session_state["scope"].audit.rules
    assert (
        number(screen.tiles["Commands wrongly repeated"]) == rules["retry.after_warning"].violations
    )
    route, count = list(screen.counts("by_route", "Route", "Warnings").items())[1]
    assert screen.follow(route).total("warnings") == count
    first = screen.table("warnings")[0]
    assert {each["Route"] for each in screen.table("warnings")} == {route}
    assert f"Correlation id {first['correlationId']}" in screen.follow(first["Time"]).text


@pytest.mark.parametrize(
    ("sent", "read"),
    [
        (quote(RUSSIAN), RUSSIAN),
        (f"UTF-8''{quote(RUSSIAN)}", RUSSIAN),
        ("=?UTF-8?B?0JbRg9GA0L3QsNC7?=", "Журнал"),
        (json.dumps(RUSSIAN).strip('"'), RUSSIAN),
        (RUSSIAN.encode().decode("latin-1"), RUSSIAN),
        ("95% of the disk, a+b", "95% of the disk, a+b"),
        ("café 100%be", "café 100%be"),
    ],
)
def test_warning_text_is_decoded(sent, read):
    assert decoded(sent) == read


def test_a_decoded_warning_shows_no_secret():
    token = "bcs_9fQ2xLm4Zr8VbN1cKd7HsW3y"
    escaped = "".join(f"\\u{ord(each):04x}" for each in token[:5]) + token[5:]
    log = native(*({"response_headers": {WARNING: each}} for each in (quote(RUSSIAN), escaped)))
    screen = stored(log).open("warnings")
    assert screen.table("warnings")[0]["Warning"] == RUSSIAN and token[5:] not in screen.html


def test_search_finds_an_id_in_any_case_and_the_clients_own_and_keeps_no_secret():
    own = {"request_id": "Gw-aB12", "request_headers": {"X-Request-Id": "order-77-try-1"}}
    screen = stored(native({"request_id": "other"}, own)).open("requests")
    for text in ("gw-AB12", "ORDER-77-try-1", "access.log:2"):
        assert [each["Request id"] for each in screen.set("Find", text).table("requests")] == [
            "Gw-aB12"
        ]
    assert "No request fits" in screen.set("Find", "sk_live_unknown").text
    assert "sk_live" not in screen.html + str(screen.choices)
    screen.open("requests", find="other", since=str(START + 1))
    assert screen.follow("Show the 1 request in all the data").total("requests") == 1


def test_routes_show_their_fields_and_the_openapi_coverage():
    options = ["--policy", shop.POLICY, "--openapi", CASES / "shop" / "openapi.json"]
    cli("ingest", shop.LOG, *options)
    screen = Screen(*options).open("routes")
    assert sum(screen.counts("routes", "Route", "Refused").values()) == sum(shop.REFUSALS.values())
    screen.follow("GET /v1/articles/").follow("Fields")
    assert screen.counts("fields", "Field", "Responses")["internal_notes"] == 522
    used = screen.open("routes", tab="openapi").app.session_state["scope"].audit.operations
    expected = {f"{each.method} {each.route}": each.requests for each in used}
    assert screen.counts("operations", "Operation", "Requests") == expected != {}


def test_changes_opens_on_the_release_that_started_the_leak():
    screen = Screen("--demo").open("changes")
    assert "sign_url" in screen.table("changes")[0]["What happened"]
    assert screen.open("changes", at="2030-01-01").banners[0][0] == "not_checked"


def test_messages_name_the_screens_fields():
    with pytest.raises(InputError) as unknown_format:
        ingest_logs([write("junk.log", "what is this\n" * 5)])
    assert "--" in str(unknown_format.value) and "--" not in on_screen(str(unknown_format.value))


def test_several_viewers_at_once_get_their_own_results():
    snapshot, policy = stores.whole(stores.sample_store("finance-os")), load_policy("finance-os")
    candidates = [edit_policy(policy, [f"authenticated.rate={n}"]) for n in range(2, 14)]

    def look(candidate):
        return study(snapshot, candidate, policy).plan, Usage.of(
            View(snapshot, policy)
        ).callers().rows(5)

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(look, candidates)) == list(map(look, candidates))
