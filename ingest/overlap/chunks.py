"""Telling how much of a log is already stored, in one pass and whatever the file is called.

A log is cut into chunks of about a megabyte, and the manifest keeps a checksum of each. A file
that starts with the same chunks as a stored source is that source, or a longer copy of it.
"""

import itertools
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gateaudit.core.arrays import offsets_of
from gateaudit.ingest.framing.lines import read_lines
from gateaudit.ingest.framing.records import Mark, Records, marks_of, replaced
from gateaudit.store.hashing import hash_of
from gateaudit.store.manifest import Source

CHUNK_BYTES = 1 << 20
_HEAD_RECORDS = 200
_TIME = re.compile(r"\d:\d\d|\d{10}", re.ASCII)

Digest = tuple[int, int, int]


def chunked(batches: Iterable[Records]) -> Iterator[Records]:
    """Cuts where only the content decides, so that a file and a longer copy are cut alike."""
    pending: list[Records] = []
    for batch in filter(len, batches):
        rest = pa.concat_batches([*pending, batch]) if pending else batch
        while len(rest):
            offsets = offsets_of(rest["text"])
            if offsets[-1] - offsets[0] + len(rest) < CHUNK_BYTES:
                break
            sizes = offsets - offsets[0] + np.arange(len(offsets))
            count = int(np.searchsorted(sizes, CHUNK_BYTES))
            yield rest[:count]
            rest = rest[count:]
        pending = [rest]
    yield from filter(len, pending)


def _content(chunk: Records) -> Records:
    """Where records have no time of their own, two days' logs may differ only in their stamps."""
    if chunk["stamp"].null_count == len(chunk):
        return chunk
    stamps, nothing = (
        chunk["stamp"].fill_null("").cast(pa.large_string()),
        pa.scalar("", pa.large_string()),
    )
    return replaced(chunk, "text", pc.binary_join_element_wise(stamps, chunk["text"], nothing))


def _text(chunk: Records) -> memoryview:
    chunk = _content(chunk)
    offsets = offsets_of(chunk["text"])
    return memoryview(chunk["text"].buffers()[2] or b"")[offsets[0] : offsets[-1]]


def is_open(chunk: Records) -> bool:
    return marks_of(chunk)[-1] in (Mark.OPEN, Mark.CUT_DOCUMENT)


def digest(chunk: Records) -> Digest:
    text = _text(chunk)
    if is_open(chunk):
        # The rest of a character that was cut in half may still come.
        text = memoryview(bytes(text).removesuffix("\ufffd".encode()))
    return len(chunk), len(text), zlib.crc32(text)


def head_of(chunk: Records, hash_key: str) -> str:
    """A hash of the first record with a time. A title or banner would be the same in many logs."""
    texts = _content(chunk[:_HEAD_RECORDS])["text"]
    timed = next((each for each in map(str, texts) if _TIME.search(each)), str(texts[0]))
    return hash_of(hash_key, timed[:4096])


def opening_of(head: bytes, hash_key: str) -> str:
    """Like `head_of`, from a file's first bytes and without knowing its format."""
    first = head[: head.find(b"\n") + 1].removesuffix(b"\n").removesuffix(b"\r")
    # Nearly always it is the first line, which then needs no decoding and splitting of the rest.
    if (
        first.isascii()
        and b"\0" not in first
        and len(first) < 4096
        and _TIME.search(first.decode())
    ):
        return hash_of(hash_key, first.decode())
    lines = next(read_lines([head[: 1 << 16]]), None)
    return head_of(lines, hash_key) if lines is not None and len(lines) else ""


def without_unanswered(batches: Iterable[Records], unanswered: list[Records]) -> Iterator[Records]:
    """A longer copy of the file would not have these records, so they are no part of a chunk."""
    for batch in filter(len, batches):
        if marks_of(batch)[0] == Mark.UNANSWERED:
            unanswered.append(batch)
        else:
            yield batch


def continues(source: Source, position: int, chunk: Records) -> bool:
    """Whether the chunk holds all that the source has at this position."""
    records, size, checksum = source.chunks[position]
    if len(chunk) < records:
        return False
    text = _text(chunk[:records])
    may_grow = source.open and position == len(source.chunks) - 1
    fits = len(text) >= size if may_grow else len(text) == size
    return fits and zlib.crc32(text[:size]) == checksum


@dataclass
class Overlap:
    """Follows a stream of chunks along the sources that begin like it."""

    candidates: Sequence[Source]
    digests: list[Digest]
    extended: Source | None = None
    """The longest source that the stream contains whole."""
    contained: set[int] = field(default_factory=set)
    """All of those."""

    def advance(self, chunk: Records) -> bool:
        """Takes the next chunk. True if a source has all of it and goes on."""
        position = len(self.digests)
        alike = [each for each in self.candidates if continues(each, position, chunk)]
        self.digests.append(digest(chunk))
        self.candidates = [each for each in alike if len(each.chunks) > position + 1]
        ending = [each for each in alike if len(each.chunks) == position + 1]
        self.contained.update(each.number for each in ending)
        if ending:
            self.extended = max(ending, key=lambda each: each.chunks[-1])
        return bool(self.candidates)


def peek(chunks: Iterator[Records]) -> tuple[Records | None, Iterator[Records]]:
    first = next(chunks, None)
    return first, itertools.chain([] if first is None else [first], chunks)
