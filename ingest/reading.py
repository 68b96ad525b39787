"""Reading logs into new segments. It changes no manifest, so it can run on any machine."""

import copy
import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial

import pyarrow as pa

from gateaudit.core.errors import InputError
from gateaudit.core.sql import Database
from gateaudit.core.times import Span
from gateaudit.ingest.blocks import BlockWriter, Written
from gateaudit.ingest.capture.capturer import Capturer
from gateaudit.ingest.detection import unknown
from gateaudit.ingest.detection.detector import Detector
from gateaudit.ingest.detection.tables import HeaderLayouts, parts_by_header
from gateaudit.ingest.detection.wrapping import Detected, Wrapping
from gateaudit.ingest.formats.definition import Definition
from gateaudit.ingest.framing.lines import read_lines
from gateaudit.ingest.framing.records import MARK_REASONS, MAX_RECORD_BYTES, Mark, Records, marks_of
from gateaudit.ingest.framing.tables import PARQUET_MAGIC, read_parquet
from gateaudit.ingest.inputs.buckets import downloading_ahead, is_url
from gateaudit.ingest.inputs.files import STDIN, LogFile
from gateaudit.ingest.inputs.interface import Input, UnreadableError
from gateaudit.ingest.inputs.streams import ByteStream
from gateaudit.ingest.overlap.chunks import (
    Overlap,
    chunked,
    continues,
    head_of,
    is_open,
    opening_of,
    peek,
    without_unanswered,
)
from gateaudit.ingest.settings import ReadSettings
from gateaudit.ingest.sorting import sort_records
from gateaudit.store.manifest import Source
from gateaudit.store.plan import Capture, Reading
from gateaudit.store.segments import SegmentWriter

# In a plain file with more stored chunks than this, only the first and the last are compared.
_SEEK_PAST_CHUNKS = 64

Progress = Callable[[str, int], None]
"""Called with a file's name and the number of its bytes newly read."""


@dataclass(frozen=True)
class Job:
    logs: Sequence[tuple[int, Input]]
    """Each with the number that it gets if it is a new source."""
    known: dict[str, list[Source]]
    """Stored sources by their head."""
    settings: ReadSettings
    plan: Capture
    writer: SegmentWriter
    hash_key: str
    span: Span
    threads: int | None = None
    new_bytes: int = 0
    """About how much of the logs is not stored yet, as far as their sizes tell."""


@dataclass
class Read:
    """What one file brought."""

    log: Input
    source: Source
    first_record: int = 0
    """Where its new records start. Any stored ones from there on are replaced."""
    replaces: int | None = None
    trusted: bool = True
    contains: set[int] = field(default_factory=set)
    """Stored sources that the file holds from their first line to their last."""
    is_unchanged: bool = False

    @property
    def target(self) -> int:
        """The source that it adds to or replaces."""
        return self.source.number if self.replaces is None else self.replaces


@dataclass
class Outcome:
    reads: list[Read] = field(default_factory=list)
    written: Written = field(default_factory=Written)
    postponed: list[Input] = field(default_factory=list)
    """Files that would add the same rows as another in this job. They wait until it is stored."""
    without_requests: list[Input] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def read_logs(job: Job, progress: Progress | None = None) -> Outcome:
    with ExitStack() as resources:
        reader = _LogReader(job, resources, progress)
        logs = resources.enter_context(closing(downloading_ahead([log for _, log in job.logs])))
        for (number, _), log in zip(job.logs, logs, strict=True):
            reader.read(number, log)
        outcome = reader.finish()
    # Arrow keeps the blocks' memory for a while, though it is DuckDB that needs it next.
    pa.default_memory_pool().release_unused()
    return outcome


@dataclass(frozen=True)
class _Pipeline:
    """What reads all the logs that share their settings."""

    detector: Detector
    headers: HeaderLayouts
    blocks: BlockWriter


class _MustWaitError(Exception):
    """Another file of this job is already adding to the same source."""


class _LogReader:
    def __init__(self, job: Job, resources: ExitStack, progress: Progress | None) -> None:
        self._job, self._resources = job, resources
        self._progress = progress or (lambda name, size: None)
        self._pipelines: dict[Reading, _Pipeline] = {}
        self._claimed: set[Hashable] = set()
        self._outcome = Outcome()

    def finish(self) -> Outcome:
        for each in self._pipelines.values():
            self._outcome.written.add(each.blocks.finish())
        return self._outcome

    def _pipeline(self, reading: Reading) -> _Pipeline:
        if reading not in self._pipelines:
            job, keep = self._job, self._resources.enter_context
            zone = reading.timezone or "UTC"
            database = keep(Database(threads=1, timezone=zone, plans_quickly=True))
            capturer = Capturer(database, reading, job.plan, job.hash_key)
            detector = Detector(job.settings.formats(reading), database)
            sort = partial(sort_records, capturer=capturer, finder=detector.finder)
            blocks = BlockWriter(sort, job.writer, job.settings.capture, job.threads, job.new_bytes)
            keep(closing(blocks))
            self._pipelines[reading] = _Pipeline(detector, HeaderLayouts(detector.finder), blocks)
        return self._pipelines[reading]

    def read(self, number: int, log: Input) -> None:
        source = Source(
            number=number, file=log.label, path=log.location, stamp=log.stamp(), span=self._job.span
        )
        try:
            self._read(Read(log, source))
        except _MustWaitError:
            self._outcome.postponed.append(log)
        except UnreadableError as error:
            if log.named:
                raise
            source.damage = f"it cannot be read: {error.cause}"
            self._outcome.reads.append(Read(log, source, trusted=False))

    def _read(self, read: Read) -> None:
        job, log, source = self._job, read.log, read.source
        stream, unanswered = ByteStream(log), list[Records]()
        with closing(stream.chunks()) as raw:
            head = _first_bytes(raw)
            source.opening = opening_of(head, job.hash_key) if job.writer.durable else ""
            source.reading = job.settings.reading_of(source.path, source.opening)
            source.captures = [job.settings.capture]
            pipeline = self._pipeline(source.reading)
            detected = _detect(pipeline.detector, log, head)
            if detected is None:
                self._not_a_log(read, head, stream, pipeline.detector.finder.formats)
                return
            source.format = detected.label
            source.logs_query = detected.layout.definition.logs_query
            batches = detected.records(
                itertools.chain([head], raw), pipeline.detector.finder.database
            )
            if detected.layout.definition.halves:
                batches = without_unanswered(batches, unanswered)
            first, chunks = peek(chunked(batches))
            if first is None:
                return
            source.head = head_of(first, job.hash_key)
            self._store_new_records(read, pipeline, detected, stream, first, chunks)
        if not read.is_unchanged:
            read.source.unanswered = bool(unanswered)
            for batch in unanswered:
                pipeline.blocks.add(detected.layout, read.source.number, read.source.records, batch)
        read.source.damage = stream.damage or read.source.damage
        read.trusted = stream.trusted
        self._outcome.reads.append(read)

    def _not_a_log(
        self, read: Read, head: bytes, stream: ByteStream, formats: Sequence[Definition]
    ) -> None:
        log = read.log

        def skip(why: str) -> None:
            self._outcome.notes.append(f"{log.label}: {why}")
            self._outcome.without_requests.append(log)

        if stream.damage:
            read.source.damage = stream.damage
        elif unknown.holds_no_requests(head, formats):
            return skip("the file is empty")
        elif unknown.is_error_log(head) and len(self._job.logs) > 1:
            return skip("skipped, as it is an error log")
        elif self._job.writer.durable and unknown.is_first_line_unfinished(head):
            return skip("its unfinished only line waits for the next run")
        elif log.named:
            raise InputError(f"{log.label}: {unknown.why_unknown(head, formats)}")
        else:
            read.source.damage = unknown.why_unknown(head, formats)
        read.trusted = False
        return self._outcome.reads.append(read)

    def _claim(self, read: Read, target: Hashable) -> None:
        """A pipe cannot wait. Its repeats are then found row by row."""
        if target in self._claimed and read.log.stamp():
            raise _MustWaitError
        self._claimed.add(target)

    def _store_new_records(
        self,
        read: Read,
        pipeline: _Pipeline,
        detected: Detected,
        stream: ByteStream,
        first: Records,
        chunks: Iterator[Records],
    ) -> None:
        job = self._job
        known = [each for each in job.known.get(read.source.head, []) if continues(each, 0, first)]
        usable = [each for each in known if serves(each, job.settings, job.span)]
        stale = Overlap([each for each in known if each not in usable], [])
        overlap = Overlap(usable, [])
        for each in stale.candidates:
            self._claim(read, each.number)
        if detected.is_plain and not stream.compressed and not stale.candidates:
            chunks = _jump(overlap, stream, first) or chunks
        record = sum(count for count, _, _ in overlap.digests)
        skipping, reported, layout = bool(usable), 0, detected.layout
        for chunk in chunks:
            if stale.candidates:
                stale.advance(chunk)
            start = 0
            if overlap.advance(chunk):
                start = len(chunk)
            elif skipping:
                skipping, start = False, _resume(read, overlap, chunk)
                read.first_record = record + start
                read.is_unchanged = start == len(chunk)
            if not usable and not record:
                self._claim(read, overlap.digests[0])
            if start < len(chunk):
                if read.is_unchanged or read.first_record == record + start:
                    self._claim(read, read.source.number)
                read.is_unchanged = False
                _note_lost_text(read.source, marks_of(chunk)[start:])
            start += record
            for header, part in parts_by_header(chunk):
                layout = pipeline.headers.under(header, part, layout) if header else layout
                if (stored := max(start - record, 0)) < len(part):
                    new = part[stored:] if stored else part
                    pipeline.blocks.add(layout, read.source.number, record + stored, new)
                record += len(part)
            read.source.open = is_open(chunk)
            self._progress(read.log.label, stream.position - reported)
            reported = stream.position
        read.source.chunks = overlap.digests
        read.contains = (overlap.contained | stale.contained) - {read.source.number}
        if skipping:
            read.first_record = record
        if not read.is_unchanged and job.settings.capture not in read.source.captures:
            read.source.captures.append(job.settings.capture)
        if stale.extended and not read.first_record:
            read.replaces = stale.extended.number
            # Narrowing an ingest must not drop what an earlier one stored.
            (since, until), (earlier, later) = read.source.span, stale.extended.span
            read.source.span = min(since, earlier), max(until, later)


def serves(source: Source, settings: ReadSettings, span: Span) -> bool:
    """Whether the source's stored rows make reading its lines again needless."""
    return settings.is_settled(source) and source.span[0] <= span[0] and span[1] <= source.span[1]


def _detect(detector: Detector, log: Input, head: bytes) -> Detected | None:
    if not head.startswith(PARQUET_MAGIC):
        try:
            return detector.detect(head)
        except InputError as error:
            raise InputError(f"{log.label}: {error}") from None
    if log.name == STDIN:
        raise InputError("Parquet cannot be read from standard input: give the file's name")
    rows = partial(read_parquet, log.open, detector.finder.database)
    first = next(rows(), None)
    return first and detector.inside(Wrapping(lambda chunks, stamps: rows(), "Parquet"), first)


def _first_bytes(raw: Iterator[bytes]) -> bytes:
    """Enough to hold a whole record, unless that is past the limit."""
    parts: list[bytes] = []
    size = 0
    for chunk in raw:
        chunk = chunk if parts else chunk.lstrip(b"\0")
        parts += [chunk] if chunk else []
        size += len(chunk)
        if b"\n" in chunk or size > MAX_RECORD_BYTES or chunk.count(b"},") > 100:
            # One more, so that damage soon after the start is known before the format is judged.
            return b"".join([*parts, next(raw, b"")])
    return b"".join(parts)


def _jump(overlap: Overlap, stream: ByteStream, first: Records) -> Iterator[Records] | None:
    """Seeks to the last stored chunk of a long file, if it is where and what it should be."""
    source = max(overlap.candidates, key=lambda each: len(each.chunks), default=None)
    if not source or len(source.chunks) <= _SEEK_PAST_CHUNKS or not stream.log.stamp():
        return None
    passed = source.chunks[:-1]
    lines = sum(count for count, _, _ in passed)
    batches = read_lines(stream.chunks(lines + sum(size for _, size, _ in passed)), lines + 1)
    last, chunks = peek(chunked(batches))
    if last is None or not continues(source, 0, first):
        return None
    if not continues(source, len(passed), last):
        return None
    overlap.candidates, overlap.digests = [source], list(passed)
    return chunks


def _resume(read: Read, overlap: Overlap, chunk: Records) -> int:
    """Where in this chunk the new records start, now that no source goes further."""
    stored = overlap.extended
    if stored is None or len(stored.chunks) < len(overlap.digests):
        return 0
    fresh = read.source
    read.source = copy.deepcopy(stored)
    changed = overlap.digests[-1] != stored.chunks[-1] or is_open(chunk) != stored.open
    if changed or _has_moved(stored) or stored.path == fresh.path:
        read.source.file, read.source.path, read.source.stamp = fresh.file, fresh.path, fresh.stamp
    if changed and stored.damage != _TOO_LONG:
        read.source.damage = None
    if changed:
        read.source.waiting = False
    return stored.chunks[-1][0] - (stored.open and changed)


def _has_moved(source: Source) -> bool:
    """After rotation the old name holds another log, so `file:line` must follow the content."""
    if is_url(source.path):
        return False
    now = LogFile(source.path, named=False).stamp()
    return not (now and source.stamp and now[0] == source.stamp[0] and now[1] >= source.stamp[1])


_TOO_LONG = f"a line {MARK_REASONS[Mark.TOO_LONG]} and was not checked"


def _note_lost_text(source: Source, marks: bytes) -> None:
    """Text that was lost may have held any number of requests, so the whole source is marked."""
    if Mark.TOO_LONG in marks:
        source.damage = _TOO_LONG
    elif Mark.CUT_DOCUMENT in marks:
        source.damage = "the document is cut short or broken; the records before that were kept"
