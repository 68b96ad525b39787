"""Each caller's use of its limits, window by window."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from gateaudit.core.buckets import width_us
from gateaudit.core.sql import Row, list_of, literal, private
from gateaudit.core.units import MINUTE
from gateaudit.policies.view import NO_NAME, View
from gateaudit.replay.binding import Binding, bind
from gateaudit.replay.limiter import Limiter
from gateaudit.replay.meter import Meter
from gateaudit.replay.traffic import REFUSED, Batch, Traffic
from gateaudit.reports.questions.traffic import grid

TREND_BUCKETS = 24
_NO_LIMIT = -1
_USED = f"if(limit_position = {_NO_LIMIT}, sum(used), max(used))"
_USE_COLUMNS = dict.fromkeys(
    ("client", "limit_position", "counter", "quota", "window_us", "used", "refused", "simulated"),
    "BIGINT",
)


class Usage:
    """A roll-up with a row for each caller, limit and window, built by one replay.

    Use is the most that the caller's counter held at any of its requests, as `replay/meter.py`
    reads it. Requests under no limit are counted by the minute.
    """

    def __init__(self, view: View) -> None:
        self._view, database, policy = view, view.database, view.policy
        traffic = Traffic.for_limits(view, policy.active_limits)
        bindings = [each for each in bind(traffic, policy) if each.limit.rate]
        parts = database.empty_table("uses_by_batch", _USE_COLUMNS)
        for table in _uses(traffic, bindings, view):
            parts.append(
                f"""
                SELECT client, limit_position, counter, quota, window_us,
                    {_USED} AS used,
                    count_if(refused) AS refused, count_if(simulated) AS simulated
                FROM uses
                GROUP BY client, limit_position, counter, quota, window_us
                """,
                uses=table,
            )
        self._windows = database.table_of(
            "windows",
            f"""
            SELECT client, limit_position, nullif(quota, -1) AS quota, window_us,
                {_USED}::BIGINT AS used, sum(refused)::BIGINT AS refused,
                sum(simulated)::BIGINT AS simulated
            FROM {parts}
            GROUP BY client, limit_position, counter, quota, window_us
            ORDER BY client, window_us
            """,
        )
        self._limits = {each.position: each.limit for each in bindings}
        clients = traffic.clients[1]
        self._names = database.table_of(
            "client_names",
            f"SELECT client, coalesce(caller, client_ip, {literal(NO_NAME)}) AS name FROM clients",
            clients=clients.append_column("client", pa.array(np.arange(len(clients)))),
        )
        self._callers = database.table_of("callers", self._callers_sql())

    @staticmethod
    def of(view: View) -> "Usage":
        return view.snapshot.memo.get(
            ("usage", view.table, view.policy.limits_key), lambda: Usage(view)
        )

    def _callers_sql(self) -> str:
        view = self._view
        width, first, last = grid(view, TREND_BUCKETS)
        names = list_of(each.name for each in view.policy.active_limits).cast("VARCHAR[]")
        return f"""
            WITH peaks AS (
                SELECT name, unnest(arg_max(struct_pack(peak := used, quota, limit_position),
                    (coalesce(used / (quota + 1e-9), -1), used)))
                FROM {self._windows} JOIN {self._names} USING (client) GROUP BY name
            ), buckets AS (
                SELECT name, time_us // {width} AS bucket, count(*) AS requests, max(tier) AS tier,
                    count(*) FILTER ({view.refused}) AS refused FROM {view} GROUP BY 1, 2
            )
            SELECT name, tier, ({names})[nullif(limit_position, {_NO_LIMIT}) + 1] AS "limit",
                quota, peak, peak / nullif(quota, 0) AS peak_share, requests, refused, trend,
                {first} AS first, {last} AS last
            FROM (
                SELECT name, max(tier) AS tier, sum(requests)::BIGINT AS requests,
                    sum(refused)::BIGINT AS refused, map(list(bucket), list(requests)) AS trend
                FROM buckets GROUP BY name
            ) JOIN peaks USING (name) ORDER BY peak_share DESC NULLS LAST, peak DESC, name
        """

    @property
    def count(self) -> int:
        return int(self._view.remembered(f"SELECT count(*) FROM {self._callers}")[0][0].as_py())

    def callers(self, most: int, search: str = "") -> pa.Table:
        """The nearest to their limits first."""
        trend = "list_transform(range(first, last + 1), lambda bucket: coalesce(trend[bucket], 0))"
        return self._view.database.arrow(
            f"SELECT * EXCLUDE (first, last) REPLACE ({trend} AS trend) FROM (FROM {self._callers} "
            f"WHERE contains(lower(name || ' ' || coalesce(tier, '')), {literal(search.lower())}) "
            f"LIMIT {most})"
        )

    def caller(self, name: str) -> Row | None:
        found = self._view.database.rows(f"FROM {self._callers} WHERE name = {literal(name)}")
        return found[0] if found else None

    def heat(self, callers: int, buckets: int) -> pa.Table:
        """The fullest window in each bucket of time: never an average, which would hide a spike."""
        width = grid(self._view, buckets)[0]
        return self._view.remembered(
            f"""
            SELECT name, make_timestamptz(window_us // {width} * {width}) AS time,
                max(used) AS peak,
                max(used / nullif(quota, 0)) AS peak_share
            FROM {self._windows} JOIN {self._names} USING (client)
            WHERE name IN (SELECT name FROM {self._callers} LIMIT {callers}) GROUP BY ALL
            ORDER BY time
            """
        )

    def windows(self, name: str, most: int) -> dict[str, pa.Table]:
        """For each limit, the caller's windows. Where they are too many, each bucket's fullest."""
        snapshot = self._view.snapshot
        own = f"client IN (SELECT client FROM {self._names} WHERE name = {private(name)})"
        found = {}
        for row in snapshot.database.rows(
            "SELECT limit_position, count(*) AS windows, "
            "max(window_us) - min(window_us) AS span_us "
            f"FROM {self._windows} WHERE {own} GROUP BY 1 ORDER BY sum(used) DESC, 1"
        ):
            limit = self._limits.get(row["limit_position"])
            period = limit.period_us if limit else MINUTE
            width = width_us(row["span_us"], most) if row["windows"] > most else 1
            found[limit.name if limit else "no limit"] = snapshot.database.arrow(
                f"""
                SELECT make_timestamptz(arg_max(window_us, used)) AS time, max(used) AS used,
                    max(quota) AS quota, max(refused) AS refused, max(simulated) AS simulated,
                    {max(period, row["span_us"] // most)} AS width_us
                FROM {self._windows} WHERE {own} AND limit_position = {row["limit_position"]}
                GROUP BY window_us // {width} ORDER BY time
                """
            )
        return found


def _uses(traffic: Traffic, bindings: list[Binding], view: View) -> Iterator[pa.Table]:
    policy, clients = view.policy, traffic.clients[0]
    whole = Limiter.bound(bind(traffic, policy), traffic.requests)
    meters = [Meter(traffic, bindings, each) for each in bindings]
    unlimited = ~np.logical_or.reduce(
        [np.zeros(len(clients), bool), *(each.applies for each in bindings)]
    )

    def table(batch: Batch, simulated: np.ndarray, **columns: np.ndarray | int) -> pa.Table:
        refused = batch.logged == REFUSED
        own = {name: np.broadcast_to(values, len(batch)).copy() for name, values in columns.items()}
        return pa.table(
            {"client": clients[batch.subject], "refused": refused, "simulated": simulated, **own}
        ).filter(traffic.reported[batch.subject])

    for batch in traffic.batches(1 << 19):
        refuser = whole.decide(batch).limit
        for each, meter in zip(bindings, meters, strict=True):
            readings = meter.read(batch)
            own = batch[readings.rows]
            yield table(
                own,
                refuser[readings.rows] == each.position,
                limit_position=each.position,
                counter=each.keys[own.subject],
                quota=readings.capacity,
                window_us=readings.window_us,
                used=readings.used,
            )
        rows = unlimited[batch.subject]
        minutes = batch.time_us[rows] // MINUTE * MINUTE
        yield table(
            batch[rows],
            refuser[rows] >= 0,
            limit_position=_NO_LIMIT,
            counter=0,
            quota=-1,
            window_us=minutes,
            used=1,
        )
