"""A policy's numbers as the responses state them, which shows even callers never refused."""

from collections import Counter
from collections.abc import Iterator

from gateaudit.policies.limits import Override
from gateaudit.policies.model import Caller, Policy
from gateaudit.policies.view import View
from gateaudit.replay.judge import MOST_ADVERTISED_QUOTA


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
            if row["caller_id"] and row["quota"] != usual and "caller" in limit.key
        }
        yield policy.replacing(limit.with_quota(usual), callers=callers)
