"""Changing a store: one writer at a time, and nothing shows until the manifest is replaced."""

import secrets
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from filelock import FileLock

from gateaudit.core.errors import StoreError
from gateaudit.store.manifest import MANIFEST, Manifest, Segment, read_manifest, write_manifest
from gateaudit.store.saved import SavedResults
from gateaudit.store.segments import SUFFIX, SegmentWriter, is_intact, read_segment

SMALL_ROWS = 50_000
MOST_SMALL_SEGMENTS = 8
# A reader that opened the store before a change may still need the segments that it replaced.
READER_GRACE_S = 900
_LOCK = "lock"


class Transaction:
    def __init__(self, folder: Path, manifest: Manifest, durable: bool) -> None:
        self.folder, self.manifest, self._durable = folder, manifest, durable
        self._committed = {each.name for each in manifest.segments}

    @property
    def writer(self) -> SegmentWriter:
        return SegmentWriter(self.folder, self.manifest.masks_version, self._durable)

    def is_intact(self, segment: Segment) -> bool:
        return segment.name not in self._committed or is_intact(self.folder, segment)

    def rewrite(
        self, segments: Iterable[Segment], keep: Callable[[pa.Table], pa.Array]
    ) -> list[Segment]:
        """The segments with only the rows to `keep`. Damaged ones are never read."""
        result = []
        for segment in segments:
            table = read_segment(self.folder, segment) if self.is_intact(segment) else None
            kept = table.filter(keep(table)) if table is not None else None
            if kept is None or len(kept) == segment.rows:
                result.append(segment)
            elif len(kept):
                result.append(self.writer.write(segment.kind, kept))
        return result

    def forget(self, sources: set[int]) -> None:
        """Removes these sources with all their rows."""
        numbers, kept = pa.array(sources, pa.int32()), []
        for segment in self.manifest.segments:
            if sources.isdisjoint(segment.parts):
                kept.append(segment)
            elif not sources.issuperset(segment.parts):
                kept += self.rewrite([segment], lambda t: pc.invert(pc.is_in(t["source"], numbers)))
        for segment in kept:
            # A damaged segment cannot be rewritten, but must no longer name them.
            segment.parts = {n: part for n, part in segment.parts.items() if n not in sources}
        self.manifest.segments = kept
        for number in sources:
            del self.manifest.sources[number]

    def commit(self, *, at_once: bool = False) -> None:
        """`at_once` deletes replaced segments without waiting for their readers."""
        manifest, now = self.manifest, time.time()
        self._merge_small_segments()
        listed = {each.name for each in manifest.segments}
        retired = manifest.retired | dict.fromkeys(self._committed - listed, now + READER_GRACE_S)
        # They stay listed for as long as they exist, so that a kill cannot leave them unnoticed.
        manifest.retired = {
            name: 0 if at_once else until
            for name, until in retired.items()
            if (self.folder / name).exists()
        }
        used = {each.reading.log_format for each in manifest.sources.values()}
        manifest.formats = {key: own for key, own in manifest.formats.items() if key in used}
        manifest.generation += 1
        if self._durable:
            SavedResults(self.folder, manifest).sweep(erasing=at_once)
        write_manifest(self.folder, manifest)
        self._committed = listed
        _sweep(self.folder, manifest)

    def _merge_small_segments(self) -> None:
        for kind in ("requests", "rejects"):
            small = [s for s in self.manifest.segments if s.kind == kind and s.rows < SMALL_ROWS]
            # A segment of large records has few rows, yet is not worth merging.
            small = [each for each in small if each.rows < SMALL_ROWS / 5 or each.size < 1 << 19]
            if len(small) <= MOST_SMALL_SEGMENTS or not self.writer.durable:
                continue
            for group in _groups([each for each in small if self.is_intact(each)]):
                tables = [read_segment(self.folder, each) for each in group]
                merged = pa.concat_tables(tables, promote_options="permissive")
                names = {each.name for each in group}
                others = [each for each in self.manifest.segments if each.name not in names]
                self.manifest.segments = [*others, self.writer.write(group[0].kind, merged)]


def _groups(segments: list[Segment]) -> Iterator[list[Segment]]:
    group: list[Segment] = []
    for position, segment in enumerate(segments, 1):
        group.append(segment)
        if sum(each.rows for each in group) >= 2 * SMALL_ROWS or position == len(segments):
            if len(group) > 1:
                yield group
            group = []


def _sweep(folder: Path, manifest: Manifest) -> None:
    """Removes what a killed or failed writer left behind, and segments past their grace."""
    keep = {each.name for each in manifest.segments}
    keep |= {name for name, until in manifest.retired.items() if until > time.time()}
    for kind in ("requests", "rejects"):
        for path in folder.glob(f"{kind}-{'[0-9a-f]' * 32}{SUFFIX}"):
            if path.name not in keep:
                with suppress(OSError):
                    path.unlink()


@contextmanager
def transaction(folder: Path, *, create: bool, durable: bool = True) -> Iterator[Transaction]:
    """Waits for any other writer. What is not committed inside is discarded."""
    folder = folder.absolute()
    try:
        if create and not (folder / MANIFEST).exists():
            _prepare(folder)
        elif not (folder / MANIFEST).exists():
            read_manifest(folder)
        with FileLock(folder / _LOCK, mode=0o600):
            if not (folder / MANIFEST).exists():
                write_manifest(folder, Manifest(hash_key=secrets.token_hex(16)))
            try:
                yield Transaction(folder, read_manifest(folder), durable)
            except BaseException:
                _sweep(folder, read_manifest(folder))
                raise
    except OSError as failure:
        raise StoreError(
            f"cannot write the store at {folder}: {failure.strerror or failure}. "
            "What it held before is unchanged"
        ) from None


def _prepare(folder: Path) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    names = {each.name for each in folder.iterdir()}
    if MANIFEST not in names and names - {_LOCK, f"{MANIFEST}.tmp"}:
        raise StoreError(f"{folder} is not a store and is not empty: choose a new folder")
    folder.chmod(0o700)
