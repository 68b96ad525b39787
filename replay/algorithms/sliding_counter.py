"""This window's count plus a fading share of the last."""

from gateaudit.policies.limits import Limit
from gateaudit.replay.algorithms import sliding_log, token_bucket
from gateaudit.replay.algorithms.interface import (
    Algorithm,
    Bounds,
    Doubt,
    Parameters,
    State,
    Verdict,
    charges,
)

WORDS = 3
START, PREVIOUS, CURRENT = range(WORDS)


def decide(
    state: State, at: int, size: int, parameters: Parameters, now: int, duration: int, charge: int
) -> Verdict:
    if now - state[at + START] >= 2 * parameters.period_us:
        restart(state, at, now - now % parameters.period_us)
    return weigh(state, at, parameters, now, charge)


def restart(state: State, at: int, start: int) -> None:
    state[at + START], state[at + PREVIOUS], state[at + CURRENT] = start, 0, 0


def weigh(state: State, at: int, parameters: Parameters, now: int, charge: int) -> Verdict:
    """The decision, given a window that started less than two periods ago."""
    period = parameters.period_us
    if now - state[at + START] >= period:
        state[at + START] += period
        state[at + PREVIOUS], state[at + CURRENT] = state[at + CURRENT], 0
    left, previous = state[at + START] + period - now, state[at + PREVIOUS]
    faded = previous * left // period
    admitted = faded + state[at + CURRENT] + parameters.cost <= parameters.quota
    if charges(charge, admitted):
        state[at + CURRENT] += parameters.cost
    current, wait = state[at + CURRENT], 0
    if not admitted:
        room = parameters.quota - parameters.cost + 1
        if room > current and previous:
            wait = left - ((room - current) * period - 1) // previous
        elif room > 0 and current:
            wait = left + period - (room * period - 1) // current
        else:
            wait = left
    return admitted, max(parameters.quota - faded - current, 0), left, wait


class SlidingCounter(Algorithm):
    name = "sliding_counter"
    keys = ("rate", "count_rejected")
    variants = ({}, {"count_rejected": True})
    periods_remembered = 2
    words = WORDS
    decide = staticmethod(decide)

    def bounds(self, limit: Limit, doubt: Doubt) -> Bounds:
        own, late = self.parameters(limit), doubt.late_us
        # Each node rounds its own estimate down.
        most = (own.quota + 1) * limit.nodes - 1
        ceiling = own._replace(quota=most, counts_refused=0, shift_us=late, blind_us=late)
        if limit.count_rejected:
            floor = sliding_log.floor(own, 2 * own.period_us, doubt)
        else:
            faded_meanwhile = -(-own.quota * 2 * late // own.period_us)
            floor = own._replace(
                quota=own.quota - faded_meanwhile, shift_us=late, blind_us=2 * late
            )
        return Bounds(
            [ceiling, *token_bucket.window_envelope(limit, doubt)], floor, 2 * own.period_us
        )


SLIDING_COUNTER = SlidingCounter()
