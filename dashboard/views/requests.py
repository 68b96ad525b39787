"""Find a request, and see what the gateway did with it and why."""

import streamlit as st

from gateaudit.dashboard import address, scope
from gateaudit.dashboard.parts import blocks, cells, controls
from gateaudit.dashboard.parts.markup import Content, draw, tag
from gateaudit.dashboard.parts.tables import Table
from gateaudit.dashboard.scope_bar import UNKNOWN
from gateaudit.policies.view import View
from gateaudit.reports.document import cell, counted
from gateaudit.reports.questions import lookup
from gateaudit.reports.questions.decision import Decision, decision
from gateaudit.reports.wording import argument, lapse

STATUSES = {
    "": "Any status",
    lookup.REFUSED: "Refused by a limit",
    lookup.ERRORS: "Server errors",
    **{f"{digit}xx": f"{digit}xx" for digit in range(2, 6)},
    **{each: each for each in ("401", "403", "404", "429", "503")},
}
TONES = {
    "admitted": "info",
    "refused": "refused",
    "disagrees": "warning",
    "cannot_tell": "not_checked",
}
chosen = scope.current()
stored = View(chosen.whole, chosen.policy)
widest = address.link(range="all", since="", until="", caller="", route="", status="")


def search_for(text: str) -> None:
    """What was typed may be a secret, so the URL gets what finds the same requests."""
    term = (lookup.without_secret(stored, text) or UNKNOWN) if text.strip() else ""
    address.change(find=term, request="")


def logged_headers(request: dict[str, float | None]) -> Content:
    seconds = {"retry_after_s": "Retry-After", "advertised_reset_s": "Resets in"}
    counts = {"advertised_limit": "Advertised limit", "advertised_remaining": "Remaining"}
    found = {label: cell(request[key]) for key, label in counts.items() if request[key] is not None}
    found |= {label: lapse(e) for key, label in seconds.items() if (e := request[key]) is not None}
    return blocks.facts(found or {"Limit headers": "None in the log"})


def draw_decision(found: Decision) -> None:
    request = found.request
    with blocks.card("request"):
        with st.container(horizontal=True, vertical_alignment="center", wrap=False):
            blocks.subheading([cells.written(e, request, chosen.zone) for e in ("status", "path")])
            minute = argument(request["time"].replace(second=0, microsecond=0), chosen.zone)
            about = {"caller": request["caller"], "tab": "why", "at": minute}
            links = {"That minute of its caller": address.link("callers", **about)}
            blocks.buttons(links | ({"Close": address.link(request="")} if asked else {}))
        blocks.banner(TONES[found.standing], found.headline, found.reason)
        time = (
            f"{cells.clock(request['time'], chosen.zone)}.{request['time'].microsecond // 1000:03}"
        )
        facts: dict[str, Content] = {
            "Time": time,
            "Caller": tag("a", request["caller"], href=cells.LINKS["caller"](request)),
            "Address": request["client_ip"],
            "Took": (
                request["duration_ms"] is not None and cells.milliseconds(request["duration_ms"])
            )
            or None,
            "Request id": request["request_id"] and tag("code", request["request_id"]),
            "Correlation id": request["correlation_id"] and tag("code", request["correlation_id"]),
            "Log line": tag("code", f"{request['file']}:{request['line']}"),
        }
        draw(blocks.facts(facts), logged_headers(request))
        if found.limits:
            columns = {"limit": "Limit", "allows": "Allows", "used": "In use before it"}
            columns |= {"capacity": "Of", "used_share": "Use", "room_after_s": "Room again after"}
            Table("limits", columns).draw(found.limits)


blocks.heading("Requests", chosen.statement)
find, status, asked = map(address.get, ("find", "status", "request"))
with st.container(horizontal=True):
    hint = "Request id, correlation id, the client's own id, caller, address or file:line"
    controls.text("Find", find, search_for, placeholder=hint, label_visibility="collapsed")
    controls.pick(
        "Status",
        STATUSES,
        status,
        lambda each: address.change(status=each, request=""),
        accept_new_options=True,
        label_visibility="collapsed",
        width=220,
    )
if not lookup.is_a_status(status):
    blocks.banner("not_checked", "That is no status", "Write it like 404, 5xx or 502-504.")
    st.stop()

listing = lookup.search(chosen.view, find, status)
if reference := asked or (listing.rows(1)[0]["reference"] if listing.total == 1 else ""):
    found = chosen.answer(
        ("decision", reference), "Replaying up to it…", lambda: decision(chosen.view, reference)
    )
    if found:
        draw_decision(found)
    else:
        advice = tag("a", "Look in all the data", href=widest)
        blocks.banner("not_checked", "That request is not in this scope", advice)
if listing.total:
    with blocks.card("requests"):
        columns = {"time": "Time", "caller": "Caller", "path": "Request", "status": "Status"}
        columns |= {"duration_ms": "Took", "request_id": "Request id", "line": "Log line"}
        page = "requests" + address.PAGING
        links = {
            "time": lambda row: address.link(request=row["reference"], **{page: address.get(page)})
        }
        Table("requests", columns, links, selected=reference).page(listing)
elif find and (elsewhere := lookup.search(stored, find).total):
    advice = tag("a", f"Show the {counted(elsewhere, 'request')} in all the data", href=widest)
    blocks.banner("not_checked", "No request in this scope fits", advice)
else:
    whole = "An id must be whole. What you typed is not kept, as it may have been a secret."
    blocks.banner("not_checked", "No request fits", whole if find else None)
