"""Reading a store as it was at one moment, whatever an ingest does meanwhile."""

import threading
import weakref
import zlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from datetime import datetime, tzinfo
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import pyarrow as pa

from gateaudit.core.buckets import width_us
from gateaudit.core.memo import Memo
from gateaudit.core.sql import TRUE, Database, Sql, all_of, call, column, null
from gateaudit.core.times import ALL_TIME, TimeRange, from_us, on_day_of, parse_time, time_of_day
from gateaudit.store.manifest import Manifest, Segment, Source, Traits, read_manifest
from gateaudit.store.plan import Probe
from gateaudit.store.saved import SavedResults
from gateaudit.store.schema import INNER_COLUMNS, OWN_MESSAGE, REJECT_COLUMNS, STORED_COLUMNS
from gateaudit.store.segments import is_intact, scan_sql
from gateaudit.store.source_facts import from_sources, source_facts, traffic_sql

# Below this, copying the rows into memory costs less than planning each query over files.
_IN_MEMORY_ROWS = 20_000
_MOST_REMEMBERED = 128
SAVES_FROM_ROWS = 100_000
"""For fewer requests, working a result out is as quick as looking it up."""


class Extent(NamedTuple):
    """How many requests there are, and their first and last arrival. With none, all are zero."""

    requests: int
    first_us: int
    last_us: int

    def bucket_us(self, most: int) -> int:
        return width_us(self.last_us - self.first_us, most)


@dataclass(frozen=True, eq=False)
class Chosen:
    """Some requests, such as one caller's, that a report is narrowed to."""

    label: str
    """It follows "requests" in a sentence, as in "from acme"."""
    ids: pa.Table
    """Has one column, `id`."""
    caller: str | None = None


class Snapshot:
    """The requests of one range of time. Threads may share one.

    Its database has `requests` and `rejects` for users, and for the library `traffic` (`requests`
    with `INNER_COLUMNS` and `time_us`), `all_rejects` and `sources`.
    """

    def __init__(
        self,
        folder: str | Path,
        time_range: TimeRange | None = None,
        manifest: Manifest | None = None,
        *,
        writable: Sequence[Path] = (),
        verify: bool = True,
        temporary: bool = False,
        chosen: Chosen | None = None,
        within: "Snapshot | None" = None,
    ) -> None:
        """Without `verify`, only segments that look changed have their checksum compared.

        `within` has these requests among its own, and counts them for this snapshot, which
        then makes its database only when a query needs it.
        """
        self.folder = Path(folder).resolve()
        self.manifest = manifest or read_manifest(Path(folder))
        self.time_range = (time_range or TimeRange()).dated(self._last_stored_us)
        self.is_temporary, self.chosen = temporary, chosen
        self._everyone: Snapshot | None = None
        self._parts = weakref.WeakSet[Snapshot]()
        verify = verify and not temporary
        self.segments, self.damaged = self._needed_segments(verify)
        if self.damaged and manifest is None:
            # A prune may have removed a segment between reading the manifest and checking it.
            self.manifest = read_manifest(Path(folder))
            self.segments, self.damaged = self._needed_segments(verify)
        self.spans = self.manifest.spans(
            [each for each in self.manifest.segments if each not in self.damaged]
        )
        """Of every source in the store, whether or not it is in the range."""
        self.columns = {name for each in self.segments for name in each.columns}
        """The columns that have a value in at least one of the opened segments."""
        self._paths = [*(self.folder / each.name for each in self.segments), *writable]
        self.memo = Memo(_MOST_REMEMBERED)
        """For results worked out from this data, which never changes."""
        requests = (each for each in self.segments if each.kind == "requests")
        self.request_segments = sorted(requests, key=lambda each: each.span)
        """A request's `segment` is a position here."""
        is_large = sum(each.rows for each in self.request_segments) >= SAVES_FROM_ROWS
        saves = is_large and not temporary and not chosen
        self.saved = SavedResults(self.folder, self.manifest) if saves else None
        self.source_facts = source_facts(self.sources, self.spans)
        self._within, self._opening = within and weakref.ref(within), threading.Lock()
        self._database = None if within else self._new_database()

    @property
    def database(self) -> Database:
        with self._opening:
            self._database = self._database or self._new_database()
            return self._database

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Snapshot, chosen=self.chosen), (self.folder, self.time_range, self.manifest)

    def close(self) -> None:
        for part in list(self._parts):
            part.close()
        self.memo.clear()
        if self._database:
            self._database.close()

    def between(self, since: datetime | None, until: datetime | None) -> "Snapshot":
        """The part of these requests within those times. None leaves an end as it is."""
        own = self.time_range
        narrower = replace(
            own,
            since=max(filter(None, (since, own.since)), default=None),
            until=min(filter(None, (until, own.until)), default=None),
        )
        return self.memo.get(("between", narrower), lambda: self._part(narrower, self.chosen, self))

    def only(self, chosen: Chosen) -> "Snapshot":
        """Just these requests. Limiters and rules still see the others, through `everyone`."""
        part = self._part(self.time_range, chosen, self)
        part._everyone = self.everyone
        return part

    def _part(
        self, time_range: TimeRange, chosen: Chosen | None, within: "Snapshot | None" = None
    ) -> "Snapshot":
        part = Snapshot(
            self.folder,
            time_range,
            self.manifest,
            verify=bool(self.damaged),
            temporary=self.is_temporary,
            chosen=chosen,
            within=within,
        )
        self._parts.add(part)
        return part

    @property
    def everyone(self) -> "Snapshot":
        """All requests of the range, whether or not some were chosen."""
        if self.chosen and self._everyone is None:
            self._everyone = self._part(self.time_range, None)
        return self._everyone or self

    def whole_store(self) -> AbstractContextManager["Snapshot"]:
        if self.time_range.since or self.time_range.until or self.chosen:
            return Snapshot(
                self.folder,
                None,
                self.manifest,
                verify=bool(self.damaged),
                temporary=self.is_temporary,
            )
        return nullcontext(self)

    def holds_in(self, wider: "Snapshot") -> Sql:
        """Whether a request of `everyone` or of `with_past` is also one of this snapshot."""
        if wider is self:
            return TRUE
        is_in_range = column("time_us") >= self.time_range.span[0]
        if (chosen := self.chosen) is None:
            return is_in_range
        ids = wider.memo.get(("ids", chosen), lambda: wider.database.table_of("chosen", chosen.ids))
        return is_in_range & ids.holds(column("id"))

    def with_past(self, memory_us: int | None) -> "Snapshot":
        """Everyone's requests, from that long before the range or from the very start."""
        if self.chosen:
            return self.everyone.with_past(memory_us)
        since = self.time_range.span[0]
        if all(first >= since for _, first, _ in self.spans.values()):
            return self
        start = None if memory_us is None else from_us(since - memory_us)
        wider = replace(self.time_range, since=start)
        return self.memo.get(
            wider, lambda: Snapshot(self.folder, wider, self.manifest, temporary=self.is_temporary)
        )

    def _needed_segments(self, verify: bool) -> tuple[list[Segment], list[Segment]]:
        """Those that are intact, and those that are not."""
        intact: list[Segment] = []
        damaged: list[Segment] = []
        for segment in self.manifest.segments:
            if any(self.time_range.touches(*part[1:]) for part in segment.parts.values()):
                is_masked = segment.masks == self.manifest.masks_version
                is_whole = is_masked and is_intact(self.folder, segment, thorough=verify)
                (intact if is_whole else damaged).append(segment)
        return intact, damaged

    def __getitem__(self, name: str) -> Sql:
        """A column of `traffic`. One that no request has is a constant NULL."""
        is_absent = name in STORED_COLUMNS and name not in self.columns
        return null(STORED_COLUMNS[name]) if is_absent else column(name)

    def probe(self, probe: Probe) -> Sql:
        """NULL where the probe found nothing, or was not captured."""
        return column(probe.column) if probe.column in self.columns else null(probe.kind)

    def captured(self, probe: Probe) -> Sql:
        """Whether the request was ingested with this probe."""
        used = self._captures
        having = [each for each in sorted(used) if probe.column in self.manifest.captures[each]]
        return TRUE if len(having) == len(used) else self["capture"].is_in(having).shared()

    @cached_property
    def _captures(self) -> set[int]:
        return {number for each in self.spans for number in self.manifest.sources[each].captures}

    def comes_from(self, wanted: Callable[[Source], bool]) -> Sql:
        numbers = [number for number in self.spans if wanted(self.manifest.sources[number])]
        return TRUE if len(numbers) == len(self.spans) else from_sources(numbers).shared()

    def usually_has(self, name: str) -> Sql:
        """Whether the request's log has this column as a rule. There may be thousands of logs."""
        return self.memo.get(
            ("usually has", name),
            lambda: self.comes_from(lambda each: each.traits.usually_has(name)),
        )

    @property
    def zone(self) -> tzinfo:
        return self.time_range.zone

    @property
    def _last_stored_us(self) -> int:
        return max((last for _, _, last in self.manifest.spans().values()), default=0)

    def moment(self, given: str | datetime, option: str) -> datetime:
        """A time as a user gave it. One without a date is on the last day of the logs."""
        if (clock := time_of_day(given)) is not None:
            return on_day_of(self._last_stored_us, clock, self.zone)
        return parse_time(given, str(self.zone), option)

    @property
    def identity(self) -> str:
        """Differs whenever the stored data does."""
        store = zlib.crc32(self.manifest.hash_key.encode())
        return f"{self.folder} {self.manifest.generation} {store}"

    @property
    def sources(self) -> list[Source]:
        return list(self.manifest.sources.values())

    @cached_property
    def traits(self) -> list[Traits]:
        """Of the sources that have requests."""
        return [self.manifest.sources[number].traits for number in self.spans]

    @cached_property
    def extent(self) -> Extent:
        if self.time_range != TimeRange() or self.chosen or not self.spans:
            counter = (self._within and self._within()) or self
            found = counter.database.row(
                "SELECT count(*), min(time_us), max(time_us) FROM traffic "
                f"WHERE {_arrived_in(self.time_range) & self.holds_in(counter)}"
            )
            return Extent(*(each or 0 for each in found.values()))
        rows, first, last = zip(*self.spans.values(), strict=True)
        return Extent(sum(rows), min(first), max(last))

    @property
    def requests(self) -> int:
        return self.extent.requests

    def _new_database(self) -> Database:
        database, sources = Database(paths=self._paths, spills=True), self.source_facts
        requests, rejects = self.request_segments, [e for e in self.segments if e.kind == "rejects"]
        opened = self.manifest.spans(requests)
        traffic = traffic_sql(
            scan_sql(self.folder, requests, STORED_COLUMNS),
            self.columns,
            [each for each in sources.to_pylist() if each["source"] in opened],
        )
        is_small = sum(each.rows for each in requests) < _IN_MEMORY_ROWS
        wanted = _arrived_in(self.time_range)
        if self.chosen:
            self._chosen_ids = database.table_of("chosen", self.chosen.ids)
            wanted &= self._chosen_ids.holds(column("id"))
        database.execute(
            f"""
            CREATE TABLE sources AS FROM facts;
            CREATE {"TABLE" if is_small else "VIEW"} traffic AS {traffic} WHERE {wanted};
            CREATE VIEW requests AS SELECT * EXCLUDE ({", ".join(INNER_COLUMNS)}, time_us)
                FROM traffic;
            CREATE VIEW all_rejects AS FROM {scan_sql(self.folder, rejects, REJECT_COLUMNS)}
                WHERE {_arrived_in(self.time_range).is_not_false()};
            CREATE VIEW rejects AS
                SELECT file, line, reason FROM all_rejects JOIN sources USING (source)
                WHERE {column("reason").ne(OWN_MESSAGE)}
            """,
            facts=sources,
        )
        return database


def _arrived_in(time_range: TimeRange) -> Sql:
    time = column("time")
    since, until = (call("make_timestamptz", each) for each in time_range.span)
    return all_of(
        [time >= since if time_range.since else TRUE, time < until if time_range.until else TRUE]
    )


def arrived_between(since_us: int, until_us: int) -> Sql:
    """Unlike a test of `time_us`, it spares the scan every other part of the store."""
    since, until = max(since_us, ALL_TIME[0]), min(until_us, ALL_TIME[1])
    return column("time").between(*(call("make_timestamptz", each) for each in (since, until)))
