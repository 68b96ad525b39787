"""Running a query on only those segments for which its result is not saved."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from gateaudit.core.sql import FALSE, TRUE, Sql, Table, column, composed
from gateaudit.store.dependencies import dependencies_of, digest
from gateaudit.store.saved import UNTIL_A_CHANGE, Result, packed, unpacked
from gateaudit.store.snapshot import Snapshot, arrived_between

_MOST_ROWS = 1_000_000


def rolled_up(
    snapshot: Snapshot, outputs: str, source: object, where: Sql = TRUE, without: Sequence[int] = ()
) -> Sql:
    """A subquery of groups and their aggregates. A group may come many times, so add them up.

    `source` has `segment`. Nothing here may read `file` or `id`, which a later ingest can change.
    `without` are segments to leave out.
    """
    if not snapshot.saved or where.is_always(False):
        where &= ~in_segments(without)
        return composed([f"(SELECT {outputs} FROM {source} WHERE ", where, " GROUP BY ALL)"])

    def query(wanted: Sql) -> str:
        return f"SELECT segment, {outputs} FROM {source} WHERE {wanted & where} GROUP BY ALL"

    every = dict(enumerate(dependencies_of(snapshot).of(query(TRUE))))
    digests = {number: every[number] for number in every.keys() - without}
    table = _by_segment(snapshot, digests, lambda numbers: query(in_segments(numbers)))
    return composed(["(SELECT * EXCLUDE (segment) FROM ", table, ")"])


def by_segment_with_neighbours(
    snapshot: Snapshot, query: Callable[[Sql], str], back_us: int, ahead_us: int
) -> Table | str:
    """For rows, with their `segment`, that also rest on the requests so long before and after.

    `query` must read only the requests that meet the condition that it is given.
    """
    if not snapshot.saved:
        return f"({query(TRUE)})"
    dependencies = dependencies_of(snapshot)
    own = dependencies.of(query(TRUE))
    spans = [each.span for each in snapshot.request_segments]
    reaches = [(first - back_us, last + ahead_us) for first, last in spans]
    digests = {n: digest(own[n], dependencies.during(own, *e)) for n, e in enumerate(reaches)}

    def of_segments(numbers: Sequence[int]) -> str:
        since = min((reaches[each][0] for each in numbers), default=0)
        until = max((reaches[each][1] for each in numbers), default=0)
        return f"FROM ({query(arrived_between(since, until))}) WHERE {in_segments(numbers)}"

    return _by_segment(snapshot, digests, of_segments)


def _by_segment(
    snapshot: Snapshot, digests: Mapping[int, str], query: Callable[[Sequence[int]], str]
) -> Table:
    pieces = Pieces(snapshot, {"": digests})
    segments = sorted(pieces.missing.get("", ()))
    table = snapshot.database.table_of("rolled_up", query(segments))
    pieces.keep([""], segments, [table])
    pieces.add_saved([table])
    return table


def until_a_change(
    snapshot: Snapshot, question: object, make: Callable[[], Sequence[Table]], count: int
) -> Sequence[Table]:
    """These few tables, as last made from the very same requests. `question` has all else."""
    assert snapshot.saved
    database, whole = snapshot.database, digest(dependencies_of(snapshot).whole, question)
    keys = [f"{whole}-{position}" for position in range(count)]
    if len(found := snapshot.saved.fetch(keys)) == count:
        return [database.table_of("saved", unpacked(found[each])) for each in keys]
    tables = make()
    if all(database.row(f"SELECT count(*) AS n FROM {e}")["n"] <= _MOST_ROWS for e in tables):
        contents = (packed(database.arrow(f"FROM {each}")) for each in tables)
        snapshot.saved.keep(map(Result, keys, itertools.repeat(UNTIL_A_CHANGE), contents))
    return tables


def in_segments(numbers: Sequence[int]) -> Sql:
    """DuckDB skips whole files for a range, though not for a list."""
    if not numbers:
        return FALSE
    segment, first, last = column("segment"), min(numbers), max(numbers)
    is_listed = TRUE if len(numbers) > last - first else segment.is_in(numbers)
    return segment.between(first, last) & is_listed


class Pieces:
    """What is saved of some named results. Each has rows in several tables, for each segment."""

    def __init__(
        self,
        snapshot: Snapshot,
        digests: Mapping[str, Mapping[int, str]],
        tables: int = 1,
        name: str = "''",
    ) -> None:
        """`name` is the column that tells to which result a row belongs."""
        assert snapshot.saved
        self._snapshot, self._store, self._name = snapshot, snapshot.saved, name
        self._keys = {
            (result, number): [f"{each}-{table}" for table in range(tables)]
            for result, own in digests.items()
            for number, each in ((n, digest(result, e)) for n, e in own.items())
        }
        self._saved = self._store.fetch([key for each in self._keys.values() for key in each])
        self.missing: dict[str, set[int]] = defaultdict(set)
        """For each result that lacks any, the segments."""
        for (result, number), keys in self._keys.items():
            if not all(key in self._saved for key in keys):
                self.missing[result].add(number)

    def keep(self, names: Sequence[str], segments: Sequence[int], tables: Sequence[Table]) -> None:
        """The tables have all rows of these results for these segments, and no others."""
        wanted, results = list(itertools.product(names, segments)), []
        for position, table in enumerate(tables if wanted else ()):
            contents = dict(self._split(table))
            for name, number in wanted:
                owner = self._snapshot.request_segments[number].name
                key = self._keys[name, number][position]
                results.append(Result(key, owner, contents.get((name, number), b"")))
        self._store.keep(results)
        for each in wanted:
            del self._keys[each]

    def _split(self, table: Table) -> Iterator[tuple[tuple[str, int], bytes]]:
        query = f"SELECT {self._name} AS piece, * FROM {table} ORDER BY piece, segment"
        runs = (run for batch in self._snapshot.database.stream(query) for run in _runs(batch))
        for piece, own in itertools.groupby(runs, lambda each: each[0]):
            rows = pa.Table.from_batches(batch for _, batch in own)
            yield piece, packed(rows.drop_columns(["piece", "segment"]))

    def add_saved(self, tables: Sequence[Table]) -> None:
        """The rows of all that has not just been kept. They come without their `segment`."""
        for position, table in enumerate(tables):
            contents = (self._saved[each[position]] for each in self._keys.values())
            table.extend(map(unpacked, filter(None, contents)))


def _runs(batch: pa.RecordBatch) -> Iterator[tuple[tuple[str, int], pa.RecordBatch]]:
    names, segments = batch["piece"].dictionary_encode().indices, batch["segment"].to_numpy()
    changes = (np.diff(names.to_numpy()) != 0) | (np.diff(segments) != 0)
    for start, end in itertools.pairwise([0, *(np.flatnonzero(changes) + 1).tolist(), len(batch)]):
        yield (batch["piece"][start].as_py(), int(segments[start])), batch[start:end]
