"""Every figure obeys the scope, and every page states it."""

import random
from collections import Counter
from datetime import timedelta

import pytest
from streamlit.testing.v1 import AppTest

from gateaudit.audit.choosing import ROUTE, of_caller, of_route
from gateaudit.audit.loading import load_policy
from gateaudit.audit.opening import open_snapshot
from gateaudit.audit.run import audit
from gateaudit.core.times import parse_range
from gateaudit.dashboard import stores
from gateaudit.policies.view import View
from gateaudit.replay.whatif.edits import edit_policy
from gateaudit.replay.whatif.study import study
from gateaudit.reports.html import to_html
from gateaudit.reports.questions.billing import UsageTable
from gateaudit.reports.questions.changes.comparison import compare_at
from gateaudit.reports.questions.summary import summary
from gateaudit.reports.questions.why import why
from gateaudit.store.hashing import fingerprint_of
from tests.dashboard.screen import PAGES, Screen, number, stored
from tests.helpers import START, cli, combined, native, write

TOKEN = "tok_9fQ2xLm4Zr8VbN1cKd7HsW3y"


def random_scope(seed, store, policy):
    """Around a request that went wrong, so that there is something to count."""
    rng = random.Random(seed)
    with open_snapshot(store=store) as whole:
        odd = f"status = 429 OR id IN (SELECT id FROM {(found := audit(whole, policy)).hits})"
        rows = found.snapshot.database.rows(
            f"SELECT name, {ROUTE} AS route, time FROM {View(whole, policy)} "
            f"WHERE {odd} ORDER BY id"
        )
    row = rng.choice(rows)
    since, until = (row["time"] + sign * timedelta(minutes=rng.randint(1, 300)) for sign in (-1, 1))
    choices = {"zone": rng.choice(["UTC", "Asia/Kolkata", "America/Los_Angeles"])}
    choices |= {"caller": row["name"]} if seed & 1 else {}
    choices |= {"route": row["route"]} if seed & 2 else {}
    ends = {"since": since, "until": until} if seed % 5 != 1 else {}
    return choices | {key: each.isoformat(timespec="seconds") for key, each in ends.items()}, row


@pytest.mark.parametrize("seed", range(4))
def test_each_pages_figures_are_the_librarys_under_a_random_scope(seed):
    sample = list(stores.SAMPLES)[seed % 3]
    store, policy = stores.sample_store(sample), load_policy(sample)
    choices, row = random_scope(seed, store, policy)
    time_range = parse_range(choices.get("since"), choices.get("until"), choices["zone"])
    screen = Screen("--demo")

    def page(name, **more):
        screen.open(name, sample=sample, **choices, **more)
        statement = screen.of_class("statement")[0][0].text
        assert number(statement.split()[0]) == seen.requests
        assert all(choices.get(each, "") in statement for each in ("caller", "route"))
        return screen

    with open_snapshot(store=store, time_range=time_range) as in_range:
        own = of_route(
            of_caller(in_range, policy, choices.get("caller")), policy, choices.get("route")
        )
        seen, found = summary(own, policy), audit(own, policy)

        tiles = page("overview").tiles
        shown = [number(tiles[each]) for each in ("Requests", "Refused", "Server errors")]
        assert shown == [seen.requests, seen.refused, seen.errors]
        assert [sum(screen.traces()[each]["y"]) for each in ("Requests", "Refused")] == shown[:2]
        assert (screen.banners[0][0] == "error") == (found.verdict.outcome == "Failed")

        assert page("findings").total("findings") == sum(e.findings for e in found.rules.values())
        listed = Counter(number(each["Requests"]) for each in screen.table("findings"))
        assert listed <= Counter(each.count for each in found.findings)
        assert screen.total("evidence") in (listed or [0])

        routes = {f"{each.method} {each.route}": each.requests for each in seen.routes}
        assert page("routes").counts("routes", "Route", "Requests") == routes

        if "caller" in choices:
            assert number(page("callers").tiles["Refused"]) == seen.refused
            minute = why(own, policy)
            assert f"its {minute.requests:,} request" in page("callers", tab="why").text
        else:
            callers = {each.caller: each.requests for each in seen.callers}
            assert page("callers").total("callers") == len(callers)
            assert screen.counts("callers", "Caller", "Requests").items() <= callers.items()
        days = UsageTable(own, policy, "day", "tier").result().rows
        billed = page("callers", tab="usage", by="tier").table("usage")
        assert [number(each["Served"]) for each in billed] == [each.served for each in days]

        limit = page("what-if").field("Limit").value
        plan = study(own, edit_policy(policy, [f"{limit}.rate=3"]), policy).plan
        tiles = screen.set("Requests", 3).tiles
        shown = [number(tiles[each]) for each in ("Refused", "Newly refused", "Newly admitted")]
        assert shown == [plan.limited_after, plan.newly_refused, plan.newly_admitted]

        diff = compare_at(own, row["time"], policy)
        assert page("changes", at=row["time"].isoformat()).total("changes") == len(diff.changes)
        assert f"before, and {diff.new.requests:,} after" in screen.text

        warned = found.rules.get("warning.operation")
        assert page("warnings").total("warnings") == (warned.violations if warned else 0)
        assert page("requests").total("requests") == seen.requests
        assert page("requests", status="refused").total("requests") == seen.refused
        assert number(page("data").table("sources")[0]["In this scope"]) == seen.requests


def test_a_callers_findings_are_its_own_on_every_page_and_in_the_report():
    screen = Screen("--demo").open("findings", caller="audit-office")
    assert [each["Requests"] for each in screen.table("findings")] == ["3"]
    assert [each["Caller"] for each in screen.table("evidence")] == ["audit-office"] * 3
    report = to_html(screen.app.session_state["scope"].audit)
    assert "3 requests" in report and "treasury" not in report
    screen.follow("Overview")
    assert "sign_url has leaked to audit-office" in screen.text and "treasury" not in screen.text
    assert "sign_url has leaked to 7 callers since 14:20" in screen.open("overview").text
    assert "since 15:00 or earlier" in screen.open("overview", since="2026-10-14 15:00").text
    assert "since Oct 14, 17:20" in screen.open("overview", zone="Europe/Moscow").text


def test_a_range_is_compared_with_the_same_callers_period_before():
    screen = stored(
        native(*({"at": n, "caller": "ab"[n % 4 == 0 or n >= 150]} for n in range(200)))
    )
    screen.open("overview", caller="b", since=str(START + 100), until=str(START + 200))
    assert sum(screen.traces()["Period before"]["y"]) == 25
    assert screen.tiles["Requests"] == "63" and "+152% on the period before" in screen.text


@pytest.mark.parametrize("given", [TOKEN, f"Bearer {TOKEN}", fingerprint_of(TOKEN)])
def test_a_token_in_a_link_becomes_its_callers_name(given):
    own = {"caller": "acme", "request_headers": {"Authorization": f"Bearer {TOKEN}"}}
    screen = stored(native(own, own, {"caller": "other"})).open("callers", caller=given)
    assert screen.choices == {"caller": "acme"} and screen.tiles["Requests"] == "2"
    assert TOKEN not in screen.html


def test_an_address_stands_for_all_its_requests():
    log = native(*({"caller": who, "client_ip": "192.0.2.7"} for who in "aab"), {"caller": "c"})
    screen = stored(log).open("callers").set("Search", "192.0.2.7")
    assert screen.counts("callers", "Caller", "Requests") == {"a": 2, "b": 1}


def test_a_mistyped_caller_is_no_all_clear_on_any_page():
    screen = Screen("--demo")
    for page in PAGES:
        [(tone, text)] = screen.open(page, caller="audit-ofice").banners
        assert tone == "not_checked" and "No such caller" in text and "'audit-office'" in text
        assert not screen.tiles and "audit-ofice" not in screen.html + str(screen.choices)


def test_every_page_works_with_no_store_a_bare_log_and_an_empty_range():
    screen = Screen()
    assert "Welcome" in screen.open("findings").text
    cli("ingest", write("log", combined(300)))
    for page in PAGES:
        for choices in ({}, {"caller": "192.0.2.7", "since": str(START + 100)}):
            assert "cannot be shown" not in screen.open(page, **choices).text
            assert not {"pass", "error"} & {tone for tone, _ in screen.banners}
        assert "no requests" in screen.open(page, since="2100-01-01").text
    assert "Passed" not in screen.open("data", since="2100-01-01", tab="coverage").text


@pytest.mark.parametrize(
    ("choices", "cause"),
    [
        ({"since": "yesterday-ish"}, "From: write a time like"),
        ({"since": "2026-10-15", "until": "2026-10-14"}, "From must be earlier than Until"),
        ({"zone": "Mars/Olympus"}, "Unknown time zone"),
        ({"policy": "secret.yaml"}, "not here"),
        ({"openapi": "secret.yaml"}, "not here"),
    ],
)
def test_a_bad_link_says_why_in_the_screens_words(choices, cause):
    write("secret.yaml", "limits: [{name: s3cr3t, rate: 1/minute}]")
    screen = Screen("--demo").open("what-if", **choices)
    [(tone, text)] = screen.banners
    assert tone == "error" and cause in text and "--" not in text
    assert screen.follow("Start again").tiles["Requests"] == "10,799"


def test_the_range_that_it_was_started_with_shows_and_can_be_left():
    screen = stored(combined(100), "", f"--since={START + 90}").open("overview")
    assert (screen.tiles["Requests"], screen.field("Time range").value) == ("10", "custom")
    assert screen.set("Time range", "all").tiles["Requests"] == "100"


def test_new_data_and_an_edited_policy_show_without_a_restart():
    screen = stored(combined(50), "limits: [{name: a, key: ip, rate: 5/minute}]").open("what-if")
    cli("ingest", write("b.log", combined(5, 50)))
    write("policy.yaml", "limits: [{name: a, key: ip, rate: 77/minute}]")
    assert "55 requests" in screen.run().text and screen.field("Requests").value == 77


def test_a_picker_whose_state_was_dropped_is_replaced_when_its_value_changes():
    def script():
        import streamlit as st

        from gateaudit.dashboard.parts.controls import bound

        # No widget is drawn, so the server has no state for it, as after a change of page.
        st.session_state["keys"] = [bound("caller", e, print)["key"] for e in ("", "", "acme")]

    first, same, changed = AppTest.from_function(script).run().session_state["keys"]
    assert first == same != changed
