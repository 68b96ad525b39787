"""A counter that starts again with each window."""

from gateaudit.core.times import utc_offset_us
from gateaudit.core.units import DAY, WEEK, Rate
from gateaudit.policies.limits import Limit
from gateaudit.replay.algorithms import sliding_log, token_bucket, unphased_window
from gateaudit.replay.algorithms.interface import (
    CALENDAR_MONTH,
    CALENDAR_WEEK,
    CLOCK,
    FIRST_REQUEST,
    Algorithm,
    Bounds,
    Doubt,
    Parameters,
    State,
    Verdict,
    charges,
)

WORDS = 2
_END, _USED = range(WORDS)


def decide(
    state: State, at: int, size: int, parameters: Parameters, now: int, duration: int, charge: int
) -> Verdict:
    end, used = state[at + _END], state[at + _USED]
    if now >= end:
        end, used = window_end(parameters, now), 0
    admitted = used + parameters.cost <= parameters.quota
    if charges(charge, admitted):
        used += parameters.cost
        state[at + _END], state[at + _USED] = end, used
    return admitted, max(parameters.quota - used, 0), end - now, 0 if admitted else end - now


def window_end(parameters: Parameters, now: int) -> int:
    if parameters.anchor == FIRST_REQUEST:
        return now + parameters.period_us
    if parameters.anchor == CALENDAR_MONTH:
        return next_month(now // DAY) * DAY
    # 1970 began on a Thursday, and weeks begin on Monday.
    phase = 4 * DAY if parameters.anchor == CALENDAR_WEEK else 0
    return now - (now - phase) % parameters.period_us + parameters.period_us


def next_month(day: int) -> int:
    """The day, counted from 1970, on which the next month begins."""
    start, year = 0, 1970
    while True:
        leap = year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)
        for length in (31, 29 if leap else 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31):
            start += length
            if start > day:
                return start
        year += 1


class FixedWindow(Algorithm):
    name = "fixed_window"
    frees_all_at_once = True
    keys = ("rate", "anchor", "timezone", "count_rejected")
    variants = ({}, {"anchor": "first_request"}, {"anchor": "first_request", "clock": "seconds"})
    words = WORDS
    decide = staticmethod(decide)

    def parameters(self, limit: Limit) -> Parameters:
        anchor = FIRST_REQUEST if limit.anchor == "first_request" else CLOCK
        if limit.anchor == "clock" and limit.rate and limit.rate.calendar:
            anchor = CALENDAR_WEEK if limit.period_us == WEEK else CALENDAR_MONTH
        return super().parameters(limit)._replace(anchor=anchor)

    def bounds(self, limit: Limit, doubt: Doubt) -> Bounds:
        own, late = self.parameters(limit), doubt.late_us
        # A window that refuses is full already, unless the request was too costly for what is left.
        own = own._replace(counts_refused=int(limit.count_rejected and bool(limit.cost)))
        envelope = token_bucket.window_envelope(limit, doubt)
        if own.anchor == FIRST_REQUEST:
            ceiling = unphased_window.ceiling(limit, doubt, quiet_us=own.period_us)
            floor = sliding_log.floor(own, own.period_us, doubt)
            return Bounds([ceiling, *envelope], floor, floor.period_us)
        ceiling = own._replace(
            quota=own.quota * limit.nodes, counts_refused=0, shift_us=late, blind_us=late
        )
        floor = own._replace(shift_us=late, blind_us=2 * late)
        # Requests from before the log count only in the window that the log starts in.
        start = doubt.log_start_us + utc_offset_us(limit.timezone or "UTC", doubt.log_start_us)
        unknown_us = window_end(own, start - 1) - start
        # A refusal at a window's edge may belong to either side of it.
        sides = [own._replace(shift_us=each) for each in (late, -late)]
        return Bounds([ceiling, *envelope], floor, unknown_us, sides)

    def memory_us(self, limit: Limit) -> int | None:
        # A month can be longer than its nominal period.
        return None if limit.anchor == "first_request" else 2 * limit.period_us

    def check(self, limit: Limit, rate: Rate) -> None:
        """It never multiplies, so any numbers will do."""


FIXED_WINDOW = FixedWindow()
