"""Rate-limit headers that are malformed, or that cannot be true."""

from collections.abc import Iterable, Iterator
from typing import Literal

from gateaudit.audit.rules.base import Check, Fault, Rule
from gateaudit.audit.rules.conditions import api_answered
from gateaudit.audit.rules.headers import header_value
from gateaudit.core.headers import header_key
from gateaudit.core.sql import TRUE, Sql, any_of, call, case, literal, when
from gateaudit.core.units import SECOND, Duration
from gateaudit.ingest.capture.limit_headers import LIMIT_HEADERS, Advert, adverts, number, reset_us
from gateaudit.ingest.parse.times import http_date_us
from gateaudit.policies.model import Policy
from gateaudit.policies.view import View
from gateaudit.replay.algorithms.interface import algorithm_of
from gateaudit.replay.delays import is_in_milliseconds
from gateaudit.store.plan import Probe
from gateaudit.store.schema import MASK

_HEADERS = (*LIMIT_HEADERS, "Retry-After")
_USUAL = ("X-RateLimit-Limit", "X-RateLimit-Remaining", "X-RateLimit-Reset", "Retry-After")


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
        snapshot = view.snapshot
        kept = {name: snapshot.probe(header_value(name)) for name in _HEADERS}
        values = {name: when(~each.contains(MASK), each).shared() for name, each in kept.items()}
        # A header that an earlier release did not keep matters only where it was sent.
        unkept = any_of(
            ~captured & view.sent("response", name).is_true()
            for name in _HEADERS
            if not (captured := snapshot.captured(header_value(name))).is_always(True)
        ).shared()
        sent = any_of(each.is_not_null() for each in kept.values()) | unkept
        seen = {key for each in snapshot.traits for key in each.response_headers}
        logged = any_of(
            _is_seen(view, each) & view.logged("response", each)
            for each in _HEADERS
            if each in _USUAL or header_key(each) in seen
        )
        # A gateway's refusal is often a 503, and what it sends with it must be right too.
        applies = case([(sent, True), (logged | ~api_answered(view, self.match), False)])
        hidden = any_of(each.contains(MASK) for each in kept.values())
        return Check(applies, ~unkept, list(self._faults(view, values)), hidden=hidden)

    def _faults(self, view: View, values: dict[str, Sql]) -> Iterator[Fault]:
        for advert in adverts(values.__getitem__):
            is_limited = ~advert.is_unlimited.shared()
            yield from ((is_limited & holds, text) for holds, text in self._of_advert(view, advert))
        field, policy, delay = (values[e] for e in ("RateLimit", "RateLimit-Policy", "Retry-After"))
        yield ~field.matches(r"(?:^|[;, ])(?:remaining|r|limit)=[^;, ]"), "RateLimit is malformed"
        well_formed = policy.matches(r"^\s*\d+\s*(?:[;,]|$)|;\s*q=\d+\s*(?:[;,]|$)")
        yield ~well_formed, "RateLimit-Policy is malformed"
        is_seconds = delay.matches(r"^\s*\d+\s*$")
        malformed = when(~is_seconds, http_date_us(delay).is_null())
        yield malformed, "Retry-After is neither whole seconds nor an HTTP date"
        in_milliseconds = is_seconds & is_in_milliseconds(view.snapshot)
        yield in_milliseconds, "Retry-After is in milliseconds"
        # A date is in whole seconds, and so is off by up to one more.
        apart = call("abs", view["retry_after_s"] - view["body_retry_after_s"])
        differs = (apart > when(is_seconds, 1, 2)) & ~in_milliseconds
        yield differs, "Retry-After differs from the delay in the body"

    def _of_advert(self, view: View, advert: Advert) -> Iterator[Fault]:
        limit, remaining, reset = advert.names
        yield from _not_a_count(limit, advert.limit)
        yield from _not_a_count(remaining, advert.remaining)
        yield number(advert.remaining) > number(advert.limit), f"{remaining} is above the limit"
        unit = self.reset if advert.reset_unit == "stated" else advert.reset_unit
        moment, value = reset_us(advert.reset, unit, view["end_us"]), number(advert.reset)
        yield advert.reset.is_not_null() & moment.is_null(), f"{reset} is not a number"
        yield value < 0, f"{reset} is negative"
        is_past = moment < view["time_us"] - self.slack
        yield (value >= 0).is_not_false() & is_past, f"{reset} is in the past"
        answered_us = view["end_us"] + view["resolution_us"] // SECOND * SECOND
        window_us = (advert.window_s * SECOND).or_else(self._window(view, number(advert.limit)))
        yield moment > answered_us + window_us + self.slack, f"{reset} is beyond the window"

    def _window(self, view: View, advertised: Sql) -> Sql:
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
        return case((advertised.eq(quota), span) for quota, span in longest.items())


def _is_seen(view: View, header: str) -> Sql:
    """Spares the query a test for each of the many dialects that a log does not have."""
    key = header_key(header)
    if header in _USUAL:
        return TRUE
    return view.snapshot.comes_from(lambda source: key in source.traits.response_headers)


def _not_a_count(name: str, text: Sql) -> Iterator[Fault]:
    yield text.is_not_null() & number(text).is_null(), f"{name} is not a number"
    yield number(text) < 0, f"{name} is negative"
