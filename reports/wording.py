"""Times, sizes and lists as people write them."""

from collections.abc import Sequence
from datetime import UTC, datetime, tzinfo

_LAPSES = ((2 * 86400, 86400, "days"), (2 * 3600, 3600, "hours"), (120, 60, "minutes"))


def moment(time: datetime, zone: tzinfo = UTC, form: str = "%Y-%m-%d %H:%M:%S") -> str:
    return time.astimezone(zone).strftime(f"{form} %Z")


def stretch(first: datetime, last: datetime, zone: tzinfo = UTC) -> str:
    """The day and the zone are repeated only if they change."""
    start, end = moment(first, zone).split(), moment(last, zone).split()
    if start == end:
        return " ".join(start)
    since, until = start[: 2 + (start[2] != end[2])], end[start[0] == end[0] :]
    return f"{' '.join(since)} to {' '.join(until)}"


def argument(time: datetime, zone: tzinfo) -> str:
    """For an option of a command. With its offset, it means one moment on any day."""
    return time.astimezone(zone).isoformat(timespec="seconds").replace("+00:00", "Z")


def lapse(seconds: float) -> str:
    for least, length, unit in _LAPSES:
        if seconds >= least:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds:.1f} s" if seconds >= 0.9995 else f"{seconds * 1000:.0f} ms"


def size(count: int) -> str:
    for power, unit in ((12, "TB"), (9, "GB"), (6, "MB"), (3, "kB")):
        if count >= 10**power:
            return f"{count / 10**power:,.1f} {unit}"
    return f"{count} B"


def listing(names: Sequence[str], most: int = 3, total: int | None = None) -> str:
    """`total` counts the names that were never passed, too."""
    more = (len(names) if total is None else total) - len(names[:most])
    *others, last = [*names[:most], *([f"{more:,} more"] if more else [])] or [""]
    return f"{', '.join(others)} and {last}" if others else last


def shortened(text: str, most: int) -> str:
    """Both ends stay, since a route is known by its start and by its end."""
    return text if len(text) <= most else f"{text[: most - most // 2 - 1]}…{text[-(most // 2) :]}"
