"""Making what was read part of the store, so that every request is in it exactly once."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from gateaudit.core.sql import Database
from gateaudit.core.times import ALL_TIME
from gateaudit.ingest.blocks import Written
from gateaudit.ingest.overlap.repeats import RepeatSearch
from gateaudit.ingest.reading import Read
from gateaudit.store.manifest import Segment
from gateaudit.store.schema import RECORD_BITS
from gateaudit.store.transaction import Transaction

_LAST_RECORD = (1 << RECORD_BITS) - 1

Ranges = list[tuple[int, int, int]]
"""Source, first record and last record."""


def absorb(store: Transaction, reads: Sequence[Read], written: Written, void: set[int]) -> int:
    """Returns how many requests were repeats. `void` are sources whose new rows must not count."""
    manifest = store.manifest
    void = void | {read.source.number for read in reads if not read.trusted}
    replaced: Ranges = []
    forked = set()
    for read in reads:
        source, stored = read.source, manifest.sources.get(read.source.number)
        if not read.trusted:
            unread = source.model_copy(update={"head": "", "chunks": []})
            manifest.sources[source.number] = (stored or unread).model_copy(
                update={"damage": source.damage}
            )
            continue
        if stored and read.first_record < stored.records:
            replaced.append((source.number, read.first_record, _LAST_RECORD))
        if not stored and read.first_record:
            forked.add(source.number)
        if traits := written.traits.get(source.number):
            source.traits = source.traits | traits if stored else traits
        source.waiting |= source.number in written.waiting
        manifest.sources[source.number] = source
    gone = {read.replaces for read in reads if read.trusted and read.replaces is not None}
    manifest.segments = _without(store, manifest.segments, replaced + _whole(gone))
    new = _within_spans(store, _without(store, written.segments, _whole(void)))
    before = _requests(new)
    new = _without(store, new, _repeats(store, new, forked))
    for read in reads:
        if read.replaces in gone:
            read.source.pruned = manifest.sources.pop(read.replaces).pruned
    manifest.segments = [*_forgetting(manifest.segments, gone), *new]
    return before - _requests(new)


def _requests(segments: Sequence[Segment]) -> int:
    return sum(each.rows for each in segments if each.kind == "requests")


def _whole(sources: set[int]) -> Ranges:
    return [(each, 0, _LAST_RECORD) for each in sources]


def _within_spans(store: Transaction, segments: list[Segment]) -> list[Segment]:
    sources = store.manifest.sources

    def keep(table: pa.Table) -> pa.Array:
        numbers, which = np.unique(table["source"].to_numpy(), return_inverse=True)
        since, until = np.array([sources[each].span for each in numbers.tolist()])[which].T
        times = table["time"].cast(pa.int64()).to_numpy()
        return pa.array((since <= times) & (times < until))

    kept = []
    for each in segments:
        narrowed = each.kind == "requests" and any(sources[n].span != ALL_TIME for n in each.parts)
        kept += store.rewrite([each], keep) if narrowed else [each]
    return kept


def _forgetting(segments: Sequence[Segment], sources: set[int]) -> list[Segment]:
    """Takes replaced sources off damaged segments, which could not be rewritten without them."""
    for segment in segments:
        segment.parts = {n: part for n, part in segment.parts.items() if n not in sources}
    return [each for each in segments if each.parts]


def _without(
    store: Transaction, segments: Sequence[Segment], ranges: Ranges | np.ndarray
) -> list[Segment]:
    if not len(ranges):
        return list(segments)
    source, first, last = np.array(ranges, np.int64).T
    sources = set(np.unique(source).tolist())
    order = np.argsort(starts := (source << RECORD_BITS) + first.clip(0))
    starts, ends = starts[order], np.maximum.accumulate(((source << RECORD_BITS) + last)[order])

    def keep(table: pa.Table) -> pa.Array:
        ids = (table["source"].to_numpy().astype(np.int64) << RECORD_BITS) + table[
            "record"
        ].to_numpy()
        at = np.searchsorted(starts, ids, side="right") - 1
        return pa.array((at < 0) | (ids > ends[at]))

    touched = [each for each in segments if sources.intersection(each.parts)]
    others = [each for each in segments if not sources.intersection(each.parts)]
    return others + store.rewrite(touched, keep)


def _repeats(store: Transaction, new: list[Segment], forked: set[int]) -> Ranges | np.ndarray:
    old = [each for each in store.manifest.segments if each.kind == "requests"]
    new = [each for each in new if each.kind == "requests"]
    search = RepeatSearch(store.manifest, old, new)
    if not search.is_needed:
        return []
    search.old = [each for each in search.old if store.is_intact(each)]
    files = [store.folder / each.name for each in (*search.old, *search.new)]
    with Database(paths=files, spills=True) as database:
        return search.run(database, store.folder, forked)
