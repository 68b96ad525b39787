"""The order in which explanations are tried: from the plainest to the most elaborate."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from gateaudit.core.arrays import Flags, Integers
from gateaudit.core.units import DAY, HOUR, MINUTE, SECOND, Rate, parse_rate
from gateaudit.policies.limits import Limit, Penalty
from gateaudit.policies.match import Match
from gateaudit.policies.view import View
from gateaudit.replay.algorithms.interface import algorithm_of
from gateaudit.replay.algorithms.registry import in_family, new_limit
from gateaudit.replay.traffic import Traffic
from gateaudit.replay.whatif.inference import fitting
from gateaudit.replay.whatif.inference.clues import clues_in, without
from gateaudit.replay.whatif.inference.fitting import Evidence, Fit
from gateaudit.replay.whatif.inference.guesses import Guesses
from gateaudit.replay.whatif.inference.tiers import tiered_policies

_MOST_LIMITS = 3
_LEAST_OPEN_REFUSALS = 10
_MOST_POLISHES = 4
_FIRST_LIMITS_TRIED = 2
# A further limit must bring the wrong decisions down to this share.
_LEAST_GAIN = 0.8
_MOST_EXCEEDED = 0.2


class Search:
    def __init__(self, view: View) -> None:
        """The one limit of the view's policy says only what a refusal looks like."""
        self._clues = clues = clues_in(view)
        [self._refusing] = view.policy.limits
        self._rests = [without(clues.scopes[0], each) for each in clues.parts]
        self._scopes = [*clues.scopes, *self._rests, *clues.parts]
        frames = [self._frame(each, Match()) for each in clues.keys]
        frames += [self._frame({}, each) for each in self._scopes]
        frames += [new_limit(name="timed", algorithm=each, max=1) for each in in_family("parallel")]
        self.guesses = Guesses(Traffic.for_limits(view, frames, past=False), view.policy)
        self._samples: dict[str, Evidence | None] = {}
        self._trials: fitting.Trials = {}

    def run(self) -> None:
        keys, scopes = self._clues.keys, self._clues.scopes
        steps: list[Callable[[], None]] = [
            *(partial(self._singles, key, scope) for key in keys[:2] for scope in scopes),
            self._day_starts,
            self._penalties,
            *(partial(self._singles, key, scopes[0]) for key in keys[2:]),
            self._odd_periods,
            self._stacks,
            self._tiers,
        ]
        for step in steps:
            step()
            if self.guesses.has_a_good_one:
                break
        self._polish()

    def _frame(self, key: dict[str, Any], scope: Match) -> Limit:
        return self._refusing.model_copy(update={**key, "match": scope})

    def _evidence(self, key: dict[str, Any], scope: Match) -> Evidence | None:
        """With every refusal open."""
        if (name := f"{key} {scope!r}") not in self._samples:
            frame = self._frame(key, scope)
            self._samples[name] = fitting.sample(
                self.guesses.traffic, frame, self.guesses.refusals, self._trials
            )
        if found := self._samples[name]:
            found.open = found.refused.copy()
        return found

    def _likeliest(self) -> Iterator[Evidence]:
        """By caller and by address, but only one of them if they tell the same requests apart."""
        found = filter(
            None, (self._evidence(e, self._clues.scopes[0]) for e in self._clues.keys[:2])
        )
        distinct: dict[bytes, Evidence] = {}
        for each in found:
            distinct.setdefault(each.grouping, each)
        return iter(distinct.values())

    def _try(self, candidates: Iterable[Sequence[Limit]]) -> float:
        """Returns the fewest wrong decisions that any of them makes."""
        guesses = (self.guesses.add(self.guesses.policy_of(each)) for each in candidates)
        return min((each.agreement.errors for each in guesses), default=math.inf)

    def _singles(self, key: dict[str, Any], scope: Match) -> None:
        if evidence := self._evidence(key, scope):
            self._try([fit.limit] for fit in fitting.best_fits(evidence, self._clues.periods_us))

    def _day_starts(self) -> None:
        _, first, last = self.guesses.traffic.view.snapshot.extent
        rates = [Rate(1, DAY)] * (last - first > HOUR)
        rates += [parse_rate(each) for each in ("1/week", "1/month") if last - first > DAY]
        zones = dict.fromkeys(map(_zone_starting_at, self._clues.day_starts_us))
        for evidence in self._likeliest():
            shapes = (evidence.shaped(rate=r, timezone=zone) for r in rates for zone in zones)
            self._try([e.limit] for e in fitting.finalists(evidence, evidence.tightest_of(shapes)))

    def _penalties(self) -> None:
        """Only the first refusal in a row shows the limit. The others show the lock."""
        for evidence in self._likeliest():
            evidence.open, lengths_us = _runs_of_refusals(evidence)
            shortest = (
                np.percentile(lengths_us, [2, 10]) // SECOND * SECOND if len(lengths_us) else ()
            )
            lengths = {int(each) for each in (*shortest, *self._clues.waits_us) if each > 0}
            penalties = [
                {"penalty": Penalty.model_construct(duration=length), "penalty_kind": kind}
                for length, kind in itertools.product(sorted(lengths), ("fixed", "restarts"))
            ]
            fits = fitting.best_fits(evidence, self._clues.periods_us)
            self._try([fit.limit.model_copy(update=each)] for fit in fits for each in penalties)

    def _stacks(self) -> None:
        """A limit at a time, each for the refusals that those before it leave unexplained."""
        if not (ranked := self.guesses.ranked()):
            return
        key = _key_of(ranked[0].policy.limits[0])
        firsts = self._next_limits([], [key], [self._clues.scopes[0], *self._rests])
        for first in firsts[:_FIRST_LIMITS_TRIED]:
            limits = [first.limit]
            while len(limits) < _MOST_LIMITS and not self.guesses.has_a_good_one:
                keys = [
                    key,
                    *({"key": (e,)} for e in ("global", "caller", "ip") if (e,) != key["key"]),
                ]
                fits = self._next_limits(limits, keys, [limits[0].match, *self._clues.parts])
                if not fits:
                    break
                before = self._try([limits])
                tried = (each for fit in fits[:3] for each in _arrangements([*limits, fit.limit]))
                if self._try(tried) > _LEAST_GAIN * before:
                    break
                limits.append(fits[0].limit)
                self._polish()

    def _next_limits(
        self, found: list[Limit], keys: list[dict[str, Any]], scopes: list[Match]
    ) -> list[Fit]:
        explained, fits, seen = self._explained(found), [], set()
        left = int(self.guesses.refusals.sum()) - len(explained)
        for scope, key in itertools.product(scopes, keys):
            evidence = self._evidence(key, scope)
            if evidence is None or evidence.grouping in seen:
                continue
            seen.add(evidence.grouping)
            evidence.open &= ~np.isin(evidence.batch.id, explained)
            share = evidence.open.sum() / max(min(left, evidence.refused.sum()), 1)
            if evidence.open.sum() >= _LEAST_OPEN_REFUSALS and share >= 1 / 3:
                # A limit that stands alone also counts what another limit refused.
                for stacking in ("together", "alone"):
                    fits += fitting.best_fits(evidence, self._clues.periods_us, stacking=stacking)[
                        :2
                    ]
        # A limit that is in force is hardly ever exceeded, however much it would explain.
        distinct: dict[str, Fit] = {}
        for fit in (each for each in fits if each.exceeded <= _MOST_EXCEEDED * each.explained):
            distinct.setdefault(f"{fit.explained} {fit.exceeded} {fit.limit.match!r}", fit)
        return sorted(distinct.values(), key=lambda fit: -fit.score)

    def _explained(self, limits: list[Limit]) -> Integers:
        """The ids of the refusals that one of these accounts for."""
        ids = [np.empty(0, np.int64)]
        for limit in limits:
            limiter = self.guesses.limiter(self.guesses.policy_of([limit]))
            for batch in self.guesses.traffic.batches():
                is_full = limiter.decide(batch, fitting.outcomes_of(batch)).limited
                ids.append(batch.id[is_full & batch.observed])
        return np.unique(np.concatenate(ids))

    def _tiers(self) -> None:
        if evidence := self._evidence({"key": ("caller",)}, self._clues.scopes[0]):
            for policy in tiered_policies(self.guesses, evidence, self._clues.periods_us):
                self.guesses.add(policy)

    def _odd_periods(self) -> None:
        odd = sorted({each * SECOND for each in range(1, 121)} - set(self._clues.periods_us))
        for evidence in self._likeliest():
            fits = evidence.tightest_of(fitting.window_shapes(evidence, odd))
            self._try([each.limit] for each in fitting.finalists(evidence, fits))

    def _polish(self) -> None:
        """Small changes to the best guess, for as long as one of them helps."""
        for _ in range(_MOST_POLISHES):
            best = next(iter(self.guesses.ranked()), None)
            if best is None or best.policy.callers or not best.agreement.errors:
                return
            limits = list(best.policy.limits)
            self._try(_arrangements(limits))
            for position, limit in enumerate(limits):
                others = [[each] for each in self._neighbours(limit)] + [[]] * (len(limits) > 1)
                self._try([*limits[:position], *each, *limits[position + 1 :]] for each in others)
            if self.guesses.ranked()[0] is best:
                return

    def _neighbours(self, limit: Limit) -> Iterator[Limit]:
        changes: list[dict[str, Any]] = [{"match": each} for each in self._scopes]
        changes.append({"clock": "seconds" if limit.clock == "exact" else "exact"})
        if limit.burst is not None:
            bursts = (limit.burst - 1, limit.burst + 1)
            changes += [{"burst": e} for e in bursts if e >= algorithm_of(limit).least_burst]
        yield from (limit.model_copy(update=each) for each in changes)
        if algorithm_of(limit).family != "bucket":
            yield from fitting.round_forms(limit)


def _key_of(limit: Limit) -> dict[str, Any]:
    return {name: getattr(limit, name) for name in ("key", "ipv4_prefix", "ipv6_prefix")}


def _arrangements(limits: list[Limit]) -> Iterator[list[Limit]]:
    for stacking in ("together", "in_order", "alone"):
        for order in itertools.permutations(limits) if stacking == "in_order" else [limits]:
            yield [limit.model_copy(update={"stacking": stacking}) for limit in order]


def _runs_of_refusals(evidence: Evidence) -> tuple[Flags, Integers]:
    """The refusals that start a run, and how long it took until the key was served again."""
    order = np.argsort(evidence.keys, kind="stable")
    keys, times, refused = (
        each[order] for each in (evidence.keys, evidence.batch.time_us, evidence.refused)
    )
    starts_key = np.diff(keys, prepend=-1) != 0
    follows_refusal = np.roll(refused, 1) & ~starts_key
    starts = refused & ~follows_refusal
    began_us = times[np.maximum.accumulate(np.where(starts, np.arange(len(times)), 0))]
    return starts[np.argsort(order)], (times - began_us)[follows_refusal & ~refused]


def _zone_starting_at(start_us: int) -> str | None:
    """The offset whose midnight is at this time in UTC."""
    ahead_us = (10 * HOUR - start_us) % DAY - 10 * HOUR
    hours, minutes = divmod(abs(ahead_us) // MINUTE, 60)
    return f"{'-' if ahead_us < 0 else '+'}{hours:02}:{minutes:02}" if ahead_us else None
