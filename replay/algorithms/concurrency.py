"""At most `max` requests in progress. Each holds its place for its logged duration."""

from gateaudit.core.units import MINUTE
from gateaudit.policies.limits import Limit
from gateaudit.replay.algorithms import leases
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
    until = now + max(duration + parameters.slack_us, 0)
    return leases.lease(state, at, size, parameters, now, until, charge)


class Concurrency(Algorithm):
    name = "concurrency"
    keys = ("max",)
    family = "parallel"
    words = leases.WORDS
    keeps_leases = True
    decide = staticmethod(decide)

    def bounds(self, limit: Limit, doubt: Doubt) -> Bounds:
        own, slack = self.parameters(limit), 2 * doubt.late_us
        ceiling = own._replace(quota=own.quota * limit.nodes, slack_us=-slack)
        return Bounds([ceiling], own._replace(slack_us=slack), MINUTE)


CONCURRENCY = Concurrency()
