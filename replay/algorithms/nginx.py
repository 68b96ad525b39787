"""nginx's `limit_req`, in its own integers: thousandths of a request, and milliseconds."""

from collections.abc import Iterator

from gateaudit.core.units import MINUTE, SECOND, Rate
from gateaudit.policies.limits import Limit
from gateaudit.replay.algorithms import token_bucket
from gateaudit.replay.algorithms.interface import Bounds, Doubt, Parameters, State, Verdict, charges
from gateaudit.replay.algorithms.token_bucket import TOKEN_BUCKET

WORDS = 2
_LAST_MS, _EXCESS = range(WORDS)


def decide(
    state: State, at: int, size: int, parameters: Parameters, now: int, duration: int, charge: int
) -> Verdict:
    now_ms, rate = now // 1000, parameters.quota
    elapsed, before = now_ms - state[at + _LAST_MS], state[at + _EXCESS]
    # An idle key ends at -1000, so that it gets burst + 1 requests at once.
    idle = float(elapsed) * rate > 2000.0 * (before + 1000)
    drained = -1000 if idle else max(before - rate * elapsed // 1000, -1000)
    excess = drained + 1000 * parameters.cost
    admitted = excess <= parameters.capacity
    if charges(charge, admitted):
        state[at + _LAST_MS], state[at + _EXCESS] = now_ms, excess
        drained = excess
    if admitted:
        wait_ms = max(excess - parameters.free, 0) * 1000 // rate
    else:
        wait_ms = -((parameters.capacity - excess) * 1000 // rate)
    remaining = max(parameters.capacity - drained, 0) // 1000
    return admitted, remaining, (drained + 1000) * SECOND // rate, wait_ms * 1000


class Nginx(token_bucket.TokenBucket):
    name = "nginx"
    keys = ("rate", "burst", "nodelay", "delay")
    # It decides almost as a token bucket does, so `infer` reaches it through `restatements`.
    variants = ()
    least_burst = 0
    words = WORDS
    decide = staticmethod(decide)

    def parameters(self, limit: Limit) -> Parameters:
        # Truncated as nginx does: 100r/m is 1666, a little less than 100 a minute.
        rate = (limit.quota or 0) * 1000 * SECOND // limit.period_us
        burst = (limit.burst or 0) * 1000
        return Parameters(
            self.code, rate, capacity=burst, free=burst if limit.nodelay else limit.delay * 1000
        )

    def bounds(self, limit: Limit, doubt: Doubt) -> Bounds:
        rate, period = self.parameters(limit).quota, 1000 * SECOND
        capacity = (limit.capacity or 1) * period
        most = Parameters(TOKEN_BUCKET.code, rate, period, capacity=capacity, free=capacity)
        # Each request loses up to a thousandth to truncation.
        least = most._replace(period_us=period + period // 1000, capacity=capacity + period // 1000)
        return token_bucket.bucket_bounds(most, least, limit, doubt)

    def capacity(self, quota: int, burst: int | None) -> int:
        return (burst or 0) + 1

    def check(self, limit: Limit, rate: Rate) -> None:
        super().check(limit, rate)
        if rate.per_second < 0.001:
            raise ValueError("nginx counts in thousandths a second, so this rate would be 0")

    def least_quota(self, period_us: int) -> int:
        return max(-(-period_us // (1000 * SECOND)), 1)

    def longest_delay_us(self, limit: Limit) -> int:
        if limit.nodelay or not limit.quota:
            return 0
        return max((limit.burst or 0) - limit.delay, 0) * limit.period_us // limit.quota

    def restatements(self, fitted: Limit) -> Iterator[Limit]:
        if (
            fitted.algorithm == TOKEN_BUCKET
            and fitted.clock == "exact"
            and fitted.period_us in (SECOND, MINUTE)
        ):
            burst = (fitted.capacity or 1) - 1
            yield fitted.model_copy(update={"algorithm": self, "burst": burst, "nodelay": True})


NGINX = Nginx()
