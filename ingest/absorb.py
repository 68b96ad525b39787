"""Making what was read part of the store, so that every request is in it exactly once."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gateaudit.core.times import ALL_TIME, from_us
from gateaudit.ingest.blocks import Written
from gateaudit.ingest.overlap.repeats import Ranges, find_repeats
from gateaudit.ingest.reading import Read
from gateaudit.ingest.rejects import dated_rejects
from gateaudit.store.manifest import Manifest, Segment
from gateaudit.store.schema import RECORD_BITS
from gateaudit.store.transaction import Transaction

_LAST_RECORD = (1 << RECORD_BITS) - 1


def absorb(store: Transaction, reads: Sequence[Read], written: Written, void: set[int]) -> int:
    """Returns how many requests were repeats. `void` are sources whose new rows must not count."""
    manifest = store.manifest
    void = void | {read.source.number for read in reads if not read.trusted}
    replaced: Ranges = []
    forked = set()
    for read in reads:
        source, stored = read.source, manifest.sources.get(read.source.number)
        if not read.trusted:
            unread = replace(source, head="", chunks=[])
            manifest.sources[source.number] = replace(stored or unread, damage=source.damage)
            continue
        if stored and (
            read.first_record < stored.records or (stored.unanswered and not read.is_unchanged)
        ):
            replaced.append((source.number, read.first_record, _LAST_RECORD))
        if not stored and read.first_record:
            forked.add(source.number)
        if traits := written.traits.get(source.number):
            source.traits = source.traits | traits if stored else traits
        source.notes = sorted({*source.notes, *written.notes.get(source.number, ())})
        source.waiting |= source.number in written.waiting
        manifest.sources[source.number] = source
    kept = [read for read in reads if read.trusted]
    gone = {read.replaces for read in kept if read.replaces is not None}
    for read in kept:
        if read.replaces is not None:
            old = manifest.sources[read.replaces]
            read.source.pruned, read.source.pruned_samples = old.pruned, old.pruned_samples
    store.forget(gone | _ended_copies(manifest, kept))
    manifest.segments = _without(store, manifest.segments, replaced)
    new = _without(store, written.segments, _whole(void))
    requests = [each for each in new if each.kind == "requests"]
    new = requests + dated_rejects(
        store, [each for each in new if each.kind == "rejects"], requests
    )
    new = _within_spans(store, new)
    before = _requests(new)
    repeats = find_repeats(
        store, new, forked, {read.source.number for read in kept if read.replaces is not None}
    )
    manifest.segments = _without(store, manifest.segments, repeats.stored)
    new = _without(store, new, repeats.new)
    manifest.segments += new
    _tell_namesakes_apart(manifest, kept)
    return before - _requests(new)


def _ended_copies(manifest: Manifest, reads: Sequence[Read]) -> set[int]:
    """A cut copy, such as an archive that was still being written, is mended by the whole file.

    Returns those that brought no request of their own, and so can be forgotten.
    """
    ended, spans = set(), manifest.spans()
    for read in reads:
        for source in (
            manifest.sources[each] for each in read.contains if each in manifest.sources
        ):
            if (source.damage or source.waiting) and not read.source.damage:
                source.damage, source.waiting = None, False
                ended |= set() if source.number in spans or source.pruned else {source.number}
    return ended - {read.source.number for read in reads}


def _tell_namesakes_apart(manifest: Manifest, reads: Sequence[Read]) -> None:
    """After rotation an earlier log has its start added to the name that another log now has."""
    newest, spans = {read.source.file: read.source.number for read in reads}, manifest.spans()
    taken = {each.file for each in manifest.sources.values()}
    for source in manifest.sources.values():
        if newest.get(source.file, source.number) != source.number:
            start = (
                f"{from_us(spans[source.number][1]):%Y%m%dT%H%M%S}"
                if source.number in spans
                else ""
            )
            name = f"{source.file}@{start}"
            source.file = name if start and name not in taken else f"{name}#{source.number}"
            taken.add(source.file)


def _requests(segments: Sequence[Segment]) -> int:
    return sum(each.rows for each in segments if each.kind == "requests")


def _whole(sources: set[int]) -> Ranges:
    return [(each, 0, _LAST_RECORD) for each in sources]


def _within_spans(store: Transaction, segments: list[Segment]) -> list[Segment]:
    sources = store.manifest.sources

    def keep(table: pa.Table) -> pa.Array:
        numbers, which = np.unique(table["source"].to_numpy(), return_inverse=True)
        since, until = np.array([sources[each].span for each in numbers.tolist()])[which].T
        times = table["time"].cast(pa.int64())
        return pc.and_(pc.less_equal(since, times), pc.less(times, until)).fill_null(True)

    kept = []
    for each in segments:
        narrowed = "time" in each.columns and any(sources[n].span != ALL_TIME for n in each.parts)
        kept += store.rewrite([each], keep) if narrowed else [each]
    return kept


def _without(store: Transaction, segments: Sequence[Segment], ranges: Ranges) -> list[Segment]:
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
