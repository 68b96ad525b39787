"""Traffic, refusals, errors and latency, in total and over time."""

from datetime import timedelta

import pyarrow as pa

from gateaudit.core.sql import Row, Sql, null
from gateaudit.core.times import TimeRange, from_us
from gateaudit.policies.view import View
from gateaudit.store.schema import OTHER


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


def _figures(view: View, latency: bool = True) -> str:
    duration = view["duration_ms"] if latency else null("DOUBLE")
    return (
        f"{outcome_counts(view)}, approx_quantile({duration}, 0.5) AS p50_ms, "
        f"approx_quantile({duration}, 0.95) AS p95_ms"
    )


def totals(view: View) -> Row:
    return dict(view.remembered(f"SELECT {_figures(view)} FROM {view}").to_pylist()[0])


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
    return view.remembered(
        f"""
        SELECT make_timestamptz(bucket * {width}) AS time, coalesce(requests, 0) AS requests,
            coalesce(refused, 0) AS refused, coalesce(errors, 0) AS errors, p50_ms, p95_ms
        FROM range({first}, {last + 1}) AS buckets(bucket) LEFT JOIN (
            SELECT (time_us + {shift_us}) // {width} AS bucket, {_figures(view, latency)}
            FROM {view} GROUP BY 1
        ) USING (bucket) ORDER BY bucket
        """
    )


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
