"""At most `max` requests in progress. Each holds its place for its logged duration."""

from gateaudit.policies.limits import Limit
from gateaudit.policies.replay import leases
from gateaudit.policies.replay.interface import (
    CONCURRENCY,
    Bounds,
    Doubt,
    Settings,
    State,
    Verdict,
    base_settings,
)
from gateaudit.policies.units import MINUTE

WORDS = leases.WORDS


def settings(limit: Limit) -> Settings:
    return base_settings(CONCURRENCY, limit)


def decide(
    state: State, at: int, size: int, settings: Settings, now: int, duration: int, charge: int
) -> Verdict:
    until = now + max(duration + settings.slack_us, 0)
    return leases.lease(state, at, size, settings, now, until, charge)


def bounds(limit: Limit, doubt: Doubt) -> Bounds:
    own, slack = settings(limit), 2 * doubt.late_us
    ceiling = own._replace(quota=own.quota * limit.nodes, slack_us=-slack)
    return Bounds([ceiling], own._replace(slack_us=slack), MINUTE)
