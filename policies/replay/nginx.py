"""nginx's `limit_req`, in its own integers: thousandths of a request, and milliseconds."""

from gateaudit.policies.limits import Limit
from gateaudit.policies.replay import token_bucket
from gateaudit.policies.replay.interface import (
    NGINX,
    TOKEN_BUCKET,
    Bounds,
    Doubt,
    Settings,
    State,
    Verdict,
    charges,
)
from gateaudit.policies.units import SECOND

WORDS = 2
_LAST_MS, _EXCESS = range(WORDS)


def settings(limit: Limit) -> Settings:
    # Truncated as nginx does: 100r/m is 1666, a little less than 100 a minute.
    rate = (limit.quota or 0) * 1000 * SECOND // limit.period_us
    burst = (limit.burst or 0) * 1000
    return Settings(
        NGINX, rate, capacity=burst, free=burst if limit.nodelay else limit.delay * 1000
    )


def decide(
    state: State, at: int, size: int, settings: Settings, now: int, duration: int, charge: int
) -> Verdict:
    now_ms, rate = now // 1000, settings.quota
    elapsed, before = now_ms - state[at + _LAST_MS], state[at + _EXCESS]
    # An idle key ends at -1000, so that it gets burst + 1 requests at once.
    idle = float(elapsed) * rate > 2000.0 * (before + 1000)
    drained = -1000 if idle else max(before - rate * elapsed // 1000, -1000)
    excess = drained + 1000 * settings.cost
    admitted = excess <= settings.capacity
    if charges(charge, admitted):
        state[at + _LAST_MS], state[at + _EXCESS] = now_ms, excess
        drained = excess
    if admitted:
        wait_ms = max(excess - settings.free, 0) * 1000 // rate
    else:
        wait_ms = -((settings.capacity - excess) * 1000 // rate)
    remaining = max(settings.capacity - drained, 0) // 1000
    return admitted, remaining, (drained + 1000) * SECOND // rate, wait_ms * 1000


def bounds(limit: Limit, doubt: Doubt) -> Bounds:
    rate, period = settings(limit).quota, 1000 * SECOND
    capacity = (limit.capacity or 1) * period
    most = Settings(TOKEN_BUCKET, rate, period, capacity=capacity, free=capacity)
    # Each request loses up to a thousandth to truncation.
    least = most._replace(period_us=period + period // 1000, capacity=capacity + period // 1000)
    return token_bucket.bucket_bounds(most, least, limit, doubt)
