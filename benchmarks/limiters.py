"""The limiter loops beside the `limits` library, both in memory."""

import time

import limits

from benchmarks.commands import store_of
from benchmarks.timing import Bench, Timing, heading, row
from gateaudit.audit.loading import parse_policy
from gateaudit.audit.opening import open_snapshot
from gateaudit.replay.limiter import Limiter
from gateaudit.replay.traffic import Batch
from gateaudit.replay.whatif.simulate import prepare

_PEERS = {
    "fixed_window": limits.strategies.FixedWindowRateLimiter,
    "sliding_log": limits.strategies.MovingWindowRateLimiter,
    "sliding_counter": limits.strategies.SlidingWindowCounterRateLimiter,
}
_PEER_DECISIONS = 200_000


def limiters(bench: Bench) -> None:
    heading(f"{bench.requests:,} decisions")
    with open_snapshot(store=store_of(bench, "combined")) as snapshot:
        for algorithm, peer in _PEERS.items():
            policy = parse_policy(f"limits: [{{name: a, algorithm: {algorithm}, rate: 60/minute}}]")
            traffic, bindings = prepare(snapshot, policy)
            requests = Batch.concat(list(traffic.batches()))
            # As if for many passes, so that a small run is compiled, too.
            limiter = Limiter.bound(bindings, traffic.requests, passes=1000)
            limiter.decide(requests)
            limiter.reset()
            start = time.perf_counter()
            limiter.decide(requests)
            ours = time.perf_counter() - start

            keys = list(map(str, requests.subject[:_PEER_DECISIONS]))
            strategy, rate = peer(limits.storage.MemoryStorage()), limits.parse("60/minute")
            start = time.perf_counter()
            for key in keys:
                strategy.hit(rate, key)
            theirs = (time.perf_counter() - start) / len(keys) * len(requests)
            row(f"`{algorithm}`", Timing(ours), theirs / ours, "the speed of `limits`")
