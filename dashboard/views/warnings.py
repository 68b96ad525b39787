"""X-NGENSIA-Operation-Warning and other warning headers, for the administrator."""

import streamlit as st

from gateaudit.core.sql import Row
from gateaudit.dashboard import address, scope
from gateaudit.dashboard.parts import blocks, controls
from gateaudit.dashboard.parts.blocks import Tile
from gateaudit.dashboard.parts.markup import tag
from gateaudit.dashboard.parts.tables import Table
from gateaudit.reports import briefing
from gateaudit.reports.document import cell, counted
from gateaudit.reports.questions.warnings import Warnings

BUCKETS = 100
chosen = scope.current()
blocks.heading("Warnings", chosen.statement)
with st.spinner("Looking for warnings…"):
    warnings = Warnings.of(chosen.view)
totals, coverage = warnings.totals(), warnings.coverage()


def draw_coverage() -> None:
    columns = {"header": "Header", "checked": "Would show in", "responses": "Successful responses"}
    Table("headers", columns).draw(coverage)


def repeats_tile() -> Tile:
    label, unknown = "Commands wrongly repeated", totals["untraceable"]
    lack = f"{counted(unknown, 'warning')} without a logged caller or request body"
    if totals["repeated"]:
        return Tile(
            label, cell(totals["repeated"]), (unknown and f"Not checked: {lack}") or None, "error"
        )
    return Tile(label, "Not checked", lack, "not_checked") if unknown else Tile(label, "0")


def own_warnings(row: Row) -> str:
    choice = {"text": row["reference"]} if tab == "text" else {tab: row[tab]}
    return address.link("warnings", **choice)


if not totals["warnings"]:
    blocks.conclusion(briefing.no_warnings(coverage))
    with blocks.card("headers", "What the logs record"):
        draw_coverage()
    if chosen.sample and chosen.sample != "ngensia":
        other = address.all_of("ngensia")
        blocks.buttons({"Open the sample that has warnings": address.link("warnings", **other)})
    st.stop()

left, right = st.columns([1, 2])
with left, st.container(key="stacked", height="stretch"):
    count = Tile(
        "Warnings",
        cell(totals["warnings"]),
        f"To {counted(totals['callers'], 'caller')}",
        "warning",
    )
    blocks.tiles(count, repeats_tile())
with right, blocks.card("timeline"):
    controls.chart(
        chosen.charts.warnings(warnings.timeline(BUCKETS).to_pylist(), BUCKETS), "warnings"
    )
tabs = {"each": "Each warning", "text": "By text", "caller": "By caller", "route": "By route"}
tab = blocks.tabs(tabs | {"headers": "What the logs record"})
with blocks.card("warnings"):
    if tab == "each":
        if text := address.get("text"):
            blocks.note(
                "Only those with one text. ", tag("a", "Show all", href=address.link(text=""))
            )
        columns = {"time": "Time", "text": "Warning", "correlation_id": "correlationId"}
        columns |= {"caller": "Caller", "route": "Route", "repeated": "Repeated"}
        links = {
            "caller": lambda row: address.link("warnings", caller=row["caller"]),
            "route": lambda row: address.link("warnings", route=row["route"]),
        }
        Table("warnings", columns, links).page(warnings.listed(text), 10)
    elif tab == "headers":
        draw_coverage()
    else:
        columns = {tab: "Warning" if tab == "text" else tab.capitalize(), "warnings": "Warnings"}
        columns |= {"repeated": "Repeated", "first_seen": "First seen", "last_seen": "Last seen"}
        Table(f"by_{tab}", columns, {tab: own_warnings}).page(warnings.by(tab), 10)
