"""Gathering records into blocks, and turning blocks into segments on all cores."""

import os
from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gateaudit.core.arrays import (
    Columns,
    Integers,
    columns_of,
    content_of,
    flags,
    offsets_of,
    room_for,
    size_of,
    texts_in,
)
from gateaudit.ingest.block_sizes import BlockSizes
from gateaudit.ingest.capture.capturer import FILE_FACTS
from gateaudit.ingest.framing.records import MARK_REASONS, Mark, Records
from gateaudit.ingest.parse.reader import Layout
from gateaudit.ingest.parse.skeletons import PADDING
from gateaudit.ingest.sorting import Sorted
from gateaudit.store.manifest import COUNTED_COLUMNS, Segment, Traits
from gateaudit.store.schema import LOGGED_IF_SEEN
from gateaudit.store.segments import SegmentWriter

MOST_THREADS = 8
_MOST_SEEN_HEADERS = 500
# The batches of small files are gathered first, since each copy has its cost.
_COPY_FROM_BYTES = 1 << 19


@dataclass
class Written:
    segments: list[Segment] = field(default_factory=list)
    traits: dict[int, Traits] = field(default_factory=dict)
    waiting: set[int] = field(default_factory=set)
    notes: dict[int, set[str]] = field(default_factory=dict)

    def add(self, other: "Written") -> None:
        self.segments += other.segments
        self.waiting |= other.waiting
        for source, notes in other.notes.items():
            self.notes[source] = self.notes.get(source, set()) | notes
        for source, traits in other.traits.items():
            self.traits[source] = self.traits[source] | traits if source in self.traits else traits


class _Block:
    """Texts are copied in as they come, while they are in the CPU's cache."""

    def __init__(self, room: int) -> None:
        self._data = room_for(room + PADDING, np.uint8)
        self._rest: list[Records] = []
        self._origins: list[tuple[int, int, int]] = []
        """Of each batch: its source, the number of its first record, and its length."""
        self._ends = [np.zeros(1, np.int64)]
        self._waiting: list[Records] = []
        self.size = self.records = 0

    def add(self, source: int, first_record: int, batch: Records, size: int) -> None:
        """`size` is that of its texts."""
        self._waiting.append(batch)
        self._origins.append((source, first_record, len(batch)))
        self.size, self.records = self.size + size, self.records + len(batch)
        if self.size - self._ends[-1][-1] >= _COPY_FROM_BYTES:
            self._copy_in()

    def _copy_in(self) -> None:
        batch = pa.concat_batches(self._waiting) if self._waiting[1:] else self._waiting[0]
        offsets, start = offsets_of(batch["text"]), self._ends[-1][-1]
        if self.size + PADDING > len(self._data):
            content, self._data = self._data[:start], room_for(2 * self.size + PADDING, np.uint8)
            self._data[:start] = content
        self._data[start : self.size] = content_of(batch["text"])
        self._ends.append(offsets[1:] + (start - offsets[0]))
        self._rest.append(batch.drop_columns("text"))
        self._waiting.clear()

    def numbered(self) -> Columns:
        if self._waiting:
            self._copy_in()
        sources, firsts, lengths = np.array(self._origins).T
        shifts = firsts - (np.cumsum(lengths) - lengths)
        rest = pa.concat_batches(self._rest)
        return dict(zip(rest.schema.names, rest.columns, strict=True)) | {
            "text": texts_in(self._data[: self.size + PADDING], np.concatenate(self._ends)),
            "source": pa.array(sources.astype(np.int32).repeat(lengths)),
            "record": pa.array(np.arange(self.records) + shifts.repeat(lengths)),
        }


class BlockWriter:
    def __init__(
        self,
        sort: Callable[[Columns, Layout], Sorted],
        writer: SegmentWriter,
        capture: int,
        threads: int | None,
        expected_bytes: int,
    ) -> None:
        """`capture` is the version of the plan that `sort` follows."""
        self._sort, self._writer, self._capture = sort, writer, capture
        self._threads = threads or min(os.cpu_count() or 1, MOST_THREADS)
        self._pool = ThreadPoolExecutor(self._threads)
        self._filling: dict[Layout, _Block] = {}
        self._running: deque[Future[Written]] = deque()
        self._written = Written()
        self._sizes = BlockSizes(expected_bytes, self._threads)

    def add(self, layout: Layout, source: int, first_record: int, batch: Records) -> None:
        """Files of one layout share blocks, so that many small ones cost no more than one large."""
        size = size_of(batch["text"])
        # With its line ends, as in the file.
        self._sizes.note_read(size + len(batch), len(batch))
        full = self._sizes.next_bytes
        if layout not in self._filling:
            self._filling[layout] = _Block(full + 2 * size)
        block = self._filling[layout]
        block.add(source, first_record, batch, size)
        if block.size + block.records >= full:
            self._submit(layout)

    def finish(self) -> Written:
        for layout in list(self._filling):
            self._submit(layout)
        while self._running:
            self._written.add(self._running.popleft().result())
        return self._written

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def _submit(self, layout: Layout) -> None:
        block = self._filling.pop(layout)
        self._sizes.note_block(block.size + block.records)
        self._running.append(self._pool.submit(self._write, block, layout))
        while len(self._running) > self._threads:
            self._written.add(self._running.popleft().result())

    def _write(self, block: _Block, layout: Layout) -> Written:
        found, written = self._sort(block.numbered(), layout), Written()
        for requests in found.requests:
            table = requests.table
            stored = table.drop_columns([each for each in FILE_FACTS if each in table.column_names])
            stored = stored.append_column(
                "capture", pa.array(np.full(len(table), self._capture, np.int32))
            )
            traits = _traits(table, requests.mapped_fields)
            notes = dict.fromkeys(traits, requests.notes) if requests.notes else {}
            written.add(Written([self._writer.write("requests", stored)], traits, notes=notes))
        if not found.others:
            return written
        rejects = pa.concat_tables(found.others)
        if self._writer.durable:
            # A temporary store has no next run for the line to wait for.
            unfinished = pc.equal(rejects["reason"], MARK_REASONS[Mark.OPEN])
            written.waiting = set(rejects["source"].filter(unfinished).to_pylist())
            rejects = rejects.filter(pc.invert(unfinished))
        if len(rejects):
            written.segments.append(self._writer.write("rejects", rejects))
        return written


def filled_by_source(table: pa.Table) -> dict[int, Counter[str]]:
    numbers, which = np.unique(table["source"].to_numpy(), return_inverse=True)
    counts = {
        name: np.bincount(which, flags(table[name].is_valid().combine_chunks()))
        .astype(int)
        .tolist()
        for name in table.column_names
        if name in COUNTED_COLUMNS or name.startswith("field:")
    }
    return {
        number: Counter({name: each[position] for name, each in counts.items()})
        for position, number in enumerate(numbers.tolist())
    }


def _traits(table: pa.Table, mapped_fields: set[str]) -> dict[int, Traits]:
    columns, sources = columns_of(table), table["source"].to_numpy()
    starts = np.flatnonzero(np.diff(sources, prepend=-1))

    def anywhere(name: str) -> list[bool]:
        if name not in columns:
            return [False] * len(starts)
        return list(np.logical_or.reduceat(flags(columns[name]), starts).tolist())

    facts = {
        "resolution_us": np.minimum.reduceat(table["resolution_us"].to_numpy(), starts).tolist(),
        "lacks_zone": anywhere("lacks_zone"),
        "only_end_known": anywhere("only_end_known"),
        "has_credentials": anywhere("shows_credentials"),
        "has_bodies": anywhere("shows_body"),
    }
    for side in ("request", "response"):
        logged, names = (columns.get(f"{side}_{e}") for e in ("headers_logged", "header_names"))
        if logged is not None and names is not None:
            facts[f"{side}_headers"] = list(_seen_headers(logged, names, starts))
    filled = filled_by_source(table)
    return {
        source: Traits(
            **{name: values[position] for name, values in facts.items()},
            mapped_fields=mapped_fields,
            filled=filled[source],
        )
        for position, source in enumerate(sources[starts].tolist())
    }


def _seen_headers(logged: pa.Array, names: pa.Array, starts: Integers) -> Iterator[set[str]]:
    """For each source whose format logs only the headers that were sent: those that it shows."""
    kinds = logged.take(starts).to_pylist()
    for kind, start, end in zip(kinds, starts, [*starts[1:], len(names)], strict=True):
        lists = names[start:end].unique().to_pylist() if kind == LOGGED_IF_SEEN else []
        seen = dict.fromkeys(name for each in filter(None, lists) for name in each.split(","))
        yield set(list(seen)[:_MOST_SEEN_HEADERS]) - {""}
