"""Deleting requests from a store: the old ones, or those of one source."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from gateaudit.core.errors import InputError
from gateaudit.core.times import TimeRange, to_us
from gateaudit.core.yaml_document import suggest
from gateaudit.store.manifest import Manifest, Source
from gateaudit.store.snapshot import Snapshot
from gateaudit.store.transaction import transaction

_SAMPLES_A_PRUNE, _MOST_SAMPLES = 32, 128
SAMPLE_HASH = (
    "left(md5(concat_ws('|', method, status, response_bytes, request_id, duration_ms)), 12)"
)
"""Reads nothing that a later mask or read option is likely to change."""


@dataclass(frozen=True)
class Pruning:
    deleted: int
    remaining: int


Approval = Callable[[Pruning], bool]
"""Is told what would be deleted, and says whether to go ahead."""


def prune(folder: Path, before: datetime, approve: Approval) -> Pruning:
    """Their sources stay known, so that ingesting the same logs again does not bring them back."""
    limit = to_us(before)
    with transaction(folder, create=False) as store:
        manifest = store.manifest
        spans = manifest.spans()
        with Snapshot(folder, TimeRange(until=before), manifest) as old:
            outcome = Pruning(old.requests, _requests(manifest) - old.requests)
            if not approve(outcome):
                return outcome
            samples = _samples(old)
        for number, (_, first, last) in spans.items():
            source = manifest.sources[number]
            if first < limit:
                since, until = source.pruned or (first, first)
                source.pruned = min(since, first), max(until, min(limit, last + 1))
                source.pruned_samples = (source.pruned_samples + samples[number])[-_MOST_SAMPLES:]
            if last < limit:
                source.damage = None

        def is_later(table: pa.Table) -> pa.Array:
            return pc.greater_equal(table["time"].cast(pa.int64()), limit).fill_null(True)

        segments = []
        for segment in manifest.segments:
            if all(first >= limit for _, first, _ in segment.parts.values()):
                segments.append(segment)
            elif any(last >= limit for _, _, last in segment.parts.values()):
                is_dated = "time" in segment.columns
                segments += store.rewrite([segment], is_later) if is_dated else [segment]
        manifest.segments = segments
        # People prune to be rid of data, so its files go at once.
        store.commit(at_once=True)
        return outcome


def _requests(manifest: Manifest) -> int:
    return sum(rows for rows, _, _ in manifest.spans().values())


def _samples(snapshot: Snapshot) -> dict[int, list[tuple[int, str]]]:
    """Of each source, its first request and some that are spread over all of it."""
    rows = snapshot.database.rows(
        f"""
        WITH chosen AS (
            SELECT unnest(list_append(arg_min(id, hash(record), {_SAMPLES_A_PRUNE}), min(id))) AS id
            FROM traffic
            GROUP BY source
        )
        SELECT source, time_us, {SAMPLE_HASH} AS hash FROM traffic SEMI JOIN chosen USING (id)
        """
    )
    found = defaultdict(list)
    for row in rows:
        found[row["source"]].append((row["time_us"], row["hash"]))
    return found


def remove_source(folder: Path, name: str, approve: Approval) -> Pruning:
    """The source is forgotten too, so its log can be ingested again."""
    with transaction(folder, create=False) as store:
        manifest = store.manifest
        number = _source_named(manifest, name).number
        rows, _, _ = manifest.spans().get(number, (0, 0, 0))
        outcome = Pruning(rows, _requests(manifest) - rows)
        if not approve(outcome):
            return outcome
        store.forget({number})
        for other in manifest.sources.values():
            # Requests that both had were stored once, and may just have been deleted.
            other.incomplete |= other.shares_rows
        store.commit(at_once=True)
        return outcome


def _source_named(manifest: Manifest, name: str) -> Source:
    sources = manifest.sources.values()
    for fits in (lambda e: e.file == name, lambda e: e.path == str(Path(name).absolute())):
        found = list(filter(fits, sources))
        if len(found) == 1:
            return found[0]
        if found:
            raise InputError(f"--source {name} could be {' or '.join(each.file for each in found)}")
    names = [each.file for each in sources][-20:]
    raise InputError(f"--source: the store has no '{name}'; {suggest(name, names)}")
