"""The lowest limit that meets a target, found by replaying."""

import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from gateaudit.core.arrays import Flags, Integers
from gateaudit.core.errors import InputError, PolicyError
from gateaudit.core.sql import Row
from gateaudit.core.units import MAX_COUNT
from gateaudit.policies.gateways.rates import within_reach
from gateaudit.policies.limits import Limit, Override
from gateaudit.policies.match import Match
from gateaudit.policies.model import Policy
from gateaudit.policies.view import View
from gateaudit.replay.algorithms.interface import algorithm_of
from gateaudit.replay.algorithms.registry import new_limit
from gateaudit.replay.binding import bind, without_quiet_keys
from gateaudit.replay.limiter import Limiter
from gateaudit.replay.whatif.outliers import KeyUse, peak_period_us
from gateaudit.replay.whatif.simulate import prepare
from gateaudit.store.snapshot import Snapshot

FITTED_SHARE = 0.7
MOST_SEGMENTS = 20
_CURVE = (0.25, 0.5, 0.75, 0.9, 1, 1.1, 1.25, 1.5, 2, 3)
_EXPECTED_PASSES = 50
_BARELY_USED = 0.25

Per = Literal["tier", "route"]


@dataclass(frozen=True)
class Target:
    requests: float | None = None
    """At most this share of the requests that the limit applies to may be refused."""
    callers: float | None = None
    """At most this share of its callers may meet a refusal."""


@dataclass(frozen=True)
class Outcome:
    quota: int
    requests: int
    limited: int
    callers: int
    limited_callers: int

    @property
    def limited_share(self) -> float:
        return self.limited / max(self.requests, 1)

    @property
    def caller_share(self) -> float:
        return self.limited_callers / max(self.callers, 1)

    def meets(self, target: Target) -> bool:
        pairs = ((self.limited_share, target.requests), (self.caller_share, target.callers))
        return all(most is None or share <= most for share, most in pairs)


@dataclass(frozen=True)
class Advice:
    limit: Limit
    outcome: Outcome
    """Among the callers that are no outliers."""
    today: Limit | None
    """None if the policy had no limits."""
    today_outcome: Outcome | None
    """Among the same callers."""
    with_outliers: Limit
    outliers: list[Row]
    capped: list[Row]
    """The keys that the log shows refused, whose real demand is therefore unknown."""
    curve: list[Outcome]
    fitted_early: Limit | None
    """The answer from the first part of the log alone."""
    later: Outcome | None
    """What that answer does in the rest."""
    applied: bool = True
    """False if the recommended policy keeps today's limit, since the traffic barely uses it."""


@dataclass(frozen=True)
class Recommendation:
    target: Target
    policy: Policy
    advice: list[Advice]

    @property
    def capped(self) -> list[Row]:
        """Of all the limits. A key that several of them share is listed once."""
        rows = sorted(
            (row for e in self.advice for row in e.capped), key=lambda r: r["observed_limited"]
        )
        return list({row["caller"]: row for row in rows}.values())[::-1]


def recommend(
    snapshot: Snapshot,
    policy: Policy,
    target: Target | None = None,
    *,
    limit: str | None = None,
    per: Per | None = None,
) -> Recommendation:
    """Tunes the policy's limits, or only `limit`. A policy without any gets a window a minute.

    Among several, one that the traffic barely uses is a safety net, and stays unless it is named.
    """
    target = target if target and target != Target() else Target(requests=0.01)
    if not snapshot.requests:
        raise InputError("there are no requests to recommend a limit from")
    is_in_force, policy = bool(policy.active_limits), with_a_limit(snapshot, policy)
    chosen = [policy.limit(limit)] if limit else list(policy.active_limits)
    chosen = [each for each in chosen if each.quota is not None]
    spares_idle = len({each.setting for each in chosen}) > 1
    if per:
        policy, chosen = _split(snapshot, policy, chosen, per)
    advice = []
    tuned = set()
    for each in chosen:
        # Limits that share a counter, or are tied, have one rate, which the first of them settles.
        if each.setting in tuned:
            continue
        if found := _Search(snapshot, policy, each, target).advice(is_in_force):
            tuned.add(each.setting)
            if spares_idle and _is_barely_used(each, found):
                advice.append(replace(found, applied=False))
                continue
            advice.append(found)
            policy = policy.replacing(found.limit)
            alike = [own.name for own in policy.limits if own.setting == each.setting]
            for row, name in itertools.product(found.outliers, alike):
                if row["override"]:
                    policy = policy.with_override(
                        row["caller_id"], name, Override(**row["override"])
                    )
    if not advice:
        raise PolicyError(f"no limit of the policy {policy.name} applies to any of these requests")
    return Recommendation(target, policy, advice)


def _is_barely_used(today: Limit, advice: Advice) -> bool:
    def allowance(limit: Limit) -> float:
        return limit.rate.per_second if limit.rate else limit.quota or 0

    if advice.capped or (advice.today_outcome and advice.today_outcome.limited):
        return False
    return allowance(advice.with_outliers) < _BARELY_USED * allowance(today)


def with_a_limit(snapshot: Snapshot, policy: Policy) -> Policy:
    """Something to start from, for a policy that has no limits."""
    if policy.active_limits:
        return policy
    key = "caller" if "caller" in snapshot.columns else "ip"
    return policy.with_limits(new_limit(name=f"per-{key}", key=key, rate="60/minute"))


def _split(
    snapshot: Snapshot, policy: Policy, chosen: list[Limit], per: Per
) -> tuple[Policy, list[Limit]]:
    """One limit for each of the busiest tiers or routes, before the original takes the rest."""
    if len(chosen) != 1:
        raise PolicyError(f"--per {per} splits one limit: name it with --limit")
    view = View(snapshot, policy)
    values = snapshot.database.rows(
        f"SELECT {per} AS value FROM {view} WHERE {per} IS NOT NULL "
        f"GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT {MOST_SEGMENTS}"
    )
    if not values:
        raise InputError(f"no request has a {per}: log it, or name it in the policy")
    original = chosen[0].edited(group=chosen[0].group or chosen[0].name, counter=None, tied=None)
    within = {} if original.match == Match() else {"any": [original.match]}
    parts = [
        original.edited(
            name=f"{original.name} {row['value']}"[:200], match={per: row["value"], **within}
        )
        for row in values
    ]
    limits = [
        new
        for each in policy.limits
        for new in ([*parts, original] if each is chosen[0] else [each])
    ]
    callers = {
        key: each.model_copy(update={"limits": each.limits | {p.name: own for p in parts}})
        if (own := each.limits.get(original.name))
        else each
        for key, each in policy.callers.items()
    }
    return policy.with_limits(*limits, callers=callers), [*parts, original]


def lowest(meets: Callable[[int], bool], start: int, least: int = 1) -> int | None:
    """A value that meets the test while the one below it does not."""
    low, high = least - 1, max(start, least)
    while not meets(high):
        if high >= MAX_COUNT // 1000:
            return None
        low, high = high, max(2 * high, 1)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if meets(middle) else (middle, high)
    return high


def _curve(answer: Limit) -> list[Limit]:
    quota, least = answer.quota or 1, algorithm_of(answer).least_quota(answer.period_us)
    steps = {round(quota * each) for each in _CURVE} | {quota - 1}
    return [answer.with_quota(each) for each in sorted({max(each, least) for each in steps})]


class _Search:
    """One limit on its own, so that the refusals of a stacked one cannot hide its effect."""

    def __init__(self, snapshot: Snapshot, policy: Policy, limit: Limit, target: Target) -> None:
        self._policy, self._limit, self._target = policy, limit, target
        self._traffic, bindings = prepare(snapshot, policy)
        self._positions = [e.position for e in bindings if e.limit.setting == limit.setting]
        self._bindings = [bindings[each] for each in self._positions]
        # Callers with an override are not affected by the answer.
        unchanged = np.logical_or.reduce([each.variant == 0 for each in self._bindings])
        self._scope: Flags = unchanged & self._traffic.reported
        _, first, last = snapshot.extent
        self._split_us = first + int(FITTED_SHARE * (last - first))
        self._requests = np.zeros((2, len(self._scope)), np.int64)
        for batch in self._traffic.batches():
            np.add.at(
                self._requests, ((batch.time_us > self._split_us).astype(int), batch.subject), 1
            )
        self._replays: dict[str, Integers] = {}

    def advice(self, is_in_force: bool) -> Advice | None:
        if not self._scope.any():
            return None
        alike = [each for each in self._bindings if each.limit.key == self._limit.key]
        theirs = np.logical_or.reduce([each.applies for each in alike])
        keys = KeyUse(self._traffic, alike, self._scope & theirs)
        outliers = [each for each in keys.outliers() if each["fails"] or self._can_override(each)]
        usual, whole = self._scope & ~keys.subjects_of(outliers), slice(None)
        answer = self._solve(usual, whole)
        has_both_parts = self._requests[:, usual].any(axis=1).all()
        early = self._solve(usual, slice(0, 1)) if has_both_parts else None
        for row in outliers:
            row["override"] = {} if row["fails"] else self._override(answer, row["peak"])
        return Advice(
            limit=answer,
            outcome=self._outcome(answer, usual, whole),
            today=self._limit if is_in_force else None,
            today_outcome=self._outcome(self._limit, usual, whole) if is_in_force else None,
            with_outliers=self._solve(self._scope, whole) if outliers else answer,
            outliers=outliers,
            capped=keys.capped(),
            curve=[self._outcome(each, usual, whole) for each in _curve(answer)],
            fitted_early=early,
            later=self._outcome(early, usual, slice(1, 2)) if early else None,
        )

    def _can_override(self, outlier: Row) -> bool:
        """An outlier for which the gateway's config can take no override sets the answer too."""
        if self._policy.gateway is None:
            return True
        key, is_hidden = self._limit.key, re.fullmatch("[0-9a-f]{16}", outlier["caller_id"])
        is_named = key in (("ip",), (self._policy.identity.caller,))
        return self._policy.gateway == "nginx" and is_named and not is_hidden

    def _override(self, answer: Limit, peak: int) -> Row:
        if answer.rate is None:
            return {"max": peak}
        burst = {"burst": peak} if "burst" in answer.algorithm.keys else {}
        count = -(-peak * answer.period_us // peak_period_us(answer))
        return {"rate": str(answer.rate.with_count(count)), **burst}

    def _solve(self, subjects: Flags, part: slice) -> Limit:
        limit = within_reach(self._limit)

        def search(make: Callable[[int], Limit], start: int, least: int = 1) -> Limit | None:
            found = lowest(
                lambda value: self._outcome(make(value), subjects, part).meets(self._target),
                start,
                least,
            )
            return None if found is None else make(found)

        algorithm = algorithm_of(limit)
        least = algorithm.least_quota(limit.period_us)
        if algorithm.family != "bucket":
            answer = search(limit.with_quota, limit.quota or 1)
        else:
            # First the rate, with room for a period's worth. Then the least room that does.
            answer = search(lambda n: limit.with_quota(n).edited(burst=n), limit.quota or 1, least)
            if (rated := answer) is not None:
                answer = search(
                    lambda n: rated.edited(burst=n), rated.burst or 1, algorithm.least_burst
                )
        if answer is None:
            raise PolicyError(f"no setting of '{limit.name}' meets the target")
        # Refusals need not fall steadily as a limit rises, so a lower one may meet the target too.
        while lower := next(
            (
                each
                for each in _curve(answer)
                if (each.quota or 0) < (answer.quota or 0)
                and self._outcome(each, subjects, part).meets(self._target)
            ),
            None,
        ):
            answer = lower
        return answer

    def _outcome(self, limit: Limit, subjects: Flags, part: slice) -> Outcome:
        requests = self._requests[part].sum(axis=0) * subjects
        refusals = self._refusals(limit)[part].sum(axis=0) * subjects
        by_client = self._traffic.by_client
        return Outcome(
            limit.quota or 0,
            int(requests.sum()),
            int(refusals.sum()),
            int(np.count_nonzero(by_client(requests))),
            int(np.count_nonzero(by_client(refusals))),
        )

    def _refusals(self, limit: Limit) -> Integers:
        """For each subject, in the early part of the log and in the later part."""
        if (key := limit.describe()) not in self._replays:
            bindings = bind(self._traffic, self._policy.replacing(limit))
            limiter = Limiter.bound(
                [without_quiet_keys(self._traffic, bindings[each]) for each in self._positions],
                self._traffic.requests,
                passes=_EXPECTED_PASSES,
            )
            refusals = self._replays[key] = np.zeros_like(self._requests)
            for batch in self._traffic.batches():
                split = int(np.searchsorted(batch.time_us, self._split_us, side="right"))
                limiter.count_refusals(batch[:split], refusals[0])
                limiter.count_refusals(batch[split:], refusals[1])
        return self._replays[key]
