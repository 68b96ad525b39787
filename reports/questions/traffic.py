"""Traffic, refusals, errors and latency, in total and over time."""

from datetime import timedelta

import pyarrow as pa

from gateaudit.core.sql import Row
from gateaudit.core.times import TimeRange, from_us
from gateaudit.policies.view import View


def _figures(view: View) -> str:
    return (
        f"count(*) AS requests, count(*) FILTER ({view.refused}) AS refused, "
        f"count(*) FILTER (status >= 500 AND NOT {view.refused}) AS errors, "
        "approx_quantile(duration_ms, 0.5) AS p50_ms, approx_quantile(duration_ms, 0.95) AS p95_ms"
    )


def totals(view: View) -> Row:
    return dict(view.remembered(f"SELECT {_figures(view)} FROM {view}").to_pylist()[0])


def grid(view: View, most: int) -> tuple[int, int, int]:
    """The width of a bucket, and the numbers of the first and the last."""
    width = view.snapshot.extent.bucket_us(most)
    _, first, last = view.snapshot.extent
    return width, first // width, last // width if view.snapshot.requests else -1


def timeline(view: View, most: int, *, beside: View | None = None, shift_us: int = 0) -> pa.Table:
    """Every bucket, empty ones too. `beside` lends its buckets, for a period `shift_us` later."""
    width, first, last = grid(beside or view, most)
    return view.remembered(
        f"""
        SELECT make_timestamptz(bucket * {width}) AS time, coalesce(requests, 0) AS requests,
            coalesce(refused, 0) AS refused, coalesce(errors, 0) AS errors, p50_ms, p95_ms
        FROM range({first}, {last + 1}) AS buckets(bucket) LEFT JOIN (
            SELECT (time_us + {shift_us}) // {width} AS bucket, {_figures(view)} FROM {view}
            GROUP BY 1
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
