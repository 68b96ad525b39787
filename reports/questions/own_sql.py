"""A user's own SQL, on the requests as a policy sees them."""

from contextlib import AbstractContextManager

import pyarrow as pa

from gateaudit.audit.enforcement import refusing_limits
from gateaudit.core.sql import Table
from gateaudit.policies.model import Policy
from gateaudit.policies.named_requests import ROUTING_COLUMNS
from gateaudit.policies.view import View
from gateaudit.store.query import user_query
from gateaudit.store.schema import INNER_COLUMNS
from gateaudit.store.snapshot import Snapshot

_HIDDEN = ", ".join((*INNER_COLUMNS, *ROUTING_COLUMNS, "time_us", "end_us", "client", "name"))


def query_under(
    snapshot: Snapshot, policy: Policy, text: str
) -> AbstractContextManager[pa.RecordBatchReader]:
    key = ("requests for users", policy.limits_key)
    return user_query(snapshot, text, snapshot.memo.get(key, lambda: _requests(snapshot, policy)))


def _requests(snapshot: Snapshot, policy: Policy) -> Table:
    """With the policy's callers, tiers and routes, `caller_id`, `refused` and `limit_name`."""
    view, limit, limits = View(snapshot, policy), "NULL::VARCHAR", None
    if policy.has_quotas and view.database.has_rows(view, view.refused):
        limits = refusing_limits(view)
        limit = f"(SELECT limit_name FROM {limits} WHERE id = own.id)"
    columns = f"* EXCLUDE ({_HIDDEN}), {view.refused.is_true()} AS refused, {limit} AS limit_name"
    return view.database.view_of(
        "named_requests", f"SELECT {columns} FROM {view} own", view, limits
    )
