"""The rates that a gateway's config can state."""

import re
from collections.abc import Sequence
from fractions import Fraction

from gateaudit.core.units import DAY, HOUR, MINUTE, SECOND, Rate, parse_rate
from gateaudit.policies.gateways.imported import UnenforceableError
from gateaudit.policies.gateways.values import InexpressibleError
from gateaudit.policies.limits import Limit

_USUAL = {each: parse_rate(f"1/{each}") for each in ("second", "minute", "hour", "day")}
WINDOWS = {
    "kong": _USUAL | {"month": parse_rate("1/month")},
    "envoy-rls": _USUAL
    | {name: Rate(1, days * DAY) for name, days in (("week", 7), ("month", 30), ("year", 365))},
}
"""By profile: the only periods that its config has."""
_GO_UNITS = {"h": HOUR, "m": MINUTE, "s": SECOND, "ms": 1000, "us": 1}


def within_reach(limit: Limit) -> Limit:
    """With the nearest period in which its gateway can state any whole count."""
    if not limit.rate or limit.quota is None:
        return limit
    if limit.algorithm.name == "nginx" and MINUTE % limit.period_us:
        return limit.edited(rate=nearest_window(limit.rate, [Rate(1, MINUTE)]))
    windows = list(WINDOWS.get(limit.like or "", {}).values())
    if windows and limit.rate.with_count(1) not in windows:
        return limit.edited(rate=nearest_window(limit.rate, windows))
    return limit


def restated(rate: Rate, periods_us: Sequence[int], rule: str) -> Rate:
    """For a bucket, which refills alike under any period that gives a whole count."""
    if rate.period_us in periods_us:
        return rate
    counts = {each: Fraction((rate.count or 0) * each, rate.period_us) for each in periods_us}
    for period in (each for each in periods_us if counts[each].denominator == 1):
        return Rate(int(counts[period]), period)
    finest = max(periods_us)
    nearest = Rate(max(round(counts[finest]), 1), finest)
    raise UnenforceableError(f"{rule}, so not {rate}; the nearest is {nearest}")


def nearest_window(rate: Rate, windows: Sequence[Rate]) -> Rate:
    """The same pace, in the window whose length is closest."""
    window = min(
        windows, key=lambda e: max(e.period_us / rate.period_us, rate.period_us / e.period_us)
    )
    return window.with_count(max(round((rate.count or 0) * window.period_us / rate.period_us), 1))


def unit_of(rate: Rate, units: dict[str, Rate], gateway: str) -> str:
    """For a window, which under another length is another limit."""
    for name in (e for e in units if units[e].with_count(rate.count or 0) == rate):
        return name
    nearest = nearest_window(rate, list(units.values()))
    names = ", ".join(units)
    raise UnenforceableError(
        f"{gateway} counts by the {names}, so not {rate}; the nearest is {nearest}"
    )


def go_microseconds(text: str) -> int:
    """Of a duration such as `1m30s` or `0.5s`. A bare number is seconds."""
    piece = r"(\d{1,12}\.?\d{0,9}|\.\d{1,9})(ms|us|s|m|h|$)"
    if not re.fullmatch(f"(?:{piece})+", text):
        raise InexpressibleError("a duration that cannot be read")
    return round(sum(Fraction(n) * _GO_UNITS[unit or "s"] for n, unit in re.findall(piece, text)))


def go_duration(microseconds: int) -> str:
    unit = next(each for each, length in _GO_UNITS.items() if microseconds % length == 0)
    return f"{microseconds // _GO_UNITS[unit]}{unit}"
