"""Whether lines in a second format are further requests, or the same ones logged again."""

from collections.abc import Sequence

import pyarrow as pa

from gateaudit.core.sql import Database
from gateaudit.ingest.formats.definition import Definition

SECOND_FORMAT = "is in a second format, which may log the same requests again: split the file"
_COMPARED = pa.schema(
    {
        "source": pa.int32(),
        "time": pa.timestamp("us", "UTC"),
        "client_ip": pa.string(),
        "path": pa.string(),
    }
)


def are_kin(one: Definition, other: Definition) -> bool:
    return one == other or (one.family is not None and one.family == other.family)


def repeating_sources(
    database: Database, first: Sequence[pa.Table], second: Sequence[pa.Table], *, kin: bool
) -> list[int]:
    """The sources whose rows in `second` must not be stored.

    A proxy and its application can share a stream, and then log each request under another path
    or address. So an unrelated format is trusted only for a time of its own, as after a change of
    config. Formats that are `kin` may alternate, unless their lines come in pairs.
    """
    if not first or not second:
        return []
    found = database.rows(
        f"""
        WITH spans AS (
            SELECT source, epoch_us(min(time)) AS since, epoch_us(max(time)) AS until
            FROM first
            GROUP BY source
        ), others AS (
            SELECT source, epoch_us(min(time)) AS since, epoch_us(max(time)) AS until,
                avg((hash(source, time, client_ip, path) IN (
                    SELECT hash(source, time, client_ip, path) FROM first
                ))::INTEGER) AS twins
            FROM second
            GROUP BY source
        )
        SELECT source
        FROM spans a JOIN others b USING (source)
        WHERE twins > 0.9 OR NOT {kin}
            AND least(a.until, b.until) - greatest(a.since, b.since)
                >= least(a.until - a.since, b.until - b.since) / 10
        """,
        first=_compared(first),
        second=_compared(second),
    )
    return [each["source"] for each in found]


def _compared(tables: Sequence[pa.Table]) -> pa.Table:
    def columns(table: pa.Table) -> list[pa.Array]:
        return [
            table[each.name] if each.name in table.column_names else pa.nulls(len(table))
            for each in _COMPARED
        ]

    return pa.concat_tables(pa.table(columns(e), _COMPARED.names).cast(_COMPARED) for e in tables)
