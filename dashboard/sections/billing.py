"""Exact counts for each day or month, as `gateaudit usage` gives them."""

from typing import cast

import streamlit as st

from gateaudit.dashboard.parts import blocks, controls
from gateaudit.dashboard.parts.tables import Table
from gateaudit.dashboard.scope import Scope
from gateaudit.reports.questions.billing import By, UsageTable
from gateaudit.reports.questions.listing import Listing
from gateaudit.reports.questions.periods import Per
from gateaudit.reports.usage import caveats, quota_line
from gateaudit.reports.wording import listing

_MOST_QUOTAS = 5


def render(scope: Scope) -> None:
    with blocks.card("usage"):
        with st.container(horizontal=True):
            per = controls.choice(
                "Period", "per", {"day": "Day", "month": "Month"}, "day", width=160
            )
            kinds = {"caller": "Caller", "tier": "Tier", "route": "Route"}
            by = controls.choice("A row for each", "by", kinds, "caller", width=160)
        usage = scope.answer(
            ("usage table", per, by),
            "Counting…",
            lambda: UsageTable(scope.snapshot, scope.policy, cast(Per, per), cast(By, by)),
        )
        blocks.caveats([*usage.problems, *caveats(usage)], "Before you bill from this")
        columns = {
            "period": f"{per.capitalize()} ({scope.zone})",
            "complete": "Logged",
            by: kinds[by],
        }
        columns |= {"requests": "Requests", "served": "Served", "refused": "Refused"}
        columns |= {"client_errors": "Client errors", "errors": "Server errors", "bytes": "Sent"}
        columns |= {"cost": "Cost", "peak_share": "Peak use"}
        rows = Listing(scope.view, f"FROM {usage.table}", f"period, requests DESC, {by}", usage)
        Table("usage", columns).page(rows)
        lines = [quota_line(each, scope.zone) for each in usage.quotas[:_MOST_QUOTAS]]
        if rest := [each.caller for each in usage.quotas[_MOST_QUOTAS:]]:
            lines.append(f"so do {listing(rest, _MOST_QUOTAS)}")
        blocks.caveats(lines, "Quotas that run out before they reset")
