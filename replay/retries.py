"""Linking each request to its retry, for the retry rules and the forecast.

A retry is the same client's next request with the same method, URL and body, that arrived after
the earlier one was answered and within ten minutes.
"""

from functools import partial

import numpy as np
import pyarrow as pa

from gateaudit.core.arrays import Integers
from gateaudit.core.sql import TRUE, Sql, Table, all_of, first_of, when
from gateaudit.core.units import MINUTE
from gateaudit.policies.model import Policy
from gateaudit.policies.view import View
from gateaudit.replay.delays import told_delay_s
from gateaudit.store.plan import Probe
from gateaudit.store.rollups import by_segment_with_neighbours

RETRY_WITHIN_US = 10 * MINUTE
SAME_URL = "method, host, path, query, url_hash"
_LINK_COLUMNS = {
    "id": "BIGINT",
    "earlier_id": "BIGINT",
    "earlier_status": "SMALLINT",
    "earlier_key": "VARCHAR",
    "earlier_delay_s": "DOUBLE",
    "earlier_end_us": "BIGINT",
    "wait_s": "DOUBLE",
    "attempts": "BIGINT",
    "first_delay_s": "DOUBLE",
}


def idempotency_probes(policy: Policy) -> list[Probe]:
    """The key as a header; then, if it may be a field, the key and the rest of the body."""
    header, fields = policy.audit.idempotency_header, policy.audit.idempotency_fields
    in_body = [Probe("request_body", "hash", fields), Probe("request_body", "rest", fields)]
    return [Probe("request_header", "hash", (header,)), *(in_body if fields else ())]


def idempotency_key(view: View) -> Sql:
    return first_of(*map(view.snapshot.probe, idempotency_probes(view.policy)[:2]))


def body_identity(view: View) -> Sql:
    """Equal for bodies that differ at most in their key. NULL when the body is not logged whole."""
    is_read = view["method"].or_else("GET").is_in(["GET", "HEAD", "OPTIONS", "DELETE"])
    is_empty = view["request_body_state"].eq("whole") | view["request_body_bytes"].eq(0) | is_read
    without_key = map(view.snapshot.probe, idempotency_probes(view.policy)[2:])
    return first_of(*without_key, view["request_body_hash"], when(is_empty, ""))


def is_traceable(view: View) -> Sql:
    """Whether a retry of this request could be recognised."""
    needed = (view["client"], view["path"], body_identity(view).or_else(idempotency_key(view)))
    return all_of(each.is_not_null() for each in needed).shared()


def link_retries(view: View, earlier: Sql) -> Table:
    """A table with a row for each retry of a request for which `earlier` holds.

    `id` is the retry. `earlier_*` describe the request before it, `wait_s` is the time between
    them, `attempts` counts the unbroken run of such requests that led here, and `first_delay_s` is
    the delay that the first of those was told.
    """
    key = ("retries", view.table, str(idempotency_key(view)), str(earlier))
    return view.snapshot.memo.get(key, lambda: _link(view, earlier))


def _link(view: View, earlier: Sql) -> Table:
    table = view.database.empty_table("retries", _LINK_COLUMNS)
    longest = view.rolled_up("max(end_us - time_us) AS duration_us", earlier)
    duration_us = view.database.row(f"SELECT max(duration_us) AS us FROM {longest}")["us"]
    if duration_us is None:
        return table
    # Rounded up, so that it seldom changes.
    reach_us = 2 * RETRY_WITHIN_US + (MINUTE << (duration_us // MINUTE).bit_length())
    query = partial(_links_sql, view, earlier)
    found = by_segment_with_neighbours(view.snapshot, query, reach_us, RETRY_WITHIN_US)
    links = view.database.arrow(f"FROM {found} ORDER BY id")
    first, depth = _runs(links["id"].to_numpy(), links["earlier_id"].to_numpy())
    links = links.append_column("attempts", pa.array(depth + 1))
    table.append(links.append_column("first_delay_s", links["earlier_delay_s"].take(first)))
    return table


def _links_sql(view: View, earlier: Sql, is_read: Sql = TRUE) -> str:
    key, target = idempotency_key(view), f"hash(client, {SAME_URL})"
    # A refused request's body is often not logged, but its key leads to one that is.
    body_or_key = f"""coalesce(body, min(body) OVER (
        PARTITION BY target, key ORDER BY time_us
        RANGE BETWEEN {RETRY_WITHIN_US} PRECEDING AND {RETRY_WITHIN_US} FOLLOWING), key)"""
    # Only requests about then matter: a retry, and with keys whatever may lend either its body.
    slot_us, lend_us = RETRY_WITHIN_US // 2, 0 if key.is_absent else RETRY_WITHIN_US
    slots = " || ".join(
        f"generate_series(({first} - {lend_us}) // {slot_us}, ({last} + {lend_us}) // {slot_us})"
        for first, last in (("time_us", "time_us"), ("end_us", f"end_us + {RETRY_WITHIN_US}"))
    )
    return f"""
        WITH candidates AS (
            SELECT id, segment, time_us, end_us, status,
                {told_delay_s(view.snapshot)} AS retry_after_s,
                greatest(end_us, time_us + resolution_us) AS answered_us,
                {key} AS key,
                {target} AS target,
                {body_identity(view)} AS body,
                {earlier.is_true()} AS is_earlier
            FROM {view}
            WHERE {is_read & is_traceable(view)}
                AND hash({target}, time_us // {slot_us}) IN (
                    SELECT hash({target}, unnest({slots})) FROM {view} WHERE {is_read & earlier})
        ), identified AS (
            SELECT *, hash(target, {"body" if key.is_absent else body_or_key}) AS identity
            FROM candidates
        ), arrivals AS (
            SELECT identity, time_us, min(id) AS id, arg_min(segment, id) AS segment
            FROM identified GROUP BY ALL
        )
        SELECT r.id, r.segment, e.id AS earlier_id, e.status AS earlier_status,
            e.key AS earlier_key, e.retry_after_s AS earlier_delay_s, e.end_us AS earlier_end_us,
            (r.time_us - e.end_us) / 1e6 AS wait_s
        FROM (FROM identified WHERE is_earlier) e
        ASOF JOIN arrivals r ON e.identity = r.identity AND e.answered_us <= r.time_us
        WHERE r.time_us - e.end_us <= {RETRY_WITHIN_US}
        QUALIFY row_number() OVER (PARTITION BY r.id ORDER BY e.end_us DESC, e.id DESC) = 1
    """


def _runs(ids: Integers, earlier_ids: Integers) -> tuple[Integers, Integers]:
    """For each link, the first link of its chain and how many lie between. `ids` are sorted."""
    own = np.arange(len(ids))
    before = np.searchsorted(ids, earlier_ids).clip(max=max(len(ids) - 1, 0))
    parent = np.where(ids[before] == earlier_ids, before, own)
    depth = (parent != own).astype(np.int64)
    # Each round doubles the distance covered, so a hammering client's long chain stays cheap.
    while (parent[parent] != parent).any():
        depth += depth[parent]
        parent = parent[parent]
    return parent, depth
