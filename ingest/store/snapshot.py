"""Reading a store as it was at one moment, whatever an ingest does meanwhile."""

import itertools
import shutil
import tempfile
import threading
import weakref
import zlib
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeVar, cast

import duckdb
import pyarrow as pa

from gateaudit.ingest.capture.plan import Probe
from gateaudit.ingest.errors import InputError
from gateaudit.ingest.framing.records import MARK_REASONS, Mark
from gateaudit.ingest.sql import MEMORY, Connection, connect, identifier, literal
from gateaudit.ingest.store.manifest import Manifest, Segment, Source, Traits, read_manifest
from gateaudit.ingest.store.schema import REJECT_COLUMNS, STORED_COLUMNS
from gateaudit.ingest.store.segments import is_intact, scan_sql
from gateaudit.ingest.store.source_facts import source_facts, traffic_sql
from gateaudit.ingest.store.window import Window

MAX_REJECTED_SHARE = 0.01
# Below this, copying the rows into memory costs less than planning each query over files.
_IN_MEMORY_ROWS = 20_000

Row = dict[str, Any]
Value = TypeVar("Value")


@dataclass(frozen=True)
class Rejected:
    reason: str
    lines: int
    file: str
    first_line: int


class Snapshot:
    """The tables `requests`, `rejects` and `sources`. Threads may share one."""

    def __init__(
        self,
        folder: str | Path,
        window: Window | None = None,
        manifest: Manifest | None = None,
        *,
        writable: Sequence[Path] = (),
        verify: bool = True,
    ) -> None:
        """Without `verify`, only segments that look changed have their checksum compared."""
        self._verify = verify
        self.folder = Path(folder).resolve()
        self.window = window or Window()
        self.manifest = manifest or read_manifest(Path(folder))
        self.damaged = self._damaged()
        if self.damaged and manifest is None:
            # A prune may have removed a segment between reading the manifest and checking it.
            self.manifest = read_manifest(Path(folder))
            self.damaged = self._damaged()
        self._segments = [each for each in self.manifest.segments if each not in self.damaged]
        self.spans = self.manifest.spans(self._segments)
        self.columns = {name for each in self._segments for name in each.columns}
        """The columns that have a value in at least one request."""
        spill = Path(tempfile.mkdtemp(prefix="gateaudit-"))
        files = [self.folder / each.name for each in self._segments]
        self._connection = connect(spill=spill, memory=MEMORY, paths=[*files, *writable])
        self._finalizer = weakref.finalize(self, _release, self._connection, spill)
        self._derived: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, threading.Lock] = {}
        self._unwanted: list[str] = []
        self._numbers = itertools.count()
        self._create_tables()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return Snapshot, (self.folder, self.window, self.manifest)

    def close(self) -> None:
        self._finalizer()

    def _damaged(self) -> list[Segment]:
        return [
            each
            for each in self.manifest.segments
            if not is_intact(self.folder, each, thorough=self._verify)
        ]

    def cursor(self) -> Connection:
        return self._connection.cursor()

    def execute(self, sql: str) -> None:
        with self.cursor() as cursor:
            cursor.execute(sql)

    def table(self, sql: str) -> pa.Table:
        with self.cursor() as cursor:
            return cursor.sql(sql).to_arrow_table()

    def rows(self, sql: str) -> list[Row]:
        with self.cursor() as cursor:
            result = cursor.execute(sql)
            names = [each[0] for each in result.description]
            return [dict(zip(names, row, strict=True)) for row in result.fetchall()]

    def has_rows(self, source: str) -> bool:
        return bool(self.rows(f"SELECT 1 FROM {source} LIMIT 1"))

    def batches(self, sql: str, rows: int = 1 << 18) -> Iterator[pa.RecordBatch]:
        with self.cursor() as cursor:
            yield from cursor.sql(sql).to_arrow_reader(rows)

    def store_table(self, name: str, table: pa.Table, *, append: bool = False) -> None:
        """Keeps a table in this snapshot's memory, for queries to join."""
        with self.cursor() as cursor:
            cursor.register("incoming", table)
            verb = f"INSERT INTO {name}" if append else f"CREATE OR REPLACE TABLE {name} AS"
            cursor.execute(f"{verb} FROM incoming")

    def new_name(self) -> str:
        return f"derived_{next(self._numbers)}"

    def materialize(self, sql: str, owner: object | None = None) -> str:
        """Stores a query's result and returns the table's name. It goes when `owner` does."""
        name = self.new_name()
        self.execute(f"CREATE TABLE {name} AS {sql}")
        if owner is not None:
            weakref.finalize(owner, self._unwanted.append, name)
        # Dropping waits until here, since a finalizer may run in the middle of any other call.
        while self._unwanted:
            with suppress(IndexError):
                self.execute(f"DROP TABLE IF EXISTS {self._unwanted.pop()}")
        return name

    def derived(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """Computes a value once, however many threads ask. The data never changes."""
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._derived:
                self._derived[key] = make()
            return cast(Value, self._derived[key])

    def reader(self, sql: str) -> pa.RecordBatchReader:
        return self.cursor().sql(sql).to_arrow_reader(1 << 16)

    @contextmanager
    def query(self, sql: str) -> Iterator[pa.RecordBatchReader]:
        """Runs a user's SQL. DuckDB's sandbox still lets COPY overwrite a segment: only SELECT."""
        try:
            statements = duckdb.extract_statements(sql)
            if [each.type for each in statements] != [duckdb.StatementType.SELECT]:
                raise InputError("the store is read-only: give exactly one SELECT")
            yield self.reader(sql)
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            reason = " ".join(str(error).split("\n\n")[0].splitlines()[:2])
            raise InputError(f"the query failed: {reason}") from None

    def probe(self, probe: Probe) -> str:
        """SQL for the probe's value. NULL where it found nothing, or was not captured."""
        kind = "BOOLEAN" if probe.keep in ("test", "echo") else "VARCHAR"
        return identifier(probe.column) if probe.column in self.columns else f"NULL::{kind}"

    def captured(self, probe: Probe) -> str:
        """SQL: whether the request was ingested with this probe."""
        having = {key for key, columns in self.manifest.captures.items() if probe.column in columns}
        return self.comes_from(lambda source: source.settings in having)

    def comes_from(self, wanted: Callable[[Source], bool]) -> str:
        """SQL: whether the request is from such a source."""
        numbers = [str(number) for number in self.spans if wanted(self.manifest.sources[number])]
        if len(numbers) == len(self.spans):
            return "true"
        return f"source IN ({', '.join(numbers)})" if numbers else "false"

    @property
    def identity(self) -> str:
        """Differs whenever the stored data does."""
        return (
            f"{self.folder} {self.manifest.generation} "
            f"{zlib.crc32(self.manifest.hash_key.encode())}"
        )

    @property
    def sources(self) -> list[Source]:
        return list(self.manifest.sources.values())

    @property
    def traits(self) -> list[Traits]:
        """Of the sources that have requests."""
        return [self.manifest.sources[number].traits for number in self.spans]

    @cached_property
    def extent(self) -> tuple[int, int | None, int | None]:
        """Requests in the window, and their first and last arrival."""
        if self.window != Window() or not self.spans:
            found = self.rows("SELECT count(*) n, min(time_us) a, max(time_us) z FROM traffic")[0]
            return found["n"], found["a"], found["z"]
        rows, first, last = zip(*self.spans.values(), strict=True)
        return sum(rows), min(first), max(last)

    @property
    def requests(self) -> int:
        return self.extent[0]

    def count_in(self, window: Window) -> int:
        return int(self.rows(f"SELECT count(*) n FROM traffic WHERE {window.condition()}")[0]["n"])

    @cached_property
    def rejected(self) -> list[Rejected]:
        if not any(each.kind == "rejects" for each in self._segments):
            return []
        found = self.rows(
            "SELECT reason, count(*) AS lines, unnest(min({'file': file, 'first_line': line})) "
            "FROM rejects GROUP BY reason ORDER BY lines DESC, reason"
        )
        return [Rejected(**each) for each in found]

    @property
    def rejected_lines(self) -> int:
        return sum(each.lines for each in self.rejected)

    @property
    def damage(self) -> list[str]:
        """The segments that were left out. A cut log is among the `problems`."""
        found = []
        for segment in self.damaged:
            files = ", ".join(self.manifest.sources[each].file for each in list(segment.parts)[:3])
            found.append(
                f"segment {segment.name} is damaged, so its {segment.rows:,} rows were left out: "
                f"delete it and ingest {files} again"
            )
        return found

    @cached_property
    def notes(self) -> list[str]:
        """What was assumed or left over while reading, with the first file that it concerns."""
        files: dict[str, list[str]] = {}
        for source in self.sources:
            notes = list(source.notes)
            if source.traits.lacks_zone and not source.timezone:
                notes.append("its times state no zone and were read as UTC: pass --timezone if not")
            if source.waiting:
                notes.append("its last line is unfinished, and waits for the next run")
            for note in notes:
                files.setdefault(note, []).append(source.file)
        return [
            f"{names[0]}{f' and {len(names) - 1:,} more' if names[1:] else ''}: {note}"
            for note, names in files.items()
        ]

    @cached_property
    def problems(self) -> list[str]:
        """Why this data cannot prove anything clean."""
        found = self._losses(self.manifest.sources)
        if not self.requests:
            narrowed = " between --since and --until" if self.spans else ""
            found.append(f"there are no requests{narrowed}")
        return found

    def problems_of(self, sources: Collection[int]) -> list[str]:
        """The same for some sources only, so that one bad file does not fail every later ingest."""
        return self._losses(sources) if sources or self.spans else ["there are no requests"]

    def _losses(self, sources: Collection[int]) -> list[str]:
        found = [f"{s.file}: {s.damage}" for s in self.sources if s.damage and s.number in sources]
        found += self.damage
        if not self.rejected:
            return found
        counts = self.rows(
            "SELECT source, count(*) AS lines, min((line, reason)) AS first FROM all_rejects "
            f"WHERE reason <> {literal(MARK_REASONS[Mark.CHATTER])} GROUP BY source "
            "ORDER BY lines DESC"
        )
        lost = [each for each in counts if each["source"] in sources]
        lines = sum(each["lines"] for each in lost)
        total = lines + sum(span[0] for number, span in self.spans.items() if number in sources)
        if lines > MAX_REJECTED_SHARE * total:
            file, (line, reason) = self.manifest.sources[lost[0]["source"]].file, lost[0]["first"]
            found.append(
                f"{lines:,} of {total:,} lines were rejected ({lines / total:.1%}); "
                f"{file}:{line} {reason}"
            )
        return found

    def _create_tables(self) -> None:
        sources = source_facts(self.sources, self.spans)
        self.store_table("sources", sources)
        scans = {
            kind: scan_sql(self.folder, [s for s in self._segments if s.kind == kind], columns)
            for kind, columns in (("requests", STORED_COLUMNS), ("rejects", REJECT_COLUMNS))
        }
        stored = [each for each in sources.to_pylist() if each["source"] in self.spans]
        small = sum(rows for rows, _, _ in self.spans.values()) < _IN_MEMORY_ROWS
        self.execute(
            f"CREATE {'TABLE' if small else 'VIEW'} traffic AS "
            f"{traffic_sql(scans['requests'], self.columns, stored)} "
            f"WHERE {self.window.condition()};"
            "CREATE VIEW requests AS SELECT * EXCLUDE (source, record, time_us) FROM traffic;"
            f"CREATE VIEW all_rejects AS FROM {scans['rejects']};"
            "CREATE VIEW rejects AS SELECT file, line, reason FROM all_rejects "
            "JOIN sources USING (source)"
        )


def _release(connection: Connection, spill: Path) -> None:
    connection.close()
    shutil.rmtree(spill, ignore_errors=True)
