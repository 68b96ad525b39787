"""The list of a store's sources and segments. Readers ignore any file that it does not list."""

import os
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from gateaudit.core.errors import StoreError
from gateaudit.core.times import ALL_TIME, Span

FORMAT_VERSION = 1
MANIFEST = "manifest.json"

Kind = Literal["requests", "rejects"]


class _Entry(BaseModel):
    model_config = ConfigDict(defer_build=True)


class Traits(_Entry):
    """Facts that no single line shows, such as whether its file logs credentials at all."""

    resolution_us: int = 60_000_000
    lacks_zone: bool = False
    only_end_known: bool = False
    has_credentials: bool = False
    has_bodies: bool = False
    request_headers: set[str] = set()
    response_headers: set[str] = set()

    def __or__(self, other: "Traits") -> "Traits":
        merged = {name: value | getattr(other, name) for name, value in self}
        return Traits(**merged | {"resolution_us": min(self.resolution_us, other.resolution_us)})


class Source(_Entry):
    """One log, known by its content under whatever name it comes."""

    number: int
    file: str
    path: str
    stamp: tuple[int, int, int] | None = None
    format: str = ""
    logs_query: bool = True
    timezone: str | None = None
    settings: str = ""
    head: str = ""
    chunks: list[tuple[int, int, int]] = []
    """Records, bytes and checksum of each part, to tell how much of a file is already stored."""
    open: bool = False
    """Its last record had no line end, so it is read again if the file grows."""
    waiting: bool = False
    """That last record could not be read yet, and was left for the next run."""
    damage: str | None = None
    notes: list[str] = []
    traits: Traits = Field(default_factory=Traits)
    span: Span = ALL_TIME
    """Only the requests that arrived within this were stored."""
    pruned: Span | None = None

    def serves(self, settings: str, span: Span) -> bool:
        """Whether its rows are what reading it again in this way would give."""
        return self.settings == settings and self.span[0] <= span[0] and span[1] <= self.span[1]

    @property
    def records(self) -> int:
        return sum(count for count, _, _ in self.chunks)


class Segment(_Entry):
    name: str
    kind: Kind
    size: int
    checksum: int
    written_ns: int
    columns: list[str]
    parts: dict[int, tuple[int, int, int]]
    """For each source: rows, first and last arrival."""

    @property
    def rows(self) -> int:
        return sum(rows for rows, _, _ in self.parts.values())


class Manifest(_Entry):
    version: int = FORMAT_VERSION
    hash_key: str
    generation: int = 0
    next_source: int = 0
    sources: dict[int, Source] = {}
    segments: list[Segment] = []
    captures: dict[str, list[str]] = {}
    """For each digest of settings, the probe columns that were captured under it."""
    retired: dict[str, float] = {}
    """Segments that readers may still hold, and when they were replaced."""

    def spans(self, segments: list[Segment] | None = None) -> dict[int, tuple[int, int, int]]:
        """For each source with requests: rows, first and last arrival."""
        spans: dict[int, tuple[int, int, int]] = {}
        for segment in self.segments if segments is None else segments:
            for number, (rows, first, last) in segment.parts.items():
                if segment.kind == "requests":
                    known = spans.get(number, (0, first, last))
                    spans[number] = (known[0] + rows, min(known[1], first), max(known[2], last))
        return spans


class _Version(_Entry):
    version: int


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    try:
        content = path.read_bytes()
        version = _Version.model_validate_json(content).version
        if version <= FORMAT_VERSION:
            return Manifest.model_validate_json(content)
    except (FileNotFoundError, NotADirectoryError):
        raise StoreError(f"no store at {folder}: give a LOG, or run `gateaudit ingest`") from None
    except OSError as failure:
        raise StoreError(f"cannot read {path}: {failure.strerror}") from None
    except ValidationError:
        raise StoreError(f"{path} is damaged: restore it, or ingest into a new store") from None
    raise StoreError(
        f"the store at {folder} has format version {version}, newer than this gateaudit's "
        f"{FORMAT_VERSION}: upgrade gateaudit"
    )


def write_manifest(folder: Path, manifest: Manifest) -> None:
    """Atomic: after a crash the store is the old one or the new one."""
    draft = folder / f"{MANIFEST}.tmp"
    write_private(draft, manifest.model_dump_json().encode())
    draft.replace(folder / MANIFEST)
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)


def write_private(path: Path, content: bytes | memoryview, *, durable: bool = True) -> None:
    with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(content)
        if durable:
            file.flush()
            os.fsync(file.fileno())
