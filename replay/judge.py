"""Judging a log's own outcomes against its limits, so leniently that a faithful gateway passes."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from gateaudit.core.arrays import Flags, Integers
from gateaudit.core.sql import TRUE, Sql, Table, any_of, list_of, when
from gateaudit.core.units import HOUR, MINUTE, SECOND
from gateaudit.policies.limits import Limit
from gateaudit.policies.view import View
from gateaudit.replay import engine
from gateaudit.replay.algorithms.interface import FOREVER_US, Doubt, algorithm_of
from gateaudit.replay.binding import Binding, bind, limited_subjects, unchecked_subjects
from gateaudit.replay.bounds import LimitBounds
from gateaudit.replay.chapters import Chapters
from gateaudit.replay.gateways import related_sources
from gateaudit.replay.limiter import Decisions, Limiter
from gateaudit.replay.memory import Memory
from gateaudit.replay.traffic import UNKNOWN, UNSERVED, Batch, Traffic, with_past
from gateaudit.store.snapshot import arrived_between
from gateaudit.store.source_facts import from_sources
from gateaudit.store.stretches import stretches, usual_spans

# The time from arrival to the limiter is taken to be that of the slowest refusal, within these.
_LEAST_LATENCY_US = 25_000
_MOST_LATENCY_US = 2 * SECOND
_ASSUMED_DURATION_US = 5 * SECOND
_MOST_ADVERTISED_LIMITS = 1000
_VERDICT_COLUMNS = {
    "id": "BIGINT",
    "verdict": "TINYINT",
    "position": "INTEGER",
    "stated": "BIGINT",
    "remaining": "BIGINT",
}
_VERDICTS = ("unenforced", "premature", "unjudged", "drift", "near")
MOST_ADVERTISED_QUOTA = 10**6
MOST_NEAR = 50
"""Requests with more than this many remaining are never near a limit."""


@dataclass(frozen=True)
class Judgement:
    table: Table
    """Has `_VERDICT_COLUMNS`. There may be millions, so names are kept as positions."""
    limit_names: Sequence[str]
    is_limited: Sql
    """Whether a limit applies to the request, or may."""
    is_known: Sql
    """Whether the log has all that its limits need."""

    def given(self, verdict: str) -> str:
        """Selects the `id`, `limit_name`, `stated` and `remaining` of those with this verdict."""
        return f"""
            SELECT id, {list_of(self.limit_names)}[position + 1] AS limit_name, stated, remaining
            FROM {self.table} WHERE verdict = {_VERDICTS.index(verdict)}
        """


def judge(view: View, *, prefer_advertised: bool, near: int) -> Judgement:
    wide = with_past(view)
    found = _judged(wide, prefer_advertised, near)
    if wide is view:
        return found

    def brought_over(purpose: str, query: str) -> Table:
        return view.database.table_of(purpose, wide.database.arrow(query))

    since_us = view.snapshot.time_range.span[0]
    limited, known = (
        brought_over("judged", f"SELECT id FROM {wide} WHERE time_us >= {since_us} AND {each}")
        for each in (found.is_limited, found.is_known)
    )
    verdicts = brought_over("verdicts", f"FROM {found.table}")
    return Judgement(
        verdicts, found.limit_names, limited.holds(view["id"]), known.holds(view["id"])
    )


def _judged(view: View, prefer_advertised: bool, near: int) -> Judgement:
    table = view.database.empty_table("verdicts", _VERDICT_COLUMNS)
    groups, limited, known = related_sources(view), [], []
    for sources in groups:
        is_own = from_sources(sources) if groups[1:] else TRUE
        own = View(view.snapshot, view.policy, is_own)
        if any(each in usual_spans(view.snapshot) for each in sources):
            is_limited, is_known = _Judge(own, sources, prefer_advertised, near).run(table)
            limited.append(is_own & is_limited)
            known.append(is_own & is_known)
    names = [each.name for each in view.policy.active_limits]
    return Judgement(table, names, any_of(limited).shared(), any_of(known).shared())


class _Judge:
    def __init__(
        self, view: View, sources: Collection[int], prefer_advertised: bool, near: int
    ) -> None:
        self._view, self._sources, self._near = view, sources, near
        policy = view.policy
        refused = view.refused
        durations = view.rolled_up(
            f"max(end_us - time_us) AS request, max(end_us - time_us) FILTER ({refused}) AS refusal"
        )
        longest = view.database.row(
            "SELECT coalesce(max(request), 0) AS request, coalesce(max(refusal), 0) AS refusal "
            f"FROM {durations}"
        )
        early_us, late_us = self._uncertainty(longest["refusal"])
        # A stray timestamp says nothing about when the log starts. But if a limit can still
        # remember that request, it must be counted, so the limiters start afresh less readily.
        memory_us = max(MINUTE, *(2 * each.period_us for each in policy.active_limits))
        self._restarts = self._log_stretches(memory_us)[0] - early_us
        starts, ends = self._log_stretches(MINUTE)
        self._starts = starts - early_us
        self._ends = ends - early_us - min(longest["request"], MINUTE)
        self._doubt = Doubt(late_us + early_us, int(self._restarts[0]))
        self._in_flight: dict[int, int] = {}
        # A refusal may have been decided after any request that arrived about then.
        order_us = view["time_us"] - early_us + when(refused, self._doubt.late_us, 0)
        self._traffic = Traffic.for_one_pass(
            view,
            policy.active_limits,
            order_us,
            advertised=view["advertised_limit"],
            tells_remaining=view["advertised_remaining"].is_not_null(),
            refused=refused.is_true(),
            # A gateway rarely logs what a request that it refused would have cost.
            lacks_cost=refused.is_true()
            & any_of(
                (view.snapshot.probe(cost.probe) > 0).is_not_true()
                for limit in policy.active_limits
                for cost in limit.cost
                if cost.probe
            ),
        )
        self._stated = bind(self._traffic, policy)
        met = [each.limit for each in self._stated if (each.applies | each.unchecked).any()]
        self._bounds = LimitBounds(self._doubt, met)
        self._advertised: Integers = self._traffic.subjects["advertised"].fill_null(-1).to_numpy()
        self._bindings = self._as_advertised() if prefer_advertised else self._stated

    def _uncertainty(self, slowest_refusal_us: int) -> tuple[int, int]:
        """How long before and after its logged arrival a request may have been decided."""
        traits = [self._view.snapshot.manifest.sources[each].traits for each in self._sources]
        latency = min(max(slowest_refusal_us, _LEAST_LATENCY_US), _MOST_LATENCY_US)
        early = 0
        if any(each.only_end_known for each in traits):
            early = _ASSUMED_DURATION_US + max(
                algorithm_of(each).longest_delay_us(each)
                for each in self._view.policy.active_limits
            )
        return early, latency + max((each.resolution_us for each in traits), default=0)

    def _log_stretches(self, least_gap_us: int) -> tuple[Integers, Integers]:
        """Where the log starts and ends, and again around each gap between its files."""
        spans = usual_spans(self._view.snapshot, least_gap_us)
        starts, ends = np.array(stretches(spans[e] for e in self._sources if e in spans)).T
        return starts, ends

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

    def run(self, verdicts: Table) -> tuple[Sql, Sql]:
        """Adds to `verdicts`. Returns a judgement's `is_limited` and `is_known`."""
        traffic = self._traffic
        applies = limited_subjects(traffic, self._bindings)
        unknown = unchecked_subjects(traffic, self._bindings)
        if applies.any():
            with ThreadPoolExecutor(2) as pool:
                verdicts.extend(self._verdicts(applies & ~unknown, pool))
        coarse = [each for each in self._bindings if self._is_too_coarse(each.limit)]
        known = applies & ~unknown & ~limited_subjects(traffic, coarse)
        limits = self._view.policy.limits_key
        is_limited = traffic.is_among(applies | unknown, limits)
        if (known == applies | unknown).all():
            return is_limited, is_limited
        return is_limited, traffic.is_among(known, limits, [each.position for each in coarse])

    def _is_too_coarse(self, limit: Limit) -> bool:
        span_us = limit.period_us
        if algorithm_of(limit).family == "bucket":
            span_us = 2 * span_us * (limit.capacity or 1) // (limit.quota or 1)
        return self._doubt.late_us >= max(span_us, SECOND) or self._bounds.is_blurred(limit)

    def _verdicts(self, known: Flags, pool: Executor) -> Iterator[pa.Table]:
        traffic, bindings, bounds = self._traffic, self._bindings, self._bounds
        requests, refused_subjects = traffic.requests, traffic.flags("refused")
        ceilings = Limiter.bound(bindings, requests, bounds.ceilings)
        refusing = bindings if refused_subjects.any() else []
        floors = Limiter.bound(refusing, requests, bounds.floor)
        witnesses = Limiter.bound(refusing, requests, bounds.witnesses)
        silent = ~traffic.flags("tells_remaining")
        stated = Limiter.bound(bindings if silent.any() else [], requests)
        limiters = [ceilings, floors, witnesses, stated]
        if not self._view.snapshot.saved:
            # numba loads while DuckDB sorts. With saved results it may not be needed.
            pool.submit(ceilings.decide, Batch.empty())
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

        def judging(batch: Batch, start: int) -> Iterator[pa.Table]:
            refused = refused_subjects[batch.subject]
            unsure = (batch.logged == UNKNOWN) | (batch.logged == UNSERVED)
            logged = np.where(refused, engine.REFUSED, engine.SERVED).astype(np.int8)
            at_most = ((refused | unsure) * engine.REFUSED).astype(np.int8)
            outcomes = at_most, logged, logged, logged
            # The limiters share nothing, so they can run side by side.
            decided = pool.map(Limiter.decide, limiters, itertools.repeat(batch), outcomes)
            over, under, witnessed, as_stated = decided
            premature, unjudged = self._doubtful_refusals(
                batch, refused, under, witnessed.limited, start
            )
            remaining, own = as_stated.remaining, first[batch.subject]
            # Of several limits, a finding names the one that came closest to running out.
            fullest, nearest = (
                np.where(e.tightest < 0, own, e.tightest) for e in (under, as_stated)
            )
            close = (remaining <= near[batch.subject]) & silent[batch.subject] & ~refused
            for verdict, hits, limits, amounts in (
                ("unenforced", over.limited & ~refused & ~unsure, over.limit, quotas),
                ("premature", premature & known[batch.subject], fullest, quotas),
                ("unjudged", unjudged & known[batch.subject], own, quotas),
                ("drift", drifts[batch.subject], advertiser[batch.subject], stated_quotas),
                ("near", close, nearest, quotas),
            ):
                if hits.any():
                    yield pa.table(
                        [
                            batch.id[hits],
                            np.full(hits.sum(), _VERDICTS.index(verdict), np.int8),
                            limits[hits].astype(np.int32),
                            amounts[limits[hits], batch.subject[hits]],
                            remaining[hits],
                        ],
                        list(_VERDICT_COLUMNS),
                    )

        memory = Memory(limiters, traffic.subjects["signature"])
        return self._chapters(memory).run(judging)

    def _chapters(self, memory: Memory) -> Chapters:
        # Strays from before the first start make a stretch of their own.
        earliest_us = self._view.snapshot.extent.first_us - self._doubt.late_us
        as_advertised = [own is not e for own, e in zip(self._bindings, self._stated, strict=True)]
        met = [each.name for each in self._bounds.limits]
        return Chapters(
            self._traffic,
            memory,
            np.append(earliest_us, self._restarts),
            margin_us=self._doubt.late_us + MINUTE,
            events=(self._starts, self._ends),
            settings=(self._view.policy.limits_key, self._doubt, self._near, as_advertised, met),
        )

    def _doubtful_refusals(
        self, batch: Batch, refused: Flags, floor: Decisions, witnessed: Flags, restart: int
    ) -> tuple[Flags, Flags]:
        """Those that came with quota left, and those that only something unseen could explain."""
        premature, unjudged = np.zeros((2, len(batch)), bool)
        doubtful = np.flatnonzero(refused & ~witnessed)
        if not len(doubtful):
            return premature, unjudged
        stretch = (np.searchsorted(self._starts, batch.time_us[doubtful], "right") - 1).clip(0)
        for number in np.unique(stretch).tolist():
            rows, start = doubtful[stretch == number], int(self._starts[number])
            times, subjects = batch.time_us[rows], batch.subject[rows]
            memory_us, benefit_us = (each[subjects] for each in self._unknown_past(start))
            age_us = times - self._doubt.late_us - start
            is_settled = age_us >= benefit_us
            # A floor that began earlier has not started empty, as a bucket's must.
            is_filled = is_settled | (benefit_us == FOREVER_US) | (start == restart)
            has_room = ~floor.limited[rows] & (age_us >= memory_us) & is_filled
            # Requests still in flight when the log ends are not in it, yet have used some quota.
            if (ending := times >= self._ends[number]).any():
                has_room &= ~ending | (floor.remaining[rows] >= self._most_in_flight(number))
            premature[rows] = has_room = has_room & ~self._traffic.flags("lacks_cost")[subjects]
            unjudged[rows] = ~has_room & ~(is_settled & floor.limited[rows])
        return premature, unjudged

    def _most_in_flight(self, stretch: int) -> int:
        """Of the served requests in the last hour of that stretch of the log."""
        if stretch not in self._in_flight:
            end_us = int(self._ends[stretch])
            last_hour = arrived_between(end_us - HOUR, end_us + self._doubt.late_us + MINUTE)
            is_served = last_hour & self._view.refused.is_not_true()
            batches = self._traffic.batches_where(is_served)
            self._in_flight[stretch] = max(map(_most_at_once, batches), default=0)
        return self._in_flight[stretch]

    def _unknown_past(self, start: int) -> tuple[Integers, Integers]:
        """For each subject, the longest `memory_us` and the shortest `benefit_us` of its limits."""
        from_there = replace(self._bounds, doubt=Doubt(self._doubt.late_us, start))
        longest = np.zeros_like(self._advertised)
        shortest = np.full(len(longest), FOREVER_US)
        for binding in self._bindings:
            lock_us = binding.limit.penalty.longest_us if binding.limit.penalty else 0
            bounds = [e.quota is not None and from_there.below(e) for e in binding.variants]
            memories = np.array([each.memory_us + lock_us if each else 0 for each in bounds])
            benefits = np.array([each.benefit_us if each else FOREVER_US for each in bounds])
            longest = np.maximum(longest, memories[binding.variant] * binding.applies)
            own = np.where(binding.applies, benefits[binding.variant], FOREVER_US)
            shortest = np.minimum(shortest, own)
        return longest, shortest


def _most_at_once(served: Batch) -> int:
    ended = np.searchsorted(np.sort(served.time_us + served.duration_us), served.time_us, "right")
    return int((np.arange(1, len(served) + 1) - ended).max(initial=0))


def _quotas(binding: Binding, amount: str = "quota") -> Integers:
    return np.array([getattr(each, amount) or 0 for each in binding.variants])[binding.variant]
