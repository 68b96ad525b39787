"""What a limit does once clients react to it."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gateaudit.core.arrays import Integers
from gateaudit.core.units import format_duration
from gateaudit.policies.model import Behaviour
from gateaudit.replay.whatif import reactions
from gateaudit.replay.whatif.behaviour import Habit, learn_habits
from gateaudit.replay.whatif.demand import Demand, Reaction
from gateaudit.replay.whatif.simulate import Simulation

BEHAVIOURS: tuple[Behaviour, ...] = ("ignores", "pauses", "retries")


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
    learned = learn_habits(traffic.view)
    guest = pc.if_else(pc.equal(names["caller_kind"], "guest"), names["client_ip"], None)
    position = pc.index_in(
        pc.coalesce(names["caller_id"], guest), pa.array(list(learned), pa.string())
    )
    which: Integers = position.fill_null(len(learned)).to_numpy()
    known, active = which < len(learned), traffic.by_client(traffic.requests) > 0
    logged_habits = _words([*learned.values(), Habit.documented(client, "ignores")])[which]

    def habits(of_the_rest: Behaviour) -> Integers:
        rest = Habit.documented(client, of_the_rest)
        return _words([rest] * (len(learned) + 1) if behaviour else [*learned.values(), rest])[
            which
        ]

    chosen = habits(behaviour or client.behaviour)
    others = [each for each in BEHAVIOURS if each != client.behaviour]
    demand = Demand(simulation, logged_habits)
    expected, refusals = demand.run(chosen, seed, as_logged=not behaviour)
    unknown_matters = not behaviour and refusals[~known].any()
    table = {
        "behaviour": pa.array(BEHAVIOURS).take(chosen[:, reactions.BEHAVIOUR]),
        "learned": known & (behaviour is None),
        "forecast_limited": refusals,
    }
    return Forecast(
        expected,
        {each: demand.run(habits(each), seed)[0] for each in others if unknown_matters},
        pa.table(table),
        _assumptions(
            simulation, behaviour, int((known & active).sum()), int((~known & active).sum())
        ),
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
