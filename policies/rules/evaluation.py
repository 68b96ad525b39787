"""Running rules: one scan counts coverage for all of them, and only rules with hits scan again."""

from collections.abc import Sequence
from dataclasses import dataclass

import duckdb
import pyarrow as pa

from gateaudit.ingest.errors import PolicyError, StoreError
from gateaudit.ingest.sql import Steps, any_of, case, literal
from gateaudit.ingest.store.snapshot import Snapshot
from gateaudit.ingest.workers import Workers
from gateaudit.policies.model import Policy
from gateaudit.policies.rules.base import Check, Rule
from gateaudit.policies.rules.custom import SqlRule
from gateaudit.policies.view import View

_HIT_COLUMNS = {
    "rule": "VARCHAR",
    "id": "BIGINT",
    "time_us": "BIGINT",
    "file": "VARCHAR",
    "line": "BIGINT",
    "request_id": "VARCHAR",
    "what": "VARCHAR",
    "subject": "VARCHAR",
    "evidence": "VARCHAR",
    "amount": "DOUBLE",
    "waiver": "INTEGER",
}


@dataclass(frozen=True)
class Counts:
    applicable: int = 0
    checked: int = 0
    cut: int = 0

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(
            self.applicable + other.applicable, self.checked + other.checked, self.cut + other.cut
        )


@dataclass(frozen=True)
class _Task:
    snapshot: Snapshot
    policy: Policy
    rule_ids: Sequence[str]
    waivers: Sequence[int]
    share: str = "true"


def evaluate(
    snapshot: Snapshot,
    policy: Policy,
    rule_ids: Sequence[str],
    waivers: Sequence[int],
    workers: Workers | None,
) -> tuple[dict[str, Counts], str]:
    """Each rule's coverage, and a table of hits. `waivers` are the positions of those in force."""
    if workers is None:
        return _evaluate(_Task(snapshot, policy, rule_ids, waivers))
    divisible = [each for each in rule_ids if policy.rules[each].splits_by_caller]
    count = len(workers.shares(range(64)))
    tasks = [
        _Task(snapshot, policy, [each for each in rule_ids if each not in divisible], waivers),
        *(
            _Task(snapshot, policy, divisible, waivers, f"hash(client) % {count} = {n}")
            for n in range(count)
        ),
    ]
    totals, hits = dict.fromkeys(rule_ids, Counts()), _empty_hits(snapshot)
    for counts, found in workers.map(_evaluate_remotely, tasks):
        totals |= {rule_id: totals[rule_id] + each for rule_id, each in counts.items()}
        snapshot.store_table(hits, found, append=True)
    return totals, hits


def _evaluate_remotely(task: _Task) -> tuple[dict[str, Counts], pa.Table]:
    counts, hits = _evaluate(task)
    return counts, task.snapshot.table(f"FROM {hits}")


def _empty_hits(snapshot: Snapshot) -> str:
    columns = ", ".join(f"NULL::{kind} AS {name}" for name, kind in _HIT_COLUMNS.items())
    return snapshot.materialize(f"SELECT {columns} LIMIT 0")


def _evaluate(task: _Task) -> tuple[dict[str, Counts], str]:
    snapshot, policy = task.snapshot, task.policy
    view, hits = View(snapshot, policy, task.share), _empty_hits(snapshot)
    own = [each for each in task.rule_ids if isinstance(policy.rules[each], SqlRule)]
    counts: dict[str, Counts] = {}
    # A user's SQL runs apart, so that its mistakes can be laid at its door.
    for group in ([each for each in task.rule_ids if each not in own], *([each] for each in own)):
        try:
            counts |= _run(view, group, hits, task.waivers) if group else {}
        except duckdb.OutOfMemoryException:
            raise StoreError(
                "the audit ran out of memory or temporary space: raise GATEAUDIT_MEMORY"
            ) from None
        except duckdb.Error as error:
            if group[0] not in own:
                raise
            place = f"{policy.name}:{policy.rule_lines.get(group[0], 1)}: rules.{group[0]}.sql"
            raise PolicyError(f"{place}: {' '.join(str(error).splitlines()[:2])}") from None
    return counts, hits


def _run(
    view: View, rule_ids: Sequence[str], hits: str, waivers: Sequence[int]
) -> dict[str, Counts]:
    rules = {each: view.policy.rules[each] for each in rule_ids}
    checks = {rule_id: rule.check(view) for rule_id, rule in rules.items()}
    steps, sums = Steps(), {"rows": "count(*)"}
    for rule_id, check in checks.items():
        if check.coverage is None:
            applies = steps.let(f"{steps.let(rules[rule_id].scope(view))} AND ({check.applies})")
            sums[f"{rule_id} applicable"] = f"count_if({applies} IS NOT FALSE)"
            sums[f"{rule_id} checked"] = f"count_if({applies} AND ({check.checked}))"
            if rules[rule_id].reads_bodies:
                sums[f"{rule_id} cut"] = f"count_if({applies} AND response_body_state = 'cut')"
            if check.joined is None:
                sums[f"{rule_id} hits"] = f"count_if({case([(applies, _any_fault(check))])})"
    found = view.snapshot.rows(steps.select(sums, view.name))[0]
    counts = {}
    for rule_id, check in checks.items():
        own = [
            int(found.get(f"{rule_id} {each}") or 0) for each in ("applicable", "checked", "cut")
        ]
        counts[rule_id] = Counts(*(check.coverage or own))
        may_hit = (
            view.snapshot.rows(f"SELECT 1 FROM {check.joined} LIMIT 1")
            if check.joined
            else found[f"{rule_id} hits"]
        )
        if may_hit:
            view.snapshot.execute(
                f"INSERT INTO {hits} {_hits_sql(view, rule_id, rules[rule_id], check, waivers)}"
            )
    return counts


def _any_fault(check: Check) -> str:
    return any_of(condition for condition, _ in check.faults)


def _hits_sql(view: View, rule_id: str, rule: Rule, check: Check, waivers: Sequence[int]) -> str:
    names = ", ".join(case([fault]) for fault in check.faults)
    subject = "concat_ws(' ', method, route)"
    if rule.grouped_by == "caller":
        subject = "name"
    waived = [
        (waiver.match.sql(view) if waiver.match else "true", str(position))
        for position in waivers
        if (waiver := view.policy.waivers[position]).rule == rule_id and not waiver.fingerprint
    ]
    source = (
        f"JOIN {check.joined} USING (id) WHERE true" if check.joined else f"WHERE ({check.applies})"
    )
    return f"""
        SELECT {literal(rule_id)}, id, time_us, file, line, request_id, concat_ws(', ', {names}),
            {subject}, {check.evidence}, {check.amount}, {case(waived)}
        FROM {view.name} {source} AND {rule.scope(view)} AND {_any_fault(check)}
    """
