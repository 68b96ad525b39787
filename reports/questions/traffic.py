"""Traffic, refusals, errors and latency, in total and over time."""

from collections.abc import Mapping
from datetime import timedelta

import pyarrow as pa

from gateaudit.core.sql import TRUE, Row, Sql, Value, call, composed, literal
from gateaudit.core.times import TimeRange, from_us
from gateaudit.policies.view import View
from gateaudit.store.schema import OTHER

CHART_BUCKETS = 100


def outcomes(view: View, refused: Sql | None = None) -> dict[str, Sql]:
    """What became of a request. One with a status is in exactly one of these."""
    status, refused = view["status"], (view.refused if refused is None else refused).is_true()
    return {
        "served": (status < 400) & ~refused,
        "refused": refused,
        "client_errors": status.between(400, 499) & ~refused,
        "errors": (status >= 500) & ~refused,
    }


def may_be_refused(view: View) -> Sql:
    """It has the status of a refusal, and nothing rules that out, yet it is not counted as one."""
    status, by = view["status"], view["refused_by"]
    return (
        status.eq(429) & by.eq(OTHER).is_not_true() | status.eq(503) & by.is_null()
    ) & ~view.refused


def outcome_counts(view: View) -> str:
    """For a SELECT: `requests`, each of the outcomes, and the `bytes` of the responses."""
    counts = (f"count(*) FILTER ({each}) AS {name}" for name, each in outcomes(view).items())
    return f"count(*) AS requests, {', '.join(counts)}, sum(response_bytes)::BIGINT AS bytes"


def counted_by(view: View, **groups: Value) -> Sql:
    """A subquery with the columns of `outcome_counts` for each group."""
    adding = dict.fromkeys(("requests", *outcomes(view), "bytes"), "sum")
    parts = view.rolled_up(_named(groups) + outcome_counts(view), adding=adding)
    sums = [f"coalesce(sum({e}), 0)::BIGINT AS {e}" for e in ("requests", *outcomes(view))]
    outputs = ", ".join([*groups, *sums, "sum(bytes)::BIGINT AS bytes"])
    return composed([f"(SELECT {outputs} FROM ", parts, " GROUP BY ALL)"])


def latency_by(view: View, where: Sql = TRUE, **groups: Value) -> Sql:
    """A subquery with `p50_ms` and `p95_ms` to four digits, and how many requests were `timed`."""
    duration = view["duration_ms"]
    digits = literal(3) - call("floor", call("log10", duration + 1e-6)).cast("INTEGER")
    rounded = call("round", duration, digits).cast("DOUBLE")
    outputs = f"{_named(groups)}{rounded} AS ms, count(*) AS requests"
    parts = view.rolled_up(outputs, where & duration.is_not_null(), adding={"requests": "sum"})
    names = _named(groups, "{0}, ")
    own = f"PARTITION BY {names}NULL"
    return composed(
        [
            f"""(
            SELECT {names}min(ms) FILTER (so_far * 2 >= total) AS p50_ms,
                min(ms) FILTER (so_far * 20 >= total * 19) AS p95_ms, max(total) AS timed
            FROM (
                SELECT *, sum(requests) OVER ({own} ORDER BY ms) AS so_far,
                    sum(requests) OVER ({own}) AS total
                FROM """,
            parts,
            ") GROUP BY ALL)",
        ]
    )


def _named(groups: Mapping[str, Value], form: str = "{1} AS {0}, ") -> str:
    return "".join(form.format(name, literal(each)) for name, each in groups.items())


def totals(view: View) -> Row:
    def work_out() -> Row:
        counts, latency = counted_by(view), latency_by(view)
        return view.database.row(f"SELECT * EXCLUDE (timed) FROM {counts}, {latency}")

    return dict(view.snapshot.memo.get(("totals", view.table, str(view.refused)), work_out))


def grid(view: View, most: int) -> tuple[int, int, int]:
    """The width of a bucket, and the numbers of the first and the last."""
    width = view.snapshot.extent.bucket_us(most)
    _, first, last = view.snapshot.extent
    return width, first // width, last // width if view.snapshot.requests else -1


def timeline(
    view: View, most: int, *, beside: View | None = None, shift_us: int = 0, latency: bool = True
) -> pa.Table:
    """Every bucket, empty ones too. `beside` lends its buckets, for a period `shift_us` later."""
    width, first, last = grid(beside or view, most)
    bucket = (view["time_us"] + shift_us) // width

    def work_out() -> pa.Table:
        counts, times = (
            counted_by(view, bucket=bucket),
            latency_by(view, literal(latency), bucket=bucket),
        )
        return view.database.arrow(
            f"""
            SELECT make_timestamptz(bucket * {width}) AS time, coalesce(requests, 0) AS requests,
                coalesce(refused, 0) AS refused, coalesce(errors, 0) AS errors, p50_ms, p95_ms
            FROM range({first}, {last + 1}) AS buckets(bucket)
            LEFT JOIN {counts} USING (bucket) LEFT JOIN {times} USING (bucket) ORDER BY bucket
            """
        )

    key = "timeline", view.table, str(view.refused), str(bucket), first, last, latency
    return view.snapshot.memo.get(key, work_out)


def previous_period(view: View) -> tuple[TimeRange, int] | None:
    """The span of the same length just before this one, and how far back it lies."""
    snapshot = view.snapshot
    since, last = snapshot.time_range.since, snapshot.extent.last_us
    if since is None or not snapshot.requests:
        return None
    length = (snapshot.time_range.until or from_us(last + 1)) - since
    if from_us(min(first for _, first, _ in snapshot.spans.values())) > since - length * 0.9:
        return None
    return TimeRange(since - length, since), length // timedelta(microseconds=1)
