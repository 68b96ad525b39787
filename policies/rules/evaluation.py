"""Running rules: one scan counts coverage for all of them, and only rules with hits scan again."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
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
    hits = _empty_hits(snapshot)
    replayed = [each for each in task.rule_ids if policy.rules[each].judges_limits]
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
        for rule_id in (each for each in task.rule_ids if isinstance(policy.rules[each], SqlRule)):
            try:
                run([rule_id])
            except duckdb.Error as error:
                place = f"{policy.name}:{policy.rule_lines.get(rule_id, 1)}: rules.{rule_id}.sql"
                raise PolicyError(f"{place}: {' '.join(str(error).splitlines()[:2])}") from None
        raise


def _run(
    view: View, rule_ids: Sequence[str], hits: str, waivers: Sequence[int]
) -> dict[str, Counts]:
    snapshot, rules = view.snapshot, view.policy.rules
    checks = {rule_id: rules[rule_id].check(view) for rule_id in rule_ids}
    found = _scan(view, {name: check for name, check in checks.items() if check.coverage is None})
    counts = {}
    for rule_id, check in checks.items():
        own = [found.get(f"{rule_id} {each}", 0) for each in ("applicable", "checked", "cut")]
        counts[rule_id] = Counts(*(check.coverage or own))
        if found.get(f"{rule_id} hits") or (check.joined and snapshot.has_rows(check.joined)):
            query = _hits_sql(view, rule_id, rules[rule_id], check, waivers)
            snapshot.execute(f"INSERT INTO {hits} {query}")
    return counts


def _scan(view: View, checks: dict[str, Check]) -> dict[str, int]:
    steps, sums = Steps(), {}

    def count(condition: str) -> str:
        return f"count_if({view.simplified(condition, steps)})"

    for rule_id, check in checks.items():
        rule = view.policy.rules[rule_id]
        scope = steps.let(view.simplified(rule.scope(view), steps))
        applies = steps.let(f"{scope} AND ({view.simplified(check.applies, steps)})")
        sums[f"{rule_id} applicable"] = count(f"{applies} IS NOT FALSE")
        sums[f"{rule_id} checked"] = count(f"{applies} AND ({check.checked})")
        if rule.reads_bodies:
            sums[f"{rule_id} cut"] = count(f"{applies} AND response_body_state = 'cut'")
        if check.joined is None:
            sums[f"{rule_id} hits"] = count(case([(applies, _any_fault(check))]))
    found = view.snapshot.rows(steps.select(sums, view.name))[0] if sums else {}
    return {name: int(value or 0) for name, value in found.items()}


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
