"""The list of a store's sources and segments. Readers ignore any file that it does not list."""

import json
import os
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict

from gateaudit.core.errors import StoreError
from gateaudit.core.times import ALL_TIME, Span
from gateaudit.store import format_1
from gateaudit.store.plan import Capture, Reading

FORMAT_VERSION = 2
MANIFEST = "manifest.json"

COUNTED_COLUMNS = ("time", "status", "method", "path")

Spans = dict[int, tuple[int, int, int]]
"""For each source: rows, first and last arrival."""
Kind = Literal["requests", "rejects"]


class _Entry(BaseModel):
    model_config = ConfigDict(defer_build=True)


_AS_DETECTED = Reading()


# Plain dataclasses, since a folder can have ten thousand sources and models are slow to change.
@dataclass
class Traits:
    """Facts that no single line shows, such as whether its file logs credentials at all."""

    resolution_us: int = 60_000_000
    lacks_zone: bool = False
    only_end_known: bool = False
    has_credentials: bool = False
    has_bodies: bool = False
    request_headers: set[str] = field(default_factory=set)
    response_headers: set[str] = field(default_factory=set)
    mapped_fields: set[str] = field(default_factory=set)
    """Those that the user's mapping names and the log has."""
    filled: Counter[str] = field(default_factory=Counter)
    """In how many requests each of `COUNTED_COLUMNS`, and each probed field, has a value."""

    def __or__(self, other: "Traits") -> "Traits":
        merged = {name: value | getattr(other, name) for name, value in vars(self).items()}
        merged["resolution_us"] = min(self.resolution_us, other.resolution_us)
        merged["filled"] = self.filled + other.filled
        return Traits(**merged)

    def usually_has(self, name: str) -> bool:
        """Whether a request without this column is an odd one, rather than one not logged whole."""
        lacking = self.filled["time"] - self.filled[name]
        return lacking <= max(self.filled["time"] / 10, min(3, self.filled[name]))


@dataclass
class Source:
    """One log, known by its content under whatever name it comes."""

    number: int
    file: str
    path: str
    stamp: tuple[int, int, int] | None = None
    format: str = ""
    logs_query: bool = True
    reading: Reading = _AS_DETECTED
    captures: list[int] = field(default_factory=list)
    """The entries of the manifest's `captures` that its rows were read under."""
    format_1_settings: str = ""
    """Store format 1 kept only this digest of the reading. It stays until that is recovered."""
    head: str = ""
    """A hash of its first record with a time."""
    opening: str = ""
    """The same of its first line with a time, which can be found without knowing its format."""
    chunks: list[tuple[int, int, int]] = field(default_factory=list)
    """Records, bytes and checksum of each part, to tell how much of a file is already stored."""
    open: bool = False
    """Its last record had no line end, so it is read again if the file grows."""
    unanswered: bool = False
    """It has rows after its last record: requests whose answers the log did not have yet."""
    waiting: bool = False
    """That last record could not be read yet, and was left for the next run."""
    damage: str | None = None
    notes: list[str] = field(default_factory=list)
    traits: Traits = field(default_factory=Traits)
    span: Span = ALL_TIME
    """Only the requests that arrived within this were stored."""
    pruned: Span | None = None
    pruned_samples: list[tuple[int, str]] = field(default_factory=list)
    """The time and a hash of some pruned requests, to recognise them if they come again."""
    shares_rows: bool = False
    """Some of its requests are stored under another source that has them too."""
    incomplete: bool = False
    """It has lost rows, and is read again when it is next ingested."""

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
    masks: int = 0
    """The `masks_version` that was applied to it. 0 is a segment of store format 1."""
    parts: Spans

    @property
    def rows(self) -> int:
        return sum(rows for rows, _, _ in self.parts.values())

    @property
    def span(self) -> Span:
        """Its first and last arrival."""
        _, firsts, lasts = zip(*self.parts.values(), strict=True)
        return min(firsts), max(lasts)


class Manifest(_Entry):
    version: int = FORMAT_VERSION
    hash_key: str
    generation: int = 0
    next_source: int = 0
    sources: dict[int, Source] = {}
    segments: list[Segment] = []
    plan: Capture = Capture()
    """What every ingest captures and masks. It only grows."""
    captures: list[list[str]] = []
    """The probe columns of each version of the plan. A row's `capture` is a position here."""
    masks_version: int = 1
    """Rises with each new secret in the plan, and with each release that masks more."""
    masks_release: int = 0
    """Which release's built-in masks are part of that."""
    formats: dict[str, list[str]] = {}
    """Users' own log formats as JSON, by a digest."""
    idle_objects: dict[str, tuple[tuple[int, int, int], int | None]] = {}
    """Objects in buckets that brought nothing new: their stamp, and the source that they repeat."""
    retired: dict[str, float] = {}
    """Segments that were replaced, and until when readers may still hold them."""

    def spans(self, segments: list[Segment] | None = None) -> Spans:
        """For each source with requests: rows, first and last arrival."""
        spans: Spans = {}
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
        # Reading the version alone would parse a long manifest twice.
        is_current = content.startswith(b'{"version":%d,' % FORMAT_VERSION)
        version = FORMAT_VERSION if is_current else _Version.model_validate_json(content).version
        if version == 1:
            return Manifest.model_validate(format_1.as_format_2(json.loads(content)))
        if version <= FORMAT_VERSION:
            return Manifest.model_validate_json(content)
    except (FileNotFoundError, NotADirectoryError):
        raise StoreError(f"no store at {folder}: give a LOG, or run `gateaudit ingest`") from None
    except OSError as failure:
        raise StoreError(f"cannot read {path}: {failure.strerror}") from None
    except (ValueError, KeyError, TypeError):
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
