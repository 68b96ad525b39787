"""HAProxy's `http_req_rate`: two counters in whole milliseconds, from the key's first request."""

from collections.abc import Iterator

from gateaudit.core.units import format_duration
from gateaudit.policies.limits import Limit
from gateaudit.replay.algorithms import sliding_counter, sliding_log, token_bucket, unphased_window
from gateaudit.replay.algorithms.interface import (
    FOREVER_US,
    Algorithm,
    Bounds,
    Doubt,
    Parameters,
    State,
    Verdict,
)

WORDS = sliding_counter.WORDS + 1
_LAST_SEEN = sliding_counter.WORDS


def decide(
    state: State, at: int, size: int, parameters: Parameters, now: int, duration: int, charge: int
) -> Verdict:
    now -= now % 1000
    expired = now - state[at + _LAST_SEEN] >= parameters.expire_us
    if expired or now - state[at + sliding_counter.START] >= 2 * parameters.period_us:
        sliding_counter.restart(state, at, now)
    state[at + _LAST_SEEN] = now
    return sliding_counter.weigh(state, at, parameters, now, charge)


class Haproxy(Algorithm):
    name = "haproxy"
    keys = ("rate", "expire", "refuses")
    periods_remembered = 2
    words = WORDS
    decide = staticmethod(decide)

    def parameters(self, limit: Limit) -> Parameters:
        # `track-sc0` counts the request before the `deny` rule looks at it.
        return (
            super()
            .parameters(limit)
            ._replace(counts_refused=1, expire_us=limit.expire or FOREVER_US)
        )

    def bounds(self, limit: Limit, doubt: Doubt) -> Bounds:
        own = self.parameters(limit)
        memory_us = 2 * own.period_us
        ceilings = [unphased_window.ceiling(limit, doubt, quiet_us=min(own.expire_us, memory_us))]
        if own.expire_us >= own.period_us:
            ceilings += token_bucket.window_envelope(limit, doubt)
        floor = sliding_log.floor(own, memory_us, doubt)
        return Bounds(ceilings, floor, floor.period_us)

    def restatements(self, fitted: Limit) -> Iterator[Limit]:
        if fitted.algorithm == self:
            yield fitted.edited(expire=format_duration(fitted.period_us))


HAPROXY = Haproxy()
