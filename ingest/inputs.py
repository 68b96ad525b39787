"""From LOG arguments to streams of bytes: folders, globs, standard input and archives."""

import glob
import os
import re
import stat
import sys
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import webencodings

from gateaudit.core.errors import InputError

STDIN = "-"
READ_BYTES = 1 << 20
# A read that hits the damage returns nothing, so small reads save more of a cut archive.
_ARCHIVE_READ_BYTES = 1 << 14
_CODECS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}


@dataclass(frozen=True)
class LogFile:
    name: str
    named: bool
    """The user named it, as opposed to a folder or pattern that holds it."""

    shown_as: str | None = None
    descriptor: int | None = None
    """Of the file, if it is held open. It can then be read after it was moved or deleted."""

    @property
    def path(self) -> Path:
        return Path(self.name).absolute()

    @property
    def readable_path(self) -> Path:
        return self.path if self.descriptor is None else Path(f"/dev/fd/{self.descriptor}")

    @property
    def label(self) -> str:
        """The name as valid text, whatever bytes the file system holds."""
        return os.fsencode(self.shown_as or self.name).decode(errors="replace")

    def stamp(self) -> tuple[int, int, int] | None:
        """Inode, size and time of change. None for a pipe, which cannot be read twice."""
        with suppress(OSError):
            status = self.readable_path.stat()
            if self.name != STDIN and stat.S_ISREG(status.st_mode):
                return status.st_ino, status.st_size, status.st_ctime_ns
        return None


Log = str | Path | LogFile


def find_logs(
    arguments: Iterable[Log], *, skip: Path | None = None, left_out: list[str] | None = None
) -> list[LogFile]:
    """Sorted by name, so that the order of the arguments changes nothing.

    `skip` is the store's folder. `left_out` gets the other things in folders that are not read.
    """
    left_out = [] if left_out is None else left_out
    found: dict[str, LogFile] = {}
    for given in arguments:
        if isinstance(given, LogFile):
            found[f"{given.name} {given.descriptor}" if given.descriptor else given.name] = given
            continue
        argument, path = str(given), Path(given)
        if argument == STDIN or (path.exists() and not path.is_dir()):
            found[argument] = LogFile(argument, named=True)
            continue
        roots = [path] if path.is_dir() else map(Path, glob.glob(argument, recursive=True))  # noqa: PTH207
        visited = {skip} if skip else set()
        files = [file for root in roots for file in _files_in(root, visited, left_out)]
        files = [each for each in files if path.is_dir() or skip not in each.resolve().parents]
        if not files:
            problem = "the folder has no files" if path.is_dir() else "no such file or folder"
            raise InputError(f"{argument}: {problem}")
        for file in files:
            found.setdefault(str(file), LogFile(str(file), named=False))
    return sorted(found.values(), key=lambda log: log.name)


def _files_in(root: Path, visited: set[Path], left_out: list[str]) -> Iterator[Path]:
    """Links are followed. A broken one counts as a file, so that failing to read it is reported."""
    if not root.is_dir():
        if root.is_file() or not root.exists():
            yield root
        else:
            left_out.append(f"{root} (not a regular file)")
    elif root.resolve() not in visited:
        visited.add(root.resolve())
        try:
            children = sorted(root.iterdir())
        except OSError as failure:
            raise InputError(f"cannot read {root}: {failure.strerror}") from None
        for child in children:
            if not child.name.startswith("."):
                yield from _files_in(child, visited, left_out)
            elif child.resolve() not in visited:
                left_out.append(f"{child} (hidden)")


class UnreadableError(InputError):
    """A log cannot be opened."""


class ByteStream:
    """The decompressed bytes of a log. After the last chunk, `damage` says if any are missing."""

    def __init__(self, log: LogFile) -> None:
        self.log = log
        self.position = 0
        self.compressed = False
        self.damage: str | None = None
        self.trusted = True

    def chunks(self, offset: int = 0) -> Generator[bytes, None, None]:
        with ExitStack() as stack:
            file = self._open(stack)
            if offset:
                file.seek(offset)
                self.position = offset
            magic = b"" if offset else file.peek(4)
            codec = next((_CODECS[each] for each in _CODECS if magic.startswith(each)), None)
            self.compressed = codec is not None
            yield from self._decompress(file, codec) if codec else self._read(file)

    def _open(self, stack: ExitStack) -> Any:
        if self.log.name == STDIN:
            return sys.stdin.buffer
        try:
            return stack.enter_context(self.log.readable_path.open("rb"))
        except OSError as failure:
            raise UnreadableError(f"cannot read {self.log.label}: {failure.strerror}") from None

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


def names_before_rotation(name: str) -> Iterator[str]:
    """What a file or a path may have been called before it was rotated."""
    name = re.sub(r"\.(gz|zst)$", "", name)
    yield name
    for suffix in re.finditer(r"(?=([._-]\d[\d._T-]*?)(\.[A-Za-z]+)?$)", name):
        yield name[: suffix.start()] + (suffix[2] or "")
