"""The time that the logs do not cover: before them, after them, and where one seems missing."""

import itertools
from typing import NamedTuple

from gateaudit.core.buckets import width_us
from gateaudit.core.times import ALL_TIME, Span
from gateaudit.core.units import HOUR, SECOND, WEEK
from gateaudit.store.rollups import rolled_up
from gateaudit.store.snapshot import Snapshot
from gateaudit.store.stretches import usual_spans

_MOST_SLOTS = 50_000
_LEAST_US = 5 * SECOND
# This many of the longest silences, and one more for each weekend, may be missing logs.
_MOST_UNUSUAL = 2


class Silence(NamedTuple):
    since_us: int
    until_us: int
    lull_us: int = 0
    """So much of it may be a lull, in which the log was open."""
    is_hole: bool = False
    """It has requests on both sides."""

    def leaves_out(self, start_us: int, end_us: int) -> bool:
        return min(self.until_us, end_us) - max(self.since_us, start_us) > self.lull_us


def uncovered(snapshot: Snapshot) -> list[Silence]:
    """In order, from the start of time to its end.

    No log says when it was opened or closed, so a silence is judged by the traffic's usual ones.
    """
    everyone = snapshot.everyone
    if not everyone.requests:
        return [Silence(*ALL_TIME)]
    return everyone.memo.get("uncovered", lambda: _uncovered(everyone))


def _uncovered(snapshot: Snapshot) -> list[Silence]:
    files = list(usual_spans(snapshot).values())
    start, end = min(first for first, _ in files), max(last for _, last in files)
    width = width_us(end - start, _MOST_SLOTS)
    outputs = f"time_us // {width} AS slot, min(time_us) AS first_us, max(time_us) AS last_us"
    parts = rolled_up(snapshot, outputs, "traffic")
    slots = snapshot.database.arrow(
        f"SELECT min(first_us), max(last_us) FROM {parts} GROUP BY slot ORDER BY 1"
    )
    firsts, lasts = (each.to_pylist() for each in slots.columns)
    silences = list(zip(lasts[:-1], firsts[1:], strict=True))

    def is_inside(silence: Span) -> bool:
        return any(first <= silence[0] and silence[1] <= last for first, last in files)

    longest = sorted(silences, key=lambda each: each[0] - each[1])
    usual = itertools.islice(
        filter(is_inside, longest), _MOST_UNUSUAL + (end - start) // WEEK, None
    )
    usual_us = next((until - since for since, until in usual), 0)
    at_edge_us = min(max(2 * usual_us, width, _LEAST_US), HOUR)
    within_us = max(3 * usual_us, HOUR)
    holes = [
        Silence(since, until, at_edge_us, is_hole=True)
        for since, until in silences
        if until - since > within_us
        or (until - since > at_edge_us and not is_inside((since, until)))
    ]

    def room_us(edge: int) -> int:
        """A log that runs on past an end of the range was open there."""
        is_open = any(first < edge <= last for _, first, last in snapshot.spans.values())
        return within_us if is_open else at_edge_us

    since, until = snapshot.time_range.span
    return [
        Silence(ALL_TIME[0], since),
        Silence(since, firsts[0], room_us(since)),
        *holes,
        Silence(lasts[-1] + 1, until, room_us(until)),
        Silence(until, ALL_TIME[1]),
    ]
