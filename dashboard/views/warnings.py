"""X-NGENSIA-Operation-Warning and other warning headers, for the administrator."""

import streamlit as st

from gateaudit.dashboard import context, widgets
from gateaudit.reports import figures
from gateaudit.reports.document import cell
from gateaudit.reports.questions.warnings import Warnings

BUCKETS, LISTED = 150, 1000
chosen = context.current()
warnings = Warnings.of(chosen.view)
totals = warnings.totals()
with st.container(horizontal=True, vertical_alignment="center"):
    st.title("Warnings", anchor=False)
    if totals["warnings"]:
        widgets.csv_download("Export for the administrator", "warnings.csv", warnings.everything)
if not totals["warnings"]:
    if warnings.are_logged:
        st.success("No successful response in this range carries one of these headers.")
    else:
        st.warning(
            "Not checked: the log does not record these response headers. Add them to its format."
        )
    widgets.lines(warnings.headers)
    if chosen.sample:
        st.button(
            "Open the sample that has warnings",
            on_click=lambda: widgets.open_page("warnings", sample="ngensia", caller=""),
        )
    st.stop()

widgets.metrics(
    {
        "Warnings": cell(totals["warnings"]),
        "Callers": cell(totals["callers"]),
        "Commands wrongly repeated": cell(totals["repeated"]),
    }
)
widgets.chart(
    figures.warnings(
        warnings.timeline(BUCKETS), chosen.span, chosen.snapshot.extent.bucket_us(BUCKETS)
    ),
    "warnings",
)
each, by_text, by_caller, by_route = st.tabs(["Each warning", "By text", "By caller", "By route"])
with each:
    listed = warnings.listed(LISTED)
    order = [
        "time",
        "text",
        "correlation_id",
        "caller",
        "repeated",
        "method",
        "route",
        "request_id",
        "file",
        "line",
        "header",
    ]
    widgets.table(
        listed.select(order),
        "each",
        widgets.open_request,
        labels={"correlation_id": "correlationId"},
    )
    st.caption(
        f"{len(listed):,} of {totals['warnings']:,}. Click one to see its request and its log line."
    )
with by_text:
    widgets.table(warnings.by("header", "text"))
with by_caller:
    widgets.table(
        warnings.by("caller"),
        "by-caller",
        lambda row: widgets.open_page("warnings", caller=row["caller"]),
    )
with by_route:
    widgets.table(
        warnings.by("method", "route"),
        "by-route",
        lambda row: widgets.open_page("requests", route=row["route"] or "", find=""),
    )
