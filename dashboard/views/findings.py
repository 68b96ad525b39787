"""The audit's findings, down to their requests."""

import streamlit as st

from gateaudit.dashboard import context, widgets
from gateaudit.policies.rule_settings import SEVERITIES
from gateaudit.reports import figures
from gateaudit.reports.audit import details, headline
from gateaudit.reports.html import to_html
from gateaudit.reports.questions.findings import narrowed, requests_of, trends
from gateaudit.reports.questions.traffic import timeline

BUCKETS = 100
chosen = context.current()
audit = chosen.audit
with st.container(horizontal=True, vertical_alignment="center"):
    st.title("Findings", anchor=False)
    st.download_button(
        "Download the HTML report",
        lambda: to_html(audit),
        "audit.html",
        "text/html",
        on_click="ignore",
    )
st.caption(audit.verdict.headline)
by_rule, by_severity, by_side = st.columns(3)
findings = narrowed(
    audit,
    rules=by_rule.multiselect(
        "Rule", sorted({each.rule for each in audit.findings}), placeholder="any"
    ),
    severities=by_severity.multiselect("Severity", SEVERITIES[::-1], placeholder="any"),
    sides=by_side.multiselect("Whose fault", ["server", "client"], placeholder="either"),
    caller=chosen.caller,
)
if not findings:
    st.info(
        "No finding fits these choices."
        if audit.findings
        else "There are no findings. The Data page shows how much each rule could check."
    )
    st.stop()

widgets.findings_table(findings, "findings")
finding = next(
    (each for each in findings if each.fingerprint == st.session_state.get("finding")), findings[0]
)
with st.container(border=True):
    st.subheader("Evidence", anchor=False)
    widgets.lines(
        [f"{finding.title}: {headline(finding)}", details(finding)[0], f"Fix: {finding.remedy}"]
    )
    hits = trends(audit, BUCKETS)[finding.fingerprint]
    widgets.chart(
        figures.trend(timeline(chosen.everyone, BUCKETS), hits, finding.severity), "trend"
    )
    widgets.table(requests_of(audit, finding, 200), "hits", widgets.open_request, most_rows=6)
