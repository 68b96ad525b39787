"""Moments and ranges of time: as users type them, and as the microseconds that queries count in."""

import re
import zoneinfo
from dataclasses import dataclass, field
from datetime import UTC, datetime, time, timedelta, timezone, tzinfo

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
    zone: tzinfo = field(default=UTC, compare=False)
    """The user's, in which days are counted and times are shown."""
    times_of_day: tuple[time | None, time | None] = (None, None)
    """Ends that were given without a date. `dated` turns them into `since` and `until`."""

    def dated(self, last_us: int) -> "TimeRange":
        """With its times of day on the day of `last_us`, the log's last request."""
        start, end = self.times_of_day
        if start is None and end is None:
            return self
        since = self.since if start is None else on_day_of(last_us, start, self.zone)
        until = self.until if end is None else on_day_of(last_us, end, self.zone)
        if start is not None and end is not None and start > end:
            # From 23:00 until 01:00 runs over midnight.
            since = on_day_of(last_us, start, self.zone, days_back=1)
        return _ordered(TimeRange(since, until, self.zone))

    @property
    def span(self) -> Span:
        if self.times_of_day != (None, None):
            raise InputError("give --since and --until a date here, as in 2026-03-10T09:00")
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


def time_of_day(given: str | datetime | None) -> time | None:
    """Of text such as `13:39` or `9:05:30.250`."""
    found = re.fullmatch(
        r"([01]?\d|2[0-3])(:[0-5]\d(?::[0-5]\d(?:\.\d{1,6})?)?)", str(given).strip()
    )
    return time.fromisoformat(found[1].zfill(2) + found[2]) if found else None


def on_day_of(moment_us: int, clock: time, zone: tzinfo, days_back: int = 0) -> datetime:
    """Of a time that a change of the clocks repeats, this is the first."""
    day = from_us(moment_us).astimezone(zone).date() - timedelta(days=days_back)
    return datetime.combine(day, clock, zone).astimezone(UTC)


def parse_range(
    since: str | datetime | None, until: str | datetime | None, timezone: str | None = None
) -> TimeRange:
    start, end = time_of_day(since), time_of_day(until)
    found = TimeRange(
        parse_time(since, timezone, "--since") if since and start is None else None,
        parse_time(until, timezone, "--until") if until and end is None else None,
        zone_named(timezone),
        (start, end),
    )
    return _ordered(found) if (start, end) == (None, None) else found


def _ordered(time_range: TimeRange) -> TimeRange:
    if time_range.span[0] >= time_range.span[1]:
        raise InputError("--since must be earlier than --until")
    return time_range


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
