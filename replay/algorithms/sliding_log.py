"""At most `quota` requests in any span of one period: the moving window of `limits`."""

from gateaudit.core.units import Rate
from gateaudit.policies.limits import Limit
from gateaudit.replay.algorithms import leases, token_bucket
from gateaudit.replay.algorithms.interface import (
    Algorithm,
    Bounds,
    Doubt,
    Parameters,
    State,
    Verdict,
)


def decide(
    state: State, at: int, size: int, parameters: Parameters, now: int, duration: int, charge: int
) -> Verdict:
    # A request that is exactly one period old still counts.
    return leases.lease(state, at, size, parameters, now, now + parameters.period_us + 1, charge)


def floor(own: Parameters, memory_us: int, doubt: Doubt) -> Parameters:
    """A floor for any window: it cannot be full with less than its quota in all of its memory."""
    longer = memory_us + 2 * doubt.late_us
    return Parameters(SLIDING_LOG.code, own.quota, longer, counts_refused=own.counts_refused)


class SlidingLog(Algorithm):
    name = "sliding_log"
    keys = ("rate", "count_rejected")
    variants = ({}, {"count_rejected": True})
    words = leases.WORDS
    keeps_leases = True
    decide = staticmethod(decide)

    def bounds(self, limit: Limit, doubt: Doubt) -> Bounds:
        own = self.parameters(limit)
        shorter = max(own.period_us - doubt.late_us - 1, -1)
        ceiling = Parameters(self.code, own.quota * limit.nodes, shorter)
        lowest = floor(own, own.period_us, doubt)
        return Bounds(
            [ceiling, *token_bucket.window_envelope(limit, doubt)], lowest, lowest.period_us
        )

    def check(self, limit: Limit, rate: Rate) -> None:
        """It never multiplies, so any numbers will do."""


SLIDING_LOG = SlidingLog()
