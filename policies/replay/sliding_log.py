"""At most `quota` requests in any span of one period: the moving window of `limits`."""

from gateaudit.policies.limits import Limit
from gateaudit.policies.replay import leases, token_bucket
from gateaudit.policies.replay.interface import (
    SLIDING_LOG,
    Bounds,
    Doubt,
    Settings,
    State,
    Verdict,
    base_settings,
)

WORDS = leases.WORDS


def settings(limit: Limit) -> Settings:
    return base_settings(SLIDING_LOG, limit)


def decide(
    state: State, at: int, size: int, settings: Settings, now: int, duration: int, charge: int
) -> Verdict:
    # A request that is exactly one period old still counts.
    return leases.lease(state, at, size, settings, now, now + settings.period_us + 1, charge)


def bounds(limit: Limit, doubt: Doubt) -> Bounds:
    own = settings(limit)
    shorter = max(own.period_us - doubt.late_us - 1, -1)
    ceiling = Settings(SLIDING_LOG, own.quota * limit.nodes, shorter)
    lowest = floor(own, own.period_us, doubt)
    return Bounds([ceiling, *token_bucket.window_envelope(limit, doubt)], lowest, lowest.period_us)


def floor(own: Settings, memory_us: int, doubt: Doubt) -> Settings:
    """No window is full if all that its limiter can remember is less than its quota."""
    longer = memory_us + 2 * doubt.late_us
    return Settings(SLIDING_LOG, own.quota, longer, counts_refused=own.counts_refused)
