"""What changes between two policies, and whether that stays within a budget."""

from dataclasses import dataclass

from gateaudit.ingest.store.snapshot import Row
from gateaudit.policies.whatif.simulate import Simulation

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
    snapshot = after.snapshot

    def refused(simulation: Simulation) -> str:
        return f"(SELECT id FROM {simulation.notable} WHERE limit_position IS NOT NULL)"

    both = snapshot.rows(
        f"SELECT count(*) AS n FROM {refused(before)} JOIN {refused(after)} USING (id)"
    )
    with snapshot.cursor() as cursor:
        cursor.register("earlier", before.clients)
        cursor.register("later", after.clients)
        cursor.execute(
            """
            CREATE TEMP TABLE changes AS
            SELECT b.caller, b.client_ip, b.requests, a.limited AS before, b.limited AS after
            FROM earlier a JOIN later b ON a.caller_kind = b.caller_kind
                AND coalesce(a.caller_id, a.client_ip, '') = coalesce(b.caller_id, b.client_ip, '')
            WHERE a.limited <> b.limited
            """
        )

        def ranked(condition: str) -> list[Row]:
            order = "abs(after - before) DESC, caller, client_ip"
            query = f"FROM changes WHERE {condition} ORDER BY {order} LIMIT {MOST_CALLERS}"
            return list(cursor.sql(query).to_arrow_table().to_pylist())

        return Plan(
            against=before.policy.name,
            changes=_changes(before, after),
            limited_before=before.limited,
            limited_after=after.limited,
            newly_refused=after.limited - both[0]["n"],
            newly_admitted=before.limited - both[0]["n"],
            newly_limited_callers=len(cursor.sql("FROM changes WHERE before = 0")),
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
