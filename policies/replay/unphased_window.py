"""No gateway's algorithm: the ceiling for windows that open at a key's first request.

A log shows where such a window opens only after the key was quiet. Otherwise a period may straddle
two of the gateway's windows, and so hold twice the quota.
"""

from gateaudit.policies.limits import Limit
from gateaudit.policies.replay.interface import (
    FOREVER_US,
    UNPHASED_WINDOW,
    Doubt,
    Settings,
    State,
    Verdict,
    charges,
)

WORDS = 3
_END, _LEFT, _LAST_SEEN = range(WORDS)


def ceiling(limit: Limit, doubt: Doubt, quiet_us: int) -> Settings:
    return Settings(
        UNPHASED_WINDOW,
        (limit.quota or 0) * limit.nodes,
        limit.period_us - doubt.late_us,
        expire_us=(limit.expire or FOREVER_US) - 2 * doubt.late_us,
        quiet_us=quiet_us + 2 * doubt.late_us,
    )


def decide(
    state: State, at: int, size: int, settings: Settings, now: int, duration: int, charge: int
) -> Verdict:
    idle = now - max(state[at + _LAST_SEEN], settings.log_start_us)
    state[at + _LAST_SEEN] = now
    if now >= state[at + _END] or idle >= settings.expire_us:
        state[at + _END] = now + settings.period_us
        state[at + _LEFT] = settings.quota * (1 if idle >= settings.quiet_us else 2)
    admitted = settings.cost <= state[at + _LEFT]
    if charges(charge, admitted):
        state[at + _LEFT] -= settings.cost
    return admitted, state[at + _LEFT], state[at + _END] - now, 0
