"""Pruning a store, and exporting it as one DuckDB file."""

import os
from datetime import datetime
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from gateaudit.core.errors import StoreError
from gateaudit.core.sql import literal
from gateaudit.core.times import TimeRange, to_us
from gateaudit.store.health import health_of
from gateaudit.store.snapshot import Snapshot
from gateaudit.store.transaction import transaction


def prune(folder: str | Path, before: datetime) -> int:
    """Deletes the requests that arrived before a time, and returns how many.

    Their sources stay known, so that ingesting the same logs again does not bring them back.
    """
    limit = to_us(before)
    with transaction(Path(folder), create=False) as store:
        manifest = store.manifest
        spans = manifest.spans()
        for number, (_, first, last) in spans.items():
            source = manifest.sources[number]
            if first < limit:
                since, until = source.pruned or (first, first)
                source.pruned = min(since, first), max(until, min(limit, last + 1))
            if last < limit:
                source.damage = None
        emptied = pa.array([n for n, (_, _, last) in spans.items() if last < limit], pa.int32())
        segments = []
        for segment in manifest.segments:
            if segment.kind == "rejects":
                segments += store.rewrite(
                    [segment], lambda t: pc.invert(pc.is_in(t["source"], emptied))
                )
            elif all(first >= limit for _, first, _ in segment.parts.values()):
                segments.append(segment)
            elif any(last >= limit for _, _, last in segment.parts.values()):
                segments += store.rewrite(
                    [segment], lambda t: pc.greater_equal(t["time"].cast(pa.int64()), limit)
                )
        manifest.segments = segments
        # People prune to be rid of data, so its files go at once.
        store.commit(grace_s=0)
        remaining = sum(rows for rows, _, _ in manifest.spans().values())
        return sum(rows for rows, _, _ in spans.values()) - remaining


def export(
    folder: str | Path, target: Path, time_range: TimeRange | None = None
) -> tuple[int, list[str]]:
    """Writes `requests` and `rejects`. Returns the number of requests, and any damage."""
    draft = target.resolve().with_name(f".{target.name}.{os.getpid()}.tmp")
    files = [draft, *(Path(f"{draft}.wal{each}") for each in ("", ".checkpoint", ".recovery"))]
    try:
        with Snapshot(folder, time_range, writable=files) as snapshot:
            # The older storage format opens in every DuckDB since 1.0.
            snapshot.database.execute(
                f"ATTACH {literal(str(draft))} AS exported (STORAGE_VERSION 'v1.0.0');"
                "CREATE TABLE exported.requests AS FROM requests;"
                "CREATE TABLE exported.rejects AS FROM rejects; DETACH exported"
            )
            draft.chmod(0o600)
            draft.replace(target)
            return snapshot.requests, health_of(snapshot).damage
    except (duckdb.Error, OSError) as error:
        reason = error.strerror if isinstance(error, OSError) else str(error).rpartition(": ")[2]
        raise StoreError(f"cannot write {target}: {reason}") from None
    finally:
        for each in files:
            if each.exists():
                each.unlink()
