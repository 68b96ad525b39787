"""Rate-limit headers that are malformed, or that cannot be true."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Literal

from gateaudit.ingest.capture.plan import Probe
from gateaudit.ingest.parse.times import http_date_us
from gateaudit.ingest.sql import all_of, any_of, case, extract, literal, matches
from gateaudit.policies.rules.base import Check, Fault, Rule, api_answered
from gateaudit.policies.rules.headers import header_value
from gateaudit.policies.units import SECOND, Duration
from gateaudit.policies.view import View

if TYPE_CHECKING:
    from gateaudit.policies.model import Policy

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

    def probes(self, policy: "Policy") -> Iterable[Probe]:
        return map(header_value, _HEADERS)

    def check(self, view: View) -> Check:
        snapshot = view.snapshot
        values = {
            name: snapshot.probe(header_value(name))
            for name in _HEADERS
            if header_value(name).column in snapshot.columns
        }
        captured = all_of(dict.fromkeys(snapshot.captured(header_value(each)) for each in _HEADERS))
        logged = any_of(view.logged("response", each) for each in _HEADERS)
        sent = any_of(f"{each} IS NOT NULL" for each in values.values())
        applies = case([(sent, "true"), (f"{logged} AND {captured}", "false")], "NULL::BOOLEAN")
        return Check(
            f"{api_answered(view)} AND {applies}", "true", list(self._faults(view, values))
        )

    def _faults(self, view: View, values: dict[str, str]) -> Iterator[Fault]:
        for text in values.values():
            view.shared(_number(text))
        for family in _FAMILIES:
            counts = {w: values[family + w] for w in ("Limit", "Remaining") if family + w in values}
            for word, text in counts.items():
                yield from _not_a_count(family + word, text)
            if len(counts) == 2:
                above = f"{_number(counts['Remaining'])} > {_number(counts['Limit'])}"
                yield above, literal(f"{family}Remaining is above the limit")
            if text := values.get(f"{family}Reset", ""):
                unit = self.reset if family.startswith("X-") else "auto"
                yield from self._reset_faults(view, f"{family}Reset", text, unit)
        if text := values.get("RateLimit", ""):
            yield from self._field_faults(view, text, values.get("RateLimit-Policy"))
        if text := values.get("RateLimit-Policy", ""):
            well_formed = matches(text, r"^\s*\d+\s*(?:[;,]|$)|;\s*q=\d+\s*(?:[;,]|$)")
            yield f"NOT {well_formed}", "'RateLimit-Policy is malformed'"
        if text := values.get("Retry-After", ""):
            seconds = matches(text, r"^\s*\d+\s*$")
            malformed = case([(f"NOT {seconds}", f"{http_date_us(text)} IS NULL")])
            yield malformed, "'Retry-After is neither whole seconds nor an HTTP date'"
            # A date is in whole seconds, and so is off by up to one more.
            apart = f"abs(retry_after_s - body_retry_after_s) > if({seconds}, 1, 2)"
            yield apart, "'Retry-After differs from the delay in the body'"

    def _field_faults(self, view: View, text: str, policy: str | None) -> Iterator[Fault]:
        """`limit=60, remaining=12, reset=25`, or in later drafts `"name";r=12;t=25`."""

        def part(names: str, of: str = text) -> str:
            return extract(of, rf"(?:^|[;, ])(?:{names})=([^;, ]*)")

        remaining, limit = part("remaining|r"), part("limit")
        yield (
            f"{text} IS NOT NULL AND coalesce({remaining}, {limit}) IS NULL",
            "'RateLimit is malformed'",
        )
        yield from _not_a_count("RateLimit's remaining", remaining)
        yield from _not_a_count("RateLimit's limit", limit)
        if policy:
            only_policy = case([(f"NOT contains({policy}, ',')", part("q", policy))])
            limit = f"coalesce({limit}, {only_policy})"
        yield (
            f"{_number(remaining)} > {_number(limit)}",
            "'RateLimit''s remaining is above the limit'",
        )
        yield from self._reset_faults(view, "RateLimit's reset", part("reset|t"), "delta")

    def _reset_faults(self, view: View, name: str, text: str, unit: str) -> Iterator[Fault]:
        number = _number(text)
        moments = {"epoch": f"{number} * 1e6", "delta": f"end_us + {number} * 1e6"}
        as_date = f"coalesce({http_date_us(text)}, epoch_us(try_cast({text} AS TIMESTAMPTZ)))"
        sizes = [(f"{number} >= 1e12", f"{number} * 1e3"), (f"{number} >= 1e9", moments["epoch"])]
        moments["auto"] = case([*sizes, (f"{number} IS NOT NULL", moments["delta"])], as_date)
        moment = f"({moments[unit]})"
        other_form = matches(text, _DURATION) if unit == "auto" else "false"
        unreadable = case([(f"{text} IS NOT NULL AND {moment} IS NULL", f"NOT {other_form}")])
        yield unreadable, literal(f"{name} is not a number")
        yield f"{number} < 0", literal(f"{name} is negative")
        yield (
            f"{number} >= 0 AND {moment} < time_us - {self.slack}",
            literal(f"{name} is in the past"),
        )
        if (window := self._window(view)) != "NULL":
            beyond = f"{moment} > end_us + resolution_us // 1000000 * 1e6 + {window} + {self.slack}"
            yield beyond, literal(f"{name} is beyond the window")

    def _window(self, view: View) -> str:
        """Headers may come from another limiter than the policy's, so the limit must fit."""
        if self.window is not None:
            return str(self.window)
        longest: dict[int, int] = {}
        for limit in view.policy.active_limits:
            if limit.quota and limit.rate:
                periods = max(
                    2 if limit.algorithm in ("sliding_counter", "haproxy") else 1,
                    (limit.capacity or 1) / limit.quota,
                )
                span = round(periods * limit.period_us * (31 / 30 if limit.rate.calendar else 1))
                span += limit.penalty.longest_us if limit.penalty else 0
                longest[limit.quota] = max(longest.get(limit.quota, 0), span)
        return case((f"advertised_limit = {quota}", str(span)) for quota, span in longest.items())


def _number(text: str) -> str:
    """Early drafts and Envoy send a list, whose first item is the number."""
    quick = f"try_cast({text} AS DOUBLE)"
    return case([(f"isfinite({quick})", quick)], f"try_cast({extract(text, _NUMBER)} AS DOUBLE)")


def _not_a_count(name: str, text: str) -> Iterator[Fault]:
    yield f"{text} IS NOT NULL AND {_number(text)} IS NULL", literal(f"{name} is not a number")
    yield f"{_number(text)} < 0", literal(f"{name} is negative")
