"""Adding logs to a store."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from gateaudit.core.errors import InputError
from gateaudit.core.times import TimeRange, zone_named
from gateaudit.core.workers import Workers
from gateaudit.ingest.absorb import absorb
from gateaudit.ingest.blocks import Written
from gateaudit.ingest.formats.custom import candidate_formats
from gateaudit.ingest.inputs import Log, LogFile, find_logs
from gateaudit.ingest.reading import Job, Outcome, Progress, Read, read_logs, settings_digest
from gateaudit.store.manifest import Manifest, Source
from gateaudit.store.plan import ReadOptions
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

    def then(self, later: "Ingested") -> "Ingested":
        """Two runs over the same logs as one."""
        return replace(
            later, added=self.added + later.added, repeated=self.repeated + later.repeated
        )


def ingest(
    logs: Iterable[Log],
    store: str | Path,
    options: ReadOptions | None = None,
    *,
    time_range: TimeRange | None = None,
    temporary: bool = False,
    progress: Progress | None = None,
    workers: Workers | None = None,
) -> Ingested:
    """Safe to repeat, to interrupt and to run twice at once."""
    options = options or ReadOptions()
    zone_named(options.timezone)
    formats = candidate_formats(options.log_format)
    queue = find_logs(logs, skip=Path(store).resolve())
    result = Ingested(files=len(queue))
    with transaction(Path(store), create=True, durable=not temporary) as open_store:
        manifest = open_store.manifest
        settings, span = settings_digest(options, formats), (time_range or TimeRange()).span
        before = sum(rows for rows, _, _ in manifest.spans().values())
        broken = _sources_with_damaged_segments(open_store)
        current = [
            s for n, s in manifest.sources.items() if s.serves(settings, span) and n not in broken
        ]
        queue = _changed(queue, current, result)
        clashed: list[LogFile] = []
        while queue:
            batch, queue = _next_round(queue)
            numbered = list(enumerate(batch, manifest.next_source))
            manifest.next_source += len(batch)
            manifest.captures[settings] = sorted(each.column for each in options.capture.probes)
            known = _by_head(manifest, broken)
            jobs = [
                Job(
                    share,
                    known,
                    formats,
                    options,
                    open_store.writer,
                    manifest.hash_key,
                    span,
                    1 if workers else None,
                )
                for share in (workers.shares(numbered) if workers and not clashed else [numbered])
            ]
            outcomes = workers.map(read_logs, jobs) if workers else [read_logs(jobs[0], progress)]
            clashed = _absorb(open_store, outcomes, result)
            queue = clashed + queue
            if not queue:
                _refuse_if_nothing_was_readable(manifest, result)
            open_store.commit()
        result.added = sum(rows for rows, _, _ in manifest.spans().values()) - before
    return result


def _sources_with_damaged_segments(store: Transaction) -> set[int]:
    return {
        number
        for segment in store.manifest.segments
        if not is_intact(store.folder, segment, thorough=False)
        for number in segment.parts
    }


def _changed(logs: Sequence[LogFile], sources: Sequence[Source], result: Ingested) -> list[LogFile]:
    """Leaves out files that nothing has touched since they were read."""
    current = {(each.path, each.stamp): each for each in sources if each.stamp and each.head}
    changed = []
    for log in logs:
        if source := current.get((str(log.path), log.stamp() or (0, 0, 0))):
            result.formats[source.format] += 1
            result.sources.add(source.number)
        else:
            changed.append(log)
    return changed


def _next_round(queue: list[LogFile]) -> tuple[list[LogFile], list[LogFile]]:
    size = 0
    for count, log in enumerate(queue, 1):
        size += (log.stamp() or (0, 0, 0))[1]
        if size >= ROUND_BYTES:
            return queue[:count], queue[count:]
    return queue, []


def _by_head(manifest: Manifest, broken: set[int]) -> dict[str, list[Source]]:
    """A source with a damaged segment gets settings that fit no run, so that it is read anew."""
    known: dict[str, list[Source]] = {}
    for source in manifest.sources.values():
        usable = source.model_copy(update={"settings": ""}) if source.number in broken else source
        known.setdefault(source.head, []).append(usable)
    return known


def _absorb(store: Transaction, outcomes: Sequence[Outcome], result: Ingested) -> list[LogFile]:
    """Returns the files that must be read again, now that one like them is stored."""
    written, postponed, void = Written(), [], set()
    reads: dict[str, Read] = {}
    for outcome in outcomes:
        written.add(outcome.written)
        postponed += outcome.postponed
        result.notes += outcome.notes
        for read in outcome.reads:
            if reads.setdefault(read.source.head or read.source.path, read) is not read:
                postponed.append(read.log)
                void.add(read.source.number)
    # If two workers added rows to one source, both lots are dropped and the files read again.
    postponed += [read.log for read in reads.values() if read.source.number in void]
    kept = [read for read in reads.values() if read.source.number not in void]
    _forget_failures(store.manifest, kept)
    result.repeated += absorb(store, kept, written, void)
    for read in kept:
        result.formats[read.source.format] += 1
        result.sources.add(read.source.number)
    return postponed


def _forget_failures(manifest: Manifest, reads: Sequence[Read]) -> None:
    """An earlier failure to read a file ends when it is read again, or is no longer there."""
    paths = {read.source.path for read in reads}
    for source in list(manifest.sources.values()):
        gone = not source.head and not LogFile(source.path, named=False).stamp()
        if not source.head and (source.path in paths or gone):
            del manifest.sources[source.number]


def _refuse_if_nothing_was_readable(manifest: Manifest, result: Ingested) -> None:
    sources = [
        manifest.sources[each] for each in sorted(result.sources) if each in manifest.sources
    ]
    if sources and not any(each.format or "archive" in (each.damage or "") for each in sources):
        raise InputError(f"{sources[0].file}: {sources[0].damage}")
