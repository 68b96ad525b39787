"""The days or months of a user's time zone, and how far the logs cover each."""

from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from typing import Literal

from gateaudit.core.times import TimeRange, from_us, to_us
from gateaudit.core.units import MINUTE
from gateaudit.store.silences import uncovered
from gateaudit.store.snapshot import Snapshot
from gateaudit.store.stretches import usual_spans

Per = Literal["day", "month"]
SLOT_US = 15 * MINUTE
"""Every zone's midnight is on the edge of such a slot."""


@dataclass(frozen=True)
class Period:
    period: str
    start: datetime
    end: datetime
    missing: list[TimeRange]

    @property
    def complete(self) -> bool:
        return not self.missing


def periods_of(snapshot: Snapshot, per: Per) -> tuple[list[Period], dict[int, int]]:
    """Those of the range, or else of the logs; and for each slot in use, its period's position."""
    zone, everyone = snapshot.zone, snapshot.everyone

    def first_day(moment_us: int) -> date:
        day = from_us(moment_us).astimezone(zone).date()
        return day if per == "day" else day.replace(day=1)

    def following(day: date) -> date:
        return (
            day + timedelta(days=1) if per == "day" else (day + timedelta(days=31)).replace(day=1)
        )

    slots = snapshot.database.arrow(f"SELECT DISTINCT time_us // {SLOT_US} FROM traffic")[0]
    day_of = {slot: first_day(slot * SLOT_US) for slot in slots.to_pylist()}
    days = set(day_of.values())
    asked = snapshot.time_range
    ends = [first_day(each) for span in usual_spans(everyone).values() for each in span]
    ends += [first_day(asked.span[0])] if asked.since else []
    ends += [first_day(asked.span[1] - 1)] if asked.until else []
    if everyone.requests:
        # A period without a single request may be one whose log is missing.
        day = min(ends)
        while day <= max(ends):
            days.add(day)
            day = following(day)
    found, gaps = {}, uncovered(snapshot)
    for day in sorted(days):
        start, end = (to_us(datetime.combine(e, time(), zone)) for e in (day, following(day)))
        missing = [
            TimeRange(from_us(max(each.since_us, start)), from_us(min(each.until_us, end)))
            for each in gaps
            if each.leaves_out(start, end)
        ]
        name = day.isoformat() if per == "day" else day.isoformat()[:7]
        found[day] = Period(name, from_us(start), from_us(end), missing)
    positions = {day: position for position, day in enumerate(found)}
    return list(found.values()), {slot: positions[day] for slot, day in day_of.items()}
