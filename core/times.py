"""Moments and ranges of time: as users type them, and as the microseconds that queries count in."""

import re
import zoneinfo
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone, tzinfo

from gateaudit.core.errors import InputError
from gateaudit.core.units import parse_duration

Span = tuple[int, int]
"""Arrival times in microseconds, the end excluded."""
ALL_TIME: Span = (-(1 << 53), 1 << 53)

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def from_us(microseconds: int) -> datetime:
    return _EPOCH + timedelta(microseconds=microseconds)


def to_us(moment: datetime) -> int:
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)


@dataclass(frozen=True)
class TimeRange:
    """Arrival times from `since` up to, but not including, `until`."""

    since: datetime | None = None
    until: datetime | None = None

    @property
    def span(self) -> Span:
        return (
            to_us(self.since) if self.since else ALL_TIME[0],
            to_us(self.until) if self.until else ALL_TIME[1],
        )

    def touches(self, first_us: int, last_us: int) -> bool:
        since, until = self.span
        return first_us < until and last_us >= since


def zone_named(name: str | None) -> zoneinfo.ZoneInfo:
    try:
        return zoneinfo.ZoneInfo(name or "UTC")
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        raise InputError(f"unknown time zone '{name}': use a name such as Europe/Moscow") from None


def parse_time(given: str | datetime, timezone: str | None, option: str) -> datetime:
    """ISO 8601, epoch seconds, or an age such as `24h`."""
    text = str(given).strip()
    try:
        if re.fullmatch(r"\d{9,10}(\.\d+)?", text):
            return datetime.fromtimestamp(float(text), UTC)
        if re.fullmatch(r"[\d.]+ ?[a-z]+( ago)?", text):
            age_us = parse_duration(text.removesuffix(" ago"))
            return datetime.now(UTC) - timedelta(microseconds=age_us)
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or zone_named(timezone)).astimezone(UTC)
    except (ValueError, OverflowError):
        raise InputError(
            f"{option}: write a time like 2026-03-10T09:00, or an age like 24h"
        ) from None


def parse_range(
    since: str | datetime | None, until: str | datetime | None, timezone: str | None = None
) -> TimeRange:
    found = TimeRange(
        parse_time(since, timezone, "--since") if since else None,
        parse_time(until, timezone, "--until") if until else None,
    )
    if found.span[0] >= found.span[1]:
        raise InputError("--since must be earlier than --until")
    return found


def zone_or_offset(name: str) -> tzinfo:
    """A zone's name, or a fixed offset such as `+08:00` or `UTC-5`."""
    found = re.fullmatch(r"(?:UTC|GMT)? ?([+-])(0?\d|1[0-4])(?::?([0-5]\d))?", name.strip())
    if not found:
        return zone_named(name.strip())
    sign = -1 if found[1] == "-" else 1
    return timezone(sign * timedelta(hours=int(found[2]), minutes=int(found[3] or 0)))


def utc_offset_us(zone: str, moment_us: int) -> int:
    offset = from_us(moment_us).astimezone(zone_or_offset(zone)).utcoffset()
    return (offset or timedelta()) // timedelta(microseconds=1)
