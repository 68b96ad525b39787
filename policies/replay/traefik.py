"""Traefik's `rateLimit`: a token bucket that delays nearly-due requests and forgets idle keys."""

from gateaudit.policies.limits import Limit
from gateaudit.policies.replay import token_bucket
from gateaudit.policies.replay.interface import TRAEFIK, Bounds, Doubt, Settings, State, Verdict
from gateaudit.policies.units import SECOND

WORDS = token_bucket.WORDS


def settings(limit: Limit) -> Settings:
    bucket = token_bucket.settings(limit)
    # Traefik truncates the rate here, so 2.5 a second waits up to a quarter of a second.
    whole_per_second = bucket.quota * SECOND // bucket.period_us
    longest_delay = bucket.quota * SECOND // (2 * max(whole_per_second, 1))
    seconds_to_live = 2 if whole_per_second else 1 + bucket.period_us // (bucket.quota * SECOND)
    return bucket._replace(
        algorithm=TRAEFIK, capacity=bucket.free + longest_delay, expire_us=seconds_to_live * SECOND
    )


def decide(
    state: State, at: int, size: int, settings: Settings, now: int, duration: int, charge: int
) -> Verdict:
    # The cache expires by whole Unix seconds, and a forgotten bucket comes back full.
    last_seen = state[at + token_bucket.LAST_SEEN] - settings.slack_us
    if now + settings.slack_us >= last_seen - last_seen % SECOND + settings.expire_us:
        state[at + token_bucket.SPENT] = 0
    return token_bucket.decide(state, at, size, settings, now, duration, charge)


def bounds(limit: Limit, doubt: Doubt) -> Bounds:
    own = settings(limit)
    # Each node forgets on its own, at moments that the log does not show.
    most = own if limit.nodes == 1 else own._replace(expire_us=0)
    return token_bucket.bucket_bounds(most, own, limit, doubt)
