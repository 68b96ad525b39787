"""Finding new rows that the store already has from another file.

Lines that are merely identical stay separate requests: two nodes can log the same line. Rows are
the same only if they share the gateway's id, or lie in a long run that another file has too.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gateaudit.ingest.sql import Connection, any_of
from gateaudit.ingest.store.manifest import Manifest, Segment
from gateaudit.ingest.store.schema import STORED_COLUMNS
from gateaudit.ingest.store.segments import scan_sql

# A shared run must span this many distinct times. A hammering client repeats one line.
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

    def run(self, cursor: Connection, folder: Path, forked: set[int]) -> NDArray[np.int64]:
        """Source, first and last record of each range to drop.

        `forked` are new sources whose beginning was skipped as that of a stored one.
        """

        def rows(segments: Sequence[Segment], age: str) -> str:
            return (
                f"SELECT source, record, time, request_id IS NOT NULL AS has_id, {age} AS age, "
                f"{_SIGNATURE} AS signature FROM {scan_sql(folder, segments, STORED_COLUMNS)}"
            )

        # Of two equal rows the one with the lower age stays: stored rows, then the earlier file.
        cursor.execute(
            f"CREATE TABLE candidates AS {rows(self.old, '-1')} "
            f"UNION ALL {rows(self.new, 'source')};"
            "CREATE TABLE repeats AS SELECT source, record AS first, record AS last "
            "FROM candidates "
            f"WHERE age >= 0 AND {any_of(self._pruned.values())}"
        )
        if self._crowded:
            _add_same_ids(cursor)
            _add_shared_runs(cursor, self._manifest, forked)
        return np.column_stack(list(cursor.sql("FROM repeats").fetchnumpy().values()))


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


def _pruned_again(manifest: Manifest, new: Sequence[Segment]) -> dict[int, str]:
    """For sources that may bring pruned requests back, the condition that picks those."""
    pruned = [(each, each.pruned) for each in manifest.sources.values() if each.pruned]
    found = {}
    for number, (_, first, last) in manifest.spans(list(new)).items():
        source = manifest.sources[number]
        tests = [
            f"epoch_us(time) BETWEEN {since} AND {until - 1}"
            + ("" if other.head == source.head else " AND has_id")
            for other, (since, until) in pruned
            if first < until and last >= since and other.number != number
        ]
        if tests:
            found[number] = f"source = {number} AND {any_of(tests)}"
    return found


def _add_same_ids(cursor: Connection) -> None:
    cursor.execute(
        """
        INSERT INTO repeats
        SELECT source, record, record FROM candidates JOIN (
            SELECT signature, arg_min(source, age) AS keeper FROM candidates WHERE has_id
            GROUP BY signature HAVING min(source) <> max(source)
        ) USING (signature) WHERE age >= 0 AND source <> keeper
        """
    )


def _add_shared_runs(cursor: Connection, manifest: Manifest, forked: set[int]) -> None:
    """A copy of part of a log, or logs joined end to end. One starts inside the other."""
    alignments = cursor.sql(
        f"""
        WITH firsts AS (
            SELECT source, age, min(record) AS record, arg_min(signature, record) AS signature
            FROM candidates GROUP BY source, age
        )
        SELECT DISTINCT if(a.age > b.age, a.source, b.source) AS later,
            if(a.age > b.age, b.source, a.source) AS earlier,
            if(a.age > b.age, b.record - a.record, a.record - b.record) AS shift
        FROM firsts a JOIN candidates b
            ON a.signature = b.signature AND a.source <> b.source AND a.age <> b.age
        QUALIFY dense_rank() OVER (PARTITION BY later ORDER BY abs(shift), earlier, shift)
            <= {_MOST_ALIGNMENTS}
        """
    ).to_arrow_table()
    if not alignments:
        return
    cursor.register("alignments", alignments)
    runs = cursor.execute(
        """
        SELECT later, earlier, shift, count(DISTINCT a.time), max(a.record),
            min(a.record) FILTER (a.signature <> b.signature)
        FROM alignments JOIN candidates a ON a.source = later AND a.age >= 0
        JOIN candidates b ON b.source = earlier AND b.record = a.record + shift AND b.age < a.age
        GROUP BY ALL
        """
    ).fetchall()
    for later, earlier, shift, times, last, mismatch in runs:
        own, other = manifest.sources[later], manifest.sources[earlier]
        same_start = shift == 0 and own.head == other.head
        cut_short = own.open and mismatch == own.records - 1
        if same_start and mismatch is not None and later in forked and not cut_short:
            last = mismatch - 1
        elif (mismatch is None or cut_short) and (same_start or times >= SHARED_RUN_TIMES):
            last = max(last, other.records - other.open - shift - 1)
        else:
            continue
        cursor.execute(f"INSERT INTO repeats VALUES ({later}, {-shift}, {last})")
