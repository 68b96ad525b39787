"""Spans of time: as users type them, and cut into buckets of a length that people can read."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from gateaudit.ingest.errors import InputError
from gateaudit.ingest.run import zone_named
from gateaudit.ingest.store.snapshot import Snapshot
from gateaudit.ingest.store.window import Window, to_us
from gateaudit.policies.units import DAY, HOUR, MINUTE, SECOND, parse_duration

_WIDTHS = [
    *(count * unit for unit in (SECOND, MINUTE) for count in (1, 2, 5, 10, 15, 30)),
    *(count * HOUR for count in (1, 2, 3, 6, 12)),
    *(count * DAY for count in (1, 2, 7, 30, 365)),
]


def parse_time(text: str, timezone: str | None, option: str) -> datetime:
    """ISO 8601, epoch seconds, or an age such as `24h`."""
    text = text.strip()
    try:
        if re.fullmatch(r"\d{9,10}(\.\d+)?", text):
            return datetime.fromtimestamp(float(text), UTC)
        if re.fullmatch(r"[\d.]+ ?[a-z]+( ago)?", text):
            return datetime.now(UTC) - timedelta(
                microseconds=parse_duration(text.removesuffix(" ago"))
            )
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or zone_named(timezone)).astimezone(UTC)
    except (ValueError, OverflowError):
        raise InputError(
            f"{option}: write a time like 2026-03-10T09:00, or an age like 24h"
        ) from None


def parse_window(since: str | None, until: str | None, timezone: str | None = None) -> Window:
    window = Window(
        parse_time(since, timezone, "--since") if since else None,
        parse_time(until, timezone, "--until") if until else None,
    )
    if window.span[0] >= window.span[1]:
        raise InputError("--since must be earlier than --until")
    return window


def bucket_around(ends: Sequence[str], width: int) -> tuple[int, int]:
    """The whole buckets whose bars lie between two times. A bar is centred on its start."""
    since, until = (
        round(to_us(parse_time(each, None, "the selection")) / width) * width for each in ends
    )
    return since, until + width


def width_us(span_us: int, most: int) -> int:
    """The shortest round length that covers the span in at most `most` buckets."""
    return next((each for each in _WIDTHS if span_us <= each * most), _WIDTHS[-1])


def bucket_us(snapshot: Snapshot, most: int) -> int:
    _, first, last = snapshot.extent
    return width_us((last or 0) - (first or 0), most)
