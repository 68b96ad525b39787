"""Linking each request to its retry, for the retry rules and the forecast.

A retry is the same client's next request with the same method, URL and body, that arrived after
the earlier one was answered and within ten minutes.
"""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gateaudit.ingest.capture.plan import Probe
from gateaudit.ingest.sql import case
from gateaudit.policies.units import MINUTE
from gateaudit.policies.view import View

RETRY_WITHIN_US = 10 * MINUTE
BODILESS = "coalesce(method, 'GET') IN ('GET', 'HEAD', 'OPTIONS', 'DELETE')"
SAME_URL = "method, host, path, query, url_hash"
_NO_LINKS = (
    "(SELECT 0::BIGINT AS id, 0::BIGINT AS earlier_id, 0 AS earlier_status, '' AS earlier_key, "
    "0e0 AS earlier_delay_s, 0::BIGINT AS earlier_end_us, 0e0 AS wait_s, 0 AS attempts, "
    "0e0 AS first_delay_s LIMIT 0)"
)


def idempotency_key(header: str) -> Probe:
    return Probe("request_header", "hash", (header.lower(),))


def key_sql(view: View) -> str:
    return view.snapshot.probe(idempotency_key(view.policy.audit.idempotency_header))


def body_sql() -> str:
    """Equal for equal bodies. NULL when the body is not logged whole."""
    none = f"request_body_state = 'whole' OR request_body_bytes = 0 OR {BODILESS}"
    return f"coalesce(request_body_hash, {case([(none, chr(39) * 2)])})"


def is_traceable(view: View) -> str:
    """SQL: whether a retry of this request could be recognised."""
    identity = f"coalesce({body_sql()}, {key_sql(view)})"
    return view.shared(f"(client IS NOT NULL AND path IS NOT NULL AND {identity} IS NOT NULL)")


def link_retries(view: View, earlier: str) -> str:
    """A table with a row for each retry of a request for which `earlier` holds.

    `id` is the retry. `earlier_*` describe the request before it, `wait_s` is the time between
    them, `attempts` counts the unbroken run of such requests that led here, and `first_delay_s` is
    the delay that the first of those was told.
    """
    return view.snapshot.derived(
        ("retries", view.name, key_sql(view), earlier), lambda: _link(view, earlier)
    )


def _link(view: View, earlier: str) -> str:
    snapshot, key = view.snapshot, key_sql(view)
    target = f"hash(client, {SAME_URL})"
    if not snapshot.has_rows(f"{view.name} WHERE {earlier}"):
        return _NO_LINKS
    links = snapshot.table(
        f"""
        WITH candidates AS (
            SELECT id, time_us, end_us, status, retry_after_s, {key} AS key, {target} AS target,
                greatest(end_us, time_us + resolution_us) AS answered_us,
                {body_sql()} AS body, coalesce({earlier}, false) AS is_earlier
            FROM {view.name} WHERE {is_traceable(view)}
                AND {target} IN (SELECT {target} FROM {view.name} WHERE {earlier})
        ), identified AS (
            -- A refused request's body is often not logged, but its key leads to one that is.
            SELECT *, hash(target, {_body_or_key(key)}) AS identity FROM candidates
        ), arrivals AS (
            SELECT identity, time_us, min(id) AS id FROM identified GROUP BY ALL
        )
        SELECT r.id, e.id AS earlier_id, e.status AS earlier_status, e.key AS earlier_key,
            e.retry_after_s AS earlier_delay_s, e.end_us AS earlier_end_us,
            (r.time_us - e.end_us) / 1e6 AS wait_s
        FROM (FROM identified WHERE is_earlier) e
        ASOF JOIN arrivals r ON e.identity = r.identity AND e.answered_us <= r.time_us
        WHERE r.time_us - e.end_us <= {RETRY_WITHIN_US}
        QUALIFY row_number() OVER (PARTITION BY r.id ORDER BY e.end_us DESC, e.id DESC) = 1
        ORDER BY r.id
        """
    )
    first, depth = _runs(links["id"].to_numpy(), links["earlier_id"].to_numpy())
    links = links.append_column("attempts", pa.array(depth + 1))
    links = links.append_column("first_delay_s", links["earlier_delay_s"].take(first))
    name = snapshot.new_name()
    snapshot.store_table(name, links)
    return name


def _body_or_key(key: str) -> str:
    if key.startswith("NULL"):
        return "body"
    return "coalesce(body, min(body) OVER (PARTITION BY target, key), key)"


def _runs(
    ids: NDArray[np.int64], earlier_ids: NDArray[np.int64]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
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
