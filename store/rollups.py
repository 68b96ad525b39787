"""Running a query on only those segments for which its result is not saved."""

import itertools
from collections.abc import Callable, Mapping, Sequence

from gateaudit.core.sql import FALSE, TRUE, Sql, Table, column, composed
from gateaudit.store.dependencies import dependencies_of, digest
from gateaudit.store.pieces import Pieces, adding_up
from gateaudit.store.saved import UNTIL_A_CHANGE, Result, packed, unpacked
from gateaudit.store.snapshot import Snapshot, arrived_between

_MOST_ROWS = 1_000_000

Adding = Mapping[str, str] | None
"""For each aggregate, the function that joins its values. Give it where there may be many groups:
their rows are then saved once for many segments, and not only for each."""


def rolled_up(
    snapshot: Snapshot,
    outputs: str,
    source: object,
    where: Sql = TRUE,
    *,
    adding: Adding = None,
) -> Sql:
    """A subquery of groups and their aggregates. A group may come many times, so add them up.

    `source` has `segment`. Nothing here may read `file` or `id`, which a later ingest can change.
    """
    if not snapshot.saved or where.is_always(False):
        return composed([f"(SELECT {outputs} FROM {source} WHERE ", where, " GROUP BY ALL)"])

    def query(wanted: Sql) -> str:
        return f"SELECT segment, {outputs} FROM {source} WHERE {wanted & where} GROUP BY ALL"

    digests = dict(enumerate(dependencies_of(snapshot).of(query(TRUE))))
    table = _by_segment(snapshot, digests, lambda numbers: query(in_segments(numbers)), adding)
    return composed(["(FROM ", table, ")"])


def picked_out(snapshot: Snapshot, outputs: str, source: object, where: Sql) -> Sql:
    """A subquery with the `id` and the outputs of a few requests, which are found only once."""
    if not snapshot.saved:
        return composed([f"(SELECT id, {outputs} FROM {source} WHERE ", where, ")"])
    rows = rolled_up(snapshot, f"source, record, {outputs}", source, where)
    own = "(SELECT first_id + record AS id, own.* EXCLUDE (source, record) FROM "
    return composed([own, rows, " own JOIN sources USING (source))"])


def by_segment_with_neighbours(
    snapshot: Snapshot,
    query: Callable[[Sql], str],
    back_us: int,
    ahead_us: int,
    adding: Adding = None,
) -> Table | str:
    """For rows that also rest on the requests so long before and after.

    `query` gives each a `segment`, and must read only the requests that meet its condition.
    """
    if not snapshot.saved:
        return f"({_without_segment(query(TRUE))})"
    dependencies = dependencies_of(snapshot)
    own = dependencies.of(query(TRUE))
    spans = [each.span for each in snapshot.request_segments]
    reaches = [(first - back_us, last + ahead_us) for first, last in spans]
    digests = {n: digest(own[n], dependencies.during(own, *e)) for n, e in enumerate(reaches)}

    def of_segments(numbers: Sequence[int]) -> str:
        since = min((reaches[each][0] for each in numbers), default=0)
        until = max((reaches[each][1] for each in numbers), default=0)
        return f"FROM ({query(arrived_between(since, until))}) WHERE {in_segments(numbers)}"

    return _by_segment(snapshot, digests, of_segments, adding)


def _by_segment(
    snapshot: Snapshot,
    digests: Mapping[int, str],
    query: Callable[[Sequence[int]], str],
    adding: Adding,
) -> Table:
    pieces = Pieces(snapshot, {"": digests}, [None if adding is None else adding_up(adding)])
    if segments := sorted(pieces.missing.get("", ())):
        pieces.keep([""], segments, [f"({query(segments)})"])
    [tables] = pieces.tables()
    if (first := next(tables, None)) is None:
        return snapshot.database.table_of("rolled_up", _without_segment(query([])))
    table = snapshot.database.table_of("rolled_up", first[:0])
    table.extend(itertools.chain([first], tables))
    return table


def _without_segment(query: str) -> str:
    return f"SELECT * EXCLUDE (segment) FROM ({query})"


def until_a_change(
    snapshot: Snapshot, question: object, make: Callable[[], Sequence[Table]], count: int
) -> Sequence[Table]:
    """These few tables, as last made from the very same requests. `question` has all else."""
    if not snapshot.saved:
        return make()
    database, whole = snapshot.database, digest(dependencies_of(snapshot).whole, question)
    keys = [f"{whole}-{position}" for position in range(count)]
    if len(found := snapshot.saved.fetch(keys)) == count:
        return [database.table_of("saved", unpacked(found[each])) for each in keys]
    tables = make()
    if all(database.row(f"SELECT count(*) AS n FROM {e}")["n"] <= _MOST_ROWS for e in tables):
        contents = (packed(database.arrow(f"FROM {each}")) for each in tables)
        snapshot.saved.keep(map(Result, keys, itertools.repeat(UNTIL_A_CHANGE), contents))
    return tables


def in_segments(numbers: Sequence[int]) -> Sql:
    """DuckDB skips whole files for a range, though not for a list."""
    if not numbers:
        return FALSE
    segment, first, last = column("segment"), min(numbers), max(numbers)
    is_listed = TRUE if len(numbers) > last - first else segment.is_in(numbers)
    return segment.between(first, last) & is_listed
