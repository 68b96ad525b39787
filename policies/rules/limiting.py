"""The log's own refusals against the policy's limits. `replay/judge.py` does the judging."""

from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from gateaudit.ingest.sql import case, literal
from gateaudit.policies.replay.judge import MOST_NEAR, Coverage, Judgement, judge
from gateaudit.policies.rules.base import Check, Rule, Severity
from gateaudit.policies.view import View

if TYPE_CHECKING:
    from gateaudit.policies.model import Policy


class LimitRule(Rule):
    needs = "statuses, each limit's key, and times much finer than its window"
    grouped_by = "caller"
    judges_limits = True
    splits_by_caller = False

    def is_on(self, policy: "Policy") -> bool:
        return self.enabled and any(each.quota is not None for each in policy.active_limits)

    def _check(self, view: View, verdict: str, coverage: str, text: str, evidence: str) -> Check:
        judgement = _judgement(view, getattr(self, "prefer_advertised", None))
        counted: Coverage = getattr(judgement, coverage)
        table = f"(FROM {judgement.table} WHERE verdict = '{verdict}')"
        return Check(
            "true",
            "true",
            [("true", text)],
            table,
            evidence,
            coverage=(counted.applicable, counted.checked),
        )


def _judgement(view: View, prefer_advertised: bool | None) -> Judgement:
    """One replay serves all four rules, unless their settings differ."""
    rules = view.policy.rules.values()
    if prefer_advertised is None:
        prefer_advertised = any(isinstance(e, _Enforcement) and e.prefer_advertised for e in rules)
    near = max((each.within for each in rules if isinstance(each, LimitNear)), default=0)
    return view.snapshot.derived(
        ("judgement", view.name, view.policy.limits_key, prefer_advertised, near),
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
            "'served beyond ' || limit_name",
            "'the limit is ' || stated",
        )


class LimitPremature(_Enforcement):
    summary = "Requests were refused with quota left"
    fix = "Look for a second limit, another key, or traffic that this log does not show."

    def check(self, view: View) -> Check:
        return self._check(
            view,
            "premature",
            "refused",
            "'refused within ' || limit_name",
            "'the limit is ' || stated",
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
        period = case(
            (f"limit_name = {literal(name)}", literal(text)) for name, text in periods.items()
        )
        text = "format('advertises {} where {} allows {}', advertised_limit, limit_name, stated)"
        override = (
            "format('callers: {{{}: {{limits: {{{}: {}/{}}}}}}}', to_json(caller_id)::VARCHAR, "
            f"limit_name, advertised_limit, {period})"
        )
        return self._check(view, "drift", "advertised", text, override)


class LimitNear(LimitRule):
    summary = "A caller came close to its limit"
    fix = "Spread the requests out, or raise this caller's limit before it is refused."
    at_fault = "client"

    severity: Severity = "info"
    within: Annotated[int, Field(ge=0, le=MOST_NEAR)] = 5

    def check(self, view: View) -> Check:
        replayed = self._check(view, "near", "served", "", "")
        # Of a very small limit, every request is within a few of the end.
        told = (
            f"advertised_remaining BETWEEN 0 AND least({self.within}, (advertised_limit - 1) // 2)"
        )
        near = view.snapshot.materialize(
            f"SELECT id, remaining FROM {replayed.joined} "
            f"WHERE remaining <= {self.within} UNION ALL "
            f"SELECT id, advertised_remaining FROM {view.name} WHERE {told} AND NOT {view.refused}"
        )
        faults = [("true", f"'within {self.within} requests of its limit'")]
        return Check(
            "true", "true", faults, near, "remaining || ' left'", coverage=replayed.coverage
        )
