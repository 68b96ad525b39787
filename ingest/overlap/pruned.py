"""Keeping pruned requests from coming back in a copy of their log."""

from collections.abc import Collection, Iterable

from gateaudit.core.sql import Database, Sql, Table, any_of, column
from gateaudit.core.times import Span
from gateaudit.store.manifest import Manifest, Source, Spans
from gateaudit.store.pruning import SAMPLE_HASH

# Nodes behind one balancer may share a few lines, such as health checks, but not most of them.
_MOSTLY = 0.8


def pruned_again(
    database: Database, manifest: Manifest, rows: Table, spans: Spans, replacing: Collection[int]
) -> Sql:
    """Picks those of the new `rows` that were pruned. `spans` are those of their sources."""
    tests = []
    for number, (_, first, last) in spans.items():
        source = manifest.sources[number]
        own, time_us = column("source").eq(number), column("time_us")
        if source.pruned and number in replacing:
            tests.append(own & (time_us < source.pruned[1]))
        for other in pruned_within(manifest.sources.values(), number, first, last):
            if _is_same_log(database, rows, source, other, (first, last)):
                since, until = other.pruned or (0, 0)
                tests.append(own & time_us.between(since, until - 1))
    return any_of(tests)


def pruned_within(sources: Iterable[Source], number: int, first: int, last: int) -> list[Source]:
    return [
        each
        for each in sources
        if each.pruned
        and each.number != number
        and first < each.pruned[1]
        and last >= each.pruned[0]
    ]


def _is_same_log(
    database: Database, rows: Table, source: Source, other: Source, span: Span
) -> bool:
    """It is if it has the sampled requests that fall within its time."""
    if not other.pruned_samples:
        # Store format 1 kept no samples.
        return source.head == other.head
    expected = {each for each in other.pruned_samples if span[0] <= each[0] <= span[1]}
    at_those_times = column("time_us").is_in(time for time, _ in expected)
    found = database.rows(
        f"SELECT time_us, {SAMPLE_HASH} FROM {rows} "
        f"WHERE source = {source.number} AND {at_those_times}"
    )
    return len(expected & {tuple(row.values()) for row in found}) >= max(_MOSTLY * len(expected), 1)
