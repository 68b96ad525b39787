"""Reading logs into new segments. It changes no manifest, so it can run on any machine."""

import hashlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field

from gateaudit.core.errors import InputError
from gateaudit.core.sql import Database
from gateaudit.core.times import Span
from gateaudit.ingest import unknown
from gateaudit.ingest.blocks import BlockWriter, Written
from gateaudit.ingest.capture.capturer import Capturer
from gateaudit.ingest.detect import Detected, Detector, sample
from gateaudit.ingest.formats.definition import Definition
from gateaudit.ingest.framing.lines import read_lines
from gateaudit.ingest.framing.records import MARK_REASONS, MAX_RECORD_BYTES, Mark, Records
from gateaudit.ingest.framing.tables import PARQUET_MAGIC, read_parquet
from gateaudit.ingest.inputs import STDIN, ByteStream, LogFile
from gateaudit.ingest.overlap.chunks import Overlap, chunked, continues, head_of, is_open, peek
from gateaudit.store.manifest import Source
from gateaudit.store.plan import ReadOptions
from gateaudit.store.segments import SegmentWriter

# In a plain file with more stored chunks than this, only the first and the last are compared.
_SEEK_PAST_CHUNKS = 64
_HEAD_BYTES = 1 << 16

Progress = Callable[[str, int], None]
"""Called with a file's name and the number of its bytes newly read."""


@dataclass(frozen=True)
class Job:
    logs: Sequence[tuple[int, LogFile]]
    """Each with the number that it gets if it is a new source."""
    known: dict[str, list[Source]]
    """Stored sources by their head."""
    formats: Sequence[Definition]
    options: ReadOptions
    writer: SegmentWriter
    hash_key: str
    span: Span
    threads: int | None = None


@dataclass
class Read:
    """What one file brought."""

    log: LogFile
    source: Source
    first_record: int = 0
    """Where its new records start. Any stored ones from there on are replaced."""
    replaces: int | None = None
    trusted: bool = True


@dataclass
class Outcome:
    reads: list[Read] = field(default_factory=list)
    written: Written = field(default_factory=Written)
    postponed: list[LogFile] = field(default_factory=list)
    """Files that begin like another in this job, and must be compared with it once it is stored."""
    notes: list[str] = field(default_factory=list)


def settings_digest(options: ReadOptions, formats: Sequence[Definition]) -> str:
    capture = options.capture
    described = [
        [each.model_dump_json() for each in formats] if options.log_format else None,
        options.timezone or "UTC",
        options.trusted_proxies,
        options.basic_user_is_name,
        sorted(each.column for each in capture.probes),
        sorted(each.detector for each in capture.secrets),
        capture.bodies,
    ]
    return hashlib.sha256(repr(described).encode()).hexdigest()[:12]


def read_logs(job: Job, progress: Progress | None = None) -> Outcome:
    with Database(threads=1, timezone=job.options.timezone or "UTC") as database:
        capturer = Capturer(database, job.options, job.hash_key)
        with closing(BlockWriter(capturer, job.writer, job.threads)) as blocks:
            reader = _LogReader(job, Detector(job.formats, database), blocks, progress)
            for number, log in job.logs:
                reader.read(number, log)
            reader.outcome.written = blocks.finish()
            return reader.outcome


class _LogReader:
    def __init__(
        self, job: Job, detector: Detector, blocks: BlockWriter, progress: Progress | None
    ) -> None:
        self._job, self._detector, self._blocks = job, detector, blocks
        self._progress = progress or (lambda name, size: None)
        self._settings = settings_digest(job.options, job.formats)
        self._heads: set[str] = set()
        self.outcome = Outcome()

    def read(self, number: int, log: LogFile) -> None:
        source = Source(
            number=number,
            file=log.label,
            path=log.label if log.name == STDIN else LogFile(str(log.path), log.named).label,
            stamp=log.stamp(),
            settings=self._settings,
            timezone=self._job.options.timezone,
            span=self._job.span,
        )
        stream = ByteStream(log)
        with closing(stream.chunks()) as raw:
            head = _first_bytes(raw)
            detected = self._detect(log, head)
            if detected is None:
                self._not_a_log(log, source, head, stream)
                return
            source.format, source.notes = detected.label, list(detected.layout.notes)
            source.logs_query = detected.layout.definition.logs_query
            chunks = chunked(detected.framing(itertools.chain([head], raw)))
            first, chunks = peek(chunks)
            if first is None:
                return
            source.head = head_of(first, self._job.hash_key)
            if source.head in self._heads and source.stamp:
                self.outcome.postponed.append(log)
                return
            self._heads.add(source.head)
            read = Read(log, source)
            self._store_new_records(read, detected, stream, first, chunks)
        read.source.damage = stream.damage or read.source.damage
        read.trusted = stream.trusted
        self.outcome.reads.append(read)

    def _detect(self, log: LogFile, head: bytes) -> Detected | None:
        if not head.startswith(PARQUET_MAGIC):
            return self._detector.detect(head[:_HEAD_BYTES]) or self._detector.detect(head)
        if log.name == STDIN:
            raise InputError("Parquet cannot be read from standard input: give the file's name")
        database = self._detector.database
        layout = self._detector.layout_of(
            sample(itertools.islice(read_parquet(log.path, database), 1))
        )
        if layout is None:
            return None
        return Detected(layout, lambda _: read_parquet(log.path, database), "Parquet")

    def _not_a_log(self, log: LogFile, source: Source, head: bytes, stream: ByteStream) -> None:
        formats = self._job.formats
        if stream.damage:
            source.damage = stream.damage
        elif unknown.holds_no_requests(head, formats):
            self.outcome.notes.append(f"{log.label}: the file is empty")
            return
        elif unknown.is_error_log(head) and len(self._job.logs) > 1:
            self.outcome.notes.append(f"{log.label}: skipped, as it is an error log")
            return
        elif self._job.writer.durable and unknown.is_first_line_unfinished(head):
            self.outcome.notes.append(
                f"{log.label}: its unfinished only line waits for the next run"
            )
            return
        elif log.named:
            raise InputError(f"{log.label}: {unknown.why_unknown(head, formats)}")
        else:
            source.damage = unknown.why_unknown(head, formats)
        self.outcome.reads.append(Read(log, source, trusted=False))

    def _store_new_records(
        self,
        read: Read,
        detected: Detected,
        stream: ByteStream,
        first: Records,
        chunks: Iterator[Records],
    ) -> None:
        known = self._job.known.get(read.source.head, [])
        usable = [each for each in known if each.serves(self._settings, self._job.span)]
        stale = Overlap([each for each in known if each not in usable], [])
        overlap = Overlap(usable, [])
        if detected.framing is read_lines and not stream.compressed and not stale.candidates:
            stream, chunks = _jump(overlap, stream, first) or (stream, chunks)
        record = sum(count for count, _, _ in overlap.digests)
        skipping, reported = bool(usable), 0
        for chunk in chunks:
            if stale.candidates:
                stale.advance(chunk)
            start = 0
            if overlap.advance(chunk):
                start = len(chunk)
            elif skipping:
                skipping, start = False, _resume(read, overlap, chunk)
                read.first_record = record + start
            if start < len(chunk):
                self._blocks.add(detected.layout, read.source.number, record + start, chunk[start:])
                _note_lost_text(read.source, chunk[start:])
            record += len(chunk)
            read.source.open = is_open(chunk)
            self._progress(read.log.label, stream.position - reported)
            reported = stream.position
        read.source.chunks = overlap.digests
        if skipping:
            read.first_record = record
        if stale.extended and not read.first_record:
            read.replaces = stale.extended.number
            # Narrowing an ingest must not drop what an earlier one stored.
            (since, until), (earlier, later) = read.source.span, stale.extended.span
            read.source.span = min(since, earlier), max(until, later)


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


def _jump(
    overlap: Overlap, stream: ByteStream, first: Records
) -> tuple[ByteStream, Iterator[Records]] | None:
    """Seeks to the last stored chunk of a long file, if it is where and what it should be."""
    source = max(overlap.candidates, key=lambda each: len(each.chunks), default=None)
    if not source or len(source.chunks) <= _SEEK_PAST_CHUNKS or not stream.log.stamp():
        return None
    passed = source.chunks[:-1]
    lines = sum(count for count, _, _ in passed)
    tail = ByteStream(stream.log)
    batches = read_lines(tail.chunks(lines + sum(size for _, size, _ in passed)), lines + 1)
    last, chunks = peek(chunked(batches))
    if last is None or not continues(source, 0, first):
        return None
    if not continues(source, len(passed), last):
        return None
    overlap.candidates, overlap.digests = [source], list(passed)
    return tail, chunks


def _resume(read: Read, overlap: Overlap, chunk: Records) -> int:
    """Where in this chunk the new records start, now that no source goes further."""
    stored = overlap.extended
    if stored is None or len(stored.chunks) < len(overlap.digests):
        return 0
    fresh = read.source
    read.source = stored.model_copy(deep=True)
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
    now = LogFile(source.path, named=False).stamp()
    return not (now and source.stamp and now[0] == source.stamp[0] and now[1] >= source.stamp[1])


_TOO_LONG = f"a line {MARK_REASONS[Mark.TOO_LONG]} and was not checked"


def _note_lost_text(source: Source, chunk: Records) -> None:
    """Text that was lost may have held any number of requests, so the whole source is marked."""
    marks = chunk["mark"].to_numpy()
    if Mark.TOO_LONG in marks:
        source.damage = _TOO_LONG
    elif Mark.CUT_DOCUMENT in marks:
        source.damage = "the document is cut short or broken; the records before that were kept"
