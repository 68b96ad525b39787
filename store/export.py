"""Writing a store as one DuckDB file."""

import os
from pathlib import Path

import duckdb

from gateaudit.core.errors import StoreError
from gateaudit.core.sql import literal
from gateaudit.core.times import TimeRange
from gateaudit.store.health import health_of
from gateaudit.store.snapshot import Snapshot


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
