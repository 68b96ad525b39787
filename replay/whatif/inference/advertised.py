"""A policy's numbers as the responses state them, which shows even callers never refused."""

from collections import Counter
from collections.abc import Iterator

import pyarrow as pa

from gateaudit.policies.limits import Override
from gateaudit.policies.model import Caller, Policy
from gateaudit.policies.view import View
from gateaudit.replay.judge import MOST_ADVERTISED_QUOTA
from gateaudit.replay.whatif.inference.guesses import Guesses

_COMPARED_REQUESTS = 20_000


def as_advertised(view: View, policy: Policy) -> Iterator[Policy]:
    """One reading for each limit that the X-RateLimit-Limit header might speak of."""
    if "advertised_limit" not in view.snapshot.columns:
        return
    rows = view.database.rows(
        f"""
        SELECT DISTINCT ON (caller_id) caller_id, advertised_limit AS quota
        FROM {view}
        WHERE advertised_limit BETWEEN 1 AND {MOST_ADVERTISED_QUOTA}
        GROUP BY ALL
        ORDER BY caller_id, count(*) DESC, quota
        """
    )
    if not rows:
        return
    usual = Counter(row["quota"] for row in rows).most_common(1)[0][0]
    for limit in policy.limits:
        if limit.rate is None or limit.burst is not None:
            continue
        callers = {
            row["caller_id"]: Caller(
                limits={limit.name: Override(rate=limit.rate.with_count(row["quota"]))}
            )
            for row in rows
            if row["caller_id"] and row["quota"] != usual and limit.is_by_caller
        }
        yield policy.replacing(limit.with_quota(usual), callers=callers)


def share_told_alike(view: View, guesses: Guesses, policy: Policy) -> float:
    """Of the log's first requests, how many were told what remains just as this policy would."""
    if view["advertised_remaining"].is_absent:
        return 0
    batch = next(guesses.traffic.batches(_COMPARED_REQUESTS))
    remaining = guesses.limiter(policy).decide(batch).remaining
    found = view.database.row(
        f"SELECT avg((advertised_remaining = remaining)::INT) AS share "
        f"FROM {view} JOIN own USING (id)",
        own=pa.table({"id": batch.id, "remaining": remaining}),
    )
    return float(found["share"] or 0)
