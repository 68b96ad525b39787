"""When each log really starts and ends, whatever a few stray timestamps say."""

import itertools
import statistics
from collections.abc import Iterable

from gateaudit.core.sql import Row, Sql, all_of, column
from gateaudit.core.times import Span
from gateaudit.core.units import MINUTE
from gateaudit.store.rollups import rolled_up
from gateaudit.store.snapshot import Snapshot

_EDGE_REQUESTS = 16
_MOST_STRAYS = 3
_TIMES_THE_USUAL_GAP = 10


def usual_spans(snapshot: Snapshot, least_gap_us: int = MINUTE) -> dict[int, Span]:
    """Each source's first and last arrival in the range, without those far from all the others."""
    edges = snapshot.memo.get("edges of each source", lambda: _edges(snapshot))

    def span(row: Row) -> Span:
        return _edge(row["earliest"], least_gap_us), _edge(row["latest"], least_gap_us)

    key = ("usual spans", least_gap_us)
    return snapshot.memo.get(key, lambda: {row["source"]: span(row) for row in edges})


def _edges(snapshot: Snapshot) -> list[Row]:
    most = _EDGE_REQUESTS
    outputs = f"source, min(time_us, {most}) AS earliest, max(time_us, {most}) AS latest"
    parts = rolled_up(snapshot, outputs, "traffic")
    return snapshot.database.rows(
        f"""
        SELECT source, list_sort(flatten(list(earliest)))[:{most}] AS earliest,
            list_reverse_sort(flatten(list(latest)))[:{most}] AS latest
        FROM {parts} GROUP BY source ORDER BY source
        """
    )


def _edge(times: list[int], least_gap_us: int) -> int:
    """`times` run from the outermost inwards."""
    if abs(times[-1] - times[0]) <= least_gap_us:
        return times[0]
    gaps = [abs(later - earlier) for earlier, later in itertools.pairwise(times)]
    for strays in range(min(_MOST_STRAYS, len(gaps) // 2), 0, -1):
        usual = statistics.median(gaps[strays:])
        if gaps[strays - 1] > max(least_gap_us, _TIMES_THE_USUAL_GAP * usual):
            return times[strays]
    return times[0]


def is_no_stray(snapshot: Snapshot) -> Sql:
    whole, usual = usual_spans(snapshot, 1 << 62), usual_spans(snapshot)
    return all_of(
        column("source").ne(source) | column("time_us").between(*span)
        for source, span in usual.items()
        if span != whole[source]
    )


def stretches(spans: Iterable[Span]) -> list[Span]:
    """The spans in order, with those joined that leave no gap of more than a minute."""
    found: list[Span] = []
    for first, last in sorted(spans):
        if found and first <= found[-1][1] + MINUTE:
            found[-1] = found[-1][0], max(found[-1][1], last)
        else:
            found.append((first, last))
    return found
