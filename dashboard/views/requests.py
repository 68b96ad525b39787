"""Find a request, and see why it was admitted or refused."""

from typing import Any

import streamlit as st

from gateaudit.core.errors import PolicyError
from gateaudit.dashboard import context, widgets
from gateaudit.replay.whatif.explain import explain
from gateaudit.reports.document import cell
from gateaudit.reports.questions.lookup import search
from gateaudit.reports.simulation import explanation_blocks

LISTED = 500
chosen = context.current()
st.title("Requests", anchor=False)
by_id, by_route, by_status = st.columns([3, 2, 1])
in_url: dict[str, Any] = {"bind": "query-params", "type": "search"}
found, total = search(
    chosen.view,
    LISTED,
    text=by_id.text_input(
        "Request id, correlation id, caller, address or file:line", key="find", **in_url
    ),
    route=by_route.text_input("Route", key="route", **in_url),
    status=by_status.text_input("Status", key="status", placeholder="429, 5xx", **in_url),
)
if not total:
    st.info(
        "No request fits. Ids must be whole, and the sidebar's time range and caller apply too."
    )
    st.stop()

widgets.table(found, "requests", lambda row: st.session_state.update(request=row["id"]))
st.caption(f"{len(found):,} of {total:,}. Click one for its decision.")
rows = found.to_pylist()
request = (
    rows[0]
    if total == 1
    else next((row for row in rows if row["id"] == st.session_state.get("request")), None)
)
if request:
    with st.container(border=True):
        st.subheader("This request", anchor=False)
        widgets.lines(
            [
                f"Log line: {request['file']}:{request['line']}",
                f"Request id: {cell(request['request_id'])}",
                f"Correlation id: {cell(request['correlation_id'])}",
            ]
        )
        try:
            with st.spinner("Replaying up to it…"):
                widgets.document(
                    explanation_blocks(explain(chosen.snapshot, chosen.policy, request["id"]))
                )
        except PolicyError as error:
            widgets.lines([f"No decision can be shown: {error}"])
