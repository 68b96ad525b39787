"""Traefik's `rateLimit`: a token bucket that delays nearly-due requests and forgets idle keys."""

from gateaudit.core.units import SECOND
from gateaudit.policies.limits import Limit
from gateaudit.replay.algorithms import token_bucket
from gateaudit.replay.algorithms.interface import Bounds, Doubt, Parameters, State, Verdict


def decide(
    state: State, at: int, size: int, parameters: Parameters, now: int, duration: int, charge: int
) -> Verdict:
    # The cache expires by whole Unix seconds, and a forgotten bucket comes back full.
    last_seen = state[at + token_bucket.LAST_SEEN] - parameters.slack_us
    if now + parameters.slack_us >= last_seen - last_seen % SECOND + parameters.expire_us:
        state[at + token_bucket.SPENT] = 0
    return token_bucket.decide(state, at, size, parameters, now, duration, charge)


class Traefik(token_bucket.TokenBucket):
    name = "traefik"
    variants = ({},)
    guests_share_a_key = True
    decide = staticmethod(decide)

    def parameters(self, limit: Limit) -> Parameters:
        bucket = super().parameters(limit)
        # Traefik truncates the rate here, so 2.5 a second waits up to a quarter of a second.
        whole_per_second = bucket.quota * SECOND // bucket.period_us
        longest_delay = bucket.quota * SECOND // (2 * max(whole_per_second, 1))
        seconds_to_live = 2 if whole_per_second else 1 + bucket.period_us // (bucket.quota * SECOND)
        return bucket._replace(
            capacity=bucket.free + longest_delay, expire_us=seconds_to_live * SECOND
        )

    def bounds(self, limit: Limit, doubt: Doubt) -> Bounds:
        own = self.parameters(limit)
        # Each node forgets on its own, at moments that the log does not show.
        most = own if limit.nodes == 1 else own._replace(expire_us=0)
        return token_bucket.bucket_bounds(most, own, limit, doubt)

    def capacity(self, quota: int, burst: int | None) -> int:
        return burst or 1


TRAEFIK = Traefik()
