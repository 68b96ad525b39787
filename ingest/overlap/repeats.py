"""Finding new rows that the store already has from another file.

Lines that are merely identical stay separate requests: two nodes can log the same line. Rows are
the same only if they share the gateway's id, or lie in a long run that another file has too.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from gateaudit.core.sql import Database, Table, any_of, column
from gateaudit.core.times import ALL_TIME
from gateaudit.core.units import HOUR, MINUTE
from gateaudit.ingest.inputs.files import names_before_rotation
from gateaudit.ingest.overlap.pruned import pruned_again, pruned_within
from gateaudit.store.manifest import Manifest, Segment, Source, Spans
from gateaudit.store.plan import Reading
from gateaudit.store.schema import STORED_COLUMNS
from gateaudit.store.segments import scan_sql
from gateaudit.store.transaction import Transaction

# A shared run must span this many distinct times. Fewer could be one client that repeats itself.
SHARED_RUN_TIMES = 10
# Under one name there is one writer, and its next file cannot go back in time.
_SHARED_RUN_TIMES_UNDER_ONE_NAME = 2
_MOST_ALIGNMENTS = 50
_COMPARED = (
    "time",
    "request_id",
    "method",
    "path",
    "query",
    "status",
    "duration_ms",
    "response_bytes",
    "client_ip",
    "token",
    "caller",
)
# Zones differ by whole quarters of an hour, and by up to 26 hours.
_QUARTER_US, _MOST_SHIFT_US = 15 * MINUTE, 26 * HOUR

Ranges = list[tuple[int, int, int]]
"""Source, first record and last record."""


@dataclass
class Repeats:
    new: Ranges = field(default_factory=list)
    stored: Ranges = field(default_factory=list)
    """Stored rows that give way to new ones, which were read with a newer plan or other options."""


@dataclass(frozen=True)
class _Comparison:
    old: set[int]
    new: set[int]
    compared: tuple[str, ...] = _COMPARED
    reach_us: int = 0
    """How far apart in time two readings of one line can be."""


def find_repeats(
    store: Transaction, new: Sequence[Segment], forked: set[int], replacing: set[int]
) -> Repeats:
    """`forked` are new sources whose beginning was skipped as that of a stored one.

    `replacing` are those that take the place of a stored source.
    """
    manifest, found = store.manifest, Repeats()
    new = [each for each in new if each.kind == "requests"]
    old_spans, new_spans = manifest.spans(), manifest.spans(new)
    crowded = _overlapping_sources(old_spans, new_spans)
    comparisons = list(_across_readings(manifest, old_spans, new_spans))
    comparisons += [_Comparison(crowded, crowded)] if crowded else []
    since = min((first for _, first, _ in new_spans.values()), default=0)
    pruned = pruned_within(manifest.sources.values(), -1, since, ALL_TIME[1])
    revived = {
        number: span
        for number, span in new_spans.items()
        if (number in replacing and manifest.sources[number].pruned)
        or pruned_within(pruned, number, *span[1:])
    }
    if not comparisons and not revived:
        return found
    files = [store.folder / each.name for each in (*manifest.segments, *new)]
    with Database(paths=files, spills=True) as database:
        if revived:
            own = [each for each in new if not revived.keys().isdisjoint(each.parts)]
            scan = scan_sql(store.folder, own, STORED_COLUMNS)
            rows = database.view_of("new_rows", f"SELECT *, epoch_us(time) AS time_us FROM {scan}")
            was_pruned = pruned_again(database, manifest, rows, revived, replacing)
            found.new += _ranges(database, f"SELECT source, record FROM {rows} WHERE {was_pruned}")
        for comparison in comparisons:
            candidates = _candidates(database, store, new, comparison)
            shared = _shared_runs(database, candidates, manifest, forked)
            shared.new += _ranges(database, _same_ids_sql(candidates, found.stored + shared.stored))
            for number, _, _ in shared.new + shared.stored:
                manifest.sources[number].shares_rows = True
            found.new += shared.new
            found.stored += shared.stored
    return found


def _ranges(database: Database, rows: str) -> Ranges:
    """Joins the records that follow each other."""
    found = database.rows(
        f"""
        SELECT source, min(record), max(record)
        FROM (SELECT *, record - row_number() OVER (ORDER BY source, record) AS run FROM ({rows}))
        GROUP BY source, run
        """
    )
    return [(source, first, last) for source, first, last in map(dict.values, found)]


def _across_readings(manifest: Manifest, old: Spans, new: Spans) -> Iterator[_Comparison]:
    """Other options give the same line other values, so only the rest of them can be compared."""

    def by_reading(spans: Spans) -> dict[tuple[Reading, str], set[int]]:
        groups = defaultdict(set)
        for number in spans:
            groups[manifest.sources[number].reading, manifest.sources[number].format].add(number)
        return groups

    for ((before, was_read_as), earlier), ((now, is_read_as), later) in itertools.product(
        by_reading(old).items(), by_reading(new).items()
    ):
        compared = dict(zip(_COMPARED, _COMPARED, strict=True))
        if before.timezone != now.timezone:
            compared["time"] = f"epoch_us(time) % {_QUARTER_US}"
        if before.trusted_proxies != now.trusted_proxies:
            del compared["client_ip"]
        if before.basic_user_is_name != now.basic_user_is_name:
            del compared["caller"]
        # A later release may find a wrapper that an earlier one took for part of the line.
        is_reread = before == now and was_read_as != is_read_as
        if before.log_format != now.log_format or is_reread:
            # Two gateways in a row log the same requests, so this is only for a file's own past.
            paths = {manifest.sources[each].path for each in later}
            earlier = {each for each in earlier if manifest.sources[each].path in paths}
            compared = {name: name for name in ("method", "path", "query", "status")}
        since = min(new[each][1] for each in later) - _MOST_SHIFT_US
        until = max(new[each][2] for each in later) + _MOST_SHIFT_US
        earlier = {each for each in earlier if old[each][1] <= until and old[each][2] >= since}
        if (before != now or is_reread) and earlier:
            yield _Comparison(earlier, later, tuple(compared.values()), _MOST_SHIFT_US)


def _candidates(
    database: Database, store: Transaction, new: Sequence[Segment], comparison: _Comparison
) -> Table:
    """Of two equal rows the one with the lower `age` stays: stored rows, then the earlier file."""
    manifest = store.manifest
    new = [each for each in new if not comparison.new.isdisjoint(each.parts)]
    spans = manifest.spans(new).values()
    since = min(first for _, first, _ in spans) - comparison.reach_us
    until = max(last for _, _, last in spans) + comparison.reach_us
    old = [
        each
        for each in manifest.segments
        if each.kind == "requests"
        and any(
            n in comparison.old and a <= until and z >= since for n, (_, a, z) in each.parts.items()
        )
        and store.is_intact(each)
    ]

    def rows(segments: Sequence[Segment], sources: set[int], age: str) -> str:
        # Without the time, a run must show itself by having many different requests.
        is_timed = "request_id" in comparison.compared
        return f"""
            SELECT source, record, {age} AS age,
                hash({", ".join(comparison.compared)}) AS signature,
                {"epoch_us(time)::UBIGINT" if is_timed else "signature"} AS variety,
                {is_timed} AND request_id IS NOT NULL AS has_id
            FROM {scan_sql(store.folder, segments, STORED_COLUMNS)}
            WHERE {column("source").is_in(sorted(sources))}
        """

    both = f"{rows(old, comparison.old, '-1')} UNION ALL {rows(new, comparison.new, 'source')}"
    return database.table_of("candidates", both)


def _overlapping_sources(old: Spans, new: Spans) -> set[int]:
    """Sources in any stretch of time that holds new rows and more than one source."""
    spans = [(a, z, n, False) for n, (_, a, z) in old.items()]
    spans += [(a, z, n, True) for n, (_, a, z) in new.items()]
    groups: list[list[tuple[int, bool]]] = []
    end = None
    for first, last, number, is_new in sorted(spans):
        if end is None or first > end:
            groups.append([])
        groups[-1].append((number, is_new))
        end = last if end is None else max(end, last)
    found: set[int] = set()
    for group in groups:
        numbers = {number for number, _ in group}
        if len(numbers) > 1 and any(is_new for _, is_new in group):
            found |= numbers
    return found


def _same_ids_sql(candidates: Table, giving_way: Ranges) -> str:
    gone = any_of(
        column("source").eq(source) & column("record").between(first, last) & (column("age") < 0)
        for source, first, last in giving_way
    )
    return f"""
        WITH keepers AS (
            SELECT signature, arg_min(source, age) AS keeper
            FROM {candidates}
            WHERE has_id AND {~gone}
            GROUP BY signature HAVING min(source) <> max(source)
        )
        SELECT source, record
        FROM {candidates} JOIN keepers USING (signature)
        WHERE age >= 0 AND source <> keeper
    """


def _shared_runs(
    database: Database, candidates: Table, manifest: Manifest, forked: set[int]
) -> Repeats:
    """A copy of part of a log, or logs joined end to end: one file starts inside the other."""
    alignments = database.table_of(
        "alignments",
        f"""
        WITH starts AS (
            SELECT source, age, min(record, 2) AS records,
                arg_min(signature, record, 2) AS signatures
            FROM {candidates}
            GROUP BY source, age
        ), places AS (
            SELECT a.source, a.age, b.source AS other, b.age AS other_age,
                b.record - a.records[1] AS shift, a.records[2] AS next_record,
                a.signatures[2] AS next_signature
            FROM starts a
            JOIN {candidates} b
                ON a.signatures[1] = b.signature AND a.source <> b.source AND a.age <> b.age
        ), pairs AS (
            SELECT if(p.age > other_age, p.source, other) AS later,
                if(p.age > other_age, other, p.source) AS earlier,
                if(p.age > other_age, p.shift, -p.shift) AS shift,
                bool_and(coalesce(next.signature = next_signature, true)) AS goes_on
            FROM places p
            LEFT JOIN {candidates} next
                ON next.source = other AND next.record = next_record + p.shift
            GROUP BY ALL
        )
        -- Many logs can start with the same line, so those that also go on alike come first.
        SELECT later, earlier, shift
        FROM pairs
        QUALIFY row_number()
            OVER (PARTITION BY later ORDER BY goes_on DESC, abs(shift), earlier, shift)
            <= {_MOST_ALIGNMENTS}
        """,
    )
    found = Repeats()
    if alignments.is_empty:
        return found
    runs = database.rows(
        f"""
        SELECT later, earlier, shift, count(DISTINCT a.variety), min(a.record), max(a.record),
            min(a.record) FILTER (a.signature <> b.signature), max(b.age) < 0
        FROM {alignments}
        JOIN {candidates} a ON a.source = later AND a.age >= 0
        JOIN {candidates} b ON b.source = earlier AND b.record = a.record + shift AND b.age < a.age
        GROUP BY ALL
        """
    )
    for later, earlier, shift, variety, first, last, mismatch, is_stored in map(dict.values, runs):
        own, other = manifest.sources[later], manifest.sources[earlier]
        same_start = shift == 0 and own.head == other.head
        has_one_name = own.stamp and other.path in (own.path, *names_before_rotation(own.path))
        enough = _SHARED_RUN_TIMES_UNDER_ONE_NAME if has_one_name else SHARED_RUN_TIMES
        cut_short = own.open and mismatch == own.records - 1
        if same_start and mismatch is not None and later in forked and not cut_short:
            found.new.append((later, -shift, mismatch - 1))
        elif (mismatch is None or cut_short) and (same_start or variety >= enough):
            if is_stored and not cut_short and _supersedes(manifest, own, other):
                found.stored.append((earlier, first + shift, last + shift))
            else:
                found.new.append((later, -shift, max(last, other.records - other.open - shift - 1)))
    return found


def _supersedes(manifest: Manifest, new: Source, old: Source) -> bool:
    """Whether the new rows know all that the old ones do, and more or differently."""
    own = set(manifest.captures[-1])
    theirs = [set(manifest.captures[each]) for each in old.captures]
    if old.format_1_settings or not all(each <= own for each in theirs):
        return False
    # Options that were merely left out must not undo those that were given.
    given = any(
        value and value != getattr(old.reading, name) for name, value in vars(new.reading).items()
    )
    return given or (new.reading == old.reading and any(each < own for each in theirs))
