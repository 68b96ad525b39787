"""The Plotly figures. They take results as they come, and compute nothing."""

import html
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

import plotly.graph_objects as go
import pyarrow as pa

from gateaudit.core.sql import Row
from gateaudit.reports.escaping import printable
from gateaudit.reports.palette import BLUE, COLOURS, GREEN, GREY, ORANGE, SKY, VERMILION

Axis = tuple[datetime, datetime]
# Shades of the colour of a warning, told apart by lightness.
_SERIES = (COLOURS["warning"], "#8c5a00", "#f5d58a", "#b88a3e", "#5c4a26", GREY)
# Blue deepens towards the limit, and turns to the colour of a refusal just past it.
_HEAT = [(0, "rgba(43,131,198,0.10)"), (0.8, BLUE), (0.801, ORANGE), (1, ORANGE)]


def label(text: str) -> str:
    """Plotly renders links and other tags in ticks, legends and hover text."""
    return html.escape(printable(text), quote=False).replace("%{", "% {")


def _column(table: pa.Table, name: str) -> list[Any]:
    """Plotly would shift a time with a zone into the viewer's."""
    values = table[name]
    return list((values.cast(pa.timestamp("us")) if name == "time" else values).to_pylist())


def _figure(*traces: Any, height: int = 260, span: Axis | None = None, **layout: Any) -> go.Figure:
    figure = go.Figure(traces)
    figure.update_layout(
        height=height,
        margin={"l": 0, "r": 8, "t": 28, "b": 0},
        legend={"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"},
        showlegend=True,
        barmode="overlay",
        bargap=0.15,
        hovermode="x unified",
        yaxis={"rangemode": "tozero", "fixedrange": True},
    )
    if span:
        margin = (span[1] - span[0]) / 100
        figure.update_xaxes(
            range=[(span[0] - margin).replace(tzinfo=None), (span[1] + margin).replace(tzinfo=None)]
        )
    return figure.update_layout(**layout)


def _bars(table: pa.Table, column: str, name: str, colour: str, **more: Any) -> go.Bar:
    return go.Bar(
        x=_column(table, "time"), y=_column(table, column), name=name, marker_color=colour, **more
    )


def _line(table: pa.Table, column: str, name: str, colour: str, dash: str = "solid") -> go.Scatter:
    line = {"color": colour, "dash": dash, "width": 1.8}
    return go.Scatter(
        x=_column(table, "time"), y=_column(table, column), name=name, mode="lines", line=line
    )


def _earlier(previous: pa.Table | None, column: str) -> list[go.Scatter]:
    return (
        []
        if previous is None
        else [_line(previous, column, "previous period", COLOURS["reference"], "dot")]
    )


def traffic(timeline: pa.Table, previous: pa.Table | None = None) -> go.Figure:
    bars = _bars(timeline, "requests", "requests", COLOURS["requests"])
    refused = _bars(timeline, "refused", "refused", COLOURS["refused"])
    return _figure(
        bars,
        refused,
        *_earlier(previous, "requests"),
        height=230,
        dragmode="select",
        selectdirection="h",
    )


def counts(
    timeline: pa.Table, column: str, name: str, colour: str, previous: pa.Table | None = None
) -> go.Figure:
    figure = _figure(
        _bars(timeline, column, name, COLOURS[colour]), *_earlier(previous, column), height=190
    )
    return (
        figure.update_yaxes(range=[0, 4])
        if max(_column(timeline, column), default=0) < 4
        else figure
    )


def latency(timeline: pa.Table, previous: pa.Table | None = None) -> go.Figure:
    lines = _line(timeline, "p95_ms", "p95 (ms)", BLUE), _line(timeline, "p50_ms", "median", SKY)
    return _figure(*lines, *_earlier(previous, "p95_ms"), height=190).update_yaxes(
        hoverformat=".0f"
    )


def heat_map(heat: pa.Table, names: Sequence[str], span: Axis) -> go.Figure:
    """Squares, not a Plotly heat map, which cannot be clicked."""
    by_share = heat["peak_share"].null_count < len(heat)
    rows = [row for row in heat.to_pylist() if row["name"] in names]
    scale = (
        {"colorscale": _HEAT, "cmax": 1.25} if by_share else {"colorscale": [_HEAT[0], (1, BLUE)]}
    )
    bar = {
        "title": "of limit" if by_share else "a minute",
        "thickness": 10,
        "tickformat": ".0%" if by_share else "",
    }
    colours = [(row["peak_share"] or 0) if by_share else row["peak"] for row in rows]
    squares = go.Scatter(
        x=[row["time"].replace(tzinfo=None) for row in rows],
        y=[names.index(row["name"]) for row in rows],
        mode="markers",
        marker={
            "symbol": "square",
            "size": 14,
            "color": colours,
            "cmin": 0,
            "colorbar": bar,
            **scale,
        },
        text=[f"{label(row['name'])}: {row['peak']:,} in its fullest window" for row in rows],
        hovertemplate="%{text}<br>%{x}<extra></extra>",
    )
    figure = _figure(
        squares,
        height=max(90 + 19 * len(names), 200),
        span=span,
        showlegend=False,
        hovermode="closest",
    )
    ticks = {"tickvals": list(range(len(names))), "ticktext": [label(each[:28]) for each in names]}
    return figure.update_yaxes(
        **ticks, range=[len(names) - 0.3, -0.7], showgrid=False, zeroline=False
    )


def use_of_limit(windows: pa.Table) -> go.Figure:
    rows = windows.to_pylist()
    width = timedelta(microseconds=rows[0]["width_us"])
    span = rows[0]["time"] - 3 * width, rows[-1]["time"] + 3 * width
    bars = _bars(windows, "used", "requests in the window", BLUE, width=width.total_seconds() * 850)
    figure = _figure(bars, height=280, span=span)
    for column, name, symbol, colour in (
        ("refused", "logged 429s", "circle", COLOURS["refused"]),
        ("simulated", "simulated 429s", "x-thin", COLOURS["simulated"]),
    ):
        hit = windows.filter([row[column] > 0 for row in rows])
        _add_marks(figure, hit, column, name, symbol, colour)
    if (quota := rows[0]["quota"]) is not None:
        line = {"color": VERMILION, "dash": "dash", "width": 1.5}
        ends = [each.replace(tzinfo=None) for each in span]
        figure.add_scatter(
            x=ends, y=[quota, quota], name=f"limit ({quota:,})", mode="lines", line=line
        )
    return figure


def _add_marks(
    figure: go.Figure, rows: pa.Table, column: str, name: str, symbol: str, colour: str
) -> None:
    marker = {"symbol": symbol, "color": colour, "size": 8, "line": {"color": colour, "width": 1.5}}
    figure.add_scatter(
        x=_column(rows, "time"), y=_column(rows, column), name=name, mode="markers", marker=marker
    )


def retries(timeline: pa.Table) -> go.Figure:
    figure = _figure(height=220, hovermode="closest", yaxis_title="seconds")
    for verdict, column, name, symbol, colour in (
        (None, "told_to_wait_s", "told to wait", "line-ew", GREY),
        ("waited", "waited_s", "waited", "circle", GREEN),
        ("too early", "waited_s", "retried too early", "triangle-down", VERMILION),
    ):
        own = timeline.filter([verdict in (None, each) for each in timeline["verdict"].to_pylist()])
        _add_marks(figure, own, column, name, symbol, colour)
    return figure


def warnings(timeline: pa.Table, span: Axis, width_us: int) -> go.Figure:
    texts = timeline["text"].to_pylist()
    bars = [
        _bars(
            timeline.filter([each == text for each in texts]),
            "warnings",
            label(text[:60]),
            colour,
            width=width_us / 1200,
        )
        for text, colour in zip(dict.fromkeys(texts), _SERIES, strict=False)
    ]
    return _figure(*bars, height=230, span=span, barmode="stack")


def refusals(before: Sequence[Row], after: Sequence[Row], span: Axis, width_us: int) -> go.Figure:
    def bars(rows: Sequence[Row], name: str, colour: str, offset: float) -> go.Bar:
        times = [row["time"].replace(tzinfo=None) for row in rows]
        size = {"width": width_us / 2200, "offset": offset * width_us / 1000}
        return go.Bar(
            x=times, y=[row["limited"] for row in rows], name=name, marker_color=colour, **size
        )

    both = (
        bars(before, "refused today", COLOURS["refused"], 0),
        bars(after, "under the candidate", COLOURS["simulated"], 0.5),
    )
    return _figure(*both, height=230, span=span)


def curve(
    quotas: Sequence[int], shares: Sequence[float], callers: Sequence[int], marked: int
) -> go.Figure:
    points = go.Scatter(
        x=quotas,
        y=shares,
        customdata=callers,
        mode="lines+markers",
        line_color=COLOURS["simulated"],
        hovertemplate="limit %{x}: %{y:.2%} refused, %{customdata} callers<extra></extra>",
    )
    figure = _figure(
        points, showlegend=False, hovermode="closest", xaxis_title="limit", yaxis_title="refused"
    )
    return figure.update_yaxes(tickformat=".1%").add_vline(marked, line_dash="dot", line_color=GREY)


def trend(times: pa.Table, hits: Sequence[int], severity: str) -> go.Figure:
    return counts(times.append_column("hits", pa.array(hits, pa.int64())), "hits", "hits", severity)
