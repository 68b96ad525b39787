"""Splitting text into numbered lines. Readers in DuckDB and Arrow drop or merge odd ones."""

from collections.abc import Iterable, Iterator

import numpy as np

from gateaudit.core.arrays import texts_in
from gateaudit.ingest.framing.records import (
    MAX_RECORD_BYTES,
    Mark,
    Records,
    placeholder,
    records,
)
from gateaudit.ingest.inputs.streams import as_utf8


def read_lines(chunks: Iterable[bytes], first_line: int = 1) -> Iterator[Records]:
    return split_lines(_with_line_feeds(as_utf8(chunks)), first_line)


def _with_line_feeds(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Excel for Mac ends lines with CR alone. Where lines end in LF, a CR is part of its line."""
    only_cr = None
    for chunk in chunks:
        if only_cr is None and (b"\n" in chunk or b"\r" in chunk[:-1]):
            only_cr = b"\n" not in chunk
        yield chunk.replace(b"\r", b"\n") if only_cr else chunk


def split_lines(chunks: Iterable[bytes], line: int = 1) -> Iterator[Records]:
    pending: list[bytes] = []
    pending_bytes = 0
    for chunk in chunks:
        # Rotation by copytruncate leaves a run of NUL bytes before the next line.
        chunk = chunk.replace(b"\0", b"")
        first_end = chunk.find(b"\n")
        if first_end >= 0 and pending_bytes + first_end > MAX_RECORD_BYTES:
            yield placeholder(line, Mark.TOO_LONG)
            chunk, pending, pending_bytes, line = chunk[first_end + 1 :], [], 0, line + 1
        end = chunk.rfind(b"\n") + 1
        if end:
            batch = _numbered(b"".join([*pending, memoryview(chunk)[:end]]), line, Mark.PLAIN)
            yield batch
            pending, pending_bytes, line = [], 0, line + len(batch)
        pending_bytes += len(chunk) - end
        pending = [*pending, chunk[end:]] if pending_bytes <= MAX_RECORD_BYTES else []
    if pending_bytes > MAX_RECORD_BYTES:
        yield placeholder(line, Mark.TOO_LONG)
    elif pending_bytes:
        yield _numbered(b"".join([*pending, b"\n"]), line, Mark.OPEN)


def _numbered(data: bytes, first_line: int, mark: Mark) -> Records:
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n")
    ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
    numbers = np.arange(len(ends))
    texts = texts_in(data.replace(b"\n", b""), np.concatenate(([0], ends - numbers)))
    return records(numbers + first_line, texts, mark)
