"""What matters in the scope, in sentences, and then its traffic."""

import streamlit as st

from gateaudit.dashboard import address, scope
from gateaudit.dashboard.parts import blocks
from gateaudit.dashboard.parts.markup import Html, draw, tag
from gateaudit.dashboard.parts.tables import Table
from gateaudit.dashboard.sections import coverage
from gateaudit.dashboard.sections.traffic import Traffic
from gateaudit.reports import briefing
from gateaudit.reports.questions.summary import summary

SHOWN_POINTS, NEAREST = 4, 5
chosen = scope.current()


def point_item(point: briefing.Point) -> Html:
    about = point.about
    pages = {"finding": "findings", "rule": "findings", "caller": "callers", "route": "routes"}
    page = next((each for key, each in pages.items() if key in about), address.HOME)
    content = tag("strong", point.text), point.detail and tag("span.soft", point.detail)
    href = address.link(page, **about) if about else None
    return tag(f"{'a' if href else 'div'}.point.{point.tone}", content, href=href)


blocks.heading("Overview", chosen.statement)
# The audit takes longest, so its part is filled in last.
verdict = st.container()
left, right = st.columns([3, 2])
traffic = Traffic(chosen)
with right, st.container(key="square", height="stretch"):
    blocks.tiles(*traffic.count_tiles(), traffic.latency_tile())
traffic.draw_requests()
nearest, unchecked = st.columns(2)
traffic.draw_errors_and_latency()

with (
    nearest,
    blocks.card(
        "nearest", "Nearest their limits", tag("a", "All callers", href=address.link("callers"))
    ),
):
    callers = chosen.usage.callers().rows(NEAREST)
    columns = {
        "caller": "Caller",
        "peak": "Fullest window",
        "peak_share": "Use",
        "refused": "Refused",
    }
    Table("nearest", columns).draw(callers)
    if all(each["quota"] is None for each in callers):
        blocks.note("No limit of this policy is known to apply here, so these are the busiest.")

with left, blocks.card("points", "What matters"):
    triage = chosen.triage
    seen = chosen.answer(
        "summary", "Looking around…", lambda: summary(chosen.snapshot, chosen.policy)
    )
    points = briefing.points(triage, seen.notices)
    rest = points[SHOWN_POINTS:]
    draw(
        map(point_item, points[:SHOWN_POINTS]),
        tag("details", tag("summary", f"{len(rest)} more"), map(point_item, rest))
        if rest
        else None,
        None if points else tag("p.soft", "Nothing stands out in what could be checked."),
    )
with verdict:
    blocks.conclusion(briefing.verdict(triage))
    blocks.caveats(triage.audit.verdict.input_problems, "These logs cannot prove anything clean")
with (
    unchecked,
    blocks.card(
        "unchecked",
        "What could be checked",
        tag("a", "All rules", href=address.link("data", tab="coverage")),
    ),
):
    coverage.draw_gaps(triage.audit)
