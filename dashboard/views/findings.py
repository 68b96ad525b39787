"""The audit's findings, each with whom it reached and its evidence."""

import streamlit as st

from gateaudit.audit.new_baseline import baseline_text, gaps_to_accept
from gateaudit.core.sql import Row
from gateaudit.dashboard import address, scope, words
from gateaudit.dashboard.parts import blocks, controls
from gateaudit.dashboard.parts.markup import Content, tag
from gateaudit.dashboard.parts.tables import Table
from gateaudit.dashboard.sections import finding
from gateaudit.reports import briefing
from gateaudit.reports.html import to_html
from gateaudit.reports.questions.triage import NEWS, OPEN

SHOWN = {"": "All findings", "open": "Only open", "new": "Only new"}
STANDINGS = {"": (), "open": OPEN, "new": NEWS}
chosen = scope.current()
actions = blocks.heading("Findings", chosen.statement)
triage = chosen.triage
audit = triage.audit
with actions:
    controls.download("HTML report", "audit.html", lambda: to_html(audit))
    controls.download(
        "Baseline",
        "baseline.json",
        lambda: baseline_text(audit, gaps_to_accept(audit)),
        disabled=chosen.is_narrowed,
        help="The findings and gaps of this time range. A baseline is of all callers and routes.",
    )
if not triage.findings().total:
    blocks.conclusion(briefing.verdict(triage))
    blocks.buttons({"See what each rule could check": address.link("data", tab="coverage")})
    st.stop()


def title_of(row: Row) -> Content:
    is_open = row["standing"] in OPEN
    return [
        blocks.badge(row["severity"] if is_open else "plain", words.SEVERITIES[row["severity"]]),
        tag("span.standing", words.STANDINGS[row["standing"]]),
        tag("strong.below", row["title"]),
        tag("span.soft.below", triage.headline(row)),
    ]


left, right = st.columns([1, 2])
with left, blocks.card("findings"):
    rules = {"": "Any rule", **triage.titles(address.get("rule"))}
    sides = {"": "Anyone's fault", "server": "The server's", "client": "A client's"}
    with st.container(key="filters"):
        shown = controls.choice("Show", "show", SHOWN, label_visibility="collapsed")
        severities = {"": "Any severity", **words.SEVERITIES}
        listing = triage.findings(
            severity=controls.choice(
                "Severity", "severity", severities, label_visibility="collapsed"
            ),
            rule=controls.choice("Rule", "rule", rules, label_visibility="collapsed"),
            side=controls.choice("Whose fault", "side", sides, label_visibility="collapsed"),
            standings=STANDINGS[shown],
        )
    asked = address.get("finding")
    selected = triage.finding(asked) if asked else next(iter(listing.rows(1)), None)
    if listing.total:
        page = "findings" + address.PAGING
        Table(
            "findings",
            {"title": "Finding", "requests": "Requests"},
            {
                "title": lambda row: address.link(
                    finding=row["reference"], **{page: address.get(page)}
                )
            },
            {"title": title_of},
            selected["reference"] if selected else None,
        ).page(listing, 6)
    else:
        blocks.note(f"None of the {triage.findings().total:,} findings fits these choices.")
with right:
    if selected:
        finding.render(chosen, triage, selected)
    elif asked:
        advice = "It may lie outside this time range, caller or route, or under another policy."
        blocks.banner("not_checked", "That finding is not in this scope", advice)
