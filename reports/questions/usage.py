"""Each caller's use of its limits, window by window."""

from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa

from gateaudit.core.sql import FALSE, Row, Sql, Table, list_of, literal, private
from gateaudit.core.units import MINUTE
from gateaudit.policies.model import Policy
from gateaudit.policies.named_requests import NO_NAME
from gateaudit.policies.view import View
from gateaudit.replay.binding import Binding, bind, limited_subjects, unchecked_subjects
from gateaudit.replay.limiter import Limiter
from gateaudit.replay.meter import Meter
from gateaudit.replay.peaks import peak_uses
from gateaudit.replay.traffic import REFUSED, Batch, Traffic
from gateaudit.reports.questions.listing import Listing
from gateaudit.reports.questions.traffic import grid
from gateaudit.store.rollups import by_segment_with_neighbours, until_a_change

TREND_BUCKETS, HEAT_BUCKETS = 24, 60
_NO_LIMIT = -1
_NEAREST_FIRST = "peak_share DESC NULLS LAST, peak DESC, caller"
_USED = f"if(limit_position = {_NO_LIMIT}, sum(used), max(used))"
_USE_COLUMNS = dict.fromkeys(
    ("client", "limit_position", "counter", "quota", "window_us", "used", "refused", "simulated"),
    "BIGINT",
)


class Usage:
    """Use is the most that the caller's counter held at any of its requests.

    `replay/meter.py` reads that. Requests under no limit are counted by the minute.
    """

    def __init__(self, view: View) -> None:
        self._view, policy = view, view.policy
        question = "callers", policy.model_dump_json(exclude={"rules"}), policy.routes_key
        [self._callers] = until_a_change(view.snapshot, question, lambda: [self._caller_table()], 1)

    @cached_property
    def _traffic(self) -> Traffic:
        return Traffic.for_limits(self._view, self._view.policy.active_limits)

    @cached_property
    def _bindings(self) -> list[Binding]:
        return bind(self._traffic, self._view.policy)

    @cached_property
    def unchecked(self) -> int:
        """Requests that a limit may apply to, but of which the log lacks what it reads."""
        return int(self._traffic.counted[unchecked_subjects(self._traffic, self._bindings)].sum())

    @cached_property
    def _names(self) -> Table:
        clients = self._traffic.clients[1]
        return self._view.database.table_of(
            "client_names",
            f"SELECT client, coalesce(caller, client_ip, {literal(NO_NAME)}) AS name FROM clients",
            clients=clients.append_column("client", pa.array(np.arange(len(clients)))),
        )

    @cached_property
    def _windows(self) -> Table:
        """A row for each caller, limit and window. It takes a whole replay."""
        return self._windows_in(self._traffic.batches(1 << 19))

    def _windows_in(self, batches: Iterable[Batch]) -> Table:
        database = self._view.database
        parts = database.empty_table("uses_by_batch", _USE_COLUMNS)
        for table in _uses(self._traffic, self._bindings, self._view.policy, batches):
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
        return database.table_of(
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

    @staticmethod
    def of(view: View) -> "Usage":
        return view.snapshot.memo.get(
            ("usage", view.table, view.policy.limits_key), lambda: Usage(view)
        )

    def _named_uses(self, buckets: int) -> Table:
        """The `peak_uses`, each with its `name`."""
        traffic, database = self._traffic, self._view.database
        uses = peak_uses(traffic, self._bindings, database, grid(self._view, buckets)[0])
        subjects = {"signature": traffic.subjects["signature"], "client": traffic.clients[0]}
        clients = database.table_of("clients", pa.table(subjects))
        named = f"FROM {uses} JOIN {clients} USING (signature) JOIN {self._names} USING (client)"
        return database.view_of("named_uses", named, uses, clients)

    def _uses_in(self, buckets: int) -> Table:
        key = "uses", self._view.table, self._view.policy.limits_key, buckets
        return self._view.snapshot.memo.get(key, lambda: self._named_uses(buckets))

    def _peaks(self) -> Table:
        """For each name: its `peak`, and the `quota` and `limit_position` that go with it."""
        return self._view.database.table_of(
            "peaks",
            f"""
            SELECT name, unnest(arg_max(struct_pack(peak := used, quota, limit_position),
                (used / (quota + 1e-9), used, -limit_position)))
            FROM (
                SELECT name, quota, limit_position, max(used) AS used
                FROM {self._uses_in(HEAT_BUCKETS)} GROUP BY ALL
            ) GROUP BY name
            """,
        )

    def _busiest_minutes(self) -> object:
        """Each `name` with the `requests` of its fullest minute, perhaps more than once."""

        def query(is_read: Sql) -> str:
            return f"""
                SELECT segment, name, max(requests) AS requests FROM (
                    SELECT min(segment) AS segment, name, count(*) AS requests
                    FROM {self._view} WHERE {is_read} GROUP BY name, time_us // {MINUTE}
                ) GROUP BY ALL
            """

        if (self._traffic.reported <= limited_subjects(self._traffic, self._bindings)).all():
            return f"({query(FALSE)})"
        return by_segment_with_neighbours(
            self._view.snapshot, query, MINUTE, MINUTE, {"requests": "max"}
        )

    def _caller_table(self) -> Table:
        view, limited, minutes = self._view, self._peaks(), self._busiest_minutes()
        width, first, last = grid(view, TREND_BUCKETS)
        names = list_of(each.name for each in view.policy.active_limits).cast("VARCHAR[]")
        parts = view.rolled_up(
            f"name, time_us // {width} AS bucket, count(*) AS requests, max(tier) AS tier, "
            f"count(*) FILTER ({view.refused}) AS refused",
            adding={"requests": "sum", "tier": "max", "refused": "sum"},
        )
        query = f"""
            WITH peaks AS (
                FROM {limited}
                UNION ALL
                SELECT name, max(requests), NULL, {_NO_LIMIT}
                FROM {minutes} ANTI JOIN {limited} USING (name) GROUP BY name
            ), buckets AS (
                SELECT name, bucket, sum(requests)::BIGINT AS requests, max(tier) AS tier,
                    sum(refused) AS refused
                FROM {parts} GROUP BY 1, 2
            )
            SELECT name AS caller, tier,
                ({names})[nullif(limit_position, {_NO_LIMIT}) + 1] AS "limit",
                quota, peak, peak / if(quota = 0, 1, quota) AS peak_share, requests, refused, trend,
                {first} AS first, {last} AS last
            FROM (
                SELECT name, max(tier) AS tier, sum(requests)::BIGINT AS requests,
                    sum(refused)::BIGINT AS refused, map(list(bucket), list(requests)) AS trend
                FROM buckets GROUP BY name
            ) JOIN peaks USING (name) ORDER BY {_NEAREST_FIRST}
        """
        return view.database.table_of("callers", query)

    def callers(self, search: str = "") -> Listing:
        """The nearest to their limits first. `search` is a part of a name or a tier."""
        trend = "list_transform(range(first, last + 1), lambda bucket: coalesce(trend[bucket], 0))"
        query = (
            f"SELECT * EXCLUDE (first, last) REPLACE ({trend} AS trend) FROM {self._callers} "
            f"WHERE contains(lower(caller || ' ' || coalesce(tier, '')), {private(search.lower())})"
        )
        return Listing(self._view, query, _NEAREST_FIRST, self)

    def caller(self, name: str) -> Row | None:
        found = self._view.database.rows(f"FROM {self._callers} WHERE caller = {private(name)}")
        return found[0] if found else None

    def heat(self, callers: int, buckets: int) -> pa.Table:
        """The fullest window in each bucket of time: never an average, which would hide a spike."""
        key = ("heat", self._view.table, self._view.policy.limits_key, callers, buckets)
        return self._view.snapshot.memo.get(key, lambda: self._heat(callers, buckets))

    def _heat(self, callers: int, buckets: int) -> pa.Table:
        traffic, database = self._traffic, self._view.database
        nearest = f"SELECT caller FROM {self._callers} ORDER BY {_NEAREST_FIRST} LIMIT {callers}"
        clients = database.arrow(f"SELECT client FROM {self._names} WHERE name IN ({nearest})")
        own = np.isin(traffic.clients[0], clients["client"].to_numpy())
        width = grid(self._view, buckets)[0]
        uses = f"SELECT name, bucket, used, quota FROM {self._uses_in(buckets)}"
        if (unlimited := own & ~limited_subjects(traffic, self._bindings)).any():
            is_unlimited = traffic.is_among(unlimited, nearest)
            minutes = self._windows_in(traffic.batches_where(is_unlimited))
            uses += f"""
                UNION ALL SELECT name, window_us // {width}, used, quota
                FROM {minutes} JOIN {self._names} USING (client)
            """
        return database.arrow(
            f"""
            SELECT name, make_timestamptz(bucket * {width}) AS time, max(used) AS peak,
                max(used / if(quota = 0, 1, quota)) AS peak_share
            FROM ({uses}) WHERE name IN ({nearest})
            GROUP BY ALL ORDER BY time, name
            """
        )

    def windows(self, most: int) -> dict[str, list[Row]]:
        """For each limit, at most that many buckets: the fullest window, and all the refusals."""
        database, found = self._view.database, {}
        limits = {each.position: each.limit for each in self._bindings}
        for row in database.rows(
            f"SELECT limit_position FROM {self._windows} GROUP BY 1 ORDER BY sum(used) DESC, 1"
        ):
            limit = limits.get(row["limit_position"])
            period = (limit and limit.period_us) or MINUTE
            width = max(period, grid(self._view, most)[0])
            step = width if width > period else 1
            found[limit.name if limit else ""] = database.rows(
                f"""
                SELECT make_timestamptz(min(window_us) // {step} * {step}) AS time, unnest(arg_max(
                        struct_pack(used, quota), (coalesce(used / (quota + 1e-9), -1), used))),
                    sum(refused)::BIGINT AS refused, sum(simulated)::BIGINT AS simulated,
                    {width} AS width_us
                FROM {self._windows} WHERE limit_position = {row["limit_position"]}
                GROUP BY window_us // {width} ORDER BY time
                """
            )
        return found


def _uses(
    traffic: Traffic, bindings: list[Binding], policy: Policy, batches: Iterable[Batch]
) -> Iterator[pa.Table]:
    clients = traffic.clients[0]
    whole = Limiter.bound(bind(traffic, policy), traffic.requests)
    meters = [Meter(traffic, bindings, each) for each in bindings]
    unlimited = ~limited_subjects(traffic, bindings)

    def table(batch: Batch, simulated: np.ndarray, **columns: np.ndarray | int) -> pa.Table:
        refused = batch.logged == REFUSED
        own = {name: np.broadcast_to(values, len(batch)).copy() for name, values in columns.items()}
        return pa.table(
            {"client": clients[batch.subject], "refused": refused, "simulated": simulated, **own}
        ).filter(traffic.reported[batch.subject])

    for batch in batches:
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
