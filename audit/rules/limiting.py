"""The log's own refusals against the policy's limits. `replay/judge.py` does the judging."""

from typing import Annotated

from pydantic import Field

from gateaudit.audit.rules.base import Check, Rule
from gateaudit.core.sql import NULL, TRUE, Sql, Value, call, case, column, concat, literal, sql
from gateaudit.policies.model import Policy
from gateaudit.policies.rule_settings import Severity
from gateaudit.policies.view import View
from gateaudit.replay.judge import MOST_NEAR, Coverage, Judgement, judge

_LIMIT, _STATED = column("limit_name"), column("stated")


class LimitRule(Rule):
    needs = "statuses, each limit's key, and times much finer than its window"
    grouped_by = "caller"
    judges_limits = True
    splits_by_caller = False

    def is_on(self, policy: Policy) -> bool:
        return self.enabled and any(each.quota is not None for each in policy.active_limits)

    def _check(self, view: View, verdict: str, coverage: str, text: Value, evidence: Sql) -> Check:
        judgement = _judgement(view, getattr(self, "prefer_advertised", None))
        counted: Coverage = getattr(judgement, coverage)
        own = f"FROM {judgement.table} WHERE verdict = {literal(verdict)}"
        table = view.database.view_of(verdict, own, judgement)
        coverage_of_all = counted.applicable, counted.checked
        return Check(TRUE, TRUE, [(TRUE, text)], table, evidence, coverage=coverage_of_all)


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
        return self._check(
            view,
            "unenforced",
            "served",
            concat("served beyond ", _LIMIT),
            concat("the limit is ", _STATED),
        )


class LimitPremature(_Enforcement):
    summary = "Requests were refused with quota left"
    fix = "Look for a second limit, another key, or traffic that this log does not show."

    def check(self, view: View) -> Check:
        return self._check(
            view,
            "premature",
            "refused",
            concat("refused within ", _LIMIT),
            concat("the limit is ", _STATED),
        )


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
        return self._check(view, "drift", "advertised", text, override)


class LimitNear(LimitRule):
    summary = "A caller came close to its limit"
    fix = "Spread the requests out, or raise this caller's limit before it is refused."
    at_fault = "client"

    severity: Severity = "info"
    within: Annotated[int, Field(ge=0, le=MOST_NEAR)] = 5

    def check(self, view: View) -> Check:
        replayed = self._check(view, "near", "served", NULL, NULL)
        # Of a very small limit, every request is within a few of the end.
        within = sql("least({}, {})", self.within, (view["advertised_limit"] - 1) // 2)
        told = view["advertised_remaining"].between(0, within) & ~view.refused
        near = view.database.table_of(
            "near_limit",
            f"""
            SELECT id, remaining FROM {replayed.joined} WHERE remaining <= {self.within}
            UNION ALL
            SELECT id, advertised_remaining FROM {view} WHERE {told}
            """,
        )
        faults = [(TRUE, f"within {self.within} requests of its limit")]
        left = concat(column("remaining"), " left")
        return Check(TRUE, TRUE, faults, near, left, coverage=replayed.coverage)
