"""Running rules: on everything, on the segments whose results are not saved, or on workers."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import TypeVar

import duckdb
import pyarrow as pa

from gateaudit.audit.coverage import SERVED, TALLY_COLUMNS
from gateaudit.audit.hits import (
    HIT_COLUMNS,
    PART_COLUMNS,
    examples_sql,
    first_of_each_source_sql,
    merged_parts_sql,
    parts_sql,
    renumbered_sql,
)
from gateaudit.audit.promises import Promises
from gateaudit.audit.rules.base import Check, rules_of
from gateaudit.audit.rules.custom import SqlRule
from gateaudit.audit.scanning import has_suspects, hits_sql, outcome_of, served_outcome, tally
from gateaudit.core.errors import PolicyError, StoreError
from gateaudit.core.sql import TRUE, Sql, Table, column, select, sql
from gateaudit.core.times import ALL_TIME, Span
from gateaudit.core.workers import Workers
from gateaudit.policies.model import Policy
from gateaudit.policies.view import View
from gateaudit.store.dependencies import dependencies_of
from gateaudit.store.pieces import Pieces, adding_up
from gateaudit.store.rollups import in_segments, until_a_change
from gateaudit.store.snapshot import Snapshot, arrived_between

Found = TypeVar("Found")
_MOST_LISTS_OF_HITS = 16
_MERGINGS = (
    adding_up({"requests": "sum", "last_us": "max"}),
    merged_parts_sql,
    first_of_each_source_sql,
)
"""Of the tallies, the parts and the examples."""


@dataclass(frozen=True)
class Evaluation:
    tallies: Table
    parts: Table
    examples: Table
    """Hits, among them the first of each finding."""
    hits: Callable[[tuple[str, ...], Span], Table]
    """Gives at least those of these rules and times. For that, a large store is read again."""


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
) -> Evaluation:
    """`waivers` are the positions of those in force."""
    task = _Task(snapshot, policy, rule_ids, waivers, earlier)
    if snapshot.saved and workers is None:
        return Evaluation(
            *_summed_up(task), lru_cache(_MOST_LISTS_OF_HITS)(partial(_hits_alone, task))
        )
    tallies, hits = _spread(task, workers) if workers else _evaluate(task)
    parts = snapshot.database.view_of("parts", parts_sql(hits), hits)
    return Evaluation(tallies, parts, hits, lambda *_: hits)


def _spread(whole: _Task, workers: Workers) -> tuple[Table, Table]:
    rules, rule_ids = rules_of(whole.policy), whole.rule_ids
    divisible = [each for each in rule_ids if rules[each].splits_by_caller]
    count = len(workers.shares(range(64)))
    share = sql("hash({})", column("client")) % count
    tasks = [
        replace(whole, rule_ids=[each for each in rule_ids if each not in divisible]),
        *(replace(whole, rule_ids=divisible, share=share.eq(n)) for n in range(count)),
    ]
    tables = _empty_tables(whole.snapshot)
    for results in workers.map(_evaluate_remotely, tasks):
        for table, found in zip(tables, results, strict=True):
            table.append(found)
    return tables


def _empty_tables(snapshot: Snapshot) -> tuple[Table, Table]:
    create = snapshot.database.empty_table
    return create("tallies", TALLY_COLUMNS), create("hits", HIT_COLUMNS)


def _evaluate_remotely(task: _Task) -> list[pa.Table]:
    return [task.snapshot.database.arrow(f"FROM {each}") for each in _evaluate(task)]


def _evaluate(task: _Task) -> tuple[Table, Table]:
    # Other callers' requests are evidence too: of a shared limit, a herd or a changed body.
    everyone = task.snapshot.everyone
    found = _empty_tables(everyone)
    _in_groups(task, lambda group: group.run(group.names, TRUE, *found))
    if everyone is task.snapshot:
        return found
    tables = _empty_tables(task.snapshot)
    for own, table in zip(tables, found, strict=True):
        own.append(everyone.database.arrow(f"FROM {table}"))
    return tables


class _Group:
    """Rules that share their scans."""

    def __init__(self, task: _Task, rule_ids: Sequence[str]) -> None:
        snapshot, self._rules = task.snapshot.everyone, rules_of(task.policy)
        view = View(snapshot, task.policy, task.share)
        self._checks: Mapping[str, Check] = {
            name: self._rules[name].check_since(view, task.earlier) for name in rule_ids
        }
        self._waivers = task.waivers
        self.view = view = View(
            snapshot, task.policy, task.share & task.snapshot.holds_in(snapshot)
        )
        self._outcomes = {SERVED: served_outcome(view)} | {
            name: outcome_of(view, self._rules[name], each) for name, each in self._checks.items()
        }
        self.names = list(self._outcomes)

    def run(self, names: Sequence[str], where: Sql, tallies: Table, hits: Table) -> None:
        broken = tally(self.view, {name: self._outcomes[name] for name in names}, where, tallies)
        for name, check in self._checks.items():
            if name in broken or (name in names and has_suspects(self.view, check)):
                self.add_hits([name], where & broken.get(name, TRUE), hits)

    def add_hits(self, names: Collection[str], where: Sql, hits: Table) -> None:
        for name in (each for each in self._checks if each in names):
            hits.append(self._hits_sql(name, where))

    def _hits_sql(self, name: str, where: Sql = TRUE) -> str:
        return hits_sql(
            self.view, name, self._rules[name], self._checks[name], self._waivers, where
        )

    def queries(self, name: str) -> str:
        """All the SQL that a rule's results rest on."""
        outcome = select({"outcome": self._outcomes[name]}, self.view)
        return outcome if name == SERVED else outcome + self._hits_sql(name)


def _in_groups(task: _Task, work: Callable[[_Group], Found]) -> list[Found]:
    rules = rules_of(task.policy)
    replayed = [each for each in task.rule_ids if rules[each].judges_limits]
    groups = filter(None, [replayed, [each for each in task.rule_ids if each not in replayed]])
    try:
        # The replay is mostly Python, and the rest mostly DuckDB, so they overlap well.
        with ThreadPoolExecutor(2) as pool:
            return list(pool.map(lambda each: work(_Group(task, each)), groups))
    except duckdb.OutOfMemoryException:
        raise StoreError("out of memory or temporary space: raise GATEAUDIT_MEMORY") from None
    except duckdb.Error:
        for rule_id in (each for each in task.rule_ids if isinstance(rules[each], SqlRule)):
            try:
                tables = _empty_tables(task.snapshot.everyone)
                _Group(task, [rule_id]).run([rule_id], TRUE, *tables)
            except duckdb.Error as error:
                line = task.policy.rule_lines.get(rule_id, 1)
                place = f"{task.policy.name}:{line}: rules.{rule_id}.sql"
                raise PolicyError(f"{place}: {' '.join(str(error).splitlines()[:2])}") from None
        raise


def _hits_alone(task: _Task, rule_ids: Sequence[str], during: Span) -> Table:
    _, hits = _empty_tables(task.snapshot)
    where = TRUE if during == ALL_TIME else _with_its_ids(task.snapshot, arrived_between(*during))
    _in_groups(
        replace(task, rule_ids=rule_ids), lambda group: group.add_hits(rule_ids, where, hits)
    )
    return hits


def _with_its_ids(snapshot: Snapshot, where: Sql) -> Sql:
    """The same requests. DuckDB then also skips the other rows of each table that is joined."""
    ends = snapshot.database.row(f"SELECT min(id), max(id) FROM traffic WHERE {where}")
    return where & column("id").between(*(each or 0 for each in ends.values()))


def _summed_up(task: _Task) -> tuple[Table, Table, Table]:
    policy, rules = task.policy, rules_of(task.policy)
    if not all(rules[each].can_be_saved for each in task.rule_ids):
        return _from_segments(task)
    settings = policy.model_dump_json(), policy.routes_key, task.earlier.model_dump_json()
    question = *settings, task.rule_ids, task.waivers
    tallies, parts, examples = until_a_change(
        task.snapshot, question, lambda: _from_segments(task), 3
    )
    return tallies, parts, examples


def _from_segments(task: _Task) -> tuple[Table, Table, Table]:
    snapshot, rules = task.snapshot, rules_of(task.policy)
    database, dependencies = snapshot.database, dependencies_of(snapshot)

    def scanned(group: _Group, names: Sequence[str], where: Sql) -> list[Table]:
        tallies, hits = _empty_tables(snapshot)
        group.run(names, where, tallies, hits)
        parts, examples = (
            database.table_of("summed", each(hits)) for each in (parts_sql, examples_sql)
        )
        return [tallies, parts, examples]

    totals = [
        database.empty_table("summed", each) for each in (TALLY_COLUMNS, PART_COLUMNS, HIT_COLUMNS)
    ]

    def work(group: _Group) -> None:
        unsaved = [each for each in group.names if each != SERVED and not rules[each].can_be_saved]
        if unsaved:
            for total, table in zip(totals, scanned(group, unsaved, TRUE), strict=True):
                total.append(f"FROM {table}")
        digests = {
            name: dict(enumerate(dependencies.of(group.queries(name))))
            for name in group.names
            if name not in unsaved
        }
        pieces = Pieces(snapshot, digests, _MERGINGS, name="rule")
        for names, segments in _scans(pieces.missing, len(snapshot.request_segments)):
            where = in_segments(segments)
            if 2 * len(segments) < len(snapshot.request_segments):
                where = _with_its_ids(snapshot, where)
            pieces.keep(names, segments, scanned(group, names, where))
        for total, tables in zip(totals, pieces.tables(), strict=True):
            total.extend(tables)

    _in_groups(task, work)
    tallies, parts, examples = totals
    examples = database.table_of("examples", renumbered_sql(examples))
    return (
        tallies,
        database.table_of("parts", merged_parts_sql(parts)),
        database.table_of("examples", examples_sql(examples)),
    )


def _scans(missing: Mapping[str, set[int]], segments: int) -> Iterator[tuple[list[str], list[int]]]:
    """Rules that lack only a few segments must not be run on all, along with a changed one."""
    for lacks_many in (False, True):
        names = [name for name, each in missing.items() if (4 * len(each) > segments) == lacks_many]
        if names:
            yield names, sorted(set[int]().union(*map(missing.__getitem__, names)))
