"""Routes that came or went, that fail or refuse more, or that became slower."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping

import pyarrow as pa

from gateaudit.audit.choosing import ROUTE
from gateaudit.core.sql import Row
from gateaudit.policies.rule_settings import Severity
from gateaudit.reports.document import Percent, counted
from gateaudit.reports.questions.changes.evidence import Counts, has_risen, is_one_sided
from gateaudit.reports.questions.changes.sides import LEAST_REQUESTS, Side, total
from gateaudit.reports.results.diff import Change, Kind
from gateaudit.reports.wording import lapse

_RISES: dict[str, tuple[Kind, Severity, str, float, float]] = {
    # What it is called, and by what factor its odds and by how much its share must have risen.
    "errors": ("more_errors", "error", "server errors", 2, 0.005),
    "client_errors": ("more_errors", "warning", "client errors", 2, 0.05),
    "refused": ("more_refusals", "warning", "refusals", 2.5, 0.01),
}
_LEAST_SLICES = 3
_OUTAGE = 50
"""So many server errors, at ten times the old share, count even if they came in one burst."""
_SLOWER = (("the median time", 1.5, 5), ("the 95th percentile", 2, 50))
"""By what factor and by how many milliseconds each must have risen."""


class Routes:
    def __init__(self, old: Side, new: Side) -> None:
        self._old, self._new = old, new
        self._names = sorted({*old.busy_routes(), *new.busy_routes()})
        self._before, self._after = old.slices_of(self._names), new.slices_of(self._names)
        self.compared = [
            name
            for name in self._names
            if min(total(self._before[name]), total(self._after[name])) >= LEAST_REQUESTS
        ]
        self.too_quiet = max(old.route_count(), new.route_count()) - len(self.compared)

    def changes(self) -> Iterator[Change]:
        risen = set()
        for name in self._names:
            before, after = self._before[name], self._after[name]
            if change := self._gone(name, before, after) or self._added(name, before, after):
                risen |= {"errors", "client_errors"} if change.severity == "error" else set()
                yield change
            elif before and after:
                for measure in _RISES:
                    if change := _rise(name, measure, before, after, len(self.compared)):
                        risen.add(measure)
                        yield change
        # What is spread thinly over many routes shows only in the whole.
        for measure in (each for each in ("errors", "refused") if each not in risen):
            if change := _rise(None, measure, self._old.whole, self._new.whole, 2):
                yield change
        yield from self._slower()

    def _gone(self, name: str, before: list[Row], after: list[Row]) -> Change | None:
        served, missing = total(before, "served"), total(after, "missing")
        if served <= total(before, "missing"):
            return None
        # A few may still have been served while the release rolled out.
        if missing > 10 * total(after, "served") and self._has_risen("missing", before, after):
            text = f"it was served, and now answers that it does not exist ({missing:,} times)"
            return Change(
                kind="route_gone", severity="error", route=name, requests=missing, text=text
            )
        # A job that ran once is no route that has gone.
        was_steady = 2 * sum(each["served"] > 0 for each in before) >= len(self._old.whole)
        if not after and was_steady and self._only_in(served, self._old, self._new):
            text = f"it served {counted(served, 'request')}, and now gets none"
            return Change(
                kind="route_gone", severity="warning", route=name, requests=served, text=text
            )
        return None

    def _added(self, name: str, before: list[Row], after: list[Row]) -> Change | None:
        served = total(after, "served")
        if total(before, "served") or total(before) > total(before, "missing"):
            return None
        is_spread = sum(each["served"] > 0 for each in after) >= min(
            _LEAST_SLICES, len(self._new.whole)
        )
        is_new = self._only_in(served, self._new, self._old) and (is_spread or served >= 30)
        if not is_new and not (before and self._has_risen("served", before, after)):
            return None
        text = f"it served {counted(served, 'request')}, and none before"
        return Change(kind="route_added", severity="info", route=name, requests=served, text=text)

    def _only_in(self, count: int, own: Side, other: Side) -> bool:
        return is_one_sided(count, own.snapshot.requests, other.snapshot.requests, len(self._names))

    def _has_risen(self, measure: str, before: list[Row], after: list[Row]) -> bool:
        return has_risen(_counts(before, measure), _counts(after, measure), len(self.compared))

    def _slower(self) -> Iterator[Change]:
        if self._old.is_timed.is_absent or self._new.is_timed.is_absent:
            return
        before, after = (_quantiles(each, self.compared) for each in (self._old, self._new))
        left = sorted(before.keys() & after.keys())
        for place, (label, factor, least_ms) in enumerate(_SLOWER):
            pairs = {name: (before[name][place], after[name][place]) for name in left}
            # Is the share of requests above a time between the two beyond chance?
            bars = {
                name: math.sqrt((old + 1) * (new + 1)) - 1
                for name, (old, new) in pairs.items()
                if new >= max(factor * old, old + least_ms)
            }
            old_counts, new_counts = (_above(each, bars) for each in (self._old, self._new))
            for name in bars:
                if has_risen(old_counts[name], new_counts[name], 2 * len(self.compared)):
                    left.remove(name)
                    old, new = pairs[name]
                    yield Change(
                        kind="slower",
                        severity="warning",
                        route=name,
                        before=old,
                        after=new,
                        requests=sum(count for count, _ in new_counts[name]),
                        text=f"{label} rose from {lapse(old / 1000)} to {lapse(new / 1000)}",
                    )


def _counts(slices: list[Row], measure: str) -> Counts:
    return [(each[measure], each["answered"]) for each in slices if each["answered"]]


def _rise(
    route: str | None, measure: str, before: list[Row], after: list[Row], comparisons: int
) -> Change | None:
    kind, severity, noun, factor, least = _RISES[measure]
    count, answered = total(after, measure), total(before, "answered")
    if not count or not answered:
        return None
    old, new = total(before, measure) / answered, count / total(after, "answered")
    if new * (1 - old) < factor * old * (1 - new) or new < old + least:
        return None
    # One client that overdid it once can be all of a quiet route's traffic.
    if measure == "refused" and sum(each[measure] > 0 for each in after) < _LEAST_SLICES:
        return None
    is_outage = (
        measure == "errors" and count >= _OUTAGE and new * answered >= 10 * (old * answered + 1)
    )
    if not (is_outage or has_risen(_counts(before, measure), _counts(after, measure), comparisons)):
        return None
    text = f"{noun} rose from {Percent(old)} to {Percent(new)} of the requests ({count:,})"
    return Change(
        kind=kind, severity=severity, route=route, before=old, after=new, requests=count, text=text
    )


def _quantiles(side: Side, routes: list[str]) -> dict[str, list[float]]:
    rows = side.view.database.rows(
        f"""
        SELECT {ROUTE} AS own, quantile_disc(duration_ms, [0.5, 0.95]) AS ms FROM {side.view}
        WHERE {side.is_timed} AND {ROUTE} IN (FROM wanted) GROUP BY 1
        """,
        wanted=pa.table({"name": pa.array(routes, pa.string())}),
    )
    return {each["own"]: each["ms"] for each in rows}


def _above(side: Side, bars: Mapping[str, float]) -> Mapping[str, Counts]:
    found = defaultdict[str, list[tuple[int, int]]](list)
    if bars:
        for row in side.view.database.rows(
            f"""
            SELECT own, count(*) FILTER (duration_ms > bar) AS above, count(*) AS requests
            FROM {side.view} JOIN bars ON own = {ROUTE}
            WHERE {side.is_timed} GROUP BY own, {side.slice} ORDER BY {side.slice}
            """,
            bars=pa.table({"own": list(bars), "bar": list(bars.values())}),
        ):
            found[row["own"]].append((row["above"], row["requests"]))
    return found
