"""Running rules: one scan counts coverage for all of them, and only rules with hits scan again."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import duckdb
import pyarrow as pa

from gateaudit.audit.coverage import SERVED, TALLY_COLUMNS, Outcome
from gateaudit.audit.promises import Promises
from gateaudit.audit.rules.base import Check, Rule, rules_of
from gateaudit.audit.rules.conditions import succeeded
from gateaudit.audit.rules.custom import SqlRule
from gateaudit.core.errors import PolicyError, StoreError
from gateaudit.core.sql import (
    FALSE,
    NULL,
    TRUE,
    Sql,
    Table,
    any_of,
    case,
    column,
    joined,
    list_of,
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
    "token": "VARCHAR",
    "what": "VARCHAR",
    "subject": "VARCHAR",
    "host": "VARCHAR",
    "api_version": "VARCHAR",
    "evidence": "VARCHAR",
    "amount": "DOUBLE",
    "waiver": "INTEGER",
    "renamed_to": "VARCHAR",
    "renamed_from": "VARCHAR",
}
_HIT = 8
"""Added to the outcome of a request that breaks the rule."""


@dataclass(frozen=True)
class _Task:
    snapshot: Snapshot
    policy: Policy
    rule_ids: Sequence[str]
    waivers: Sequence[int]
    earlier: Promises
    share: Sql = TRUE


def evaluate(
    snapshot: Snapshot,
    policy: Policy,
    rule_ids: Sequence[str],
    waivers: Sequence[int],
    earlier: Promises,
    workers: Workers | None,
) -> tuple[Table, Table]:
    """A table of tallies and one of hits. `waivers` are the positions of those in force."""
    whole = _Task(snapshot, policy, rule_ids, waivers, earlier)
    if workers is None:
        return _evaluate(whole)
    divisible = [each for each in rule_ids if rules_of(policy)[each].splits_by_caller]
    count = len(workers.shares(range(64)))
    share = sql("hash({})", column("client")) % count
    tasks = [
        replace(whole, rule_ids=[each for each in rule_ids if each not in divisible]),
        *(replace(whole, rule_ids=divisible, share=share.eq(n)) for n in range(count)),
    ]
    tables = _empty_tables(snapshot)
    for results in workers.map(_evaluate_remotely, tasks):
        for table, found in zip(tables, results, strict=True):
            table.append(found)
    return tables


def _empty_tables(snapshot: Snapshot) -> tuple[Table, Table]:
    create = snapshot.database.empty_table
    return create("tallies", TALLY_COLUMNS), create("hits", _HIT_COLUMNS)


def _evaluate_remotely(task: _Task) -> list[pa.Table]:
    return [task.snapshot.database.arrow(f"FROM {each}") for each in _evaluate(task)]


def _evaluate(task: _Task) -> tuple[Table, Table]:
    if not task.snapshot.chosen:
        return _evaluate_among(task.snapshot, task)
    # Other callers' requests are evidence too: of a shared limit, a herd or a changed body.
    everyone, (tallies, hits) = task.snapshot.everyone, _empty_tables(task.snapshot)
    for own, found in zip((tallies, hits), _evaluate_among(everyone, task), strict=True):
        own.append(everyone.database.arrow(f"FROM {found}"))
    return tallies, hits


def _evaluate_among(snapshot: Snapshot, task: _Task) -> tuple[Table, Table]:
    policy, reported = task.policy, task.share & task.snapshot.holds_in(snapshot)
    tallies, hits = _empty_tables(snapshot)
    replayed = [each for each in task.rule_ids if rules_of(policy)[each].judges_limits]
    groups = [replayed, [each for each in task.rule_ids if each not in replayed]]

    def run(rule_ids: Sequence[str]) -> None:
        view, rules = View(snapshot, policy, task.share), rules_of(policy)
        checks = {name: rules[name].check_since(view, task.earlier) for name in rule_ids}
        view = View(snapshot, policy, reported)
        broken = _scan(view, checks, tallies) if checks else set()
        for name, check in checks.items():
            if name in broken or (check.joined and not check.joined.is_empty):
                hits.append(_hits_sql(view, name, rules[name], check, task.waivers))

    try:
        # The replay is mostly Python, and the rest mostly DuckDB, so they overlap well.
        with ThreadPoolExecutor(len(groups)) as pool:
            list(pool.map(run, groups))
        return tallies, hits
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


def _scan(view: View, checks: dict[str, Check], tallies: Table) -> set[str]:
    """Adds to the tallies, and returns the rules that some request breaks."""
    outcomes = {
        SERVED: when(succeeded(view).is_not_false(), Outcome.CHECKED.value, 0),
        **{
            name: _outcome(view, rules_of(view.policy)[name], each) for name, each in checks.items()
        },
    }
    named = {
        f"o{n}": e.cast("TINYINT") for n, e in enumerate(outcomes.values()) if not e.is_constant
    }
    each_outcome = list_of(
        e if e.is_constant else column(f"o{n}") for n, e in enumerate(outcomes.values())
    )
    places = {name: column(name) for name in ("source", "host", "method", "route", "time_us")}
    database = view.database
    counted = database.table_of(
        "outcomes",
        f"""
        SELECT source, host, concat_ws(' ', method, route) AS route, {each_outcome} AS outcomes,
            requests, last_us
        FROM (
            SELECT * EXCLUDE (time_us), count(*) AS requests, max(time_us) AS last_us
            FROM ({select(places | named, view)}) GROUP BY ALL
        )
        """,
    )
    rules = f"unnest({list_of(outcomes)}) WITH ORDINALITY AS rules(rule, position)"
    kinds = database.table_of(
        "kinds_of_outcome",
        f"""
        SELECT outcomes, rule, outcomes[position] AS outcome
        FROM (SELECT DISTINCT outcomes FROM {counted}), {rules}
        WHERE outcome > 0
        """,
    )
    tallies.append(
        f"SELECT * EXCLUDE (outcomes) REPLACE (outcome % {_HIT} AS outcome) "
        f"FROM {counted} JOIN {kinds} USING (outcomes)"
    )
    broken = database.rows(f"SELECT DISTINCT rule FROM {kinds} WHERE outcome > {_HIT}")
    return {each["rule"] for each in broken}


def _outcome(view: View, rule: Rule, check: Check) -> Sql:
    applies = (rule.scope(view) & check.applies).shared()
    is_cut = view["response_body_state"].eq("cut") if rule.reads_bodies else FALSE
    branches = [
        (~applies, Outcome.DOES_NOT_APPLY),
        (check.hidden, Outcome.HIDDEN),
        (applies & check.checked, Outcome.CHECKED),
        (applies & is_cut, Outcome.CUT),
    ]
    outcome = case(((test, each.value) for test, each in branches), Outcome.UNCHECKED.value)
    is_hit = FALSE if check.joined else when(applies, _any_fault(check))
    return outcome if is_hit.is_constant and not is_hit.value else outcome + when(is_hit, _HIT, 0)


def _any_fault(check: Check) -> Sql:
    return any_of(condition for condition, _ in check.faults)


def _hits_sql(view: View, rule_id: str, rule: Rule, check: Check, waivers: Sequence[int]) -> str:
    route = joined(" ", [view["method"], view["route"]])
    waived = [
        (matching(view, waiver.match, strict=True), position)
        for position in waivers
        if (waiver := view.policy.waivers[position]).rule == rule_id and not waiver.fingerprint
    ]
    # A limit spans every host and version.
    host, version = (NULL if rule.judges_limits else view[e] for e in ("host", "api_version"))
    is_renamed = view["route"].ne(view["plain_route"])
    is_hit = (TRUE if check.joined else check.applies) & rule.scope(view) & _any_fault(check)
    return f"""
        SELECT {literal(rule_id)} AS rule, id, time_us, file, line, request_id, token,
            {joined(", ", (when(*fault) for fault in check.faults))} AS what,
            {view["name"] if rule.grouped_by == "caller" else route} AS subject,
            {host.or_else("")} AS host,
            {version.or_else("")} AS api_version,
            {check.evidence} AS evidence,
            {check.amount} AS amount,
            {case(waived)} AS waiver,
            {when(is_renamed, view["route"])} AS renamed_to,
            {when(is_renamed, view["plain_route"])} AS renamed_from
        FROM {view} {f"JOIN {check.joined} USING (id)" if check.joined else ""}
        WHERE {is_hit}
    """
