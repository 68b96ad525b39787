"""What a query's result for one segment depends on, as a digest to save it under.

That is read off the query itself: its text, and whatever the tables that it names hold for that
segment's requests. So no rule can forget to declare something that it reads.
"""

import hashlib
import re
import zlib
from collections import defaultdict
from collections.abc import Sequence
from functools import cache, cached_property
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa

from gateaudit.core.sql import Table, identifier
from gateaudit.store.saved import Result, packed, unpacked
from gateaudit.store.schema import RECORD_BITS
from gateaudit.store.segments import read_segment
from gateaudit.store.snapshot import Snapshot
from gateaudit.store.source_facts import SOURCES_MARK

_VARYING = re.compile(rf"{re.escape(SOURCES_MARK)}\(([\d, ]+)\)|\b[a-z_]+_\d+\b")
_CODE_FOLDERS = ("core", "store", "ingest", "policies", "replay", "audit", "reports")
_RUN_BITS = 12
"""A table's rows are summed up for runs of requests, which are then shared out to the segments."""
_NAMING = ("file", "first_id")
"""Rotation renames a log, and a late one changes the ids of those after it."""

Digests = Sequence[str]
"""One for each of a snapshot's `request_segments`."""


def digest(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(), digest_size=16).hexdigest()


@cache
def release() -> str:
    """Of the code itself, which can change while its version does not."""
    root = Path(__file__).parent.parent
    files = sorted(each for name in _CODE_FOLDERS for each in (root / name).rglob("*.py"))
    return digest(duckdb.__version__, [zlib.crc32(each.read_bytes()) for each in files])


def dependencies_of(snapshot: Snapshot) -> "Dependencies":
    return snapshot.memo.get("dependencies", lambda: Dependencies(snapshot))


class Dependencies:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._segments = snapshot, snapshot.request_segments
        facts = {each["source"]: each for each in snapshot.source_facts.to_pylist()}
        since, until = snapshot.time_range.span
        self._contents, self._ids = list[str](), list[str]()
        self._firsts, self._lasts = np.array([each.span for each in self._segments]).T
        for segment in self._segments:
            own, (first, last) = [e for n, e in facts.items() if n in segment.parts], segment.span
            stable = [[v for name, v in each.items() if name not in _NAMING] for each in own]
            cut = max(since, first), min(until, last + 1)
            self._contents.append(digest(release(), segment.name, cut, stable))
            self._ids.append(digest([each["first_id"] for each in own]))
        self.whole = digest(self._contents, snapshot.manifest.generation, since, until)
        """Of all the requests, and of everything that the manifest says."""
        self._of_tables: dict[str, Digests] = {}

    def of(self, query: str) -> Digests:
        """The query must give each request's result from that request and the tables alone."""
        found: list[Digests] = []

        def set_aside(match: re.Match[str]) -> str:
            if match[1]:
                listed = set(map(int, match[1].split(",")))
                found.append([str(sorted(listed & e.parts.keys())) for e in self._segments])
            elif table := self._snapshot.database.tables.get(match[0]):
                if match[0] not in self._of_tables:
                    self._of_tables[match[0]] = self._of_table(table)
                found.append(self._of_tables[match[0]])
            else:
                return match[0]
            return "?"

        text = digest(_VARYING.sub(set_aside, query))
        return [digest(text, each) for each in zip(self._contents, *found, strict=True)]

    def during(self, digests: Digests, since_us: int, until_us: int) -> str:
        """For a result that rests on all requests of that time, and holds their ids."""
        numbers = np.flatnonzero((self._firsts <= until_us) & (self._lasts >= since_us))
        return digest(sorted((digests[each], self._ids[each]) for each in numbers.tolist()))

    def _of_table(self, table: Table) -> Digests:
        if table.meaning is not None:
            return self.of(table.meaning)
        database = self._snapshot.database
        names = database.arrow(f"FROM {table} LIMIT 0").column_names
        values = [identifier(each) for each in names if each != "id"]
        if "id" not in names:
            whole = database.row(f"SELECT {_sum_of_hashes(values)} FROM {table}")
            return [str([*whole.values()])] * len(self._segments)
        values.append(f"id & {(1 << RECORD_BITS) - 1}")
        rows = database.rows(
            f"""
            SELECT segment, source, sum(content) AS content
            FROM (
                SELECT id >> {_RUN_BITS} AS run, {_sum_of_hashes(values)} AS content
                FROM {table} GROUP BY run
            )
            JOIN (FROM records JOIN sources USING (source))
                ON run >> {RECORD_BITS - _RUN_BITS} = first_id >> {RECORD_BITS}
                AND run BETWEEN (first_id + record_min) >> {_RUN_BITS}
                    AND (first_id + record_max) >> {_RUN_BITS}
            GROUP BY segment, source ORDER BY segment, source
            """,
            records=self._records,
        )
        found = defaultdict(list)
        for row in rows:
            found[row.pop("segment")].append(row)
        return [digest(names, found[number]) for number in range(len(self._segments))]

    @cached_property
    def _records(self) -> pa.Table:
        """For each segment and source, the numbers of the first and the last record."""
        snapshot, tables = self._snapshot, list[pa.Table]()
        assert snapshot.saved
        keys = [digest("records", each.name) for each in self._segments]
        found, fresh = snapshot.saved.fetch(keys), list[Result]()
        for number, (key, segment) in enumerate(zip(keys, self._segments, strict=True)):
            if key not in found:
                records = read_segment(snapshot.folder, segment, ["source", "record"])
                ends = records.group_by("source").aggregate([("record", "min"), ("record", "max")])
                found[key] = packed(ends)
                fresh.append(Result(key, segment.name, found[key]))
            table = unpacked(found[key])
            tables.append(table.append_column("segment", pa.repeat(number, len(table))))
        snapshot.saved.keep(fresh)
        return pa.concat_tables(tables)


def _sum_of_hashes(values: Sequence[str]) -> str:
    return f"sum(hash(hash({', '.join(values)})))"
