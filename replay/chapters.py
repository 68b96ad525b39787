"""A replay in chapters, so that one of a store that has grown goes on from near its old end."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from gateaudit.core.arrays import Integers
from gateaudit.core.times import ALL_TIME
from gateaudit.core.units import HOUR
from gateaudit.replay.memory import Memory
from gateaudit.replay.traffic import Batch, Traffic
from gateaudit.store.dependencies import dependencies_of, digest
from gateaudit.store.pieces import Merging, Pieces, Unit
from gateaudit.store.saved import UNTIL_AN_ERASURE, Result, packed, unpacked
from gateaudit.store.snapshot import arrived_between

CHAPTER_US = HOUR // 4
"""A chapter starts at a multiple of this, about where a segment does."""

Judging = Callable[[Batch, int], Iterable[pa.Table]]
"""Takes a batch, and the time at which the limiters last started afresh."""


class Chapters:
    """Each chapter's findings are saved under a digest of all that came before its end."""

    def __init__(
        self,
        traffic: Traffic,
        memory: Memory,
        restarts: Integers,
        *,
        settings: object,
        margin_us: int = 0,
        events: Sequence[Integers] = (),
    ) -> None:
        """At each of `restarts`, the first of which is before any request, limiters start afresh.

        What is found in a chapter may depend on `settings`, on the times of `events` up to its end,
        and on the requests that arrived up to `margin_us` after that.
        """
        self._traffic, self._memory, self._restarts = traffic, memory, restarts
        self._margin_us, snapshot = margin_us, traffic.view.snapshot
        self._store, self._starts, self._keys = snapshot.saved, restarts, list[str]()
        if not snapshot.saved:
            return
        spans = [each.span for each in snapshot.request_segments]
        # The next segment will start about where these end.
        edges = np.array([*(first for first, _ in spans), max(last for _, last in spans)])
        marks = (edges - margin_us - 1) // CHAPTER_US * CHAPTER_US
        self._starts = np.union1d(restarts, marks[marks > restarts[0]])
        dependencies = dependencies_of(snapshot)
        contents, key = dependencies.of(traffic.rows_sql()), digest(settings, memory.kind)
        key = digest(key, [each[each < restarts[0]].tolist() for each in events])
        for start, end in itertools.pairwise([*self._starts.tolist(), ALL_TIME[1]]):
            requests = dependencies.during(contents, start - margin_us, end + margin_us)
            passed = [e[(start <= e) & (e < end)].tolist() for e in (restarts, *events)]
            self._keys.append(key := digest(key, start, end, requests, passed))

    def run(self, judging: Judging, merging: Merging | None = None) -> Iterator[pa.Table]:
        if not self._store:
            return (table for _, found in self._replayed(judging, 0) for table in found)
        units = [Unit(each, UNTIL_AN_ERASURE) for each in self._starts.tolist()]
        digests = {"": dict(enumerate(self._keys))}
        pieces = Pieces(self._traffic.view.snapshot, digests, [merging], units=units)
        if missing := pieces.missing.get(""):
            chapters = self._replayed(judging, self._resumed(min(missing)))
            pieces.keep_packed({("", n): [_packed(list(found))] for n, found in chapters})
        return pieces.tables()[0]

    def _replayed(self, judging: Judging, first: int) -> Iterator[tuple[int, Iterator[pa.Table]]]:
        """Each chapter's number and what is found in it, which must be read before the next."""
        batches = self._batches(first)
        waiting = next(batches, None)

        def found_in(number: int, restart: int) -> Iterator[pa.Table]:
            nonlocal waiting
            while waiting and waiting[0] == number:
                yield from judging(waiting[1], restart)
                waiting = next(batches, None)

        for number in range(first, len(self._starts)):
            if (restart := self._restart_of(number)) == self._starts[number]:
                self._memory.reset(restart)
            elif self._store and self._is_worth_a_bookmark(number) and number > first:
                content = packed(self._memory.table())
                self._store.keep([Result(self._bookmark(number), UNTIL_AN_ERASURE, content)])
            yield number, found_in(number, restart)

    def _resumed(self, wanted: int) -> int:
        """The last chapter up to that one to go on from. The memory is left as at its start."""
        assert self._store
        for number in range(wanted, 0, -1):
            if self._restart_of(number) == self._starts[number]:
                return number
            for content in self._store.fetch([self._bookmark(number)]).values():
                self._memory.reset(self._restart_of(number))
                if self._memory.restore(unpacked(content)):
                    return number
        return 0

    def _batches(self, first: int) -> Iterator[tuple[int, Batch]]:
        """The requests from that chapter on, each batch with its chapter's number."""
        since_us = int(self._starts[first]) - self._margin_us
        traffic, is_later = self._traffic, arrived_between(since_us, ALL_TIME[1])
        if first:
            snapshot = traffic.view.snapshot
            left = sum(e.rows for e in snapshot.request_segments if e.span[1] >= since_us)
            self._memory.expect(left / max(snapshot.requests, left, 1))
        for batch in traffic.batches_where(is_later) if first else traffic.batches():
            numbers = (np.searchsorted(self._starts, batch.time_us[[0, -1]], "right") - 1).tolist()
            cuts = np.searchsorted(batch.time_us, self._starts[numbers[0] + 1 : numbers[1] + 1])
            for number, rows in enumerate(itertools.pairwise([0, *cuts, len(batch)]), numbers[0]):
                if number >= first and rows[0] < rows[1]:
                    yield number, batch[slice(*rows)]

    def _restart_of(self, number: int) -> int:
        position = np.searchsorted(self._restarts, self._starts[number], "right") - 1
        return int(self._restarts[position])

    def _is_worth_a_bookmark(self, number: int) -> bool:
        """New lines nearly always touch the last chapters, and late ones seldom go far back."""
        left = len(self._starts) - number
        return left <= 4 or left.bit_count() == 1

    def _bookmark(self, number: int) -> str:
        """The key of the memory at that chapter's start."""
        return digest("memory", self._keys[number - 1])


def _packed(tables: Sequence[pa.Table]) -> bytes:
    return packed(pa.concat_tables(tables)) if tables else b""
