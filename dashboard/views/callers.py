"""Who uses how much: everyone, or one caller."""

from typing import Any

import streamlit as st

from gateaudit.dashboard import address, scope, scope_bar
from gateaudit.dashboard.parts import blocks, controls
from gateaudit.dashboard.parts.markup import tag
from gateaudit.dashboard.parts.tables import Table
from gateaudit.dashboard.sections import billing, caller
from gateaudit.reports.document import counted
from gateaudit.reports.questions.usage import HEAT_BUCKETS

IN_HEAT_MAP = 20
chosen = scope.current()


def search_for(text: str) -> None:
    """A part of a name narrows the list. Anything else may be a token, and opens its caller."""
    if chosen.usage.callers(text.strip()).total:
        address.change(search=text.strip())
    else:
        address.change(
            search="", caller=scope_bar.named("caller", text, chosen.policy, chosen.whole)
        )


def use_of_limits() -> None:
    usage = chosen.usage
    if usage.unchecked:
        lack = f"{counted(usage.unchecked, 'request')} cannot be set against a limit"
        blocks.caveats([f"{lack}: the log lacks what the limit counts by"])
    with blocks.card("callers"):
        with st.container(horizontal=True, vertical_alignment="center"):
            blocks.subheading(
                "Peak use", "The fullest that each caller's counter got, with refused attempts"
            )
            controls.text(
                "Search",
                address.get("search"),
                search_for,
                placeholder="Name, tier, address or token",
                label_visibility="collapsed",
                width=260,
            )
        listing = usage.callers(address.get("search"))
        columns = {"caller": "Caller", "tier": "Tier", "limit": "Limit", "peak": "Fullest window"}
        columns |= {
            "peak_share": "Use",
            "requests": "Requests",
            "refused": "Refused",
            "trend": "Over time",
        }
        if listing.total:
            Table("callers", columns).page(listing, 10)
        else:
            blocks.note("No caller in this scope fits the search.")
        if "caller" not in chosen.snapshot.columns and not chosen.policy.identity.caller:
            blocks.note(
                "These logs name no callers, so addresses stand in. Log the API key or its name."
            )
    names = [each["caller"] for each in usage.callers().rows(IN_HEAT_MAP)]

    def open_caller(selection: Any) -> None:
        for point in selection.points[:1]:
            address.change(caller=names[point["y"]])

    part = f"The {len(names)} nearest their limits, of {usage.callers().total:,}. "
    aside = part * (len(names) < usage.callers().total) + "Click a square for its caller"
    with blocks.card("heat", "The fullest window over time", aside):
        rows = usage.heat(IN_HEAT_MAP, HEAT_BUCKETS).to_pylist()
        controls.chart(chosen.charts.heat_map(rows, names, HEAT_BUCKETS), "heat", open_caller)


if chosen.caller:
    everyone = tag("a", "Callers", href=address.link("callers", caller=""))
    with blocks.heading(chosen.caller, chosen.statement, everyone):
        pages = {"Findings": "findings", "Requests": "requests", "Try another limit": "what-if"}
        blocks.buttons({label: address.link(page) for label, page in pages.items()})
    caller.render(chosen)
else:
    blocks.heading("Callers", chosen.statement)
    if blocks.tabs({"limits": "Use of limits", "usage": "Usage by day or month"}) == "limits":
        use_of_limits()
    else:
        billing.render(chosen)
