"""A bucket that refills steadily and starts full: AWS, Envoy's local limiter, GCRA.

A token is `period_us` units, and `quota` units come back each microsecond, so nothing is rounded.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

from gateaudit.core.units import Rate
from gateaudit.policies.limits import Limit
from gateaudit.replay.algorithms.interface import (
    Algorithm,
    Bounds,
    Doubt,
    Parameters,
    State,
    Verdict,
    charges,
)

WORDS = 2
LAST_SEEN, SPENT = range(WORDS)
_MOST_UNITS = 1 << 62


def decide(
    state: State, at: int, size: int, parameters: Parameters, now: int, duration: int, charge: int
) -> Verdict:
    if parameters.spent_at_start and not state[at + LAST_SEEN]:
        # When judging refusals, start empty: the key may have drained it before the log began.
        state[at + LAST_SEEN], state[at + SPENT] = (
            parameters.log_start_us,
            parameters.spent_at_start,
        )
    elapsed, spent = now - state[at + LAST_SEEN], state[at + SPENT]
    # After a long pause the integer product would overflow.
    full = float(elapsed) * parameters.quota > 2.0 * spent
    spent = 0 if full else max(spent - elapsed * parameters.quota, 0)
    needed = spent + parameters.cost * parameters.period_us
    admitted = needed <= parameters.capacity
    if charges(charge, admitted):
        # A refused request can take what is left in a bucket, but no more.
        spent = min(
            needed, max(spent, parameters.capacity) if parameters.counts_refused else _MOST_UNITS
        )
    if elapsed >= 0:
        state[at + LAST_SEEN], state[at + SPENT] = now, spent
    elif parameters.counts_refused and charges(charge, admitted):
        # A refusal is judged as of a moment ago, but what it may have taken is still gone.
        taken = state[at + SPENT] + parameters.cost * parameters.period_us
        state[at + SPENT] = min(taken, max(state[at + SPENT], parameters.capacity))
    beyond = needed - (parameters.free if admitted else parameters.capacity)
    wait = -(-beyond // parameters.quota) if beyond > 0 else 0
    remaining = max(parameters.capacity - spent, 0) // parameters.period_us
    return admitted, remaining, -(-spent // parameters.quota), wait


def bucket_bounds(most: Parameters, least: Parameters, limit: Limit, doubt: Doubt) -> Bounds:
    capacity = (most.capacity + most.quota * doubt.late_us) * limit.nodes
    ceiling = most._replace(
        quota=most.quota * limit.nodes, capacity=min(capacity, _MOST_UNITS), slack_us=doubt.late_us
    )
    floor = least._replace(
        algorithm=TOKEN_BUCKET.code,
        shift_us=doubt.late_us,
        lag_us=2 * doubt.late_us,
        spent_at_start=least.capacity,
    )
    # The floor starts empty. Until it could have filled, only one that starts full proves much.
    fill_us = least.capacity // max(least.quota, 1)
    return Bounds([ceiling], floor, 0, [floor._replace(spent_at_start=0)], fill_us)


def window_envelope(limit: Limit, doubt: Doubt) -> list[Parameters]:
    """What windows of any phase stay under: two quotas at once, and one more each period.

    It finds a steady excess even when the log's times are too coarse to place the windows.
    """
    quota = (limit.quota or 0) * limit.nodes
    capacity = quota * (2 * limit.period_us + doubt.late_us)
    if not 0 < capacity < _MOST_UNITS or (limit.rate and limit.rate.calendar):
        return []
    return [Parameters(TOKEN_BUCKET.code, quota, limit.period_us, capacity=capacity, free=capacity)]


class TokenBucket(Algorithm):
    name = "token_bucket"
    keys: ClassVar[tuple[str, ...]] = ("rate", "burst")
    family = "bucket"
    variants: ClassVar[tuple[Mapping[str, Any], ...]] = ({}, {"clock": "seconds"})
    words = WORDS
    decide = staticmethod(decide)

    def parameters(self, limit: Limit) -> Parameters:
        capacity = (limit.capacity or 0) * limit.period_us
        return super().parameters(limit)._replace(capacity=capacity, free=capacity)

    def bounds(self, limit: Limit, doubt: Doubt) -> Bounds:
        return bucket_bounds(self.parameters(limit), self.parameters(limit), limit, doubt)

    def capacity(self, quota: int, burst: int | None) -> int:
        return burst or quota

    def meter(self, limit: Limit) -> Parameters:
        """What a bucket refuses is never paid back, so here it counts just as the limit does."""
        return self.parameters(limit)

    def default_burst(self, limit: Limit) -> int:
        """The burst that gives the capacity which it has when none is stated."""
        return self.capacity(limit.quota or 1, None) - 1 + self.least_burst

    def check(self, limit: Limit, rate: Rate) -> None:
        if rate.count == 0:
            raise ValueError("a bucket needs a rate above 0; use fixed_window to refuse everything")
        if limit.burst is not None and limit.burst < self.least_burst:
            raise ValueError("burst is the bucket's capacity here, so it must be 1 or more")
        super().check(limit, rate)


TOKEN_BUCKET = TokenBucket()
