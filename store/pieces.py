"""Results in a piece for each segment, and in volumes, each of which joins a run of pieces.

A store of n segments is read in about ln n volumes. Where one ends follows from the segments'
names alone, so an ingest, a prune or a narrower range leaves most of them as they are.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gateaudit.core.sql import identifier
from gateaudit.store.dependencies import digest
from gateaudit.store.saved import Result, owned_by, packed, unpacked
from gateaudit.store.snapshot import Snapshot

Piece = tuple[str, int]
"""The name of a result, and the number of a unit."""
Merging = Callable[[str], str]
"""Gives a query for fewer rows that say the same as those of the named table."""

# A volume is joined in memory.
_MOST_VOLUME_BYTES = 32 << 20
_MERGE_FROM_ROWS = 2000


class Unit(NamedTuple):
    """What a piece is of: a segment, or else a stretch of time."""

    name: object
    owner: str


class _Run(NamedTuple):
    result: str
    units: tuple[int, ...]


def adding_up(aggregates: Mapping[str, str]) -> Merging:
    """Each of these columns has the function that joins its values. The others tell the groups."""
    if not aggregates:
        return lambda rows: f"SELECT DISTINCT * FROM {rows}"
    names = ", ".join(map(identifier, aggregates))
    joined = ", ".join(f"{e}({identifier(n)}) AS {identifier(n)}" for n, e in aggregates.items())
    return lambda rows: f"SELECT * EXCLUDE ({names}), {joined} FROM {rows} GROUP BY ALL"


class Pieces:
    """What is saved of some named results. Each has rows in several tables, for each segment."""

    def __init__(
        self,
        snapshot: Snapshot,
        digests: Mapping[str, Mapping[int, str]],
        mergings: Sequence[Merging | None],
        name: str = "''",
        units: Sequence[Unit] = (),
    ) -> None:
        """There is a merging for each table. The column `name` tells a row's result.

        The numbers in `digests` are positions in `units`, which are the segments unless given.
        """
        assert snapshot.saved
        self._snapshot, self._store, self._name = snapshot, snapshot.saved, name
        self._digests, self._mergings = digests, mergings
        self._units = units or [Unit(each.name, each.name) for each in snapshot.request_segments]
        self._ranks = [digest(each.name) for each in self._units]
        self._contents: dict[_Run, Sequence[bytes]] = {}
        self.missing: dict[str, set[int]] = defaultdict(set)
        """For each result that lacks any, the units."""
        self._volumes = [
            run for name, own in digests.items() for run in self._runs(name, sorted(own))
        ]
        wanted = self._volumes
        while wanted:
            wanted = [part for run in self._not_saved(wanted) for part in self._parts(run)]

    def _runs(self, result: str, units: Sequence[int]) -> list[_Run]:
        """Each ends with a unit that outranks all later ones."""
        ends: list[int] = []
        for position, number in enumerate(units):
            while ends and self._ranks[units[ends[-1] - 1]] < self._ranks[number]:
                ends.pop()
            ends.append(position + 1)
        return [_Run(result, tuple(units[a:b])) for a, b in itertools.pairwise([0, *ends])]

    def _parts(self, run: _Run) -> list[_Run]:
        """The volumes that there were before its last unit came, and that unit."""
        *earlier, last = run.units
        return [*self._runs(run.result, earlier), _Run(run.result, (last,))] if earlier else []

    def _keys(self, run: _Run) -> list[str]:
        whole = digest(run.result, [self._digests[run.result][each] for each in run.units])
        return [f"{whole}-{table}" for table in range(len(self._mergings))]

    def _not_saved(self, runs: Sequence[_Run]) -> Iterator[_Run]:
        keys = {run: self._keys(run) for run in runs}
        saved = self._store.fetch([key for own in keys.values() for key in own])
        for run, own in keys.items():
            if all(key in saved for key in own):
                self._contents[run] = [saved[key] for key in own]
            elif len(run.units) == 1:
                self.missing[run.result].update(run.units)
            else:
                yield run

    def keep(self, names: Sequence[str], segments: Sequence[int], tables: Sequence[object]) -> None:
        """The tables, or subqueries, have all rows of these results for these segments."""
        found = [dict(self._split(each)) for each in tables]
        wanted = itertools.product(names, segments)
        self.keep_packed({piece: [own.get(piece, b"") for own in found] for piece in wanted})

    def keep_packed(self, pieces: Mapping[Piece, Sequence[bytes]]) -> None:
        """Each has the content of each table, which is empty if there are no rows."""
        fresh = {
            _Run(result, (number,)): contents
            for (result, number), contents in pieces.items()
            if number in self.missing.get(result, ())
        }
        self._contents |= fresh
        self._save(list(fresh))

    def _split(self, table: object) -> Iterator[tuple[Piece, bytes]]:
        query = f"SELECT {self._name} AS piece, * FROM {table} ORDER BY piece, segment"
        cuts = (cut for batch in self._snapshot.database.stream(query) for cut in _cuts(batch))
        for piece, own in itertools.groupby(cuts, lambda each: each[0]):
            rows = pa.Table.from_batches(batch for _, batch in own)
            yield piece, packed(rows.drop_columns(["piece", "segment"]))

    def _save(self, runs: Sequence[_Run]) -> None:
        self._store.keep(
            Result(key, owned_by(self._units[each].owner for each in run.units), content)
            for run in runs
            for key, content in zip(self._keys(run), self._contents[run], strict=True)
        )

    def tables(self) -> list[Iterator[pa.Table]]:
        """All rows, without their `segment`. What was missing must have been kept."""
        had = set(self._contents)
        runs = [run for volume in self._volumes for run in self._joined(volume)]
        self._save([each for each in runs if each not in had])
        return [
            map(unpacked, [own for run in runs if (own := self._contents[run][table])])
            for table in range(len(self._mergings))
        ]

    def _joined(self, run: _Run) -> list[_Run]:
        """The run itself, with its contents made. If it is too large for that, its parts."""
        if run in self._contents:
            return [run]
        held = list(self._held(run))
        if sum(len(content) for each in held for content in each) > _MOST_VOLUME_BYTES:
            return [each for part in self._parts(run) for each in self._joined(part)]
        self._contents[run] = list(map(self._merged, zip(*held, strict=True), self._mergings))
        return [run]

    def _held(self, run: _Run) -> Iterator[Sequence[bytes]]:
        if run in self._contents:
            yield self._contents[run]
        else:
            for part in self._parts(run):
                yield from self._held(part)

    def _merged(self, contents: Sequence[bytes], merging: Merging | None) -> bytes:
        if len(filled := list(filter(None, contents))) <= 1:
            return b"".join(filled)
        rows = pa.concat_tables(map(unpacked, filled))
        if merging and len(rows) >= _MERGE_FROM_ROWS:
            fewer = self._snapshot.database.arrow(merging("pieces"), pieces=rows)
            rows = fewer.select(rows.column_names).cast(rows.schema)
        return packed(rows)


def _cuts(batch: pa.RecordBatch) -> Iterator[tuple[Piece, pa.RecordBatch]]:
    names, segments = batch["piece"].dictionary_encode().indices, batch["segment"].to_numpy()
    changes = (np.diff(names.to_numpy()) != 0) | (np.diff(segments) != 0)
    for start, end in itertools.pairwise([0, *(np.flatnonzero(changes) + 1).tolist(), len(batch)]):
        yield (batch["piece"][start].as_py(), int(segments[start])), batch[start:end]
