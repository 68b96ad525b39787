"""What is in a log, with or without a policy."""

from collections import Counter
from collections.abc import Callable, Sequence

from gateaudit.core.sql import Row, Sql, Table, column, literal, sql
from gateaudit.core.units import SECOND
from gateaudit.policies.model import Policy
from gateaudit.policies.named_requests import NO_NAME
from gateaudit.policies.view import View
from gateaudit.reports.questions.notices import Evidence, notices
from gateaudit.reports.questions.traffic import counted_by, grid, latency_by, outcomes, timeline
from gateaudit.reports.results.base import LogResult
from gateaudit.reports.results.summary import SummaryResult
from gateaudit.store.health import health_of
from gateaudit.store.snapshot import Snapshot

MOST_LISTED = 100
"""Of callers and of routes, by each measure."""
_BUCKETS = 60
_LEAST_TIMED = 10


def summary(snapshot: Snapshot, policy: Policy, reading: Sequence[str] = ()) -> SummaryResult:
    """`reading` are the arguments with which a command opens the same logs."""
    view = View(snapshot, policy)
    database, statuses = view.database, counted_by(view, **_columns("status", "refused_by"))
    by_status = database.rows(f"FROM {statuses} ORDER BY status, refused_by")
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
                view,
                routes,
                "route, method",
                ["requests", "errors", "client_errors", "p95_ms", "bytes"],
            ),
            "notices": [],
        }
    )
    noticed = notices(Evidence(view, found, by_status, routes), reading)
    return found.model_copy(update={"notices": noticed})


def _columns(*names: str) -> dict[str, Sql]:
    return {name: column(name) for name in names}


def _shared(view: View, purpose: str, query: Callable[[], Sql]) -> Table:
    def work_out() -> Table:
        held = query()
        return view.database.table_of(purpose, str(held))

    return view.snapshot.memo.get((purpose, view.table, str(view.refused)), work_out)


def caller_traffic(view: View) -> Table:
    def query() -> Sql:
        counts = counted_by(
            view, caller_name=column("name"), is_named=column("caller").is_not_null()
        )
        return sql(
            """
            SELECT caller_name AS caller, NOT bool_or(is_named) AND caller_name <> {} AS is_address,
                sum(COLUMNS(* EXCLUDE (caller_name, is_named)))::BIGINT
            FROM {} GROUP BY caller_name
            """,
            NO_NAME,
            counts,
        )

    return _shared(view, "by_caller", query)


def route_counts(view: View) -> Table:
    return _shared(view, "by_route", lambda: counted_by(view, **_columns("method", "route")))


def route_traffic(view: View) -> Table:
    """The counts, with the latency of each route that has enough requests."""
    # A connection that was upgraded lasts as long as its client likes.
    is_timed = outcomes(view)["served"] & (view["status"] >= 200)

    def query() -> Sql:
        return sql(
            f"""
            SELECT own.*, p50_ms, p95_ms FROM {route_counts(view)} own LEFT JOIN {{}} times
                ON own.method IS NOT DISTINCT FROM times.method AND own.route = times.route
                AND timed >= {_LEAST_TIMED}
            """,
            latency_by(view, is_timed, **_columns("method", "route")),
        )

    return _shared(view, "timed_routes", query)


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
