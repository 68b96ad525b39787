"""Where the data came from, what was rejected, and what to log to check more."""

import streamlit as st

from gateaudit.dashboard import context, widgets
from gateaudit.reports.document import cell
from gateaudit.reports.store import extent_line, lacks, source_rows
from gateaudit.store.health import health_of

chosen = context.current()
snapshot = chosen.snapshot
st.title("Data", anchor=False)
st.caption(extent_line(snapshot) + (". This sample is synthetic." if chosen.sample else ""))
widgets.metrics(
    {
        "Requests": cell(snapshot.requests),
        "Sources": cell(len(snapshot.sources)),
        "Rejected lines": cell(health_of(snapshot).rejected_lines),
    }
)
if health_of(snapshot).problems:
    st.warning("This data cannot prove anything clean.")
if health_of(snapshot).problems or health_of(snapshot).notes:
    widgets.lines([*health_of(snapshot).problems, *health_of(snapshot).notes])

st.subheader("Sources", anchor=False)
widgets.table(source_rows(snapshot, 1000))
if health_of(snapshot).rejected:
    st.subheader("Rejected lines", anchor=False)
    widgets.table([vars(each) for each in health_of(snapshot).rejected])
if missing := lacks(snapshot):
    st.subheader("For a full audit, also log", anchor=False)
    widgets.lines(f"• {each}" for each in missing)

st.subheader("Coverage of each rule", anchor=False)
rules = sorted(chosen.audit.rules.items(), key=lambda each: each[1].covered)
widgets.table(
    [
        {
            "rule": name,
            "status": r.label,
            "checked": r.checked,
            "applicable": r.applicable,
            "cut_bodies": r.cut_bodies,
            "what_to_log": r.to_log,
            "not_checked": r.unchecked_places,
        }
        for name, r in rules
    ],
    most_rows=40,
)
