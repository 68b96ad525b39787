"""One caller: its use of each limit, why it was refused, its retries and its usage."""

import streamlit as st

from gateaudit.core.times import parse_time
from gateaudit.dashboard import address, scope_bar
from gateaudit.dashboard.parts import blocks, controls
from gateaudit.dashboard.parts.blocks import Tile
from gateaudit.dashboard.parts.tables import Table
from gateaudit.dashboard.scope import Scope
from gateaudit.dashboard.sections import billing
from gateaudit.dashboard.sections.traffic import Traffic
from gateaudit.reports.document import Percent, counted, to_text
from gateaudit.reports.questions import lookup, routes
from gateaudit.reports.questions.why import why
from gateaudit.reports.why import why_document
from gateaudit.reports.wording import argument

_BUCKETS = 200


def render(scope: Scope) -> None:
    blocks.tiles(*Traffic(scope).count_tiles(), _peak_tile(scope))
    tabs = {
        "limits": ("Use of limits", _limits),
        "why": ("Why it was refused", _why),
        "retries": ("Retries", _retries),
        "usage": ("Usage by day or month", billing.render),
    }
    tabs[blocks.tabs({key: label for key, (label, _) in tabs.items()})][1](scope)


def _peak_tile(scope: Scope) -> Tile:
    [top] = scope.usage.callers().rows(1)
    if top["quota"] is None:
        lack = "Its limit cannot be told" if scope.usage.unchecked else "No limit applies"
        return Tile("Peak use", f"{top['peak']:,} a minute", lack)
    share = "" if top["peak_share"] is None else f"{Percent(top['peak_share'])} of "
    tone = "refused" if top["peak"] > top["quota"] else "plain"
    return Tile("Peak use", f"{top['peak']:,} of {top['quota']:,}", f"{share}{top['limit']}", tone)


def _limits(scope: Scope) -> None:
    for position, (name, windows) in enumerate(scope.usage.windows(_BUCKETS).items()):
        title = f"Use of the limit {name}" if name else "Requests a minute, under no known limit"
        aside = "A bar is the fullest window of its span. The marks add up that span's refusals"
        with blocks.card(f"limit-{position}", title, aside):
            controls.chart(scope.charts.use_of_limit(windows), f"use-{position}")
    if (callers := routes.callers(scope.view)).total > 1:
        with blocks.card("sharing", "Callers behind it"):
            columns = {"caller": "Caller", "requests": "Requests", "refused": "Refused"}
            Table("callers", columns).page(callers, 10)
    with blocks.card("routes", "Routes"):
        columns = {"route": "Route", "requests": "Requests", "refused": "Refused"}
        columns |= {"client_errors": "Client errors", "errors": "Server errors"}
        Table("routes", columns).page(routes.routes(scope.view), 10)


def _why(scope: Scope) -> None:
    at = parse_time(address.get("at"), str(scope.zone), "--at") if address.get("at") else None
    found = scope.answer(("why", at), "Replaying…", lambda: why(scope.snapshot, scope.policy, at))
    with blocks.card("why"):
        with st.container(horizontal=True, vertical_alignment="bottom"):
            controls.moment(
                "The minute from",
                found.since,
                scope.zone,
                lambda each: address.change(at=argument(each, scope.zone)),
                help="At first, the minute in which this caller was refused most.",
                width=240,
            )
            st.space("stretch")
            minute = scope_bar.between(found.since, found.until, scope.zone)
            blocks.buttons({"Its requests in that minute": address.link("requests", **minute)})
            text = to_text(why_document(found, scope.zone))
            controls.download("Text to send on", "why.txt", text, help="It names no other caller.")
        blocks.prose(why_document(found, scope.zone))


def _retries(scope: Scope) -> None:
    timeline = scope.answer(
        "retries", "Linking retries…", lambda: lookup.retry_timeline(scope.view)
    )
    with blocks.card("retries"):
        if not timeline.total:
            has_statuses = "status" in scope.snapshot.columns
            blocks.note(
                "The logs show no refusal here."
                if has_statuses
                else "Not checked: the logs have no statuses."
            )
            return
        counts = ", ".join(f"{n:,} {verdict}" for verdict, n in timeline.counts("verdict").items())
        blocks.subheading(f"After {counted(timeline.total, 'refusal')}", counts)
        columns = {"time": "Refused at", "path": "Request", "told_to_wait_s": "Told to wait"}
        columns |= {"waited_s": "Retried after", "retry_status": "Then got", "verdict": "Conduct"}
        Table("retries", columns).page(timeline)
        if "unknown" in timeline.counts("verdict"):
            blocks.note(
                "Unknown: the log shows no Retry-After, or too little to recognise a retry."
            )
