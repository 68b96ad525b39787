"""Results that are kept beside the data, in one SQLite file. Deleting it changes only speed.

So no failure here is an error: what cannot be read is worked out again, and what cannot be written
is not kept. SQLite makes that safe under a kill, and with several writers.
"""

import sqlite3
import time
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from gateaudit.store.manifest import Manifest

FILE = "results.sqlite"
UNTIL_A_CHANGE, UNTIL_AN_ERASURE = "change", "erasure"
"""In place of a segment's name: how long a result that rests on many segments is kept."""
LEAST_ROOM_BYTES = 64 << 20
"""The results may take this much, or twice as much as the segments if that is more."""

_PATIENCE_S = 5
_COMPRESS_FROM_BYTES = 1 << 14
_ROW_BYTES = 200
_SCHEMA = """
    PRAGMA auto_vacuum = FULL;
    CREATE TABLE IF NOT EXISTS results (
        key TEXT PRIMARY KEY, owner TEXT, used_hour INTEGER, checksum INTEGER, content BLOB);
"""


class Result(NamedTuple):
    key: str
    """A digest of all that it depends on."""
    owner: str
    """The segment that it is deleted with. See also `owned_by`."""
    content: bytes


def owned_by(owners: Iterable[str]) -> str:
    """Such a result is deleted as soon as one of theirs would be."""
    return " ".join(dict.fromkeys(owners))


def packed(table: pa.Table) -> bytes:
    codec, sink = "zstd" if table.nbytes > _COMPRESS_FROM_BYTES else None, pa.BufferOutputStream()
    with pa.ipc.new_stream(
        sink, table.schema, options=pa.ipc.IpcWriteOptions(compression=codec)
    ) as out:
        out.write_table(table.combine_chunks())
    return bytes(sink.getvalue())


def unpacked(content: bytes) -> pa.Table:
    return pa.ipc.open_stream(content).read_all()


class SavedResults:
    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self._path, self._manifest = folder / FILE, manifest

    def fetch(self, keys: Collection[str]) -> dict[str, bytes]:
        """Those of them that are there, and whole."""
        found, idle, hour = dict[str, bytes](), list[tuple[int, str]](), _hour()
        query = "SELECT used_hour, checksum, content FROM results WHERE key = ?"
        with self._failing_quietly(), self._opened(create=False) as database:
            database.execute("BEGIN")
            for key in keys:
                for used_hour, checksum, content in database.execute(query, [key]):
                    if isinstance(content, bytes) and checksum == _checksum(key, content):
                        found[key] = content
                        idle += [(hour, key)] * (used_hour != hour)
            database.commit()
            if idle:
                database.executemany("UPDATE results SET used_hour = ? WHERE key = ?", idle)
        return found

    def keep(self, results: Iterable[Result]) -> None:
        rows = [(e.key, e.owner, _hour(), _checksum(e.key, e.content), e.content) for e in results]
        if not rows:
            return
        with self._failing_quietly(), self._opened(create=True) as database:
            # What a power cut spoils is worked out again, so this need not wait for the disk.
            database.execute("PRAGMA synchronous = OFF")
            database.execute("BEGIN IMMEDIATE")
            # An older reader's results may show what has been masked or pruned since.
            if _pragma(database, "user_version") <= self._manifest.generation:
                database.executemany("REPLACE INTO results VALUES (?, ?, ?, ?, ?)", rows)
                self._make_room(database)

    def _make_room(self, database: sqlite3.Connection) -> None:
        room = max(LEAST_ROOM_BYTES, 2 * sum(each.size for each in self._manifest.segments))
        if _pragma(database, "page_count") * _pragma(database, "page_size") > room:
            database.execute(
                f"""
                DELETE FROM results WHERE key IN (
                    SELECT key FROM (
                        SELECT key, sum(length(content) + {_ROW_BYTES})
                            OVER (ORDER BY used_hour DESC, rowid DESC) AS so_far
                        FROM results
                    ) WHERE so_far > {room * 2 // 3})
                """
            )

    def sweep(self, *, erasing: bool) -> None:
        """Before the manifest is written. `erasing` is for a change that masks or prunes."""
        if not erasing and not self._path.exists():
            return
        lasting = {e.name for e in self._manifest.segments}.union(
            [UNTIL_AN_ERASURE] * (not erasing)
        )
        try:
            with self._opened(create=True) as database:
                database.create_function("lasts", 1, lambda e: lasting.issuperset(str(e).split()))
                database.execute("DELETE FROM results WHERE NOT lasts(owner)")
                if erasing:
                    database.execute(f"PRAGMA user_version = {self._manifest.generation}")
        except (sqlite3.Error, UnicodeDecodeError):
            self._delete()

    @contextmanager
    def _opened(self, *, create: bool) -> Iterator[sqlite3.Connection]:
        if create:
            self._path.touch(0o600)
        uri = f"{self._path.as_uri()}?mode=rw"
        with closing(sqlite3.connect(uri, _PATIENCE_S, uri=True)) as database, database:
            database.executescript("PRAGMA secure_delete = ON;" + _SCHEMA * create)
            yield database

    @contextmanager
    def _failing_quietly(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.OperationalError, OSError):
            # It is missing, busy or read-only, or the disk is full.
            return
        except (sqlite3.DatabaseError, UnicodeDecodeError):
            with suppress(OSError):
                self._delete()

    def _delete(self) -> None:
        for name in (FILE, f"{FILE}-journal"):
            self._path.with_name(name).unlink(missing_ok=True)


def _pragma(database: sqlite3.Connection, name: str) -> int:
    return int(database.execute(f"PRAGMA {name}").fetchone()[0])


def _checksum(key: str, content: bytes) -> int:
    return zlib.crc32(content, zlib.crc32(key.encode()))


def _hour() -> int:
    return int(time.time()) // 3600
