"""The log's own refusals against the policy's limits. `replay/judge.py` does the judging."""

from typing import Annotated

from pydantic import Field

from gateaudit.audit.rules.base import Check, Rule
from gateaudit.core.sql import TRUE, Sql, Table, call, case, column, concat, sql
from gateaudit.policies.rule_settings import Severity
from gateaudit.policies.view import View
from gateaudit.replay.judge import MOST_NEAR, Judgement, judge
from gateaudit.store.rollups import picked_out

_LIMIT, _STATED = column("limit_name"), column("stated")


def _the_limit_is(view: View) -> Sql:
    """With its unit, unless callers have rates of differing periods."""
    units = []
    for limit in view.policy.active_limits:
        rates = [limit.rate, *(each.rate for _, each in view.policy.overrides(limit))]
        periods = {"/" + str(e).partition("/")[2] for e in rates if e and e.count is not None}
        if len(periods) <= 1:
            units.append((_LIMIT.eq(limit.name), next(iter(periods), " at once")))
    return concat("the limit is ", _STATED, case(units, " requests"))


class LimitRule(Rule):
    needs = "statuses, each limit's key, and times much finer than its window"
    grouped_by = "caller"
    judges_limits = True
    splits_by_caller = False

    def _judgement(self, view: View) -> Judgement:
        return _judgement(view, getattr(self, "prefer_advertised", None))

    def _given(self, view: View, verdict: str, columns: str = "*") -> Table:
        judgement = self._judgement(view)
        own = f"SELECT {columns} FROM ({judgement.given(verdict)})"
        return view.database.view_of(verdict, own, judgement).standing_for(own)

    def _outcomes(self, view: View, *, refused: bool) -> tuple[Sql, Sql]:
        """Which of the served or of the refused requests it applies to, and could check."""
        judgement = self._judgement(view)
        is_refusal = view.refused
        is_meant = view.where_logged("status", is_refusal if refused else ~is_refusal)
        return judgement.is_limited & is_meant, judgement.is_known


def _judgement(view: View, prefer_advertised: bool | None) -> Judgement:
    """One replay serves all four rules, unless their settings differ."""
    rules = view.policy.rules.values()
    if prefer_advertised is None:
        prefer_advertised = any(isinstance(e, _Enforcement) and e.prefer_advertised for e in rules)
    near = max((each.within for each in rules if isinstance(each, LimitNear)), default=0)
    return view.snapshot.memo.get(
        ("judgement", view.table, view.policy.limits_key, prefer_advertised, near),
        lambda: judge(view, prefer_advertised=prefer_advertised, near=near),
    )


class _Enforcement(LimitRule):
    prefer_advertised: bool = False
    """Judge by `X-RateLimit-Limit` where it is logged, for policies that guess at tiers."""


class LimitUnenforced(_Enforcement):
    summary = "Requests were served beyond the limit"
    fix = "Check that the limiter covers these requests, and that all nodes share its counters."

    def check(self, view: View) -> Check:
        faults = [(TRUE, concat("served beyond ", _LIMIT))]
        applies, checked = self._outcomes(view, refused=False)
        return Check(applies, checked, faults, self._given(view, "unenforced"), _the_limit_is(view))


class LimitPremature(_Enforcement):
    summary = "Requests were refused with quota left"
    fix = "Look for a second limit, another key, or traffic that this log does not show."
    needs = f"{LimitRule.needs}, from the start of the window of each refusal"

    def check(self, view: View) -> Check:
        faults = [(TRUE, concat("refused within ", _LIMIT))]
        applies, checked = self._outcomes(view, refused=True)
        if not (unjudged := self._given(view, "unjudged", "id")).is_empty:
            checked &= ~unjudged.holds(view["id"])
        return Check(applies, checked, faults, self._given(view, "premature"), _the_limit_is(view))


class LimitDrift(LimitRule):
    summary = "The advertised limit is not the policy's"
    fix = "If the gateway is right, add the override under `callers`."
    needs = "the X-RateLimit-Limit header, and each limit's key"

    severity: Severity = "warning"

    def check(self, view: View) -> Check:
        periods = {
            each.name: str(each.rate).partition("/")[2]
            for each in view.policy.active_limits
            if each.rate
        }
        period = case((_LIMIT.eq(name), text) for name, text in periods.items())
        advertised, caller = view["advertised_limit"], call("to_json", view["caller_id"])
        text = concat("advertises ", advertised, " where ", _LIMIT, " allows ", _STATED)
        rate = concat(_LIMIT, ": ", advertised, "/", period)
        override = concat("callers: {", caller.cast("VARCHAR"), ": {limits: {", rate, "}}}")
        judgement = self._judgement(view)
        checked = judgement.is_known & advertised.is_not_null()
        return Check(
            judgement.is_limited, checked, [(TRUE, text)], self._given(view, "drift"), override
        )


class LimitNear(LimitRule):
    summary = "A caller came close to its limit"
    fix = "Spread the requests out, or raise this caller's limit before it is refused."
    at_fault = "client"

    severity: Severity = "info"
    within: Annotated[int, Field(ge=0, le=MOST_NEAR)] = 5

    def check(self, view: View) -> Check:
        replayed = self._given(view, "near")
        # Of a very small limit, every request is within a few of the end.
        within = sql("least({}, {})", self.within, (view["advertised_limit"] - 1) // 2)
        told = view["advertised_remaining"].between(0, within) & ~view.refused
        picked = picked_out(view.snapshot, "advertised_remaining", view, told)
        by_header = view.database.table_of("told_near", f"FROM {picked}")
        both = f"""
            SELECT id, remaining FROM {replayed} WHERE remaining <= {self.within}
            UNION ALL FROM {by_header}
        """
        near = view.database.view_of("near_limit", both, replayed, by_header).standing_for(both)
        faults = [(TRUE, f"within {self.within} requests of its limit")]
        left = concat(column("remaining"), " left")
        return Check(*self._outcomes(view, refused=False), faults, near, left)
