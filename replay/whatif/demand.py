"""The operations behind the logged requests: what callers wanted, whatever they were told."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gateaudit.core.arrays import Integers
from gateaudit.core.units import SECOND
from gateaudit.policies.view import View
from gateaudit.replay import compiler
from gateaudit.replay.delays import told_delay_s
from gateaudit.replay.limiter import Limiter
from gateaudit.replay.retries import link_retries
from gateaudit.replay.whatif import reactions, spool
from gateaudit.replay.whatif.simulate import Simulation

# A refusal this close to the log's end, beyond twice its delay, may have been retried after it.
_UNSEEN_RETRY_US = 10 * SECOND
_ASSUMED_DELAY_US = 30 * SECOND


@dataclass(frozen=True)
class Reaction:
    operations: int
    requests: int
    limited: int
    failed: int
    unfinished: int
    """Still waiting when the log ends."""
    waited: int
    median_wait_s: float
    p95_wait_s: float
    """Among the operations that had to wait, and then succeeded."""
    extra_load: float
    """Retries, as a share of the operations that were started."""


class _Found(NamedTuple):
    """Some logged requests. One that does not exist has the position -1."""

    position: Integers
    time_us: Integers
    subject: Integers


class Demand:
    """Everyone's together, since any may share a counter. Only the refusals are held in memory."""

    def __init__(self, simulation: Simulation, logged_habits: Integers) -> None:
        self._simulation, traffic = simulation, simulation.traffic
        self._clients = traffic.clients[0].astype(np.int64)
        self._behaviours = logged_habits[self._clients, reactions.BEHAVIOUR]
        # With --caller the others still react, since they may share a limit with that caller.
        self._since_us = simulation.snapshot.time_range.span[0]
        self._end_us = simulation.snapshot.everyone.extent.last_us
        self._spool = spool.Spool(int(traffic.requests.sum()))
        self._times, self._durations, self._rows, self._successors, self._gaps = (
            self._spool.zeros(np.int64) for _ in range(5)
        )
        self._subjects, self._is_retry = map(self._spool.zeros, (np.int32, np.int8))
        self._weigh_refusals(*self._lay_out())
        self._operations = 0
        latest = np.full(len(logged_habits), -1)
        for step in self._spool.steps():
            self._link(step.start + np.flatnonzero(self._is_retry[step] == 0), latest)

    def _lay_out(self) -> tuple[_Found, _Found, Integers]:
        """Returns the refusals by position, the retry of each, and the delay that it was told."""
        traffic = self._simulation.traffic
        ids, retry_ids, told_us = (e.to_numpy() for e in _logged_refusals(traffic.view).columns)
        wanted, which = np.unique(np.append(ids, retry_ids), return_inverse=True)
        found, start = np.full((len(_Found._fields), len(wanted)), -1), 0
        for batch in traffic.batches():
            own = slice(start, start + len(batch))
            self._times[own], self._durations[own] = batch.time_us, batch.duration_us
            self._subjects[own] = batch.subject
            places = np.searchsorted(wanted, batch.id)
            rows = np.flatnonzero(places < len(wanted))
            rows = rows[wanted[places[rows]] == batch.id[rows]]
            found[:, places[rows]] = start + rows, batch.time_us[rows], batch.subject[rows]
            start = own.stop
            self._spool.release()
        refusals, retries = (found[:, each] for each in which.reshape(2, -1))
        order = np.argsort(refusals[0])
        return _Found(*refusals[:, order]), _Found(*retries[:, order]), told_us[order]

    def _weigh_refusals(self, refusals: _Found, retries: _Found, told_us: Integers) -> None:
        is_retried = (retries.position >= 0) & (refusals.time_us >= self._since_us)
        is_retried &= self._behaviours[refusals.subject] != reactions.IGNORES
        left_us = self._end_us - refusals.time_us + 1
        is_late = left_us < 2 * np.where(told_us < 0, _ASSUMED_DELAY_US, told_us) + _UNSEEN_RETRY_US
        cases = [is_retried, is_late]
        sequels = np.select(cases, [retries.position, reactions.LOG_ENDED], reactions.GAVE_UP)
        waited_us = np.select(cases, [retries.time_us - refusals.time_us, left_us])
        words = np.column_stack((sequels, waited_us, told_us))
        self._evidence = np.insert(words, 0, reactions.NOT_REFUSED, axis=0)
        last = _last_refusals(refusals.position, sequels)
        # For each row of the evidence: when its operation's last attempt came, and that one's row.
        self._last_us = np.append(0, np.where(is_retried, retries.time_us, refusals.time_us)[last])
        self._last_rows = np.append(0, np.where(is_retried[last], 0, last + 1))
        retried = np.sort(sequels[is_retried])
        for step in self._spool.steps():
            first, end = np.searchsorted(refusals.position, [step.start, step.stop])
            self._rows[refusals.position[first:end]] = np.arange(first, end) + 1
            self._is_retry[retried[slice(*np.searchsorted(retried, [step.start, step.stop]))]] = 1

    def _link(self, operations: Integers, latest: Integers) -> None:
        """Each to its client's one before. `latest` has each client's last so far, or -1."""
        subjects = self._subjects[operations]
        self._operations += int(self._simulation.traffic.reported[subjects].sum())
        order = np.argsort(self._clients[subjects], kind="stable")
        later, subjects = operations[order], subjects[order]
        clients = self._clients[subjects]
        earlier = np.where(np.diff(clients, prepend=-1), latest[clients], np.roll(later, 1))
        np.maximum.at(latest, clients, later)
        follows = (earlier >= 0) & (self._times[earlier] >= self._since_us)
        earlier, later, subjects = earlier[follows], later[follows], subjects[follows]
        self._successors[earlier] = later
        rows, began_us, next_us = self._rows[earlier], self._times[earlier], self._times[later]
        gaps, last = next_us - np.where(rows, self._last_us[rows], began_us), self._last_rows[rows]
        # The time that a client spent pausing is the old limit's doing, not part of its demand.
        paused = (last > 0) & (self._behaviours[subjects] == reactions.PAUSES) & (gaps >= 0)
        self._evidence[last[paused], reactions.SEQUEL] = reactions.GAVE_UP
        self._evidence[last[paused], reactions.WAITED_US] = gaps[paused]
        self._gaps[later] = np.where(gaps < 0, began_us - next_us - 1, gaps * ~paused)

    def run(
        self, habits: Integers, seed: int, *, as_logged: bool = True
    ) -> tuple[Reaction, Integers]:
        """With each client's refusals. Without `as_logged`, only habits count."""
        simulation, traffic = self._simulation, self._simulation.traffic
        attempts = habits[self._clients, reactions.ATTEMPTS]
        limiter = Limiter.bound(simulation.bindings, traffic.requests * (attempts + 1))
        logged = self._times, self._subjects, self._durations, self._rows, self._is_retry
        counts = np.zeros(reactions.COUNTS, np.int64)
        started, refusals = np.zeros((2, len(habits)), np.int64)
        chances, reported = np.random.default_rng(seed).random(1 << 14), traffic.reported * 1
        pending, waits_us = [(self._end_us + 1, 0, 0, 0, 0)], []
        waits = np.empty(spool.STEP, np.int64)
        while pending:
            pending = compiler.run(
                reactions.react,
                3 * len(self._times),
                limiter.arrays,
                (*logged, self._successors, self._gaps),
                (self._clients, reported),
                self._evidence.ravel(),
                habits.ravel(),
                chances,
                as_logged,
                self._since_us,
                self._end_us,
                (counts, started, refusals),
                np.array(pending, np.int64).ravel(),
                waits,
            )
            waits_us.append(waits[: counts[reactions.WAITED]].copy())
            self._spool.release()
        return self._reaction(counts.tolist(), np.concatenate(waits_us), refusals), refusals

    def _reaction(self, counts: list[int], waits_us: Integers, refusals: Integers) -> Reaction:
        sent, failed = counts[reactions.SENT], counts[reactions.FAILED]
        finished = counts[reactions.SERVED] + failed
        waits_s = waits_us / SECOND if len(waits_us) else np.zeros(1)
        median, p95 = np.percentile(waits_s, [50, 95], overwrite_input=True).tolist()
        return Reaction(
            operations=self._operations,
            requests=sent,
            limited=int(refusals.sum()),
            failed=failed,
            unfinished=self._operations - finished,
            waited=len(waits_us),
            median_wait_s=median,
            p95_wait_s=p95,
            extra_load=(sent - finished) / max(finished, 1),
        )


def _logged_refusals(view: View) -> pa.Table:
    """The `id` of each, that of its `retry` or -1, and the delay that it was told or -1."""
    return view.database.arrow(
        f"""
        SELECT r.id, coalesce(link.id, -1) AS retry, coalesce((told_s * 1e6)::BIGINT, -1) AS told_us
        FROM (SELECT id, {told_delay_s(view.snapshot)} AS told_s FROM {view} WHERE {view.refused}) r
        LEFT JOIN {link_retries(view, view.refused)} link ON link.earlier_id = r.id
        """
    )


def _last_refusals(positions: Integers, sequels: Integers) -> Integers:
    """For each refusal, the last of the same operation."""
    following = np.searchsorted(positions, sequels).clip(max=max(len(positions) - 1, 0))
    last = np.where(positions[following] == sequels, following, np.arange(len(positions)))
    # Each round doubles the distance covered.
    while (last[last] != last).any():
        last = last[last]
    return last
