"""Judging a log's own outcomes against its limits, so leniently that a faithful gateway passes."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from gateaudit.core.arrays import Flags, Integers
from gateaudit.core.sql import Table, when
from gateaudit.core.units import MINUTE, SECOND
from gateaudit.policies.limits import Limit
from gateaudit.policies.view import View
from gateaudit.replay import engine
from gateaudit.replay.algorithms.interface import Bounds, Doubt, Parameters, algorithm_of
from gateaudit.replay.binding import Binding, bind, unchecked_subjects
from gateaudit.replay.limiter import Limiter, penalty_of
from gateaudit.replay.traffic import NO_STATUS, Batch, Traffic

# The time from arrival to the limiter is taken to be that of the slowest refusal, within these.
_LEAST_LATENCY_US = 25_000
_MOST_LATENCY_US = 2 * SECOND
_ASSUMED_DURATION_US = 5 * SECOND
_CLIENT_LEFT = 499
_MOST_ADVERTISED_LIMITS = 1000
_VERDICT_COLUMNS = {
    "id": "BIGINT",
    "verdict": "VARCHAR",
    "limit_name": "VARCHAR",
    "stated": "BIGINT",
    "remaining": "BIGINT",
}
MOST_ADVERTISED_QUOTA = 10**6
MOST_NEAR = 50
"""Requests with more than this many remaining are never near a limit."""


@dataclass(frozen=True)
class Coverage:
    applicable: int = 0
    checked: int = 0


@dataclass(frozen=True)
class Judgement:
    table: Table
    """Has `_VERDICT_COLUMNS`. A verdict is unenforced, premature, drift or near."""
    served: Coverage
    refused: Coverage
    advertised: Coverage


def judge(view: View, *, prefer_advertised: bool, near: int) -> Judgement:
    return _Judge(view, prefer_advertised, near).run()


class _Judge:
    def __init__(self, view: View, prefer_advertised: bool, near: int) -> None:
        self._view, self._near = view, near
        policy = view.policy
        refused = view["status"].is_in(policy.refusal_statuses)
        longest = view.database.row(
            f"""
            SELECT coalesce(max(end_us - time_us), 0) AS request,
                coalesce(max(end_us - time_us) FILTER ({refused}), 0) AS refusal
            FROM {view}
            """
        )
        early_us, late_us = self._uncertainty(longest["refusal"])
        starts, ends = self._log_stretches()
        self._starts, self._ends = (
            starts - early_us,
            ends - early_us - min(longest["request"], MINUTE),
        )
        self._doubt = Doubt(late_us + early_us, int(self._starts[0]))
        # A refusal may have been decided after any request that arrived about then.
        order_us = view["time_us"] - early_us + when(refused, self._doubt.late_us, 0)
        self._traffic = Traffic.for_one_pass(
            view,
            policy.active_limits,
            order_us,
            advertised=view["advertised_limit"],
            tells_remaining=view["advertised_remaining"].is_not_null(),
            refused=refused.is_true(),
        )
        self._stated = bind(self._traffic, policy)
        self._advertised: Integers = self._traffic.subjects["advertised"].fill_null(-1).to_numpy()
        self._bindings = self._as_advertised() if prefer_advertised else self._stated
        self._table = view.database.empty_table("verdicts", _VERDICT_COLUMNS)

    def _uncertainty(self, slowest_refusal_us: int) -> tuple[int, int]:
        """How long before and after its logged arrival a request may have been decided."""
        traits = self._view.snapshot.traits
        latency = min(max(slowest_refusal_us, _LEAST_LATENCY_US), _MOST_LATENCY_US)
        early = 0
        if any(each.only_end_known for each in traits):
            early = _ASSUMED_DURATION_US + max(
                algorithm_of(each).longest_delay_us(each)
                for each in self._view.policy.active_limits
            )
        return early, latency + max((each.resolution_us for each in traits), default=0)

    def _log_stretches(self) -> tuple[Integers, Integers]:
        """Where the log starts and ends, and again around each gap between its files."""
        snapshot = self._view.snapshot
        starts, ends = [snapshot.extent.first_us], [snapshot.extent.first_us]
        for first, last in sorted(each[1:] for each in snapshot.spans.values()):
            if first > ends[-1] + MINUTE:
                starts.append(first)
                ends.append(last)
            ends[-1] = max(ends[-1], last)
        return np.array(starts), np.array(ends)

    def _bounds(self, limit: Limit) -> Bounds:
        return algorithm_of(limit).bounds(limit, self._doubt)

    def _floor(self, limit: Limit) -> list[Parameters]:
        floor = self._bounds(limit).floor._replace(**penalty_of(limit))
        if limit.penalty:
            floor = floor._replace(penalty_us=limit.penalty.longest_us + 3 * self._doubt.late_us)
        return [floor]

    def _advertiser(self) -> Integers:
        """The limit that each subject's headers speak of: one that they fit, or the first."""
        found = np.full(len(self._advertised), -1)
        for fitting_only in (False, True):
            for binding in reversed(self._stated):
                fits = self._advertised == _quotas(binding)
                fits |= self._advertised == _quotas(binding, "capacity")
                chosen = binding.applies & (
                    fits if fitting_only else binding.limit.rate is not None
                )
                found[chosen] = binding.position
        return found

    def _as_advertised(self) -> list[Binding]:
        advertiser, bindings = self._advertiser(), []
        for binding in self._stated:
            differs = (advertiser == binding.position) & (self._advertised > 0)
            differs &= self._advertised != _quotas(binding, "capacity")
            counts, which = np.unique(self._advertised[differs], return_inverse=True)
            if 0 < len(counts) <= _MOST_ADVERTISED_LIMITS and binding.limit.quota is not None:
                variant = binding.variant.copy()
                variant[differs] = len(binding.variants) + which
                more = [
                    binding.limit.with_quota(min(each, MOST_ADVERTISED_QUOTA))
                    for each in counts.tolist()
                ]
                binding = replace(binding, variants=[*binding.variants, *more], variant=variant)
            bindings.append(binding)
        return bindings

    def run(self) -> Judgement:
        traffic = self._traffic
        applies = np.logical_or.reduce([each.applies for each in self._bindings])
        unknown = unchecked_subjects(traffic, self._bindings)
        if applies.any():
            for found in self._verdicts(applies & ~unknown):
                self._table.append(found)
        coarse = [b.applies for b in self._bindings if self._is_too_coarse(b.limit)]
        has_status = "status" in self._view.snapshot.columns
        sure = applies & ~np.logical_or.reduce([unknown, *coarse]) & has_status
        relevant, refused = applies | unknown, traffic.flags("refused")

        def coverage(of: Flags, checked: Flags) -> Coverage:
            return Coverage(
                int(traffic.requests[of].sum()), int(traffic.requests[of & checked].sum())
            )

        return Judgement(
            self._table,
            coverage(relevant & ~refused, sure),
            coverage(relevant & (refused | (not has_status)), sure),
            coverage(relevant, applies & (self._advertised >= 0)),
        )

    def _is_too_coarse(self, limit: Limit) -> bool:
        span_us = limit.period_us
        if algorithm_of(limit).family == "bucket":
            span_us = 2 * span_us * (limit.capacity or 1) // (limit.quota or 1)
        return self._doubt.late_us >= max(span_us, SECOND)

    def _verdicts(self, known: Flags) -> Iterator[pa.Table]:
        traffic, bindings = self._traffic, self._bindings
        requests, refused_subjects = traffic.requests, traffic.flags("refused")
        ceilings = Limiter.bound(bindings, requests, lambda each: self._bounds(each).ceilings)
        floors = Limiter.bound(bindings if refused_subjects.any() else [], requests, self._floor)
        silent = ~traffic.flags("tells_remaining")
        stated = Limiter.bound(bindings if silent.any() else [], requests)
        advertiser = self._advertiser()
        first = np.argmax([each.applies for each in bindings], axis=0)
        quotas = np.array([_quotas(each) for each in bindings])
        stated_quotas = np.array([_quotas(each) for each in self._stated])
        drifts = (advertiser >= 0) & (self._advertised >= 0)
        for binding in self._stated:
            for amount in ("quota", "capacity"):
                drifts &= ~binding.applies | (self._advertised != _quotas(binding, amount))
        capacities = [np.where(b.applies, _quotas(b, "capacity"), MOST_NEAR * 2) for b in bindings]
        near = np.minimum(self._near, (np.min(capacities, axis=0) - 1) // 2)
        names = pa.array([each.limit.name for each in bindings])
        begun = None
        for batch, start in self._stretches():
            if start != begun:
                begun, judged_from = start, start + self._unknown_past(start)
                for limiter in (ceilings, floors, stated):
                    limiter.reset(start)
            refused = refused_subjects[batch.subject]
            unsure = (batch.status == NO_STATUS) | (batch.status == _CLIENT_LEFT)
            logged = np.where(refused, engine.REFUSED, engine.SERVED).astype(np.int8)
            over = ceilings.decide(batch, ((refused | unsure) * engine.REFUSED).astype(np.int8))
            under = floors.decide(batch, logged)
            premature = refused & ~under.limited & known[batch.subject]
            # Requests still in flight when the log ends are not in it, yet have used some quota.
            ending = batch.time_us >= self._ends[np.searchsorted(self._starts, start)]
            if (premature & ending).any():
                premature &= ~ending | (under.remaining >= _most_in_flight(batch[~refused]))
            premature &= batch.time_us - self._doubt.late_us >= judged_from[batch.subject]
            remaining = stated.decide(batch, logged).remaining
            close = (remaining <= near[batch.subject]) & silent[batch.subject] & ~refused
            for verdict, hits, limits, amounts in (
                ("unenforced", over.limited & ~refused & ~unsure, over.limit, quotas),
                ("premature", premature, first[batch.subject], quotas),
                ("drift", drifts[batch.subject], advertiser[batch.subject], stated_quotas),
                ("near", close, first[batch.subject], quotas),
            ):
                if hits.any():
                    yield pa.table(
                        [
                            batch.id[hits],
                            pa.repeat(verdict, int(hits.sum())),
                            names.take(limits[hits]),
                            amounts[limits[hits], batch.subject[hits]],
                            remaining[hits],
                        ],
                        list(_VERDICT_COLUMNS),
                    )

    def _stretches(self) -> Iterator[tuple[Batch, int]]:
        """Batches that cross no gap in the log, each with the start of its stretch."""
        for batch in self._traffic.batches():
            stretch = (
                np.searchsorted(self._starts, batch.time_us[[0, -1]], side="right") - 1
            ).clip(0)
            starts = self._starts[stretch[0] : stretch[1] + 1]
            ends = [0, *np.searchsorted(batch.time_us, starts[1:]), len(batch)]
            for start, rows in zip(starts.tolist(), itertools.pairwise(ends), strict=True):
                yield batch[slice(*rows)], start

    def _unknown_past(self, start: int) -> Integers:
        """For each subject, how long requests from before `start` may still explain a refusal."""
        doubt, longest = Doubt(self._doubt.late_us, start), np.zeros_like(self._advertised)
        for binding in self._bindings:
            algorithm = algorithm_of(binding.limit)
            lock_us = binding.limit.penalty.longest_us if binding.limit.penalty else 0
            memories = [
                0 if each.quota is None else algorithm.bounds(each, doubt).memory_us + lock_us
                for each in binding.variants
            ]
            longest = np.maximum(longest, np.array(memories)[binding.variant] * binding.applies)
        return longest


def _most_in_flight(served: Batch) -> int:
    ended = np.searchsorted(np.sort(served.time_us + served.duration_us), served.time_us, "right")
    return int((np.arange(1, len(served) + 1) - ended).max(initial=0))


def _quotas(binding: Binding, amount: str = "quota") -> Integers:
    return np.array([getattr(each, amount) or 0 for each in binding.variants])[binding.variant]
