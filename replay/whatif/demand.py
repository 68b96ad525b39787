"""The operations behind the logged requests: what callers wanted, whatever they were told."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gateaudit.core.arrays import Flags, Integers
from gateaudit.core.units import SECOND
from gateaudit.policies.view import View
from gateaudit.replay import compiler
from gateaudit.replay.delays import told_delay_s
from gateaudit.replay.limiter import Limiter
from gateaudit.replay.retries import link_retries
from gateaudit.replay.traffic import Batch
from gateaudit.replay.whatif import reactions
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


@dataclass(frozen=True)
class Tally:
    """What became of some operations."""

    operations: int
    sent: int
    failed: int
    unfinished: int
    waits_us: Integers
    """Of those that had to wait, and then succeeded."""
    refusals: Integers
    """For each client."""

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.operations + other.operations,
            self.sent + other.sent,
            self.failed + other.failed,
            self.unfinished + other.unfinished,
            np.append(self.waits_us, other.waits_us),
            self.refusals + other.refusals,
        )

    @property
    def reaction(self) -> Reaction:
        waited, finished = self.waits_us / SECOND, self.operations - self.unfinished
        median, p95 = np.percentile(waited, [50, 95]).tolist() if len(waited) else (0.0, 0.0)
        return Reaction(
            operations=self.operations,
            requests=self.sent,
            limited=int(self.refusals.sum()),
            failed=self.failed,
            unfinished=self.unfinished,
            waited=len(waited),
            median_wait_s=median,
            p95_wait_s=p95,
            extra_load=(self.sent - finished) / max(finished, 1),
        )


class Demand:
    def __init__(
        self, simulation: Simulation, subjects: Flags, refusals: pa.Table, logged_habits: Integers
    ) -> None:
        """Of one share of the subjects. `refusals` are everyone's `logged_refusals`."""
        self._simulation, self._requests = simulation, simulation.traffic.requests * subjects
        requests = simulation.traffic.whole(subjects)
        clients = simulation.traffic.clients[0][requests.subject].astype(np.int64)
        behaviours = logged_habits[clients, reactions.BEHAVIOUR]
        # With --caller the others still react, since they may share a limit with that caller.
        in_range = requests.time_us >= simulation.snapshot.time_range.span[0]
        self._evidence = _evidence(
            simulation, requests, refusals, in_range & (behaviours != reactions.IGNORES)
        )
        sequels = self._evidence[:, reactions.SEQUEL]
        firsts = np.setdiff1d(np.arange(len(requests)), sequels)
        self._operations, self._clients, self._firsts = requests[firsts], clients[firsts], firsts
        order = np.argsort(self._clients, kind="stable")
        same = (np.diff(self._clients[order]) == 0) & in_range[firsts][order[:-1]]
        earlier, later = order[:-1][same], order[1:][same]
        self._successors = np.full(len(order), -1)
        self._successors[earlier] = later
        times, last = self._operations.time_us, _last_attempts(sequels)[firsts[earlier]]
        gaps = times[later] - requests.time_us[last]
        # The time that a client spent pausing is the old limit's doing, not part of its demand.
        paused = (sequels[last] != reactions.NOT_REFUSED) & (behaviours[last] == reactions.PAUSES)
        paused &= gaps >= 0
        self._evidence[last[paused], : reactions.TOLD_US] = np.column_stack(
            (np.full(paused.sum(), reactions.GAVE_UP), gaps[paused])
        )
        self._gaps = np.zeros(len(order), np.int64)
        self._gaps[later] = np.where(gaps < 0, times[earlier] - times[later] - 1, gaps * ~paused)

    def run(self, habits: Integers, seed: int, *, as_logged: bool = True) -> Tally:
        """Without `as_logged`, only habits count."""
        simulation, operations = self._simulation, self._operations
        traffic = simulation.traffic
        attempts = habits[traffic.clients[0], reactions.ATTEMPTS]
        limiter = Limiter.bound(simulation.bindings, self._requests * (attempts + 1))
        waits = np.full(len(operations), reactions.UNFINISHED)
        refusals, sent = np.zeros((2, len(operations)), np.int64)
        firsts = self._firsts if as_logged else np.full(len(operations), -1)
        columns = operations.time_us, operations.subject, operations.duration_us, self._clients
        compiler.run(
            reactions.react,
            3 * len(operations),
            limiter.arrays,
            (*columns, firsts, self._successors, self._gaps),
            self._evidence.ravel(),
            habits.ravel(),
            np.random.default_rng(seed).random(1 << 14),
            simulation.snapshot.time_range.span[0],
            simulation.snapshot.everyone.extent.last_us,
            waits,
            refusals,
            sent,
        )
        reported = traffic.reported[operations.subject]
        by_client = np.bincount(self._clients, refusals * reported, len(habits)).astype(np.int64)
        waits = waits[reported]
        failed, unfinished = (
            int((waits == e).sum()) for e in (reactions.FAILED, reactions.UNFINISHED)
        )
        sent_in_all = int(sent[reported].sum())
        return Tally(len(waits), sent_in_all, failed, unfinished, waits[waits > 0], by_client)


def logged_refusals(view: View) -> pa.Table:
    """The `id` of each, that of its `retry` or -1, and the delay that it was told or -1."""
    return view.database.arrow(
        f"""
        SELECT r.id, coalesce(link.id, -1) AS retry, coalesce((told_s * 1e6)::BIGINT, -1) AS told_us
        FROM (SELECT id, {told_delay_s(view.snapshot)} AS told_s FROM {view} WHERE {view.refused}) r
        LEFT JOIN {link_retries(view, view.refused)} link ON link.earlier_id = r.id
        """
    )


def _evidence(
    simulation: Simulation, requests: Batch, refusals: pa.Table, may_retry: Flags
) -> Integers:
    """`reactions.EVIDENCE_WORDS` for each request."""
    by_id, own = (
        np.argsort(requests.id),
        refusals.filter(pc.is_in(refusals["id"], pa.array(requests.id))),
    )
    ids, retry_ids, told_us = (each.to_numpy() for each in own.columns)
    rows, retries = (by_id[np.searchsorted(requests.id, e, sorter=by_id)] for e in (ids, retry_ids))
    is_retried = (retry_ids >= 0) & may_retry[rows]
    left_us = simulation.snapshot.everyone.extent.last_us - requests.time_us[rows] + 1
    is_late = left_us < 2 * np.where(told_us < 0, _ASSUMED_DELAY_US, told_us) + _UNSEEN_RETRY_US
    evidence = np.full((len(requests), reactions.EVIDENCE_WORDS), reactions.NOT_REFUSED)
    evidence[rows] = np.column_stack(
        (
            np.select([is_retried, is_late], [retries, reactions.LOG_ENDED], reactions.GAVE_UP),
            np.select(
                [is_retried, is_late], [requests.time_us[retries] - requests.time_us[rows], left_us]
            ),
            told_us,
        )
    )
    return evidence


def _last_attempts(sequels: Integers) -> Integers:
    last = np.where(sequels >= 0, sequels, np.arange(len(sequels)))
    # Each round doubles the distance covered.
    while (last[last] != last).any():
        last = last[last]
    return last
