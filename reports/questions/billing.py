"""Exact counts for each day or month, to bill or to plan from."""

from collections.abc import Iterable, Iterator
from typing import Literal

import numpy as np
import pyarrow as pa

from gateaudit.audit.choosing import ROUTE
from gateaudit.core.arrays import Flags, Integers
from gateaudit.core.sql import Row, Sql, Table, call, column, list_of, select
from gateaudit.core.times import to_us
from gateaudit.policies.model import Policy
from gateaudit.policies.named_requests import NO_NAME
from gateaudit.policies.view import View
from gateaudit.replay.binding import Binding, bind, unchecked_subjects
from gateaudit.replay.charges import logged_traffic
from gateaudit.replay.meter import Meter
from gateaudit.replay.quotas import Outlook, quota_outlook
from gateaudit.replay.traffic import Traffic, with_past
from gateaudit.reports.document import counted
from gateaudit.reports.questions.periods import SLOT_US, Per, periods_of
from gateaudit.reports.questions.traffic import may_be_refused, outcome_counts, outcomes
from gateaudit.reports.results.base import LogResult
from gateaudit.reports.results.usage import UsageResult
from gateaudit.store.health import health_of
from gateaudit.store.snapshot import Snapshot

By = Literal["caller", "tier", "route"]
NO_TIER = "(none)"

_KEYS: dict[By, Sql] = {
    "caller": column("name"),
    "tier": column("tier").or_else(NO_TIER),
    "route": ROUTE.unless("").or_else(NO_NAME),
}
_COUNTS = ("requests", "served", "refused", "client_errors", "errors", "bytes")
_MEASURES = {
    "position": "BIGINT",
    "subject": "BIGINT",
    "cost": "BIGINT",
    "lacks_cost": "BOOLEAN",
    "share": "DOUBLE",
    "limit_position": "BIGINT",
}
_TOTALS = """sum(cost)::BIGINT AS cost, bool_or(lacks_cost) AS lacks_cost, max(share) AS share,
    arg_max(limit_position, (coalesce(share, -1), -limit_position)) AS limit_position"""


class UsageTable:
    """A row for each period and each caller, tier or route. Counts are the log's own.

    Only `cost` and `peak_share` need the policy's limits, and come from the replay's meters.
    """

    def __init__(self, snapshot: Snapshot, policy: Policy, per: Per, by: By) -> None:
        self.snapshot, self.policy, self.per, self.by = snapshot, policy, per, by
        self.periods, slots = periods_of(snapshot, per)
        self.periods_in_use = len(set(slots.values()))
        self.problems = list(health_of(snapshot).problems)
        self.notes = list(_doubts(View(snapshot, policy)))
        self.quotas: list[Outlook] = []
        self.has_costs = any(each.cost for each in policy.active_limits)
        self._view = view = View(snapshot, policy)
        measures = self._measured()
        names = list_of(each.name for each in policy.active_limits).cast("VARCHAR[]")
        self.table = view.database.table_of(
            "usage",
            f"""
            SELECT period, key AS {by}, requests, served, refused, client_errors, errors, bytes,
                if({self.has_costs} AND lacks_cost IS NOT TRUE, coalesce(cost, 0), NULL) AS cost,
                round(share, 4) AS peak_share, ({names})[limit_position + 1] AS peak_limit, complete
            FROM (
                SELECT position, {_KEYS[by]} AS key, {outcome_counts(view)}
                FROM {view} JOIN slots ON slot = time_us // {SLOT_US} GROUP BY 1, 2
            )
            JOIN periods USING (position) LEFT JOIN {measures} USING (position, key)
            ORDER BY position, requests DESC, key
            """,
            slots=_table(slot=(slots, pa.int64()), position=(slots.values(), pa.int64())),
            periods=_table(
                position=(range(len(self.periods)), pa.int64()),
                period=((each.period for each in self.periods), pa.string()),
                complete=((each.complete for each in self.periods), pa.bool_()),
            ),
        )

    def rows(self) -> pa.RecordBatchReader:
        return self.snapshot.database.stream(f"FROM {self.table}")

    def result(self) -> UsageResult:
        return UsageResult.model_validate(
            {
                **LogResult.about(self.snapshot),
                "problems": self.problems,
                "policy": self.policy.name,
                "per": self.per,
                "by": self.by,
                "timezone": str(self.snapshot.zone),
                "notes": self.notes,
                "periods": self.periods,
                "quotas": self.quotas,
                "rows": self.snapshot.database.rows(f"FROM {self.table}"),
            }
        )

    def leading(self, most: int) -> list[Row]:
        """Of each period its busiest rows, and one that adds up the rest as `others`."""
        sums = ", ".join(f"sum({each})::BIGINT AS {each}" for each in _COUNTS)
        return self.snapshot.database.rows(
            f"""
            SELECT period, any_value({self.by}) AS key, count(*) AS others, {sums},
                if(count(cost) = count(*), sum(cost), NULL)::BIGINT AS cost,
                max(peak_share) AS peak_share, arg_max(peak_limit, peak_share) AS peak_limit
            FROM (
                SELECT *, row_number() OVER (
                    PARTITION BY period ORDER BY requests DESC, {self.by}) AS place
                FROM {self.table}
            )
            GROUP BY period, least(place, {most}) ORDER BY period, min(place)
            """
        )

    def _measured(self) -> Table:
        """For each position of a period and each key: the cost, and the fullest limit."""
        view, label = self._view, f"usage by {self.by}"
        parts, keys = view.database.empty_table("measures", _MEASURES), pa.array([], pa.string())
        if self.snapshot.requests and self.policy.active_limits:
            wide = with_past(view)
            served = outcomes(wide)["served"].is_true()
            traffic = logged_traffic(view, {label: _KEYS[self.by], "served": served})
            bindings, keys = bind(traffic, self.policy), traffic.subjects[label]
            for part in self._parts(traffic, bindings):
                parts.append(
                    f"SELECT position, subject, {_TOTALS} FROM part GROUP BY 1, 2", part=part
                )
            self.quotas = quota_outlook(traffic, bindings)
            self.problems += [e for e in health_of(wide.snapshot).damage if e not in self.problems]
            if unchecked := int(traffic.counted[unchecked_subjects(traffic, bindings)].sum()):
                self.notes.append(
                    f"the peak, the cost and the quotas leave out {counted(unchecked, 'request')}, "
                    "of which the log lacks what a limit reads"
                )
        return view.database.table_of(
            "measures_by_key",
            f"SELECT position, key, {_TOTALS} FROM {parts} JOIN keys USING (subject) GROUP BY 1, 2",
            keys=pa.table({"subject": np.arange(len(keys)), "key": keys}),
        )

    def _parts(self, traffic: Traffic, bindings: list[Binding]) -> Iterator[pa.Table]:
        starts = np.array([to_us(each.start) for each in self.periods])
        meters = {e.position: Meter(traffic, bindings, e) for e in bindings if e.applies.any()}
        costs, lacks_cost = _costs(traffic, self.policy)
        for batch in traffic.batches():
            shares, fullest = np.full(len(batch), -1.0), np.zeros(len(batch), np.int64)
            for position, meter in meters.items():
                read, own = meter.read(batch), np.full(len(batch), -1.0)
                own[read.rows] = read.used / np.maximum(read.capacity, 1)
                shares, fullest = np.maximum(shares, own), np.where(own > shares, position, fullest)
            columns = [
                np.searchsorted(starts, batch.time_us, "right") - 1,
                batch.subject,
                costs[batch.subject],
                lacks_cost[batch.subject],
                pa.array(shares, mask=shares < 0),
                pa.array(fullest, mask=shares < 0),
            ]
            yield pa.table(columns, list(_MEASURES)).filter(traffic.reported[batch.subject])


def _costs(traffic: Traffic, policy: Policy) -> tuple[Integers, Flags]:
    """What a served request costs under the first limit with a `cost` that it fits."""
    amounts, is_open = np.zeros(len(traffic.requests), np.int64), traffic.flags("served")
    unknown = np.zeros_like(is_open)
    for limit in (each for each in policy.active_limits if each.cost):
        (fits, may_fit), (own, lacks) = traffic.matches(limit), traffic.costs(limit)
        amounts = np.where(is_open & fits, own, amounts)
        unknown |= is_open & (may_fit | fits & lacks)
        is_open &= ~fits
    return amounts, unknown


def _doubts(view: View) -> Iterator[str]:
    """What may make a count differ from the gateway's."""
    snapshot = view.snapshot
    if lines := health_of(snapshot).rejected_lines:
        yield f"{counted(lines, 'line')} could not be read, and may have been requests"
    doubts = {
        "the log does not show who sent {}, for which addresses stand in": view["caller_kind"].eq(
            "unknown"
        ),
        "the log has no status for {}, so they do not count as served": view["status"].is_null(),
        "{} with 429 or 503 count as errors, though a limit may have refused them": may_be_refused(
            view
        ),
    }
    counts = view.database.row(
        select(
            {f"n{n}": call("count_if", e.is_true()) for n, e in enumerate(doubts.values())}, view
        )
    )
    for text, count in zip(doubts, counts.values(), strict=True):
        if count:
            yield text.format(counted(count, "request"))
    if len(snapshot.spans) > 1 and not view["request_id"].is_absent:
        twice = view.database.row(
            f"""
            SELECT count(*) AS n FROM (
                SELECT 1 FROM {view} WHERE request_id IS NOT NULL
                GROUP BY hash(request_id, method, path) HAVING min(source) < max(source)
            )
            """
        )["n"]
        if twice:
            yield f"{twice:,} requests have an id that another log has too, and may count twice"


def _table(**columns: tuple[Iterable[object], pa.DataType]) -> pa.Table:
    return pa.table({name: pa.array(list(each), kind) for name, (each, kind) in columns.items()})
