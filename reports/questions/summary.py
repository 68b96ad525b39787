"""What is in a log, with or without a policy."""

from collections import Counter
from collections.abc import Sequence

from gateaudit.core.sql import Row, Table, literal
from gateaudit.core.units import SECOND
from gateaudit.policies.model import Policy
from gateaudit.policies.view import NO_NAME, View
from gateaudit.reports.questions.notices import Evidence, notices
from gateaudit.reports.questions.traffic import grid, outcome_counts, outcomes, timeline
from gateaudit.reports.results.base import LogResult
from gateaudit.reports.results.summary import SummaryResult
from gateaudit.store.health import health_of
from gateaudit.store.snapshot import Snapshot

MOST_LISTED = 100
"""Of callers and of routes, by each measure."""
_BUCKETS = 60
_LEAST_TIMED, _MOST_TIMED_ROUTES = 10, 2000


def summary(snapshot: Snapshot, policy: Policy, reading: Sequence[str] = ()) -> SummaryResult:
    """`reading` are the arguments with which a command opens the same logs."""
    view = View(snapshot, policy)
    database, counts = view.database, outcome_counts(view)
    by_status = database.rows(
        f"SELECT status, refused_by, {counts} FROM {view} GROUP BY ALL ORDER BY status"
    )
    callers, routes = caller_traffic(view), route_traffic(view)
    sizes = [each["bytes"] for each in by_status if each["bytes"] is not None]
    found = SummaryResult.model_validate(
        {
            **LogResult.about(snapshot),
            **{name: sum(each[name] for each in by_status) for name in outcomes(view)},
            **database.row(
                f"""
                SELECT count(*) FILTER (NOT is_address AND caller <> {literal(NO_NAME)})
                        AS caller_count,
                    count(*) FILTER (is_address) AS address_count,
                    (SELECT count(route) FROM {routes}) AS route_count
                FROM {callers}
                """
            ),
            "problems": health_of(snapshot).problems,
            "timezone": str(snapshot.zone),
            "bytes": sum(sizes) if sizes else None,
            "statuses": _by_status(by_status, "requests"),
            "refused_statuses": _by_status(by_status, "refused"),
            "bucket_s": grid(view, _BUCKETS)[0] // SECOND,
            "timeline": timeline(view, _BUCKETS, latency=False).to_pylist(),
            "callers": _leading(view, callers, "caller", ["requests", "refused"]),
            "routes": _leading(
                view, routes, "route, method", ["requests", "errors", "client_errors", "p95_ms"]
            ),
            "notices": [],
        }
    )
    noticed = notices(Evidence(view, found, by_status, routes), reading)
    return found.model_copy(update={"notices": noticed})


def caller_traffic(view: View) -> Table:
    query = (
        f"SELECT name AS caller, count(caller) = 0 AND name <> {literal(NO_NAME)} AS is_address, "
        f"{outcome_counts(view)} FROM {view} GROUP BY name"
    )
    return _shared(view, "by_caller", query)


def route_counts(view: View) -> Table:
    query = f"SELECT method, route, {outcome_counts(view)} FROM {view} GROUP BY ALL"
    return _shared(view, "by_route", query)


def _shared(view: View, purpose: str, query: str) -> Table:
    return view.snapshot.memo.get((purpose, query), lambda: view.database.table_of(purpose, query))


def route_traffic(view: View) -> Table:
    """The counts, with the latency of each route that has enough requests."""
    counted = route_counts(view)
    # A connection that was upgraded lasts as long as its client likes.
    is_timed = outcomes(view)["served"] & (view["status"] >= 200) & (view["duration_ms"] >= 0)
    same_route = "own.method IS NOT DISTINCT FROM {0}.method AND own.route = {0}.route"
    return _shared(
        view,
        "timed_routes",
        f"""
        WITH busy AS (
            FROM {counted} WHERE served >= {_LEAST_TIMED}
            ORDER BY served DESC, route, method LIMIT {_MOST_TIMED_ROUTES}
        ), timed AS (
            SELECT method, route, quantile_disc(duration_ms, [0.5, 0.95]) AS ms
            FROM {view} own SEMI JOIN busy ON {same_route.format("busy")}
            WHERE {is_timed} GROUP BY ALL HAVING count(*) >= {_LEAST_TIMED}
        )
        SELECT own.*, ms[1] AS p50_ms, ms[2] AS p95_ms
        FROM {counted} own LEFT JOIN timed ON {same_route.format("timed")}
        """,
    )


def _by_status(rows: list[Row], count: str) -> dict[str, int]:
    found = Counter[str]()
    for row in rows:
        found[str(row["status"] or "unknown")] += row[count]
    return dict(+found)


def _leading(view: View, table: Table, names: str, measures: Sequence[str]) -> list[Row]:
    parts = (
        f"(FROM {table} WHERE {each} > 0 ORDER BY {each} DESC, {names} LIMIT {MOST_LISTED})"
        for each in measures
    )
    return view.database.rows(f"FROM ({' UNION '.join(parts)}) ORDER BY requests DESC, {names}")
