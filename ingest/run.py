"""Adding logs to a store."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from gateaudit.core.errors import InputError
from gateaudit.core.times import TimeRange
from gateaudit.core.workers import Workers
from gateaudit.ingest.absorb import absorb
from gateaudit.ingest.blocks import Written
from gateaudit.ingest.inputs import Log, find_logs
from gateaudit.ingest.inputs.buckets import BucketObject, is_gone, is_url
from gateaudit.ingest.inputs.interface import Input
from gateaudit.ingest.reading import Job, Outcome, Progress, Read, read_logs, serves
from gateaudit.ingest.settings import ReadSettings
from gateaudit.ingest.upkeep import keep_up
from gateaudit.store.manifest import Manifest, Source
from gateaudit.store.plan import Capture, Reading, ReadOptions
from gateaudit.store.segments import is_intact
from gateaudit.store.transaction import Transaction, transaction

# After this much input the work so far is committed, and shows to readers.
ROUND_BYTES = 1 << 30


@dataclass
class Ingested:
    files: int = 0
    added: int = 0
    """New requests, less any that they replaced."""
    repeated: int = 0
    """Requests that another file had already brought."""
    formats: Counter[str] = field(default_factory=Counter)
    sources: set[int] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)
    manifest: Manifest | None = None
    """Of a temporary store, which nobody else can change, so that it need not be read back."""

    def then(self, later: "Ingested") -> "Ingested":
        """Two runs over the same logs as one."""
        return replace(
            later, added=self.added + later.added, repeated=self.repeated + later.repeated
        )


def ingest(
    logs: Iterable[Log],
    store: str | Path,
    options: ReadOptions | None = None,
    plan: Capture | None = None,
    *,
    time_range: TimeRange | None = None,
    temporary: bool = False,
    progress: Progress | None = None,
    workers: Workers | None = None,
) -> Ingested:
    """Safe to repeat, to interrupt and to run twice at once. `plan` is added to the store's own."""
    left_out: list[str] = []
    queue = find_logs(logs, skip=Path(store).resolve(), left_out=left_out)
    result = Ingested(files=len(queue))
    if left_out:
        more = f" and {len(left_out) - 3:,} more" if left_out[3:] else ""
        result.notes.append(f"not read: {', '.join(left_out[:3])}{more}")
    with transaction(Path(store), create=True, durable=not temporary) as open_store:
        manifest, span = open_store.manifest, (time_range or TimeRange()).span
        versions = len(manifest.captures)
        keep_up(open_store, plan or Capture(), result.notes.append)
        settings = ReadSettings(manifest, options or ReadOptions())
        before = sum(rows for rows, _, _ in manifest.spans().values())
        for number in _sources_with_damaged_segments(open_store):
            manifest.sources[number].incomplete = True
        current = [each for each in manifest.sources.values() if serves(each, settings, span)]
        queue = _changed(queue, current, manifest, result)
        if _forget_failures(manifest, []) | (not queue and len(manifest.captures) > versions):
            open_store.commit()
        clashed: list[Input] = []
        while queue:
            batch, queue = _next_round(queue)
            numbered = list(enumerate(batch, manifest.next_source))
            manifest.next_source += len(batch)
            known = _by_head(manifest)
            stored_sizes = {each.path: each.stamp[1] for each in current if each.stamp}
            jobs = [
                Job(
                    share,
                    known,
                    settings,
                    manifest.plan,
                    open_store.writer,
                    manifest.hash_key,
                    span,
                    1 if workers else None,
                    sum(max(_size(log) - stored_sizes.get(log.location, 0), 0) for _, log in share),
                )
                for share in (workers.shares(numbered) if workers and not clashed else [numbered])
            ]
            outcomes = workers.map(read_logs, jobs) if workers else [read_logs(jobs[0], progress)]
            clashed = _absorb(open_store, outcomes, result)
            queue = clashed + queue
            if not queue:
                _refuse_if_nothing_was_readable(manifest, result)
                _refuse_unknown_fields(manifest, settings, result)
            open_store.commit()
        result.notes += [
            f"{source.file} was not read again, since that would lose what it was first ingested "
            "with: give its --policy and --log-format"
            for source in manifest.sources.values()
            if source.number in result.sources
            and settings.changes(source)
            and settings.must_keep(source)
        ]
        result.added = sum(rows for rows, _, _ in manifest.spans().values()) - before
        result.manifest = manifest if temporary else None
    return result


def _sources_with_damaged_segments(store: Transaction) -> set[int]:
    return {
        number
        for segment in store.manifest.segments
        if not is_intact(store.folder, segment, thorough=False)
        for number in segment.parts
    }


def _changed(
    logs: Sequence[Input], sources: Sequence[Source], manifest: Manifest, result: Ingested
) -> list[Input]:
    """Leaves out files that nothing has touched since they were read."""
    current = {(each.path, each.stamp): each for each in sources if each.stamp and each.head}
    numbered, empty = {each.number: each for each in sources}, set()
    for location, (stamp, number) in manifest.idle_objects.items():
        if number is None:
            empty.add((location, stamp))
        elif number in numbered:
            current[location, stamp] = numbered[number]
    if not current and not empty:
        return list(logs)
    changed = []
    for log in logs:
        key = log.location, log.stamp() or (0, 0, 0)
        if source := current.get(key):
            result.formats[source.format] += 1
            result.sources.add(source.number)
        elif key not in empty:
            changed.append(log)
    return changed


def _next_round(queue: list[Input]) -> tuple[list[Input], list[Input]]:
    size = 0
    for count, log in enumerate(queue, 1):
        size += _size(log)
        if size >= ROUND_BYTES:
            return queue[:count], queue[count:]
    return queue, []


def _size(log: Input) -> int:
    return (log.stamp() or (0, 0, 0))[1]


def _by_head(manifest: Manifest) -> dict[str, list[Source]]:
    known: dict[str, list[Source]] = {}
    for source in manifest.sources.values():
        known.setdefault(source.head, []).append(source)
    return known


def _absorb(store: Transaction, outcomes: Sequence[Outcome], result: Ingested) -> list[Input]:
    """Returns the files that must be read again, now that one like them is stored."""
    written, postponed, reads = Written(), [], []
    for outcome in outcomes:
        written.add(outcome.written)
        postponed += outcome.postponed
        result.notes += outcome.notes
        reads += outcome.reads
    # If two workers changed one source, the rows of both are dropped and the files read again.
    changes = Counter(read.target for read in reads if not read.is_unchanged)
    clashing = [read for read in reads if changes[read.target] > 1 and not read.is_unchanged]
    postponed += [read.log for read in clashing]
    void = {read.source.number for read in clashing}
    # A file that added nothing must not overwrite the entry of one that did.
    kept = [read for read in reads if changes[read.target] == (not read.is_unchanged)]
    _forget_failures(store.manifest, kept)
    result.repeated += absorb(store, kept, written, void)
    idle: list[tuple[Input, int | None]] = [(e, None) for o in outcomes for e in o.without_requests]
    idle += [(e.log, e.source.number) for e in reads if e.trusted and e.source.number not in void]
    _remember_idle_objects(store.manifest, idle)
    for read in (each for each in reads if each.source.number not in void):
        result.formats[read.source.format] += 1
        result.sources.add(read.source.number)
    return postponed


def _remember_idle_objects(manifest: Manifest, logs: list[tuple[Input, int | None]]) -> None:
    """An empty object, or a copy of another, has no source to say that it was downloaded."""
    for log, number in logs:
        source = None if number is None else manifest.sources.get(number)
        if not isinstance(log, BucketObject):
            continue
        if source and (source.path, source.stamp) == (log.location, log.stamp()):
            manifest.idle_objects.pop(log.location, None)
        else:
            manifest.idle_objects[log.location] = log.stamp(), number


def _forget_failures(manifest: Manifest, reads: Sequence[Read]) -> bool:
    """A failure that left no rows ends when its file is read again, or is no longer there."""
    paths = {read.source.path for read in reads}
    in_use = {read.source.number for read in reads} | {
        n for s in manifest.segments for n in s.parts
    }
    ended = [
        source.number
        for source in manifest.sources.values()
        if source.damage and not source.pruned and source.number not in in_use
        if source.path in paths or _is_gone(source.path)
    ]
    for number in ended:
        del manifest.sources[number]
    return bool(ended)


def _is_gone(location: str) -> bool:
    return is_gone(location) if is_url(location) else not os.path.lexists(location)


def _refuse_unknown_fields(manifest: Manifest, settings: ReadSettings, result: Ingested) -> None:
    """A field may be missing from many lines, or from a quiet hour's file, but not from all."""
    found: dict[Reading, set[str]] = {}
    for source in manifest.sources.values():
        if source.traits.filled["time"]:
            found.setdefault(source.reading, set()).update(source.traits.mapped_fields)
    readings = {manifest.sources[n].reading: n for n in result.sources if n in manifest.sources}
    for reading in found.keys() & readings.keys():
        own = settings.formats(reading)[0]
        for missing in sorted(set(own.mapped) - found[reading])[:1]:
            raise InputError(
                f"{manifest.sources[readings[reading]].file}: the mapping reads {missing} from "
                f"{' or '.join(own.fields[missing])}, but the log has no such field"
            )


def _refuse_if_nothing_was_readable(manifest: Manifest, result: Ingested) -> None:
    sources = [
        manifest.sources[each] for each in sorted(result.sources) if each in manifest.sources
    ]
    if sources and not any(each.format or "archive" in (each.damage or "") for each in sources):
        raise InputError(f"{sources[0].file}: {sources[0].damage}")
