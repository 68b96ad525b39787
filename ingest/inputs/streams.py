"""The bytes of a log, decompressed and decoded."""

import io
from collections.abc import Generator, Iterable, Iterator
from typing import IO

import pyarrow as pa
import webencodings

from gateaudit.ingest.inputs.interface import Input, UnreadableError

READ_BYTES = 1 << 20
# A read that hits the damage returns nothing, so small reads save more of a cut archive.
_ARCHIVE_READ_BYTES = 1 << 14
_CODECS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}


class ByteStream:
    """The decompressed bytes of a log. After the last chunk, `damage` says if any are missing."""

    def __init__(self, log: Input) -> None:
        self.log = log
        self.position = 0
        self.compressed = False
        self.damage: str | None = None
        self.trusted = True

    def chunks(self, offset: int = 0) -> Generator[bytes, None, None]:
        with self.log.open() as file:
            try:
                yield from self._content(file, offset)
            except (OSError, UnreadableError) as failure:
                cause = failure.strerror if isinstance(failure, OSError) else failure.cause
                self.trusted = False
                self.damage = f"reading it broke off, so none of its new lines were kept: {cause}"

    def _content(self, file: io.BufferedReader, offset: int) -> Iterator[bytes]:
        if offset:
            self.position = file.seek(offset)
        magic = b"" if offset else file.peek(4)
        codec = next((_CODECS[each] for each in _CODECS if magic.startswith(each)), None)
        self.compressed = codec is not None
        return self._decompress(file, codec) if codec else self._read(file)

    def _read(self, file: IO[bytes]) -> Iterator[bytes]:
        while chunk := file.read(READ_BYTES):
            self.position += len(chunk)
            yield chunk

    def _decompress(self, file: IO[bytes], codec: str) -> Iterator[bytes]:
        stream = pa.CompressedInputStream(file, codec)
        pieces: list[bytes] = []
        try:
            while piece := stream.read(_ARCHIVE_READ_BYTES):
                pieces.append(piece)
                if len(pieces) * _ARCHIVE_READ_BYTES >= READ_BYTES:
                    self.position = file.tell() if file.seekable() else 0
                    yield b"".join(pieces)
                    pieces = []
        except (OSError, pa.ArrowException) as failure:
            self._record_damage(codec, str(failure).lower())
        yield b"".join(pieces)

    def _record_damage(self, codec: str, failure: str) -> None:
        if "truncated" in failure:
            self.damage = f"the {codec} archive is cut short; the lines before the cut were kept"
        elif "header check" in failure or "unknown frame" in failure:
            self.damage = f"the {codec} archive is followed by other bytes, which were not read"
        else:
            # A flipped bit alters text long before the checksum at the end gives it away.
            self.trusted = False
            self.damage = f"the {codec} archive is corrupt, so none of its new lines were kept"


def as_utf8(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Honours a byte-order mark and replaces bad bytes."""
    return (text.encode() for text in webencodings.iter_decode(chunks, "utf-8")[0])
