"""Recovering the limits that a gateway really enforced from the refusals in its log."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from gateaudit.core.units import DAY, HOUR, MINUTE, SECOND, Rate
from gateaudit.policies.limits import Limit, Override
from gateaudit.policies.model import Caller, Policy
from gateaudit.policies.view import View
from gateaudit.replay.algorithms.interface import algorithm_of
from gateaudit.replay.binding import bind
from gateaudit.replay.delays import told_delay_s
from gateaudit.replay.limiter import Limiter
from gateaudit.replay.traffic import Traffic
from gateaudit.replay.whatif import fitting
from gateaudit.replay.whatif.advertised import as_advertised
from gateaudit.replay.whatif.fitting import Evidence, Fit
from gateaudit.replay.whatif.simulate import Agreement, simulate
from gateaudit.store.snapshot import Snapshot

LEAST_REFUSALS = 20
GOOD_ERROR_SHARE = 0.06
"""The search stops once missed and extra refusals are below this share of the rarer outcome."""

_KEYS = (("caller",), ("ip",), ("caller", "route"), ("global",), ("route",), ("ip", "route"))
_PERIODS_US = [
    *(each * SECOND for each in (1, 2, 3, 5, 10, 15, 20, 30)),
    *(each * MINUTE for each in (1, 2, 5, 10, 15, 30)),
    HOUR,
    DAY,
]
_CAPACITIES = [1, 2, 3, 4, 6, 8, 11, 16, 21, 31, 41, 51, 76, 101, 151, 201, 301, 501, 1001]
_FINALISTS = 6
_MOST_TIER_KEYS = 12


@dataclass(frozen=True)
class Guess:
    policy: Policy
    agreement: Agreement


@dataclass(frozen=True)
class Inference:
    refusals: int
    best: Guess | None = None
    """None when there are too few refusals, or no limit explains them."""
    runners_up: list[Guess] = field(default_factory=list)
    differences: list[str] = field(default_factory=list)
    """Between the declared limits and the enforced ones."""
    declared: Agreement | None = None
    notes: list[str] = field(default_factory=list)


def infer(
    snapshot: Snapshot, blank: Policy, declared: Policy | None = None, status: int = 429
) -> Inference:
    """Guesses are made by adding limits to `blank`, and compared with those of `declared`."""
    search = _Search(snapshot, blank, status)
    if search.refusals < LEAST_REFUSALS:
        return Inference(search.refusals, notes=[search.too_few()])
    guesses = search.run()
    if not guesses or guesses[0].agreement.errors >= search.refusals:
        note = "no limit explains these refusals better than none; they may come from upstream"
        return Inference(search.refusals, notes=[note])
    best, notes = search.with_headers(guesses[0]), []
    if not search.is_good(best):
        notes.append("the fit is loose: check the agreement before relying on this policy")
    if any(each.resolution_us >= SECOND for each in snapshot.traits):
        notes.append("the log has whole-second times, which blur the algorithm and the burst")
    stated = simulate(snapshot, declared).agreement if declared and declared.active_limits else None
    differences = list(_differences(declared, stated, best)) if declared and stated else []
    return Inference(search.refusals, best, guesses[1:4], differences, stated, notes)


class _Search:
    def __init__(self, snapshot: Snapshot, blank: Policy, status: int) -> None:
        self._snapshot, self._status, self._blank = snapshot, status, blank
        every_key = fitting.parallel_shapes(("caller", "ip", "route"))
        self._traffic = Traffic.for_limits(View(snapshot, self._blank), every_key)
        self._refusals = np.zeros(len(self._traffic.requests), np.int64)
        for batch in self._traffic.batches():
            np.add.at(self._refusals, batch.subject[batch.status == status], 1)
        self.refusals = int(self._refusals.sum())
        requests, first, last = snapshot.extent
        # Where nearly everything is refused, it is the few served requests that tell limits apart.
        self._telling = min(self.refusals, requests - self.refusals)
        self._noise = max(2, 0.01 * self._telling)
        self._span_us = last - first
        self._guesses: dict[str, Guess] = {}

    def too_few(self) -> str:
        others = self._snapshot.database.rows(
            f"""
            SELECT status
            FROM traffic
            WHERE status IN (403, 429, 503) AND status <> {self._status}
            GROUP BY status HAVING count(*) >= {LEAST_REFUSALS}
            ORDER BY status DESC
            """
        )
        hint = (
            f"; if the gateway refuses with {others[0]['status']}, pass --status" if others else ""
        )
        return (
            f"too few refusals to infer a limit: {self.refusals} with status {self._status}, "
            f"and it takes {LEAST_REFUSALS}{hint}"
        )

    def is_good(self, guess: Guess) -> bool:
        return guess.agreement.errors <= GOOD_ERROR_SHARE * self._telling

    def with_headers(self, guess: Guess) -> Guess:
        """The numbers that the responses state win, if they replay about as well."""
        readings = as_advertised(View(self._snapshot, self._blank), guess.policy)
        allowed = guess.agreement.errors + self._noise
        judged = (each for each in map(self._judged, readings) if each.agreement.errors <= allowed)
        return min(judged, key=lambda each: each.agreement.errors, default=guess)

    def run(self) -> list[Guess]:
        """From the plainest explanation to the most elaborate, stopping at the first good one."""
        samples = (fitting.sample(self._traffic, k, (self._status,), self._refusals) for k in _KEYS)
        evidence = []
        periods = sorted(
            {each for each in _PERIODS_US if each <= max(self._span_us, HOUR)}
            | self._hinted_periods()
        )
        for each in filter(None, samples):
            evidence.append(each)
            self._try_each([limit] for limit in self._limits(each, periods))
            if self._done():
                return self._ranked()
        if not evidence:
            return []
        for step in (self._stack, self._tiers, self._odd_periods):
            step(evidence, periods)
            if self._done():
                break
        return self._ranked()

    def _done(self) -> bool:
        return any(map(self.is_good, self._guesses.values()))

    def _ranked(self) -> list[Guess]:
        """Each further limit or override has a price, since any would explain a little noise."""

        def cost(guess: Guess) -> float:
            extras = len(guess.policy.limits) - 1 + len(guess.policy.callers) / 4
            return guess.agreement.errors + extras * self._noise

        return sorted(self._guesses.values(), key=cost)

    def _hinted_periods(self) -> set[int]:
        """The longest Retry-After is about the window."""
        query = f"SELECT max({told_delay_s(self._snapshot)}) AS s FROM traffic"
        longest = self._snapshot.database.row(query)["s"] or 0
        return {
            each * SECOND for each in range(int(longest) - 1, int(longest) + 3) if 0 < each <= 86400
        }

    def _limits(
        self, evidence: Evidence, periods: list[int], *, buckets: bool = True
    ) -> list[Limit]:
        """The best few single limits, rounded."""
        fits = list(map(evidence.tightest, fitting.window_shapes(evidence.key, periods)))
        if buckets:
            fits += self._bucket_fits(evidence)
            if "duration_ms" in self._snapshot.columns:
                fits += map(evidence.tightest, fitting.parallel_shapes(evidence.key))
        finalists = sorted(fits, key=lambda fit: -fit.score)[:_FINALISTS]
        rounded = [
            max(
                map(evidence.fit, fitting.round_forms(fit.limit)),
                key=lambda each: each.score,
                default=fit,
            )
            for fit in finalists
            if fit.score > 0
        ]
        return [fit.limit for fit in sorted(rounded, key=lambda each: -each.score)]

    def _bucket_fits(self, evidence: Evidence) -> list[Fit]:
        capacities = [each for each in _CAPACITIES if each <= 2 * evidence.busiest]
        fits = list(map(evidence.tightest, fitting.bucket_shapes(evidence.key, capacities)))
        for algorithm in dict.fromkeys(fit.limit.algorithm for fit in fits):
            # The score rises to the true burst and then falls, so it can be climbed.
            own = {fit.limit.burst or 1: fit for fit in fits if fit.limit.algorithm == algorithm}
            while True:
                tried, best = sorted(own), max(own, key=lambda burst: own[burst].score)
                sides = tried[max(tried.index(best) - 1, 0) : tried.index(best) + 2]
                fresh = {(best + side) // 2 for side in sides} - set(own)
                if not fresh:
                    break
                own |= {
                    n: evidence.tightest(own[best].limit.model_copy(update={"burst": n}))
                    for n in fresh
                }
            fits = [fit for fit in fits if fit.limit.algorithm != algorithm]
            fits += sorted(own.values(), key=lambda fit: -fit.score)[:2]
        return fits

    def _stack(self, evidence: list[Evidence], periods: list[int]) -> None:
        """A second limit for the refusals that the best one leaves unexplained."""
        if not self._guesses:
            return
        first = self._ranked()[0].policy.limits[0]
        bindings = bind(self._traffic, self._blank.with_limits(first))
        limiter = Limiter.bound(bindings, self._traffic.requests)
        explained = [
            batch.id[
                limiter.decide(batch, (1 + (batch.status == self._status)).astype(np.int8)).limited
            ]
            for batch in self._traffic.batches()
        ]
        for each in evidence:
            each.open = each.refused & ~np.isin(each.batch.id, np.concatenate(explained))
            if each.open.sum() >= LEAST_REFUSALS // 2 and not self._done():
                self._try_each([first, second] for second in self._limits(each, periods))
            each.open = each.refused.copy()

    def _odd_periods(self, evidence: list[Evidence], periods: list[int]) -> None:
        odd = [each * SECOND for each in range(1, 121) if each * SECOND not in periods]
        for each in evidence[:2]:
            self._try_each([limit] for limit in self._limits(each, odd, buckets=False))

    def _tiers(self, evidence: list[Evidence], periods: list[int]) -> None:
        """One algorithm, with other numbers for some callers."""
        own = evidence[0]
        if own.key != ("caller",):
            return
        counts = np.bincount(own.keys[own.refused])
        keys = [
            key for key in np.argsort(-counts, kind="stable")[:_MOST_TIER_KEYS] if counts[key] >= 3
        ]
        found = [
            each for key in keys for each in self._limits(own.only(own.keys == key), periods)[:3]
        ]
        families: dict[tuple[object, ...], dict[str, Limit]] = {}
        for limit in found:
            period = 0 if algorithm_of(limit).family == "bucket" else limit.period_us
            family = (limit.algorithm, limit.anchor, limit.count_rejected, period)
            families.setdefault(family, {})[limit.describe()] = limit
        covers = [_cover(own, list(each.values())) for each in families.values()]
        for _, tiers in sorted(covers, key=lambda each: each[0])[:2]:
            self._try(self._tiered(tiers))

    def _tiered(self, tiers: list[Limit]) -> Policy:
        """Gives each caller the tier that replays it best. The first tier wins ties."""
        traffic, tiers = self._traffic, [self._named([each])[0] for each in tiers]
        unlimited = tiers[0].model_copy(update={"rate": Rate(None)})
        errors = np.zeros((len(tiers), len(traffic.requests)), np.int64)
        for row, tier in zip(errors, tiers, strict=True):
            limiter = Limiter.bound(bind(traffic, self._blank.with_limits(tier)), traffic.requests)
            for batch in traffic.batches():
                wrong = limiter.decide(batch).limited != (batch.status == self._status)
                np.add.at(row, batch.subject[wrong], 1)
        # A caller that exceeds every tier and was never refused has no limit that shows.
        table = np.array([traffic.by_client(each) for each in (*errors, self._refusals)])
        chosen = np.argmin(table, axis=0)
        chosen[table[0] - table.min(axis=0) < 3] = 0
        names = traffic.clients[1]["caller_id"]
        callers = {}
        for client in np.flatnonzero(chosen):
            tier = [*tiers, unlimited][chosen[client]]
            numbers = {key: getattr(tier, key) for key in ("rate", "burst", "max")}
            if name := names[client].as_py():
                callers[name] = Caller(limits={tiers[0].name: Override.model_validate(numbers)})
        return self._blank.with_limits(tiers[0], callers=callers, name="inferred")

    def _named(self, limits: list[Limit]) -> list[Limit]:
        named: list[Limit] = []
        for limit in limits:
            name = "global" if limit.key == ("global",) else f"per-{'-'.join(limit.key)}"
            name += "-2" if any(each.name == name for each in named) else ""
            named.append(limit.edited(name=name, status=self._status))
        return named

    def _try_each(self, candidates: Iterable[list[Limit]]) -> None:
        for limits in candidates:
            self._try(self._blank.with_limits(*self._named(limits), name="inferred"))

    def _try(self, policy: Policy) -> None:
        key = str([each.describe() for each in policy.limits] + [len(policy.callers)])
        if key not in self._guesses:
            self._guesses[key] = self._judged(policy)

    def _judged(self, policy: Policy) -> Guess:
        """Every guess is judged by a real replay of the whole log."""
        limiter = Limiter.bound(bind(self._traffic, policy), self._traffic.requests)
        agreement = Agreement()
        for batch in self._traffic.batches():
            agreement.add(batch, limiter.decide(batch).limited, (self._status,))
        return Guess(policy, agreement)


def _cover(evidence: Evidence, limits: list[Limit]) -> tuple[int, list[Limit]]:
    """Picks tiers one by one, for as long as another saves a fair number of wrong decisions."""
    errors = np.array([evidence.errors(each) for each in limits])
    chosen = [int(errors.sum(axis=1).argmin())]
    while True:
        left = errors[chosen].min(axis=0)
        savings = (left - np.minimum(errors, left)).sum(axis=1)
        if savings.max() < max(5, 0.02 * evidence.refused.sum()):
            best_for = np.bincount(errors[chosen].argmin(axis=0), minlength=len(chosen))
            return int(left.sum()), [
                limits[chosen[each]] for each in np.argsort(-best_for, kind="stable")
            ]
        chosen.append(int(savings.argmax()))


def _differences(declared: Policy, stated: Agreement, best: Guess) -> Iterator[str]:
    if stated.errors <= max(1.5 * best.agreement.errors, GOOD_ERROR_SHARE * stated.observed):
        return
    limits = [each for each in declared.active_limits if each.quota is not None]
    for enforced in best.policy.limits:
        same_key = [each for each in limits if each.key == enforced.key]
        if not same_key:
            yield (
                f"a limit of {enforced.describe()} is enforced, but none with that key is declared"
            )
            continue
        own = min(same_key, key=lambda each: abs(np.log(_ratio(enforced, each) or 1e-9)))
        ratio = _ratio(enforced, own)
        if own.describe() != enforced.describe():
            text = (
                f"'{own.name}' is declared as {own.describe()}, "
                f"but {enforced.describe()} is enforced"
            )
            if round(ratio) >= 2 and abs(ratio - round(ratio)) < 0.08 * ratio:
                text += (
                    f": {round(ratio)} times as much, as if {round(ratio)} nodes each counted "
                    "on their own"
                )
            yield text
    if best.policy.callers:
        yield f"{len(best.policy.callers):,} callers have another limit than the rest"
    for each in limits:
        if all(each.key != enforced.key for enforced in best.policy.limits):
            yield f"'{each.name}' is declared, but no refusal needs it"


def _ratio(enforced: Limit, declared: Limit) -> float:
    if enforced.rate and declared.rate and declared.quota:
        return enforced.rate.per_second / declared.rate.per_second
    return (enforced.quota or 0) / (declared.quota or 1)
