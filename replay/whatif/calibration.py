"""Hints on a replay. Each is a change that was replayed, and that made a clear difference."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from gateaudit.core.arrays import Flags
from gateaudit.core.times import from_us
from gateaudit.core.units import SECOND
from gateaudit.policies.model import Policy
from gateaudit.policies.view import View
from gateaudit.replay.binding import bind
from gateaudit.replay.limiter import Limiter
from gateaudit.replay.traffic import Batch, Traffic
from gateaudit.replay.whatif.alternatives import Alternative, other_readings, side_effects
from gateaudit.replay.whatif.simulate import Agreement, Simulation
from gateaudit.store.schema import BACKEND, OTHER
from gateaudit.store.snapshot import Snapshot

POOR_ERROR_SHARE = 0.1
"""Agreement is poor when missed and extra refusals pass this share of the logged ones."""

_TRIAL_REQUESTS = 20_000
_MOST_READINGS = 2
_LEAST_DIFFERENCE = 5


def explanations(simulation: Simulation) -> list[str]:
    if not simulation.bindings or not (simulation.limited or simulation.agreement.observed):
        return []
    key = ("calibration", simulation.policy.limits_key)
    return simulation.snapshot.memo.get(key, lambda: _explanations(simulation))


def _explanations(simulation: Simulation) -> list[str]:
    agreement = simulation.agreement
    if not agreement.observed and (found := list(_unnoticed_refusals(simulation))):
        return found
    if not agreement.observed or agreement.errors <= POOR_ERROR_SHARE * agreement.observed:
        changes = list(side_effects(simulation))
        return list(_Trial(simulation, changes).effects()) if changes else []
    trial = _Trial(simulation, list(other_readings(simulation)))
    found = [*trial.better_readings(), *trial.of_the_log(), *_unnoticed_refusals(simulation)]
    return found or ["no usual cause explains this: `gateaudit infer` searches for other limits"]


def _unnoticed_refusals(simulation: Simulation) -> Iterator[str]:
    """The replay's refusals may be in the log under another status, or as the backend's."""
    view = simulation.view
    rows = view.database.rows(
        f"""
        SELECT status, {view["refused_by"].eq(BACKEND).is_true()} AS from_backend,
            count(*) AS logged, count(limit_position) AS agreed
        FROM {view} LEFT JOIN {simulation.notable} USING (id)
        WHERE status IN (403, 429, 503) AND NOT {view.refused}
            AND {view["refused_by"].eq(OTHER).is_not_true()}
        GROUP BY ALL
        """
    )
    for row in rows:
        if 2 * row["agreed"] > max(simulation.limited, row["logged"]):
            status = row["status"]
            advice = [f"`status: {status}`"] * (status not in view.policy.refusal_statuses)
            advice += ["`runs_in: backend`"] * row["from_backend"]
            origin = "the backend's " if row["from_backend"] else ""
            settings = " and ".join(advice)
            yield f"most requests refused here were logged as {origin}{status}: set {settings}"


class _Trial:
    """The log up to a good way past its first refusal, to try changes on."""

    def __init__(self, simulation: Simulation, changes: Sequence[Alternative]) -> None:
        self._policy, self._changes = simulation.policy, changes
        self._snapshot = _trial_snapshot(simulation)
        self._is_partial = self._snapshot is not simulation.snapshot
        view = View(self._snapshot, self._policy)
        limits = [
            limit
            for each in (self._policy, *(c.policy for c in changes))
            for limit in each.active_limits
        ]
        addresses = {each.addresses: view[each.addresses] for each in changes if each.addresses}
        self._traffic = Traffic.for_limits(view, limits, addresses)
        self._batch = self._traffic.whole()
        self._own = self._limited(self._policy, self._batch)

    def _limited(self, policy: Policy, batch: Batch, addresses: str = "") -> Flags:
        traffic = self._traffic.with_addresses(addresses) if addresses else self._traffic
        limiter = Limiter.bound(bind(traffic, policy), traffic.requests, passes=len(self._changes))
        return limiter.decide(batch).limited & traffic.reported[batch.subject]

    def _tried(self, change: Alternative) -> Flags:
        return self._limited(change.policy, self._batch, change.addresses)

    def better_readings(self) -> Iterator[str]:
        if not self._changes:
            return
        before = Agreement.of(self._batch, self._own)
        trials = [(Agreement.of(self._batch, self._tried(e)), e.text) for e in self._changes]
        trials.sort(key=lambda each: each[0].errors)
        # Refusing nothing at all would get just the logged refusals wrong.
        allowed = min(min(before.errors, before.observed) / 2, 2 * trials[0][0].errors + 2)
        for after, text in trials[:_MOST_READINGS]:
            if after.errors < allowed:
                yield f"{text}: agreement would be {after.share:.1%}"

    def effects(self) -> Iterator[str]:
        before, shown = int(self._own.sum()), set()
        part = f"in the first {self._traffic.total:,} requests " if self._is_partial else ""
        for change in self._changes:
            after = int(self._tried(change).sum())
            is_large = max(before, after) >= 2 * min(before, after) + _LEAST_DIFFERENCE
            if is_large and change.topic not in shown:
                shown.add(change.topic)
                yield f"{change.text}, {part}{after:,} would be refused in place of {before:,}"

    def of_the_log(self) -> Iterator[str]:
        traits, batch = self._snapshot.traits, self._batch
        before = Agreement.of(batch, self._own)
        if any(each.resolution_us >= SECOND or each.only_end_known for each in traits):
            times = batch.time_us + np.random.default_rng(0).integers(0, SECOND, len(batch))
            order = np.argsort(times, kind="stable")
            moved = self._limited(self._policy, replace(batch, time_us=times)[order])
            changed = int((moved != self._own[order]).sum())
            if 3 * changed >= before.errors:
                is_coarse = any(each.resolution_us >= SECOND for each in traits)
                lack = "whole-second times" if is_coarse else "no durations"
                yield (
                    f"the log has {lack}, which cannot replay this limit: moving requests by under "
                    f"a second changes {changed:,} decisions. Log milliseconds and the request time"
                )
        longest = max(each.period_us for each in self._policy.active_limits)
        rows = batch.time_us >= batch.time_us[0] + 2 * longest
        later = Agreement.of(batch[rows], self._own[rows])
        if later.observed and later.errors <= POOR_ERROR_SHARE * later.observed:
            yield f"the log starts mid-window: after two periods agreement is {later.share:.1%}"


def _trial_snapshot(simulation: Simulation) -> Snapshot:
    snapshot, rows_left = simulation.snapshot, _TRIAL_REQUESTS
    first_refusal = snapshot.database.row(
        f"SELECT min(time_us) AS us FROM {simulation.view} WHERE {simulation.view.refused}"
    )
    for batch in simulation.traffic.batches():
        times = batch.time_us[batch.time_us >= (first_refusal["us"] or snapshot.extent.first_us)]
        if len(times) > rows_left:
            return snapshot.between(None, from_us(int(times[rows_left]) + 1))
        rows_left -= len(times)
    return snapshot
