"""Writing, checking and reading the Parquet files of a store."""

import glob
import uuid
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gateaudit.core.arrays import columns_of, has_values
from gateaudit.core.dictionaries import without_unused
from gateaudit.core.sql import identifier, list_of, null
from gateaudit.core.times import ALL_TIME
from gateaudit.store.manifest import Kind, Segment, write_private

SUFFIX = ".parquet"
_RISING = ("record", "line", "time")


@dataclass(frozen=True)
class SegmentWriter:
    folder: Path
    masks: int
    """The `masks_version` that the rows have been through."""
    durable: bool = True
    """False for a temporary store, which is worth neither compressing nor syncing."""

    def write(self, kind: Kind, table: pa.Table) -> Segment:
        """Columns with no value are left out, so that queries know them as constants."""
        # Parquet would store a dictionary whole, with the text of lines that were rejected.
        filled = {name: each for name, each in columns_of(table).items() if has_values(each)}
        table = pa.table({name: without_unused(each) for name, each in filled.items()})
        rising = [name for name in _RISING if name in table.column_names]
        repeating = [
            field.name
            for field in table.schema
            if field.name not in (*rising, "request_id") and not pa.types.is_integer(field.type)
        ]
        sink = pa.BufferOutputStream()
        pq.write_table(
            table,
            sink,
            compression="zstd" if self.durable else "none",
            use_dictionary=[*repeating, "source", "capture", "status"],
            column_encoding=dict.fromkeys(rising, "DELTA_BINARY_PACKED"),
            write_statistics=[n for n in ("source", "status", *rising) if n in table.column_names],
            store_schema=False,
        )
        content = memoryview(sink.getvalue())
        path = self.folder / f"{kind}-{uuid.uuid4().hex}{SUFFIX}"
        write_private(path, content, durable=self.durable)
        return Segment(
            name=path.name,
            kind=kind,
            size=len(content),
            checksum=zlib.crc32(content),
            written_ns=path.stat().st_mtime_ns,
            columns=table.column_names,
            masks=self.masks,
            parts=_parts(table),
        )


def _parts(table: pa.Table) -> dict[int, tuple[int, int, int]]:
    sources = table["source"].to_numpy()
    # A rejected line that could not be dated may belong to any time.
    times = table["time"] if "time" in table.column_names else pa.nulls(len(table))
    earliest, latest = (times.cast(pa.int64()).fill_null(each).to_numpy() for each in ALL_TIME)
    if (np.diff(sources) < 0).any():
        order = np.argsort(sources, kind="stable")
        sources, earliest, latest = sources[order], earliest[order], latest[order]
    starts = np.flatnonzero(np.diff(sources, prepend=-1))
    rows = np.diff(starts, append=len(sources))
    first, last = np.minimum.reduceat(earliest, starts), np.maximum.reduceat(latest, starts)
    columns = (each.tolist() for each in (rows, first, last))
    return dict(zip(sources[starts].tolist(), zip(*columns, strict=True), strict=True))


def is_intact(folder: Path, segment: Segment, *, thorough: bool = True) -> bool:
    """Parquet gives wrong values for a flipped bit without any error, hence the checksum."""
    path = folder / segment.name
    try:
        status = path.stat()
        if status.st_size != segment.size:
            return False
        if not thorough and status.st_mtime_ns == segment.written_ns:
            return True
        return _checksum(path, status.st_ctime_ns) == segment.checksum
    except OSError:
        return False


@lru_cache(maxsize=1 << 16)
def _checksum(path: Path, changed_ns: int) -> int:
    return zlib.crc32(path.read_bytes())


def read_segment(folder: Path, segment: Segment, columns: list[str] | None = None) -> pa.Table:
    with pq.ParquetFile(folder / segment.name) as file:
        return file.read(columns)


def scan_sql(folder: Path, segments: Sequence[Segment], columns: Mapping[str, str]) -> str:
    """A subquery over the segments. Those of `columns` that no segment has are NULL.

    A row's `segment` is a position among them.
    """
    stored = dict.fromkeys(name for each in segments for name in each.columns)
    absent = [f"{null(kind)} AS {identifier(n)}" for n, kind in columns.items() if n not in stored]
    if not segments:
        return f"(SELECT 0::UBIGINT AS segment, {', '.join(absent)} WHERE false)"
    alike = all(len(each.columns) == len(stored) for each in segments)
    files = list_of(glob.escape(str(folder / each.name)) for each in segments)
    scan = f"read_parquet({files}, hive_partitioning = false, union_by_name = {not alike})"
    return f"(SELECT {', '.join(['*', 'file_index AS segment', *absent])} FROM {scan})"
