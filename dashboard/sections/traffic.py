"""The tiles and charts of a scope's traffic, as several pages show them."""

from dataclasses import replace
from datetime import datetime
from typing import Any

import streamlit as st

from gateaudit.core.buckets import bucket_around
from gateaudit.core.sql import Row
from gateaudit.core.times import from_us
from gateaudit.dashboard import address, scope_bar
from gateaudit.dashboard.parts import blocks, cells, controls
from gateaudit.dashboard.parts.blocks import Tile
from gateaudit.dashboard.scope import Scope
from gateaudit.reports.document import Percent, cell, change
from gateaudit.reports.questions import traffic

BUCKETS = traffic.CHART_BUCKETS
NOT_LOGGED = "Not logged"


class Traffic:
    """Beside the period before, if the range has a start and the store reaches back that far."""

    def __init__(self, scope: Scope) -> None:
        self._scope, self.totals = scope, traffic.totals(scope.view)
        period = traffic.previous_period(scope.everyone.view)
        self._past = period and (replace(scope, time_range=period[0]).view, period[1])

    def _tile(self, label: str, name: str, tone: str, status: str) -> Tile:
        if "status" not in self._scope.snapshot.columns:
            return Tile(label, NOT_LOGGED, "Log the status", "not_checked")
        count = self.totals[name]
        note = f"{Percent(count / self.totals['requests'])} of requests"
        href = address.link("requests", status=status) if count else None
        return Tile(
            label, cell(count), self._change(name) or note, tone if count else "plain", href
        )

    def _change(self, name: str) -> str | None:
        before = traffic.totals(self._past[0])[name] if self._past else None
        if before is not None and before == self.totals[name]:
            return "As in the period before"
        return (moved := change(self.totals[name], before)) and f"{moved} on the period before"

    def count_tiles(self) -> list[Tile]:
        requests = cell(self.totals["requests"])
        served = f"{self.totals['served']:,} served" * ("status" in self._scope.snapshot.columns)
        return [
            Tile(
                "Requests",
                requests,
                self._change("requests") or served,
                href=address.link("requests"),
            ),
            self._tile("Refused", "refused", "refused", "refused"),
            self._tile("Server errors", "errors", "error", "errors"),
        ]

    def latency_tile(self) -> Tile:
        label, slow = "Latency, 95th percentile", self.totals["p95_ms"]
        if slow is None:
            return Tile(label, NOT_LOGGED, "Log the request time", "not_checked")
        median = f"Median {cells.milliseconds(self.totals['p50_ms'])}, of all requests"
        return Tile(label, cells.milliseconds(slow), self._change("p95_ms") or median)

    def _timelines(self) -> tuple[list[Row], list[Row]]:
        view, past = self._scope.view, self._past
        earlier = past and traffic.timeline(past[0], BUCKETS, beside=view, shift_us=past[1])
        return traffic.timeline(view, BUCKETS).to_pylist(), earlier.to_pylist() if earlier else []

    def draw_requests(self, height: int = 230) -> None:
        rows, earlier = self._timelines()
        with blocks.card("traffic", "Traffic and refusals", "Drag across to zoom in"):
            figure = self._scope.charts.traffic(rows, BUCKETS, earlier, height)
            controls.chart(figure, "traffic", self._zoom)

    def draw_errors_and_latency(self) -> None:
        (rows, earlier), charts = self._timelines(), self._scope.charts
        left, right = st.columns(2)
        with left, blocks.card("errors", "Server errors"):
            if "status" in self._scope.snapshot.columns:
                figure = charts.counts(rows, "errors", "Server errors", "error", BUCKETS, earlier)
                controls.chart(figure, "errors")
            else:
                blocks.note("Not checked: the logs have no statuses.")
        with right, blocks.card("latency", "Latency"):
            if self.totals["p95_ms"] is None:
                blocks.note("Not checked: the logs have no request times.")
            else:
                controls.chart(charts.latency(rows, BUCKETS, earlier), "latency")

    def _zoom(self, selection: Any) -> None:
        scope = self._scope
        ends = selection.box[0]["x"] if selection.box else [selection.points[0]["x"]] * 2
        times: list[datetime] = sorted(map(scope.charts.moment, ends))
        width = traffic.grid(scope.view, BUCKETS)[0]
        since, until = map(from_us, bucket_around([each.isoformat() for each in times], width))
        address.change(**scope_bar.between(since, until, scope.zone))
