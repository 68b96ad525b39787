"""Consumption by token: everyone, or one caller."""

import streamlit as st

from gateaudit.dashboard import context, widgets
from gateaudit.reports import figures
from gateaudit.reports.document import Percent, cell
from gateaudit.reports.questions import lookup
from gateaudit.reports.questions.usage import Usage

LISTED, IN_HEAT_MAP, MOST_RETRIES = 500, 25, 2000
chosen = context.current()
with st.spinner("Replaying…"):
    usage = Usage.of(chosen.everyone)


def everyone() -> None:
    st.title("Consumption by token", anchor=False)
    search = st.text_input(
        "Search",
        placeholder="name, fingerprint, address or tier",
        type="search",
        label_visibility="collapsed",
    )
    callers = usage.callers(LISTED, search)
    labels = {"name": "caller", "quota": "allows", "refused": "429s"}
    widgets.table(callers, "callers", widgets.open_caller, labels=labels)
    st.caption(
        f"{len(callers):,} of {usage.count:,}. Peak is the fullest window, "
        "refused attempts included. Click a row for more."
    )
    if chosen.snapshot.columns.isdisjoint({"caller"}):
        st.info(
            "This log names no callers, so addresses stand in. "
            "Log the API key or the consumer's name."
        )
    st.subheader("The fullest window over time", anchor=False)
    names = usage.callers(IN_HEAT_MAP)["name"].to_pylist()
    figure = figures.heat_map(usage.heat(IN_HEAT_MAP, 60), names, chosen.span)
    widgets.chart(
        figure,
        "heat",
        lambda selection: widgets.open_caller({"name": names[selection.points[0]["y"]]}),
    )


def one(name: str) -> None:
    with st.container(horizontal=True, vertical_alignment="center"):
        st.title("Caller", anchor=False, width="content")
        st.code(name, language=None, width="content")
        st.space("stretch")
        st.button("Try another limit", on_click=widgets.open_page, args=["what_if"], type="primary")
        st.button("Its requests", on_click=widgets.open_page, args=["requests"])
        st.button(
            "All callers", on_click=widgets.open_page, args=["callers"], kwargs={"caller": ""}
        )
    if (caller := usage.caller(name)) is None:
        st.info(
            "No caller has this name in this time range. Choose one from the list of all callers."
        )
        return
    of_limit = f" of {caller['quota']:,}" if caller["quota"] is not None else " a minute"
    peak_label = (
        f"Peak use ({Percent(caller['peak_share'])})" if caller["peak_share"] else "Peak use"
    )
    widgets.metrics(
        {
            "Requests": cell(caller["requests"]),
            "Logged 429s": cell(caller["refused"]),
            peak_label: f"{caller['peak']:,}{of_limit}",
        }
    )
    for limit, windows in usage.windows(name, 400).items():
        widgets.lines([f"Use in each window: {limit}"])
        widgets.chart(figures.use_of_limit(windows), f"use-{limit}")
    left, right = st.columns([2, 3])
    with left:
        st.subheader("Routes", anchor=False)
        widgets.table(
            lookup.routes(chosen.view, 50),
            "routes",
            lambda row: widgets.open_page("requests", route=row["route"] or "", find=""),
        )
    with right:
        st.subheader("Retries after a refusal", anchor=False)
        if len(timeline := lookup.retry_timeline(chosen.view, MOST_RETRIES)):
            widgets.chart(figures.retries(timeline), "retries")
            widgets.csv_download(
                "Download the timeline for this customer", "retries.csv", timeline.to_reader
            )
        else:
            st.write("This caller was never refused.")


if chosen.caller:
    one(chosen.caller)
else:
    everyone()
