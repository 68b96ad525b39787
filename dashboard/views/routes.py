"""Each route's traffic, errors, latency and fields, and what the traffic covers of OpenAPI."""

import streamlit as st

from gateaudit.dashboard import address, scope
from gateaudit.dashboard.parts import blocks
from gateaudit.dashboard.parts.markup import tag
from gateaudit.dashboard.parts.tables import Table
from gateaudit.dashboard.sections.traffic import Traffic
from gateaudit.reports.document import counted
from gateaudit.reports.questions import routes

COUNTS = {
    "requests": "Requests",
    "refused": "Refused",
    "client_errors": "Client errors",
    "errors": "Server errors",
}
chosen = scope.current()


def listed() -> None:
    with blocks.card("routes"), st.spinner("Counting…"):
        columns = {"route": "Route", **COUNTS, "p50_ms": "Median", "p95_ms": "95th percentile"}
        columns |= {"bytes": "Sent", "declared": "In OpenAPI"}
        Table("routes", columns).page(routes.routes(chosen.view))
        blocks.note("Latency is that of served requests, where a route has ten or more.")


def coverage() -> None:
    if not chosen.policy.api:
        upload = tag("a", "Upload one", href=address.link("data"))
        blocks.banner("not_checked", "Not checked", ["This policy has no OpenAPI file. ", upload])
        return
    operations = chosen.answer("operations", "Counting…", lambda: routes.operations(chosen.view))
    counts = operations.counts("coverage")
    called = operations.total - counts.get("unused", 0)
    blocks.banner(
        "info" if counts.keys() == {"answered"} else "not_checked",
        f"These requests exercised {called:,} of {counted(operations.total, 'operation')}",
        "An operation's schema is put to the test only where it answered with success.",
    )
    with blocks.card("operations"):
        columns = {"operation": "Operation", "coverage": "Coverage", "requests": "Requests"}
        columns |= {"served": "Succeeded", "deprecated": "Deprecated"}
        Table("operations", columns).page(operations)


def fields() -> None:
    with blocks.card(
        "fields", "Fields of its responses", "Of the successful ones with a logged JSON body"
    ):
        if (listing := routes.fields(chosen.view)).total:
            columns = {"field": "Field", "type": "Type", "responses": "Responses"}
            columns |= {
                "responses_share": "Share",
                "first_seen": "First seen",
                "last_seen": "Last seen",
            }
            Table("fields", columns).page(listing, 20)
        else:
            blocks.note("Not checked: the logs have no such body for this route.")


if chosen.route:
    every_route = tag("a", "Routes", href=address.link("routes", route=""))
    with blocks.heading(chosen.route, chosen.statement, every_route):
        blocks.buttons({each.capitalize(): address.link(each) for each in ("findings", "requests")})
    traffic = Traffic(chosen)
    blocks.tiles(*traffic.count_tiles(), traffic.latency_tile())
    tab = blocks.tabs({"traffic": "Traffic", "fields": "Fields", "callers": "Callers"})
    if tab == "traffic":
        traffic.draw_requests()
        traffic.draw_errors_and_latency()
        listed()
    elif tab == "fields":
        fields()
    else:
        with blocks.card("callers"):
            Table("callers", {"caller": "Caller", **COUNTS}).page(routes.callers(chosen.view))
else:
    blocks.heading("Routes", chosen.statement)
    if blocks.tabs({"routes": "Traffic by route", "openapi": "OpenAPI coverage"}) == "routes":
        listed()
    else:
        coverage()
