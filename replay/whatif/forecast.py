"""What a limit does once clients react to it."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gateaudit.core.arrays import Integers
from gateaudit.core.units import SECOND, format_duration
from gateaudit.policies.model import Behaviour
from gateaudit.replay import compiler
from gateaudit.replay.limiter import Limiter
from gateaudit.replay.retries import link_retries
from gateaudit.replay.traffic import Batch
from gateaudit.replay.whatif import reactions
from gateaudit.replay.whatif.behaviour import Habit, learn_habits
from gateaudit.replay.whatif.simulate import Simulation

BEHAVIOURS: tuple[Behaviour, ...] = ("ignores", "pauses", "retries")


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
class Forecast:
    expected: Reaction
    alternatives: dict[str, Reaction]
    """If the callers whose behaviour is unknown all behaved in this way."""
    clients: pa.Table
    """`behaviour`, `learned` and `forecast_limited`, in the order of the simulation's clients."""
    assumptions: list[str]


def forecast(simulation: Simulation, behaviour: Behaviour | None = None, seed: int = 0) -> Forecast:
    """`behaviour` makes every caller follow the policy's `client` settings in that way."""
    traffic, client = simulation.traffic, simulation.policy.client
    names = traffic.clients[1]
    learned = learn_habits(simulation.view)
    guest = pc.if_else(pc.equal(names["caller_kind"], "guest"), names["client_ip"], None)
    position = pc.index_in(
        pc.coalesce(names["caller_id"], guest), pa.array(list(learned), pa.string())
    )
    which: Integers = position.fill_null(len(learned)).to_numpy()
    known = which < len(learned)
    demand = _Demand(
        simulation, _words([*learned.values(), Habit.documented(client, "ignores")])[which]
    )

    def habits(of_the_rest: Behaviour) -> Integers:
        rest = Habit.documented(client, of_the_rest)
        return _words([rest] * (len(learned) + 1) if behaviour else [*learned.values(), rest])[
            which
        ]

    chosen = habits(behaviour or client.behaviour)
    expected, refusals = demand.run(chosen, seed)
    matters = not behaviour and refusals[~known].any()
    others = [each for each in BEHAVIOURS if matters and each != client.behaviour]
    table = {
        "behaviour": pa.array(BEHAVIOURS).take(chosen[:, reactions.BEHAVIOUR]),
        "learned": known & (behaviour is None),
        "forecast_limited": refusals,
    }
    return Forecast(
        expected,
        {each: demand.run(habits(each), seed)[0] for each in others},
        pa.table(table),
        _assumptions(simulation, behaviour, int(known.sum()), int((~known).sum())),
    )


def _words(habits: list[Habit]) -> Integers:
    rows = [
        (
            BEHAVIOURS.index(each.behaviour),
            each.honours_delay,
            each.wait_us,
            each.jitter_us,
            round(each.factor * 1000),
            each.max_wait_us,
            each.attempts,
        )
        for each in habits
    ]
    return np.array(rows, np.int64)


class _Demand:
    """The operations behind the logged requests: what callers wanted, whatever they were told."""

    def __init__(self, simulation: Simulation, logged_habits: Integers) -> None:
        self._simulation = simulation
        traffic, view = simulation.traffic, simulation.view
        none = np.empty(0, np.int64)
        empty = Batch(none, none, none.astype(np.int32), none, none.astype(np.int16))
        requests = Batch.concat([empty, *traffic.batches()])
        clients = traffic.clients[0][requests.subject]
        reacts = logged_habits[clients, reactions.BEHAVIOUR]
        retry_ids = view.database.arrow(f"SELECT id FROM {link_retries(view, view.refused)}")
        is_retry = np.isin(requests.id, retry_ids[0].to_numpy()) & (reacts != reactions.IGNORES)
        paused = np.isin(requests.status, view.policy.refusal_statuses) & (
            reacts == reactions.PAUSES
        )
        order = np.argsort(clients, kind="stable")
        # The time that a client spent pausing is the old limit's doing, not part of its demand.
        gaps = np.empty(len(requests), np.int64)
        gaps[order] = np.diff(requests.time_us[order], prepend=0) * ~np.roll(paused[order], 1)
        self._operations, self._clients = requests[~is_retry], clients[~is_retry].astype(np.int64)
        self._gaps = gaps[~is_retry]
        order = np.argsort(self._clients, kind="stable")
        same = np.diff(self._clients[order]) == 0
        self._successors = np.full(len(order), -1)
        self._successors[order[:-1][same]] = order[1:][same]

    def run(self, habits: Integers, seed: int) -> tuple[Reaction, Integers]:
        simulation, operations = self._simulation, self._operations
        attempts = habits[simulation.traffic.clients[0], reactions.ATTEMPTS]
        limiter = Limiter.bound(simulation.bindings, simulation.traffic.requests * attempts)
        waits = np.full(len(operations), reactions.UNFINISHED)
        refusals, sent = np.zeros((2, len(habits)), np.int64)
        compiler.run(
            reactions.react,
            3 * len(operations),
            limiter.arrays,
            operations.time_us,
            operations.subject,
            operations.duration_us,
            self._clients,
            self._successors,
            self._gaps,
            habits.ravel(),
            np.random.default_rng(seed).random(1 << 14),
            simulation.snapshot.extent.last_us,
            waits,
            refusals,
            sent,
        )
        waited = waits[waits > 0] / SECOND
        median, p95 = np.percentile(waited, [50, 95]).tolist() if len(waited) else (0.0, 0.0)
        finished = int((waits != reactions.UNFINISHED).sum())
        reaction = Reaction(
            operations=len(operations),
            requests=int(sent.sum()),
            limited=int(refusals.sum()),
            failed=int((waits == reactions.FAILED).sum()),
            unfinished=len(operations) - finished,
            waited=len(waited),
            median_wait_s=median,
            p95_wait_s=p95,
            extra_load=(int(sent.sum()) - finished) / max(finished, 1),
        )
        return reaction, refusals


def _assumptions(
    simulation: Simulation, forced: Behaviour | None, known: int, rest: int
) -> list[str]:
    client = simulation.policy.client
    documented = (
        f"Retry-After plus up to {format_duration(client.jitter)} of jitter, "
        f"times {client.factor:g} "
        f"on each further refusal up to {format_duration(client.max_wait)}, "
        f"{client.attempts} attempts"
    )
    who = [
        f"{known:,} callers keep the behaviour that their own logged refusals show",
        f"for the other {rest:,}, the policy's client behaviour holds: "
        f"{client.behaviour} ({documented})",
    ]
    return [
        *([f"every caller {forced} ({documented})"] if forced else who),
        "demand is the logged requests with their retries folded in; "
        "what callers never sent is unknown",
        "a caller that pauses puts its later work off, and drops none of it",
    ]
