"""The Plotly figures. They take results as they come, and compute nothing."""

import html
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo
from itertools import cycle
from typing import Any

import plotly.graph_objects as go

from gateaudit.core.sql import Row
from gateaudit.core.times import from_us
from gateaudit.reports.escaping import printable
from gateaudit.reports.palette import COLOURS
from gateaudit.reports.wording import shortened
from gateaudit.store.snapshot import Snapshot

Rows = Sequence[Row]
_BLUE, _GREY, _OVER = COLOURS["requests"], COLOURS["reference"], COLOURS["refused"]
# Shades of the colour of a warning, told apart by lightness.
_SERIES = (COLOURS["warning"], "#8c5a00", "#f5d58a", "#b88a3e", "#5c4a26", _GREY)
_PALE = "rgba(43,131,198,0.12)"
_COUNTS = {"rangemode": "tozero", "fixedrange": True, "tickformat": ",~r", "hoverformat": ",.0f"}


def label(text: str) -> str:
    """Plotly renders links and other tags in ticks, legends and hover text."""
    return html.escape(printable(text), quote=False).replace("%{", "% {")


def _figure(traces: Sequence[Any], height: int, **layout: Any) -> go.Figure:
    usual = {
        "height": height,
        "margin": {"l": 0, "r": 8, "t": 26, "b": 0},
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "traceorder": "normal"},
        "showlegend": True,
        "barmode": "overlay",
        "hovermode": "x unified",
        "yaxis": _COUNTS,
        "paper_bgcolor": "rgba(0,0,0,0)",
        "plot_bgcolor": "rgba(0,0,0,0)",
    }
    return go.Figure(traces, usual | layout)


def _with_strip(below: Sequence[int]) -> dict[str, Any]:
    """A second scale underneath, on which a few refusals show beside thousands of requests."""
    top = max([*below, 2])
    return {
        "yaxis": _COUNTS | {"domain": [0.33, 1], "nticks": 4},
        "yaxis2": _COUNTS | {"domain": [0, 0.24], "range": [0, top * 1.1], "tickvals": [0, top]},
        "hoversubplots": "axis",
    }


@dataclass(frozen=True)
class Charts:
    """Charts over the time of one snapshot, in its zone."""

    snapshot: Snapshot

    @property
    def _zone(self) -> tzinfo:
        return self.snapshot.zone

    def _local(self, time: datetime) -> datetime:
        """Plotly knows no zones."""
        return time.astimezone(self._zone).replace(tzinfo=None)

    def moment(self, shown: str) -> datetime:
        """The time at a place on a chart's axis."""
        return datetime.fromisoformat(shown).replace(tzinfo=self._zone)

    def divided(self, figure: go.Figure, at: datetime) -> go.Figure:
        line = {"color": _GREY, "dash": "dash", "width": 2}
        place = {"x0": self._local(at), "x1": self._local(at), "y0": 0, "y1": 1, "yref": "paper"}
        return figure.add_shape(type="line", line=line, **place)

    def _width(self, buckets: int) -> timedelta:
        return timedelta(microseconds=self.snapshot.extent.bucket_us(buckets))

    def _over_time(
        self, traces: Sequence[Any], height: int, width: timedelta, **layout: Any
    ) -> go.Figure:
        first, last = map(from_us, self.snapshot.extent[1:])
        axis = {
            "type": "date",
            "range": [self._local(first - width * 1.5), self._local(last + width)],
            "anchor": "y2" if "yaxis2" in layout else "y",
        }
        return _figure(traces, height, xaxis=axis, **layout)

    def _points(self, rows: Rows, column: str, name: str) -> dict[str, Any]:
        times = [self._local(row["time"]) for row in rows]
        return {"x": times, "y": [row[column] for row in rows], "name": name}

    def _bars(
        self, rows: Rows, column: str, name: str, colour: Any, width: timedelta, **more: Any
    ) -> go.Bar:
        size = width.total_seconds() * 820
        return go.Bar(**self._points(rows, column, name), marker_color=colour, width=size, **more)

    def _line(self, rows: Rows, column: str, name: str, colour: str, **line: Any) -> go.Scatter:
        style = {"color": colour, "width": 1.8, **line}
        return go.Scatter(
            **self._points(rows, column, name),
            mode="lines+markers",
            marker={"size": 2.5},
            line=style,
        )

    def _marks(
        self, rows: Rows, column: str, name: str, symbol: str, colour: str, **more: Any
    ) -> go.Scatter:
        outline = {"color": colour, "width": 1.5}
        marker = {"symbol": symbol, "color": colour, "size": 8, "line": outline}
        return go.Scatter(**self._points(rows, column, name), mode="markers", marker=marker, **more)

    def _earlier(self, rows: Rows, column: str) -> list[go.Scatter]:
        return [self._line(rows, column, "Period before", _GREY, dash="dot")] if rows else []

    def traffic(self, rows: Rows, buckets: int, earlier: Rows = (), height: int = 250) -> go.Figure:
        width = self._width(buckets)
        traces = [
            self._bars(rows, "requests", "Requests", _BLUE, width),
            self._bars(rows, "refused", "Refused", _OVER, width, yaxis="y2"),
            *self._earlier(earlier, "requests"),
        ]
        strip = _with_strip([row["refused"] for row in rows])
        if "status" not in self.snapshot.columns:
            # An empty strip would say that nothing was refused.
            del traces[1]
            strip = {}
        return self._over_time(
            traces, height, width, dragmode="select", selectdirection="h", **strip
        )

    def counts(
        self,
        rows: Rows,
        column: str,
        name: str,
        tone: str,
        buckets: int,
        earlier: Rows = (),
        height: int = 180,
    ) -> go.Figure:
        width = self._width(buckets)
        bars = self._bars(rows, column, name, COLOURS[tone], width)
        is_low = max((row[column] for row in (*rows, *earlier)), default=0) < 4
        scale = _COUNTS | ({"range": [0, 4], "dtick": 1} if is_low else {})
        return self._over_time([bars, *self._earlier(earlier, column)], height, width, yaxis=scale)

    def latency(self, rows: Rows, buckets: int, earlier: Rows = ()) -> go.Figure:
        lines = [
            self._line(rows, "p95_ms", "95th percentile", _BLUE),
            self._line(rows, "p50_ms", "Median", COLOURS["info"]),
            *self._earlier(earlier, "p95_ms"),
        ]
        scale = _COUNTS | {"ticksuffix": " ms"}
        return self._over_time(lines, 180, self._width(buckets), yaxis=scale)

    def heat_map(self, rows: Rows, names: Sequence[str], buckets: int) -> go.Figure:
        """Squares, not a Plotly heat map, which cannot be clicked."""
        by_share = any(row["peak_share"] is not None for row in rows)
        key = "peak_share" if by_share else "peak"

        def squares(own: Rows, name: str, **marker: Any) -> go.Scatter:
            return go.Scatter(
                x=[self._local(row["time"]) for row in own],
                y=[names.index(row["name"]) for row in own],
                name=name,
                mode="markers",
                marker={"symbol": "square", "size": 12, **marker},
                text=[f"{label(e['name'])}: {e['peak']:,} in its fullest window" for e in own],
                hovertemplate="%{text}<br>%{x}<extra></extra>",
            )

        over = [row for row in rows if (row["peak_share"] or 0) > 1]
        within = [row for row in rows if (row["peak_share"] or 0) <= 1]
        shades = {
            "color": [row[key] or 0 for row in within],
            "colorscale": [(0, _PALE), (1, _BLUE)],
            "cmin": 0,
            "cmax": 1 if by_share else None,
        }
        traces = [
            squares(within, f"Deeper is {'nearer the limit' if by_share else 'busier'}", **shades),
            squares(over, "Over the limit", color=_OVER),
        ]
        scale = {
            "tickvals": list(range(len(names))),
            "ticktext": [label(shortened(each, 28)) for each in names],
            "range": [len(names) - 0.3, -0.7],
            "showgrid": False,
            "zeroline": False,
            "fixedrange": True,
        }
        height = max(80 + 18 * len(names), 130)
        return self._over_time(
            traces, height, self._width(buckets), yaxis=scale, hovermode="closest"
        )

    def use_of_limit(self, windows: Rows) -> go.Figure:
        width = timedelta(microseconds=windows[0]["width_us"])
        over = [e for e in windows if e["quota"] is not None and e["used"] > e["quota"]]
        within = [each for each in windows if each not in over]
        refused, simulated = ([e for e in windows if e[key]] for key in ("refused", "simulated"))
        traces = [
            self._bars(within, "used", "Fullest window", _BLUE, width),
            self._bars(over, "used", "Over the limit", _OVER, width),
            self._marks(refused, "refused", "Refused in the log", "circle", _OVER, yaxis="y2"),
            self._marks(
                simulated, "simulated", "By this limit in the replay", "x-thin", _GREY, yaxis="y2"
            ),
        ]
        if (quota := windows[0]["quota"]) is not None:
            ends = [{**windows[0], "time": windows[0]["time"] - width}, windows[-1]]
            limits = [*ends[:1], *windows, {**ends[1], "time": ends[1]["time"] + width}]
            line = self._line(limits, "quota", f"Limit ({quota:,})", _GREY, dash="dash", shape="hv")
            traces.append(line.update(mode="lines"))
        strip = _with_strip([max(each["refused"], each["simulated"]) for each in windows])
        strip["yaxis2"]["range"][1] *= 1.2
        return self._over_time(traces, 270, width, **strip)

    def warnings(self, rows: Rows, buckets: int) -> go.Figure:
        width = self._width(buckets)
        bars = [
            self._bars(
                [e for e in rows if e["text"] == text], "warnings", label(text[:60]), colour, width
            )
            for text, colour in zip(dict.fromkeys(e["text"] for e in rows), cycle(_SERIES))
        ]
        return self._over_time(bars, 180, width, barmode="stack")

    def refusals(self, before: Rows, after: Rows, buckets: int) -> go.Figure:
        series = [(before, "limited", "Refused today", _GREY), (after, "limited", "Refused", _OVER)]
        if any(row["delayed"] for row in after):
            series.append((after, "delayed", "Delayed", COLOURS["delayed"]))
        width = self._width(buckets)
        part = width / len(series)
        bars = [
            self._bars(*each, part, offset=(part * n - width / 2).total_seconds() * 1000)
            for n, each in enumerate(series)
        ]
        return self._over_time(bars, 210, width)


def curve(points: Sequence[tuple[int, float, int]], marked: int) -> go.Figure:
    """Each point is a quota, the share that it refuses, and how many callers."""
    quotas, shares, callers = zip(*points, strict=True)
    line = go.Scatter(
        x=quotas,
        y=shares,
        customdata=callers,
        mode="lines+markers",
        line_color=_OVER,
        hovertemplate="A limit of %{x:,}: %{y:.2%} refused, %{customdata:,} callers<extra></extra>",
    )
    scale = {"title": "Requests refused", "tickformat": ".1%", "rangemode": "tozero"}
    across = {"title": "Limit", "tickformat": ","}
    figure = _figure([line], 260, showlegend=False, hovermode="closest", xaxis=across, yaxis=scale)
    return figure.add_vline(marked, line_dash="dot", line_color=_GREY)
