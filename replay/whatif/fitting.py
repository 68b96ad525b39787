"""Fitting one limit to logged outcomes.

Each trial runs with its state following the log, so one wrong decision does not spoil the next.
A limit that is in force is then hardly ever exceeded, and the tightest such setting explains the
most refusals.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gateaudit.core.arrays import Flags, Integers
from gateaudit.core.units import HOUR, MINUTE, SECOND, Rate
from gateaudit.policies.limits import Limit
from gateaudit.replay import engine
from gateaudit.replay.algorithms.interface import algorithm_of
from gateaudit.replay.algorithms.registry import ALGORITHMS, in_family, new_limit
from gateaudit.replay.limiter import Counters, Limiter, as_stated
from gateaudit.replay.traffic import Batch, Traffic

MOST_REQUESTS = 12_000
# Served requests that may exceed a true limit, as ties and clock jitter make them seem to.
_TOLERANCE = 0.01
_EXPECTED_TRIALS = 10_000


@dataclass(frozen=True)
class Fit:
    limit: Limit
    explained: int
    exceeded: int

    @property
    def score(self) -> int:
        return self.explained - self.exceeded


class Evidence:
    """The requests of the most refused keys, for one choice of what the key is."""

    def __init__(
        self, traffic: Traffic, key: tuple[str, ...], requests: Batch, statuses: tuple[int, ...]
    ) -> None:
        self.traffic, self.key, self.batch, self._statuses = traffic, key, requests, statuses
        self.refused: Flags = np.isin(requests.status, statuses)
        self.open: Flags = self.refused.copy()
        """The refusals that no limit found so far explains."""
        self.keys = traffic.keys(key)[requests.subject]
        self._subjects = np.unique(requests.subject).astype(np.int64)
        self._outcomes = np.where(self.refused, engine.REFUSED, engine.SERVED).astype(np.int8)
        self._limiters: dict[tuple[int, int], Limiter] = {}

    @cached_property
    def busiest(self) -> int:
        return int(np.bincount(self.keys).max(initial=1))

    def would_refuse(self, limit: Limit, *, following: bool = True) -> Flags:
        parameters = as_stated(limit)[0]
        if (shape := (parameters.algorithm, parameters.nodes)) not in self._limiters:
            roomy = [parameters._replace(quota=self.busiest)]
            keys = self.traffic.keys(self.key)[self._subjects]
            counters = Counters(roomy, self._subjects, np.zeros_like(self._subjects), keys)
            requests = np.bincount(self.batch.subject, minlength=len(self.traffic.requests))
            self._limiters[shape] = Limiter([counters], requests, _EXPECTED_TRIALS)
        limiter = self._limiters[shape]
        limiter.reset()
        limiter.table[0] = parameters
        return limiter.decide(self.batch, self._outcomes if following else None).limited

    def fit(self, limit: Limit) -> Fit:
        full = self.would_refuse(limit)
        return Fit(
            limit,
            int(np.count_nonzero(full & self.open)),
            int(np.count_nonzero(full & ~self.refused)),
        )

    def errors(self, limit: Limit) -> Integers:
        """Wrong decisions of a real replay, for each key."""
        wrong = self.would_refuse(limit, following=False) != self.refused
        return np.bincount(self.keys[wrong], minlength=int(self.keys.max()) + 1)

    def only(self, rows: Flags) -> "Evidence":
        return Evidence(self.traffic, self.key, self.batch[rows], self._statuses)

    def tightest(self, shape: Limit) -> Fit:
        """The lowest quota of this shape that the served requests stay within."""
        allowed = _TOLERANCE * min(self.open.sum(), (~self.refused).sum())
        low, high = 0, _most_quota(shape, self.busiest)
        while high - low > max(1, high // 1000):
            middle = max(int((max(low, 1) * high) ** 0.5), low + 1)
            low, high = (
                (low, middle)
                if self.fit(_quota(shape, middle)).exceeded <= allowed
                else (middle, high)
            )
        return max(
            (self.fit(_quota(shape, each)) for each in (high, high + 1)), key=lambda fit: fit.score
        )


def _most_quota(shape: Limit, busiest: int) -> int:
    return 10_000 * shape.period_us // SECOND if algorithm_of(shape).family == "bucket" else busiest


def _quota(shape: Limit, quota: int) -> Limit:
    """Skips validation, which would cost more than the trial."""
    return shape.model_copy(
        update={"rate": shape.rate.with_count(quota)} if shape.rate else {"max": quota}
    )


def _shapes(family: str) -> list[dict[str, Any]]:
    """Of two that fit equally well the earlier wins, and counting refusals is the rarer choice."""
    shapes = [
        {"name": "limit", "algorithm": algorithm, **variant}
        for algorithm in in_family(family)
        for variant in algorithm.variants
    ]
    return sorted(shapes, key=lambda each: "count_rejected" in each)


def window_shapes(key: tuple[str, ...], periods_us: list[int]) -> Iterator[Limit]:
    for period, shape in itertools.product(periods_us, _shapes("window")):
        yield new_limit(**shape, key=key, rate=Rate(1, period))


def bucket_shapes(key: tuple[str, ...], capacities: list[int]) -> Iterator[Limit]:
    """Rates are searched by the hour, which is fine enough to round them from."""
    for capacity, shape in itertools.product(capacities, _shapes("bucket")):
        yield new_limit(**shape, key=key, rate=Rate(3600, HOUR), burst=capacity)


def parallel_shapes(key: tuple[str, ...]) -> list[Limit]:
    return [new_limit(**shape, key=key, max=1) for shape in _shapes("parallel")]


def _restatements(limit: Limit) -> Iterator[Limit]:
    for algorithm in ALGORITHMS.values():
        yield from algorithm.restatements(limit)


def round_forms(limit: Limit) -> Iterator[Limit]:
    """Settings near a fitted one that a person might have written, the roundest first."""
    if algorithm_of(limit).family != "bucket" or limit.rate is None:
        quota = limit.quota or 1
        for each in dict.fromkeys((quota, quota + 1, max(quota - 1, 1), quota + 2)):
            yield limit.with_quota(each)
        yield from _restatements(limit)
        return
    rates: dict[float, Rate] = {}
    for period in (SECOND, MINUTE, 10 * SECOND, HOUR):
        count = limit.rate.per_second * period / SECOND
        step = 10 ** max(len(str(int(count))) - (2 if period == HOUR else 3), 0)
        for each in range(int(count * 0.97) // step * step, int(count * 1.06) + step + 1, step):
            if each and count * 0.9 <= each <= count * 1.1:
                rates.setdefault(each * SECOND / period, Rate(each, period))
    capacity = limit.capacity or 1
    for rate in rates.values():
        for room in {capacity, capacity + 1, max(capacity - 1, 1)}:
            rounded = limit.model_copy(update={"rate": rate, "burst": room})
            yield from (*_restatements(rounded), rounded)


def sample(
    traffic: Traffic, key: tuple[str, ...], statuses: tuple[int, ...], refusals: Integers
) -> Evidence | None:
    """Whole keys, the most refused first, and of a very busy one the part up to its refusals."""
    keys = traffic.keys(key)
    has_key = np.ones(len(keys), bool)
    for name in set(key) - {"global"}:
        has_key &= ~traffic.lacks("caller_id" if name == "caller" else name)
    refused = np.bincount(keys, refusals * has_key)
    requests = np.bincount(keys, traffic.requests * has_key)
    if not refused.any():
        return None
    ranked = np.lexsort((-requests, -refused))
    ranked = ranked[requests[ranked] > 0]
    each_at_most = max(MOST_REQUESTS // min(len(ranked), 6), 1)
    ranked = ranked[np.cumsum(np.minimum(requests[ranked], each_at_most)) <= MOST_REQUESTS]
    kept: dict[int, list[Batch]] = {int(each): [] for each in ranked}
    wanted = np.isin(keys, ranked) & has_key
    large = set(ranked[requests[ranked] > each_at_most].tolist())
    small = wanted & ~np.isin(keys, list(large))
    parts = []
    for batch in traffic.batches():
        parts.append(batch[small[batch.subject]])
        for each in large:
            own = batch[(keys[batch.subject] == each) & wanted[batch.subject]]
            kept[each] = [
                _around_first_refusal(Batch.concat([*kept[each], own]), statuses, each_at_most)
            ]
    whole = Batch.concat([*parts, *(part for each in large for part in kept[each])])
    return Evidence(traffic, key, whole[np.lexsort((whole.id, whole.time_us))], statuses)


def _around_first_refusal(requests: Batch, statuses: tuple[int, ...], most: int) -> Batch:
    refusals = np.flatnonzero(np.isin(requests.status, statuses))
    start = max((refusals[0] if len(refusals) else len(requests)) - most // 2, 0)
    return requests[start : start + most]
