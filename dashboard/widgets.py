"""What pages draw with.

Text from a log goes only into `st.text`, tables and escaped figures. Nearly every other Streamlit
element renders Markdown, which would let a log make the browser fetch a URL.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import plotly.graph_objects as go
import pyarrow as pa
import streamlit as st

from gateaudit.audit.findings import Finding
from gateaudit.core.sql import Row
from gateaudit.reports.audit import headline
from gateaudit.reports.data import csv_text
from gateaudit.reports.document import Document, Table, cell, to_text
from gateaudit.reports.escaping import printable
from gateaudit.reports.palette import COLOURS

_SEVERITY_SIGNS = {"error": "■ error", "warning": "▲ warning", "info": "● info"}
_COLUMNS: dict[str, Any] = {
    "id": None,
    "fingerprint": None,
    "peak_share": st.column_config.ProgressColumn(
        "peak use", format="percent", step=0.01, min_value=0, max_value=1, color=COLOURS["requests"]
    ),
    "trend": st.column_config.BarChartColumn(y_min=0, color=COLOURS["requests"], width="small"),
    **{
        name: st.column_config.DatetimeColumn(
            name.replace("_", " "), format="MMM D, HH:mm:ss", timezone="UTC"
        )
        for name in ("time", "first_seen", "last_seen")
    },
}


def open_page(page: str, **choices: str) -> None:
    """For callbacks, which run before the sidebar is drawn and so may change it."""
    st.session_state.update(choices, next_page=page)


def open_caller(row: Row) -> None:
    open_page("callers", caller=row.get("name") or row.get("caller") or row.get("client_ip") or "")


def open_request(row: Row) -> None:
    open_page("requests", find=f"{row['file']}:{row['line']}", route="", status="")


def _clicks(key: str) -> str:
    """A new key after each click clears the selection, so the same row can be clicked again."""
    return f"{key}-{st.session_state.get('clicks', 0)}"


def _clicked() -> None:
    st.session_state["clicks"] = st.session_state.get("clicks", 0) + 1


def table(
    rows: pa.Table | Sequence[Row],
    key: str = "",
    on_click: Callable[[Row], None] | None = None,
    *,
    labels: Mapping[str, str | None] | None = None,
    most_rows: int = 10,
) -> None:
    """`labels` renames columns, or hides them with None. Those that the log lacks hide too."""
    data = rows if isinstance(rows, pa.Table) else pa.Table.from_pylist(rows)
    own_key = _clicks(key)

    def select() -> None:
        if on_click and (cells := st.session_state[own_key].selection.cells):
            _clicked()
            on_click(data.slice(cells[0][0], 1).to_pylist()[0])

    empty = {name: None for name in data.column_names if data[name].null_count == len(data) > 0}
    config = {name: name.replace("_", " ") for name in data.column_names}
    config = {**config, **_COLUMNS, **(labels or {}), **empty}
    clicks: dict[str, Any] = (
        {"key": own_key, "on_select": select, "selection_mode": "single-cell"} if on_click else {}
    )
    st.dataframe(
        data,
        hide_index=True,
        column_config=config,
        row_height=30,
        placeholder="",
        height=min(len(data), most_rows) * 30 + 38,
        **clicks,
    )


def findings_table(findings: Iterable[Finding], key: str, *, brief: bool = False) -> None:
    rows = [
        {
            "severity": _SEVERITY_SIGNS[each.severity],
            "rule": each.rule,
            "requests": each.count,
            "what": headline(each),
            "fingerprint": each.fingerprint,
            **(
                {}
                if brief
                else {"side": each.side, "last_seen": each.last_seen, "state": each.state}
            ),
        }
        for each in findings
    ]
    table(rows, key, lambda row: open_page("findings", finding=row["fingerprint"]))


def chart(figure: go.Figure, key: str, on_select: Callable[[Any], None] | None = None) -> None:
    own_key = _clicks(key)

    def select() -> None:
        selection = st.session_state[own_key].selection
        if on_select and (selection.points or selection.box):
            _clicked()
            on_select(selection)

    clicks: dict[str, Any] = (
        {"on_select": select, "selection_mode": ("points", "box")} if on_select else {}
    )
    st.plotly_chart(figure, key=own_key, config={"displayModeBar": False}, **clicks)


def lines(texts: Iterable[str]) -> None:
    st.text("\n".join(map(printable, texts)))


def document(blocks: Document) -> None:
    """A report that the command line also prints."""
    for block in blocks:
        if isinstance(block, Table) and block.rows:
            header = [each or " " * position for position, each in enumerate(block.header, 1)]
            rows = [dict(zip(header, map(cell, row), strict=True)) for row in block.rows]
            # A nameless last column is a bar of characters, which suits only a terminal.
            table(rows, labels={} if block.header[-1] else {header[-1]: None}, most_rows=12)
        elif not isinstance(block, Table) and (text := to_text([block]).strip()):
            st.text(text)


def metrics(values: Mapping[str, str], deltas: Sequence[str | None] = ()) -> None:
    """Only for numbers that gateaudit has formatted."""
    for position, (column, (label, value)) in enumerate(
        zip(st.columns(len(values)), values.items(), strict=True)
    ):
        delta = deltas[position] if deltas else None
        column.metric(
            label,
            value,
            delta,
            delta_color="off",
            border=True,
            delta_description=delta and "on the period before",
        )


def csv_download(label: str, name: str, rows: Callable[[], pa.RecordBatchReader]) -> None:
    # The mark makes Excel read the file as UTF-8.
    st.download_button(
        label, lambda: "\ufeff" + "".join(csv_text(rows())), name, "text/csv", on_click="ignore"
    )
