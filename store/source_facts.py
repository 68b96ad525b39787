"""What is known only of a whole file, such as whether it logs credentials, put into its rows."""

from collections.abc import Collection, Iterable, Mapping

import pyarrow as pa

from gateaudit.core.sql import FALSE, Row, Sql, call, column, literal, sql, when
from gateaudit.store.manifest import Source
from gateaudit.store.schema import (
    EMPTY_BODY,
    LOGGED_IF_SEEN,
    NO_CREDENTIAL,
    RECORD_BITS,
    STORED_COLUMNS,
)

SOURCES_MARK = "/*sources*/"


def from_sources(numbers: Collection[int]) -> Sql:
    """The list is marked, so that a saved result depends only on the sources that it is of."""
    listed = ", ".join(map(str, numbers))
    return sql(f"({{}} IN {SOURCES_MARK}({listed}))", column("source")) if numbers else FALSE


def source_facts(sources: Iterable[Source], spans: Mapping[int, tuple[int, int, int]]) -> pa.Table:
    # Equal times are ordered by when each file starts, never by the order of the arguments.
    ranked = sorted(sources, key=lambda s: (spans.get(s.number, (0, 0))[1], s.file))
    facts = pa.schema(
        {
            "source": pa.int32(),
            "file": pa.string(),
            "format": pa.string(),
            "first_id": pa.int64(),
            "resolution_us": pa.int64(),
            "has_credentials": pa.bool_(),
            "has_bodies": pa.bool_(),
            "request_headers": pa.string(),
            "response_headers": pa.string(),
        }
    )
    rows = [
        {
            **vars(each.traits),
            "source": each.number,
            "file": each.file,
            "format": each.format,
            "first_id": rank << RECORD_BITS,
            "request_headers": f",{','.join(sorted(each.traits.request_headers))},",
            "response_headers": f",{','.join(sorted(each.traits.response_headers))},",
        }
        for rank, each in enumerate(ranked)
    ]
    return pa.Table.from_pylist(rows, facts)


def traffic_sql(scan: str, columns: Collection[str], sources: list[Row]) -> str:
    """The stored rows with their file's facts filled in, and with `id` and `time_us`."""

    def fact(name: str) -> Sql:
        """A constant where all sources agree, which spares most queries the join."""
        values = {each[name] for each in sources}
        return literal(values.pop()) if len(values) == 1 else column(name)

    expects_body = column("status").is_in([200, 201, 203, 206, 207]).is_not_false()
    answers = {
        "caller_kind": (NO_CREDENTIAL, when(fact("has_credentials"), "guest", "unknown")),
        "response_body_state": (EMPTY_BODY, when(fact("has_bodies") & ~expects_body, "whole")),
        "request_headers_logged": (LOGGED_IF_SEEN, fact("request_headers")),
        "response_headers_logged": (LOGGED_IF_SEEN, fact("response_headers")),
    }
    settled = {
        name: when(column(name).eq(unsettled) if name in columns else FALSE, answer, column(name))
        for name, (unsettled, answer) in answers.items()
    }
    added = {
        "file": fact("file"),
        "resolution_us": fact("resolution_us").cast("BIGINT"),
        "id": fact("first_id").cast("BIGINT") + column("record"),
        "time_us": call("epoch_us", column("time")),
    }
    read = {name for each in (settled | added).values() for name in each.columns}
    join = "" if read <= STORED_COLUMNS.keys() else "JOIN sources USING (source)"
    return f"""
        SELECT stored.* REPLACE ({_aliased(settled)}),
            {_aliased(added)}
        FROM {scan} AS stored {join}
    """


def _aliased(columns: Mapping[str, Sql]) -> str:
    return ", ".join(f"{value} AS {name}" for name, value in columns.items())
