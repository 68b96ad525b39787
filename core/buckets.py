"""Cutting a stretch of time into buckets of a length that people can read."""

from collections.abc import Sequence

from gateaudit.core.times import parse_time, to_us
from gateaudit.core.units import DAY, HOUR, MINUTE, SECOND

_WIDTHS = [
    *(count * unit for unit in (SECOND, MINUTE) for count in (1, 2, 5, 10, 15, 30)),
    *(count * HOUR for count in (1, 2, 3, 6, 12)),
    *(count * DAY for count in (1, 2, 7, 30, 365)),
]


def width_us(span_us: int, most: int) -> int:
    """The shortest round length that covers the span in at most `most` buckets."""
    return next((each for each in _WIDTHS if span_us <= each * most), _WIDTHS[-1])


def bucket_around(ends: Sequence[str], width: int) -> tuple[int, int]:
    """The whole buckets whose bars lie between two times. A chart centres a bar on its start."""
    since, until = (
        round(to_us(parse_time(each, None, "the selection")) / width) * width for each in ends
    )
    return since, until + width
