"""Writing a store as one DuckDB file."""

import os
from pathlib import Path

import duckdb

from gateaudit.core.errors import StoreError
from gateaudit.core.sql import literal
from gateaudit.store.snapshot import Snapshot


def export(source: Snapshot, target: Path) -> None:
    """Writes `requests` and `rejects`. A rejected line is nobody's, so chosen requests get none."""
    draft = target.resolve().with_name(f".{target.name}.{os.getpid()}.tmp")
    files = [draft, *(Path(f"{draft}.wal{each}") for each in ("", ".checkpoint", ".recovery"))]
    try:
        with Snapshot(
            source.folder,
            source.time_range,
            source.manifest,
            writable=files,
            verify=bool(source.damaged),
            chosen=source.chosen,
        ) as snapshot:
            # The older storage format opens in every DuckDB since 1.0.
            snapshot.database.execute(
                f"ATTACH {literal(str(draft))} AS exported (STORAGE_VERSION 'v1.0.0');"
                "CREATE TABLE exported.requests AS FROM requests;"
                f"CREATE TABLE exported.rejects AS FROM rejects WHERE {not source.chosen};"
                "DETACH exported"
            )
            draft.chmod(0o600)
            draft.replace(target)
    except (duckdb.Error, OSError) as error:
        reason = error.strerror if isinstance(error, OSError) else str(error).rpartition(": ")[2]
        raise StoreError(f"cannot write {target}: {reason}") from None
    finally:
        for each in files:
            if each.exists():
                each.unlink()
