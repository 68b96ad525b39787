"""One finding: what it is, whom it reached, its evidence, and accepting it."""

from datetime import UTC, datetime, timedelta

import streamlit as st

from gateaudit.audit.rules.base import rules_of
from gateaudit.core.errors import GateauditError
from gateaudit.core.sql import Row
from gateaudit.dashboard import address, words
from gateaudit.dashboard.parts import blocks, cells, controls
from gateaudit.dashboard.parts.markup import Content, draw, tag
from gateaudit.dashboard.parts.tables import Table
from gateaudit.dashboard.scope import Scope
from gateaudit.reports.document import cell, counted
from gateaudit.reports.questions.triage import OPEN, Triage, accept, reopen, waiver_yaml

_BUCKETS, _MOST_NAMED, _USUAL_RESPITE = 100, 8, timedelta(days=90)


def render(scope: Scope, triage: Triage, finding: Row) -> None:
    rule = rules_of(scope.policy)[finding["rule"]]
    with blocks.card("finding"):
        with st.container(horizontal=True, wrap=False):
            severity = blocks.badge(finding["severity"], words.SEVERITIES[finding["severity"]])
            draw(tag("h2.finding", severity, finding["title"]), tag("p", triage.headline(finding)))
            own = address.link("findings", finding=finding["reference"])
            blocks.beside(blocks.copy_link("a.button", own))
            _acceptance(scope, finding)
        amount = finding["amount"]
        draw(
            blocks.facts(
                {
                    "Requests": cell(finding["requests"]),
                    "First seen": cells.clock(finding["first_seen"], scope.zone),
                    "Last seen": cells.clock(finding["last_seen"], scope.zone),
                    "Rule": tag("code", finding["rule"]),
                    "In all": amount and f"{round(amount):,} {rule.amount_is}",
                }
            ),
            _line(
                "Received by" if finding["side"] == "server" else "Sent by", _names(triage, finding)
            ),
            _line(f"The {finding['side']}'s to fix", rule.how_to_fix),
            finding["reason"]
            and _line(
                f"{words.STANDINGS[finding['standing']]} until {finding['expires']}",
                finding["reason"],
            ),
        )
        callers = counted(finding["callers"], "caller")
        tab = blocks.tabs({"evidence": "Evidence", "callers": callers, "time": "Over time"})
        if tab == "evidence":
            columns = {
                "time": "Time",
                "caller": "Caller",
                "status": "Status",
                "evidence": "Evidence",
            }
            Table("evidence", columns | {"request_id": "Request id", "line": "Log line"}).page(
                triage.evidence(finding), 10
            )
        elif tab == "callers":
            columns = {"caller": "Caller", "requests": "Requests"}
            columns |= {"first_seen": "First seen", "last_seen": "Last seen"}
            Table("reached", columns).page(triage.reached(finding), 10)
        else:
            rows, tone = triage.timeline(finding, _BUCKETS), finding["severity"]
            figure = scope.charts.counts(rows, "requests", "Requests", tone, _BUCKETS, height=280)
            controls.chart(figure, "finding")


def _line(label: str, content: Content) -> Content:
    return tag("p.line", tag("span.soft", f"{label}: "), content)


def _names(triage: Triage, finding: Row) -> Content:
    rows = triage.reached(finding).rows(_MOST_NAMED)
    links = [tag("a.chip", each["caller"], href=cells.LINKS["caller"](each)) for each in rows]
    more = finding["callers"] - len(rows)
    return [links, f" and {more:,} more" if more else None]


def _acceptance(scope: Scope, finding: Row) -> None:
    fingerprint = finding["fingerprint"]
    if finding["standing"] == "accepted":
        with st.popover("Accepted", icon=":material/check:"):
            blocks.note("For an audit in CI to accept it too, add this to the policy:")
            st.code(waiver_yaml(finding), "yaml", wrap_lines=True)
            st.button("Reopen", on_click=reopen, args=(scope.audit, fingerprint))
    elif finding["standing"] in OPEN:
        with st.popover("Accept…"), st.form(f"accept-{fingerprint}", border=False):
            today = datetime.now(UTC).date()
            reason = st.text_input("Reason", max_chars=500)
            expires = st.date_input(
                "Accepted until", today + _USUAL_RESPITE, today, format="YYYY-MM-DD"
            )
            blocks.note("This holds for all callers, and everyone who opens this store sees it.")
            if st.form_submit_button("Accept the finding", type="primary"):
                try:
                    accept(scope.everyone.audit, fingerprint, reason, expires)
                except GateauditError as error:
                    blocks.failure(error, "It was not accepted")
                else:
                    address.change(finding=finding["reference"])
                    st.rerun()
