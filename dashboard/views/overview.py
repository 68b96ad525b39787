"""Is anything wrong, who is near a limit, and what changed?"""

from typing import Any

import streamlit as st

from gateaudit.core.buckets import bucket_around
from gateaudit.core.errors import CLEAN, FINDINGS
from gateaudit.core.times import from_us
from gateaudit.dashboard import context, stores, widgets
from gateaudit.policies.view import View
from gateaudit.reports import figures
from gateaudit.reports.document import Percent, cell, change
from gateaudit.reports.questions import traffic
from gateaudit.reports.questions.usage import Usage

BUCKETS = 100
chosen = context.current()
view = chosen.view
now, timeline = traffic.totals(view), traffic.timeline(view, BUCKETS)
before = earlier = None
if period := traffic.previous_period(view):
    past = View(stores.snapshot_of(chosen.folder, period[0]), chosen.policy).of_caller(
        chosen.caller
    )
    before, earlier = (
        traffic.totals(past),
        traffic.timeline(past, BUCKETS, beside=view, shift_us=period[1]),
    )


def zoom(selection: Any) -> None:
    ends = selection.box[0]["x"] if selection.box else [selection.points[0]["x"]] * 2
    since, until = bucket_around(sorted(ends), traffic.grid(view, BUCKETS)[0])
    st.session_state.update(since=cell(from_us(since)), until=cell(from_us(until)))


banner = st.container()
widgets.metrics(
    {
        "Requests": cell(now["requests"]),
        f"Refused ({Percent(now['refused'] / max(now['requests'], 1))})": cell(now["refused"]),
        "Server errors": cell(now["errors"]),
        "Latency, p95": "not logged" if now["p95_ms"] is None else f"{now['p95_ms']:,.0f} ms",
    },
    [change(now[key], before[key]) for key in ("requests", "refused", "errors", "p95_ms")]
    if before
    else (),
)
widgets.chart(figures.traffic(timeline, earlier), "traffic", zoom)
hint = "" if before else " A range with data before it is compared with that period."
st.caption(f"Times are UTC. Drag across the chart to zoom in.{hint}")

left, right = st.columns([2, 3])
with left:
    st.subheader("Nearest their limits", anchor=False)
    with st.spinner("Replaying…"):
        nearest = Usage.of(chosen.everyone).callers(6)
    limited = nearest["quota"].null_count < len(nearest)
    shown = nearest.select(["name", "peak_share" if limited else "peak", "refused"])
    widgets.table(
        shown, "nearest", widgets.open_caller, labels={"name": "caller", "peak": "peak a minute"}
    )
    if not limited:
        st.caption("No limit of this policy applies here, so these are the busiest.")

for column, figure in zip(
    st.columns(3),
    (
        figures.counts(timeline, "refused", "refused", "refused", earlier),
        figures.counts(timeline, "errors", "server errors", "error", earlier),
        None if now["p95_ms"] is None else figures.latency(timeline, earlier),
    ),
    strict=True,
):
    with column:
        if figure is None:
            st.info("Log the request time to see latency.")
        else:
            widgets.chart(figure, figure.data[0].name, zoom)

with right:
    st.subheader("Worst findings", anchor=False)
    audit = chosen.audit
    if new := [each for each in audit.findings if each.state == "new"]:
        widgets.findings_table(new[:6], "worst", brief=True)
    else:
        st.write("None among the rules that could be checked.")
unchecked = [
    {"rule": name, "what to log": each.to_log} for name, each in audit.rules.items() if each.to_log
]
clean = banner.info if unchecked else banner.success
show = {CLEAN: clean, FINDINGS: banner.error}.get(audit.exit_code, banner.warning)
show(f"**{audit.verdict.headline}**")
if unchecked or audit.verdict.input_problems or audit.notes:
    st.subheader("Could not be checked", anchor=False)
    widgets.lines([*audit.verdict.input_problems, *audit.notes])
    widgets.table(unchecked)
