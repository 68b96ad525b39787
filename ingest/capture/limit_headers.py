"""Reading rate-limit headers in every dialect, for the stored columns and for the rules alike."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Literal

from gateaudit.core.sql import NULL, Sql, call, case, concat, first_of, literal, when
from gateaudit.core.units import HOUR, MINUTE, SECOND
from gateaudit.ingest.parse.times import http_date_us

HeaderValues = Callable[[str], Sql]
"""Gives the value of a response header."""

_NUMBER = r"^\s*(-?\d+(?:\.\d+)?)\s*(?:$|[,;])"
_MOST_IETF_ITEMS = 3


@dataclass(frozen=True)
class Advert:
    """What a response says about one limit. Each part is text, and is named as findings call it."""

    limit: Sql
    remaining: Sql
    reset: Sql
    names: tuple[str, str, str]
    reset_unit: Literal["stated", "auto", "delta"] = "auto"
    """`stated` is for `X-RateLimit-Reset`, whose unit a policy may state."""
    window_s: Sql = NULL

    @property
    def is_unlimited(self) -> Sql:
        return (number(self.limit).eq(-1) | self.limit.lower().eq("unlimited")).is_true()


# Kong names a header after each period, and LLM APIs after what they count.
_TRIPLES = [
    *(
        tuple(f"{family}-{word}" for word in ("Limit", "Remaining", "Reset"))
        for family in ("X-RateLimit", "RateLimit", "X-Rate-Limit")
    ),
    ("Rate-Limit-Total", "Rate-Limit-Remaining", "Rate-Limit-Reset"),
    *(
        tuple(f"X-RateLimit-{word}-{unit}" for word in ("Limit", "Remaining", "Reset"))
        for unit in ("Second", "Minute", "Hour", "Day", "Month", "Year", "Requests", "Tokens")
    ),
    *(
        tuple(f"Anthropic-RateLimit-{unit}-{word}" for word in ("Limit", "Remaining", "Reset"))
        for unit in ("Requests", "Tokens")
    ),
]
LIMIT_HEADERS = (*itertools.chain(*_TRIPLES), "RateLimit", "RateLimit-Policy")


def adverts(value_of: HeaderValues) -> list[Advert]:
    """One for each dialect that the log may have."""
    found = [
        Advert(
            value_of(limit),
            value_of(left),
            value_of(reset),
            (limit, left, reset),
            "stated" if limit.startswith("X-") else "auto",
        )
        for limit, left, reset in _TRIPLES
    ]
    found += _ietf_adverts(value_of("RateLimit"), value_of("RateLimit-Policy"))
    return [
        each for each in found if not first_of(each.limit, each.remaining, each.reset).is_absent
    ]


def _ietf_adverts(field: Sql, policies: Sql) -> Iterator[Advert]:
    """`limit=60, remaining=12, reset=25`, or in later drafts a list of `"name";r=12;t=25`."""
    names = "RateLimit's limit", "RateLimit's remaining", "RateLimit's reset"
    is_list = field.matches(r";\s*r=").shared()
    only_policy = when(~policies.contains(","), policies)
    for position in range(1, _MOST_IETF_ITEMS + 1):
        item = when(
            is_list,
            call("trim", field.part(",", position)).unless(""),
            field if position == 1 else NULL,
        ).shared()
        name = call("trim", item.part(";", 1), '" ')
        start = call("regexp_escape", name)
        named = when(is_list, policies.extract(concat(r'(?:^|,)\s*("?', start, r'"?\s*;[^,]*)')))
        policy = first_of(
            named,
            when(
                is_list.is_not_true() & (item.is_not_null() | literal(position == 1)), only_policy
            ),
        ).shared()
        limit = first_of(_parameter(item, "limit"), _parameter(policy, "q"))
        window = _parameter(named, "w").try_cast("DOUBLE")
        yield Advert(
            limit,
            _parameter(item, "remaining|r"),
            _parameter(item, "reset|t"),
            names,
            "delta",
            window,
        )


def _parameter(text: Sql, names: str) -> Sql:
    return text.extract(rf"(?:^|[;, ])(?:{names})=([^;, ]*)").shared()


def number(text: Sql) -> Sql:
    """Early drafts and Envoy send a list, whose first item is the number."""
    plain = text.try_cast("DOUBLE")
    return when(call("isfinite", plain), plain, text.extract(_NUMBER).try_cast("DOUBLE")).shared()


def reset_us(text: Sql, unit: str, answered_us: Sql) -> Sql:
    """The moment that a reset header names. With the unit `auto`, its size or form tells."""
    value = number(text)
    epoch, delta = value * 1e6, answered_us + value * 1e6
    if unit != "auto":
        return epoch if unit == "epoch" else delta
    as_date = first_of(http_date_us(text), call("epoch_us", text.try_cast("TIMESTAMPTZ")))
    sizes = [(value >= 1e12, value * 1e3), (value >= 1e9, epoch), (value.is_not_null(), delta)]
    is_duration = text.matches(r"^(?:[\d.]+(?:h|m|s|ms))+$")
    return case([*sizes, (is_duration, answered_us + _go_duration_us(text))], as_date).shared()


def _go_duration_us(text: Sql) -> Sql:
    """Such as `6m0s`."""
    units = {"h": HOUR, "m(?:$|[^s])": MINUTE, "s": SECOND, "ms": 1000}
    parts = [
        text.extract(rf"([\d.]+){unit}").try_cast("DOUBLE").or_else(0) * us
        for unit, us in units.items()
    ]
    return reduce(Sql.__add__, parts)


def advertised_columns(value_of: HeaderValues, answered_us: Sql) -> dict[str, Sql]:
    """Of the first dialect that the response has."""
    found = adverts(value_of)
    resets = (
        reset_us(each.reset, "delta" if each.reset_unit == "delta" else "auto", answered_us)
        for each in found
    )
    return {
        "advertised_limit": first_of(*(number(e.limit).try_cast("INTEGER") for e in found)),
        "advertised_remaining": first_of(*(number(e.remaining).try_cast("INTEGER") for e in found)),
        "advertised_reset_s": (first_of(*resets) - answered_us) / 1e6,
    }
