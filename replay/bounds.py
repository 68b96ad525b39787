"""The loosest and the strictest reading of a limit, with its clock, stacking and penalty.

An algorithm gives these for its arithmetic alone. `replay/judge.py` holds a log against them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gateaudit.core.units import Rate
from gateaudit.policies.limits import Limit
from gateaudit.replay.algorithms.interface import Bounds, Doubt, Parameters, algorithm_of
from gateaudit.replay.limiter import penalty_of, tick_of


@dataclass(frozen=True)
class LimitBounds:
    doubt: Doubt
    limits: Sequence[Limit]
    """All that may apply to a request."""

    def is_blurred(self, limit: Limit) -> bool:
        """A logged duration includes another limit's delay, during which it holds no place."""
        delays = (algorithm_of(each).longest_delay_us(each) for each in self.limits)
        return algorithm_of(limit).family == "parallel" and any(delays)

    def ceilings(self, limit: Limit) -> list[Parameters]:
        """They count only what was served, which is the least that any stacking counts."""
        if limit.dry_run or self.is_blurred(limit):
            return []
        if limit.penalty and limit.penalty_kind == "fixed" and limit.rate:
            # A lock that is shorter than the period ends the window early.
            period_us = min(limit.period_us, limit.penalty.duration)
            anchor = "first_request" if "anchor" in limit.algorithm.keys else limit.anchor
            rate = Rate(limit.rate.count, period_us)
            limit = limit.model_copy(update={"rate": rate, "anchor": anchor})
        return algorithm_of(limit).bounds(limit, self._with_tick(limit)).ceilings

    def floor(self, limit: Limit) -> list[Parameters]:
        return [self._strictest(limit, self.below(limit).floor)]

    def witnesses(self, limit: Limit) -> list[Parameters]:
        bounds = self.below(limit)
        return [self._strictest(limit, each) for each in bounds.witnesses or [bounds.floor]]

    def below(self, limit: Limit) -> Bounds:
        """A bucket's floor can run on the limiter's own clock. A window's is widened by a tick."""
        algorithm = algorithm_of(limit)
        is_bucket = algorithm.family == "bucket"
        return algorithm.bounds(limit, self.doubt if is_bucket else self._with_tick(limit))

    def _with_tick(self, limit: Limit) -> Doubt:
        return replace(self.doubt, late_us=self.doubt.late_us + tick_of(limit))

    def _strictest(self, limit: Limit, floor: Parameters) -> Parameters:
        if algorithm_of(limit).family == "bucket":
            floor = floor._replace(tick_us=tick_of(limit))
        is_mixed = any(each.stacking == "in_order" for each in self.limits)
        if self.limits[1:] and (limit.stacking != "together" or is_mixed):
            # It may have counted a request that another limit then refused.
            floor = floor._replace(counts_refused=1)
        if limit.penalty:
            longest_us = limit.penalty.longest_us + 3 * self.doubt.late_us
            floor = floor._replace(**penalty_of(limit))
            floor = floor._replace(penalty_us=longest_us, penalty_is_fixed=0)
        return floor
