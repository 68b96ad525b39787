"""Which limit refused each logged refusal, and whether the gateway kept to the policy."""

import numpy as np
import pyarrow as pa

from gateaudit.audit.loading import load_policy
from gateaudit.audit.rules.base import rules_of
from gateaudit.audit.run import Examination
from gateaudit.audit.verdicts import RuleResult
from gateaudit.core.sql import Table, list_of
from gateaudit.core.times import ALL_TIME
from gateaudit.policies.match import Match
from gateaudit.policies.model import Policy
from gateaudit.policies.view import View
from gateaudit.replay.binding import bind
from gateaudit.replay.charges import UNEXPLAINED, follow, logged_traffic
from gateaudit.replay.limiter import Limiter
from gateaudit.store.snapshot import Snapshot

PREMATURE, UNENFORCED = "limit.premature", "limit.unenforced"
_COLUMNS = {"id": "BIGINT", "position": "INTEGER", "is_exact": "BOOLEAN"}


def enforcement_only(policy: Policy) -> Policy:
    """With just those two rules, on every request, whatever the policy leaves out or waives."""
    stated = load_policy("default").rules | policy.rules
    everywhere = {"enabled": True, "match": Match(), "exclude": ()}
    rules = {name: stated[name].model_copy(update=everywhere) for name in (PREMATURE, UNENFORCED)}
    settings = policy.audit.model_copy(update={"exclude": ()})
    return policy.with_limits(*policy.limits, rules=rules, waivers=(), audit=settings)


def enforcement(snapshot: Snapshot, policy: Policy) -> tuple[RuleResult, RuleResult]:
    """Of the refused requests, and of the served ones."""
    found = Examination(snapshot, enforcement_only(policy), min_coverage=1).rules
    return found[PREMATURE], found[UNENFORCED]


def refusing_limits(view: View, until_us: int = ALL_TIME[1]) -> Table:
    """The `id`, `limit_name` and `is_exact` of the refusals that a limit of the policy explains.

    Where times are too coarse for an exact answer, it is the limit that was nearest to full,
    provided that the judge of `limit.premature` accepts the refusal.
    """
    traffic = logged_traffic(view)
    limiter = Limiter.bound(bind(traffic, view.policy), traffic.requests)
    found, has_doubts = view.database.empty_table("refusers", _COLUMNS), False
    for batch in traffic.batches():
        if batch.time_us[0] >= until_us:
            break
        batch = batch[: np.searchsorted(batch.time_us, until_us)]
        decisions = follow(limiter, traffic, batch)
        is_exact = decisions.limit != UNEXPLAINED
        limits = np.where(is_exact, decisions.limit, decisions.tightest)
        rows = (limits >= 0) & traffic.reported[batch.subject]
        has_doubts |= not is_exact[rows].all()
        found.append(pa.table([batch.id[rows], limits[rows], is_exact[rows]], list(_COLUMNS)))
    accepted = "false"
    if has_doubts:
        strict = View(view.snapshot, enforcement_only(view.policy))
        check = rules_of(strict.policy)[PREMATURE].check(strict)
        judged = f"SELECT id FROM {strict} WHERE {check.checked}"
        accepted = f"id IN ({judged} EXCEPT SELECT id FROM {check.joined})"
    names = list_of(each.name for each in view.policy.active_limits)
    return view.database.table_of(
        "refusing_limits",
        f"SELECT id, {names}[position + 1] AS limit_name, is_exact FROM {found} "
        f"WHERE is_exact OR {accepted}",
    )
