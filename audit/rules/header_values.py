"""Rate-limit headers that are malformed, or that cannot be true."""

from collections.abc import Iterable, Iterator
from typing import Literal

from gateaudit.audit.rules.base import Check, Fault, Rule
from gateaudit.audit.rules.conditions import all_captured, api_answered
from gateaudit.audit.rules.headers import header_value
from gateaudit.core.sql import FALSE, TRUE, Sql, any_of, call, case, first_of, literal, when
from gateaudit.core.units import SECOND, Duration
from gateaudit.ingest.parse.times import http_date_us
from gateaudit.policies.model import Policy
from gateaudit.policies.view import View
from gateaudit.replay.algorithms.interface import algorithm_of
from gateaudit.store.plan import Probe

_FAMILIES = ("X-RateLimit-", "RateLimit-")
_HEADERS = (
    *(family + word for family in _FAMILIES for word in ("Limit", "Remaining", "Reset")),
    "RateLimit",
    "RateLimit-Policy",
    "Retry-After",
)
_NUMBER = r"^\s*(-?\d+(?:\.\d+)?)\s*(?:$|[,;])"
# Go durations such as 6m0s, which some APIs send as the reset.
_DURATION = r"^(?:[\d.]+(?:h|m|s|ms))+$"


class HeaderValue(Rule):
    summary = "A rate-limit header is malformed or impossible"
    fix = "Derive the headers and the body's delay from one reading of the limiter's state."
    needs = "the rate-limit and Retry-After response headers"

    reset: Literal["auto", "epoch", "delta"] = "auto"
    """What `X-RateLimit-Reset` holds. `auto` tells by its size."""
    window: Duration | None = None
    """The longest that a reset can be away. By default, that of the limit being advertised."""
    slack: Duration = 2 * SECOND

    def probes(self, policy: Policy) -> Iterable[Probe]:
        return map(header_value, _HEADERS)

    def check(self, view: View) -> Check:
        probes = {name: header_value(name) for name in _HEADERS}
        values = {name: view.snapshot.probe(probe) for name, probe in probes.items()}
        logged = any_of(view.logged("response", each) for each in _HEADERS)
        sent = any_of(each.is_not_null() for each in values.values())
        applies = case([(sent, True), (logged & all_captured(view, probes.values()), False)])
        return Check(api_answered(view) & applies, TRUE, list(self._faults(view, values)))

    def _faults(self, view: View, values: dict[str, Sql]) -> Iterator[Fault]:
        for family in _FAMILIES:
            limit, remaining = values[f"{family}Limit"], values[f"{family}Remaining"]
            yield from _not_a_count(f"{family}Limit", limit)
            yield from _not_a_count(f"{family}Remaining", remaining)
            yield _number(remaining) > _number(limit), f"{family}Remaining is above the limit"
            unit = self.reset if family.startswith("X-") else "auto"
            yield from self._reset_faults(view, f"{family}Reset", values[f"{family}Reset"], unit)
        policy, delay = values["RateLimit-Policy"], values["Retry-After"]
        yield from self._field_faults(view, values["RateLimit"], policy)
        well_formed = policy.matches(r"^\s*\d+\s*(?:[;,]|$)|;\s*q=\d+\s*(?:[;,]|$)")
        yield ~well_formed, "RateLimit-Policy is malformed"
        is_seconds = delay.matches(r"^\s*\d+\s*$")
        malformed = when(~is_seconds, http_date_us(delay).is_null())
        yield malformed, "Retry-After is neither whole seconds nor an HTTP date"
        # A date is in whole seconds, and so is off by up to one more.
        apart = call("abs", view["retry_after_s"] - view["body_retry_after_s"])
        yield apart > when(is_seconds, 1, 2), "Retry-After differs from the delay in the body"

    def _field_faults(self, view: View, text: Sql, policy: Sql) -> Iterator[Fault]:
        """`limit=60, remaining=12, reset=25`, or in later drafts `"name";r=12;t=25`."""

        def part(names: str, of: Sql = text) -> Sql:
            return of.extract(rf"(?:^|[;, ])(?:{names})=([^;, ]*)")

        remaining, limit = part("remaining|r"), part("limit")
        yield text.is_not_null() & remaining.or_else(limit).is_null(), "RateLimit is malformed"
        yield from _not_a_count("RateLimit's remaining", remaining)
        yield from _not_a_count("RateLimit's limit", limit)
        limit = limit.or_else(when(~policy.contains(","), part("q", policy)))
        yield _number(remaining) > _number(limit), "RateLimit's remaining is above the limit"
        yield from self._reset_faults(view, "RateLimit's reset", part("reset|t"), "delta")

    def _reset_faults(self, view: View, name: str, text: Sql, unit: str) -> Iterator[Fault]:
        number = _number(text)
        epoch, delta = number * 1e6, view["end_us"] + number * 1e6
        as_date = first_of(http_date_us(text), call("epoch_us", text.try_cast("TIMESTAMPTZ")))
        sizes = [
            (number >= 1e12, number * 1e3),
            (number >= 1e9, epoch),
            (number.is_not_null(), delta),
        ]
        moment = {"epoch": epoch, "delta": delta, "auto": case(sizes, as_date)}[unit]
        other_form = text.matches(_DURATION) if unit == "auto" else FALSE
        yield when(text.is_not_null() & moment.is_null(), ~other_form), f"{name} is not a number"
        yield number < 0, f"{name} is negative"
        yield (number >= 0) & (moment < view["time_us"] - self.slack), f"{name} is in the past"
        answered_us = view["end_us"] + view["resolution_us"] // SECOND * SECOND
        yield moment > answered_us + self._window(view) + self.slack, f"{name} is beyond the window"

    def _window(self, view: View) -> Sql:
        """Headers may come from another limiter than the policy's, so the limit must fit."""
        if self.window is not None:
            return literal(self.window)
        longest: dict[int, int] = {}
        for limit in view.policy.active_limits:
            if limit.quota and limit.rate:
                remembered = algorithm_of(limit).periods_remembered
                periods = max(remembered, (limit.capacity or 1) / limit.quota)
                span = round(periods * limit.period_us * (31 / 30 if limit.rate.calendar else 1))
                span += limit.penalty.longest_us if limit.penalty else 0
                longest[limit.quota] = max(longest.get(limit.quota, 0), span)
        return case((view["advertised_limit"].eq(quota), span) for quota, span in longest.items())


def _number(text: Sql) -> Sql:
    """Early drafts and Envoy send a list, whose first item is the number."""
    plain = text.try_cast("DOUBLE")
    return when(call("isfinite", plain), plain, text.extract(_NUMBER).try_cast("DOUBLE")).shared()


def _not_a_count(name: str, text: Sql) -> Iterator[Fault]:
    yield text.is_not_null() & _number(text).is_null(), f"{name} is not a number"
    yield _number(text) < 0, f"{name} is negative"
