"""Running rules: one scan counts coverage for all of them, and only rules with hits scan again."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import duckdb
import pyarrow as pa

from gateaudit.audit.rules.base import Check, Rule, rules_of
from gateaudit.audit.rules.custom import SqlRule
from gateaudit.core.errors import PolicyError, StoreError
from gateaudit.core.sql import (
    TRUE,
    Sql,
    Table,
    any_of,
    call,
    case,
    column,
    joined,
    literal,
    select,
    sql,
    when,
)
from gateaudit.core.workers import Workers
from gateaudit.policies.matching import matching
from gateaudit.policies.model import Policy
from gateaudit.policies.view import View
from gateaudit.store.snapshot import Snapshot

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
    share: Sql = TRUE


def evaluate(
    snapshot: Snapshot,
    policy: Policy,
    rule_ids: Sequence[str],
    waivers: Sequence[int],
    workers: Workers | None,
) -> tuple[dict[str, Counts], Table]:
    """Each rule's coverage, and a table of hits. `waivers` are the positions of those in force."""
    if workers is None:
        return _evaluate(_Task(snapshot, policy, rule_ids, waivers))
    divisible = [each for each in rule_ids if rules_of(policy)[each].splits_by_caller]
    count = len(workers.shares(range(64)))
    tasks = [
        _Task(snapshot, policy, [each for each in rule_ids if each not in divisible], waivers),
        *(
            _Task(
                snapshot,
                policy,
                divisible,
                waivers,
                (sql("hash({})", column("client")) % count).eq(n),
            )
            for n in range(count)
        ),
    ]
    totals, hits = (
        dict.fromkeys(rule_ids, Counts()),
        snapshot.database.empty_table("hits", _HIT_COLUMNS),
    )
    for counts, found in workers.map(_evaluate_remotely, tasks):
        totals |= {rule_id: totals[rule_id] + each for rule_id, each in counts.items()}
        hits.append(found)
    return totals, hits


def _evaluate_remotely(task: _Task) -> tuple[dict[str, Counts], pa.Table]:
    counts, hits = _evaluate(task)
    return counts, task.snapshot.database.arrow(f"FROM {hits}")


def _evaluate(task: _Task) -> tuple[dict[str, Counts], Table]:
    snapshot, policy = task.snapshot, task.policy
    hits = snapshot.database.empty_table("hits", _HIT_COLUMNS)
    replayed = [each for each in task.rule_ids if rules_of(policy)[each].judges_limits]
    groups = [replayed, [each for each in task.rule_ids if each not in replayed]]

    def run(rule_ids: Sequence[str]) -> dict[str, Counts]:
        return _run(View(snapshot, policy, task.share), rule_ids, hits, task.waivers)

    try:
        # The replay is mostly Python, and the rest mostly DuckDB, so they overlap well.
        with ThreadPoolExecutor(len(groups)) as pool:
            return {k: v for counts in pool.map(run, groups) for k, v in counts.items()}, hits
    except duckdb.OutOfMemoryException:
        raise StoreError("out of memory or temporary space: raise GATEAUDIT_MEMORY") from None
    except duckdb.Error:
        for rule_id in (
            each for each in task.rule_ids if isinstance(rules_of(policy)[each], SqlRule)
        ):
            try:
                run([rule_id])
            except duckdb.Error as error:
                place = f"{policy.name}:{policy.rule_lines.get(rule_id, 1)}: rules.{rule_id}.sql"
                raise PolicyError(f"{place}: {' '.join(str(error).splitlines()[:2])}") from None
        raise


def _run(
    view: View, rule_ids: Sequence[str], hits: Table, waivers: Sequence[int]
) -> dict[str, Counts]:
    rules = rules_of(view.policy)
    checks = {rule_id: rules[rule_id].check(view) for rule_id in rule_ids}
    found = _scan(view, {name: check for name, check in checks.items() if check.coverage is None})
    counts = {}
    for rule_id, check in checks.items():
        own = [found.get(f"{rule_id} {each}", 0) for each in ("applicable", "checked", "cut")]
        counts[rule_id] = Counts(*(check.coverage or own))
        if found.get(f"{rule_id} hits") or (check.joined and not check.joined.is_empty):
            hits.append(_hits_sql(view, rule_id, rules[rule_id], check, waivers))
    return counts


def _scan(view: View, checks: dict[str, Check]) -> dict[str, int]:
    counted = {}
    for rule_id, check in checks.items():
        rule = rules_of(view.policy)[rule_id]
        applies = (rule.scope(view) & check.applies).shared()
        counted[f"{rule_id} applicable"] = applies.is_not_false()
        counted[f"{rule_id} checked"] = applies & check.checked
        if rule.reads_bodies:
            counted[f"{rule_id} cut"] = applies & view["response_body_state"].eq("cut")
        if check.joined is None:
            counted[f"{rule_id} hits"] = when(applies, _any_fault(check))
    sums = {name: call("count_if", each) for name, each in counted.items()}
    found = view.database.row(select(sums | {"requests": sql("count(*)")}, view)) if sums else {}
    return {name: int(value or 0) for name, value in found.items()}


def _any_fault(check: Check) -> Sql:
    return any_of(condition for condition, _ in check.faults)


def _hits_sql(view: View, rule_id: str, rule: Rule, check: Check, waivers: Sequence[int]) -> str:
    route = joined(" ", [view["method"], view["route"]])
    waived = [
        (matching(view, waiver.match), position)
        for position in waivers
        if (waiver := view.policy.waivers[position]).rule == rule_id and not waiver.fingerprint
    ]
    is_hit = (TRUE if check.joined else check.applies) & rule.scope(view) & _any_fault(check)
    return f"""
        SELECT {literal(rule_id)} AS rule, id, time_us, file, line, request_id,
            {joined(", ", (when(*fault) for fault in check.faults))} AS what,
            {view["name"] if rule.grouped_by == "caller" else route} AS subject,
            {check.evidence} AS evidence,
            {check.amount} AS amount,
            {case(waived)} AS waiver
        FROM {view} {f"JOIN {check.joined} USING (id)" if check.joined else ""}
        WHERE {is_hit}
    """
