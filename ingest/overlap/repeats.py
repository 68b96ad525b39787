"""Finding new rows that the store already has from another file.

Lines that are merely identical stay separate requests: two nodes can log the same line. Rows are
the same only if they share the gateway's id, or lie in a long run that another file has too.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from gateaudit.core.arrays import Integers
from gateaudit.core.sql import TRUE, Database, Sql, Table, any_of, call, column
from gateaudit.store.manifest import Manifest, Segment
from gateaudit.store.schema import STORED_COLUMNS
from gateaudit.store.segments import scan_sql

# A shared run must span this many distinct times. Fewer could be one client that repeats itself.
SHARED_RUN_TIMES = 10
_MOST_ALIGNMENTS = 50
_SIGNATURE = (
    "hash(time, request_id, method, path, query, status, duration_ms, response_bytes, client_ip, "
    "token, caller)"
)


class RepeatSearch:
    def __init__(self, manifest: Manifest, old: Sequence[Segment], new: Sequence[Segment]) -> None:
        self._manifest = manifest
        self._crowded = _overlapping_sources(manifest, old, new)
        self._pruned = _pruned_again(manifest, new)
        involved = self._crowded | set(self._pruned)
        self.is_needed = bool(involved)
        self.new = [each for each in new if involved.intersection(each.parts)]
        spans = manifest.spans(self.new).values()
        since = min((first for _, first, _ in spans), default=0)
        until = max((last for _, _, last in spans), default=0)
        self.old = [
            each
            for each in old
            if any(
                n in involved and a <= until and z >= since for n, (_, a, z) in each.parts.items()
            )
        ]

    def run(self, database: Database, folder: Path, forked: set[int]) -> Integers:
        """Source, first and last record of each range to drop.

        `forked` are new sources whose beginning was skipped as that of a stored one.
        """

        def rows(segments: Sequence[Segment], age: str) -> str:
            return f"""
                SELECT source, record, time, request_id IS NOT NULL AS has_id, {age} AS age,
                    {_SIGNATURE} AS signature
                FROM {scan_sql(folder, segments, STORED_COLUMNS)}
            """

        # Of two equal rows the one with the lower age stays: stored rows, then the earlier file.
        candidates = database.table_of(
            "candidates", f"{rows(self.old, '-1')} UNION ALL {rows(self.new, 'source')}"
        )
        repeats = database.table_of(
            "repeats",
            f"""
            SELECT source, record AS first, record AS last
            FROM {candidates}
            WHERE age >= 0 AND {any_of(self._pruned.values())}
            """,
        )
        runs: list[tuple[int, int, int]] = []
        if self._crowded:
            repeats.append(_same_ids_sql(candidates))
            runs += _shared_runs(database, candidates, self._manifest, forked)
        single = np.column_stack(database.arrow(f"FROM {repeats}").columns)
        return np.vstack([single, *runs]).astype(np.int64)


def _overlapping_sources(
    manifest: Manifest, old: Sequence[Segment], new: Sequence[Segment]
) -> set[int]:
    """Sources in any stretch of time that holds new rows and more than one source."""
    spans = [(a, z, n, False) for n, (_, a, z) in manifest.spans(list(old)).items()]
    spans += [(a, z, n, True) for n, (_, a, z) in manifest.spans(list(new)).items()]
    groups: list[list[tuple[int, bool]]] = []
    end = None
    for first, last, number, is_new in sorted(spans):
        if end is None or first > end:
            groups.append([])
        groups[-1].append((number, is_new))
        end = last if end is None else max(end, last)
    found: set[int] = set()
    for group in groups:
        numbers = {number for number, _ in group}
        if len(numbers) > 1 and any(is_new for _, is_new in group):
            found |= numbers
    return found


def _pruned_again(manifest: Manifest, new: Sequence[Segment]) -> dict[int, Sql]:
    """For sources that may bring pruned requests back, the condition that picks those."""
    pruned = [(each, each.pruned) for each in manifest.sources.values() if each.pruned]
    found = {}
    for number, (_, first, last) in manifest.spans(list(new)).items():
        source = manifest.sources[number]
        tests = [
            call("epoch_us", column("time")).between(since, until - 1)
            & (TRUE if other.head == source.head else column("has_id"))
            for other, (since, until) in pruned
            if first < until and last >= since and other.number != number
        ]
        if tests:
            found[number] = column("source").eq(number) & any_of(tests)
    return found


def _same_ids_sql(candidates: Table) -> str:
    return f"""
        WITH keepers AS (
            SELECT signature, arg_min(source, age) AS keeper
            FROM {candidates}
            WHERE has_id
            GROUP BY signature HAVING min(source) <> max(source)
        )
        SELECT source, record AS first, record AS last
        FROM {candidates} JOIN keepers USING (signature)
        WHERE age >= 0 AND source <> keeper
    """


def _shared_runs(
    database: Database, candidates: Table, manifest: Manifest, forked: set[int]
) -> Iterator[tuple[int, int, int]]:
    """A copy of part of a log, or logs joined end to end: one file starts inside the other."""
    alignments = database.arrow(
        f"""
        WITH firsts AS (
            SELECT source, age, min(record) AS record, arg_min(signature, record) AS signature
            FROM {candidates}
            GROUP BY source, age
        )
        SELECT DISTINCT
            if(a.age > b.age, a.source, b.source) AS later,
            if(a.age > b.age, b.source, a.source) AS earlier,
            if(a.age > b.age, b.record - a.record, a.record - b.record) AS shift
        FROM firsts a
        JOIN {candidates} b ON a.signature = b.signature AND a.source <> b.source AND a.age <> b.age
        QUALIFY dense_rank() OVER (PARTITION BY later ORDER BY abs(shift), earlier, shift)
            <= {_MOST_ALIGNMENTS}
        """
    )
    if not alignments:
        return
    runs = database.rows(
        f"""
        SELECT later, earlier, shift, count(DISTINCT a.time) AS times, max(a.record) AS last,
            min(a.record) FILTER (a.signature <> b.signature) AS mismatch
        FROM alignments
        JOIN {candidates} a ON a.source = later AND a.age >= 0
        JOIN {candidates} b ON b.source = earlier AND b.record = a.record + shift AND b.age < a.age
        GROUP BY ALL
        """,
        alignments=alignments,
    )
    for later, earlier, shift, times, last, mismatch in map(dict.values, runs):
        own, other = manifest.sources[later], manifest.sources[earlier]
        same_start = shift == 0 and own.head == other.head
        cut_short = own.open and mismatch == own.records - 1
        if same_start and mismatch is not None and later in forked and not cut_short:
            last = mismatch - 1
        elif (mismatch is None or cut_short) and (same_start or times >= SHARED_RUN_TIMES):
            last = max(last, other.records - other.open - shift - 1)
        else:
            continue
        yield later, -shift, last
