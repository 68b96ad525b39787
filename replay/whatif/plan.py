"""What changes between two policies, and whether that stays within a budget."""

from dataclasses import dataclass

from gateaudit.core.sql import Row
from gateaudit.replay.whatif.simulate import Simulation

MOST_CALLERS = 100


@dataclass(frozen=True)
class LimitChange:
    limit: str
    before: str | None
    after: str | None


@dataclass(frozen=True)
class Plan:
    against: str
    changes: list[LimitChange]
    limited_before: int
    limited_after: int
    newly_refused: int
    newly_admitted: int
    newly_limited_callers: int
    """Callers, or addresses without one, that are refused now and never were before."""
    most_affected: list[Row]
    first_time: list[Row]


def compare(before: Simulation, after: Simulation) -> Plan:
    database = after.snapshot.database
    both = database.row(
        f"""
        SELECT count(*) AS refused
        FROM {before.notable} a JOIN {after.notable} b USING (id)
        WHERE a.limit_position IS NOT NULL AND b.limit_position IS NOT NULL
        """
    )["refused"]
    changed = database.table_of(
        "changed_callers",
        """
        SELECT b.caller, b.client_ip, b.requests, a.limited AS before, b.limited AS after
        FROM earlier a
        JOIN later b ON a.caller_kind = b.caller_kind
            AND coalesce(a.caller_id, a.client_ip, '') = coalesce(b.caller_id, b.client_ip, '')
        WHERE a.limited <> b.limited
        """,
        earlier=before.clients,
        later=after.clients,
    )

    def ranked(condition: str) -> list[Row]:
        order = "abs(after - before) DESC, caller, client_ip"
        query = f"FROM {changed} WHERE {condition} ORDER BY {order} LIMIT {MOST_CALLERS}"
        return database.rows(query)

    first_time = database.row(f"SELECT count(*) AS callers FROM {changed} WHERE before = 0")
    return Plan(
        against=before.policy.name,
        changes=_changes(before, after),
        limited_before=before.limited,
        limited_after=after.limited,
        newly_refused=after.limited - both,
        newly_admitted=before.limited - both,
        newly_limited_callers=first_time["callers"],
        most_affected=ranked("true"),
        first_time=ranked("before = 0"),
    )


def _changes(before: Simulation, after: Simulation) -> list[LimitChange]:
    old, new = ({each.name: each for each in s.policy.active_limits} for s in (before, after))
    changes = []
    for name in new | old:
        was, now = old.get(name), new.get(name)
        texts = [each.describe() if each else None for each in (was, now)]
        if was and now and texts[0] == texts[1]:
            overrides = dict(before.policy.overrides(was)) != dict(after.policy.overrides(now))
            what = "other settings" if was != now else "other overrides" if overrides else None
            texts[1] = f"{texts[1]}, with {what}" if what else texts[1]
        if texts[0] != texts[1]:
            changes.append(LimitChange(name, *texts))
    return changes


@dataclass(frozen=True)
class Budget:
    max_limited: float | None = None
    max_newly_limited_callers: int | None = None

    def breaches(self, simulation: Simulation, plan: Plan | None) -> list[str]:
        found = []
        if self.max_limited is not None and simulation.limited_share > self.max_limited:
            found.append(
                f"{simulation.limited_share:.2%} of requests are refused; "
                f"the budget is {self.max_limited * 100:g}%"
            )
        if self.max_newly_limited_callers is not None:
            newly = plan.newly_limited_callers if plan else _never_refused_in_the_log(simulation)
            if newly > self.max_newly_limited_callers:
                found.append(
                    f"{newly:,} callers are refused for the first time; "
                    f"the budget is {self.max_newly_limited_callers}"
                )
        return found


def _never_refused_in_the_log(simulation: Simulation) -> int:
    limited, observed = (simulation.clients[n].to_numpy() for n in ("limited", "observed_limited"))
    return int(((limited > 0) & (observed == 0)).sum())
