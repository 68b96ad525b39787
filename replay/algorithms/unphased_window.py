"""The ceiling for windows that open at a key's first request. No gateway runs this itself.

A log shows where such a window opens only after the key was quiet. Otherwise a period may straddle
two of the gateway's windows, and so hold twice the quota.
"""

from gateaudit.policies.limits import Limit
from gateaudit.replay.algorithms.interface import (
    FOREVER_US,
    Arithmetic,
    Doubt,
    Parameters,
    State,
    Verdict,
    charges,
)

WORDS = 3
_END, _LEFT, _LAST_SEEN = range(WORDS)


def ceiling(limit: Limit, doubt: Doubt, quiet_us: int) -> Parameters:
    return Parameters(
        UNPHASED_WINDOW.code,
        (limit.quota or 0) * limit.nodes,
        limit.period_us - doubt.late_us,
        expire_us=(limit.expire or FOREVER_US) - 2 * doubt.late_us,
        quiet_us=quiet_us + 2 * doubt.late_us,
    )


def decide(
    state: State, at: int, size: int, parameters: Parameters, now: int, duration: int, charge: int
) -> Verdict:
    idle = now - max(state[at + _LAST_SEEN], parameters.log_start_us)
    state[at + _LAST_SEEN] = now
    if now >= state[at + _END] or idle >= parameters.expire_us:
        state[at + _END] = now + parameters.period_us
        state[at + _LEFT] = parameters.quota * (1 if idle >= parameters.quiet_us else 2)
    admitted = parameters.cost <= state[at + _LEFT]
    if charges(charge, admitted):
        state[at + _LEFT] -= parameters.cost
    return admitted, state[at + _LEFT], state[at + _END] - now, 0


class UnphasedWindow(Arithmetic):
    name = "unphased_window"
    words = WORDS
    decide = staticmethod(decide)


UNPHASED_WINDOW = UnphasedWindow()
