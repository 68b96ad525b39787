"""HAProxy's `http_req_rate`: two counters in whole milliseconds, from the key's first request."""

from gateaudit.policies.limits import Limit
from gateaudit.policies.replay import sliding_counter, sliding_log, token_bucket, unphased_window
from gateaudit.policies.replay.interface import (
    FOREVER_US,
    HAPROXY,
    Bounds,
    Doubt,
    Settings,
    State,
    Verdict,
    base_settings,
)

WORDS = sliding_counter.WORDS + 1
_LAST_SEEN = sliding_counter.WORDS


def settings(limit: Limit) -> Settings:
    # `track-sc0` counts the request before the `deny` rule looks at it.
    return base_settings(HAPROXY, limit)._replace(
        counts_refused=1, expire_us=limit.expire or FOREVER_US
    )


def decide(
    state: State, at: int, size: int, settings: Settings, now: int, duration: int, charge: int
) -> Verdict:
    now -= now % 1000
    expired = now - state[at + _LAST_SEEN] >= settings.expire_us
    if expired or now - state[at + sliding_counter.START] >= 2 * settings.period_us:
        sliding_counter.restart(state, at, now)
    state[at + _LAST_SEEN] = now
    return sliding_counter.weigh(state, at, settings, now, charge)


def bounds(limit: Limit, doubt: Doubt) -> Bounds:
    own = settings(limit)
    memory_us = 2 * own.period_us
    ceilings = [unphased_window.ceiling(limit, doubt, quiet_us=min(own.expire_us, memory_us))]
    if own.expire_us >= own.period_us:
        ceilings += token_bucket.window_envelope(limit, doubt)
    floor = sliding_log.floor(own, memory_us, doubt)
    return Bounds(ceilings, floor, floor.period_us)
