"""Changing a store: one writer at a time, and nothing shows until the manifest is replaced."""

import secrets
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow as pa
from filelock import FileLock

from gateaudit.core.errors import StoreError
from gateaudit.store.manifest import MANIFEST, Manifest, Segment, read_manifest, write_manifest
from gateaudit.store.segments import SUFFIX, SegmentWriter, is_intact, read_segment

SMALL_ROWS = 50_000
MOST_SMALL_SEGMENTS = 8
# A reader that opened the store before a change may still need the segments that it replaced.
READER_GRACE_S = 900
_LOCK = "lock"


class Transaction:
    def __init__(self, writer: SegmentWriter, manifest: Manifest) -> None:
        self.writer, self.manifest = writer, manifest
        self.folder = writer.folder
        self._committed = {each.name for each in manifest.segments}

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

    def commit(self, *, grace_s: float = READER_GRACE_S) -> None:
        manifest, now = self.manifest, time.time()
        self._merge_small_segments()
        listed = {each.name for each in manifest.segments}
        retired = manifest.retired | dict.fromkeys(self._committed - listed, now)
        manifest.retired = {name: at for name, at in retired.items() if now - at < grace_s}
        settings = {each.settings for each in manifest.sources.values()}
        manifest.captures = {key: manifest.captures[key] for key in settings}
        manifest.generation += 1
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
    keep = {each.name for each in manifest.segments} | set(manifest.retired)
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
                yield Transaction(SegmentWriter(folder, durable), read_manifest(folder))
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
