"""Fitting one limit to logged outcomes.

Each trial runs with its state following the log, so one wrong decision does not spoil the next.
A limit that is in force is then hardly ever exceeded, and the tightest such setting explains the
most refusals.
"""

import itertools
import math
import os
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, cached_property
from hashlib import blake2b
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gateaudit.core.arrays import Flags, Integers
from gateaudit.core.times import utc_offset_us
from gateaudit.core.units import HOUR, MINUTE, SECOND, Rate
from gateaudit.policies.limits import Limit
from gateaudit.replay import compiler, engine
from gateaudit.replay.algorithms.interface import TOGETHER, Parameters, algorithm_of
from gateaudit.replay.algorithms.registry import ALGORITHMS, in_family, new_limit
from gateaudit.replay.limiter import Counters, Limiter, as_stated
from gateaudit.replay.traffic import Batch, Traffic
from gateaudit.replay.whatif.inference.trial import count_full

MOST_REQUESTS = 12_000
# Served requests that may exceed a true limit, as ties and clock jitter make them seem to.
_TOLERANCE = 0.01
_EXPECTED_TRIALS = 10_000
_FRAME_KEYS = ("key", "ipv4_prefix", "ipv6_prefix", "match", "status", "runs_in")
_CAPACITIES = [1, 2, 3, 4, 6, 8, 11, 16, 21, 31, 41, 51, 76, 101, 151, 201, 301, 501, 1001]
_FINALISTS = 6
_PRECISION = 300
_WORTHWHILE = 0.8
_ALL = 1 << 62, 1 << 62

Counts = tuple[int, int]
Trials = dict[tuple[bytes, bytes], dict[tuple[Parameters, Counts], Counts]]
"""What was found, by grouping and open refusals. Many steps of a search make the same trials."""


@dataclass(frozen=True)
class Fit:
    limit: Limit
    explained: int
    exceeded: int

    @property
    def score(self) -> int:
        return self.explained - self.exceeded


class Evidence:
    """The requests of the most refused keys, for one choice of the key and the requests counted."""

    def __init__(self, traffic: Traffic, frame: Limit, requests: Batch, trials: Trials) -> None:
        """Only the key and the match of `frame` are read."""
        self._trials = trials
        self.traffic, self.frame, self.batch = traffic, frame, requests
        self.refused = requests.observed
        self.open: Flags = self.refused.copy()
        """The refusals that no limit found so far explains."""
        self._key_of_subject = traffic.key(frame)[1]
        self.keys = self._key_of_subject[requests.subject]
        self._subjects = np.unique(requests.subject).astype(np.int64)
        self._outcomes = outcomes_of(requests)
        self._limiters: dict[tuple[int, ...], Limiter] = {}

    def shaped(self, **keys: Any) -> Limit:
        frame = self.frame
        own = {name: getattr(frame, name) for name in _FRAME_KEYS}
        return _valid_limit(**keys).model_copy(update=own)

    @cached_property
    def busiest(self) -> int:
        return int(np.bincount(self.keys).max(initial=1))

    @cached_property
    def grouping(self) -> bytes:
        """Equal for two keys that put the same requests together."""
        _, firsts, which = np.unique(self.keys, return_index=True, return_inverse=True)
        return blake2b(np.append(self.batch.id, firsts[which]).tobytes()).digest()

    def _limiter(self, parameters: Parameters) -> Limiter:
        if (
            shape := (threading.get_ident(), parameters.algorithm, parameters.nodes)
        ) not in self._limiters:
            roomy = [parameters._replace(quota=self.busiest)]
            keys = self._key_of_subject[self._subjects]
            counters = Counters(roomy, self._subjects, np.zeros_like(self._subjects), keys)
            requests = np.bincount(self.batch.subject, minlength=len(self.traffic.requests))
            self._limiters[shape] = Limiter([counters], requests, _EXPECTED_TRIALS)
        limiter = self._limiters[shape]
        limiter.reset()
        limiter.table[0] = parameters
        return limiter

    def fit(self, limit: Limit, enough: Counts = _ALL) -> Fit:
        """Counting may stop once both the explained and the exceeded are `enough`."""
        parameters = _parameters(limit)
        known = self._trials.setdefault((self.grouping, np.packbits(self.open).tobytes()), {})
        counts = known.get((parameters, _ALL)) or known.get((parameters, enough))
        if counts is None:
            limiter, batch = self._limiter(parameters), self.batch
            columns = batch.time_us, batch.subject, batch.duration_us, self._outcomes, self.open
            counts = compiler.run(count_full, limiter.work, limiter.arrays, *columns, enough)
            is_whole = counts[0] < enough[0] or counts[1] < enough[1]
            known[parameters, _ALL if is_whole else enough] = counts
        return Fit(limit, *counts)

    def errors(self, limit: Limit) -> Integers:
        """Wrong decisions of a real replay, for each key."""
        wrong = self._limiter(_parameters(limit)).decide(self.batch).limited != self.refused
        return np.bincount(self.keys[wrong], minlength=int(self.keys.max()) + 1)

    def only(self, rows: Flags) -> "Evidence":
        return Evidence(self.traffic, self.frame, self.batch[rows], self._trials)

    def tightest(self, shape: Limit, worthwhile: float = 0, enough: int | None = None) -> Fit:
        """The lowest quota of this shape that the served requests stay within.

        It gives up on a shape that cannot explain a `worthwhile` number of refusals.
        `enough` is a quota that they are known to stay within.
        """
        allowed = _TOLERANCE * min(self.open.sum(), (~self.refused).sum())
        too_low = math.ceil(worthwhile), int(allowed) + 1
        low, high = 0, enough or _most_quota(shape, self.busiest)
        while high - low > max(1, high // _PRECISION):
            middle = max(int((max(low, 1) * high) ** 0.5), low + 1)
            fit = self.fit(_quota(shape, middle), too_low)
            if fit.exceeded <= allowed:
                high = middle
            elif fit.explained < worthwhile:
                # The quota must be higher still, and would then explain even less.
                return Fit(_quota(shape, high), 0, fit.exceeded)
            else:
                low = middle
        return max(
            (self.fit(_quota(shape, each)) for each in (high, high + 1)), key=lambda fit: fit.score
        )

    def tightest_of(self, shapes: Iterable[Limit]) -> Iterator[Fit]:
        best = 0.0
        for shape in shapes:
            yield (fit := self.tightest(shape, _WORTHWHILE * best))
            best = max(best, fit.score)


def _parameters(limit: Limit) -> Parameters:
    own = as_stated(limit)[0]
    offset_us = utc_offset_us(limit.timezone, 0) if limit.timezone else 0
    # A limit that charges for everything does so however it is stacked.
    return own._replace(
        offset_us=offset_us, stacking=TOGETHER if own.counts_refused else own.stacking
    )


def outcomes_of(requests: Batch) -> NDArray[np.int8]:
    """For a replay whose state follows the log."""
    return np.where(requests.observed, engine.REFUSED, engine.SERVED).astype(np.int8)


@cache
def _valid_limit(**keys: Any) -> Limit:
    return new_limit(name="limit", **keys)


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
        {"algorithm": algorithm, **variant}
        for algorithm in in_family(family)
        for variant in algorithm.variants
    ]
    return sorted(shapes, key=lambda each: "count_rejected" in each)


def window_shapes(evidence: Evidence, periods_us: Iterable[int], **more: Any) -> Iterator[Limit]:
    for period, shape in itertools.product(periods_us, _shapes("window")):
        yield evidence.shaped(**shape, **more, rate=Rate(1, period))


def best_fits(evidence: Evidence, periods_us: Iterable[int], **more: Any) -> list[Fit]:
    """The best few single limits of any algorithm."""
    windows = window_shapes(evidence, periods_us, **more)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        searches = [
            pool.submit(lambda: list(evidence.tightest_of(windows))),
            *(pool.submit(_bucket_fits, evidence, each | more) for each in _shapes("bucket")),
        ]
    fits = [fit for each in searches for fit in each.result()]
    if "duration_ms" in evidence.traffic.view.snapshot.columns:
        fits += (evidence.tightest(evidence.shaped(**e, max=1)) for e in _shapes("parallel"))
    return finalists(evidence, fits)


def finalists(evidence: Evidence, fits: Iterable[Fit]) -> list[Fit]:
    """The best few, rounded."""
    rounded = [
        max(map(evidence.fit, round_forms(fit.limit)), key=lambda each: each.score, default=fit)
        for fit in sorted(fits, key=lambda fit: -fit.score)[:_FINALISTS]
        if fit.score > 0
    ]
    return sorted(rounded, key=lambda each: -each.score)


def _bucket_fits(evidence: Evidence, shape: dict[str, Any]) -> list[Fit]:
    own: dict[int, Fit] = {}

    def fit_each(bursts: Iterable[int]) -> None:
        for burst in bursts:
            # A rate that is enough with a smaller burst is enough with this one.
            enough = min((own[e].limit.quota or 1 for e in own if e < burst), default=None)
            best = max((each.score for each in own.values()), default=0)
            # Rates are searched by the hour, which is fine enough to round them from.
            limit = evidence.shaped(**shape, rate=Rate(3600, HOUR), burst=burst)
            own[burst] = evidence.tightest(limit, _WORTHWHILE * best, enough)

    fit_each(each for each in _CAPACITIES if each <= 2 * evidence.busiest)
    # The score rises to the true burst and then falls, so it can be climbed.
    while True:
        tried, best = sorted(own), max(own, key=lambda burst: own[burst].score)
        sides = tried[max(tried.index(best) - 1, 0) : tried.index(best) + 2]
        if not (fresh := {(best + side) // 2 for side in sides} - set(own)):
            return sorted(own.values(), key=lambda fit: -fit.score)[:2]
        fit_each(sorted(fresh))


def _restatements(limit: Limit) -> Iterator[Limit]:
    for algorithm in ALGORITHMS.values():
        yield from algorithm.restatements(limit)


def round_forms(limit: Limit) -> Iterator[Limit]:
    """Settings near a fitted one that a person might have written, the roundest first."""
    if algorithm_of(limit).family != "bucket" or limit.rate is None:
        quota = limit.quota or 1
        for each in dict.fromkeys((quota, quota + 1, max(quota - 1, 1), quota + 2)):
            yield _quota(limit, each)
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


def sample(traffic: Traffic, frame: Limit, refusals: Integers, trials: Trials) -> Evidence | None:
    """Whole keys, the most refused first, and of a very busy one the part up to its refusals."""
    key, keys = traffic.key(frame)
    has_key = traffic.matches(frame)[0] & ~key.unknown & ~key.skipped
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
    for batch in (each[wanted[each.subject]] for each in traffic.batches()):
        parts.append(batch[small[batch.subject]])
        for each in large:
            own = batch[keys[batch.subject] == each]
            kept[each] = [_around_first_refusal(Batch.concat([*kept[each], own]), each_at_most)]
    whole = Batch.concat([*parts, *(part for each in large for part in kept[each])])
    return Evidence(traffic, frame, whole[np.lexsort((whole.id, whole.time_us))], trials)


def _around_first_refusal(requests: Batch, most: int) -> Batch:
    refusals = np.flatnonzero(requests.observed)
    start = max((refusals[0] if len(refusals) else len(requests)) - most // 2, 0)
    return requests[start : start + most]
