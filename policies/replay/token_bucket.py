"""A bucket that refills steadily and starts full: AWS, Envoy's local limiter, GCRA.

A token is `period_us` units, and `quota` units come back each microsecond, so nothing is rounded.
"""

from gateaudit.policies.limits import Limit
from gateaudit.policies.replay.interface import (
    TOKEN_BUCKET,
    Bounds,
    Doubt,
    Settings,
    State,
    Verdict,
    base_settings,
    charges,
)

WORDS = 2
LAST_SEEN, SPENT = range(WORDS)
_MOST_UNITS = 1 << 62


def settings(limit: Limit) -> Settings:
    capacity = (limit.capacity or 0) * limit.period_us
    return base_settings(TOKEN_BUCKET, limit)._replace(capacity=capacity, free=capacity)


def decide(
    state: State, at: int, size: int, settings: Settings, now: int, duration: int, charge: int
) -> Verdict:
    if settings.lag_us and not state[at + LAST_SEEN]:
        # A floor starts empty: a busy key's bucket may never refill from before the log.
        state[at + LAST_SEEN], state[at + SPENT] = settings.log_start_us, settings.capacity
    elapsed, spent = now - state[at + LAST_SEEN], state[at + SPENT]
    # After a long pause the integer product would overflow.
    full = float(elapsed) * settings.quota > 2.0 * spent
    spent = 0 if full else max(spent - elapsed * settings.quota, 0)
    needed = spent + settings.cost * settings.period_us
    admitted = needed <= settings.capacity
    if charges(charge, admitted):
        spent = min(needed, _MOST_UNITS)
    if elapsed >= 0:
        state[at + LAST_SEEN], state[at + SPENT] = now, spent
    beyond = needed - (settings.free if admitted else settings.capacity)
    wait = -(-beyond // settings.quota) if beyond > 0 else 0
    remaining = max(settings.capacity - spent, 0) // settings.period_us
    return admitted, remaining, -(-spent // settings.quota), wait


def bounds(limit: Limit, doubt: Doubt) -> Bounds:
    return bucket_bounds(settings(limit), settings(limit), limit, doubt)


def bucket_bounds(most: Settings, least: Settings, limit: Limit, doubt: Doubt) -> Bounds:
    capacity = (most.capacity + most.quota * doubt.late_us) * limit.nodes
    ceiling = most._replace(
        quota=most.quota * limit.nodes, capacity=min(capacity, _MOST_UNITS), slack_us=doubt.late_us
    )
    floor = least._replace(algorithm=TOKEN_BUCKET, shift_us=doubt.late_us, lag_us=2 * doubt.late_us)
    return Bounds([ceiling], floor, 0)


def window_envelope(limit: Limit, doubt: Doubt) -> list[Settings]:
    """What windows of any phase stay under: two quotas at once, and one more each period.

    It finds a steady excess even when the log's times are too coarse to place the windows.
    """
    quota = (limit.quota or 0) * limit.nodes
    capacity = quota * (2 * limit.period_us + doubt.late_us)
    if not 0 < capacity < _MOST_UNITS or (limit.rate and limit.rate.calendar):
        return []
    return [Settings(TOKEN_BUCKET, quota, limit.period_us, capacity=capacity, free=capacity)]
