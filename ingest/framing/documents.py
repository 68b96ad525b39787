"""Records inside JSON documents of any size: arrays, envelopes and documents back to back."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gateaudit.core.arrays import Integers, flags, texts_in
from gateaudit.core.sql import Database, call, column
from gateaudit.ingest.framing.lines import read_lines
from gateaudit.ingest.framing.records import (
    MAX_RECORD_BYTES,
    Mark,
    Records,
    placeholder,
    records,
    replaced,
)
from gateaudit.ingest.inputs.streams import as_utf8

_PUNCTUATION = r"^[\s,\[\]]*$"


@dataclass(frozen=True)
class Envelope:
    """Where the records are: in arrays named `key`, inside `depth` objects."""

    key: str | None = None
    depth: int = 0

    @property
    def opening(self) -> str:
        return rf'"{self.key}"\s*:\s*\[\s*'


def find_envelope(sample: bytes, key: str) -> Envelope | None:
    found = re.search(Envelope(key).opening.encode(), sample)
    if not found:
        return None
    _, _, depths = _braces(sample[: found.start()], 0)
    return Envelope(key, int(depths[-1])) if len(depths) else None


def read_documents(chunks: Iterable[bytes], envelope: Envelope) -> Iterator[Records]:
    return _split(as_utf8(chunks), envelope)


def read_document_lines(
    chunks: Iterable[bytes], envelope: Envelope, database: Database
) -> Iterator[Records]:
    """For a document a line: a torn line is passed on whole, and spoils no other."""
    for batch in read_lines(chunks):
        text = column("text")
        holds = text.contains(f'"{envelope.key}"') if envelope.key else text.starts_with("[")
        query = f"SELECT {holds & call('json_valid', text)} FROM batch"
        whole = flags(database.arrow(query, batch=batch)[0].combine_chunks())
        documents = batch.filter(whole)
        found = [batch.filter(~whole)]
        for each in _split(["\n".join(documents["text"].to_pylist()).encode()], envelope):
            found.append(replaced(each, "line", documents["line"].take(pc.add(each["line"], -1))))
        yield pa.concat_batches(found).sort_by("line")


def _braces(data: bytes, depth: int) -> tuple[Integers, Integers, Integers]:
    """Each brace outside strings: its position, +1 or -1, and the depth after it."""
    codes = np.frombuffer(data.replace(b"\\\\", b"__").replace(b'\\"', b"__"), np.uint8)
    positions = np.flatnonzero((codes == ord('"')) | (codes == ord("{")) | (codes == ord("}")))
    quotes = codes[positions] == ord('"')
    positions = positions[~quotes & ~np.logical_xor.accumulate(quotes)]
    steps = np.where(codes[positions] == ord("{"), 1, -1)
    return positions, steps, depth + np.cumsum(steps)


def _split(chunks: Iterable[bytes], envelope: Envelope) -> Iterator[Records]:
    scanner = _Scanner(envelope)
    unread = 0
    for chunk in chunks:
        scanner.buffer += chunk.replace(b"\0", b"")
        # Waiting for the buffer to double keeps a huge record from being scanned over and over.
        if len(scanner.buffer) >= min(2 * unread, MAX_RECORD_BYTES):
            yield from scanner.take()
            unread = len(scanner.buffer)
            if unread > MAX_RECORD_BYTES:
                yield placeholder(scanner.line, Mark.CUT_DOCUMENT)
                return
    yield from scanner.take()
    if not scanner.ends_cleanly():
        yield placeholder(scanner.line, Mark.CUT_DOCUMENT)


class _Scanner:
    def __init__(self, envelope: Envelope) -> None:
        self.envelope = envelope
        self.buffer = bytearray()
        self.line = 1
        self._depth = 0
        self._in_wanted_array = False
        self._open_arrays = 0

    def take(self) -> Iterator[Records]:
        """The whole records in the buffer, which then holds only what follows them."""
        data, depth = bytes(self.buffer), self.envelope.depth
        positions, steps, depths = _braces(data, self._depth)
        starts = positions[(steps > 0) & (depths == depth + 1)]
        ends = positions[(steps < 0) & (depths == depth)][: len(starts)] + 1
        if not len(ends):
            return
        bounds = np.concatenate(([0], np.column_stack((starts[: len(ends)], ends)).ravel()))
        # Pieces alternate: the gap before an object, then the object.
        pieces = texts_in(data.replace(b"\n", b" "), bounds)
        breaks = np.flatnonzero(np.frombuffer(data, np.uint8)[: ends[-1]] == ord("\n"))
        chosen = self._choose(pieces.take(np.arange(0, len(pieces), 2)))
        yield records(self.line + np.searchsorted(breaks, bounds[chosen]), pieces.take(chosen))
        self.line += len(breaks)
        self._depth = depth
        del self.buffer[: ends[-1]]

    def _choose(self, gaps: pa.Array) -> Integers:
        if self.envelope.key is None:
            stray = ~flags(pc.match_substring_regex(gaps, _PUNCTUATION))
            for bracket, step in (("[", 1), ("]", -1)):
                self._open_arrays += step * pc.sum(pc.count_substring(gaps, bracket)).as_py()
            return np.flatnonzero(np.column_stack((stray, np.ones(len(gaps), bool))).ravel())
        opens = pc.match_substring_regex(gaps, self.envelope.opening + "$")
        follows = pc.match_substring_regex(gaps, r"^\s*,\s*$")
        wanted = pc.fill_null_forward(pc.if_else(follows, None, opens))
        inside = flags(wanted.fill_null(self._in_wanted_array))
        self._in_wanted_array = bool(inside[-1])
        return np.flatnonzero(inside) * 2 + 1

    def ends_cleanly(self) -> bool:
        rest = bytes(self.buffer)
        if self.envelope.key is None:
            still_open = self._open_arrays + rest.count(b"[") - rest.count(b"]")
            return still_open <= 0 and re.match(_PUNCTUATION.encode(), rest) is not None
        _, steps, _ = _braces(rest, 0)
        return bool(self._depth + steps.sum() == 0)
